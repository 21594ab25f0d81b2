//! Solves one small plan from scratch, by depth-first search whose first descent is best-fit decreasing.
//! Greedy packing alone misses a tenth or more of the plans that exist in a tight cluster.

use itertools::Itertools;
use smallvec::SmallVec;

use crate::engine::{
    budget::*,
    rules::{self, Plan, Question},
    state::*,
};
use crate::model::WHOLE_DEVICE;
use crate::model::{Cover, Gap};

/// Searches of larger plans almost never succeed where local repair has failed.
const MOST_ITEMS: usize = 128;
const MOST_UNITS: u32 = 150_000;
/// For each class, where nodes differ by more than room and seats.
const MOST_UNLIKE_BINS: usize = 256;
/// Room for pods on a node that does not count them.
const ENDLESS: i128 = 1 << 100;

type Amounts = SmallVec<[i128; 4]>;

/// Workloads of one shape.
struct Class {
    size: Amounts,
    /// The bins that it may use, each with the seats that it would take there.
    bins: Vec<(usize, SmallVec<[Seat; 1]>)>,
    /// The search sees only room and seats. Whatever else a rule goes by is tried out on the state.
    is_refereed: bool,
}

/// The search's items and bins in the engine's terms.
struct Referee<'a> {
    state: &'a mut State,
    ids: Vec<WorkloadId>,
    nodes: Vec<NodeId>,
    /// The search for an arrangement on devices gave up somewhere.
    is_unsure: bool,
}

impl Referee<'_> {
    fn enter(&mut self, item: usize, bin: usize) -> bool {
        let (id, node) = (self.ids[item], self.nodes[bin]);
        let is_allowed = rules::allows_failover(self.state, id, node, Plan::Partial);
        if !is_allowed {
            return false;
        }
        let mark = self.state.mark();
        self.state.set_failover(id, Some(node), Cover::Covered);
        let arranged = self.state.rearrange_plan(node, self.state.home(id).domain);
        self.is_unsure |= arranged == Err(Stuck::GaveUp);
        arranged.inspect_err(|_| self.state.roll_back(mark)).is_ok()
    }

    fn leave(&mut self, item: usize) {
        self.state.set_failover(self.ids[item], None, Cover::Uncovered(Gap::Unknown));
    }

    fn accepts_first(&self, items: usize) -> bool {
        let mut planned = self.ids[..items].iter().filter_map(|id| Some((*id, self.state.workload(*id).failover?)));
        planned.all(|(id, node)| rules::allows_failover(self.state, id, node, Plan::Standing))
    }
}

struct Search {
    classes: Vec<Class>,
    /// Each item's class, largest first. Equal items are adjacent.
    items: Vec<usize>,
    room: Vec<Amounts>,
    /// Bins of one kind differ only in their room.
    kinds: Vec<usize>,
    /// Makes amounts of different resources comparable.
    weights: SmallVec<[f32; 4]>,
    /// From each item on: the total size, and the least size in each resource.
    rest: Vec<(Amounts, Amounts)>,
    taken_seats: Vec<Seat>,
    /// Pairs of class and bin that have been ruled out on the current path.
    ruled_out: Vec<(usize, usize)>,
    chosen: Vec<Option<usize>>,
    /// How many items are refereed. They come first.
    refereed: usize,
}

/// Re-assigns the domain's covered `restart` workloads of one group, and the `extra` ones, leaving at most
/// `skips` of them out. On failure nothing changes.
pub fn solve_plan(
    state: &mut State,
    domain: DomainId,
    group: &str,
    extra: &[WorkloadId],
    skips: usize,
    budget: &mut Budget,
) -> Result<(), Stuck> {
    if budget.is_spent() {
        return Err(Stuck::GaveUp);
    }
    let nodes = state.domains().nodes(domain).iter().map(|node| state.node(*node));
    let residents = nodes.filter(|other| other.facts.group == group).flat_map(|other| &other.residents).copied();
    let planned = residents.filter(|id| state.workload(*id).cover == Cover::Covered && state.is_movable(*id));
    let mut ids: Vec<_> = planned.chain(extra.iter().copied()).take(MOST_ITEMS + 1).collect();
    budget.spend(ids.len());
    if ids.len() > MOST_ITEMS {
        return Err(Stuck::GaveUp);
    }
    ids.sort_unstable();
    let (mut search, ids, nodes, complete) = pose(state, domain, ids, budget);
    let (mark, mut referee) = (state.mark(), Referee { state, ids, nodes, is_unsure: false });
    (0..search.refereed).for_each(|item| referee.leave(item));
    let result = budget.lend(MOST_UNITS, |budget| search.descend(0, skips, &mut referee, budget));
    let Referee { state, ids, nodes, is_unsure } = referee;
    state.roll_back(mark);
    result.map_err(|stuck| if complete && !is_unsure { stuck } else { Stuck::GaveUp })?;
    budget.spend(ids.len() * MOVE_COST);
    for (id, bin) in ids.into_iter().zip(&search.chosen) {
        let cover = if bin.is_some() { Cover::Covered } else { Cover::Uncovered(Gap::Unknown) };
        state.set_failover(id, bin.map(|bin| nodes[bin]), cover);
    }
    let mut used = search.chosen.into_iter().flatten();
    used.try_for_each(|bin| state.rearrange_plan(nodes[bin], domain)).map_err(|_| {
        state.roll_back(mark);
        Stuck::GaveUp
    })
}

