use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{Invalid, Name, Resources, json::short_list, scalar::wire_enum};
use crate::{
    model::{self, FailureDomain, limits},
    quantity::Amount,
};

wire_enum!(Strategy for model::Strategy { Balanced = "balanced", Packed = "packed", Distributed = "distributed" });
wire_enum!(WhenDegraded for model::WhenDegraded { NoWorse = "no-worse", Refuse = "refuse" });

/// What a request leaves out takes the configured default.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// `node`, `none`, or a node label such as `rack`.
    pub failure_domain: Option<Name>,
    pub strategy: Option<Strategy>,
    /// Ratios by which capacity is multiplied for fitting, such as `{"cpu": 4}`. Replies hold numbers.
    #[serde(serialize_with = "ratios")]
    pub overcommit: Option<Resources>,
    /// Resources that may be oversubscribed during a failover.
    #[serde(default, deserialize_with = "short_list")]
    pub soft_on_failover: Option<Vec<Name>>,
    pub when_degraded: Option<WhenDegraded>,
    /// Counted from when the last report arrived. Zero is never.
    pub stale_after_seconds: Option<u32>,
    /// How long a node may go unlisted before it is silent. Zero is never, and without it `staleAfterSeconds` counts.
    pub node_stale_after_seconds: Option<u32>,
    /// Moves the work of a node that goes offline to its failover nodes.
    pub auto_failover: Option<bool>,
    /// With more domains failing over at once, nothing moves.
    pub max_auto_failover_domains: Option<u32>,
    /// How many domains may be lost together.
    #[schema(minimum = 1, maximum = 16)]
    pub failures: Option<u32>,
    /// The resources that come in whole units. One `*` stands for any text.
    #[serde(default, deserialize_with = "short_list")]
    pub devices: Option<Vec<Name>>,
    /// Set in the reply to a change, and ignored in a request, as is `warnings`.
    pub revision: Option<u64>,
    pub warnings: Option<Vec<String>>,
}

fn ratios<S: Serializer>(overcommit: &Option<Resources>, out: S) -> Result<S::Ok, S::Error> {
    let number = |ratio: Amount| match ratio.milli() % 1000 {
        0 => serde_json::Value::from(ratio.as_f64() as u64),
        _ => ratio.as_f64().into(),
    };
    let entries = overcommit.iter().flat_map(|ratios| ratios.0.iter()).map(|(name, ratio)| (name, number(*ratio)));
    entries.collect::<BTreeMap<_, _>>().serialize(out)
}

impl Policy {
    pub fn into_model(self, defaults: &model::Policy) -> Result<model::Policy, Invalid> {
        let overcommit = self.overcommit.map_or_else(|| defaults.overcommit.clone(), |ratios| ratios.0);
        let most = Amount::from_units(limits::OVERCOMMIT_RATIO);
        if let Some((name, _)) = overcommit.iter().find(|(_, ratio)| ratio.is_zero() || **ratio > most) {
            let detail = format!("a ratio must be above 0 and at most {most}");
            return Err(Invalid::new(format!("overcommit.{name}"), detail));
        }
        let soft = self.soft_on_failover.map(|names| names.into_iter().map(Into::into).collect());
        let failures = self.failures.unwrap_or(defaults.failures);
        if !(1..=limits::FAILURES).contains(&failures) {
            return Err(Invalid::new(
                "failures",
                format!("must be from 1 to {}; to check nothing, set failureDomain to none", limits::FAILURES),
            ));
        }
        if let Some(index) = self.devices.iter().flatten().position(|pattern| pattern.matches('*').count() > 1) {
            return Err(Invalid::new(format!("devices[{index}]"), "a pattern has at most one `*`"));
        }
        Ok(model::Policy {
            node_stale_after_seconds: self.node_stale_after_seconds.or(defaults.node_stale_after_seconds),
            auto_failover: self.auto_failover.unwrap_or(defaults.auto_failover),
            max_auto_failover_domains: self.max_auto_failover_domains.unwrap_or(defaults.max_auto_failover_domains),
            failures,
            devices: self
                .devices
                .map_or_else(|| defaults.devices.clone(), |all| all.into_iter().map(Into::into).collect()),
            failure_domain: self
                .failure_domain
                .map_or_else(|| defaults.failure_domain.clone(), |name| FailureDomain::named(&name)),
            strategy: self.strategy.map_or(defaults.strategy, Into::into),
            overcommit,
            soft_on_failover: soft.unwrap_or_else(|| defaults.soft_on_failover.clone()),
            when_degraded: self.when_degraded.map_or(defaults.when_degraded, Into::into),
            stale_after_seconds: self.stale_after_seconds.unwrap_or(defaults.stale_after_seconds),
        })
    }
}

impl From<&model::Policy> for Policy {
    fn from(policy: &model::Policy) -> Self {
        Self {
            failure_domain: Some(Name(policy.failure_domain.name().into())),
            strategy: Some(policy.strategy.into()),
            overcommit: Some(Resources(policy.overcommit.clone())),
            soft_on_failover: Some(policy.soft_on_failover.iter().map(Into::into).collect()),
            when_degraded: Some(policy.when_degraded.into()),
            stale_after_seconds: Some(policy.stale_after_seconds),
            node_stale_after_seconds: policy.node_stale_after_seconds,
            auto_failover: Some(policy.auto_failover),
            max_auto_failover_domains: Some(policy.max_auto_failover_domains),
            failures: Some(policy.failures),
            devices: Some(policy.devices.iter().map(Into::into).collect()),
            revision: None,
            warnings: None,
        }
    }
}
