//! Adds equal instances, each on the best candidate, until none is left.

use smol_str::format_smolstr;

use crate::{
    ganeti::{
        choose::Field,
        failure::{Failure, Failures},
        guard::Guard,
        host::{Figures, Rigour},
        inventory::{Disk, Home, Instance, Template},
        ranking::{ClusterScore, Ranking},
        site::Site,
        translate::Size,
    },
    model::Name,
};

/// An instance that needs nothing would fit without end.
pub const MOST_INSTANCES: usize = 1_000_000;

/// What holds for both runs.
pub struct Terms {
    pub template: Template,
    pub spindle_use: i64,
    pub limit: usize,
    /// The candidates, in order.
    pub nodes: Vec<usize>,
    /// The groups of which any one, if it is short of failover room, stops checked placements in all.
    pub watched: Vec<usize>,
    /// The cluster starts out with an N+1 fault that stops both runs.
    pub is_barred: bool,
    pub is_strict: bool,
}

impl Terms {
    /// By Ganeti's rules a DRBD fill relies on its secondaries' reserve alone.
    pub fn checks_fill(&self) -> bool {
        self.is_strict || self.template != Template::Drbd
    }
}

pub struct Run {
    pub site: Site,
    pub first_size: Size,
    /// Each size that was placed, and how often.
    pub tiers: Vec<(Size, usize)>,
    /// Why one more did not fit. `None` if the run was barred.
    pub failures: Option<Failures>,
    pub is_at_limit: bool,
}

impl Run {
    pub fn count(&self) -> usize {
        self.tiers.iter().map(|(_, count)| count).sum()
    }

    pub fn reason(&self) -> Failure {
        self.failures.map_or(Failure::Failover, |failures| failures.ranked()[0])
    }
}

/// A run in progress.
#[derive(Clone)]
pub struct Filling<'a> {
    pub site: Site,
    pub terms: &'a Terms,
    guard: Option<Guard>,
    tiers: Vec<(Size, usize)>,
    count: usize,
    /// Names of the form `new-N` that the cluster has already, as a saved state does.
    taken_names: foldhash::HashSet<Name>,
    next_number: usize,
    spreads_mirrors: bool,
}

impl<'a> Filling<'a> {
    pub fn new(site: Site, terms: &'a Terms, guard: Option<Guard>) -> Self {
        let names = site.residents().map(|(instance, _)| &instance.name);
        let taken_names = names.filter(|name| name.starts_with("new-")).cloned().collect();
        Self { site, terms, guard, tiers: Vec::new(), count: 0, taken_names, next_number: 0, spreads_mirrors: false }
    }

    pub fn is_at_limit(&self) -> bool {
        self.count >= self.terms.limit
    }

    fn instance(&self, size: Size) -> Instance {
        let disk = Disk { size: size.disk, spindles: Some(size.spindles) };
        Instance {
            spindle_use: self.terms.spindle_use,
            ..Instance::new(self.terms.template, size.memory, disk, size.vcpus)
        }
    }

    /// Where one more would go, if anywhere, and what stops the other candidates.
    pub fn probe(&mut self, size: Size, is_checked: bool) -> (Option<Home>, Failures) {
        let (site, terms, instance) = (&self.site, self.terms, self.instance(size));
        let field = Field::for_new(site, &instance, &terms.nodes, terms.template.node_count() == 2, Rigour::AllRules);
        let mut guard = self.guard.as_mut().filter(|_| is_checked);
        let is_stopped =
            guard.as_mut().is_some_and(|guard| terms.watched.iter().any(|group| guard.is_short(site, *group)));
        let (score, guard) = (ClusterScore::new(site, None, &instance), guard.filter(|_| !is_stopped));
        let (home, mut failures, candidates) = if self.spreads_mirrors {
            let choice = field.choose(&SpreadMirrors { site, score }, guard);
            (choice.home(), choice.failures, choice.candidates)
        } else {
            let choice = field.choose(&score, guard);
            (choice.home(), choice.failures, choice.candidates)
        };
        if is_stopped {
            failures.add(Failure::Failover, candidates - failures.total());
        }
        (home.filter(|_| !is_stopped), failures)
    }

    /// Returns the failures of the attempt that ended it.
    pub fn fill(&mut self, size: Size) -> Failures {
        let is_checked = self.terms.checks_fill();
        loop {
            match self.probe(size, is_checked && !self.is_at_limit()) {
                (Some(home), _) if !self.is_at_limit() => self.add(size, home),
                (_, failures) => return failures,
            }
        }
    }

    /// Until the score first picks a pair that shares a mirror already, spreading mirrors would pick the same.
    fn fill_while_both_ways_agree(&mut self, size: Size) {
        while !self.is_at_limit()
            && let (Some(home), _) = self.probe(size, self.terms.checks_fill())
            && home.secondary.is_some_and(|node| self.site.hosts[node].standby_for(home.primary) == 0)
        {
            self.add(size, home);
        }
    }

    fn add(&mut self, size: Size, home: Home) {
        let instance = Instance { name: self.next_name(), ..self.instance(size) };
        match &mut self.guard {
            Some(guard) if self.terms.checks_fill() => guard.record(&self.site, &instance, home),
            Some(guard) => guard.forget(),
            None => {}
        }
        self.site.add(instance, home);
        self.count += 1;
        match self.tiers.last_mut() {
            Some((last, count)) if *last == size => *count += 1,
            _ => self.tiers.push((size, 1)),
        }
    }

    fn next_name(&mut self) -> Name {
        loop {
            let name = format_smolstr!("new-{}", self.next_number);
            self.next_number += 1;
            if !self.taken_names.contains(&name) {
                return name;
            }
        }
    }

    pub fn finish(self, first_size: Size, failures: Option<Failures>) -> Run {
        Run { is_at_limit: self.is_at_limit(), site: self.site, first_size, tiers: self.tiers, failures }
    }
}

/// The score alone sends several mirrors of one node to the same secondary, whose reserve then costs room. So DRBD
/// is also filled in a way that avoids this, and the larger count stands.
pub fn standard_run(mut start: Filling, size: Size) -> Run {
    if start.terms.template == Template::Drbd && !start.terms.is_barred {
        start.fill_while_both_ways_agree(size);
    }
    let run = |mut filling: Filling| {
        let failures = (!filling.terms.is_barred).then(|| filling.fill(size));
        filling.finish(size, failures)
    };
    let by_score = run(start.clone());
    if start.terms.template != Template::Drbd || by_score.is_at_limit {
        return by_score;
    }
    let spread = run(Filling { spreads_mirrors: true, ..start });
    if spread.count() > by_score.count() { spread } else { by_score }
}

/// Prefers the pairs that share the fewest mirrors, and among them the best score.
struct SpreadMirrors<'a> {
    site: &'a Site,
    score: ClusterScore<'a>,
}

impl<'a> Ranking for SpreadMirrors<'a> {
    type Part = <ClusterScore<'a> as Ranking>::Part;
    type Rank = (i64, <ClusterScore<'a> as Ranking>::Rank);

    fn primary(&self, node: usize, after: &Figures) -> Self::Part {
        self.score.primary(node, after)
    }

    fn secondary(&self, node: usize, after: &Figures) -> Self::Part {
        self.score.secondary(node, after)
    }

    fn rank(&self, primary: (usize, &Self::Part), secondary: Option<(usize, &Self::Part)>) -> Self::Rank {
        let shared = secondary.map_or(0, |(node, _)| self.site.hosts[node].standby_for(primary.0));
        (shared, self.score.rank(primary, secondary))
    }
}
