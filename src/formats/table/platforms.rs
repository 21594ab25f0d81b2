//! What each platform's export holds: how to know it, which columns to read, and what it leaves to be assumed.
//!
//! A column is named by the keys of its header, with spaces between alternatives.

use super::{
    columns::{Role, Subject},
    states::{self, Condition::*, Vocabulary},
};
use crate::{formats::amount::Unit, model::Name};

pub struct Platform {
    pub name: &'static str,
    /// How many vCPUs a host runs for each of its own, unless flags say otherwise.
    pub cpu_ratio: i64,
    /// What the export counts a host's CPUs in, if its workloads are virtual machines.
    pub host_cpu: Option<&'static str>,
    /// The export does not name its cluster, and covers no more than one.
    pub is_one_cluster: bool,
    pub assumptions: &'static [&'static str],
    pub layouts: &'static [Layout],
}

/// One kind of row of one of a platform's tables.
pub struct Layout {
    pub subject: Subject,
    /// A table that has all of these columns is this one.
    pub marks: &'static [&'static str],
    /// Those without which it is of no use, and how to export them.
    pub needs: (&'static [&'static str], &'static str),
    /// Whether a row is of this kind, from the keys of its cells in the columns `selects_by`.
    pub selects: fn(&[String]) -> bool,
    pub selects_by: &'static str,
    pub columns: &'static [(&'static str, Role, Option<Unit>)],
}

const EVERY_ROW: Layout =
    Layout { subject: Subject::Nodes, marks: &[], needs: (&[], ""), selects: |_| true, selects_by: "", columns: &[] };
const CPU: Name = Name::new_static("cpu");
const MEMORY: Name = Name::new_static("memory");
const MIB: Option<Unit> = Some(Unit::MIB);

pub const ALL: [&Platform; 4] = [&VSPHERE, &PROXMOX, &OPENSTACK, &KUBE_CAPACITY];

/// The other tabs of an export repeat these hosts and guests, once for each disk or adapter.
pub const RVTOOLS_SHEETS: &str = "vhost vinfo tabvhost tabvinfo";

/// RVTools. Some versions write their internal names, such as `vInfoVMName`, as headers.
static VSPHERE: Platform = Platform {
    name: "vSphere",
    cpu_ratio: 4,
    host_cpu: Some("core"),
    is_one_cluster: false,
    assumptions: &[
        "Every running guest must restart, whatever its HA settings, and any host of its cluster reaches its disks.",
        "Of DRS rules, only those that keep guests apart are checked.",
    ],
    layouts: &[
        Layout {
            marks: &["host vhostname", "#memory vhostmemorysize", "#cores vhostnumcpucores"],
            columns: &[
                ("host vhostname", Role::Name, None),
                ("cluster vhostcluster", Role::Cluster, None),
                ("datacenter vhostdatacenter", Role::Scope, None),
                ("visdkserver vhostvisdkserver", Role::Scope, None),
                ("inmaintenancemode vhostinmaintenancemode", Role::State(states::CLOSED_IF_SO), None),
                ("inquarantinemode vhostinquarantinemode", Role::State(states::CLOSED_IF_SO), None),
                // Grey is a host whose state vCenter does not know.
                (
                    "configstatus vhostconfigstatus",
                    Role::State(Vocabulary(&[(Closed, "gray"), (InService, "*")])),
                    None,
                ),
                ("vsanfaultdomainname vhostvsanfaultdomainname", Role::Label(Name::new_static("fault-domain")), None),
                ("#cores vhostnumcpucores", Role::Resource(CPU), None),
                ("htactive vhosthtactive", Role::HasTwoThreads, None),
                ("#memory vhostmemorysize", Role::Resource(MEMORY), MIB),
                ("#vcpus vhostvcpus", Role::UsedUnlessListed(CPU), None),
                ("vram vhostvram", Role::UsedUnlessListed(MEMORY), MIB),
            ],
            ..EVERY_ROW
        },
        Layout {
            subject: Subject::Workloads,
            marks: &[
                "vm vinfovmname",
                "powerstate vinfopowerstate",
                "cpus vinfocpus",
                "memory vinfomemory",
                // A table that someone typed may have the others, with memory in another unit.
                "template vinfotemplate configstatus gueststate vmid vmuuid visdkserver provisionedmib provisionedmb",
            ],
            needs: (&["host vinfohost"], "export the vInfo tab with all of its columns"),
            columns: &[
                ("vm vinfovmname", Role::Name, None),
                ("vmid vinfoobjectid", Role::Id, None),
                ("host vinfohost", Role::Node, None),
                ("cluster vinfocluster", Role::Cluster, None),
                ("datacenter vinfodatacenter", Role::Scope, None),
                ("visdkserver vinfovisdkserver", Role::Scope, None),
                (
                    "powerstate vinfopowerstate",
                    Role::State(Vocabulary(&[(InService, "poweredon"), (Stopped, "poweredoff suspended")])),
                    None,
                ),
                ("connectionstate", Role::State(Vocabulary(&[(Down, "disconnected"), (InService, "*")])), None),
                ("template vinfotemplate", Role::State(states::TEMPLATE_IF_SO), None),
                ("cpus vinfocpus", Role::Resource(CPU), None),
                ("memory vinfomemory", Role::Resource(MEMORY), MIB),
                ("clusterrules", Role::RuleKinds, None),
                ("clusterrulenames", Role::RuleNames, None),
            ],
            ..EVERY_ROW
        },
    ],
};

