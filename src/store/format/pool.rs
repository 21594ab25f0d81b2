//! The records of a pool and its clusters, other than nodes and workloads.

use serde::{Deserialize, Serialize};

use super::{Amounts, Numbered, Pairs, is_default, load_amounts, store_amounts, store_labels, stored_enum};
use crate::model::{
    Claimed, FailureDomain, Load, Name, Outcome, Placement, Policy, Port, Pulse, QueueSettings, QueueUsage, Receipt,
    Relocated, ReportedTotals, Route, Sample, Strategy, Transfer, Verdict, WhenDegraded,
};

stored_enum!(StoredStrategy for Strategy { Balanced, Packed, Distributed });
stored_enum!(StoredWhenDegraded for WhenDegraded { NoWorse, Refuse });
stored_enum!(StoredRoute for Route { Allocations, Claims, Evacuations, Moves });

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredPolicy {
    failure_domain: Name,
    strategy: StoredStrategy,
    overcommit: Amounts,
    soft_on_failover: Vec<Name>,
    when_degraded: StoredWhenDegraded,
    stale_after_seconds: u32,
    #[serde(default)]
    node_stale_after_seconds: Option<u32>,
    #[serde(default)]
    auto_failover: bool,
    max_auto_failover_domains: Option<u32>,
    failures: Option<u32>,
    devices: Option<Vec<Name>>,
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
            node_stale_after_seconds: policy.node_stale_after_seconds,
            auto_failover: policy.auto_failover,
            max_auto_failover_domains: Some(policy.max_auto_failover_domains),
            failures: Some(policy.failures),
            devices: Some(policy.devices.clone()),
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
            node_stale_after_seconds: stored.node_stale_after_seconds,
            auto_failover: stored.auto_failover,
            max_auto_failover_domains: stored.max_auto_failover_domains.unwrap_or(1),
            failures: stored.failures.unwrap_or(1),
            devices: stored.devices.unwrap_or_else(|| Policy::default().devices),
        }
    }
}

/// When it was received, the two report times, whether a retry is pending, and when all nodes were last listed.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredPulse(i64, Option<i64>, Option<i64>, bool, #[serde(default)] Option<i64>);

impl From<Pulse> for StoredPulse {
    fn from(it: Pulse) -> Self {
        Self(it.received_at, it.report_time, it.full_report_time, it.retry_pending, Some(it.full_received_at))
    }
}

