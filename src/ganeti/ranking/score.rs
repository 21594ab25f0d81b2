//! Ganeti's cluster score: weighted standard deviations over the online nodes, plus counts of what is wrong.

use std::{array, fmt};

use foldhash::HashMap;

use super::Ranking;
use crate::{
    ganeti::{
        formats::number::decimal,
        host::{Figures, Host, Usage},
        inventory::Instance,
        site::Site,
    },
    model::Name,
};

/// Free memory and the vCPU ratio, each now and committed, and the number of primaries, which stands for the CPU,
/// memory and network load.
const PRIMARY_WEIGHTS: [f64; 5] = [0.5, 0.5, 0.5, 0.5, 3.0];
/// Free disk and spindle load, each now and committed, the number of disks, and the reserve.
const PAIR_WEIGHTS: [f64; 6] = [0.5, 0.5, 0.5, 0.5, 1.0, 1.0];
const EXCLUSION_WEIGHT: f64 = 2.0;
const STEPS_PER_POINT: f64 = 1e10;

/// In whole steps, so that what is a tie on paper is not settled by rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score(i64);

impl fmt::Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&decimal(self.0 as f64 / STEPS_PER_POINT, 8))
    }
}

fn share(part: i64, whole: f64, of_nothing: f64) -> f64 {
    if whole > 0.0 { part as f64 / whole } else { of_nothing }
}

/// The measures that only a primary changes.
fn primary_measures(host: &Host, figures: &Figures) -> [f64; 5] {
    let memory = |usage: &Usage| share(usage.free_memory, host.node.total_memory as f64, 0.0);
    let cpu = |usage: &Usage| share(usage.vcpus, host.node.cores as f64 * host.node.cpu_speed, 0.0);
    let Figures { now, committed, primaries, .. } = figures;
    [memory(now), memory(committed), cpu(now), cpu(committed), *primaries as f64]
}

/// The measures that both nodes of a pair change.
fn pair_measures(host: &Host, figures: &Figures) -> [f64; 6] {
    let disk = |usage: &Usage| match host.node.has_exclusive_storage {
        true => share(usage.free_spindles, host.node.spindles as f64, 1.0),
        false => share(usage.free_disk, host.node.total_disk as f64, 1.0),
    };
    let spindles = |usage: &Usage| share(usage.spindle_load, host.most_spindle_load, 0.0);
    let Figures { now, committed, primaries, secondaries, .. } = figures;
    let disks = (primaries + secondaries) as f64;
    [disk(now), disk(committed), spindles(now), spindles(committed), disks, reserve_share(host, figures)]
}

fn reserve_share(host: &Host, figures: &Figures) -> f64 {
    share(figures.reserve, host.node.total_memory as f64, 0.0)
}

/// What a node adds for instances that are at risk, and for the memory that it holds back.
fn penalty(host: &Host, figures: &Figures) -> f64 {
    let instances = (figures.primaries + figures.secondaries) as f64;
    if !host.node.is_online() {
        return 4.0 * instances + 16.0 * figures.primaries as f64;
    }
    0.25 * reserve_share(host, figures) + if figures.is_flagged { instances } else { 0.0 }
}

/// Means and variances of several measures over the same nodes.
struct Spread<const N: usize> {
    per_node: f64,
    mean: [f64; N],
    variance: [f64; N],
}

/// What one node's change does to each mean, and to each mean square about the former mean.
#[derive(Clone, Copy)]
struct Shift<const N: usize> {
    mean: [f64; N],
    square: [f64; N],
}

impl<const N: usize> Shift<N> {
    const NONE: Self = Self { mean: [0.0; N], square: [0.0; N] };
}

impl<const N: usize> Spread<N> {
    fn new(rows: impl Iterator<Item = [f64; N]>) -> Self {
        let rows: Vec<_> = rows.collect();
        let per_node = 1.0 / rows.len().max(1) as f64;
        let mean: [f64; N] = array::from_fn(|i| rows.iter().map(|row| row[i]).sum::<f64>() * per_node);
        let variance = array::from_fn(|i| rows.iter().map(|row| (row[i] - mean[i]).powi(2)).sum::<f64>() * per_node);
        Self { per_node, mean, variance }
    }

    fn shift(&self, before: [f64; N], after: [f64; N]) -> Shift<N> {
        let mean: [f64; N] = array::from_fn(|i| (after[i] - before[i]) * self.per_node);
        Shift { mean, square: array::from_fn(|i| mean[i] * (after[i] + before[i] - 2.0 * self.mean[i])) }
    }

    fn weigh(&self, weights: &[f64; N], one: &Shift<N>, other: &Shift<N>) -> f64 {
        let deviations: [f64; N] = array::from_fn(|i| {
            let mean = one.mean[i] + other.mean[i];
            let variance = self.variance[i] + (one.square[i] + other.square[i]) - mean * mean;
            // A variance that cancels to nothing leaves rounding noise, which the root would blow up.
            weights[i] * if variance > self.variance[i] * 1e-13 { variance } else { 0.0 }.sqrt()
        });
        deviations.iter().sum()
    }
}

