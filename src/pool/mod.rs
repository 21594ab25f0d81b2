//! A pool: clusters, the queues that share them, and the allocations and claims made in them.
//!
//! It is a pure state machine, in which time and ids are arguments. A command either fails and changes nothing, or
//! takes one revision and leaves the effects that repeat it and those that undo it. The service and the offline
//! commands both drive it.

mod accounting;
mod allocate;
mod assignments;
mod claims;
mod cluster;
mod comparison;
mod crowding;
mod departures;
mod effects;
mod empty;
mod error;
mod evacuate;
mod eviction;
mod forecast;
mod judgement;
mod manage;
mod merge;
mod moves;
mod nodes;
mod queues;
mod receipts;
mod remedies;
mod repeats;
mod report;
mod servers;
mod sight;
mod size;
mod summary;
mod supposed;
#[cfg(test)]
mod tests;
mod waiting;
mod withdrawals;

use std::collections::BTreeMap;

pub use accounting::Statement;
pub use allocate::{Allocated, Allocation};
pub use assignments::{Assignments, StopReason};
pub use claims::{ClaimRequest, HeldClaim};
pub use cluster::ClusterState;
pub use effects::Batch;
pub use error::Error;
pub use evacuate::{Conditions, Evacuation, EvacuationPlan, Selection, WhatIf};
pub use forecast::{Forecast, ForecastRequest, Tiers, Usage};
pub use judgement::{Cause, Exposure, InLoss, Judgement, OwnerCase};
pub use moves::{MoveRequest, WantedMove};
pub use receipts::Idempotency;
pub use remedies::{RepairRequest, WavesRequest};
pub use repeats::Preview;
pub use servers::{ServerCounts, Wanted};
pub use sight::Sight;
pub use summary::{QueueSummary, View};
pub use supposed::{AddedNodes, HOSTNAME_LABEL};
pub use waiting::Waiting;

pub use crate::engine::Interrupt;
use crate::model::{Name, Time};

#[derive(Clone, Default)]
pub struct Pool {
    name: Name,
    revision: u64,
    clusters: BTreeMap<Name, ClusterState>,
    queues: queues::QueueTree,
    receipts: receipts::Receipts,
    line: waiting::Line,
    meters: accounting::Meters,
    /// Since when reports could have come. Silence is counted only where this is known.
    up_since: Option<Time>,
    /// Before this, [`Self::tick`] has nothing to do for nodes.
    next_chore: Time,
    placed_from_line: u64,
    /// These two follow from the workloads, and are not stored.
    allocations: BTreeMap<Name, allocate::Members>,
    claims: BTreeMap<Name, claims::Location>,
    batch: Batch,
    /// Off while effects are replayed, and on copies.
    recording: bool,
}

/// What a command that creates something gets from outside.
#[derive(Clone, Debug)]
pub struct Context {
    pub now: Time,
    /// For the allocation, claim or evacuation. It must never have been used.
    pub id: Name,
    pub idempotency: Option<Idempotency>,
    pub sight: Sight,
    /// Ends a dry run whose caller has gone.
    pub interrupt: Interrupt,
}

impl Context {
    /// For a caller who may do anything, and waits.
    pub fn new(now: Time, id: Name) -> Self {
        Self { now, id, idempotency: None, sight: Sight::default(), interrupt: Interrupt::default() }
    }
}

impl Pool {
    pub fn new(name: Name) -> Self {
        let mut pool = Self { name, recording: true, ..Self::default() };
        pool.meters.are_kept = true;
        pool
    }

    /// A pool that nobody stores, and that therefore keeps no effects.
    pub fn unrecorded(name: Name) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// A pool exists for its users while it has a cluster or a configured queue.
    pub fn exists(&self) -> bool {
        !self.clusters.is_empty() || !self.queues.is_empty() || !self.line.waiters.is_empty()
    }

    pub fn set_up_since(&mut self, time: Time) {
        self.up_since = Some(time);
    }

