//! The tiered run: fill with one size, shrink what blocks most, and fill again.

use std::cmp::Reverse;

use super::fill::{Filling, Run};
use crate::ganeti::{
    failure::{Failure, Failures},
    policy::Spec,
    translate::Size,
};

/// Sizes far beyond any node would otherwise be walked down for hours.
const MOST_STEPS: usize = 1 << 20;

/// One figure of a size, and the failure that makes it shrink.
#[derive(Clone, Copy)]
struct Axis {
    failure: Failure,
    step: i64,
    figure: fn(&mut Size) -> &mut i64,
    least: fn(&Spec) -> i64,
}

const AXES: [Axis; 4] = [
    Axis { failure: Failure::Memory, step: 64, figure: |size| &mut size.memory, least: |min| min.memory },
    Axis { failure: Failure::Disk, step: 256, figure: |size| &mut size.disk, least: |min| min.disk },
    Axis { failure: Failure::Cpu, step: 1, figure: |size| &mut size.vcpus, least: |min| min.vcpus },
    Axis { failure: Failure::Spindles, step: 1, figure: |size| &mut size.spindles, least: |min| min.spindle_use },
];

impl Axis {
    fn shrink(self, mut size: Size) -> Option<Size> {
        let figure = (self.figure)(&mut size);
        *figure -= self.step;
        (*figure >= self.step).then_some(size)
    }

    /// The smallest that whole steps reach without going under a policy's minimum.
    fn floor(self, mut size: Size, min: &Spec) -> Size {
        let figure = (self.figure)(&mut size);
        *figure -= (*figure - (self.least)(min).max(self.step)).max(0) / self.step * self.step;
        size
    }
}

/// The commonest first, and among equals the later in Ganeti's order.
fn urgency(failures: &Failures, failure: Failure) -> Reverse<(usize, Failure)> {
    Reverse((failures.count(failure), failure))
}

/// Starts from each of `sizes` in turn, on one growing state.
pub fn run(mut filling: Filling, sizes: &[Size]) -> Run {
    let mut last_failures = None;
    for &first in sizes.iter().filter(|_| !filling.terms.is_barred) {
        let mut next = Some(first);
        while let Some(size) = next {
            let failures = filling.fill(size);
            last_failures = Some(failures);
            next = if filling.is_at_limit() { None } else { next_size(&mut filling, size, failures) };
        }
    }
    filling.finish(sizes.first().copied().unwrap_or_default(), last_failures)
}

/// Shrinks whatever blocks most, a step at a time, until something fits. If that leads nowhere, it goes back along
/// the way it came and tries to shrink one figure alone.
fn next_size(filling: &mut Filling, mut size: Size, mut failures: Failures) -> Option<Size> {
    if !could_fit(filling, size, &AXES) {
        return None;
    }
    let mut way = vec![(size, failures)];
    while way.len() < MOST_STEPS {
        let worst = failures.ranked().into_iter().min_by_key(|failure| urgency(&failures, *failure));
        let axis = AXES.into_iter().find(|axis| Some(axis.failure) == worst);
        let Some(smaller) = axis.and_then(|axis| axis.shrink(size)) else { break };
        let home;
        (size, (home, failures)) = (smaller, filling.probe(smaller, filling.terms.checks_fill()));
        if home.is_some() {
            return Some(size);
        }
        way.push((size, failures));
    }
    way.into_iter().rev().find_map(|(size, failures)| {
        let mut axes = AXES;
        axes.sort_by_key(|axis| urgency(&failures, axis.failure));
        axes.into_iter().find_map(|axis| shrink_alone(filling, size, failures, axis))
    })
}

fn shrink_alone(filling: &mut Filling, mut size: Size, mut failures: Failures, axis: Axis) -> Option<Size> {
    // Ganeti never shrinks for want of failover room. The full promise refuses for that reason far more often.
    let is_strict = filling.terms.is_strict;
    let is_blamed =
        |failures: &Failures| failures.count(axis.failure) > 0 || (is_strict && failures.count(Failure::Failover) > 0);
    if !is_blamed(&failures) || !could_fit(filling, size, &[axis]) {
        return None;
    }
    for _ in 0..MOST_STEPS {
        // Ganeti leaves the last possible value untried.
        size = axis
            .shrink(size)
            .filter(|smaller| is_blamed(&failures) && (is_strict || axis.shrink(*smaller).is_some()))?;
        let home;
        (home, failures) = filling.probe(size, true);
        if home.is_some() {
            return Some(size);
        }
    }
    None
}

/// Whether the least size that these axes lead to fits. What is larger fits no better, so when it does not, the
/// thousands of sizes in between need no look.
fn could_fit(filling: &mut Filling, size: Size, axes: &[Axis]) -> bool {
    let bounds = filling.site.groups.iter().flat_map(|group| &group.policy.bounds);
    let mut floors: Vec<_> =
        bounds.map(|bounds| axes.iter().fold(size, |size, axis| axis.floor(size, &bounds.min))).collect();
    floors.dedup();
    floors.is_empty() || floors.into_iter().any(|floor| filling.probe(floor, filling.terms.checks_fill()).0.is_some())
}
