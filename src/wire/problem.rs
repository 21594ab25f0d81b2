//! RFC 9457 problem documents. The statuses and codes of the pool's errors are chosen here, because the command
//! line gives the same answers without a server.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{Invalid, Name, ReadError, scalar::wire_enum};
use crate::{
    engine::{Reason, Refusal, about},
    pool::Error,
};

macro_rules! codes {
    ($($code:ident = $status:literal $text:literal,)+) => {
        wire_enum!(Code { $($code = $text),+ });

        impl Code {
            pub fn status(self) -> u16 {
                match self { $(Self::$code => $status),+ }
            }
        }
    };
}

codes! {
    BadJson = 400 "bad_json",
    BadRequest = 400 "bad_request",
    Unauthorized = 401 "unauthorized",
    Forbidden = 403 "forbidden",
    ForeignHost = 403 "foreign_host",
    ForeignOrigin = 403 "foreign_origin",
    NotFound = 404 "not_found",
    MethodNotAllowed = 405 "method_not_allowed",
    Timeout = 408 "timeout",
    Refused = 409 "refused",
    QuotaExceeded = 409 "quota_exceeded",
    NameTaken = 409 "name_taken",
    StaleCluster = 409 "stale_cluster",
    NoNodes = 409 "no_nodes",
    NoneReady = 409 "none_ready",
    AllocationEnded = 409 "allocation_ended",
    StaleReport = 409 "stale_report",
    PoolMismatch = 409 "pool_mismatch",
    QueueHasChildren = 409 "queue_has_children",
    NodeInUse = 409 "node_in_use",
    RevisionChanged = 409 "revision_changed",
    TooLarge = 413 "too_large",
    UnsupportedEncoding = 415 "unsupported_encoding",
    Invalid = 422 "invalid",
    IdempotencyMismatch = 422 "idempotency_mismatch",
    HeadersTooLarge = 431 "headers_too_large",
    Internal = 500 "internal",
    Damaged = 500 "damaged",
    Unavailable = 503 "unavailable",
    Overloaded = 503 "overloaded",
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error, derive_more::Deref)]
#[serde(transparent)]
#[deref(forward)]
#[error("{}", .0.detail)]
pub struct Problem(Box<ProblemDetails>);

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ProblemDetails {
    pub status: u16,
    /// Stable, for programs. A later release may add codes.
    #[schema(value_type = Code)]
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
    /// For `refused`, and for people: what stops the nodes that could ever take it.
    pub limit: Option<String>,
    /// For an allocation: it would be turned down even if nothing ran, so it is no use to wait or to try again.
    pub never: Option<bool>,
    /// For a refusal that moves or more nodes might mend: the route that works them out.
    pub remedy: Option<String>,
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
    /// For people: what those nodes do, such as "are not ready".
    #[serde(default)]
    pub detail: String,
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

impl Problem {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        let (status, code, detail) = (code.status(), code.as_str().into(), detail.into());
        Self(Box::new(ProblemDetails { status, code, detail, ..ProblemDetails::default() }))
    }

    pub(super) fn reason_counts(&self) -> Vec<ReasonCount> {
        let (resource, queue, detail) = (self.resource.clone(), self.queue.clone(), self.detail.clone());
        self.reasons.clone().unwrap_or(vec![ReasonCount { reason: "quota".into(), resource, queue, nodes: 0, detail }])
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        if invalid.field.is_empty() {
            return Self::new(Code::Invalid, invalid.detail);
        }
        let mut problem = Self::new(Code::Invalid, invalid.to_string());
        problem.0.field = Some(invalid.field);
        problem
    }
}

impl From<ReadError> for Problem {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Malformed(detail) => Self::new(Code::BadJson, detail),
            ReadError::Invalid(invalid) => invalid.into(),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        if let Error::Invalid { field, detail } = error {
            return Invalid::new(field, detail).into();
        }
        let mut problem = Self::new(Code::of(&error), error.to_string());
        let details = &mut problem.0;
        match error {
            Error::Refused(refusal) => {
                (details.proven, details.reasons) = (Some(refusal.proven), Some(reasons(&refusal)));
                (details.never, details.limit) = (Some(refusal.is_never), refusal.limit());
                details.remedy = Some("POST /v1/clusters/{cluster}/repairs with these `workloads`".into());
                details.workload = Some(Name(refusal.workload));
            }
            Error::Stranded { stranded, proven } => {
                (details.proven, details.stranded) = (Some(proven), Some(stranded.into_iter().map(Name).collect()));
            }
            Error::QuotaExceeded(quota) => {
                details.never = Some(quota.is_never);
                (details.queue, details.resource) = (Some(Name(quota.queue)), Some(Name(quota.resource)))
            }
            Error::NameTaken { workload, .. } => details.workload = Some(Name(workload)),
            _ => {}
        }
        problem
    }
}

impl Code {
    pub fn of(error: &Error) -> Self {
        match error {
            Error::Invalid { .. } | Error::Full(_) => Self::Invalid,
            Error::UnknownPool(_) | Error::UnknownCluster(_) | Error::Unknown { .. } => Self::NotFound,
            Error::Forbidden(_) => Self::Forbidden,
            Error::PoolMismatch { .. } => Self::PoolMismatch,
            Error::StaleReport { .. } => Self::StaleReport,
            Error::StaleCluster { .. } => Self::StaleCluster,
            Error::NoNodes(_) => Self::NoNodes,
            Error::NameTaken { .. } => Self::NameTaken,
            Error::Refused(_) | Error::Stranded { .. } | Error::NotRedundant | Error::Moved { .. } => Self::Refused,
            Error::NodeInUse(_) => Self::NodeInUse,
            Error::RevisionChanged(_) => Self::RevisionChanged,
            Error::QuotaExceeded(_) | Error::LineFull(_) => Self::QuotaExceeded,
            Error::NoneReady => Self::NoneReady,
            Error::Ended(_) => Self::AllocationEnded,
            Error::HasChildren { .. } => Self::QueueHasChildren,
            Error::IdempotencyMismatch => Self::IdempotencyMismatch,
            Error::Inconsistent(_) => Self::Internal,
        }
    }
}

pub fn reason_name(reason: &Reason) -> &'static str {
    match reason {
        Reason::Rule(rule) => about(*rule).name,
        Reason::Insufficient(_) => "insufficient",
        Reason::Degraded => "degraded",
        Reason::Failover => "failover",
        Reason::Unexamined => "unexamined",
    }
}

fn reasons(refusal: &Refusal) -> Vec<ReasonCount> {
    let count = |(reason, nodes): (&Reason, &usize)| {
        let resource = if let Reason::Insufficient(resource) = reason { Some(resource.into()) } else { None };
        let detail = refusal.describe(reason, *nodes);
        ReasonCount { reason: reason_name(reason).into(), resource, queue: None, nodes: *nodes, detail }
    };
    refusal.reasons.iter().map(count).collect()
}
