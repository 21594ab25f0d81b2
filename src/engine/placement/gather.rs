//! Room that is kept for a request that waits, so that smaller ones do not take it as it appears.

use itertools::Itertools;

use super::{Member, gang::is_alike, place::ask};
use crate::{
    engine::state::*,
    model::{Name, Recovery, Resources, Strategy},
    quantity::Amount,
};

/// The nodes that are closest to holding the members, and their failovers, each with what it is to keep.
pub fn room_to_gather(state: &mut State, members: &[Member]) -> Vec<(Name, Resources)> {
    let mut kept = std::collections::BTreeMap::<NodeId, Vec<i128>>::new();
    for alike in members.chunk_by(is_alike) {
        let Some(ask) = ask(state, &alike[0], Strategy::Packed) else { continue };
        let (ledger, parts) = (state.ledger(), ask.need.primary.on(false));
        // How far a node is from holding one more, once it keeps that many. `None` if it never could.
        let distance = |node: NodeId, count: i128, kept: Option<&Vec<i128>>| {
            let mut shortages = parts.iter().map(|part| {
                let wanted = (count + 1) * part.amount + kept.map_or(0, |kept| kept[part.column]);
                let account = ledger.account(node, part.column);
                let room = ledger.vacant_on(node, part.column).min(account.free - account.reserve);
                (wanted <= account.limit).then(|| approximate((wanted - room).max(0)) / part.approximate)
            });
            let is_seated = count > 0 && !ask.need.bindings.seats.is_empty();
            shortages.try_fold(0.0, |sum, it| Some(sum + it?)).filter(|_| !is_seated).map(f32::to_bits)
        };
        let entry = |node, count, kept| Some(std::cmp::Reverse((distance(node, count, kept)?, count, node)));
        let nodes = ask.allowed.iter().filter_map(|node| entry(node, 0, kept.get(&node)));
        let (mut nearest, mut chosen) = (std::collections::BinaryHeap::from_iter(nodes), Vec::new());
        let (mut wanted, mut fullest) = (alike.len(), None);
        while let Some(std::cmp::Reverse((_, count, node))) = nearest.pop().filter(|_| chosen.len() < wanted) {
            if fullest == Some(state.node(node).domain) {
                continue;
            }
            chosen.push(node);
            nearest.extend(entry(node, count + 1, kept.get(&node)));
            if chosen.len() == alike.len() && state.checks_failover() && ask.need.recovery() != Recovery::None {
                let by_domain = chosen.iter().map(|node| state.node(*node).domain).counts();
                let most = by_domain.into_iter().max_by_key(|(domain, count)| (*count, *domain));
                (wanted, fullest) = (wanted + most.map_or(0, |it| it.1), most.map(|it| it.0));
            }
        }
        for node in chosen {
            let amounts = kept.entry(node).or_insert_with(|| vec![0; ledger.columns.len()]);
            parts.iter().for_each(|part| amounts[part.column] += part.amount);
        }
    }
    let named = |(node, amounts): (NodeId, Vec<i128>)| {
        let amounts =
            state.ledger().columns.iter().zip(amounts).map(|(it, all)| (it.name.clone(), Amount::from_milli(all)));
        (state.node(node).facts.name.clone(), amounts.collect::<Resources>().without_zeros())
    };
    kept.into_iter().map(named).collect()
}
