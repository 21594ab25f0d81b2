use std::{path::PathBuf, time::Duration};

use clap::Args;
use tracing_subscriber::EnvFilter;

use super::{
    Answer, Result,
    args::{PolicyFlags, ServerFlags},
};
use crate::{
    client::Client,
    reporter::{self, Settings},
    wire::{Name, Policy, UsageReport},
};

/// Watch a Kubernetes cluster, and keep a server up to date
///
/// The policy flags count only if the server does not have the cluster yet; later, use `plimsoll policy`.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll kube-report --server http://127.0.0.1:8080 --cluster prod --failure-domain topology.kubernetes.io/zone
  plimsoll kube-report --context staging --cluster staging --once")]
pub struct KubeReport {
    /// The time between full reports; keep it well below the cluster's staleAfterSeconds
    #[arg(long, aliases = ["interval", "heartbeat-seconds"], value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = seconds)]
    heartbeat: u32,
    /// Send one report and exit
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    watched: WatchFlags,
}

// Which cluster is watched, and where it is reported.
#[derive(Args)]
pub struct WatchFlags {
    /// The cluster's name on the server
    #[arg(short, long, alias = "cluster-id", env = "PLIMSOLL_CLIENT_CLUSTER")]
    pub cluster: Name,
    /// The pool that the cluster belongs to
    #[arg(long, env = "PLIMSOLL_CLIENT_POOL")]
    pool: Option<Name>,
    /// [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long)]
    context: Option<String>,
    #[command(flatten)]
    policy: PolicyFlags,
    /// The time without a report after which the cluster is stale
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Policy")]
    pub stale_after: Option<u32>,
    #[command(flatten)]
    server: ServerFlags,
}

pub fn seconds(text: &str) -> std::result::Result<u32, &'static str> {
    let seconds = text.trim_end_matches('s').parse().ok();
    seconds.filter(|seconds| *seconds > 0).ok_or("write a whole number of seconds, from 1")
}

impl WatchFlags {
    /// Starts the log too.
    pub fn start(self, heartbeat: u32) -> Result<(Settings, Client)> {
        let Self { cluster, pool, kubeconfig, context, policy: flags, stale_after, server } = self;
        if stale_after.is_some_and(|seconds| seconds <= heartbeat) {
            return Err(format!("--stale-after must be longer than the --heartbeat of {heartbeat} s").into());
        }
        // The reporter logs kube's errors itself, with what it does about them.
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("plimsoll=info"));
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
        log.with_ansi(console::colors_enabled_stderr()).init();
        let describe = Box::new(move |report: UsageReport| {
            let mut policy = Policy { stale_after_seconds: stale_after, ..Policy::default() };
            flags.apply(&mut policy, report.nodes.as_deref().unwrap_or_default());
            let (cluster_id, pool) = (cluster.clone(), pool.clone());
            UsageReport { cluster_id, pool, policy: Some(policy), ..report }
        });
        let heartbeat = Duration::from_secs(heartbeat.into());
        Ok((Settings { kubeconfig, context, heartbeat, describe }, server.connect()?))
    }
}

impl KubeReport {
    pub fn run(self) -> Result {
        let (settings, server) = self.watched.start(self.heartbeat)?;
        reporter::run(settings, self.once, server).map_err(|error| error.to_string())?;
        Ok(Answer::Yes)
    }
}
