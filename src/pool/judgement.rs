//! What stands between a cluster and "safe": the gaps in its plans, its pending work, and what a scheduler would do.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;

use super::{ClusterState, Error, Pool, Sight};
use crate::{
    engine::{Cluster, Effort, Member, Obstacle, Refusal, Rehearsed},
    model::{
        AnyOrder, FailureDomain, Gap, Lifecycle, Name, NodeRecord, Placed, Policy, Recovery, RecoveryBy, Time, Verdict,
        Workload,
    },
};

/// Why a protected workload counts against the verdict. Work that is down comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Gap(Gap),
    /// It has no node, and fits on none.
    Pending,
    Unmodelled,
    /// It would be covered if no node were silent.
    Silence,
}

impl Cause {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Gap(Gap::Displaced) | Self::Pending => Verdict::Down,
            Self::Gap(Gap::NoEligibleNode | Gap::NoRoom) => Verdict::AtRisk,
            Self::Gap(Gap::Unknown) | Self::Unmodelled | Self::Silence => Verdict::Unknown,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Exposure {
    pub workload: Arc<Workload>,
    /// For a pending workload, the node that it is taken to get, and the loss of that.
    pub node: Option<Name>,
    pub loss: Option<Name>,
    pub cause: Cause,
    /// Worked out here only where the cluster as it stands could not tell.
    pub obstacle: Option<Obstacle>,
    pub refusal: Option<Arc<Refusal>>,
}

/// Some workloads, and the loss in which something happens to them.
#[derive(Clone, Debug)]
pub struct InLoss {
    pub loss: Name,
    pub workloads: Vec<Arc<Workload>>,
}

#[derive(Clone, Debug, Default)]
pub struct Judgement {
    /// The worst first, and then by name.
    pub exposures: Vec<Exposure>,
    /// What the worst simulated order strands.
    pub at_risk: Vec<InLoss>,
    pub casualties: Vec<InLoss>,
    /// One workload of each owner that would lose replicas, and accepts that.
    pub accepted: Vec<Arc<Workload>>,
    /// Under a scheduler: those that nothing restarts, and those that wait for their node to be fenced.
    pub bare: Vec<Arc<Workload>>,
    pub fenced: Vec<Arc<Workload>>,
    pub is_by_scheduler: bool,
    pub is_proved: bool,
    /// Some loss was neither proved nor simulated.
    pub is_cut_short: bool,
    /// It survives any one loss, and `at_risk` or `is_cut_short` is about several at once.
    pub is_about_several: bool,
    /// By owner and loss, the most protected replicas that would not come back.
    missing: BTreeMap<Name, BTreeMap<Name, usize>>,
}

pub struct OwnerCase {
    pub name: Name,
    pub replicas: usize,
    pub min_available: Option<u32>,
    pub worst_case: usize,
}

fn by_owner<'a>(workloads: impl IntoIterator<Item = &'a Arc<Workload>>) -> BTreeMap<&'a Name, usize> {
    let mut counts = BTreeMap::new();
    workloads.into_iter().for_each(|workload| *counts.entry(workload.owner_or_name()).or_default() += 1);
    counts
}

impl Judgement {
    pub fn any_order(&self) -> Option<AnyOrder> {
        match self.at_risk.is_empty() {
            _ if !self.is_by_scheduler => None,
            _ if self.is_about_several => None,
            false => Some(AnyOrder::Fails),
            true if self.is_cut_short => None,
            true => Some(if self.is_proved { AnyOrder::Proved } else { AnyOrder::Likely }),
        }
    }

    pub fn within(self: Arc<Self>, sight: &Sight) -> Arc<Self> {
        if sight.queues.is_none() {
            return self;
        }
        let (mut own, has) = (Arc::unwrap_or_clone(self), |workload: &Arc<Workload>| sight.has_queue(&workload.queue));
        own.exposures.retain(|exposure| has(&exposure.workload));
        [&mut own.accepted, &mut own.bare, &mut own.fenced].into_iter().for_each(|list| list.retain(has));
        for losses in [&mut own.at_risk, &mut own.casualties] {
            losses.iter_mut().for_each(|each| each.workloads.retain(has));
            losses.retain(|each| !each.workloads.is_empty());
        }
        Arc::new(own)
    }

