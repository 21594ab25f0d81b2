//! Keeps a server up to date with a live Kubernetes cluster.
//!
//! It reports only while its view is whole and current. Silence lets the cluster go stale on the server, which is
//! safe; a heartbeat of old news would not be.

mod view;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    path::PathBuf,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use tracing::{debug, info, warn};

use self::{
    view::View,
    watch::{Change, Update, Watch},
};
use crate::{
    client::{self, Client},
    formats::kubernetes::Kind,
    wire::{Name, ReportReply, Timestamp, UsageReport},
};

/// Changes that come within this time share a report.
const GATHER: Duration = Duration::from_millis(200);
const LONGEST_LEASE: Duration = Duration::from_secs(30);
const SHORTEST_LEASE: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up the Kubernetes client: {0}")]
    Setup(String),
    #[error("cannot read from Kubernetes: {0}")]
    Kubernetes(String),
    #[error(transparent)]
    Server(#[from] client::Error),
    #[error("the reporter stopped unexpectedly")]
    Stopped,
}

pub struct Settings {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub heartbeat: Duration,
    /// Send one report and return, with no retries.
    pub once: bool,
    /// Gives a report the cluster's name, pool and policy.
    pub describe: Box<dyn Fn(UsageReport) -> UsageReport + Send>,
}

/// Runs until SIGINT or SIGTERM.
pub fn run(settings: Settings, server: Client) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.map_err(|error| Error::Setup(error.to_string()))?;
    let outcome = runtime.block_on(async {
        let client = watch::connect(settings.kubeconfig.as_deref(), settings.context.clone()).await?;
        let (sender, updates) = mpsc::channel();
        let lease = (!settings.once).then(|| settings.heartbeat.clamp(SHORTEST_LEASE, LONGEST_LEASE));
        for (kind, _, path) in Kind::ALL {
            tokio::spawn(Watch { client: client.clone(), kind, path, lease, updates: sender.clone() }.run());
        }
        let reporter = Reporter { settings, server, view: View::default(), sent: None, told: Told::default() };
        // The client blocks, so it gets a thread, which a signal does not wait for.
        let (finish, finished) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || finish.send(reporter.run(&updates)));
        tokio::select! {
            outcome = finished => outcome.unwrap_or(Err(Error::Stopped)),
            stopped = stop_signal() => stopped.map_err(|error| Error::Setup(error.to_string())),
        }
    });
    runtime.shutdown_background();
    outcome
}

#[cfg(unix)]
async fn stop_signal() -> std::io::Result<()> {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => interrupted,
    }
}

#[cfg(not(unix))]
async fn stop_signal() -> std::io::Result<()> {
    tokio::signal::ctrl_c().await
}

/// Pauses that double, with jitter so that many reporters do not return at once.
#[derive(Default)]
struct Backoff {
    failures: u32,
}

