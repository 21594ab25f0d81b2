//! Keeps the server, and the copy of its plan, up to date with the cluster and the books.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use tracing::{info, warn};

use super::{
    Extender,
    books::{Books, is_lost},
    link::PATIENCE,
    plan::Plan,
};
use crate::{
    formats::kubernetes::{Pod, label_with_names},
    model::Name,
    reporter::{Backoff, Extent, GATHER, printable},
    wire::{Node, NodeState, RecoveryBy, Resources, UsageReport},
};

/// Watches pause for less than this when they are renewed.
const HARMLESS_LAG: Duration = Duration::from_secs(2);
const CHORES_EVERY: Duration = Duration::from_millis(500);
/// Reports may take one part in this many of the time, and fetches of the plan one part in the next.
const REPORT_SHARE: u32 = 20;
const FETCH_SHARE: u32 = 30;
/// The same for searches that find nothing, as after a loss that was never covered.
const MEND_SHARE: u32 = 5;
/// A recovery finishes on the plan with which it began, as long as its pods come this close together.
const RECOVERY_PAUSE: Duration = Duration::from_secs(30);
/// A new leader that has no plan waits this long for the server's.
const FIRST_FETCH: Duration = Duration::from_secs(3);

/// A plan that is on its way, and the reports that it will not have seen.
struct Fetch {
    plan: Receiver<(Option<Plan>, Duration)>,
    missed: Vec<UsageReport>,
}

/// What has changed, and when each chore is next due.
#[derive(smart_default::SmartDefault)]
pub struct Pace {
    pub is_leading: bool,
    /// Counts the reports and plans, after each of which a refused pod may fit.
    pub changes: u64,
    pub steered_at: Option<Instant>,
    touched: BTreeSet<Name>,
    is_all_touched: bool,
    touched_at: Option<Instant>,
    is_pressed: bool,
    is_steering: bool,
    backoff: Backoff,
    fetch: Option<Fetch>,
    is_plan_outdated: bool,
    fetch_cost: Duration,
    #[default(Instant::now())]
    fetched_at: Instant,
    #[default(Instant::now())]
    heartbeat_at: Instant,
    #[default(Instant::now())]
    retry_at: Instant,
    #[default(Instant::now())]
    report_at: Instant,
    #[default(Instant::now())]
    chores_at: Instant,
    #[default(Instant::now())]
    mend_at: Instant,
}

impl Pace {
    /// Asks for a report, with these nodes in it.
    pub fn touch(&mut self, nodes: impl IntoIterator<Item = Name>) {
        self.touched.extend(nodes);
        self.touched_at.get_or_insert_with(Instant::now);
    }

    pub fn touch_all(&mut self) {
        self.is_all_touched = true;
        self.touch([]);
    }

    /// Room has been taken that the server does not know of, so the report must come before the next placement.
    pub fn press(&mut self) {
        self.is_pressed = true;
    }

    pub fn is_pressed(&self) -> bool {
        self.is_pressed
    }
}

impl Extender {
    /// Does whatever is due.
    pub(super) fn keep_up(&mut self) {
        self.follow_duty();
        self.receive_plan(Duration::ZERO);
        let now = Instant::now();
        if !self.pace.is_leading {
            // A standby keeps a plan too, for the loss that takes the leader and the server together.
            if now >= self.pace.heartbeat_at {
                self.pace.heartbeat_at = now + self.settings.reporter.heartbeat;
                self.fetch_plan();
            }
            return;
        }
        if self.pace.is_steering != self.is_steering() {
            self.pace.touch([]);
        }
        if self.view.is_current() {
            let is_due = now >= self.pace.heartbeat_at || (self.link.is_out_of_step() && now >= self.pace.retry_at);
            if is_due && !self.link.has_full_report_queued() {
                self.heartbeat();
            } else if self.pace.touched_at.is_some_and(|at| now >= self.pace.report_at.max(at + GATHER)) {
                self.report();
            }
        }
        if now >= self.pace.chores_at {
            self.pace.chores_at = now + CHORES_EVERY;
            self.expire();
            if self.wants_plan(FETCH_SHARE) {
                self.fetch_plan();
            }
            self.wake_hopefuls();
            self.set_gauges();
        }
    }

    pub(super) fn follow_duty(&mut self) {
        if self.pace.is_leading == self.duty.is_leader() {
            return;
        }
        self.pace.is_leading = self.duty.is_leader();
        if self.pace.is_leading {
            info!("reporting the cluster");
            // The first report would drop the vacancies that the server still holds.
            self.fetch_plan();
            self.receive_plan(if self.plan.is_blank() { FIRST_FETCH } else { PATIENCE });
            self.adopt();
            self.heartbeat();
        } else {
            info!("standing by: another host's scheduler holds the lease");
            (self.books, self.pace.is_steering) = (Books::default(), false);
        }
        self.set_gauges();
    }

