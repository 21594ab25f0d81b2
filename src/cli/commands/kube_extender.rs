use std::{net::SocketAddr, path::PathBuf};

use clap::Args;

use super::{
    Answer, Result,
    kube_report::{WatchFlags, seconds},
};
use crate::extender::{self, ObjectName, Scope, Settings};

/// A killed extender cannot take back `recoveryBy: plan`, so its cluster goes stale after this many heartbeats.
const HEARTBEATS_UNTIL_STALE: u32 = 3;

/// Make kube-scheduler keep the failover reserve, and follow the plan after a loss
///
/// It runs beside the scheduler, which calls it as an extender, and it reports the cluster in place of `kube-report`.
/// Its token needs the roles executor, controller and viewer. The policy flags count only if the server does not have
/// the cluster yet; later, use `plimsoll policy`.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll kube-extender --cluster prod --failure-domain zone --audit
  plimsoll kube-extender --cluster prod --scheduler-name plimsoll --lease plimsoll/plimsoll-scheduler")]
pub struct KubeExtender {
    /// Refuse and steer nothing; count and log the pods that would have been refused
    #[arg(long)]
    audit: bool,
    /// Where the scheduler calls. Calls carry no credentials, so it must be a loopback address
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8888", value_parser = loopback)]
    listen: SocketAddr,
    /// Where /healthz and /metrics are served
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8889")]
    metrics_listen: SocketAddr,
    /// The schedulerName of the pods that the scheduler handles
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "default-scheduler")]
    scheduler_name: Vec<String>,
    /// The scheduler's leader-election Lease
    #[arg(long, value_name = "NAMESPACE/NAME", default_value = "kube-system/kube-scheduler")]
    lease: ObjectName,
    /// The scheduler's host name, with which it signs that Lease
    #[arg(long, value_name = "HOST", env = "HOSTNAME")]
    scheduler_host: String,
    /// A namespace whose pods are never refused, as those of kube-system are not. Name Plimsoll's and its database's
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "plimsoll")]
    exempt_namespace: Vec<String>,
    /// How many rolling updates may each borrow one pod's room from the reserve at a time
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    max_loans: usize,
    /// Keep the server's last plan in this file, for a restart while the server is away
    #[arg(long, value_name = "FILE")]
    plan_file: Option<PathBuf>,
    /// Keep this PodTemplate, and a CapacityBuffer of the same name, at the size of the reserve
    #[arg(long, value_name = "NAMESPACE/NAME", conflicts_with = "audit")]
    capacity_buffer: Option<ObjectName>,
    /// The version of the CapacityBuffer API that the autoscaler serves
    #[arg(long, value_name = "VERSION", default_value = "v1beta1", value_parser = ["v1alpha1", "v1beta1", "v1"])]
    capacity_buffer_version: String,
    /// The time between full reports. The default of --stale-after is three times this
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = seconds)]
    heartbeat: u32,
    #[command(flatten)]
    watched: WatchFlags,
}

fn loopback(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    let address = text.parse().ok().filter(|address: &SocketAddr| address.ip().is_loopback());
    address.ok_or("write a loopback address such as 127.0.0.1:8888, and run the extender beside the scheduler")
}

impl KubeExtender {
    pub fn run(mut self) -> Result {
        self.watched.stale_after.get_or_insert(self.heartbeat.saturating_mul(HEARTBEATS_UNTIL_STALE));
        let cluster = self.watched.cluster.clone();
        let (reporter, server) = self.watched.start(self.heartbeat)?;
        let settings = Settings {
            reporter,
            cluster,
            is_audit: self.audit,
            listen: self.listen,
            metrics_listen: self.metrics_listen,
            scope: Scope { schedulers: self.scheduler_name, exempt_namespaces: self.exempt_namespace },
            lease: self.lease,
            scheduler_host: self.scheduler_host,
            max_loans: self.max_loans,
            plan_file: self.plan_file,
            buffer: self.capacity_buffer.map(|name| (name, self.capacity_buffer_version)),
        };
        extender::run(settings, server).map_err(|error| error.to_string())?;
        Ok(Answer::Yes)
    }
}
