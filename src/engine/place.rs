//! The placement step: rank nodes first, then check the promise lazily, best first.

use std::sync::Arc;

use foldhash::HashMap;

use super::{
    Budget, Cluster, DomainId, Entry, NodeId, Refusal, WorkloadId,
    budget::{MOVE_COST, Stuck},
    need::Need,
    nodeset::NodeSet,
    rank::Room,
    room::Route,
};
use crate::model::{Cover, Name, NodeState, Recovery, Strategy, WhenDegraded, Workload};

/// A node that more plans than this rely on is a spare. It is repaired only when nothing else will do.
const SPARE_PLANS: usize = 64;
/// The best-ranked nodes are often those that hold the reserve, so after this many failures the search turns
/// to nodes that need no repair.
const RANKED_FAILURES: usize = 32;
const RANKED_FAILURES_WHEN_SAMPLING: usize = 4;
/// More than the budget among thousands of choices could try.
const LAST_RESORT_NODES: usize = 128;

/// One workload of a request.
#[derive(Clone)]
pub struct Member {
    pub workload: Arc<Workload>,
    /// Restricts where it is placed now: its node, and a mirror's secondary.
    pub nodes: Option<Arc<[Name]>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spot {
    pub node: Name,
    pub failover: Option<Name>,
}

/// A node on which a workload fits, but would break the promise.
#[derive(Clone, Debug)]
pub struct Blocked {
    pub(super) stuck: Stuck,
    /// Whose cover it would cost. `None` is its own.
    pub(super) victim: Option<Name>,
}

impl Blocked {
    pub(super) fn own(stuck: Stuck) -> Self {
        Self { stuck, victim: None }
    }

    /// More plans rely on the node than the budget could repair.
    pub(super) fn by_too_many() -> Self {
        Self { stuck: Stuck::GaveUp, victim: Some(Name::new_static("other workloads")) }
    }
}

/// A member in the engine's terms.
pub(super) struct Ask<'a> {
    pub member: &'a Member,
    pub need: Arc<Need>,
    pub allowed: Arc<NodeSet>,
    pub strategy: Strategy,
}

/// What one search has learnt.
#[derive(Default)]
pub(super) struct Attempts {
    pub by_node: HashMap<NodeId, Blocked>,
    /// Plans with no room for the workload, on whichever of their nodes it runs.
    pub full_plans: Vec<(DomainId, Name, Stuck)>,
}

impl Attempts {
    fn rules_out(&self, cluster: &Cluster, node: NodeId) -> bool {
        let host = cluster.host(node);
        self.by_node.contains_key(&node)
            || self.full_plans.iter().any(|(domain, group, _)| *domain == host.domain && *group == host.node.group)
    }
}

impl Cluster {
    /// Places a workload on the node, and a mirror's secondary, that the caller has chosen, if the promise holds
    /// there. This is how a ranking from outside the engine uses it: offer candidates, best first.
    pub fn place_at(
        &mut self,
        workload: Arc<Workload>,
        node: &str,
        secondary: Option<&str>,
        budget: &mut Budget,
    ) -> Result<Spot, Blocked> {
        let member = Member { workload, nodes: None };
        let misfit = || Blocked::own(Stuck::Proved);
        let ask = self.ask(&member, self.policy.strategy).ok_or_else(misfit)?;
        let find = |name: &str| self.node_ids.get(name).copied().ok_or_else(misfit);
        let (node, secondary) = (find(node)?, secondary.map(find).transpose()?);
        if !ask.allowed.contains(node) || !self.admits(&ask, node) {
            return Err(misfit());
        }
        let id = self.attempt(&ask, node, secondary, budget)?;
        Ok(self.spot(id))
    }

    /// Gives a workload a new record with other resources. Growth is checked like a placement on its own node.
    pub fn resize(&mut self, workload: Arc<Workload>) -> Result<(), Refusal> {
        self.prepare_indexes();
        let id = self.workload_ids[&workload.name];
        let former = self.entry(id).clone();
        let (node, host) = (former.node, self.host(former.node));
        let member = Member { workload: workload.clone(), nodes: Some([host.node.name.clone()].into()) };
        let mark = self.mark();
        let mut attempts = Attempts::default();
        if let Some(need) = self.need(&workload.shape).filter(|need| self.can_grow(&former, need)) {
            let mut budget = Budget::new(1_000_000);
            self.replace(id, Some(Entry::new(workload, need, node)));
            let secured = self.secure(id, former.target, None, &mut budget);
            let Err(blocked) = secured else {
                self.doubts.room_appeared = true;
                return Ok(());
            };
            attempts.by_node.insert(node, blocked);
            self.roll_back(mark);
        }
        self.replace(id, None);
        let refusal = self.explain(&member, &attempts);
        self.roll_back(mark);
        Err(refusal)
    }

