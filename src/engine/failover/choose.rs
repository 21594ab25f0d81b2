//! Chooses a `restart` workload's failover node among those that can take it as its plan stands.

use smallvec::SmallVec;

use crate::engine::{
    budget::*,
    rules::{self, Plan},
    state::*,
};

/// This many small domains start their search at the same node, and so share their spare nodes. More would hold
/// less room back; fewer would make the loss of a spare cheaper to repair.
const DOMAINS_PER_SPARE: usize = 2048;
/// A larger domain would have to walk past too many nodes that its own plan has filled.
const LARGEST_SHARING_DOMAIN: usize = 64;
const SPREAD_CHOICES: usize = 8;
/// Above this use of any resource, room counts for more than a quick recovery, and plans are no longer spread.
const TIGHT: f64 = 0.8;
/// Nor are they above this share of mirrors. A secondary goes where there is a reserve already, and cannot be gathered later.
const MANY_MIRRORS: f64 = 0.02;
/// Up to this many nodes, a survivor may be sent as little as one workload. More would have many spares.
pub const FINELY_SPREAD_NODES: usize = 256;

/// Whether an eligible node, other than its present one, can be the workload's failover node as things stand.
pub fn can_take(state: &State, id: WorkloadId, node: NodeId) -> bool {
    state.workload(id).failover != Some(node) && state.fits_in_plan(id, node) && rules::allows_in_plan(state, id, node)
}

/// Whether a candidate outside `lost` would hold the workload if nothing else were sent there.
pub fn fits_anywhere(state: &mut State, id: WorkloadId, lost: Option<Loss>) -> bool {
    let (candidates, sent) = (rules::candidates(state, id, Plan::Yielding), &state.workload(id).need.sent);
    let mut nodes = state.ledger().free.scan(&candidates, state.sought(sent), ScanOrder::IN_ORDER);
    nodes.any(|node| lost.is_none_or(|lost| !state.takes(lost, node)) && state.fits(node, sent))
}

/// Small domains all fill the same few nodes, first fit. Those become spares, and the rest of the cluster
/// can be filled without a repair. A large domain needs room nearly everywhere, so it spreads.
pub fn choose_failover(state: &mut State, id: WorkloadId, budget: &mut Budget) -> Option<NodeId> {
    let candidates = rules::candidates(state, id, Plan::Standing);
    let within_share = fair_share(state, id, &candidates).and_then(|most| choose(state, id, &candidates, most, budget));
    if within_share.is_some() {
        state.set_gathered(0);
    }
    within_share.or_else(|| choose(state, id, &candidates, usize::MAX, budget))
}

/// How many of a domain's workloads one survivor should be sent: twice its even share. `None` if room is tight.
pub fn fair_share(state: &State, id: WorkloadId, candidates: &NodeSet) -> Option<usize> {
    if is_fuller_than(state, TIGHT) || has_more_mirrors_than(state, MANY_MIRRORS) {
        return None;
    }
    let domain = state.home(id).domain;
    // Where nodes are filled one by one, most survivors have no room, and the others must take their share too.
    let survivors = match state.own_index(domain) {
        Some(index) => index.count(candidates, state.sought(&state.workload(id).need.sent)),
        None => candidates.len().saturating_sub(state.domains().nodes(domain).len()),
    };
    let least = if state.node_count() <= FINELY_SPREAD_NODES { 1 } else { 2 };
    Some((2 * (state.domains().planned(domain) + 1)).div_ceil(survivors.max(1)).max(least))
}

/// In any resource. In a large cluster, it is a share of what survives the loss of the widest domain.
pub fn is_fuller_than(state: &State, share: f64) -> bool {
    let wide = state.domains().indexes.iter().flatten().map(|(domain, _)| state.domains().nodes(*domain).len());
    let lost = wide.max().filter(|_| state.node_count() > FINELY_SPREAD_NODES).unwrap_or(0);
    let most = share * (1.0 - lost as f64 / state.node_count().max(1) as f64);
    state.ledger().columns.iter().any(|column| column.mean_share() > most)
}

/// In a large cluster. A small one has a reserve on most of its nodes anyway.
pub fn has_more_mirrors_than(state: &State, share: f64) -> bool {
    state.node_count() > FINELY_SPREAD_NODES
        && state.covered_mirror_count() as f64 > share * state.workload_count() as f64
}

/// Whether the domain is too large to share spares.
pub fn spreads(state: &State, domain: DomainId) -> bool {
    state.is_wide(domain) || state.domains().nodes(domain).len() > LARGEST_SHARING_DOMAIN
}

