//! The server's settings: defaults, then a TOML file, then `PLIMSOLL_*` variables and `DATABASE_URL`, then flags.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use secrecy::SecretString;
use serde::Deserialize;
use smart_default::SmartDefault;

use crate::wire;

const PREFIX: &str = "PLIMSOLL_";
/// Variables under our prefix that are not the server's: the client's, the tests', and those that Kubernetes sets
/// for a Service named `plimsoll`.
const OTHERS_VARIABLES: [&str; 3] = ["CONFIG", "SERVER", "TOKEN"];
const OTHERS_PREFIXES: [&str; 2] = ["CLIENT_", "TEST_"];
const LIST_KEYS: [&str; 3] = ["allowed_hosts", "policy.devices", "policy.soft_on_failover"];

#[derive(Debug, thiserror::Error)]
#[error("bad configuration: {0}")]
pub struct ConfigError(pub String);

#[derive(Debug, SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[default("127.0.0.1:8080".into())]
    pub listen: String,
    pub database_url: Option<SecretString>,
    #[default(16)]
    pub database_connections: u32,
    /// Where the SQLite file is if there is no `database_url`.
    pub data_dir: Option<PathBuf>,
    pub allow_unauthenticated: bool,
    pub allowed_hosts: Vec<String>,
    pub tokens: Vec<Token>,
    pub tls: Option<Tls>,
    pub log: Log,
    pub policy: DefaultPolicy,
    pub history: History,
    pub limits: Limits,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    /// The SHA-256 digest of the token, in hexadecimal.
    pub sha256: String,
    pub roles: Vec<Role>,
    /// This and the next bind every role. Absent is all.
    pub clusters: Option<Vec<String>>,
    pub queues: Option<Vec<String>>,
    /// For an executor that speaks only for these.
    pub nodes: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Posts usage reports, reads assignments, and sets nodes' states
    Executor,
    /// Places, moves, resizes and releases workloads, and claims servers
    Controller,
    /// Reads, and asks questions
    Viewer,
    /// Does anything
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        ["executor", "controller", "viewer", "admin"][self as usize]
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    #[default("info".into())]
    pub level: String,
    #[default(LogFormat::Auto)]
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    /// Text on a terminal, and JSON anywhere else.
    Auto,
    Text,
    Json,
}

/// The API's policy, under this file's spelling of keys.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DefaultPolicy {
    failure_domain: Option<wire::Name>,
    strategy: Option<wire::Strategy>,
    overcommit: Option<wire::Resources>,
    soft_on_failover: Option<Vec<wire::Name>>,
    when_degraded: Option<wire::WhenDegraded>,
    stale_after_seconds: Option<u32>,
    node_stale_after_seconds: Option<u32>,
    auto_failover: Option<bool>,
    max_auto_failover_domains: Option<u32>,
    failures: Option<u32>,
    devices: Option<Vec<wire::Name>>,
}

#[derive(Clone, Copy, Debug, SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    /// This and the next are the least time between two records of a cluster. Zero keeps none.
    #[default(10)]
    pub sample_seconds: u32,
    #[default(3600)]
    pub snapshot_seconds: u32,
    #[default(6 * 3600)]
    pub thin_after_seconds: u32,
    #[default(900)]
    pub thinned_sample_seconds: u32,
    #[default(24 * 3600)]
    pub thinned_snapshot_seconds: u32,
    #[default(30 * 24 * 3600)]
    pub retention_seconds: u32,
}

#[derive(Clone, Copy, Debug, SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// This and the next hold both before and after gzip.
    #[default(512 << 20)]
    pub report_bytes: usize,
    #[default(32 << 20)]
    pub request_bytes: usize,
    /// Over all bodies that are being received or handled.
    #[default(1 << 30)]
    pub buffered_bytes: usize,
    /// For one pool.
    #[default(4096)]
    pub waiting_requests: usize,
    #[default(10_000)]
    pub connections: usize,
    #[default(10)]
    pub header_seconds: u64,
    /// Between two requests on a connection, and for a client that takes nothing of its reply.
    #[default(75)]
    pub idle_seconds: u64,
    #[default(120)]
    pub body_seconds: u64,
}

