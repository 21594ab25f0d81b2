//! Both programs on the same seeded clusters. Every difference must be one that `docs/ganeti.md` lists.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    fixture::{Cluster, TEMPLATES},
    oracle::Oracle,
    program::{
        Keys,
        Maker::{self, Ganeti, Ours},
        Scratch, number,
    },
    seeded::Dice,
};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Same,
    BothRefuse,
    /// Ganeti's greedy check refuses what exhaustive search shows to be safe.
    SafeAfterAll,
    ServesMore,
    /// Ganeti fails over to a drained node, or loses track of a batch on exclusive storage.
    TheirsIsInvalid,
    /// Ganeti's rounding chose between candidates of equal score.
    Tie,
}

/// A reply without its free text.
#[derive(Debug)]
struct Answer {
    result: Value,
    /// The nodes of each instance that was placed or moved.
    homes: Vec<Vec<String>>,
    scores: Vec<f64>,
}

fn answer(scratch: &Scratch, maker: Maker, request: &Value, flags: &str) -> Answer {
    // Ganeti's hail crashes when it saves some states with exclusive storage.
    let save = if matches!(maker, Ours) { "-S ours" } else { "" };
    let mut reply = scratch.run(maker, &format!("hail request.json {save} {flags}")).reply();
    let mut result = reply["result"].take();
    let names =
        |nodes: &Value| serde_json::from_value(nodes.clone()).unwrap_or_else(|_| vec![nodes.as_str().unwrap().into()]);
    let homes = match (reply["success"] == true, request.get("instances")) {
        (false, _) => Vec::new(),
        (true, None) => vec![names(&result)],
        (true, Some(_)) => {
            result[1].as_array_mut().unwrap().iter_mut().for_each(|failed| failed[1] = json!(""));
            result[0].as_array().unwrap().iter().map(|entry| names(entry.as_array().unwrap().last().unwrap())).collect()
        }
    };
    let scores = reply["info"].as_str().unwrap().split("score: ").skip(1);
    Answer { result, homes, scores: scores.filter_map(|rest| rest.split(',').next()?.parse().ok()).collect() }
}

fn hcheck(scratch: &Scratch, dump: &str) -> Keys {
    let mut done = scratch.run(Ganeti, &format!("hcheck -t {dump} --machine-readable --no-simulation"));
    // It exits with 1 for a cluster that it would rebalance, as well as for a file that it cannot load.
    assert!(done.stdout.ends_with("HCHECK_OK=1\n"), "{dump}: {done:?}");
    done.code = Some(0);
    done.keys()
}

fn compare_hail(cluster: &Cluster, request: &Value, flags: &str) -> Result<Verdict, String> {
    let scratch = cluster.stage(request);
    let (ours, theirs) = (answer(&scratch, Ours, request, flags), answer(&scratch, Ganeti, request, flags));
    let shares_a_score = ours.scores.iter().any(|our| theirs.scores.iter().any(|their| (our - their).abs() < 1e-6));
    if ours.result == theirs.result && (shares_a_score || ours.scores.is_empty()) {
        return Ok(if ours.homes.is_empty() { Verdict::BothRefuse } else { Verdict::Same });
    }
    let node = |name: &str| &cluster.0["nodes"][name];
    let is_out = |name: &str| node(name)["drained"] == true || node(name)["offline"] == true;
    let is_exclusive = node("g0n0")["ndparams"]["exclusive_storage"] == true;
    let mut first_steps = theirs.result[2].as_array().into_iter().flatten().map(|job| &job[0]);
    let fails_over_to_nowhere = first_steps.any(|step| {
        let secondary = &cluster.0["instances"][step["instance_name"].as_str().unwrap()]["nodes"][1];
        step["OP_ID"] != "OP_INSTANCE_REPLACE_DISKS" && secondary.as_str().is_some_and(is_out)
    });
    if fails_over_to_nowhere || (is_exclusive && request["type"] == "multi-allocate") {
        return Ok(Verdict::TheirsIsInvalid);
    }
    let unexplained = format!("ours: {ours:?}\ntheirs: {theirs:?}");
    if ours.homes.len() < theirs.homes.len() {
        return Err(unexplained);
    }
    let is_checked = !flags.contains("--no-capacity-checks") && request["type"] != "node-evacuate";
    let dump = scratch.read("ours.post-ialloc");
    if is_checked && !ours.homes.iter().all(|home| Oracle::new(&dump, false).is_safe_around(&home[0])) {
        return Err(format!("unsafe\n{unexplained}"));
    }
    if is_checked && hcheck(&scratch, "ours.post-ialloc")["INIT_CLUSTER_GN1_FAIL"] != "0" {
        return Ok(Verdict::SafeAfterAll);
    }
    if ours.homes.len() > theirs.homes.len() {
        return Ok(Verdict::ServesMore);
    }
    let score = |dump| hcheck(&scratch, dump).into_iter().filter(|(key, _)| key.ends_with("SCORE")).collect::<Keys>();
    scratch.run(Ganeti, &format!("hail request.json -S theirs {flags}"));
    if ours.result != theirs.result && !is_exclusive && score("ours.post-ialloc") == score("theirs.post-ialloc") {
        return Ok(Verdict::Tie);
    }
    // The greedy check also depends on the order of the instances, which saving changes.
    match is_checked.then(|| compare_hail(cluster, request, &format!("{flags} --no-capacity-checks"))) {
        Some(Ok(Verdict::Same)) if ours.result != theirs.result => Ok(Verdict::SafeAfterAll),
        _ => Err(unexplained),
    }
}

