//! Why a workload has no failover node, in words, and how much room is missing where it comes closest.

use foldhash::HashMap;

use super::terminal;
use crate::{
    engine::Cluster,
    model::{AntiAffinity, Cover, Name, Node, NodeState, PODS, Placed, Recovery, Resources, Shape, Snapshot},
    quantity::Amount,
    wire::{Gap, Uncovered},
};

/// A place that an anti-affinity key allows one workload in.
type Seat<'a> = (&'a AntiAffinity, &'a Name);

/// What a node that fails it is said to be, and whether a node passes.
type Test<'a> = (&'static str, &'a dyn Fn(&Host) -> bool);

struct Host<'a> {
    node: &'a Node,
    domain: Name,
    /// Less the room kept for displaced workloads.
    free: Resources,
    limit: Resources,
}

pub struct Explainer<'a> {
    snapshot: &'a Snapshot,
    hosts: Vec<Host<'a>>,
    positions: HashMap<&'a str, usize>,
    workloads: HashMap<&'a str, &'a Placed>,
    /// What the loss of a domain sends to a node.
    sent: HashMap<(Name, usize), Resources>,
    /// For each holder, the node that it runs on, and whether it holds the seat only once that node's domain is lost.
    seats: HashMap<Seat<'a>, Vec<(usize, bool)>>,
    /// Equal workloads of one domain and group have one explanation.
    known: HashMap<(&'a Shape, Name, &'a Name), String>,
}

impl<'a> Explainer<'a> {
    pub fn new(engine: &Cluster, snapshot: &'a Snapshot) -> Self {
        let hosts = snapshot.nodes.iter().filter_map(|node| {
            let ledger = engine.ledger(&node.name)?;
            Some(Host { node, domain: ledger.domain, free: ledger.limit.less(&ledger.used), limit: ledger.limit })
        });
        let hosts: Vec<_> = hosts.collect();
        let mut explainer = Self {
            snapshot,
            positions: hosts.iter().zip(0..).map(|(host, index)| (host.node.name.as_str(), index)).collect(),
            workloads: snapshot.workloads.iter().map(|placed| (placed.workload.name.as_str(), placed)).collect(),
            hosts,
            sent: HashMap::default(),
            seats: HashMap::default(),
            known: HashMap::default(),
        };
        snapshot.workloads.iter().for_each(|placed| explainer.account_for(placed));
        explainer
    }

    fn account_for(&mut self, placed: &'a Placed) {
        let (shape, home) = (&*placed.workload.shape, self.positions[placed.node.as_str()]);
        seats(shape, self.hosts[home].node).for_each(|seat| self.seats.entry(seat).or_default().push((home, false)));
        let Some(&target) = placed.failover.as_ref().and_then(|node| self.positions.get(node.as_str())) else { return };
        let node = self.hosts[target].node;
        if placed.cover == Cover::Covered {
            self.sent.entry((self.hosts[home].domain.clone(), target)).or_default().add(&need(shape, node));
            seats(shape, node).for_each(|seat| self.seats.entry(seat).or_default().push((home, true)));
        } else if placed.cover == Cover::DISPLACED {
            self.hosts[target].free = self.hosts[target].free.less(&need(shape, node));
        }
    }

    pub fn explain(&mut self, uncovered: &Uncovered) -> String {
        let Some(&placed) = self.workloads.get(&*uncovered.workload) else { return "-".into() };
        let (shape, home) = (&*placed.workload.shape, &self.hosts[self.positions[placed.node.as_str()]]);
        let secondary = placed.failover.as_ref().and_then(|node| self.positions.get(node.as_str()));
        match (uncovered.reason, shape.recovery, &placed.failover) {
            (Gap::Displaced, _, Some(node)) => format!("its node is offline; room is kept on {node}"),
            (Gap::Displaced, _, None) => "its node is offline, and no other has room".into(),
            (_, Recovery::Mirrored, None) => "it has no secondary".into(),
            (_, Recovery::Mirrored, Some(node)) => {
                self.closest(shape, home, secondary.copied().into_iter(), &format!("secondary {node}"))
            }
            _ => {
                let key = (shape, home.domain.clone(), &home.node.group);
                let text = self.known.get(&key).cloned();
                let text = text.unwrap_or_else(|| self.closest(shape, home, 0..self.hosts.len(), "every other node"));
                self.known.insert(key, text.clone());
                text
            }
        }
    }

