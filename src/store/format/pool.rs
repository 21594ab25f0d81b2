//! The records of a pool and its clusters, other than nodes and workloads.

use serde::{Deserialize, Serialize};

use super::{Amounts, Pairs, load_amounts, store_amounts, store_labels, stored_enum};
use crate::model::{
    Claimed, FailureDomain, Load, Name, Outcome, Placement, Policy, Port, Pulse, QueueSettings, QueueUsage, Receipt,
    Relocated, ReportedTotals, Route, Sample, Strategy, Transfer, Verdict, WhenDegraded,
};

stored_enum!(StoredStrategy for Strategy { Balanced, Packed, Distributed });
stored_enum!(StoredWhenDegraded for WhenDegraded { NoWorse, Refuse });
stored_enum!(StoredRoute for Route { Allocations, Claims, Evacuations });

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredPolicy {
    failure_domain: Name,
    strategy: StoredStrategy,
    overcommit: Amounts,
    soft_on_failover: Vec<Name>,
    when_degraded: StoredWhenDegraded,
    stale_after_seconds: u32,
}

impl From<&Policy> for StoredPolicy {
    fn from(policy: &Policy) -> Self {
        Self {
            failure_domain: policy.failure_domain.name().into(),
            strategy: policy.strategy.into(),
            overcommit: store_amounts(&policy.overcommit),
            soft_on_failover: policy.soft_on_failover.clone(),
            when_degraded: policy.when_degraded.into(),
            stale_after_seconds: policy.stale_after_seconds,
        }
    }
}

impl From<StoredPolicy> for Policy {
    fn from(stored: StoredPolicy) -> Self {
        Self {
            failure_domain: FailureDomain::named(&stored.failure_domain),
            strategy: stored.strategy.into(),
            overcommit: load_amounts(stored.overcommit),
            soft_on_failover: stored.soft_on_failover,
            when_degraded: stored.when_degraded.into(),
            stale_after_seconds: stored.stale_after_seconds,
        }
    }
}

/// When it was received, the two report times, and whether a retry is pending.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredPulse(i64, Option<i64>, Option<i64>, bool);

impl From<Pulse> for StoredPulse {
    fn from(pulse: Pulse) -> Self {
        Self(pulse.received_at, pulse.report_time, pulse.full_report_time, pulse.retry_pending)
    }
}

