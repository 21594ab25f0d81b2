//! Taking nodes out of service: in thought (what-if), when asked (evacuations), and when they die (auto-failover).

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;

use super::{AddedNodes, ClusterState, Context, Error, Interrupt, Pool, Sight, sight::keep_only};
use crate::{
    engine::{Approach, Care, Effort, Obstacle, Relocation, Shift, about},
    model::{
        Labels, Lifecycle, Move, Name, Outcome, Placed, Recovery, Relocated, Route, Status, Time, Transfer, Workload,
    },
};

#[derive(Clone, Debug, Default)]
pub struct WhatIf {
    pub remove: Selection,
    pub add: Vec<AddedNodes>,
    pub moves_unprotected: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Evacuation {
    pub remove: Selection,
    pub partial: bool,
    pub moves_unprotected: bool,
    pub conditions: Conditions,
}

/// What a planned change insists on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    pub require_redundant: bool,
    pub if_revision: Option<u64>,
}

impl Conditions {
    pub(super) fn check_revision(self, revision: u64) -> Result<(), Error> {
        if self.if_revision.is_some_and(|seen| seen != revision) {
            Err(Error::RevisionChanged(revision))
        } else {
            Ok(())
        }
    }

    pub(super) fn check_redundancy(self, is_redundant: impl FnOnce() -> bool) -> Result<(), Error> {
        if self.require_redundant && !is_redundant() { Err(Error::NotRedundant) } else { Ok(()) }
    }
}

/// The named nodes, and those that have all of the labels.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub nodes: Vec<Name>,
    pub labels: Labels,
}

/// What a search on a fork found. The default has searched nothing, and follows the standing failover plans.
#[derive(Clone, Debug, Default)]
pub struct EvacuationPlan {
    found: Relocation,
    revision: u64,
}

impl Selection {
    pub(super) fn resolve(&self, cluster: &ClusterState) -> Result<BTreeSet<Name>, Error> {
        if let Some(index) = self.nodes.iter().position(|node| !cluster.records.contains_key(node)) {
            let detail = format!("cluster {:?} has no node {:?}", cluster.name, self.nodes[index]);
            return Err(Error::invalid(format!("remove.nodes[{index}]"), detail));
        }
        let mut names = BTreeSet::new();
        if !self.labels.is_empty() {
            names.extend(cluster.engine.nodes().filter(|it| it.labels.has_all(&self.labels)).map(|it| it.name.clone()));
            if names.is_empty() {
                let detail = format!("no node of cluster {:?} has these labels", cluster.name);
                return Err(Error::invalid("remove.labels", detail));
            }
        }
        names.extend(self.nodes.iter().cloned());
        Ok(names)
    }
}

impl ClusterState {
    /// A mirror whose primary is dead cannot go to a new secondary that no report has shown to hold its replica.
    fn relocation(&mut self, nodes: &BTreeSet<Name>, approach: Approach) -> Relocation {
        let mut relocation = self.engine.relocation(nodes, approach);
        let lacks_replica = |Placed { workload, node, .. }: Placed| {
            let is_unconfirmed = |it: &Move| it.from.is_none() && it.former_status == Status::Running;
            workload.details().moving.as_ref().is_some_and(is_unconfirmed) && self.is_offline(&node)
        };
        let stuck = relocation.moves.extract_if(.., |(name, _)| self.engine.workload(name).is_some_and(lacks_replica));
        relocation.stranded.extend(stuck.map(|(name, _)| name));
        relocation.stranded.sort_unstable();
        relocation
    }
}

impl Pool {
    /// Consumes a fork.
    pub fn what_if(
        mut self,
        cluster: &Name,
        question: &WhatIf,
        (sight, interrupt): (&Sight, &Interrupt),
        now: Time,
    ) -> Result<Relocated, Error> {
        self.cluster_mut(cluster)?.engine.heed(interrupt.clone());
        self.suppose(cluster, question, sight, now)
    }

    /// Changes a fork as the question says.
    pub(super) fn suppose(
        &mut self,
        cluster: &Name,
        question: &WhatIf,
        sight: &Sight,
        now: Time,
    ) -> Result<Relocated, Error> {
        let known = sight.known_workloads(self.cluster(cluster)?);
        let nodes = question.remove.resolve(self.cluster(cluster)?)?;
        self.add_supposed_nodes(cluster, &question.add)?;
        let relocation = self.cluster_mut(cluster)?.relocation(&nodes, Approach::Search);
        let engine = &self.cluster(cluster)?.engine;
        let covered_against =
            |name: &Name| engine.workload(name).filter(Placed::is_covered).and(engine.loss_of(name).cloned());
        let promises = relocation.stranded.iter().map(covered_against).collect_vec();
        self.cordon_all(cluster, &nodes)?;
        let mut answer = self.move_off(cluster, &nodes, relocation, question.moves_unprotected, now)?;
        for ((_, detail), loss) in answer.reasons.iter_mut().zip(promises) {
            if let Some(loss) = loss {
                *detail = format!("{detail}; its cover is for the loss of {loss} alone").into();
            }
        }
        nodes.iter().try_for_each(|node| self.remove_node(cluster, node))?;
        self.sum_up_cover(cluster, &mut answer)?;
        self.commit(cluster, now)?;
        answer.redundant_after &= answer.stranded.is_empty();
        known.inspect(|known| keep_only(&mut answer, known));
        Ok(answer)
    }

