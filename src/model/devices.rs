//! Resources that come in whole units, such as GPUs, and which of a node's units something is on.

use std::sync::Arc;

use itertools::Itertools;

use super::{Name, Policy, Resources};
use crate::quantity::Amount;

/// What one device holds, in thousandths.
pub const WHOLE_DEVICE: i32 = 1000;

/// Each a resource and the number of a device, in order. Most workloads have none, and that takes no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Devices(Option<Arc<Vec<(Name, u16)>>>);

impl FromIterator<(Name, u16)> for Devices {
    fn from_iter<I: IntoIterator<Item = (Name, u16)>>(devices: I) -> Self {
        let sorted = devices.into_iter().sorted_unstable().dedup().collect_vec();
        Self((!sorted.is_empty()).then(|| Arc::new(sorted)))
    }
}

impl Devices {
    pub const NONE: Self = Self(None);

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn all(&self) -> &[(Name, u16)] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn of<'a>(&'a self, resource: &'a str) -> impl Iterator<Item = usize> + Clone {
        self.all().iter().filter(move |(name, _)| name == resource).map(|(_, number)| usize::from(*number))
    }

    /// What something of that size puts on each of them.
    pub fn loads<'a>(&'a self, size: &'a Resources) -> impl Iterator<Item = DeviceLoad> {
        self.all().iter().map(|(resource, device)| DeviceLoad {
            resource: resource.clone(),
            device: *device,
            share: size.amount(resource).milli().min(WHOLE_DEVICE.into()) as i32,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceLoad {
    pub resource: Name,
    pub device: u16,
    pub share: i32,
}

/// A share as it is, and anything larger rounded up to whole devices.
pub fn in_devices(amount: Amount) -> Amount {
    let (milli, whole) = (amount.milli(), i128::from(WHOLE_DEVICE));
    if milli <= whole { amount } else { Amount::from_milli((milli + whole - 1) / whole * whole) }
}

impl Policy {
    /// A `*` in a pattern stands for any text.
    pub fn is_device(&self, resource: &str) -> bool {
        let matches = |pattern: &Name| match pattern.split_once('*') {
            Some((start, end)) => resource.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => pattern == resource,
        };
        self.devices.iter().any(matches) && !self.overcommit.contains(resource)
    }

    /// The first resource whose amount is neither a share of one device nor whole devices.
    pub fn broken_device<'a>(&self, size: &'a Resources) -> Option<&'a Name> {
        size.positive().find(|(name, amount)| in_devices(*amount) != *amount && self.is_device(name)).map(|it| it.0)
    }

    pub fn round_devices(&self, size: &mut Resources) {
        while let Some(name) = self.broken_device(size).cloned() {
            size.insert(name.clone(), in_devices(size.amount(&name)));
        }
    }
}
