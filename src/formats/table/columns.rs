//! What each column of a table means.

use super::{
    Table, TableOptions, doubts,
    heading::Heading,
    platforms::Layout,
    row::is_among,
    states::{self, Vocabulary},
};
use crate::{
    formats::{
        Error,
        amount::{self, Unit},
        notation::may_be_extended_resource,
        quoted,
    },
    model,
    wire::Name,
};

/// In order of preference. `sn` is from Alibaba's trace.
const NAME_HEADERS: &str = "name workload vm pod vmname guest guestname virtualmachine instance instancename sn node \
                            nodename hostname host server servername machine hypervisor esxihost esxhost vmhost";
const NODE_HEADERS: &str = "node nodename host vmhost hypervisor esxihost esxhost";
/// A table that has one of these lists workloads, even if it gives them no nodes.
const WORKLOAD_HEADERS: &str = "workload recovery gpumilli podphase";
/// So does one that has nothing else to name its rows by.
const GUEST_NAME_HEADERS: &str = "vm vmname guest guestname virtualmachine";
/// No fleet's largest guest has less, so a column that says so is not in its platform's unit.
const LEAST_LARGEST_GUEST_MIB: f64 = 256.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Nodes,
    Workloads,
    /// Sizes, which workloads refer to by name.
    Flavors,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Role {
    Name,
    /// Tells workloads of one name apart.
    Id,
    Namespace,
    Resource(model::Name),
    Label(model::Name),
    /// Several, as `key=value`.
    Labels,
    Ignored,
    Cluster,
    /// Tells clusters of one name apart.
    Scope,
    State(Vocabulary),
    Group,
    Taints,
    Baseline(model::Name),
    /// All that is taken of a node, which its workloads must account for.
    Used(model::Name),
    /// The same, for want of a table of workloads.
    UsedUnlessListed(model::Name),
    /// Whether each of a host's cores runs two vCPUs of one guest.
    HasTwoThreads,
    Node,
    Flavor,
    Count,
    Queue,
    Recovery,
    FailoverNode,
    Replicated,
    NodeSelector,
    Tolerations,
    AntiAffinity,
    /// Of a guest's DRS rules, in the order of their names.
    RuleKinds,
    RuleNames,
    /// Alibaba's `gpu_milli`: the thousandths that a pod takes of each of its GPUs.
    GpuShare,
    /// Alibaba's `gpu_spec`: the values of the node label `model` that a pod accepts.
    GpuModels,
}

const CLUSTER_HEADERS: &str = "cluster clustername hacluster hostcluster";

/// What people add to a platform's table of hosts, as well as type in their own.
const HOST_FIELDS: &[(&str, Role)] = &[
    (CLUSTER_HEADERS, Role::Cluster),
    (
        "state status hoststate hoststatus nodestate nodestatus connectionstate powerstate power",
        Role::State(states::HOST),
    ),
    ("maintenance inmaintenance maintenancemode inmaintenancemode cordoned drained", Role::State(states::CLOSED_IF_SO)),
    ("enabled schedulable", Role::State(states::CLOSED_UNLESS_SO)),
    ("offline", Role::State(states::DOWN_IF_SO)),
    ("online", Role::State(states::DOWN_UNLESS_SO)),
    ("rack", Role::Label(model::Name::new_static("rack"))),
    ("zone", Role::Label(model::Name::new_static("zone"))),
];
const NODE_FIELDS: &[(&str, Role)] = &[("labels", Role::Labels), ("group", Role::Group), ("taints", Role::Taints)];
const WORKLOAD_FIELDS: &[(&str, Role)] = &[
    ("labels", Role::Labels),
    (CLUSTER_HEADERS, Role::Cluster),
    ("state status powerstate power vmstate vmstatus", Role::State(states::GUEST)),
    ("template istemplate", Role::State(states::TEMPLATE_IF_SO)),
    ("count", Role::Count),
    ("queue", Role::Queue),
    ("recovery", Role::Recovery),
    ("failovernode secondary", Role::FailoverNode),
    ("replicated", Role::Replicated),
    ("nodeselector", Role::NodeSelector),
    ("tolerations", Role::Tolerations),
    ("antiaffinity", Role::AntiAffinity),
    ("gpuspec", Role::GpuModels),
];

