//! The requests that move instances: relocate, node-evacuate and change-group.

use std::collections::BTreeSet;

use super::{
    Answer, Settings, Success,
    allocate::{Search, Survey, allocable_groups},
    jobs::Opcode,
    moves::{Move, Mover, check_movable},
    node_names,
    replan::{Attempt, Miss, pack, stranded_first},
};
use crate::{
    ganeti::{
        formats::allocator::EvacuationMode,
        guard::Guard,
        host::Rigour,
        inventory::{Home, Template},
        ranking::ClusterScore,
        site::Site,
    },
    model::Name,
};

/// Moves instances within their groups, off every node that the mode vacates for any of them.
struct Evacuation<'a> {
    mode: EvacuationMode,
    vacated: Vec<usize>,
    settings: &'a Settings,
}

impl<'a> Evacuation<'a> {
    fn new(site: &Site, ids: &[usize], mode: EvacuationMode, settings: &'a Settings) -> Self {
        let left = |Home { primary, secondary }| match mode {
            EvacuationMode::PrimaryOnly => [Some(primary), None],
            EvacuationMode::SecondaryOnly => [None, secondary],
            EvacuationMode::All => [Some(primary), secondary],
        };
        let vacated: BTreeSet<_> = ids.iter().flat_map(|id| left(site.home(*id))).flatten().collect();
        Self { mode, vacated: vacated.into_iter().collect(), settings }
    }

    /// An evacuation is what the reserve is kept for, so even the full promise only steers it and never stops it.
    fn serve(&self, site: &mut Site, id: usize, only: Option<usize>) -> Result<Move, Miss> {
        let (instance, from) = (site.instance(id).clone(), site.home(id));
        let group = site.group_of(from.primary);
        let is_open = |node: &usize| {
            *node != from.primary && !self.vacated.contains(node) && only.is_none_or(|only| only == *node)
        };
        let targets: Vec<_> = site.online_members(group).filter(is_open).collect();
        let chosen = site.without(id, |site| {
            let mover =
                Mover { site, instance: &instance, from, group, targets: &targets, rigour: self.settings.rigour };
            let guard = self.guard(site).filter(|_| self.settings.is_strict());
            let safe = guard.and_then(|mut guard| mover.best(self.mode, Some(&mut guard)).ok());
            safe.map_or_else(|| mover.best(self.mode, None), Ok)
        })?;
        site.put(id, instance, chosen.home);
        Ok(chosen)
    }

    fn guard(&self, site: &Site) -> Option<Guard> {
        self.settings.guard(site).map(|guard| guard.vacating(&self.vacated))
    }

    /// Follows the engine's packing, and then fits in the rest.
    fn packed(&self, site: &Site, ids: &[usize]) -> Attempt<Move> {
        let targets = pack(site, ids, &self.vacated, self.settings.rigour);
        // Those that soft rules bind go first, because the others may use up what those rules hold back.
        let mut sequence = Vec::from_iter(0..ids.len());
        let is_forced = |index: usize| !site.hosts[site.home(ids[index]).primary].node.is_online();
        sequence.sort_by_key(|index| (targets[*index].is_none(), is_forced(*index)));
        Attempt::run(site, &sequence, |site, index| {
            self.serve(site, ids[index], targets[index]).or_else(|_| self.serve(site, ids[index], None))
        })
    }
}

pub fn relocate(site: &mut Site, id: usize, node_count: i64, from: &[Name], settings: &Settings) -> Answer {
    if node_count != 1 {
        return Err(format!("a relocation finds 1 node, not {node_count}"));
    }
    let is_mirrored = site.instance(id).template == Template::Drbd;
    let mode = if is_mirrored { EvacuationMode::SecondaryOnly } else { EvacuationMode::PrimaryOnly };
    let moving = |home: Home| home.secondary.filter(|_| is_mirrored).unwrap_or(home.primary);
    check_movable(site.instance(id), site.home(id), mode).map_err(|miss| miss.to_string())?;
    let former = site.name(moving(site.home(id)));
    if from != std::slice::from_ref(former) {
        return Err(format!("relocate_from must name exactly the node {former}, not {from:?}"));
    }
    let Move { home, .. } =
        Evacuation::new(site, &[id], mode, settings).serve(site, id, None).map_err(|miss| miss.to_string())?;
    let info = format!("success{}", warnings(site, [home], settings.guard(site)));
    Ok(Success::new(info, &[site.name(moving(home))]))
}