const PROXMOX_MARKS: &[&str] = &["type", "node", "status", "maxmem maxcpu"];
const PROXMOX_NEEDS: (&[&str], &str) = (&["maxmem", "maxcpu"], "keep all that `pvesh get /cluster/resources` gives");

/// `/cluster/resources`, in which `cpu` and `mem` are measured use.
static PROXMOX: Platform = Platform {
    name: "Proxmox VE",
    cpu_ratio: 4,
    host_cpu: Some("thread"),
    is_one_cluster: true,
    assumptions: &[
        "Every running guest must restart, whether or not HA manages it, and any node reaches its disks.",
        "HA rules and quorum are not in the export, and are not checked.",
    ],
    layouts: &[
        Layout {
            subject: Subject::Nodes,
            marks: PROXMOX_MARKS,
            needs: PROXMOX_NEEDS,
            selects_by: "type",
            selects: |cells| cells[0] == "node",
            columns: &[
                ("node", Role::Name, None),
                ("status", Role::State(Vocabulary(&[(InService, "online"), (Down, "offline unknown")])), None),
                (
                    "hastate",
                    Role::State(Vocabulary(&[
                        (InService, "online"),
                        (Closed, "maintenance unknown"),
                        (Down, "fence gone"),
                    ])),
                    None,
                ),
                ("maxcpu", Role::Resource(CPU), None),
                ("maxmem", Role::Resource(MEMORY), None),
            ],
        },
        Layout {
            subject: Subject::Workloads,
            marks: PROXMOX_MARKS,
            needs: PROXMOX_NEEDS,
            selects_by: "type vmid",
            selects: |cells| ["qemu", "lxc", "openvz"].contains(&cells[0].as_str()) || !cells[1].is_empty(),
            columns: &[
                ("name", Role::Name, None),
                ("id", Role::Id, None),
                ("node", Role::Node, None),
                ("status", Role::State(Vocabulary(&[(Stopped, "stopped"), (InService, "*")])), None),
                ("template", Role::State(states::TEMPLATE_IF_SO), None),
                ("maxcpu", Role::Resource(CPU), None),
                ("maxmem", Role::Resource(MEMORY), None),
            ],
        },
    ],
};

