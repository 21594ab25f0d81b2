use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Amounts, Numbered, Pairs, is_default, load_amounts, node::StoredEffect, scheduling::StoredScheduling,
    store_amounts, store_labels, stored_enum,
};
use crate::model::{
    AntiAffinity, Claim, Counter, Cover, Details, Expression, Gap, Move, Name, NodeTerms, Operator, Placed, Port,
    Recovery, Rules, Server, Shape, Status, Toleration, Workload,
};

stored_enum!(StoredRecovery for Recovery { Restart, Mirrored, None });
stored_enum!(StoredStatus for Status { Reserved, Running });
stored_enum!(StoredOperator for Operator { In, NotIn, Exists, DoesNotExist, Gt, Lt });
stored_enum!(StoredGap for Gap { NoEligibleNode, NoRoom, Unknown, Displaced });

pub type Expressions = Vec<(Name, StoredOperator, Vec<Name>)>;

pub fn store_expressions(expressions: &[Expression]) -> Expressions {
    expressions.iter().map(|each| (each.key.clone(), each.operator.into(), each.values.to_vec())).collect()
}

pub fn load_expressions(stored: Expressions) -> Vec<Expression> {
    let values = |values: Vec<Name>| values.into_iter().collect();
    stored.into_iter().map(|(key, it, all)| Expression { key, operator: it.into(), values: values(all) }).collect()
}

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
    node_affinity: Vec<Expressions>,
    #[serde(default, skip_serializing_if = "is_default")]
    tolerations: Vec<(Name, Option<Name>, Option<StoredEffect>)>,
    #[serde(default, skip_serializing_if = "is_default")]
    anti_affinity: Vec<(Name, Option<Name>)>,
    #[serde(default, skip_serializing_if = "is_default")]
    volumes: Vec<Vec<Expressions>>,
    #[serde(default, skip_serializing_if = "is_default")]
    scheduling: Option<StoredScheduling>,
    #[serde(default, skip_serializing_if = "is_default")]
    node_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    unmodelled: Vec<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    preemptible: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    priority: i32,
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
    #[serde(rename = "v", default, skip_serializing_if = "is_default")]
    devices: Numbered,
    #[serde(rename = "w", default, skip_serializing_if = "is_default")]
    failover_devices: Numbered,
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
    owner: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    used: Amounts,
    /// State, address, ports and whether it is being deleted.
    #[serde(skip_serializing_if = "is_default")]
    server: Option<(Name, Option<Name>, Vec<Name>, bool)>,
    /// Each with its count and capacity.
    #[serde(skip_serializing_if = "is_default")]
    counters: Vec<(Name, u32, u32)>,
    /// The oldest claim, and the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    claim: Option<StoredClaim>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    claims: Vec<StoredClaim>,
    #[serde(skip_serializing_if = "is_default")]
    annotations: Pairs,
    #[serde(skip_serializing_if = "is_default")]
    kept: bool,
    #[serde(skip_serializing_if = "is_default")]
    born: i64,
    #[serde(skip_serializing_if = "is_default")]
    evicted: bool,
    /// These three belong to the move.
    #[serde(skip_serializing_if = "is_default")]
    turn: (u64, u32),
    #[serde(skip_serializing_if = "is_default")]
    cold: bool,
    #[serde(skip_serializing_if = "is_default")]
    back: bool,
    /// The node, secondary and status that it had.
    #[serde(skip_serializing_if = "is_default")]
    moving: Option<(Option<Name>, Option<Name>, StoredStatus)>,
    #[serde(skip_serializing_if = "is_default")]
    resizing_to: Option<Amounts>,
    #[serde(skip_serializing_if = "is_default")]
    released: bool,
}

