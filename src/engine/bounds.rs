//! Proofs from sums and counts that a request has no arrangement, for when the search has not settled it.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::{Cluster, DomainId, Member, exclusions::seat, gang::is_alike, rank::FULL_SCAN_NODES};
use crate::model::{NodeState, Recovery, Strategy};

impl Cluster {
    pub(super) fn is_beyond_bounds(&mut self, members: &[Member]) -> bool {
        // The sums cost a pass over every plan, which one workload in a large cluster is not worth.
        if members.len() == 1 && self.node_ids.len() > FULL_SCAN_NODES {
            return false;
        }
        let mut protected = vec![0; self.ledger.columns.len()];
        let mut all = protected.clone();
        for alike in members.chunk_by(is_alike) {
            let Some(need) = self.need(&alike[0].workload.shape) else { return true };
            if alike.len() > 1 && self.has_too_few_places(&alike[0], alike.len()) {
                return true;
            }
            for part in need.primary.on(false) {
                let total = part.amount * alike.len() as i128;
                all[part.column] += total;
                if self.checks_failover() && need.recovery() != Recovery::None {
                    let elsewhere = need.sent.amount(part.column, false) + need.replica.amount(part.column, false);
                    protected[part.column] += elsewhere.min(part.amount) * alike.len() as i128;
                }
            }
        }
        (0..all.len()).filter(|column| all[*column] > 0).any(|column| {
            let (free, margin) = self.free_and_margin(column);
            all[column] > free || protected[column] > margin
        })
    }

    /// Whether the nodes have fewer slots, or anti-affinity fewer seats, than `count` equal workloads need.
    fn has_too_few_places(&mut self, member: &Member, count: usize) -> bool {
        let Some(ask) = self.ask(member, Strategy::Balanced) else { return true };
        let open: Vec<_> = ask.allowed.iter().filter(|node| self.admits(&ask, *node)).collect();
        let slots = open.iter().map(|node| {
            let parts = ask.need.primary.on(self.host(*node).lists_pods).iter();
            parts.map(|part| self.ledger.account(*node, part.column).free / part.amount).fold(count as i128, i128::min)
        });
        let too_few_seats = ask.need.shape.anti_affinity.iter().any(|entry| {
            open.iter().map(|node| seat(entry, &self.host(*node).node)).collect::<HashSet<_>>().len() < count
        });
        too_few_seats || slots.sum::<i128>() < count as i128
    }

    /// What is free on ready nodes, and how much of it protected work can take. Whichever domain is lost, new
    /// work in a group ends up on that group's survivors, beside what the domain already sends them.
    fn free_and_margin(&self, column: usize) -> (i128, i128) {
        let mut groups = BTreeMap::<&str, (i128, BTreeMap<DomainId, i128>)>::new();
        for (node, host) in self.hosts.iter().enumerate().filter(|(_, host)| host.node.state == NodeState::Ready) {
            let free = self.ledger.columns[column].accounts[node].free.max(0);
            let (total, lost) = groups.entry(&host.node.group).or_default();
            *total += free;
            *lost.entry(host.domain).or_default() += free;
            for (domain, cell) in &host.cells {
                *lost.entry(*domain).or_default() += cell.load(column);
            }
        }
        groups.values().fold((0, 0), |(free, margin), (total, lost)| {
            (free + total, margin + (total - lost.values().max().unwrap_or(&0)).max(0))
        })
    }
}
