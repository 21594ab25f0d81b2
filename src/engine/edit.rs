//! Records facts: nodes, workloads and policy. These calls never refuse. They note what they put in doubt, for
//! [`Cluster::settle`].

use std::{collections::btree_map, sync::Arc};

use super::{Cluster, Entry, Host, NodeId, WorkloadId, domains::DomainKey};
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

impl Cluster {
    pub fn set_policy(&mut self, policy: Policy) {
        let former = std::mem::replace(&mut self.policy, policy);
        let basis = |policy: &Policy| {
            (policy.failure_domain.clone(), policy.overcommit.clone(), policy.soft_on_failover.clone())
        };
        if basis(&former) == basis(&self.policy) {
            return;
        }
        let ids: Vec<_> = self.workload_ids.values().copied().collect();
        self.while_detached(&ids, |cluster| {
            cluster.needs = Default::default();
            cluster.domains = Default::default();
            for node in 0..cluster.hosts.len() as NodeId {
                if cluster.host(node).live {
                    let key = DomainKey::of(&cluster.host(node).node, &cluster.policy.failure_domain);
                    cluster.host_mut(node).domain = cluster.domains.join(key, node);
                    cluster.enter_limits(node);
                }
            }
            for id in &ids {
                let need = cluster.need_of_fact(&cluster.entry(*id).workload.shape.clone());
                cluster.entry_mut(*id).need = need;
            }
        });
    }

    pub fn put_node(&mut self, node: Arc<Node>) {
        self.open_columns(&node.capacity);
        self.open_columns(&node.baseline);
        let Some(&id) = self.node_ids.get(&node.name) else { return self.add_node(node) };
        let former = self.host(id).node.clone();
        if former == node {
            return;
        }
        let same_kind = (&former.labels, &former.taints, &former.group, former.state, former.capacity.contains(PODS))
            == (&node.labels, &node.taints, &node.group, node.state, node.capacity.contains(PODS));
        if same_kind {
            self.host_mut(id).node = node;
            return self.enter_limits(id);
        }
        for resident in self.host(id).residents.clone() {
            self.note(resident);
        }
        let mut involved = self.dependants(id);
        involved.extend(&self.host(id).residents);
        involved.sort_unstable();
        involved.dedup();
        self.while_detached(&involved, |cluster| {
            let key = DomainKey::of(&node, &cluster.policy.failure_domain);
            if key != *cluster.domains.key(cluster.host(id).domain) {
                cluster.move_to_domain(id, key);
            }
            cluster.install(id, node);
        });
    }

    /// Removes a node with the workloads that are still on it.
    pub fn remove_node(&mut self, name: &str) {
        let Some(id) = self.node_ids.remove(name) else { return };
        for resident in self.host(id).residents.clone() {
            self.replace(resident, None);
        }
        for dependant in self.dependants(id) {
            self.doubt_workload(dependant);
            self.retarget(dependant, None, Cover::Uncovered(Gap::Unknown));
        }
        self.journal.removed_nodes.push(id);
        self.domains.leave(self.host(id).domain, id);
        // The name stays until the changes are taken, because they are told in names.
        self.install(id, Arc::new(Node { state: NodeState::Offline, ..Node::new(name.into(), Default::default()) }));
        self.host_mut(id).live = false;
    }

