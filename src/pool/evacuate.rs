//! Taking nodes out of service: in thought (what-if), in fact (evacuations), and cordons.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use smol_str::format_smolstr;

use super::{ClusterState, Context, Error, Interrupt, Pool, Sight, sight::keep_only, supposed::Peers};
use crate::{
    engine::{Approach, Effort, Relocation},
    model::{
        Labels, Move, Name, Node, NodeRecord, Outcome, Placed, Recovery, Relocated, Route, Status, Stray, Time,
        Transfer, Workload,
    },
};

/// The named nodes, and those that have all of the labels.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub nodes: Vec<Name>,
    pub labels: Labels,
}

#[derive(Clone, Debug)]
pub struct AddedNodes {
    pub count: usize,
    /// An empty name asks for one to be made.
    pub node: Node,
}

/// What a search on a fork found. The default has searched nothing, and follows the standing failover plans.
#[derive(Clone, Debug, Default)]
pub struct EvacuationPlan {
    found: Relocation,
    revision: u64,
}

impl Selection {
    fn resolve(&self, cluster: &ClusterState) -> Result<BTreeSet<Name>, Error> {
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
        remove: &Selection,
        add: &[AddedNodes],
        (sight, interrupt): (&Sight, &Interrupt),
        now: Time,
    ) -> Result<Relocated, Error> {
        let known = sight.known_workloads(self.cluster(cluster)?);
        self.cluster_mut(cluster)?.engine.heed(interrupt.clone());
        let nodes = remove.resolve(self.cluster(cluster)?)?;
        self.add_supposed_nodes(cluster, add)?;
        let relocation = self.cluster_mut(cluster)?.relocation(&nodes, Approach::Search);
        let (mut answer, mirrors) = self.move_off(cluster, &nodes, relocation, now)?;
        nodes.iter().try_for_each(|node| self.remove_node(cluster, node))?;
        self.mend(cluster, mirrors, &mut answer)?;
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
        (remove, partial): (&Selection, bool),
        plan: &EvacuationPlan,
        context: &Context,
    ) -> Result<Option<Relocated>, Error> {
        if let Some(answer) = self.recall_evacuation(context)? {
            return Ok(Some(answer));
        }
        let state = self.cluster_mut(cluster)?;
        let nodes = remove.resolve(state)?;
        let mut relocation = state.relocation(&nodes, Approach::Follow(&plan.found.moves));
        if relocation.stranded.iter().any(|name| plan.found.stranded.binary_search(name).is_err()) {
            return Ok(None);
        }
        relocation.proven |= plan.found.proven && plan.revision == self.revision;
        self.carry_out(cluster, &nodes, relocation, partial, context).map(Some)
    }

    /// Searches and carries out in one step, for a cluster that changes faster than plans can be made.
    pub fn evacuate(
        &mut self,
        cluster: &Name,
        remove: &Selection,
        partial: bool,
        context: &Context,
    ) -> Result<Relocated, Error> {
        if let Some(answer) = self.recall_evacuation(context)? {
            return Ok(answer);
        }
        let state = self.cluster_mut(cluster)?;
        let nodes = remove.resolve(state)?;
        let relocation = state.relocation(&nodes, Approach::Search);
        self.carry_out(cluster, &nodes, relocation, partial, context)
    }

    fn recall_evacuation(&mut self, context: &Context) -> Result<Option<Relocated>, Error> {
        Ok(self.recall(Route::Evacuations, context)?.and_then(|receipt| match &receipt.outcome {
            Outcome::Evacuated(answer) => Some(answer.clone()),
            _ => None,
        }))
    }

    fn carry_out(
        &mut self,
        cluster: &Name,
        nodes: &BTreeSet<Name>,
        relocation: Relocation,
        partial: bool,
        context: &Context,
    ) -> Result<Relocated, Error> {
        if !partial && !relocation.stranded.is_empty() {
            return Err(Error::Stranded { stranded: relocation.stranded, proven: relocation.proven });
        }
        let (mut answer, mirrors) = self.move_off(cluster, nodes, relocation, context.now)?;
        self.mend(cluster, mirrors, &mut answer)?;
        self.remember(Route::Evacuations, context, || Outcome::Evacuated(answer.clone()));
        self.commit(cluster, context.now)?;
        Ok(answer)
    }

    pub fn cordon(&mut self, cluster: &Name, node: &str, now: Time) -> Result<u64, Error> {
        self.edit_node(cluster, node, |record| record.cordoned = true)?;
        self.settle_and_commit(cluster, Effort::Thorough, now)
    }