/// Id, expiry, whether a report has confirmed it, its seats that none has counted, and its metadata.
#[derive(Serialize, Deserialize)]
struct StoredClaim(Name, Option<i64>, bool, #[serde(default)] Vec<(Name, u32)>, #[serde(default)] Pairs);

impl From<&Shape> for StoredShape {
    fn from(shape: &Shape) -> Self {
        let Rules { node_selector, node_affinity, tolerations, volumes } = &shape.rules;
        let terms = |terms: &NodeTerms| terms.iter().map(|term| store_expressions(term)).collect();
        let toleration = |it: &Toleration| (it.key.clone(), it.value.clone(), it.effect.map(Into::into));
        Self {
            resources: store_amounts(&shape.resources),
            recovery: shape.recovery.into(),
            replicated: shape.replicated.clone(),
            node_selector: store_labels(node_selector),
            node_affinity: terms(node_affinity),
            volumes: volumes.iter().map(terms).collect(),
            scheduling: shape.scheduling.as_deref().map(Into::into),
            node_only: shape.node_only,
            preemptible: shape.preemptible,
            priority: shape.priority,
            unmodelled: shape.unmodelled.clone(),
            tolerations: tolerations.iter().map(toleration).collect(),
            anti_affinity: shape.anti_affinity.iter().map(|it| (it.key.clone(), it.topology_key.clone())).collect(),
        }
    }
}

impl From<StoredShape> for Shape {
    fn from(stored: StoredShape) -> Self {
        let terms = |terms: Vec<_>| terms.into_iter().map(load_expressions).collect();
        let effect = |effect: Option<StoredEffect>| effect.map(Into::into);
        let toleration = |(key, value, stored)| Toleration { key, value, effect: effect(stored) };
        let apart = |(key, topology_key)| AntiAffinity { key, topology_key };
        Self {
            resources: load_amounts(stored.resources),
            recovery: stored.recovery.into(),
            replicated: stored.replicated,
            rules: Rules {
                node_selector: stored.node_selector.into_iter().collect(),
                node_affinity: terms(stored.node_affinity),
                volumes: stored.volumes.into_iter().map(terms).collect(),
                tolerations: stored.tolerations.into_iter().map(toleration).collect(),
            },
            anti_affinity: stored.anti_affinity.into_iter().map(apart).collect(),
            scheduling: stored.scheduling.map(StoredScheduling::load),
            node_only: stored.node_only,
            preemptible: stored.preemptible,
            priority: stored.priority,
            unmodelled: stored.unmodelled,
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
            devices: placed.devices.all().into(),
            failover_devices: placed.failover_devices.all().into(),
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
        let [devices, failover_devices] = [self.devices, self.failover_devices].map(FromIterator::from_iter);
        Some(Placed {
            workload: Arc::new(workload),
            node: self.node,
            failover: self.failover,
            cover,
            devices,
            failover_devices,
        })
    }
}

impl From<&Details> for StoredDetails {
    fn from(details: &Details) -> Self {
        let Details {
            labels,
            owner,
            resources_used,
            server,
            claims,
            annotations,
            is_kept,
            born,
            moving,
            resizing_to,
            released,
            evicted,
        } = details.clone();
        let mut claims = claims.into_iter().map(|it| {
            let seats = it.unreported.iter().map(|(name, seats)| (name.clone(), *seats)).collect();
            StoredClaim(it.id, it.expires_at, it.confirmed, seats, store_labels(&it.metadata))
        });
        let counters = server.iter().flat_map(|server| server.counters.iter());
        let (turn, cold, back) = moving.as_ref().map(|it| (it.turn, it.is_cold, it.is_return)).unwrap_or_default();
        Self {
            counters: counters.map(|(name, it)| (name.clone(), it.count, it.capacity)).collect(),
            annotations: store_labels(&annotations),
            kept: is_kept,
            born,
            evicted,
            turn,
            cold,
            back,
            labels: store_labels(&labels),
            owner,
            used: store_amounts(&resources_used),
            server: server
                .map(|it| (it.state, it.address, it.ports.into_iter().map(|port| port.0).collect(), it.deleting)),
            claim: claims.next(),
            claims: claims.collect(),
            moving: moving.map(|it| (it.from, it.former_secondary, it.former_status.into())),
            resizing_to: resizing_to.as_ref().map(store_amounts),
            released,
        }
    }
}

impl From<StoredDetails> for Details {
    fn from(stored: StoredDetails) -> Self {
        let claims = stored.claim.into_iter().chain(stored.claims).map(
            |StoredClaim(id, expires_at, confirmed, seats, metadata)| Claim {
                id,
                expires_at,
                confirmed,
                unreported: seats.into_iter().collect(),
                metadata: metadata.into_iter().collect(),
            },
        );
        let counters = stored.counters.into_iter().map(|(name, count, capacity)| (name, Counter { count, capacity }));
        Self {
            annotations: stored.annotations.into_iter().collect(),
            is_kept: stored.kept,
            born: stored.born,
            evicted: stored.evicted,
            labels: stored.labels.into_iter().collect(),
            owner: stored.owner,
            resources_used: load_amounts(stored.used),
            server: stored.server.map(|(state, address, ports, deleting)| Server {
                state,
                address,
                ports: ports.into_iter().map(Port).collect(),
                deleting,
                counters: counters.collect(),
            }),
            claims: claims.collect(),
            moving: stored.moving.map(|(from, former_secondary, status)| Move {
                from,
                former_secondary,
                former_status: status.into(),
                turn: stored.turn,
                is_cold: stored.cold,
                is_return: stored.back,
            }),
            resizing_to: stored.resizing_to.map(load_amounts),
            released: stored.released,
        }
    }
}
