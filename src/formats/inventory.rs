//! Joins what several files say into one report for each cluster.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{Error, Source, kubernetes, name_a_few};
use crate::wire::{Name, Node, UsageReport, Workload};

pub struct Reading {
    /// At least one. Its `cluster_id` is empty if no file names the cluster.
    pub reports: Vec<UsageReport>,
    pub warnings: Vec<String>,
}

/// Something read from a line of a table.
pub(super) struct Located<'a, T> {
    pub value: T,
    pub source: &'a Source,
    pub line: usize,
}

#[derive(Default)]
pub(super) struct Inventory<'a> {
    reports: BTreeMap<Name, UsageReport>,
    pub kubernetes: kubernetes::Dump,
    pub nodes: Vec<Located<'a, Node>>,
    /// Each has its `node`.
    pub workloads: Vec<Located<'a, Workload>>,
    /// Of those workloads.
    pub weight: usize,
    pub warnings: Vec<String>,
}

impl Inventory<'_> {
    /// A later report of the same cluster adds its nodes. Only a partial one may list a node again.
    pub fn add_report(&mut self, source: &Source, report: UsageReport) -> Result<(), Error> {
        let Some(earlier) = self.reports.get_mut(&report.cluster_id) else {
            self.reports.insert(report.cluster_id.clone(), report);
            return Ok(());
        };
        let Some(added) = report.nodes else {
            let cause = format!("cluster {} is reported again, without nodes; give one report", report.cluster_id);
            return Err(source.fault(None, cause));
        };
        let nodes = earlier.nodes.get_or_insert_default();
        let names: HashSet<_> = added.iter().map(|node| &node.name).collect();
        if let Some(node) = nodes.iter().find(|node| report.partial != Some(true) && names.contains(&node.name)) {
            return Err(source.fault(None, format!("node {} is also in an earlier report", node.name)));
        }
        nodes.retain(|node| !names.contains(&node.name));
        nodes.extend(added);
        Ok(())
    }

    pub fn finish(mut self, sources: &[Source]) -> Result<Reading, Error> {
        let names: Vec<_> = sources.iter().map(|source| &source.name).collect();
        let fault = |cause: &str| Error { file: name_a_few(&names), line: None, cause: cause.into() };
        let mut reports: Vec<_> = std::mem::take(&mut self.reports).into_values().collect();
        let dumped = self.kubernetes.nodes(sources.len() > 1, &mut self.warnings).map_err(|cause| fault(&cause))?;
        if !dumped.is_empty() || !self.nodes.is_empty() || !self.workloads.is_empty() {
            if reports.len() > 1 {
                return Err(fault("the reports name several clusters, so it is unclear which the other files join"));
            }
            let mut report = reports.pop().unwrap_or_default();
            let nodes = report.nodes.get_or_insert_default();
            let known: HashSet<_> = nodes.iter().map(|node| node.name.clone()).collect();
            if let Some(node) = dumped.iter().find(|node| known.contains(&node.name)) {
                return Err(fault(&format!("node {} is both in a report and in a Kubernetes dump", node.name)));
            }
            nodes.extend(dumped);
            join_tables(nodes, self.nodes, self.workloads)?;
            reports.push(report);
        }
        if reports.is_empty() {
            return Err(fault("there are no nodes; give a table of nodes, a usage report or a dump that has some"));
        }
        Ok(Reading { reports, warnings: self.warnings })
    }
}

fn join_tables(
    nodes: &mut Vec<Node>,
    added: Vec<Located<Node>>,
    workloads: Vec<Located<Workload>>,
) -> Result<(), Error> {
    let mut positions: HashMap<_, _> = nodes.iter().zip(0..).map(|(node, index)| (node.name.clone(), index)).collect();
    for Located { value: node, source, line } in added {
        if positions.insert(node.name.clone(), nodes.len()).is_some() {
            return Err(source.fault(line, format!("node {:?} is listed twice", &*node.name)));
        }
        nodes.push(node);
    }
    if workloads.is_empty() {
        return Ok(());
    }
    // With a table of workloads, a node that has none is known to be empty.
    let residents = nodes.iter_mut().flat_map(|node| node.workloads.get_or_insert_default().iter());
    let mut names: HashSet<_> = residents.map(|workload| workload.name.clone()).collect();
    for Located { value: mut workload, source, line } in workloads {
        let position_of = |node: &Name| {
            positions.get(node).copied().ok_or_else(|| {
                let advice = if positions.is_empty() { "; give the table of nodes too" } else { "" };
                source.fault(line, format!("{} names node {:?}, which no file lists{advice}", workload.name, &**node))
            })
        };
        let home = position_of(&workload.node.take().unwrap_or_default())?;
        workload.failover_node.as_ref().map(position_of).transpose()?;
        if !names.insert(workload.name.clone()) {
            return Err(source.fault(line, format!("workload {:?} is listed twice", &*workload.name)));
        }
        nodes[home].workloads.get_or_insert_default().push(workload);
    }
    Ok(())
}
