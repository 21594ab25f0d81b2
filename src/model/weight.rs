//! About how many bytes a thing takes once each copy of it is spelt out, as in a snapshot. Limits on products of
//! sizes, and caches, count in these.

use super::{
    AntiAffinity, Claim, Counter, Details, Expression, HostPort, Name, Node, Outlook, PeerTerm, Port, Rules,
    Scheduling, Selector, Server, Shape, SortedMap, Spread, Stray, Taint, Toleration, Workload,
};
use crate::quantity::Amount;

pub trait Weight {
    fn weight(&self) -> usize;
}

impl Weight for Name {
    fn weight(&self) -> usize {
        // JSON spells a control character in six bytes, and a quote in two.
        let escapes =
            self.bytes().map(|byte| 5 * usize::from(byte < b' ') + usize::from(byte == b'"' || byte == b'\\'));
        24 + self.len() + escapes.sum::<usize>()
    }
}

impl Weight for Amount {
    fn weight(&self) -> usize {
        16
    }
}

impl Weight for u32 {
    fn weight(&self) -> usize {
        8
    }
}

impl Weight for Counter {
    fn weight(&self) -> usize {
        32
    }
}

impl Weight for HostPort {
    fn weight(&self) -> usize {
        32
    }
}

impl Weight for Outlook {
    fn weight(&self) -> usize {
        self.pending.weight() + self.min_available.names().map(Weight::weight).sum::<usize>()
    }
}

impl<T: Weight> Weight for std::sync::Arc<T> {
    fn weight(&self) -> usize {
        T::weight(self)
    }
}

impl<T: Weight> Weight for Option<T> {
    fn weight(&self) -> usize {
        self.as_ref().map_or(0, T::weight)
    }
}

impl<T: Weight> Weight for Vec<T> {
    /// An entry that holds nothing still takes a place.
    fn weight(&self) -> usize {
        self.iter().map(|entry| entry.weight().max(24)).sum()
    }
}

impl<V: Weight> Weight for SortedMap<V> {
    fn weight(&self) -> usize {
        self.iter().map(|(name, value)| name.weight() + value.weight()).sum()
    }
}

macro_rules! weighs {
    ($($type:ty: $($field:tt),+;)+) => {$(
        impl Weight for $type {
            fn weight(&self) -> usize {
                0 $(+ self.$field.weight())+
            }
        }
    )+};
}

weighs! {
    AntiAffinity: key, topology_key;
    Claim: id, unreported, metadata;
    Details: labels, annotations, owner, resources_used, server, claims, resizing_to;
    Expression: key, values;
    Node: labels, taints, capacity, baseline;
    PeerTerm: selector, namespaces, topology_key;
    Port: 0;
    Rules: node_selector, node_affinity, tolerations, volumes;
    Scheduling: namespace, spread, affinity, anti_affinity, host_ports;
    Selector: labels, expressions;
    Server: state, address, ports, counters;
    Shape: resources, replicated, rules, anti_affinity, scheduling, unmodelled;
    Spread: selector, topology_key;
    Taint: key, value;
    Toleration: key, value;
}

impl Weight for Workload {
    fn weight(&self) -> usize {
        self.shape.weight() + self.details().weight()
    }
}

impl Weight for Stray {
    fn weight(&self) -> usize {
        self.resources.weight() + self.takeover.as_ref().map_or(0, |placed| placed.workload.weight())
    }
}
