//! Allocations that wait for room, in fair order. The first in line that a cluster could hold gathers room there, and
//! the others may use only what is left beside that.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;

use super::{Context, Error, Pool, Sight, allocate::Allocated};
use crate::model::{AllocationRequest, Effect, Load, Name, Outcome, Resources, Route, Time, Waiter, Weight, limits};

/// One round looks at this many, and stops after this many refusals.
const MOST_LOOKED_AT: usize = 128;
const MOST_REFUSALS: usize = 8;
/// The rest wait for the next batch, so that other requests get their turn.
const MOST_PLACED_AT_ONCE: usize = 256;

/// Within a queue: by priority, and then by id, which sorts by age.
type Position = (Reverse<i32>, Name);

#[derive(Clone, Default)]
pub(super) struct Line {
    pub waiters: BTreeMap<Name, Arc<Waiter>>,
    by_queue: BTreeMap<Name, BTreeSet<Position>>,
    weight: usize,
    /// Room may have appeared, or the order changed, since the last round.
    pub is_stirred: bool,
}

/// Room that a cluster keeps for the first in line. It is worked out again in every round.
#[derive(Clone)]
pub(super) struct Gathering {
    queue: Name,
    priority: i32,
    pub room: Arc<[(Name, Resources)]>,
}

/// Lower goes first: a queue below its guarantee, and then by share over weight, from the top of the tree down.
type Fairness = (bool, Vec<u64>);

/// An allocation that waits, as it stands now.
pub struct Waiting {
    pub id: Name,
    pub waiter: Arc<Waiter>,
    /// In its queue, from 1.
    pub position: usize,
}

impl Waiting {
    /// A token that is limited to clusters sees what can only ever be placed in those.
    pub fn check(&self, sight: &Sight) -> Result<(), Error> {
        let (request, limits) = (&self.waiter.request, self.waiter.clusters.as_deref());
        match (&request.cluster, limits) {
            (Some(cluster), _) => sight.require_cluster(cluster)?,
            (None, Some(clusters)) => clusters.iter().try_for_each(|cluster| sight.require_cluster(cluster))?,
            (None, None) => sight.require_cluster("")?,
        }
        sight.require_queues([request.first_queue()])
    }
}

fn weight(waiter: &Waiter) -> usize {
    let templates = waiter.request.workloads.iter();
    512 + templates
        .map(|it| {
            256 + it.workload.weight() + it.nodes.iter().flat_map(|all| all.iter()).map(Weight::weight).sum::<usize>()
        })
        .sum::<usize>()
}

impl Line {
    pub fn stir(&mut self) {
        self.is_stirred = !self.waiters.is_empty() || self.is_stirred;
    }

    /// In the queue itself, without its children.
    pub fn counts(&self) -> impl Iterator<Item = (&Name, usize)> {
        self.by_queue.iter().map(|(queue, line)| (queue, line.len()))
    }

    pub fn first_in(&self, queue: &Name) -> Option<(&Name, &Arc<Waiter>)> {
        self.waiters.get_key_value(&self.by_queue.get(queue)?.first()?.1)
    }

    /// Only the first of each queue, which is all that bears on a placement.
    pub fn heads(&self) -> Self {
        let firsts = self.by_queue.iter().filter_map(|(queue, line)| Some((queue.clone(), line.first()?.clone())));
        let mut heads = Self::default();
        for (queue, position) in firsts {
            heads.waiters.insert(position.1.clone(), self.waiters[&position.1].clone());
            heads.by_queue.insert(queue, [position].into());
        }
        heads
    }

    pub fn dump(&self) -> impl Iterator<Item = Effect> {
        self.waiters.iter().map(|(id, waiter)| Effect::Waiter { id: id.clone(), waiter: Some(waiter.clone()) })
    }
}

impl Pool {
    pub(super) fn set_waiter(&mut self, id: &Name, waiter: Option<Arc<Waiter>>) {
        let (line, position) = (&mut self.line, |waiter: &Waiter| (Reverse(waiter.request.priority()), id.clone()));
        let former = line.waiters.remove(id);
        if let Some(former) = &former {
            let queue = former.request.first_queue();
            line.weight -= weight(former);
            if line.by_queue.get_mut(queue).is_some_and(|own| own.remove(&position(former)) && own.is_empty()) {
                line.by_queue.remove(queue);
            }
            line.is_stirred = true;
        }
        if let Some(waiter) = &waiter {
            let own = line.by_queue.entry(waiter.request.first_queue().clone()).or_default();
            own.insert(position(waiter));
            line.is_stirred |= own.iter().take(MOST_REFUSALS).any(|(_, other)| other == id);
            line.weight += weight(waiter);
            line.waiters.insert(id.clone(), waiter.clone());
        }
        self.record(Effect::Waiter { id: id.clone(), waiter }, Effect::Waiter { id: id.clone(), waiter: former });
    }