pub fn sent_to(state: &State, domain: DomainId, node: NodeId) -> usize {
    state.node(node).inflows.get(&domain).map_or(0, |inflow| inflow.members.len())
}

/// Among the nodes to which its domain sends fewer than `most`.
pub fn choose(
    state: &mut State,
    id: WorkloadId,
    candidates: &NodeSet,
    most: usize,
    budget: &mut Budget,
) -> Option<NodeId> {
    let domain = state.home(id).domain;
    let spreads = spreads(state, domain);
    let scan_order = if spreads { ScanOrder::scattered(state.roll()) } else { first_fit_order(state, id, candidates) };
    let own_index = state.own_index(domain).filter(|_| state.narrow_home(id).is_none());
    let sought = state.sought(&state.workload(id).need.sent);
    let mut scan = own_index.unwrap_or(&state.ledger().free).scan(candidates, sought, scan_order);
    let mut looked_at = 0;
    let nodes = scan.by_ref().inspect(|_| looked_at += 1);
    let takes = |node: NodeId| (most == usize::MAX || sent_to(state, domain, node) < most) && can_take(state, id, node);
    let found = match own_index {
        Some(index) => best_by_index(state, id, index, nodes, takes),
        None if spreads => best_by_plan(state, id, nodes.filter(|node| takes(*node))),
        None => {
            // The first nodes have had their share, as a rule, and asking each would cost more than the rest of a placement.
            let mut nodes = nodes;
            let served: SmallVec<[_; 32]> = nodes.by_ref().take(state.domains().planned(domain) / most).collect();
            nodes.chain(served).find(|node| takes(*node))
        }
    };
    budget.spend(MOVE_COST + looked_at + scan.cost());
    found
}

/// The block of candidates at which the spares of the workload's domain begin.
pub fn spares_of(state: &State, id: WorkloadId, candidates: &NodeSet) -> usize {
    let bands = state.domains().span().div_ceil(DOMAINS_PER_SPARE);
    state.home(id).domain.index() / DOMAINS_PER_SPARE * candidates.blocks() / bands
}

fn first_fit_order(state: &State, id: WorkloadId, candidates: &NodeSet) -> ScanOrder {
    // The nodes before its present one were full when that was chosen, and most still are.
    let present = state.workload(id).failover.map(|node| candidates.position_of(node));
    ScanOrder::from_block(present.unwrap_or_else(|| spares_of(state, id, candidates)))
}

fn best_by_plan(state: &State, id: WorkloadId, nodes: impl Iterator<Item = NodeId>) -> Option<NodeId> {
    let scored = nodes.take(SPREAD_CHOICES).map(|node| {
        let inflow = state.node(node).inflows.get(&state.home(id).domain);
        let room = |column| state.ledger().free_on(node, column) - inflow.map_or(0, |inflow| inflow.load(column));
        (imbalance_after(state, id, node, |column| approximate(room(column))), node)
    });
    scored.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, node)| node)
}

/// The index is at hand, whereas each node's plans are far apart in memory. So only the winner's are read.
fn best_by_index(
    state: &State,
    id: WorkloadId,
    index: &RoomIndex,
    nodes: impl Iterator<Item = NodeId>,
    takes: impl Fn(NodeId) -> bool,
) -> Option<NodeId> {
    let mut scored = nodes.map(|node| (imbalance_after(state, id, node, |column| index.amount(column, node)), node));
    loop {
        let mut choices: SmallVec<[_; SPREAD_CHOICES]> = scored.by_ref().take(SPREAD_CHOICES).collect();
        choices.sort_by(|a, b| a.0.total_cmp(&b.0));
        let found = choices.iter().map(|(_, node)| *node).find(|node| takes(*node));
        if found.is_some() || choices.is_empty() {
            return found;
        }
    }
}

/// Lower is better: room that stays large, and in proportion, serves the most kinds of workload.
fn imbalance_after(state: &State, id: WorkloadId, node: NodeId, room: impl Fn(usize) -> f32) -> f32 {
    let parts = state.workload(id).need.sent.on(state.ledger().lists_pods(node));
    let (least, most) = parts.iter().fold((1.0, 0.0), |(least, most), part| {
        let left =
            (room(part.column) - part.approximate) * state.ledger().columns[part.column].share_per_milli[node.index()];
        (left.min(least), left.max(most))
    });
    most - 2.0 * least
}
