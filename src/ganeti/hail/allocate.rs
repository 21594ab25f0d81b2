//! The requests that create something: allocate, multi-allocate and allocate-secondary.

use std::{cmp::Reverse, fmt::Display, sync::Arc};

use super::{
    Answer, Settings, Success, node_names,
    replan::{Attempt, Miss, stranded_first},
};
use crate::{
    ganeti::{
        choose::{Choice, Field},
        formats::allocator::Order,
        guard::Guard,
        host::Rigour,
        inventory::{Home, Instance, Template},
        ranking::{ClusterScore, LostAllocations, Ranking},
        site::Site,
    },
    model::Name,
};

/// A new instance, and how to look for its nodes.
pub struct Search<'a> {
    pub site: &'a Site,
    pub instance: &'a Instance,
    pub is_pair: bool,
    pub nodes: Option<&'a [Name]>,
    pub rigour: Rigour,
}

/// The groups that can take an instance, the best first, each with its best nodes; and a word on every group.
pub struct Survey {
    pub homes: Vec<Home>,
    pub account: String,
}

impl Search<'_> {
    pub fn survey<R>(&self, groups: &[usize], ranking: &R, mut guard: Option<&mut Guard>) -> Survey
    where
        R: Ranking<Rank: Display>,
    {
        let (mut found, mut accounts) = (Vec::new(), Vec::new());
        for &index in groups {
            let group = &self.site.groups[index];
            let account = match self.instance.networks.iter().find(|network| !group.networks.contains(network)) {
                Some(network) => format!("not connected to network {network:?}"),
                None => {
                    let choice = self.choose_in(index, ranking, guard.as_deref_mut());
                    let mut account = describe(self.site, &choice);
                    if choice.best.is_none() && guard.as_mut().is_some_and(|guard| guard.is_short(self.site, index)) {
                        account += ", and the group is short of failover room already";
                    }
                    found.extend(choice.best.map(|(rank, home)| (group.alloc_policy, rank, Reverse(index), home)));
                    account
                }
            };
            accounts.push(format!("Group {} ({}): {account}", group.name, group.alloc_policy));
        }
        found.sort();
        let account = if groups.is_empty() { "there is no group to allocate in".into() } else { accounts.join("; ") };
        Survey { homes: found.into_iter().map(|(.., home)| home).collect(), account }
    }

    fn choose_in<R: Ranking>(&self, group: usize, ranking: &R, guard: Option<&mut Guard>) -> Choice<R::Rank> {
        let is_listed = |node: &usize| self.nodes.is_none_or(|names| names.contains(self.site.name(*node)));
        let nodes: Vec<_> = self.site.online_members(group).filter(is_listed).collect();
        Field::for_new(self.site, self.instance, &nodes, self.is_pair, self.rigour).choose(ranking, guard)
    }
}

fn describe(site: &Site, choice: &Choice<impl Display>) -> String {
    let Some((rank, home)) = &choice.best else { return choice.refusal() };
    let (failures, nodes) = (choice.failures.total(), node_names(site, *home).join("/"));
    let successes = choice.candidates - failures;
    format!("score: {rank}, successes {successes}, failures {failures} ({}) for node(s) {nodes}", choice.failures)
}

pub fn allocable_groups(site: &Site) -> impl Iterator<Item = usize> {
    (0..site.groups.len()).filter(|group| site.groups[*group].is_allocable())
}

/// Adds the instance to the site. Either way the text is the account of the search.
fn place(
    site: &mut Site,
    order: &Order,
    group: Option<&Name>,
    settings: &Settings,
    guard: &mut Option<Guard>,
) -> Result<(Home, String), String> {
    if !(1..=2).contains(&order.node_count) {
        return Err(format!("required_nodes must be 1 or 2, not {}", order.node_count));
    }
    let position = |name: &Name| {
        site.groups.iter().position(|group| group.is_called(name)).ok_or_else(|| format!("unknown group {name:?}"))
    };
    let named = group.map(position).transpose()?;
    let groups: Vec<_> = named.map_or_else(|| allocable_groups(site).collect(), |group| vec![group]);
    let search = Search {
        site,
        instance: &order.instance,
        is_pair: order.node_count == 2,
        nodes: settings.nodes.as_deref().or(order.nodes.as_deref()),
        rigour: settings.rigour,
    };
    let is_exclusive =
        site.hosts.iter().all(|host| host.node.has_exclusive_storage || !groups.contains(&host.node.group));
    let Survey { homes, account } = match is_exclusive {
        true => search.survey(&groups, &LostAllocations::new(site), guard.as_mut().filter(|_| settings.is_strict())),
        false => search.survey(&groups, &ClusterScore::new(site, named, &order.instance), guard.as_mut()),
    };
    let Some(&home) = homes.first() else { return Err(account) };
    if let Some(guard) = guard {
        guard.record(site, &order.instance, home);
    }
    site.add(order.instance.clone(), home);
    Ok((home, account))
}

pub fn one(site: &mut Site, order: &Order, settings: &Settings) -> Answer {
    let (home, account) = place(site, order, order.group.as_ref(), settings, &mut settings.guard(site))?;
    let group = &site.groups[site.group_of(home.primary)].name;
    Ok(Success::new(format!("Selected group: {group}, {account}"), &node_names(site, home)))
}

/// All or nothing, unless the request itself names a group.
pub fn many(site: &mut Site, orders: &[Order], group: Option<&Name>, settings: &Settings) -> Answer {
    let attempt = stranded_first(orders.len(), |sequence| {
        let mut guard = settings.guard(site);
        Attempt::run(site, sequence, |site, index| {
            let order = &orders[index];
            let placed = place(site, order, group.or(order.group.as_ref()), settings, &mut guard);
            placed.map(|(home, _)| home).map_err(Miss::NoRoom)
        })
    });
    let (mut placed, mut failed) = (Vec::new(), Vec::new());
    for (order, outcome) in orders.iter().zip(&attempt.outcomes) {
        match outcome {
            Ok(home) => placed.push((&order.instance.name, node_names(site, *home))),
            Err(miss) if group.is_none() => return Err(format!("instance {}: {miss}", order.instance.name)),
            Err(miss) => failed.push((&order.instance.name, miss.to_string())),
        }
    }
    let info =
        format!("{} instances failed to allocate and {} were allocated successfully", failed.len(), placed.len());
    let success = Success::new(info, &(placed, failed));
    *site = attempt.site;
    Ok(success)
}

/// Places a one-node instance again as DRBD, on the primary that it has.
pub fn secondary(site: &mut Site, id: usize, settings: &Settings) -> Answer {
    let Home { primary, secondary: None } = site.home(id) else {
        return Err(format!("instance {} has a secondary already", site.instance(id).name));
    };
    let instance = Instance { template: Template::Drbd, ..Instance::clone(site.instance(id)) };
    let choice = site.without(id, |site| {
        let (primary, others) = ([primary], site.online_members(site.group_of(primary)).collect::<Vec<_>>());
        let field = Field {
            secondaries: Some((&others, Rigour::AllRules)),
            ..Field::for_new(site, &instance, &primary, true, settings.rigour)
        };
        field.choose(&ClusterScore::new(site, None, &instance), settings.guard(site).as_mut())
    });
    let home = choice.home().ok_or_else(|| choice.refusal())?;
    site.put(id, Arc::new(instance), home);
    Ok(Success::new(describe(site, &choice), &home.secondary.map(|node| site.name(node))))
}
