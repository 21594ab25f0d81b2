//! Checks a snapshot against the promise, from scratch and in the plainest way. It shares no code with the engine,
//! not even the matching of selectors, so that one mistake cannot hide itself.

mod devices;
mod peers;
mod several;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use crate::model::{
    Cover, Expression, FailureDomain, HostPort, Labels, Node, NodeState, NodeTerms, Operator, Placed, Recovery, Rule,
    Rules, Scheduling, Shape, Snapshot, Status, Taint, TaintEffect,
};

type Tally<'a> = BTreeMap<&'a str, i128>;
/// A label's value, or a node's name.
type Place<'a> = (bool, &'a str);
type Seat<'a> = (Exclusive<'a>, Place<'a>);

/// Who sits in a seat, and the losses that free it.
type Occupant<'a> = (&'a str, Option<[Place<'a>; 2]>);

/// What only one workload may have in one place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
enum Exclusive<'a> {
    #[display("anti-affinity {_0}")]
    Entry(&'a str, Option<&'a str>),
    #[display("host port {}", _0.port)]
    Port(HostPort),
}

/// A workload with its nodes looked up.
struct Seen<'a> {
    placed: &'a Placed,
    home: &'a Node,
    domain: Place<'a>,
    failover: Option<&'a Node>,
}

impl<'a> Seen<'a> {
    fn shape(&self) -> &'a Shape {
        &self.placed.workload.shape
    }

    /// Those that take it: of its node, and of its domain if that is more.
    fn losses(&self) -> impl Iterator<Item = Place<'a>> + use<'a> {
        let node = place(self.home, None);
        [node].into_iter().chain(Some(self.domain).filter(|domain| *domain != node))
    }

    fn returns_from(&self) -> impl Iterator<Item = Place<'a>> + use<'a> {
        self.losses().take(if self.shape().node_only { 1 } else { 2 })
    }

    /// The one that it asks to survive.
    fn loss(&self) -> Place<'a> {
        if self.shape().node_only { place(self.home, None) } else { self.domain }
    }
}

#[derive(Debug, Default)]
pub struct Findings {
    /// Cover that is claimed and does not hold. The service must never produce any.
    pub broken_promises: Vec<String>,
    /// Nodes over capacity and rules that are broken today. Reports may bring these; placements must not.
    pub overloads: Vec<String>,
}

struct Audit<'a> {
    snapshot: &'a Snapshot,
    nodes: HashMap<&'a str, &'a Node>,
    /// What a failover cannot have, and what gives way to one.
    used: BTreeMap<&'a str, Tally<'a>>,
    yielding: BTreeMap<&'a str, Tally<'a>>,
    seated: BTreeMap<Seat<'a>, Vec<Occupant<'a>>>,
    findings: Findings,
}

pub fn audit(snapshot: &Snapshot) -> Findings {
    let nodes = snapshot.nodes.iter().map(|node| (node.name.as_str(), &**node)).collect();
    let mut audit = Audit {
        snapshot,
        nodes,
        used: BTreeMap::new(),
        yielding: BTreeMap::new(),
        seated: BTreeMap::new(),
        findings: Findings::default(),
    };
    for node in &snapshot.nodes {
        audit
            .yielding
            .insert(&node.name, node.leaving.iter().map(|(name, amount)| (name.as_str(), amount.milli())).collect());
        audit
            .used
            .insert(&node.name, node.baseline.iter().map(|(name, amount)| (name.as_str(), amount.milli())).collect());
    }
    let mut names = HashMap::new();
    let mut all = Vec::new();
    for placed in &snapshot.workloads {
        let name = &placed.workload.name;
        let failover = placed.failover.as_ref().map(|node| audit.nodes.get(node.as_str()).copied());
        let (Some(&home), None | Some(Some(_))) = (audit.nodes.get(placed.node.as_str()), failover) else {
            audit.findings.broken_promises.push(format!("{name} names a node that does not exist"));
            continue;
        };
        if names.insert(name, ()).is_some() {
            audit.findings.broken_promises.push(format!("{name} is listed twice"));
        }
        audit.add_to_present(placed, home, failover.flatten());
        all.push(Seen { placed, home, domain: audit.domain(home), failover: failover.flatten() });
        match (placed.cover, failover.flatten()) {
            (Cover::Covered, None) => audit.findings.broken_promises.push(format!("{name} has no failover node")),
            (Cover::Exempt, _) if audit.is_owed_cover(placed) => {
                audit.findings.broken_promises.push(format!("{name} is neither covered nor listed as uncovered"));
            }
            _ => {}
        }
    }
    audit.check_present();
    let covered =
        || all.iter().filter(|it| it.placed.cover == Cover::Covered).filter_map(|it| Some((it, it.failover?)));
    let mut by_loss = BTreeMap::from_iter(covered().map(|(seen, _)| (seen.loss(), Vec::new())));
    for (seen, failover) in covered() {
        seen.returns_from().for_each(|loss| _ = by_loss.get_mut(&loss).map(|lost| lost.push((seen, failover))));
    }
    by_loss.into_iter().for_each(|(loss, lost)| audit.check_loss(loss, &lost));
    peers::check(&mut audit, &all);
    devices::check(&mut audit, &all);
    several::check(&mut audit, &all);
    audit.findings
}