    fn of_plans(engine: &Cluster) -> Self {
        let gaps = engine.uncovered().into_iter().map(|(placed, gap)| (placed, Cause::Gap(gap)));
        let exposures = gaps.chain(engine.in_doubt().map(|placed| (placed, Cause::Unmodelled)));
        let exposures = exposures.map(|(Placed { workload, node, .. }, cause)| {
            let loss = engine.loss_of(&workload.name).cloned();
            Exposure { workload, node: Some(node), loss, cause, obstacle: None, refusal: None }
        });
        Self { exposures: exposures.collect(), ..Self::default() }
    }

    fn note_missing(&mut self, loss: &Name, stranded: &[Arc<Workload>]) {
        for (owner, count) in by_owner(stranded) {
            let most = self.missing.entry(owner.clone()).or_default().entry(loss.clone()).or_default();
            *most = count.max(*most);
        }
    }

    /// The standing plans are what will happen. `spare` is how many replicas each owner can do without.
    fn follow_plans(&mut self, spare: &BTreeMap<Name, usize>) {
        let is_supposed = |it: &Exposure| it.cause.verdict() != Verdict::Down && it.cause != Cause::Unmodelled;
        let stranded = self.exposures.iter().filter(|it| is_supposed(it));
        let by_loss = stranded.filter_map(|it| Some((it.loss.clone()?, it.workload.clone()))).into_group_map();
        by_loss.iter().for_each(|(loss, stranded)| self.note_missing(loss, stranded));
        let accepted = self.accepting(spare);
        self.excuse(|it| is_supposed(it) && accepted.contains(it.workload.owner_or_name()));
        self.name_accepted(by_loss.values().flatten(), &accepted);
    }

    /// What the scheduler does counts, for better or worse: it may preempt, or find what the search did not.
    fn follow_scheduler(&mut self, rehearsed: Vec<Rehearsed>, spare: &BTreeMap<Name, usize>) {
        self.is_by_scheduler = true;
        self.is_proved = rehearsed.iter().all(|loss| loss.is_proved);
        self.is_cut_short = rehearsed.iter().any(|loss| loss.orders.is_empty());
        rehearsed.iter().for_each(|loss| loss.orders.iter().for_each(|order| self.note_missing(&loss.name, order)));
        let accepted = self.accepting(spare);
        let all_stranded = || rehearsed.iter().flat_map(|loss| loss.orders.iter().flatten());
        self.name_accepted(all_stranded(), &accepted);
        let is_unaccepted = |workload: &&Arc<Workload>| !accepted.contains(workload.owner_or_name());
        let stranded: BTreeSet<_> = all_stranded().filter(is_unaccepted).map(|workload| &workload.name).collect();
        let (mut doubtful, mut survivable) = (BTreeSet::new(), BTreeSet::new());
        for Rehearsed { name, orders, casualties, .. } in &rehearsed {
            let worst = orders.iter().rev().map(|order| order.iter().filter(is_unaccepted).cloned().collect_vec());
            // With preemption, an order can do what no plan can. Then it is the order that is at fault, if anything.
            survivable.extend(worst.clone().any(|stranded| stranded.is_empty()).then_some(name));
            let worst = worst.max_by_key(Vec::len).unwrap_or_default();
            doubtful.extend((orders.is_empty() || (!worst.is_empty() && casualties.is_empty())).then_some(name));
            for (list, mut workloads) in [(&mut self.at_risk, worst), (&mut self.casualties, casualties.clone())] {
                workloads.sort_by(|a, b| a.name.cmp(&b.name));
                list.extend((!workloads.is_empty()).then(|| InLoss { loss: name.clone(), workloads }));
            }
        }
        self.excuse(|it| {
            let is_doubtful =
                stranded.contains(&it.workload.name) || it.loss.as_ref().is_some_and(|it| doubtful.contains(it));
            let is_survivable = it.loss.as_ref().is_some_and(|it| survivable.contains(it));
            matches!(it.cause, Cause::Gap(gap) if gap != Gap::Displaced)
                && (!is_doubtful || is_survivable || accepted.contains(it.workload.owner_or_name()))
        });
    }