impl From<StoredPulse> for Pulse {
    fn from(StoredPulse(received_at, report_time, full_report_time, retry_pending, full): StoredPulse) -> Self {
        Self {
            received_at,
            report_time,
            full_report_time,
            retry_pending,
            full_received_at: full.unwrap_or(received_at),
        }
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
    #[serde(default)]
    min: Amounts,
    max_waiting: Option<u32>,
}

impl From<&QueueSettings> for StoredQueue {
    fn from(settings: &QueueSettings) -> Self {
        Self {
            parent: settings.parent.clone(),
            weight: settings.weight,
            max: store_amounts(&settings.max),
            min: store_amounts(&settings.min),
            max_waiting: Some(settings.max_waiting),
        }
    }
}

impl From<StoredQueue> for QueueSettings {
    fn from(stored: StoredQueue) -> Self {
        Self {
            parent: stored.parent,
            weight: stored.weight,
            max: load_amounts(stored.max),
            min: load_amounts(stored.min),
            max_waiting: stored.max_waiting.unwrap_or(Self::default().max_waiting),
        }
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

/// A workload, the nodes that it goes from and to, and its new secondary.
#[derive(Serialize, Deserialize)]
struct StoredTransfer(Name, Name, Name, #[serde(default)] Option<Name>);

type Transfers = Vec<StoredTransfer>;

/// A workload, its node and its failover node, and its devices on each.
#[derive(Serialize, Deserialize)]
struct StoredPlacement(Name, Name, Option<Name>, #[serde(default)] Numbered, #[serde(default)] Numbered);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
enum StoredOutcome {
    Placed {
        cluster: Name,
        placements: Vec<StoredPlacement>,
        #[serde(default, skip_serializing_if = "is_default")]
        evicted: Vec<Name>,
    },
    Waiting,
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
        #[serde(default)]
        evicted: Vec<Name>,
        #[serde(default)]
        uncovered: Vec<Name>,
        #[serde(default)]
        reasons: Pairs,
        #[serde(default)]
        warnings: Vec<String>,
    },
    Ended,
}

impl From<&Receipt> for StoredReceipt {
    fn from(receipt: &Receipt) -> Self {
        let Receipt { digest, id, outcome, forget_at } = receipt.clone();
        let store = |transfers: Vec<Transfer>| {
            transfers.into_iter().map(|it| StoredTransfer(it.workload, it.from, it.to, it.secondary)).collect()
        };
        let outcome = match outcome {
            Outcome::Waiting => StoredOutcome::Waiting,
            Outcome::Placed { cluster, placements, evicted } => {
                let placements = placements.iter().cloned().map(|it| {
                    let [devices, others] = [it.devices, it.failover_devices].map(|it| it.all().into());
                    StoredPlacement(it.workload, it.node, it.failover, devices, others)
                });
                StoredOutcome::Placed { cluster, placements: placements.collect(), evicted }
            }
            Outcome::Claimed(Claimed { cluster, server, queue, node, address, ports, labels }) => {
                let (ports, labels) = (ports.into_iter().map(|port| port.0).collect(), store_labels(&labels));
                StoredOutcome::Claimed { cluster, server, queue, node, address, ports, labels }
            }
            Outcome::Evacuated(it) => StoredOutcome::Evacuated {
                proven: it.proven,
                moves: store(it.moves),
                secondaries: store(it.new_secondaries),
                stranded: it.stranded,
                lost: it.lost,
                redundant: it.redundant_after,
                evicted: it.evicted,
                uncovered: it.uncovered_after,
                reasons: it.reasons,
                warnings: it.warnings,
            },
            Outcome::Ended => StoredOutcome::Ended,
        };
        Self { digest, id, outcome, forget_at }
    }
}

impl From<StoredReceipt> for Receipt {
    fn from(StoredReceipt { digest, id, outcome, forget_at }: StoredReceipt) -> Self {
        let load = |transfers: Transfers| {
            transfers
                .into_iter()
                .map(|StoredTransfer(workload, from, to, secondary)| Transfer { workload, from, to, secondary })
                .collect()
        };
        let outcome = match outcome {
            StoredOutcome::Waiting => Outcome::Waiting,
            StoredOutcome::Placed { cluster, placements, evicted } => {
                let placements =
                    placements.into_iter().map(|StoredPlacement(workload, node, failover, own, others)| {
                        let [devices, failover_devices] = [own, others].map(FromIterator::from_iter);
                        Placement { workload, node, failover, devices, failover_devices }
                    });
                Outcome::Placed { cluster, placements: placements.collect(), evicted }
            }
            StoredOutcome::Claimed { cluster, server, queue, node, address, ports, labels } => {
                let (ports, labels) = (ports.into_iter().map(Port).collect(), labels.into_iter().collect());
                Outcome::Claimed(Claimed { cluster, server, queue, node, address, ports, labels })
            }
            StoredOutcome::Evacuated {
                proven,
                moves,
                secondaries,
                stranded,
                lost,
                redundant,
                evicted,
                uncovered,
                reasons,
                warnings,
            } => {
                let (moves, new_secondaries) = (load(moves), load(secondaries));
                Outcome::Evacuated(Relocated {
                    proven,
                    moves,
                    new_secondaries,
                    stranded,
                    lost,
                    redundant_after: redundant,
                    evicted,
                    uncovered_after: uncovered,
                    reasons,
                    warnings,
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
