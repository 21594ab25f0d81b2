//! Plimsoll places workloads so that each has a node to restart on, and the room there, if its node, rack or zone
//! is lost. [`run`] is the `plimsoll` program, and [`Allocator`] is its engine without the server.

mod cli;
mod client;
mod config;
mod embed;
mod engine;
mod extender;
mod formats;
mod ganeti;
mod http;
mod model;
mod pool;
mod quantity;
mod reporter;
mod service;
mod store;
mod telemetry;
mod verify;
mod wire;

pub use cli::run;
pub use embed::{Allocation, Allocator, ClaimRequest, Error, PlaceRequest, audit};
