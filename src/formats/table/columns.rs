//! What each column of a table means.

use super::{Table, TableOptions};
use crate::{
    formats::{
        Error,
        amount::{Convention, DecimalMark, Typed, Unit},
        notation::{is_standard_resource, may_be_extended_resource},
        quoted,
    },
    model::{self, limits},
    wire::Name,
};

/// In order of preference. `sn` is from Alibaba's trace.
const NAME_HEADERS: [&str; 11] =
    ["name", "workload", "vm", "pod", "sn", "node", "nodename", "hostname", "host", "server", "machine"];
const NODE_HEADERS: [&str; 3] = ["node", "nodename", "host"];
/// A table that has one of these lists workloads, even if it gives them no nodes.
const WORKLOAD_HEADERS: [&str; 4] = ["workload", "recovery", "gpumilli", "podphase"];
const SYNONYMS: [(&str, &[&str]); 3] =
    [("cpu", &["cpus", "vcpu", "vcpus", "cores"]), ("memory", &["mem", "ram"]), ("gpu", &["gpus", "num_gpu"])];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    Nodes,
    Workloads,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Role {
    Name,
    Resource(model::Name),
    Label(model::Name),
    /// Several, as `key=value`.
    Labels,
    Ignored,
    Group,
    State,
    Taints,
    Baseline(model::Name),
    Node,
    Count,
    Queue,
    Recovery,
    FailoverNode,
    Replicated,
    NodeSelector,
    Tolerations,
    AntiAffinity,
    /// Alibaba's `gpu_milli`: the thousandths that a pod takes of each of its GPUs.
    GpuShare,
    /// Alibaba's `gpu_spec`: the values of the node label `model` that a pod accepts.
    GpuModels,
}

pub(super) struct Column {
    pub header: String,
    pub role: Role,
    pub unit: Option<Unit>,
}

impl Column {
    pub fn is_name(&self) -> bool {
        self.role == Role::Name
    }

    pub fn holds_amounts(&self) -> bool {
        matches!(self.role, Role::Resource(_) | Role::Baseline(_))
    }
}

/// A header, in lower case and after any renaming.
struct Heading {
    typed: String,
    text: String,
    /// What flags have made it.
    forced: Option<Role>,
}

impl Heading {
    fn new(cell: &str, options: &TableOptions) -> Self {
        let typed = cell.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        let renamed = options.renamed.iter().find(|(old, _)| old.trim().to_lowercase() == typed);
        let text = renamed.map_or_else(|| typed.clone(), |(_, new)| new.trim().to_lowercase());
        let mut heading = Self { typed, text, forced: None };
        let is_in = |names: &[String]| names.iter().any(|name| heading.is_called(name));
        heading.forced = if is_in(&options.ignored) {
            Some(Role::Ignored)
        } else if is_in(&options.labels) {
            Some(Role::Label(heading.text.as_str().into()))
        } else {
            is_in(&options.resources).then(|| Role::Resource(heading.stem_and_unit().0.into()))
        };
        heading
    }

    fn is_called(&self, name: &str) -> bool {
        [&self.typed, &self.text, self.stem_and_unit().0].contains(&name.trim().to_lowercase().as_str())
    }

    /// `Failover node`, `failover_node` and `failoverNode` are one field.
    fn is_field(&self, field: &str) -> bool {
        self.forced.is_none() && self.text.chars().filter(|c| !" _-".contains(*c)).eq(field.chars())
    }

    /// `memory (GiB)`, `memory_mib` and `cpu [cores]` give a unit.
    fn stem_and_unit(&self) -> (&str, Option<Unit>) {
        let split = self.text.trim_end_matches([')', ']']).rsplit_once([' ', '_', '(', '[']);
        let with_unit = split.and_then(|(stem, unit)| Some((stem.trim_end(), Some(unit.parse().ok()?))));
        with_unit.filter(|(stem, _)| !stem.is_empty() && *stem != "baseline").unwrap_or((&self.text, None))
    }

    /// The standard resource that it names. A synonym counts only if no other header has the proper name.
    fn resource(&self, all: &[Heading]) -> Option<&str> {
        let stem = self.stem_and_unit().0;
        let proper = proper_name(stem);
        let is_taken =
            |proper| all.iter().any(|other| other.stem_and_unit().0 == proper && !other.is_field("gpumilli"));
        let proper = proper.filter(|proper| !is_taken(*proper));
        proper.or(is_standard_resource(stem).then_some(stem))
    }
}

fn proper_name<'a>(synonym: &str) -> Option<&'a str> {
    SYNONYMS.iter().find(|(_, synonyms)| synonyms.contains(&synonym)).map(|(proper, _)| *proper)
}

fn headings(cells: &[String], options: &TableOptions) -> Vec<Heading> {
    cells.iter().map(|cell| Heading::new(cell, options)).collect()
}

/// The first of `fields` that has a column, other than `taken`.
fn position(headings: &[Heading], fields: &[&str], taken: Option<usize>) -> Option<usize> {
    fields.iter().find_map(|field| (0..headings.len()).find(|at| Some(*at) != taken && headings[*at].is_field(field)))
}

pub(super) fn is_header(cells: &[String], options: &TableOptions) -> bool {
    let headings = headings(cells, options);
    let is_resource = |heading: &Heading| match &heading.forced {
        Some(role) => matches!(role, Role::Resource(_)),
        None => heading.resource(&headings).is_some() || may_be_extended_resource(&heading.text),
    };
    position(&headings, &NAME_HEADERS, None).is_some() && headings.iter().any(is_resource)
}

