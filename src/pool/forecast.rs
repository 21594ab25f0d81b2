//! How many more fit: the placement step, run on a fork until it refuses.

use std::cmp::Reverse;

use itertools::Itertools;
use smol_str::format_smolstr;

use super::{Context, Error, Pool, Sight};
use crate::model::AllocationRequest;
use crate::{
    engine::Reason,
    model::{Load, Name, Resources, Snapshot, Time, limits},
    quantity::Amount,
};

/// A forecast's work budget.
const MOST_PLACEMENTS: usize = 1_000_000;
const MOST_TIERS: usize = 1_000;
/// What a supposed workload takes in a snapshot, beside its weight.
const SNAPSHOT_LINE_BYTES: usize = 200;

#[derive(Clone, Debug)]
pub struct ForecastRequest {
    /// For one nameless workload.
    pub allocation: AllocationRequest,
    pub limit: Option<usize>,
    pub tiers: Option<Tiers>,
    pub include_snapshot: bool,
    /// The nodes to suppose gone or added first.
    pub changes: Option<super::WhatIf>,
}

/// A resource shrinks only if it has a step, and never below its minimum.
#[derive(Clone, Debug)]
pub struct Tiers {
    pub min: Resources,
    pub step: Resources,
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub load: Load,
    /// What ready nodes have left, and how much of that their plans hold back.
    pub free: Resources,
    pub failover_reserve: Resources,
}

pub struct Forecast {
    pub revision: u64,
    pub tiers: Vec<(Resources, usize)>,
    /// What turned the last one down. `None` if a limit or the budget ended the fill.
    pub refusal: Option<Error>,
    pub before: Usage,
    pub after: Usage,
    pub snapshots: Vec<Snapshot>,
}

struct Fill {
    pool: Pool,
    request: AllocationRequest,
    context: Context,
    serial: usize,
}

impl Pool {
    /// Consumes a fork. `proceed` is told the count so far, and stops the fill by returning false.
    pub fn forecast(
        mut self,
        request: &ForecastRequest,
        sight: &Sight,
        now: Time,
        mut proceed: impl FnMut(usize) -> bool,
    ) -> Result<Forecast, Error> {
        let revision = self.revision;
        if let Some(changes) = &request.changes {
            let Ok(cluster) = self.clusters.keys().cloned().exactly_one() else {
                return Err(Error::invalid("cluster", "`add` and `remove` are about one cluster; name it"));
            };
            let (stranded, proven) = self.suppose(&cluster, changes, sight, now).map(|it| (it.stranded, it.proven))?;
            if !stranded.is_empty() {
                return Err(Error::Stranded { stranded, proven });
            }
        }
        let before = self.usage(sight, now);
        let mut size = request.allocation.workloads[0].workload.shape.resources.clone();
        let context = Context { sight: sight.clone(), ..Context::new(now, Name::default()) };
        let mut fill = Fill { pool: self, request: request.allocation.clone(), context, serial: 0 };
        let (mut tiers, mut total) = (Vec::<(Resources, usize)>::new(), 0);
        // A snapshot spells out what the supposed workloads share.
        let weight = if request.include_snapshot { limits::REQUEST_WEIGHT } else { limits::CLUSTER_WEIGHT };
        let affordable = weight / (request.allocation.weight() + SNAPSHOT_LINE_BYTES);
        let limit = request.limit.unwrap_or(usize::MAX).min(MOST_PLACEMENTS).min(affordable);
        let refusal = loop {
            // At the limit, a dry run tells a fill that was cut short from one that is complete.
            let stops = total >= limit || tiers.len() > MOST_TIERS || !proceed(total);
            match fill.offer(&size, stops) {
                Ok(()) if stops => break None,
                Ok(()) => {
                    total += 1;
                    match tiers.last_mut().filter(|(last, _)| *last == size) {
                        Some((_, count)) => *count += 1,
                        None => tiers.push((size.clone(), 1)),
                    }
                }
                Err(refusal @ (Error::Refused(_) | Error::QuotaExceeded(_))) => {
                    match request.tiers.as_ref().and_then(|tiers| fill.shrink(&size, tiers, &refusal)) {
                        Some(smaller) => size = smaller,
                        None => break Some(refusal),
                    }
                }
                Err(Error::Full(_)) => break None,
                Err(error) => return Err(error),
            }
        };
        let pool = fill.pool;
        let shown = pool.clusters().filter(|_| request.include_snapshot);
        let snapshots = shown.map(|cluster| Snapshot { revision, ..sight.snapshot(&pool, cluster) }).collect();
        Ok(Forecast { revision, tiers, refusal, before, after: pool.usage(sight, now), snapshots })
    }

