//! The callers who wait for a pool to change. Each holds a channel, and no thread.

use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use tokio::sync::watch;

use crate::{model::Name, pool::Pool};

/// A cluster and one of its nodes, or `None` for the whole pool.
pub(super) type Subject = Option<(Name, Name)>;

/// Each channel holds the last revision that concerned its subject, or `None` while that is not known to exist.
#[derive(Default)]
pub(super) struct Watchers(Mutex<HashMap<Subject, watch::Sender<Option<u64>>>>);

impl Watchers {
    /// Subscribe first and read afterwards, so that no change falls in between.
    pub fn subscribe(&self, subject: Subject) -> watch::Receiver<Option<u64>> {
        self.channels().entry(subject).or_default().subscribe()
    }

    pub fn is_empty(&self) -> bool {
        self.channels().is_empty()
    }

    pub fn wake(&self, pool: &Pool) {
        self.channels().retain(|subject, channel| {
            let latest = match subject {
                None => Some(pool.revision()),
                Some((cluster, node)) => pool.cluster(cluster).ok().and_then(|cluster| cluster.news_for(node)),
            };
            channel.send_if_modified(|known| std::mem::replace(known, latest) != latest);
            !channel.is_closed()
        });
    }

    fn channels(&self) -> MutexGuard<'_, HashMap<Subject, watch::Sender<Option<u64>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
