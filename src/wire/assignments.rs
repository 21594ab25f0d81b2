//! What a node is to do, and moves that a caller asks for.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{Invalid, Move, Name, NodeState, Resources, Workload, json::long_list, scalar::wire_enum};
use crate::{
    model::{Relocated, limits},
    pool,
};

wire_enum!(StopReason for pool::StopReason { Released = "released", Evicted = "evicted", Duplicate = "duplicate" });

/// The difference between what a node last reported and what it should run. Each list is in name order.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Assignments {
    pub revision: u64,
    pub start: Vec<Workload>,
    pub stop: Vec<Stop>,
    pub resize: Vec<Resize>,
    pub migrate: Vec<Migration>,
    /// Something waits for this node's next report, even if the lists are empty.
    pub report: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stop {
    pub workload: Name,
    pub reason: StopReason,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Resize {
    pub workload: Name,
    pub resources: Resources,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Migration {
    pub workload: Name,
    pub to: Name,
    /// Those that it takes there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub devices: Option<super::Devices>,
}

impl Assignments {
    pub fn of(todo: &pool::Assignments, revision: u64) -> Self {
        let start = todo.start.iter().map(|placed| {
            let workload = Workload::from(placed);
            Workload { resources: workload.resizing_to.clone().or(workload.resources), resizing_to: None, ..workload }
        });
        Self {
            revision,
            start: start.collect(),
            stop: todo
                .stop
                .iter()
                .map(|(name, reason)| Stop { workload: name.into(), reason: (*reason).into() })
                .collect(),
            resize: todo
                .resize
                .iter()
                .map(|(name, size)| Resize { workload: name.into(), resources: Resources(size.clone()) })
                .collect(),
            migrate: todo
                .migrate
                .iter()
                .map(|(name, (to, devices))| Migration {
                    workload: name.into(),
                    to: to.into(),
                    devices: super::Devices::unless_empty(devices),
                })
                .collect(),
            report: !todo.unheard.is_empty(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StateRequest {
    /// `offline` is your word that the node is fenced: nothing runs there.
    pub state: NodeState,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MovesRequest {
    /// In order. Each must fit once those before it are made.
    #[serde(default, deserialize_with = "long_list")]
    #[schema(required, nullable = false, min_items = 1)]
    pub moves: Option<Vec<MoveRequest>>,
    pub dry_run: Option<bool>,
    pub require_redundant: Option<bool>,
    /// The pool's revision that the moves were planned on.
    pub if_revision: Option<u64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MoveRequest {
    pub workload: Name,
    /// If it is given, the workload must still be there.
    pub from: Option<Name>,
    /// Without it, the service chooses.
    pub to: Option<Name>,
    /// A mirror's secondary afterwards. By default it keeps the one that it has, or swaps with it.
    pub failover_node: Option<Name>,
    /// Its size afterwards. Resources that are left out keep their values.
    pub resources: Option<Resources>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MovesReply {
    pub revision: u64,
    pub moves: Vec<Move>,
    pub warnings: Vec<String>,
}

impl MovesRequest {
    pub fn into_model(self) -> Result<pool::MoveRequest, Invalid> {
        let moves = self.moves.unwrap_or_default();
        if !(1..=limits::MOVES).contains(&moves.len()) {
            return Err(Invalid::new("moves", format!("give from 1 to {} moves", limits::MOVES)));
        }
        let moves = moves.into_iter().map(|it| {
            let [from, to, secondary] = [it.from, it.to, it.failover_node].map(|node| node.map(Into::into));
            pool::WantedMove {
                workload: it.workload.0,
                from,
                to,
                secondary,
                resources: it.resources.map(|size| size.0),
            }
        });
        let conditions = pool::Conditions {
            require_redundant: self.require_redundant.unwrap_or(false),
            if_revision: self.if_revision,
        };
        Ok(pool::MoveRequest { moves: moves.collect(), dry_run: self.dry_run.unwrap_or(false), conditions })
    }
}

impl MovesReply {
    pub fn of(answer: Relocated, revision: u64) -> Self {
        Self { revision, moves: Move::all(answer.moves), warnings: answer.warnings }
    }
}
