use std::path::PathBuf;

use clap::Args;
use serde::Deserialize;

use super::{
    Answer, Result,
    args::{self, ServerFlags, choose_cluster, named_amount},
    terminal::{self, Output, Table, Tone, count},
};
use crate::{
    formats::Source,
    wire::{self, MoveRequest, MovesReply, MovesRequest, Name},
};

/// Move workloads to other nodes: all of them, or none
///
/// Exits with 0 if they are under way, 1 if they are refused, and 2 on an error.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll move vm-7 --to n3 --cluster lon-1
  plimsoll repair -o json | plimsoll move --file -")]
pub struct Move {
    #[arg(value_name = "WORKLOAD", required_unless_present = "file")]
    workloads: Vec<Name>,
    /// Where to [default: a node that the service chooses]
    #[arg(long, value_name = "NODE")]
    to: Option<Name>,
    /// Their size afterwards
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = named_amount)]
    resource: Vec<(Name, String)>,
    /// Take the moves from the JSON of repair, rebalance or consolidate; - is standard input
    #[arg(short, long, conflicts_with_all = ["workloads", "to", "resource"])]
    file: Option<PathBuf>,
    /// The cluster, if the server has several
    #[arg(short, long)]
    cluster: Option<Name>,
    /// Say whether they would be accepted, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Refuse unless the cluster is redundant afterwards
    #[arg(long)]
    require_redundant: bool,
    /// Refuse unless the pool is still at this revision
    #[arg(long, value_name = "REVISION")]
    if_revision: Option<u64>,
    /// Running the command again with the same key returns the first answer
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(Deserialize)]
struct Proposal {
    moves: Vec<MoveRequest>,
}

impl Move {
    pub fn run(self) -> Result {
        let resources = Some(args::resources(&self.resource)?).filter(|size| !size.0.is_empty());
        let named = |workload| MoveRequest {
            workload,
            to: self.to.clone(),
            resources: resources.clone(),
            ..Default::default()
        };
        let moves = match &self.file {
            None => self.workloads.iter().cloned().map(named).collect(),
            Some(path) => {
                let proposal = serde_json::from_str::<Proposal>(&Source::open(path, None)?.text);
                proposal
                    .map_err(|cause| format!("{} is not JSON with a list of `moves`: {cause}", path.display()))?
                    .moves
            }
        };
        if moves.is_empty() {
            terminal::note(&["there are no moves to make".into()]);
            return Ok(Answer::Yes);
        }
        let (dry_run, require_redundant) = (Some(self.dry_run), Some(self.require_redundant));
        let request = MovesRequest { moves: Some(moves), dry_run, require_redundant, if_revision: self.if_revision };
        let client = self.server.connect()?;
        let path = ["clusters", &choose_cluster(&client, self.cluster.as_ref())?, "moves"];
        let reply = client.create::<MovesReply>(&path, &request, self.idempotency_key.as_deref());
        let Some(reply) = self.output.unless_refused(reply)? else { return Ok(Answer::No) };
        terminal::warn(&reply.warnings);
        self.output.done(&reply, |page| {
            page.verdict(
                Tone::Good,
                if self.dry_run { "WOULD MOVE" } else { "MOVING" },
                count(reply.moves.len(), "workload"),
            );
            page.table(move_table(&reply.moves));
        })
    }
}

pub fn move_table(moves: &[wire::Move]) -> Table {
    let has_mirrors = moves.iter().any(|it| it.failover_node.is_some());
    let mut table = Table::new(["workload", "from", "to"].into_iter().chain(has_mirrors.then_some("secondary")));
    for it in moves {
        table.row([&it.workload, &it.from, &it.to].into_iter().chain(&it.failover_node).map(Into::into));
    }
    table
}