    /// Takes back `recoveryBy: plan`.
    pub(super) fn sign_off(mut self) {
        if self.pace.is_steering {
            self.duty.note_bypass();
            self.publish(Extent::Some);
            self.link.drain();
        }
    }

    fn is_steering(&self) -> bool {
        !self.settings.is_audit && self.duty.is_called() && self.margin.per_node().is_some()
    }

    fn set_gauges(&mut self) {
        let (metrics, books) = (&self.metrics, &self.books);
        metrics.waiting.set(books.refused.len() as i64);
        metrics.vacancies.set(books.vacancies.len() as i64);
        metrics.loans.set(books.open_loans(&self.view.mirror).count() as i64);
        metrics.leader.set(self.pace.is_leading.into());
        metrics.steering.set(self.pace.is_steering.into());
        metrics.server_up.set(self.link.is_up().into());
    }

    fn heartbeat(&mut self) {
        if !self.link.is_out_of_step() {
            self.pace.backoff = Backoff::default();
        }
        self.pace.retry_at = Instant::now() + self.pace.backoff.next_pause();
        self.pace.heartbeat_at = Instant::now() + self.settings.reporter.heartbeat;
        self.margin.doubt();
        self.publish(Extent::Heartbeat);
        if self.settings.buffer.is_some() {
            self.reserve.send_replace(self.buffer_size());
        }
    }

    /// Tells of all that has changed.
    pub(super) fn report(&mut self) {
        if self.pace.touched_at.is_some() {
            self.publish(Extent::Some);
        }
    }

    fn publish(&mut self, least: Extent) {
        let started = Instant::now();
        if !self.settings.is_audit
            && self.margin.review(&self.view.mirror, &self.settings.scope, &self.plan, &self.books)
        {
            self.pace.touch_all();
        }
        let extent = if least == Extent::Some && self.pace.is_all_touched { Extent::All } else { least };
        let (touched, is_steering, mut warnings) =
            (std::mem::take(&mut self.pace.touched), self.is_steering(), Vec::new());
        (self.pace.is_all_touched, self.pace.touched_at, self.pace.is_pressed) = (false, None, false);
        if std::mem::replace(&mut self.pace.is_steering, is_steering) != is_steering {
            info!("recovery is by {}", if is_steering { "plan" } else { "scheduler" });
        }
        let report = UsageReport {
            recovery_by: Some(if is_steering { RecoveryBy::Plan } else { RecoveryBy::Scheduler }),
            ..self.draft((extent == Extent::Some).then_some(&touched), &mut warnings)
        };
        let Some(report) = self.sent.trim((self.settings.reporter.describe)(report), extent) else { return };
        if let Err(problem) = self.plan.take(report.clone()) {
            warn!("the copy of the plan has missed a report: {}", printable(problem));
        }
        self.pace.fetch.iter_mut().for_each(|fetch| fetch.missed.push(report.clone()));
        match self.view.lag() < HARMLESS_LAG {
            true => self.link.report(report, warnings),
            false => self.link.fall_out_of_step(),
        }
        (self.pace.changes, self.pace.is_plan_outdated) = (self.pace.changes + 1, true);
        if extent != Extent::Heartbeat {
            self.pace.report_at = started + started.elapsed() * REPORT_SHARE;
        }
    }