impl<'a> Audit<'a> {
    fn is_owed_cover(&self, placed: &Placed) -> bool {
        placed.workload.shape.recovery != Recovery::None && self.snapshot.policy.failure_domain != FailureDomain::None
    }

    fn domain(&self, node: &'a Node) -> Place<'a> {
        match &self.snapshot.policy.failure_domain {
            FailureDomain::Label(label) => place(node, Some(label)),
            FailureDomain::Node | FailureDomain::None => place(node, None),
        }
    }

    /// `home` is given for a failover. Nothing is matched with a wildcard, so that a new rule cannot be forgotten.
    fn allows(&self, shape: &Shape, home: Option<&'a Node>, node: &'a Node) -> bool {
        let Shape {
            rules,
            node_only,
            resources: _,
            recovery: _,
            preemptible: _,
            priority: _,
            replicated: _,
            anti_affinity: _,
            scheduling: _,
            unmodelled: _,
            restart: _,
        } = shape;
        let Scheduling {
            namespace: _,
            spread: _,
            affinity: _,
            anti_affinity: _,
            host_ports: _,
            lifecycle: _,
            never_preempts: _,
        } = shape.scheduling();
        let Rules { volumes, node_selector: _, node_affinity: _, tolerations: _ } = rules;
        Rule::ALL.iter().all(|rule| match rule {
            Rule::Group => home.is_none_or(|home| home.group == node.group),
            Rule::Domain if *node_only => home.is_none_or(|home| home.name != node.name),
            Rule::Domain => home.is_none_or(|home| self.domain(home) != self.domain(node)),
            Rule::State => node.state == NodeState::Ready,
            Rule::Selector => is_selected(rules, node),
            Rule::Taint => is_tolerated(rules, &node.taints),
            Rule::Volume => volumes.iter().all(|terms| meets(terms, node)),
            // These depend on the other workloads, so `check_present` and `check_loss` count their seats.
            Rule::AntiAffinity | Rule::Port => true,
            // So do these, and `peers` counts for them.
            Rule::Repulsion | Rule::Affinity | Rule::Spread => true,
        })
    }

    fn limit(&self, node: &str, resource: &str) -> i128 {
        let ratio = self.snapshot.policy.overcommit.get(resource).map_or(1000, |ratio| ratio.milli());
        self.nodes[node].capacity.amount(resource).milli() * ratio / 1000
    }

    fn add_to_present(&mut self, placed: &'a Placed, home: &'a Node, failover: Option<&'a Node>) {
        let (name, shape) = (placed.workload.name.as_str(), &*placed.workload.shape);
        let book = if shape.preemptible { &mut self.yielding } else { &mut self.used };
        // What was evicted has handed its room on, and what takes it over starts only once it has stopped.
        add(book.entry(&home.name).or_default(), demand(shape, home).filter(|_| !placed.workload.details().evicted));
        if shape.preemptible && shape.recovery != Recovery::None {
            self.findings.broken_promises.push(format!("{name} is both preemptible and protected"));
        }
        for seat in seats(shape, home) {
            let losses = [self.domain(home), place(home, None)];
            self.seated.entry(seat).or_default().push((name, Some(losses)));
        }
        if placed.workload.status == Status::Reserved
            && home.state == NodeState::Ready
            && !self.allows(shape, None, home)
        {
            self.findings.overloads.push(format!("{name} may not run on {}", home.name));
        }
        let Some(failover) = failover else { return };
        if home.state == NodeState::Offline {
            add(self.used.entry(&failover.name).or_default(), demand(shape, failover));
            seats(shape, failover).for_each(|seat| self.seated.entry(seat).or_default().push((name, None)));
        } else {
            let replica = demand(shape, failover).filter(|(resource, _)| is_replica(shape, resource));
            add(self.used.entry(&failover.name).or_default(), replica);
        }
    }

    fn check_present(&mut self) {
        for (node, firm) in &self.used {
            let mut used = firm.clone();
            add(&mut used, self.yielding[node].iter().map(|(resource, amount)| (*resource, *amount)));
            let over = used.iter().filter(|(resource, amount)| **amount > self.limit(node, resource));
            let faults: Vec<_> = over.map(|(resource, _)| format!("{node} is over capacity in {resource}")).collect();
            self.findings.overloads.extend(faults);
        }
        for ((what, (_, place)), seated) in &self.seated {
            let mut running = seated.iter().filter(|(_, domain)| domain.is_some());
            if let (Some((first, _)), Some((second, _))) = (running.next(), running.next()) {
                self.findings.overloads.push(format!("{first} and {second} break {what} in {place}"));
            }
        }
    }

    fn check_loss(&mut self, domain: Place<'a>, lost: &[(&Seen<'a>, &'a Node)]) {
        let (mut sent, mut arrived, mut faults) = (BTreeMap::<&str, Tally>::new(), HashMap::new(), Vec::new());
        for &(&Seen { placed, home, .. }, failover) in lost {
            let (name, shape) = (placed.workload.name.as_str(), &*placed.workload.shape);
            if home.state == NodeState::Offline || !self.allows(shape, Some(home), failover) {
                faults.push(format!("{name} cannot fail over from {} to {}", home.name, failover.name));
            }
            let restart = demand(shape, failover).filter(|(resource, _)| !is_replica(shape, resource));
            add(sent.entry(&failover.name).or_default(), restart);
            for seat in seats(shape, failover) {
                let mut seated = self.seated.get(&seat).into_iter().flatten();
                let stays =
                    seated.any(|(other, freed_by)| *other != name && freed_by.is_none_or(|it| !it.contains(&domain)));
                if arrived.insert(seat, name).is_some() || stays {
                    faults.push(format!("losing {} makes {name} break {}", domain.1, seat.0));
                }
            }
        }
        for (node, load) in sent {
            for (resource, amount) in load {
                let is_soft = self.snapshot.policy.soft_on_failover.iter().any(|soft| soft == resource);
                if !is_soft && self.used[node].get(resource).unwrap_or(&0) + amount > self.limit(node, resource) {
                    faults.push(format!("losing {} overfills {node} in {resource}", domain.1));
                }
            }
        }
        self.findings.broken_promises.extend(faults);
    }
}

fn add<'a>(tally: &mut Tally<'a>, amounts: impl Iterator<Item = (&'a str, i128)>) {
    amounts.for_each(|(resource, amount)| *tally.entry(resource).or_default() += amount);
}

fn demand<'a>(shape: &'a Shape, node: &Node) -> impl Iterator<Item = (&'a str, i128)> + use<'a> {
    let pod = (node.capacity.contains("pods") && !shape.resources.contains("pods")).then_some(("pods", 1000));
    shape.resources.positive().map(|(name, amount)| (name.as_str(), amount.milli())).chain(pod)
}

fn is_replica(shape: &Shape, resource: &str) -> bool {
    let is_listed = match &shape.replicated {
        Some(names) => names.iter().any(|name| name == resource),
        None => resource == "disk",
    };
    shape.recovery == Recovery::Mirrored && is_listed && shape.resources.contains(resource)
}

fn place<'a>(node: &'a Node, label: Option<&str>) -> Place<'a> {
    label.and_then(|label| node.labels.get(label)).map_or((false, &node.name), |value| (true, value))
}

