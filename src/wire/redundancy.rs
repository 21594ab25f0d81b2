//! Whether a cluster survives a loss, and what stands in the way. The command line and the dashboard show these words.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{Name, Resources, scalar::wire_enum};
use crate::{
    engine::{Obstacle, about},
    model::{self, Placed},
    pool::{ClusterState, Sight},
};

wire_enum!(Gap for model::Gap {
    NoEligibleNode = "no_eligible_node",
    NoRoom = "no_room",
    Unknown = "unknown",
    Displaced = "displaced",
});

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Redundancy {
    pub redundant: bool,
    pub failure_domain: Name,
    pub uncovered_count: usize,
    pub uncovered: Vec<Uncovered>,
    pub warnings: Vec<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Uncovered {
    pub workload: Name,
    pub node: Name,
    pub reason: Gap,
    pub resources: Resources,
    /// For people. In a long list of a large cluster, only the first entries have this and the next two.
    pub detail: Option<String>,
    /// What bars the nodes that come closest: `state`, `selector`, `taint`, `anti_affinity`, `no_other_domain`,
    /// `secondary` or `size`.
    pub rule: Option<String>,
    pub shortfall: Option<Shortfall>,
}

/// What the closest node that the rules allow lacks.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Shortfall {
    pub node: Name,
    pub resources: Resources,
}

impl Redundancy {
    /// `limit` cuts the list, and not the count.
    pub fn of(cluster: &ClusterState, sight: &Sight, limit: usize) -> Self {
        let (engine, uncovered) = (cluster.engine(), sight.uncovered(cluster));
        let shown = uncovered.iter().take(limit);
        let mut obstacles = engine.obstacles(shown.clone().map(|(placed, _)| &placed.workload.name)).into_iter();
        Self {
            redundant: uncovered.is_empty(),
            failure_domain: Name(engine.policy().failure_domain.name().into()),
            uncovered_count: uncovered.len(),
            uncovered: shown.map(|(placed, gap)| Uncovered::of(placed, *gap, obstacles.next(), sight)).collect(),
            warnings: cluster.label_warning().into_iter().collect(),
        }
    }
}

impl Uncovered {
    fn of(placed: &Placed, gap: model::Gap, obstacle: Option<Obstacle>, sight: &Sight) -> Self {
        let (mut rule, mut shortfall) = (None, None);
        let detail = obstacle.map(|obstacle| match obstacle {
            Obstacle::Displaced(Some(node)) => format!("its node is offline; room is kept on {node}"),
            Obstacle::Displaced(None) => "its node is offline, and no other has room".into(),
            Obstacle::NoSecondary => {
                rule = Some("secondary");
                "it has no secondary".into()
            }
            Obstacle::Barred(rules, secondary) => {
                let last = about(rules.last().copied().unwrap_or(model::Rule::Domain));
                rule = Some(if secondary.is_some() { "secondary" } else { last.name });
                let subject = secondary.map_or("every other node".into(), |node| format!("secondary {node}"));
                let causes = Vec::from_iter(rules.iter().map(|rule| about(*rule).node_is)).join(", or ");
                if rules.is_empty() { "there is no other node".into() } else { format!("{subject} is {causes}") }
            }
            // What a node lacks follows from what the other queues hold there.
            Obstacle::Short(..) if sight.queues.is_some() => "no node that it may use has room for it".into(),
            Obstacle::Short(node, missing, _) if missing.is_empty() => {
                format!("no plan was found, though {node} has room")
            }
            Obstacle::Short(node, missing, is_too_small) => {
                let remark = if is_too_small { ", which is too small" } else { "" };
                let detail = format!("short of {} on {node}{remark}", missing.in_words());
                rule = is_too_small.then_some("size");
                shortfall = Some(Shortfall { node: Name(node), resources: Resources(missing) });
                detail
            }
        });
        let resources = Resources(placed.workload.shape.resources.clone());
        let (workload, node) = ((&placed.workload.name).into(), (&placed.node).into());
        Self { workload, node, reason: gap.into(), resources, detail, rule: rule.map(Into::into), shortfall }
    }
}
