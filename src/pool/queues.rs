//! The pool's tree of queues. Each keeps the total of its subtree, so a quota check or a summary costs the depth
//! of the tree and nothing more.

use std::collections::{BTreeMap, BTreeSet};

use super::{Error, Sight, error::Quota};
use crate::model::{DEFAULT, Effect, Name, QueueSettings, QueueUsage, Resources, limits, slips_between};

use crate::quantity::Amount;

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

    fn max(&self) -> impl Iterator<Item = (&Name, &Amount)> {
        self.settings.iter().flat_map(|settings| settings.max.iter())
    }

    fn allocated(&self, resource: &str) -> Amount {
        self.total.running.amount(resource) + self.total.reserved.amount(resource)
    }

    pub fn has_min(&self) -> bool {
        self.settings.as_ref().is_some_and(|settings| !settings.min.is_zero())
    }

    /// What was released counts for neither a share nor a guarantee, since it is on its way out.
    fn in_use(&self, resource: &str) -> Amount {
        self.allocated(resource).less(self.total.released.amount(resource))
    }

    /// Whether, without `taken`, it holds less than its guarantee of every resource that has one.
    pub fn is_below_min(&self, taken: &Resources) -> bool {
        let mut min = self.settings.iter().flat_map(|settings| settings.min.positive());
        self.has_min() && min.all(|(name, min)| self.in_use(name).less(taken.amount(name)) < min)
    }

    pub fn dominant_share(&self, available: &Resources) -> f64 {
        available.positive().map(|(name, all)| self.in_use(name).as_f64() / all.as_f64()).fold(0.0, f64::max)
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
    configured: BTreeSet<Name>,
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

    pub fn check_room(&self, name: &Name) -> Result<(), Error> {
        if !self.configured.contains(name) && self.configured.len() >= limits::QUEUES_PER_POOL {
            let detail = format!("a pool has at most {} configured queues", limits::QUEUES_PER_POOL);
            return Err(Error::invalid("queue", detail));
        }
        Ok(())
    }

    /// The configured queue that a queue that does not exist may be a slip for.
    pub fn meant_by(&self, name: &Name) -> Option<&Name> {
        if self.queues.contains_key(name) || *name == DEFAULT {
            return None;
        }
        let near = self.configured.iter().filter_map(|known| Some((slips_between(name, known)?, known)));
        // Short names such as "ci" and "ml" are all within two slips of each other.
        near.filter(|(slips, known)| 2 * slips <= name.len().max(known.len())).min().map(|(_, known)| known)
    }

    /// A slip would escape the quota. The queues that a token is limited to were spelt by an admin.
    pub fn check_spelling(&self, names: &[&Name], sight: &Sight) -> Result<(), Error> {
        let new = || names.iter().filter(|name| sight.queues.is_none() && !self.queues.contains_key(**name));
        if new().count() > limits::NEW_QUEUES_PER_REQUEST {
            let detail = format!("a request names at most {} new queues", limits::NEW_QUEUES_PER_REQUEST);
            return Err(Error::invalid("queue", detail));
        }
        let Some((name, meant)) = new().find_map(|name| Some((name, self.meant_by(name)?))) else { return Ok(()) };
        let advice = if sight.is_limited() { "check its spelling".into() } else { format!("did you mean {meant:?}") };
        let detail = format!(
            "there is no queue {name:?}, and one is spelt almost the same: {advice}? If it is new, configure it first"
        );
        Err(Error::invalid("queue", detail))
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
        Self { queues: lines.collect(), busy_weight_at_top: self.busy_weight_at_top, ..Self::default() }
    }

    /// The settings of these queues and of their ancestors in sight, with nothing charged.
    pub fn outline<'a>(&self, names: impl Iterator<Item = &'a Name>, sight: &Sight) -> Self {
        let mut outline = Self::default();
        let visible = |name| self.lineage(name).filter(|(name, _)| sight.has_queue(name));
        let names: BTreeSet<_> = names.flat_map(|name| visible(name.as_str())).map(|(name, _)| name).collect();
        for name in names {
            let parent = visible(name).nth(1).map(|(parent, _)| parent.clone());
            let settings = self.queues[name].settings.clone();
            outline.configure(name, settings.map(|settings| QueueSettings { parent, ..settings }));
        }
        outline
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
        let _ = if settings.is_some() { self.configured.insert(name.clone()) } else { self.configured.remove(name) };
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

    /// Whether these queues could not take that much even if they held nothing.
    pub fn exceeds_max(&self, requests: &BTreeMap<&Name, Resources>) -> bool {
        let mut totals = BTreeMap::<&Name, (&Queue, Resources)>::new();
        for (asked_by, request) in requests {
            self.lineage(asked_by)
                .for_each(|(name, queue)| totals.entry(name).or_insert((queue, Resources::new())).1.add(request));
        }
        totals.values().any(|(queue, total)| queue.max().any(|(resource, max)| total.amount(resource) > *max))
    }

    /// For each parent, and under `None` for the top, what its children are guaranteed together.
    pub fn guarantees(&self) -> BTreeMap<Option<&Name>, Resources> {
        let mut sums = BTreeMap::<_, Resources>::new();
        for name in self.configured.iter().filter(|name| self.queues[*name].has_min()) {
            let mut lineage = self.lineage(name);
            let min = lineage.next().and_then(|(_, queue)| queue.settings.as_ref()).map(|settings| &settings.min);
            // A parent without a guarantee of its own passes its children's on.
            let guarantor = lineage.find(|(_, queue)| queue.has_min()).map(|(name, _)| name);
            sums.entry(guarantor).or_default().add(min.unwrap_or(&Resources::new()));
        }
        sums
    }

    /// Whether these queues can take that much more, all together.
    pub fn check_quota<'a>(&self, requests: impl Iterator<Item = (&'a Name, &'a Resources)>) -> Result<(), Error> {
        let mut limited = BTreeMap::<&Name, (usize, &Name, &Queue, Resources)>::new();
        for (asked_by, request) in requests {
            for (name, queue) in self.lineage(asked_by).filter(|(_, queue)| queue.max().next().is_some()) {
                let order = limited.len();
                limited.entry(name).or_insert((order, asked_by, queue, Resources::new())).3.add(request);
            }
        }
        let exceeded = limited.into_iter().filter_map(|(name, (order, asked_by, queue, request))| {
            let (resource, max) =
                queue.max().find(|(resource, max)| request.amount(resource) > max.less(queue.allocated(resource)))?;
            let quota = Quota {
                queue: name.clone(),
                asked_by: asked_by.clone(),
                resource: resource.clone(),
                max_and_allocated: Some((*max, queue.allocated(resource))),
                requested: request.amount(resource),
                is_never: false,
            };
            Some((order, quota))
        });
        exceeded.min_by_key(|(order, _)| *order).map_or(Ok(()), |(_, quota)| Err(Error::QuotaExceeded(Box::new(quota))))
    }

    /// What the queue and its ancestors may still take, of the resources that any of them is limited in.
    pub fn quota_left(&self, name: &str) -> Resources {
        let mut least = Resources::new();
        for (_, queue) in self.lineage(name) {
            for (resource, max) in queue.max() {
                let left = max.less(queue.allocated(resource));
                least.insert(resource.clone(), least.get(resource).map_or(left, |known| left.min(*known)));
            }
        }
        least
    }

    pub fn fair_share(&self, name: &str) -> f64 {
        let among_siblings = |queue: &Queue| {
            let parent = queue.parent().and_then(|parent| self.get(parent));
            let busy = parent.map_or(self.busy_weight_at_top, |parent| parent.busy_weight);
            queue.exact_weight() as f64 / (busy - queue.weight_if_busy() + queue.exact_weight()) as f64
        };
        match self.get(name) {
            Some(_) => self.lineage(name).map(|(_, queue)| among_siblings(queue)).product(),
            None => among_siblings(&Queue::default()),
        }
    }
}
