use clap::Args;

use super::{
    Answer, Result,
    args::{Scope, ServerFlags, choose_cluster},
    terminal::{Output, Table, Tone},
};
use crate::{
    formats::notation,
    wire::{self, ClaimRequest, ClaimSelector, Seats, Selector, ServerState, Strategy, Text},
};

/// Claim one warm server, or seats on one
///
/// Exits with 0 if one is claimed, 1 if none is Ready, and 2 on an error.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll claim --cluster eu-1 -l fleet=arena
  plimsoll claim -l fleet=arena,tier=warm -l fleet=arena --ttl 60 -o json")]
pub struct Claim {
    /// The server's labels, as key=value, key!=value, key or !key; a repeat of the flag is a fallback
    #[arg(short = 'l', long, aliases = ["label", "match-labels"], )]
    selector: Vec<Selector>,
    /// Ready or Allocated; with both, each selector tries them in that order [default: Ready]
    #[arg(long, value_delimiter = ',')]
    state: Vec<ServerState>,
    /// Take this many seats, from a server that has them free
    #[arg(long, value_name = "COUNTER=N", value_delimiter = ',', value_parser = seats)]
    take: Vec<(String, u32)>,
    /// Something for the server's workload to show
    #[arg(long, value_name = "KEY=VALUE", value_parser = notation::pair)]
    metadata: Vec<(Text, Text)>,
    #[command(flatten)]
    scope: Scope,
    /// packed or distributed [default: packed]
    #[arg(long)]
    strategy: Option<Strategy>,
    /// Free the claim if a report after this long still says Ready [default: never]
    #[arg(long, alias = "ttl-seconds", value_name = "SECONDS")]
    ttl: Option<u32>,
    /// Running the command again with the same key returns the same server
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

fn seats(text: &str) -> std::result::Result<(String, u32), String> {
    let (counter, number) = notation::pair(text)?;
    Ok((counter.to_string(), number.parse().map_err(|_| format!("{number} is not a whole number of seats"))?))
}

/// Count a cluster's servers by state, and their seats
#[derive(Args)]
#[command(after_help = "Example:\n  plimsoll servers --cluster eu-1 -l fleet=arena")]
pub struct Servers {
    /// The servers' labels, as key=value, key!=value, key or !key
    #[arg(short = 'l', long, alias = "label")]
    selector: Option<String>,
    /// The cluster, if the server has several
    #[arg(short, long)]
    cluster: Option<wire::Name>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Servers {
    pub fn run(self) -> Result {
        let client = self.server.connect()?;
        let path = ["clusters", &choose_cluster(&client, self.cluster.as_ref())?, "servers"];
        let counts: wire::ServerCounts = client.query(&path, &[("selector", self.selector)])?;
        self.output.done(&counts, |page| {
            let mut table = Table::new(["state", ">servers"]);
            counts.states.iter().for_each(|(state, count)| table.row([state.as_str().into(), (*count).into()]));
            page.table(table);
            counts
                .counters
                .iter()
                .for_each(|(name, it)| page.line(format!("{name}: {} of {} taken", it.count, it.capacity)));
        })
    }
}

impl Claim {
    pub fn run(self) -> Result {
        let client = self.server.connect()?;
        let Scope { cluster, pool } = self.scope.or_only_pool(&client);
        let labels = if self.selector.is_empty() { vec![Selector::default()] } else { self.selector };
        let states = if self.state.is_empty() { vec![ServerState::Ready] } else { self.state };
        let selectors =
            itertools::iproduct!(labels, states).map(|(Selector { match_labels, match_expressions }, state)| {
                ClaimSelector { match_labels, match_expressions, state: Some(state) }
            });
        let metadata = self.metadata.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let request = ClaimRequest {
            take: Some(Seats(self.take.into_iter().collect())),
            metadata: Some(metadata),
            cluster,
            pool,
            strategy: self.strategy,
            ttl_seconds: self.ttl,
            selectors: Some(selectors.collect()),
        };
        let reply = client.create::<wire::Claim>(&["claims"], &request, self.idempotency_key.as_deref());
        let Some(claim) = self.output.unless_refused(reply)? else { return Ok(Answer::No) };
        self.output.done(&claim, |page| {
            page.verdict(Tone::Good, "CLAIMED", format!("{} as claim {}", claim.server, claim.id));
            let ports: Vec<_> = claim.ports.iter().map(|port| port.get("port").unwrap_or(port).to_string()).collect();
            let mut table = Table::new(["server", "cluster", "node", "address", "ports"]);
            let address = claim.address.as_deref().unwrap_or("-");
            table.row([&claim.server, &claim.cluster, &claim.node, address, &ports.join(", ")].map(Into::into));
            page.table(table);
        })
    }
}
