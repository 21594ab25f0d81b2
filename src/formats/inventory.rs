//! Joins what several files say into one report for each cluster.

use std::collections::BTreeMap;

use foldhash::HashSet;
use itertools::Itertools;

use super::{Cluster, Error, Source, kubernetes, name_a_few, table::Listing};
use crate::wire::{Name, UsageReport};

pub struct Reading {
    /// At least one.
    pub clusters: Vec<Cluster>,
    pub warnings: Vec<String>,
    /// What manifests for the cluster may refer to.
    pub context: kubernetes::Context,
    /// What was left out for good reason.
    notes: Vec<String>,
}

impl Reading {
    /// All that a verdict rests on and the files do not say, as sentences.
    pub fn assumptions(&self) -> Vec<String> {
        self.clusters.iter().flat_map(Cluster::assumptions).unique().chain(self.notes.iter().cloned()).collect()
    }
}

#[derive(Default)]
pub(super) struct Inventory {
    reports: BTreeMap<Name, UsageReport>,
    pub kubernetes: kubernetes::Dump,
    pub tables: Listing,
    pub warnings: Vec<String>,
}

impl Inventory {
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
        let files = name_a_few(&Vec::from_iter(sources.iter().map(|source| &source.name)));
        let fault = |cause: &str| Error { file: files.clone(), line: None, cause: cause.into() };
        let mut reports: Vec<_> = std::mem::take(&mut self.reports).into_values().collect();
        let dumped = self.kubernetes.finish(sources.len() > 1, &mut self.warnings).map_err(|cause| fault(&cause))?;
        let (dumped, context) = dumped.unzip();
        if reports.len() > 1 && !(dumped.is_none() && self.tables.is_empty()) {
            return Err(fault("the reports name several clusters, so it is unclear which the other files join"));
        }
        if let Some(UsageReport { nodes: Some(dumped), pending, owners, recovery_by, .. }) = dumped {
            let mut report = UsageReport { recovery_by, ..reports.pop().unwrap_or_default() };
            report.pending.get_or_insert_default().extend(pending.into_iter().flatten());
            report.owners.get_or_insert_default().extend(owners.into_iter().flatten());
            let nodes = report.nodes.get_or_insert_default();
            let known: HashSet<_> = nodes.iter().map(|node| node.name.clone()).collect();
            if let Some(node) = dumped.iter().find(|node| known.contains(&node.name)) {
                return Err(fault(&format!("node {} is both in a report and in a Kubernetes dump", node.name)));
            }
            nodes.extend(dumped);
            reports.push(report);
        }
        let notes = self.tables.notes();
        let clusters = if self.tables.is_empty() {
            reports.into_iter().map(Cluster::reported).collect()
        } else if let Some(mut report) = reports.pop() {
            let mut joined = self.tables.join(report.nodes.take().unwrap_or_default(), &files)?;
            if joined.len() > 1 {
                return Err(fault("the tables name clusters, so it is unclear which the other files join"));
            }
            vec![Cluster::reported(UsageReport { nodes: joined.pop().map(|only| only.nodes), ..report })]
        } else {
            self.tables.join(Vec::new(), &files)?.into_iter().map(Cluster::listed).collect()
        };
        if clusters.is_empty() {
            return Err(fault("there are no nodes; give a table of nodes, a usage report or a dump that has some"));
        }
        Ok(Reading { clusters, warnings: self.warnings, context: context.unwrap_or_default(), notes })
    }
}
