//! The answers to the scheduler: which node a pod gets, and whom it may evict.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use itertools::Itertools;
use tracing::{debug, info};

use super::{
    Extender,
    books::{Grant, Loan, Predecessor, Preemptor, Refused, Vacancy, is_lost, other_revisions},
    link::is,
    metrics::Outcome,
    plan::{self, Plan},
    protocol::Victims,
};
use crate::{
    formats::kubernetes::Pod,
    model::Name,
    reporter::printable,
    wire::{AllocationRequest, Code, Lifecycle, Problem, Workload, WorkloadRequest},
};

/// Beyond this, what it knows of the cluster is too old to refuse anything on.
const LONGEST_LAG: Duration = Duration::from_secs(60);
/// How long a successor leaves the only free room to the pods that it is held for.
const SUCCESSOR_PATIENCE: Duration = Duration::from_secs(30);
/// Candidates for preemption that are not reached in this time are dropped.
const PREEMPTION_BUDGET: Duration = Duration::from_millis(500);

const MOST_TWINS: usize = 31;

pub enum Answer {
    Any,
    Only(Name),
    None(String),
}

/// By node.
pub type Candidates = BTreeMap<Name, Victims>;

struct Choice {
    /// `None` leaves it to the scheduler.
    node: Option<Name>,
    outcome: Outcome,
    predecessor: Option<Predecessor>,
}

struct Refusal {
    why: String,
    is_over_quota: bool,
}

impl Refusal {
    fn for_now(why: &str) -> Self {
        Self { why: format!("Plimsoll asks it to wait: {why}"), is_over_quota: false }
    }
}

impl From<Problem> for Refusal {
    /// The scheduler explains the nodes that it did not offer, so those are left out.
    fn from(problem: Problem) -> Self {
        let own = problem.reasons.iter().flatten().filter(|it| !["selector", "state", "taint"].contains(&&*it.reason));
        let causes = own.map(|it| format!("{} {}", it.nodes, it.detail)).join("; ");
        let is_over_quota = is(&problem, Code::QuotaExceeded);
        let why = match causes.is_empty() {
            true => format!("Plimsoll refuses it: {problem}"),
            false => format!("Plimsoll keeps this room for failover ({causes})"),
        };
        Self { why, is_over_quota }
    }
}

impl Extender {
    pub(super) fn filter(&mut self, pod: &Pod, offered: &[Name]) -> Answer {
        let name = &pod.name.0;
        if let Some(grant) = self.books.grants.get_mut(name) {
            // After a loss, the pod may be a successor and the room somebody else's.
            let is_outdated =
                grant.is_early && self.books.vacancies.values().any(|it| it.was_lost || it.is_open_to(pod));
            if grant.uid == pod.uid && offered.contains(&grant.node) && !is_outdated {
                grant.at = Instant::now();
                if std::mem::take(&mut grant.is_early) {
                    self.metrics.count(Outcome::Admitted);
                }
                return Answer::Only(grant.node.clone());
            }
            self.revoke(name);
        }
        let workload = self.view.mirror.workload(pod);
        let decision = match self.view.lag() > LONGEST_LAG {
            true => Ok(Choice { node: None, outcome: Outcome::Passed, predecessor: None }),
            false => self.decide(pod, &workload, offered),
        };
        let (outcome, answer) = match decision {
            Ok(_) if self.settings.is_audit => (Outcome::Passed, Answer::Any),
            Err(Refusal { why, .. }) if self.settings.is_audit => {
                info!("audit: {} would have been refused: {}", printable(name), printable(why));
                (Outcome::WouldRefuse, Answer::Any)
            }
            Ok(Choice { node: None, outcome, .. }) => (outcome, Answer::Any),
            Ok(Choice { node: Some(node), outcome, predecessor }) => {
                debug!(pod = %printable(name), node = %printable(&node), "{}", outcome.name());
                let (uid, at) = (pod.uid.clone(), Instant::now());
                self.grant(pod, Grant { uid, node: node.clone(), workload, at, is_early: false, predecessor }, outcome);
                (outcome, Answer::Only(node))
            }
            Err(Refusal { why, is_over_quota }) => {
                debug!(pod = %printable(name), "{}", printable(&why));
                self.refuse(pod, workload, is_over_quota);
                (Outcome::Refused, Answer::None(why))
            }
        };
        self.metrics.count(outcome);
        answer
    }

