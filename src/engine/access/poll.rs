//! Looks at something again and again until it is ready, and reports what it still lacks.

use std::time::Duration;

use tokio::time::Instant;

use super::Access;
use crate::model::address::ProviderAddress;
use crate::model::event::{Event, Events};
use crate::model::problem::Result;
use crate::ports::cluster::Readiness;

pub const PAUSE: Duration = Duration::from_secs(1);

pub struct Poll {
    name: String,
    started: Instant,
    timeout: Duration,
    has_waited: bool,
    follows_a_change: bool,
}

pub enum Ending {
    Ready,
    /// With what was still lacking.
    TimedOut(String),
    Failed(String),
}

impl Poll {
    pub fn new(name: String, started: Instant, timeout: Duration) -> Self {
        Self {
            name,
            started,
            timeout,
            has_waited: false,
            follows_a_change: false,
        }
    }

    /// For a poll whose first look makes the change that it then waits for. It looks at least
    /// twice before it gives up, and it says nothing if there was nothing to wait for.
    pub fn following_a_change(name: String, timeout: Duration) -> Self {
        Self {
            follows_a_change: true,
            ..Self::new(name, Instant::now(), timeout)
        }
    }

    pub fn seconds(&self) -> u64 {
        self.started.elapsed().as_secs()
    }

    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.started.elapsed())
    }

    pub fn report_ready(&self, events: &dyn Events) {
        if self.has_waited || !self.follows_a_change {
            events.emit(Event::WaitPassed {
                name: self.name.clone(),
                seconds: self.seconds(),
            });
        }
    }

    pub fn report_lacking(&mut self, events: &dyn Events, lacking: String) {
        self.has_waited = true;
        events.emit(Event::WaitProgressed {
            name: self.name.clone(),
            lacking,
            seconds: self.seconds(),
        });
    }

    /// Takes in one look, and gives None if another is due. After a 401, the credentials of
    /// `provider` are renewed. `hide` takes sensitive values out of what the look has said.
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

    pub async fn until_over<'a>(
        &mut self,
        access: &mut Access<'a>,
        provider: &ProviderAddress,
        mut look: impl AsyncFnMut(&mut Access<'a>) -> Result<Readiness>,
    ) -> Result<Ending> {
        loop {
            let readiness = look(access).await?;
            if let Some(ending) = self
                .judge(access, Some(provider), readiness, |text| text)
                .await?
            {
                return Ok(ending);
            }
            access.stop().sleep(PAUSE).await?;
        }
    }
}
