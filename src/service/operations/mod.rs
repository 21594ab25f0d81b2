//! Everything that can be asked of the service, by name. What an operation hands to the keeper may run more than once.

mod changes;
mod clusters;
mod placements;
mod pools;
mod questions;
mod verdicts;

pub use changes::{Wait, Watched};
pub use clusters::NodeChange;

use super::{Error, Scope, new_id};
use crate::{
    model::{DEFAULT, Name, Time},
    pool::{self, Context, Idempotency, Pool, Sight},
    wire,
};

/// A page from each pool, for [`wire::Paging::merge`].
type Pages<T> = Result<Vec<wire::Page<T>>, Error>;

/// Where a request that gives `cluster`, `pool`, both or neither goes.
pub struct Target {
    cluster: Option<Name>,
    pool: Option<Name>,
}

impl Target {
    pub fn new(cluster: &Option<wire::Name>, pool: &Option<wire::Name>) -> Self {
        Self { cluster: cluster.clone().map(Into::into), pool: pool.clone().map(Into::into) }
    }

    fn scope(&self, sight: &Sight) -> Result<Scope, pool::Error> {
        self.cluster.iter().try_for_each(|cluster| sight.require_cluster(cluster))?;
        Ok(self.cluster.clone().map_or_else(|| Scope::Pool(self.pool.clone().unwrap_or(DEFAULT)), Scope::Cluster))
    }

    fn check(&self, found: &Pool) -> Result<(), pool::Error> {
        match (&self.cluster, &self.pool) {
            (Some(cluster), Some(pool)) if pool != found.name() => {
                found.cluster(cluster)?;
                Err(pool::Error::PoolMismatch { cluster: cluster.clone(), pool: found.name().clone() })
            }
            _ => Ok(()),
        }
    }
}

fn context(pool: &Pool, now: Time, sight: &Sight, idempotency: &Option<Idempotency>) -> Context {
    Context { idempotency: idempotency.clone(), sight: sight.clone(), ..Context::new(now, new_id(pool)) }
}
