use clap::Args;

use super::{
    Answer, Result,
    args::ServerFlags,
    terminal::{Output, Table},
};
use crate::wire::{Found, Match, Name};

/// Find nodes, workloads and owners in the whole fleet, exact matches first
///
/// Exits with 0 if there is a match, 1 if not, and 2 on an error.
#[derive(Args)]
#[command(after_help = "Example:\n  plimsoll find checkout")]
pub struct Find {
    /// A part of a name, in any letter case
    text: Name,
    /// The most to list, up to 1,000
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Find {
    pub fn run(self) -> Result {
        let query = [("text", Some(self.text.to_string())), ("limit", self.limit.map(|limit| limit.to_string()))];
        let found: Found = self.server.connect()?.query(&["search"], &query)?;
        self.output.done(&found, |page| {
            let mut table = Table::new(["name", "kind", "cluster", "node"]);
            for Match { name, kind, cluster, node, .. } in &found.items {
                table.row([name.into(), kind.as_str().into(), cluster.into(), node.as_deref().unwrap_or("-").into()]);
            }
            page.table(table);
            page.line(format!("{} of {} shown.", found.items.len(), found.count));
        })?;
        Ok(Answer::from(found.count > 0))
    }
}
