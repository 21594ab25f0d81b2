use super::{Body, PathName, Reply, State, Viewer};
use crate::{
    model::Name,
    wire::{
        Consolidation, ConsolidationRequest, Rebalance, RebalanceRequest, Remedy, Repair, RepairRequest, Tolerance,
        ToleranceQuestion, Waves, WavesRequest,
    },
};

async fn answer(caller: Viewer, app: State, cluster: Name, request: impl Remedy) -> Reply {
    app.large_ok(app.service.remedy(cluster, request, caller.sight).await??).await
}

/// Find the fewest nodes to add, and then the fewest moves, that make a cluster redundant or admit a refused request
#[utoipa::path(post, path = "/v1/clusters/{cluster}/repairs", tag = "remedies", params(("cluster" = String, Path)),
    request_body = RepairRequest, responses((status = 200, description = "What to do", body = Repair)))]
pub async fn repair(caller: Viewer, app: State, PathName(cluster): PathName, body: Body) -> Reply {
    let request: RepairRequest = body.parse(&app, Ok).await?.value;
    answer(caller, app, cluster, request).await
}

/// Find moves that even out the load, and cost nobody cover
#[utoipa::path(post, path = "/v1/clusters/{cluster}/rebalances", tag = "remedies", params(("cluster" = String, Path)),
    request_body = RebalanceRequest, responses((status = 200, description = "The moves", body = Rebalance)))]
pub async fn rebalance(caller: Viewer, app: State, PathName(cluster): PathName, body: Body) -> Reply {
    let request: RebalanceRequest = body.parse(&app, Ok).await?.value;
    answer(caller, app, cluster, request).await
}

/// Find nodes that can go, and the moves that empty them
#[utoipa::path(post, path = "/v1/clusters/{cluster}/consolidations", tag = "remedies", params(("cluster" = String, Path)),
    request_body = ConsolidationRequest, responses((status = 200, description = "The nodes", body = Consolidation)))]
pub async fn consolidate(caller: Viewer, app: State, PathName(cluster): PathName, body: Body) -> Reply {
    let request: ConsolidationRequest = body.parse(&app, Ok).await?.value;
    answer(caller, app, cluster, request).await
}

/// Plan the rounds in which every node is emptied once
#[utoipa::path(post, path = "/v1/clusters/{cluster}/waves", tag = "remedies", params(("cluster" = String, Path)),
    request_body = WavesRequest, responses((status = 200, description = "The rounds", body = Waves)))]
pub async fn waves(caller: Viewer, app: State, PathName(cluster): PathName, body: Body) -> Reply {
    let request: WavesRequest = body.parse(&app, Ok).await?.value;
    answer(caller, app, cluster, request).await
}

/// Say how many failure domains can be lost at once
#[utoipa::path(get, path = "/v1/clusters/{cluster}/tolerance", tag = "remedies", params(("cluster" = String, Path)),
    responses((status = 200, description = "A floor and a witness", body = Tolerance)))]
pub async fn get_tolerance(caller: Viewer, app: State, PathName(cluster): PathName) -> Reply {
    answer(caller, app, cluster, ToleranceQuestion).await
}
