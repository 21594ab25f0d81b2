//! Path and query parameters, with problems for errors, and paging.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Path, Query},
    http::request::Parts,
};
use serde::{Deserialize, de::DeserializeOwned};
use utoipa::IntoParams;

use super::access::Caller;
use crate::{
    model::Name,
    wire::{self, Invalid, Page, Problem},
};

const DEFAULT_LIMIT: usize = 1_000;
pub(super) const LARGEST_LIMIT: usize = 10_000;

/// The one name in a route's path.
pub(super) struct PathName(pub Name);

/// The two names in a route's path, in order.
pub(super) struct PathNames(pub Name, pub Name);

impl<S: Send + Sync> FromRequestParts<S> for PathName {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        PathNames::from_request_parts(parts, state).await.map(|names| Self(names.0))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for PathNames {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let undecodable = |_| Invalid::new("", "a name in the path is not percent-encoded UTF-8");
        let Path(pairs) = Path::<Vec<(String, String)>>::from_request_parts(parts, state).await.map_err(undecodable)?;
        // Checked here, so that no route of a cluster can forget it.
        if let Some(((_, cluster), caller)) =
            pairs.iter().find(|(field, _)| field == "cluster").zip(parts.extensions.get::<Arc<Caller>>())
        {
            caller.sight.require_cluster(cluster)?;
        }
        let mut names = pairs
            .into_iter()
            .map(|(field, text)| text.parse::<wire::Name>().map_err(|fault| Invalid::new(field, fault)));
        let mut next = || names.next().transpose().map(|name| name.unwrap_or_default().0);
        Ok(Self(next()?, next()?))
    }
}

pub(super) struct Params<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&parts.uri).map(|Query(value)| Self(value)).map_err(|rejection| {
            let text = rejection.body_text();
            let cause = text.split_once(": ").map_or(text.as_str(), |(_, cause)| cause);
            let (field, detail) = cause.split_once(": ").unwrap_or(("", cause));
            Invalid::new(field, detail).into()
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct PageParams {
    /// The default is 1,000, and no page holds more than 10,000.
    #[param(minimum = 1)]
    limit: Option<usize>,
    /// The `next` of the page before.
    #[param(pattern = "^([0-7][0-9a-f])*$")]
    cursor: Option<String>,
}

#[derive(Clone)]
pub(super) struct Paging {
    pub limit: usize,
    after: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Paging {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Params(PageParams { limit, cursor }) = Params::from_request_parts(parts, state).await?;
        if limit == Some(0) {
            return Err(Invalid::new("limit", "must be at least 1").into());
        }
        // Hexadecimal, so that a cursor can go into a URL as it is.
        let decode = |cursor: String| String::from_utf8(hex::decode(cursor).ok()?).ok();
        let after = cursor
            .filter(|cursor| !cursor.is_empty())
            .map(|cursor| decode(cursor).ok_or_else(|| Invalid::new("cursor", "give the `next` of the page before")));
        Ok(Self { limit: limit.unwrap_or(DEFAULT_LIMIT).min(LARGEST_LIMIT), after: after.transpose()? })
    }
}

impl Paging {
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
