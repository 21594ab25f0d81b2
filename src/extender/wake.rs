//! The scheduler may leave a refused pod alone for five minutes. A change to the pod makes it try again.

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;
use tracing::warn;

use super::Extender;
use crate::{model::Name, reporter::printable};

const MOST_AT_ONCE: usize = 64;
/// The scheduler's calls wait meanwhile.
const ROUND_BUDGET: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(10);

impl Extender {
    /// Wakes only as many pods as have a chance, since each costs the API server a write and the scheduler a cycle.
    pub(super) fn wake_hopefuls(&mut self) {
        let (started, changes) = (Instant::now(), self.pace.changes);
        let due = self.books.refused.values().filter(|it| it.considered_at < changes);
        let due = due.sorted_by_key(|it| (it.considered_at, Reverse(it.pod.priority()), it.since));
        let (mut chances, mut woken) = (HashMap::default(), 0);
        for name in due.map(|it| it.pod.name.0.clone()).collect_vec() {
            if woken == MOST_AT_ONCE || started.elapsed() > ROUND_BUDGET {
                return;
            }
            let pod = &self.books.refused[&name].pod;
            // A StatefulSet's pods differ in their volumes and their vacancies.
            let kind = (if pod.revision().is_some() { pod.owner() } else { &name }.clone(), pod.revision().cloned());
            let left = chances.entry(kind).or_insert_with(|| self.chances(&name));
            if *left > 0 {
                (*left, woken) = (*left - 1, woken + 1);
                _ = self.to_wake.send(name.clone());
            }
            self.books.refused.entry(name).and_modify(|it| it.considered_at = changes);
        }
    }

    /// How many pods like this one might get a node now.
    fn chances(&mut self, name: &Name) -> usize {
        let (books, refused) = (&self.books, &self.books.refused[name]);
        let (pod, workload, accepts_loss) = (&refused.pod, &refused.workload, self.accepts_loss(&refused.pod));
        let fits = books.reason_to_wait(pod).is_none()
            && (self.plan.find_node(workload, None).is_ok()
                || (accepts_loss && self.plan.find_node_if_pinned(workload, None).is_some()));
        let outgoing = books.outgoing(pod, &self.view.mirror, self.settings.max_loans).take(1);
        if fits { MOST_AT_ONCE } else { books.vacancies_for(pod).count() + outgoing.count() }
    }
}

/// Through the pod's status, which a scheduler may patch anyway, and where its spec is out of reach.
pub async fn annotate(kubernetes: kube::Client, mut sleepers: UnboundedReceiver<Name>) {
    while let Some(pod) = sleepers.recv().await {
        let Some((namespace, name)) = pod.split_once('/') else { continue };
        let change = Patch::Merge(json!({"metadata": {"annotations": {"plimsoll.io/woken": chrono::Utc::now()}}}));
        let (pods, options) = (Api::<Pod>::namespaced(kubernetes.clone(), namespace), PatchParams::default());
        match tokio::time::timeout(PATIENCE, pods.patch_status(name, &options, &change)).await {
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => {}
            Ok(Err(error)) => warn!("{} cannot be woken: {}", printable(&pod), printable(error)),
            Err(_) => warn!("{} cannot be woken: the API server does not answer", printable(&pod)),
            Ok(Ok(_)) => {}
        }
    }
}
