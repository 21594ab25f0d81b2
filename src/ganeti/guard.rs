//! The N+1 check: each node group as a cluster of the engine, built when it is first asked about.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smol_str::ToSmolStr;

use super::{
    inventory::{Home, Instance, Template},
    site::Site,
    translate::{CPU, Footprint, Promise, Translation, migration_labels, migration_rules, overcommit},
};
use crate::{
    engine::{Budget, Cluster, Effort},
    model::{Name, NodeState, Placed, Policy, Recovery, Restart, Shape, Status, Workload},
};

/// Ganeti refuses an exact fit of memory or disk.
const MARGIN_MIB: i64 = 1;
const SEARCH_UNITS: u32 = 1_000_000;
/// Each round of settling has a budget, and a large, tight group may need more than one.
const SETTLING_ROUNDS: usize = 8;

#[derive(Clone)]
pub struct Guard {
    translation: Translation,
    /// Whether the instances on offline nodes need somewhere to go.
    covers_offline_nodes: bool,
    /// Nodes that are being emptied, and so are no spares.
    vacated: Vec<usize>,
    plans: Vec<Option<Plan>>,
    shapes: Shapes,
}

#[derive(Clone)]
struct Plan {
    cluster: Cluster,
    /// A plan only fills up, so what it has refused once it need not search for again.
    refused: HashSet<(usize, Home)>,
}

/// The number and the shape that each kind of instance was given.
#[derive(Clone, Default)]
struct Shapes(HashMap<Kind, (usize, Arc<Shape>)>);

/// The names are the migration tags that bind it.
type Kind = (Footprint, Vec<Name>, Role);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Protected,
    /// Takes its room on the primary and asks for no failover.
    Ballast,
}

impl Guard {
    pub fn new(site: &Site, promise: Promise) -> Self {
        Self {
            translation: Translation::new(site, promise),
            covers_offline_nodes: true,
            vacated: Vec::new(),
            plans: vec![None; site.groups.len()],
            shapes: Shapes::default(),
        }
    }

    pub fn covering_offline_nodes(self, covers_offline_nodes: bool) -> Self {
        Self { covers_offline_nodes, ..self }
    }

    pub fn vacating(self, vacated: &[usize]) -> Self {
        Self { vacated: vacated.to_vec(), ..self }
    }

    /// Whether the group lacks failover room as it stands. An instance that no amount of room would help, such as
    /// one whose secondary is down, does not count.
    pub fn is_short(&mut self, site: &Site, group: usize) -> bool {
        self.plan(site, group).cluster.is_degraded(&crate::model::DEFAULT)
    }

    /// Whether the group would survive the loss of any node with this instance added.
    pub fn allows(&mut self, site: &Site, instance: &Instance, home: Home) -> bool {
        self.would_hold(site, instance, home, Role::Protected)
    }

    /// Whether the others could still fail over with the instance on this primary. If not, no secondary helps.
    pub fn can_spare(&mut self, site: &Site, instance: &Instance, primary: usize) -> bool {
        self.would_hold(site, instance, Home { primary, secondary: None }, Role::Ballast)
    }

    /// Follows the site, to which the instance is about to be added.
    pub fn record(&mut self, site: &Site, instance: &Instance, home: Home) {
        if !self.translation.includes(instance) {
            return;
        }
        let group = site.group_of(home.primary);
        let (_, shape) = self.shape(site, instance, home, Role::Protected);
        let Some(plan) = &mut self.plans[group] else { return };
        if place(&mut plan.cluster, site, shape, home) {
            plan.cluster.take_changes();
        } else {
            self.plans[group] = None;
        }
    }

    /// For when the site has changed in ways that were not recorded.
    pub fn forget(&mut self) {
        self.plans.fill(None);
    }

    fn would_hold(&mut self, site: &Site, instance: &Instance, home: Home, role: Role) -> bool {
        let group = site.group_of(home.primary);
        if self.is_short(site, group) {
            return false;
        }
        if !self.translation.includes(instance) {
            return true;
        }
        let (number, shape) = self.shape(site, instance, home, role);
        let Plan { cluster, refused } = self.plan(site, group);
        if refused.contains(&(number, home)) {
            return false;
        }
        let mark = cluster.mark();
        let holds = place(cluster, site, shape, home);
        cluster.roll_back(mark);
        refused.extend((!holds).then_some((number, home)));
        holds
    }