    pub(super) fn join_line(&mut self, request: &AllocationRequest, context: &Context) -> Result<Allocated, Error> {
        let queue = request.first_queue();
        let settings = self.queues.get(queue).and_then(|queue| queue.settings.as_ref());
        let most = settings.map_or(limits::WAITING_PER_QUEUE, |settings| settings.max_waiting) as usize;
        let waiter = Waiter { request: request.clone(), since: context.now, clusters: context.sight.clusters.clone() };
        if self.line.by_queue.get(queue).map_or(0, BTreeSet::len) >= most {
            return Err(Error::LineFull(format!(
                "queue {queue:?} already has {most} allocations waiting, which is its `maxWaiting`"
            )));
        }
        if self.line.weight + weight(&waiter) > limits::WAITING_WEIGHT {
            return Err(Error::LineFull(format!(
                "the requests that wait in this pool already take {} MiB",
                limits::WAITING_WEIGHT >> 20
            )));
        }
        self.set_waiter(&context.id, Some(Arc::new(waiter)));
        self.remember(Route::Allocations, context, || Outcome::Waiting);
        self.advance(context.now);
        Ok(Allocated::waiting(context.id.clone()))
    }

    pub fn waiting(&self, id: &str) -> Option<Waiting> {
        let (id, waiter) = self.line.waiters.get_key_value(id)?;
        let ahead =
            self.line.by_queue[waiter.request.first_queue()].range(..(Reverse(waiter.request.priority()), id.clone()));
        Some(Waiting { id: id.clone(), waiter: waiter.clone(), position: ahead.count() + 1 })
    }

    /// In no order.
    pub fn all_waiting(&self) -> impl Iterator<Item = Waiting> {
        let positions = self.line.by_queue.values().flat_map(|line| line.iter().zip(1..));
        positions.map(|((_, id), position)| Waiting { id: id.clone(), waiter: self.line.waiters[id].clone(), position })
    }

    /// What it would be answered now, if it did not wait. `None` if only its turn is lacking.
    pub fn lack_of(&mut self, waiting: &Waiting, sight: &Sight, now: Time) -> Option<Error> {
        let request = AllocationRequest { dry_run: true, ..waiting.waiter.request.clone() };
        let sight = Sight { clusters: waiting.waiter.clusters.clone(), ..sight.clone() };
        self.place(&request, &Context { sight, ..Context::new(now, waiting.id.clone()) }, &|_, _| true).err()
    }

    pub fn withdraw_waiter(&mut self, id: &Name, now: Time) -> u64 {
        self.set_waiter(id, None);
        self.end_receipt(id, Some(now));
        self.advance(now)
    }

    pub(super) fn drop_waiters_of(&mut self, cluster: &Name, now: Time) {
        let bound = self.line.waiters.iter().filter(|(_, waiter)| waiter.request.cluster.as_ref() == Some(cluster));
        for id in bound.map(|(id, _)| id.clone()).collect_vec() {
            self.set_waiter(&id, None);
            self.end_receipt(&id, Some(now));
        }
    }

    fn fairness(&self, queue: &Name, available: &Resources) -> Fairness {
        let lineage = self.queues.lineage(queue).map(|(_, queue)| queue).collect_vec();
        let shares = lineage.iter().rev().map(|queue| (queue.dominant_share(available) / queue.weight()).to_bits());
        let mut shares = shares.collect_vec();
        while shares.pop_if(|last| *last == 0).is_some() {}
        (!lineage.iter().any(|queue| queue.is_below_min(&Resources::new())), shares)
    }

    fn available(&self, now: Time) -> Resources {
        Load::sum(self.clusters().filter(|it| !it.is_stale(now)).map(|it| it.load()).collect()).available
    }

