//! The pool's tree of queues. Each keeps the total of its subtree, so a quota check or a summary costs the depth
//! of the tree and nothing more.

use std::collections::{BTreeMap, BTreeSet};

use super::{Error, error::Quota};
use crate::model::{Effect, Name, QueueSettings, QueueUsage, Resources, limits};

#[derive(Clone, Default)]
pub(super) struct Queue {
    pub settings: Option<QueueSettings>,
    /// Over all clusters, stale ones too, and with its descendants.
    pub total: QueueUsage,
    pub children: BTreeSet<Name>,
    /// The weights of the children that hold work.
    busy_weight: i128,
}

impl Queue {
    pub fn parent(&self) -> Option<&Name> {
        self.settings.as_ref()?.parent.as_ref()
    }

    pub fn weight(&self) -> f64 {
        self.settings.as_ref().map_or(1.0, |settings| settings.weight)
    }

    /// In billionths, so that sums of weights do not drift.
    fn exact_weight(&self) -> i128 {
        (self.weight() * 1e9).round() as i128
    }

    fn weight_if_busy(&self) -> i128 {
        if self.total.holds_work() { self.exact_weight() } else { 0 }
    }
}

#[derive(Clone, Default)]
pub(super) struct QueueTree {
    queues: BTreeMap<Name, Queue>,
    busy_weight_at_top: i128,
}

impl QueueTree {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn len(&self) -> usize {
        self.queues.len()
    }

    pub fn get(&self, name: &str) -> Option<&Queue> {
        self.queues.get(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.queues.keys()
    }

    /// Fails if these distinct queues include new ones that would take the pool past its limit.
    pub fn check_room<'a>(&self, names: impl IntoIterator<Item = &'a Name>) -> Result<(), Error> {
        let new = names.into_iter().filter(|name| !self.queues.contains_key(*name)).count();
        if new > 0 && self.len() + new > limits::QUEUES_PER_POOL {
            return Err(Error::invalid("queue", format!("a pool holds at most {} queues", limits::QUEUES_PER_POOL)));
        }
        Ok(())
    }

