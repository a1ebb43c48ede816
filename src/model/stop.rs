//! The request to stop a run, which a signal or the deadline makes once.

use std::time::Duration;

use tokio::sync::watch;

use super::problem::{Problem, ProblemKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    Signal,
    Deadline,
}

/// Clones share one request.
#[derive(Clone, Debug)]
pub struct Stop(watch::Sender<Option<StopReason>>);

impl Default for Stop {
    fn default() -> Self {
        Self(watch::Sender::new(None))
    }
}

impl Stop {
    /// If a stop was already requested, its reason is kept.
    pub fn request(&self, reason: StopReason) {
        self.0
            .send_modify(|current| *current = current.or(Some(reason)));
    }

    pub fn reason(&self) -> Option<StopReason> {
        *self.0.borrow()
    }

    pub fn check(&self) -> Result<(), Problem> {
        self.reason().map_or(Ok(()), |reason| Err(reason.into()))
    }

    pub async fn requested(&self) {
        // Cannot fail, since `self` holds the sender.
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    /// Abandons `work` when a stop is requested. Never use this for work that runs Terraform.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Problem> {
        tokio::select! {
            biased;
            () = self.requested() => Err(self.reason().unwrap_or(StopReason::Signal).into()),
            result = work => Ok(result),
        }
    }

    pub async fn sleep(&self, duration: Duration) -> Result<(), Problem> {
        self.unless_stopped(tokio::time::sleep(duration)).await
    }
}

impl From<StopReason> for Problem {
    fn from(reason: StopReason) -> Self {
        match reason {
            StopReason::Signal => Self::new(ProblemKind::Interrupted, "the run was interrupted"),
            StopReason::Deadline => {
                Self::new(ProblemKind::Deadline, "the run reached its deadline")
            }
        }
        .hint("run the same command again to go on from here")
    }
}