/// The `openstack` client's lists of hypervisors, servers and flavors.
static OPENSTACK: Platform = Platform {
    name: "OpenStack",
    cpu_ratio: 1,
    host_cpu: Some("thread"),
    is_one_cluster: true,
    assumptions: &[
        "The lists lack Nova's allocation ratios; its defaults are --overcommit cpu=4,memory=1.",
        "Every server that Nova holds room for must be evacuated, stopped ones too.",
        "Aggregates, server groups and disabled compute services are not in the lists, and are not checked.",
    ],
    layouts: &[
        Layout {
            marks: &["hypervisorhostname", "hypervisortype hostip vcpusused memorymbused"],
            needs: (
                &["vcpus", "memorymb"],
                "export it with `openstack --os-compute-api-version 2.87 hypervisor list --long`",
            ),
            columns: &[
                ("hypervisorhostname", Role::Name, None),
                ("vcpus", Role::Resource(CPU), None),
                ("memorymb", Role::Resource(MEMORY), MIB),
                ("vcpusused", Role::Used(CPU), None),
                ("memorymbused", Role::Used(MEMORY), MIB),
            ],
            ..EVERY_ROW
        },
        Layout {
            subject: Subject::Flavors,
            marks: &["name", "ram", "vcpus", "ispublic"],
            columns: &[
                ("name", Role::Name, None),
                ("vcpus", Role::Resource(CPU), None),
                ("ram", Role::Resource(MEMORY), MIB),
            ],
            ..EVERY_ROW
        },
        Layout {
            subject: Subject::Workloads,
            marks: &["id", "name", "status", "flavor flavorname taskstate networks"],
            needs: (&["host"], "export it as an admin, with `openstack server list --all-projects --long`"),
            columns: &[
                ("name", Role::Name, None),
                ("id", Role::Id, None),
                ("host", Role::Node, None),
                ("availabilityzone", Role::Cluster, None),
                ("status", Role::State(Vocabulary(&[(Stopped, "shelvedoffloaded deleted"), (InService, "*")])), None),
                ("flavor flavorname", Role::Flavor, None),
                ("vcpus vcpu cpus cpu flavorvcpus", Role::Resource(CPU), None),
                ("ram memory rammb memorymb rammib memorymib flavorram", Role::Resource(MEMORY), MIB),
                ("ramgb memorygb ramgib memorygib", Role::Resource(MEMORY), None),
            ],
            // A server that could not be scheduled is on no host.
            selects_by: "status host",
            selects: |cells| !(cells[0] == "error" && ["", "none"].contains(&cells[1].as_str())),
        },
    ],
};

const KUBE_CAPACITY_MARKS: &[&str] = &["node", "cpucapacitymilli", "memorycapacitymi"];
const KUBE_CAPACITY_ADVICE: &str = "export all namespaces with their requests: `kube-capacity --pods -o csv`";

/// A `*`, whose key is empty, stands for all of a row's nodes, pods or containers.
static KUBE_CAPACITY: Platform = Platform {
    name: "kube-capacity",
    cpu_ratio: 1,
    host_cpu: None,
    is_one_cluster: true,
    assumptions: &[
        "Every pod must move, those of DaemonSets too, and any node takes it. For cordons, taints, affinity \
                    and volumes, check a kubectl dump.",
    ],
    layouts: &[
        Layout {
            subject: Subject::Nodes,
            marks: KUBE_CAPACITY_MARKS,
            needs: (&["cpurequests", "memoryrequests"], KUBE_CAPACITY_ADVICE),
            selects_by: "node pod",
            selects: |cells| !cells[0].is_empty() && cells[1].is_empty(),
            columns: &[
                ("node", Role::Name, None),
                ("cpucapacitymilli", Role::Resource(CPU), Some(Unit::MILLI)),
                ("memorycapacitymi", Role::Resource(MEMORY), MIB),
                ("cpurequests", Role::Used(CPU), Some(Unit::MILLI)),
                ("memoryrequests", Role::Used(MEMORY), MIB),
            ],
        },
        Layout {
            subject: Subject::Workloads,
            marks: &["node", "cpucapacitymilli", "memorycapacitymi", "pod"],
            needs: (&["namespace"], KUBE_CAPACITY_ADVICE),
            selects_by: "pod container",
            selects: |cells| !cells[0].is_empty() && cells[1].is_empty(),
            columns: &[
                ("pod", Role::Name, None),
                ("namespace", Role::Namespace, None),
                ("node", Role::Node, None),
                ("cpurequests", Role::Resource(CPU), Some(Unit::MILLI)),
                ("memoryrequests", Role::Resource(MEMORY), MIB),
            ],
        },
    ],
};
