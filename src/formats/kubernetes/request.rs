//! What a pod holds on its node, as kube-scheduler counts it.

use super::objects::{Container, Held, Pod, PodStatus, Requirements};
use crate::{model::Resources, quantity::Amount};

pub fn effective_request(pod: &Pod) -> Resources {
    let mut request = resized_total(pod);
    for (name, amount) in pod_level(pod, &request).iter() {
        request.insert(name.clone(), *amount);
    }
    request.add(&pod.spec.overhead.0);
    request.positive().map(|(name, amount)| (name.clone(), amount.min(Amount::MAX))).collect()
}

/// What the pod as a whole asks for, in place of its containers. A limit stands in as the API server would have it.
fn pod_level(Pod { spec, status, .. }: &Pod, of_containers: &Resources) -> Resources {
    let is_huge = |name: &str| name.starts_with("hugepages-");
    let Requirements { requests, limits } = &spec.resources;
    let stand_ins = limits.0.iter().filter(|(name, _)| is_huge(name) || !of_containers.contains(name));
    let given =
        stand_ins.chain(requests.0.iter()).filter(|(name, _)| *name == "cpu" || *name == "memory" || is_huge(name));
    let held = [status.allocated_resources.as_ref(), status.resources.as_ref().map(|applied| &applied.requests)];
    let resized = given.map(|(name, desired)| {
        let held = held.iter().flatten().filter_map(|amounts| amounts.0.get(name)).max();
        (name.clone(), *held.map_or(desired, |held| if is_infeasible(status) { held } else { held.max(desired) }))
    });
    resized.collect()
}

fn is_infeasible(status: &PodStatus) -> bool {
    status.resize == "Infeasible"
        || status.conditions.iter().any(|each| each.r#type == "PodResizePending" && each.reason == "Infeasible")
}

/// While a pod is resized in place, it holds the largest of what is desired, allocated and applied.
fn resized_total(pod: &Pod) -> Resources {
    let status = &pod.status;
    let by_status = |pick: fn(&Held) -> Option<&Resources>| {
        total(pod, |container| {
            let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
            let own = statuses.find(|status| status.name == container.name);
            own.and_then(pick).cloned().unwrap_or_else(|| desired(container))
        })
    };
    let held = by_status(|status| allocated(status).or(applied(status)))
        .union_max(&by_status(|status| applied(status).or(allocated(status))));
    if is_infeasible(status) { held } else { held.union_max(&total(pod, desired)) }
}

fn allocated(status: &Held) -> Option<&Resources> {
    status.allocated_resources.as_ref().map(|resources| &resources.0)
}

fn applied(status: &Held) -> Option<&Resources> {
    status.resources.as_ref().map(|resources| &resources.requests.0)
}

/// In a manifest, a limit stands in for a request that is left out.
fn desired(container: &Container) -> Resources {
    let Requirements { requests, limits } = &container.resources;
    limits.0.iter().chain(requests.0.iter()).map(|(name, amount)| (name.clone(), *amount)).collect()
}

/// The larger of the steady need and the need of any step of the start-up.
fn total(pod: &Pod, request_of: impl Fn(&Container) -> Resources) -> Resources {
    let (mut running, mut start_up) = (Resources::new(), Resources::new());
    for container in &pod.spec.init_containers {
        let mut step = request_of(container);
        step.add(&running);
        if container.restart_policy == "Always" {
            running = step;
        } else {
            start_up = start_up.union_max(&step);
        }
    }
    pod.spec.containers.iter().for_each(|container| running.add(&request_of(container)));
    running.union_max(&start_up)
}
