use clap::Args;

use super::{
    Answer, Result,
    args::{Scope, ServerFlags},
    terminal::{Output, Table, Tone},
};
use crate::{
    formats::notation,
    wire::{self, ClaimRequest, Expression, Operator, Selector, Strategy},
};

/// Claim one warm server that is Ready
///
/// Exits with 0 if one is claimed, 1 if none is Ready, and 2 on an error.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll claim --cluster eu-1 -l fleet=arena
  plimsoll claim -l fleet=arena,tier=warm -l fleet=arena --ttl 60 -o json")]
pub struct Claim {
    /// The server's labels, as key=value, key!=value, key or !key; a repeat of the flag is a fallback
    #[arg(short = 'l', long, aliases = ["label", "match-labels"], value_parser = selector)]
    selector: Vec<Selector>,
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

fn selector(text: &str) -> std::result::Result<Selector, String> {
    let expressions = notation::list(text, |term| {
        let (key, operator, value) = match (term.split_once("!="), term.split_once('='), term.strip_prefix('!')) {
            (Some((key, value)), ..) => (key, Operator::NotIn, Some(value)),
            (_, Some((key, value)), _) => (key, Operator::In, Some(value.trim_start_matches('='))),
            (.., Some(key)) => (key, Operator::DoesNotExist, None),
            _ if term.contains(['(', ' ']) => return Err("write key=value, key!=value, key or !key".into()),
            _ => (term, Operator::Exists, None),
        };
        let values = value.map(|value| value.trim().parse().map(|value| vec![value])).transpose()?;
        Ok(Expression { key: key.trim().parse()?, operator, values })
    })?;
    Ok(Selector { match_labels: None, match_expressions: Some(expressions) })
}

impl Claim {
    pub fn run(self) -> Result {
        let client = self.server.connect()?;
        let Scope { cluster, pool } = self.scope.or_only_pool(&client);
        let request = ClaimRequest {
            cluster,
            pool,
            strategy: self.strategy,
            ttl_seconds: self.ttl,
            selectors: Some(self.selector),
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
