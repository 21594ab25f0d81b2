//! A shape in the ledger's terms, worked out once for all workloads that share it.

use std::{hash::BuildHasher, sync::Arc};

use smallvec::SmallVec;

use super::{
    RulesKey, SeatKind, State, Watch, digest,
    ledger::{POD_COLUMN, approximate},
    room,
};
use crate::{
    model::{Name, PODS, Recovery, Resources, Rule, Shape, WHOLE_DEVICE, Weight, in_devices},
    quantity::Amount,
};

/// An amount above zero of one resource.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub amount: i128,
    pub column: usize,
    pub level: i16,
    pub approximate: f32,
    pub is_device: bool,
}

impl Part {
    pub fn new(column: usize, amount: i128, is_device: bool) -> Self {
        Self { amount, column, level: room::level(amount), approximate: approximate(amount), is_device }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Demand {
    parts: SmallVec<[Part; 4]>,
    /// The last part is the pod slot that a workload takes only where the node lists `pods`.
    ends_in_pod: bool,
    has_devices: bool,
}

impl Demand {
    fn new<'a>(state: &State, amounts: impl Iterator<Item = (&'a Name, Amount)>, takes_pod: bool) -> Option<Self> {
        let parts = amounts.map(|(name, amount)| {
            let is_device = state.policy.is_device(name) && name != PODS;
            let amount = if is_device { in_devices(amount) } else { amount };
            Some(Part::new(state.ledger.column(name)?, amount.milli(), is_device))
        });
        let mut parts: SmallVec<[Part; 4]> = parts.collect::<Option<_>>()?;
        parts.extend(takes_pod.then(|| Part::new(POD_COLUMN, Amount::ONE.milli(), false)));
        Some(Self { has_devices: parts.iter().any(|part| part.is_device), parts, ends_in_pod: takes_pod })
    }

    pub fn has_devices(&self) -> bool {
        self.has_devices
    }

    pub fn on_devices(&self) -> impl Iterator<Item = &Part> {
        self.parts[..if self.has_devices { self.parts.len() } else { 0 }].iter().filter(|part| part.is_device)
    }

    /// Whether it takes less than the whole of some device.
    pub fn has_shares(&self) -> bool {
        self.on_devices().any(|part| part.share() < WHOLE_DEVICE)
    }

    pub fn grows_on_devices(&self, former: &Self) -> bool {
        self.on_devices().any(|part| part.amount > former.amount(part.column, false))
    }

    pub fn on(&self, lists_pods: bool) -> &[Part] {
        &self.parts[..self.parts.len() - usize::from(self.ends_in_pod && !lists_pods)]
    }

    pub fn amount(&self, column: usize, lists_pods: bool) -> i128 {
        self.on(lists_pods).iter().find(|part| part.column == column).map_or(0, |part| part.amount)
    }

    pub fn takes_pod(&self) -> bool {
        self.ends_in_pod
    }
}

pub struct Need {
    pub shape: Arc<Shape>,
    /// What its own node holds.
    pub primary: Demand,
    /// What a mirror's secondary holds all the time.
    pub replica: Demand,
    /// What else its failover node needs once it is lost.
    pub restart: Demand,
    /// The part of `restart` that a plan must have room for: all but the soft resources.
    pub sent: Demand,
    pub bindings: Bindings,
    /// The digest of its tolerations.
    pub(super) tolerance: u64,
}

/// What the rules make of a shape.
pub struct Bindings {
    /// What the sets of nodes that may be its node, and its failover node, are cached under.
    pub primary: RulesKey,
    pub failover: RulesKey,
    pub seats: Vec<SeatKind>,
    pub watches: Vec<Arc<Watch>>,
    /// The rules that those sets do not answer for.
    pub uncached: Vec<Rule>,
    pub assumptions: Assumptions,
}

impl Bindings {
    pub fn seats_of(&self, rule: Rule) -> impl Iterator<Item = &SeatKind> {
        self.seats.iter().filter(move |kind| kind.rule == rule)
    }
}

/// What the shortcuts may take for granted of a rule. Without one, a search is slower or proves less, and is never wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Assumptions {
    /// Its answer follows from the nodes' descriptions, so it is not asked again as workloads come and go.
    pub cached: bool,
    /// More work never turns its "no" into a "yes". Bounds from sums and counts need this, as does remembering a failure.
    pub monotone: bool,
    /// Nodes and workloads differ to it only by their descriptions and seats, so one stands for all that are like it.
    pub symmetric: bool,
    /// What it says of one domain's plan depends on no other's, so a plan that has no solution alone has none at all.
    pub independent: bool,
}

impl Assumptions {
    pub const ALL: Self = Self { cached: true, monotone: true, symmetric: true, independent: true };

    /// For a workload that is counted, or that counts others.
    pub const COUNTED: Self = Self { cached: false, monotone: false, symmetric: false, independent: true };

    pub fn and(self, other: Self) -> Self {
        Self {
            cached: self.cached && other.cached,
            monotone: self.monotone && other.monotone,
            symmetric: self.symmetric && other.symmetric,
            independent: self.independent && other.independent,
        }
    }
}

impl Need {
    pub fn recovery(&self) -> Recovery {
        self.shape.recovery
    }

