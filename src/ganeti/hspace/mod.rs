//! `hspace`: fills a copy of the cluster twice, with shrinking instances and with equal ones, and reports both.

mod fill;
mod keys;
mod summary;
mod tiers;
mod totals;

use std::path::PathBuf;

use clap::{ArgAction, Parser};

use self::{
    fill::{Filling, MOST_INSTANCES, Run, Terms},
    totals::Totals,
};
use super::{
    Error,
    command::{Common, optional, yes_or_no},
    console,
    formats::number::{parse_ratio, parse_size, parse_with_unit},
    guard::Guard,
    inventory::{Service, Template},
    policy::Spec,
    site::Site,
    translate::{Promise, Size},
};

/// Counts how many more instances a Ganeti cluster can take.
#[derive(Parser)]
#[command(
    name = "hspace",
    bin_name = "hspace",
    display_name = "hspace (plimsoll)",
    version,
    allow_negative_numbers = true
)]
pub struct Flags {
    #[arg(hide = true)]
    strays: Vec<String>,
    #[command(flatten)]
    common: Common,
    /// Read the cluster from an IAllocator request.
    #[arg(short = 'I', long, value_name = "FILE")]
    ialloc_src: Option<PathBuf>,
    /// The size for the standard run: DISK,MEMORY,VCPUS[,SPINDLES] [default: the policy's std spec].
    #[arg(long, value_name = "SPEC")]
    standard_alloc: Option<String>,
    /// The first size for the tiered run, in the same form [default: each max spec of the policy].
    #[arg(long, value_name = "SPEC")]
    tiered_alloc: Option<String>,
    /// The new instances' template [default: the policy's first].
    #[arg(long, value_name = "TEMPLATE")]
    disk_template: Option<String>,
    /// The new instances' spindle use [default: the policy's].
    #[arg(long, value_name = "N")]
    spindle_use: Option<String>,
    /// The most vCPUs per core [default: each group's policy].
    #[arg(long, value_name = "RATIO")]
    max_cpu: Option<String>,
    /// The share of each node's disk to keep free, from 0 to 1.
    #[arg(long, value_name = "RATIO")]
    min_disk: Option<String>,
    /// Treat a node as offline. May be repeated.
    #[arg(short = 'O', long, value_name = "NODE")]
    offline: Vec<String>,
    /// Add at most this many instances in each run.
    #[arg(short = 'l', long, value_name = "N")]
    max_length: Option<String>,
    /// Leave out the groups that are short of failover room, and fill the others.
    #[arg(long)]
    independent_groups: bool,
    /// Go on although some nodes lack their DRBD reserve or are offline with instances on them.
    #[arg(long)]
    accept_existing_errors: bool,
    /// Print HTS_KEY=value lines for a shell to read.
    #[arg(long, value_name = "yes|no", num_args = 0..=1, require_equals = true, default_missing_value = "yes")]
    machine_readable: Option<String>,
    /// Print no warnings.
    #[arg(short, long, action = ArgAction::Count)]
    quiet: u8,
    /// Not supported: it needs a live cluster.
    #[arg(short = 'L', long, value_name = "SOCKET", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    luxi: Option<String>,
    /// Not supported: it needs a live cluster.
    #[arg(short = 'm', long, value_name = "ADDRESS")]
    master: Option<String>,
}

/// All that is printed.
struct Findings {
    template: Template,
    initial: Totals,
    tiered: Run,
    standard: Run,
}

pub fn run(flags: &Flags) -> Result<(), Error> {
    let is_for_machines = optional("--machine-readable", flags.machine_readable.as_deref(), yes_or_no)?;
    let site = flags.site()?;
    let warn = |line: &str| (flags.quiet <= flags.common.verbose).then(|| console::warn(line));
    site.inconsistencies().iter().for_each(|line| _ = warn(line));
    let (tiered_sizes, standard_size) = flags.sizes(&site)?;
    let (terms, guard) = flags.terms(&site)?;
    flags.common.show(&site, "Initial cluster status", None)?;

    let start = Filling::new(site, &terms, guard);
    let findings = Findings {
        template: terms.template,
        initial: Totals::of(&start.site),
        tiered: tiers::run(start.clone(), &tiered_sizes),
        standard: fill::standard_run(start, standard_size),
    };
    for (run, name, suffix) in [(&findings.tiered, "Tiered", ".tiered"), (&findings.standard, "Standard", ".standard")]
    {
        if flags.common.verbose > flags.quiet {
            console::note(&summary::placements(name, run));
        }
        if run.count() == MOST_INSTANCES {
            warn(&format!("{name} run stopped at the limit of {MOST_INSTANCES} instances"));
        }
        flags.common.show(&run.site, &format!("{name} allocation status"), Some(suffix))?;
    }
    console::print(&if is_for_machines == Some(true) { keys::render(&findings) } else { summary::render(&findings) })
}

