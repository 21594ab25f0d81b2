//! What the watches' changes, and the passing of time, mean for the books.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use tracing::warn;

use super::{
    Extender,
    books::{Books, Vacancy, is_lost, owner},
};
use crate::{
    formats::kubernetes::{Kind, Pod},
    model::Name,
    reporter::{Change, digest, printable},
    wire::{Lifecycle, NodeState, Recovery, Workload},
};

/// How long a vacancy outlasts its pod if no successor shows. On a live node this only has to bridge a controller's
/// reaction. After a loss the controllers may be failing over too.
const VACANCY_GRACE: Duration = Duration::from_secs(5);
const LOST_VACANCY_GRACE: Duration = Duration::from_secs(120);
/// On a live node, a vacancy passes for running work, so it must end even if its successor cannot use it.
const LONGEST_VACANCY: Duration = Duration::from_secs(600);
/// A binding that fails is not announced. One with volumes may take the scheduler's ten minutes.
const BINDING_TIME: Duration = Duration::from_secs(30);
const VOLUME_BINDING_TIME: Duration = Duration::from_secs(630);
/// A twin that is far back in the scheduler's queue must not keep room from those before it.
const EARLY_GRANT_TIME: Duration = Duration::from_secs(2);
/// The scheduler may know of a pod before the watch shows it.
const WATCH_DELAY: Duration = Duration::from_secs(10);

fn is_standing(pod: &Pod) -> bool {
    pod.is_protected() && !pod.node.is_empty()
}

impl Extender {
    pub(super) fn take(&mut self, kind: Kind, change: Change) {
        let mirror = &self.view.mirror;
        match (kind, &change) {
            _ if !self.pace.is_leading => _ = self.view.apply(kind, change),
            (Kind::Pod, Change::Put(object)) => {
                let (name, before) = (object.key.clone(), mirror.pod(&object.key).cloned());
                self.view.apply(kind, change);
                self.note_pod(&name, before);
            }
            (Kind::Pod, Change::Listed(objects)) => {
                let mut before = BTreeMap::from_iter(objects.iter().map(|it| (Name::from(&it.key), None)));
                before.extend(mirror.pods().map(|pod| (pod.name.0.clone(), Some(pod.clone()))));
                self.view.apply(kind, change);
                let (gone, others): (Vec<_>, Vec<_>) = before.into_iter().partition(|(name, before)| {
                    before.as_ref().is_some_and(is_standing) && !self.view.mirror.pod(name).is_some_and(is_standing)
                });
                gone.into_iter().chain(others).for_each(|(name, before)| self.note_pod(&name, before));
            }
            (Kind::Node, Change::Put(object)) => {
                let (name, before) = (Name::from(&object.key), digest(mirror.node(&object.key)));
                self.view.apply(kind, change);
                let after = self.view.mirror.node(&name);
                if digest(after) != before {
                    self.margin.doubt();
                    match after {
                        Some(_) => self.pace.touch([name]),
                        None => self.pace.touch_all(),
                    }
                    self.pace.press();
                }
            }
            (Kind::PodDisruptionBudget, _) if matches!(change, Change::Put(_)) => {
                self.view.apply(kind, change);
                self.pace.touch([]);
            }
            _ => {
                if self.view.apply(kind, change) {
                    self.pace.touch_all();
                }
            }
        }
    }

    fn note_pod(&mut self, name: &str, before: Option<Pod>) {
        let after = self.view.mirror.pod(name).cloned();
        if before == after {
            return;
        }
        let both = || before.iter().chain(&after);
        if both().any(|pod| self.settings.scope.is_outsider(pod) || pod.has_rules_about_pods()) {
            self.margin.doubt();
        }
        self.pace.touch(both().map(|pod| pod.node.clone()).filter(|node| !node.is_empty()));
        // A StatefulSet's pod may be followed by its namesake in one step.
        let same =
            |pod: &&Pod| before.as_ref().zip(after.as_ref()).is_some_and(|(a, b)| a.uid == b.uid && a.uid == pod.uid);
        let (was, is) = (before.as_ref().filter(same), after.as_ref().filter(same));
        if let Some(before) = &before {
            if is_standing(before) && !is.is_some_and(is_standing) {
                self.note_departure(before, is);
            }
            if is.is_none() {
                self.forget(before);
            }
        }
        match &after {
            Some(pod) if !pod.node.is_empty() && was.is_none_or(|was| was.node.is_empty()) => {
                self.note_arrival(pod, was.is_some());
            }
            // It may have grown.
            Some(pod) if is_standing(pod) => self.pace.press(),
            _ => {}
        }
    }

    fn note_departure(&mut self, pod: &Pod, remains: Option<&Pod>) {
        let (mirror, books) = (&self.view.mirror, &mut self.books);
        if is_lost(mirror, &pod.node) {
            books.loans.remove(&pod.name.0);
        }
        let is_on_a_ready_node = mirror.node(&pod.node).is_some_and(|node| node.state == Some(NodeState::Ready));
        let has_finished = pod.owner().contains("/Job/") && remains.is_none() && is_on_a_ready_node;
        // A victim's room is its preemptor's.
        let is_preempted = remains.unwrap_or(pod).is_preempted;
        if self.settings.scope.has(pod) && !has_finished && !is_preempted && !books.loans.contains_key(&pod.name.0) {
            books.vacancies.insert(pod.name.0.clone(), Vacancy::new(mirror, pod.node.clone(), mirror.workload(pod)));
        }
    }

