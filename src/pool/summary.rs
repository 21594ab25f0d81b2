//! Totals of pools, clusters and queues, as one caller may see them. Only what is idle costs a pass over the
//! nodes.

use std::{
    borrow::Cow,
    cell::OnceCell,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{ClusterState, Error, Pool, Sight, queues::QueueTree};
use crate::model::AllocationRequest;
use crate::model::{Load, Name, QueueSettings, QueueUsage, Resources, Sample, Snapshot, Time, Verdict, Weight, limits};

/// What the resources that every queue of a list names may weigh: in all, or else for each queue.
const LISTED_WEIGHT: usize = 1 << 20;
const LEAST_WEIGHT_PER_QUEUE: usize = 512;

#[derive(Clone, Debug)]
pub struct QueueSummary {
    pub name: Name,
    pub settings: QueueSettings,
    /// With its descendants.
    pub usage: QueueUsage,
    pub headroom: Resources,
    pub quota_left: Resources,
    pub share: f64,
    pub fair_share: f64,
    /// With its descendants'.
    pub waiting: usize,
    /// By how much the guarantees of it and its peers exceed what they share.
    pub min_shortfall: Resources,
    /// `None` for a caller who may not see all that it counts.
    pub resource_seconds: Option<Resources>,
}

/// A pool as if it held only what is in sight.
pub struct View<'a> {
    pub pool: &'a Pool,
    pub now: Time,
    sight: &'a Sight,
    queues: Cow<'a, QueueTree>,
    load: OnceCell<Load>,
    /// The resources that every queue's headroom names, with what is left of them.
    common: OnceCell<Resources>,
    waiting: OnceCell<BTreeMap<&'a Name, usize>>,
    guarantees: OnceCell<BTreeMap<Option<&'a Name>, Resources>>,
}

impl ClusterState {
    pub fn load(&self) -> Load {
        let own = self.engine.totals();
        let (capacity, available) = match &self.totals {
            Some(reported) => (reported.capacity.clone(), reported.available.clone()),
            None => (own.capacity, own.available),
        };
        let mut load_line = available.clone();
        load_line.add(&own.load_line_offset);
        Load { capacity, available, allocated: self.allocated.clone(), load_line: load_line.at_least_zero() }
    }

    pub fn workload_count(&self, sight: &Sight) -> usize {
        let own =
            |queues: &Arc<BTreeSet<Name>>| queues.iter().filter_map(|queue| self.workload_counts.get(queue)).sum();
        sight.queues.as_ref().map_or(self.engine.workload_count(), own)
    }

    pub fn label_warning(&self) -> Option<String> {
        let mut unlabelled = self.engine.unlabelled_nodes();
        let (first, label) = (unlabelled.next()?, self.engine.policy().failure_domain.name());
        Some(match unlabelled.count() {
            0 => format!("node {first} has no label {label}, and is a failure domain of its own"),
            more => {
                format!("node {first} and {more} more have no label {label}, and each is a failure domain of its own")
            }
        })
    }
}

impl Pool {
    pub fn view<'a>(&'a self, sight: &'a Sight, now: Time) -> View<'a> {
        let (load, common, waiting, guarantees) = Default::default();
        let mut view =
            View { pool: self, now, sight, queues: Cow::Borrowed(&self.queues), load, common, waiting, guarantees };
        if sight.is_limited() {
            let held: Vec<_> = view.clusters().flat_map(|cluster| view.usage(cluster)).collect();
            let own = sight.queues.iter().flat_map(|queues| queues.iter());
            let mut queues = self.queues.outline(held.iter().map(|(name, _)| name).chain(own), sight);
            held.iter().for_each(|(name, usage)| queues.charge(name, usage, 1));
            view.queues = Cow::Owned(queues);
        }
        view
    }

    pub fn snapshot_of(&self, cluster: &ClusterState) -> Snapshot {
        Snapshot {
            cluster: cluster.name.clone(),
            pool: self.name.clone(),
            revision: self.revision,
            policy: cluster.engine.policy().clone(),
            totals: cluster.totals.clone(),
            outlook: cluster.outlook.clone(),
            nodes: cluster.engine.nodes().cloned().collect(),
            workloads: cluster.engine.workloads().collect(),
        }
    }
}

impl<'a> View<'a> {
    pub fn clusters(&self) -> impl Iterator<Item = &'a ClusterState> + use<'a> {
        self.pool.clusters_in(self.sight)
    }

    /// Over the clusters that are not stale.
    pub fn load(&self) -> &Load {
        let fresh = self.clusters().filter(|cluster| !cluster.is_stale(self.now));
        self.load.get_or_init(|| Load::sum(fresh.map(|cluster| self.load_of(cluster)).collect()))
    }

    /// Every queue that is configured or holds something, in name order.
    pub fn queue_summaries(&self) -> Vec<QueueSummary> {
        let names: BTreeSet<_> = self.queues.names().chain(self.waiting().keys().copied()).collect();
        names.into_iter().map(|name| self.summarise(name, None, true)).collect()
    }