fn seats<'a>(shape: &'a Shape, node: &'a Node) -> impl Iterator<Item = Seat<'a>> {
    let entries = shape.anti_affinity.iter().map(|entry| (entry.key.as_str(), entry.topology_key.as_deref()));
    let ports = shape.scheduling().host_ports.iter().map(move |port| (Exclusive::Port(*port), place(node, None)));
    entries.map(move |(key, topology)| (Exclusive::Entry(key, topology), place(node, topology))).chain(ports)
}

fn is_selected(rules: &Rules, node: &Node) -> bool {
    rules.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
        && meets(&rules.node_affinity, node)
}

fn meets(terms: &NodeTerms, node: &Node) -> bool {
    terms.is_empty() || terms.iter().any(|term| !term.is_empty() && term.iter().all(|each| holds(each, &node.labels)))
}

fn is_tolerated(rules: &Rules, taints: &[Taint]) -> bool {
    taints.iter().all(|taint| {
        taint.effect == TaintEffect::PreferNoSchedule
            || rules.tolerations.iter().any(|toleration| {
                ["", taint.key.as_str()].contains(&toleration.key.as_str())
                    && [None, Some(taint.effect)].contains(&toleration.effect)
                    && [None, Some(&taint.value)].contains(&toleration.value.as_ref())
            })
    })
}

fn holds(expression: &Expression, labels: &Labels) -> bool {
    let Some(value) = labels.get(&expression.key) else {
        return matches!(expression.operator, Operator::NotIn | Operator::DoesNotExist);
    };
    let bound = expression.values.first().and_then(|bound| bound.parse::<i64>().ok());
    let order = value.parse::<i64>().ok().zip(bound).map(|(value, bound)| value.cmp(&bound));
    match expression.operator {
        Operator::In => expression.values.contains(value),
        Operator::NotIn => !expression.values.contains(value),
        Operator::Exists => true,
        Operator::DoesNotExist => false,
        Operator::Gt => order.is_some_and(|order| order.is_gt()),
        Operator::Lt => order.is_some_and(|order| order.is_lt()),
    }
}