    fn accepting(&self, spare: &BTreeMap<Name, usize>) -> BTreeSet<Name> {
        let holds = |owner: &Name, losses: &BTreeMap<Name, usize>| losses.values().max() <= spare.get(owner);
        self.missing.iter().filter(|(owner, losses)| holds(owner, losses)).map(|(owner, _)| owner.clone()).collect()
    }

    fn name_accepted<'a>(&mut self, stranded: impl Iterator<Item = &'a Arc<Workload>>, accepted: &BTreeSet<Name>) {
        let own = stranded.filter(|it| accepted.contains(it.owner_or_name())).map(|it| (it.owner_or_name(), it));
        self.accepted = BTreeMap::from_iter(own).into_values().cloned().collect();
    }

    /// A rule that was not checked stays in doubt, whatever else is excused.
    fn excuse(&mut self, is_excused: impl Fn(&Exposure) -> bool) {
        self.exposures.retain_mut(|it| {
            let is_excused = is_excused(it);
            if it.workload.shape.is_in_doubt() && (is_excused || it.cause == Cause::Gap(Gap::Unknown)) {
                it.cause = Cause::Unmodelled;
            }
            !is_excused || it.cause == Cause::Unmodelled
        });
        self.exposures
            .sort_by(|a, b| (a.cause.verdict(), &a.workload.name).cmp(&(b.cause.verdict(), &b.workload.name)));
    }
}

impl ClusterState {
    /// `None` if it takes a search that has not been made since the last change. [`Pool::judge`] makes it.
    pub fn judgement(&self) -> Option<Arc<Judgement>> {
        let plain = || {
            let mut judgement = Judgement::of_plans(&self.engine);
            judgement.follow_plans(&BTreeMap::new());
            Arc::new(judgement)
        };
        if self.is_judged_by_plans() { Some(self.judged.get_or_init(plain)) } else { self.judged.get() }.cloned()
    }

    pub(super) fn is_judged_by_plans(&self) -> bool {
        *self.outlook == Default::default()
            && self.engine.policy().failures < 2
            && (self.silent.is_empty() || self.engine.uncovered_count() == 0)
    }

    /// Copies of the cluster that were made before the change keep the old one to themselves.
    pub(super) fn forget_judgement(&mut self) {
        match Arc::get_mut(&mut self.judged) {
            Some(own) => drop(own.take()),
            None => self.judged = Arc::default(),
        }
    }

    /// `judgement` and `workloads` are what the caller may see.
    pub fn verdict(&self, judgement: &Judgement, workloads: usize, now: Time) -> Verdict {
        let is_unknown =
            judgement.is_cut_short || self.is_stale(now) || !self.silent.is_empty() || self.lacks_domain_label();
        let findings = [
            (Verdict::AtRisk, !judgement.at_risk.is_empty()),
            (Verdict::Unknown, is_unknown),
            (Verdict::Unchecked, workloads == 0 || self.engine.policy().failure_domain == FailureDomain::None),
            (Verdict::Likely, judgement.any_order() == Some(AnyOrder::Likely)),
        ];
        let worst = findings.into_iter().find(|(_, applies)| *applies).map_or(Verdict::Safe, |(verdict, _)| verdict);
        judgement.exposures.first().map_or(worst, |exposure| exposure.cause.verdict().min(worst))
    }

    pub fn lacks_domain_label(&self) -> bool {
        let FailureDomain::Label(label) = &self.engine.policy().failure_domain else { return false };
        self.engine.node_count() > 0 && !self.engine.nodes().any(|node| node.labels.contains(label))
    }

    /// As a write has left it, if that can be told without a search.
    pub(super) fn is_plainly_redundant(&self) -> Option<bool> {
        let is_covered = self.engine.uncovered_count() == 0;
        match self.outlook.recovery_by {
            _ if self.lacks_domain_label() || !self.silent.is_empty() || self.engine.in_doubt().next().is_some() => {
                Some(false)
            }
            RecoveryBy::Plan if self.is_judged_by_plans() => Some(is_covered),
            _ if self.engine.has_displaced() => Some(false),
            _ => None,
        }
    }