    /// Does what no request asks for: marks silent nodes, hands out devices to what was stored without, and serves the
    /// line. Each of those takes a revision. Returns how many workloads it has placed.
    pub fn tick(&mut self, now: Time) -> Result<u64, Error> {
        if now >= self.next_chore {
            self.next_chore = Time::MAX;
            self.hand_out_devices(now)?;
            for name in Vec::from_iter(self.clusters.keys().cloned()) {
                if self.mark_silent(&name, now)? {
                    self.settle_and_commit(&name, crate::engine::Effort::Thorough, now)?;
                }
                self.next_chore = self.next_chore.min(self.clusters[&name].next_silence);
            }
        }
        self.serve_line(now)?;
        Ok(std::mem::take(&mut self.placed_from_line))
    }

    /// For the workloads that were stored without.
    pub fn hand_out_devices(&mut self, now: Time) -> Result<(), Error> {
        let lacking =
            self.clusters().filter(|cluster| cluster.engine.lacks_devices()).map(|cluster| cluster.name.clone());
        Vec::from_iter(lacking).iter().try_for_each(|name| self.review_cover(name, now).map(drop))
    }

    /// Whether the line has more to place at once.
    pub fn is_stirred(&self) -> bool {
        self.line.is_stirred
    }

    /// To a caller who is limited to clusters, it exists only while it has one of them.
    pub fn exists_in(&self, sight: &Sight) -> bool {
        if sight.clusters.is_some() { self.clusters_in(sight).next().is_some() } else { self.exists() }
    }

    pub fn existing(&self, sight: &Sight) -> Result<&Self, Error> {
        if self.exists_in(sight) { Ok(self) } else { Err(Error::UnknownPool(self.name.clone())) }
    }

    fn clusters_in<'a>(&'a self, sight: &'a Sight) -> impl Iterator<Item = &'a ClusterState> {
        self.clusters().filter(|cluster| sight.has_cluster(&cluster.name))
    }

    pub fn clusters(&self) -> impl Iterator<Item = &ClusterState> {
        self.clusters.values()
    }

    pub fn cluster(&self, name: &str) -> Result<&ClusterState, Error> {
        self.clusters.get(name).ok_or_else(|| Error::UnknownCluster(name.into()))
    }

    /// A whole copy that can follow the log from here. Its records are shared.
    pub fn follower(&self) -> Self {
        let mut copy = Self { recording: false, ..self.clone() };
        copy.clusters.values_mut().for_each(|cluster| (cluster.empty, cluster.gathering) = (None, None));
        copy
    }

    /// A copy on which to ask questions: of one cluster or of all, with the queues of the whole pool.
    pub fn fork(&self, cluster: Option<&str>, sight: &Sight) -> Result<Self, Error> {
        let clusters = self.scope(cluster, sight)?.into_iter().map(|cluster| (cluster.name.clone(), cluster.fork()));
        Ok(Self {
            revision: self.revision,
            clusters: clusters.collect(),
            queues: self.queues.clone(),
            line: self.line.heads(),
            allocations: self.preemptible_gangs(),
            ..Self::unrecorded(self.name.clone())
        })
    }

    fn cluster_mut(&mut self, name: &str) -> Result<&mut ClusterState, Error> {
        self.clusters.get_mut(name).ok_or_else(|| Error::UnknownCluster(name.into()))
    }

    /// The named cluster, or all that are in sight of a pool that exists.
    fn scope<'a>(&'a self, cluster: Option<&str>, sight: &'a Sight) -> Result<Vec<&'a ClusterState>, Error> {
        match cluster {
            Some(name) => sight.require_cluster(name).and_then(|()| Ok(vec![self.cluster(name)?])),
            None => Ok(self.existing(sight)?.clusters_in(sight).collect()),
        }
    }

    /// Ends a command that has changed `cluster`.
    fn commit(&mut self, cluster: &Name, now: Time) -> Result<u64, Error> {
        self.collect(cluster, Some(now))?;
        Ok(self.advance(now))
    }

    fn advance(&mut self, now: Time) -> u64 {
        self.forget_receipts(now);
        self.meters.enter(now);
        self.batch.at = now;
        self.revision += 1;
        self.revision
    }
}
