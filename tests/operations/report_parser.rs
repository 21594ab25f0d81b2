//! Properties of the report parser, on seeded input.

use plimsoll::Allocator;
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::{Value, json};

fn name() -> impl Strategy<Value = String> {
    prop_oneof!["[a-d]", "[^\\p{C}]{1,12}"]
}

fn resources() -> impl Strategy<Value = Value> {
    let amount = prop_oneof![
        (0..99_u32).prop_map(Value::from),
        "[0-9]{1,3}(\\.[0-9]{1,4})?(m|k|Ki|Gi|e2)?".prop_map(Value::from)
    ];
    btree_map(select(vec!["cpu", "memory", "pods", "example.com/gpu"]), amount, 0..4).prop_map(|amounts| json!(amounts))
}

fn node() -> impl Strategy<Value = Value> {
    let workload = (resources(), resources(), name(), select(vec!["restart", "none"]));
    let state = select(vec!["ready", "ready", "cordoned", "offline"]);
    (resources(), state, btree_map(name(), name(), 0..3), vec(workload, 0..4)).prop_map(
        |(capacity, state, labels, workloads)| {
            let workloads = workloads.into_iter().map(|(resources, used, queue, recovery)| {
            json!({"resources": resources, "resourcesUsed": used, "queue": queue, "recovery": recovery})
        });
            json!({"capacity": capacity, "state": state, "labels": labels, "workloads": Vec::from_iter(workloads)})
        },
    )
}

fn report() -> impl Strategy<Value = Value> {
    (btree_map(name(), node(), 0..5), resources(), resources()).prop_map(|(mut nodes, capacity, used)| {
        for (name, node) in &mut nodes {
            node["name"] = json!(name);
            for (index, workload) in node["workloads"].as_array_mut().unwrap().iter_mut().enumerate() {
                workload["name"] = json!(format!("{name}/{index}"));
            }
        }
        json!({"clusterId": "c", "clusterCapacity": capacity, "queues": [{"name": "q", "resourcesUsed": used}], "nodes": Vec::from_iter(nodes.into_values())})
    })
}

fn any_json() -> impl Strategy<Value = Value> {
    let edges = select(vec!["", "-1", "1e999", "Gi", "9223372036854775807Ei", "\0", "mirrored"]);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        any::<String>().prop_map(Value::from),
        edges.prop_map(Value::from)
    ];
    leaf.prop_recursive(2, 8, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(name(), inner, 0..3).prop_map(|map| json!(map))
        ]
    })
}

/// The JSON pointer of every value inside.
fn places(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.replace('~', "~0").replace('/', "~1"), field)).collect()
        }
        Value::Array(entries) => entries.iter().enumerate().map(|(index, entry)| (index.to_string(), entry)).collect(),
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(key, child)| places(child, &format!("{at}/{key}"))).chain([at.to_owned()]).collect()
}

fn state_after(report: &str) -> String {
    let mut fleet = Allocator::new();
    fleet.report(report).unwrap();
    fleet.snapshot("c").unwrap()
}

/// Bad input is refused as such and changes nothing, and whatever is taken can be shown.
fn assert_taken_or_refused(valid: &Value, doubtful: &str) {
    let mut fleet = Allocator::new();
    fleet.report(&valid.to_string()).unwrap();
    let before = fleet.snapshot("c").unwrap();
    match fleet.report(doubtful) {
        Ok(_) => drop(plimsoll::audit(&fleet.snapshot("c").unwrap()).unwrap()),
        Err(error) => {
            assert!(["invalid", "bad_json"].contains(&error.code()), "{error}");
            assert_eq!(fleet.snapshot("c").unwrap(), before);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_snapshot_reads_back_as_the_same_state(report in report()) {
        let state = state_after(&report.to_string());
        prop_assert_eq!(state_after(&state), state);
    }

    #[test]
    fn spelling_spacing_nulls_and_unknown_keys_change_nothing(report in report(), extra in any_json()) {
        let mut dressed = report.clone();
        (dressed["reportTime"], dressed["pool"], dressed["fromTheFuture"]) = (Value::Null, json!(""), extra);
        let spellings = [("clusterId", "cluster_id"), ("resourcesUsed", "resources_used"), ("clusterCapacity", "cluster_capacity"), ("cordoned", "CORDONED")];
        let text = spellings.iter().fold(format!("\u{feff}{dressed:#}"), |text, (from, to)| text.replace(from, to));
        prop_assert_eq!(state_after(&text), state_after(&report.to_string()));
    }

    #[test]
    fn any_value_in_any_place_is_taken_or_refused(report in report(), place: Index, value in any_json()) {
        let mut changed = report.clone();
        *changed.pointer_mut(place.get::<String>(&places(&report, ""))).unwrap() = value;
        assert_taken_or_refused(&report, &changed.to_string());
    }

    #[test]
    fn any_damage_to_the_text_is_taken_or_refused(report in report(), start: Index, length in 0..9_usize, patch in "[\\]\\[{}\",:\\\\0-9e.-]{0,3}") {
        let mut text: Vec<_> = report.to_string().chars().collect();
        let start = start.index(text.len());
        text.splice(start..text.len().min(start + length), patch.chars());
        assert_taken_or_refused(&report, &String::from_iter(text));
    }

    #[test]
    fn a_report_that_is_cut_short_is_bad_json(report in report(), end: Index) {
        let text = report.to_string();
        let cut = String::from_iter(text.chars().take(end.index(text.chars().count())));
        let error = Allocator::new().report(&cut).unwrap_err();
        prop_assert_eq!(error.code(), "bad_json");
    }
}
