use std::{error::Error, io::Write};

use clap::Args;
use sha2::{Digest, Sha256};

use crate::{config::Role, wire::Name};

#[derive(Args)]
#[command(after_help = "The token goes to standard error, and its entry for the configuration file to standard output.

Examples:
  plimsoll token --name ops --role admin >> plimsoll.toml
  plimsoll token --name lon-1-agent --role executor --cluster lon-1 >> plimsoll.toml")]
pub struct TokenArgs {
    /// Who it is for. Logs show this name, and idempotency keys belong to it
    #[arg(long)]
    name: Name,
    /// What it may do. Repeat it for several roles
    #[arg(long = "role", required = true, value_delimiter = ',', value_name = "ROLE")]
    roles: Vec<Role>,
    /// Limit it to this cluster, in every role. Repeat it for several
    #[arg(long = "cluster", value_name = "NAME")]
    clusters: Vec<Name>,
    /// Limit it to this queue, in every role. Repeat it for several
    #[arg(long = "queue", value_name = "NAME")]
    queues: Vec<Name>,
    /// Limit an executor to this node: it sends partial reports of it, and reads its assignments
    #[arg(long = "node", value_name = "NAME")]
    nodes: Vec<Name>,
}

pub fn run(args: TokenArgs) -> Result<(), Box<dyn Error>> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| format!("cannot get random bytes: {error}"))?;
    let token = format!("plimsoll_{}", hex::encode(secret));
    let list = |names: &[Name]| (!names.is_empty()).then(|| names.iter().map(Name::to_string).collect::<Vec<_>>());
    let (name, sha256) = (args.name.to_string(), hex::encode(Sha256::digest(&token)));
    let entry = crate::config::Token {
        name,
        sha256,
        roles: args.roles,
        clusters: list(&args.clusters),
        queues: list(&args.queues),
        nodes: list(&args.nodes),
    };
    entry.check()?;

    // Names hold no control characters, so JSON's strings and lists are TOML's too.
    let roles: Vec<_> = entry.roles.iter().map(|role| role.name()).collect();
    let fields = [
        ("name", serde_json::json!(entry.name)),
        ("sha256", serde_json::json!(entry.sha256)),
        ("roles", serde_json::json!(roles)),
        ("clusters", serde_json::json!(entry.clusters)),
        ("queues", serde_json::json!(entry.queues)),
        ("nodes", serde_json::json!(entry.nodes)),
    ];
    let lines: String =
        fields.iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| format!("{key} = {value}\n")).collect();
    write!(std::io::stdout(), "\n[[tokens]]\n{lines}")?;
    Ok(writeln!(std::io::stderr(), "The token is shown only this once:\n{token}")?)
}
