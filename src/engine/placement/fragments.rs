//! The `packed` ranking where devices are in use: lose as little as possible of what the shapes in use could take.
//!
//! It follows fragmentation gradient descent (Weng et al., USENIX ATC 2023), which asks only whether one more of a shape
//! fits. This also asks how far the node's other resources would last, so it sees CPU running out before it has.

use smallvec::SmallVec;

use crate::{engine::state::*, model::WHOLE_DEVICE};

/// Slots for the costs of nodes whose devices are all empty. A fleet has few kinds of those, and many of each.
const KINDS: usize = 64;

/// Adds a whole number to each score: what the placement strands there, in thousandths of a device. Among equals, a
/// workload that takes devices prefers the node with the fewest left.
///
/// A placement changes one node, so nearly all of the `costs` from the last one of this shape still hold.
pub fn score_fragments(state: &State, parts: &[Part], nodes: &[NodeId], scores: &mut [f32], costs: &mut Costs) {
    let Some(survey) = state.device_survey() else { return };
    let part = parts.iter().find(|part| part.column == survey.column);
    let amount = |column| parts.iter().find(|part| part.column == column).map_or(0.0, |part| part.approximate);
    let asked: SmallVec<[f32; 4]> = survey.companions.iter().map(|it| amount(it.column)).collect();
    let whole = usable(survey, WHOLE_DEVICE);
    let mut kinds = [const { None::<(SmallVec<[f32; 4]>, usize, f32)> }; KINDS];
    let mut cost_on = |node: &NodeId| {
        let Some(bank) = state.node(*node).bank(survey.column) else { return 0.0 };
        let (mut empty, mut partial) = (0, PerDevice::new());
        for left in bank.devices.iter().map(Device::vacant).filter(|left| *left > 0) {
            if left == WHOLE_DEVICE { empty += 1 } else { partial.push(left) }
        }
        let vacant = |it: &Companion| approximate(state.ledger().vacant_on(*node, it.column));
        let mut room: SmallVec<[f32; 4]> = survey.companions.iter().map(vacant).collect();
        let is_untouched = empty == bank.devices.len();
        let kind = &mut kinds[slot(empty, &room)];
        if let Some((.., known)) = kind.as_ref().filter(|it| is_untouched && it.1 == empty && it.0 == room) {
            return *known;
        }
        let choices = partial.iter().copied().chain((empty > 0).then_some(WHOLE_DEVICE));
        let taken = part.map(|part| {
            let open = choices.filter(|left| *left >= part.share() && (part.units() == 1 || empty >= part.units()));
            open.min_by_key(|left| state.sliver_growth(part, *left)).map(|left| (part, left))
        });
        if let Some(None) = taken {
            return f32::MAX;
        }
        let mut devices = whole.map(|it| it * empty as f32);
        partial.iter().for_each(|left| add(&mut devices, &usable(survey, *left), 1.0));
        let (before, key) = (worth(survey, &devices, &room), is_untouched.then(|| room.clone()));
        room.iter_mut().zip(&asked).for_each(|(room, asked)| *room -= asked);
        let mut tie = 0.0;
        if let Some((part, left)) = taken.flatten() {
            add(&mut devices, &usable(survey, left), -(part.units() as f32));
            add(&mut devices, &usable(survey, left - part.share()), 1.0);
            let all = (partial.iter().sum::<i32>() + empty as i32 * WHOLE_DEVICE) as f32;
            tie = all / (all + WHOLE_DEVICE as f32);
        }
        let cost = (before - worth(survey, &devices, &room) - amount(survey.column)).round() + tie;
        if let Some(room) = key {
            *kind = Some((room, empty, cost));
        }
        cost
    };
    for (node, score) in nodes.iter().zip(scores) {
        let version = state.ledger().versions[node.index()];
        *score += match costs.get_mut(node.index()) {
            Some(known) if known.0 == version => known.1,
            Some(known) => {
                *known = (version, cost_on(node));
                known.1
            }
            None => cost_on(node),
        };
    }
}

fn slot(empty: usize, room: &[f32]) -> usize {
    let mix = |sum: u32, room: &f32| (sum.rotate_left(7) ^ (room.to_bits() >> 8)).wrapping_mul(0x9E37_79B1);
    (room.iter().fold(empty as u32, mix) >> (u32::BITS - KINDS.ilog2())) as usize
}

/// What each shape could take of a device with this much left.
fn usable(survey: &DeviceSurvey, left: i32) -> Lanes {
    survey.shares.map(|share| if share <= left as f32 { left as f32 } else { 0.0 })
}

fn add(sum: &mut Lanes, other: &Lanes, times: f32) {
    sum.iter_mut().zip(other).for_each(|(sum, other)| *sum += times * other);
}

/// How much of a node's devices the shapes could take, on average. Three estimates count alike: all that a shape
/// fits on, and as much of that as the other resources last for, at the shape's own rate and at the mean rate.
fn worth(survey: &DeviceSurvey, devices: &Lanes, room: &[f32]) -> f32 {
    let mut fitting: Lanes =
        std::array::from_fn(|it| if devices[it] >= survey.amounts[it] { devices[it] } else { 0.0 });
    let (mut at_own_rate, mut at_mean_rate) = ([f32::MAX; DEVICE_SHAPES], f32::MAX);
    let least = |a: f32, b: f32| if a < b { a } else { b };
    for (companion, &room) in survey.companions.iter().zip(room) {
        at_mean_rate = least(at_mean_rate, room.max(0.0) * companion.mean_ratio);
        for lane in 0..DEVICE_SHAPES {
            fitting[lane] = if companion.amounts[lane] <= room.max(0.0) { fitting[lane] } else { 0.0 };
            at_own_rate[lane] = least(at_own_rate[lane], room.max(1.0) * companion.ratios[lane]);
        }
    }
    let sums: Lanes =
        std::array::from_fn(|it| fitting[it] + least(fitting[it], at_own_rate[it]) + least(fitting[it], at_mean_rate));
    let quarters: [f32; 4] = std::array::from_fn(|it| (sums[it] + sums[it + 4]) + (sums[it + 8] + sums[it + 12]));
    quarters.iter().sum::<f32>() / (3 * DEVICE_SHAPES) as f32
}