impl Backoff {
    fn next_pause(&mut self) -> Duration {
        self.failures += 1;
        (FIRST_RETRY * (1 << (self.failures - 1).min(10))).min(LONGEST_RETRY).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

/// What the log has said, so that it is not repeated with every report.
#[derive(Default)]
struct Told {
    has_reported: bool,
    broken: BTreeSet<Kind>,
    warnings: BTreeSet<String>,
}

struct Reporter {
    settings: Settings,
    server: Client,
    view: View,
    /// A digest of each node as the server has it, and one of the rest. `None` if that is not known.
    sent: Option<(BTreeMap<Name, u64>, u64)>,
    told: Told,
}

impl Reporter {
    fn run(mut self, updates: &Receiver<Update>) -> Result<(), Error> {
        let mut backoff = Backoff::default();
        let (mut heartbeat_at, mut not_before) = (Instant::now(), Instant::now());
        let mut changed_at = None::<Instant>;
        loop {
            let due = changed_at.map_or(heartbeat_at, |at| heartbeat_at.min(at + GATHER)).max(not_before);
            let wait =
                if self.view.is_current() { due.saturating_duration_since(Instant::now()) } else { Duration::MAX };
            match updates.recv_timeout(wait) {
                Ok(first) => {
                    for update in std::iter::once(first).chain(updates.try_iter()) {
                        if self.take(update)? {
                            changed_at.get_or_insert_with(Instant::now);
                        }
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Error::Stopped),
            }
            let started = Instant::now();
            if !self.view.is_current() || started < due {
                continue;
            }
            let is_heartbeat = started >= heartbeat_at;
            match self.report(is_heartbeat) {
                outcome if self.settings.once => return outcome,
                Ok(()) => {
                    if backoff.failures > 0 {
                        info!("reporting again");
                    }
                    (backoff, changed_at) = (Backoff::default(), None);
                    heartbeat_at = if is_heartbeat { started + self.settings.heartbeat } else { heartbeat_at };
                    // A large cluster that never rests must not keep a core busy.
                    not_before = Instant::now() + started.elapsed().min(LONGEST_RETRY);
                }
                Err(error) => {
                    let pause = backoff.next_pause();
                    warn!("no report was made; trying again in {pause:.1?}: {error}");
                    (heartbeat_at, not_before) = (started, Instant::now() + pause);
                }
            }
        }
    }

    /// Returns whether an object may have changed.
    fn take(&mut self, (kind, change): Update) -> Result<bool, Error> {
        match change {
            Change::Broken(cause) if self.settings.once => return Err(Error::Kubernetes(cause)),
            Change::Broken(ref cause) => {
                self.told.broken.insert(kind);
                warn!("a watch broke; reports wait until it resumes: {}", cause.replace(char::is_control, " "));
            }
            Change::Followed if self.told.broken.remove(&kind) => info!("the watch on {kind:?} resumed"),
            _ => {}
        }
        Ok(self.view.apply(kind, change))
    }

    /// A heartbeat lists every node, which also restores a server that has lost the cluster. So does a report
    /// after a node has gone, which is the only way to say so. Other reports list the nodes that changed.
    fn report(&mut self, is_heartbeat: bool) -> Result<(), Error> {
        let mut warnings = Vec::new();
        let mut report = (self.settings.describe)(self.view.mirror.report(&mut warnings));
        let rest = digest((&report.pending, &report.owners));
        let nodes = report.nodes.get_or_insert_default();
        let digests: BTreeMap<_, _> = nodes.iter().map(|node| (node.name.clone(), digest(node))).collect();
        let base =
            self.sent.take().filter(|(sent, _)| !is_heartbeat && sent.keys().all(|name| digests.contains_key(name)));
        if let Some((base, _)) = &base {
            nodes.retain(|node| base.get(&node.name) != digests.get(&node.name));
        }
        if base.as_ref().is_none_or(|(_, sent)| *sent != rest) || !nodes.is_empty() {
            let (count, partial) = (nodes.len(), base.is_some());
            (report.report_time, report.partial) = (Some(Timestamp(chrono::Utc::now())), Some(partial));
            let reply: ReportReply = self.server.post(&["usage-reports"], &report)?;
            debug!(nodes = count, partial, revision = reply.revision, "reported");
            self.told.tell(reply, warnings, is_heartbeat);
        }
        self.sent = Some((digests, rest));
        Ok(())
    }
}

impl Told {
    /// Warnings name workloads, which come and go, so they wait for a heartbeat.
    fn tell(&mut self, reply: ReportReply, warnings: Vec<String>, is_heartbeat: bool) {
        if !std::mem::replace(&mut self.has_reported, true) {
            info!(cluster = %reply.cluster, revision = reply.revision, "reported");
        }
        if is_heartbeat {
            let warnings: BTreeSet<_> = warnings.into_iter().chain(reply.warnings).collect();
            warnings.difference(&self.warnings).for_each(|warning| warn!("{}", warning.replace(char::is_control, " ")));
            self.warnings = warnings;
        }
    }
}

fn digest(value: impl serde::Serialize) -> u64 {
    foldhash::quality::FixedState::default().hash_one(serde_json::to_vec(&value).unwrap_or_default())
}
