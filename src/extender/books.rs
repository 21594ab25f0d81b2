//! What the extender knows and Kubernetes does not: who is on the way to a node, who is owed a successor, and who
//! waits. Each map is by the name of a pod.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{
    formats::kubernetes::{Mirror, Pod},
    model::{DEFAULT, Name, Resources},
    reporter::digest,
    wire::{NodeState, Workload},
};

/// A rollout that is stuck for this long, a Deployment's default deadline, holds up nothing but itself.
const LOAN_TERM: Duration = Duration::from_secs(600);
/// Beyond its victims' usual grace period.
const PREEMPTION_TERM: Duration = Duration::from_secs(60);

/// A pod that was given a node and is not yet seen there. Reports list it there already.
pub struct Grant {
    pub uid: Name,
    pub node: Name,
    pub workload: Workload,
    pub at: Instant,
    /// It was placed along with a twin, and the scheduler has yet to ask.
    pub is_early: bool,
    /// What it took the place of, in case it never arrives.
    pub predecessor: Option<Predecessor>,
}

/// A protected pod that is stopping or gone. Reports list it as it was, which keeps its room and its failover node
/// for a successor.
#[derive(Clone)]
pub struct Vacancy {
    pub node: Name,
    pub workload: Workload,
    pub since: Instant,
    /// When there was last a reason to expect a successor.
    pub awaited_at: Instant,
    /// Its node was lost by the time that it stopped.
    pub was_lost: bool,
}

/// The pod whose place a new one may take: a vacancy, or one that a rolling update will stop next.
#[derive(Clone)]
pub struct Predecessor {
    pub place: Vacancy,
    pub is_running: bool,
}

/// A pod whose successor has been let into the reserve while it still takes room itself.
pub struct Loan {
    pub owner: Name,
    pub since: Instant,
}

pub struct Refused {
    pub pod: Pod,
    pub workload: Workload,
    pub since: Instant,
    pub is_over_quota: bool,
    /// The count of changes at which it was last considered for waking.
    pub considered_at: u64,
}

/// A pod that was allowed to evict others, and has no node yet.
pub struct Preemptor {
    pub priority: i32,
    pub victims_owners: Vec<Name>,
    pub since: Instant,
}

#[derive(Default)]
pub struct Books {
    pub grants: BTreeMap<Name, Grant>,
    pub vacancies: BTreeMap<Name, Vacancy>,
    pub loans: BTreeMap<Name, Loan>,
    pub refused: BTreeMap<Name, Refused>,
    pub preemptors: BTreeMap<Name, Preemptor>,
}

pub fn owner(workload: &Workload) -> &Name {
    workload.owner.as_ref().map(|owner| &owner.0).filter(|owner| !owner.is_empty()).unwrap_or(&workload.name.0)
}

pub fn size(workload: &Workload) -> &Resources {
    static NOTHING: Resources = Resources::new();
    workload.resources.as_ref().map_or(&NOTHING, |resources| &resources.0)
}

pub fn is_lost(mirror: &Mirror, node: &str) -> bool {
    mirror.node(node).is_none_or(|node| node.state == Some(NodeState::Offline))
}

/// The pods that a rolling update to this one's revision has yet to stop.
pub fn other_revisions<'a>(pod: &'a Pod, mirror: &'a Mirror) -> impl Iterator<Item = &'a Pod> {
    mirror.pods().filter(move |other| {
        other.owner() == pod.owner()
            && other.revision() != pod.revision()
            && other.is_protected()
            && !other.node.is_empty()
            && !is_lost(mirror, &other.node)
    })
}

impl Vacancy {
    pub fn new(mirror: &Mirror, node: Name, workload: Workload) -> Self {
        Self { was_lost: is_lost(mirror, &node), node, workload, since: Instant::now(), awaited_at: Instant::now() }
    }

    pub fn name(&self) -> &Name {
        &self.workload.name.0
    }

    /// A new pod does not name its predecessor, except that a StatefulSet's has the same name.
    pub fn is_open_to(&self, pod: &Pod) -> bool {
        owner(&self.workload) == pod.owner() && (*self.name() == pod.name.0 || !pod.owner().contains("/StatefulSet/"))
    }

