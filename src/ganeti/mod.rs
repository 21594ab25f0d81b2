//! Stand-ins for Ganeti's `hail` and `hspace`, and a reader of Ganeti's files for the other commands.
//!
//! The `formats` give an `inventory`, which a `site` accounts for as Ganeti does, because Ganeti's `ranking` and
//! its names for a misfit are defined on those figures. `choose` offers the candidates, best first, to the `guard`,
//! which has the engine decide whether the loss of any node can still be survived.

mod choose;
mod command;
mod console;
mod error;
mod failure;
mod formats;
mod guard;
mod hail;
mod host;
mod hspace;
mod inventory;
mod policy;
mod ranking;
mod report;
mod site;
mod tags;
mod translate;

pub use command::{Arguments, run_if_named};
pub use error::Error;
use formats::{allocator, dump};
use site::Site;

use crate::wire::UsageReport;

/// Whether this is the text format of `hscan` and `hspace -S`, well formed or not.
pub fn is_text_dump(text: &str) -> bool {
    dump::is_dump(text)
}

/// Whether this is what Ganeti hands to an instance allocator, well formed or not.
pub fn is_allocator_request(top_level: &serde_json::Value) -> bool {
    allocator::is_request(top_level)
}

/// The cluster in a text dump or an IAllocator request, under our full promise, with warnings about it.
pub fn to_usage_report(text: &str) -> Result<(UsageReport, Vec<String>), Error> {
    let inventory = match is_text_dump(text) {
        true => dump::read(text)?,
        false => allocator::read(text, allocator::KVM_HOST_MEMORY)?.0,
    };
    Ok(report::usage_report(&Site::new(inventory)))
}

/// Whether it starts with a node group's line, which no table's heading is like.
pub fn is_surely_text_dump(text: &str) -> bool {
    let policy = text.lines().next().and_then(|first| first.split('|').nth(2));
    is_text_dump(text) && matches!(policy, Some("preferred" | "last_resort" | "unallocable"))
}
