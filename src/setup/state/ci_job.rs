//! Refuses a local state in a CI job, whose files are gone when the job ends.

use std::path::Path;

use crate::ci;
use crate::model::Environment;
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::project::config::Config;
use crate::setup::Invocation;
use crate::setup::repository::Repository;
use crate::terraform::Driver;
use crate::terraform::backend::real_path;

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
        let (Some(job), Some(file)) = (ci::Job::of(&self.environment), driver.local_state_file())
        else {
            return Ok(());
        };
        if !is_lost_with_job(config, Some(&real_path(&file)), &self.environment) {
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

/// Whether a local state ends with the job. A file outside the checkout is taken to last, since the
/// user chose its place. A file whose path is unknown is taken to be inside.
pub fn is_lost_with_job(config: &Config, file: Option<&Path>, environment: &Environment) -> bool {
    let root_module = real_path(&config.terraform.dir);
    let checkout = Repository::of_run(&root_module, environment).root;
    let is_in_checkout =
        file.is_none_or(|file| file.starts_with(&checkout) || file.starts_with(&root_module));
    is_in_checkout && !config.ci.local_state
}

pub fn lost_state(title: String, advice: &str) -> Problem {
    Problem::usage(title)
        .note("the next job would not know what this one has built")
        .hint(advice)
        .hint(
            "or, if you keep that file yourself or tear all down in the same job, write \
             local_state = true under [ci]",
        )
}