    fn can_grow(&self, former: &Entry, need: &Need) -> bool {
        let host = self.host(former.node);
        let has_room = need.primary.on(host.lists_pods).iter().all(|part| {
            let growth = part.amount - former.need.primary.amount(part.column, host.lists_pods);
            growth <= self.ledger.account(former.node, part.column).free.max(0)
        });
        has_room && host.node.state == NodeState::Ready && !self.is_closed(former.node)
    }

    /// `None` if it needs a resource that no node has, or if nobody waits for the answer.
    pub(super) fn ask<'a>(&mut self, member: &'a Member, strategy: Strategy) -> Option<Ask<'a>> {
        self.prepare_indexes();
        let need = self.need(&member.workload.shape).filter(|_| !self.interrupt.is_raised())?;
        let eligible = self.eligible(&need.rules, None);
        Some(Ask { member, allowed: self.restrict(eligible, member.nodes.as_ref()), need, strategy })
    }

    /// Whether the workload fits on an allowed node, leaving failover aside.
    pub(super) fn fits(&self, ask: &Ask, node: NodeId) -> bool {
        self.ledger.fits(node, ask.need.primary.on(self.ledger.lists_pods(node)))
            && !self.is_excluded(&ask.need.shape, node)
    }

    pub(super) fn admits(&self, ask: &Ask, node: NodeId) -> bool {
        self.fits(ask, node) && !self.is_closed(node)
    }

    /// Whether the node's group is degraded under a policy that then refuses.
    pub(super) fn is_closed(&self, node: NodeId) -> bool {
        self.policy.when_degraded == WhenDegraded::Refuse && self.is_degraded(&self.host(node).node.group)
    }

    pub(super) fn search(&mut self, ask: &Ask) -> Result<WorkloadId, Attempts> {
        let mut attempts = Attempts::default();
        let [first, second, last] = Budget::for_placement(self.node_ids.len(), self.choices(ask));
        let is_cheap = |cluster: &Self, node: NodeId| {
            cluster.host(node).cells.len() <= SPARE_PLANS || cluster.needs_no_repair(ask, node)
        };

        let failures = if self.samples(ask) { RANKED_FAILURES_WHEN_SAMPLING } else { RANKED_FAILURES };
        let ranked = self.rank(ask, Room::Free);
        if let Some(id) = self.try_each(ask, ranked, is_cheap, failures, &mut attempts, first) {
            return Ok(id);
        }
        let ranked = self.rank(ask, Room::Slack);
        if let Some(id) = self.try_each(ask, ranked, is_cheap, usize::MAX, &mut attempts, second) {
            return Ok(id);
        }
        let route = Route::scattered(self.dice.roll());
        let most = if self.samples(ask) { LAST_RESORT_NODES } else { usize::MAX };
        let (ledger, parts) = (&self.ledger, self.sought(&ask.need.primary));
        let mut rest: Vec<_> = ledger.slack.scan(&ask.allowed, parts, route).take(most).map(|node| (0, node)).collect();
        let cost = |node: NodeId| self.host(node).cells.len() / SPARE_PLANS + 1;
        rest.extend(ledger.free.scan(&ask.allowed, parts, route).take(most).map(|node| (cost(node), node)));
        rest.sort_by_key(|(cost, _)| *cost);
        let rest = rest.into_iter().map(|(_, node)| node);
        self.try_each(ask, rest, |_, _| true, usize::MAX, &mut attempts, last).ok_or(attempts)
    }

    /// At most this many nodes could hold the workload, if they were empty.
    fn choices(&self, ask: &Ask) -> usize {
        let having =
            ask.need.primary.on(false).iter().map(|part| self.ledger.columns[part.column].ready_nodes as usize);
        having.fold(ask.allowed.len(), usize::min)
    }

    fn needs_no_repair(&self, ask: &Ask, node: NodeId) -> bool {
        self.ledger.fits_beside_reserve(node, ask.need.primary.on(self.host(node).lists_pods))
    }

    fn try_each(
        &mut self,
        ask: &Ask,
        nodes: impl Iterator<Item = NodeId>,
        is_worth_trying: impl Fn(&Self, NodeId) -> bool,
        most_failures: usize,
        attempts: &mut Attempts,
        mut budget: Budget,
    ) -> Option<WorkloadId> {
        let mut failures = 0;
        for node in nodes {
            if !self.admits(ask, node) || !is_worth_trying(self, node) || attempts.rules_out(self, node) {
                continue;
            }
            let blocked = match self.attempt(ask, node, None, &mut budget) {
                Ok(id) => return Some(id),
                Err(blocked) => blocked,
            };
            let host = self.host(node);
            if blocked.victim.is_none() && self.domains.nodes(host.domain).len() > 1 {
                attempts.full_plans.push((host.domain, host.node.group.clone(), blocked.stuck));
            }
            attempts.by_node.insert(node, blocked);
            failures += 1;
            if failures >= most_failures || budget.is_spent() {
                break;
            }
        }
        None
    }

    /// Puts the workload on a node that admits it and repairs the plans, or changes nothing.
    pub(super) fn attempt(
        &mut self,
        ask: &Ask,
        node: NodeId,
        secondary: Option<NodeId>,
        budget: &mut Budget,
    ) -> Result<WorkloadId, Blocked> {
        if !self.needs_no_repair(ask, node) {
            self.foresee(node, ask.need.primary.on(self.host(node).lists_pods), budget)?;
        }
        let mark = self.mark();
        budget.spend(2 * MOVE_COST);
        let id = self.create(Entry::new(ask.member.workload.clone(), ask.need.clone(), node));
        self.while_repairing(node, |cluster| {
            cluster.secure(id, secondary, ask.member.nodes.as_ref(), budget).inspect_err(|_| cluster.roll_back(mark))
        })?;
        self.enter_name(id);
        self.dice.last_chosen = Some(node);
        Ok(id)
    }

    /// Covers a workload that has just been charged to its node, and whatever that disturbs.
    fn secure(
        &mut self,
        id: WorkloadId,
        secondary: Option<NodeId>,
        nodes: Option<&Arc<[Name]>>,
        budget: &mut Budget,
    ) -> Result<(), Blocked> {
        let (node, recovery) = (self.entry(id).node, self.entry(id).need.recovery());
        if recovery == Recovery::Restart && self.checks_failover() {
            self.cover(id, budget).map_err(Blocked::own)?;
        }
        self.clear_the_way(node, self.unseated_by(id, node), budget)?;
        match (recovery, secondary) {
            (Recovery::Mirrored, Some(secondary)) => self.mirror_on(id, secondary, budget),
            (Recovery::Mirrored, None) => self.choose_secondary(id, nodes, budget),
            _ => Ok(()),
        }
    }

    /// Places a workload wherever it fits, beside the reserve if it can. The plans are left to be settled.
    pub(super) fn force(&mut self, ask: &Ask) -> Option<WorkloadId> {
        for room in [Some(Room::Slack), Some(Room::Free), None] {
            let nodes: Box<dyn Iterator<Item = NodeId>> = match room {
                Some(room) => Box::new(self.rank(ask, room)),
                None => {
                    let all = self.ledger.free.scan(&ask.allowed, self.sought(&ask.need.primary), Route::IN_ORDER);
                    Box::new(all.collect::<Vec<_>>().into_iter())
                }
            };
            for node in nodes {
                if !self.fits(ask, node) {
                    continue;
                }
                let mark = self.mark();
                let id = self.create(Entry::new(ask.member.workload.clone(), ask.need.clone(), node));
                if ask.need.recovery() == Recovery::Mirrored {
                    let Some(secondary) = self.any_secondary(id, ask.member.nodes.as_ref()) else {
                        self.roll_back(mark);
                        continue;
                    };
                    self.retarget(id, Some(secondary), Cover::Exempt);
                }
                self.enter_name(id);
                self.doubt_workload(id);
                return Some(id);
            }
        }
        None
    }

    pub(super) fn spot(&self, id: WorkloadId) -> Spot {
        let name = |node: NodeId| self.host(node).node.name.clone();
        Spot { node: name(self.entry(id).node), failover: self.entry(id).target.map(name) }
    }
}
