//! Takes in a usage report, so that each workload is charged once, by name. All is worked out and checked before
//! anything changes.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashSet;
use itertools::Itertools;

use super::{
    ClusterState, Error, Pool, Preview, Sight,
    comparison::{Difference, compare},
    size::check_weight,
    withdrawals::STARTING_MS,
};
use crate::{
    engine::Effort,
    model::{NodeState, Placed, Pulse, Report, Time, Weight, limits},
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
        self.report_previewed((report, &Preview::of(report)), sight, now)
    }

    pub fn report_previewed(
        &mut self,
        (report, preview): (&Report, &Preview),
        sight: &Sight,
        now: Time,
    ) -> Result<Reported, Error> {
        sight.require_report(self, report)?;
        self.take_in((report, preview), Some(sight), now)
    }

    /// Without a `sender`, it is a state that was set through the API, and no sign of life.
    pub(super) fn take_in(
        &mut self,
        (report, preview): (&Report, &Preview),
        sender: Option<&Sight>,
        now: Time,
    ) -> Result<Reported, Error> {
        let name = &report.cluster;
        let blank = (!self.clusters.contains_key(name)).then(|| ClusterState::new(name.clone(), report.policy.clone()));
        let cluster = blank.as_ref().unwrap_or_else(|| &self.clusters[name]);
        if blank.is_some() && self.clusters.len() >= limits::CLUSTERS_PER_POOL {
            let detail = format!("a pool holds at most {} clusters", limits::CLUSTERS_PER_POOL);
            return Err(Error::invalid("clusterId", detail));
        }
        check_time(cluster, report, now)?;
        let node_count = cluster.check_report(report, preview)?;
        let Difference {
            records,
            puts,
            removals,
            settled,
            outrun,
            hints,
            omitted,
            heard,
            taken_at,
            adopted,
            mut warnings,
        } = compare((cluster, self.revision), (report, preview), sender, now, blank.is_some())?;
        cluster.check_growth(cluster.growth_by(&puts, &removals, &records))?;
        let outlook = report.outlook_over(&cluster.outlook);
        check_weight(outlook.weight())?;
        if sender.is_some_and(|sight| !sight.is_limited()) {
            warnings.extend(self.misspelt_queues(&puts));
        }
        let hints: Vec<_> = hints.into_iter().map(|(workload, node)| (workload.clone(), node.clone())).collect();
        let is_full = report.nodes.is_some() && !report.partial;
        let pulse = Pulse {
            received_at: if sender.is_some() { now } else { cluster.pulse.received_at },
            full_received_at: if is_full { now } else { cluster.pulse.full_received_at },
            report_time: report.time.max(cluster.pulse.report_time),
            full_report_time: report.time.filter(|_| is_full).or(cluster.pulse.full_report_time),
            ..cluster.pulse
        };

        let offline = records.iter().filter(|it| it.reported.state == NodeState::Offline).map(|it| &it.reported.name);
        let fallen = BTreeSet::from_iter(offline.chain(&omitted).filter(|node| !cluster.is_offline(node)).cloned());
        // A copy that died with its node is not migrated if the node returns, since it may have been started elsewhere.
        let moves = cluster.news.moves.iter().take_while(|_| !fallen.is_empty());
        let incoming = moves
            .filter(|(_, sources)| sources.keys().any(|it| fallen.contains(it)))
            .flat_map(|(node, _)| cluster.engine.workloads_on(node));
        let cut_off = Vec::from_iter(incoming.filter(|it| it.source().is_some_and(|source| fallen.contains(source))));
        // A file, or the report that creates a cluster, is taken as it is.
        let known =
            records.iter().filter(|it| self.recording && blank.is_none() && it.reported.state != NodeState::Offline);
        let mut crowded = Vec::from_iter(known.map(|it| it.reported.name.clone()));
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
        heard.iter().try_for_each(|node| self.hear(name, node, taken_at, now))?;
        outrun.iter().try_for_each(|(node, it)| self.withdraw(name, (node, &it.name), Some(&it.queue), None, now))?;
        for (node, workload) in &settled {
            if self
                .cluster(name)?
                .withdrawals
                .get(node, workload)
                .is_some_and(|it| it.unheard.is_none() || taken_at >= it.at + STARTING_MS)
            {
                self.set_withdrawal(name, (node, workload), None)?;
            }
        }
        adopted.iter().try_for_each(|placed| self.call_off(name, placed, Some(&placed.workload.queue), false, now))?;
        self.withdraw_copies(name, &removals, now)?;
        for Placed { workload, node, .. } in removals.iter().filter(|placed| placed.workload.details().released) {
            self.withdraw(name, (node, &workload.name), Some(&workload.queue), None, now)?;
        }
        let engine = &mut self.cluster_mut(name)?.engine;
        removals.iter().for_each(|placed| engine.remove_workload(&placed.workload.name));
        engine.expect_workloads(puts.len().saturating_sub(engine.workload_count()));
        puts.into_iter().try_for_each(|placed| engine.put_workload(placed))?;
        omitted.iter().try_for_each(|node| self.drop_node(name, node, now))?;
        cut_off.iter().try_for_each(|placed| self.make_cold(name, &placed.workload.name))?;
        self.mark_silent(name, now)?;
        let engine = &mut self.cluster_mut(name)?.engine;
        hints.iter().for_each(|(workload, node)| engine.suggest_failover(workload, node));
        engine.settle(Effort::Thorough);
        warnings.splice(..0, self.fail_over(name, &fallen, now)?);
        let engine = &self.cluster(name)?.engine;
        crowded.retain(|node| engine.is_overfull(node));
        warnings.splice(..0, self.rehouse(name, &crowded, now)?);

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
        let mut queues = HashSet::default();
        puts.iter().for_each(|placed| _ = queues.insert(&placed.workload.queue));
        let new = queues
            .into_iter()
            .filter(|queue| self.queues.get(queue).is_none())
            .k_smallest(limits::NEW_QUEUES_PER_REQUEST);
        let near = new.filter_map(|queue| Some((queue, self.queues.meant_by(queue)?)));
        near.map(|(queue, meant)| format!("queue {queue:?} is new, and is not held to the quota of {meant:?}"))
            .collect()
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