/// The search, its items and bins in the engine's terms, and whether its failure would be a proof.
fn pose(
    state: &mut State,
    domain: DomainId,
    ids: Vec<WorkloadId>,
    budget: &mut Budget,
) -> (Search, Vec<WorkloadId>, Vec<NodeId>, bool) {
    let mut by_class: Vec<Vec<WorkloadId>> = Vec::new();
    let kind = |id| (state.class_of(id), state.loss_of(id));
    for &id in &ids {
        match by_class.iter_mut().find(|class| kind(class[0]) == kind(id)) {
            Some(class) => class.push(id),
            None => by_class.push(vec![id]),
        }
    }
    let parts = by_class.iter().flat_map(|class| state.sought(&state.workload(class[0]).need.sent));
    let columns = parts.map(|part| part.column).sorted_unstable().dedup().collect_vec();

    // An item with as many bins as there are items can always be placed last, so it needs no more. That
    // fails only where one seat spans several nodes.
    let (mut nodes, mut complete) = (Vec::new(), true);
    for class in &by_class {
        let (id, candidates) = (class[0], rules::candidates(state, class[0], Plan::Yielding));
        let assumed = Question::about(state, id, Plan::Yielding).assumptions(state);
        let most = if assumed.symmetric { ids.len() } else { MOST_UNLIKE_BINS };
        let need = &state.workload(id).need;
        let scan = state.ledger().free.scan(&candidates, state.sought(&need.sent), ScanOrder::IN_ORDER);
        let before = nodes.len();
        nodes.extend(scan.filter(|node| is_bin_for(state, id, *node, domain)).take(most + 1));
        let has_wide_seat = need.bindings.seats.iter().any(|kind| kind.label.is_some());
        complete &= (assumed.symmetric && !has_wide_seat) || nodes.len() - before <= most;
        // A seat can span groups, and the other groups' plans are taken as they stand.
        let is_foreign = |node: &NodeId| state.node(*node).facts.group != state.home(id).facts.group;
        complete &= !has_wide_seat || !state.domains().nodes(domain).iter().any(is_foreign);
        // The search adds up what the losses of different nodes send, which never comes at once.
        complete &= assumed.independent && state.narrow_home(id).is_none();
        budget.spend(candidates.blocks() + 2 * (nodes.len() - before));
    }
    nodes.sort_unstable();
    nodes.dedup();
    budget.spend(2 * nodes.len() * by_class.len());

    let is_shared = |column| {
        ids.iter().any(|id| (1..WHOLE_DEVICE.into()).contains(&state.workload(*id).need.sent.amount(column, false)))
    };
    let whole_only = columns.iter().map(|column| !is_shared(*column)).collect_vec();
    let room_on = |node, (column, is_whole): (&usize, &bool)| bin_room(state, node, domain, *column, *is_whole);
    let room = nodes.iter().map(|node| columns.iter().zip(&whole_only).map(|it| room_on(*node, it)).collect());
    let room = room.collect();
    let mut classes = by_class.iter().map(|class| class_of(state, class[0], domain, &columns, &nodes)).collect_vec();
    // Whole devices are only counted. Once one is shared, it matters which each workload takes.
    let sent = |class: &[WorkloadId]| &state.workload(class[0]).need.sent;
    if by_class.iter().any(|class| sent(class).has_shares()) {
        classes.iter_mut().zip(&by_class).for_each(|(class, ids)| class.is_refereed |= sent(ids).has_devices());
    }
    let search = Search::new(classes, &by_class.iter().map(Vec::len).collect::<Vec<_>>(), room);
    let ids = search.items.iter().filter_map(|class| by_class[*class].pop()).collect();
    (search, ids, nodes, complete)
}

