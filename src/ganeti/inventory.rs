//! A Ganeti cluster as its files describe it. Sizes are MiB; groups and nodes are known by their position.

use super::policy::InstancePolicy;
use crate::model::Name;

/// An enum that is read and written as one of a fixed list of words.
macro_rules! keywords {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
        pub enum $type { $(#[serde(rename = $word)] $variant),+ }

        impl std::fmt::Display for $type {
            fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.write_str(match self { $(Self::$variant => $word),+ })
            }
        }

        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("unknown {} {word:?}; expected one of {}", $what, [$($word),+].join(", "))),
                }
            }
        }
    };
}

keywords!(Template, "disk template" {
    Diskless = "diskless",
    File = "file",
    SharedFile = "sharedfile",
    Plain = "plain",
    Blockdev = "blockdev",
    Drbd = "drbd",
    Rbd = "rbd",
    Ext = "ext",
    Gluster = "gluster",
});

keywords!(
    /// The better comes first.
    AllocPolicy, "allocation policy" { Preferred = "preferred", LastResort = "last_resort", Unallocable = "unallocable" }
);

keywords!(Status, "instance status" {
    Running = "running",
    ErrorUp = "ERROR_up",
    NodeDown = "ERROR_nodedown",
    NodeOffline = "ERROR_nodeoffline",
    WrongNode = "ERROR_wrongnode",
    AdminDown = "ADMIN_down",
    AdminOffline = "ADMIN_offline",
    ErrorDown = "ERROR_down",
    UserDown = "USER_down",
});

impl Template {
    /// Whether its disks are charged to the node.
    pub fn is_local(self) -> bool {
        matches!(self, Self::Plain | Self::Drbd)
    }

    /// Whether any node can take it over without copying a disk.
    pub fn is_shared(self) -> bool {
        !self.is_local() && self != Self::File
    }

    pub fn node_count(self) -> usize {
        if self == Self::Drbd { 2 } else { 1 }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub groups: Vec<Group>,
    pub nodes: Vec<Node>,
    pub instances: Vec<(Instance, Home)>,
    pub tags: Vec<Name>,
    pub policy: InstancePolicy,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub name: Name,
    pub uuid: Name,
    pub alloc_policy: AllocPolicy,
    pub tags: Vec<Name>,
    pub networks: Vec<Name>,
    pub policy: InstancePolicy,
}

impl Group {
    pub fn is_allocable(&self) -> bool {
        self.alloc_policy != AllocPolicy::Unallocable
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.uuid == name
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Service {
    Online,
    /// Runs what it has and takes nothing new.
    Drained,
    #[default]
    Offline,
}

/// The default is an offline node of no size.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: Name,
    pub group: usize,
    pub service: Service,
    pub is_master: bool,
    pub total_memory: i64,
    pub host_memory: i64,
    pub free_memory: i64,
    pub total_disk: i64,
    pub free_disk: i64,
    pub cores: i64,
    pub host_vcpus: i64,
    pub cpu_speed: f64,
    pub spindles: i64,
    pub free_spindles: i64,
    pub has_exclusive_storage: bool,
    pub tags: Vec<Name>,
}

impl Node {
    pub fn is_online(&self) -> bool {
        self.service == Service::Online
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Home {
    pub primary: usize,
    pub secondary: Option<usize>,
}

impl Home {
    pub fn nodes(self) -> impl Iterator<Item = usize> {
        [self.primary].into_iter().chain(self.secondary)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Disk {
    pub size: i64,
    pub spindles: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub name: Name,
    pub memory: i64,
    /// What a node is charged, metadata included.
    pub disk: i64,
    pub vcpus: i64,
    pub disks: smallvec::SmallVec<[Disk; 1]>,
    pub spindle_use: i64,
    pub template: Template,
    pub status: Status,
    pub auto_balance: bool,
    /// Announced, but not created yet.
    pub is_forthcoming: bool,
    pub tags: Vec<Name>,
    pub networks: Vec<Name>,
}

impl Instance {
    /// A running, untagged instance with one disk.
    pub fn new(template: Template, memory: i64, disk: Disk, vcpus: i64) -> Self {
        Self {
            name: Name::default(),
            memory,
            disk: disk.size,
            vcpus,
            disks: [disk].into(),
            spindle_use: 1,
            template,
            status: Status::Running,
            auto_balance: true,
            is_forthcoming: false,
            tags: Vec::new(),
            networks: Vec::new(),
        }
    }

    pub fn is_running(&self) -> bool {
        let is_stopped =
            matches!(self.status, Status::AdminDown | Status::AdminOffline | Status::ErrorDown | Status::UserDown);
        !is_stopped && !self.is_forthcoming
    }

    /// Whether it may be started without being placed again.
    pub fn may_start(&self) -> bool {
        self.status != Status::AdminOffline
    }

    /// The memory that its secondary keeps free for it.
    pub fn standby_memory(&self) -> i64 {
        if self.may_start() && self.auto_balance && !self.is_forthcoming { self.memory } else { 0 }
    }

    /// The physical spindles of all its disks, if each is known.
    pub fn spindles(&self) -> Option<i64> {
        self.disks.iter().try_fold(0_i64, |sum, disk| sum.checked_add(disk.spindles?))
    }
}