    fn decide(&mut self, pod: &Pod, workload: &Workload, offered: &[Name]) -> Result<Choice, Refusal> {
        let is_behind = self.view.mirror.pod(&pod.name).is_some_and(|known| !known.node.is_empty());
        if is_behind && !self.settings.is_audit {
            return Err(Refusal::for_now("an earlier pod of this name is not yet seen to have gone"));
        }
        if self.pace.is_pressed() || self.books.is_preempting(pod) {
            self.report();
        }
        if let Some(choice) = self.follow_plan(pod, workload, offered) {
            return Ok(choice);
        }
        let vacancy = self.best_vacancy(pod, workload, offered);
        let refusal = match self.books.reason_to_wait(pod).filter(|_| vacancy.is_none()) {
            Some(why) => Refusal::for_now(why),
            None if self.books.vacancies.contains_key(&pod.name.0) => Refusal::for_now("it has outgrown its place"),
            None => match self
                .admit_with_twins(pod, workload, offered)
                .map_or_else(|| self.admit(workload, offered), Ok)
            {
                Ok(node) => return Ok(Choice { node: Some(node), outcome: Outcome::Admitted, predecessor: vacancy }),
                Err(problem) => problem.into(),
            },
        };
        match vacancy.or_else(|| self.best_outgoing(pod, workload, offered)) {
            Some(predecessor) if predecessor.place.holds(workload) || !refusal.is_over_quota => {
                self.succeed(pod, workload, offered, predecessor)
            }
            None if !refusal.is_over_quota => {
                let node = self.make_exception(pod, workload, offered).ok_or(refusal)?;
                Ok(Choice { node: Some(node), outcome: Outcome::Admitted, predecessor: None })
            }
            _ => Err(refusal),
        }
    }

    /// Replicas are alike, so a lost pod's successor takes any of their failover nodes that the scheduler offers.
    fn follow_plan(&mut self, pod: &Pod, workload: &Workload, offered: &[Name]) -> Option<Choice> {
        let lost =
            self.books.vacancies_for(pod).filter(|it| is_lost(&self.view.mirror, &it.node) && it.holds(workload));
        let lost = Vec::from_iter(lost.map(|vacancy| vacancy.name().clone()));
        if lost.is_empty() {
            return None;
        }
        self.catch_up(true);
        self.mend_plan();
        self.pace.steered_at = Some(Instant::now());
        lost.iter().find_map(|name| {
            let node = self.plan.failover_of(name).filter(|node| offered.contains(node))?;
            let predecessor = Predecessor { place: self.books.vacancies.get(name)?.clone(), is_running: false };
            Some(Choice { node: Some(node), outcome: Outcome::Steered, predecessor: Some(predecessor) })
        })
    }

    fn best_vacancy(&self, pod: &Pod, workload: &Workload, offered: &[Name]) -> Option<Predecessor> {
        let has_offered_failover =
            |it: &Vacancy| self.plan.failover_of(it.name()).is_some_and(|it| offered.contains(&it));
        let merit = |it: &&Vacancy| (it.holds(workload), offered.contains(&it.node), has_offered_failover(it));
        Some(Predecessor { place: self.books.vacancies_for(pod).max_by_key(merit)?.clone(), is_running: false })
    }

    fn best_outgoing(&self, pod: &Pod, workload: &Workload, offered: &[Name]) -> Option<Predecessor> {
        let mirror = &self.view.mirror;
        let outgoing = Vec::from_iter(self.books.outgoing(pod, mirror, self.settings.max_loans));
        let mut converter = mirror.converter(outgoing.iter().copied());
        let places = outgoing.iter().map(|old| Vacancy::new(mirror, old.node.clone(), converter.workload(old)));
        let place = places.max_by_key(|it| (it.holds(workload), offered.contains(&it.node)))?;
        Some(Predecessor { place, is_running: true })
    }

    /// Reserves the room on the server. If that is away, the copy of its plan decides.
    fn admit(&mut self, workload: &Workload, offered: &[Name]) -> Result<Name, Problem> {
        let request = plan::request(&self.settings.cluster.0, workload, Some(offered));
        let answer = self.link.place(AllocationRequest { dry_run: Some(self.settings.is_audit), ..request });
        answer.and_then(|it| it.map(|mut nodes| nodes.remove(&workload.name.0)).transpose()).unwrap_or_else(|| {
            self.report();
            self.plan.find_node(workload, Some(offered)).inspect(|_| self.pace.press())
        })
    }