    /// It may search, and heeds no earlier judgement.
    pub(super) fn is_redundant_now(&mut self) -> bool {
        self.is_plainly_redundant().unwrap_or_else(|| {
            let judgement = self.search();
            self.verdict(&judgement, 1, self.reported_at()).is_redundant()
        })
    }

    fn search(&mut self) -> Judgement {
        let (mark, is_by_scheduler) = (self.engine.mark(), self.outlook.recovery_by == RecoveryBy::Scheduler);
        let without_silent = self.suppose_all_heard();
        let homeless = self.place_pending(is_by_scheduler);
        let (mut judgement, spare) = (Judgement::of_plans(&self.engine), self.spare_replicas());
        judgement.exposures.extend(homeless);
        if is_by_scheduler && self.engine.policy().failure_domain != FailureDomain::None {
            let is_acceptable = |stranded: &[Arc<Workload>]| {
                by_owner(stranded).into_iter().all(|(owner, count)| Some(&count) <= spare.get(owner))
            };
            judgement.follow_scheduler(self.engine.rehearse(&is_acceptable), &spare);
            for Placed { workload, .. } in self.engine.workloads_after(None) {
                match (workload.shape.scheduling().lifecycle, workload.shape.recovery) {
                    (Some(Lifecycle::Bare), Recovery::None) => judgement.bare.push(workload),
                    (Some(Lifecycle::Fenced), Recovery::Restart) => judgement.fenced.push(workload),
                    _ => {}
                }
            }
        } else {
            judgement.follow_plans(&spare);
        }
        if judgement.exposures.is_empty() && judgement.at_risk.is_empty() && !judgement.is_cut_short {
            self.judge_several(&mut judgement);
        }
        judgement.explain(&self.engine, usize::MAX);
        let listed: BTreeSet<_> = judgement.exposures.iter().map(|it| it.workload.name.clone()).collect();
        let is_covered =
            |it: &Exposure| self.engine.workload(&it.workload.name).is_some_and(|placed| placed.is_covered());
        let only_silent = without_silent.into_iter().filter(|it| !listed.contains(&it.workload.name) && is_covered(it));
        judgement.exposures.extend(only_silent.map(|it| Exposure { cause: Cause::Silence, ..it }));
        self.engine.roll_back(mark);
        judgement
    }

    /// Returns what lacks cover while they are silent.
    fn suppose_all_heard(&mut self) -> Vec<Exposure> {
        if self.silent.is_empty() {
            return Vec::new();
        }
        let exposures = Judgement::of_plans(&self.engine).exposures;
        for name in &self.silent {
            self.engine.put_node(NodeRecord { is_silent: false, ..NodeRecord::clone(&self.records[name]) }.effective());
        }
        self.engine.settle(Effort::Thorough);
        exposures
    }

    /// What a scheduler's order does to several losses is not simulated, so there the best answer is that it is not known.
    fn judge_several(&mut self, judgement: &mut Judgement) {
        let Policy { failures, ref failure_domain, .. } = *self.engine.policy();
        if failures < 2 || *failure_domain == FailureDomain::None {
            return;
        }
        let outcome = self.engine.survives(failures);
        judgement.is_about_several = outcome.is_err() || judgement.is_by_scheduler;
        match outcome.err().and_then(|shortfall| shortfall.witness) {
            Some((domains, workload)) => {
                judgement.at_risk.push(InLoss { loss: domains.join(" and ").into(), workloads: vec![workload] })
            }
            None => judgement.is_cut_short = judgement.is_about_several,
        }
    }

    /// Returns those that fit nowhere.
    fn place_pending(&mut self, is_by_scheduler: bool) -> Vec<Exposure> {
        let is_waiting =
            |it: &&Arc<Workload>| it.shape.recovery != Recovery::None && !self.engine.has_workload(&it.name);
        let mut pending = Vec::from_iter(self.outlook.pending.iter().filter(is_waiting).cloned());
        if pending.is_empty() {
            return Vec::new();
        }
        if is_by_scheduler {
            pending = self.engine.schedule(&pending);
        }
        let (strategy, mut refusals) = (self.engine.policy().strategy, foldhash::HashMap::default());
        let homeless = pending.into_iter().filter_map(|workload| {
            let kind = (workload.shape.clone(), workload.owner_or_name().clone());
            let refusal = match refusals.get(&kind) {
                Some(known) => Arc::clone(known),
                None => {
                    let member = Member::new(workload.clone(), None);
                    let refusal = Arc::new(self.engine.place_in_emergency(&[member], strategy).err()?);
                    refusals.entry(kind).or_insert(refusal).clone()
                }
            };
            let cause = Cause::Pending;
            Some(Exposure { workload, node: None, loss: None, cause, obstacle: None, refusal: Some(refusal) })
        });
        let homeless = homeless.collect();
        self.engine.settle(Effort::Thorough);
        homeless
    }