    fn forget(&mut self, pod: &Pod) {
        let name = &pod.name.0;
        if self.books.grants.get(name).is_some_and(|grant| grant.uid == pod.uid) {
            self.revoke(name);
        }
        if self.books.refused.get(name).is_some_and(|refused| refused.pod.uid == pod.uid) {
            self.books.refused.remove(name);
        }
        self.books.loans.remove(name);
        self.books.preemptors.remove(name);
    }

    fn note_arrival(&mut self, pod: &Pod, was_pending: bool) {
        let name = &pod.name.0;
        self.books.refused.remove(name);
        self.books.preemptors.remove(name);
        let grant = self.books.grants.remove(name);
        if grant.as_ref().is_some_and(|grant| grant.node == pod.node && !grant.is_early) {
            return;
        }
        self.pace.press();
        match grant {
            Some(grant) => self.pace.touch([grant.node]),
            None => self.fill_vacancy(pod),
        }
        if was_pending && self.settings.scope.has(pod) && !self.settings.is_audit {
            if self.duty.is_called() {
                warn!("the scheduler chose {} for {} by itself", printable(&pod.node), printable(&pod.name));
            }
            self.duty.note_bypass();
            self.metrics.bypasses.inc();
        }
    }

    /// For a successor that has found a node without the extender.
    fn fill_vacancy(&mut self, pod: &Pod) {
        let was_sent_here = |vacancy: &&Vacancy| self.plan.failover_of(vacancy.name()).as_ref() == Some(&pod.node);
        let name = self.books.vacancies_for(pod).max_by_key(was_sent_here).map(|vacancy| vacancy.name().clone());
        self.pace.touch(name.and_then(|name| self.books.vacancies.remove(&name)).map(|vacancy| vacancy.node));
    }

    /// Only a report that follows one which lists a reservation can end it.
    pub(super) fn revoke(&mut self, name: &str) {
        if !self.plan.has(name) {
            self.report();
        }
        let nodes = self.books.revoke(name);
        self.pace.touch(nodes);
        self.pace.press();
    }

    pub(super) fn expire(&mut self) {
        let (mirror, books, now) = (&self.view.mirror, &mut self.books, Instant::now());
        let is_pending = |name: &str| mirror.pod(name).is_some_and(|pod| pod.node.is_empty());
        books.refused.retain(|name, it| is_pending(name) || it.since.elapsed() < WATCH_DELAY);
        books.preemptors.retain(|name, it| is_pending(name) || it.since.elapsed() < WATCH_DELAY);
        let pending = mirror.pods().take_while(|_| !books.vacancies.is_empty()).filter(|pod| pod.node.is_empty());
        let pending = BTreeSet::from_iter(pending.map(Pod::owner));
        let lapsed = books.vacancies.extract_if(.., |name, vacancy| {
            let is_lost = is_lost(mirror, &vacancy.node);
            if pending.contains(owner(&vacancy.workload)) || (!is_lost && mirror.pod(name).is_some()) {
                vacancy.awaited_at = now;
            }
            match is_lost {
                true => now - vacancy.awaited_at > if vacancy.was_lost { LOST_VACANCY_GRACE } else { VACANCY_GRACE },
                false => now - vacancy.awaited_at > VACANCY_GRACE || now - vacancy.since > LONGEST_VACANCY,
            }
        });
        lapsed.for_each(|(_, vacancy)| self.pace.touch([vacancy.node]));
        let overdue = books.grants.iter().filter(|(name, grant)| {
            let has_claims = mirror.pod(name).is_some_and(Pod::has_claims);
            let time = if has_claims { VOLUME_BINDING_TIME } else { BINDING_TIME };
            now - grant.at > if grant.is_early { EARLY_GRANT_TIME } else { time }
        });
        Vec::from_iter(overdue.map(|(name, _)| name.clone())).iter().for_each(|name| self.revoke(name));
    }

    /// Rebuilds the books of an extender that has gone, from how the cluster differs from its last plan. Without a
    /// plan, every pod that is stopping on a lost node is taken to be owed a successor.
    pub(super) fn adopt(&mut self) {
        let (mirror, scope) = (&self.view.mirror, &self.settings.scope);
        self.books = Books::default();
        let has_left =
            |name: &str| mirror.pod(name).is_none_or(|it| !is_standing(it) && scope.has(it) && !it.is_preempted);
        let left = self.plan.protected().filter(|placed| has_left(&placed.workload.name));
        let left = left.map(|placed| {
            Vacancy::new(mirror, placed.node, Workload { allocation: None, ..(&*placed.workload).into() })
        });
        let stopping = mirror.pods().take_while(|_| self.plan.is_blank()).filter(|pod| {
            scope.has(pod) && pod.lifecycle() == Some(Lifecycle::Terminating) && is_lost(mirror, &pod.node)
        });
        let stopping = stopping.map(|pod| {
            let mut workload = Workload { recovery: Some(Recovery::Restart), ..mirror.workload(pod) };
            workload.scheduling.iter_mut().for_each(|it| Arc::make_mut(it).lifecycle = Some(Lifecycle::Replaced));
            Vacancy::new(mirror, pod.node.clone(), workload)
        });
        self.books.vacancies.extend(left.chain(stopping).map(|vacancy| (vacancy.name().clone(), vacancy)));
        // Nobody knows any more which of these were refused.
        let unschedulable = mirror.pods().filter(|pod| pod.is_unschedulable && scope.has(pod));
        unschedulable.for_each(|pod| _ = self.to_wake.send(pod.name.0.clone()));
        let arrived = mirror.pods().take_while(|_| !self.plan.is_blank());
        let arrived = Vec::from_iter(arrived.filter(|pod| is_standing(pod) && !self.plan.has(&pod.name)).cloned());
        arrived.iter().for_each(|pod| self.fill_vacancy(pod));
    }
}
