//! Whether this replica's scheduler is the one at work, and whether it is known to call the extender.
//!
//! A cluster may schedule nothing for days, so recent calls cannot be the evidence. But a scheduler reads its
//! configuration once and signs its lease anew with each start. So one call counts for as long as that signature is
//! renewed, or until a pod is bound without one.

use std::{
    sync::mpsc::Sender,
    time::{Duration, Instant},
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use tracing::warn;

use super::{Event, ObjectName};
use crate::reporter::printable;

const POLL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
/// A new scheduler creates its lease only after the extender has started.
const FAILURES_UNTIL_WARNING: u64 = 15;
/// For how long a call makes this the leader, whatever the lease says.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Holder {
    /// `HOST_UUID`. Empty if nobody holds the lease, or if it has never been read.
    identity: String,
    /// By this machine's clock, from when a renewal was first seen.
    until: Option<Instant>,
}

pub async fn follow_lease(kubernetes: kube::Client, lease: ObjectName, events: Sender<Event>) {
    let leases = Api::<Lease>::namespaced(kubernetes, &lease.namespace);
    let (mut holder, mut renewal, mut failures) = (Holder::default(), None, 0_u64);
    loop {
        let read = tokio::time::timeout(PATIENCE, leases.get(&lease.name)).await;
        match read.map_err(printable).and_then(|read| read.map_err(printable)) {
            Ok(Lease { spec, .. }) => {
                let spec = spec.unwrap_or_default();
                if renewal != spec.renew_time {
                    let term = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
                    (holder.until, renewal) = (Some(Instant::now() + term), spec.renew_time);
                }
                (holder.identity, failures) = (spec.holder_identity.unwrap_or_default(), 0);
            }
            Err(cause) => {
                failures += 1;
                if failures == FAILURES_UNTIL_WARNING {
                    warn!(
                        "the scheduler's lease {lease} cannot be read, so recovery is not known to follow the plan: {cause}"
                    );
                }
            }
        }
        if events.send(Event::Lease(holder.clone())).is_err() {
            return;
        }
        tokio::time::sleep(POLL).await;
    }
}

#[derive(Default)]
pub struct Duty {
    own_prefix: String,
    holder: Holder,
    seen_at: Option<Instant>,
    /// The last holder that there was is another host.
    has_rival: bool,
    called_at: Option<Instant>,
    is_bypassed: bool,
}

impl Duty {
    pub fn new(host: &str) -> Self {
        Self { own_prefix: format!("{host}_"), ..Self::default() }
    }

    pub fn see(&mut self, holder: Holder) {
        let is_own = holder.identity.starts_with(&self.own_prefix);
        if holder.identity != self.holder.identity {
            self.called_at = self.called_at.filter(|at| is_own && Some(*at) > self.seen_at);
        }
        if !holder.identity.is_empty() {
            self.has_rival = !is_own;
        }
        (self.holder, self.seen_at) = (holder, Some(Instant::now()));
    }

    pub fn has_seen_lease(&self) -> bool {
        self.seen_at.is_some()
    }

    pub fn note_call(&mut self) {
        if self.has_rival && self.called_at.is_some_and(|at| at.elapsed() > BENEFIT_OF_DOUBT) {
            warn!("the scheduler calls, but its lease is held by {:?}; check --scheduler-host", self.holder.identity);
        }
        (self.called_at, self.is_bypassed) = (Some(Instant::now()), false);
    }

    pub fn note_bypass(&mut self) {
        self.is_bypassed = true;
    }

    /// Only the leader reports, because only it knows which pods are on their way.
    pub fn is_leader(&self) -> bool {
        !self.has_rival || self.called_at.is_some_and(|at| at.elapsed() < BENEFIT_OF_DOUBT)
    }

    pub fn is_called(&self) -> bool {
        self.holder.identity.starts_with(&self.own_prefix)
            && self.holder.until > Some(Instant::now())
            && self.called_at.is_some()
            && !self.is_bypassed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(identity: &str, seconds: u64) -> Holder {
        Holder { identity: identity.into(), until: Some(Instant::now() + Duration::from_secs(seconds)) }
    }

    #[test]
    fn a_call_counts_only_for_the_scheduler_that_made_it() {
        let mut duty = Duty::new("a");
        duty.see(held("a_1", 600));
        assert!(duty.is_leader() && !duty.is_called());
        duty.note_call();
        duty.see(held("a_1", 600));
        assert!(duty.is_called());
        duty.note_bypass();
        assert!(!duty.is_called());
        duty.note_call();
        duty.see(held("a_1", 0));
        assert!(duty.is_leader() && !duty.is_called(), "the lease has run out");
        duty.see(held("a_2", 600));
        assert!(duty.is_leader() && !duty.is_called(), "it may have another configuration");
        duty.note_call();
        duty.see(held("ab_1", 600));
        duty.see(held("", 600));
        assert!(!duty.is_leader() && !duty.is_called());
    }
}