    fn waiting(&self) -> &BTreeMap<&'a Name, usize> {
        self.waiting.get_or_init(|| {
            let mut counts = BTreeMap::new();
            let mut add = |queue: &'a Name, count| {
                let line = [queue].into_iter().chain(self.pool.queues.lineage(queue).skip(1).map(|(name, _)| name));
                line.filter(|name| self.sight.has_queue(name))
                    .for_each(|name| *counts.entry(name).or_default() += count);
            };
            let own = self
                .pool
                .line
                .counts()
                .filter(|(queue, _)| self.sight.has_queue(queue) && self.sight.clusters.is_none());
            own.for_each(|(queue, count)| add(queue, count));
            counts
        })
    }

    /// Protected work is what a guarantee is usually for, so the pool honours only what is under its load line.
    fn min_shortfall(&self, name: &Name) -> Resources {
        let mut lineage = self.pool.queues.lineage(name);
        let own = lineage.next().filter(|(_, queue)| queue.has_min() && !self.sight.is_limited());
        let Some(own) = own.and_then(|(_, queue)| queue.settings.as_ref()) else { return Resources::new() };
        let guarantor = lineage.find(|(_, queue)| queue.has_min());
        let promised = &self.guarantees.get_or_init(|| self.pool.queues.guarantees())[&guarantor.map(|(name, _)| name)];
        let shared =
            guarantor.and_then(|(_, queue)| queue.settings.as_ref()).map_or(&self.load().load_line, |it| &it.min);
        let mut short = promised.less(shared);
        guarantor.inspect(|(name, _)| short = short.union_max(&self.min_shortfall(name)));
        short.retain(|resource, amount| !amount.is_zero() && !own.min.amount(resource).is_zero());
        short
    }

    /// `None` for a caller who is limited to queues, since it tells of everybody's work.
    pub fn idle_of(&self, cluster: &ClusterState) -> Option<crate::engine::Idle> {
        self.sight.queues.is_none().then(|| cluster.engine.idle())
    }

    pub fn queue_summary(&self, name: &Name) -> Result<QueueSummary, Error> {
        self.sight.require_queues([name])?;
        if self.sight.queues.is_none() && self.queues.get(name).is_none() {
            self.sight.require_all("is limited to clusters in which that queue holds nothing")?;
        }
        Ok(self.summarise(name, None, false))
    }

    /// The queues that a request charges, as they stand after it. A dry run is added as if it had been placed.
    pub fn charged_queues(mut self, request: &AllocationRequest) -> Vec<QueueSummary> {
        let names = request.queues();
        if request.dry_run {
            let (mut load, mut queues) = (self.load().clone(), self.queues.excerpt(&names));
            for (queue, reserved) in request.demand() {
                load.allocated.add(&reserved);
                queues.charge(queue, &QueueUsage { reserved, ..QueueUsage::default() }, 1);
            }
            (self.load, self.queues) = (load.into(), Cow::Owned(queues));
        }
        names.iter().map(|name| self.summarise(name, None, names.len() > 1)).collect()
    }

    pub fn queues_in(&self, cluster: &ClusterState) -> impl Iterator<Item = QueueSummary> {
        self.roll_up(self.usage(cluster)).into_iter().map(|(name, usage)| self.summarise(&name, Some(usage), true))
    }

    pub fn sight(&self) -> &Sight {
        self.sight
    }

    fn usage(&self, cluster: &ClusterState) -> BTreeMap<Name, QueueUsage> {
        match &self.sight.queues {
            None => cluster.queue_usage(),
            Some(own) => own.iter().filter_map(|name| Some((name.clone(), cluster.usage_of(name)?))).collect(),
        }
    }

    pub fn load_of(&self, cluster: &ClusterState) -> Load {
        let mut load = cluster.load();
        if self.sight.queues.is_some() {
            if cluster.totals.is_none() {
                let anybodys = cluster.engine.totals().on_cordoned;
                (load.available, load.load_line) = (load.available.less(&anybodys), load.load_line.less(&anybodys));
            }
            load.allocated = Resources::sum(self.usage(cluster).values().flat_map(|it| [&it.running, &it.reserved]));
        }
        load
    }

    fn roll_up(&self, own: BTreeMap<Name, QueueUsage>) -> BTreeMap<Name, QueueUsage> {
        let mut rolled_up = BTreeMap::<Name, QueueUsage>::new();
        for (name, usage) in own {
            for (ancestor, _) in self.queues.lineage(&name).skip(1) {
                rolled_up.entry(ancestor.clone()).or_default().add_times(&usage, 1);
            }
            rolled_up.entry(name).or_default().add_times(&usage, 1);
        }
        rolled_up
    }

    pub fn sample_of(&self, cluster: &ClusterState) -> Sample {
        let queues = self.roll_up(cluster.queue_usage()).into_iter();
        let (judgement, workload_count) = (cluster.judgement(), cluster.engine.workload_count());
        let judgement = judgement.as_deref();
        Sample {
            time: self.now,
            revision: self.pool.revision,
            node_count: cluster.engine.node_count(),
            workload_count,
            uncovered_count: judgement.map_or(cluster.engine.uncovered_count(), |it| it.exposures.len()),
            verdict: Some(judgement.map_or(Verdict::Unknown, |it| cluster.verdict(it, workload_count, self.now))),
            load: cluster.load(),
            queues: queues.map(|(name, usage)| (name, usage.allocated(), usage.used)).collect(),
        }
    }

    /// Cuts a sample of the whole cluster down to the queues in sight. Its counts of workloads are not by queue.
    pub fn narrow(&self, sample: &mut Sample) {
        let Some(visible) = &self.sight.queues else { return };
        sample.uncovered_count = usize::from(!sample.is_redundant());
        sample.verdict = None;
        let mut own: BTreeMap<_, _> = (sample.queues.iter().filter(|(name, ..)| visible.contains(name)))
            .map(|(name, running, used)| {
                (name.clone(), QueueUsage { running: running.clone(), used: used.clone(), ..QueueUsage::default() })
            })
            .collect();
        for (name, allocated, used) in &sample.queues {
            if let Some(parent) = self.pool.queues.get(name).and_then(|queue| own.get_mut(queue.parent()?)) {
                (parent.running, parent.used) = (parent.running.less(allocated), parent.used.less(used));
            }
        }
        sample.load.allocated = Resources::sum(own.values().map(|usage| &usage.running));
        sample.queues = self.roll_up(own).into_iter().map(|(name, it)| (name, it.running, it.used)).collect();
    }

    /// What is left under the load line. Resources times queues can be far more than a reply holds, and then only the
    /// resources that most clusters have are named for every queue.
    fn room(&self, also: &[&Resources], is_listed: bool) -> Resources {
        let load = self.load();
        let left = |name: &Name| (name.clone(), load.load_line.amount(name).less(load.allocated.amount(name)));
        if !is_listed && load.load_line.len() <= limits::RESOURCE_NAMES {
            return load.load_line.less(&load.allocated);
        }
        let common = self.common.get_or_init(|| {
            let (mut counts, mut queues) = (BTreeMap::<Name, usize>::new(), self.queues.len());
            for cluster in self.clusters() {
                cluster.load().available.names().for_each(|name| *counts.entry(name.clone()).or_default() += 1);
                queues += cluster.usage.len() + cluster.totals.as_ref().map_or(0, |totals| totals.queues.len());
            }
            let mut names = Vec::from_iter(load.load_line.names());
            names.sort_by_key(|name| (Reverse(counts.get(*name)), name.len()));
            let mut spare = LEAST_WEIGHT_PER_QUEUE.max(LISTED_WEIGHT / queues.max(1));
            let fits = |name: &&Name| spare.checked_sub(name.weight()).inspect(|rest| spare = *rest).is_some();
            names.into_iter().take(limits::RESOURCE_NAMES).take_while(fits).map(left).collect()
        });
        let mut room = common.clone();
        let own = also.iter().flat_map(|amounts| amounts.names()).filter(|name| load.load_line.contains(name));
        own.map(left).for_each(|(name, amount)| room.insert(name, amount));
        room
    }

    /// `usage` is that of one cluster; `None` takes the whole pool's.
    fn summarise(&self, name: &Name, usage: Option<QueueUsage>, is_listed: bool) -> QueueSummary {
        let (queues, queue) = (&self.queues, self.queues.get(name));
        let usage = usage.or_else(|| queue.map(|queue| queue.total.clone())).unwrap_or_default();
        let (allocated, quota_left) = (usage.allocated(), queues.quota_left(name));
        let shares = allocated.iter().filter_map(|(resource, amount)| {
            let available = self.load().available.get(resource).filter(|available| !available.is_zero())?;
            Some(amount.as_f64() / available.as_f64())
        });
        let mut headroom = self.room(&[&allocated, &quota_left], is_listed);
        quota_left
            .iter()
            .for_each(|(resource, left)| headroom.insert(resource.clone(), headroom.amount(resource).min(*left)));
        QueueSummary {
            name: name.clone(),
            settings: queue.and_then(|queue| queue.settings.clone()).unwrap_or_default(),
            share: shares.fold(0.0, f64::max),
            fair_share: queues.fair_share(name),
            waiting: self.waiting().get(name).copied().unwrap_or(0),
            min_shortfall: self.min_shortfall(name),
            resource_seconds: self
                .pool
                .may_read_meter(name, self.sight)
                .then(|| self.pool.meters.total(name, self.now)),
            headroom,
            quota_left,
            usage,
        }
    }
}
