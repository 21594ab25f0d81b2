use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Amounts, Pairs, is_default, load_amounts, node::StoredEffect, store_amounts, store_labels, stored_enum};
use crate::model::{
    AntiAffinity, Claim, Cover, Details, Expression, Gap, Move, Name, Operator, Placed, Port, Recovery, Rules, Server,
    Shape, Status, Toleration, Workload,
};

stored_enum!(StoredRecovery for Recovery { Restart, Mirrored, None });
stored_enum!(StoredStatus for Status { Reserved, Running });
stored_enum!(StoredOperator for Operator { In, NotIn, Exists, DoesNotExist, Gt, Lt });
stored_enum!(StoredGap for Gap { NoEligibleNode, NoRoom, Unknown, Displaced });

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredShape {
    resources: Amounts,
    recovery: StoredRecovery,
    #[serde(default, skip_serializing_if = "is_default")]
    replicated: Option<Vec<Name>>,
    #[serde(default, skip_serializing_if = "is_default")]
    node_selector: Pairs,
    #[serde(default, skip_serializing_if = "is_default")]
    node_affinity: Vec<Vec<(Name, StoredOperator, Vec<Name>)>>,
    #[serde(default, skip_serializing_if = "is_default")]
    tolerations: Vec<(Name, Option<Name>, Option<StoredEffect>)>,
    #[serde(default, skip_serializing_if = "is_default")]
    anti_affinity: Vec<(Name, Option<Name>)>,
}

/// The keys are short because this is nearly all of what is stored.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredWorkload {
    #[serde(rename = "n")]
    name: Name,
    #[serde(rename = "q")]
    queue: Name,
    #[serde(rename = "s")]
    shape: usize,
    #[serde(rename = "on")]
    node: Name,
    #[serde(rename = "to", default, skip_serializing_if = "is_default")]
    failover: Option<Name>,
    #[serde(rename = "c", default, skip_serializing_if = "is_default")]
    cover: StoredCover,
    #[serde(rename = "r", default, skip_serializing_if = "is_default")]
    reserved: bool,
    #[serde(rename = "a", default, skip_serializing_if = "is_default")]
    allocation: Option<Name>,
    #[serde(rename = "x", default, skip_serializing_if = "is_default")]
    expires_at: Option<i64>,
    #[serde(rename = "d", default, skip_serializing_if = "Option::is_none")]
    details: Option<Box<StoredDetails>>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
enum StoredCover {
    #[default]
    Covered,
    Exempt,
    Uncovered(StoredGap),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(default)]
struct StoredDetails {
    #[serde(skip_serializing_if = "is_default")]
    labels: Pairs,
    #[serde(skip_serializing_if = "is_default")]
    used: Amounts,
    /// State, address, ports and whether it is being deleted.
    #[serde(skip_serializing_if = "is_default")]
    server: Option<(Name, Option<Name>, Vec<Name>, bool)>,
    /// Id, expiry and whether a report has confirmed it.
    #[serde(skip_serializing_if = "is_default")]
    claim: Option<(Name, Option<i64>, bool)>,
    /// The node, secondary and status that it had.
    #[serde(skip_serializing_if = "is_default")]
    moving: Option<(Option<Name>, Option<Name>, StoredStatus)>,
    #[serde(skip_serializing_if = "is_default")]
    resizing_to: Option<Amounts>,
    #[serde(skip_serializing_if = "is_default")]
    released: bool,
}

impl From<&Shape> for StoredShape {
    fn from(shape: &Shape) -> Self {
        let Rules { node_selector, node_affinity, tolerations } = &shape.rules;
        let expression = |each: &Expression| (each.key.clone(), each.operator.into(), each.values.to_vec());
        let toleration = |it: &Toleration| (it.key.clone(), it.value.clone(), it.effect.map(Into::into));
        Self {
            resources: store_amounts(&shape.resources),
            recovery: shape.recovery.into(),
            replicated: shape.replicated.clone(),
            node_selector: store_labels(node_selector),
            node_affinity: node_affinity.iter().map(|term| term.iter().map(expression).collect()).collect(),
            tolerations: tolerations.iter().map(toleration).collect(),
            anti_affinity: shape.anti_affinity.iter().map(|it| (it.key.clone(), it.topology_key.clone())).collect(),
        }
    }
}

