//! A cluster as files describe it, with what its platform leaves to be assumed.

use itertools::Itertools;

use super::{
    table::{Joined, Platform},
    width,
};
use crate::{
    model,
    quantity::Amount,
    wire::{Name, Policy, Resources, UsageReport},
};

pub struct Cluster {
    /// Its `cluster_id` is empty if no file names the cluster.
    pub report: UsageReport,
    /// Whether it comes from tables alone.
    pub is_tabular: bool,
    platform: Option<&'static Platform>,
}

impl Cluster {
    pub fn reported(report: UsageReport) -> Self {
        Self { report, is_tabular: false, platform: None }
    }

    pub(super) fn listed(Joined { name, nodes, platform }: Joined) -> Self {
        let policy = platform.filter(|platform| platform.cpu_ratio > 1).map(|platform| {
            let ratios = model::Resources::from_iter([("cpu", Amount::from_units(platform.cpu_ratio))]);
            Policy { overcommit: Some(Resources(ratios)), ..Policy::default() }
        });
        let report = UsageReport { cluster_id: name, policy, nodes: Some(nodes), ..UsageReport::default() };
        Self { report, is_tabular: true, platform }
    }

    /// To be called once the policy is final. A report says for itself where its workloads may run.
    pub fn keep_guests_off_narrow_hosts(&mut self) {
        if self.is_tabular && self.platform.is_none_or(|platform| platform.host_cpu.is_some()) {
            width::impose(&mut self.report);
        }
    }

    pub(super) fn assumptions(&self) -> Vec<String> {
        let nodes = self.report.nodes.as_deref().unwrap_or_default();
        let ratio = |resource| self.report.policy.as_ref()?.overcommit.as_ref()?.0.get(resource).copied();
        let shown = |ratio: Option<Amount>| ratio.unwrap_or(Amount::ONE).in_words("ratio");
        let mut said = Vec::new();
        if let Some(Platform { name, host_cpu: Some(unit), .. }) = self.platform {
            let vcpus = shown(ratio("cpu"))
                + if ratio("cpu").is_none_or(|ratio| ratio == Amount::ONE) { " vCPU" } else { " vCPUs" };
            said.push(format!("A host of {name} runs up to {vcpus} for each {unit}; --overcommit cpu=N changes that."));
            said.push(match ratio("memory") {
                None => "Guests need all of their memory, and may fill a host's; --overcommit memory=0.9 keeps a tenth back.".into(),
                given => format!("Guests may take {} times a host's memory, as --overcommit says.", shown(given)),
            });
        }
        if self.is_tabular && width::binds(nodes) {
            said.push("No guest starts on a host that has fewer CPUs than it has vCPUs.".into());
        }
        said.extend(self.platform.iter().flat_map(|platform| platform.assumptions).map(ToString::to_string));
        said
    }

    /// Clusters from tables become the groups of one, unless they share names or need different policies.
    pub fn merge(mut clusters: Vec<Self>) -> Option<UsageReport> {
        if clusters.len() == 1 {
            return clusters.pop().map(|only| only.report);
        }
        let nodes = || clusters.iter().flat_map(|cluster| cluster.report.nodes.iter().flatten());
        let are_compatible = clusters.iter().all(|cluster| cluster.is_tabular)
            && clusters.iter().map(|cluster| cluster.platform.map(|platform| platform.name)).all_equal()
            && nodes().map(|node| &node.name).all_unique()
            && nodes().flat_map(|node| node.workloads.iter().flatten()).map(|workload| &workload.name).all_unique();
        let policy = clusters.first().filter(|_| are_compatible)?.report.policy.clone();
        let mut nodes = Vec::new();
        for UsageReport { cluster_id, nodes: own, .. } in clusters.into_iter().map(|cluster| cluster.report) {
            for mut node in own.into_iter().flatten() {
                let inner = node.group.map(|group| format!("{cluster_id}/{group}").parse::<Name>());
                node.group = Some(inner.transpose().ok()?.unwrap_or_else(|| cluster_id.clone()));
                nodes.push(node);
            }
        }
        Some(UsageReport { policy, nodes: Some(nodes), ..UsageReport::default() })
    }
}
