//! The usage report: Armada's `ClusterUsageReport` in both shapes and both key spellings, plus nodes.
//! A snapshot is one too.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{
    CheckedNode, Invalid, Name, Node, Policy, Resources, Text, Timestamp, Workload, each, json::long_list,
    node::first_repeat, non_empty, rules::unless_empty, scalar::read_map, scalar::wire_enum,
};
use crate::model::{self, DEFAULT, QueueUsage, Report, ReportedTotals, Snapshot, limits};

wire_enum!(RecoveryBy for model::RecoveryBy { Plan = "plan", Scheduler = "scheduler" });

/// An owner that accepts a loss, as long as this many of its replicas run after it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Acceptance {
    pub name: Text,
    #[serde(alias = "min_available")]
    pub min_available: u32,
}

pub type UsageReport = ReportOf<Node>;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", bound(deserialize = "N: Deserialize<'de>"))]
#[schema(as = UsageReport, bound = "")]
pub struct ReportOf<N> {
    #[serde(alias = "cluster_id")]
    pub cluster_id: Name,
    /// Empty or absent is `default`.
    #[serde(default, deserialize_with = "unless_empty")]
    #[schema(value_type = Option<Text>)]
    pub pool: Option<Name>,
    #[serde(alias = "report_time")]
    pub report_time: Option<Timestamp>,
    /// It touches only the nodes that it lists.
    pub partial: Option<bool>,
    /// Set in a snapshot, and ignored in a report.
    pub revision: Option<u64>,
    /// Read only from the report that creates the cluster.
    pub policy: Option<Policy>,
    #[serde(default, alias = "node_type_usage_reports", deserialize_with = "long_list")]
    pub node_type_usage_reports: Option<Vec<NodeTypeReport>>,
    /// This and the next two are Armada's legacy shape, which node types override.
    #[serde(alias = "cluster_capacity")]
    pub cluster_capacity: Option<Resources>,
    #[serde(default, alias = "cluster_available_capacity", deserialize_with = "super::scalar::remainder")]
    pub cluster_available_capacity: Option<Resources>,
    #[serde(default, deserialize_with = "long_list")]
    pub queues: Option<Vec<QueueReport>>,
    /// Absent leaves the nodes as they were.
    #[serde(default, deserialize_with = "long_list")]
    #[schema(value_type = Option<Vec<Node>>)]
    pub nodes: Option<Vec<N>>,
    /// Who chooses nodes after a loss. A cluster starts with `plan`, and keeps what it was last told.
    #[serde(alias = "recovery_by")]
    pub recovery_by: Option<RecoveryBy>,
    /// Workloads that have no node. Only a report that does not list all nodes may leave this and `owners` as they were.
    #[serde(default, deserialize_with = "long_list")]
    pub pending: Option<Vec<Workload>>,
    #[serde(default, deserialize_with = "long_list")]
    pub owners: Option<Vec<Acceptance>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeTypeReport {
    pub capacity: Option<Resources>,
    #[serde(default, alias = "available_capacity", deserialize_with = "super::scalar::remainder")]
    pub available_capacity: Option<Resources>,
    #[serde(alias = "cordoned_usage")]
    pub cordoned_usage: Option<Resources>,
    #[serde(default, deserialize_with = "long_list")]
    pub queues: Option<Vec<QueueReport>>,
    /// Accepted and ignored, as are the two counts.
    #[serde(default, alias = "node_type", deserialize_with = "super::loose::value")]
    pub node_type: Option<serde_json::Value>,
    #[serde(default, alias = "total_nodes", deserialize_with = "super::loose::value")]
    pub total_nodes: Option<serde_json::Value>,
    #[serde(default, alias = "schedulable_nodes", deserialize_with = "super::loose::value")]
    pub schedulable_nodes: Option<serde_json::Value>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueReport {
    #[serde(default, deserialize_with = "unless_empty")]
    #[schema(value_type = Option<Text>)]
    pub name: Option<Name>,
    pub resources: Option<Resources>,
    #[serde(alias = "resources_used")]
    pub resources_used: Option<Resources>,
    #[serde(default, alias = "count_of_pods_by_phase", deserialize_with = "pod_counts")]
    pub count_of_pods_by_phase: Option<BTreeMap<String, i64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReportReply {
    pub cluster: Name,
    pub pool: Name,
    pub revision: u64,
    /// Under `recoveryBy: scheduler` it is left out, unless it is plainly false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redundant: Option<bool>,
    pub warnings: Vec<String>,
}

/// Protobuf's JSON may quote its integers.
fn pod_counts<'de, D: Deserializer<'de>>(input: D) -> Result<Option<BTreeMap<String, i64>>, D::Error> {
    struct Count(u32);
    struct Counts(model::SortedMap<u32>);

    impl<'de> Deserialize<'de> for Count {
        fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            let count = match super::Loose::<true>::deserialize(input)?.0 {
                serde_json::Value::String(text) => text.parse().ok(),
                other => other.as_u64().and_then(|count| count.try_into().ok()),
            };
            count
                .map(Self)
                .ok_or_else(|| de::Error::custom("a count of pods must be a whole number from 0 to 4294967295"))
        }
    }

    impl<'de> Deserialize<'de> for Counts {
        fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            read_map::<_, Text, _, _>(input, limits::POD_PHASES, |count: Count| count.0).map(Self)
        }
    }
    let counts = Option::<Counts>::deserialize(input)?;
    Ok(counts.map(|counts| counts.0.iter().map(|(phase, count)| (phase.to_string(), i64::from(*count))).collect()))
}

impl<N: Into<CheckedNode>> ReportOf<N> {
    /// `defaults` fills in the policy that a new cluster gets.
    pub fn into_model(mut self, defaults: &model::Policy) -> Result<Report, Invalid> {
        let totals = self.take_totals()?.map(Arc::new);
        let nodes = self.nodes.map(|nodes| each("nodes", nodes, |node| node.into().0)).transpose()?;
        if let Some((index, name)) = first_repeat(nodes.iter().flatten().map(|listed| &listed.node.name)) {
            return Err(Invalid::new(format!("nodes[{index}].name"), format!("node {name:?} is listed twice")));
        }
        let waiting = |line: Workload| Ok(Arc::new(line.into_model()?.into_new(&DEFAULT)));
        let pending = self.pending.map(|pending| each("pending", pending, waiting)).transpose()?;
        if let Some((index, name)) = first_repeat(pending.iter().flatten().map(|workload| &workload.name)) {
            return Err(Invalid::new(format!("pending[{index}].name"), format!("workload {name:?} is listed twice")));
        }
        if let Some((index, name)) = first_repeat(self.owners.iter().flatten().map(|owner| &owner.name.0)) {
            return Err(Invalid::new(format!("owners[{index}].name"), format!("owner {name:?} is listed twice")));
        }
        // Go writes a time that was never set as the year 1.
        let time = self.report_time.filter(|time| time.0.timestamp() > -62_135_596_800);
        Ok(Report {
            cluster: self.cluster_id.0,
            pool: self.pool.map_or(DEFAULT, Into::into),
            time: time.map(|time| time.0.timestamp_micros()),
            partial: self.partial.unwrap_or(false),
            nodes,
            totals,
            recovery_by: self.recovery_by.map(Into::into),
            pending,
            min_available: self.owners.map(|all| all.into_iter().map(|it| (it.name.0, it.min_available)).collect()),
            policy: self.policy.unwrap_or_default().into_model(defaults).map_err(|fault| fault.within("policy"))?,
        })
    }