impl From<StoredPulse> for Pulse {
    fn from(StoredPulse(received_at, report_time, full_report_time, retry_pending): StoredPulse) -> Self {
        Self { received_at, report_time, full_report_time, retry_pending }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredTotals {
    capacity: Amounts,
    available: Amounts,
    queues: Vec<StoredUsage>,
}

/// A queue's name, resources, measured use and pods by phase.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredUsage(Name, Amounts, Amounts, Vec<(Name, i64)>);

impl From<&ReportedTotals> for StoredTotals {
    fn from(totals: &ReportedTotals) -> Self {
        let queues = totals.queues.iter().map(|(name, usage)| {
            let phases = usage.pods_by_phase.iter().map(|(phase, pods)| (phase.clone(), *pods));
            StoredUsage(name.clone(), store_amounts(&usage.running), store_amounts(&usage.used), phases.collect())
        });
        Self {
            capacity: store_amounts(&totals.capacity),
            available: store_amounts(&totals.available),
            queues: queues.collect(),
        }
    }
}

impl From<StoredTotals> for ReportedTotals {
    fn from(stored: StoredTotals) -> Self {
        let queues = stored.queues.into_iter().map(|StoredUsage(name, running, used, phases)| {
            let (running, used) = (load_amounts(running), load_amounts(used));
            (name, QueueUsage { running, used, pods_by_phase: phases.into_iter().collect(), ..Default::default() })
        });
        Self {
            capacity: load_amounts(stored.capacity),
            available: load_amounts(stored.available),
            queues: queues.collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredQueue {
    parent: Option<Name>,
    weight: f64,
    max: Amounts,
}

impl From<&QueueSettings> for StoredQueue {
    fn from(settings: &QueueSettings) -> Self {
        Self { parent: settings.parent.clone(), weight: settings.weight, max: store_amounts(&settings.max) }
    }
}

impl From<StoredQueue> for QueueSettings {
    fn from(stored: StoredQueue) -> Self {
        Self { parent: stored.parent, weight: stored.weight, max: load_amounts(stored.max) }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredReceipt {
    digest: Name,
    id: Name,
    outcome: StoredOutcome,
    forget_at: Option<i64>,
}

/// A workload, and the nodes that it goes from and to.
type Transfers = Vec<(Name, Name, Name)>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
enum StoredOutcome {
    Placed {
        cluster: Name,
        placements: Vec<(Name, Name, Option<Name>)>,
    },
    Claimed {
        cluster: Name,
        server: Name,
        queue: Name,
        node: Name,
        address: Option<Name>,
        ports: Vec<Name>,
        labels: Pairs,
    },
    Evacuated {
        proven: bool,
        moves: Transfers,
        secondaries: Transfers,
        stranded: Vec<Name>,
        lost: Vec<Name>,
        redundant: bool,
    },
    Ended,
}

impl From<&Receipt> for StoredReceipt {
    fn from(receipt: &Receipt) -> Self {
        let Receipt { digest, id, outcome, forget_at } = receipt.clone();
        let store = |transfers: Vec<Transfer>| transfers.into_iter().map(|it| (it.workload, it.from, it.to)).collect();
        let outcome = match outcome {
            Outcome::Placed { cluster, placements } => {
                let placements = placements.iter().cloned().map(|it| (it.workload, it.node, it.failover)).collect();
                StoredOutcome::Placed { cluster, placements }
            }
            Outcome::Claimed(Claimed { cluster, server, queue, node, address, ports, labels }) => {
                let (ports, labels) = (ports.into_iter().map(|port| port.0).collect(), store_labels(&labels));
                StoredOutcome::Claimed { cluster, server, queue, node, address, ports, labels }
            }
            Outcome::Evacuated(Relocated { proven, moves, new_secondaries, stranded, lost, redundant_after }) => {
                let (moves, secondaries) = (store(moves), store(new_secondaries));
                StoredOutcome::Evacuated { proven, moves, secondaries, stranded, lost, redundant: redundant_after }
            }
            Outcome::Ended => StoredOutcome::Ended,
        };
        Self { digest, id, outcome, forget_at }
    }
}

impl From<StoredReceipt> for Receipt {
    fn from(StoredReceipt { digest, id, outcome, forget_at }: StoredReceipt) -> Self {
        let load = |transfers: Transfers| {
            transfers.into_iter().map(|(workload, from, to)| Transfer { workload, from, to }).collect()
        };
        let outcome = match outcome {
            StoredOutcome::Placed { cluster, placements } => {
                let placements =
                    placements.into_iter().map(|(workload, node, failover)| Placement { workload, node, failover });
                Outcome::Placed { cluster, placements: placements.collect() }
            }
            StoredOutcome::Claimed { cluster, server, queue, node, address, ports, labels } => {
                let (ports, labels) = (ports.into_iter().map(Port).collect(), labels.into_iter().collect());
                Outcome::Claimed(Claimed { cluster, server, queue, node, address, ports, labels })
            }
            StoredOutcome::Evacuated { proven, moves, secondaries, stranded, lost, redundant } => {
                let (moves, new_secondaries) = (load(moves), load(secondaries));
                Outcome::Evacuated(Relocated {
                    proven,
                    moves,
                    new_secondaries,
                    stranded,
                    lost,
                    redundant_after: redundant,
                })
            }
            StoredOutcome::Ended => Outcome::Ended,
        };
        Self { digest, id, outcome, forget_at }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredSample {
    time: i64,
    revision: u64,
    nodes: usize,
    workloads: usize,
    uncovered: usize,
    #[serde(default)]
    verdict: Option<StoredVerdict>,
    capacity: Amounts,
    available: Amounts,
    allocated: Amounts,
    load_line: Amounts,
    queues: Vec<(Name, Amounts, Amounts)>,
}

stored_enum!(StoredVerdict for Verdict { Down, AtRisk, Unknown, Unchecked, Likely, Safe });

impl From<&Sample> for StoredSample {
    fn from(sample: &Sample) -> Self {
        let queues =
            sample.queues.iter().map(|(name, all, used)| (name.clone(), store_amounts(all), store_amounts(used)));
        Self {
            time: sample.time,
            revision: sample.revision,
            nodes: sample.node_count,
            workloads: sample.workload_count,
            uncovered: sample.uncovered_count,
            verdict: sample.verdict.map(Into::into),
            capacity: store_amounts(&sample.load.capacity),
            available: store_amounts(&sample.load.available),
            allocated: store_amounts(&sample.load.allocated),
            load_line: store_amounts(&sample.load.load_line),
            queues: queues.collect(),
        }
    }
}

impl From<StoredSample> for Sample {
    fn from(stored: StoredSample) -> Self {
        let [capacity, available, allocated, load_line] =
            [stored.capacity, stored.available, stored.allocated, stored.load_line].map(load_amounts);
        let queue = |(name, allocated, used)| (name, load_amounts(allocated), load_amounts(used));
        Self {
            time: stored.time,
            revision: stored.revision,
            node_count: stored.nodes,
            workload_count: stored.workloads,
            uncovered_count: stored.uncovered,
            verdict: stored.verdict.map(Into::into),
            load: Load { capacity, available, allocated, load_line },
            queues: stored.queues.into_iter().map(queue).collect(),
        }
    }
}