    /// Consumes a fork, and may take long. [`Pool::evacuate_as_planned`] carries the plan out.
    pub fn plan_evacuation(
        mut self,
        cluster: &Name,
        remove: &Selection,
        interrupt: &Interrupt,
    ) -> Result<EvacuationPlan, Error> {
        let state = self.cluster_mut(cluster)?;
        let nodes = remove.resolve(state)?;
        state.engine.heed(interrupt.clone());
        Ok(EvacuationPlan { found: state.relocation(&nodes, Approach::Search), revision: self.revision })
    }

    /// Checks each move of the plan against the cluster as it is now, which is brief. Gives `None`, and changes
    /// nothing, if that strands a workload that the plan does not: a new plan is needed. A repeated idempotency key
    /// gets its first answer, whatever the plan, so the first try should be with the default plan.
    pub fn evacuate_as_planned(
        &mut self,
        cluster: &Name,
        request: &Evacuation,
        plan: &EvacuationPlan,
        context: &Context,
    ) -> Result<Option<Relocated>, Error> {
        if let Some(answer) = self.recall_relocation(Route::Evacuations, context)? {
            return Ok(Some(answer));
        }
        request.conditions.check_revision(self.revision)?;
        let state = self.cluster_mut(cluster)?;
        let nodes = request.remove.resolve(state)?;
        let mut relocation = state.relocation(&nodes, Approach::Follow(&plan.found.moves));
        if relocation.stranded.iter().any(|name| plan.found.stranded.binary_search(name).is_err()) {
            return Ok(None);
        }
        relocation.proven |= plan.found.proven && plan.revision == self.revision;
        self.carry_out(cluster, &nodes, relocation, request, context).map(Some)
    }

    /// Searches and carries out in one step, for a cluster that changes faster than plans can be made.
    pub fn evacuate(&mut self, cluster: &Name, request: &Evacuation, context: &Context) -> Result<Relocated, Error> {
        if let Some(answer) = self.recall_relocation(Route::Evacuations, context)? {
            return Ok(answer);
        }
        request.conditions.check_revision(self.revision)?;
        let state = self.cluster_mut(cluster)?;
        let nodes = request.remove.resolve(state)?;
        let relocation = state.relocation(&nodes, Approach::Search);
        self.carry_out(cluster, &nodes, relocation, request, context)
    }

    pub(super) fn recall_relocation(&mut self, route: Route, context: &Context) -> Result<Option<Relocated>, Error> {
        Ok(self.recall(route, context)?.and_then(|receipt| match &receipt.outcome {
            Outcome::Evacuated(answer) => Some(answer.clone()),
            _ => None,
        }))
    }

    fn carry_out(
        &mut self,
        cluster: &Name,
        nodes: &BTreeSet<Name>,
        relocation: Relocation,
        request: &Evacuation,
        context: &Context,
    ) -> Result<Relocated, Error> {
        if !request.partial && !relocation.stranded.is_empty() {
            return Err(Error::Stranded { stranded: relocation.stranded, proven: relocation.proven });
        }
        let evacuate = |pool: &mut Self, relocation| {
            pool.cordon_all(cluster, nodes)?;
            let mut answer = pool.move_off(cluster, nodes, relocation, request.moves_unprotected, context.now)?;
            pool.sum_up_cover(cluster, &mut answer).map(|()| answer)
        };
        if request.conditions.require_redundant {
            // A copy decides as the original will.
            let trial = evacuate(&mut self.fork(Some(cluster), Sight::ALL)?, relocation.clone())?;
            request.conditions.check_redundancy(|| trial.redundant_after)?;
        }
        let answer = evacuate(self, relocation)?;
        self.remember(Route::Evacuations, context, || Outcome::Evacuated(answer.clone()));
        self.commit(cluster, context.now)?;
        Ok(answer)
    }