    /// Its node is down or cordoned, or has a taint that keeps it out, which is how autoscalers drain.
    pub fn is_on_a_closed_node(&self, mirror: &Mirror) -> bool {
        let Some(node) = mirror.node(&self.node).filter(|node| node.state == Some(NodeState::Ready)) else {
            return true;
        };
        let taints = Vec::from_iter(node.taints.iter().flatten().cloned().map(Into::into));
        self.workload.clone().into_model().is_ok_and(|it| !it.into_new(&DEFAULT).shape.rules.tolerates(&taints))
    }

    /// Whether the workload is no larger.
    pub fn holds(&self, workload: &Workload) -> bool {
        size(workload).positive().all(|(resource, amount)| amount <= size(&self.workload).amount(resource))
    }

    /// Whether the workload asks for nothing new. Rules about pods are only counted, because they may name a revision.
    pub fn is_like(&self, workload: &Workload) -> bool {
        let rules = |it: &Workload| {
            let peers = it.scheduling.as_deref().map(|it| {
                let terms = [&it.pod_affinity, &it.pod_anti_affinity].map(|terms| terms.as_ref().map(Vec::len));
                digest((terms, it.topology_spread_constraints.as_ref().map(Vec::len), &it.host_ports))
            });
            digest((&it.node_selector, &it.node_affinity, &it.tolerations, it.failure_domain, peers))
        };
        self.holds(workload) && rules(workload) == rules(&self.workload)
    }
}

impl Books {
    pub fn vacancies_for<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Vacancy> {
        self.vacancies.values().filter(|vacancy| vacancy.is_open_to(pod))
    }

    /// The loans whose predecessors have not begun to stop.
    pub fn open_loans<'a>(&'a self, mirror: &'a Mirror) -> impl Iterator<Item = &'a Loan> {
        self.loans.iter().filter(|(name, _)| mirror.pod(name).is_some_and(Pod::is_protected)).map(|(_, loan)| loan)
    }

    /// The running pods of its Deployment's other revisions, if its rollout may borrow now.
    pub fn outgoing<'a>(&'a self, pod: &'a Pod, mirror: &'a Mirror, max_loans: usize) -> impl Iterator<Item = &'a Pod> {
        let may_borrow = pod.revision().is_some()
            && self.open_loans(mirror).all(|loan| loan.owner != *pod.owner())
            && self.open_loans(mirror).filter(|loan| loan.since.elapsed() < LOAN_TERM).count() < max_loans;
        may_borrow.then(|| other_revisions(pod, mirror)).into_iter().flatten()
    }

    /// Why it may not have room that appears just now, which somebody else has paid for.
    pub fn reason_to_wait(&self, pod: &Pod) -> Option<&'static str> {
        let was_refused = self.refused.contains_key(&pod.name.0);
        let is_behind = |it: &Preemptor| {
            it.priority > pod.priority()
                && it.since.elapsed() < PREEMPTION_TERM
                && (was_refused || it.victims_owners.contains(pod.owner()))
        };
        if self.preemptors.values().any(is_behind) {
            return Some("room is being freed for a pod of higher priority");
        }
        let is_lent = was_refused && self.loans.values().any(|loan| loan.since.elapsed() < LOAN_TERM);
        (is_lent && !self.is_preempting(pod)).then_some("a rollout or a drain has yet to give back what it borrowed")
    }

    pub fn is_preempting(&self, pod: &Pod) -> bool {
        self.preemptors.get(&pod.name.0).is_some_and(|it| it.since.elapsed() < PREEMPTION_TERM)
    }

    /// Undoes a grant. Returns the nodes that this changes.
    pub fn revoke(&mut self, name: &str) -> Vec<Name> {
        let Some(Grant { node, predecessor, .. }) = self.grants.remove(name) else { return Vec::new() };
        let mut nodes = vec![node];
        if let Some(Predecessor { place, is_running }) = predecessor {
            self.loans.remove(place.name());
            if !is_running {
                nodes.push(place.node.clone());
                self.vacancies.insert(place.name().clone(), place);
            }
        }
        nodes
    }
}
