//! The watches on nodes and pods, as a stream of converted objects.

use std::{fmt, path::Path, pin::pin, sync::mpsc::Sender, time::Duration};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1;
use kube::{
    Api, Config,
    api::{ApiResource, DynamicObject, ListParams},
    config::{KubeConfigOptions, Kubeconfig},
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::{runtime::Handle, time};

use super::{Backoff, Error};
use crate::{
    formats::kubernetes::{self, Pod},
    wire::{self, Node},
};

const PODS_THAT_HOLD_RESOURCES: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
/// A watch says nothing when it resumes, so it counts as resumed once it has gone this long without failing.
const QUIET: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub enum Kind {
    Nodes,
    Pods,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Nodes => "nodes",
            Self::Pods => "pods",
        })
    }
}

pub enum Change<T> {
    ListStarted,
    ListEnded,
    Put(String, Result<T, String>),
    Removed(String),
}

pub enum Update {
    Nodes(Box<Change<Node>>),
    Pods(Box<Change<Pod>>),
    Broken(Kind, String),
    Resumed(Kind),
}

/// Objects are untyped, so that fields newer than this build's API version reach the conversion.
pub struct Sources {
    nodes: Api<DynamicObject>,
    pods: Api<DynamicObject>,
    runtime: Handle,
}

impl Sources {
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<String>) -> Result<Self, Error> {
        let setup = |error: &dyn fmt::Display| Error::Setup(error.to_string());
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let config = match kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(|error| setup(&error))?;
                Config::from_custom_kubeconfig(file, &options).await.map_err(|error| setup(&error))?
            }
            None if options.context.is_some() => {
                Config::from_kubeconfig(&options).await.map_err(|error| setup(&error))?
            }
            None => Config::infer().await.map_err(|error| setup(&error))?,
        };
        let client = kube::Client::try_from(config).map_err(|error| setup(&error))?;
        Ok(Self {
            nodes: Api::all_with(client.clone(), &ApiResource::erase::<v1::Node>(&())),
            pods: Api::all_with(client, &ApiResource::erase::<v1::Pod>(&())),
            runtime: Handle::current(),
        })
    }

    pub fn watch(&self, updates: Sender<Update>) {
        let nodes = watcher::watcher(self.nodes.clone(), watcher::Config::default());
        let pods = watcher::watcher(self.pods.clone(), watcher::Config::default().fields(PODS_THAT_HOLD_RESOURCES));
        let node_update = |event| Update::Nodes(Box::new(change(event, kubernetes::node_of)));
        let pod_update = |event| Update::Pods(Box::new(change(event, Pod::of)));
        self.runtime.spawn(follow(Kind::Nodes, nodes, node_update, updates.clone()));
        self.runtime.spawn(follow(Kind::Pods, pods, pod_update, updates));
    }

    /// Blocks until the API server has answered a small request.
    pub fn probe(&self) -> Result<(), Error> {
        let one = ListParams::default().limit(1);
        match self.runtime.block_on(async { time::timeout(PROBE_TIMEOUT, self.nodes.list_metadata(&one)).await }) {
            Ok(reply) => reply.map(drop).map_err(|error| Error::Kubernetes(error.to_string())),
            Err(_) => Err(Error::Kubernetes(format!("no answer in {PROBE_TIMEOUT:?}"))),
        }
    }
}

/// Polling a watcher after an error resumes it where it was, or lists again if that is too long ago.
async fn follow(
    kind: Kind,
    events: impl futures_util::Stream<Item = watcher::Result<Event<DynamicObject>>>,
    update_of: fn(Event<DynamicObject>) -> Update,
    updates: Sender<Update>,
) -> Option<()> {
    let (mut events, mut backoff) = (pin!(events), Backoff::default());
    loop {
        let event = match backoff.failures {
            0 => Some(events.next().await?),
            _ => match time::timeout(QUIET, events.next()).await {
                Ok(event) => Some(event?),
                Err(_) => None,
            },
        };
        match event.transpose() {
            Err(error) => {
                updates.send(Update::Broken(kind, error.to_string())).ok()?;
                time::sleep(backoff.next_pause()).await;
            }
            // This comes before the request for a list, so it does not show that the server is back.
            Ok(Some(Event::Init)) => updates.send(update_of(Event::Init)).ok()?,
            Ok(event) => {
                event.into_iter().try_for_each(|event| updates.send(update_of(event))).ok()?;
                if std::mem::take(&mut backoff).failures > 0 {
                    updates.send(Update::Resumed(kind)).ok()?;
                }
            }
        }
    }
}

fn change<O: DeserializeOwned, T>(event: Event<DynamicObject>, convert: fn(O) -> Result<T, String>) -> Change<T> {
    let key = |object: &DynamicObject| {
        let parts = object.metadata.namespace.iter().chain(&object.metadata.name);
        parts.map(String::as_str).collect::<Vec<_>>().join("/")
    };
    match event {
        Event::Init => Change::ListStarted,
        Event::InitDone => Change::ListEnded,
        Event::Delete(object) => Change::Removed(key(&object)),
        Event::Apply(mut object) | Event::InitApply(mut object) => {
            object.metadata.managed_fields = None;
            // The wire types' budget of entries is for one document, and would be used up over the days.
            wire::renew_budget();
            let read = serde_json::to_value(&object).and_then(serde_json::from_value);
            Change::Put(key(&object), read.map_err(|error| error.to_string()).and_then(convert))
        }
    }
}