    /// Also cancels the moves off this node that no report has confirmed, as far as that is safe. A workload that
    /// the node is no longer known to run may be starting at its destination, so its move goes on.
    pub fn uncordon(&mut self, cluster: &Name, node: &str, now: Time) -> Result<u64, Error> {
        let state = self.cluster(cluster)?;
        let (record, node) = (state.record(node)?, Name::from(node));
        let is_cancelled = |Placed { workload, .. }: &Placed| match &workload.details().moving {
            Some(Move { from: Some(from), former_status, .. }) => {
                let never_ran = *former_status == Status::Reserved && !state.is_offline(from);
                *from == node && (never_ran || state.runs_stray(from, &workload.name))
            }
            Some(Move { former_secondary, .. }) => former_secondary.as_ref() == Some(&node),
            None => false,
        };
        let moved: Vec<_> = state.engine.workloads().filter(|it| record.cordoned && is_cancelled(it)).collect();
        for placed in &moved {
            let back = self.move_back(cluster, placed, now)?;
            self.cluster_mut(cluster)?.engine.put_workload(back)?;
        }
        self.drop_returned_strays(cluster, &moved)?;
        self.edit_node(cluster, &node, |record| record.cordoned = false)?;
        self.settle_and_commit(cluster, Effort::Thorough, now)
    }

    /// A moving workload as it is without its move.
    pub(super) fn move_back(&mut self, cluster: &Name, placed: &Placed, now: Time) -> Result<Placed, Error> {
        let state = self.cluster(cluster)?;
        let mut workload = Workload::clone(&placed.workload);
        let Some(moving) = workload.details().moving.clone() else { return Ok(placed.clone()) };
        let home = moving.from.clone().unwrap_or_else(|| placed.node.clone());
        let stray = moving.from.as_ref().and_then(|from| state.stray(from, &workload.name));
        workload.status = if stray.is_some() { Status::Running } else { moving.former_status };
        if let Some(stray) = stray {
            workload.shape = workload.shape.with_resources(workload.shape.resources.union_max(&stray.resources));
        }
        // One that no report has shown may have been started at its destination, so it moves back from there.
        let way_back = (home != placed.node && stray.is_none()).then(|| Move {
            from: Some(placed.node.clone()),
            former_secondary: None,
            former_status: Status::Reserved,
        });
        workload.edit_details(|details| details.moving = way_back);
        let candidates = match workload.shape.recovery {
            Recovery::Mirrored => [moving.former_secondary, placed.failover.clone()],
            _ => [Some(placed.node.clone()), None],
        };
        let failover =
            candidates.into_iter().flatten().find(|other| *other != home && state.records.contains_key(other));
        if home != placed.node {
            self.withdraw(cluster, (&placed.node, &workload.name), None, now)?;
        }
        Ok(Placed::unplanned(Arc::new(workload), home, failover))
    }

    /// Those of these workloads that have been moved back are no longer strays at their source.
    pub(super) fn drop_returned_strays(&mut self, cluster: &Name, moved: &[Placed]) -> Result<(), Error> {
        let sources: BTreeSet<_> =
            moved.iter().filter_map(|it| it.workload.details().moving.as_ref()?.from.as_ref()).collect();
        for source in sources {
            let state = self.cluster(cluster)?;
            let Ok(record) = state.record(source) else { continue };
            let is_back = |stray: &&Stray| state.engine.workload(&stray.name).is_some_and(|it| it.node == *source);
            let strays = record.strays.iter().filter(|stray| !is_back(stray)).cloned().collect();
            self.edit_node(cluster, source, |record| record.strays = strays)?;
        }
        Ok(())
    }

    fn add_supposed_nodes(&mut self, cluster: &Name, add: &[AddedNodes]) -> Result<(), Error> {
        let state = self.cluster(cluster)?;
        let count = state.records.len() + add.iter().map(|added| added.count).sum::<usize>();
        let sizes = add.iter().flat_map(|added| [&added.node.capacity, &added.node.baseline]);
        if !add.is_empty() {
            let names = sizes.flat_map(|size| size.positive()).map(|(name, _)| name).collect();
            state.check_breadth(count, names, true).map_err(|error| Error::invalid("add", error.to_string()))?;
            self.cluster_mut(cluster)?.engine.prepare_for(count);
        }
        let (mut serial, peers) = (0.., Peers::of(self.cluster(cluster)?, add));
        for (index, AddedNodes { count, node }) in add.iter().enumerate() {
            let node = peers.equip(node);
            for number in 0..*count {
                let records = &self.cluster(cluster)?.records;
                let name = match (node.name.as_str(), count) {
                    ("", _) => {
                        serial.by_ref().map(|n| format_smolstr!("added-{n}")).find(|name| !records.contains_key(name))
                    }
                    (_, 1) => Some(node.name.clone()),
                    (stem, _) => Some(format_smolstr!("{stem}-{number}")),
                };
                let Some(name) = name.filter(|name| !records.contains_key(name)) else {
                    let detail = format!("the name {:?} is taken", node.name);
                    return Err(Error::invalid(format!("add[{index}].name"), detail));
                };
                self.put_node(cluster, Arc::new(NodeRecord::new(Arc::new(peers.named(&node, name)))))?;
            }
        }
        Ok(())
    }

