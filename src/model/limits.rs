//! Fixed bounds on input. `docs/operations.md` lists them for users.

pub const NAME_CHARS: usize = 253;
/// Kubernetes allows a 253-character prefix, a slash and 63 more in a label's key.
pub const TEXT_CHARS: usize = 1024;
pub const LABELS: usize = 512;
/// Entries in a list of taints, tolerations, expressions, ports or selectors.
pub const LIST_ENTRIES: usize = 512;
/// Entries in a list of nodes, workloads, queues or label values.
pub const LONG_LIST_ENTRIES: usize = 1_000_000;
pub const POD_PHASES: usize = 32;
/// Distinct resource names in one map, and in one cluster.
pub const RESOURCE_NAMES: usize = 128;
pub const GANG_SIZE: usize = 100_000;
pub const NODES_PER_CLUSTER: usize = 250_000;
pub const WORKLOADS_PER_CLUSTER: usize = 1_500_000;
/// Nodes times distinct resources: the ledger has an account for each pair.
pub const ACCOUNTS_PER_CLUSTER: usize = 4_000_000;
/// What a cluster's workloads weigh together. Equal ones share memory, but a snapshot spells each of them out.
pub const CLUSTER_WEIGHT: usize = 384 << 20;
/// What the copies that a request's `count`s ask for weigh together.
pub const REQUEST_WEIGHT: usize = 64 << 20;
/// Over all alternatives of one node affinity, since every node is tested against each.
pub const EXPRESSIONS: usize = 512;
/// Spread constraints, and terms of each kind of pod affinity, of one workload. Each has its peers counted.
pub const PEER_TERMS: usize = 16;
pub const ADDED_NODES: usize = 100_000;
pub const POOLS: usize = 1_000;
pub const CLUSTERS_PER_POOL: usize = 1_000;
/// Those that are configured. Only an admin adds to them, so no cluster can use them up.
pub const QUEUES_PER_POOL: usize = 100_000;
/// Those that hold work there.
pub const QUEUES_PER_CLUSTER: usize = 100_000;
/// Each is compared with all that are configured.
pub const NEW_QUEUES_PER_REQUEST: usize = 256;
pub const QUEUE_DEPTH: usize = 32;
pub const OVERCOMMIT_RATIO: i64 = 1_000;
/// A node with more of a device resource counts it in a smaller unit, and has it as a plain number.
pub const DEVICES_PER_NODE: usize = 256;
/// How many domains a policy may ask to lose together.
pub const FAILURES: u32 = 16;
pub const MOVES: usize = 100_000;
pub const WAITING_PER_QUEUE: u32 = 100_000;
/// What the requests that wait in a pool weigh together.
pub const WAITING_WEIGHT: usize = 256 << 20;
pub const WAIT_SECONDS: u32 = 300;
pub const COUNTERS: usize = 16;
pub const CLAIMS_PER_SERVER: usize = 1_024;
pub const METADATA_BYTES: usize = 4_096;
