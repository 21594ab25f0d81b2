//! The query parameters of lists: which items, and which page of them.

use serde::Deserialize;
use utoipa::IntoParams;

use super::{Invalid, Name, Page};
use crate::model::{self, Placed};

const DEFAULT_LIMIT: usize = 1_000;
const LARGEST_LIMIT: usize = 10_000;

/// For allocations and claims.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OwnerFilter {
    pub cluster: Option<Name>,
    pub pool: Option<Name>,
    queue: Option<Name>,
}

impl OwnerFilter {
    pub fn admits<'a>(&self, cluster: Option<&model::Name>, queues: impl IntoIterator<Item = &'a model::Name>) -> bool {
        self.cluster.as_ref().zip(cluster).is_none_or(|(wanted, cluster)| wanted.0 == *cluster)
            && self.queue.as_ref().is_none_or(|wanted| queues.into_iter().any(|queue| wanted.0 == *queue))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadFilter {
    pub node: Option<String>,
    pub failover_node: Option<String>,
    queue: Option<String>,
}

impl WorkloadFilter {
    pub fn admits(&self, placed: &Placed) -> bool {
        self.node.as_ref().is_none_or(|node| placed.node == node)
            && self.queue.as_ref().is_none_or(|queue| placed.workload.queue == queue)
            && self.failover_node.as_deref().is_none_or(|node| placed.failover.as_deref() == Some(node))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct StatusFilter {
    #[param(inline)]
    pub status: Option<super::AllocationStatus>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Search {
    /// Keeps the names that contain this, in any letter case.
    search: Option<String>,
}

impl Search {
    pub fn matcher(self) -> impl Fn(&str) -> bool {
        let part = self.search.map(|part| part.to_lowercase());
        move |name| part.as_ref().is_none_or(|part| name.to_lowercase().contains(part))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageParams {
    /// The default is 1,000, and no page holds more than 10,000.
    #[param(minimum = 1)]
    limit: Option<usize>,
    /// The `next` of the page before.
    #[param(pattern = "^([0-7][0-9a-f])*$")]
    cursor: Option<String>,
}

#[derive(Clone)]
pub struct Paging {
    pub limit: usize,
    after: Option<String>,
}

impl Paging {
    pub fn new(PageParams { limit, cursor }: PageParams) -> Result<Self, Invalid> {
        if limit == Some(0) {
            return Err(Invalid::new("limit", "must be at least 1"));
        }
        // Hexadecimal, so that a cursor can go into a URL as it is.
        let decode = |cursor: String| String::from_utf8(hex::decode(cursor).ok()?).ok();
        let after = cursor
            .filter(|cursor| !cursor.is_empty())
            .map(|cursor| decode(cursor).ok_or_else(|| Invalid::new("cursor", "give the `next` of the page before")));
        Ok(Self { limit: limit.unwrap_or(DEFAULT_LIMIT).min(LARGEST_LIMIT), after: after.transpose()? })
    }

    /// The name after which the page starts.
    pub fn after(&self) -> Option<&str> {
        self.after.as_deref()
    }

    /// `items` are in name order, and may start before the cursor.
    pub fn page<T>(&self, items: impl IntoIterator<Item = T>, name: impl Fn(&T) -> &str) -> Page<T> {
        let mut rest = items.into_iter().filter(|item| Some(name(item)) > self.after());
        let items: Vec<_> = rest.by_ref().take(self.limit).collect();
        Page { next: rest.next().and(items.last()).map(|last| hex::encode(name(last))), items }
    }

    /// One page out of several, each of which was cut by the same paging.
    pub fn merge<T>(&self, pages: Vec<Page<T>>, name: impl Fn(&T) -> &str) -> Page<T> {
        let has_more = pages.iter().any(|page| page.next.is_some());
        let mut items: Vec<_> = pages.into_iter().flat_map(|page| page.items).collect();
        items.sort_by(|a, b| name(a).cmp(name(b)));
        let mut page = self.page(items, &name);
        page.next = page.next.or(page.items.last().filter(|_| has_more).map(|last| hex::encode(name(last))));
        page
    }
}