    /// The cluster with its grants and vacancies: all of its nodes, or `only` some.
    fn draft(&self, only: Option<&BTreeSet<Name>>, warnings: &mut Vec<String>) -> UsageReport {
        let (mirror, no_books) = (&self.view.mirror, Books::default());
        let books = if self.settings.is_audit { &no_books } else { &self.books };
        let grants = books.grants.values().map(|it| (&it.node, &it.workload));
        let vacancies = books.vacancies.values().map(|it| (&it.node, &it.workload));
        // A pod that will get a node only if the cluster stays redundant is no threat while it waits.
        let is_listed = |pod: &&Pod| match (pod.node.is_empty(), &pod.name.0) {
            (false, name) => !books.vacancies.contains_key(name) && !books.grants.contains_key(name),
            (true, _) if self.settings.is_audit || !self.settings.scope.has(pod) => true,
            (true, name) => {
                pod.is_unschedulable && !books.refused.contains_key(name) && !books.grants.contains_key(name)
            }
        };
        let is_wanted = |node: &Name| only.is_none_or(|only| only.contains(node));
        let listed = Vec::from_iter(mirror.pods().filter(is_listed));
        let wanted = Vec::from_iter(listed.iter().copied().filter(|pod| pod.node.is_empty() || is_wanted(&pod.node)));
        let mut converter = mirror.converter(wanted.iter().copied());
        let mut by_node = BTreeMap::<&Name, Vec<_>>::from_iter(only.into_iter().flatten().map(|it| (it, Vec::new())));
        by_node.extend(mirror.nodes().take_while(|_| only.is_none()).map(|node| (&node.name.0, Vec::new())));
        for pod in &wanted {
            warnings.extend_from_slice(pod.warnings());
            by_node.entry(&pod.node).or_default().push(converter.workload(pod));
        }
        for (node, workload) in grants.clone().chain(vacancies.clone()).filter(|(node, _)| is_wanted(node)) {
            by_node.entry(node).or_default().push(workload.clone());
        }
        let pending = by_node.remove(&Name::default()).unwrap_or_default();
        let nodes = by_node.into_iter().map(|(name, mut workloads)| {
            // A deleted node stays, as one that is down, for as long as anything is owed to its pods.
            let deleted = || Node {
                name: name.into(),
                state: Some(NodeState::Offline),
                capacity: Some(Resources::default()),
                ..Node::default()
            };
            let node = mirror.node(name).map_or_else(deleted, |node| converter.node(node));
            let capacity = node.capacity.as_ref().map(|capacity| &capacity.0);
            let margin = self.margin.per_node().into_iter().flat_map(|margin| margin.positive());
            let margin = margin.filter_map(|(it, amount)| Some((it.clone(), amount.min(*capacity?.get(it)?))));
            workloads.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            Node { baseline: Some(Resources(margin.collect())), workloads: Some(workloads), ..node }
        });
        let mut nodes = Vec::from_iter(nodes);
        // The next pod may ask for a node by name.
        label_with_names(&mut nodes);
        let owners = mirror.acceptances(listed.iter().copied(), grants.chain(vacancies).map(|(_, workload)| workload));
        UsageReport { nodes: Some(nodes), pending: Some(pending), owners: Some(owners), ..UsageReport::default() }
    }

    /// Whether to fetch the plan, if that may take one part in `share` of the time.
    fn wants_plan(&mut self, share: u32) -> bool {
        let is_recovering = self.pace.steered_at.is_some_and(|at| at.elapsed() < RECOVERY_PAUSE)
            && self.books.vacancies.values().any(|vacancy| is_lost(&self.view.mirror, &vacancy.node));
        self.pace.is_plan_outdated
            && !is_recovering
            && self.pace.fetched_at.elapsed() >= self.pace.fetch_cost * share
            && self.link.is_up()
    }

    fn fetch_plan(&mut self) {
        if self.pace.fetch.is_none() {
            let plan = self.link.fetch_plan(self.settings.cluster.0.clone(), self.settings.plan_file.clone());
            (self.pace.fetch, self.pace.is_plan_outdated) = (Some(Fetch { plan, missed: Vec::new() }), false);
        }
    }

    fn receive_plan(&mut self, patience: Duration) {
        let outcome = match self.pace.fetch.as_ref().map(|fetch| fetch.plan.recv_timeout(patience)) {
            None | Some(Err(RecvTimeoutError::Timeout)) => return,
            Some(outcome) => outcome.unwrap_or_default(),
        };
        let missed = self.pace.fetch.take().into_iter().flat_map(|fetch| fetch.missed);
        (self.pace.fetched_at, self.pace.fetch_cost) = (Instant::now(), outcome.1);
        // A server that has missed a report knows less than the copy.
        let is_trusted = !self.link.is_out_of_step() || !self.pace.is_leading;
        if let Some(mut plan) = outcome.0.filter(|_| is_trusted)
            && missed.into_iter().all(|report| plan.take(report).is_ok())
        {
            (self.plan, self.pace.changes) = (plan, self.pace.changes + 1);
            self.margin.doubt();
        }
    }

    /// A plan that was saved some time ago, or a second loss in mid-recovery, can leave a pod without room that exists.
    /// Each successor that lands leaves fewer ways to mend that.
    pub(super) fn mend_plan(&mut self) {
        let started = Instant::now();
        if started >= self.pace.mend_at {
            self.plan.rearrange();
            self.pace.mend_at = started + started.elapsed() * MEND_SHARE;
        }
    }

    /// Brings the copy up to date before it decides something. Unless that `is_vital`, a large cluster makes do with
    /// the failover nodes that the copy has found by itself.
    pub(super) fn catch_up(&mut self, is_vital: bool) {
        self.report();
        if self.wants_plan(if is_vital { 0 } else { 2 }) {
            self.fetch_plan();
            self.receive_plan(PATIENCE);
        }
    }
}
