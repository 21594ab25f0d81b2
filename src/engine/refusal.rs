//! Says what stopped which nodes.

use std::{collections::BTreeMap, fmt};

use super::{Blocked, Cluster, Member, NodeId, budget::Stuck, eligibility::RulesKey, place::Attempts};
use crate::{
    model::{Name, NodeState, PODS},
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

        let pod = Name::new_static(PODS);
        let implied = (!shape.resources.contains(PODS)).then_some((&pod, Amount::ONE, true));
        let mut wants: Vec<_> = (shape.resources.positive().map(|(name, amount)| (name, amount, false)).chain(implied))
            .map(|(name, amount, implied)| Want {
                name,
                amount,
                implied,
                column: self.ledger.column(name),
                short: 0,
                best: None,
            })
            .collect();
        let (mut excluded, mut failover, mut proven, mut victim) = (0, 0, true, None);
        for node in allowed.iter() {
            if self.is_excluded(shape, node) {
                excluded += 1;
            } else if !wants.iter_mut().any(|want| want.note_if_short(self, node)) {
                match judge(self, node) {
                    Ok(blocked) => {
                        failover += 1;
                        proven &= blocked.stuck == Stuck::Proved;
                        victim = victim.or(blocked.victim);
                    }
                    Err(reason) => {
                        proven &= reason != Reason::Unexamined;
                        count(reason, 1);
                    }
                }
            }
        }
        count(Reason::AntiAffinity, excluded);
        count(Reason::Failover, failover);
        for want in wants {
            let Some((free, node)) = want.best else { continue };
            count(Reason::Insufficient(want.name.clone()), want.short);
            let (most_free, node) = (Amount::from_milli(free), self.host(node).node.name.clone());
            refusal.shortages.insert(want.name.clone(), Shortage { needed: want.amount, most_free, node });
        }
        Refusal { proven, victim, ..refusal }
    }

    /// How many nodes are ready, and how many of those the member's selectors and list of nodes allow.
    fn count_selected(&mut self, member: &Member) -> (usize, usize) {
        let ready = self.hosts.iter().filter(|host| host.node.state == NodeState::Ready).count();
        let mut rules = member.workload.shape.rules.clone();
        rules.tolerations = vec![crate::model::Toleration { key: Name::default(), value: None, effect: None }];
        let selected = self.eligible(&RulesKey::new(&rules), None);
        (ready, self.restrict(selected, member.nodes.as_deref()).len())
    }
}

struct Want<'a> {
    name: &'a Name,
    amount: Amount,
    /// The pod slot, which only nodes that list `pods` ask for.
    implied: bool,
    column: Option<usize>,
    short: usize,
    best: Option<(i128, NodeId)>,
}

impl Want<'_> {
    fn note_if_short(&mut self, cluster: &Cluster, node: NodeId) -> bool {
        let free = self.column.map_or(0, |column| cluster.ledger.account(node, column).free.max(0));
        let is_short = free < self.amount.milli() && (!self.implied || cluster.host(node).lists_pods);
        if is_short {
            self.short += 1;
            self.best = self.best.filter(|(most, _)| *most >= free).or(Some((free, node)));
        }
        is_short
    }
}
