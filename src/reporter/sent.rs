//! What the server has been told, so that a report need only hold what differs.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
};

use tracing::{debug, info, warn};

use super::printable;
use crate::{
    client::{self, Client},
    wire::{Name, ReportReply, Timestamp, UsageReport},
};

/// Which nodes a report lists before it is trimmed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Some,
    All,
    /// All, and all are to be sent. That also restores a server that has lost the cluster.
    Heartbeat,
}

/// A digest of each node, and one of the rest.
#[derive(Default)]
pub struct Sent {
    nodes: BTreeMap<Name, u64>,
    rest: u64,
}

impl Sent {
    /// `None` if nothing is new. A report stays whole after a node has gone, which is the only way to say so.
    pub fn trim(&mut self, mut report: UsageReport, extent: Extent) -> Option<UsageReport> {
        let rest = digest((&report.pending, &report.owners, &report.recovery_by));
        let nodes = report.nodes.get_or_insert_default();
        let digests: BTreeMap<_, _> = nodes.iter().map(|node| (node.name.clone(), digest(node))).collect();
        let has_lost_a_node = || self.nodes.keys().any(|name| !digests.contains_key(name));
        let is_full = extent == Extent::Heartbeat || (extent == Extent::All && has_lost_a_node());
        if is_full {
            self.nodes.clear();
        }
        nodes.retain(|node| self.nodes.get(&node.name) != digests.get(&node.name));
        self.nodes.extend(digests);
        let has_news = (std::mem::replace(&mut self.rest, rest) != rest) || is_full || !nodes.is_empty();
        (report.report_time, report.partial) = (Some(Timestamp(chrono::Utc::now())), Some(!is_full));
        has_news.then_some(report)
    }
}

pub fn digest(value: impl serde::Serialize) -> u64 {
    foldhash::quality::FixedState::default().hash_one(serde_json::to_vec(&value).unwrap_or_default())
}

/// Posts reports, and keeps the log from repeating itself with each.
#[derive(Default)]
pub struct Courier {
    has_reported: bool,
    warnings: BTreeSet<String>,
}

impl Courier {
    /// Warnings name workloads, which come and go, so they wait for a full report.
    pub fn post(&mut self, server: &Client, report: &UsageReport, warnings: Vec<String>) -> Result<(), client::Error> {
        let reply: ReportReply = server.post(&["usage-reports"], report)?;
        let partial = report.partial == Some(true);
        debug!(nodes = report.nodes.as_ref().map_or(0, Vec::len), partial, revision = reply.revision, "reported");
        if !std::mem::replace(&mut self.has_reported, true) {
            info!(cluster = %reply.cluster, revision = reply.revision, "reported");
        }
        if !partial {
            let warnings: BTreeSet<_> = warnings.into_iter().chain(reply.warnings).collect();
            warnings.difference(&self.warnings).for_each(|warning| warn!("{}", printable(warning)));
            self.warnings = warnings;
        }
        Ok(())
    }
}
