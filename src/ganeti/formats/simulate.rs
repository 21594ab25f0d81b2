//! The empty clusters that `--simulate` describes.

use super::number::{parse_size, parse_with_unit};
use crate::ganeti::{
    inventory::{AllocPolicy, Group, Inventory, Node, Service},
    policy::InstancePolicy,
};

/// Every pair of a group's nodes is a candidate, so far more would never finish.
const MOST_NODES: usize = 10_000;

/// One group for each spec.
pub fn inventory(specs: &[String]) -> Result<Inventory, String> {
    let mut inventory = Inventory::default();
    for spec in specs {
        add_group(&mut inventory, spec).map_err(|cause| format!("{spec:?}: {cause}"))?;
    }
    Ok(inventory)
}

fn add_group(inventory: &mut Inventory, spec: &str) -> Result<(), String> {
    let fields: Vec<_> = spec.split(',').collect();
    let [policy, count, disk, memory, cores, ref rest @ ..] = fields[..] else {
        return Err("expected POLICY,NODES,DISK,MEMORY,CORES[,SPINDLES[,True|False]]".into());
    };
    let alloc_policy = match policy {
        "p" => AllocPolicy::Preferred,
        "a" => AllocPolicy::LastResort,
        "u" => AllocPolicy::Unallocable,
        name => name.parse()?,
    };
    let (spindles, has_exclusive_storage) = match *rest {
        [] => (1, false),
        [spindles] | [spindles, "False"] => (parse_size(spindles)?, false),
        [spindles, "True"] => (parse_size(spindles)?, true),
        _ => return Err("only True or False, for exclusive storage, may follow the spindles".into()),
    };
    let (count, disk, memory) = (parse_size(count)? as usize, parse_with_unit(disk)?, parse_with_unit(memory)?);
    if inventory.nodes.len() + count > MOST_NODES {
        return Err(format!("at most {MOST_NODES} nodes can be simulated"));
    }
    let number = inventory.groups.len() + 1;
    let model = Node {
        group: number - 1,
        service: Service::Online,
        total_memory: memory,
        free_memory: memory,
        total_disk: disk,
        free_disk: disk,
        cores: parse_size(cores)?,
        host_vcpus: 1,
        cpu_speed: 1.0,
        spindles,
        has_exclusive_storage,
        ..Node::default()
    };
    inventory.nodes.extend((1..=count).map(|index| Node {
        name: format!("node-{number:02}-{index:03}").into(),
        is_master: (number, index) == (1, 1),
        ..model.clone()
    }));
    inventory.groups.push(Group {
        name: format!("group-{number:02}").into(),
        uuid: format!("fake-uuid-{number:02}").into(),
        alloc_policy,
        tags: Vec::new(),
        networks: Vec::new(),
        policy: InstancePolicy::default(),
    });
    Ok(())
}