    /// The scheduler asks about one pod at a time, and would wait for a commit with each. So while there is room to
    /// spare, the replicas that wait behind this one share its request.
    fn admit_with_twins(&mut self, pod: &Pod, workload: &Workload, offered: &[Name]) -> Option<Name> {
        let books = &self.books;
        let is_plain =
            !pod.has_rules_about_pods() && !pod.has_claims() && workload.unmodelled.iter().flatten().count() == 0;
        let is_calm = books.refused.is_empty() && !books.vacancies.values().any(|it| it.was_lost || it.is_open_to(pod));
        if self.settings.is_audit || !is_plain || !is_calm {
            return None;
        }
        let twins = self.view.mirror.twins(&pod.name, MOST_TWINS).filter(|it| !books.grants.contains_key(&it.name.0));
        let twins =
            twins.take(MOST_TWINS).map(|it| (it.uid.clone(), Workload { name: it.name.clone(), ..workload.clone() }));
        let twins = Some(twins.collect_vec()).filter(|twins| !twins.is_empty())?;
        let mut request = plan::request(&self.settings.cluster.0, workload, Some(offered));
        let more = twins.iter().map(|(_, twin)| WorkloadRequest::like(twin.clone(), 1));
        request.workloads.get_or_insert_default().extend(more);
        let mut nodes = self.link.place(request)?.ok()?;
        for (uid, workload) in twins {
            let (name, node) = nodes.remove_entry(&workload.name.0)?;
            self.pace.touch([node.clone()]);
            self.books
                .grants
                .insert(name, Grant { uid, node, workload, at: Instant::now(), is_early: true, predecessor: None });
        }
        nodes.remove(&pod.name.0)
    }

    /// The cluster once the pods that are on their way out have gone, and these too.
    fn suppose_gone(&self, more: &[&Name]) -> Plan {
        let (mirror, books) = (&self.view.mirror, &self.books);
        let stopping = mirror.pods().filter(|pod| pod.lifecycle() == Some(Lifecycle::Terminating));
        let stopping = stopping.filter(|pod| !books.vacancies.contains_key(&pod.name.0) && !is_lost(mirror, &pod.node));
        self.plan.without(stopping.map(|pod| &pod.name.0).chain(books.loans.keys()).chain(more.iter().copied()))
    }

    /// For a pod that has no room beside its predecessor. It is judged by the cluster without that one. If it asks for
    /// nothing new, or its node is leaving, it gets a node even where cover is lost: running work comes first.
    fn succeed(
        &mut self,
        pod: &Pod,
        workload: &Workload,
        offered: &[Name],
        predecessor: Predecessor,
    ) -> Result<Choice, Refusal> {
        self.catch_up(false);
        let place = &predecessor.place;
        let is_displaced = !predecessor.is_running && place.is_on_a_closed_node(&self.view.mirror);
        let planned = self.plan.failover_of(place.name()).filter(|node| offered.contains(node));
        if is_displaced && planned.is_some() && place.holds(workload) {
            return Ok(Choice { node: planned, outcome: Outcome::Steered, predecessor: Some(predecessor) });
        }
        let mut is_owed = is_displaced || place.is_like(workload);
        let has_loan = self.books.open_loans(&self.view.mirror).any(|loan| loan.owner == *pod.owner());
        if !is_owed && (predecessor.is_running || has_loan) {
            self.check_rollout(pod, workload)?;
            is_owed = true;
        }
        let mut after = self.suppose_gone(&[place.name()]);
        let home = Vec::from_iter(offered.iter().filter(|node| **node == place.node).cloned());
        let covered = after.find_node(workload, Some(&home)).or_else(|_| after.find_node(workload, Some(offered)));
        let (node, outcome) = match covered {
            Ok(node) => (Some(node), Outcome::Lent),
            Err(problem) if !is_owed => return Err(problem.into()),
            Err(_) => match after.force(workload, Some(offered)) {
                Ok(node) => (Some(node), Outcome::Lent),
                Err(_) if self.has_waited(pod, place) => (None, Outcome::Passed),
                Err(_) => return Err(Refusal::for_now("this room is held for the successors of other lost pods")),
            },
        };
        Ok(Choice { node, outcome, predecessor: Some(predecessor) })
    }

    /// Nobody can tell which old pod the controller will stop, so a rollout that asks for more may borrow only if all
    /// of it would be covered in the end.
    fn check_rollout(&self, pod: &Pod, workload: &Workload) -> Result<(), Problem> {
        let old = other_revisions(pod, &self.view.mirror).map(|old| &old.name.0);
        let old = old.filter(|name| !self.books.loans.contains_key(*name));
        let old = Vec::from_iter(old.chain(self.books.vacancies_for(pod).map(Vacancy::name)));
        self.suppose_gone(&old).check_copies(workload, old.len())
    }

    fn has_waited(&self, pod: &Pod, place: &Vacancy) -> bool {
        let is_long_ago = |since: Instant| since.elapsed() > SUCCESSOR_PATIENCE;
        self.books.refused.get(&pod.name.0).is_some_and(|it| is_long_ago(it.since))
            && (is_long_ago(place.since) || !self.books.vacancies.contains_key(place.name()))
    }

