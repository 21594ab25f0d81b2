//! The JSON of the API: its shapes, their validation, and their conversion to and from the model.
//! Requests and replies can both be read and written, so that the server and the command line share them.

mod allocation;
mod assignments;
mod claim;
mod devices;
mod json;
mod listing;
mod loose;
mod node;
mod policy;
mod problem;
mod question;
mod redundancy;
mod remedy;
mod report;
mod rules;
mod scalar;
mod scheduling;
mod search;
mod slips;
mod summary;
mod trend;
mod usage;
mod verdict;
mod workload;

pub use allocation::{Allocation, AllocationReply, AllocationRequest, AllocationStatus};
pub use assignments::{Assignments, MoveRequest, MovesReply, MovesRequest, StateRequest};
pub use claim::{Claim, ClaimRequest, ClaimSelector, Seats, ServerCounts, ServerState};
pub use devices::Devices;
pub use json::{ReadError, read_report, read_strict, renew_budget};
pub use listing::{OwnerFilter, PageParams, Paging, Search, StatusFilter, WorkloadFilter};
pub use loose::Loose;
pub use node::{CheckedNode, Node, NodeLedger, NodeState};
pub use policy::{Policy, Strategy, WhenDegraded};
pub use problem::{Code, Problem, ReasonCount, reason_name};
pub use question::{
    AddedNodes, EvacuationRequest, Forecast, ForecastRequest, Move, Relocation, Removal, Tiered, WhatIfRequest,
};
pub use redundancy::{Owner, Redundancy};
pub use remedy::{
    Consolidation, ConsolidationRequest, Rebalance, RebalanceRequest, Remedy, Repair, RepairRequest, Tolerance,
    ToleranceQuestion, Waves, WavesRequest,
};
pub use report::{Acceptance, RecoveryBy, ReportOf, ReportReply, UsageReport};
pub use rules::{AntiAffinity, Expression, Operator, Selector, Taint, Term, Toleration, TolerationOperator};
pub use scalar::{Labels, Name, Quantity, Resources, Text, Timestamp};
pub use scheduling::{HostPort, Lifecycle, PeerTerm, PreemptionPolicy, Protocol, Scheduling, Spread, Volume};
pub use search::{Found, Match, SearchParams};
pub use slips::find_slip;
pub use summary::{
    Capacity, Cluster, HistoryPoint, Idle, Load, Page, Pool, Queue, QueueRequest, Revision, WithRevision, WithWarnings,
};
pub use trend::{Readings, Trend, TrendParams};
pub use usage::UsageStatement;
pub use verdict::{Standing, Verdict, name_a_few};
pub use workload::{OwnDomain, Recovery, ResizeRequest, Status, Workload, WorkloadRequest};

/// A value that is well formed but cannot stand.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {detail}")]
pub struct Invalid {
    /// A path such as `nodes[3].capacity.cpu`.
    pub field: String,
    pub detail: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { field: field.into(), detail: detail.into() }
    }

    fn within(self, parent: impl std::fmt::Display) -> Self {
        Self { field: format!("{parent}.{}", self.field), ..self }
    }
}

/// Converts each entry of the list `field`, and names the one at fault.
fn each<T, U>(field: &str, list: Vec<T>, mut convert: impl FnMut(T) -> Result<U, Invalid>) -> Result<Vec<U>, Invalid> {
    let mut converted = Vec::with_capacity(list.len());
    for (index, entry) in list.into_iter().enumerate() {
        converted.push(convert(entry).map_err(|fault| fault.within(format_args!("{field}[{index}]")))?);
    }
    Ok(converted)
}

/// For replies, which leave empty lists out.
pub fn non_empty<T>(entries: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(entries)).filter(|list| !list.is_empty())
}
