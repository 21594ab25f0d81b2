//! A pool's queues over time, in one resource. History is kept by cluster, and is added up here before its peaks are taken,
//! so work that moves between clusters is no peak.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Name, Timestamp};
use crate::model::{self, Sample, Time};

const STEPS: Time = 240;

#[derive(Clone, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TrendParams {
    #[param(value_type = String, min_length = 1)]
    pub resource: Name,
    /// How far back from now. The default is 3,600.
    pub seconds: Option<u32>,
    /// The default is the five top-level queues that hold most now.
    pub queue: Option<Name>,
    /// The default is all of the pool's.
    pub cluster: Option<Name>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trend {
    /// The start of the first step. The last one holds the present.
    pub from: Timestamp,
    pub step_seconds: i64,
    pub queues: Vec<QueueTrend>,
    /// The clusters that were stale for a step or more.
    pub unmeasured: Vec<Name>,
}

/// Each step's peak, or `null` where that was not measured.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct QueueTrend {
    pub name: Name,
    pub allocated: Vec<Option<f64>>,
    pub used: Vec<Option<f64>>,
}

/// What is allocated, and what is used if that is known.
type Amounts = (f64, Option<f64>);

/// From `time` on, a cluster's queues hold these amounts, or it is not known what they hold.
struct Event {
    time: Time,
    cluster: usize,
    amounts: Option<Vec<Amounts>>,
}

pub struct Readings {
    resource: model::Name,
    queues: Vec<model::Name>,
    events: Vec<Event>,
}

impl Readings {
    pub fn new(resource: model::Name, queues: Vec<model::Name>) -> Self {
        Self { resource, queues, events: Vec::new() }
    }

    /// Takes each cluster's samples in order. One holds until the next, or until its `end` if that comes first.
    pub fn add(&mut self, cluster: usize, sample: &Sample, end: Option<Time>) {
        self.events.pop_if(|last| last.cluster == cluster && last.amounts.is_none() && last.time >= sample.time);
        let amounts = self.queues.iter().map(|queue| {
            let Some((_, allocated, used)) = sample.queues.iter().find(|it| it.0 == *queue) else {
                return (0.0, Some(0.0));
            };
            let (allocated, used) = (allocated.amount(&self.resource).as_f64(), used.amount(&self.resource).as_f64());
            (allocated, (used > 0.0 || allocated == 0.0).then_some(used))
        });
        self.events.push(Event { time: sample.time, cluster, amounts: Some(amounts.collect()) });
        self.events.extend(end.map(|time| Event { time, cluster, amounts: None }));
    }

    /// A cluster counts from its first sample.
    pub fn into_trend(mut self, clusters: &[model::Name], (from, now): (Time, Time)) -> Trend {
        let step = ((now - from) / STEPS / 1000).max(1) * 1000;
        let (first, count) = (from / step, (now / step - from / step + 1) as usize);
        let blank = |name| QueueTrend { name: Name::from(name), allocated: vec![None; count], used: vec![None; count] };
        let (mut queues, mut unmeasured) = (self.queues.iter().map(blank).collect_vec(), BTreeSet::new());
        self.events.retain(|event| event.time <= now);
        self.events.sort_by_key(|event| event.time);
        let ends = self.events.iter().skip(1).map(|next| next.time).chain([now + 1]);
        let mut latest = vec![None; clusters.len()];
        for (event, end) in self.events.iter().zip(ends) {
            latest[event.cluster] = Some(&event.amounts);
            let start = event.time.max(first * step);
            if end <= start {
                continue;
            }
            let stale = latest.iter().positions(|it| matches!(it, Some(None))).collect_vec();
            if !stale.is_empty() {
                unmeasured.extend(stale);
                continue;
            }
            for (index, queue) in queues.iter_mut().enumerate() {
                let parts = latest.iter().flatten().copied().flatten().map(|amounts| amounts[index]);
                let (allocated, used) = (Some(parts.clone().map(|it| it.0).sum()), parts.map(|it| it.1).sum());
                for at in (start / step..=(end - 1) / step).map(|at| (at - first) as usize) {
                    for (peak, amount) in [(&mut queue.allocated[at], allocated), (&mut queue.used[at], used)] {
                        *peak = if amount > *peak { amount } else { *peak };
                    }
                }
            }
        }
        let unmeasured = unmeasured.into_iter().map(|cluster| (&clusters[cluster]).into()).collect();
        Trend { from: Timestamp::at(first * step), step_seconds: step / 1000, queues, unmeasured }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Resources, quantity::Amount};

    /// Over 2,400 s in steps of 10. Each sample is a second and its cores, and holds for 100 s.
    fn trend(clusters: &[&[(Time, i64)]]) -> Trend {
        let mut readings = Readings::new("cpu".into(), vec!["q".into()]);
        for (cluster, samples) in clusters.iter().enumerate() {
            for &(second, cores) in *samples {
                let allocated = Resources::from_iter([("cpu", Amount::from_units(cores))]);
                let (revision, node_count, workload_count, uncovered_count, verdict, load) = Default::default();
                let (time, queues) = (second * 1000, vec![("q".into(), allocated, Resources::new())]);
                let sample =
                    Sample { time, revision, node_count, workload_count, uncovered_count, verdict, load, queues };
                readings.add(cluster, &sample, Some(time + 100_000));
            }
        }
        readings.into_trend(&["a".into(), "b".into()], (0, 2_400_000))
    }

    #[test]
    fn a_short_peak_is_kept_and_unmeasured_time_is_a_gap() {
        let Trend { queues, unmeasured, .. } = trend(&[&[(20, 1), (33, 9), (34, 1), (500, 2)]]);
        let allocated = &queues[0].allocated;
        assert_eq!(allocated[..5], [None, None, Some(1.0), Some(9.0), Some(1.0)]);
        assert_eq!((allocated[13], allocated[14], allocated[49], allocated[50]), (Some(1.0), None, None, Some(2.0)));
        assert!(queues[0].used.iter().all(Option::is_none));
        assert_eq!(unmeasured, [Name("a".into())]);
    }

    #[test]
    fn work_that_moves_between_clusters_is_no_peak() {
        let Trend { queues, .. } = trend(&[&[(0, 8), (33, 0)], &[(0, 0), (36, 8)]]);
        assert_eq!(queues[0].allocated[..10], [Some(8.0); 10]);
    }
}
