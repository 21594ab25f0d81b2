use clap::Args;

use super::{
    Result,
    args::{PolicyFlags, ServerFlags, choose_cluster},
    terminal::{self, Output, Page, Table},
};
use crate::wire::{self, Name, Node, NodeLedger, Strategy, WhenDegraded};

/// Show a cluster's policy, or change the parts that flags give
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll policy lon-1
  plimsoll policy lon-1 --failure-domain rack --overcommit cpu=4")]
pub struct Policy {
    /// The cluster, if the server has several
    #[arg(value_name = "CLUSTER", conflicts_with = "cluster")]
    name: Option<Name>,
    /// The same as CLUSTER
    #[arg(short, long)]
    cluster: Option<Name>,
    /// Start from the server's defaults, not from the present policy
    #[arg(long)]
    reset: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    changes: PolicyFlags,
    /// balanced, packed or distributed
    #[arg(long)]
    strategy: Option<Strategy>,
    /// no-worse, or refuse to place in a group that has an uncovered workload
    #[arg(long, value_name = "RULE")]
    when_degraded: Option<WhenDegraded>,
    /// How long after its last report the cluster goes stale; 0 is never
    #[arg(long, alias = "stale-after-seconds", value_name = "SECONDS")]
    stale_after: Option<u32>,
    /// How long a node may go unlisted before it is silent; 0 is never [default: as --stale-after]
    #[arg(long, alias = "node-stale-after-seconds", value_name = "SECONDS")]
    node_stale_after: Option<u32>,
    /// Whether the work of a node that goes offline moves by itself
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true")]
    auto_failover: Option<bool>,
    /// With more domains failing over at once, nothing moves
    #[arg(long, value_name = "N")]
    max_auto_failover_domains: Option<u32>,
    #[command(flatten)]
    server: ServerFlags,
}

impl Policy {
    pub fn run(self) -> Result {
        let client = self.server.connect()?;
        let cluster = choose_cluster(&client, self.name.or(self.cluster).as_ref())?;
        let path = ["clusters", &cluster, "policy"];
        let mut policy = if self.reset { wire::Policy::default() } else { client.get(&path)? };
        let has_own = self.strategy.is_some()
            || self.when_degraded.is_some()
            || self.auto_failover.is_some()
            || self.stale_after.or(self.node_stale_after).or(self.max_auto_failover_domains).is_some();
        if self.reset || has_own || self.changes.are_given() {
            let ledgers: Vec<NodeLedger> = client.list(&["clusters", &cluster, "nodes"])?;
            let nodes: Vec<_> =
                ledgers.into_iter().map(|node| Node { labels: Some(node.labels), ..Node::default() }).collect();
            self.changes.apply(&mut policy, &nodes);
            policy.strategy = self.strategy.or(policy.strategy);
            policy.when_degraded = self.when_degraded.or(policy.when_degraded);
            policy.stale_after_seconds = self.stale_after.or(policy.stale_after_seconds);
            policy.node_stale_after_seconds = self.node_stale_after.or(policy.node_stale_after_seconds);
            policy.auto_failover = self.auto_failover.or(policy.auto_failover);
            policy.max_auto_failover_domains = self.max_auto_failover_domains.or(policy.max_auto_failover_domains);
            policy = client.put(&path, &policy)?;
            terminal::warn(policy.warnings.as_deref().unwrap_or_default());
        }
        self.output.done(&policy, |page| draw(page, &policy))
    }
}

fn draw(page: &mut Page, policy: &wire::Policy) {
    let ratios = policy.overcommit.iter().flat_map(|ratios| ratios.0.iter());
    let span = |seconds: &u32| if *seconds == 0 { "never".into() } else { format!("{seconds} s") };
    let automatic = policy.max_auto_failover_domains.filter(|_| policy.auto_failover == Some(true));
    let settings: [(_, Vec<String>); 10] = [
        ("failure domain", policy.failure_domain.iter().map(ToString::to_string).collect()),
        ("strategy", policy.strategy.iter().map(ToString::to_string).collect()),
        ("overcommit", ratios.map(|(name, ratio)| format!("{name}={}", ratio.as_f64())).collect()),
        ("soft on failover", policy.soft_on_failover.iter().flatten().map(ToString::to_string).collect()),
        ("when degraded", policy.when_degraded.iter().map(ToString::to_string).collect()),
        ("stale after", policy.stale_after_seconds.iter().map(span).collect()),
        (
            "node silent after",
            policy.node_stale_after_seconds.or(policy.stale_after_seconds).iter().map(span).collect(),
        ),
        (
            "auto failover",
            vec![
                automatic
                    .map_or("off".into(), |most| format!("up to {} at once", terminal::count(most as usize, "domain"))),
            ],
        ),
        ("failures", policy.failures.iter().map(ToString::to_string).collect()),
        ("devices", policy.devices.iter().flatten().map(ToString::to_string).collect()),
    ];
    let mut table = Table::new(["setting", "value"]);
    for (setting, values) in settings {
        table.row([setting.into(), if values.is_empty() { "-".into() } else { values.join(", ").into() }]);
    }
    page.table(table);
}
