//! Carries out `up`, `down` or `plan`, and writes its report whatever fails.

use std::rc::Rc;

use super::Invocation;
use super::consent::SubjectOf;
use super::run::RunOptions;
use crate::ci;
use crate::engine::writer::journal;
use crate::engine::{self, Conclusion, Planned};
use crate::model::event::{Command, Event, Events, Outcome};
use crate::model::problem::{Problem, ProblemKind};
use crate::report::{self, Reporter};

#[derive(Clone, Copy)]
pub enum RunResult {
    Succeeded,
    /// The reporter has already shown the problem.
    Failed(ProblemKind),
}

impl Invocation {
    /// `after_plan` gets the result of a run that only plans, and can still make that run fail.
    /// An `Err` means that the run succeeded, but a file of its report could not be written.
    pub async fn run_and_report(
        &self,
        mut options: RunOptions,
        mut report_options: report::Options,
        after_plan: impl FnOnce(Planned, SubjectOf<'_>) -> Result<(), Problem>,
    ) -> Result<RunResult, Problem> {
        let command = options.request.command_name();
        if command == Command::Up {
            report_options.step_outputs = ci::outputs_file(&self.environment);
        }
        let reporter = Reporter::new(
            report_options,
            &self.display_environment(),
            self.secrets.clone(),
        );
        if options.deadline.is_none() {
            options.deadline = ci::time_left(&self.environment, jiff::Timestamp::now());
        }

        let new_state = Rc::clone(&options.new_state);
        let run = self.with_access(
            options,
            &reporter,
            Some(&reporter),
            async |access, request, subject| {
                let Conclusion {
                    mut summary,
                    planned,
                } = engine::conduct(access, request).await;
                if let Some(planned) = planned
                    && let Err(problem) = after_plan(planned, subject)
                {
                    summary.result = Outcome::Failed;
                    summary.problem = Some(problem);
                }
                Ok(summary)
            },
        );
        let mut summary = match run.await {
            Ok(summary) => summary,
            Err(problem) => journal::summarize(command, Some(problem)),
        };
        summary.new_state = new_state.get().cloned();
        let failure = summary.problem.as_ref().map(|problem| problem.kind);
        reporter.emit(Event::RunFinished { summary });

        let written = reporter.files_written();
        let Some(kind) = failure else {
            return written.map(|()| RunResult::Succeeded);
        };
        // The run's own failure decides the result, so this second problem is only printed.
        if let Err(problem) = written {
            report::print_problem(&problem, &self.environment, &self.secrets);
        }
        Ok(RunResult::Failed(kind))
    }
}
