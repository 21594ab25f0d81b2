//! Claims on warm servers.

use std::collections::BTreeMap;

use super::scalar::wire_enum;
use crate::model::{self, limits};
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
    pub selectors: Option<Vec<ClaimSelector>>,
    /// Seats to take, by counter, from a server that has that many free.
    pub take: Option<Seats>,
    /// A JSON object, which the server's workload shows.
    #[serde(default, deserialize_with = "super::loose::value")]
    #[schema(value_type = Option<Object>)]
    pub metadata: Option<serde_json::Value>,
}

wire_enum!(ServerState for pool::Wanted { Ready = "Ready", Allocated = "Allocated" });

/// Picks servers by their labels and their state.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimSelector {
    pub match_labels: Option<Labels>,
    #[serde(default, deserialize_with = "short_list")]
    pub match_expressions: Option<Vec<super::Expression>>,
    /// The default is `Ready`.
    pub state: Option<ServerState>,
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Seats(pub BTreeMap<String, u32>);

impl<'de> Deserialize<'de> for Seats {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let seats = super::scalar::read_map::<_, Name, _, _>(input, limits::COUNTERS, |seats: u32| seats)?;
        Ok(Self(seats.iter().map(|(name, seats)| (name.to_string(), *seats)).collect()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ServerCounts {
    pub revision: u64,
    pub total: usize,
    /// `Ready` can be claimed whole, and `Allocated` is claimed or in use. `Pending` has not been reported yet, and
    /// `Deleting` is on its way out. Other states are as reported.
    pub states: BTreeMap<String, usize>,
    pub counters: BTreeMap<String, SeatCounts>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SeatCounts {
    pub count: u64,
    pub capacity: u64,
}

impl ServerCounts {
    pub fn of(counts: pool::ServerCounts, revision: u64) -> Self {
        let mut states = BTreeMap::from([("Ready".into(), 0), ("Allocated".into(), 0)]);
        states.extend(counts.by_state.iter().map(|(state, count)| (state.to_string(), *count)));
        let counters = counts
            .counters
            .into_iter()
            .map(|(name, (count, capacity))| (name.to_string(), SeatCounts { count, capacity }));
        Self { revision, total: states.values().sum(), states, counters: counters.collect() }
    }
}

pub(super) fn metadata(claims: &[model::Claim]) -> Option<serde_json::Value> {
    let entries = claims.iter().flat_map(|claim| claim.metadata.iter());
    let merged: serde_json::Map<_, _> =
        entries.map(|(key, json)| (key.to_string(), serde_json::from_str(json).unwrap_or_default())).collect();
    (!merged.is_empty()).then(|| merged.into())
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
            self.selectors.filter(|selectors| !selectors.is_empty()).unwrap_or_else(|| vec![ClaimSelector::default()]);
        let take = self.take.unwrap_or_default().0;
        if let Some((name, _)) = take.iter().find(|(_, seats)| **seats == 0) {
            return Err(Invalid::new(format!("take.{name}"), "take at least one seat"));
        }
        let metadata = match self.metadata {
            Some(json) if json.to_string().len() > limits::METADATA_BYTES => {
                return Err(Invalid::new("metadata", format!("longer than {} bytes", limits::METADATA_BYTES)));
            }
            Some(serde_json::Value::Object(entries)) => {
                entries.into_iter().map(|(key, it)| (key, it.to_string().into())).collect()
            }
            None | Some(serde_json::Value::Null) => Default::default(),
            Some(_) => return Err(Invalid::new("metadata", "must be an object")),
        };
        let selector = |ClaimSelector { match_labels, match_expressions, state }| {
            Ok((Selector { match_labels, match_expressions }.into_model()?, state.unwrap_or(ServerState::Ready).into()))
        };
        Ok(pool::ClaimRequest {
            take: take.into_iter().collect(),
            metadata,
            cluster: self.cluster.map(Into::into),
            strategy: self.strategy.unwrap_or(Strategy::Packed).into(),
            ttl_seconds: self.ttl_seconds.unwrap_or(0),
            selectors: each("selectors", selectors, selector)?,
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
