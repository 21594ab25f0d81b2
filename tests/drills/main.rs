//! Long runs against a real control plane. `scripts/drills` gives each module an API server of its own.

mod cases;
mod clusters;
mod control_plane;
mod losses;
mod rate;
#[path = "../kubernetes/rig/mod.rs"]
pub mod rig;
#[path = "../support/mod.rs"]
pub mod support;
mod verdicts;

fn number(name: &str, default: u64) -> u64 {
    std::env::var(format!("PLIMSOLL_DRILL_{name}")).map_or(default, |text| text.parse().expect("a whole number"))
}