pub struct Column {
    pub header: String,
    /// What a label from it is called.
    pub label: model::Name,
    pub role: Role,
    pub unit: Option<Unit>,
}

impl Role {
    /// The resource, if its cells are amounts.
    pub fn measures(&self) -> Option<&model::Name> {
        match self {
            Self::Resource(name) | Self::Baseline(name) | Self::Used(name) | Self::UsedUnlessListed(name) => Some(name),
            _ => None,
        }
    }
}

/// The first of `fields` that has a column, other than `taken`.
fn position(headings: &[Heading], fields: &str, taken: Option<usize>) -> Option<usize> {
    let of = |field| (0..headings.len()).find(|at| Some(*at) != taken && headings[*at].is_field(field));
    fields.split_whitespace().find_map(of)
}

fn field(heading: &Heading, fields: &[(&str, Role)]) -> Option<Role> {
    fields.iter().find(|(keys, _)| heading.is_field(keys)).map(|(_, role)| role.clone())
}

/// Whether they are those of a plain table: a column of names, and one of a resource.
pub fn is_header(headings: &[Heading]) -> bool {
    let is_resource = |heading: &Heading| match &heading.forced {
        Some(role) => matches!(role, Role::Resource(_)),
        None => heading.resource().is_some() || may_be_extended_resource(&heading.text),
    };
    position(headings, NAME_HEADERS, None).is_some() && headings.iter().any(is_resource)
}

/// Of a plain table.
pub fn subject(headings: &[Heading]) -> Subject {
    let name = position(headings, NAME_HEADERS, None);
    let is_of_workloads =
        position(headings, NODE_HEADERS, name).or(position(headings, WORKLOAD_HEADERS, None)).is_some()
            || name.is_some_and(|name| headings[name].is_field(GUEST_NAME_HEADERS));
    if is_of_workloads { Subject::Workloads } else { Subject::Nodes }
}

/// What a layout makes of a column, and the unit that it knows it to be in.
pub fn in_layout(heading: &Heading, layout: &Layout, options: &TableOptions) -> (Role, Option<Unit>) {
    let listed = layout.columns.iter().find(|(keys, ..)| heading.is_field(keys));
    let added = || field(heading, HOST_FIELDS).filter(|_| layout.subject == Subject::Nodes);
    let domain = || options.is_domain(heading).then(|| Role::Label(heading.text.as_str().into()));
    match listed {
        Some((_, role, unit)) => (role.clone(), *unit),
        None => (heading.forced.clone().or_else(added).or_else(domain).unwrap_or(Role::Ignored), None),
    }
}

pub fn of_layout(table: &Table, layout: &Layout, options: &TableOptions) -> Result<Vec<Column>, Error> {
    let (needed, advice) = layout.needs;
    if let Some(keys) = needed.iter().find(|keys| !table.headings.iter().any(|each| is_among(&each.key, keys))) {
        let name = keys.split(' ').next().unwrap_or_default();
        return Err(table.header_fault(format!("there is no column for `{name}`; {advice}")));
    }
    let holds_guests =
        layout.subject == Subject::Workloads && table.platform.is_some_and(|each| each.host_cpu.is_some());
    let roles = table.headings.iter().enumerate().map(|(index, heading)| {
        let (role, unit) = in_layout(heading, layout, options);
        let is_small = |text: &str| text.parse().is_ok_and(|mib: f64| mib < LEAST_LARGEST_GUEST_MIB && text.len() < 5);
        let was_converted =
            holds_guests && unit == Some(Unit::MIB) && table.column(index).all(|(_, text)| is_small(text));
        (role, unit.filter(|_| !was_converted))
    });
    finish(table, roles.collect(), options)
}

