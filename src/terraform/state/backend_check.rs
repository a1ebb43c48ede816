//! Refuses a run whose backend settings are missing, before it can reach the wrong state.

use std::fs;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::model::hex;
use crate::model::problem::Problem;
use crate::project::workspace::Backend;
use crate::terraform::call::advice;
use crate::terraform::{Driver, Settings};

impl Settings {
    /// Whether the recorded backend settings came from an earlier run's `backend_config` or flags.
    pub(super) fn was_backend_given(&self) -> bool {
        fs::read_to_string(self.given_marker_file())
            .is_ok_and(|digest| digest == self.record_digest())
    }

    fn given_marker_file(&self) -> PathBuf {
        self.data_directory.join("stagectl-backend")
    }

    fn record_digest(&self) -> String {
        let record = fs::read(self.record_file()).unwrap_or_default();
        hex(&Sha256::digest(record))
    }
}

impl Driver<'_> {
    /// Notes that the recorded backend settings came from stagectl, and not from an `init` that the
    /// user ran by hand.
    pub fn record_backend_given(&self) {
        if !self.settings.all_backend_config().is_empty() {
            let _ = fs::write(
                self.settings.given_marker_file(),
                self.settings.record_digest(),
            );
        }
    }

    /// `init` notices a setting that has changed. But if it gets no settings at all, it silently
    /// keeps the old ones, so that case is checked here.
    pub fn check_backend(&self, backend: Option<&Backend>) -> Result<(), Problem> {
        let settings = &self.settings;
        let Some(backend) = backend else {
            return Ok(());
        };
        if !settings.all_backend_config().is_empty() {
            return Ok(());
        }
        let (_, recorded) = settings.recorded_backend().unwrap_or_default();
        let is_dropped = |(name, value): (&String, &String)| match backend.arguments.get(name) {
            Some(written) => written.as_ref().is_some_and(|written| written != value),
            None => true,
        };
        if settings.was_backend_given() && recorded.iter().any(is_dropped) {
            let title = "an earlier run had backend settings, and this one has none";
            let old = self.describe_state(Some(backend));
            let problem = Problem::usage(title)
                .note(format!(
                    "Terraform would go on with that run's state: {old}"
                ))
                .hint(
                    "to use that state, give the settings again, with --backend-config or in \
                 stages.toml",
                );
            return Err(problem.hint(format!(
                "to use the state that the code names: {} init -reconfigure",
                advice::command(settings)
            )));
        }
        if backend.kind == "http" && !self.backend_values(backend).contains_key("address") {
            return Err(Problem::usage("the `http` backend has no address")
                .note("in a GitLab job, stagectl takes it from the job's variables")
                .hint(
                    "for GitLab's managed state, set CI_API_V4_URL (such as \
                     https://gitlab.com/api/v4), CI_PROJECT_ID, TF_USERNAME, and TF_PASSWORD to \
                     an access token with the scope `api`",
                )
                .hint("for another server, set TF_HTTP_ADDRESS"));
        }
        Ok(())
    }
}
