//! Refuses a local state in a CI job, whose files are gone when the job ends.

use crate::ci;
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::project::config::Config;
use crate::setup::Invocation;
use crate::terraform::Driver;

impl Invocation {
    /// If the state would end with this CI job, a run that builds is refused, and any other gets a
    /// warning. Call this only after `init`.
    pub fn check_state_outlasts_job(
        &self,
        config: &Config,
        driver: &Driver<'_>,
        builds: bool,
        events: &dyn Events,
    ) -> Result<()> {
        let Some(job) = ci::Job::of(&self.environment) else {
            return Ok(());
        };
        if !is_lost_with_job(config, driver.local_state_file().is_some()) {
            return Ok(());
        }
        let message = "the state is a local file, which ends with this job";
        if builds {
            return Err(lost_state(message.to_owned(), job.state_advice()));
        }
        let message = format!("{message}; {}", job.state_advice());
        events.emit(Event::Warned { message });
        Ok(())
    }
}

/// Whether the state ends with the job. A path outside the checkout does not show that it lasts,
/// since a hosted runner or a container is discarded as a whole.
pub fn is_lost_with_job(config: &Config, is_local: bool) -> bool {
    is_local && !config.ci.local_state
}

pub fn lost_state(title: String, advice: &str) -> Problem {
    Problem::usage(title)
        .note("the next job would not know what this one has built")
        .hint(advice)
        .hint(
            "or, if the runner keeps that file, or the same job tears all down, write \
             local_state = true under [ci]",
        )
}