pub fn of_plain_table(table: &Table, subject: Subject, options: &TableOptions) -> Result<Vec<Column>, Error> {
    let headings = &table.headings;
    let name = position(headings, NAME_HEADERS, None);
    let node = position(headings, NODE_HEADERS, name).filter(|_| subject == Subject::Workloads);
    let roles = headings.iter().enumerate().map(|(index, heading)| match Some(index) {
        at if at == name => Role::Name,
        at if at == node => Role::Node,
        _ => match heading.forced.clone().or_else(|| role_by_header(heading, headings, subject)) {
            Some(Role::Cluster) if options.is_domain(heading) => Role::Label(heading.text.as_str().into()),
            Some(role) => role,
            None => role_by_values(table, index),
        },
    });
    let columns = finish(table, roles.map(|role| (role, None)).collect(), options)?;
    if !columns.iter().any(|column| matches!(column.role, Role::Resource(_))) {
        doubts::check(table, &columns, subject, options)?;
        return Err(table.header_fault("no column holds a resource, such as `cpu` or `memory`"));
    }
    Ok(columns)
}

fn finish(table: &Table, roles: Vec<(Role, Option<Unit>)>, options: &TableOptions) -> Result<Vec<Column>, Error> {
    let mut columns = Vec::<Column>::new();
    for (index, (heading, (role, known_unit))) in table.headings.iter().zip(roles).enumerate() {
        if role != Role::Ignored {
            heading
                .text
                .parse::<Name>()
                .map_err(|cause| table.header_fault(format!("column {}: {cause}", index + 1)))?;
        }
        let may_repeat = matches!(role, Role::Ignored | Role::State(_) | Role::Scope);
        if let Some(twin) = columns.iter().find(|column| column.role == role && !may_repeat) {
            let (first, second) = (quoted(&twin.header), quoted(&heading.typed));
            let advice = "rename one, or skip it with --ignore-column";
            return Err(table.header_fault(format!("the columns {first} and {second} mean the same; {advice}")));
        }
        // One flag serves all files, so `memory=GiB` must not overrule the `Memory (MB)` of another.
        let names_it = |name: &str| match heading.unit {
            Some(_) => heading.typed.to_lowercase() == name,
            None => heading.is_called(name) || role.measures().is_some_and(|resource| resource == name),
        };
        let flagged = options.units.iter().find(|(name, _)| names_it(name)).map(|(_, unit)| *unit);
        let unit = known_unit.or(flagged).or(heading.unit);
        columns.push(Column { header: heading.typed.clone(), label: heading.text.as_str().into(), role, unit });
    }
    Ok(columns)
}

fn role_by_header(heading: &Heading, all: &[Heading], subject: Subject) -> Option<Role> {
    let found = match subject {
        Subject::Workloads => field(heading, WORKLOAD_FIELDS),
        _ => field(heading, HOST_FIELDS).or_else(|| field(heading, NODE_FIELDS)),
    };
    if found.is_some() {
        return found;
    }
    let is_share = |heading: &Heading| heading.is_field("gpumilli") && all.iter().any(|other| other.is_field("numgpu"));
    if is_share(heading) {
        return Some(Role::GpuShare);
    }
    let baseline = heading.stem.strip_prefix("baseline").and_then(|rest| rest.strip_prefix([' ', '_', '.']));
    if let Some(resource) = baseline.filter(|resource| subject == Subject::Nodes && !resource.is_empty()) {
        return Some(Role::Baseline(resource.into()));
    }
    // Other words count only if no header has the proper name.
    let is_taken = |name: &str| all.iter().any(|other| other.proper_resource() == Some(name) && !is_share(other));
    let resource = heading.proper_resource().or(heading.resource().filter(|name| !is_taken(name)));
    resource.map(|resource| Role::Resource(resource.into()))
}

fn role_by_values(table: &Table, index: usize) -> Role {
    let heading = &table.headings[index];
    if heading.text.is_empty() {
        Role::Ignored
    } else if may_be_extended_resource(&heading.text)
        && !heading.text.contains(' ')
        && table.column(index).all(|(_, text)| amount::is_amount(text))
    {
        Role::Resource(heading.stem.as_str().into())
    } else {
        Role::Label(heading.text.as_str().into())
    }
}