    /// Adds a workload, or replaces the one of its name, with the cover that it states.
    pub fn put_workload(&mut self, placed: Placed) -> Result<(), UnknownNode> {
        let find = |node: &Name| {
            let unknown = || UnknownNode { workload: placed.workload.name.clone(), node: node.clone() };
            self.node_ids.get(node).copied().ok_or_else(unknown)
        };
        let (node, target) = (find(&placed.node)?, placed.failover.as_ref().map(find).transpose()?);
        let need = self.need_of_fact(&placed.workload.shape);
        let next = self.next_id();
        let id = match self.workload_ids.entry(placed.workload.name.clone()) {
            btree_map::Entry::Occupied(known) => {
                let id = *known.get();
                let former = self.entry(id);
                let same_claim = former.need.shape == need.shape
                    && (former.node, former.target, former.cover) == (node, target, placed.cover);
                self.replace(
                    id,
                    Some(Entry { target, cover: placed.cover, ..Entry::new(placed.workload, need, node) }),
                );
                if same_claim {
                    return Ok(());
                }
                self.doubts.room_appeared = true;
                id
            }
            btree_map::Entry::Vacant(name) => {
                name.insert(next);
                self.create(Entry { target, cover: placed.cover, ..Entry::new(placed.workload, need, node) })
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

    /// Asks that a `restart` workload that already has a record fail over to this node, if that holds.
    pub fn suggest_failover(&mut self, workload: &str, node: &str) {
        if let (Some(&id), Some(&node)) = (self.workload_ids.get(workload), self.node_ids.get(node)) {
            self.doubts.hints.push((id, node));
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
        let mut fresh = Self::new(self.policy.clone());
        self.nodes().for_each(|node| fresh.put_node(node.clone()));
        self.workloads().for_each(|placed| fresh.put_workload(placed).expect("its nodes were copied"));
        fresh.set_retry_pending(self.is_retry_pending());
        (fresh.journal, fresh.doubts) = Default::default();
        fresh.interrupt = self.interrupt.clone();
        *self = fresh;
    }

    pub(super) fn move_to_domain(&mut self, node: NodeId, key: DomainKey) {
        self.domains.leave(self.host(node).domain, node);
        self.host_mut(node).domain = self.domains.join(key, node);
    }

    /// Takes workloads out of the books while what their entries were derived from changes.
    pub(super) fn while_detached(&mut self, ids: &[WorkloadId], edit: impl FnOnce(&mut Self)) {
        ids.iter().for_each(|id| self.detach(*id));
        edit(self);
        for id in ids {
            self.attach(*id);
            self.doubt_workload(*id);
        }
    }

    /// The workloads whose failover node this is.
    pub(super) fn dependants(&self, node: NodeId) -> Vec<WorkloadId> {
        let host = self.host(node);
        let mut ids: Vec<_> =
            host.cells.values().flat_map(|cell| &cell.members).chain(&host.holders).copied().collect();
        ids.sort_unstable();
        ids
    }

    fn add_node(&mut self, node: Arc<Node>) {
        let id = self.vacant_hosts.pop().unwrap_or(self.hosts.len() as NodeId);
        let host = Host {
            node: node.clone(),
            live: true,
            lists_pods: false,
            domain: self.domains.join(DomainKey::of(&node, &self.policy.failure_domain), id),
            residents: Vec::new(),
            cells: Default::default(),
            holders: Vec::new(),
        };
        match self.hosts.get_mut(id as usize) {
            Some(vacant) => *vacant = host,
            None => self.hosts.push(host),
        }
        self.ledger.grow(self.hosts.len());
        self.node_ids.insert(node.name.clone(), id);
        self.install(id, node);
    }

    fn install(&mut self, id: NodeId, node: Arc<Node>) {
        let lists_pods = node.capacity.contains(PODS);
        self.nodes_listing_pods =
            self.nodes_listing_pods + usize::from(lists_pods) - usize::from(self.host(id).lists_pods);
        self.ledger.set_lists_pods(id, lists_pods);
        let host = self.host_mut(id);
        (host.node, host.lists_pods) = (node, lists_pods);
        self.eligibility = Default::default();
        self.enter_limits(id);
    }

    fn enter_limits(&mut self, id: NodeId) {
        let node = self.host(id).node.clone();
        for column in 0..self.ledger.columns.len() {
            let name = &self.ledger.columns[column].name;
            let ratio = self.policy.overcommit.get(name).copied().unwrap_or(Amount::ONE);
            let (limit, baseline) = (node.capacity.amount(name).scaled(ratio), node.baseline.amount(name));
            self.ledger.set_limit(id, column, limit.milli(), baseline.milli(), node.state == NodeState::Ready);
            self.refresh_indexes(id, column);
        }
        self.node_totals.take();
        self.doubts.nodes.push(id);
        self.doubts.room_appeared = true;
    }
}
