//! Keeps a server up to date with a live Kubernetes cluster.
//!
//! It reports only while its view is whole and current. Silence lets the cluster go stale on the server, which is
//! safe; a heartbeat of old news would not be.

mod sent;
mod view;
mod watch;

use std::{
    path::PathBuf,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use tracing::{info, warn};

pub use self::{
    sent::{Courier, Extent, Sent, digest},
    view::View,
    watch::{Change, Update, follow},
};
use crate::{
    client::{self, Client},
    wire::UsageReport,
};

/// Changes that come within this time share a report.
pub const GATHER: Duration = Duration::from_millis(200);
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
    /// Gives a report the cluster's name, pool and policy.
    pub describe: Box<dyn Fn(UsageReport) -> UsageReport + Send>,
}

impl Settings {
    pub async fn connect(&self) -> Result<kube::Client, Error> {
        watch::connect(self.kubeconfig.as_deref(), self.context.clone()).await
    }
}

/// Runs until SIGINT or SIGTERM. With `once` it sends one report, with no retries.
pub fn run(settings: Settings, once: bool, server: Client) -> Result<(), Error> {
    in_runtime(async {
        let (sender, updates) = mpsc::channel();
        follow(&settings.connect().await?, (!once).then_some(settings.heartbeat), &sender);
        let (view, sent, courier) = Default::default();
        let reporter = Reporter { settings, once, server, view, sent, courier };
        // The client blocks, so it gets a thread, which a signal does not wait for.
        let (finish, finished) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || finish.send(reporter.run(&updates)));
        tokio::select! {
            outcome = finished => outcome.unwrap_or(Err(Error::Stopped)),
            stopped = stop_signal() => stopped.map_err(|error| Error::Setup(error.to_string())),
        }
    })
}

/// The tasks that `work` has started end with it.
pub fn in_runtime<E: From<Error>>(work: impl Future<Output = Result<(), E>>) -> Result<(), E> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.map_err(|error| Error::Setup(error.to_string()))?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Other people's text, for the log.
pub fn printable(text: impl std::fmt::Display) -> String {
    text.to_string().replace(char::is_control, " ")
}

#[cfg(unix)]
pub async fn stop_signal() -> std::io::Result<()> {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => interrupted,
    }
}

#[cfg(not(unix))]
pub async fn stop_signal() -> std::io::Result<()> {
    tokio::signal::ctrl_c().await
}

/// Pauses that double, with jitter so that many reporters do not return at once.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        self.failures += 1;
        (FIRST_RETRY * (1 << (self.failures - 1).min(10))).min(LONGEST_RETRY).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

struct Reporter {
    settings: Settings,
    once: bool,
    server: Client,
    view: View,
    sent: Sent,
    courier: Courier,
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
                outcome if self.once => return outcome,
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
            Change::Broken(cause) if self.once => Err(Error::Kubernetes(cause)),
            change => Ok(self.view.apply(kind, change)),
        }
    }

    fn report(&mut self, is_heartbeat: bool) -> Result<(), Error> {
        let mut warnings = Vec::new();
        let report = (self.settings.describe)(self.view.mirror.report(&mut warnings));
        match self.sent.trim(report, if is_heartbeat { Extent::Heartbeat } else { Extent::All }) {
            Some(report) => Ok(self.courier.post(&self.server, &report, warnings)?),
            None => Ok(()),
        }
    }
}
