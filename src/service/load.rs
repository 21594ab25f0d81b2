//! Builds a pool from its checkpoint and log.

use crate::{
    model::{Effect, Name, Time},
    pool::Pool,
    store::{Checkpoint, Entry, Head, Store, StoreError, decode_effects},
};

/// Compaction can remove the log between the reading of a checkpoint and of what follows it.
const ATTEMPTS: usize = 4;

/// What the store holds of a pool, ready to be replayed.
pub(super) struct Stored {
    pub checkpoint: Option<Checkpoint>,
    pub entries: Vec<Entry>,
}

impl Stored {
    /// The pool as it is now.
    pub async fn latest(store: &Store, pool: &str) -> Result<Self, StoreError> {
        for _ in 0..ATTEMPTS {
            let before = store.head(pool).await?;
            let Some(stored) = Self::until(store, pool, Time::MAX).await? else { continue };
            let head = stored.head();
            if head == before {
                return Ok(stored);
            }
            // Other replicas may have written meanwhile, but the log must never run past the pool's head.
            let after = store.head(pool).await?;
            if head == after || (before.revision < head.revision && head.revision < after.revision) {
                return Ok(stored);
            }
        }
        Err(StoreError::Corrupt(format!("the log of pool {pool:?} does not lead to its head")))
    }

    /// The pool as it was at `time`. `None` if the log no longer reaches back that far.
    pub async fn until(store: &Store, pool: &str, time: Time) -> Result<Option<Self>, StoreError> {
        let checkpoint = store.checkpoint(pool, time).await?;
        let base = checkpoint.as_ref().map(|checkpoint| checkpoint.head).unwrap_or_default();
        let mut entries = store.entries(pool, base.revision).await?;
        if !follow(base, &entries) {
            return Ok(None);
        }
        entries.truncate(entries.iter().position(|entry| entry.at > time).unwrap_or(entries.len()));
        Ok(Some(Self { checkpoint, entries }))
    }

    pub fn head(&self) -> Head {
        let last = self.entries.last().map(|entry| entry.head);
        last.or(self.checkpoint.as_ref().map(|checkpoint| checkpoint.head)).unwrap_or_default()
    }

    /// Also returns the weight of the log that was replayed.
    pub fn build(self, name: Name) -> Result<(Pool, usize), StoreError> {
        let mut pool = Pool::new(name);
        if let Some(checkpoint) = self.checkpoint {
            apply(&mut pool, decode_effects(&checkpoint.payload)?, checkpoint.head.revision, checkpoint.at)?;
        }
        let weight = replay(&mut pool, self.entries, |_| ())?;
        Ok((pool, weight))
    }
}

/// Whether the entries form an unbroken chain from `base`.
pub(super) fn follow(base: Head, entries: &[Entry]) -> bool {
    let heads = [base].into_iter().chain(entries.iter().map(|entry| entry.head));
    entries.iter().zip(heads).all(|(entry, previous)| entry.base == previous)
}

/// An entry of the log, as effects.
#[derive(Clone)]
pub(super) struct Committed {
    pub base: Head,
    pub head: Head,
    pub at: Time,
    pub effects: Vec<Effect>,
}

impl Committed {
    pub fn decode(&Entry { base, head, at, ref payload }: &Entry) -> Result<Self, StoreError> {
        Ok(Self { base, head, at, effects: decode_effects(payload)? })
    }

    pub fn apply(self, pool: &mut Pool) -> Result<(), StoreError> {
        apply(pool, self.effects, self.head.revision, self.at)
    }
}

/// Returns the weight of the entries.
pub(super) fn replay(
    pool: &mut Pool,
    entries: Vec<Entry>,
    mut show: impl FnMut(&Committed),
) -> Result<usize, StoreError> {
    let replay_one = |entry: Entry| {
        let committed = Committed::decode(&entry).inspect(&mut show)?;
        let weight = weight(committed.effects.len(), &entry.payload);
        committed.apply(pool).map(|()| weight)
    };
    entries.into_iter().map(replay_one).sum()
}

pub(super) fn apply(pool: &mut Pool, effects: Vec<Effect>, revision: u64, at: Time) -> Result<(), StoreError> {
    let inconsistent = |error| StoreError::Corrupt(format!("revision {revision} cannot be applied: {error}"));
    pool.replay(effects, revision, at).map_err(inconsistent)
}

/// What one entry costs to keep and to replay, in records.
pub(super) fn weight(effects: usize, payload: &[u8]) -> usize {
    8 + effects.max(payload.len() / 64)
}

/// For a process that serves nothing else, as it replays on the calling thread.
pub async fn load_pool(store: &Store, name: &Name) -> Result<Pool, StoreError> {
    Ok(Stored::latest(store, name).await?.build(name.clone())?.0)
}
