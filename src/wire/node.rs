//! A node as it is reported, and its ledger.

use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Deserializer, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{
    Invalid, Labels, Name, Resources, Taint, Text, Workload, each,
    json::{share_description, short_list, workload_list},
    non_empty,
    scalar::wire_enum,
};
use crate::{
    model::{self, DEFAULT, LeftOut, ReportedNode, ReportedWorkload},
    pool::{self, ClusterState, Sight},
};

wire_enum!(NodeState for model::NodeState { Ready = "ready", Cordoned = "cordoned", Offline = "offline" });

pub type Node = NodeOf<Workload>;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(bound(deserialize = "W: Deserialize<'de>"), expecting = "struct Node")]
#[schema(as = Node, bound = "")]
pub struct NodeOf<W> {
    pub name: Name,
    pub labels: Option<Labels>,
    #[serde(default, deserialize_with = "short_list")]
    pub taints: Option<Vec<Taint>>,
    /// Workloads fail over only inside their node's group.
    pub group: Option<Name>,
    pub state: Option<NodeState>,
    /// An entry without it amends a known node, which keeps all that the entry leaves out.
    pub capacity: Option<Resources>,
    /// Used by things that are not listed as workloads.
    pub baseline: Option<Resources>,
    /// `[]` says that nothing runs here. Absent says that the executor does not track workloads.
    #[serde(default, deserialize_with = "workload_list")]
    #[schema(value_type = Option<Vec<Workload>>)]
    pub workloads: Option<Vec<W>>,
}

/// This and the next are converted as soon as they are read, since the model holds them in a fraction of the memory.
#[derive(Deserialize)]
#[serde(from = "NodeOf<CheckedWorkload>")]
pub struct CheckedNode(pub(super) Result<ReportedNode, Invalid>);

pub struct CheckedWorkload(Result<ReportedWorkload, Invalid>);

impl<W: Into<CheckedWorkload>> From<NodeOf<W>> for CheckedNode {
    fn from(node: NodeOf<W>) -> Self {
        Self(node.into_model())
    }
}

impl From<Workload> for CheckedWorkload {
    fn from(workload: Workload) -> Self {
        Self(workload.into_model())
    }
}

impl<'de> Deserialize<'de> for CheckedWorkload {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // In place, because moving one costs as much as reading a field.
        match Workload::deserialize(input) {
            Ok(ref mut workload) => Ok(Self(workload.take_line(share_description))),
            Err(error) => Err(error),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeLedger {
    pub name: Name,
    pub state: NodeState,
    /// Whether it was cordoned through the API, which outlasts reports.
    pub cordoned: bool,
    pub group: Name,
    /// The value of the failure domain's label, or the node's own name.
    pub domain: Text,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub capacity: Resources,
    /// Capacity times overcommit.
    pub limit: Resources,
    pub baseline: Resources,
    pub workload_count: usize,
    pub uncovered_count: usize,
    pub workload_total: Resources,
    /// Baseline, workloads and the replicas held for mirrors.
    pub used: Resources,
    /// Capacity less `used`, never negative.
    pub free: Resources,
    /// The most that one domain's loss sends here, plus the room kept for displaced workloads.
    pub failover_reserve: Resources,
    /// When a report last listed it.
    pub reported_at: super::Timestamp,
    /// No report has listed it for too long, so it takes nothing. What runs there stays charged.
    pub silent: bool,
    /// For each resource that comes in devices, what each device holds.
    pub devices: std::collections::BTreeMap<String, Vec<super::Quantity>>,
    /// It holds more than its limit, in sum or on a device.
    pub overcommitted: bool,
}

impl<W: Into<CheckedWorkload>> NodeOf<W> {
    pub(super) fn into_model(self) -> Result<ReportedNode, Invalid> {
        let workloads = self.workloads.map(|list| each("workloads", list, |line| line.into().0)).transpose()?;
        if let Some((index, name)) = first_repeat(workloads.iter().flatten().map(|workload| &workload.name)) {
            let detail = format!("{name:?} is listed twice on this node");
            return Err(Invalid::new(format!("workloads[{index}].name"), detail));
        }
        let left_out = self.capacity.is_none().then(|| LeftOut {
            labels: self.labels.is_none(),
            taints: self.taints.is_none(),
            group: self.group.is_none(),
            state: self.state.is_none(),
            baseline: self.baseline.is_none(),
        });
        let node = model::Node {
            labels: self.labels.unwrap_or_default().0,
            taints: self.taints.into_iter().flatten().map(Into::into).collect(),
            group: self.group.map_or(DEFAULT, Into::into),
            state: self.state.map(Into::into).unwrap_or_default(),
            baseline: self.baseline.unwrap_or_default().0,
            ..model::Node::new(self.name.0, self.capacity.unwrap_or_default().0)
        };
        Ok(ReportedNode { node: Arc::new(node), workloads, left_out })
    }
}

impl Node {
    pub(super) fn of(node: &model::Node, workloads: Vec<Workload>) -> Self {
        // A baseline takes whole devices from the last, which is not where these copies are.
        let mut baseline = node.baseline.clone();
        node.on_devices
            .iter()
            .for_each(|it| baseline.add_amount(&it.resource, crate::quantity::Amount::from_milli((-it.share).into())));
        Self {
            name: (&node.name).into(),
            labels: Labels::unless_empty(&node.labels),
            taints: non_empty(node.taints.iter().map(Into::into)),
            group: Some((&node.group).into()),
            state: Some(node.state.into()),
            capacity: Some(Resources(node.capacity.clone())),
            baseline: (!baseline.is_empty()).then_some(Resources(baseline)),
            workloads: Some(workloads),
        }
    }
}

pub(super) fn first_repeat<'a>(names: impl Iterator<Item = &'a model::Name>) -> Option<(usize, &'a model::Name)> {
    let mut seen = HashSet::with_capacity_and_hasher(names.size_hint().0, Default::default());
    names.enumerate().find(|(_, name)| !seen.insert(*name))
}

impl NodeLedger {
    pub fn of(cluster: &ClusterState, name: &str, sight: &Sight) -> Result<Self, pool::Error> {
        let (ledger, free) = sight.ledger(cluster, name)?;
        let (node, record) = (&ledger.node, cluster.record(name)?);
        let devices = ledger
            .devices
            .iter()
            .map(|(name, held)| (name.to_string(), held.iter().copied().map(super::Quantity).collect()));
        Ok(Self {
            reported_at: super::Timestamp::at(cluster.node_reported_at(record)),
            silent: cluster.is_silent(record),
            devices: devices.collect(),
            overcommitted: ledger.is_overcommitted,
            name: (&node.name).into(),
            state: record.state().into(),
            cordoned: record.cordoned,
            group: (&node.group).into(),
            domain: Text(ledger.domain),
            labels: Labels(node.labels.clone()),
            taints: node.taints.iter().map(Into::into).collect(),
            capacity: Resources::total(node.capacity.clone()),
            limit: Resources(ledger.limit),
            baseline: Resources::total(model::Resources::sum([&node.baseline, &node.leaving])),
            workload_count: ledger.workload_count,
            uncovered_count: ledger.uncovered_count,
            workload_total: Resources(ledger.workload_total),
            free: Resources::total(free),
            used: Resources(ledger.used),
            failover_reserve: Resources(ledger.failover_reserve),
        })
    }
}
