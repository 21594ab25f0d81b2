//! Lists each kind and follows its changes. kube's own watcher does not tell whether its watch is open, and a report
//! may be sent only while it is.

use std::{path::Path, pin::pin, sync::mpsc::Sender, time::Duration};

use futures_util::{AsyncBufReadExt, StreamExt};
use itertools::Itertools;
use kube::{
    Client, Config,
    api::{ListParams, WatchParams},
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{self, Instant};
use tracing::warn;

use super::{Backoff, Error, printable};
use crate::formats::kubernetes::{Kind, Object};

const UNFINISHED_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";
const PAGE: u32 = 500;
const LONGEST_LEASE: Duration = Duration::from_secs(30);
const SHORTEST_LEASE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(30);
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(300);
const SHORTEST_WATCH: Duration = Duration::from_millis(500);

pub enum Change {
    Listed(Vec<Object>),
    Put(Object),
    Followed,
    /// The watch is being renewed.
    Paused,
    Broken(String),
}

pub type Update = (Kind, Change);

#[derive(Deserialize)]
struct List<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
    metadata: Position,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: Option<String>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subject {
    metadata: Position,
    code: Option<u16>,
}

struct Failure {
    status: Option<u16>,
    cause: String,
}

/// With the whole chain of causes, in which only the last says what is wrong with a certificate.
impl<E: std::error::Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let sources = std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string);
        let cause =
            sources.fold(error.to_string(), |all, it| if all.contains(&it) { all } else { format!("{all}: {it}") });
        let status = match (&error as &dyn std::error::Error).downcast_ref() {
            Some(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        };
        Self { status, cause }
    }
}

pub async fn connect(kubeconfig: Option<&Path>, context: Option<String>) -> Result<Client, Error> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let connect = async || {
        let mut config = match kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
            None => Config::infer().await?,
        };
        // Its silent retries would hide that a watch is not open.
        config.default_retry = false;
        Ok::<_, Failure>(Client::try_from(config)?)
    };
    connect().await.map_err(|failure| Error::Setup(failure.cause))
}

/// Starts a task for each kind. Without a `heartbeat` they only list.
pub fn follow<T: From<Update> + Send + 'static>(client: &Client, heartbeat: Option<Duration>, updates: &Sender<T>) {
    let lease = heartbeat.map(|heartbeat| heartbeat.clamp(SHORTEST_LEASE, LONGEST_LEASE));
    for (kind, _, path) in Kind::ALL {
        tokio::spawn(Watch { client: client.clone(), kind, path, lease, updates: updates.clone() }.run());
    }
}

struct Watch<T> {
    client: Client,
    kind: Kind,
    path: &'static str,
    /// A watch whose packets are dropped looks like a cluster at rest, so each is renewed after this long. Without it
    /// there is only the list.
    lease: Option<Duration>,
    updates: Sender<T>,
}

impl<T: From<Update>> Watch<T> {
    async fn run(self) -> Option<()> {
        let (mut version, mut backoff) = (None, Backoff::default());
        loop {
            let outcome = match (&mut version, self.lease) {
                (None, _) => self.list().await.map(|listed| version = Some(listed)),
                (Some(version), Some(lease)) => {
                    self.follow(version, lease).await.map(|()| backoff = Backoff::default())
                }
                (Some(_), None) => return self.send(Change::Followed),
            };
            let Err(Failure { status, cause }) = outcome else { continue };
            if matches!(status, Some(403 | 404)) && ![Kind::Node, Kind::Pod].contains(&self.kind) {
                warn!("{} cannot be read, so what depends on them is unknown: {cause}", self.plural());
                [Change::Listed(Vec::new()), Change::Followed].into_iter().try_for_each(|it| self.send(it))?;
                version = None;
                time::sleep(FORBIDDEN_PAUSE).await;
                self.send(Change::Paused)?;
                continue;
            }
            if status == Some(410) {
                version = None;
            }
            self.send(Change::Broken(format!("{}: {cause}", self.plural())))?;
            time::sleep(backoff.next_pause()).await;
        }
    }

    fn plural(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    fn send(&self, change: Change) -> Option<()> {
        self.updates.send((self.kind, change).into()).ok()
    }

    fn fields(&self) -> Option<String> {
        (self.kind == Kind::Pod).then(|| UNFINISHED_PODS.into())
    }

    fn read(&self, json: &RawValue) -> Result<Object, Failure> {
        let (object, warning) =
            Object::watched(self.kind, json.get()).map_err(|cause| Failure { status: None, cause })?;
        warning.inspect(|warning| warn!("{}", printable(warning)));
        Ok(object)
    }

    /// Returns the version from which to follow.
    async fn list(&self) -> Result<String, Failure> {
        let mut page = ListParams { field_selector: self.fields(), ..ListParams::default().limit(PAGE) };
        let mut objects = Vec::new();
        loop {
            let text =
                time::timeout(PATIENCE, self.client.request_text(Request::new(self.path).list(&page)?)).await??;
            let List { items, metadata } = serde_json::from_str(&text)?;
            items.into_iter().flatten().map(|json| self.read(json)).process_results(|read| objects.extend(read))?;
            page.continue_token = metadata.r#continue.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                self.send(Change::Listed(objects));
                return Ok(metadata.resource_version);
            }
        }
    }

    async fn follow(&self, version: &mut String, lease: Duration) -> Result<(), Failure> {
        let request = Request::new(self.path)
            .watch(&WatchParams { field_selector: self.fields(), ..Default::default() }, version)?;
        let mut lines = pin!(time::timeout(PATIENCE, self.client.request_stream(request)).await??.lines());
        let (opened, mut is_followed) = (Instant::now(), false);
        loop {
            // What happened while no watch was open comes first, and so does word that the version is too old.
            let deadline = opened + if is_followed { lease } else { SHORTEST_WATCH / 2 };
            let line = match time::timeout_at(deadline, lines.next()).await {
                Ok(Some(line)) => line?,
                Err(_) if !is_followed => {
                    is_followed = self.send(Change::Followed).is_some();
                    continue;
                }
                Ok(None) | Err(_) => break,
            };
            let event: Event = serde_json::from_str(&line)?;
            let subject: Subject = serde_json::from_str(event.object.get())?;
            match event.r#type.as_str() {
                "ERROR" => return Err(Failure { status: subject.code, cause: event.object.to_string() }),
                "BOOKMARK" => None,
                "DELETED" => self.send(Change::Put(self.read(event.object)?.deleted())),
                _ => self.send(Change::Put(self.read(event.object)?)),
            };
            *version = subject.metadata.resource_version;
        }
        self.send(Change::Paused);
        time::sleep_until(opened + SHORTEST_WATCH).await;
        Ok(())
    }
}
