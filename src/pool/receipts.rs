//! Idempotency keys, and the links from workloads to the allocations and claims that own them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use smol_str::format_smolstr;

use super::{Context, Error, Pool, Sight, claims::Location};
use crate::model::{Effect, Name, Outcome, Receipt, ReceiptKey, Route, Time, Workload};

/// How long a retry is told that its allocation or claim has ended.
const ENDED_MS: Time = 10 * 60 * 1000;
/// An evacuation has no end of its own.
const EVACUATION_MS: Time = 24 * 60 * 60 * 1000;
const MOST_FORGOTTEN_PER_WRITE: usize = 256;

#[derive(Clone, Debug)]
pub struct Idempotency {
    /// The token's name. Keys of different callers never meet.
    pub caller: Name,
    pub key: Name,
    /// Of the request's body.
    pub digest: Name,
}

#[derive(Clone, Default)]
pub(super) struct Receipts {
    by_key: BTreeMap<ReceiptKey, Arc<Receipt>>,
    live_by_id: BTreeMap<Name, ReceiptKey>,
    by_deadline: BTreeSet<(Time, ReceiptKey)>,
}

impl Receipts {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn dump(&self) -> impl Iterator<Item = Effect> + '_ {
        self.by_key.iter().map(|(key, receipt)| Effect::Receipt { key: key.clone(), receipt: Some(receipt.clone()) })
    }
}

/// An allocation's queues are in its request, which has been checked.
fn is_in_sight(outcome: &Outcome, sight: &Sight) -> bool {
    match outcome {
        Outcome::Placed { cluster, .. } => sight.has_cluster(cluster),
        Outcome::Claimed(claimed) => sight.has_cluster(&claimed.cluster) && sight.has_queue(&claimed.queue),
        Outcome::Waiting | Outcome::Evacuated(_) | Outcome::Ended => true,
    }
}

impl Pool {
    /// The first answer to this request, if it is a retry.
    pub(super) fn recall(&mut self, route: Route, context: &Context) -> Result<Option<Arc<Receipt>>, Error> {
        let Some(Idempotency { caller, key, digest }) = &context.idempotency else { return Ok(None) };
        let find = |caller: &Name, key: Name| {
            let receipt = self.receipts.by_key.get(&ReceiptKey { route, caller: caller.clone(), key });
            receipt.filter(|receipt| receipt.forget_at.is_none_or(|deadline| context.now < deadline))
        };
        // A key that was stored without a caller, or with its quotes, is the caller's if the very request is.
        let is_own =
            |receipt: &&Arc<Receipt>| receipt.digest == *digest && is_in_sight(&receipt.outcome, &context.sight);
        let unowned = |key| find(&Name::default(), key).filter(is_own);
        let quoted = || format_smolstr!("\"{}\"", key.replace('\\', "\\\\").replace('"', "\\\""));
        let receipt = match find(caller, key.clone()).or_else(|| unowned(key.clone())).or_else(|| unowned(quoted())) {
            None => return Ok(None),
            Some(receipt) if receipt.digest != *digest => return Err(Error::IdempotencyMismatch),
            Some(receipt) if receipt.outcome == Outcome::Ended => return Err(Error::Ended(receipt.id.clone())),
            Some(receipt) if !is_own(&receipt) => return Err(Error::Forbidden("may no longer see what that key made")),
            Some(receipt) => receipt.clone(),
        };
        self.batch.repeats_an_answer = true;
        Ok(Some(receipt))
    }

    pub(super) fn remember(&mut self, route: Route, context: &Context, outcome: impl FnOnce() -> Outcome) {
        let Some(Idempotency { caller, key, digest }) = context.idempotency.clone() else { return };
        let forget_at = matches!(route, Route::Evacuations | Route::Moves).then_some(context.now + EVACUATION_MS);
        let receipt = Receipt { digest, id: context.id.clone(), outcome: outcome(), forget_at };
        self.set_receipt(ReceiptKey { route, caller, key }, Some(Arc::new(receipt)));
    }