impl Config {
    /// Flags are the caller's to apply.
    pub fn load(
        file: Option<&Path>,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, ConfigError> {
        let mut builder = config::Config::builder();
        if let Some(file) = file {
            let text = std::fs::read_to_string(file)
                .map_err(|error| ConfigError(format!("cannot read {}: {error}", file.display())))?;
            builder = builder
                .add_source(config::File::from_str(text.trim_start_matches('\u{feff}'), config::FileFormat::Toml));
        }
        let mut keys = Vec::new();
        // Ours is the more specific, so it is applied after DATABASE_URL.
        for (name, value) in variables.into_iter().filter(|(_, value)| !value.is_empty()).sorted() {
            let Some(key) = setting_of(&name, &value) else { continue };
            let set = if LIST_KEYS.contains(&key.as_str()) {
                builder.set_override(&key, value.split(',').map(str::trim).collect::<Vec<_>>())
            } else {
                builder.set_override(&key, value)
            };
            builder = set.map_err(|_| ConfigError(format!("{name} is not a setting")))?;
            keys.push((key, name));
        }
        let config: Self =
            builder.build().and_then(config::Config::try_deserialize).map_err(|error| describe(&error, file, &keys))?;
        config.check()?;
        Ok(config)
    }

    pub fn default_policy(&self) -> Result<crate::model::Policy, ConfigError> {
        let given = self.policy.clone();
        let policy = wire::Policy {
            failure_domain: given.failure_domain,
            strategy: given.strategy,
            overcommit: given.overcommit,
            soft_on_failover: given.soft_on_failover,
            when_degraded: given.when_degraded,
            stale_after_seconds: given.stale_after_seconds,
            node_stale_after_seconds: given.node_stale_after_seconds,
            auto_failover: given.auto_failover,
            max_auto_failover_domains: given.max_auto_failover_domains,
            failures: given.failures,
            devices: given.devices,
            ..Default::default()
        };
        policy.into_model(&Default::default()).map_err(|fault| ConfigError(format!("policy.{fault}")))
    }

    fn check(&self) -> Result<(), ConfigError> {
        let limits = self.limits;
        let buffered_bytes = limits.buffered_bytes as u64;
        let ranges = [
            ("database_connections", self.database_connections.into(), 4..=1000),
            ("limits.buffered_bytes", buffered_bytes, 1..=1 << 40),
            ("limits.report_bytes", limits.report_bytes as u64, 1..=buffered_bytes),
            ("limits.request_bytes", limits.request_bytes as u64, 1..=buffered_bytes),
            ("limits.waiting_requests", limits.waiting_requests as u64, 1..=1 << 24),
            ("limits.connections", limits.connections as u64, 1..=1 << 24),
            ("limits.header_seconds", limits.header_seconds, 1..=86_400),
            ("limits.idle_seconds", limits.idle_seconds, 1..=86_400),
            ("limits.body_seconds", limits.body_seconds, 1..=86_400),
        ];
        if let Some((key, _, range)) = ranges.iter().find(|(_, value, range)| !range.contains(value)) {
            return Err(ConfigError(format!("{key} must be from {} to {}", range.start(), range.end())));
        }
        self.tokens.iter().try_for_each(Token::check)?;
        let mut digests = HashSet::new();
        if let Some(token) = self.tokens.iter().find(|token| !digests.insert(token.sha256.to_lowercase())) {
            return Err(ConfigError(format!("token {:?}: an earlier entry has the same sha256", token.name)));
        }
        self.default_policy().map(drop)
    }
}

impl Token {
    pub fn check(&self) -> Result<(), ConfigError> {
        let fault = if self.sha256.len() != 64 || hex::decode(&self.sha256).is_err() {
            "sha256 must be the 64 hexadecimal digits that `plimsoll token` prints"
        } else if self.roles.is_empty() {
            "roles is empty"
        } else if self.nodes.is_some() && self.roles != [Role::Executor] {
            "a token that is limited to nodes has the role executor, and no other"
        } else {
            return Ok(());
        };
        Err(ConfigError(format!("token {:?}: {fault}", self.name)))
    }
}

/// The key that a variable sets, if it is the server's.
fn setting_of(variable: &str, value: &str) -> Option<String> {
    let name = if variable == "DATABASE_URL" { variable } else { variable.strip_prefix(PREFIX)? };
    let is_service_link = value.starts_with("tcp://")
        || ["SERVICE_HOST", "SERVICE_PORT", "PORT_"].iter().any(|part| name.contains(part) && !name.contains("__"));
    let is_others = OTHERS_VARIABLES.contains(&name) || OTHERS_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    (!is_service_link && !is_others).then(|| name.to_lowercase().replace("__", "."))
}

/// `keys` are those that variables set, each with its variable.
fn describe(error: &config::ConfigError, file: Option<&Path>, keys: &[(String, String)]) -> ConfigError {
    let mut text = error.to_string();
    // A value in the wrong place may be a token or a password.
    if let Some((start, end)) =
        text.find("string \"").zip(text.rfind("\", expected")).filter(|(start, end)| start < end)
    {
        text.replace_range(start..=end, "a string");
    }
    ConfigError(match (error, file) {
        // The parser quotes the faulty line, which may be the one with the database's password.
        (config::ConfigError::FileParse { .. }, Some(file)) => {
            let unquoted = text
                .lines()
                .filter(|line| !line.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|'));
            format!("{}: {}", file.display(), unquoted.collect::<Vec<_>>().join(": "))
        }
        _ if text.contains("://") => format!(
            "a URL is not expected {}",
            text.rsplit_once(" for key ").map_or("there".into(), |(_, key)| format!("at {key}"))
        ),
        _ if text.contains("unknown field") => {
            let is_unknown = |part: &str| text.contains(&format!("unknown field `{part}`"));
            let variables = keys.iter().filter(|(key, _)| key.split('.').any(is_unknown)).map(|(_, name)| name.clone());
            let sources = variables.chain(file.map(|file| file.display().to_string()));
            format!("{text} (from {})", sources.format(" or "))
        }
        _ => text,
    })
}