    fn shape(&mut self, site: &Site, instance: &Instance, home: Home, role: Role) -> (usize, Arc<Shape>) {
        let tags = if migrates(instance) { site.hosts[home.primary].migration_tags.clone() } else { Vec::new() };
        self.shapes.get(self.translation.footprint(site, instance, home), tags, role)
    }

    fn plan(&mut self, site: &Site, group: usize) -> &mut Plan {
        if self.plans[group].is_none() {
            self.plans[group] = Some(Plan { cluster: self.build(site, group), refused: HashSet::default() });
        }
        self.plans[group].as_mut().expect("it was just built")
    }

    fn build(&mut self, site: &Site, group: usize) -> Cluster {
        let (translation, covers_offline_nodes) = (self.translation, self.covers_offline_nodes);
        let residents = || {
            site.residents().filter(move |(instance, home)| {
                let node = &site.hosts[home.primary].node;
                node.group == group && translation.includes(instance) && (covers_offline_nodes || node.is_online())
            })
        };
        let ratio = site.members(group).map(|node| (CPU, overcommit(site.hosts[node].vcpu_ratio))).take(1);
        let mut cluster = Cluster::new(Policy { overcommit: ratio.collect(), ..Policy::default() });
        let explained = translation.explained(site, residents());
        let mut spares = Vec::new();
        for member in site.members(group) {
            let mut node = translation.node(&site.hosts[member], explained[member], MARGIN_MIB);
            node.labels = migration_labels(&site.hosts[member]);
            if node.state == NodeState::Ready && self.vacated.contains(&member) {
                node.state = NodeState::Cordoned;
            }
            spares.extend((node.state == NodeState::Ready).then_some(member));
            cluster.put_node(Arc::new(node));
        }
        for (instance, home) in residents() {
            let footprint = translation.footprint(site, instance, home);
            let secondary = home.secondary.filter(|node| footprint.is_mirrored && site.group_of(*node) == group);
            let (_, shape) = self.shapes.get(footprint, binding_tags(site, instance, home, &spares), Role::Protected);
            let (primary, secondary) = (site.name(home.primary).clone(), secondary.map(|node| site.name(node).clone()));
            let placed = Placed::unplanned(workload(&cluster, shape), primary, secondary);
            cluster.put_workload(placed).expect("its nodes are in its group");
        }
        for _ in 0..SETTLING_ROUNDS {
            cluster.settle(Effort::Thorough);
            if !cluster.is_retry_pending() {
                break;
            }
        }
        cluster.take_changes();
        cluster
    }
}

/// Whether it leaves a lost node by a change of primary, which migration tags bind, and not by being made anew.
fn migrates(instance: &Instance) -> bool {
    !matches!(instance.template, Template::Plain | Template::File | Template::Blockdev)
}

/// The migration tags that bind an existing instance. If they would leave it no node, it keeps room for a cold
/// start, which they do not bind.
fn binding_tags(site: &Site, instance: &Instance, home: Home, spares: &[usize]) -> Vec<Name> {
    let source = &site.hosts[home.primary];
    let accepts = |node: &usize| *node != home.primary && site.hosts[*node].accepts_migration_from(source);
    let binds = !source.migration_tags.is_empty()
        && migrates(instance)
        && home.secondary.is_none()
        && spares.iter().any(accepts);
    if binds { source.migration_tags.clone() } else { Vec::new() }
}

/// Workloads are numbered, because a request may reuse the name of an instance that exists.
fn workload(cluster: &Cluster, shape: Arc<Shape>) -> Arc<Workload> {
    Arc::new(Workload::new(cluster.workload_count().to_smolstr(), shape, Status::Running))
}

fn place(cluster: &mut Cluster, site: &Site, shape: Arc<Shape>, home: Home) -> bool {
    let (workload, secondary) = (workload(cluster, shape), home.secondary.map(|node| site.name(node).as_str()));
    cluster.place_at(workload, site.name(home.primary), secondary, &mut Budget::new(SEARCH_UNITS)).is_ok()
}

impl Shapes {
    fn get(&mut self, footprint: Footprint, migration_tags: Vec<Name>, role: Role) -> (usize, Arc<Shape>) {
        let number = self.0.len();
        let known = self.0.entry((footprint, migration_tags, role)).or_insert_with_key(|(footprint, tags, _)| {
            let mut shape = footprint.shape();
            if role == Role::Ballast {
                shape.recovery = Recovery::None;
            } else if !tags.is_empty() {
                let restart = Restart { resources: shape.resources.clone(), rules: migration_rules(tags) };
                shape.restart = Some(Box::new(restart));
            }
            (number, Arc::new(shape))
        });
        known.clone()
    }
}
