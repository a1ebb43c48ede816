//! Decides whether a failed plan or apply is tried again, and when.

use std::time::Duration;

use crate::catalog::Class;
use crate::engine::Run;
use crate::model::change::Diagnostic;
use crate::model::event::Event;
use crate::model::problem::Problem;
use crate::ports::terraform::Plan;

const FIRST_DELAY: Duration = Duration::from_secs(5);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
const LONGEST_CAUSE: usize = 300;

/// Why one attempt at a plan and its apply did not get through.
#[derive(Default)]
pub struct Failure {
    /// Terraform's.
    pub errors: Vec<Diagnostic>,
    /// stagectl's own, about Helm releases. Fresh credentials can cure them.
    pub doubts: Vec<Diagnostic>,
    pub plan: Option<Plan>,
}

/// The failures of one survey, leg, phase or refresh.
pub struct Attempts {
    failed: u32,
    limit: u32,
    destroying: bool,
    /// An error that is worth only one more try has had it.
    tried_once: bool,
}

impl Attempts {
    pub fn new(limit: u32, destroying: bool) -> Self {
        Self {
            failed: 0,
            limit,
            destroying,
            tried_once: false,
        }
    }

    /// The delay before the next attempt, if there is to be one.
    fn after(&mut self, classes: &[Class], just_granted: bool) -> Option<Duration> {
        let heals = classes.iter().all(|class| match class {
            Class::Transient | Class::StalePlan => true,
            Class::TransientOnce => !self.tried_once,
            Class::TransientAfterGrant => just_granted,
            Class::TransientOnDown => self.destroying,
            // Terraform has already waited for the lock as long as it was told to.
            Class::StateNotSaved | Class::Locked | Class::UnknownExpansion | Class::Permanent => {
                false
            }
        });
        self.tried_once |= classes.contains(&Class::TransientOnce);
        self.failed += 1;
        (heals && self.failed < self.limit).then(|| match classes {
            [Class::StalePlan] => Duration::ZERO,
            _ => FIRST_DELAY
                .saturating_mul(4_u32.saturating_pow(self.failed - 1))
                .min(LONGEST_DELAY),
        })
    }
}

impl Run<'_> {
    /// Backs off if another attempt can help; otherwise gives the explained failure.
    pub(in crate::engine) async fn retry_after(
        &self,
        failure: Failure,
        attempts: &mut Attempts,
    ) -> Result<(), Problem> {
        let classes: Vec<_> = failure
            .errors
            .iter()
            .map(|error| self.class_of(error))
            .collect();
        let errors = [failure.errors, failure.doubts].concat();
        if classes.contains(&Class::StateNotSaved) {
            return Err(self.explain_unsaved_state(errors));
        }
        if let Err(mut stopped) = self.ports.stop.check() {
            stopped.diagnostics = errors;
            return Err(stopped);
        }
        // What has itself been turned down cannot be the grant.
        let failed: Vec<_> = errors.iter().flat_map(|error| &error.address).collect();
        let just_granted = (self.created.borrow().iter()).any(|made| !failed.contains(&made));
        let Some(delay) = attempts.after(&classes, just_granted) else {
            let stage = self
                .journal
                .open_stage()
                .map(|stage| &self.project.split.stages[stage].name);
            let title = match (stage, attempts.failed) {
                (None, _) => "Terraform could not plan".to_owned(),
                (Some(stage), 1) => format!("stage {stage} failed"),
                (Some(stage), count) => format!("stage {stage} failed after {count} attempts"),
            };
            let mut problem = self.explain(title, &errors, failure.plan.as_ref()).await;
            if failure.plan.is_some() && !attempts.destroying {
                problem.notes.extend(self.tainted_remains());
            }
            return Err(problem);
        };
        self.journal.count_retry();
        self.emit(Event::RetryScheduled {
            attempt: attempts.failed + 1,
            of: attempts.limit,
            delay_seconds: delay.as_secs(),
            cause: errors.first().map(cause).unwrap_or_default(),
        });
        self.ports.stop.sleep(delay).await
    }
}

/// One line, since the retry may make the error irrelevant.
fn cause(error: &Diagnostic) -> String {
    let place = error
        .address
        .as_ref()
        .map(|address| format!("{address}: "))
        .unwrap_or_default();
    // Helm's first line can be as bare as "1 error occurred:".
    let text = format!("{place}{}: {}", error.summary, error.detail);
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    console::truncate_str(line.trim_end_matches(':'), LONGEST_CAUSE, "...").into_owned()
}

#[cfg(test)]
mod tests {
    use super::Class::*;
    use super::*;

    fn delays(classes: &[Class], destroying: bool, just_granted: bool) -> Vec<u64> {
        let mut attempts = Attempts::new(5, destroying);
        std::iter::from_fn(|| attempts.after(classes, just_granted))
            .map(|delay| delay.as_secs())
            .collect()
    }

    #[test]
    fn transient_errors_back_off_up_to_the_limit() {
        assert_eq!(delays(&[Transient], false, false), [5, 20, 60, 60]);
        assert_eq!(delays(&[TransientOnce], false, false), [5]);
    }

    #[test]
    fn one_error_that_will_not_heal_stops_all() {
        for class in [
            Permanent,
            StateNotSaved,
            Locked,
            TransientOnDown,
            TransientAfterGrant,
        ] {
            assert_eq!(
                delays(&[Transient, class], false, false),
                [0; 0],
                "{class:?}"
            );
        }
    }

    #[test]
    fn some_errors_heal_only_in_their_setting() {
        assert_eq!(delays(&[TransientOnDown], true, false).len(), 4);
        assert_eq!(delays(&[TransientAfterGrant], false, true).len(), 4);
    }
}
