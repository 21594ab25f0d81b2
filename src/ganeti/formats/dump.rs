//! Reads the text format of `hscan` and `-S`: groups, nodes, instances, cluster tags and policies.

use super::{
    Register, checked_name,
    number::{parse_balance, parse_ratio, parse_size},
    without_byte_order_mark,
};
use crate::{
    ganeti::{
        Error,
        inventory::{Disk, Group, Home, Instance, Inventory, Node, Service},
        policy::{Bounds, InstancePolicy, Spec},
    },
    model::Name,
};

/// Whether the first line looks like a group. It may still be a wrong one, so that [`read`] can say why.
pub fn is_dump(text: &str) -> bool {
    let first = without_byte_order_mark(text).lines().next().unwrap_or_default();
    first.matches('|').count() >= 3 && !first.trim_start().starts_with(['{', '[', '#'])
}

pub fn read(text: &str) -> Result<Inventory, Error> {
    let lines: Vec<_> = (1..).zip(without_byte_order_mark(text).lines()).collect();
    let sections: Vec<_> = lines.split(|(_, line)| line.is_empty()).collect();
    let mut inventory = Inventory::default();
    let (mut groups, mut nodes, mut instances) =
        (Register::of("group UUID"), Register::of("node"), Register::of("instance"));
    for (section, lines) in sections.iter().enumerate() {
        for &(line, text) in *lines {
            let row = Row(text.split('|').collect());
            let entered = match section {
                0 => group(&row, &mut groups).map(|group| inventory.groups.push(group)),
                1 => node(&row, &mut nodes, &groups).map(|node| inventory.nodes.push(node)),
                2 => instance(&row, &mut instances, &nodes).map(|placed| inventory.instances.push(placed)),
                3 => {
                    inventory.tags.push(text.into());
                    Ok(())
                }
                4 => enter_policy(&row, &mut inventory),
                _ => Err("a sixth section begins; there is one empty line too many above".into()),
            };
            entered.map_err(|cause| Error::Line { line, cause })?;
        }
    }
    if sections.len() < 4 {
        let cause = format!(
            "the file ends in section {} of at least 4: groups, nodes, instances and cluster tags, \
             separated by empty lines",
            sections.len()
        );
        return Err(Error::Line { line: lines.len().max(1), cause });
    }
    Ok(inventory)
}

struct Row<'a>(Vec<&'a str>);