impl Flags {
    fn site(&self) -> Result<Site, Error> {
        const SOURCES: &str = "give a dump from hscan with -t, an IAllocator request with -I, or --simulate";
        if let Some(stray) = self.strays.first() {
            return Err(Error::Unusable(format!("hspace takes only flags, not {stray:?}; {SOURCES}")));
        }
        if self.luxi.is_some() || self.master.is_some() {
            let flag = if self.luxi.is_some() { "--luxi" } else { "--master" };
            return Err(Error::flag(flag)(format!("needs a live cluster, and this hspace works offline; {SOURCES}")));
        }
        let mut site = Site::new(match (self.common.inventory()?, &self.ialloc_src) {
            (Some(inventory), _) => inventory,
            (None, Some(path)) => self.common.read_request(path)?.0,
            (None, None) => return Err(Error::Unusable(format!("no cluster to look at; {SOURCES}"))),
        });
        for name in &self.offline {
            let node = find_node(&site, name).map_err(Error::flag("--offline"))?;
            site.hosts[node].node.service = Service::Offline;
        }
        let vcpu_ratio = optional("--max-cpu", self.max_cpu.as_deref(), parse_ratio)?;
        let kept_disk = optional("--min-disk", self.min_disk.as_deref(), |text| {
            parse_ratio(text).ok().filter(|share| *share <= 1.0).ok_or(format!("expected 0 to 1, found {text:?}"))
        })?;
        for host in &mut site.hosts {
            host.vcpu_ratio = vcpu_ratio.unwrap_or(host.vcpu_ratio);
            host.least_free_disk = (kept_disk.unwrap_or(0.0) * host.node.total_disk as f64) as i64;
        }
        Ok(site)
    }

    /// The sizes that the tiered run starts from in turn, and the standard size.
    fn sizes(&self, site: &Site) -> Result<(Vec<Size>, Size), Error> {
        let size = |Spec { memory, disk, vcpus, spindle_use, .. }| Size { memory, disk, vcpus, spindles: spindle_use };
        let tiered = match optional("--tiered-alloc", self.tiered_alloc.as_deref(), parse_spec)? {
            Some(first) => vec![first],
            None => site.policy.bounds.iter().map(|bounds| size(bounds.max)).collect(),
        };
        let standard = optional("--standard-alloc", self.standard_alloc.as_deref(), parse_spec)?;
        Ok((tiered, standard.unwrap_or(size(site.policy.standard))))
    }

    fn terms(&self, site: &Site) -> Result<(Terms, Option<Guard>), Error> {
        let template = optional("--disk-template", self.disk_template.as_deref(), str::parse)?;
        let template = template.or(site.policy.disk_templates.first().copied());
        let template =
            template.ok_or_else(|| Error::Unusable("the policy has no template; give --disk-template".into()))?;
        let spindle_use = optional("--spindle-use", self.spindle_use.as_deref(), parse_size)?;
        let limit = optional("--max-length", self.max_length.as_deref(), |text| match text {
            "-1" => Ok(MOST_INSTANCES),
            _ => parse_size(text).map(|limit| MOST_INSTANCES.min(limit as usize)),
        })?;

        let promise = self.common.promise()?;
        let (watched, is_barred) = self.gate(site, promise);
        let is_open = |group: &usize| {
            site.groups[*group].is_allocable() && site.online_members(*group).count() >= template.node_count()
        };
        let mut nodes: Vec<_> =
            watched.iter().copied().filter(is_open).flat_map(|group| site.online_members(group)).collect();
        nodes.sort_unstable();
        if nodes.is_empty() && !is_barred {
            let sound = if self.independent_groups { " and failover room" } else { "" };
            let cause = format!("no allocable group has enough online nodes{sound} for a {template} instance");
            return Err(Error::Unusable(cause));
        }
        let terms = Terms {
            template,
            spindle_use: spindle_use.unwrap_or(site.policy.standard.spindle_use),
            limit: limit.unwrap_or(MOST_INSTANCES),
            is_strict: promise == Some(Promise::Full),
            is_barred,
            nodes,
            watched,
        };
        Ok((terms, promise.map(|promise| self.guard(site, promise))))
    }

    fn guard(&self, site: &Site, promise: Promise) -> Guard {
        Guard::new(site, promise).covering_offline_nodes(!self.accept_existing_errors)
    }

    /// The groups that are taken into account, and whether a node that lacks its reserve bars both runs.
    fn gate(&self, site: &Site, promise: Option<Promise>) -> (Vec<usize>, bool) {
        let is_flagged = |group: &usize| {
            !self.accept_existing_errors && site.online_members(*group).any(|node| site.hosts[node].figures.is_flagged)
        };
        let mut groups = Vec::from_iter(0..site.groups.len());
        let is_any_flagged = groups.iter().any(is_flagged);
        if !self.independent_groups {
            return (groups, is_any_flagged);
        }
        // Ganeti sorts the groups by this check even under `--no-capacity-checks`.
        let mut guard = self.guard(site, promise.unwrap_or(Promise::Lenient));
        groups.retain(|group| !is_flagged(group) && !guard.is_short(site, *group));
        let is_barred = is_any_flagged && !groups.iter().any(|group| site.groups[*group].is_allocable());
        (groups, is_barred)
    }
}

fn parse_spec(text: &str) -> Result<Size, String> {
    let (disk, memory, vcpus, spindles) = match text.split(',').collect::<Vec<_>>()[..] {
        [disk, memory, vcpus] => (disk, memory, vcpus, "1"),
        [disk, memory, vcpus, spindles] => (disk, memory, vcpus, spindles),
        _ => return Err(format!("expected DISK,MEMORY,VCPUS[,SPINDLES], found {text:?}")),
    };
    let (disk, memory) = (parse_with_unit(disk)?, parse_with_unit(memory)?);
    Ok(Size { disk, memory, vcpus: parse_size(vcpus)?, spindles: parse_size(spindles)? })
}

/// By its name, or by the start of it up to a dot.
fn find_node(site: &Site, name: &str) -> Result<usize, String> {
    let nodes = || 0..site.hosts.len();
    let is_short_for = |node: &usize| site.name(*node).strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
    let exact = nodes().find(|node| site.name(*node) == name);
    match (exact, &nodes().filter(is_short_for).collect::<Vec<_>>()[..]) {
        (Some(node), _) | (None, &[node]) => Ok(node),
        (None, []) => Err(format!("unknown node {name:?}")),
        (None, _) => Err(format!("{name:?} could mean several nodes")),
    }
}