    fn usage(&self, sight: &Sight, now: Time) -> Usage {
        let mut usage = Usage { load: self.view(sight, now).load().clone(), ..Usage::default() };
        for cluster in self.clusters().filter(|cluster| sight.queues.is_none() && !cluster.is_stale(now)) {
            let crate::engine::Idle { free, reserve, .. } = cluster.engine.idle();
            usage.free.add(&free);
            usage.failover_reserve.add(&reserve);
        }
        usage
    }
}

impl Fill {
    fn offer(&mut self, size: &Resources, dry_run: bool) -> Result<(), Error> {
        let template = &mut self.request.workloads[0];
        if template.workload.shape.resources != *size {
            template.workload.shape = template.workload.shape.with_resources(size.clone());
        }
        let name = loop {
            let name = format_smolstr!("forecast-{}", self.serial);
            if !self.pool.clusters().any(|cluster| cluster.engine.has_workload(&name)) {
                break name;
            }
            self.serial += 1;
        };
        template.name = Some(name.clone());
        self.request.dry_run = dry_run;
        self.context.id = name;
        self.pool.allocate(&self.request, &self.context)?;
        self.serial += usize::from(!dry_run);
        Ok(())
    }

    fn fits(&mut self, size: &Resources) -> bool {
        !size.is_zero() && self.offer(size, true).is_ok()
    }

    /// The next tier: one resource made smaller if that is enough, the one that blocks most first. Otherwise
    /// several are, each as little as the others' minimums allow.
    fn shrink(&mut self, size: &Resources, tiers: &Tiers, refusal: &Error) -> Option<Resources> {
        let culprits = self.culprits(size, tiers, refusal);
        if let Some(smaller) = culprits.iter().find_map(|name| self.largest_fit(size, name, tiers, 1)) {
            return Some(smaller);
        }
        let mut smaller = size.clone();
        culprits.iter().for_each(|name| smaller.insert(name.clone(), tiers.min.amount(name)));
        if !self.fits(&smaller) {
            return None;
        }
        for name in culprits.iter().rev() {
            let mut raised = smaller.clone();
            raised.insert(name.clone(), size.amount(name));
            smaller = self.largest_fit(&raised, name, tiers, 0).unwrap_or(smaller);
        }
        Some(smaller)
    }

    /// The resources that can still shrink: by the nodes that lack them, and then by how little is left of them,
    /// which is what decides when failover room blocks.
    fn culprits(&self, size: &Resources, tiers: &Tiers, refusal: &Error) -> Vec<Name> {
        let load = self.pool.view(Sight::ALL, self.context.now).load().clone();
        let room = load.load_line.less(&load.allocated);
        let blocked = |name: &Name| match refusal {
            Error::Refused(refusal) => refusal.reasons.get(&Reason::Insufficient(name.clone())).copied().unwrap_or(0),
            Error::QuotaExceeded(quota) => usize::from(quota.resource == *name),
            _ => 0,
        };
        let left = |name: &Name| (room.amount(name).as_f64() / size.amount(name).as_f64()).to_bits();
        let names = tiers.step.names().filter(|name| size.amount(name) > tiers.min.amount(name)).cloned();
        names.sorted_by_key(|name| (Reverse(blocked(name)), left(name))).collect()
    }

    /// Takes the fewest steps, from `fewest` up, off one resource that make the size fit. The last step stops at
    /// the minimum.
    fn largest_fit(&mut self, size: &Resources, name: &Name, tiers: &Tiers, fewest: i128) -> Option<Resources> {
        let (start, min, step) = (size.amount(name), tiers.min.amount(name), tiers.step.amount(name));
        let after = |steps: i128| {
            let mut smaller = size.clone();
            smaller.insert(name.clone(), (start - step * steps).max(min));
            smaller
        };
        let (mut low, mut high) = (fewest, (start - min + step - Amount::from_milli(1)).milli() / step.milli());
        high -= i128::from(after(high).is_zero());
        if high < low || !self.fits(&after(high)) {
            return None;
        }
        while low < high {
            let middle = low + (high - low) / 2;
            if self.fits(&after(middle)) { high = middle } else { low = middle + 1 }
        }
        Some(after(high))
    }
}