    pub(super) fn set_receipt(&mut self, key: ReceiptKey, receipt: Option<Arc<Receipt>>) {
        let receipts = &mut self.receipts;
        let former = receipts.by_key.remove(&key);
        if let Some(former) = &former {
            match former.forget_at {
                Some(deadline) => drop(receipts.by_deadline.remove(&(deadline, key.clone()))),
                None => drop(receipts.live_by_id.remove(&former.id)),
            }
        }
        if let Some(receipt) = &receipt {
            match receipt.forget_at {
                Some(deadline) => drop(receipts.by_deadline.insert((deadline, key.clone()))),
                None => drop(receipts.live_by_id.insert(receipt.id.clone(), key.clone())),
            }
            receipts.by_key.insert(key.clone(), receipt.clone());
        }
        self.record(Effect::Receipt { key: key.clone(), receipt }, Effect::Receipt { key, receipt: former });
    }

    pub(super) fn forget_receipts(&mut self, now: Time) {
        for _ in 0..MOST_FORGOTTEN_PER_WRITE {
            let Some((_, key)) = self.receipts.by_deadline.first().filter(|(deadline, _)| *deadline <= now) else {
                break;
            };
            self.set_receipt(key.clone(), None);
        }
    }

    /// Follows one workload's change. `now` is given when deciding; a replay brings the ended receipts with it.
    pub(super) fn index_ownership(
        &mut self,
        cluster: &Name,
        before: Option<&Workload>,
        after: Option<&Workload>,
        now: Option<Time>,
    ) {
        let (left, joined) = (before.and_then(|w| w.allocation.as_ref()), after.and_then(|w| w.allocation.as_ref()));
        self.count_preemptible(before, -1);
        if left != joined {
            if let Some(id) = left.filter(|id| self.leave_allocation(id)) {
                self.end_receipt(id, now);
            }
            if let Some((id, workload)) = joined.zip(after) {
                self.join_allocation(id, cluster, &workload.name);
            }
        }
        self.count_preemptible(after, 1);
        let [former, present] = [before, after].map(|workload| workload.map_or(&[][..], |it| &it.details().claims));
        if former.iter().map(|claim| &claim.id).eq(present.iter().map(|claim| &claim.id)) {
            return;
        }
        let [former, present] =
            [former, present].map(|claims| BTreeSet::from_iter(claims.iter().map(|claim| &claim.id)));
        for &id in former.difference(&present) {
            self.claims.remove(id);
            self.end_receipt(id, now);
        }
        for (&id, workload) in present.difference(&former).filter_map(|id| Some((id, after?))) {
            self.claims.insert(id.clone(), Location { cluster: cluster.clone(), server: workload.name.clone() });
        }
    }

    pub fn require_owned(&self, id: &Name) -> Result<(), Error> {
        let is_known =
            self.allocations.contains_key(id) || self.claims.contains_key(id) || self.line.waiters.contains_key(id);
        is_known.then_some(()).ok_or_else(|| Error::unknown("allocation or claim", id))
    }

    /// For an allocation that has waited.
    pub(super) fn update_receipt(&mut self, id: &Name, outcome: Outcome) {
        let Some(key) = self.receipts.live_by_id.get(id).cloned() else { return };
        let receipt = Receipt { outcome, ..Receipt::clone(&self.receipts.by_key[&key]) };
        self.set_receipt(key, Some(Arc::new(receipt)));
    }

    pub(super) fn end_receipt(&mut self, id: &Name, now: Option<Time>) {
        let Some((now, key)) = now.zip(self.receipts.live_by_id.get(id).cloned()) else { return };
        let digest = self.receipts.by_key[&key].digest.clone();
        let ended = Receipt { digest, id: id.clone(), outcome: Outcome::Ended, forget_at: Some(now + ENDED_MS) };
        self.set_receipt(key, Some(Arc::new(ended)));
    }
}
