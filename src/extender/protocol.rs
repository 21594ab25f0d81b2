//! The calls that kube-scheduler makes, as `k8s.io/kube-scheduler/extender/v1` has them.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc::Sender},
    time::Instant,
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    routing::post,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tracing::warn;

use super::{
    Event, Scope,
    decide::{Answer, Candidates},
    metrics::{Metrics, Outcome},
};
use crate::{formats::kubernetes::Pod, model::Name, reporter::printable};

/// The largest pod that the API server stores, and the longest names of the most nodes that it supports.
const LARGEST_CALL: usize = 16 << 20;
const NEEDS_NODE_CACHE: &str = "set nodeCacheCapable: true for this extender in the scheduler's configuration";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct FilterCall {
    pod: Box<RawValue>,
    node_names: Option<Vec<Name>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct FilterReply {
    node_names: Vec<Name>,
    /// Under `FailedNodes` the scheduler would look for victims on them.
    failed_and_unresolvable_nodes: BTreeMap<Name, Arc<str>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PreemptCall {
    pod: Box<RawValue>,
    node_name_to_meta_victims: Option<Candidates>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct PreemptReply {
    node_name_to_meta_victims: Candidates,
}

#[derive(Deserialize, Serialize)]
pub struct Victims {
    #[serde(rename = "Pods")]
    pods: Option<Vec<Victim>>,
    #[serde(rename = "NumPDBViolations", default)]
    broken_budgets: i64,
}

#[derive(Deserialize, Serialize)]
struct Victim {
    #[serde(rename = "UID")]
    uid: Name,
}

impl Victims {
    pub fn uids(&self) -> impl Iterator<Item = &Name> {
        self.pods.iter().flatten().map(|victim| &victim.uid)
    }
}

struct Door {
    scope: Scope,
    events: Sender<Event>,
    metrics: Arc<Metrics>,
}

type Fault = (StatusCode, String);

pub fn router(scope: Scope, events: Sender<Event>, metrics: Arc<Metrics>) -> Router {
    Router::new()
        .route("/scheduler/filter", post(filter))
        .route("/scheduler/preempt", post(preempt))
        .layer(DefaultBodyLimit::max(LARGEST_CALL))
        .with_state(Arc::new(Door { scope, events, metrics }))
}

/// The scheduler logs only the status, so the cause goes to this log too.
fn fault(status: StatusCode, cause: &str) -> Fault {
    warn!("a call was not answered: {}", printable(cause));
    (status, cause.into())
}

impl Door {
    /// `None` for a pod that passes at once, whatever the rest of the extender is doing.
    fn read(&self, json: &RawValue) -> Option<Pod> {
        let pod = Pod::as_if_bound(json.get());
        let pod =
            pod.inspect_err(|cause| warn!("a pod passes, because it cannot be read: {}", printable(cause))).ok()?;
        if !self.scope.has_scheduler(&pod) {
            warn!("{} passes, because --scheduler-name does not list {:?}", printable(&pod.name), pod.scheduler());
        } else if self.scope.has(&pod) {
            return Some(pod);
        } else {
            _ = self.events.send(Event::Called);
        }
        None
    }

    async fn ask<T>(&self, event: impl FnOnce(oneshot::Sender<T>) -> Event) -> Result<T, Fault> {
        let (reply, answer) = oneshot::channel();
        _ = self.events.send(event(reply));
        answer.await.map_err(|_| fault(StatusCode::SERVICE_UNAVAILABLE, "the extender is stopping"))
    }
}

/// The `Json` extractor would note the path of each of thousands of names, while the scheduler waits.
async fn filter(State(door): State<Arc<Door>>, body: Bytes) -> Result<Json<FilterReply>, Fault> {
    let call: FilterCall =
        serde_json::from_slice(&body).map_err(|error| fault(StatusCode::BAD_REQUEST, &error.to_string()))?;
    let offered = call.node_names.ok_or_else(|| fault(StatusCode::UNPROCESSABLE_ENTITY, NEEDS_NODE_CACHE))?;
    let (started, mut reply) = (Instant::now(), FilterReply::default());
    let answer = match door.read(&call.pod) {
        Some(pod) => door.ask(|reply| Event::Filter(pod, offered.clone(), reply)).await?,
        None => {
            door.metrics.count(Outcome::Exempt);
            Answer::Any
        }
    };
    match answer {
        Answer::Any => reply.node_names = offered,
        Answer::Only(node) => reply.node_names.push(node),
        Answer::None(why) => {
            let why = Arc::<str>::from(printable(why));
            reply.failed_and_unresolvable_nodes.extend(offered.into_iter().map(|node| (node, why.clone())));
        }
    }
    door.metrics.filter_time.observe(started.elapsed().as_secs_f64());
    Ok(Json(reply))
}

async fn preempt(State(door): State<Arc<Door>>, Json(call): Json<PreemptCall>) -> Result<Json<PreemptReply>, Fault> {
    let candidates =
        call.node_name_to_meta_victims.ok_or_else(|| fault(StatusCode::UNPROCESSABLE_ENTITY, NEEDS_NODE_CACHE))?;
    let node_name_to_meta_victims = match door.read(&call.pod) {
        Some(pod) => door.ask(|reply| Event::Preempt(pod, candidates, reply)).await?,
        None => candidates,
    };
    Ok(Json(PreemptReply { node_name_to_meta_victims }))
}