    /// Whether a new request comes before the one that gathers. One that does not wait needs a guarantee for that.
    pub(super) fn goes_before(&self, request: &AllocationRequest, gathering: &Gathering, now: Time) -> bool {
        if *request.first_queue() == gathering.queue {
            return request.priority() > gathering.priority;
        }
        let available = self.available(now);
        let own = self.fairness(request.first_queue(), &available);
        (request.wait || !own.0) && own < self.fairness(&gathering.queue, &available)
    }

    /// Places what can be placed. It leaves the line stirred if more might.
    pub(super) fn serve_line(&mut self, now: Time) -> Result<(), Error> {
        for _ in 0..MOST_PLACED_AT_ONCE {
            if !std::mem::take(&mut self.line.is_stirred) {
                break;
            }
            self.clusters.values_mut().for_each(|cluster| cluster.gathering = None);
            self.place_next(now)?;
        }
        Ok(())
    }

    fn place_next(&mut self, now: Time) -> Result<(), Error> {
        let available = if self.line.by_queue.len() > 1 { self.available(now) } else { Resources::new() };
        let lines = self
            .line
            .by_queue
            .iter()
            .map(|(queue, line)| (self.fairness(queue, &available), line.first().map(|it| &it.1), line));
        let lines =
            lines.k_smallest_by(MOST_LOOKED_AT, |a, b| (&a.0, a.1).cmp(&(&b.0, b.1))).map(|it| it.2).collect_vec();
        let depth = MOST_LOOKED_AT / lines.len().max(1);
        // Every queue's first comes before any queue's second.
        let turns = lines
            .iter()
            .enumerate()
            .flat_map(|(rank, line)| line.iter().take(depth).zip(0..).map(move |(it, depth)| (depth, rank, &it.1)));
        let ids = turns.sorted_unstable().map(|(_, _, id)| id.clone()).collect_vec();
        let (mut refused, mut over_quota) = (Vec::<Arc<Waiter>>::new(), BTreeSet::new());
        for id in ids {
            let waiter = self.line.waiters[&id].clone();
            let request = &waiter.request;
            if over_quota.contains(request.first_queue()) || refused.iter().any(|it| is_alike(it, &waiter)) {
                continue;
            }
            let sight = Sight { clusters: waiter.clusters.clone(), ..Sight::default() };
            let context = Context { sight, ..Context::new(now, id.clone()) };
            match self.place(request, &context, &|_, _| false) {
                Ok(allocated) => {
                    self.set_waiter(&id, None);
                    self.update_receipt(&id, allocated.outcome());
                    self.placed_from_line += allocated.placements.len() as u64;
                    return self.commit(&allocated.cluster, now).map(drop);
                }
                Err(error @ Error::Inconsistent(_)) => return Err(error),
                Err(Error::QuotaExceeded(_)) => drop(over_quota.insert(request.first_queue().clone())),
                Err(Error::Refused(_)) => {
                    self.gather_for(request, &context)?;
                    refused.push(waiter);
                }
                Err(_) => {}
            }
            if refused.len() >= MOST_REFUSALS {
                break;
            }
        }
        Ok(())
    }

    fn gather_for(&mut self, request: &AllocationRequest, context: &Context) -> Result<(), Error> {
        for name in self.candidates(request, &context.sight)? {
            let cluster = self.cluster_mut(&name)?;
            if cluster.gathering.is_none()
                && !cluster.is_stale(context.now)
                && !cluster.can_never_hold(request, context)
            {
                let members = cluster.members(request, context);
                let (queue, priority) = (request.first_queue().clone(), request.priority());
                cluster.gathering =
                    Some(Gathering { queue, priority, room: cluster.engine.room_to_gather(&members).into() });
                break;
            }
        }
        Ok(())
    }
}

/// Whether one would be refused because the other was.
fn is_alike(a: &Waiter, b: &Waiter) -> bool {
    let (own, other) = (&a.request, &b.request);
    let has_same_rights = own.preempt == other.preempt && (!own.preempt || own.first_queue() == other.first_queue());
    (&own.cluster, &a.clusters, own.ignore_failover, own.workloads.len())
        == (&other.cluster, &b.clusters, other.ignore_failover, other.workloads.len())
        && has_same_rights
        && own
            .workloads
            .iter()
            .zip(&other.workloads)
            .all(|(a, b)| (a.count, &a.workload.shape, &a.nodes) == (b.count, &b.workload.shape, &b.nodes))
}