    /// Whether every node that a plan could send this one to would also take `other`.
    pub fn is_as_hard_to_send_as(&self, other: &Self) -> bool {
        let is_as_large = |part: &Part| self.sent.amount(part.column, true) >= part.amount;
        other.sent.on(true).iter().all(is_as_large)
            && self.sent.takes_pod() == other.sent.takes_pod()
            && other.bindings.uncached.is_empty()
            && self.bindings.failover == other.bindings.failover
    }
}

#[derive(Clone, smart_default::SmartDefault)]
pub struct Needs {
    #[default(|_| unreachable!("a state is made with its rules"))]
    pub bind: fn(&Shape) -> Bindings,
    /// By a digest of the shape, so that growing the map does not walk thousands of shapes in one placement.
    by_digest: foldhash::HashMap<u64, Arc<Need>>,
    /// The digests of their own shapes, which most workloads share, by address.
    digests: foldhash::HashMap<usize, u64>,
    /// Unused ones are dropped whenever the weight has doubled.
    weight: usize,
    swept_weight: usize,
}

/// Of a need whose shape has nothing in it.
const LEAST_WEIGHT: usize = 1024;
const LIGHTEST_SWEPT: usize = 1 << 20;

impl Needs {
    pub fn new(bind: fn(&Shape) -> Bindings) -> Self {
        Self { bind, by_digest: Default::default(), digests: Default::default(), weight: 0, swept_weight: 0 }
    }

    fn digest(&self, shape: &Shape) -> u64 {
        self.by_digest.hasher().hash_one(shape)
    }

    fn get(&self, shape: &Arc<Shape>) -> Option<&Arc<Need>> {
        let digest = self.digests.get(&Arc::as_ptr(shape).addr()).copied().unwrap_or_else(|| self.digest(shape));
        self.by_digest.get(&digest).filter(|need| need.shape == *shape)
    }

    fn insert(&mut self, need: Arc<Need>) {
        let weight = |need: &Arc<Need>| LEAST_WEIGHT + need.shape.weight();
        let address = |need: &Arc<Need>| Arc::as_ptr(&need.shape).addr();
        if self.weight >= 2 * self.swept_weight + LIGHTEST_SWEPT {
            self.by_digest.retain(|_, need| Arc::strong_count(need) > 1);
            self.digests = self.by_digest.iter().map(|(digest, need)| (address(need), *digest)).collect();
            self.weight = self.by_digest.values().map(weight).sum();
            self.swept_weight = self.weight;
        }
        self.weight += weight(&need);
        let digest = self.digest(&need.shape);
        self.digests.insert(address(&need), digest);
        self.by_digest.insert(digest, need).inspect(|former| _ = self.digests.remove(&address(former)));
    }
}

impl State {
    /// `None` if the shape needs a resource that the cluster has never seen. Requests do not add columns,
    /// because a refusal must change nothing.
    pub fn need(&mut self, shape: &Arc<Shape>) -> Option<Arc<Need>> {
        if let Some(need) = self.needs.get(shape) {
            return Some(need.clone());
        }
        let need = Arc::new(self.work_out(shape)?);
        self.needs.insert(need.clone());
        Some(need)
    }

    /// For a workload that is a fact, whatever it names.
    pub(super) fn need_of_fact(&mut self, shape: &Arc<Shape>) -> Arc<Need> {
        self.need(shape).unwrap_or_else(|| {
            self.open_columns(&shape.resources);
            self.open_columns(shape.restart.as_ref().map_or(&shape.resources, |restart| &restart.resources));
            self.need(shape).expect("each of its resources has a column")
        })
    }

    pub(super) fn open_columns(&mut self, resources: &Resources) {
        for (name, _) in resources.positive() {
            if self.ledger.column(name).is_none() {
                self.ledger.open_column(name.clone());
                self.domains.forget_indexes();
            }
        }
    }

    /// The one copy of an equal shape that the cluster already holds, or else this one.
    pub fn share(&self, shape: &Arc<Shape>) -> Arc<Shape> {
        self.needs.get(shape).map_or(shape, |need| &need.shape).clone()
    }

    fn work_out(&self, shape: &Arc<Shape>) -> Option<Need> {
        let resources = shape.restart.as_ref().map_or(&shape.resources, |restart| &restart.resources);
        let is_hard = |name: &str| !self.policy.soft_on_failover.iter().any(|soft| soft == name);
        let restart = || resources.positive().filter(|(name, _)| !shape.replicates(name));
        let restart_pod = !resources.contains(PODS);

        Some(Need {
            shape: shape.clone(),
            primary: Demand::new(self, shape.resources.positive(), !shape.resources.contains(PODS))?,
            replica: Demand::new(self, shape.resources.positive().filter(|(name, _)| shape.replicates(name)), false)?,
            restart: Demand::new(self, restart(), restart_pod)?,
            sent: Demand::new(self, restart().filter(|(name, _)| is_hard(name)), restart_pod && is_hard(PODS))?,
            bindings: (self.needs.bind)(shape),
            tolerance: digest(&shape.rules.tolerations),
        })
    }

    /// The parts to look for in an index, where nodes that do not list `pods` have endless room for them.
    pub fn sought<'a>(&self, demand: &'a Demand) -> &'a [Part] {
        demand.on(self.nodes_listing_pods > 0)
    }

    /// A demand's share of the cluster's scarcest resource for it, to order workloads by size.
    pub fn size_of(&self, demand: &Demand) -> f32 {
        let share = |part: &Part| part.approximate / approximate(self.ledger.columns[part.column].ready_limit).max(1.0);
        self.sought(demand).iter().map(share).sum()
    }
}
