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
    /// These two are supposed first, as in a what-if question.
    pub remove: Option<Removal>,
    #[serde(default, deserialize_with = "short_list")]
    pub add: Option<Vec<AddedNodes>>,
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
#[serde(rename_all = "camelCase")]
pub struct WhatIfRequest {
    /// For planned work: workloads with `recovery: none` move too, where that costs nobody cover.
    pub move_unprotected: Option<bool>,
    pub remove: Option<Removal>,
    #[serde(default, deserialize_with = "short_list")]
    pub add: Option<Vec<AddedNodes>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvacuationRequest {
    pub remove: Removal,
    /// Moves what can be moved even if something is stranded.
    pub partial: Option<bool>,
    /// For planned work: workloads with `recovery: none` move too, where that costs nobody cover.
    pub move_unprotected: Option<bool>,
    pub require_redundant: Option<bool>,
    /// The pool's revision that it was planned on.
    pub if_revision: Option<u64>,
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
    /// Why each of those is.
    pub reasons: Vec<StrandedReason>,
    /// Workloads with `recovery: none` that are not moved.
    pub lost: Vec<Name>,
    /// The preemptible workloads that give way.
    pub evicted: Vec<Name>,
    pub redundant_after: bool,
    pub uncovered_after: Vec<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StrandedReason {
    pub workload: Name,
    /// `no_eligible_node`, `no_room` or `unknown`.
    pub reason: String,
    pub detail: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub workload: Name,
    pub from: Name,
    pub to: Name,
    /// A mirror's secondary afterwards. Where only that changes, `to` is `from`.
    pub failover_node: Option<Name>,
}

impl Move {
    pub(super) fn all(transfers: Vec<model::Transfer>) -> Vec<Self> {
        let one = |it: model::Transfer| Self {
            workload: Name(it.workload),
            from: Name(it.from),
            to: Name(it.to),
            failover_node: it.secondary.map(Name),
        };
        transfers.into_iter().map(one).collect()
    }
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
        let changes = WhatIfRequest { remove: self.remove, add: self.add, move_unprotected: None };
        let is_supposed = changes.remove.is_some() || changes.add.as_ref().is_some_and(|add| !add.is_empty());
        Ok(pool::ForecastRequest {
            changes: is_supposed.then(|| changes.into_model()).transpose()?,
            tiers: self.tiered.map(|tiered| tiered.into_model(&template.workload.shape.resources)).transpose()?,
            limit: self.limit,
            include_snapshot: self.include_snapshot.unwrap_or(false),
            allocation: model::AllocationRequest {
                cluster: self.cluster.map(Into::into),
                strategy: self.strategy.map(Into::into),
                ignore_failover: self.ignore_failover.unwrap_or(false),
                workloads: vec![template],
                ..Default::default()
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

impl From<&pool::AddedNodes> for AddedNodes {
    fn from(added: &pool::AddedNodes) -> Self {
        let Node { labels, taints, group, capacity, baseline, .. } = Node::of(&added.node, Vec::new());
        let (capacity, labels) = (capacity.unwrap_or_default(), Some(labels.unwrap_or_default()));
        Self { count: Some(added.count), name: None, capacity, baseline, labels, taints, group }
    }
}

pub(super) fn added_nodes(kinds: Vec<AddedNodes>) -> Result<Vec<pool::AddedNodes>, Invalid> {
    let mut total = 0_usize;
    let added = each("add", kinds, |added| {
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
    Ok(added)
}

impl WhatIfRequest {
    pub fn into_model(self) -> Result<pool::WhatIf, Invalid> {
        let (add, remove) = (added_nodes(self.add.unwrap_or_default())?, self.remove.unwrap_or_default().into());
        if add.is_empty() {
            require_nodes(&remove)?;
        }
        Ok(pool::WhatIf { remove, add, moves_unprotected: self.move_unprotected.unwrap_or(false) })
    }
}

impl EvacuationRequest {
    pub fn into_model(self) -> Result<pool::Evacuation, Invalid> {
        let remove = self.remove.into();
        require_nodes(&remove)?;
        let conditions = pool::Conditions {
            require_redundant: self.require_redundant.unwrap_or(false),
            if_revision: self.if_revision,
        };
        let (partial, moves_unprotected) = (self.partial.unwrap_or(false), self.move_unprotected.unwrap_or(false));
        Ok(pool::Evacuation { remove, partial, moves_unprotected, conditions })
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
        let reasons = answer.stranded.iter().zip(answer.reasons).map(|(name, (reason, detail))| StrandedReason {
            workload: name.into(),
            reason: reason.into(),
            detail: detail.into(),
        });
        Self {
            revision,
            fits: answer.stranded.is_empty(),
            proven: answer.proven,
            reasons: reasons.collect(),
            evicted: answer.evicted.into_iter().map(Name).collect(),
            uncovered_after: answer.uncovered_after.into_iter().map(Name).collect(),
            moves: Move::all(answer.moves),
            new_secondaries: Move::all(answer.new_secondaries),
            stranded: answer.stranded.into_iter().map(Name).collect(),
            lost: answer.lost.into_iter().map(Name).collect(),
            redundant_after: answer.redundant_after,
        }
    }
}
