//! Work that a node was told to run and then not to. The node may have started it in between, so a late report must
//! neither revive what was released nor lose what was sent elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use crate::model::Unheard;

use super::{Error, Pool};
use crate::model::{Effect, Name, NodeState, Placed, Time, Withdrawal};

/// How long after a withdrawal its node may still be starting the workload.
pub(super) const STARTING_MS: Time = 10 * 60 * 1000;
/// Only reports end withdrawals, and a cluster may send few. Those of offline nodes do not count.
const MOST_KEPT: usize = 100_000;

#[derive(Clone, Default)]
pub(super) struct Withdrawals {
    by_node: BTreeMap<(Name, Name), Withdrawal>,
    /// The workload and the node: of those that were only sent elsewhere, and of the others.
    redirected: BTreeSet<(Name, Name)>,
    released: BTreeSet<(Name, Name)>,
    /// The same of those that are unheard.
    unheard: BTreeSet<(Name, Name)>,
    by_age: BTreeSet<(Time, (Name, Name))>,
}

impl Withdrawals {
    pub fn len(&self) -> usize {
        self.by_node.len()
    }

    pub fn get(&self, node: &Name, workload: &Name) -> Option<&Withdrawal> {
        if self.by_node.is_empty() { None } else { self.by_node.get(&(node.clone(), workload.clone())) }
    }

    pub fn on<'a>(&'a self, node: &'a Name) -> impl Iterator<Item = (&'a Name, &'a Withdrawal)> {
        let later = self.by_node.range((node.clone(), Name::default())..);
        later.take_while(move |((other, _), _)| other == node).map(|((_, workload), it)| (workload, it))
    }

    /// The nodes that were to run a workload that now belongs elsewhere.
    pub fn former_destinations<'a>(&'a self, workload: &'a Name) -> impl Iterator<Item = &'a Name> {
        nodes_of(&self.redirected, workload)
    }

    /// The workloads that have any.
    pub fn redirected(&self) -> impl ExactSizeIterator<Item = &Name> {
        self.redirected.iter().map(|(workload, _)| workload)
    }

    /// The nodes that may run a workload without having said so.
    pub fn unheard_of<'a>(&'a self, workload: &'a Name) -> impl Iterator<Item = &'a Name> {
        nodes_of(&self.unheard, workload)
    }

    /// The queue from which a workload was released, if it left any node after that time.
    pub fn released_after<'a>(&'a self, workload: &'a Name, time: Time) -> Option<&'a Name> {
        let mut all = nodes_of(&self.released, workload).filter_map(|node| self.get(node, workload));
        all.find(|withdrawal| time < withdrawal.at)?.released_from.as_ref()
    }

    /// The withdrawals that a live node's report, taken at that time, has had its last say on.
    pub fn settled_by<'a>(&'a self, node: &'a Name, taken_at: Time) -> impl Iterator<Item = &'a Name> {
        self.on(node).filter(move |(_, it)| taken_at >= it.at + STARTING_MS).map(|(workload, _)| workload)
    }

    pub fn dump<'a>(&'a self, cluster: &'a Name) -> impl Iterator<Item = Effect> + 'a {
        self.by_node.iter().map(|((node, workload), withdrawal)| Effect::Withdrawal {
            cluster: cluster.clone(),
            node: node.clone(),
            workload: workload.clone(),
            withdrawal: Some(withdrawal.clone()),
        })
    }

    fn replace(&mut self, key: (Name, Name), withdrawal: Option<Withdrawal>) -> Option<Withdrawal> {
        let by_workload = || (key.1.clone(), key.0.clone());
        let former = self.by_node.remove(&key);
        if let Some(former) = &former {
            self.by_age.remove(&(former.at, key.clone()));
            self.redirected.remove(&by_workload());
            self.released.remove(&by_workload());
            self.unheard.remove(&by_workload());
        }
        if let Some(withdrawal) = withdrawal {
            self.by_age.extend((withdrawal.at != Withdrawal::WHILE_OFFLINE).then(|| (withdrawal.at, key.clone())));
            let index = if withdrawal.released_from.is_some() { &mut self.released } else { &mut self.redirected };
            index.insert(by_workload());
            self.unheard.extend(withdrawal.unheard.is_some().then(by_workload));
            self.by_node.insert(key, withdrawal);
        }
        former
    }
}

pub(super) fn nodes_of<'a>(index: &'a BTreeSet<(Name, Name)>, workload: &'a Name) -> impl Iterator<Item = &'a Name> {
    let later = (!index.is_empty()).then(|| index.range((workload.clone(), Name::default())..));
    later.into_iter().flatten().take_while(move |(other, _)| other == workload).map(|(_, node)| node)
}

impl Pool {
    pub(super) fn set_withdrawal(
        &mut self,
        cluster: &Name,
        (node, workload): (&Name, &Name),
        withdrawal: Option<Withdrawal>,
    ) -> Result<(), Error> {
        let (revision, state) = (self.revision + 1, self.cluster_mut(cluster)?);
        let former = state.withdrawals.replace((node.clone(), workload.clone()), withdrawal.clone());
        if former != withdrawal {
            state.tell_of_copy(node, workload, revision);
        }
        if former != withdrawal && self.recording {
            let (cluster, node, workload) = (|| cluster.clone(), || node.clone(), || workload.clone());
            let effect =
                |withdrawal| Effect::Withdrawal { cluster: cluster(), node: node(), workload: workload(), withdrawal };
            self.record(effect(withdrawal), effect(former));
        }
        Ok(())
    }

