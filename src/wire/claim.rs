//! Claims on warm servers.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{Invalid, Labels, Name, Selector, Strategy, Text, each, json::short_list, workload::ports};
use crate::pool::{self, HeldClaim};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimRequest {
    pub cluster: Option<Name>,
    pub pool: Option<Name>,
    /// `packed` (the default) or `distributed`.
    pub strategy: Option<Strategy>,
    /// After this long, a report that still says Ready frees the claim. The default, 0, is never.
    pub ttl_seconds: Option<u32>,
    /// The first with a claimable server wins. None means any server.
    #[serde(default, deserialize_with = "short_list")]
    pub selectors: Option<Vec<Selector>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Claim {
    pub id: Name,
    pub revision: u64,
    pub cluster: Name,
    pub server: Name,
    pub queue: Name,
    pub node: Name,
    pub address: Option<Text>,
    pub ports: Vec<serde_json::Value>,
    pub labels: Labels,
}

impl ClaimRequest {
    pub fn into_model(self) -> Result<pool::ClaimRequest, Invalid> {
        if self.strategy == Some(Strategy::Balanced) {
            return Err(Invalid::new("strategy", "a claim is packed or distributed"));
        }
        let selectors =
            self.selectors.filter(|selectors| !selectors.is_empty()).unwrap_or_else(|| vec![Selector::default()]);
        Ok(pool::ClaimRequest {
            cluster: self.cluster.map(Into::into),
            strategy: self.strategy.unwrap_or(Strategy::Packed).into(),
            ttl_seconds: self.ttl_seconds.unwrap_or(0),
            selectors: each("selectors", selectors, Selector::into_model)?,
        })
    }
}

impl Claim {
    pub fn of(HeldClaim { id, claimed }: HeldClaim, revision: u64) -> Self {
        Self {
            id: Name(id),
            revision,
            cluster: Name(claimed.cluster),
            server: Name(claimed.server),
            queue: Name(claimed.queue),
            node: Name(claimed.node),
            address: claimed.address.map(Text),
            ports: ports(&claimed.ports),
            labels: Labels(claimed.labels),
        }
    }
}
