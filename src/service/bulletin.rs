//! What a pool's keeper hands to its reader, in order: what is known to be stored, and the chores that follow from it.

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, AtomicI64, Ordering},
};

use tokio::sync::{Notify, watch};

use super::{chores::Due, load::Committed, watchers::Watchers};
use crate::{model::Time, pool::Pool, store::Head};

/// A read applies what has gathered before it is answered, and this many effects take about a millisecond.
const MOST_UNREAD_EFFECTS: usize = 512;

#[derive(Default)]
pub(super) struct Bulletin {
    pub watchers: Watchers,
    unread: Mutex<Unread>,
    is_pressing: Notify,
    /// The head of the entry that the keeper is appending.
    storing: watch::Sender<Option<Head>>,
    wants_copy: AtomicBool,
    up_since: AtomicI64,
    in_use: AtomicBool,
}

pub(super) enum Post {
    Entry(Committed),
    /// The whole pool, where that is quicker than its effects.
    Copy(Head, Box<Pool>),
    Chores(Due),
}

#[derive(Default)]
struct Unread {
    posts: Vec<Post>,
    effects: usize,
}

impl Bulletin {
    pub fn post(&self, post: Post) {
        let mut unread = self.unread();
        let can_wait = match &post {
            Post::Entry(entry) => {
                unread.effects += 1 + entry.effects.len();
                unread.effects <= MOST_UNREAD_EFFECTS && self.watchers.is_empty()
            }
            Post::Copy(..) => {
                self.wants_copy.store(false, Ordering::Relaxed);
                false
            }
            Post::Chores(_) => false,
        };
        unread.posts.push(post);
        if !can_wait {
            self.is_pressing.notify_one();
        }
    }

    pub fn take(&self) -> Vec<Post> {
        std::mem::take(&mut *self.unread()).posts
    }

    /// Returns once something has been posted that should not wait for the next read.
    pub async fn pressing(&self) {
        self.is_pressing.notified().await;
    }

    pub fn set_storing(&self, head: Option<Head>) {
        self.storing.send_replace(head);
    }

    /// The store can show the keeper's entry a moment before the keeper hears that it is stored, and posts it.
    pub async fn done_storing(&self, head: Head) {
        let _ = self.storing.subscribe().wait_for(|storing| *storing != Some(head)).await;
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
