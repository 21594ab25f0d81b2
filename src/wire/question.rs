//! Forecasts, what-if questions and evacuations.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{
    Invalid, Labels, Name, Node, Problem, ReasonCount, Resources, Strategy, Taint, UsageReport, WorkloadRequest, each,
    json::{long_list, short_list},
};
use crate::{
    model::{self, DEFAULT, Relocated, Weight, limits},
    pool,
};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ForecastRequest {
    pub cluster: Option<Name>,
    pub pool: Option<Name>,
    pub queue: Option<Name>,
    pub strategy: Option<Strategy>,
    pub workload: WorkloadRequest,
    pub limit: Option<usize>,
    /// Counts raw room.
    pub ignore_failover: Option<bool>,
    pub include_snapshot: Option<bool>,
    pub tiered: Option<Tiered>,
}

/// A resource shrinks if either map names it. One that only one of them names takes that value for both.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Tiered {
    pub min: Option<Resources>,
    pub step: Option<Resources>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub revision: u64,
    /// From `revision`, this many single allocations in a row on the same server succeed.
    pub count: usize,
    pub tiers: Vec<Tier>,
    /// What stopped each node from taking one more.
    pub reasons: Vec<ReasonCount>,
    /// False if `limit` or the work budget ended the fill.
    pub complete: bool,
    /// What the next allocation would be answered.
    pub refusal: Option<Problem>,
    pub before: Usage,
    pub after: Usage,
    /// The state at the end, if asked for and there is one cluster.
    pub snapshot: Option<UsageReport>,
    /// The same for a pool of several clusters.
    pub snapshots: Option<Vec<UsageReport>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tier {
    pub resources: Resources,
    pub count: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub available: Resources,
    pub allocated: Resources,
    pub load_line: Resources,
    /// What ready nodes have left.
    pub free: Resources,
    /// The part of `free` that plans rely on.
    pub failover_reserve: Resources,
}

