//! The pods that the extender does not steer: exempt ones, and those of other schedulers.
//!
//! After a loss they land wherever a scheduler likes, which may be in room that the plan has promised to others. So
//! every node keeps a margin in which all that one loss sets loose would fit. Then no choice of theirs can break the
//! plan. Where that would cost too much, or where rules tie them to other pods, recovery is not said to follow the plan.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use tracing::{info, warn};

use super::{
    books::{Books, is_lost, size},
    plan::Plan,
};
use crate::{
    formats::kubernetes::{Mirror, Pod},
    model::{Name, PODS, Resources},
    quantity::Amount,
    reporter::printable,
    wire::{Lifecycle, NodeState},
};

/// That of `system-cluster-critical`.
const SYSTEM_PRIORITY: i32 = 2_000_000_000;
/// The most of the ready nodes' capacity that their margins may take, in any resource.
const LARGEST_SHARE: f64 = 0.25;
/// More than this are not even added up.
const MOST_OUTSIDERS: usize = 1_000;

#[derive(Clone)]
pub struct Scope {
    pub schedulers: Vec<String>,
    pub exempt_namespaces: Vec<String>,
}

impl Scope {
    pub fn has_scheduler(&self, pod: &Pod) -> bool {
        self.schedulers.iter().any(|name| name == pod.scheduler())
    }

    /// Whether the extender decides where the pod goes.
    pub fn has(&self, pod: &Pod) -> bool {
        self.has_scheduler(pod)
            && pod.lifecycle() != Some(Lifecycle::Daemon)
            && pod.priority() < SYSTEM_PRIORITY
            && pod.namespace() != "kube-system"
            && self.exempt_namespaces.iter().all(|name| name != pod.namespace())
    }

    /// Whether a loss would set it loose. It need not be protected for that.
    pub fn is_outsider(&self, pod: &Pod) -> bool {
        let returns = pod.is_protected() || matches!(pod.lifecycle(), Some(Lifecycle::Replaced | Lifecycle::Fenced));
        returns && !self.has(pod)
    }
}

#[derive(Default)]
pub struct Margin {
    /// What each node keeps free, or why no margin will do. `None` until it is first worked out.
    known: Option<Result<Resources, String>>,
    is_current: bool,
    is_recovering: bool,
}

impl Margin {
    pub fn doubt(&mut self) {
        self.is_current = false;
    }

    pub fn per_node(&self) -> Option<&Resources> {
        self.known.as_ref()?.as_ref().ok()
    }

    /// Returns whether the nodes' margin has changed.
    pub fn review(&mut self, mirror: &Mirror, scope: &Scope, plan: &Plan, books: &Books) -> bool {
        let is_recovering = is_recovering(mirror, scope, books);
        if self.is_current && self.is_recovering == is_recovering {
            return false;
        }
        (self.is_current, self.is_recovering) = (true, is_recovering);
        let found = work_out(mirror, scope, plan, is_recovering);
        let has_changed = self.per_node() != found.as_ref().ok();
        match &found {
            _ if self.known.as_ref() == Some(&found) => {}
            Err(why) => warn!("recovery is judged as the scheduler's: {}", printable(why)),
            Ok(margin) if margin.is_zero() => {}
            Ok(margin) => info!("each node keeps {} for pods that are not steered", printable(margin.in_words())),
        }
        self.known = Some(found);
        has_changed
    }
}

/// Whether a steered pod of a lost node is still owed a successor. The cluster is `down` for as long.
fn is_recovering(mirror: &Mirror, scope: &Scope, books: &Books) -> bool {
    let is_stranded =
        |pod: &Pod| !pod.node.is_empty() && is_lost(mirror, &pod.node) && pod.is_protected() && scope.has(pod);
    books.vacancies.values().any(|vacancy| is_lost(mirror, &vacancy.node))
        || (mirror.nodes().any(|node| node.state == Some(NodeState::Offline)) && mirror.pods().any(is_stranded))
}

fn work_out(mirror: &Mirror, scope: &Scope, plan: &Plan, is_recovering: bool) -> Result<Resources, String> {
    let outsiders = mirror.pods().filter(|pod| scope.is_outsider(pod) && !pod.node.is_empty());
    let outsiders = Vec::from_iter(outsiders.take(MOST_OUTSIDERS + 1));
    if outsiders.len() > MOST_OUTSIDERS {
        return Err(format!("over {MOST_OUTSIDERS} pods do not go through the extender"));
    }
    let (mut by_domain, mut converter) =
        (BTreeMap::<&Name, Resources>::new(), mirror.converter(outsiders.iter().copied()));
    // Those that have landed have used their margin, and one for the next loss would take the successors' room.
    let failing = mirror.nodes().filter(|node| is_recovering && node.state == Some(NodeState::Offline));
    let failing = BTreeSet::from_iter(failing.map(|node| plan.domain_of(node)));
    for pod in &outsiders {
        let domain = mirror.node(&pod.node).map_or(&pod.node, |node| plan.domain_of(node));
        if is_recovering && !is_lost(mirror, &pod.node) && !failing.contains(domain) {
            continue;
        }
        let load = by_domain.entry(domain).or_default();
        load.add(size(&converter.workload(pod)));
        load.add_amount(&PODS.into(), Amount::ONE);
    }
    let margin = by_domain.values().fold(Resources::new(), |most, load| most.union_max(load));
    let ready = mirror.nodes().filter(|node| node.state == Some(NodeState::Ready));
    let ready = Vec::from_iter(ready.filter_map(|node| converter.node(node).capacity));
    for (resource, amount) in margin.positive() {
        let capacities = ready.iter().map(|capacity| capacity.0.amount(resource));
        let (kept, all) =
            capacities.fold((0.0, 0.0), |(kept, all), it| (kept + it.min(amount).as_f64(), all + it.as_f64()));
        if kept > all * LARGEST_SHARE {
            return Err(format!("the pods that do not go through the extender could take too much {resource}"));
        }
    }
    // A daemon is on every node, whatever is lost.
    let movers =
        mirror.pods().take_while(|_| !outsiders.is_empty()).filter(|it| it.lifecycle() != Some(Lifecycle::Daemon));
    let kinds = |pods: Vec<&'_ Pod>| {
        pods.into_iter().dedup_by(|a, b| (a.owner(), a.revision()) == (b.owner(), b.revision())).cloned().collect_vec()
    };
    let (movers, outsiders) = (kinds(movers.collect()), kinds(outsiders));
    let mut pairs = outsiders.iter().cartesian_product(&movers).filter(|(a, b)| a.owner() != b.owner());
    match pairs.find(|(a, b)| a.heeds(b) || b.heeds(a)) {
        Some((a, b)) => {
            Err(format!("a rule ties {} to {}, which does not go through the extender", b.owner(), a.owner()))
        }
        None => Ok(margin),
    }
}
