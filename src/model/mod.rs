//! What every layer talks about: nodes, workloads, policies and reports. Plain data, with no I/O or serde.

mod devices;
pub mod limits;
mod load;
mod map;
mod meter;
mod node;
mod outlook;
mod policy;
mod record;
mod report;
mod request;
mod rule;
mod scheduling;
mod selection;
mod server;
mod spelling;
mod weight;
mod workload;

pub use self::{devices::*, meter::*, outlook::*, request::*, scheduling::*, server::*, weight::*, workload::*};
pub use self::{load::*, map::*, node::*, policy::*, record::*, report::*, rule::*, selection::*, spelling::*};

pub type Name = smol_str::SmolStr;

/// Milliseconds since the Unix epoch.
pub type Time = i64;

/// A sender's `reportTime`, in microseconds since the Unix epoch.
pub type ReportTime = i64;

/// The pool, queue or group of whatever names none.
pub const DEFAULT: Name = Name::new_inline("default");

/// How long a reservation outlives reports that lack it, unless its request says otherwise.
pub const DEFAULT_TTL_SECONDS: u32 = 600;

/// The resource of which every workload takes one, on nodes that list it.
pub const PODS: &str = "pods";

/// The moment at which a time to live ends, where zero means never.
pub fn deadline(now: Time, ttl_seconds: u32) -> Option<Time> {
    (ttl_seconds > 0).then(|| now + Time::from(ttl_seconds) * 1000)
}
