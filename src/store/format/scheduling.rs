//! What the first release does not know of a shape.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Pairs, is_default, store_labels, stored_enum,
    workload::{Expressions, load_expressions, store_expressions},
};
use crate::model::{HostPort, Lifecycle, Name, PeerTerm, Protocol, Scheduling, Selector, Spread};

stored_enum!(StoredLifecycle for Lifecycle { Replaced, Fenced, Daemon, Bare, Terminating });
stored_enum!(StoredProtocol for Protocol { Tcp, Udp, Sctp });

type StoredSelector = (Pairs, Expressions);
/// With its namespaces and its topology key.
type StoredTerm = (StoredSelector, Vec<Name>, Option<Name>);
/// With its topology key, `maxSkew`, `minDomains`, and whether it honours affinity and taints.
type StoredSpread = (StoredSelector, Option<Name>, u32, u32, bool, bool);

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct StoredScheduling {
    namespace: Name,
    #[serde(skip_serializing_if = "is_default")]
    spread: Vec<StoredSpread>,
    #[serde(skip_serializing_if = "is_default")]
    affinity: Vec<StoredTerm>,
    #[serde(skip_serializing_if = "is_default")]
    anti_affinity: Vec<StoredTerm>,
    #[serde(skip_serializing_if = "is_default")]
    host_ports: Vec<(StoredProtocol, u16)>,
    #[serde(skip_serializing_if = "is_default")]
    lifecycle: Option<StoredLifecycle>,
    #[serde(skip_serializing_if = "is_default")]
    never_preempts: bool,
}

impl From<&Scheduling> for StoredScheduling {
    fn from(it: &Scheduling) -> Self {
        let selector = |it: &Selector| (store_labels(&it.labels), store_expressions(&it.expressions));
        let term = |it: &PeerTerm| (selector(&it.selector), it.namespaces.clone(), it.topology_key.clone());
        let spread = |it: &Spread| {
            let key = it.topology_key.clone();
            (selector(&it.selector), key, it.max_skew, it.min_domains, it.honors_affinity, it.honors_taints)
        };
        Self {
            namespace: it.namespace.clone(),
            spread: it.spread.iter().map(spread).collect(),
            affinity: it.affinity.iter().map(term).collect(),
            anti_affinity: it.anti_affinity.iter().map(term).collect(),
            host_ports: it.host_ports.iter().map(|it| (it.protocol.into(), it.port)).collect(),
            lifecycle: it.lifecycle.map(Into::into),

            never_preempts: it.never_preempts,
        }
    }
}

impl StoredScheduling {
    pub fn load(self) -> Arc<Scheduling> {
        let selector = |(labels, expressions): StoredSelector| Selector {
            labels: labels.into_iter().collect(),
            expressions: load_expressions(expressions),
        };
        let term = |(it, namespaces, topology_key)| PeerTerm { selector: selector(it), namespaces, topology_key };
        let spread = |(it, topology_key, max_skew, min_domains, honors_affinity, honors_taints)| Spread {
            selector: selector(it),
            topology_key,
            max_skew,
            min_domains,
            honors_affinity,
            honors_taints,
        };
        let port = |(protocol, port): (StoredProtocol, _)| HostPort { protocol: protocol.into(), port };
        Arc::new(Scheduling {
            namespace: self.namespace,
            spread: self.spread.into_iter().map(spread).collect(),
            affinity: self.affinity.into_iter().map(term).collect(),
            anti_affinity: self.anti_affinity.into_iter().map(term).collect(),
            host_ports: self.host_ports.into_iter().map(port).collect(),
            lifecycle: self.lifecycle.map(Into::into),

            never_preempts: self.never_preempts,
        })
    }
}
