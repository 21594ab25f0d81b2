//! Taking nodes out of service: in thought (what-if), in fact (evacuations), and cordons.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use smol_str::format_smolstr;

use super::{ClusterState, Context, Error, Pool};
use crate::{
    engine::{Effort, Relocation},
    model::{
        Labels, Move, Name, Node, NodeRecord, Outcome, Placed, Recovery, Relocated, Route, Selector, Status, Stray,
        Time, Transfer, Workload, limits,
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

impl Selection {
    fn resolve(&self, cluster: &ClusterState) -> Result<BTreeSet<Name>, Error> {
        if let Some(index) = self.nodes.iter().position(|node| !cluster.records.contains_key(node)) {
            let detail = format!("cluster {:?} has no node {:?}", cluster.name, self.nodes[index]);
            return Err(Error::invalid(format!("remove.nodes[{index}]"), detail));
        }
        let mut names = BTreeSet::new();
        if !self.labels.is_empty() {
            let selector = Selector { labels: self.labels.clone(), expressions: Vec::new() };
            names.extend(
                cluster.engine.nodes().filter(|node| selector.matches(&node.labels)).map(|node| node.name.clone()),
            );
            if names.is_empty() {
                return Err(Error::invalid(
                    "remove.labels",
                    format!("no node of cluster {:?} has these labels", cluster.name),
                ));
            }
        }
        names.extend(self.nodes.iter().cloned());
        Ok(names)
    }
}

impl Pool {
    /// Consumes a fork.
    pub fn what_if(
        mut self,
        cluster: &Name,
        remove: &Selection,
        add: &[AddedNodes],
        now: Time,
    ) -> Result<Relocated, Error> {
        let nodes = remove.resolve(self.cluster(cluster)?)?;
        self.add_supposed_nodes(cluster, add)?;
        let relocation = self.cluster(cluster)?.engine.relocation(&nodes);
        let (mut answer, mirrors) = self.move_off(cluster, &nodes, relocation)?;
        nodes.iter().try_for_each(|node| self.remove_node(cluster, node))?;
        self.mend(cluster, mirrors, &mut answer)?;
        self.commit(cluster, now)?;
        answer.redundant_after &= answer.stranded.is_empty();
        Ok(answer)
    }

    pub fn evacuate(
        &mut self,
        cluster: &Name,
        remove: &Selection,
        partial: bool,
        context: &Context,
    ) -> Result<Relocated, Error> {
        if let Some(receipt) = self.recall(Route::Evacuations, context)?
            && let Outcome::Evacuated(answer) = &receipt.outcome
        {
            return Ok(answer.clone());
        }
        let state = self.cluster(cluster)?;
        let nodes = remove.resolve(state)?;
        let relocation = state.engine.relocation(&nodes);
        if !partial && !relocation.stranded.is_empty() {
            return Err(Error::Stranded { stranded: relocation.stranded, proven: relocation.proven });
        }
        let (mut answer, mirrors) = self.move_off(cluster, &nodes, relocation)?;
        self.mend(cluster, mirrors, &mut answer)?;
        self.remember(Route::Evacuations, context, || Outcome::Evacuated(answer.clone()));
        self.commit(cluster, context.now)?;
        Ok(answer)
    }

    pub fn cordon(&mut self, cluster: &Name, node: &str, now: Time) -> Result<u64, Error> {
        self.edit_node(cluster, node, |record| record.cordoned = true)?;
        self.settle_and_commit(cluster, Effort::Thorough, now)
    }

    /// Also cancels the moves off this node that no report has confirmed.
    pub fn uncordon(&mut self, cluster: &Name, node: &str, now: Time) -> Result<u64, Error> {
        let state = self.cluster_mut(cluster)?;
        let mut strays: BTreeMap<_, _> =
            state.record(node)?.strays.iter().map(|stray| (stray.name.clone(), stray.clone())).collect();
        let leaves_here = |moving: &Move| moving.from.as_deref().or(moving.former_secondary.as_deref()) == Some(node);
        let moved: Vec<_> = state
            .engine
            .workloads()
            .filter(|placed| placed.workload.details().moving.as_ref().is_some_and(leaves_here))
            .collect();
        for placed in moved {
            let mut workload = Workload::clone(&placed.workload);
            let Some(moving) = workload.details().moving.clone() else { continue };
            workload.edit_details(|details| details.moving = None);
            let stray = moving.from.as_ref().and_then(|_| strays.remove(&workload.name));
            workload.status = if stray.is_some() { Status::Running } else { moving.former_status };
            if let Some(stray) = stray {
                workload.shape = workload.shape.with_resources(workload.shape.resources.union_max(&stray.resources));
            }
            let home = moving.from.unwrap_or_else(|| placed.node.clone());
            let candidates = match workload.shape.recovery {
                Recovery::Mirrored => [moving.former_secondary, placed.failover],
                _ => [Some(placed.node), None],
            };
            let failover =
                candidates.into_iter().flatten().find(|other| *other != home && state.records.contains_key(other));
            state.engine.put_workload(Placed::unplanned(Arc::new(workload), home, failover))?;
        }
        self.edit_node(cluster, node, |record| {
            record.cordoned = false;
            record.strays.retain(|stray| strays.contains_key(&stray.name));
        })?;
        self.settle_and_commit(cluster, Effort::Thorough, now)
    }

    fn add_supposed_nodes(&mut self, cluster: &Name, add: &[AddedNodes]) -> Result<(), Error> {
        let mut resources: BTreeSet<_> = self.cluster(cluster)?.engine.resource_names();
        resources.extend(add.iter().flat_map(|added| added.node.capacity.names().chain(added.node.baseline.names())));
        if resources.len() > 2 * limits::RESOURCE_NAMES {
            return Err(Error::invalid("add", "the added nodes bring too many distinct resources"));
        }
        let mut serial = 0..;
        for (index, AddedNodes { count, node }) in add.iter().enumerate() {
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
                    return Err(Error::invalid(
                        format!("add[{index}].name"),
                        format!("the name {:?} is taken", node.name),
                    ));
                };
                self.put_node(cluster, Arc::new(NodeRecord::new(Arc::new(Node { name, ..node.clone() }))))?;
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
    ) -> Result<(Relocated, BTreeMap<Name, Name>), Error> {
        let Relocation { moves, stranded, lost, proven } = relocation;
        let mut answer = Relocated { proven, stranded, lost, ..Relocated::default() };
        let (mut strays, mut mirrors) = (BTreeMap::<Name, Vec<Stray>>::new(), BTreeMap::new());
        let state = self.cluster_mut(cluster)?;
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
            workload.edit_details(|details| {
                details.moving = details.moving.take().filter(|first| first.from.is_some()).or(Some(moving))
            });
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
        answer.redundant_after = state.engine.uncovered_count() == 0;
        Ok(())
    }
}
