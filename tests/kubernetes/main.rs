//! Tests against a real API server, which `scripts/test-kubernetes` starts.

mod extender;
mod relay;
mod reporter;
pub mod rig;
#[path = "../support/mod.rs"]
pub mod support;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// There is one cluster, which each test gets without nodes or pods.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let (turn, api) = (TURN.lock().unwrap_or_else(PoisonError::into_inner), support::kubernetes());
    for namespace in ["default", "plimsoll", rig::NAMESPACE] {
        api.delete(&format!("/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0")).expect(200);
    }
    api.delete("/api/v1/nodes").expect(200);
    turn
}
