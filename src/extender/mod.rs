//! A kube-scheduler extender, joined with the reporter. It gives a new pod a node only if the cluster stays
//! redundant, and sends the successor of a lost pod where the plan says.
//!
//! One thread owns all state, and takes the watches' changes and the scheduler's calls in the order in which they
//! come. It never waits long for anything: the server is behind a [`Link`], and Kubernetes behind tasks.

mod books;
mod buffer;
mod decide;
mod duty;
mod intake;
mod link;
mod metrics;
mod outsiders;
mod plan;
mod protocol;
mod publish;
mod wake;

use std::{
    collections::VecDeque,
    net::SocketAddr,
    path::PathBuf,
    str::FromStr,
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use tokio::{
    net::TcpListener,
    sync::{mpsc::UnboundedSender, oneshot, watch},
};
use tracing::info;

pub use self::outsiders::Scope;
use self::{
    books::Books,
    decide::{Answer, Candidates},
    duty::{Duty, Holder},
    link::Link,
    metrics::Metrics,
    outsiders::Margin,
    plan::Plan,
    publish::Pace,
};
use crate::{
    client::Client,
    formats::kubernetes::Pod,
    model::Name,
    reporter::{self, Sent, Update, View},
    wire,
};

/// How often timers are looked at.
const TICK: Duration = Duration::from_millis(50);
/// How long a call waits for the watch to show its pod.
const LONGEST_LEAD: Duration = Duration::from_secs(1);
const LONGEST_FAREWELL: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Reporter(#[from] reporter::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error("the extender stopped unexpectedly")]
    Stopped,
}

#[derive(Clone, derive_more::Display)]
#[display("{namespace}/{name}")]
pub struct ObjectName {
    namespace: String,
    name: String,
}

impl FromStr for ObjectName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
        };
        let parts = text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name));
        let (namespace, name) = parts.ok_or("write a namespace and a name, such as kube-system/kube-scheduler")?;
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }
}

pub struct Settings {
    pub reporter: reporter::Settings,
    pub cluster: wire::Name,
    pub is_audit: bool,
    pub listen: SocketAddr,
    pub metrics_listen: SocketAddr,
    pub scope: Scope,
    pub lease: ObjectName,
    pub scheduler_host: String,
    pub max_loans: usize,
    pub plan_file: Option<PathBuf>,
    /// With the version of its API.
    pub buffer: Option<(ObjectName, String)>,
}

#[derive(derive_more::From)]
enum Event {
    #[from]
    Watched(Update),
    Lease(Holder),
    /// About a pod that passes without a decision.
    Called,
    Filter(Pod, Vec<Name>, oneshot::Sender<Answer>),
    Preempt(Pod, Candidates, oneshot::Sender<Candidates>),
    Stop,
}

struct Extender {
    settings: Settings,
    view: View,
    duty: Duty,
    books: Books,
    margin: Margin,
    plan: Plan,
    link: Link,
    sent: Sent,
    pace: Pace,
    metrics: Arc<Metrics>,
    to_wake: UnboundedSender<Name>,
    reserve: watch::Sender<Option<buffer::Size>>,
}

