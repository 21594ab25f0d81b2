//! Writes the text format, for `hcheck -t`, `hbal -t` and ourselves to load.

use crate::{
    ganeti::{
        Error,
        host::Host,
        inventory::{Group, Home, Instance},
        policy::{InstancePolicy, Spec},
        site::Site,
    },
    model::Name,
};

pub fn render(site: &Site) -> Result<String, Error> {
    let policies = site.groups.iter().map(|group| policy(&group.name, &group.policy));
    let sections: [Result<String, Error>; 5] = [
        site.groups.iter().map(group).collect(),
        site.hosts.iter().map(|host| node(site, host)).collect(),
        site.residents().map(|(resident, home)| instance(site, resident, home)).collect(),
        site.tags.iter().filter(|tag| !tag.is_empty()).map(|tag| Ok(format!("{}\n", free_of(tag, &[])?))).collect(),
        [policy("", &site.policy)].into_iter().chain(policies).collect(),
    ];
    Ok(sections.into_iter().collect::<Result<Vec<_>, _>>()?.join("\n"))
}

/// The format has no escapes, so text that holds one of its separators cannot be saved.
fn free_of<'a>(text: &'a str, separators: &[char]) -> Result<&'a str, Error> {
    match text.chars().find(|character| separators.contains(character) || character.is_control()) {
        Some(character) => Err(Error::Unusable(format!("the text format cannot hold the {character:?} in {text:?}"))),
        None => Ok(text),
    }
}

fn column(text: &str) -> Result<&str, Error> {
    free_of(text, &['|'])
}

fn list(entries: &[Name]) -> Result<String, Error> {
    Ok(entries.iter().map(|entry| free_of(entry, &['|', ','])).collect::<Result<Vec<_>, _>>()?.join(","))
}

fn letter(is_so: bool) -> char {
    if is_so { 'Y' } else { 'N' }
}

fn group(group: &Group) -> Result<String, Error> {
    let (name, uuid) = (column(&group.name)?, column(&group.uuid)?);
    Ok(format!("{name}|{uuid}|{}|{}|{}\n", group.alloc_policy, list(&group.tags)?, list(&group.networks)?))
}

fn node(site: &Site, host: &Host) -> Result<String, Error> {
    let (node, now) = (&host.node, host.figures.now);
    let role = if node.is_master && node.is_online() { 'M' } else { letter(!node.is_online()) };
    let memory = format!("{}|{}|{}", node.total_memory, node.host_memory, host.reported_free_memory());
    let disk = format!("{}|{}", node.total_disk, now.free_disk);
    let (name, group, tags) = (column(&node.name)?, &site.groups[node.group].uuid, list(&node.tags)?);
    let spindles = format!("{}|{tags}|{}|{}", node.spindles, letter(node.has_exclusive_storage), now.free_spindles);
    Ok(format!(
        "{name}|{memory}|{disk}|{}|{role}|{group}|{spindles}|{}|{:?}\n",
        node.cores, node.host_vcpus, node.cpu_speed
    ))
}

fn instance(site: &Site, instance: &Instance, home: Home) -> Result<String, Error> {
    let Instance { memory, disk, vcpus, status, template, spindle_use, .. } = instance;
    let (name, tags) = (column(&instance.name)?, list(&instance.tags)?);
    let nodes = format!("{}|{}", site.name(home.primary), home.secondary.map_or("", |node| site.name(node)));
    let spindles = instance.spindles().map_or_else(|| "-".into(), |count| count.to_string());
    let (balances, forthcoming) = (letter(instance.auto_balance), letter(instance.is_forthcoming));
    Ok(format!(
        "{name}|{memory}|{disk}|{vcpus}|{status}|{balances}|{nodes}|{template}|{tags}|{spindle_use}|{spindles}|{forthcoming}\n"
    ))
}

fn policy(owner: &str, policy: &InstancePolicy) -> Result<String, Error> {
    let spec = |Spec { memory, vcpus, disk, disk_count, nic_count, spindle_use }| {
        format!("{memory},{vcpus},{disk},{disk_count},{nic_count},{spindle_use}")
    };
    if policy.bounds.is_empty() {
        return Err(Error::Unusable(format!("the text format cannot hold {owner}'s policy, which has no minmax")));
    }
    let bounds: Vec<_> = policy.bounds.iter().flat_map(|bounds| [spec(bounds.min), spec(bounds.max)]).collect();
    let templates: Vec<_> = policy.disk_templates.iter().map(ToString::to_string).collect();
    let (standard, bounds, templates) = (spec(policy.standard), bounds.join(";"), templates.join(","));
    Ok(format!("{owner}|{standard}|{bounds}|{templates}|{:?}|{:?}\n", policy.vcpu_ratio, policy.spindle_ratio))
}
