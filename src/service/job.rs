//! A request on its way through a pool's keeper or reader.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{Action, Error};
use crate::{
    model::{Name, Time},
    pool::{self, Pool},
};

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Intent {
    Read,
    /// It changes nothing, and must decide as the keeper's own pool would.
    Try,
    Write,
    /// A write that may start the pool, and may bring it this cluster.
    Create(Option<Name>),
}

impl Intent {
    pub fn writes(&self) -> bool {
        matches!(self, Self::Write | Self::Create(_))
    }
}

pub(super) type Jobs = Vec<Box<dyn Job>>;

pub(super) trait Job: Send {
    fn intent(&self) -> &Intent;
    fn is_abandoned(&self) -> bool;
    /// Keeps the answer until it is known to stand. Returns false if the pool can no longer be trusted.
    fn run(&mut self, pool: &mut Pool, now: Time) -> bool;
    /// Sends the kept answer, or the error that overrides it.
    fn finish(self: Box<Self>, outcome: Result<(), Error>);
}

/// Has the keeper catch up with other replicas and do what is due, when no request does.
pub(super) struct Tick(oneshot::Sender<Result<(), Error>>);

impl Tick {
    /// It runs even if the receiver is dropped.
    pub fn awaited() -> (Box<dyn Job>, oneshot::Receiver<Result<(), Error>>) {
        let (sender, done) = oneshot::channel();
        (Box::new(Self(sender)), done)
    }
}

impl Job for Tick {
    fn intent(&self) -> &Intent {
        &Intent::Try
    }

    fn is_abandoned(&self) -> bool {
        false
    }

    fn run(&mut self, _: &mut Pool, _: Time) -> bool {
        true
    }

    fn finish(self: Box<Self>, outcome: Result<(), Error>) {
        let _ = self.0.send(outcome);
    }
}

struct Call<T, A> {
    intent: Intent,
    action: Arc<A>,
    answer: Result<T, Error>,
    caller: oneshot::Sender<Result<T, Error>>,
}

pub(super) fn new<T: Send + 'static>(
    intent: Intent,
    action: Arc<impl Action<T>>,
) -> (Box<dyn Job>, impl Future<Output = Result<T, Error>>) {
    let (caller, answer) = oneshot::channel();
    let job = Box::new(Call { intent, action, answer: Err(Error::Internal), caller });
    // A job is dropped unanswered only at shutdown or with its keeper, and either way its outcome is not known.
    (job, async { answer.await.unwrap_or(Err(Error::Unavailable)) })
}

impl<T: Send, A: Action<T>> Job for Call<T, A> {
    fn intent(&self) -> &Intent {
        &self.intent
    }

    fn is_abandoned(&self) -> bool {
        self.caller.is_closed()
    }

    fn run(&mut self, pool: &mut Pool, now: Time) -> bool {
        self.answer = (self.action)(pool, now).map_err(Error::Pool);
        !matches!(self.answer, Err(Error::Pool(pool::Error::Inconsistent(_))))
    }

    fn finish(self: Box<Self>, outcome: Result<(), Error>) {
        // A caller who keeps a share of what the action holds can then choose where that is freed.
        drop(self.action);
        // A caller who has hung up needs no answer.
        let _ = self.caller.send(outcome.and(self.answer));
    }
}
