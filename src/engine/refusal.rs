//! Says what stopped which nodes.

use std::{collections::BTreeMap, fmt};

use super::{Blocked, Cluster, Member, NodeId, budget::Stuck, eligibility::RulesKey, place::Attempts};
use crate::{
    model::{Name, NodeState, PODS, Toleration},
    quantity::Amount,
};

/// The first thing that stops a node, in the order in which they are tested.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    State,
    Selector,
    Taint,
    AntiAffinity,
    Insufficient(Name),
    Degraded,
    Failover,
    /// The budget did not reach it.
    Unexamined,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    pub needed: Amount,
    pub most_free: Amount,
    pub node: Name,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub workload: Name,
    /// No arrangement of the request exists.
    pub proven: bool,
    /// Each node counts once.
    pub reasons: BTreeMap<Reason, usize>,
    pub shortages: BTreeMap<Name, Shortage>,
    /// A workload that would be left without a failover node.
    pub victim: Option<Name>,
}

impl Refusal {
    /// For nodes that were stopped before any was looked at.
    pub fn of_all(workload: Name, reason: Reason, nodes: usize) -> Self {
        let reasons = BTreeMap::from_iter((nodes > 0).then_some((reason, nodes)));
        Self { workload, proven: true, reasons, shortages: BTreeMap::new(), victim: None }
    }

    /// Adds another cluster's nodes.
    pub fn merge(&mut self, other: Self) {
        self.proven &= other.proven;
        self.victim = self.victim.take().or(other.victim);
        for (reason, nodes) in other.reasons {
            *self.reasons.entry(reason).or_default() += nodes;
        }
        for (resource, shortage) in other.shortages {
            if self.shortages.get(&resource).is_none_or(|known| known.most_free < shortage.most_free) {
                self.shortages.insert(resource, shortage);
            }
        }
    }

    pub(super) fn prove(&mut self) {
        self.proven = true;
        self.count_unexamined_as_failover();
    }

    fn count_unexamined_as_failover(&mut self) {
        if let Some(nodes) = self.reasons.remove(&Reason::Unexamined) {
            *self.reasons.entry(Reason::Failover).or_default() += nodes;
        }
    }

    fn describe(&self, reason: &Reason, nodes: usize) -> String {
        let verb = |one: &'static str, many: &'static str| if nodes == 1 { one } else { many };
        match reason {
            Reason::State => format!("{} not ready", verb("is", "are")),
            Reason::Selector => format!("{} not match its selector, affinity or node list", verb("does", "do")),
            Reason::Taint => format!("{} a taint that it does not tolerate", verb("has", "have")),
            Reason::AntiAffinity => "would break its anti-affinity".into(),
            Reason::Insufficient(resource) => {
                let Shortage { needed, most_free, node } = &self.shortages[resource];
                format!("{} {resource} (needs {needed}, most free is {most_free} on {node})", verb("lacks", "lack"))
            }
            Reason::Degraded => format!("{} in a degraded group", verb("is", "are")),
            Reason::Failover => {
                format!("would leave {} without a failover node", self.victim.as_ref().unwrap_or(&self.workload))
            }
            Reason::Unexamined => format!("{} not examined within the search budget", verb("was", "were")),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: usize = self.reasons.values().sum();
        let causes: Vec<_> =
            self.reasons.iter().map(|(reason, nodes)| format!("{nodes} {}", self.describe(reason, *nodes))).collect();
        let plural = if total == 1 { "" } else { "s" };
        write!(out, "{} fits on none of {total} node{plural}: {}", self.workload, causes.join("; "))
    }
}

impl Cluster {
    /// Sorts every node under the first thing that stops the member there.
    pub(super) fn explain(&mut self, member: &Member, attempts: &Attempts) -> Refusal {
        self.sort_nodes(member, |cluster, node| match cluster.is_closed(node) {
            true => Err(Reason::Degraded),
            false => attempts.verdict(cluster, node).ok_or(Reason::Unexamined),
        })
    }

