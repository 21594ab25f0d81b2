//! Records facts: nodes, workloads and policy. These calls never refuse. They note what they put in doubt, for
//! the next settling.

use std::{collections::btree_map, sync::Arc};

use itertools::Itertools;

use super::{DomainKey, NodeEntry, NodeId, State, WorkloadEntry, WorkloadId, journal::Step, need::Needs};
use crate::{
    model::{Cover, Gap, Name, Node, NodeState, PODS, Placed, Policy, limits},
    quantity::Amount,
};

/// A stored workload names a node that the cluster lacks.
#[derive(Debug, thiserror::Error)]
#[error("workload {workload:?} names node {node:?}, which does not exist")]
pub struct UnknownNode {
    workload: Name,
    node: Name,
}

/// A node's description and its domain, which a removed one lacks.
pub(super) type Standing = (Arc<Node>, Option<DomainKey>);

impl State {
    pub fn set_policy(&mut self, policy: Policy) {
        let former = self.swap_policy(policy);
        self.journal.record(None, Step::Policy(Box::new(former)));
    }

    pub fn put_node(&mut self, node: Arc<Node>) {
        self.open_columns(&node.capacity);
        self.open_columns(&node.baseline);
        self.open_columns(&node.leaving);
        let id = self.find_node(&node.name).unwrap_or_else(|| self.vacant_slot(&node));
        let entry = self.node(id);
        if entry.is_live && entry.facts == node {
            return;
        }
        if entry.lists_pods != node.capacity.contains(PODS) {
            entry.residents.clone().into_iter().for_each(|resident| self.note(resident));
        }
        let domain = DomainKey::of(&node, &self.policy.failure_domain);
        self.set_node(id, (node, Some(domain)));
    }

    /// Removes a node with the workloads that are still on it.
    pub fn remove_node(&mut self, name: &str) {
        let Some(id) = self.find_node(name) else { return };
        for resident in self.node(id).residents.clone() {
            self.replace(resident, None);
        }
        for relying in self.relying_on(id) {
            self.doubt_workload(relying);
            self.set_failover(relying, None, Cover::Uncovered(Gap::Unknown));
        }
        // The name stays until the changes are taken, because they are told in names.
        let blank = Node { state: NodeState::Offline, ..Node::new(name.into(), Default::default()) };
        self.set_node(id, (Arc::new(blank), None));
    }

    /// Makes the nodes one failure domain.
    pub fn suppose_lost(&mut self, nodes: &[NodeId]) {
        nodes.iter().for_each(|id| self.set_node(*id, (self.node(*id).facts.clone(), Some(DomainKey::Supposed))));
    }

    /// Adds a workload, or replaces the one of its name, with the cover that it states.
    pub fn put_workload(&mut self, placed: Placed) -> Result<(), UnknownNode> {
        let find = |node: &Name| {
            let unknown = || UnknownNode { workload: placed.workload.name.clone(), node: node.clone() };
            self.node_ids.get(node).copied().ok_or_else(unknown)
        };
        let (node, failover) = (find(&placed.node)?, placed.failover.as_ref().map(find).transpose()?);
        let need = self.need_of_fact(&placed.workload.shape);
        let next = self.next_id();
        let (name, cover) = (placed.workload.name.clone(), placed.cover);
        let (devices, failover_devices, devices_on) =
            (placed.devices, placed.failover_devices, failover.unwrap_or_default());
        let entry = WorkloadEntry {
            failover,
            cover,
            devices,
            failover_devices,
            devices_on,
            ..WorkloadEntry::new(placed.workload, need, node)
        };
        let id = match self.workload_ids.entry(name) {
            btree_map::Entry::Occupied(known) => {
                let id = *known.get();
                let former = self.workload(id);
                let same_claim = former.need.shape == entry.need.shape
                    && (former.node, former.failover, former.cover) == (node, failover, cover)
                    && (&former.devices, former.planned_devices()) == (&entry.devices, entry.planned_devices());
                self.replace(id, Some(entry));
                if same_claim {
                    return Ok(());
                }
                self.doubts.room_appeared = true;
                id
            }
            btree_map::Entry::Vacant(name) => {
                name.insert(next);
                self.create(entry)
            }
        };
        self.doubt_workload(id);
        Ok(())
    }

    pub fn remove_workload(&mut self, name: &str) {
        if let Some(&id) = self.workload_ids.get(name) {
            self.replace(id, None);
            self.doubts.room_appeared = true;
        }
    }

    /// Starts afresh once resources that have come and gone take up more columns than real ones could.
    pub(super) fn compact_if_cluttered(&mut self) {
        let most = 2 * limits::RESOURCE_NAMES;
        if self.ledger.columns.len() > most && self.resource_names().len() < most {
            self.compact();
        }
    }

    /// Call it before the cluster grows to this many nodes, with no changes pending.
    pub fn prepare_for(&mut self, nodes: usize) {
        let columns = self.ledger.columns.len();
        if nodes * columns > limits::ACCOUNTS_PER_CLUSTER && self.resource_names().len() + 1 < columns {
            self.compact();
        }
    }

    fn compact(&mut self) {
        let mut fresh = Self::new(self.policy.clone(), self.needs.bind);
        self.nodes().for_each(|(_, node)| fresh.put_node(node.facts.clone()));
        self.workloads().for_each(|entry| fresh.put_workload(self.placed(entry)).expect("its nodes were copied"));
        fresh.set_retry_pending(self.retry.left > 0);
        (fresh.journal, fresh.doubts) = Default::default();
        fresh.interrupt = self.interrupt.clone();
        *self = fresh;
    }