fn class_of(state: &mut State, id: WorkloadId, domain: DomainId, columns: &[usize], nodes: &[NodeId]) -> Class {
    let (candidates, need) = (rules::candidates(state, id, Plan::Yielding), &state.workload(id).need);
    let usable = nodes.iter().positions(|node| candidates.contains(*node) && is_bin_for(state, id, *node, domain));
    let seats = |bin: usize| need.bindings.seats.iter().map(|kind| kind.on(&state.node(nodes[bin]).facts)).collect();
    let size = columns.iter().map(|column| need.sent.amount(*column, true)).collect();
    let is_refereed = !Question::about(state, id, Plan::Yielding).assumptions(state).symmetric;
    Class { size, bins: usable.map(|bin| (bin, seats(bin))).collect(), is_refereed }
}

/// Whether the node could take the workload if the plan's other movable workloads went elsewhere.
fn is_bin_for(state: &State, id: WorkloadId, node: NodeId, domain: DomainId) -> bool {
    let other = state.node(node);
    let sent = state.workload(id).need.sent.on(other.lists_pods);
    state.fits(node, &state.workload(id).need.sent)
        && sent.iter().all(|part| part.amount <= bin_room(state, node, domain, part.column, false))
        && rules::allows_failover(state, id, node, Plan::Yielding)
        && state
            .rivals(id, node)
            .all(|rival| state.is_movable(rival) && state.home(rival).facts.group == state.home(id).facts.group)
}

fn bin_room(state: &State, node: NodeId, domain: DomainId, column: usize, in_whole_devices: bool) -> i128 {
    let other = state.node(node);
    if column == POD_COLUMN && !other.lists_pods {
        return ENDLESS;
    }
    let members = other.inflows.get(&domain).into_iter().flat_map(|inflow| &inflow.members);
    let mirrors = members.filter(|id| !state.is_movable(**id));
    let fixed: i128 = mirrors.map(|id| state.workload(*id).need.sent.amount(column, other.lists_pods)).sum();
    let free =
        if in_whole_devices { state.free_in_whole_devices(node, column) } else { state.ledger().free_on(node, column) };
    (free - fixed).max(0)
}

impl Search {
    fn new(classes: Vec<Class>, counts: &[usize], room: Vec<Amounts>) -> Self {
        let dimensions = classes.first().map_or(0, |class| class.size.len());
        // Scarce resources weigh more: what is wanted of each, over the square of what there is.
        let weights: SmallVec<_> = (0..dimensions)
            .map(|dimension| {
                let wanted: i128 =
                    classes.iter().zip(counts).map(|(class, count)| class.size[dimension] * *count as i128).sum();
                let offered = approximate(room.iter().map(|bin| bin[dimension]).sum()).max(1.0);
                approximate(wanted) / offered / offered
            })
            .collect();
        let weigh = |size: &Amounts| weigh(size, &weights);
        let mut order: Vec<_> = (0..classes.len()).collect();
        let rank = |class: &Class| (!class.is_refereed, class.bins.len().min(2), !weigh(&class.size).to_bits());
        order.sort_by_cached_key(|class| rank(&classes[*class]));
        let items: Vec<_> = order.into_iter().flat_map(|class| std::iter::repeat_n(class, counts[class])).collect();

        let mut rest = vec![(Amounts::from_elem(0, dimensions), Amounts::from_elem(i128::MAX, dimensions))];
        for class in items.iter().rev() {
            let (mut total, mut least) = rest[rest.len() - 1].clone();
            for (dimension, amount) in classes[*class].size.iter().enumerate() {
                total[dimension] += amount;
                least[dimension] = least[dimension].min(*amount);
            }
            rest.push((total, least));
        }
        rest.reverse();

        let kinds = Self::kinds(&classes, room.len());
        let (chosen, (taken_seats, ruled_out)) = (vec![None; items.len()], Default::default());
        let refereed = items.iter().filter(|class| classes[**class].is_refereed).count();
        Self { classes, items, room, kinds, weights, rest, taken_seats, ruled_out, chosen, refereed }
    }

