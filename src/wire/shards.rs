//! Reads the nodes of a large report on several threads. Parsing is half of what an unchanged report costs.

use std::{panic::resume_unwind, thread};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Node, UsageReport,
    json::{ReadError, UnknownKeys, long_list, read, read_lenient, share_budget},
};

const SMALLEST_SHARDED: usize = 1 << 20;
const MOST_THREADS: usize = 4;

#[derive(Deserialize)]
struct Outline<'a> {
    #[serde(borrow, deserialize_with = "long_list")]
    nodes: Option<Vec<&'a RawValue>>,
}

/// Gives what [`read_lenient`] would, which is also left to say what is wrong with a report.
pub fn read_report(body: &[u8]) -> Result<(UsageReport, Vec<String>), ReadError> {
    let threads = || thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let threads = if body.len() < SMALLEST_SHARDED { 1 } else { threads() };
    (threads > 1).then(|| read_in_shards(body, threads)).flatten().map_or_else(|| read_lenient(body), Ok)
}

fn read_in_shards(body: &[u8], threads: usize) -> Option<(UsageReport, Vec<String>)> {
    let text = str::from_utf8(body).ok()?;
    let nodes = serde_json::from_str::<Outline>(text).ok()?.nodes?;
    let offset = |node: &RawValue| node.get().as_ptr().addr() - text.as_ptr().addr();
    let (start, end) = (offset(nodes.first()?), nodes.last().map(|last| offset(last) + last.get().len())?);
    let mut unknown = UnknownKeys::default();
    let rest = [&text[..start], &text[end..]].concat();
    let mut report: UsageReport = read(rest.as_bytes(), |path| unknown.note(None, &path)).ok()?;

    let size = nodes.len().div_ceil(threads);
    let shards = thread::scope(|scope| {
        let start = |(number, shard)| {
            thread::Builder::new().spawn_scoped(scope, move || read_nodes(shard, number * size, threads)).ok()
        };
        let readers: Vec<_> = nodes.chunks(size).enumerate().map(start).collect();
        let results = readers.into_iter().map(|reader| reader?.join().unwrap_or_else(|panic| resume_unwind(panic)));
        results.collect::<Option<Vec<_>>>()
    })?;
    let all = report.nodes.insert(Vec::with_capacity(nodes.len()));
    for (nodes, more) in shards {
        all.extend(nodes);
        unknown.merge(more);
    }
    Some((report, unknown.into_warnings()))
}

fn read_nodes(shard: &[&RawValue], first: usize, threads: usize) -> Option<(Vec<Node>, UnknownKeys)> {
    share_budget(threads);
    let mut unknown = UnknownKeys::default();
    let nodes = shard.iter().zip(first..).map(|(node, index)| {
        let mut json = serde_json::Deserializer::from_str(node.get());
        serde_ignored::deserialize(&mut json, |path| unknown.note(Some(("nodes", index)), &path)).ok()
    });
    Some((nodes.collect::<Option<_>>()?, unknown))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn report(edit: impl Fn(&mut Value)) -> Value {
        let node =
            |index| json!({"name": format!("n{index}"), "workloads": [{"name": "é]", "resources": {"cpu": index}}]});
        let mut report = json!({"clusterId": "c", "nodes": Vec::from_iter((0..7).map(node)), "pool": "p"});
        edit(&mut report);
        report
    }

    #[test]
    fn shards_give_the_same_report_and_warnings() {
        let report = report(|report| {
            report["colour"] = json!(1);
            report["nodes"][6]["age"] = json!(1);
            for index in [3, 5] {
                report["nodes"][index]["workloads"][0]["owner"] = json!({"nodes": []});
            }
        });
        for text in [format!("{report}"), format!("{report:#}")] {
            let (whole, warnings) = read_lenient::<UsageReport>(text.as_bytes()).unwrap();
            assert_eq!(warnings.len(), 3);
            for threads in [2, 3, 9] {
                let sharded = read_in_shards(text.as_bytes(), threads).unwrap();
                assert_eq!((json!(sharded.0), &sharded.1), (json!(whole), &warnings));
            }
        }
    }

    #[test]
    fn a_large_report_with_a_fault_gets_the_usual_error() {
        for (pointer, field) in
            [("/nodes/5/workloads/0/name", "nodes[5].workloads[0].name"), ("/clusterId", "clusterId")]
        {
            let report = report(|report| *report.pointer_mut(pointer).unwrap() = json!(""));
            let text = format!("{report}{}", " ".repeat(SMALLEST_SHARDED));
            assert!(matches!(read_report(text.as_bytes()), Err(ReadError::Invalid(fault)) if fault.field == field));
        }
    }
}
