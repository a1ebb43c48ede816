//! Makes sure which state a command is about, and whether that exists, before anything creates it.

use super::Invocation;
use crate::config::{Config, PLACEHOLDER};
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::terraform::{Driver, Settings};
use crate::workspace::Backend;

/// What a command does about a workspace that does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfAbsent {
    /// It looks only where that costs no call.
    Create,
    /// It takes the state for empty.
    Leave,
}

/// A name that fits the pattern, and that nobody would choose.
pub fn sample(pattern: &str) -> String {
    pattern.replace('*', "0sample0")
}

impl Invocation {
    /// Leaves its answer in `driver.is_absent`.
    pub async fn locate(
        &self,
        config: &Config,
        driver: &mut Driver<'_>,
        backend: Option<&Backend>,
        if_absent: IfAbsent,
        events: &dyn Events,
    ) -> Result<()> {
        self.check_match_apart(config, &driver.settings, backend)?;
        driver.check_backend(backend)?;
        self.check_selection(driver, backend)?;
        let is_match = self.pattern(config).is_some();
        if let Some(managed) = driver.managed_state(backend) {
            // Terraform reports whatever else is wrong.
            if is_match && if_absent == IfAbsent::Leave && managed.exists().await == Ok(false) {
                let others = managed.list().await.map(|states| {
                    let names = some_of(states.iter().map(|(name, _)| name));
                    format!("; it has: {names}")
                });
                let (name, others) = (&managed.name, others.unwrap_or_default());
                let message = format!("GitLab shows no state `{name}` in this project{others}");
                events.emit(Event::Warned { message });
                driver.is_absent = true;
            }
            return Ok(());
        }
        let name = driver.workspace_name();
        let existing = match if_absent {
            _ if name == "default" => None,
            IfAbsent::Create => driver.local_workspaces(backend),
            IfAbsent::Leave => driver.workspaces(backend).await.ok(),
        };
        let Some(others) = existing.filter(|all| !all.is_empty() && !all.contains(&name)) else {
            return Ok(());
        };
        driver.is_absent = if_absent == IfAbsent::Leave;
        let created = if driver.is_absent { "" } else { " yet" };
        let others = others.join(", ");
        let message = format!("there is no workspace `{name}`{created}; these exist: {others}");
        events.emit(match driver.settings.workspace {
            Some(_) if !driver.is_absent => Event::Noted { message },
            _ => Event::Warned { message },
        });
        Ok(())
    }

    fn pattern<'c>(&self, config: &'c Config) -> Option<&'c String> {
        let found = config.pattern_of(self.common.environment.as_deref()?);
        found.map(|(pattern, _)| pattern)
    }

    /// Whether the state is this match's alone, and of a kind that can be removed.
    pub fn owns_state(&self, config: &Config, driver: &Driver, backend: Option<&Backend>) -> bool {
        let Some(pattern) = self.pattern(config) else {
            return false;
        };
        let workspace = config.patterns[pattern].workspace.as_ref();
        driver.managed_state(backend).is_some()
            || workspace.is_some_and(|name| name.contains(PLACEHOLDER))
                && driver.workspace_name() != "default"
                && backend.is_none_or(|backend| backend.kind != "cloud")
    }

    /// `${env}` may stand in a setting that has no effect, or that a flag or a variable overrides.
    fn check_match_apart(
        &self,
        config: &Config,
        settings: &Settings,
        backend: Option<&Backend>,
    ) -> Result<()> {
        let (Some(name), Some(pattern)) = (&self.common.environment, self.pattern(config)) else {
            return Ok(());
        };
        let own = settings.place(backend);
        let is_twin = |other: &str, its| {
            let theirs = self.settings_of(settings, config, backend, other, its);
            theirs.is_ok_and(|theirs| theirs.place(backend) == own)
        };
        let sibling = sample(pattern);
        let siblings_settings = config.patterns[pattern].named(&sibling);
        let mut declared = config.environments.iter();
        let title = if is_twin(&sibling, &siblings_settings) {
            // A backend without an address has a better message.
            if backend.is_some_and(|backend| backend.kind == "http") && own.is_unset() {
                return Ok(());
            }
            format!("all environments that match `{pattern}` would share one state")
        } else if let Some((twin, _)) = declared.find(|(other, its)| is_twin(other, its)) {
            format!("the environments {name} and {twin} would share one state")
        } else {
            return Ok(());
        };
        Err(Problem::usage(title)
            .note("`backend_config` needs a `backend` block, and `state_name` GitLab's state")
            .note("--backend-config, TF_STATE_NAME and TF_HTTP_ADDRESS win over stages.toml")
            .hint("put ${env} into `workspace`, or into the setting that names the state"))
    }

    /// An environment's data directory remembers its `workspace`, even once that key is gone.
    fn check_selection(&self, driver: &Driver<'_>, backend: Option<&Backend>) -> Result<()> {
        let (settings, name) = (&driver.settings, driver.workspace_name());
        let is_chosen = settings.workspace.is_some()
            || settings.environment.get("TF_WORKSPACE") == Some(&name)
            || backend.is_some_and(|it| matches!(&*it.kind, "cloud" | "remote"));
        if self.common.environment.is_none() || is_chosen || name == "default" {
            return Ok(());
        }
        let title =
            format!("this environment last used the workspace `{name}`, and now names none");
        Err(Problem::usage(title).hint(format!(
            "write workspace = \"{name}\" or workspace = \"default\" in its table"
        )))
    }
}
