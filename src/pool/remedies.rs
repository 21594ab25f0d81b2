//! What to do about a cluster: the engine's searches, with what only the pool knows around them. Each consumes a fork.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use smol_str::format_smolstr;

use super::{AddedNodes, Cause, Context, Error, Exposure, MoveRequest, Pool, Selection, supposed::Peers};
use crate::{
    engine::{Goal, Member, Obstacle, Offer, Rebalanced, Tolerance, WaveLimits, Waves},
    model::{AllocationRequest, FailureDomain, Gap, Name, Node, NodeState, Recovery, Rule, Time, Transfer, Verdict},
};

const REPAIR_UNITS: u32 = 9_000_000;
/// For a repair that is shown only if it is found at once.
const BRIEF_REPAIR_UNITS: u32 = 400_000;
/// A kind of node without the label of failure domains is tried in this many of them, the smallest first.
const DOMAINS_TRIED: usize = 4;
/// Each rehearsal of a repair simulates the scheduler on the whole cluster, so a larger one gets fewer.
const REHEARSED_RECORDS: usize = 40_000;
const MOST_REHEARSALS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct RepairRequest {
    pub pinned: Vec<Name>,
    pub most_moves: usize,
    /// Each count is the most that may be added.
    pub add: Vec<AddedNodes>,
    pub workloads: Option<AllocationRequest>,
    pub is_brief: bool,
}

#[derive(Default)]
pub struct Repair {
    pub redundant_after: bool,
    pub moves: Vec<Transfer>,
    pub add: Vec<AddedNodes>,
    pub is_minimal: bool,
    pub is_complete: bool,
    /// The copy as the repair leaves it, with what is still wrong there.
    pub after: Pool,
    pub judgement: std::sync::Arc<super::Judgement>,
    pub refusal: Option<Error>,
}

impl Repair {
    /// How many workloads a scheduler's worst orders strand. `None` if something else is wrong too.
    fn stranded_by_order(&self) -> Option<usize> {
        let is_all = self.refusal.is_none() && self.judgement.exposures.is_empty() && !self.judgement.is_about_several;
        is_all.then(|| self.judgement.at_risk.iter().map(|loss| loss.workloads.len()).sum())
    }
}

/// A repair that is still to be tried.
#[derive(Clone)]
struct Plan<'a> {
    request: &'a RepairRequest,
    kinds: &'a [AddedNodes],
    /// How many of each kind.
    added: Vec<usize>,
    moves: Vec<Transfer>,
}

#[derive(Clone, Debug, Default)]
pub struct WavesRequest {
    pub pinned: Vec<Name>,
    /// `None` is all nodes.
    pub nodes: Option<Selection>,
    pub most_nodes: usize,
    pub require_redundant: bool,
}

impl Pool {
    /// A name may be a workload's or an owner's. One that is neither would let the very workload move that was meant to stay.
    fn pinned(&self, cluster: &Name, names: &[Name]) -> Result<BTreeSet<Name>, Error> {
        let engine = &self.cluster(cluster)?.engine;
        let all = engine.workloads().take_while(|_| !names.is_empty());
        let owners = BTreeSet::from_iter(all.filter_map(|placed| placed.workload.details().owner.clone()));
        match names.iter().position(|name| !engine.has_workload(name) && !owners.contains(name)) {
            Some(index) => Err(Error::invalid(
                format!("pinned[{index}]"),
                format!("there is no workload or owner {:?}", names[index]),
            )),
            None => Ok(names.iter().cloned().collect()),
        }
    }

