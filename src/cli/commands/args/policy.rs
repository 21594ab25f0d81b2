use clap::Args;

use crate::{
    formats::notation,
    model::FailureDomain,
    wire::{Name, Node, Policy, Quantity, Resources},
};

#[derive(Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// What is lost at once: node, none, or a node label such as rack or topology.kubernetes.io/zone
    #[arg(long, alias = "domain", value_name = "DOMAIN")]
    failure_domain: Option<Name>,
    /// Multiply each node's capacity for fitting, as in cpu=4
    #[arg(long, value_name = "RESOURCE=RATIO", value_delimiter = ',', value_parser = ratio)]
    overcommit: Vec<(Name, Quantity)>,
    /// A resource that may be oversubscribed during a failover
    #[arg(long, alias = "soft", value_name = "RESOURCE", value_delimiter = ',')]
    soft_on_failover: Vec<Name>,
    /// How many domains may be lost together [default: 1]
    #[arg(long, value_name = "N")]
    failures: Option<u32>,
    /// The resources that come in whole units, or `none` [default: gpu,*/gpu]
    #[arg(long, value_name = "RESOURCE", value_delimiter = ',')]
    devices: Vec<Name>,
}

fn ratio(text: &str) -> Result<(Name, Quantity), String> {
    let (name, ratio) = notation::pair(text)?;
    Ok((name.parse()?, ratio.parse()?))
}

impl PolicyFlags {
    pub fn are_given(&self) -> bool {
        self.failure_domain.is_some()
            || !self.overcommit.is_empty()
            || !self.soft_on_failover.is_empty()
            || self.failures.is_some()
            || !self.devices.is_empty()
    }

    pub fn failure_domain(&self) -> Option<&str> {
        self.failure_domain.as_deref()
    }

    /// Overrides what the flags give. `nodes` are the cluster's, if they are at hand.
    pub fn apply(&self, policy: &mut Policy, nodes: &[Node]) {
        if let Some(domain) = &self.failure_domain {
            let is_label = matches!(FailureDomain::named(domain), FailureDomain::Label(_));
            policy.failure_domain = Some(if is_label { Name(meant_label(domain, nodes)) } else { domain.clone() });
        }
        policy.failures = self.failures.or(policy.failures);
        if !self.devices.is_empty() {
            policy.devices = Some(self.devices.iter().filter(|name| name.0 != "none").cloned().collect());
        }
        for (name, ratio) in &self.overcommit {
            policy.overcommit.get_or_insert_with(Resources::default).0.insert(name.0.clone(), ratio.0);
        }
        if !self.soft_on_failover.is_empty() {
            policy.soft_on_failover = Some(self.soft_on_failover.clone());
        }
    }
}

/// The label that `Rack` or `zone` stands for, if no node has it as typed.
pub fn meant_label(label: &str, nodes: &[Node]) -> crate::model::Name {
    let candidates =
        [label.to_string(), label.to_lowercase(), format!("topology.kubernetes.io/{}", label.to_lowercase())];
    let is_used =
        |key: &String| nodes.iter().filter_map(|node| node.labels.as_ref()).any(|labels| labels.0.contains(key));
    candidates.into_iter().find(is_used).as_deref().unwrap_or(label).into()
}