/// The named nodes, and those that have all of the labels.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Removal {
    #[serde(default, deserialize_with = "long_list")]
    pub nodes: Option<Vec<Name>>,
    pub labels: Option<Labels>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct AddedNodes {
    #[schema(minimum = 1, maximum = 100_000)]
    pub count: Option<usize>,
    /// The default is `added-0`, `added-1`, ...
    pub name: Option<Name>,
    pub capacity: Resources,
    pub baseline: Option<Resources>,
    pub labels: Option<Labels>,
    #[serde(default, deserialize_with = "short_list")]
    pub taints: Option<Vec<Taint>>,
    pub group: Option<Name>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct WhatIfRequest {
    pub remove: Option<Removal>,
    #[serde(default, deserialize_with = "short_list")]
    pub add: Option<Vec<AddedNodes>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct EvacuationRequest {
    pub remove: Removal,
    /// Moves what can be moved even if something is stranded.
    pub partial: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Relocation {
    pub revision: u64,
    /// Nothing is stranded.
    pub fits: bool,
    /// Either all fit, or it is proved that not all can.
    pub proven: bool,
    pub moves: Vec<Move>,
    /// Mirrors that get a new secondary in place of the node `from`.
    pub new_secondaries: Vec<Move>,
    pub stranded: Vec<Name>,
    /// Workloads with `recovery: none`, which are not moved.
    pub lost: Vec<Name>,
    pub redundant_after: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Move {
    pub workload: Name,
    pub from: Name,
    pub to: Name,
}

impl ForecastRequest {
    pub fn into_model(self) -> Result<pool::ForecastRequest, Invalid> {
        if self.workload.count.is_some_and(|count| count != 1) {
            let detail = "a forecast places one at a time; use `limit` to cap the count";
            return Err(Invalid::new("workload.count", detail));
        }
        let queue = self.queue.map_or(DEFAULT, Into::into);
        let template = self.workload.into_model(&queue).map_err(|fault| fault.within("workload"))?;
        if template.workload.shape.resources.is_zero() {
            return Err(Invalid::new("workload.resources", "a workload that needs nothing would fit without end"));
        }
        Ok(pool::ForecastRequest {
            tiers: self.tiered.map(|tiered| tiered.into_model(&template.workload.shape.resources)).transpose()?,
            limit: self.limit,
            include_snapshot: self.include_snapshot.unwrap_or(false),
            allocation: pool::AllocationRequest {
                cluster: self.cluster.map(Into::into),
                strategy: self.strategy.map(Into::into),
                dry_run: false,
                ignore_failover: self.ignore_failover.unwrap_or(false),
                ttl_seconds: 0,
                workloads: vec![template],
            },
        })
    }
}

impl Tiered {
    fn into_model(self, size: &model::Resources) -> Result<pool::Tiers, Invalid> {
        let (mut min, mut step) = (self.min.unwrap_or_default().0, self.step.unwrap_or_default().0);
        if let Some((name, amount)) = min.iter().find(|(name, amount)| **amount > size.amount(name)) {
            let detail = format!("the minimum {amount} is above the workload's {}", size.amount(name));
            return Err(Invalid::new(format!("tiered.min.{name}"), detail));
        }
        for (name, amount) in min.clone().iter().chain(step.clone().iter()) {
            min.insert(name.clone(), min.get(name).copied().unwrap_or(*amount.min(&size.amount(name))));
            step.insert(name.clone(), step.get(name).copied().unwrap_or(*amount));
        }
        let zero = step.iter().find(|(_, amount)| amount.is_zero());
        match zero {
            Some((name, _)) => Err(Invalid::new(format!("tiered.step.{name}"), "a step must be above zero")),
            None if step.is_empty() => Err(Invalid::new("tiered.step", "give a step for at least one resource")),
            None => Ok(pool::Tiers { min, step }),
        }
    }
}

impl From<pool::Usage> for Usage {
    fn from(usage: pool::Usage) -> Self {
        Self {
            available: Resources::total(usage.load.available),
            allocated: Resources::total(usage.load.allocated),
            load_line: Resources::total(usage.load.load_line),
            free: Resources::total(usage.free),
            failover_reserve: Resources::total(usage.failover_reserve),
        }
    }
}

impl From<pool::Forecast> for Forecast {
    fn from(forecast: pool::Forecast) -> Self {
        let refusal = forecast.refusal.map(Problem::from);
        let mut snapshots: Vec<_> = forecast.snapshots.into_iter().map(UsageReport::from).collect();
        Self {
            revision: forecast.revision,
            count: forecast.tiers.iter().map(|(_, count)| count).sum(),
            tiers: forecast.tiers.into_iter().map(|(size, count)| Tier { resources: Resources(size), count }).collect(),
            reasons: refusal.as_ref().map(Problem::reason_counts).unwrap_or_default(),
            complete: refusal.is_some(),
            refusal,
            before: forecast.before.into(),
            after: forecast.after.into(),
            snapshot: if snapshots.len() == 1 { snapshots.pop() } else { None },
            snapshots: super::non_empty(snapshots),
        }
    }
}

impl From<Removal> for pool::Selection {
    fn from(removal: Removal) -> Self {
        Self {
            nodes: removal.nodes.into_iter().flatten().map(Into::into).collect(),
            labels: removal.labels.unwrap_or_default().0,
        }
    }
}

impl WhatIfRequest {
    pub fn into_model(self) -> Result<(pool::Selection, Vec<pool::AddedNodes>), Invalid> {
        let mut total = 0_usize;
        let added = each("add", self.add.unwrap_or_default(), |added| {
            let AddedNodes { count, name, capacity, baseline, labels, taints, group } = added;
            let count = count.unwrap_or(1);
            total = total.saturating_add(count);
            if count == 0 || total > limits::ADDED_NODES {
                let detail = format!("add at least 1 node, and at most {} in all", limits::ADDED_NODES);
                return Err(Invalid::new("count", detail));
            }
            let node = Node {
                name: name.unwrap_or_default(),
                capacity: Some(capacity),
                baseline,
                labels,
                taints,
                group,
                ..Node::default()
            };
            Ok(pool::AddedNodes { count, node: Arc::unwrap_or_clone(node.into_model()?.node) })
        })?;
        super::allocation::check_weight("add", added.iter().map(|added| added.count * added.node.weight()).sum())?;
        let selection = pool::Selection::from(self.remove.unwrap_or_default());
        if added.is_empty() {
            require_nodes(&selection)?;
        }
        Ok((selection, added))
    }
}

impl EvacuationRequest {
    /// Also returns whether it may be partial.
    pub fn into_model(self) -> Result<(pool::Selection, bool), Invalid> {
        let selection = self.remove.into();
        require_nodes(&selection)?;
        Ok((selection, self.partial.unwrap_or(false)))
    }
}

fn require_nodes(selection: &pool::Selection) -> Result<(), Invalid> {
    if selection.nodes.is_empty() && selection.labels.is_empty() {
        return Err(Invalid::new("remove", "give the nodes to remove, by `nodes` or by `labels`"));
    }
    Ok(())
}

impl Relocation {
    pub fn of(answer: Relocated, revision: u64) -> Self {
        let one = |it: model::Transfer| Move { workload: Name(it.workload), from: Name(it.from), to: Name(it.to) };
        let moves = |transfers: Vec<_>| transfers.into_iter().map(one).collect();
        Self {
            revision,
            fits: answer.stranded.is_empty(),
            proven: answer.proven,
            moves: moves(answer.moves),
            new_secondaries: moves(answer.new_secondaries),
            stranded: answer.stranded.into_iter().map(Name).collect(),
            lost: answer.lost.into_iter().map(Name).collect(),
            redundant_after: answer.redundant_after,
        }
    }
}
