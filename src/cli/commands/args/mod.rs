//! The flags that several commands share.

mod files;
mod policy;
mod removal;
mod server;
mod shape;
mod target;

pub use files::{FileFlags, Loaded};
pub use policy::{PolicyFlags, meant_label};
pub use removal::removal;
pub use server::{Scope, ServerFlags, choose_cluster};
pub use shape::{ShapeFlags, named_amount, resources};
pub use target::{Subject, Target, unchecked_rules};
