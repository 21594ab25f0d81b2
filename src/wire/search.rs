//! Finding a node, a workload or an owner anywhere in the fleet, by a part of its name.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Name, Text, scalar::wire_enum};
use crate::{model, pool::View};

const DEFAULT_LIMIT: usize = 50;
const LARGEST_LIMIT: usize = 1_000;

wire_enum!(MatchKind { Node = "node", Owner = "owner", Workload = "workload" });

#[derive(Clone, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SearchParams {
    /// A part of a name, in any letter case.
    #[param(value_type = String, min_length = 1)]
    text: Name,
    /// The default is 50, and the most 1,000.
    limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Found {
    /// Exact matches first, then those that match whole after a namespace, and then those that start with the text.
    pub items: Vec<Match>,
    /// With those that are not listed.
    pub count: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Match {
    pub kind: MatchKind,
    pub name: Text,
    pub cluster: Name,
    /// Of a workload, unless it is pending.
    pub node: Option<Name>,
    #[serde(skip)]
    distance: u8,
}

impl SearchParams {
    pub fn find_in(&self, view: &View) -> Found {
        let part = self.text.to_lowercase();
        let distance = |name: &str| {
            let lower = name.to_lowercase();
            let tests = || {
                [name == &*self.text, lower == part, lower.rsplit('/').next() == Some(&part), lower.starts_with(&part)]
            };
            lower.contains(&part).then(|| tests().iter().take_while(|holds| !**holds).count() as u8)
        };
        let each = view.clusters().map(|cluster| {
            let (engine, mut items, mut owners) = (cluster.engine(), Vec::new(), BTreeSet::new());
            let mut offer = |kind, name: &model::Name, node: Option<&model::Name>| {
                let Some(distance) = distance(name) else { return };
                items.push(Match {
                    kind,
                    name: name.into(),
                    cluster: cluster.name().into(),
                    node: node.map(Into::into),
                    distance,
                });
            };
            engine.nodes().for_each(|node| offer(MatchKind::Node, &node.name, None));
            let pending = cluster.outlook().pending.iter().filter(|it| !engine.has_workload(&it.name));
            let all =
                engine.workloads().map(|it| (it.workload, Some(it.node))).chain(pending.map(|it| (it.clone(), None)));
            for (workload, node) in all.filter(|(it, _)| view.sight().has_queue(&it.queue)) {
                offer(MatchKind::Workload, &workload.name, node.as_ref());
                owners.extend(workload.details().owner.clone());
            }
            owners.iter().for_each(|owner| offer(MatchKind::Owner, owner, None));
            self.best_of([Found { count: items.len(), items }])
        });
        self.best_of(each)
    }

    pub fn best_of(&self, parts: impl IntoIterator<Item = Found>) -> Found {
        let mut count = 0;
        let all = parts.into_iter().inspect(|part| count += part.count).flat_map(|part| part.items).collect_vec();
        let best = all.into_iter().k_smallest_by(self.limit.unwrap_or(DEFAULT_LIMIT).min(LARGEST_LIMIT), |a, b| {
            (a.distance, a.kind.as_str(), &a.name, &a.cluster).cmp(&(b.distance, b.kind.as_str(), &b.name, &b.cluster))
        });
        Found { items: best.collect(), count }
    }
}
