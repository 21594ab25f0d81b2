//! Second tries for a batch in which one instance took the only room that a later one had.

use std::sync::Arc;

use smol_str::ToSmolStr;

use crate::{
    engine::{Approach, Cluster},
    ganeti::{
        host::{Host, Rigour},
        inventory::Instance,
        site::Site,
        translate::{anti_affinity, migration_labels, migration_rules},
    },
    model::{Name, Node, NodeState, Placed, Policy, Recovery, Resources, Shape, Status, Workload},
    quantity::Amount,
};

const MOST_SEQUENCES: usize = 6;

#[derive(Debug, thiserror::Error)]
pub enum Miss {
    #[error("{0}")]
    Immovable(String),
    /// Another sequence might leave it room.
    #[error("{0}")]
    NoRoom(String),
}

/// One pass over a batch, on a copy of the site.
pub struct Attempt<T> {
    pub site: Site,
    /// In the order of the request.
    pub outcomes: Vec<Result<T, Miss>>,
}

impl<T> Attempt<T> {
    /// `sequence` holds each position in the request once.
    pub fn run(site: &Site, sequence: &[usize], mut serve: impl FnMut(&mut Site, usize) -> Result<T, Miss>) -> Self {
        let mut site = site.clone();
        let mut outcomes: Vec<_> = sequence.iter().map(|index| (*index, serve(&mut site, *index))).collect();
        outcomes.sort_by_key(|(index, _)| *index);
        Self { site, outcomes: outcomes.into_iter().map(|(_, outcome)| outcome).collect() }
    }

    fn lacks_room(&self, index: usize) -> bool {
        matches!(self.outcomes[index], Err(Miss::NoRoom(_)))
    }

    pub fn strands_any(&self) -> bool {
        (0..self.outcomes.len()).any(|index| self.lacks_room(index))
    }

    /// The other, if it serves more.
    pub fn or_better(self, other: Self) -> Self {
        let served = |attempt: &Self| attempt.outcomes.iter().flatten().count();
        if served(&other) > served(&self) { other } else { self }
    }
}

/// Tries the request's own order, as Ganeti does, and then lets those that found no room go first.
pub fn stranded_first<T>(count: usize, mut run: impl FnMut(&[usize]) -> Attempt<T>) -> Attempt<T> {
    let next = |mut sequence: Vec<usize>, attempt: &Attempt<T>| {
        sequence.sort_by_key(|index| !attempt.lacks_room(*index));
        sequence
    };
    let mut tried = vec![Vec::from_iter(0..count)];
    let mut best = run(&tried[0]);
    let mut sequence = next(tried[0].clone(), &best);
    while tried.len() < MOST_SEQUENCES && !tried.contains(&sequence) {
        let attempt = run(&sequence);
        tried.push(sequence.clone());
        sequence = next(sequence, &attempt);
        best = best.or_better(attempt);
    }
    best
}

/// Ganeti's limits on a new primary, as resources. Only the first is a hard rule.
fn limits(amounts: [i64; 4]) -> Resources {
    let names = ["memory", "memory-above-reserve", "uncommitted-memory", "cpu"];
    names.into_iter().zip(amounts.map(|amount| Amount::from_units(amount.max(0)))).collect()
}

fn room(host: &Host) -> Resources {
    let (figures, free) = (&host.figures, host.figures.now.free_memory - 1);
    let above_reserve = if figures.is_flagged { free } else { free - figures.reserve };
    limits([free, above_reserve, figures.committed.free_memory - 1, host.vcpu_limit() - figures.committed.vcpus])
}

fn demand(site: &Site, instance: &Instance, source: &Host, rigour: Rigour) -> Shape {
    let running = if instance.is_running() { instance.memory } else { 0 };
    let hard = Shape {
        resources: limits([running, 0, 0, 0]),
        rules: migration_rules(&source.migration_tags),
        ..Shape::default()
    };
    if rigour == Rigour::HardRules || !source.node.is_online() {
        return hard;
    }
    let resources = limits([running, running, instance.memory, instance.vcpus]);
    Shape { resources, anti_affinity: anti_affinity(&site.tag_rules.exclusions(instance)), ..hard }
}

/// Has the engine pack the shared-storage instances among `ids` onto the nodes that stay. Gives each its node.
pub fn pack(site: &Site, ids: &[usize], vacated: &[usize], rigour: Rigour) -> Vec<Option<usize>> {
    let mut cluster = Cluster::new(Policy::default());
    let put = |cluster: &mut Cluster, name: Name, shape: Shape, node: usize| {
        let workload = Arc::new(Workload::new(name, Arc::new(shape), Status::Running));
        cluster.put_workload(Placed::unplanned(workload, node.to_smolstr(), None)).expect("its node was entered");
    };
    for (index, host) in site.hosts.iter().enumerate() {
        let is_target = host.node.is_online() && !vacated.contains(&index);
        cluster.put_node(Arc::new(Node {
            group: host.node.group.to_smolstr(),
            labels: migration_labels(host),
            state: if is_target { NodeState::Ready } else { NodeState::Cordoned },
            ..Node::new(index.to_smolstr(), room(host))
        }));
        if is_target && !host.exclusions.is_empty() {
            let anti_affinity = anti_affinity(&host.exclusions.names().cloned().collect::<Vec<_>>());
            let residents = Shape { anti_affinity, recovery: Recovery::None, ..Shape::default() };
            put(&mut cluster, format!("residents of {index}").into(), residents, index);
        }
    }
    for (position, id) in ids.iter().enumerate().filter(|(_, id)| site.instance(**id).template.is_shared()) {
        let source = site.home(*id).primary;
        put(&mut cluster, position.to_smolstr(), demand(site, site.instance(*id), &site.hosts[source], rigour), source);
    }
    let mut targets = vec![None; ids.len()];
    for (workload, node) in
        cluster.relocation(&vacated.iter().map(ToSmolStr::to_smolstr).collect(), Approach::Search).moves
    {
        let number = |name: &str| name.parse::<usize>().expect("nodes and movers are named by their positions");
        targets[number(&workload)] = Some(number(&node));
    }
    targets
}
