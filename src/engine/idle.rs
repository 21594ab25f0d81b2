//! What ready nodes have that protected work does not use, and why.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Cluster, state::*};
use crate::{
    model::{Name, NodeState, Resources},
    quantity::Amount,
};

/// Stranded room is judged by this many of the commonest shapes.
const COMMON_SHAPES: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Idle {
    /// What nothing holds.
    pub free: Resources,
    /// What plans rely on, and how much of that preemptible work is using.
    pub reserve: Resources,
    pub reserve_in_use: Resources,
    pub preemptible: Resources,
    /// For each device resource, what no common shape can take: by the resource that the node has run out of, and under
    /// the device's own name what is left in slivers.
    pub stranded: BTreeMap<Name, Resources>,
}

impl Cluster {
    /// It costs a pass over the nodes.
    pub fn idle(&self) -> Idle {
        let mut idle = Idle::default();
        for (index, column) in self.0.ledger().columns.iter().enumerate() {
            let mut sums = [0; 4];
            for (it, _) in column.accounts.iter().zip(&column.share_per_milli).filter(|(_, ready)| **ready > 0.0) {
                let (reserve, preemptible) = (it.reserve + it.displaced, it.yielding - it.leaving);
                let in_use = (preemptible - (it.free - it.reserve).max(0)).clamp(0, reserve);
                let own = [(it.free + it.displaced - it.yielding).max(0), reserve, in_use, preemptible];
                sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
            }
            let totals = [&mut idle.free, &mut idle.reserve, &mut idle.reserve_in_use, &mut idle.preemptible];
            totals
                .into_iter()
                .zip(sums)
                .for_each(|(total, sum)| total.insert(column.name.clone(), Amount::from_milli(sum)));
            if column.ready_nodes > 0 && self.0.policy().is_device(&column.name) {
                idle.stranded.insert(column.name.clone(), stranded(&self.0, index));
            }
        }
        idle
    }
}

fn stranded(state: &State, column: usize) -> Resources {
    let on_devices = |need: &Need| need.primary.on_devices().find(|part| part.column == column).copied();
    let sizes = state.sample().filter(|entry| on_devices(&entry.need).is_some()).map(|entry| {
        let parts = entry.need.primary.on(true).iter();
        (parts.map(|part| (part.column, part.amount)).collect_vec(), &entry.need)
    });
    let common = sizes.into_group_map().into_iter().sorted_by(|a, b| (b.1.len(), &a.0).cmp(&(a.1.len(), &b.0)));
    let shapes =
        common.take(COMMON_SHAPES).filter_map(|(_, needs)| Some((on_devices(needs[0])?, needs[0]))).collect_vec();
    let (ledger, mut stranded) = (state.ledger(), Resources::new());
    for (id, node) in state.nodes().filter(|(_, node)| node.facts.state == NodeState::Ready && !shapes.is_empty()) {
        let lacks = |need: &Need| {
            let mut others = need.primary.on(node.lists_pods).iter().filter(|part| part.column != column);
            others.find(|part| part.amount > ledger.vacant_on(id, part.column)).map(|part| part.column)
        };
        for left in
            node.bank(column).into_iter().flat_map(|bank| &bank.devices).map(Device::vacant).filter(|it| *it > 0)
        {
            let mut causes = shapes.iter().filter(|(part, _)| part.share() <= left).map(|(_, need)| lacks(need));
            let commonest = causes.clone().next().unwrap_or(Some(column));
            if let Some(cause) = commonest.filter(|_| causes.all(|cause| cause.is_some())) {
                stranded.add_amount(&ledger.columns[cause].name, Amount::from_milli(left.into()));
            }
        }
    }
    stranded
}