    /// Moves displaced work if the policy says so, and returns warnings. `fallen` are the nodes that have just gone
    /// offline. What is held back or stranded is tried again at every report, without a search.
    pub(super) fn fail_over(
        &mut self,
        cluster: &Name,
        fallen: &BTreeSet<Name>,
        now: Time,
    ) -> Result<Vec<String>, Error> {
        let engine = &self.cluster(cluster)?.engine;
        // What a file says of a cluster is only ever judged.
        if !engine.policy().auto_failover || !self.recording || (fallen.is_empty() && !engine.has_displaced()) {
            return Ok(Vec::new());
        }
        self.collect(cluster, Some(now))?;
        let state = self.cluster_mut(cluster)?;
        let displaced = state.engine.displaced().collect_vec();
        let mut nodes = BTreeSet::from_iter(displaced.iter().map(|placed| placed.node.clone()));
        let under_way =
            state.news.moves.iter().filter(|(to, _)| !state.is_offline(to)).flat_map(|(_, from)| from.keys());
        let failing = nodes.iter().chain(under_way.filter(|node| state.is_offline(node)));
        let domains = BTreeSet::from_iter(failing.filter_map(|node| state.engine.domain_of(node)));
        let most = state.engine.policy().max_auto_failover_domains as usize;
        if domains.len() > most && !nodes.is_empty() {
            let (count, first) = (domains.len(), domains.iter().take(3).join(", "));
            return Ok(vec![format!(
                "nothing was failed over: {count} domains ({first}) would be failing over at once, and \
                 maxAutoFailoverDomains is {most}; evacuate those that are really dead"
            )]);
        }
        if fallen.is_empty() && displaced.iter().all(|placed| placed.failover.is_none()) {
            return Ok(Vec::new());
        }
        nodes.extend(
            fallen
                .iter()
                .filter(|node| state.is_offline(node) && fallen.len() <= most.max(nodes.len()))
                .cloned()
                .collect_vec(),
        );
        let mut relocation = state.relocation(&nodes, Approach::Follow(&[]));
        if !relocation.stranded.is_empty() && !fallen.is_empty() {
            relocation = state.relocation(&nodes, Approach::Search);
        }
        if relocation.moves.is_empty() && fallen.is_empty() {
            return Ok(Vec::new());
        }
        let stranded = self.move_off(cluster, &nodes, relocation, false, now)?.stranded;
        let warning = |first| format!("{} of the displaced workloads, first {first}, found no room", stranded.len());
        Ok(Vec::from_iter(stranded.first().map(warning)))
    }

    /// For a copy by which a recovery is steered, since displaced workloads may get other failover nodes.
    pub fn rearrange_displaced(&mut self, cluster: &Name, now: Time) -> Result<u64, Error> {
        self.cluster_mut(cluster)?.engine.rearrange_displaced();
        self.settle_and_commit(cluster, Effort::Brief, now)
    }

    fn cordon_all(&mut self, cluster: &Name, nodes: &BTreeSet<Name>) -> Result<(), Error> {
        nodes.iter().try_for_each(|node| self.edit_node(cluster, node, |record| record.cordoned = true))
    }

