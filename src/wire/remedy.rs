//! Repairs, rebalancing, consolidation, waves and tolerance. Each request knows how it is answered on a fork, so the
//! service and the offline commands share that too.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{
    AddedNodes, AllocationRequest, Invalid, Labels, Move, Name, Problem, Redundancy, Removal, Standing, Text,
    WorkloadRequest,
    json::{long_list, short_list},
    question::added_nodes,
};
use crate::{
    engine::Hindrance,
    model::{self, RecoveryBy, Time, limits},
    pool::{self, Pool, Sight},
};

/// Advice is given for this many workloads.
const MOST_ADVISED: usize = 1_000;
const MOST_KINDS: usize = 16;

/// A question about what to do, which changes nothing.
pub trait Remedy: Serialize + DeserializeOwned + Send + 'static {
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    /// `copy` is a fork.
    fn answer(self, copy: Pool, cluster: &model::Name, now: Time) -> Result<Self::Reply, Problem>;
}

fn names(given: Option<Vec<Name>>) -> Vec<model::Name> {
    given.into_iter().flatten().map(Into::into).collect()
}

/// What whoever carries the moves out should know.
fn notes(copy: &Pool, cluster: &str) -> Vec<String> {
    let is_by_scheduler = copy.cluster(cluster).is_ok_and(|it| it.outlook().recovery_by == RecoveryBy::Scheduler);
    let note = "a scheduler places this cluster's pods: evict those that move, and drain the nodes that are named. It may \
                choose other nodes than these, unless Plimsoll's extender runs";
    Vec::from_iter(is_by_scheduler.then(|| note.into()))
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairRequest {
    pub max_moves: Option<usize>,
    /// Kinds of node that may be added. A `count` is the most of that kind.
    #[serde(default, deserialize_with = "short_list")]
    pub add: Option<Vec<AddedNodes>>,
    /// A refused request to make room for.
    #[serde(default, deserialize_with = "long_list")]
    pub workloads: Option<Vec<WorkloadRequest>>,
    /// Workloads, or owners, that stay where they are.
    #[serde(default, deserialize_with = "long_list")]
    pub pinned: Option<Vec<Name>>,
    /// Gives up early, for a repair that is wanted only if it is found at once.
    pub brief: Option<bool>,
    /// Also gives every node's ledger as the repair leaves it.
    pub include_nodes: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Repair {
    pub revision: u64,
    /// And the request, if one was given, fits.
    pub redundant_after: bool,
    /// In an order in which each fits when it is made. Added nodes are `added-0`, `added-1`, ...
    pub moves: Vec<Move>,
    pub add: Vec<AddedNodes>,
    /// It is proved that fewer nodes would not do, nor with as many, fewer moves.
    pub minimal: bool,
    /// False if the budget ended the search.
    pub complete: bool,
    /// For what is still wrong afterwards.
    pub advice: Vec<Advice>,
    /// The verdict afterwards, in a sentence.
    pub summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Vec<super::NodeLedger>>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Advice {
    pub workload: Name,
    pub detail: String,
}

impl Remedy for RepairRequest {
    type Reply = Repair;

    fn answer(self, copy: Pool, cluster: &model::Name, now: Time) -> Result<Repair, Problem> {
        let kinds = self.add.unwrap_or_default();
        if kinds.len() > MOST_KINDS {
            return Err(Invalid::new("add", format!("give at most {MOST_KINDS} kinds of node")).into());
        }
        let most: Vec<_> = kinds.iter().map(|kind| kind.count.unwrap_or(limits::ADDED_NODES)).collect();
        let mut add = added_nodes(kinds)?;
        add.iter_mut().zip(most).for_each(|(kind, most)| kind.count = most);
        let asked = self
            .workloads
            .filter(|all| !all.is_empty())
            .map(|all| AllocationRequest { workloads: Some(all), ..Default::default() });
        let request = pool::RepairRequest {
            pinned: names(self.pinned),
            most_moves: self.max_moves.unwrap_or(usize::MAX).min(limits::MOVES),
            add,
            workloads: asked.map(AllocationRequest::into_model).transpose()?,
            is_brief: self.brief.unwrap_or(false),
        };
        let (revision, warnings) = (copy.revision(), notes(&copy, cluster));
        let repair = copy.repair(cluster, &request, now)?;
        let after = repair.after.cluster(cluster)?;
        let summary = Standing::of(after, &repair.judgement, Sight::ALL, now).summary;
        let left =
            Redundancy::of(after, repair.judgement.clone(), (Sight::ALL, now), MOST_ADVISED).uncovered.into_iter();
        let mut advice = Vec::from_iter(
            left.map(|it| Advice { workload: it.workload, detail: format!("{}; {}", it.detail, it.remedy) }),
        );
        let is_by_order = repair.judgement.is_by_scheduler && !repair.judgement.is_about_several;
        for loss in repair.judgement.at_risk.iter().filter(|_| repair.judgement.exposures.is_empty()).take(MOST_ADVISED)
        {
            let detail = match is_by_order {
                true => format!(
                    "there is room for it after the loss of {}, but the scheduler's order can waste that; run Plimsoll's extender, or add a node",
                    loss.loss
                ),
                false => format!("the loss of {} strands it; add nodes, or lower the policy's `failures`", loss.loss),
            };
            advice.extend(loss.workloads.first().map(|it| Advice { workload: (&it.name).into(), detail }));
        }
        if let Some(pool::Error::Refused(refusal)) = &repair.refusal {
            advice.insert(
                0,
                Advice {
                    workload: (&refusal.workload).into(),
                    detail: format!("{}; offer kinds of node to add", refusal.causes()),
                },
            );
        }
        let ledgers = after.engine().nodes_after(None).map(|node| super::NodeLedger::of(after, &node.name, Sight::ALL));
        Ok(Repair {
            nodes: self.include_nodes.unwrap_or(false).then(|| ledgers.collect::<Result<_, _>>()).transpose()?,
            revision,
            redundant_after: repair.redundant_after,
            warnings: warnings.into_iter().filter(|_| !repair.moves.is_empty()).collect(),
            moves: Move::all(repair.moves),
            add: repair.add.iter().map(AddedNodes::from).collect(),
            minimal: repair.is_minimal,
            complete: repair.is_complete,
            advice,
            summary,
        })
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RebalanceRequest {
    pub max_moves: Option<usize>,
    /// Workloads, or owners, that stay where they are.
    #[serde(default, deserialize_with = "long_list")]
    pub pinned: Option<Vec<Name>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Rebalance {
    pub revision: u64,
    pub moves: Vec<Move>,
    /// This and the next are the sum, over resources, of the standard deviation of the ready nodes' utilisation.
    pub before: f64,
    pub after: f64,
    /// False if the budget ended the search.
    pub complete: bool,
    pub warnings: Vec<String>,
}

impl Remedy for RebalanceRequest {
    type Reply = Rebalance;

    fn answer(self, copy: Pool, cluster: &model::Name, now: Time) -> Result<Rebalance, Problem> {
        let (revision, warnings) = (copy.revision(), notes(&copy, cluster));
        let found =
            copy.rebalance(cluster, &names(self.pinned), self.max_moves.unwrap_or(usize::MAX).min(limits::MOVES), now)?;
        let (before, after, complete) = (found.before, found.after, found.is_complete);
        Ok(Rebalance { revision, moves: Move::all(found.moves), before, after, complete, warnings })
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ConsolidationRequest {
    /// Workloads, or owners, that stay where they are.
    #[serde(default, deserialize_with = "long_list")]
    pub pinned: Option<Vec<Name>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Consolidation {
    pub revision: u64,
    /// They can go once the moves are made. All that is covered now is covered without them.
    pub nodes: Vec<Name>,
    pub moves: Vec<Move>,
    /// False if the budget ended the search.
    pub complete: bool,
    pub warnings: Vec<String>,
}

impl Remedy for ConsolidationRequest {
    type Reply = Consolidation;

    fn answer(self, copy: Pool, cluster: &model::Name, now: Time) -> Result<Consolidation, Problem> {
        let (revision, mut warnings) = (copy.revision(), notes(&copy, cluster));
        if copy.cluster(cluster)?.engine().uncovered().iter().any(|(placed, _)| placed.cover.degrades()) {
            warnings.push("the cluster is short of room for its failovers, so no node can go; repair it first".into());
        }
        let (nodes, moves, complete) = copy.consolidate(cluster, &names(self.pinned), now)?;
        Ok(Consolidation {
            revision,
            nodes: nodes.into_iter().map(Name).collect(),
            moves: Move::all(moves),
            complete,
            warnings,
        })
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WavesRequest {
    /// The named nodes, and those that have all of the labels. The default is all.
    #[serde(default, deserialize_with = "long_list")]
    pub nodes: Option<Vec<Name>>,
    pub labels: Option<Labels>,
    /// In one wave.
    #[schema(minimum = 1)]
    pub max_nodes: Option<usize>,
    /// Whether all that is covered stays so while a wave is away. The default is true.
    pub require_redundant: Option<bool>,
    /// Workloads, or owners, that stay where they are.
    #[serde(default, deserialize_with = "long_list")]
    pub pinned: Option<Vec<Name>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Waves {
    pub revision: u64,
    /// A wave's nodes return, empty, before the next.
    pub waves: Vec<Wave>,
    pub blocked: Vec<BlockedNode>,
    /// False if the budget ended the search.
    pub complete: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Wave {
    pub nodes: Vec<Name>,
    pub moves: Vec<Move>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BlockedNode {
    pub node: Name,
    pub detail: String,
}

impl Remedy for WavesRequest {
    type Reply = Waves;

    fn answer(self, copy: Pool, cluster: &model::Name, now: Time) -> Result<Waves, Problem> {
        if self.max_nodes == Some(0) {
            return Err(Invalid::new("maxNodes", "must be at least 1").into());
        }
        let selection = pool::Selection::from(Removal { nodes: self.nodes, labels: self.labels });
        let request = pool::WavesRequest {
            pinned: names(self.pinned),
            nodes: Some(selection).filter(|it| !it.nodes.is_empty() || !it.labels.is_empty()),
            most_nodes: self.max_nodes.unwrap_or(usize::MAX),
            require_redundant: self.require_redundant.unwrap_or(true),
        };
        let (revision, warnings) = (copy.revision(), notes(&copy, cluster));
        let found = copy.waves(cluster, &request, now).map_err(|error| match error {
            pool::Error::Invalid { field, detail } => pool::Error::invalid(field.trim_start_matches("remove."), detail),
            other => other,
        })?;
        let complete = !found.blocked.values().any(|hindrance| matches!(hindrance, Hindrance::NotReached));
        let blocked = found.blocked.into_iter().map(|(node, hindrance)| {
            let detail = match hindrance {
                Hindrance::Offline => "it is offline".into(),
                Hindrance::Pinned(name) => format!("{name} is pinned, or nothing would restart it"),
                Hindrance::NoRoom(name) if request.require_redundant => {
                    format!("no other node can take {name} and leave all covered")
                }
                Hindrance::NoRoom(name) => format!("no other node can take {name}"),
                Hindrance::Uncovered(name) => format!("without it, {name} would have no failover node"),
                Hindrance::Budget(owner) => format!("emptying it would take {owner} below its minAvailable"),
                Hindrance::NotReached => "the search's budget ran out; ask again after these waves".into(),
            };
            BlockedNode { node: Name(node), detail }
        });
        let waves = found
            .waves
            .into_iter()
            .map(|it| Wave { nodes: it.nodes.into_iter().map(Name).collect(), moves: Move::all(it.moves) });
        Ok(Waves { revision, waves: waves.collect(), blocked: blocked.collect(), complete, warnings })
    }
}

#[derive(Serialize, Deserialize)]
pub struct ToleranceQuestion;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tolerance {
    pub revision: u64,
    /// `node` where the policy's is `none`.
    pub failure_domain: Name,
    /// Any this many domains can be lost at once.
    pub at_least: usize,
    pub at_most: usize,
    /// `atMost + 1` domains whose loss strands something. Empty if no workload is protected.
    pub witness: Vec<Text>,
}

impl Remedy for ToleranceQuestion {
    type Reply = Tolerance;

    fn answer(self, copy: Pool, cluster: &model::Name, now: Time) -> Result<Tolerance, Problem> {
        let domain = &copy.cluster(cluster)?.engine().policy().failure_domain;
        let failure_domain = Name(if *domain == model::FailureDomain::None { "node" } else { domain.name() }.into());
        let (revision, found) = (copy.revision(), copy.tolerance(cluster, now)?);
        let witness = found.witness.into_iter().map(Text).collect();
        Ok(Tolerance { revision, failure_domain, at_least: found.at_least, at_most: found.at_most, witness })
    }
}