    /// Node types if there are any, or else the legacy fields if any is given.
    fn take_totals(&mut self) -> Result<Option<ReportedTotals>, Invalid> {
        let mut parts = self.node_type_usage_reports.take().unwrap_or_default();
        let field = if parts.is_empty() { "queues" } else { "nodeTypeUsageReports" };
        if parts.is_empty() {
            let (capacity, available_capacity) = (self.cluster_capacity.take(), self.cluster_available_capacity.take());
            let queues = self.queues.take().filter(|queues| !queues.is_empty());
            if queues.is_none() && capacity.iter().chain(&available_capacity).all(|amounts| amounts.0.is_empty()) {
                return Ok(None);
            }
            let (cordoned_usage, node_type, total_nodes, schedulable_nodes) = Default::default();
            parts.push(NodeTypeReport {
                capacity,
                available_capacity,
                cordoned_usage,
                queues,
                node_type,
                total_nodes,
                schedulable_nodes,
            });
        }
        let (mut totals, mut queues) = (ReportedTotals::default(), BTreeMap::<_, QueueUsage>::new());
        let mut all = QueueUsage::default();
        for part in parts {
            totals.capacity.add(&part.capacity.unwrap_or_default().0);
            totals.available.add(&part.available_capacity.unwrap_or_default().0);
            totals.available.add(&part.cordoned_usage.unwrap_or_default().0);
            let names = totals.capacity.len().max(totals.available.len());
            check_breadth(field, names, limits::RESOURCE_NAMES, "resources")?;
            for queue in part.queues.into_iter().flatten() {
                let usage = QueueUsage {
                    running: queue.resources.unwrap_or_default().0,
                    used: queue.resources_used.unwrap_or_default().0,
                    pods_by_phase: queue.count_of_pods_by_phase.into_iter().flatten().collect(),
                    ..QueueUsage::default()
                };
                all.add_times(&usage, 1);
                queues.entry(queue.name.map_or(DEFAULT, Into::into)).or_default().add_times(&usage, 1);
                check_breadth(field, all.running.len().max(all.used.len()), limits::RESOURCE_NAMES, "resources")?;
                check_breadth(field, all.pods_by_phase.len(), limits::POD_PHASES, "pod phases")?;
                check_breadth(field, queues.len(), limits::QUEUES_PER_CLUSTER, "queues")?;
            }
        }
        Ok(Some(ReportedTotals { queues: queues.into_iter().collect(), ..totals }))
    }
}

fn check_breadth(field: &str, count: usize, most: usize, what: &str) -> Result<(), Invalid> {
    if count > most { Err(Invalid::new(field, format!("more than {most} distinct {what}"))) } else { Ok(()) }
}

impl From<Snapshot> for UsageReport {
    fn from(mut snapshot: Snapshot) -> Self {
        snapshot.nodes.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        snapshot.workloads.sort_unstable_by(|a, b| (&a.node, &a.workload.name).cmp(&(&b.node, &b.workload.name)));
        let mut by_node = snapshot.workloads.chunk_by(|a, b| a.node == b.node).peekable();
        let nodes = snapshot.nodes.iter().map(|node| {
            let residents = by_node.next_if(|residents| residents[0].node == node.name).unwrap_or_default();
            Node::of(node, residents.iter().map(|placed| Workload { node: None, ..placed.into() }).collect())
        });
        let totals = snapshot.totals.as_deref();
        let queues = totals.into_iter().flat_map(|totals| totals.queues.iter()).map(|(name, usage)| QueueReport {
            name: Some(name.into()),
            resources: Some(Resources(usage.running.clone())),
            resources_used: Some(Resources(usage.used.clone())),
            count_of_pods_by_phase: Some(
                usage.pods_by_phase.iter().map(|(phase, pods)| (phase.to_string(), *pods)).collect(),
            ),
        });
        let model::Outlook { recovery_by, pending, min_available } = &*snapshot.outlook;
        Self {
            recovery_by: (*recovery_by != Default::default()).then(|| (*recovery_by).into()),
            pending: non_empty(pending.iter().map(|workload| Workload::from(&**workload))),
            owners: non_empty(
                min_available.iter().map(|(name, it)| Acceptance { name: name.into(), min_available: *it }),
            ),
            cluster_id: (&snapshot.cluster).into(),
            pool: Some((&snapshot.pool).into()),
            revision: Some(snapshot.revision),
            policy: Some((&snapshot.policy).into()),
            cluster_capacity: totals.map(|totals| Resources(totals.capacity.clone())),
            cluster_available_capacity: totals.map(|totals| Resources(totals.available.clone())),
            queues: non_empty(queues),
            nodes: Some(nodes.collect()),
            ..Self::default()
        }
    }
}
