use super::{Admin, Anyone, Body, Executor, Params, PathName, PathNames, Reply, State, Viewer, ok};
use crate::{
    http::waiting::WaitParams,
    service::NodeChange,
    wire::{
        Assignments, NodeLedger, Page, PageParams, Paging, Revision, Search, StateRequest, WithRevision, WithWarnings,
    },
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

/// Set a node's state alone, until a report next lists it
///
/// `offline` is your word that it is fenced. Under `autoFailover` its work moves in the same commit.
#[utoipa::path(put, path = "/v1/clusters/{cluster}/nodes/{node}/state", tag = "nodes",
    params(("cluster" = String, Path), ("node" = String, Path)), request_body = StateRequest,
    responses((status = 200, description = "The ledger", body = WithWarnings<NodeLedger>)))]
pub async fn set_state(caller: Executor, app: State, PathNames(cluster, node): PathNames, body: Body) -> Reply {
    let state = body.parse(&app, |request: StateRequest| Ok(request.state.into())).await?.value;
    ok(&app.service.set_node_state((cluster, node), state, caller.sight).await?)
}

/// Retire a node that holds nothing
///
/// A report that lists it brings it back.
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/nodes/{node}", tag = "nodes",
    params(("cluster" = String, Path), ("node" = String, Path)),
    responses((status = 200, description = "Retired", body = Revision)))]
pub async fn retire_node(caller: Admin, app: State, PathNames(cluster, node): PathNames) -> Reply {
    caller.sight.require_all_queues()?;
    ok(&Revision { revision: app.service.retire_node(cluster, node).await? })
}

/// Say what a node must start, stop, resize or migrate
///
/// With `after` it waits until this node has something new to do.
#[utoipa::path(get, path = "/v1/clusters/{cluster}/nodes/{node}/assignments", tag = "nodes",
    params(("cluster" = String, Path), ("node" = String, Path)),
    responses((status = 200, description = "What to do", body = Assignments)))]
pub async fn get_assignments(
    caller: Anyone,
    app: State,
    PathNames(cluster, node): PathNames,
    wait: Params<WaitParams>,
) -> Reply {
    ok(&app.service.assignments((cluster, node), wait.0.into_wait()?, caller.sight).await?)
}
