//! How effects and samples are stored, as JSON in an envelope.
//!
//! The types here are the storage format, and belong to nothing else. What one release has written, every later
//! one must read: add only fields that have defaults, or new kinds of entry. Each type refuses what it does not know,
//! or a replica that lags in an upgrade would drop it at its next checkpoint. The first release refuses unknown kinds
//! but not unknown fields, so every record has an entry of a kind that it lacks.

mod envelope;
mod node;
mod outlook;
mod pool;
mod scheduling;
#[cfg(test)]
mod tests;
mod waiting;
mod workload;

use std::{borrow::Borrow, sync::Arc};

use foldhash::HashMap;

use serde::{Deserialize, Serialize};

use self::{
    envelope::{Envelope, open},
    node::StoredNode,
    outlook::StoredOutlook,
    pool::{StoredPolicy, StoredPulse, StoredQueue, StoredReceipt, StoredRoute, StoredSample, StoredTotals},
    waiting::{StoredMeter, StoredWaiter},
    workload::{StoredShape, StoredWorkload},
};
use super::StoreError;
use crate::{
    model::{DEFAULT, Devices, Effect, Labels, Name, ReceiptKey, Resources, Sample, Shape, Time, Unheard, Withdrawal},
    quantity::Amount,
};

/// Names with amounts in thousandths.
type Amounts = Vec<(Name, i128)>;
type Pairs = Vec<(Name, Name)>;

fn store_amounts(resources: &Resources) -> Amounts {
    resources.iter().map(|(name, amount)| (name.clone(), amount.milli())).collect()
}

fn load_amounts(amounts: Amounts) -> Resources {
    amounts.into_iter().map(|(name, milli)| (name, Amount::from_milli(milli))).collect()
}

/// Each a resource and the number of a device.
type Numbered = Vec<(Name, u16)>;

fn store_labels(labels: &Labels) -> Pairs {
    labels.iter().map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// An enum of the model, under names that are fixed here.
macro_rules! stored_enum {
    ($type:ident for $model:ty { $($variant:ident),+ }) => {
        #[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
        pub enum $type { $($variant),+ }

        impl From<$type> for $model {
            fn from(value: $type) -> Self {
                match value { $($type::$variant => Self::$variant),+ }
            }
        }

        impl From<$model> for $type {
            fn from(value: $model) -> Self {
                match value { $(<$model>::$variant => Self::$variant),+ }
            }
        }
    };
}
use stored_enum;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(rename_all = "snake_case")]
enum Entry {
    /// The cluster that the following entries are about.
    In(Name),
    /// Workloads refer to shapes by the order in which these come.
    Shape(Box<StoredShape>),
    Cluster(Option<Box<StoredPolicy>>),
    Pulse(StoredPulse),
    Totals(Option<Box<StoredTotals>>),
    Outlook(Box<StoredOutlook>),
    /// Says only that the record may have fields which the first release lacks.
    Extended,
    Node(Box<StoredNode>),
    NoNode(Name),
    Workload(StoredWorkload),
    NoWorkload(Name),
    Queue(Name, Option<StoredQueue>),
    Receipt(StoredRoute, Name, Option<Box<StoredReceipt>>),
    /// The same after the name of the token that it belongs to.
    ReceiptOf(Name, StoredRoute, Name, Option<Box<StoredReceipt>>),
    /// The node and the workload; and the time, with the queue of one that was released.
    Withdrawal(Name, Name, Option<(Time, Option<Name>)>),
    /// The same with the size and devices of a copy that no report has shown, whether the node may send it on, and
    /// whether it was evicted.
    Unheard(Name, Name, Time, Option<Name>, Amounts, Numbered, bool, bool),
    Waiter(Name, Option<Box<StoredWaiter>>),
    Meter(Name, StoredMeter),
}

/// Writes a JSON array entry by entry, so that a large state is never held twice.
#[derive(Default)]
struct Writer {
    envelope: Envelope,
    cluster: Option<Name>,
    shapes: HashMap<Arc<Shape>, usize>,
    /// The same by address, which is far quicker to hash.
    known: HashMap<usize, usize>,
}