/// The sums behind the score of a whole site, or of one group.
struct Sums<'a> {
    primary: Spread<5>,
    pair: Spread<6>,
    penalties: f64,
    /// How many primaries with an exclusion tag each location has.
    crowding: HashMap<(&'a Name, &'a Name), i64>,
}

impl<'a> Sums<'a> {
    fn new(site: &'a Site, group: Option<usize>) -> Self {
        let hosts = || site.hosts.iter().filter(|host| group.is_none_or(|group| host.node.group == group));
        let online = || hosts().filter(|host| host.node.is_online());
        let mut crowding = HashMap::default();
        let mut penalties: f64 = hosts().map(|host| penalty(host, &host.figures)).sum();
        for host in online() {
            penalties += host.location_faults as f64;
            for (tag, (primaries, existing)) in host.exclusions.iter() {
                penalties += EXCLUSION_WEIGHT * (primaries - 1) as f64;
                for location in host.locations.iter().filter(|_| *existing > 0) {
                    *crowding.entry((location, tag)).or_default() += existing;
                }
            }
        }
        penalties += crowding.values().map(|count: &i64| count - 1).sum::<i64>() as f64;
        Self {
            primary: Spread::new(online().map(|host| primary_measures(host, &host.figures))),
            pair: Spread::new(online().map(|host| pair_measures(host, &host.figures))),
            penalties,
            crowding,
        }
    }
}

pub fn cluster_score(site: &Site) -> f64 {
    let sums = Sums::new(site, None);
    sums.penalties
        + sums.primary.weigh(&PRIMARY_WEIGHTS, &Shift::NONE, &Shift::NONE)
        + sums.pair.weigh(&PAIR_WEIGHTS, &Shift::NONE, &Shift::NONE)
}

/// Ranks by the score that the site, or one group of it, would have with the instance added.
pub struct ClusterScore<'a> {
    site: &'a Site,
    sums: Sums<'a>,
    exclusions: Vec<Name>,
    desired_locations: Vec<Name>,
    heeds_locations: bool,
}

pub struct Part {
    shift: Shift<6>,
    /// The terms that do not depend on the other node.
    points: f64,
}

impl<'a> ClusterScore<'a> {
    pub fn new(site: &'a Site, group: Option<usize>, instance: &Instance) -> Self {
        let exists = !instance.is_forthcoming;
        Self {
            site,
            sums: Sums::new(site, group),
            exclusions: if exists { site.tag_rules.exclusions(instance) } else { Vec::new() },
            desired_locations: if exists { site.tag_rules.desired_locations(instance) } else { Vec::new() },
            heeds_locations: exists && site.hosts.iter().any(|host| !host.locations.is_empty()),
        }
    }

    fn tag_points(&self, node: usize) -> f64 {
        let host = &self.site.hosts[node];
        let points = self.exclusions.iter().map(|tag| {
            let crowded = host.locations.iter().filter(|location| self.sums.crowding.contains_key(&(location, tag)));
            crowded.count() as f64 + if host.exclusions.contains(tag) { EXCLUSION_WEIGHT } else { 0.0 }
        });
        points.sum::<f64>() + self.site.unmet_locations(&self.desired_locations, node) as f64
    }
}

impl Ranking for ClusterScore<'_> {
    type Part = Part;
    type Rank = Score;

    fn primary(&self, node: usize, after: &Figures) -> Part {
        let (host, mut part, mut shift) = (&self.site.hosts[node], self.secondary(node, after), Shift::NONE);
        if host.node.is_online() {
            shift = self.sums.primary.shift(primary_measures(host, &host.figures), primary_measures(host, after));
            part.points += self.tag_points(node);
        }
        part.points += self.sums.penalties + self.sums.primary.weigh(&PRIMARY_WEIGHTS, &shift, &Shift::NONE);
        part
    }

    fn secondary(&self, node: usize, after: &Figures) -> Part {
        let host = &self.site.hosts[node];
        let shift = match host.node.is_online() {
            true => self.sums.pair.shift(pair_measures(host, &host.figures), pair_measures(host, after)),
            false => Shift::NONE,
        };
        Part { shift, points: penalty(host, after) - penalty(host, &host.figures) }
    }

    #[inline]
    fn rank(&self, (primary, first): (usize, &Part), secondary: Option<(usize, &Part)>) -> Score {
        let second = secondary.map_or(&Part { shift: Shift::NONE, points: 0.0 }, |(_, part)| part);
        let mut points =
            first.points + second.points + self.sums.pair.weigh(&PAIR_WEIGHTS, &first.shift, &second.shift);
        if let Some((secondary, _)) =
            secondary.filter(|_| self.heeds_locations && self.site.hosts[primary].node.is_online())
        {
            points += self.site.shared_locations(primary, secondary) as f64;
        }
        Score((points * STEPS_PER_POINT + 0.5) as i64)
    }
}
