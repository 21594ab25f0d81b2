//! Path and query parameters, with problems for errors, and paging.

use axum::{
    extract::{FromRequestParts, Path, Query},
    http::request::Parts,
};
use serde::de::DeserializeOwned;

use super::visit::Notes;
use crate::{
    model::Name,
    wire::{self, Invalid, Paging, Problem},
};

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
        let cluster = pairs.iter().find(|(field, _)| field == "cluster");
        if let Some(((_, cluster), caller)) = cluster.zip(Notes::of(parts).caller.get()) {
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

impl<S: Send + Sync> FromRequestParts<S> for Paging {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        Ok(Self::new(Params::from_request_parts(parts, state).await?.0)?)
    }
}
