use clap::Args;

use super::{
    Answer, Result,
    args::{self, ServerFlags, choose_cluster},
    terminal::Output,
    what_if,
};
use crate::{
    formats::notation,
    wire::{EvacuationRequest, Name, Relocation, Text, WhatIfRequest},
};

/// Move the workloads off nodes, and cordon those nodes
///
/// Exits with 0 if all are moved, 1 if any would be stranded, and 2 on an error.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll evacuate n1 --cluster lon-1
  plimsoll evacuate -l rack=r1 --dry-run")]
pub struct Evacuate {
    /// The nodes to empty
    #[arg(value_name = "NODE", value_delimiter = ',', required_unless_present_any = ["label", "node"])]
    nodes: Vec<String>,
    /// The same as NODE
    #[arg(long, hide = true, aliases = ["nodes", "remove"], value_delimiter = ',')]
    node: Vec<String>,
    /// Empty the nodes that have all of these labels
    #[arg(short, long, aliases = ["selector", "remove-label"], value_name = "KEY=VALUE")]
    #[arg(value_delimiter = ',', value_parser = notation::pair)]
    label: Vec<(Text, Text)>,
    /// The cluster, if the server has several
    #[arg(short, long)]
    cluster: Option<Name>,
    /// Move what can be moved, even if some workloads are stranded
    #[arg(long)]
    partial: bool,
    /// Move workloads that have no failover promise too, where there is room
    #[arg(long)]
    move_unprotected: bool,
    /// Refuse unless the cluster is redundant afterwards
    #[arg(long)]
    require_redundant: bool,
    /// Refuse unless the pool is still at this revision
    #[arg(long, value_name = "REVISION")]
    if_revision: Option<u64>,
    /// Show the moves, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Running the command again with the same key returns the first answer
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Evacuate {
    pub fn run(self) -> Result {
        let remove = args::removal(&[self.nodes, self.node].concat(), &self.label)?;
        let client = self.server.connect()?;
        let cluster = choose_cluster(&client, self.cluster.as_ref())?;
        let (move_unprotected, require_redundant) = (Some(self.move_unprotected), Some(self.require_redundant));
        let (reply, success, failure) = if self.dry_run {
            let request = WhatIfRequest { remove: Some(remove), add: None, move_unprotected };
            (client.post(&["clusters", &cluster, "what-if"], &request), "WOULD FIT", "WOULD NOT FIT")
        } else {
            let (request, key) = (
                EvacuationRequest {
                    remove,
                    partial: Some(self.partial),
                    move_unprotected,
                    require_redundant,
                    if_revision: self.if_revision,
                },
                self.idempotency_key,
            );
            let reply = client.create(&["clusters", &cluster, "evacuations"], &request, key.as_deref());
            (reply, "EVACUATED", "PARTLY EVACUATED")
        };
        let Some(answer) = self.output.unless_refused::<Relocation>(reply)? else { return Ok(Answer::No) };
        self.output.show(&answer, |page| what_if::draw(page, &answer, success, failure))?;
        Ok((answer.fits && (answer.redundant_after || !self.require_redundant)).into())
    }
}