    /// Cordons the nodes and carries out the moves. Also returns the mirrors that need a new secondary, each with
    /// the node that it loses.
    fn move_off(
        &mut self,
        cluster: &Name,
        nodes: &BTreeSet<Name>,
        relocation: Relocation,
        now: Time,
    ) -> Result<(Relocated, BTreeMap<Name, Name>), Error> {
        let Relocation { moves, stranded, lost, proven } = relocation;
        let mut answer = Relocated { proven, stranded, lost, ..Relocated::default() };
        let (mut strays, mut mirrors) = (BTreeMap::<Name, Vec<Stray>>::new(), BTreeMap::new());
        let (state, mut passed_by) = (self.cluster_mut(cluster)?, Vec::new());
        for (name, to) in moves {
            let placed = state.workload(&name)?;
            let mut workload = Workload::clone(&placed.workload);
            if workload.status == Status::Running {
                let stray = Stray { name: name.clone(), resources: workload.shape.resources.clone(), takeover: None };
                strays.entry(placed.node.clone()).or_default().push(stray);
            }
            let is_mirror = workload.shape.recovery == Recovery::Mirrored;
            let moving = Move {
                from: Some(placed.node.clone()),
                former_secondary: placed.failover.clone().filter(|_| is_mirror),
                former_status: workload.status,
            };
            // A workload that moves on before it has arrived still comes from where it last ran.
            let first = workload.details().moving.clone().filter(|first| first.from.is_some());
            passed_by.extend((workload.status == Status::Reserved).then(|| (placed.node.clone(), name.clone())));
            let moving = match first {
                Some(first) if first.from.as_ref() == Some(&to) => {
                    Move { former_status: first.former_status, ..moving }
                }
                first => first.unwrap_or(moving),
            };
            workload.edit_details(|details| details.moving = Some(moving));
            workload.status = Status::Reserved;
            state.engine.put_workload(Placed::unplanned(Arc::new(workload), to.clone(), None))?;
            mirrors.extend(is_mirror.then(|| (name.clone(), placed.node.clone())));
            answer.moves.push(Transfer { workload: name, from: placed.node, to });
        }
        for node in nodes {
            let relying = state.engine.workloads_relying_on(node).into_iter();
            let losing = relying
                .filter(|placed| placed.workload.shape.recovery == Recovery::Mirrored && !nodes.contains(&placed.node));
            mirrors.extend(losing.map(|placed| (placed.workload.name.clone(), node.clone())));
        }
        passed_by.iter().try_for_each(|(node, workload)| self.withdraw(cluster, (node, workload), None, now))?;
        for node in nodes {
            self.edit_node(cluster, node, |record| {
                record.cordoned = true;
                record.strays.extend(strays.remove(node).unwrap_or_default());
            })?;
        }
        Ok((answer, mirrors))
    }

    /// Gives mirrors new secondaries where they fit, and covers the rest again.
    fn mend(&mut self, cluster: &Name, mirrors: BTreeMap<Name, Name>, answer: &mut Relocated) -> Result<(), Error> {
        let state = self.cluster_mut(cluster)?;
        state.engine.settle(Effort::Thorough);
        for (name, from) in mirrors {
            let Some(to) = state.engine.replace_secondary(&name) else { continue };
            let placed = state.workload(&name)?;
            let mut workload = Workload::clone(&placed.workload);
            let moving = Move { from: None, former_secondary: Some(from.clone()), former_status: workload.status };
            workload.edit_details(|details| details.moving = details.moving.take().or(Some(moving)));
            state.engine.put_workload(Placed { workload: Arc::new(workload), ..placed })?;
            answer.new_secondaries.push(Transfer { workload: name, from, to });
        }
        state.engine.settle(Effort::Thorough);
        answer.redundant_after = state.is_redundant_now();
        Ok(())
    }
}