    /// Notes that the node is no longer to run the workload. A queue says that it was released from there. A copy that is
    /// unheard stays so.
    pub(super) fn withdraw(
        &mut self,
        cluster: &Name,
        (node, workload): (&Name, &Name),
        released_from: Option<&Name>,
        unheard: Option<Unheard>,
        now: Time,
    ) -> Result<(), Error> {
        let state = self.cluster(cluster)?;
        let (is_offline, known) =
            (state.is_offline(node), state.withdrawals.get(node, workload).and_then(|it| it.unheard.clone()));
        let may_send = known.as_ref().is_some_and(|known| known.may_send);
        let unheard = unheard.map(|it| Arc::new(Unheard { may_send: it.may_send || may_send, ..it })).or(known);
        let at = if is_offline && released_from.is_some() { Withdrawal::WHILE_OFFLINE } else { now };
        self.set_withdrawal(
            cluster,
            (node, workload),
            Some(Withdrawal { at, released_from: released_from.cloned(), unheard }),
        )?;
        let by_age = &self.cluster(cluster)?.withdrawals.by_age;
        match by_age.first().filter(|_| by_age.len() > MOST_KEPT).cloned() {
            Some((_, (node, workload))) => self.set_withdrawal(cluster, (&node, &workload), None),
            None => Ok(()),
        }
    }

    /// Takes it that a node has listed all that it ran at that time. While another node may yet send it a workload, that
    /// settles nothing, and once that one has been heard this one must be heard again.
    pub(super) fn hear(&mut self, cluster: &Name, node: &Name, taken_at: Time, now: Time) -> Result<(), Error> {
        let withdrawals = &self.cluster(cluster)?.withdrawals;
        let due = withdrawals.on(node).filter(|(_, it)| it.unheard.is_some() && it.at <= taken_at);
        for (workload, withdrawal) in Vec::from_iter(due.map(|(name, it)| (name.clone(), it.clone()))) {
            let state = self.cluster(cluster)?;
            let may_send = |it: &Withdrawal| it.unheard.as_ref().is_some_and(|copy| copy.may_send);
            let others = state
                .withdrawals
                .unheard_of(&workload)
                .filter(|it| *it != node && state.records.contains_key(*it) && !state.is_offline(it));
            let others =
                others.filter_map(|other| Some((other.clone(), state.withdrawals.get(other, &workload)?.clone())));
            let others = Vec::from_iter(others);
            if may_send(&withdrawal) {
                for (other, theirs) in &others {
                    self.set_withdrawal(cluster, (other, &workload), Some(Withdrawal { at: now, ..theirs.clone() }))?;
                }
            }
            let is_awaited = others.iter().any(|(_, theirs)| may_send(theirs));
            let unheard = withdrawal
                .unheard
                .filter(|_| is_awaited)
                .map(|it| Arc::new(Unheard { may_send: false, ..Unheard::clone(&it) }));
            self.set_withdrawal(cluster, (node, &workload), Some(Withdrawal { unheard, ..withdrawal }))?;
        }
        Ok(())
    }

    /// Withdraws workloads that have ended from every other node that may hold a copy.
    pub(super) fn withdraw_copies(&mut self, cluster: &Name, ended: &[Placed], now: Time) -> Result<(), Error> {
        let state = self.cluster(cluster)?;
        let mut copies = Vec::new();
        for Placed { workload, .. } in ended {
            let nodes = state.withdrawals.former_destinations(&workload.name);
            copies.extend(nodes.map(|node| (node.clone(), workload)));
        }
        for Placed { workload, .. } in ended {
            copies.extend(nodes_of(&state.copies, &workload.name).map(|node| (node.clone(), workload)));
        }
        copies.iter().try_for_each(|(node, it)| self.withdraw(cluster, (node, &it.name), Some(&it.queue), None, now))
    }

    /// For a workload that has just been sent to a node. If that node may have had one of its name before, a report that was
    /// taken before now says nothing about this one.
    pub(super) fn note_arrival(&mut self, cluster: &Name, placed: &Placed, now: Time) -> Result<(), Error> {
        let (state, name) = (self.cluster(cluster)?, &placed.workload.name);
        let (released_from, unheard) = match state.withdrawals.get(&placed.node, name) {
            Some(withdrawal) => (withdrawal.released_from.clone(), withdrawal.unheard.clone()),
            None if placed.workload.details().moving.is_some() => (None, None),
            None => return Ok(()),
        };
        self.set_withdrawal(cluster, (&placed.node, name), Some(Withdrawal { at: now, released_from, unheard }))
    }
}

impl super::ClusterState {
    /// Whether a node that is up was last known to run a second copy of the workload.
    pub(super) fn runs_stray(&self, node: &Name, workload: &Name) -> bool {
        self.stray(node, workload).is_some() && !self.is_offline(node)
    }

    pub(super) fn is_offline(&self, node: &str) -> bool {
        self.engine.node(node).is_some_and(|node| node.state == NodeState::Offline)
    }
}