    /// `subject` names the candidates in a sentence.
    fn closest(&self, shape: &Shape, home: &Host, candidates: impl Iterator<Item = usize>, subject: &str) -> String {
        let tests: [Test; 6] = [
            ("in another group", &|host| host.node.group == home.node.group),
            ("in the same failure domain", &|host| host.domain != home.domain),
            ("cordoned or offline", &|host| host.node.state == NodeState::Ready),
            ("outside its selector or affinity", &|host| shape.rules.selects(host.node)),
            ("tainted against it", &|host| shape.rules.tolerates(host.node)),
            ("barred by anti-affinity", &|host| self.has_seat(shape, home, host)),
        ];
        let mut left: Vec<_> = candidates.filter(|index| self.hosts[*index].node.name != home.node.name).collect();
        let mut causes = Vec::new();
        for (cause, passes) in tests {
            let before = left.len();
            left.retain(|index| passes(&self.hosts[*index]));
            causes.extend((left.len() < before).then_some(cause));
        }
        let gaps = left.into_iter().map(|index| (self.missing(shape, home, index), &self.hosts[index]));
        let weight = |missing: &Resources, host: &Host| {
            let need = need(shape, host.node);
            missing.iter().map(|(name, amount)| terminal::share(*amount, need.amount(name))).sum::<f64>()
        };
        match gaps.map(|(missing, host)| (weight(&missing, host), missing, host)).min_by(|a, b| a.0.total_cmp(&b.0)) {
            None if causes.is_empty() => "there is no other node".into(),
            None => format!("{subject} is {}", causes.join(", or ")),
            Some((_, missing, host)) if missing.is_empty() => {
                format!("no plan was found, though {} has room", host.node.name)
            }
            Some((_, missing, host)) => {
                let is_too_small = missing.names().any(|name| host.limit.amount(name) < shape.resources.amount(name));
                let remark = if is_too_small { ", which is too small" } else { "" };
                format!("short of {} on {}{remark}", terminal::amounts(&missing), host.node.name)
            }
        }
    }

    fn has_seat(&self, shape: &Shape, home: &Host, host: &Host) -> bool {
        let blocks =
            |(runs_on, is_planned): &(usize, bool)| (self.hosts[*runs_on].domain == home.domain) == *is_planned;
        !seats(shape, host.node).any(|seat| self.seats.get(&seat).is_some_and(|holders| holders.iter().any(blocks)))
    }

    /// What a node lacks once it has taken the covered workloads of the same domain.
    fn missing(&self, shape: &Shape, home: &Host, index: usize) -> Resources {
        let host = &self.hosts[index];
        let room =
            self.sent.get(&(home.domain.clone(), index)).map_or_else(|| host.free.clone(), |sent| host.free.less(sent));
        let mut missing = need(shape, host.node).less(&room);
        missing.retain(|name, amount| !amount.is_zero() && !self.snapshot.policy.soft_on_failover.contains(name));
        missing
    }
}

/// What a failover adds to a node.
fn need(shape: &Shape, node: &Node) -> Resources {
    let mut need = shape.resources.clone();
    need.retain(|name, _| !shape.replicates(name));
    if node.capacity.contains(PODS) && !shape.resources.contains(PODS) {
        need.insert(PODS.into(), Amount::ONE);
    }
    need
}

fn seats<'a>(shape: &'a Shape, node: &'a Node) -> impl Iterator<Item = Seat<'a>> {
    let place = |entry: &AntiAffinity| entry.topology_key.as_ref().and_then(|key| node.labels.get(key));
    shape.anti_affinity.iter().map(move |entry| (entry, place(entry).unwrap_or(&node.name)))
}
