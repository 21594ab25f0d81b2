//! Reads a request of the IAllocator protocol, version 2.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use smallvec::SmallVec;

use super::{
    Register, checked_name,
    json::{FirstWins, InOrder, explained},
    number::{live_figure, optional_size, size},
    without_byte_order_mark,
};
use crate::{
    ganeti::{
        Error,
        inventory::{AllocPolicy, Disk, Group, Home, Instance, Inventory, Node, Service, Status, Template},
        policy::InstancePolicy,
    },
    model::Name,
};

/// What Ganeti takes a KVM host to use itself, because the hypervisor's own figure drifts.
pub const KVM_HOST_MEMORY: i64 = 4096;
const MOST_DISKS: usize = 1024;

pub enum Request {
    Allocate(Order),
    MultiAllocate { orders: Vec<Order>, group: Option<Name> },
    Relocate { instance: Name, node_count: i64, from: Vec<Name> },
    AllocateSecondary { instance: Name },
    Evacuate { instances: Vec<Name>, mode: EvacuationMode },
    ChangeGroup { instances: Vec<Name>, groups: Vec<Name> },
}

/// An instance to create, and where it may go.
pub struct Order {
    pub instance: Instance,
    pub node_count: i64,
    pub group: Option<Name>,
    pub nodes: Option<Vec<Name>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EvacuationMode {
    PrimaryOnly,
    SecondaryOnly,
    All,
}

pub fn is_request(top_level: &Value) -> bool {
    top_level.get("nodegroups").is_some() && top_level.get("nodes").is_some_and(Value::is_object)
}

/// With a `kvm_host_memory` of zero, each node's own figure is trusted.
pub fn read(text: &str, kvm_host_memory: i64) -> Result<(Inventory, Request), Error> {
    let text = without_byte_order_mark(text);
    // Tracking the path slows the reader, so it is done only to explain a failure.
    let FirstWins::<Message>(message) = serde_json::from_str(text).or_else(|plain| {
        explained::<FirstWins<Message>, _>("", &mut serde_json::Deserializer::from_str(text))?;
        Err(Error::Unusable(plain.to_string()))
    })?;
    let request = request(&message.request)?;
    Ok((message.into_inventory(kvm_host_memory)?, request))
}

#[derive(Deserialize)]
struct Message {
    request: Value,
    nodegroups: InOrder<GroupEntry>,
    nodes: InOrder<NodeEntry>,
    instances: InOrder<InstanceEntry>,
    cluster_tags: Vec<Name>,
    enabled_hypervisors: Vec<Hypervisor>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum Hypervisor {
    Kvm,
    XenPvm,
    XenHvm,
    Chroot,
    Lxc,
    Fake,
}

#[derive(Deserialize)]
#[serde(expecting = "a node group")]
struct GroupEntry {
    name: Name,
    alloc_policy: AllocPolicy,
    networks: Vec<Name>,
    tags: Vec<Name>,
    ipolicy: InstancePolicy,
}

#[derive(Deserialize)]
#[serde(expecting = "a node")]
struct NodeEntry {
    group: Name,
    offline: bool,
    drained: bool,
    vm_capable: Option<bool>,
    tags: Option<Vec<Name>>,
    ndparams: NodeParameters,
    total_memory: Option<Value>,
    reserved_memory: Option<Value>,
    free_memory: Option<Value>,
    total_disk: Option<Value>,
    free_disk: Option<Value>,
    total_cpus: Option<Value>,
    reserved_cpus: Option<Value>,
    total_spindles: Option<Value>,
    free_spindles: Option<Value>,
}

#[derive(Deserialize)]
#[serde(expecting = "node parameters")]
struct NodeParameters {
    exclusive_storage: bool,
    spindle_count: Option<Value>,
}

#[derive(Deserialize)]
#[serde(expecting = "an instance")]
struct InstanceEntry {
    #[serde(deserialize_with = "size")]
    memory: i64,
    #[serde(deserialize_with = "size")]
    vcpus: i64,
    #[serde(deserialize_with = "size")]
    disk_space_total: i64,
    #[serde(deserialize_with = "size")]
    spindle_use: i64,
    disks: Vec<DiskEntry>,
    disk_template: Template,
    tags: Vec<Name>,
    nics: Vec<Nic>,
    nodes: Option<Vec<Name>>,
    admin_state: Option<AdminState>,
    forthcoming: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "a disk")]
struct DiskEntry {
    #[serde(deserialize_with = "size")]
    size: i64,
    #[serde(default, deserialize_with = "optional_size")]
    spindles: Option<i64>,
}

#[derive(Deserialize)]
#[serde(expecting = "a NIC")]
struct Nic {
    network: Option<Name>,
    #[serde(rename = "mode")]
    _mode: Option<NicMode>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum NicMode {
    Bridged,
    Routed,
    OpenVSwitch,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum AdminState {
    Up,
    Down,
    Offline,
}

impl Message {
    fn into_inventory(self, kvm_host_memory: i64) -> Result<Inventory, Error> {
        let is_kvm = self.enabled_hypervisors.first() == Some(&Hypervisor::Kvm);
        let host_memory = (is_kvm && kvm_host_memory > 0).then_some(kvm_host_memory);
        let (mut groups, mut nodes, mut instances) =
            (Register::of("group"), Register::of("node"), Register::of("instance"));
        let mut inventory = Inventory { tags: self.cluster_tags, ..Inventory::default() };
        for (uuid, GroupEntry { name, alloc_policy, networks, tags, ipolicy }) in self.nodegroups.0 {
            let uuid = groups.enter(&uuid).map_err(|cause| Error::key("nodegroups", cause))?;
            let name = checked_name(&name).map_err(|cause| Error::key(format!("nodegroups.{uuid}.name"), cause))?;
            inventory.groups.push(Group { name, uuid, alloc_policy, tags, networks, policy: ipolicy });
        }
        for (name, entry) in self.nodes.0 {
            let name = nodes.enter(&name).map_err(|cause| Error::key("nodes", cause))?;
            inventory.nodes.push(entry.into_node(&name, &groups, host_memory)?);
        }
        for (name, entry) in self.instances.0 {
            let name = instances.enter(&name).map_err(|cause| Error::key("instances", cause))?;
            let at = |key: &str, cause| Error::key(format!("instances.{name}.{key}"), cause);
            let home = entry.home(&nodes).map_err(|cause| at("nodes", cause))?;
            inventory.instances.push((entry.into_instance(name.clone()).map_err(|cause| at("disks", cause))?, home));
        }
        Ok(inventory)
    }
}

impl NodeEntry {
    fn into_node(self, name: &Name, groups: &Register, host_memory: Option<i64>) -> Result<Node, Error> {
        let at = |key: &str, cause| Error::key(format!("nodes.{name}.{key}"), cause);
        let size = |key, value: &Option<Value>| live_figure(value.as_ref(), false).map_err(|cause| at(key, cause));
        let balance = |key, value: &Option<Value>| live_figure(value.as_ref(), true).map_err(|cause| at(key, cause));
        let bare = Node {
            name: name.clone(),
            group: groups.find(&self.group).map_err(|cause| at("group", cause))?,
            has_exclusive_storage: self.ndparams.exclusive_storage,
            tags: self.tags.unwrap_or_default(),
            cpu_speed: 1.0,
            ..Node::default()
        };
        if self.offline || self.vm_capable == Some(false) {
            return Ok(bare);
        }
        Ok(Node {
            service: if self.drained { Service::Drained } else { Service::Online },
            total_memory: size("total_memory", &self.total_memory)?,
            host_memory: host_memory.unwrap_or(size("reserved_memory", &self.reserved_memory)?),
            free_memory: balance("free_memory", &self.free_memory)?,
            total_disk: size("total_disk", &self.total_disk)?,
            free_disk: balance("free_disk", &self.free_disk)?,
            cores: size("total_cpus", &self.total_cpus)?,
            host_vcpus: size("reserved_cpus", &self.reserved_cpus)?,
            spindles: match bare.has_exclusive_storage {
                true => size("total_spindles", &self.total_spindles)?,
                false => size("ndparams.spindle_count", &self.ndparams.spindle_count)?,
            },
            free_spindles: balance("free_spindles", &self.free_spindles)?,
            ..bare
        })
    }
}

impl InstanceEntry {
    fn home(&self, nodes: &Register) -> Result<Home, String> {
        match self.nodes.as_deref() {
            Some([primary, others @ ..]) => nodes.home(primary, others.first().map(Name::as_str)),
            _ => Err("an instance needs a primary node".into()),
        }
    }

    fn into_instance(self, name: Name) -> Result<Instance, String> {
        let disks: SmallVec<_> =
            self.disks.iter().map(|disk| Disk { size: disk.size, spindles: disk.spindles }).collect();
        if disks.len() > MOST_DISKS {
            return Err(format!("more than {MOST_DISKS} disks"));
        }
        Ok(Instance {
            name,
            memory: self.memory,
            disk: self.disk_space_total,
            vcpus: self.vcpus,
            disks,
            spindle_use: self.spindle_use,
            template: self.disk_template,
            status: match self.admin_state {
                None | Some(AdminState::Up) => Status::Running,
                Some(AdminState::Down) => Status::AdminDown,
                Some(AdminState::Offline) => Status::AdminOffline,
            },
            auto_balance: true,
            is_forthcoming: self.forthcoming.unwrap_or(false),
            tags: self.tags,
            networks: self.nics.into_iter().filter_map(|nic| nic.network).collect(),
        })
    }
}

/// An object of the request, and the path that leads to it.
struct Fields<'a>(&'a str, &'a Value);

impl Fields<'_> {
    /// A key that is absent reads as `null`, which only an `Option` accepts.
    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T, Error> {
        let path = format!("{}.{key}", self.0);
        match self.1.as_object().ok_or_else(|| Error::key(self.0, "expected an object"))?.get(key) {
            Some(value) => explained(&path, value),
            None => T::deserialize(Value::Null).map_err(|_| Error::key(path, "missing")),
        }
    }

    fn order(&self) -> Result<Order, Error> {
        let at = |key: &str, cause| Error::key(format!("{}.{key}", self.0), cause);
        let name = checked_name(&self.get::<Name>("name")?).map_err(|cause| at("name", cause))?;
        let entry: InstanceEntry = explained(self.0, self.1)?;
        Ok(Order {
            instance: entry.into_instance(name).map_err(|cause| at("disks", cause))?,
            node_count: self.get("required_nodes")?,
            group: self.get("group_name")?,
            nodes: self.get("restrict-to-nodes")?,
        })
    }
}

fn request(body: &Value) -> Result<Request, Error> {
    let fields = Fields("request", body);
    Ok(match fields.get::<Name>("type")?.as_str() {
        "allocate" => Request::Allocate(fields.order()?),
        "multi-allocate" => {
            let bodies: Vec<Value> = fields.get("instances")?;
            let order = |(index, body)| Fields(&format!("request.instances[{index}]"), body).order();
            let orders = bodies.iter().enumerate().map(order).collect::<Result<_, _>>()?;
            Request::MultiAllocate { orders, group: fields.get("group_name")? }
        }
        "relocate" => Request::Relocate {
            instance: fields.get("name")?,
            node_count: fields.get("required_nodes")?,
            from: fields.get("relocate_from")?,
        },
        "allocate-secondary" => Request::AllocateSecondary { instance: fields.get("name")? },
        "node-evacuate" => Request::Evacuate { instances: fields.get("instances")?, mode: fields.get("evac_mode")? },
        "change-group" => {
            Request::ChangeGroup { instances: fields.get("instances")?, groups: fields.get("target_groups")? }
        }
        other => {
            let known = "allocate, multi-allocate, relocate, allocate-secondary, node-evacuate or change-group";
            return Err(Error::key("request.type", format!("unknown type {other:?}; expected {known}")));
        }
    })
}
