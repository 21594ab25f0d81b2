//! A workload's rules about other workloads, and what a scheduler does with it, close to how Kubernetes writes them.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{Invalid, Name, Selector, Term, Text, each, json::short_list, non_empty, scalar::wire_enum};
use crate::model::{self, limits};

wire_enum!(Lifecycle for model::Lifecycle {
    Replaced = "replaced",
    Fenced = "fenced",
    Daemon = "daemon",
    Bare = "bare",
    Terminating = "terminating",
});
wire_enum!(Protocol for model::Protocol { Tcp = "TCP", Udp = "UDP", Sctp = "SCTP" });
wire_enum!(NodePolicy { Honor = "Honor", Ignore = "Ignore" });
wire_enum!(PreemptionPolicy { PreemptLowerPriority = "PreemptLowerPriority", Never = "Never" });
wire_enum!(WhenUnsatisfiable { DoNotSchedule = "DoNotSchedule", ScheduleAnyway = "ScheduleAnyway" });

/// In a report it replaces the whole of what the workload had.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scheduling {
    /// Where selectors find it, and where its own look. The default is its queue.
    pub namespace: Option<Name>,
    #[serde(default, deserialize_with = "short_list")]
    pub topology_spread_constraints: Option<Vec<Spread>>,
    /// It runs only beside a workload that all of these pick.
    #[serde(default, deserialize_with = "short_list")]
    pub pod_affinity: Option<Vec<PeerTerm>>,
    /// It never runs beside a workload that one of these picks, whichever of the two comes first.
    #[serde(default, deserialize_with = "short_list")]
    pub pod_anti_affinity: Option<Vec<PeerTerm>>,
    #[serde(default, deserialize_with = "short_list")]
    pub host_ports: Option<Vec<HostPort>>,
    /// What becomes of it when its node is lost.
    pub lifecycle: Option<Lifecycle>,
    /// Higher ones get cover first, and under `recoveryBy: scheduler` they preempt lower ones.
    pub preemption_policy: Option<PreemptionPolicy>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PeerTerm {
    pub label_selector: Selector,
    /// The default is the workload's own. `*` is all.
    #[serde(default, deserialize_with = "short_list")]
    pub namespaces: Option<Vec<Name>>,
    /// The node label whose value they share. Without it, they share a node.
    pub topology_key: Option<Text>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spread {
    pub label_selector: Selector,
    /// The node label whose values are to hold even numbers. Without it, nodes are.
    pub topology_key: Option<Text>,
    #[schema(minimum = 1)]
    pub max_skew: u32,
    pub min_domains: Option<u32>,
    /// The default is `Honor`.
    pub node_affinity_policy: Option<NodePolicy>,
    /// The default is `Ignore`, under which dead nodes still count.
    pub node_taints_policy: Option<NodePolicy>,
    /// The workload's own values of these labels join the selector.
    #[serde(default, deserialize_with = "short_list")]
    pub match_label_keys: Option<Vec<Text>>,
    /// A constraint with `ScheduleAnyway` is dropped.
    pub when_unsatisfiable: Option<WhenUnsatisfiable>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostPort {
    #[schema(minimum = 1)]
    pub port: u16,
    /// The default is `TCP`.
    pub protocol: Option<Protocol>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    /// The nodes that can reach it.
    #[serde(default, deserialize_with = "short_list")]
    pub node_affinity: Option<Vec<Term>>,
}

fn topology(key: Option<Text>) -> Option<model::Name> {
    key.map(|key| key.0).filter(|key| !key.is_empty())
}

fn few<T, U>(
    field: &str,
    list: Option<Vec<T>>,
    convert: impl FnMut(T) -> Result<U, Invalid>,
) -> Result<Vec<U>, Invalid> {
    match list.unwrap_or_default() {
        list if list.len() > limits::PEER_TERMS => {
            Err(Invalid::new(field, format!("more than {} entries", limits::PEER_TERMS)))
        }
        list => each(field, list, convert),
    }
}

impl Scheduling {
    /// `labels` are those that come with it.
    pub(super) fn into_model(self, labels: Option<&model::Labels>) -> Result<model::Scheduling, Invalid> {
        let spread = few("topologySpreadConstraints", self.topology_spread_constraints, |it| it.into_model(labels))?;
        let port = |it: HostPort| match it.port {
            0 => Err(Invalid::new("port", "must be from 1 to 65535")),
            port => Ok(model::HostPort { port, protocol: it.protocol.map(Into::into).unwrap_or_default() }),
        };
        let ports = each("hostPorts", self.host_ports.unwrap_or_default(), port)?;
        Ok(model::Scheduling {
            namespace: self.namespace.unwrap_or_default().0,
            spread: spread.into_iter().flatten().collect(),
            affinity: few("podAffinity", self.pod_affinity, PeerTerm::into_model)?,
            anti_affinity: few("podAntiAffinity", self.pod_anti_affinity, PeerTerm::into_model)?,
            host_ports: ports.into_iter().sorted_unstable().dedup().collect(),
            lifecycle: self.lifecycle.map(Into::into),

            never_preempts: self.preemption_policy == Some(PreemptionPolicy::Never),
        })
    }
}

impl From<&model::Scheduling> for Scheduling {
    fn from(it: &model::Scheduling) -> Self {
        let port = |it: &model::HostPort| HostPort { port: it.port, protocol: Some(it.protocol.into()) };
        Self {
            namespace: Some((&it.namespace).into()),
            topology_spread_constraints: non_empty(it.spread.iter().map(Into::into)),
            pod_affinity: non_empty(it.affinity.iter().map(Into::into)),
            pod_anti_affinity: non_empty(it.anti_affinity.iter().map(Into::into)),
            host_ports: non_empty(it.host_ports.iter().map(port)),
            lifecycle: it.lifecycle.map(Into::into),

            preemption_policy: it.never_preempts.then_some(PreemptionPolicy::Never),
        }
    }
}

impl PeerTerm {
    fn into_model(self) -> Result<model::PeerTerm, Invalid> {
        Ok(model::PeerTerm {
            selector: self.label_selector.into_model().map_err(|fault| fault.within("labelSelector"))?,
            namespaces: self.namespaces.into_iter().flatten().map(|name| name.0).sorted_unstable().dedup().collect(),
            topology_key: topology(self.topology_key),
        })
    }
}

impl From<&model::PeerTerm> for PeerTerm {
    fn from(term: &model::PeerTerm) -> Self {
        let (label_selector, topology_key) = ((&term.selector).into(), term.topology_key.as_ref().map(Into::into));
        Self { label_selector, namespaces: non_empty(term.namespaces.iter().map(Into::into)), topology_key }
    }
}

impl Spread {
    fn into_model(self, labels: Option<&model::Labels>) -> Result<Option<model::Spread>, Invalid> {
        if !(1..=i32::MAX as u32).contains(&self.max_skew) {
            return Err(Invalid::new("maxSkew", format!("must be from 1 to {}", i32::MAX)));
        }
        let mut selector = self.label_selector.into_model().map_err(|fault| fault.within("labelSelector"))?;
        for key in self.match_label_keys.into_iter().flatten() {
            let labels =
                labels.ok_or_else(|| Invalid::new("matchLabelKeys", "needs the workload's labels beside it"))?;
            let Some(value) = labels.get(&key) else { continue };
            let values = [value.clone()].into_iter().collect();
            let own = model::Expression { key: key.0, operator: model::Operator::In, values };
            selector.expressions.extend(Some(own).filter(|own| !selector.expressions.contains(own)));
        }
        Ok((self.when_unsatisfiable != Some(WhenUnsatisfiable::ScheduleAnyway)).then(|| model::Spread {
            selector,
            topology_key: topology(self.topology_key),
            max_skew: self.max_skew,
            min_domains: self.min_domains.unwrap_or(1),
            honors_affinity: self.node_affinity_policy != Some(NodePolicy::Ignore),
            honors_taints: self.node_taints_policy == Some(NodePolicy::Honor),
        }))
    }
}

impl From<&model::Spread> for Spread {
    fn from(spread: &model::Spread) -> Self {
        let policy = |honors| Some(if honors { NodePolicy::Honor } else { NodePolicy::Ignore });
        Self {
            label_selector: (&spread.selector).into(),
            topology_key: spread.topology_key.as_ref().map(Into::into),
            max_skew: spread.max_skew,
            min_domains: (spread.min_domains != 1).then_some(spread.min_domains),
            node_affinity_policy: policy(spread.honors_affinity),
            node_taints_policy: policy(spread.honors_taints),
            match_label_keys: None,
            when_unsatisfiable: None,
        }
    }
}

impl Volume {
    pub(super) fn into_model(self) -> Result<model::NodeTerms, Invalid> {
        each("nodeAffinity", self.node_affinity.unwrap_or_default(), Term::into_model)
    }

    pub(super) fn of(terms: &model::NodeTerms) -> Self {
        Self { node_affinity: Some(terms.iter().map(|term| Term::of(term)).collect()) }
    }
}
