//! What a pool's keeper hands to its reader: the effects that are known to be stored, or a whole copy of the pool.

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, AtomicI64, Ordering},
};

use tokio::sync::Notify;

use super::{load::Committed, watchers::Watchers};
use crate::{model::Time, pool::Pool, store::Head};

/// A read applies what has gathered before it is answered, and this many effects take about a millisecond.
const MOST_UNREAD_EFFECTS: usize = 512;

#[derive(Default)]
pub(super) struct Bulletin {
    pub watchers: Watchers,
    unread: Mutex<Unread>,
    is_pressing: Notify,
    wants_copy: AtomicBool,
    up_since: AtomicI64,
    in_use: AtomicBool,
}

#[derive(Default)]
pub(super) struct Unread {
    pub copy: Option<(Head, Box<Pool>)>,
    /// In order, after the copy.
    pub entries: Vec<Committed>,
    effects: usize,
}

impl Bulletin {
    pub fn post(&self, entry: Committed) {
        let mut unread = self.unread();
        unread.effects += 1 + entry.effects.len();
        unread.entries.push(entry);
        if unread.effects > MOST_UNREAD_EFFECTS || !self.watchers.is_empty() {
            self.is_pressing.notify_one();
        }
    }

    pub fn post_copy(&self, head: Head, copy: Box<Pool>) {
        self.wants_copy.store(false, Ordering::Relaxed);
        let outdated = std::mem::replace(&mut *self.unread(), Unread { copy: Some((head, copy)), ..Unread::default() });
        if outdated.copy.is_some() {
            tokio::task::spawn_blocking(move || drop(outdated));
        }
        self.is_pressing.notify_one();
    }

    pub fn take(&self) -> Option<Unread> {
        Some(std::mem::take(&mut *self.unread())).filter(|it| it.copy.is_some() || !it.entries.is_empty())
    }

    /// Returns once something has been posted that should not wait for the next read.
    pub async fn pressing(&self) {
        self.is_pressing.notified().await;
    }

    /// The keeper's next batch will bring one.
    pub fn ask_for_copy(&self) {
        self.wants_copy.store(true, Ordering::Relaxed);
    }

    pub fn wants_copy(&self) -> bool {
        self.wants_copy.load(Ordering::Relaxed)
    }

    /// Since when reports could have been stored. A node's silence before that does not count.
    pub fn up_since(&self) -> Time {
        self.up_since.load(Ordering::Relaxed)
    }

    pub fn set_up_since(&self, time: Time) {
        self.up_since.store(time, Ordering::Relaxed);
    }

    pub fn is_in_use(&self) -> bool {
        self.in_use.load(Ordering::Relaxed)
    }

    pub fn set_in_use(&self, in_use: bool) {
        self.in_use.store(in_use, Ordering::Relaxed);
    }

    fn unread(&self) -> MutexGuard<'_, Unread> {
        self.unread.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
