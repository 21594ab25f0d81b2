//! The step behind every allocation and move: rank the candidates, then offer them to the guard, best first.

use std::{cmp::Reverse, collections::BinaryHeap};

use smallvec::SmallVec;

use super::{
    failure::{Failure, Failures},
    guard::Guard,
    host::{Figures, Rigour},
    inventory::{Home, Instance},
    ranking::Ranking,
    site::Site,
};

/// The candidates: each primary alone, or paired with each other secondary of its group.
pub struct Field<'a> {
    pub site: &'a Site,
    pub instance: &'a Instance,
    /// Each with its figures once it has the instance, or why it cannot have it.
    pub primaries: Vec<(usize, Result<Figures, Failure>)>,
    pub secondaries: Option<(&'a [usize], Rigour)>,
}

pub struct Choice<Rank> {
    pub best: Option<(Rank, Home)>,
    pub failures: Failures,
    pub candidates: usize,
}

/// The least is the best: by rank, and among equals the last in input order.
type Entry<Rank> = (Rank, Reverse<Home>);

impl<'a> Field<'a> {
    /// For a new instance, which must also meet its group's policy. Soft rules are never waived for a secondary.
    pub fn for_new(site: &'a Site, instance: &'a Instance, nodes: &'a [usize], is_pair: bool, rigour: Rigour) -> Self {
        let exclusions = site.tag_rules.exclusions(instance);
        let fit = |node: usize| {
            let host = &site.hosts[node];
            site.groups[host.node.group].policy.admit(instance, host.node.has_exclusive_storage)?;
            host.try_primary(instance, &exclusions, rigour)
        };
        let primaries = nodes.iter().map(|node| (*node, fit(*node))).collect();
        Self { site, instance, primaries, secondaries: is_pair.then_some((nodes, Rigour::AllRules)) }
    }

    pub fn choose<R: Ranking>(&self, ranking: &R, mut guard: Option<&mut Guard>) -> Choice<R::Rank> {
        let mut pairing = Pairing::new(self, ranking);
        let mut choice = Choice { best: None, failures: Failures::default(), candidates: 0 };
        // Only each primary's best is kept. Its others are listed again in the rare case that the best is refused.
        let mut queue = Vec::new();
        for (primary, fit) in &self.primaries {
            let count = pairing.partner_count(*primary);
            choice.candidates += count;
            let Ok(after) = fit.inspect_err(|failure| choice.failures.add(*failure, count)) else { continue };
            let (mut best, mut fitting) = (None, 0);
            pairing.each(*primary, &after, |outcome| match outcome {
                Ok(entry) => {
                    fitting += 1;
                    if best.as_ref().is_none_or(|best| entry < *best) {
                        best = Some(entry);
                    }
                }
                Err(failure) => choice.failures.add(failure, 1),
            });
            queue.extend(best.map(|best| Reverse((best, fitting - 1))));
        }

        let mut queue = BinaryHeap::from(queue);
        while let Some(Reverse(((rank, Reverse(home)), others))) = queue.pop() {
            let Some(guard) = guard.as_deref_mut() else { return choice.with(rank, home) };
            if guard.allows(self.site, self.instance, home) {
                return choice.with(rank, home);
            }
            choice.failures.add(Failure::Failover, 1);
            if others > 0 && guard.can_spare(self.site, self.instance, home.primary) {
                let after = self.site.hosts[home.primary].with_primaries(self.instance, 1);
                pairing.each(home.primary, &after, |outcome| {
                    queue.extend(outcome.ok().filter(|(_, other)| other.0 != home).map(|entry| Reverse((entry, 0))));
                });
            } else {
                choice.failures.add(Failure::Failover, others);
            }
        }
        choice
    }
}

impl<Rank> Choice<Rank> {
    fn with(self, rank: Rank, home: Home) -> Self {
        Self { best: Some((rank, home)), ..self }
    }

    pub fn home(&self) -> Option<Home> {
        self.best.as_ref().map(|(_, home)| *home)
    }

    /// Why nothing was chosen.
    pub fn refusal(&self) -> String {
        match self.candidates {
            0 => "not enough online nodes to choose from".into(),
            count => format!("none of {count} candidates fits ({})", self.failures),
        }
    }
}

/// Lists a primary's candidates with their ranks.
struct Pairing<'a, R: Ranking> {
    field: &'a Field<'a>,
    ranking: &'a R,
    /// By group, in node order.
    partners: Vec<Vec<Partner<R::Part>>>,
}

struct Partner<Part> {
    node: usize,
    /// The primary matters to a secondary only through the reserve that results, and few of those differ.
    by_reserve: SmallVec<[(i64, Result<Part, Failure>); 2]>,
}

impl<'a, R: Ranking> Pairing<'a, R> {
    fn new(field: &'a Field<'a>, ranking: &'a R) -> Self {
        let mut partners: Vec<Vec<_>> = Vec::new();
        if let Some((nodes, _)) = field.secondaries {
            partners.resize_with(field.site.groups.len(), Vec::new);
            for &node in nodes {
                partners[field.site.group_of(node)].push(Partner { node, by_reserve: SmallVec::new() });
            }
        }
        Self { field, ranking, partners }
    }

    fn partner_count(&self, primary: usize) -> usize {
        let Some(partners) = self.partners.get(self.field.site.group_of(primary)) else { return 1 };
        partners.len() - usize::from(partners.binary_search_by_key(&primary, |partner| partner.node).is_ok())
    }

    fn each(&mut self, primary: usize, after: &Figures, mut visit: impl FnMut(Result<Entry<R::Rank>, Failure>)) {
        let (Field { site, instance, secondaries, .. }, ranking) = (self.field, self.ranking);
        let first = (primary, &ranking.primary(primary, after));
        let Some((_, rigour)) = secondaries else {
            return visit(Ok((ranking.rank(first, None), Reverse(Home { primary, secondary: None }))));
        };
        for Partner { node, by_reserve } in &mut self.partners[site.group_of(primary)] {
            if *node == primary {
                continue;
            }
            let host = &site.hosts[*node];
            let reserve = host.reserve_with(instance, primary);
            let known = by_reserve.iter().position(|(known, _)| *known == reserve).unwrap_or_else(|| {
                let fit = host.try_secondary(instance, reserve, *rigour);
                by_reserve.push((reserve, fit.map(|after| ranking.secondary(*node, &after))));
                by_reserve.len() - 1
            });
            let home = Reverse(Home { primary, secondary: Some(*node) });
            visit(match &by_reserve[known].1 {
                Ok(second) => Ok((ranking.rank(first, Some((*node, second))), home)),
                Err(failure) => Err(*failure),
            });
        }
    }
}
