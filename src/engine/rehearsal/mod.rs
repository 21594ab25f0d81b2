//! Owns what a greedy scheduler would make of each loss: a proof that no order strands anything, or else a few seeded
//! orders. It reads the rules and calls the state, undoes all that it supposes, and must not know of the standing plans.

mod preempt;
mod proof;
mod scheduler;

use std::sync::Arc;

use itertools::Itertools;

use self::scheduler::{Arrival, Scheduler};
use super::{budget::Budget, state::*};
use crate::model::{Lifecycle, Name, NodeState, Recovery, Workload};

const PROOF_UNITS: u32 = 6_000_000;
const MOST_ORDERS: usize = 48;
/// Over all orders of all losses. Each loss gets one order even so.
const MOST_ARRIVALS: usize = 100_000;
const SIMULATION_UNITS: u32 = 60_000_000;

/// A loss that not everything is proved to come back from.
#[derive(Clone, Debug)]
pub struct Rehearsed {
    pub name: Name,
    /// Otherwise it is one node of a larger domain.
    pub is_whole_domain: bool,
    /// It is proved that no order strands more than is in `orders`, which is acceptable.
    pub is_proved: bool,
    /// The protected workloads that each order leaves without a node. Empty if the budget ran out.
    pub orders: Vec<Vec<Arc<Workload>>>,
    /// What the first order that preempts anything preempts.
    pub casualties: Vec<Arc<Workload>>,
}

/// Under a policy that names a label, single nodes are lost too: a rule can tie a workload to the rest of its zone.
pub fn rehearse(state: &mut State, is_acceptable: &dyn Fn(&[Arc<Workload>]) -> bool) -> Vec<Rehearsed> {
    let alive = || state.nodes().filter(|(_, node)| node.facts.state != NodeState::Offline);
    let in_company = alive().filter(|(_, node)| state.domains().nodes(node.domain).len() > 1);
    let domains = alive().map(|(_, node)| Loss::Domain(node.domain)).sorted_unstable().dedup();
    let losses = Vec::from_iter(domains.chain(in_company.map(|(id, _)| Loss::Node(id))));
    let lowest = lowest_priority(state);

    let (mut rehearsed, mut open, mut budget) = (Vec::new(), Vec::new(), Budget::new(PROOF_UNITS));
    // Single nodes are cheap to prove, so they get the budget first.
    for loss in losses.into_iter().rev() {
        let arrivals = arrivals(state, loss);
        let (name, is_whole_domain) = (state.name_of(loss).clone(), matches!(loss, Loss::Domain(_)));
        let outcome = Rehearsed { name, is_whole_domain, is_proved: true, orders: Vec::new(), casualties: Vec::new() };
        match proof::at_most_stranded(state, loss, &arrivals, lowest, is_acceptable, &mut budget) {
            Some(stranded) if stranded.is_empty() => {}
            Some(stranded) => rehearsed.push(Rehearsed { orders: vec![stranded], ..outcome }),
            None => open.push((loss, arrivals, Rehearsed { is_proved: false, ..outcome })),
        }
    }
    let total = open.iter().map(|(_, arrivals, _)| arrivals.len()).sum::<usize>().max(1);
    let (orders, mut budget) = ((MOST_ARRIVALS / total).clamp(1, MOST_ORDERS), Budget::new(SIMULATION_UNITS));
    for order in 0..orders {
        for (loss, arrivals, outcome) in open.iter_mut().rev() {
            let run = state.supposing(|state| {
                Scheduler::new(state, Some(*loss), (order, total * orders), lowest, &mut budget).run(arrivals.clone())
            });
            let Some((stranded, casualties)) = run else { break };
            outcome.orders.push(stranded.into_iter().filter(|it| it.is_promised).map(|it| it.record).collect());
            if outcome.casualties.is_empty() {
                outcome.casualties = casualties;
            }
        }
    }
    rehearsed.extend(open.into_iter().map(|(.., outcome)| outcome));
    rehearsed.sort_by(|a, b| (!a.is_whole_domain, &a.name).cmp(&(!b.is_whole_domain, &b.name)));
    rehearsed
}

/// Gives new workloads the nodes that a scheduler would, and leaves their cover to be settled. Returns the protected
/// workloads that are left without one, which may be some that they preempted.
pub fn schedule(state: &mut State, workloads: &[Arc<Workload>]) -> Vec<Arc<Workload>> {
    let (mut left, mut arrivals) = (Vec::new(), Vec::new());
    for workload in workloads {
        match state.need(&workload.shape) {
            Some(need) => arrivals.push(Arrival::new(workload.clone(), need)),
            None => left.push(workload.clone()),
        }
    }
    let lowest = workloads.iter().map(|it| it.shape.priority).fold(lowest_priority(state), i32::min);
    let mut budget = Budget::new(u32::MAX);
    let run = Scheduler::new(state, None, (Scheduler::BY_NAME, arrivals.len()), lowest, &mut budget).run(arrivals);
    left.extend(run.into_iter().flat_map(|(stranded, _)| stranded).filter(|it| it.is_promised).map(|it| it.record));
    left
}

fn lowest_priority(state: &State) -> i32 {
    state.workloads().map(|entry| entry.need.shape.priority).min().unwrap_or(0)
}

/// Whether something makes a successor for it, which then competes for room whether or not it has a promise.
fn returns(workload: &Workload) -> bool {
    let is_retried = matches!(workload.shape.scheduling().lifecycle, Some(Lifecycle::Replaced | Lifecycle::Fenced));
    (workload.shape.recovery != Recovery::None || is_retried) && !workload.details().released
}

/// In name order.
fn arrivals(state: &State, loss: Loss) -> Vec<Arrival> {
    let nodes = match &loss {
        Loss::Domain(domain) => state.domains().nodes(*domain),
        Loss::Node(node) => std::slice::from_ref(node),
    };
    let alive = nodes.iter().map(|node| state.node(*node)).filter(|node| node.facts.state != NodeState::Offline);
    let lost = alive.flat_map(|node| &node.residents).filter(|id| returns(&state.workload(**id).record));
    let arrivals = lost.map(|id| {
        let arrival = Arrival::after(state, *id);
        let is_asked = matches!(loss, Loss::Node(_)) || nodes.len() == 1 || state.loss_of(*id) == loss;
        Arrival { is_promised: arrival.is_promised && is_asked, id: Some(*id), ..arrival }
    });
    arrivals.sorted_unstable_by(|a, b| a.record.name.cmp(&b.record.name)).collect()
}
