//! Owns the choice of a workload's own node: ranking, the search, gangs, and refusals. It reads the rules and calls
//! `failover` and the state, and must not know how a plan is repaired.

mod bounds;
mod evict;
mod explain;
mod fragments;
mod gang;
mod gather;
mod place;
mod rank;
mod refusal;
mod shift;
mod stranding;

pub use evict::{Rights, in_the_way_of, place_by_evicting};
pub use gang::{place, place_in_emergency};
pub use gather::room_to_gather;
pub use place::ask;
pub use place::{Member, place_at, resize};
pub use refusal::{Reason, Refusal};
pub use shift::{Care, Secondary, Shift, exposed, newly_exposed, shift, shift_all, try_shift};
