//! Who is calling, and what they may do.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::http::{HeaderMap, HeaderName, Uri, header, uri::Authority};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{
    config::{Config, ConfigError, Role},
    model::Name,
    pool,
    wire::Problem,
};

#[derive(Debug)]
pub(super) struct Caller {
    pub name: String,
    roles: Vec<Role>,
    /// `None` is all.
    clusters: Option<Vec<String>>,
    pub queues: Option<Arc<[Name]>>,
}

pub struct Access {
    tokens: Vec<(Vec<u8>, Arc<Caller>)>,
    /// Everyone, when there are no tokens.
    anyone: Arc<Caller>,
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
        let tokens = config.tokens.iter().map(|token| {
            let queues = token.queues.as_ref().map(|queues| queues.iter().map(Name::from).collect());
            let caller = Caller {
                name: token.name.clone(),
                roles: token.roles.clone(),
                clusters: token.clusters.clone(),
                queues,
            };
            (hex::decode(&token.sha256).unwrap_or_default(), Arc::new(caller))
        });
        let anyone = Arc::new(Caller { name: String::new(), roles: vec![Role::Admin], clusters: None, queues: None });
        Ok(Self { tokens: tokens.collect(), anyone, allowed_hosts: config.allowed_hosts.clone(), is_on_loopback })
    }

    pub(super) fn has_tokens(&self) -> bool {
        !self.tokens.is_empty()
    }

    pub(super) fn identify(&self, headers: &HeaderMap) -> Result<Arc<Caller>, Problem> {
        if self.tokens.is_empty() {
            return Ok(self.anyone.clone());
        }
        let credentials = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let Some((_, token)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer")) else {
            return Err(Problem::new(401, "unauthorized", "this needs a token: send `Authorization: Bearer TOKEN`"));
        };
        let digest = Sha256::digest(token.trim());
        // Every digest is compared, and each in constant time.
        let matching = self
            .tokens
            .iter()
            .fold(None, |found, (known, caller)| if known.ct_eq(&digest).into() { Some(caller) } else { found });
        matching.cloned().ok_or_else(|| Problem::new(401, "unauthorized", "this token is not known"))
    }

    /// With no tokens, a web page that the operator visits could otherwise drive the service: directly (`Origin`),
    /// or by pointing its own name at this machine (`Host`).
    pub(super) fn check_origin(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Problem> {
        if !self.tokens.is_empty() {
            return Ok(());
        }
        let host = text(headers, header::HOST).or(uri.authority().map(Authority::as_str));
        if host.is_some_and(|host| !self.is_ours(host)) {
            let detail = "with no tokens, the service answers only to its own address; add this Host to allowed_hosts";
            return Err(Problem::new(403, "foreign_host", detail));
        }
        let is_same = |origin: &str| {
            origin.split_once("://").zip(host).is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
        };
        if text(headers, header::ORIGIN).is_some_and(|origin| !is_same(origin)) {
            return Err(Problem::new(
                403,
                "foreign_origin",
                "with no tokens, the service takes no requests from other sites' pages",
            ));
        }
        Ok(())
    }

    fn is_ours(&self, authority: &str) -> bool {
        let Ok(authority) = authority.parse::<Authority>() else { return false };
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost")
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

impl Caller {
    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role) || self.roles.contains(&Role::Admin)
    }

    pub fn require_any(&self, roles: &[Role]) -> Result<(), Problem> {
        if roles.iter().any(|role| self.has(*role)) {
            return Ok(());
        }
        let names: Vec<_> = roles.iter().map(|role| role.name()).collect();
        Err(Problem::new(403, "forbidden", format!("this needs a token with the role {}", names.join(" or "))))
    }

    pub fn require_cluster(&self, cluster: &str) -> Result<(), Problem> {
        if self.clusters.as_ref().is_none_or(|clusters| clusters.iter().any(|allowed| allowed == cluster)) {
            return Ok(());
        }
        Err(Problem::new(403, "forbidden", format!("this token may not report cluster {cluster:?}")))
    }

    pub fn require_queues<'a>(&self, queues: impl IntoIterator<Item = &'a Name>) -> Result<(), pool::Error> {
        let foreign =
            self.queues.as_ref().and_then(|allowed| queues.into_iter().find(|queue| !allowed.contains(queue)));
        foreign.map_or(Ok(()), |queue| Err(pool::Error::ForeignQueue(queue.clone())))
    }

    /// A viewer sees every queue, and a controller its own.
    pub fn require_sight_of<'a>(&self, queues: impl IntoIterator<Item = &'a Name>) -> Result<(), pool::Error> {
        if self.has(Role::Viewer) { Ok(()) } else { self.require_queues(queues) }
    }
}
