//! Which state an environment uses.
//!
//! The backend's code, the environment's `backend_config`, `workspace` and `state_name`, the flags
//! and the job's variables together choose the state. [`Invocation::settings_of`] combines them,
//! and the pure rule in `state_location` turns the result into a location that can be compared.
//!
//! Before anything can create a state, [`Invocation::locate_state`] checks that choice:
//!
//! - `shared.rs` refuses a state that another environment may use too.
//! - `root_modules.rs` does the same for the repository's other root modules.
//! - `existence.rs` finds out whether the state exists yet.
//!
//! `ci_job.rs` refuses a local state that a CI job would lose, and `patterns.rs` lists the states
//! of the environments that match a pattern such as `review-*`.

pub(super) mod ci_job;
mod existence;
pub mod patterns;
mod root_modules;
mod shared;

pub use existence::IfAbsent;
pub(super) use existence::TemporaryWorkspace;

use super::Invocation;
use crate::engine::facts::request::RivalModule;
use crate::model::event::Events;
use crate::model::problem::{Problem, Result};
use crate::project::config::Config;
use crate::project::workspace::{Backend, BackendCode};
use crate::terraform::Driver;

impl Invocation {
    /// Checks that the state is this environment's own, and finds out whether it exists. The answer
    /// is left in `driver.is_absent` and `driver.is_temporary`. Returns the other root modules that
    /// may still get this state.
    pub async fn locate_state(
        &self,
        config: &Config,
        driver: &mut Driver<'_>,
        backend: Option<&Backend>,
        if_absent: IfAbsent,
        events: &dyn Events,
    ) -> Result<Vec<RivalModule>> {
        self.mask_backend_addresses(driver)?;
        driver.check_backend(backend)?;
        self.check_environments_apart(config, &driver.settings)?;
        let rivals = self.check_root_modules_apart(config, driver, backend)?;
        self.check_remembered_workspace(driver, backend)?;
        let matches_pattern = self.matched_pattern(config).is_some();
        existence::look_up(driver, backend, matches_pattern, if_absent, events).await;
        Ok(rivals)
    }

    fn mask_backend_addresses(&self, driver: &Driver<'_>) -> Result<()> {
        let settings = &driver.settings;
        let code = BackendCode::read(&settings.directory, settings.binary.opentofu)?;
        settings.mask_backend_addresses(&code, &self.secrets);
        Ok(())
    }

    /// An environment's data directory remembers the selected workspace, even after the user has
    /// deleted `workspace` from `stages.toml`. A fresh checkout would then use another state.
    fn check_remembered_workspace(
        &self,
        driver: &Driver<'_>,
        backend: Option<&Backend>,
    ) -> Result<()> {
        let settings = &driver.settings;
        let name = driver.workspace_name();
        if self.environment_name().is_none() || name == "default" {
            return Ok(());
        }
        let is_in_config = settings.workspace.is_some();
        let is_in_variable = settings.environment.get("TF_WORKSPACE") == Some(&name);
        let is_up_to_backend =
            backend.is_some_and(|backend| matches!(&*backend.kind, "cloud" | "remote"));
        if is_in_config || is_in_variable || is_up_to_backend {
            return Ok(());
        }
        let title =
            format!("this environment last used the workspace `{name}`, and now names none");
        Err(Problem::usage(title).hint(format!(
            "write workspace = \"{name}\" or workspace = \"default\" in its table"
        )))
    }
}
