use axum::{Extension, http::StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Caller;
use crate::{
    http::{
        State,
        error::{Reply, ok},
        extract::{PageParams, Paging, Params, PathName, PathNames},
    },
    model::{Name, Time},
    pool::{Error, Pool},
    wire::{NodeLedger, Page, WithRevision},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Search {
    /// Keeps the names that contain this, in any letter case.
    search: Option<String>,
}

impl Search {
    pub(super) fn matcher(self) -> impl Fn(&str) -> bool {
        let part = self.search.map(|part| part.to_lowercase());
        move |name| part.as_ref().is_none_or(|part| name.to_lowercase().contains(part))
    }
}

/// List a cluster's nodes with their ledgers
#[utoipa::path(get, path = "/v1/clusters/{cluster}/nodes", tag = "nodes", security(("token" = ["viewer"])),
    params(("cluster" = String, Path), PageParams, Search), responses((status = 200, description = "In name order", body = Page<NodeLedger>)))]
pub async fn list_nodes(
    app: State,
    Extension(caller): Caller,
    PathName(cluster): PathName,
    paging: Paging,
    Params(search): Params<Search>,
) -> Reply {
    let matches = search.matcher();
    let reading = app.service.read_cluster(cluster, move |_, cluster, _| {
        let nodes = cluster.engine().nodes_after(paging.after()).filter(|node| matches(&node.name));
        Ok(paging.page(nodes.filter_map(|node| NodeLedger::of(cluster, &node.name, &caller.sight).ok()), |ledger| {
            &ledger.name
        }))
    });
    let page = reading.await?;
    app.large(StatusCode::OK, || page).await
}

/// Show a node's ledger
#[utoipa::path(get, path = "/v1/clusters/{cluster}/nodes/{node}", tag = "nodes", security(("token" = ["viewer"])),
    params(("cluster" = String, Path), ("node" = String, Path)), responses((status = 200, description = "The ledger", body = NodeLedger)))]
pub async fn get_node(app: State, Extension(caller): Caller, PathNames(cluster, node): PathNames) -> Reply {
    ok(&app.service.read_cluster(cluster, move |_, cluster, _| NodeLedger::of(cluster, &node, &caller.sight)).await?)
}

/// Forget a node's workloads and keep its baseline
///
/// The next report is the truth again.
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/nodes/{node}/workloads", tag = "nodes", security(("token" = ["admin"])),
    params(("cluster" = String, Path), ("node" = String, Path)), responses((status = 200, description = "The ledger", body = WithRevision<NodeLedger>)))]
pub async fn clear_node(app: State, caller: Caller, names: PathNames) -> Reply {
    change(app, caller, names, Pool::clear_node).await
}

/// Cordon a node, whatever its reports say
#[utoipa::path(put, path = "/v1/clusters/{cluster}/nodes/{node}/cordon", tag = "nodes", security(("token" = ["admin"])),
    params(("cluster" = String, Path), ("node" = String, Path)), responses((status = 200, description = "The ledger", body = WithRevision<NodeLedger>)))]
pub async fn cordon(app: State, caller: Caller, names: PathNames) -> Reply {
    change(app, caller, names, Pool::cordon).await
}

/// Lift a cordon, and cancel the moves off the node that no report has confirmed
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/nodes/{node}/cordon", tag = "nodes", security(("token" = ["admin"])),
    params(("cluster" = String, Path), ("node" = String, Path)), responses((status = 200, description = "The ledger", body = WithRevision<NodeLedger>)))]
pub async fn uncordon(app: State, caller: Caller, names: PathNames) -> Reply {
    change(app, caller, names, Pool::uncordon).await
}

async fn change(
    app: State,
    Extension(caller): Caller,
    PathNames(cluster, node): PathNames,
    command: fn(&mut Pool, &Name, &str, Time) -> Result<u64, Error>,
) -> Reply {
    caller.sight.require_all_queues()?;
    let changing = app.service.write_cluster(cluster, move |pool, cluster, now| {
        let revision = command(pool, cluster, &node, now)?;
        Ok(WithRevision { value: NodeLedger::of(pool.cluster(cluster)?, &node, &caller.sight)?, revision })
    });
    ok(&changing.await?)
}
