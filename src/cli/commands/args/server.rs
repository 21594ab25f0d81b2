use std::{path::PathBuf, time::Duration};

use clap::Args;

use crate::{
    cli::commands::Result,
    client::Client,
    wire::{self, Name, name_a_few},
};

const DEFAULT_SERVER: &str = "http://127.0.0.1:8080";

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct ServerFlags {
    /// The service's address [env: PLIMSOLL_SERVER] [default: http://127.0.0.1:8080]
    #[arg(short, long, alias = "url", value_name = "URL")]
    server: Option<String>,
    /// An access token
    #[arg(long, env = "PLIMSOLL_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A PEM file of the certificate authorities to trust, in place of the system's
    #[arg(long, alias = "cacert", env = "PLIMSOLL_CLIENT_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// How long to wait for a reply
    #[arg(long, env = "PLIMSOLL_CLIENT_TIMEOUT", value_name = "SECONDS", default_value_t = 120)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl ServerFlags {
    /// Files override the variable, but contradict the flag; so clap must not merge the two.
    pub fn has_flag(&self) -> bool {
        self.server.is_some()
    }

    pub fn address(&self) -> Option<String> {
        self.server.clone().or_else(|| std::env::var("PLIMSOLL_SERVER").ok().filter(|server| !server.is_empty()))
    }

    pub fn connect(&self) -> Result<Client> {
        let (address, timeout) = (self.address(), Duration::from_secs(self.timeout.into()));
        let address = address.as_deref().unwrap_or(DEFAULT_SERVER);
        Ok(Client::new(address, self.token.as_deref(), self.ca_cert.as_deref(), timeout)?)
    }
}

/// The named cluster, or else the server's only one.
pub fn choose_cluster(client: &Client, named: Option<&Name>) -> Result<Name> {
    if let Some(name) = named {
        return Ok(name.clone());
    }
    let clusters: Vec<wire::Cluster> = client.list(&["clusters"])?;
    match clusters.as_slice() {
        [] => Err("the server has no clusters yet; send one with `plimsoll report`".into()),
        [only] => Ok(only.name.clone()),
        several => {
            let names: Vec<_> = several.iter().map(|cluster| &*cluster.name).collect();
            Err(format!("the server has several clusters ({}); pick one with --cluster", name_a_few(&names)).into())
        }
    }
}

// Where a placement or a claim may be made.
#[derive(Args)]
pub struct Scope {
    /// Only in this cluster
    #[arg(short, long)]
    pub cluster: Option<Name>,
    /// In any cluster of this pool [default: the only pool, or `default`]
    #[arg(long)]
    pub pool: Option<Name>,
}

impl Scope {
    pub fn or_only_pool(self, client: &Client) -> Self {
        if self.cluster.is_some() || self.pool.is_some() {
            return self;
        }
        // A token that may not list pools still gets the API's default.
        let pools: Vec<wire::Pool> = client.list(&["pools"]).unwrap_or_default();
        Self { cluster: None, pool: pools.first().filter(|_| pools.len() == 1).map(|pool| pool.name.clone()) }
    }
}
