//! `plimsoll verify`: replays a store without a server, and checks it with the independent verifier.

use std::{error::Error, io::Write};

use clap::Args;
use secrecy::ExposeSecret;

use super::serve::{NO_STORE, StoreArgs};
use crate::{
    model::Name,
    service::load_pool,
    store::{Access, Store, StoreError},
    verify,
};

const MOST_SHOWN: usize = 20;

#[derive(Args)]
#[command(
    after_help = "It changes nothing, and can run beside a server. It exits with 0 if the store is sound, 1 if it is \
damaged or claims cover that does not hold, and 2 if it cannot be opened.

Example:
  plimsoll verify --database-url sqlite://backup/plimsoll.db"
)]
pub struct VerifyArgs {
    #[command(flatten)]
    store: StoreArgs,
}

/// Returns whether the store is sound.
pub fn run(args: VerifyArgs) -> Result<bool, Box<dyn Error>> {
    let (config, url) = args.store.load()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let (store, description) =
            Store::open(url.ok_or(NO_STORE)?.expose_secret(), Access::Inspect, config.database_connections).await?;
        let (mut out, mut faults) = (std::io::stdout(), 0);
        for name in store.pools().await? {
            let (lines, found) = match audit_pool(&store, &name).await {
                Err(StoreError::Corrupt(fault)) => (vec![format!("pool {name}: FAULT: {fault}")], 1),
                Err(newer @ StoreError::Newer(_)) => (vec![format!("pool {name}: FAULT: {newer}")], 1),
                result => result?,
            };
            lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
            faults += found;
        }
        store.close().await;
        match faults {
            0 => writeln!(out, "{description} is sound")?,
            _ => writeln!(out, "{description} is not sound; faults: {faults}")?,
        }
        Ok(faults == 0)
    })
}

/// What to print, and the number of faults.
async fn audit_pool(store: &Store, name: &Name) -> Result<(Vec<String>, usize), StoreError> {
    let mut pool = load_pool(store, name).await?;
    let revision = pool.revision();
    // What was stored without devices gets them here as it will in a server.
    pool.hand_out_devices(0).map_err(|error| StoreError::Corrupt(error.to_string()))?;
    let (mut lines, mut faults) = (vec![format!("pool {name}: revision {revision}")], 0);
    for cluster in pool.clusters() {
        let (engine, mut findings) = (cluster.engine(), verify::audit(&pool.snapshot_of(cluster)));
        if store.pool_of(cluster.name()).await?.as_ref() != Some(name) {
            findings.broken_promises.push("the table of clusters does not put it in this pool".into());
        }
        let (nodes, workloads, uncovered) = (engine.node_count(), engine.workload_count(), engine.uncovered_count());
        lines
            .push(format!("  cluster {}: {nodes} nodes, {workloads} workloads, {uncovered} uncovered", cluster.name()));
        let escape = |text: &String| {
            text.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect::<String>()
        };
        for (kind, found) in [("FAULT", &findings.broken_promises), ("as reported", &findings.overloads)] {
            lines.extend(found.iter().take(MOST_SHOWN).map(|text| format!("    {kind}: {}", escape(text))));
        }
        faults += findings.broken_promises.len();
    }
    Ok((lines, faults))
}