impl From<StoredShape> for Shape {
    fn from(stored: StoredShape) -> Self {
        let expression = |(key, operator, values): (_, StoredOperator, Vec<_>)| Expression {
            key,
            operator: operator.into(),
            values: values.into_iter().collect(),
        };
        let term = |term: Vec<_>| term.into_iter().map(expression).collect();
        let effect = |effect: Option<StoredEffect>| effect.map(Into::into);
        let toleration = |(key, value, stored)| Toleration { key, value, effect: effect(stored) };
        let apart = |(key, topology_key)| AntiAffinity { key, topology_key };
        Self {
            resources: load_amounts(stored.resources),
            recovery: stored.recovery.into(),
            replicated: stored.replicated,
            rules: Rules {
                node_selector: stored.node_selector.into_iter().collect(),
                node_affinity: stored.node_affinity.into_iter().map(term).collect(),
                tolerations: stored.tolerations.into_iter().map(toleration).collect(),
            },
            anti_affinity: stored.anti_affinity.into_iter().map(apart).collect(),
            restart: None,
        }
    }
}

impl StoredWorkload {
    pub fn new(placed: &Placed, shape: usize) -> Self {
        let workload = &placed.workload;
        Self {
            name: workload.name.clone(),
            queue: workload.queue.clone(),
            shape,
            node: placed.node.clone(),
            failover: placed.failover.clone(),
            cover: match placed.cover {
                Cover::Covered => StoredCover::Covered,
                Cover::Exempt => StoredCover::Exempt,
                Cover::Uncovered(gap) => StoredCover::Uncovered(gap.into()),
            },
            reserved: workload.status == Status::Reserved,
            allocation: workload.allocation.clone(),
            expires_at: workload.expires_at,
            details: (!is_default(workload.details())).then(|| Box::new(workload.details().into())),
        }
    }

    /// `None` if its shape is not among these.
    pub fn load(self, shapes: &[Arc<Shape>]) -> Option<Placed> {
        let status = if self.reserved { Status::Reserved } else { Status::Running };
        let mut workload = Workload::new(self.name, shapes.get(self.shape)?.clone(), status);
        (workload.queue, workload.allocation, workload.expires_at) = (self.queue, self.allocation, self.expires_at);
        if let Some(details) = self.details {
            workload.set_details((*details).into());
        }
        let cover = match self.cover {
            StoredCover::Covered => Cover::Covered,
            StoredCover::Exempt => Cover::Exempt,
            StoredCover::Uncovered(gap) => Cover::Uncovered(gap.into()),
        };
        Some(Placed { workload: Arc::new(workload), node: self.node, failover: self.failover, cover })
    }
}

impl From<&Details> for StoredDetails {
    fn from(details: &Details) -> Self {
        let Details { labels, resources_used, server, claim, moving, resizing_to, released } = details.clone();
        Self {
            labels: store_labels(&labels),
            used: store_amounts(&resources_used),
            server: server
                .map(|it| (it.state, it.address, it.ports.into_iter().map(|port| port.0).collect(), it.deleting)),
            claim: claim.map(|it| (it.id, it.expires_at, it.confirmed)),
            moving: moving.map(|it| (it.from, it.former_secondary, it.former_status.into())),
            resizing_to: resizing_to.as_ref().map(store_amounts),
            released,
        }
    }
}

impl From<StoredDetails> for Details {
    fn from(stored: StoredDetails) -> Self {
        Self {
            labels: stored.labels.into_iter().collect(),
            resources_used: load_amounts(stored.used),
            server: stored.server.map(|(state, address, ports, deleting)| Server {
                state,
                address,
                ports: ports.into_iter().map(Port).collect(),
                deleting,
            }),
            claim: stored.claim.map(|(id, expires_at, confirmed)| Claim { id, expires_at, confirmed }),
            moving: stored.moving.map(|(from, former_secondary, status)| Move {
                from,
                former_secondary,
                former_status: status.into(),
            }),
            resizing_to: stored.resizing_to.map(load_amounts),
            released: stored.released,
        }
    }
}
