//! Checks a snapshot against the promise, from scratch and in the plainest way. It shares no code with the engine,
//! not even the matching of selectors, so that one mistake cannot hide itself.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use crate::model::{
    Cover, Expression, FailureDomain, Node, NodeState, Operator, Placed, Recovery, Rule, Rules, Shape, Snapshot,
    Status, TaintEffect,
};

type Tally<'a> = BTreeMap<&'a str, i128>;
/// A label's value, or a node's name.
type Place<'a> = (bool, &'a str);
type Seat<'a> = (&'a str, Option<&'a str>, Place<'a>);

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
    used: BTreeMap<&'a str, Tally<'a>>,
    /// Who sits in each seat, and the domain whose loss frees it.
    seated: BTreeMap<Seat<'a>, Vec<(&'a str, Option<Place<'a>>)>>,
    findings: Findings,
}

pub fn audit(snapshot: &Snapshot) -> Findings {
    let nodes = snapshot.nodes.iter().map(|node| (node.name.as_str(), &**node)).collect();
    let mut audit =
        Audit { snapshot, nodes, used: BTreeMap::new(), seated: BTreeMap::new(), findings: Findings::default() };
    for node in &snapshot.nodes {
        audit
            .used
            .insert(&node.name, node.baseline.iter().map(|(name, amount)| (name.as_str(), amount.milli())).collect());
    }
    let mut names = HashMap::new();
    let mut by_domain = BTreeMap::<Place, Vec<_>>::new();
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
        match (placed.cover, failover.flatten()) {
            (Cover::Covered, Some(failover)) => {
                by_domain.entry(audit.domain(home)).or_default().push((placed, home, failover))
            }
            (Cover::Covered, None) => audit.findings.broken_promises.push(format!("{name} has no failover node")),
            (Cover::Exempt, _) if audit.is_owed_cover(placed) => {
                audit.findings.broken_promises.push(format!("{name} is neither covered nor listed as uncovered"));
            }
            _ => {}
        }
    }
    audit.check_present();
    by_domain.into_iter().for_each(|(domain, lost)| audit.check_loss(domain, &lost));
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
        let Shape { rules, resources: _, recovery: _, replicated: _, anti_affinity: _, restart: _ } = shape;
        let Rules { node_selector, node_affinity, tolerations } = rules;
        Rule::ALL.iter().all(|rule| match rule {
            Rule::Group => home.is_none_or(|home| home.group == node.group),
            Rule::Domain => home.is_none_or(|home| self.domain(home) != self.domain(node)),
            Rule::State => node.state == NodeState::Ready,
            Rule::Selector => {
                let mut terms = node_affinity.iter().filter(|term| !term.is_empty());
                node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
                    && (node_affinity.is_empty() || terms.any(|term| term.iter().all(|each| holds(each, node))))
            }
            Rule::Taint => node.taints.iter().all(|taint| {
                taint.effect == TaintEffect::PreferNoSchedule
                    || tolerations.iter().any(|toleration| {
                        ["", taint.key.as_str()].contains(&toleration.key.as_str())
                            && [None, Some(taint.effect)].contains(&toleration.effect)
                            && [None, Some(&taint.value)].contains(&toleration.value.as_ref())
                    })
            }),
            // It depends on the other workloads, so `check_present` and `check_loss` count its seats.
            Rule::AntiAffinity => true,
        })
    }

    fn limit(&self, node: &str, resource: &str) -> i128 {
        let ratio = self.snapshot.policy.overcommit.get(resource).map_or(1000, |ratio| ratio.milli());
        self.nodes[node].capacity.amount(resource).milli() * ratio / 1000
    }

    fn add_to_present(&mut self, placed: &'a Placed, home: &'a Node, failover: Option<&'a Node>) {
        let (name, shape) = (placed.workload.name.as_str(), &*placed.workload.shape);
        add(self.used.entry(&home.name).or_default(), demand(shape, home));
        for seat in seats(shape, home) {
            let domain = self.domain(home);
            self.seated.entry(seat).or_default().push((name, Some(domain)));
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
        for (node, used) in &self.used {
            let over = used.iter().filter(|(resource, amount)| **amount > self.limit(node, resource));
            let faults: Vec<_> = over.map(|(resource, _)| format!("{node} is over capacity in {resource}")).collect();
            self.findings.overloads.extend(faults);
        }
        for ((key, _, (_, place)), seated) in &self.seated {
            let mut running = seated.iter().filter(|(_, domain)| domain.is_some());
            if let (Some((first, _)), Some((second, _))) = (running.next(), running.next()) {
                self.findings.overloads.push(format!("{first} and {second} break anti-affinity {key} in {place}"));
            }
        }
    }

    fn check_loss(&mut self, domain: Place<'a>, lost: &[(&'a Placed, &'a Node, &'a Node)]) {
        let (mut sent, mut arrived, mut faults) = (BTreeMap::<&str, Tally>::new(), HashMap::new(), Vec::new());
        for &(placed, home, failover) in lost {
            let (name, shape) = (placed.workload.name.as_str(), &*placed.workload.shape);
            if home.state == NodeState::Offline || !self.allows(shape, Some(home), failover) {
                faults.push(format!("{name} cannot fail over from {} to {}", home.name, failover.name));
            }
            let restart = demand(shape, failover).filter(|(resource, _)| !is_replica(shape, resource));
            add(sent.entry(&failover.name).or_default(), restart);
            for seat in seats(shape, failover) {
                let mut seated = self.seated.get(&seat).into_iter().flatten();
                let stays = seated.any(|(other, freed_by)| *other != name && *freed_by != Some(domain));
                if arrived.insert(seat, name).is_some() || stays {
                    faults.push(format!("losing {} makes {name} break anti-affinity {}", domain.1, seat.0));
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
    entries.map(move |(key, topology)| (key, topology, place(node, topology)))
}

fn holds(expression: &Expression, node: &Node) -> bool {
    let Some(value) = node.labels.get(&expression.key) else {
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
