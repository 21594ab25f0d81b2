//! The one source of the time of day. Only how long a piece of work takes is measured without it.

use std::time::Duration;

use crate::model::Time;

#[derive(Clone)]
pub enum Clock {
    System,
    /// It stands still between the times that a test sends.
    #[cfg(test)]
    Driven(tokio::sync::watch::Receiver<Time>),
}

impl Clock {
    pub fn now(&self) -> Time {
        match self {
            Self::System => chrono::Utc::now().timestamp_millis(),
            #[cfg(test)]
            Self::Driven(time) => *time.borrow(),
        }
    }

    pub(super) async fn sleep_until(&self, moment: Time) {
        match self {
            Self::System => tokio::time::sleep(Duration::from_millis((moment - self.now()).max(0) as u64)).await,
            #[cfg(test)]
            Self::Driven(time) => drop(time.clone().wait_for(|now| *now >= moment).await.expect("the test has ended")),
        }
    }
}