    /// A pod that has evicted others is held to what was supposed when it was allowed to. One that can have no
    /// failover node, such as a replica on a zonal disk, needs none if its owner has said what loss it accepts.
    fn make_exception(&mut self, pod: &Pod, workload: &Workload, offered: &[Name]) -> Option<Name> {
        let is_preempting = self.books.is_preempting(pod);
        if !is_preempting && (self.books.reason_to_wait(pod).is_some() || !self.accepts_loss(pod)) {
            return None;
        }
        self.catch_up(false);
        let node = match is_preempting {
            true => self.suppose_gone(&[]).find_node(workload, Some(offered)).ok(),
            false => self.plan.find_node_if_pinned(workload, Some(offered)),
        };
        node.inspect(|_| self.pace.press())
    }

    /// Whether its owner could spare a replica, given enough of them. How many it will have is not known.
    pub(super) fn accepts_loss(&self, pod: &Pod) -> bool {
        const MANY: usize = 1_000;
        let declared = self.view.mirror.acceptances(std::iter::repeat_n(pod, MANY), std::iter::empty());
        declared.iter().any(|it| (it.min_available as usize) < MANY)
    }

    fn grant(&mut self, pod: &Pod, grant: Grant, outcome: Outcome) {
        let (name, books) = (&pod.name.0, &mut self.books);
        if let Some(Predecessor { place, .. }) = &grant.predecessor {
            books.vacancies.remove(place.name());
            let mirror = &self.view.mirror;
            let lingers = place.name() != name && mirror.pod(place.name()).is_some() && !is_lost(mirror, &place.node);
            if lingers && outcome != Outcome::Admitted {
                books.loans.insert(place.name().clone(), Loan { owner: pod.owner().clone(), since: grant.at });
            }
            self.pace.touch([place.node.clone()]);
            self.pace.press();
        }
        self.pace.touch([grant.node.clone()]);
        books.refused.remove(name);
        books.preemptors.remove(name);
        books.grants.insert(name.clone(), grant);
    }

    fn refuse(&mut self, pod: &Pod, workload: Workload, is_over_quota: bool) {
        let earlier = self.books.refused.get(&pod.name.0).map(|refused| refused.since);
        if earlier.is_none() {
            self.pace.touch([]);
        }
        let (since, considered_at) = (earlier.unwrap_or_else(Instant::now), self.pace.changes);
        let refused = Refused { pod: pod.clone(), workload, since, is_over_quota, considered_at };
        self.books.refused.insert(pod.name.0.clone(), refused);
    }

    /// Keeps the candidates after whose eviction the pod would be admitted.
    pub(super) fn preempt(&mut self, pod: &Pod, mut candidates: Candidates) -> Candidates {
        let workload = self.view.mirror.workload(pod);
        let is_successor = self.books.vacancies_for(pod).any(|vacancy| vacancy.holds(&workload));
        if self.settings.is_audit || self.view.lag() > LONGEST_LAG || is_successor {
            return candidates;
        }
        self.catch_up(false);
        let request =
            plan::request(&self.settings.cluster.0, &workload, Some(&candidates.keys().cloned().collect_vec()));
        let answer = self.link.place(AllocationRequest { dry_run: Some(true), ..request });
        let is_over_quota = answer.is_some_and(|it| it.is_err_and(|problem| is(&problem, Code::QuotaExceeded)));
        let may_evict = !is_over_quota && !self.books.is_preempting(pod);
        let residents = self.view.mirror.pods().filter(|other| candidates.contains_key(&other.node));
        let by_uid = BTreeMap::from_iter(residents.map(|other| (&other.uid, other)));
        let (started, base, mut victims_owners) = (Instant::now(), self.suppose_gone(&[]), Vec::new());
        candidates.retain(|node, victims| {
            let victims = Vec::from_iter(victims.uids().filter_map(|uid| by_uid.get(uid)));
            let helps = may_evict && started.elapsed() < PREEMPTION_BUDGET && {
                let mut after = base.without(victims.iter().map(|victim| &victim.name.0));
                after.find_node(&workload, Some(std::slice::from_ref(node))).is_ok()
            };
            victims_owners.extend(victims.iter().filter(|_| helps).map(|victim| victim.owner().clone()));
            helps
        });
        if candidates.is_empty() {
            self.metrics.vetoes.inc();
        } else {
            let preemptor = Preemptor { priority: pod.priority(), victims_owners, since: started };
            self.books.preemptors.insert(pod.name.0.clone(), preemptor);
        }
        self.refuse(pod, workload, is_over_quota);
        candidates
    }
}