#[test]
#[ignore = "needs ganeti-htools"]
fn hail_gives_ganetis_answer_or_a_better_one() {
    let mut verdicts = BTreeMap::<_, usize>::new();
    for seed in 0..500 {
        let mut dice = Dice::new(seed);
        let mut cluster = dice.cluster();
        let request = dice.request(&mut cluster);
        let restriction = ("--restrict-allocation-to=g0n0,g0n1,g0n2", 0.05);
        let flags = dice.flags(&[("--no-capacity-checks", 0.25), ("--ignore-soft-errors", 0.1), restriction]);
        let verdict = compare_hail(&cluster, &request, &flags);
        let verdict = verdict.unwrap_or_else(|why| panic!("seed {seed},{flags}\n{why}\n{}", cluster.message(&request)));
        *verdicts.entry(verdict).or_default() += 1;
    }
    println!("{verdicts:?}");
    assert!(verdicts[&Verdict::Same] > 200 && verdicts[&Verdict::SafeAfterAll] > 5, "{verdicts:?}");
}

fn compare_hspace(scratch: &Scratch, flags: &str) -> Result<Verdict, String> {
    let line = format!("hspace -t start.pre-ialloc --machine-readable {flags}");
    let (ours, theirs) = (scratch.run(Ours, &format!("{line} -S ours")), scratch.run(Ganeti, &line));
    match (ours.code, theirs.code) {
        (Some(1), Some(1)) => return Ok(Verdict::BothRefuse),
        (Some(0), Some(1)) if flags.contains("--independent-groups") => return Ok(Verdict::SafeAfterAll),
        _ => {}
    }
    let (is_same, ours, theirs) = (ours.stdout == theirs.stdout, ours.keys(), theirs.keys());
    let (start, end) = (hcheck(scratch, "start.pre-ialloc"), hcheck(scratch, "ours.standard"));
    let faults = |keys: &Keys, kind: &str| number(keys, &format!("INIT_CLUSTER_{kind}_FAIL"));
    let dump = scratch.read("ours.standard");
    let is_checked = !flags.contains("--no-capacity-checks") && !flags.contains("drbd") && !flags.contains("--accept");
    let mut new_homes =
        dump.lines().filter(|line| line.starts_with("new-")).map(|line| line.split('|').nth(6).unwrap());
    let is_greedy_safe = faults(&end, "GN1") == 0;
    if faults(&end, "N1") > faults(&start, "N1")
        || (is_checked && !is_greedy_safe && !new_homes.all(|node| Oracle::new(&dump, false).is_safe_around(node)))
    {
        return Err(format!("the saved state is unsafe: {end:?}"));
    }
    let differing: Vec<_> = theirs.iter().filter(|(key, value)| ours.get(*key) != Some(value)).collect();
    let is_of_a_run =
        |key: &str| ["TRL_", "FIN_", "ALLOC_", "KM_POOL", "KM_UNAV"].iter().any(|run| key.starts_with(run));
    let gain = number(&ours, "ALLOC_INSTANCES") - number(&theirs, "ALLOC_INSTANCES");
    match gain {
        _ if is_same => Ok(Verdict::Same),
        _ if differing.iter().any(|(key, _)| !is_of_a_run(key) && *key != "TSPEC") => Err(format!("{differing:?}")),
        1.. => Ok(Verdict::ServesMore),
        // Without the check, the two agree to the digit.
        0 if !flags.contains("--no-capacity-checks") => {
            let unchecked = flags.replace("--independent-groups", "") + " --no-capacity-checks";
            compare_hspace(scratch, &unchecked).map(|_| Verdict::SafeAfterAll)
        }
        _ => Err(format!("theirs: {differing:?}\nours: {ours:?}")),
    }
}

#[test]
#[ignore = "needs ganeti-htools"]
fn hspace_gives_ganetis_keys_or_more_instances_and_ganeti_loads_its_states() {
    let mut verdicts = BTreeMap::<_, usize>::new();
    for seed in 0..120 {
        let mut dice = Dice::new(seed);
        // Ganeti's hspace aborts on a cluster with a forthcoming instance.
        dice.has_forthcoming = false;
        let scratch = dice.cluster().dumped();
        let template = if seed % 4 == 0 { "drbd" } else { TEMPLATES[seed as usize % TEMPLATES.len()] };
        let (disk, memory, vcpus) = (dice.pick(&[5, 20, 50]), dice.rng.u8(2..5), dice.rng.u8(1..4));
        let flags =
            format!("--disk-template={template} --standard-alloc={disk}g,{memory}g,{vcpus} --tiered-alloc=8g,4g,3,2")
                + &dice.flags(&[
                    ("--no-capacity-checks", 0.3),
                    ("--independent-groups", 0.3),
                    ("--accept-existing-errors", 0.15),
                    ("--max-cpu=3", 0.1),
                    ("--min-disk=0.3", 0.1),
                    ("-O g0n1", 0.1),
                ]);
        let verdict = compare_hspace(&scratch, &flags)
            .unwrap_or_else(|why| panic!("seed {seed}, {flags}\n{why}\n{}", scratch.read("start.pre-ialloc")));
        if verdict != Verdict::BothRefuse {
            let balanced = scratch.run(Ganeti, "hbal -t ours.tiered -G g0 -l 1");
            assert!(balanced.stdout.starts_with("Loaded "), "seed {seed}: {balanced:?}");
        }
        *verdicts.entry(verdict).or_default() += 1;
    }
    println!("{verdicts:?}");
    assert!(verdicts[&Verdict::Same] > 60, "{verdicts:?}");
}
