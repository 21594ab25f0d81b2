//! RFC 9457 problem documents. The statuses and codes of the pool's errors are chosen here, because the command
//! line gives the same answers without a server.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{Invalid, Name, ReadError};
use crate::{
    engine::{Reason, Refusal},
    pool::Error,
};

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[serde(transparent)]
#[error("{}", .0.detail)]
pub struct Problem(Box<ProblemDetails>);

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ProblemDetails {
    pub status: u16,
    /// Stable, for programs.
    pub code: String,
    /// For people.
    pub detail: String,
    /// The part of the request that is at fault, such as `nodes[3].capacity.cpu`.
    pub field: Option<String>,
    /// For `refused` and `name_taken`.
    pub workload: Option<Name>,
    /// For `refused`: no arrangement of the request exists.
    pub proven: Option<bool>,
    /// For `refused`: each node counts once, under the first thing that stops it.
    pub reasons: Option<Vec<ReasonCount>>,
    /// For a refused evacuation.
    pub stranded: Option<Vec<Name>>,
    /// For `quota_exceeded`: the limiting queue and resource.
    pub queue: Option<Name>,
    pub resource: Option<Name>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReasonCount {
    /// `state`, `selector`, `taint`, `anti_affinity`, `insufficient`, `degraded`, `failover` or `unexamined`.
    /// A forecast that a quota ends gives `quota`, which counts no nodes.
    pub reason: String,
    pub resource: Option<Name>,
    pub queue: Option<Name>,
    pub nodes: usize,
}

impl utoipa::PartialSchema for Problem {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        ProblemDetails::schema()
    }
}

impl ToSchema for Problem {
    fn schemas(schemas: &mut Vec<(String, utoipa::openapi::RefOr<utoipa::openapi::Schema>)>) {
        ProblemDetails::schemas(schemas);
    }
}

impl std::ops::Deref for Problem {
    type Target = ProblemDetails;
    fn deref(&self) -> &ProblemDetails {
        &self.0
    }
}

impl Problem {
    pub fn new(status: u16, code: &str, detail: impl Into<String>) -> Self {
        Self(Box::new(ProblemDetails { status, code: code.into(), detail: detail.into(), ..ProblemDetails::default() }))
    }

    pub(super) fn reason_counts(&self) -> Vec<ReasonCount> {
        let quota = || {
            vec![ReasonCount {
                reason: "quota".into(),
                resource: self.resource.clone(),
                queue: self.queue.clone(),
                nodes: 0,
            }]
        };
        self.reasons.clone().unwrap_or_else(quota)
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        if invalid.field.is_empty() {
            return Self::new(422, "invalid", invalid.detail);
        }
        let mut problem = Self::new(422, "invalid", invalid.to_string());
        problem.0.field = Some(invalid.field);
        problem
    }
}

impl From<ReadError> for Problem {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Malformed(detail) => Self::new(400, "bad_json", detail),
            ReadError::Invalid(invalid) => invalid.into(),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        if let Error::Invalid { field, detail } = error {
            return Invalid::new(field, detail).into();
        }
        let (status, code) = status_and_code(&error);
        let mut problem = Self::new(status, code, error.to_string());
        let details = &mut problem.0;
        match error {
            Error::Refused(refusal) => {
                (details.proven, details.reasons) = (Some(refusal.proven), Some(reasons(&refusal)));
                details.workload = Some(Name(refusal.workload));
            }
            Error::Stranded { stranded, proven } => {
                (details.proven, details.stranded) = (Some(proven), Some(stranded.into_iter().map(Name).collect()));
            }
            Error::QuotaExceeded(quota) => {
                (details.queue, details.resource) = (Some(Name(quota.queue)), Some(Name(quota.resource)))
            }
            Error::NameTaken { workload, .. } => details.workload = Some(Name(workload)),
            _ => {}
        }
        problem
    }
}

pub fn status_and_code(error: &Error) -> (u16, &'static str) {
    match error {
        Error::Invalid { .. } => (422, "invalid"),
        Error::UnknownPool(_) | Error::UnknownCluster(_) | Error::Unknown { .. } => (404, "not_found"),
        Error::ForeignQueue(_) => (403, "forbidden"),
        Error::PoolMismatch { .. } => (409, "pool_mismatch"),
        Error::StaleReport { .. } => (409, "stale_report"),
        Error::StaleCluster { .. } => (409, "stale_cluster"),
        Error::NoNodes(_) => (409, "no_nodes"),
        Error::NameTaken { .. } => (409, "name_taken"),
        Error::Refused(_) | Error::Stranded { .. } => (409, "refused"),
        Error::QuotaExceeded(_) => (409, "quota_exceeded"),
        Error::NoneReady => (409, "none_ready"),
        Error::Ended(_) => (409, "allocation_ended"),
        Error::HasChildren { .. } => (409, "queue_has_children"),
        Error::IdempotencyMismatch => (422, "idempotency_mismatch"),
        Error::Inconsistent(_) => (500, "internal"),
    }
}

pub fn reason_name(reason: &Reason) -> &'static str {
    match reason {
        Reason::State => "state",
        Reason::Selector => "selector",
        Reason::Taint => "taint",
        Reason::AntiAffinity => "anti_affinity",
        Reason::Insufficient(_) => "insufficient",
        Reason::Degraded => "degraded",
        Reason::Failover => "failover",
        Reason::Unexamined => "unexamined",
    }
}

fn reasons(refusal: &Refusal) -> Vec<ReasonCount> {
    let count = |(reason, nodes): (&Reason, &usize)| {
        let resource = if let Reason::Insufficient(resource) = reason { Some(resource.into()) } else { None };
        ReasonCount { reason: reason_name(reason).into(), resource, queue: None, nodes: *nodes }
    };
    refusal.reasons.iter().map(count).collect()
}