    /// Bins are of one kind if the same classes may use them and no seat tells them apart.
    fn kinds(classes: &[Class], bins: usize) -> Vec<usize> {
        let mut users = vec![Some(0_u128); bins];
        for (index, class) in classes.iter().enumerate() {
            for (bin, seats) in &class.bins {
                users[*bin] =
                    users[*bin].filter(|_| seats.is_empty() && !class.is_refereed).map(|mask| mask | 1 << index);
            }
        }
        let first_alike = |bin: usize| users[..bin].iter().position(|other| other.is_some() && *other == users[bin]);
        (0..bins).map(|bin| first_alike(bin).unwrap_or(bin)).collect()
    }

    fn descend(&mut self, item: usize, skips: usize, referee: &mut Referee, budget: &mut Budget) -> Result<(), Stuck> {
        if item == self.refereed && !referee.accepts_first(item) {
            return Err(Stuck::Proved);
        }
        let Some(&class) = self.items.get(item) else { return Ok(()) };
        budget.spend(4 + self.room.len());
        if budget.is_spent() {
            return Err(Stuck::GaveUp);
        }
        if skips == 0 && !self.may_hold_rest(item) {
            return Err(Stuck::Proved);
        }
        let ruled_out = self.ruled_out.len();
        let mut tried: SmallVec<[usize; 8]> = SmallVec::new();
        for option in self.options(class) {
            let bin = self.classes[class].bins[option].0;
            let is_twin = |other: &usize| self.kinds[*other] == self.kinds[bin] && self.room[*other] == self.room[bin];
            let is_refereed = item < self.refereed;
            budget.spend(usize::from(is_refereed) * MOVE_COST / 2);
            if !tried.iter().any(is_twin) && (!is_refereed || referee.enter(item, bin)) {
                tried.push(bin);
                self.chosen[item] = Some(bin);
                self.put(class, option, 1);
                match self.descend(item + 1, skips, referee, budget) {
                    Err(Stuck::Proved) => self.put(class, option, -1),
                    settled => return settled,
                }
                if is_refereed {
                    referee.leave(item);
                }
            }
            // An equal item in this bin would be the arrangement that just failed, with the two swapped.
            self.ruled_out.push((class, bin));
        }
        self.chosen[item] = None;
        let result = if skips > 0 { self.descend(item + 1, skips - 1, referee, budget) } else { Err(Stuck::Proved) };
        self.ruled_out.truncate(ruled_out);
        result
    }

    /// Whether the bins that can still take something have enough room in total.
    fn may_hold_rest(&self, item: usize) -> bool {
        let (total, least) = &self.rest[item];
        let mut missing = total.clone();
        for room in self.room.iter().filter(|room| holds(room, least)) {
            missing.iter_mut().zip(room).for_each(|(missing, room)| *missing -= room);
        }
        missing.iter().all(|missing| *missing <= 0)
    }

    /// Indices into the class's bins, tightest fit first.
    fn options(&self, class: usize) -> SmallVec<[usize; 8]> {
        let Class { size, bins, .. } = &self.classes[class];
        let open = bins.iter().enumerate().filter(|(_, (bin, seats))| {
            holds(&self.room[*bin], size)
                && !seats.iter().any(|seat| self.taken_seats.contains(seat))
                && !self.ruled_out.iter().rev().take_while(|(other, _)| *other == class).any(|(_, other)| other == bin)
        });
        let mut ranked: SmallVec<[_; 8]> =
            open.map(|(option, (bin, _))| (weigh(&self.room[*bin], &self.weights).to_bits(), option)).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, option)| option).collect()
    }

    fn put(&mut self, class: usize, option: usize, sign: i128) {
        let Class { size, bins, .. } = &self.classes[class];
        let (bin, seats) = &bins[option];
        self.room[*bin].iter_mut().zip(size).for_each(|(room, amount)| *room -= sign * amount);
        if sign > 0 {
            self.taken_seats.extend(seats);
        } else {
            self.taken_seats.truncate(self.taken_seats.len() - seats.len());
        }
    }
}

fn weigh(amounts: &Amounts, weights: &[f32]) -> f32 {
    amounts.iter().zip(weights).map(|(amount, weight)| approximate(*amount) * weight).sum()
}

fn holds(room: &Amounts, size: &Amounts) -> bool {
    size.iter().zip(room).all(|(amount, room)| amount <= room)
}