    /// The queue, if it is known, and then its ancestors.
    pub fn lineage<'a>(&'a self, name: &str) -> impl Iterator<Item = (&'a Name, &'a Queue)> + use<'a> {
        std::iter::successors(self.queues.get_key_value(name), |(_, queue)| self.queues.get_key_value(queue.parent()?))
    }

    /// A copy that holds just enough to charge and summarise these queues.
    pub fn excerpt(&self, names: &[&Name]) -> Self {
        let lines = names.iter().flat_map(|name| self.lineage(name)).map(|(name, queue)| {
            let (settings, total) = (queue.settings.clone(), queue.total.clone());
            (name.clone(), Queue { settings, total, children: BTreeSet::new(), busy_weight: queue.busy_weight })
        });
        Self { queues: lines.collect(), busy_weight_at_top: self.busy_weight_at_top }
    }

    pub fn dump(&self) -> impl Iterator<Item = Effect> + '_ {
        let configured = self.queues.iter().filter(|(_, queue)| queue.settings.is_some());
        configured.map(|(name, queue)| Effect::Queue { name: name.clone(), settings: queue.settings.clone() })
    }

    /// Adds usage to a queue and its ancestors, or with a sign of -1 takes it away.
    pub fn charge(&mut self, name: &Name, usage: &QueueUsage, sign: i64) {
        let (mut next, mut child_weight) = (Some(name.clone()), 0);
        while let Some(name) = next {
            let queue = self.queues.entry(name.clone()).or_default();
            let before = queue.weight_if_busy();
            queue.total.add_times(usage, sign);
            queue.busy_weight += child_weight;
            (next, child_weight) = (queue.parent().cloned(), queue.weight_if_busy() - before);
            if queue.settings.is_none() && queue.children.is_empty() && queue.total.is_empty() {
                self.queues.remove(&name);
            }
        }
        self.busy_weight_at_top += child_weight;
    }

    pub fn configure(&mut self, name: &Name, settings: Option<QueueSettings>) {
        let total = self.get(name).map(|queue| queue.total.clone()).unwrap_or_default();
        self.charge(name, &total, -1);
        let parent = settings.as_ref().and_then(|settings| settings.parent.clone());
        let queue = self.queues.entry(name.clone()).or_default();
        if let Some(former) = std::mem::replace(&mut queue.settings, settings).and_then(|former| former.parent) {
            self.queues.entry(former.clone()).or_default().children.remove(name);
            // Charging nothing drops a queue that nothing keeps any more.
            self.charge(&former, &QueueUsage::default(), 1);
        }
        if let Some(parent) = parent {
            self.queues.entry(parent).or_default().children.insert(name.clone());
        }
        self.charge(name, &total, 1);
    }

    pub fn check_parent(&self, name: &Name, parent: &Name) -> Result<(), Error> {
        let line: Vec<_> = self.lineage(parent).map(|(name, _)| name.as_str()).collect();
        let fault = if parent == name || line.contains(&name.as_str()) {
            format!("{name:?} would be its own ancestor")
        } else if line.is_empty() {
            format!("there is no queue {parent:?}; create the parent first")
        } else if line.len() + self.height(name) > limits::QUEUE_DEPTH {
            format!("the tree would be more than {} queues deep", limits::QUEUE_DEPTH)
        } else {
            return Ok(());
        };
        Err(Error::invalid("parent", fault))
    }

    fn height(&self, name: &str) -> usize {
        let children = self.get(name).into_iter().flat_map(|queue| &queue.children);
        1 + children.map(|child| self.height(child)).max().unwrap_or(0)
    }

    pub fn has_quota(&self, name: &str) -> bool {
        self.lineage(name).any(|(_, queue)| queue.settings.as_ref().is_some_and(|settings| !settings.max.is_empty()))
    }

    /// Whether these queues can take that much more, all together.
    pub fn check_quota<'a>(&self, requests: impl Iterator<Item = (&'a Name, &'a Resources)>) -> Result<(), Error> {
        let mut limited: Vec<(&Name, &Queue, &QueueSettings, Resources)> = Vec::new();
        for (queue, request) in requests {
            for (name, queue) in self.lineage(queue) {
                let Some(settings) = queue.settings.as_ref().filter(|settings| !settings.max.is_empty()) else {
                    continue;
                };
                match limited.iter_mut().find(|(known, ..)| *known == name) {
                    Some((.., total)) => total.add(request),
                    None => limited.push((name, queue, settings, request.clone())),
                }
            }
        }
        for (name, queue, settings, request) in limited {
            for (resource, requested) in request.positive() {
                let allocated = queue.total.running.amount(resource) + queue.total.reserved.amount(resource);
                if let Some(&max) = settings.max.get(resource).filter(|max| allocated + requested > **max) {
                    let quota = Quota { queue: name.clone(), resource: resource.clone(), max, allocated, requested };
                    return Err(Error::QuotaExceeded(Box::new(quota)));
                }
            }
        }
        Ok(())
    }

    /// Lowers `room` to what the queue and its ancestors may still take.
    pub fn limit(&self, name: &str, mut room: Resources) -> Resources {
        for (_, queue) in self.lineage(name) {
            for (resource, max) in queue.settings.iter().flat_map(|settings| settings.max.iter()) {
                let left = max.less(queue.total.running.amount(resource) + queue.total.reserved.amount(resource));
                room.insert(resource.clone(), left.min(room.amount(resource)));
            }
        }
        room
    }

    pub fn fair_share(&self, name: &str) -> f64 {
        let among_siblings = |queue: &Queue| {
            let busy = queue
                .parent()
                .and_then(|parent| self.get(parent))
                .map_or(self.busy_weight_at_top, |parent| parent.busy_weight);
            queue.exact_weight() as f64 / (busy - queue.weight_if_busy() + queue.exact_weight()) as f64
        };
        match self.get(name) {
            Some(_) => self.lineage(name).map(|(_, queue)| among_siblings(queue)).product(),
            None => among_siblings(&Queue::default()),
        }
    }
}
