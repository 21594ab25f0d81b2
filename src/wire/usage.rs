//! What queues have held over a period, to bill from.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Name, Resources, Timestamp};
use crate::pool::Statement;

/// Each end is the last moment up to the one that was asked for which totals are kept.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageStatement {
    pub pool: Name,
    pub from: Timestamp,
    pub to: Timestamp,
    /// Those that held anything, in name order. A parent's amounts include its children's.
    pub queues: Vec<QueueBill>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueBill {
    pub name: Name,
    pub parent: Option<Name>,
    pub resource_seconds: Resources,
}

impl UsageStatement {
    pub fn of(pool: Name, statement: Statement) -> Self {
        let bill = |(name, parent, held): (_, Option<_>, _)| QueueBill {
            name: Name(name),
            parent: parent.map(Name),
            resource_seconds: Resources(held),
        };
        Self {
            pool,
            from: Timestamp::at(statement.from),
            to: Timestamp::at(statement.to),
            queues: statement.queues.into_iter().map(bill).collect(),
        }
    }
}
