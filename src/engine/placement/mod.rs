//! Owns the choice of a workload's own node: ranking, the search, gangs, and refusals. It reads the rules and calls
//! `failover` and the state, and must not know how a plan is repaired.

mod bounds;
mod explain;
mod gang;
mod place;
mod rank;
mod refusal;
mod stranding;

pub use gang::{place, place_in_emergency};
pub use place::{Member, place_at, resize};
pub use refusal::{Reason, Refusal};
