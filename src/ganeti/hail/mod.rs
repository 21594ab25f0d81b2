//! `hail`: reads one IAllocator request and prints one line of JSON.

mod allocate;
mod evacuate;
mod jobs;
mod moves;
mod replan;

use std::path::PathBuf;

use clap::Parser;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::{
    Error,
    command::{Common, optional, yes_or_no},
    console,
    formats::{allocator::Request, number::decimal},
    guard::Guard,
    host::Rigour,
    inventory::Home,
    ranking::cluster_score,
    site::Site,
    translate::Promise,
};
use crate::model::Name;

/// Answers one request of Ganeti's IAllocator protocol.
#[derive(Parser)]
#[command(name = "hail", bin_name = "hail", display_name = "hail (plimsoll)", version)]
pub struct Flags {
    /// The request, or - for standard input.
    file: Vec<PathBuf>,
    #[command(flatten)]
    common: Common,
    /// Waive the vCPU ratio, exclusion tags, spindle load and the DRBD reserve.
    #[arg(long)]
    ignore_soft_errors: bool,
    /// Allocate only on these nodes, whatever list the request has.
    #[arg(long, value_name = "NODE,...")]
    restrict_allocation_to: Option<String>,
    /// Accepted. No measured load is ever used.
    #[arg(long)]
    ignore_dynu: bool,
    /// Accepted with a warning. The monitoring daemons are never asked.
    #[arg(long, value_name = "yes|no", num_args = 0..=1, require_equals = true, default_missing_value = "yes")]
    mond: Option<String>,
    /// Accepted, like --mond.
    #[arg(long)]
    mond_xen: bool,
}

/// What the flags say about how to decide.
struct Settings {
    /// `None` if failover is not checked.
    promise: Option<Promise>,
    rigour: Rigour,
    nodes: Option<Vec<Name>>,
}

impl Settings {
    fn guard(&self, site: &Site) -> Option<Guard> {
        self.promise.map(|promise| Guard::new(site, promise))
    }

    fn is_strict(&self) -> bool {
        self.promise == Some(Promise::Full)
    }
}

struct Success {
    info: String,
    result: Box<RawValue>,
}

impl Success {
    fn new(info: String, result: &impl Serialize) -> Self {
        Self { info, result: to_raw_value(result).expect("a result holds only lists, names and opcodes") }
    }
}

/// The error is a refusal, which is an answer like any other.
type Answer = Result<Success, String>;

#[derive(Serialize)]
struct Reply {
    success: bool,
    info: String,
    result: Box<RawValue>,
}

pub fn run(flags: &Flags) -> Result<(), Error> {
    let [file] = &flags.file[..] else {
        return Err(Error::Unusable("hail needs exactly one request file, or - for standard input".into()));
    };
    let settings = Settings {
        promise: flags.common.promise()?,
        rigour: if flags.ignore_soft_errors { Rigour::HardRules } else { Rigour::AllRules },
        nodes: flags.restrict_allocation_to.as_ref().map(|list| list.split(',').map(Name::from).collect()),
    };
    if optional("--mond", flags.mond.as_deref(), yes_or_no)?.unwrap_or(flags.mond_xen) && !flags.ignore_dynu {
        console::warn("this hail works offline and asks no monitoring daemon; every instance has a load of 1");
    }
    let (inventory, request) = flags.common.read_request(file)?;
    let mut site = Site::new(flags.common.inventory()?.unwrap_or(inventory));
    site.inconsistencies().iter().for_each(|line| console::warn(line));

    show(flags, &site, "Initial cluster status", ".pre-ialloc")?;
    let answer = answer(&mut site, request, &settings).map_err(|error| error.in_file(file))?;
    show(flags, &site, "Final cluster status", ".post-ialloc")?;

    let success = answer.is_ok();
    let Success { info, result } = answer.unwrap_or_else(|why| Success::new(why, &[(); 0]));
    let info = format!("Request {}: {info}", if success { "successful" } else { "failed" });
    let reply = serde_json::to_string(&Reply { success, info, result }).expect("a reply is plain data");
    console::print(&(reply + "\n"))
}

fn show(flags: &Flags, site: &Site, title: &str, suffix: &str) -> Result<(), Error> {
    if flags.common.verbose > 0 {
        let (nodes, instances, score) = (site.hosts.len(), site.instance_count(), decimal(cluster_score(site), 8));
        console::note(&format!("{title}: {nodes} nodes, {instances} instances, score {score}"));
    }
    flags.common.show(site, title, Some(suffix))
}

fn answer(site: &mut Site, request: Request, settings: &Settings) -> Result<Answer, Error> {
    Ok(match request {
        Request::Allocate(order) => allocate::one(site, &order, settings),
        Request::MultiAllocate { orders, group } => allocate::many(site, &orders, group.as_ref(), settings),
        Request::AllocateSecondary { instance } => {
            allocate::secondary(site, find(site, "request.name", &[instance])?[0], settings)
        }
        Request::Relocate { instance, node_count, from } => {
            evacuate::relocate(site, find(site, "request.name", &[instance])?[0], node_count, &from, settings)
        }
        Request::Evacuate { instances, mode } => {
            Ok(evacuate::nodes(site, &find(site, "request.instances", &instances)?, mode, settings))
        }
        Request::ChangeGroup { instances, groups } => {
            let position = |name: &Name| {
                let found = site.groups.iter().position(|group| group.is_called(name));
                found.ok_or_else(|| Error::key("request.target_groups", format!("unknown group {name:?}")))
            };
            let groups = groups.iter().map(position).collect::<Result<Vec<_>, _>>()?;
            Ok(evacuate::change_group(site, &find(site, "request.instances", &instances)?, &groups, settings))
        }
    })
}

/// The instances of these names, each once.
fn find(site: &Site, key: &str, names: &[Name]) -> Result<Vec<usize>, Error> {
    let (ids, mut seen) = (site.instance_ids(), foldhash::HashSet::default());
    let id = |name: &Name| ids.get(name.as_str()).ok_or_else(|| Error::key(key, format!("unknown instance {name:?}")));
    names.iter().filter(|name| seen.insert(*name)).map(|name| id(name).copied()).collect()
}

fn node_names(site: &Site, home: Home) -> Vec<&str> {
    home.nodes().map(|node| site.name(node).as_str()).collect()
}