    pub fn repair(mut self, cluster: &Name, request: &RepairRequest, now: Time) -> Result<Repair, Error> {
        let (pinned, context) = (self.pinned(cluster, &request.pinned)?, Context::new(now, "supposed".into()));
        self.cluster(cluster)?.require_fresh(now)?;
        self.cluster_mut(cluster)?.gathering = None;
        let judgement = self.judge(cluster)?;
        let state = self.cluster(cluster)?;
        if let Some(asked) = &request.workloads {
            // What is wrong with the request itself is no matter of room.
            match self.fork(Some(cluster), super::Sight::ALL)?.place(asked, &context, &|_, _| true) {
                Ok(_) | Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let kinds = request.add.iter().flat_map(|kind| self.in_each_domain(cluster, kind)).collect_vec();
        state.check_added(&kinds.iter().map(|kind| AddedNodes { count: 1, ..kind.clone() }).collect_vec())?;
        let peers = Peers::of(state, &kinds);
        let pending = judgement
            .exposures
            .iter()
            .filter(|it| it.cause == Cause::Pending)
            .map(|it| Member::new(it.workload.clone(), None));
        let members =
            request.workloads.iter().flat_map(|asked| state.members(asked, &context)).chain(pending).collect();
        let goal = Goal { members, excused: self.excused(cluster, &judgement.exposures, &kinds)? };
        let taken = BTreeSet::from_iter(state.records.keys().filter(|name| name.starts_with("added-")).cloned());
        let offers = kinds.iter().map(|kind| {
            let (node, peers, taken) = (peers.equip(&kind.node), &peers, &taken);
            let name =
                move |place| (0..).map(|n| format_smolstr!("added-{n}")).filter(|it| !taken.contains(it)).nth(place);
            let name = move |place| {
                if taken.is_empty() { format_smolstr!("added-{place}") } else { name(place).unwrap_or_default() }
            };
            Offer { most: kind.count, make: Box::new(move |place| peers.named(&node, name(place))) }
        });
        let units = if request.is_brief { BRIEF_REPAIR_UNITS } else { REPAIR_UNITS };
        let found =
            self.cluster_mut(cluster)?.engine.repair(&goal, &offers.collect_vec(), &pinned, request.most_moves, units);

        let plan = Plan { kinds: &kinds, request, added: found.added, moves: found.moves };
        let mut repair = self.clone().rehearse(cluster, &plan, now)?;
        repair.is_minimal = found.is_minimal && repair.redundant_after;
        repair.is_complete &= found.is_complete;
        if repair.stranded_by_order().is_some_and(|count| count > 0) {
            return Ok(self.outbuy_the_scheduler(cluster, plan, now)?.unwrap_or(repair));
        }
        Ok(repair)
    }

    fn rehearse(mut self, cluster: &Name, plan: &Plan, now: Time) -> Result<Repair, Error> {
        let bought = plan.kinds.iter().zip(&plan.added).filter(|(_, count)| **count > 0);
        let add = bought.map(|(kind, count)| AddedNodes { count: *count, node: kind.node.clone() }).collect_vec();
        self.add_supposed_nodes(cluster, &add)?;
        self.settle_and_commit(cluster, crate::engine::Effort::Thorough, now)?;
        let (mut repair, context) = (Repair { add, ..Repair::default() }, Context::new(now, "supposed".into()));
        // The very step that will carry the moves out has the last word on them.
        let wanted = MoveRequest { moves: plan.moves.iter().map(Into::into).collect(), ..MoveRequest::default() };
        if plan.moves.is_empty() || self.move_workloads(cluster, &wanted, &context).is_ok() {
            (repair.moves, repair.is_complete) = (plan.moves.clone(), true);
        }
        self.suppose_arrived(cluster, now)?;
        repair.refusal = plan.request.workloads.as_ref().and_then(|asked| self.allocate(asked, &context).err());
        let judgement = self.judge(cluster)?;
        let state = self.cluster(cluster)?;
        repair.redundant_after = repair.refusal.is_none() && state.verdict(&judgement, 1, now) > Verdict::Unknown;
        Ok(Repair { judgement, after: self, ..repair })
    }

    /// The engine's search ends once a plan exists, which a scheduler need not follow. This adds one node after another,
    /// each time of the kind that helps most, until no order strands anything.
    fn outbuy_the_scheduler(&self, cluster: &Name, mut plan: Plan, now: Time) -> Result<Option<Repair>, Error> {
        let mut tries = (REHEARSED_RECORDS / self.record_count().max(1)).min(MOST_REHEARSALS);
        loop {
            let mut best = None;
            for kind in (0..plan.kinds.len()).filter(|kind| plan.added[*kind] < plan.kinds[*kind].count) {
                let mut more = plan.clone();
                more.added[kind] += 1;
                for moves in [Vec::new(), plan.moves.clone()].into_iter().dedup() {
                    let Some(left) = tries.checked_sub(1) else { return Ok(None) };
                    let repair = self.clone().rehearse(cluster, &Plan { moves, ..more.clone() }, now)?;
                    if repair.redundant_after {
                        return Ok(Some(repair));
                    }
                    let score = (repair.stranded_by_order().unwrap_or(usize::MAX), plan.added[kind], kind);
                    (tries, best) = (left, Some(best.map_or(score, |best| score.min(best))));
                }
            }
            let Some((.., kind)) = best else { return Ok(None) };
            plan.added[kind] += 1;
        }
    }

    /// As if every source had reported its copies gone.
    fn suppose_arrived(&mut self, cluster: &Name, now: Time) -> Result<u64, Error> {
        for node in self.cluster(cluster)?.nodes_with_strays.clone() {
            self.edit_node(cluster, &node, |record| record.strays.retain(|stray| !stray.is_leaving))?;
        }
        self.settle_and_commit(cluster, crate::engine::Effort::Brief, now)
    }

    /// A node that lacked the label would be a domain of its own, which no real one will be.
    fn in_each_domain(&self, cluster: &Name, kind: &AddedNodes) -> Vec<AddedNodes> {
        let (engine, kind) = (
            &self.clusters[cluster].engine,
            AddedNodes { node: Node { name: Name::default(), ..kind.node.clone() }, ..*kind },
        );
        let FailureDomain::Label(label) = &engine.policy().failure_domain else { return vec![kind] };
        let sizes = engine
            .nodes()
            .filter(|node| node.state == NodeState::Ready)
            .filter_map(|node| node.labels.get(label))
            .counts();
        if kind.node.labels.contains(label) || sizes.is_empty() {
            return vec![kind];
        }
        let smallest = sizes.into_iter().map(|(value, size)| (size, value)).k_smallest(DOMAINS_TRIED);
        let tried = smallest.len();
        let labelled = smallest.zip(0..).map(|((_, value), index)| {
            let mut kind = AddedNodes { count: (kind.count + tried - 1 - index) / tried, ..kind.clone() };
            kind.node.labels.insert(label.clone(), value.clone());
            kind
        });
        labelled.collect()
    }

    /// Those whose owners accept their loss, and those for which the nodes that their rules allow are all in one domain.
    fn excused(&self, cluster: &Name, exposures: &[Exposure], kinds: &[AddedNodes]) -> Result<BTreeSet<Name>, Error> {
        let (engine, mut known) = (&self.cluster(cluster)?.engine, foldhash::HashMap::default());
        let counted = BTreeMap::from_iter(exposures.iter().map(|it| (&it.workload.name, it)));
        let excused = engine.uncovered().into_iter().filter(|(placed, gap)| {
            let shape = &placed.workload.shape;
            let is_tied = *gap == Gap::NoEligibleNode && *known.entry(shape.clone()).or_insert_with(|| {
                let allows = |node: &Node| Rule::ALL.iter().all(|rule| crate::engine::allows_node(*rule, &shape.rules, node));
                let own = |node: &Node| if shape.node_only { Some(node.name.clone()) } else { engine.domain_of(&node.name).cloned() };
                engine.nodes().filter(|node| allows(node)).map(|node| own(node)).all_equal() && !kinds.iter().any(|kind| allows(&kind.node))
            });
            // A dead domain caps a spread wherever its pods run now.
            let is_capped = |it: &&Exposure| matches!(&it.obstacle, Some(Obstacle::Barred(rules, _)) if rules.contains(&Rule::Spread));
            let is_spread = *gap == Gap::NoEligibleNode && shape.recovery == Recovery::Restart && kinds.is_empty()
                && counted.get(&placed.workload.name).is_some_and(is_capped);
            is_tied || is_spread || !counted.contains_key(&placed.workload.name)
        });
        Ok(excused.map(|(placed, _)| placed.workload.name.clone()).collect())
    }

    pub fn rebalance(
        mut self,
        cluster: &Name,
        pinned: &[Name],
        most_moves: usize,
        now: Time,
    ) -> Result<Rebalanced, Error> {
        let pinned = self.pinned(cluster, pinned)?;
        self.cluster(cluster)?.require_fresh(now)?;
        self.suppose_arrived(cluster, now)?;
        Ok(self.cluster_mut(cluster)?.engine.rebalance(&pinned, most_moves))
    }

    /// Returns the nodes that can go, the moves, and whether the search ran to its end.
    pub fn consolidate(
        mut self,
        cluster: &Name,
        pinned: &[Name],
        now: Time,
    ) -> Result<(Vec<Name>, Vec<Transfer>, bool), Error> {
        let pinned = self.pinned(cluster, pinned)?;
        self.cluster(cluster)?.require_fresh(now)?;
        self.suppose_arrived(cluster, now)?;
        Ok(self.cluster_mut(cluster)?.engine.consolidate(&pinned))
    }

    pub fn waves(mut self, cluster: &Name, request: &WavesRequest, now: Time) -> Result<Waves, Error> {
        let pinned = self.pinned(cluster, &request.pinned)?;
        self.cluster(cluster)?.require_fresh(now)?;
        self.suppose_arrived(cluster, now)?;
        let state = self.cluster_mut(cluster)?;
        let nodes = request
            .nodes
            .as_ref()
            .map_or_else(|| Ok(state.records.keys().cloned().collect()), |it| it.resolve(state))?;
        let running =
            state.engine.workloads().filter(|it| !it.workload.details().released && !state.is_offline(&it.node));
        let replicas = running.filter_map(|placed| placed.workload.details().owner.clone()).counts();
        let spare = |(owner, least): (&Name, &u32)| {
            (owner.clone(), replicas.get(owner).unwrap_or(&0).saturating_sub(*least as usize))
        };
        let spare = BTreeMap::from_iter(state.outlook.min_available.iter().map(spare));
        let limits = WaveLimits { most_nodes: request.most_nodes, keeps_cover: request.require_redundant, spare };
        Ok(state.engine.waves(&nodes, &pinned, &limits))
    }

    /// Under a scheduler, or where anything is in doubt, no more is claimed than the verdict does.
    pub fn tolerance(mut self, cluster: &Name, now: Time) -> Result<Tolerance, Error> {
        let state = self.cluster_mut(cluster)?;
        state.require_fresh(now)?;
        let mut policy = crate::model::Policy { failures: 1, ..state.engine.policy().clone() };
        if policy.failure_domain == FailureDomain::None {
            policy.failure_domain = FailureDomain::Node;
        }
        if policy != *state.engine.policy() {
            self.set_policy(cluster, &policy, now)?;
        }
        let judgement = self.judge(cluster)?;
        let state = self.cluster_mut(cluster)?;
        let stranding = judgement
            .exposures
            .iter()
            .filter(|it| it.cause.verdict() < Verdict::Unknown)
            .find_map(|it| it.loss.as_ref());
        if let Some(loss) = stranding.or(judgement.at_risk.first().map(|it| &it.loss)) {
            return Ok(Tolerance { at_least: 0, at_most: 0, witness: vec![loss.clone()] });
        }
        let mut tolerance = state.engine.tolerance();
        if !state.verdict(&judgement, 1, now).is_redundant() {
            tolerance.at_least = 0;
        } else if judgement.is_by_scheduler || state.engine.uncovered_count() > 0 {
            tolerance.at_least = tolerance.at_least.min(1);
        }
        Ok(tolerance)
    }

    /// Lets a long search on a fork be cut short.
    pub fn heed(&mut self, interrupt: &super::Interrupt) {
        self.clusters.values_mut().for_each(|cluster| drop(cluster.engine.heed(interrupt.clone())));
    }
}