/// Runs until SIGINT or SIGTERM.
pub fn run(settings: Settings, server: Client) -> Result<(), Error> {
    reporter::in_runtime(async {
        let kubernetes = settings.reporter.connect().await?;
        let (events, inbox) = mpsc::channel();
        reporter::follow(&kubernetes, Some(settings.reporter.heartbeat), &events);
        tokio::spawn(duty::follow_lease(kubernetes.clone(), settings.lease.clone(), events.clone()));
        let (to_wake, sleepers) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(wake::annotate(kubernetes.clone(), sleepers));
        let (reserve, sizes) = watch::channel(None);
        if let Some((name, version)) = settings.buffer.clone() {
            tokio::spawn(buffer::export(kubernetes, name, version, sizes));
        }
        let metrics = Arc::new(Metrics::new());
        let calls = protocol::router(settings.scope.clone(), events.clone(), metrics.clone());
        let routers = [(settings.listen, calls), (settings.metrics_listen, metrics::router(metrics.clone()))];
        let saved = settings.plan_file.as_ref().and_then(|file| Plan::load(file, &settings.cluster));
        let extender = Extender {
            view: View::default(),
            duty: Duty::new(&settings.scheduler_host),
            books: Books::default(),
            margin: Margin::default(),
            plan: saved.unwrap_or_else(|| Plan::blank(&settings.cluster)),
            link: Link::new(server),
            sent: Sent::default(),
            pace: Pace::default(),
            settings,
            metrics,
            to_wake,
            reserve,
        };
        let ((ready, is_ready), (finish, mut finished)) = (oneshot::channel(), oneshot::channel());
        std::thread::spawn(move || {
            extender.run(&inbox, ready);
            finish.send(())
        });
        // Until it knows the cluster it is absent, and the scheduler's `ignorable` says what becomes of pods.
        let serve = async {
            is_ready.await.map_err(|_| Error::Stopped)?;
            for (address, router) in routers {
                let listener = TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
                info!(address = %listener.local_addr().unwrap_or(address), "listening");
                tokio::spawn(axum::serve(listener, router).into_future());
            }
            _ = (&mut finished).await;
            Err(Error::Stopped)
        };
        let outcome = tokio::select! {
            failure = serve => failure,
            stopped = reporter::stop_signal() => stopped.map_err(|error| reporter::Error::Setup(error.to_string()).into()),
        };
        if events.send(Event::Stop).is_ok() && !finished.is_terminated() {
            _ = tokio::time::timeout(LONGEST_FAREWELL, finished).await;
        }
        outcome
    })
}

impl Extender {
    fn run(mut self, inbox: &Receiver<Event>, ready: oneshot::Sender<()>) {
        let (mut ready, mut put_off) = (Some(ready), VecDeque::new());
        loop {
            let event = put_off.pop_front().map_or_else(|| inbox.recv_timeout(TICK), Ok);
            if let Ok(Event::Filter(pod, ..) | Event::Preempt(pod, ..)) = &event {
                self.note_call();
                self.wait_to_see(pod, inbox, &mut put_off);
            }
            match event {
                Ok(Event::Watched((kind, change))) => self.take(kind, change),
                Ok(Event::Lease(holder)) => self.duty.see(holder),
                Ok(Event::Called) => self.duty.note_call(),
                Ok(Event::Filter(pod, offered, reply)) => _ = reply.send(self.filter(&pod, &offered)),
                Ok(Event::Preempt(pod, candidates, reply)) => _ = reply.send(self.preempt(&pod, candidates)),
                Ok(Event::Stop) | Err(RecvTimeoutError::Disconnected) => return self.sign_off(),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if ready.is_none() || (self.view.is_current() && self.duty.has_seen_lease()) {
                self.keep_up();
                ready.take().map(|ready| ready.send(()));
            }
        }
    }

    /// The scheduler's watch may be ahead. Once this one has shown a successor, it has shown its predecessor stopping.
    fn wait_to_see(&mut self, pod: &Pod, inbox: &Receiver<Event>, put_off: &mut VecDeque<Event>) {
        let deadline = Instant::now() + LONGEST_LEAD.saturating_sub(self.view.lag());
        while self.view.mirror.pod(&pod.name).is_none_or(|seen| seen.uid != pod.uid) {
            match deadline.checked_duration_since(Instant::now()).and_then(|left| inbox.recv_timeout(left).ok()) {
                Some(Event::Watched((kind, change))) => self.take(kind, change),
                Some(other) => put_off.push_back(other),
                None => return,
            }
        }
    }

    /// A scheduler that has just become the leader may call before its lease shows it.
    fn note_call(&mut self) {
        self.duty.note_call();
        self.follow_duty();
    }
}
