//! Refuses to run if an earlier run could not save its state, or left the state file empty.

use std::fs;
use std::path::Path;

use super::{file, local};
use crate::model::problem::Problem;
use crate::model::quoted;
use crate::model::state::State;
use crate::ports::terraform::Terraform;
use crate::terraform::Driver;
use crate::terraform::call::advice;

impl Driver<'_> {
    /// Terraform overlooks both an `errored.tfstate` and an empty state file, and would create
    /// everything a second time.
    pub async fn refuse_lost_state(&self) -> Result<(), Problem> {
        let errored = self.settings.directory.join("errored.tfstate");
        if errored.exists() {
            return Err(self.explain_errored_state(&errored).await);
        }
        let Some(state) = local::path(&self.settings) else {
            return Ok(());
        };
        let backup = state.with_added_extension("backup");
        let size = |path: &Path| fs::metadata(path).map(|file| file.len()).ok();
        if size(&state) == Some(0) && size(&backup) > Some(0) {
            let from = quoted(backup.display());
            let to = quoted(state.display());
            let problem = Problem::failed(format!("the state file {} is empty", state.display()))
                .note("Terraform was probably killed while it wrote the file")
                .note(
                    "the backup is from before the last apply, so you must import what that \
                     apply created",
                )
                .hint(format!("restore the backup: cp {from} {to}"))
                .hint("then run this command again")
                .hint("or, to start from nothing, delete the empty file");
            return Err(problem);
        }
        Ok(())
    }

    /// Compares lineages before it advises a push. All environments write the same
    /// `errored.tfstate`, and Terraform would push any state over an empty one.
    async fn explain_errored_state(&self, errored: &Path) -> Problem {
        let problem = Problem::failed("an earlier run could not save its state")
            .note(format!("{} holds what that run did", errored.display()));
        let lineage = |state: State| Some(state.version.lineage).filter(|text| !text.is_empty());
        let theirs = file::read(errored, &|_| false).ok().and_then(lineage);
        let ours = self.state().await.ok().and_then(lineage);
        let when = match (theirs, ours) {
            (Some(theirs), Some(ours)) if theirs == ours => "",
            (Some(_), Some(_)) => {
                return problem
                    .note("it belongs to another state than this run's, so do not push it here")
                    .hint("run stagectl with that run's environment and workspace, for the command that saves it");
            }
            _ => "only if that run had the same environment and workspace as this one, ",
        };
        let save = advice::save_errored_state(&self.settings, self.folder);
        let problem = problem
            .hint(format!("{when}save it: {save}"))
            .hint("then run this command again");
        advice::complete(&self.settings, problem)
    }
}
