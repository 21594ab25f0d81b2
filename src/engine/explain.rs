//! Sorts every node under the first thing that stops a workload there. Nodes are taken out of a set in bulk, because
//! a full cluster answers mostly with refusals.

use std::sync::Arc;

use super::{
    Cluster, Member, Reason, Refusal,
    budget::Stuck,
    eligibility::RulesKey,
    ledger::POD_COLUMN,
    nodeset::{Bits, NodeSet, bit},
    place::Attempts,
    refusal::Shortage,
    room::level,
};
use crate::{
    model::{Name, PODS, Rules, Toleration, WhenDegraded},
    quantity::Amount,
};

impl Cluster {
    pub(super) fn explain(&mut self, member: &Member, attempts: &Attempts) -> Refusal {
        let rules = RulesKey::new(&member.workload.shape.rules);
        let (mut refusal, mut nodes) = self.sort_out_misfits(member, &rules);
        if self.policy.when_degraded == WhenDegraded::Refuse {
            for group in self.degraded.keys().cloned().collect::<Vec<_>>() {
                refusal.count(Reason::Degraded, nodes.subtract(&self.eligible(&rules, Some(group))));
            }
        }
        let mut tried: Vec<_> = attempts.by_node.iter().filter(|(node, _)| nodes.contains(**node)).collect();
        tried.sort_unstable_by_key(|(node, _)| **node);
        refusal.victim = tried.iter().find_map(|(_, blocked)| blocked.victim.clone());
        refusal.proven = tried.iter().all(|(_, blocked)| blocked.stuck == Stuck::Proved);
        refusal.count(Reason::Failover, nodes.remove(tried.into_iter().map(|(node, _)| *node)));
        for (domain, group, stuck) in &attempts.full_plans {
            let in_group = self.eligible(&rules, Some(group.clone()));
            let stopped = nodes.remove(self.domains.nodes(*domain).iter().copied().filter(|it| in_group.contains(*it)));
            refusal.proven &= stopped == 0 || *stuck == Stuck::Proved;
            refusal.count(Reason::Failover, stopped);
        }
        refusal.proven &= nodes.len() == 0;
        refusal.count(Reason::Unexamined, nodes.len());
        refusal
    }

    /// For a member that needed only to fit. Where it does, it lacked a secondary.
    pub(super) fn explain_misfit(&mut self, member: &Member, is_first: bool) -> Refusal {
        let (mut refusal, nodes) = self.sort_out_misfits(member, &RulesKey::new(&member.workload.shape.rules));
        refusal.count(Reason::Failover, nodes.len());
        refusal.proven = is_first;
        refusal
    }

    /// Counts the nodes on which the member does not fit, and returns those on which it does.
    fn sort_out_misfits(&mut self, member: &Member, rules: &RulesKey) -> (Refusal, NodeSet) {
        let shape = &member.workload.shape;
        let mut refusal = Refusal::of_all(member.workload.name.clone(), Reason::State, 0);
        let eligible = self.eligible(rules, None);
        let mut nodes = NodeSet::clone(&self.restrict(eligible, member.nodes.as_ref()));
        if nodes.len() < self.node_ids.len() {
            let ready = self.count_despite_taints(Rules::default(), None);
            let selected = self.count_despite_taints(shape.rules.clone(), member.nodes.as_ref());
            refusal.count(Reason::State, self.node_ids.len() - ready);
            refusal.count(Reason::Selector, ready - selected);
            refusal.count(Reason::Taint, selected - nodes.len());
        }
        refusal.count(Reason::AntiAffinity, nodes.remove(self.excluded_nodes(shape)));

        let pod = Name::new_static(PODS);
        let implied = (self.counts_pods() && !shape.resources.contains(PODS)).then_some((&pod, Amount::ONE, true));
        let asked = shape.resources.positive().map(|(name, amount)| (name, amount, false));
        for (name, needed, is_implied) in asked.chain(implied) {
            let before = nodes.len();
            let shortage = self.drop_short(&mut nodes, name, needed, is_implied);
            refusal.shortages.extend(shortage.map(|shortage| (name.clone(), shortage)));
            refusal.count(Reason::Insufficient(name.clone()), before - nodes.len());
        }
        (refusal, nodes)
    }

    /// Takes out the nodes that lack a resource. An implied pod slot is asked only of nodes that list `pods`.
    fn drop_short(&self, nodes: &mut NodeSet, resource: &str, needed: Amount, is_implied: bool) -> Option<Shortage> {
        let column = self.ledger.column(resource);
        let free = column.map_or(&[][..], |column| &self.ledger.columns[column].free);
        // The index gives nodes that do not list `pods` endless room for them, which holds only for an implied slot.
        let indexed = column.filter(|column| *column != POD_COLUMN || is_implied);
        let (mut most, mut best, needed_level) = (-1, 0, level(needed.milli()));
        nodes.retain_words(|block, word| {
            let at_least = |level| indexed.map(|column| self.ledger.free.at_least(column, block, level));
            let mut enough = at_least(needed_level + 1).unwrap_or(0);
            // The others are surely short, and have less than one that has been seen.
            let unsettled = word & !enough & at_least(level(most)).unwrap_or(u64::MAX);
            for node in Bits::new(block, unsettled, 0) {
                let free = free.get(node as usize).map_or(0, |free| (*free).max(0));
                if free >= needed.milli() {
                    enough |= bit(node);
                } else if free > most {
                    (most, best) = (free, node);
                }
            }
            enough
        });
        let node = || self.host(best).node.name.clone();
        (most >= 0).then(|| Shortage { needed, most_free: Amount::from_milli(most), node: node() })
    }

    /// How many ready nodes the rules and the list of nodes allow, whatever their taints.
    fn count_despite_taints(&mut self, mut rules: Rules, names: Option<&Arc<[Name]>>) -> usize {
        rules.tolerations = vec![Toleration { key: Name::default(), value: None, effect: None }];
        let selected = self.eligible(&RulesKey::new(&rules), None);
        self.restrict(selected, names).len()
    }
}
