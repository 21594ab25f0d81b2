use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    stored_enum,
    workload::{StoredShape, StoredWorkload},
};
use crate::model::{Name, Outlook, Placed, RecoveryBy};

stored_enum!(StoredRecoveryBy for RecoveryBy { Plan, Scheduler });

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredOutlook {
    recovery_by: StoredRecoveryBy,
    /// Their nodes are empty.
    pending: Vec<(StoredShape, StoredWorkload)>,
    min_available: Vec<(Name, u32)>,
}

impl From<&Outlook> for StoredOutlook {
    fn from(outlook: &Outlook) -> Self {
        let pending = outlook.pending.iter().map(|workload| Placed::unplanned(workload.clone(), Name::default(), None));
        Self {
            recovery_by: outlook.recovery_by.into(),
            pending: pending.map(|it| (it.workload.shape.as_ref().into(), StoredWorkload::new(&it, 0))).collect(),
            min_available: outlook.min_available.iter().map(|(owner, least)| (owner.clone(), *least)).collect(),
        }
    }
}

impl From<StoredOutlook> for Outlook {
    fn from(stored: StoredOutlook) -> Self {
        let pending = stored.pending.into_iter().filter_map(|(shape, it)| it.load(&[Arc::new(shape.into())]));
        Self {
            recovery_by: stored.recovery_by.into(),
            pending: pending.map(|placed| placed.workload).collect(),
            min_available: stored.min_available.into_iter().collect(),
        }
    }
}
