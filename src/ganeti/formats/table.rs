//! The node tables of `-p`, under Ganeti's field names and headings.

use super::number::decimal;
use crate::ganeti::{host::Host, site::Site};

/// Its name in `-p`, its heading, and its value for a host at a position.
type Column = (&'static str, &'static str, fn(&Host, usize) -> String);

/// How many of the columns, from the first, are shown unless others are asked for.
const USUAL: usize = 22;
const COLUMNS: [Column; 29] = [
    ("status", "F", |host, _| status(host).into()),
    ("name", "Name", |host, _| host.node.name.to_string()),
    ("tmem", "t_mem", |host, _| host.node.total_memory.to_string()),
    ("nmem", "n_mem", |host, _| host.node.host_memory.to_string()),
    ("imem", "i_mem", |host, _| host.running_memory.to_string()),
    ("xmem", "x_mem", |host, _| host.missing_memory.to_string()),
    ("fmem", "f_mem", |host, _| host.reported_free_memory().to_string()),
    ("umem", "u_mem", |host, _| host.figures.now.free_memory.to_string()),
    ("rmem", "r_mem", |host, _| host.figures.reserve.to_string()),
    ("tdsk", "t_dsk", |host, _| (host.node.total_disk / 1024).to_string()),
    ("fdsk", "f_dsk", |host, _| (host.figures.now.free_disk / 1024).to_string()),
    ("tcpu", "pcpu", |host, _| host.node.cores.to_string()),
    ("ucpu", "vcpu", |host, _| host.figures.now.vcpus.to_string()),
    ("pcnt", "pcnt", |host, _| host.figures.primaries.to_string()),
    ("scnt", "scnt", |host, _| host.figures.secondaries.to_string()),
    ("pfmem", "p_fmem", |host, _| quotient(host.figures.now.free_memory, host.node.total_memory, 4)),
    ("pfdsk", "p_fdsk", |host, _| free_disk_share(host)),
    ("rcpu", "r_cpu", |host, _| quotient(host.figures.now.vcpus, host.node.cores, 2)),
    ("cload", "lCpu", primary_load),
    ("mload", "lMem", primary_load),
    ("dload", "lDsk", |host, _| quotient(host.figures.primaries + host.figures.secondaries, 1, 3)),
    ("nload", "lNet", primary_load),
    ("amem", "a_mem", |host, _| (host.figures.now.free_memory - host.figures.reserve).to_string()),
    ("ptags", "PrimaryTags", |host, _| exclusion_counts(host)),
    ("peermap", "PeerMap", |host, _| format!("{:?}", host.standby).replace(' ', "")),
    ("idx", "Index", |_, position| position.to_string()),
    ("spindle_count", "NodeSpindles", |host, _| host.node.spindles.to_string()),
    ("hi_spindles", "MaxSpindles", |host, _| format!("{:?}", host.most_spindle_load)),
    ("inst_spindles", "InstSpindles", |host, _| quotient(host.figures.now.spindle_load, 1, 1)),
];

fn status(host: &Host) -> &'static str {
    match (host.node.is_online(), host.figures.is_flagged) {
        (false, _) => "-",
        (true, true) => "*",
        (true, false) => " ",
    }
}

fn quotient(part: i64, whole: i64, places: usize) -> String {
    decimal(if whole == 0 { 0.0 } else { part as f64 / whole as f64 }, places)
}

fn primary_load(host: &Host, _: usize) -> String {
    quotient(host.figures.primaries, 1, 3)
}

fn free_disk_share(host: &Host) -> String {
    match host.node.has_exclusive_storage {
        true => quotient(host.figures.now.free_spindles, host.node.spindles, 4),
        false => quotient(host.figures.now.free_disk, host.node.total_disk, 4),
    }
}

fn exclusion_counts(host: &Host) -> String {
    host.exclusions
        .iter()
        .map(|(tag, (count, _))| format!("{}={count}", tag.escape_debug()))
        .collect::<Vec<_>>()
        .join(",")
}

pub struct Table(Vec<Column>);

impl Table {
    /// `fields` is a list of names. If it is empty or starts with `+`, the usual ones come first.
    pub fn new(fields: &str) -> Result<Self, String> {
        let usual = if fields.is_empty() || fields.starts_with('+') { USUAL } else { 0 };
        let named = fields.trim_start_matches('+').split(',').filter(|field| !field.is_empty()).map(|field| {
            let column = COLUMNS.into_iter().find(|(name, heading, _)| [*name, *heading].contains(&field));
            let known = || COLUMNS.map(|(name, ..)| name).join(", ");
            column.ok_or_else(|| format!("unknown field {field:?}; expected some of {}", known()))
        });
        COLUMNS.into_iter().take(usual).map(Ok).chain(named).collect::<Result<_, _>>().map(Self)
    }

    pub fn render(&self, site: &Site) -> String {
        let mut lines = vec![String::new(); site.hosts.len() + 1];
        for (name, heading, value) in &self.0 {
            let values = site.hosts.iter().enumerate().map(|(position, host)| value(host, position));
            let cells: Vec<_> = [heading.to_string()].into_iter().chain(values).collect();
            let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(cells) {
                let padding = " ".repeat(width - cell.chars().count());
                line.extend(if *name == "name" { [" ", &cell, &padding] } else { [" ", &padding, &cell] });
            }
        }
        lines.join("\n")
    }
}
