//! The format against what a release has written, and against what a later one might.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{envelope::*, *};

/// The log entries, checkpoints and snapshots in the Postgres dump that the first release wrote.
fn released_payloads() -> Vec<Vec<u8>> {
    let dump = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/stores/0.1/postgres.sql"));
    let payload = |line: &str| hex::decode(line.split_once(r"'\x")?.1.split_once('\'')?.0).ok();
    dump.unwrap()
        .lines()
        .filter(|line| !line.contains("'sample'") && !line.contains("_sqlx"))
        .filter_map(payload)
        .collect()
}

fn entries(payload: &[u8]) -> Vec<Value> {
    serde_json::from_slice(&unseal(payload).unwrap()).unwrap()
}

/// Later releases add fields to objects, and to the ends of tuples.
fn holds(new: &serde_json::Value, old: &serde_json::Value) -> bool {
    match (old.as_object(), old.as_array().zip(new.as_array())) {
        (Some(fields), _) => fields.iter().all(|(key, old)| new.get(key).is_some_and(|new| holds(new, old))),
        (_, Some((old, new))) => old.len() <= new.len() && new.iter().zip(old).all(|(new, old)| holds(new, old)),
        _ => new == old,
    }
}

#[test]
fn every_kind_of_released_record_is_written_back_whole() {
    let mut kinds = BTreeSet::new();
    for payload in released_payloads() {
        let mut expected = Vec::new();
        for mut entry in entries(&payload) {
            let (kind, content) = entry.as_object_mut().unwrap().iter_mut().next().unwrap();
            let removes =
                content.is_null() || content.as_array().is_some_and(|parts| parts.last() == Some(&json!(null)));
            kinds.insert(format!("{}{kind}", if removes { "no_" } else { "" }));
            let dismissed = content.as_object_mut().and_then(|fields| fields.remove("dismissed"));
            let withdrawals = dismissed.iter().flat_map(|names| names.as_array().unwrap());
            let withdrawals: Vec<_> = withdrawals
                .map(|name| json!({"withdrawal": [content["name"], name, [Time::MIN, "default"]]}))
                .collect();
            kinds.extend(dismissed.map(|_| "dismissed".to_owned()));
            expected.push(entry);
            expected.extend(withdrawals);
        }
        let written = entries(&encode_effects(decode_effects(&payload).unwrap()));
        assert_eq!((&written[0], written.len()), (&json!("extended"), expected.len() + 1));
        written[1..].iter().zip(&expected).for_each(|(new, old)| assert!(holds(new, old), "{old} became {new}"));
    }
    let removable = ["cluster", "totals", "node", "workload", "queue", "receipt"];
    let all = removable.into_iter().flat_map(|kind| [kind.to_owned(), format!("no_{kind}")]);
    assert_eq!(kinds, all.chain(["in", "shape", "pulse", "dismissed"].map(String::from)).collect());
}

#[test]
fn records_of_every_length_are_read_back_and_a_changed_byte_is_noticed() {
    let packings = [1, 100, 30_000].map(|count| {
        let gone = |index| Effect::Workload { cluster: "c".into(), name: format!("w{index}").into(), placed: None };
        let effects = Vec::from_iter((0..count).map(gone));
        let mut payload = encode_effects(&effects);
        assert_eq!(decode_effects(&payload).unwrap(), effects);
        payload[20] ^= 1;
        assert!(matches!(decode_effects(&payload), Err(StoreError::Corrupt(_))));
        payload[1]
    });
    assert_eq!(packings, [PLAIN, LZ4, LZ4_FRAME]);
}

/// Each way of adding one thing to `value`: a field to an object, or an element to a tuple.
fn extensions(value: &Value) -> Vec<Value> {
    let mut extended = Vec::new();
    let mut with = |edit: &dyn Fn(&mut Value)| {
        extended.push(value.clone());
        edit(extended.last_mut().unwrap());
    };
    match value {
        Value::Object(fields) => {
            with(&|copy| copy["later"] = json!(1));
            for (key, field) in fields {
                extensions(field).iter().for_each(|field| with(&|copy| copy[key] = field.clone()));
            }
        }
        Value::Array(parts) => {
            with(&|copy| copy.as_array_mut().unwrap().push(json!({"later": 1})));
            for (index, part) in parts.iter().enumerate().take(4) {
                extensions(part).iter().for_each(|part| with(&|copy| copy[index] = part.clone()));
            }
        }
        _ => {}
    }
    extended
}

#[test]
fn whatever_a_later_release_adds_anywhere_is_refused() {
    let all = released_payloads().into_iter().flat_map(|payload| entries(&payload));
    let mut lengths = BTreeSet::new();
    let varied = all
        .filter(|entry| lengths.insert((entry.as_object().unwrap().keys().next().cloned(), entry.to_string().len())));
    let mut tried = 0;
    for entry in varied.flat_map(|entry| extensions(&entry)).chain([json!({"later": 1})]) {
        let mut envelope = Envelope::default();
        envelope.add("[", &entry);
        let refusal = decode_effects(&envelope.seal("]")).err();
        assert!(matches!(refusal, Some(StoreError::Newer(_))), "{entry}: {refusal:?}");
        tried += 1;
    }
    assert!(tried > 200, "{tried}");
    for header in [[VERSION + 1, PLAIN], [VERSION, LZ4_FRAME + 1]] {
        let content = [&header[..], b"[]"].concat();
        let refusal = decode_effects(&[&content[..], &checksum(&content)].concat()).unwrap_err();
        assert!(refusal.to_string().contains("needs a newer release"), "{refusal}");
    }
}
