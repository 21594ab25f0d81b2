//! Stand-ins for Ganeti's `hail` and `hspace`, and a reader of Ganeti's files for the other commands.

mod error;
mod failure;
mod formats;
mod host;
mod inventory;
mod policy;
mod report;
mod site;
mod tags;
mod translate;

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