impl Writer {
    fn push(&mut self, entry: &Entry) {
        self.envelope.add(",", entry);
    }

    fn enter(&mut self, cluster: &Name) {
        if self.cluster.as_ref() != Some(cluster) {
            self.cluster = Some(cluster.clone());
            self.push(&Entry::In(cluster.clone()));
        }
    }

    fn number(&mut self, shape: &Arc<Shape>) -> usize {
        let address = Arc::as_ptr(shape).addr();
        self.known.get(&address).or_else(|| self.shapes.get(shape)).copied().unwrap_or_else(|| {
            let number = self.shapes.len();
            self.shapes.insert(shape.clone(), number);
            self.known.insert(address, number);
            self.push(&Entry::Shape(Box::new(shape.as_ref().into())));
            number
        })
    }

    fn write(&mut self, effect: &Effect) {
        if let Some(cluster) = effect.cluster() {
            self.enter(cluster);
        }

        let entry = match effect {
            Effect::Outlook { outlook, .. } => Entry::Outlook(Box::new(outlook.as_ref().into())),
            Effect::Cluster { policy, .. } => Entry::Cluster(policy.as_deref().map(|policy| Box::new(policy.into()))),
            Effect::Pulse { pulse, .. } => Entry::Pulse((*pulse).into()),
            Effect::Totals { totals, .. } => Entry::Totals(totals.as_deref().map(|totals| Box::new(totals.into()))),
            Effect::Node { record: Some(record), .. } => Entry::Node(Box::new(record.as_ref().into())),
            Effect::Node { name, record: None, .. } => Entry::NoNode(name.clone()),
            Effect::Workload { placed: Some(placed), .. } => {
                Entry::Workload(StoredWorkload::new(placed, self.number(&placed.workload.shape)))
            }
            Effect::Workload { name, placed: None, .. } => Entry::NoWorkload(name.clone()),
            Effect::Queue { name, settings } => Entry::Queue(name.clone(), settings.as_ref().map(Into::into)),
            Effect::Waiter { id, waiter } => Entry::Waiter(id.clone(), waiter.as_deref().map(|it| Box::new(it.into()))),
            Effect::Meter { queue, meter } => Entry::Meter(queue.clone(), meter.as_ref().into()),
            Effect::Withdrawal {
                node,
                workload,
                withdrawal: Some(it @ Withdrawal { unheard: Some(copy), .. }),
                ..
            } => {
                let (size, devices, queue) =
                    (store_amounts(&copy.resources), copy.devices.all().into(), it.released_from.clone());
                Entry::Unheard(
                    node.clone(),
                    workload.clone(),
                    it.at,
                    queue,
                    size,
                    devices,
                    copy.may_send,
                    copy.is_evicted,
                )
            }
            Effect::Withdrawal { node, workload, withdrawal: it, .. } => {
                Entry::Withdrawal(node.clone(), workload.clone(), it.clone().map(|it| (it.at, it.released_from)))
            }
            Effect::Receipt { key: ReceiptKey { route, caller, key }, receipt } => {
                let (route, key) = ((*route).into(), key.clone());
                let receipt = receipt.as_deref().map(|receipt| Box::new(receipt.into()));
                match caller.as_str() {
                    "" => Entry::Receipt(route, key, receipt),
                    _ => Entry::ReceiptOf(caller.clone(), route, key, receipt),
                }
            }
        };
        self.push(&entry);
    }
}

pub fn encode_effects(effects: impl IntoIterator<Item: Borrow<Effect>>) -> Vec<u8> {
    let mut writer = Writer::default();
    writer.envelope.add("[", &Entry::Extended);
    effects.into_iter().for_each(|effect| writer.write(effect.borrow()));
    writer.envelope.seal("]")
}

