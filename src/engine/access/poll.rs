//! Polls something until it is ready, and reports meanwhile what it still lacks.
//!
//! Gates, a stage's waits, the drain and late addresses all keep time and report through `Poll`. A
//! caller that polls one thing uses `until_over`. Gates and waits run side by side, so they bring
//! their own loops.

use std::time::Duration;

use tokio::time::Instant;

use super::Access;
use crate::model::address::ProviderAddress;
use crate::model::event::{Event, Events};
use crate::model::problem::Result;
use crate::ports::cluster::Readiness;

/// The time between two checks.
pub const PAUSE: Duration = Duration::from_secs(1);

pub struct Poll {
    subject: Subject,
    started: Instant,
    timeout: Duration,
    has_waited: bool,
    follows_a_change: bool,
}

/// What is being waited for. Gates have events of their own.
enum Subject {
    Named(String),
    Gate(ProviderAddress),
}

pub enum Ending {
    Ready,
    /// The text says what was still lacking.
    TimedOut(String),
    Failed(String),
}

impl Poll {
    pub fn new(name: String, started: Instant, timeout: Duration) -> Self {
        Self::of(Subject::Named(name), started, timeout)
    }

    pub fn at_gate(provider: &ProviderAddress, started: Instant, timeout: Duration) -> Self {
        Self::of(Subject::Gate(provider.clone()), started, timeout)
    }

    /// Starts a poll whose first check also makes the change that it waits for, as a drain's does.
    /// It checks at least twice before it gives up, and reports nothing if it never had to wait.
    pub fn following_a_change(name: String, timeout: Duration) -> Self {
        Self {
            follows_a_change: true,
            ..Self::new(name, Instant::now(), timeout)
        }
    }

    fn of(subject: Subject, started: Instant, timeout: Duration) -> Self {
        Self {
            subject,
            started,
            timeout,
            has_waited: false,
            follows_a_change: false,
        }
    }

    pub fn has_waited(&self) -> bool {
        self.has_waited
    }

    pub fn seconds(&self) -> u64 {
        self.started.elapsed().as_secs()
    }

    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.started.elapsed())
    }

    pub fn report_ready(&self, events: &dyn Events) {
        if self.follows_a_change && !self.has_waited {
            return;
        }
        let seconds = self.seconds();
        events.emit(match &self.subject {
            Subject::Named(name) => Event::WaitPassed {
                name: name.clone(),
                seconds,
            },
            Subject::Gate(provider) => Event::GateOpened {
                provider: provider.clone(),
                seconds,
            },
        });
    }

    pub fn report_lacking(&mut self, events: &dyn Events, lacking: String) {
        self.has_waited = true;
        let seconds = self.seconds();
        events.emit(match &self.subject {
            Subject::Named(name) => Event::WaitProgressed {
                name: name.clone(),
                lacking,
                seconds,
            },
            Subject::Gate(provider) => Event::GateWaited {
                provider: provider.clone(),
                reason: lacking,
                seconds,
            },
        });
    }

    /// Takes the result of one check, and returns None if another check is due. After a 401, it
    /// renews the credentials of `provider`. `hide` removes sensitive values from the messages.
    pub async fn judge(
        &mut self,
        access: &mut Access<'_>,
        provider: Option<&ProviderAddress>,
        readiness: Readiness,
        hide: impl Fn(String) -> String,
    ) -> Result<Option<Ending>> {
        let lacking = match readiness {
            Readiness::Ready => {
                self.report_ready(access.ports().events);
                return Ok(Some(Ending::Ready));
            }
            Readiness::Failed(reason) => return Ok(Some(Ending::Failed(hide(reason)))),
            Readiness::Pending(lacking) => lacking,
            Readiness::Unreachable(fault) => {
                if let Some(provider) = provider {
                    access.renew_after(&fault, provider, self.timeout).await?;
                }
                fault.to_string()
            }
        };
        let may_give_up = self.has_waited || !self.follows_a_change;
        if may_give_up && self.time_left().is_zero() {
            return Ok(Some(Ending::TimedOut(hide(lacking))));
        }
        self.report_lacking(access.ports().events, hide(lacking));
        Ok(None)
    }

    /// Repeats `check` until it succeeds, fails for good or runs out of time.
    pub async fn until_over<'a>(
        &mut self,
        access: &mut Access<'a>,
        provider: &ProviderAddress,
        mut check: impl AsyncFnMut(&mut Access<'a>) -> Result<Readiness>,
    ) -> Result<Ending> {
        loop {
            let readiness = check(access).await?;
            let ending = self
                .judge(access, Some(provider), readiness, |text| text)
                .await?;
            if let Some(ending) = ending {
                return Ok(ending);
            }
            access.stop().sleep(PAUSE).await?;
        }
    }
}
