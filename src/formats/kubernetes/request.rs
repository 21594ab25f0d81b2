//! What a pod holds on its node, as kube-scheduler counts it.

use super::objects::{Container, ContainerStatus, Pod, Requirements};
use crate::model::Resources;

pub fn effective_request(pod: &Pod) -> Resources {
    let mut request = resized_total(pod);
    let is_pod_level = |name: &str| name == "cpu" || name == "memory" || name.starts_with("hugepages-");
    let Requirements { requests, limits } = &pod.spec.resources;
    let stand_ins: Vec<_> = limits.0.iter().filter(|(name, _)| !request.contains(name)).collect();
    for (name, amount) in stand_ins.into_iter().chain(requests.0.iter()).filter(|(name, _)| is_pod_level(name)) {
        request.insert(name.clone(), *amount);
    }
    request.add(&pod.spec.overhead.0);
    request.without_zeros()
}

/// While a pod is resized in place, it holds the largest of what is desired, allocated and applied.
fn resized_total(pod: &Pod) -> Resources {
    let status = &pod.status;
    let by_status = |pick: fn(&ContainerStatus) -> Option<&Resources>| {
        total(pod, |container| {
            let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
            let own = statuses.find(|status| status.name == container.name);
            own.and_then(pick).cloned().unwrap_or_else(|| desired(container))
        })
    };
    let held = by_status(|status| allocated(status).or(applied(status)))
        .union_max(&by_status(|status| applied(status).or(allocated(status))));
    let is_infeasible = status.resize == "Infeasible"
        || status.conditions.iter().any(|each| each.r#type == "PodResizePending" && each.reason == "Infeasible");
    if is_infeasible { held } else { held.union_max(&total(pod, desired)) }
}

fn allocated(status: &ContainerStatus) -> Option<&Resources> {
    status.allocated_resources.as_ref().map(|resources| &resources.0)
}

fn applied(status: &ContainerStatus) -> Option<&Resources> {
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
