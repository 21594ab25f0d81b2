//! A refusal: how many nodes each cause stopped, and how that reads.

use std::{collections::BTreeMap, fmt, sync::Arc};

use itertools::Itertools;

use crate::{
    engine::rules::about,
    model::{Name, Rule},
    quantity::Amount,
};

/// The first thing that stops a node, in the order in which they are tested.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Rule(Rule),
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
    /// That node has enough in sum, and not on one device, or not in whole ones.
    pub is_by_device: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub workload: Name,
    /// No arrangement of the request exists.
    pub proven: bool,
    /// Each node counts once.
    pub reasons: BTreeMap<Reason, usize>,
    /// How many of those would be too small for it even if they were empty. Behind a pointer, to keep results small.
    pub too_small: Arc<BTreeMap<Reason, usize>>,
    pub shortages: BTreeMap<Name, Shortage>,
    /// A workload that would be left without a failover node.
    pub victim: Option<Name>,
    /// These two are for the pool to say: it would not fit even if nothing ran, and room is kept for work that waits.
    pub is_never: bool,
    pub is_behind_others: bool,
}

impl Refusal {
    /// For nodes that were stopped before any was looked at.
    pub fn of_all(workload: Name, reason: Reason, nodes: usize) -> Self {
        let reasons = BTreeMap::from_iter((nodes > 0).then_some((reason, nodes)));
        Self {
            workload,
            proven: true,
            reasons,
            too_small: Arc::default(),
            shortages: BTreeMap::new(),
            victim: None,
            is_never: false,
            is_behind_others: false,
        }
    }

    pub fn count(&mut self, reason: Reason, nodes: usize) {
        if nodes > 0 {
            *self.reasons.entry(reason).or_default() += nodes;
        }
    }

    /// For nodes of which only some are `large` enough.
    pub fn count_partly(&mut self, reason: Reason, nodes: usize, large: usize) {
        if nodes > large {
            *Arc::make_mut(&mut self.too_small).entry(reason.clone()).or_default() += nodes - large;
        }
        self.count(reason, nodes);
    }

    /// What stops most of the nodes that could ever take it, in words. The others may be far more.
    pub fn limit(&self) -> Option<String> {
        let is_lasting = |reason: &Reason| matches!(reason, Reason::Rule(rule) if *rule <= Rule::Volume);
        let able = self.reasons.iter().filter(|(reason, _)| !is_lasting(reason));
        let able = able.map(|(reason, nodes)| (reason, nodes - self.too_small.get(reason).unwrap_or(&0))).collect_vec();
        let commonest = able.iter().max_by_key(|(reason, nodes)| (*nodes > 0, **reason != Reason::Unexamined, *nodes));
        Some(match (commonest, able.iter().map(|(_, nodes)| nodes).sum()) {
            (Some((reason, nodes)), all @ 1_usize..) => {
                let all = if all == 1 { "one node".into() } else { format!("{all} nodes") };
                let cause = match reason {
                    Reason::Insufficient(resource) => {
                        format!("{} {resource}", if *nodes == 1 { "lacks" } else { "lack" })
                    }
                    _ => self.describe(reason, *nodes),
                };
                format!("of the {all} that could take it, {nodes} {cause}")
            }
            (Some((Reason::Insufficient(resource), _)), _) => {
                format!("no node that it may use is large enough in {resource}")
            }
            (Some(_), _) => "no node that it may use is large enough".into(),
            (None, _) => {
                let (reason, nodes) = self.reasons.last_key_value()?;
                format!("no node may take it; of those that come closest, {nodes} {}", self.describe(reason, *nodes))
            }
        })
    }

    /// Adds another cluster's nodes.
    pub fn merge(&mut self, other: Self) {
        self.proven &= other.proven;
        self.is_behind_others |= other.is_behind_others;
        self.victim = self.victim.take().or(other.victim);
        for (reason, nodes) in other.reasons {
            self.count(reason, nodes);
        }
        for (reason, nodes) in other.too_small.iter() {
            *Arc::make_mut(&mut self.too_small).entry(reason.clone()).or_default() += nodes;
        }
        for (resource, shortage) in other.shortages {
            if self.shortages.get(&resource).is_none_or(|known| known.most_free < shortage.most_free) {
                self.shortages.insert(resource, shortage);
            }
        }
    }

    pub fn prove(&mut self) {
        self.proven = true;
        let unexamined = self.reasons.remove(&Reason::Unexamined).unwrap_or(0);
        self.count(Reason::Failover, unexamined);
    }

    /// How many nodes do what, in words.
    pub fn causes(&self) -> String {
        self.reasons.iter().map(|(why, nodes)| format!("{nodes} {}", self.describe(why, *nodes))).join("; ")
    }

    /// What that many nodes do.
    pub fn describe(&self, reason: &Reason, nodes: usize) -> String {
        let verb = |one: &'static str, many: &'static str| if nodes == 1 { one } else { many };
        match reason {
            Reason::Rule(rule) => about(*rule).nodes_do[usize::from(nodes != 1)].into(),
            Reason::Insufficient(resource) => {
                let shortage =
                    self.shortages.get(resource).map(|Shortage { needed, most_free, node, is_by_device }| {
                        let caveat =
                            if *is_by_device { ", which is enough in sum, but no device there fits" } else { "" };
                        format!(" (needs {needed}, most free is {most_free} on {node}{caveat})")
                    });
                format!("{} {resource}{}", verb("lacks", "lack"), shortage.unwrap_or_default())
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
        let plural = if total == 1 { "" } else { "s" };
        let context = match (self.is_never, self.is_behind_others) {
            (true, _) => "; it would not fit even if nothing else ran",
            (false, true) => "; some room is being gathered for an allocation that waits",
            (false, false) => "",
        };
        write!(out, "{} fits on none of {total} node{plural}: {}{context}", self.workload, self.causes())
    }
}
