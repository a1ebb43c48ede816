//! Finds a state that is a local file, and the traces of a state that was not saved.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Driver, Settings, advice, state_file};
use crate::model::problem::Problem;
use crate::model::quoted;
use crate::model::state::State;
use crate::ports::terraform::Terraform;

pub fn workspace_name(settings: &Settings) -> String {
    let selected = || fs::read_to_string(settings.data_directory.join("environment")).ok();
    let from_environment = settings
        .environment
        .get("TF_WORKSPACE")
        .filter(|name| !name.is_empty());
    let name = settings
        .workspace
        .as_ref()
        .or(from_environment)
        .cloned()
        .or_else(selected);
    name.map_or_else(|| "default".to_owned(), |name| name.trim().to_owned())
}

/// None for any backend but the local one. Only valid after `init`, which records the backend.
pub fn path(settings: &Settings) -> Option<PathBuf> {
    match workspace_name(settings).as_str() {
        "default" => recorded_path(settings, "path", "terraform.tfstate"),
        name => Some(
            workspaces_folder(settings)?
                .join(name)
                .join("terraform.tfstate"),
        ),
    }
}

/// It holds a folder for each workspace but the default one.
pub fn workspaces_folder(settings: &Settings) -> Option<PathBuf> {
    recorded_path(settings, "workspace_dir", "terraform.tfstate.d")
}

fn recorded_path(settings: &Settings, setting: &str, default: &str) -> Option<PathBuf> {
    let record: Value = match fs::read(settings.data_directory.join("terraform.tfstate")) {
        Ok(bytes) => serde_json::from_slice(&bytes).ok()?,
        Err(_) => Value::Null,
    };
    let backend = &record["backend"];
    let is_local =
        backend.is_null() && record["state_store"].is_null() || backend["type"] == "local";
    let path = backend["config"][setting].as_str().unwrap_or(default);
    is_local.then(|| settings.directory.join(path))
}

impl Driver<'_> {
    pub fn workspace_name(&self) -> String {
        workspace_name(&self.settings)
    }

    /// None if the state is remote, or does not exist.
    pub fn local_state_file(&self) -> Option<PathBuf> {
        path(&self.settings).filter(|_| !self.is_absent)
    }

    /// Terraform overlooks both cases, and would create everything a second time.
    pub async fn refuse_lost_state(&self) -> Result<(), Problem> {
        let errored = self.settings.directory.join("errored.tfstate");
        if errored.exists() {
            return Err(self.explain_errored_state(&errored).await);
        }
        let Some(state) = path(&self.settings) else {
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
                    "the backup is from before its last apply, so what that made must be imported",
                )
                .hint(format!("restore the backup: cp {from} {to}"))
                .hint("then run this command again")
                .hint("or, to start from nothing, delete the empty file");
            return Err(problem);
        }
        Ok(())
    }

    /// All environments share the file, and Terraform pushes any state over an empty one.
    async fn explain_errored_state(&self, errored: &Path) -> Problem {
        let problem = Problem::failed("an earlier run could not save its state")
            .note(format!("{} holds what that run did", errored.display()));
        let lineage = |state: State| Some(state.version.lineage).filter(|text| !text.is_empty());
        let theirs = state_file::read(errored, &|_| false).ok().and_then(lineage);
        let when = match (theirs, self.state().await.ok().and_then(lineage)) {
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