impl Row<'_> {
    fn require(&self, columns: usize, what: &str) -> Result<(), String> {
        match self.0.len() {
            found if found < columns => Err(format!("{what} needs at least {columns} columns, but this has {found}")),
            _ => Ok(()),
        }
    }

    /// Columns count from 1, as they do in messages. One that the row lacks reads as `absent`.
    fn parse_or<T>(
        &self,
        column: usize,
        what: &str,
        absent: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, String> {
        parse(self.0.get(column - 1).unwrap_or(&absent)).map_err(|cause| format!("column {column} ({what}): {cause}"))
    }

    fn parse<T>(&self, column: usize, what: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, String> {
        self.parse_or(column, what, "", parse)
    }

    fn list(&self, column: usize) -> Vec<Name> {
        self.0.get(column - 1).map(|text| entries(text).map(Name::from).collect()).unwrap_or_default()
    }
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').filter(|entry| !entry.is_empty())
}

fn yes_or_no(text: &str) -> Result<bool, String> {
    match text {
        "Y" => Ok(true),
        "N" => Ok(false),
        _ => Err(format!("expected Y or N, found {text:?}")),
    }
}

fn group(row: &Row, groups: &mut Register) -> Result<Group, String> {
    row.require(4, "a group")?;
    Ok(Group {
        name: row.parse(1, "name", checked_name)?,
        uuid: groups.enter(row.0[1])?,
        alloc_policy: row.parse(3, "allocation policy", str::parse)?,
        tags: row.list(4),
        networks: row.list(5),
        policy: InstancePolicy::default(),
    })
}

fn node(row: &Row, nodes: &mut Register, groups: &Register) -> Result<Node, String> {
    row.require(9, "a node")?;
    let (name, group) = (nodes.enter(row.0[0])?, row.parse(9, "group", |uuid| groups.find(uuid))?);
    if row.0[1..7].contains(&"?") {
        return Ok(Node { name, group, cpu_speed: 1.0, ..Node::default() });
    }
    let service = row.parse(8, "role", |role| match role {
        "Y" => Ok(Service::Offline),
        "M" | "N" => Ok(Service::Online),
        _ => Err(format!("expected Y (offline), M (master) or N, found {role:?}")),
    })?;
    Ok(Node {
        name,
        group,
        service,
        is_master: row.0[7] == "M",
        total_memory: row.parse(2, "total memory", parse_size)?,
        host_memory: row.parse(3, "host memory", parse_size)?,
        free_memory: row.parse(4, "free memory", parse_balance)?,
        total_disk: row.parse(5, "total disk", parse_size)?,
        free_disk: row.parse(6, "free disk", parse_balance)?,
        cores: row.parse(7, "cores", parse_size)?,
        spindles: row.parse_or(10, "spindles", "1", parse_size)?,
        tags: row.list(11),
        has_exclusive_storage: row.parse_or(12, "exclusive storage", "N", yes_or_no)?,
        free_spindles: row.parse_or(13, "free spindles", "0", parse_balance)?,
        host_vcpus: row.parse_or(14, "host vCPUs", "1", parse_size)?,
        cpu_speed: row.parse_or(15, "CPU speed", "1", parse_ratio)?,
    })
}

fn instance(row: &Row, instances: &mut Register, nodes: &Register) -> Result<(Instance, Home), String> {
    row.require(10, "an instance")?;
    let spindles = |text: &str| (text != "-").then(|| parse_size(text)).transpose();
    let disk =
        Disk { size: row.parse(3, "disk", parse_size)?, spindles: row.parse_or(12, "disk spindles", "-", spindles)? };
    let (memory, vcpus) = (row.parse(2, "memory", parse_size)?, row.parse(4, "vCPUs", parse_size)?);
    let instance = Instance {
        name: instances.enter(row.0[0])?,
        status: row.parse(5, "status", str::parse)?,
        auto_balance: row.parse(6, "auto-balance", yes_or_no)?,
        tags: row.list(10),
        spindle_use: row.parse_or(11, "spindle use", "1", parse_size)?,
        is_forthcoming: row.parse_or(13, "forthcoming", "N", yes_or_no)?,
        ..Instance::new(row.parse(9, "disk template", str::parse)?, memory, disk, vcpus)
    };
    let home = nodes.home(row.0[6], Some(row.0[7]).filter(|secondary| !secondary.is_empty()));
    let home = home.map_err(|cause| format!("instance {}: {cause}", instance.name))?;
    Ok((instance, home))
}

fn enter_policy(row: &Row, inventory: &mut Inventory) -> Result<(), String> {
    row.require(6, "a policy")?;
    let policy = InstancePolicy {
        standard: row.parse(2, "standard spec", spec)?,
        bounds: row.parse(3, "minimum and maximum specs", bounds)?,
        disk_templates: row.parse(4, "disk templates", |list| entries(list).map(str::parse).collect())?,
        vcpu_ratio: row.parse(5, "vCPU ratio", parse_ratio)?,
        spindle_ratio: row.parse(6, "spindle ratio", parse_ratio)?,
    };
    let owner = row.0[0];
    if owner.is_empty() {
        inventory.policy = policy;
        return Ok(());
    }
    let mut owners = inventory.groups.iter_mut().filter(|group| group.is_called(owner)).peekable();
    owners.peek().ok_or_else(|| format!("a policy for the unknown group {owner:?}"))?;
    owners.for_each(|group| group.policy = policy.clone());
    Ok(())
}

fn spec(text: &str) -> Result<Spec, String> {
    match text.split(',').map(parse_size).collect::<Result<Vec<_>, _>>()?[..] {
        [memory, vcpus, disk, disk_count, nic_count, spindle_use, ..] => {
            Ok(Spec { memory, vcpus, disk, disk_count, nic_count, spindle_use })
        }
        _ => Err(format!("expected memory,vCPUs,disk,disk count,NIC count,spindle use, found {text:?}")),
    }
}

fn bounds(text: &str) -> Result<Vec<Bounds>, String> {
    let specs = text.split(';').map(spec).collect::<Result<Vec<_>, _>>()?;
    match specs.as_chunks() {
        (pairs, []) => Ok(pairs.iter().map(|&[min, max]| Bounds { min, max }).collect()),
        _ => Err("each minimum needs a maximum after it".into()),
    }
}