pub fn nodes(site: &mut Site, ids: &[usize], mode: EvacuationMode, settings: &Settings) -> Success {
    let evacuation = Evacuation::new(site, ids, mode, settings);
    let mut attempt = stranded_first(ids.len(), |sequence| {
        Attempt::run(site, sequence, |site, index| evacuation.serve(site, ids[index], None))
    });
    if attempt.strands_any() && mode != EvacuationMode::SecondaryOnly {
        attempt = attempt.or_better(evacuation.packed(site, ids));
    }
    *site = attempt.site;
    reply(site, ids, &attempt.outcomes, evacuation.guard(site))
}

/// With no `groups` named, all are open.
pub fn change_group(site: &mut Site, ids: &[usize], groups: &[usize], settings: &Settings) -> Success {
    let left: BTreeSet<_> = ids.iter().map(|id| site.group_of(site.home(*id).primary)).collect();
    let is_open = |group: &usize| (groups.is_empty() || groups.contains(group)) && !left.contains(group);
    let groups: Vec<_> = allocable_groups(site).filter(is_open).collect();
    let attempt = stranded_first(ids.len(), |sequence| {
        let mut guard = settings.guard(site);
        Attempt::run(site, sequence, |site, index| regroup(site, ids[index], &groups, settings, &mut guard))
    });
    *site = attempt.site;
    reply(site, ids, &attempt.outcomes, settings.guard(site))
}

/// The group is chosen as for a new instance, and the nodes in it as for an evacuation.
fn regroup(
    site: &mut Site,
    id: usize,
    groups: &[usize],
    settings: &Settings,
    guard: &mut Option<Guard>,
) -> Result<Move, Miss> {
    let (instance, from) = (site.instance(id).clone(), site.home(id));
    check_movable(&instance, from, EvacuationMode::All)?;
    let is_pair = instance.template.node_count() == 2;
    let search = Search { site, instance: &instance, is_pair, nodes: None, rigour: settings.rigour };
    let Survey { homes, account } = search.survey(groups, &ClusterScore::new(site, None, &instance), guard.as_mut());
    let mut miss = Miss::NoRoom(account);
    for group in homes.iter().map(|home| site.group_of(home.primary)).collect::<Vec<_>>() {
        let targets: Vec<_> = site.online_members(group).filter(|node| Some(*node) != from.secondary).collect();
        let chosen = site.without(id, |site| {
            let mover = Mover { site, instance: &instance, from, group, targets: &targets, rigour: Rigour::AllRules };
            mover.best(EvacuationMode::All, guard.as_mut().filter(|_| settings.is_strict()))
        });
        match chosen {
            Ok(chosen) => {
                if let Some(guard) = guard {
                    guard.record(site, &instance, chosen.home);
                }
                site.put(id, instance, chosen.home);
                return Ok(chosen);
            }
            Err(why) => miss = why,
        }
    }
    Err(miss)
}

fn reply(site: &Site, ids: &[usize], outcomes: &[Result<Move, Miss>], guard: Option<Guard>) -> Success {
    let (mut moved, mut failed, mut jobs) = (Vec::new(), Vec::new(), Vec::new());
    for (id, outcome) in ids.iter().zip(outcomes) {
        let instance = site.instance(*id);
        match outcome {
            Ok(Move { home, steps }) => {
                moved.push((&instance.name, &site.groups[site.group_of(home.primary)].name, node_names(site, *home)));
                jobs.push(steps.iter().map(|step| Opcode::new(site, instance, *step)).collect::<Vec<_>>());
            }
            Err(miss) => failed.push((&instance.name, miss.to_string())),
        }
    }
    let warnings = warnings(site, outcomes.iter().flatten().map(|chosen| chosen.home), guard);
    let info =
        format!("{} instances failed to move and {} were moved successfully{warnings}", failed.len(), moved.len());
    Success::new(info, &(moved, failed, jobs))
}

/// A clause for each group that the moves leave short of failover room.
fn warnings(site: &Site, homes: impl IntoIterator<Item = Home>, guard: Option<Guard>) -> String {
    let Some(mut guard) = guard else { return String::new() };
    let groups: BTreeSet<_> = homes.into_iter().map(|home| site.group_of(home.primary)).collect();
    let short = groups.into_iter().filter(|group| guard.is_short(site, *group));
    short.map(|group| format!("; warning: group {} will be short of failover room", site.groups[group].name)).collect()
}
