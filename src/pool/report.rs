//! Takes in a usage report, so that each workload is charged once, by name. All is worked out and checked before
//! anything changes.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    ClusterState, Error, Pool, Sight,
    comparison::{Difference, compare},
    size::check_weight,
};
use crate::{
    engine::Effort,
    model::{Name, NodeState, Placed, Pulse, Recovery, Report, Time, Weight, limits},
};

const MOST_AHEAD_MS: Time = 5 * 60 * 1000;
const MOST_WARNINGS: usize = 100;

pub struct Reported {
    /// `None` if it takes a search to tell.
    pub redundant: Option<bool>,
    pub warnings: Vec<String>,
}

impl Pool {
    pub fn report(&mut self, report: &Report, sight: &Sight, now: Time) -> Result<Reported, Error> {
        sight.require_report(self, report)?;
        let name = &report.cluster;
        let blank = (!self.clusters.contains_key(name)).then(|| ClusterState::new(name.clone(), report.policy.clone()));
        let cluster = blank.as_ref().unwrap_or_else(|| &self.clusters[name]);
        if blank.is_some() && self.clusters.len() >= limits::CLUSTERS_PER_POOL {
            let detail = format!("a pool holds at most {} clusters", limits::CLUSTERS_PER_POOL);
            return Err(Error::invalid("clusterId", detail));
        }
        check_time(cluster, report, now)?;
        let node_count = cluster.check_report(report)?;
        let Difference { records, puts, removals, settled, outrun, hints, omitted, mut warnings } =
            compare(cluster, report, now, blank.is_some())?;
        cluster.check_growth(cluster.growth_by(&puts, &removals, &records))?;
        let outlook = report.outlook_over(&cluster.outlook);
        check_weight(outlook.weight())?;
        if !sight.is_limited() {
            warnings.extend(self.misspelt_queues(&puts));
        }
        let hints: Vec<_> = hints.into_iter().map(|(workload, node)| (workload.clone(), node.clone())).collect();
        let is_full = report.nodes.is_some() && !report.partial;
        let pulse = Pulse {
            received_at: now,
            report_time: report.time.max(cluster.pulse.report_time),
            full_report_time: report.time.filter(|_| is_full).or(cluster.pulse.full_report_time),
            ..cluster.pulse
        };

        if blank.is_some() {
            self.set_cluster(name, Arc::new(report.policy.clone()));
        }
        self.set_pulse(name, pulse)?;
        self.set_outlook(name, Arc::new(outlook))?;
        if report.totals.is_some() || !report.partial {
            self.set_totals(name, report.totals.clone())?;
        }
        self.cluster_mut(name)?.engine.prepare_for(node_count);
        records.into_iter().try_for_each(|record| self.put_node(name, Arc::new(record)))?;
        outrun.iter().try_for_each(|(node, it)| self.withdraw(name, (node, &it.name), Some(&it.queue), now))?;
        settled.iter().try_for_each(|(node, workload)| self.set_withdrawal(name, (node, workload), None))?;
        self.withdraw_copies(name, &removals, now)?;
        for Placed { workload, node, .. } in removals.iter().filter(|placed| placed.workload.details().released) {
            self.withdraw(name, (node, &workload.name), Some(&workload.queue), now)?;
        }
        let engine = &mut self.cluster_mut(name)?.engine;
        removals.iter().for_each(|placed| engine.remove_workload(&placed.workload.name));
        puts.into_iter().try_for_each(|placed| engine.put_workload(placed))?;
        omitted.iter().try_for_each(|node| self.retire(name, node, now))?;
        let engine = &mut self.cluster_mut(name)?.engine;
        hints.iter().for_each(|(workload, node)| engine.suggest_failover(workload, node));
        engine.settle(Effort::Thorough);

        if warnings.len() > MOST_WARNINGS {
            let more = warnings.len() - MOST_WARNINGS;
            warnings.splice(MOST_WARNINGS.., [format!("and {more} more warnings")]);
        }
        let cluster = self.cluster(name)?;
        warnings.extend(if report.partial { None } else { cluster.label_warning() });
        let redundant = cluster.is_plainly_redundant();
        self.commit(name, now)?;
        Ok(Reported { redundant, warnings })
    }

    /// A report is the truth, so here a slip can only be pointed out.
    fn misspelt_queues(&self, puts: &[Placed]) -> Vec<String> {
        let queues: BTreeSet<_> = puts.iter().map(|placed| &placed.workload.queue).collect();
        let new =
            queues.into_iter().filter(|queue| self.queues.get(queue).is_none()).take(limits::NEW_QUEUES_PER_REQUEST);
        let near = new.filter_map(|queue| Some((queue, self.queues.meant_by(queue)?)));
        near.map(|(queue, meant)| format!("queue {queue:?} is new, and is not held to the quota of {meant:?}"))
            .collect()
    }

    /// Drops a node that a report omits, unless a reservation or a mirror still needs it to be there.
    fn retire(&mut self, cluster: &Name, node: &Name, now: Time) -> Result<(), Error> {
        let engine = &self.cluster(cluster)?.engine;
        let is_mirror = |placed: &Placed| placed.workload.shape.recovery == Recovery::Mirrored;
        if engine.workloads_on(node).len() == 0 && !engine.workloads_relying_on(node).iter().any(is_mirror) {
            self.remove_node(cluster, node)?;
            // It may return with what was released. Those withdrawals stay, as ones that newer ones may push out.
            let withdrawn = self.cluster(cluster)?.withdrawals.on(node);
            let withdrawn = Vec::from_iter(withdrawn.map(|(name, it)| (name.clone(), it.released_from.clone())));
            return withdrawn.iter().try_for_each(|(workload, queue)| match queue {
                Some(queue) => self.withdraw(cluster, (node, workload), Some(queue), now),
                None => self.set_withdrawal(cluster, (node, workload), None),
            });
        }
        self.edit_node(cluster, node, |record| {
            Arc::make_mut(&mut record.reported).state = NodeState::Offline;
            record.strays.clear();
        })
    }
}

fn check_time(cluster: &ClusterState, report: &Report, now: Time) -> Result<(), Error> {
    let Some(time) = report.time else { return Ok(()) };
    if time / 1000 > now + MOST_AHEAD_MS {
        let detail =
            format!("reportTime is {} s ahead of the service's clock; the limit is 300", (time / 1000 - now) / 1000);
        return Err(Error::invalid("reportTime", detail));
    }
    let subject = match report.nodes.as_ref().filter(|_| report.partial) {
        None => (Some(time) < cluster.pulse.report_time).then(|| format!("cluster {:?}", cluster.name)),
        Some(nodes) => nodes.iter().map(|listed| &listed.node.name).find_map(|node| {
            let own = cluster.records.get(node).and_then(|record| record.report_time);
            (Some(time) < own.max(cluster.pulse.full_report_time)).then(|| format!("node {node:?}"))
        }),
    };
    subject.map_or(Ok(()), |subject| Err(Error::StaleReport { subject }))
}