pub(super) fn subject(cells: &[String], options: &TableOptions) -> Subject {
    let headings = headings(cells, options);
    let node = position(&headings, &NODE_HEADERS, position(&headings, &NAME_HEADERS, None));
    if node.or(position(&headings, &WORKLOAD_HEADERS, None)).is_some() { Subject::Workloads } else { Subject::Nodes }
}

pub(super) fn interpret(table: &Table, subject: Subject, warnings: &mut Vec<String>) -> Result<Vec<Column>, Error> {
    let fault = |cause: String| table.source.fault(table.header.line, cause);
    if table.header.cells.len() > limits::LABELS {
        return Err(fault(format!("there are more than {} columns", limits::LABELS)));
    }
    let headings = headings(&table.header.cells, table.options);
    let name = position(&headings, &NAME_HEADERS, None);
    let node = position(&headings, &NODE_HEADERS, name).filter(|_| subject == Subject::Workloads);
    let mut columns = Vec::<Column>::new();
    for (index, heading) in headings.iter().enumerate() {
        let role = if Some(index) == name {
            Role::Name
        } else if Some(index) == node {
            Role::Node
        } else if let Some(role) = heading.forced.clone().or_else(|| role_by_header(heading, &headings, subject)) {
            role
        } else {
            role_by_values(table, index, heading, warnings)
        };
        if role != Role::Ignored {
            heading.text.parse::<Name>().map_err(|cause| fault(format!("column {}: {cause}", index + 1)))?;
            if let Some(twin) = columns.iter().find(|column| column.role == role) {
                let (first, second) = (quoted(&twin.header), quoted(&heading.typed));
                return Err(fault(format!("the columns {first} and {second} mean the same; rename or remove one")));
            }
        }
        let names_it = |name: &str| heading.is_called(name) || role == Role::Resource(name.into());
        let unit = table.options.units.iter().find(|(name, _)| names_it(name)).map(|(_, unit)| *unit);
        columns.push(Column { header: heading.typed.clone(), unit: unit.or(heading.stem_and_unit().1), role });
    }
    if !columns.iter().any(|column| matches!(column.role, Role::Resource(_))) {
        return Err(fault("no column holds a resource, such as `cpu` or `memory`".into()));
    }
    Ok(columns)
}

fn role_by_header(heading: &Heading, all: &[Heading], subject: Subject) -> Option<Role> {
    let fields: &[(&str, Role)] = match subject {
        Subject::Nodes => {
            &[("labels", Role::Labels), ("group", Role::Group), ("state", Role::State), ("taints", Role::Taints)]
        }
        Subject::Workloads => &[
            ("labels", Role::Labels),
            ("count", Role::Count),
            ("queue", Role::Queue),
            ("recovery", Role::Recovery),
            ("failovernode", Role::FailoverNode),
            ("secondary", Role::FailoverNode),
            ("replicated", Role::Replicated),
            ("nodeselector", Role::NodeSelector),
            ("tolerations", Role::Tolerations),
            ("antiaffinity", Role::AntiAffinity),
            ("gpuspec", Role::GpuModels),
        ],
    };
    if let Some((_, role)) = fields.iter().find(|(field, _)| heading.is_field(field)) {
        return Some(role.clone());
    }
    if heading.is_field("gpumilli") && all.iter().any(|other| other.is_field("numgpu")) {
        return Some(Role::GpuShare);
    }
    let baseline =
        heading.stem_and_unit().0.strip_prefix("baseline").and_then(|rest| rest.strip_prefix([' ', '_', '.']));
    match baseline.filter(|resource| subject == Subject::Nodes && !resource.is_empty()) {
        Some(resource) => Some(Role::Baseline(resource.into())),
        None => heading.resource(all).map(|resource| Role::Resource(resource.into())),
    }
}

fn role_by_values(table: &Table, index: usize, heading: &Heading, warnings: &mut Vec<String>) -> Role {
    let cells = table.rows.iter().filter_map(|row| Some((row.line, row.cells.get(index)?)));
    let mut cells = cells.filter(|(_, cell)| !cell.is_empty());
    let is_amount = |cell: &str| Typed::read(cell, Convention::Known(DecimalMark::Point), None).is_ok();
    let mut warn = |line, cause: String| warnings.push(table.source.fault(line, cause).to_string());
    if heading.text.is_empty() {
        if let Some((line, cell)) = cells.next() {
            let first = quoted(cell);
            warn(line, format!("column {} has no header, so {first} and the rest of it are ignored", index + 1));
        }
        return Role::Ignored;
    }
    let mut words = heading.text.split([' ', '_', '(', '[']);
    let mentioned = words.find_map(|word| proper_name(word).or(is_standard_resource(word).then_some(word)));
    let is_extended = may_be_extended_resource(&heading.text);
    match cells.clone().find(|(_, cell)| !is_amount(cell)) {
        None if is_extended => return Role::Resource(heading.stem_and_unit().0.into()),
        None if mentioned.is_some() && cells.next().is_some() => {
            let resource = mentioned.unwrap_or_default();
            let advice = format!("if it is the resource, give --rename-column '{}={resource}'", heading.typed);
            warn(table.header.line, format!("column {} is read as a label; {advice}", quoted(&heading.typed)));
        }
        Some((line, cell)) if is_extended && cells.any(|(_, cell)| is_amount(cell)) => {
            warn(line, format!("{} is not an amount, so column {} is read as a label", quoted(cell), heading.text));
        }
        _ => {}
    }
    Role::Label(heading.text.as_str().into())
}