    pub(super) fn swap_policy(&mut self, policy: Policy) -> Policy {
        let former = std::mem::replace(&mut self.policy, policy);
        let basis = |policy: &Policy| {
            (
                policy.failure_domain.clone(),
                policy.overcommit.clone(),
                policy.soft_on_failover.clone(),
                policy.devices.clone(),
            )
        };
        if basis(&former) == basis(&self.policy) {
            return former;
        }
        let ids: Vec<_> = self.workload_ids.values().copied().collect();
        self.while_detached(&ids, |state| {
            (state.needs, state.domains) = (Needs::new(state.needs.bind), Default::default());
            state.forget_layouts();
            (state.scores, state.survey) = Default::default();
            for node in Vec::from_iter(state.nodes().map(|(id, _)| id)) {
                let key = DomainKey::of(&state.node(node).facts, &state.policy.failure_domain);
                state.node_mut(node).domain = state.domains.join(key, node);
                state.enter_limits(node);
            }
            for id in &ids {
                let need = state.need_of_fact(&state.workload(*id).record.shape.clone());
                state.workload_mut(*id).need = need;
            }
        });
        former
    }

    fn set_node(&mut self, id: NodeId, standing: Standing) {
        let former = self.swap_node(id, standing);
        self.journal.record(None, Step::Node(id, Box::new(former)));
    }

    pub(super) fn swap_node(&mut self, id: NodeId, (facts, domain): Standing) -> Standing {
        fn kind(node: &Node) -> impl PartialEq {
            (&node.labels, &node.taints, &node.group, node.state, node.capacity.contains(PODS))
        }
        let entry = self.node(id);
        let former = (entry.facts.clone(), entry.is_live.then(|| self.domains.key(entry.domain).clone()));
        let is_same_kind = entry.is_live == domain.is_some()
            && kind(&former.0) == kind(&facts)
            && (former.0.capacity == facts.capacity || self.device_counts(&former.0) == self.device_counts(&facts));
        if !is_same_kind || domain != former.1 || former.0.capacity != facts.capacity {
            self.scores = None;
        }
        self.doubts.node_opened |=
            facts.state == NodeState::Ready && former.0.state != NodeState::Ready || !self.node(id).is_live;
        let entry = self.node(id);
        let residents = entry.residents.iter().copied().filter(|_| !is_same_kind || domain != former.1);
        let residents = residents.sorted_unstable().collect_vec();
        let mut relying = if is_same_kind { Vec::new() } else { self.relying_on(id) };
        relying.retain(|workload| self.workload(*workload).node != id);
        relying.iter().for_each(|workload| self.detach_failover(*workload));
        self.while_detached(&residents, |state| {
            if domain != former.1 {
                match former.1 {
                    Some(_) => state.domains.leave(state.node(id).domain, id),
                    None => {
                        state.node_ids.insert(facts.name.clone(), id);
                        state.nodes_in_order.insert(facts.name.clone(), id);
                    }
                }
                match domain.clone() {
                    Some(key) => state.node_mut(id).domain = state.domains.join(key, id),
                    None => {
                        state.node_ids.remove(&facts.name);
                        state.nodes_in_order.remove(&facts.name);
                    }
                }
            }
            if !is_same_kind {
                state.sets = Default::default();
            }
            if !is_same_kind || domain != former.1 {
                state.forget_layouts();
            }
            let (lists_pods, entry) = (facts.capacity.contains(PODS), &mut state.nodes[id.index()]);
            state.nodes_listing_pods =
                state.nodes_listing_pods + usize::from(lists_pods) - usize::from(entry.lists_pods);
            (entry.facts, entry.lists_pods, entry.is_live) = (facts, lists_pods, domain.is_some());
            state.ledger.set_lists_pods(id, lists_pods);
            state.enter_limits(id);
        });
        for workload in relying {
            self.attach_failover(workload);
            self.doubt_workload(workload);
        }
        former
    }

    /// Takes workloads out of the books while what their entries were derived from changes.
    fn while_detached(&mut self, ids: &[WorkloadId], edit: impl FnOnce(&mut Self)) {
        ids.iter().for_each(|id| self.detach(*id));
        edit(self);
        for id in ids {
            self.attach(*id);
            self.doubt_workload(*id);
        }
    }

    /// The workloads whose failover node this is.
    pub fn relying_on(&self, node: NodeId) -> Vec<WorkloadId> {
        let NodeEntry { inflows, uncovered, .. } = self.node(node);
        inflows.values().flat_map(|inflow| &inflow.members).chain(uncovered).copied().sorted_unstable().collect()
    }

    fn vacant_slot(&mut self, node: &Node) -> NodeId {
        self.vacant_nodes.pop().unwrap_or_else(|| {
            let facts = Arc::new(Node::new(node.name.clone(), Default::default()));
            let (is_live, lists_pods, domain, residents, banks, inflows, uncovered) = Default::default();
            self.nodes.push(NodeEntry { facts, banks, is_live, lists_pods, domain, residents, inflows, uncovered });
            self.ledger.grow(self.nodes.len());
            NodeId::at(self.nodes.len() - 1)
        })
    }

    fn enter_limits(&mut self, id: NodeId) {
        let node = self.node(id).facts.clone();
        for column in 0..self.ledger.columns.len() {
            let name = &self.ledger.columns[column].name;
            let ratio = self.policy.overcommit.get(name).copied().unwrap_or(Amount::ONE);
            let (limit, baseline) = (node.capacity.amount(name).scaled(ratio), node.baseline.amount(name));
            let amounts = [limit, baseline, node.leaving.amount(name)].map(Amount::milli);
            self.ledger.set_limit(id, column, amounts, node.state == NodeState::Ready);
            self.refresh_indexes(id, column);
        }
        self.enter_banks(id);
        self.rescore(id);
        self.node_totals.take();
        self.doubts.nodes.push(id);
        self.doubts.room_appeared = true;
    }
}