    /// Carries out the moves, evicts what is in their way, and covers everything again.
    fn move_off(
        &mut self,
        cluster: &Name,
        nodes: &BTreeSet<Name>,
        relocation: Relocation,
        with_unprotected: bool,
        now: Time,
    ) -> Result<Relocated, Error> {
        let Relocation { moves, mut devices, stranded, obstacles, lost, proven } = relocation;
        let reasons = stranded.iter().map(|name| reason(obstacles.get(name))).collect();
        let mut answer = Relocated { proven, stranded, reasons, lost, ..Relocated::default() };
        let (mut moved, mut mirrors, mut arrivals) = (Vec::new(), BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (index, (name, to)) in moves.into_iter().enumerate() {
            let placed = self.cluster(cluster)?.workload(&name)?;
            let workload = Arc::new(self.departing(cluster, &placed, Some(&to), index));
            let devices = devices.remove(&name).unwrap_or_default();
            self.cluster_mut(cluster)?
                .engine
                .put_workload(Placed { devices, ..Placed::unplanned(workload, to.clone(), None) })?;
            mirrors.extend(
                (placed.workload.shape.recovery == Recovery::Mirrored).then(|| (name.clone(), placed.node.clone())),
            );
            arrivals.entry(to.clone()).or_default().push(name.clone());
            answer.moves.push(Transfer::new(name, placed.node.clone(), to));
            moved.push(placed);
        }
        for node in nodes {
            let relying = self.cluster(cluster)?.engine.workloads_relying_on(node).into_iter();
            let losing =
                relying.filter(|it| it.workload.shape.recovery == Recovery::Mirrored && !nodes.contains(&it.node));
            mirrors.extend(losing.map(|placed| (placed.workload.name.clone(), node.clone())));
        }
        for (node, names) in arrivals {
            let victims = self.cluster_mut(cluster)?.engine.in_the_way_of(&node, &names);
            answer.evicted.extend(self.evict(cluster, &victims, now)?);
        }
        answer.evicted.sort_unstable();
        self.leave_behind(cluster, &moved, false, now)?;
        self.cluster_mut(cluster)?.engine.settle(Effort::Thorough);
        self.replace_secondaries(cluster, mirrors, &mut answer)?;
        if with_unprotected {
            self.move_unprotected(cluster, &mut answer, now)?;
        }
        self.cluster_mut(cluster)?.engine.settle(Effort::Thorough);
        Ok(answer)
    }

    /// Each mirror comes with the node that it loses, and gets another where one fits.
    fn replace_secondaries(
        &mut self,
        cluster: &Name,
        mirrors: BTreeMap<Name, Name>,
        answer: &mut Relocated,
    ) -> Result<(), Error> {
        let state = self.cluster_mut(cluster)?;
        for (name, from) in mirrors {
            let Some(to) = state.engine.replace_secondary(&name) else { continue };
            let placed = state.workload(&name)?;
            let mut workload = Workload::clone(&placed.workload);
            let moving = Move::new(None, Some(from.clone()), workload.status);
            workload.edit_details(|details| details.moving = details.moving.take().or(Some(moving)));
            state.engine.put_workload(Placed { workload: Arc::new(workload), ..placed })?;
            answer.new_secondaries.push(Transfer::new(name, from, to));
        }
        Ok(())
    }

    /// Those for which there is room that costs nobody cover, the most important first. A daemon belongs to its node.
    fn move_unprotected(&mut self, cluster: &Name, answer: &mut Relocated, now: Time) -> Result<(), Error> {
        let state = self.cluster(cluster)?;
        let is_bound = |it: &Placed| {
            matches!(it.workload.shape.scheduling().lifecycle, Some(Lifecycle::Daemon | Lifecycle::Terminating))
                || it.workload.details().released
        };
        let movable = answer.lost.iter().filter_map(|name| state.engine.workload(name)).filter(|it| !is_bound(it));
        let movable =
            movable.sorted_by_key(|it| (it.workload.shape.preemptible, std::cmp::Reverse(it.workload.shape.priority)));
        let (strategy, mut moved) = (state.engine.policy().strategy, Vec::new());
        for placed in movable.collect_vec() {
            let workload = Arc::new(self.departing(cluster, &placed, None, answer.moves.len()));
            let (name, state) = (workload.name.clone(), self.cluster_mut(cluster)?);
            if state.engine.shift(&Shift { workload, to: None, secondary: None }, strategy, Care::Checked).is_ok() {
                answer.moves.push(Transfer::new(name.clone(), placed.node.clone(), state.workload(&name)?.node));
                moved.push(placed);
            }
        }
        let names: BTreeSet<_> = moved.iter().map(|placed| &placed.workload.name).collect();
        answer.lost.retain(|name| !names.contains(name));
        answer.moves.sort_by(|a, b| a.workload.cmp(&b.workload));
        self.leave_behind(cluster, &moved, false, now)
    }

    fn sum_up_cover(&mut self, cluster: &Name, answer: &mut Relocated) -> Result<(), Error> {
        let state = self.cluster_mut(cluster)?;
        state.engine.settle(Effort::Brief);
        answer.redundant_after = state.is_redundant_now();
        answer.uncovered_after = state.engine.uncovered().into_iter().map(|(it, _)| it.workload.name.clone()).collect();
        Ok(())
    }
}

/// Why a workload is stranded, for programs and for people.
fn reason(obstacle: Option<&Obstacle>) -> (Name, Name) {
    let (code, detail) = match obstacle {
        Some(Obstacle::Barred(rules, secondary)) => {
            let subject = secondary.as_ref().map_or("every other node".into(), |node| format!("its secondary {node}"));
            let causes = rules
                .iter()
                .map(|rule| if *rule == crate::model::Rule::Domain { "removed too" } else { about(*rule).node_is });
            (
                "no_eligible_node",
                if rules.is_empty() {
                    "there is no other node".into()
                } else {
                    format!("{subject} is {}", causes.unique().join(", or "))
                },
            )
        }
        Some(Obstacle::NoSecondary) => ("no_eligible_node", "it has no secondary".into()),
        Some(Obstacle::Short(node, missing, _)) if !missing.is_empty() => {
            ("no_room", format!("the closest node, {node}, lacks {}", missing.in_words()))
        }
        Some(Obstacle::Short(..) | Obstacle::Displaced(_)) | None => {
            ("unknown", "no node was found that holds it and its data".into())
        }
    };
    (code.into(), detail.into())
}