    /// For each owner that accepts a loss, how many of its protected replicas it can do without.
    fn spare_replicas(&self) -> BTreeMap<Name, usize> {
        let declared = &self.outlook.min_available;
        let all = self.engine.workloads().take_while(|_| !declared.is_empty()).map(|placed| placed.workload);
        let protected = Vec::from_iter(all.filter(|it| it.shape.recovery != Recovery::None && !it.details().released));
        let spare = |(owner, replicas): (&Name, usize)| {
            Some((owner.clone(), replicas.checked_sub(*declared.get(owner)? as usize)?))
        };
        by_owner(&protected).into_iter().filter_map(spare).collect()
    }

    /// In name order.
    pub fn owners(&self, judgement: &Judgement, sight: &Sight) -> Vec<OwnerCase> {
        let running = self.engine.workloads().map(|placed| placed.workload);
        let pending = self.outlook.pending.iter().filter(|it| !self.engine.has_workload(&it.name)).cloned();
        let is_replica = |it: &Arc<Workload>| {
            it.details().owner.is_some()
                && sight.has_queue(&it.queue)
                && !it.details().released
                && it.shape.scheduling().lifecycle != Some(Lifecycle::Terminating)
        };
        let replicas = running.chain(pending).filter(is_replica).into_group_map_by(|it| it.owner_or_name().clone());
        let down = judgement.exposures.iter().filter(|it| it.cause.verdict() == Verdict::Down);
        let down = by_owner(down.map(|it| &it.workload));
        let cases = replicas.into_iter().map(|(name, replicas)| {
            let (mut by_loss, mut absent) = (judgement.missing.get(&name).cloned().unwrap_or_default(), 0);
            for workload in replicas.iter().filter(|it| it.shape.recovery == Recovery::None || it.shape.is_in_doubt()) {
                match self.engine.workload(&workload.name).filter(|placed| !self.is_offline(&placed.node)) {
                    Some(_) => {
                        *by_loss.entry(self.engine.loss_of(&workload.name).cloned().unwrap_or_default()).or_default() +=
                            1
                    }
                    None => absent += usize::from(workload.shape.recovery == Recovery::None),
                }
            }
            let missing = absent + down.get(&name).unwrap_or(&0) + by_loss.values().max().unwrap_or(&0);
            let (min_available, replicas) = (self.outlook.min_available.get(&name).copied(), replicas.len());
            OwnerCase { name, replicas, min_available, worst_case: replicas.saturating_sub(missing) }
        });
        cases.sorted_by(|a, b| a.name.cmp(&b.name)).collect()
    }
}

impl Judgement {
    /// Finds what stands in the way of the first `most`, as far as a budget allows.
    pub fn explain(&mut self, engine: &Cluster, most: usize) {
        let has_gap = |it: &&mut Exposure| matches!(it.cause, Cause::Gap(_));
        let open = Vec::from_iter(self.exposures.iter_mut().take(most).filter(has_gap));
        if open.first().is_some_and(|first| first.obstacle.is_none()) {
            let obstacles = engine.obstacles(open.iter().map(|it| &it.workload.name));
            open.into_iter().zip(obstacles).for_each(|(exposure, obstacle)| exposure.obstacle = Some(obstacle));
        }
    }
}

impl Pool {
    /// May take long, and changes nothing. The original of a fork gets the judgement too, if it has not changed since.
    pub fn judge(&mut self, cluster: &str) -> Result<Arc<Judgement>, Error> {
        let cluster = self.cluster_mut(cluster)?;
        let shared = cluster.judged.clone();
        Ok(cluster.judgement().unwrap_or_else(|| shared.get_or_init(|| Arc::new(cluster.search())).clone()))
    }
}
