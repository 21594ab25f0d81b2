//! What each queue has held over time. A batch has one time, so the log needs no records of its own for this.

use std::collections::BTreeMap;

use super::{Error, Pool, Sight};
use crate::model::{Effect, Meter, Name, QueueSettings, QueueUsage, Resources, Time, limits};

#[derive(Clone, Default)]
pub(super) struct Meters {
    by_queue: BTreeMap<Name, Meter>,
    /// Changes whose time is not known until their command ends.
    pending: Vec<(Name, Resources, i64)>,
    /// Off on copies.
    pub are_kept: bool,
}

/// What queues held between two moments, in resource-seconds. A parent's includes its children's.
pub struct Statement {
    pub from: Time,
    pub to: Time,
    pub queues: Vec<(Name, Option<Name>, Resources)>,
}

impl Meters {
    pub fn enter(&mut self, now: Time) {
        for (queue, change, sign) in self.pending.drain(..) {
            self.by_queue.entry(queue).or_default().add(&change, sign.into(), now);
        }
        // Reports can name any number of queues, one after another.
        if self.by_queue.len() > 4 * limits::QUEUES_PER_POOL && self.by_queue.len().is_multiple_of(1024) {
            let is_idle = |meter: &Meter| meter.line.iter().all(|(_, (held, _))| *held == 0);
            let mut ends = Vec::from_iter(
                self.by_queue.values().filter(|it| is_idle(it)).map(|it| it.former.last().map(|it| it.0)),
            );
            ends.sort_unstable();
            let cut = ends.get(ends.len() / 4).copied().flatten();
            self.by_queue.retain(|_, meter| !is_idle(meter) || meter.former.last().map(|it| it.0) >= cut);
        }
    }

    /// A checkpoint's meter has the last word over what loading that checkpoint has charged.
    pub fn restore(&mut self, queue: Name, meter: Meter, at: Time) {
        self.enter(at);
        self.by_queue.insert(queue, meter);
    }

    pub fn len(&self) -> usize {
        self.by_queue.len()
    }

    pub fn dump(&self) -> impl Iterator<Item = Effect> {
        self.by_queue
            .iter()
            .map(|(queue, meter)| Effect::Meter { queue: queue.clone(), meter: Box::new(meter.clone()) })
    }

    pub fn total(&self, queue: &str, now: Time) -> Resources {
        self.by_queue.get(queue).map(|meter| meter.total(now, now)).unwrap_or_default()
    }
}

impl Pool {
    /// Adds usage to a queue and its ancestors, or with a sign of -1 takes it away.
    pub(super) fn charge_queue(&mut self, queue: &Name, usage: &QueueUsage, sign: i64) {
        self.meter(queue, usage, sign);
        self.queues.charge(queue, usage, sign);
    }

    /// What a queue has held stays with the parent that it had at the time.
    pub(super) fn configure(&mut self, queue: &Name, settings: Option<QueueSettings>) {
        let total = self.queues.get(queue).map(|queue| queue.total.clone()).unwrap_or_default();
        self.meter(queue, &total, -1);
        self.queues.configure(queue, settings);
        self.meter(queue, &total, 1);
        self.line.stir();
    }

    fn meter(&mut self, queue: &Name, usage: &QueueUsage, sign: i64) {
        let Some(change) = self.meters.are_kept.then(|| usage.allocated()).filter(|change| !change.is_empty()) else {
            return;
        };
        for (ancestor, _) in self.queues.lineage(queue).skip(1) {
            self.meters.pending.push((ancestor.clone(), change.clone(), sign));
        }
        self.meters.pending.push((queue.clone(), change, sign));
    }

    /// A meter is over the whole pool, and over all children.
    pub(super) fn may_read_meter(&self, queue: &str, sight: &Sight) -> bool {
        let children = self.queues.get(queue).into_iter().flat_map(|queue| &queue.children);
        sight.clusters.is_none()
            && sight.has_queue(queue)
            && (sight.queues.is_none() || children.into_iter().all(|child| self.may_read_meter(child, sight)))
    }

    /// Each end goes back to the last moment for which totals are kept. Without `from` it starts with the meters.
    pub fn statement(
        &self,
        (from, to): (Option<Time>, Option<Time>),
        sight: &Sight,
        now: Time,
    ) -> Result<Statement, Error> {
        if sight.clusters.is_some() {
            return Err(Error::Forbidden("is limited to clusters, and usage is metered over the whole pool"));
        }
        if from.zip(to).is_some_and(|(from, to)| from > to) {
            return Err(Error::invalid("from", "it is after `to`"));
        }
        let read = |field, time| {
            Meter::readable(time, now).ok_or_else(|| Error::invalid(field, "totals are kept for 400 days"))
        };
        let (from, to) = (from.map(|from| read("from", from)).transpose()?, read("to", to.unwrap_or(now))?);
        let visible = self.meters.by_queue.iter().filter(|(queue, _)| self.may_read_meter(queue, sight));
        let queues = visible.map(|(queue, meter)| {
            let held = meter.total(to, now).less(&from.map(|from| meter.total(from, now)).unwrap_or_default());
            let parent = self.queues.get(queue).and_then(|it| it.parent()).filter(|parent| sight.has_queue(parent));
            (queue.clone(), parent.cloned(), held.without_zeros())
        });
        Ok(Statement { from: from.unwrap_or(0), to, queues: queues.filter(|(.., held)| !held.is_empty()).collect() })
    }
}
