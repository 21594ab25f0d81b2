use crate::{engine::Refusal, model::Name, quantity::Amount};

/// Why a command or question was not carried out. Nothing has changed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no pool {0:?}; a pool begins with its first usage report or queue")]
    UnknownPool(Name),
    #[error("there is no cluster {0:?}; a cluster begins with its first usage report")]
    UnknownCluster(Name),
    #[error("there is no {kind} {name:?}")]
    Unknown { kind: &'static str, name: Name },
    #[error("{detail}")]
    Invalid { field: String, detail: String },
    #[error("this token {0}")]
    Forbidden(&'static str),
    /// The cluster is at one of its fixed limits.
    #[error("{0}")]
    Full(String),
    #[error("cluster {cluster:?} belongs to pool {pool:?}; delete it there before it joins another")]
    PoolMismatch { cluster: Name, pool: Name },
    #[error("{subject} has already sent a report with a later reportTime")]
    StaleReport { subject: String },
    #[error("cluster {cluster:?} last reported {seconds} s ago, and takes nothing until it reports again")]
    StaleCluster { cluster: Name, seconds: i64 },
    #[error("{0} has no nodes; placements need a usage report with `nodes`")]
    NoNodes(String),
    #[error("cluster {cluster:?} already has a workload named {workload:?}")]
    NameTaken { cluster: Name, workload: Name },
    #[error("{0}")]
    Refused(Box<Refusal>),
    #[error("{0}")]
    QuotaExceeded(Box<Quota>),
    #[error("{} of the workloads, first {:?}, would have nowhere to go; set `partial` to move the rest", .stranded.len(), .stranded[0])]
    Stranded { stranded: Vec<Name>, proven: bool },
    #[error("the cluster would not be redundant afterwards, and `requireRedundant` is set")]
    NotRedundant,
    #[error("the pool is at revision {0}, and not at the one that `ifRevision` gives")]
    RevisionChanged(u64),
    #[error("workload {workload:?} is on {node:?} now")]
    Moved { workload: Name, node: Name },
    #[error("node {0:?} still holds a workload, a copy of one or a secondary; evacuate it first")]
    NodeInUse(Name),
    #[error("{0}")]
    LineFull(String),
    #[error("no server that matches can be claimed")]
    NoneReady,
    #[error("this Idempotency-Key was used with another body")]
    IdempotencyMismatch,
    #[error("{0}, which this Idempotency-Key made, has ended; use a new key")]
    Ended(Name),
    #[error("queue {queue:?} is the parent of {child:?}; move or delete its children first")]
    HasChildren { queue: Name, child: Name },
    /// Stored effects contradict each other.
    #[error("{0}")]
    Inconsistent(String),
}

#[derive(Clone, Debug)]
pub struct Quota {
    pub queue: Name,
    /// That queue, or the descendant that the request names.
    pub asked_by: Name,
    pub resource: Name,
    /// `None` for a caller who may not know them.
    pub max_and_allocated: Option<(Amount, Amount)>,
    pub requested: Amount,
    /// It would be turned down even if nothing ran.
    pub is_never: bool,
}

impl std::fmt::Display for Quota {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { queue, resource, requested, .. } = self;
        match self.max_and_allocated {
            Some((max, allocated)) => write!(
                out,
                "queue {queue:?} is limited to {max} of {resource}: it holds {allocated}, and {requested} more is asked for"
            ),
            None => write!(
                out,
                "the quota of queue {queue:?}, or of one above it, has less than {requested} of {resource} left"
            ),
        }
    }
}

impl Error {
    pub fn invalid(field: impl Into<String>, detail: impl Into<String>) -> Self {
        Self::Invalid { field: field.into(), detail: detail.into() }
    }

    pub fn unknown(kind: &'static str, name: &str) -> Self {
        Self::Unknown { kind, name: name.into() }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

impl From<crate::engine::UnknownNode> for Error {
    fn from(error: crate::engine::UnknownNode) -> Self {
        Self::Inconsistent(error.to_string())
    }
}
