//! A handler's first argument says who may call it. [`Routes`] takes no other handler, and documents the same roles.

use std::sync::Arc;

use axum::{Router, extract::FromRequestParts, handler::Handler, http::request::Parts, routing::get};
use utoipa::openapi::{OpenApi, security::SecurityRequirement};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use super::{App, access::Identity, catalogue, visit::Notes};
use crate::{config::Role, pool::Sight, wire::Problem};

pub(super) type Executor = Caller<{ bit(Role::Executor) }>;
pub(super) type Controller = Caller<{ bit(Role::Controller) }>;
pub(super) type Viewer = Caller<{ bit(Role::Viewer) }>;
pub(super) type ControllerOrViewer = Caller<{ bit(Role::Controller) | bit(Role::Viewer) }>;
pub(super) type Anyone = Caller<{ bit(Role::Executor) | bit(Role::Controller) | bit(Role::Viewer) }>;
pub(super) type Admin = Caller<{ bit(Role::Admin) }>;

/// Someone who has one of these roles, or is an admin.
pub(super) struct Caller<const ROLES: u8> {
    pub identity: Arc<Identity>,
    pub sight: Sight,
}

/// Anyone at all.
pub(super) struct Public;

const fn bit(role: Role) -> u8 {
    1 << role as u8
}

#[diagnostic::on_unimplemented(message = "a handler's first argument must be a role, such as `Viewer`, or `Public`")]
pub(super) trait Guard {
    const ROLES: u8;

    fn roles() -> impl Iterator<Item = Role> + Clone {
        <Role as clap::ValueEnum>::value_variants().iter().copied().filter(|role| Self::ROLES & bit(*role) != 0)
    }
}

impl<const ROLES: u8> Guard for Caller<ROLES> {
    const ROLES: u8 = ROLES;
}

impl Guard for Public {
    const ROLES: u8 = 0;
}

/// Axum gives a handler's arguments as a tuple, after a marker of its own.
macro_rules! guarded_by_first_argument {
    ($([$($rest:ident)*])*) => {$(
        impl<Marker, First: Guard, $($rest),*> Guard for (Marker, First, $($rest),*) {
            const ROLES: u8 = First::ROLES;
        }
    )*};
}
guarded_by_first_argument!([] [A] [A B] [A B C] [A B C D] [A B C D E]);

impl<const ROLES: u8> FromRequestParts<Arc<App>> for Caller<ROLES> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        let identity = app.access.identify(&parts.headers)?;
        Notes::of(parts).caller.get_or_init(|| identity.clone());
        identity.require_any(Self::roles())?;
        catalogue::check_query(parts)?;
        if parts.uri.query().is_some() {
            // Boxed, so that the future of every other request stays small.
            Box::pin(super::waiting::hold(parts, app, &identity.sight)).await?;
        }
        Ok(Self { sight: identity.sight.clone(), identity })
    }
}

impl FromRequestParts<Arc<App>> for Public {
    type Rejection = Problem;

    async fn from_request_parts(_: &mut Parts, _: &Arc<App>) -> Result<Self, Problem> {
        Ok(Self)
    }
}

#[derive(Default)]
pub(super) struct Routes(OpenApiRouter<Arc<App>>);

impl Routes {
    /// Takes a handler, and what `utoipa_axum::routes!` makes of it.
    pub fn documented<T: Guard>(self, _: impl Handler<T, Arc<App>>, mut route: UtoipaMethodRouter<Arc<App>>) -> Self {
        let security: Vec<_> = T::roles().map(|role| SecurityRequirement::new("token", [role.name()])).collect();
        for it in route.1.paths.values_mut().filter(|_| !security.is_empty()) {
            let operations = [&mut it.get, &mut it.put, &mut it.post, &mut it.patch, &mut it.delete];
            operations.into_iter().flatten().for_each(|operation| operation.security = Some(security.clone()));
        }
        let waiting = route.1.paths.iter_mut().filter(|(pattern, _)| super::waiting::can_wait(pattern));
        for read in waiting.filter_map(|(_, item)| item.get.as_mut()) {
            let parameters = <super::waiting::WaitParams as utoipa::IntoParams>::into_params(|| None);
            read.parameters.get_or_insert_default().extend(parameters.into_iter().map(Into::into));
        }
        Self(self.0.routes(route))
    }

    /// For what is no part of the API.
    pub fn page<T: Guard + 'static>(self, path: &str, handler: impl Handler<T, Arc<App>>) -> Self {
        Self(self.0.route(path, get(handler)))
    }

    pub fn into_parts(self) -> (Router<Arc<App>>, OpenApi) {
        self.0.split_for_parts()
    }
}
