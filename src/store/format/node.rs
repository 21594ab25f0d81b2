use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Amounts, Numbered, Pairs, is_default, load_amounts, store_amounts, store_labels, stored_enum,
    workload::{StoredShape, StoredWorkload},
};
use crate::model::{Name, Node, NodeRecord, NodeState, Stray, Taint, TaintEffect};

stored_enum!(StoredState for NodeState { Ready, Cordoned, Offline });
stored_enum!(StoredEffect for TaintEffect { NoSchedule, PreferNoSchedule, NoExecute });

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredNode {
    pub name: Name,
    group: Name,
    state: StoredState,
    capacity: Amounts,
    #[serde(default, skip_serializing_if = "is_default")]
    baseline: Amounts,
    #[serde(default, skip_serializing_if = "is_default")]
    labels: Pairs,
    #[serde(default, skip_serializing_if = "is_default")]
    taints: Vec<(Name, Name, StoredEffect)>,
    #[serde(default, skip_serializing_if = "is_default")]
    cordoned: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    report_time: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    strays: Vec<(Name, Amounts)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    takeovers: Vec<(StoredShape, StoredWorkload)>,
    /// For the strays that have either: their devices, and whether they are leaving.
    #[serde(default, skip_serializing_if = "is_default")]
    copies: Vec<(Name, Numbered, bool)>,
    #[serde(default, skip_serializing_if = "is_default")]
    received_at: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    silent: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    fenced_at: Option<i64>,
    /// How the first release stored withdrawals.
    #[serde(default, skip_serializing)]
    pub dismissed: Vec<Name>,
}

impl From<&NodeRecord> for StoredNode {
    fn from(record: &NodeRecord) -> Self {
        let node = &record.reported;
        let takeovers = record.strays.iter().filter_map(|stray| stray.takeover.as_ref());
        let takeovers = takeovers.map(|it| (it.workload.shape.as_ref().into(), StoredWorkload::new(it, 0)));
        let copies = record.strays.iter().filter(|stray| stray.is_leaving || !stray.devices.is_empty());
        Self {
            copies: copies.map(|it| (it.name.clone(), it.devices.all().into(), it.is_leaving)).collect(),
            received_at: record.received_at,
            silent: record.is_silent,
            fenced_at: record.fenced_at,
            name: node.name.clone(),
            group: node.group.clone(),
            state: node.state.into(),
            capacity: store_amounts(&node.capacity),
            baseline: store_amounts(&node.baseline),
            labels: store_labels(&node.labels),
            taints: node.taints.iter().map(|it| (it.key.clone(), it.value.clone(), it.effect.into())).collect(),
            cordoned: record.cordoned,
            report_time: record.report_time,
            strays: record.strays.iter().map(|stray| (stray.name.clone(), store_amounts(&stray.resources))).collect(),
            takeovers: takeovers.collect(),
            dismissed: Vec::new(),
        }
    }
}

impl From<StoredNode> for NodeRecord {
    fn from(stored: StoredNode) -> Self {
        let loaded =
            stored.takeovers.into_iter().filter_map(|(shape, workload)| workload.load(&[Arc::new(shape.into())]));
        let mut takeovers: BTreeMap<_, _> = loaded.map(|placed| (placed.workload.name.clone(), placed)).collect();
        let taint = |(key, value, effect): (_, _, StoredEffect)| Taint { key, value, effect: effect.into() };
        let node = Node {
            group: stored.group,
            state: stored.state.into(),
            baseline: load_amounts(stored.baseline),
            labels: stored.labels.into_iter().collect(),
            taints: stored.taints.into_iter().map(taint).collect(),
            ..Node::new(stored.name, load_amounts(stored.capacity))
        };
        let mut copies = BTreeMap::from_iter(stored.copies.into_iter().map(|(name, on, leaves)| (name, (on, leaves))));
        let stray = |(name, size)| {
            let (devices, is_leaving) = copies.remove(&name).unwrap_or_default();
            let (takeover, devices) = (takeovers.remove(&name), devices.into_iter().collect());
            Stray { name, resources: load_amounts(size), takeover, devices, is_leaving }
        };
        Self {
            reported: Arc::new(node),
            cordoned: stored.cordoned,
            report_time: stored.report_time,
            strays: stored.strays.into_iter().map(stray).collect(),
            received_at: stored.received_at,
            is_silent: stored.silent,
            fenced_at: stored.fenced_at,
        }
    }
}
