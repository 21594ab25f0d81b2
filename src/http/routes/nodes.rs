use super::{Admin, Params, PathName, PathNames, Reply, State, Viewer, ok};
use crate::{
    service::NodeChange,
    wire::{NodeLedger, Page, PageParams, Paging, Search, WithRevision},
};

/// List a cluster's nodes with their ledgers
#[utoipa::path(get, path = "/v1/clusters/{cluster}/nodes", tag = "nodes",
    params(("cluster" = String, Path), PageParams, Search), responses((status = 200, description = "In name order", body = Page<NodeLedger>)))]
pub async fn list_nodes(
    caller: Viewer,
    app: State,
    cluster: PathName,
    paging: Paging,
    search: Params<Search>,
) -> Reply {
    app.large_ok(app.service.nodes(cluster.0, search.0, paging, caller.sight).await?).await
}

/// Show a node's ledger
#[utoipa::path(get, path = "/v1/clusters/{cluster}/nodes/{node}", tag = "nodes",
    params(("cluster" = String, Path), ("node" = String, Path)), responses((status = 200, description = "The ledger", body = NodeLedger)))]
pub async fn get_node(caller: Viewer, app: State, PathNames(cluster, node): PathNames) -> Reply {
    ok(&app.service.node(cluster, node, caller.sight).await?)
}

/// Forget a node's workloads and keep its baseline
///
/// The next report is the truth again.
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/nodes/{node}/workloads", tag = "nodes",
    params(("cluster" = String, Path), ("node" = String, Path)), responses((status = 200, description = "The ledger", body = WithRevision<NodeLedger>)))]
pub async fn clear_node(caller: Admin, app: State, PathNames(cluster, node): PathNames) -> Reply {
    ok(&app.service.change_node((cluster, node), NodeChange::ForgetWorkloads, caller.sight).await?)
}

/// Cordon a node, whatever its reports say
#[utoipa::path(put, path = "/v1/clusters/{cluster}/nodes/{node}/cordon", tag = "nodes",
    params(("cluster" = String, Path), ("node" = String, Path)), responses((status = 200, description = "The ledger", body = WithRevision<NodeLedger>)))]
pub async fn cordon(caller: Admin, app: State, PathNames(cluster, node): PathNames) -> Reply {
    ok(&app.service.change_node((cluster, node), NodeChange::Cordon, caller.sight).await?)
}

/// Lift a cordon, and cancel the moves off the node that no report has confirmed
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/nodes/{node}/cordon", tag = "nodes",
    params(("cluster" = String, Path), ("node" = String, Path)), responses((status = 200, description = "The ledger", body = WithRevision<NodeLedger>)))]
pub async fn uncordon(caller: Admin, app: State, PathNames(cluster, node): PathNames) -> Reply {
    ok(&app.service.change_node((cluster, node), NodeChange::Uncordon, caller.sight).await?)
}