pub fn decode_effects(payload: &[u8]) -> Result<Vec<Effect>, StoreError> {
    let entries: Vec<Entry> = open(payload)?;
    let (mut current, mut shapes) = (Name::default(), Vec::<Arc<Shape>>::new());
    let mut effects = Vec::with_capacity(entries.len());
    for entry in entries {
        let cluster = current.clone();
        let effect = match entry {
            Entry::In(name) => {
                current = name;
                continue;
            }
            Entry::Shape(shape) => {
                shapes.push(Arc::new((*shape).into()));
                continue;
            }
            Entry::Extended => continue,
            Entry::Outlook(outlook) => Effect::Outlook { cluster, outlook: Arc::new((*outlook).into()) },
            Entry::Cluster(policy) => {
                Effect::Cluster { cluster, policy: policy.map(|policy| Arc::new((*policy).into())) }
            }
            Entry::Pulse(pulse) => Effect::Pulse { cluster, pulse: pulse.into() },
            Entry::Totals(totals) => {
                Effect::Totals { cluster, totals: totals.map(|totals| Arc::new((*totals).into())) }
            }
            Entry::Node(mut node) => {
                let (name, dismissed) = (node.name.clone(), std::mem::take(&mut node.dismissed));
                let record = Some(Arc::new((*node).into()));
                effects.push(Effect::Node { cluster: cluster.clone(), name: name.clone(), record });
                effects.extend(dismissed.into_iter().map(|workload| Effect::Withdrawal {
                    cluster: cluster.clone(),
                    node: name.clone(),
                    workload,
                    withdrawal: Some(Withdrawal {
                        at: Withdrawal::WHILE_OFFLINE,
                        released_from: Some(DEFAULT),
                        unheard: None,
                    }),
                }));
                continue;
            }
            Entry::NoNode(name) => Effect::Node { cluster, name, record: None },
            Entry::Workload(workload) => {
                let placed = workload
                    .load(&shapes)
                    .ok_or_else(|| StoreError::Corrupt("a workload's shape is missing".into()))?;
                Effect::Workload { cluster, name: placed.workload.name.clone(), placed: Some(placed) }
            }
            Entry::NoWorkload(name) => Effect::Workload { cluster, name, placed: None },
            Entry::Queue(name, settings) => Effect::Queue { name, settings: settings.map(Into::into) },
            Entry::Receipt(route, key, stored) => receipt(Name::default(), route, key, stored),
            Entry::ReceiptOf(caller, route, key, stored) => receipt(caller, route, key, stored),
            Entry::Waiter(id, waiter) => Effect::Waiter { id, waiter: waiter.map(|it| Arc::new((*it).into())) },
            Entry::Meter(queue, meter) => Effect::Meter { queue, meter: Box::new(meter.into()) },
            Entry::Unheard(node, workload, at, released_from, size, devices, may_send, is_evicted) => {
                let copy = Unheard {
                    resources: load_amounts(size),
                    devices: Devices::from_iter(devices),
                    may_send,
                    is_evicted,
                };
                let withdrawal = Some(Withdrawal { at, released_from, unheard: Some(Arc::new(copy)) });
                Effect::Withdrawal { cluster, node, workload, withdrawal }
            }
            Entry::Withdrawal(node, workload, stored) => {
                let withdrawal = stored.map(|(at, released_from)| Withdrawal { at, released_from, unheard: None });
                Effect::Withdrawal { cluster, node, workload, withdrawal }
            }
        };
        effects.push(effect);
    }
    Ok(effects)
}

fn receipt(caller: Name, route: StoredRoute, key: Name, stored: Option<Box<StoredReceipt>>) -> Effect {
    let key = ReceiptKey { route: route.into(), caller, key };
    Effect::Receipt { key, receipt: stored.map(|receipt| Arc::new((*receipt).into())) }
}

pub fn encode_sample(sample: &Sample) -> Vec<u8> {
    let mut envelope = Envelope::default();
    envelope.add("", &StoredSample::from(sample));
    envelope.seal("")
}

pub fn decode_sample(payload: &[u8]) -> Result<Sample, StoreError> {
    open::<StoredSample>(payload).map(Into::into)
}
