//! Plimsoll places workloads so that each has a node to restart on, and the room there, if its node, rack or zone
//! is lost. [`run`] is the `plimsoll` program.

mod cli;
mod engine;
mod model;
mod pool;
mod quantity;
mod verify;
mod wire;

pub use cli::run;
