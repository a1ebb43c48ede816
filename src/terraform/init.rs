//! Runs `init` when it is needed. Never with `-upgrade`, and never so that it would move a state.

use std::fs;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use super::arguments::{Arguments, early_variables, lock, words};
use super::streams::is_stream;
use super::{Driver, extra_arguments};
use crate::model::change::Diagnostic;
use crate::model::event::{Activity, Event};
use crate::model::hex;
use crate::model::problem::Problem;
use crate::project::workspace::{LOCK_FILE, Workspace};

/// How `init` says that the chosen workspace does not exist, or that there is none at all.
const MISSING: [&str; 2] = ["Currently selected workspace", "No existing workspaces"];
/// The same from a `cloud` block, for a workspace in `TF_WORKSPACE`.
const MISSING_IN_CLOUD: [&str; 1] = ["Invalid workspace selection"];
/// From a `cloud` block that leaves the name to `TF_WORKSPACE`.
const UNNAMED: [&str; 1] = ["Invalid workspaces configuration"];

/// Which Terraform workspace a call starts in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Choice {
    /// That of the data directory, since the environment's may not exist yet.
    Stored,
    Ours,
}

fn says(problem: &Problem, wordings: &[&str]) -> bool {
    let mut said = problem.diagnostics.iter().map(Diagnostic::text);
    said.any(|text| wordings.iter().any(|words| text.contains(words)))
}

/// Where `init` takes variables, it meets a wrong one before any plan does.
fn blame_variables(problem: Problem) -> Problem {
    if !problem.diagnostics.iter().any(Diagnostic::is_about_input) {
        return problem;
    }
    let mut blamed = Problem::usage("the variables are missing or wrong")
        .hint("give them with --var or --var-file, or under [terraform] in stages.toml");
    blamed.diagnostics = problem.diagnostics;
    blamed
}

fn explain_changed_backend(problem: Problem) -> Problem {
    if !says(&problem, &["Backend configuration changed"]) {
        return problem;
    }
    problem
        .note("the backend's settings are not those that the data directory remembers")
        .hint(
            "if the new ones are right, run `stagectl terraform -- init -reconfigure` with this \
             run's flags; with -migrate-state instead, Terraform copies the old state there",
        )
}

impl Driver<'_> {
    pub fn is_initialized_for(&self, workspace: &Workspace) -> bool {
        self.is_absent
            || fs::read_to_string(self.stamp_file())
                .is_ok_and(|stamp| stamp == self.stamp(workspace))
    }

    /// A stamp that cannot be written only costs the next run an `init`.
    pub fn record_initialized_for(&self, workspace: &Workspace) {
        if self.is_absent {
            return;
        }
        let _ = fs::create_dir_all(&self.settings.data_directory)
            .and_then(|()| fs::write(self.stamp_file(), self.stamp(workspace)));
    }

    pub async fn init(&self) -> Result<(), Problem> {
        self.events.emit(Event::ActivityStarted {
            activity: Activity::Initializing,
        });
        if self.is_absent {
            return self.get_modules().await;
        }
        let settings = &self.settings;
        let mut arguments = words(&["init", "-input=false", "-no-color"]);
        arguments.push(lock(settings));
        let backend = settings.backend_config.iter();
        arguments.extend(backend.map(|setting| format!("-backend-config={setting}").into()));
        let Some(name) = &settings.workspace else {
            return self.set_up(&arguments, &[], Choice::Stored).await;
        };
        let select = words(&["workspace", "select", "-or-create"]);
        match self.set_up(&arguments, &[], Choice::Stored).await {
            Ok(()) => return self.set_up(&select, &[name], Choice::Stored).await,
            Err(problem) if says(&problem, &MISSING) || says(&problem, &UNNAMED) => {}
            Err(problem) => return Err(problem),
        }
        // `cloud` and `remote` can have no default workspace, and then `init` itself needs ours.
        match self.set_up(&arguments, &[], Choice::Ours).await {
            Err(problem) if says(&problem, &MISSING_IN_CLOUD) => {
                return Err(problem.hint(format!(
                    "create the workspace `{name}` with the `cloud` block's tags and local \
                     execution; `init` creates one only when it can ask"
                )));
            }
            Err(problem) if says(&problem, &MISSING) => {}
            ended => return ended,
        }
        // A failed `init` still records a `remote` backend, but `workspace` needs providers too.
        self.install_without_backend().await?;
        self.set_up(&select, &[name], Choice::Stored).await?;
        self.set_up(&arguments, &[], Choice::Ours).await
    }

    pub(super) async fn install_without_backend(&self) -> Result<(), Problem> {
        let install = words(&["init", "-input=false", "-no-color", "-backend=false"]);
        self.set_up(&install, &[], Choice::Ours).await
    }

    /// Installs modules only, which needs neither providers nor the backend's credentials.
    pub async fn get_modules(&self) -> Result<(), Problem> {
        let arguments = words(&["get", "-no-color"]);
        self.set_up(&arguments, &[], Choice::Stored).await
    }

    async fn set_up(
        &self,
        flags: &Arguments,
        operands: &[&str],
        choice: Choice,
    ) -> Result<(), Problem> {
        self.stop.check()?;
        let variables = early_variables(&self.settings, &flags[0].to_string_lossy());
        let mut command = self.prepare(&[flags.clone(), variables, words(operands)].concat());
        if self.settings.workspace.is_some() && choice == Choice::Stored {
            command.env_remove("TF_WORKSPACE");
        }
        let ended = self.run_command(command, self.stop).await;
        ended
            .map_err(blame_variables)
            .map_err(explain_changed_backend)
    }

    pub(super) fn stamp_file(&self) -> PathBuf {
        self.settings.data_directory.join("stagectl-init")
    }

    /// A digest of what `init` reads and of what it writes, so that one run by hand is noticed too.
    fn stamp(&self, workspace: &Workspace) -> String {
        let settings = &self.settings;
        let extra = extra_arguments::words_for(&settings.environment, "init");
        let extra = extra_arguments::flags_with_values(extra, &["backend-config"]);
        let extra = extra.iter().map(|(_, setting)| setting);
        let backend: Vec<_> = extra.chain(&settings.backend_config).collect();
        let mut digest = Sha256::new();
        digest.update(format!(
            "{:?}",
            (
                &workspace.requirements.text,
                &settings.binary.title,
                &backend,
                &settings.workspace
            )
        ));
        // OpenTofu's files of backend settings can read variables and locals too.
        let has_settings = settings.binary.opentofu && !backend.is_empty();
        if workspace.requirements.is_computed || has_settings {
            digest.update(&workspace.digest);
            digest.update(self.variables_digest(workspace).unwrap_or_default());
        }
        let written = ["terraform.tfstate", "modules/modules.json"]
            .map(|name| settings.data_directory.join(name));
        let read = backend.into_iter().map(String::as_str).chain([LOCK_FILE]);
        for file in read
            .map(|name| settings.directory.join(name))
            .chain(written)
        {
            // A stream in `TF_CLI_ARGS_init` is for `init` alone to read.
            if is_stream(&file) {
                digest.update(jiff::Timestamp::now().to_string());
            } else {
                digest.update(Sha256::digest(fs::read(file).unwrap_or_default()));
            }
        }
        digest.update([u8::from(settings.data_directory.join("providers").exists())]);
        hex(&digest.finalize())
    }
}