    /// The same for a member that needed only to fit. Where it does, it lacked a secondary.
    pub(super) fn explain_misfit(&mut self, member: &Member, is_first: bool) -> Refusal {
        let mut refusal = self.sort_nodes(member, |_, _| Ok(Blocked::own(Stuck::Proved)));
        refusal.proven = is_first;
        refusal
    }

    fn sort_nodes(&mut self, member: &Member, judge: impl Fn(&Self, NodeId) -> Result<Blocked, Reason>) -> Refusal {
        let shape = &member.workload.shape;
        let mut refusal = Refusal::of_all(member.workload.name.clone(), Reason::State, 0);
        let mut count = |reason: Reason, nodes: usize| {
            if nodes > 0 {
                *refusal.reasons.entry(reason).or_default() += nodes;
            }
        };
        let eligible = self.eligible(&RulesKey::new(&shape.rules), None);
        let allowed = self.restrict(eligible, member.nodes.as_deref());
        let (ready, selected) = if allowed.len() == self.node_ids.len() {
            (allowed.len(), allowed.len())
        } else {
            self.count_selected(member)
        };
        count(Reason::State, self.node_ids.len() - ready);
        count(Reason::Selector, ready - selected);
        count(Reason::Taint, selected - allowed.len());

        let mut nodes = Vec::with_capacity(allowed.len());
        allowed.iter().filter(|node| !self.is_excluded(shape, *node)).for_each(|node| nodes.push(node));
        count(Reason::AntiAffinity, allowed.len() - nodes.len());

        let pod = Name::new_static(PODS);
        let implied = (self.counts_pods() && !shape.resources.contains(PODS)).then_some((&pod, Amount::ONE, true));
        let mut shortages = BTreeMap::new();
        for (name, needed, is_implied) in
            shape.resources.positive().map(|(name, amount)| (name, amount, false)).chain(implied)
        {
            let before = nodes.len();
            shortages
                .extend(self.drop_short(&mut nodes, name, needed, is_implied).map(|shortage| (name.clone(), shortage)));
            count(Reason::Insufficient(name.clone()), before - nodes.len());
        }

        let (mut failover, mut degraded, mut unexamined, mut proven, mut victim) = (0, 0, 0, true, None);
        for node in nodes {
            match judge(self, node) {
                Ok(blocked) => {
                    failover += 1;
                    proven &= blocked.stuck == Stuck::Proved;
                    victim = victim.or(blocked.victim);
                }
                Err(Reason::Degraded) => degraded += 1,
                Err(_) => unexamined += 1,
            }
        }
        count(Reason::Failover, failover);
        count(Reason::Degraded, degraded);
        count(Reason::Unexamined, unexamined);
        Refusal { proven: proven && unexamined == 0, victim, shortages, ..refusal }
    }

    /// Takes out the nodes that lack a resource. An implied pod slot is asked only of nodes that list `pods`.
    fn drop_short(
        &self,
        nodes: &mut Vec<NodeId>,
        resource: &str,
        needed: Amount,
        is_implied: bool,
    ) -> Option<Shortage> {
        let free = self.ledger.column(resource).map_or(&[][..], |column| &self.ledger.columns[column].free);
        let (mut most, mut best) = (-1, 0);
        nodes.retain(|&node| {
            let free = free.get(node as usize).map_or(0, |free| (*free).max(0));
            let is_enough = free >= needed.milli() || (is_implied && !self.host(node).lists_pods);
            if free > most && !is_enough {
                (most, best) = (free, node);
            }
            is_enough
        });
        (most >= 0).then(|| Shortage {
            needed,
            most_free: Amount::from_milli(most),
            node: self.host(best).node.name.clone(),
        })
    }

    /// How many nodes are ready, and how many of those the member's selectors and list of nodes allow.
    fn count_selected(&mut self, member: &Member) -> (usize, usize) {
        let ready = self.hosts.iter().filter(|host| host.node.state == NodeState::Ready).count();
        let mut rules = member.workload.shape.rules.clone();
        rules.tolerations = vec![Toleration { key: Name::default(), value: None, effect: None }];
        let selected = self.eligible(&RulesKey::new(&rules), None);
        (ready, self.restrict(selected, member.nodes.as_deref()).len())
    }
}
