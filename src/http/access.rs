//! Who is calling, and what they may do.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
};

use axum::http::{HeaderMap, HeaderName, Uri, header, uri::Authority};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{
    config::{Config, ConfigError, Role, Token},
    model::Name,
    pool::Sight,
    wire::{Code, Problem},
};

#[derive(Debug)]
pub(super) struct Identity {
    pub name: Name,
    roles: Vec<Role>,
    pub sight: Sight,
}

/// Each token's digest. `None` until the server has had one, so that revoking the last does not open it to all.
type Tokens = Option<Vec<(Vec<u8>, Arc<Identity>)>>;

pub struct Access {
    tokens: RwLock<Tokens>,
    /// Everyone, when there are no tokens.
    anyone: Arc<Identity>,
    allowed_hosts: Vec<String>,
    is_on_loopback: bool,
}

impl Access {
    pub fn new(config: &Config, address: SocketAddr) -> Result<Self, ConfigError> {
        let is_on_loopback = address.ip().to_canonical().is_loopback();
        if config.tokens.is_empty() && !is_on_loopback && !config.allow_unauthenticated {
            return Err(ConfigError(format!(
                "with no tokens, anyone who can reach {address} could change the fleet. Add a token (`plimsoll token --help`), \
                 listen on loopback, or pass --allow-unauthenticated"
            )));
        }
        let anyone = Arc::new(Identity { name: Name::default(), roles: vec![Role::Admin], sight: Sight::default() });
        let access =
            Self { tokens: RwLock::default(), anyone, allowed_hosts: config.allowed_hosts.clone(), is_on_loopback };
        access.replace_tokens(&config.tokens);
        Ok(access)
    }

    pub fn replace_tokens(&self, tokens: &[Token]) {
        let limit =
            |names: &Option<Vec<String>>| names.as_ref().map(|names| Arc::new(names.iter().map(Name::from).collect()));
        let callers = tokens.iter().map(|token| {
            let sight =
                Sight { clusters: limit(&token.clusters), queues: limit(&token.queues), nodes: limit(&token.nodes) };
            let caller = Identity { name: token.name.as_str().into(), roles: token.roles.clone(), sight };
            (hex::decode(&token.sha256).unwrap_or_default(), Arc::new(caller))
        });
        let mut known = self.tokens.write().unwrap_or_else(PoisonError::into_inner);
        *known = (known.is_some() || !tokens.is_empty()).then(|| callers.collect());
    }

    fn tokens(&self) -> RwLockReadGuard<'_, Tokens> {
        self.tokens.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn has_tokens(&self) -> bool {
        self.tokens().is_some()
    }

    pub(super) fn identify(&self, headers: &HeaderMap) -> Result<Arc<Identity>, Problem> {
        let Some(tokens) = &*self.tokens() else { return Ok(self.anyone.clone()) };
        let credentials = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let Some((_, token)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer")) else {
            return Err(Problem::new(Code::Unauthorized, "this needs a token: send `Authorization: Bearer TOKEN`"));
        };
        let digest = Sha256::digest(token.trim());
        // Every digest is compared, and each in constant time.
        let matching = tokens
            .iter()
            .fold(None, |found, (known, caller)| if known.ct_eq(&digest).into() { Some(caller) } else { found });
        matching.cloned().ok_or_else(|| Problem::new(Code::Unauthorized, "this token is not known"))
    }

    /// With no tokens, a web page that the operator visits could otherwise drive the service: directly (`Origin`),
    /// or by pointing its own name at this machine (`Host`).
    pub(super) fn check_origin(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Problem> {
        if self.has_tokens() {
            return Ok(());
        }
        let host = text(headers, header::HOST).or(uri.authority().map(Authority::as_str));
        if host.is_some_and(|host| !self.is_ours(host)) {
            let detail = "with no tokens, the service answers only to its own address; add this Host to allowed_hosts";
            return Err(Problem::new(Code::ForeignHost, detail));
        }
        let is_same = |origin: &str| {
            origin.split_once("://").zip(host).is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
        };
        if text(headers, header::ORIGIN).is_some_and(|origin| !is_same(origin)) {
            let detail = "with no tokens, the service takes no requests from other sites' pages";
            return Err(Problem::new(Code::ForeignOrigin, detail));
        }
        Ok(())
    }

    fn is_ours(&self, authority: &str) -> bool {
        let Ok(authority) = authority.parse::<Authority>() else { return false };
        let host = authority.host();
        // Nobody can register a name under these, which are a Kubernetes Service's.
        let is_service = || [".svc", ".svc.cluster.local"].iter().any(|end| host.trim_end_matches('.').ends_with(end));
        host.eq_ignore_ascii_case("localhost")
            || (!self.is_on_loopback && is_service())
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || !self.is_on_loopback)
            || self
                .allowed_hosts
                .iter()
                .any(|allowed| allowed.eq_ignore_ascii_case(host) || allowed.eq_ignore_ascii_case(authority.as_str()))
    }
}

/// A header that is not text counts as present and empty, so that it passes no check.
fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Identity {
    pub fn require_any(&self, roles: impl IntoIterator<Item = Role> + Clone) -> Result<(), Problem> {
        if roles.clone().into_iter().chain([Role::Admin]).any(|role| self.roles.contains(&role)) {
            return Ok(());
        }
        let names: Vec<_> = roles.into_iter().map(Role::name).collect();
        Err(Problem::new(Code::Forbidden, format!("this needs a token with the role {}", names.join(" or "))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_loopback_a_kubernetes_services_name_is_ours() {
        let config = Config { allow_unauthenticated: true, ..Config::default() };
        let access = Access::new(&config, "0.0.0.0:8080".parse().unwrap()).unwrap();
        let is_taken = |host: &str| {
            let headers = HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]);
            access.check_origin(&"/".parse().unwrap(), &headers).is_ok()
        };
        assert_eq!(["plimsoll.plimsoll.svc:8080", "a.svc.evil.test"].map(is_taken), [true, false]);
    }
}
