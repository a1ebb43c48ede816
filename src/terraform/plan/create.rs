//! Runs `plan`, and refuses a plan whose list of changes cannot be trusted.

use std::path::Path;

use tokio::time::Instant;

use super::archive;
use crate::model::problem::Problem;
use crate::ports::terraform::{Plan, PlanRequest};
use crate::ports::tokens::Tokens;
use crate::terraform::Driver;
use crate::terraform::call::{arguments, disk};

impl Driver<'_> {
    pub(in crate::terraform) async fn create_plan(
        &self,
        request: &PlanRequest,
        tokens: &Tokens,
    ) -> Result<Plan, Problem> {
        self.create_plan_in(None, request, tokens).await
    }

    /// Without a data directory, this plans in the run's usual one.
    pub(in crate::terraform) async fn create_plan_in(
        &self,
        data_directory: Option<&Path>,
        request: &PlanRequest,
        tokens: &Tokens,
    ) -> Result<Plan, Problem> {
        let file = self.folder.fresh("plan");
        let arguments = arguments::plan(&self.settings, request, &file)?;
        let override_files = self.write_overrides(request).await?;
        let made = Instant::now();
        let once = async |arguments| {
            let prepare = || {
                let mut command = self.prepare(&arguments);
                if let Some(folder) = data_directory {
                    command.env("TF_DATA_DIR", self.settings.relative_if_inside(folder));
                }
                command
            };
            self.stream_plan(tokens, prepare).await
        };
        let (status, log) = self.stream(arguments, once).await?;
        drop(override_files);
        if log.ran_remotely {
            return Err(Problem::usage("this workspace runs Terraform remotely")
                .hint("set its execution mode to local; the state can stay where it is"));
        }
        let succeeded = matches!(status.code(), Some(0 | 2));

        if let Some(unknown) = &log.unknown_change {
            return Err(
                Problem::failed(format!("the plan holds an unknown change: {unknown}"))
                    .hint("apply it with plain Terraform, or use a newer stagectl"),
            );
        }
        let is_complete = succeeded && log.is_complete_plan();
        // The engine tolerates some errors in a plan. On a full disk, the error that matters may be
        // missing from the log.
        if !is_complete && disk::is_full(self.folder) {
            let mut problem = disk::full().note("the plan was cut short, and is not applied");
            problem.diagnostics = log.applied.errors;
            return Err(problem);
        }
        if !is_complete && succeeded {
            return Err(Problem::failed("the plan's list of changes was cut short")
                .note("what is not listed cannot be checked, so the plan is not applied")
                .hint(
                    "check that TMPDIR has room, and that no wrapper filters Terraform's output",
                ));
        }
        let based_on = if self.is_temporary {
            None
        } else {
            archive::state_version(&file)
        };
        Ok(Plan {
            request: request.clone(),
            based_on,
            file,
            made,
            took: made.elapsed(),
            has_changes: status.code() == Some(2),
            changes: log.changes,
            invocations: log.invocations,
            vanished: log.vanished,
            refreshed_moves: log.refreshed_moves,
            errors: log.applied.errors,
        })
    }
}
