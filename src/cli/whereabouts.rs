//! Makes sure which state a command is about, and whether that exists, before anything creates it.

use std::rc::Rc;
use std::time::Duration;

use super::Invocation;
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::stop::Stop;
use crate::process::private_folder::PrivateFolder;
use crate::project::config::{Config, PLACEHOLDER};
use crate::project::workspace::Backend;
use crate::terraform::{Driver, Settings};

/// What a command does about a workspace that does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfAbsent {
    Create,
    /// Terraform cannot plan without it, so it is created and then removed again.
    CreateTemporarily,
    /// It takes the state for empty.
    Leave,
}

/// A workspace that must be removed when the command ends, however it ends.
pub struct TemporaryWorkspace {
    settings: Settings,
    /// It may hold copies of the files that the settings name.
    folder: Rc<PrivateFolder>,
}

impl TemporaryWorkspace {
    pub fn of(driver: &Driver<'_>, folder: &Rc<PrivateFolder>) -> Option<Self> {
        driver.is_temporary.then(|| Self {
            settings: driver.settings.clone(),
            folder: Rc::clone(folder),
        })
    }

    pub async fn remove(mut self, events: &dyn Events) {
        // Even after `--lock=false`: if another run holds the lock, the workspace is that run's now.
        self.settings.lock_timeout = Some(Duration::ZERO);
        let stop = Stop::default();
        let driver = Driver::new(self.settings, &self.folder, &stop, events);
        driver.remove_temporary_workspace().await;
    }
}

/// A name that fits the pattern, and that nobody would choose.
pub fn sample(pattern: &str) -> String {
    pattern.replace('*', "0sample0")
}

impl Invocation {
    /// Leaves its answer in `driver.is_absent` and `driver.is_temporary`.
    pub async fn locate(
        &self,
        config: &Config,
        driver: &mut Driver<'_>,
        backend: Option<&Backend>,
        if_absent: IfAbsent,
        events: &dyn Events,
    ) -> Result<()> {
        driver.check_backend(backend)?;
        self.check_environments_apart(config, &driver.settings)?;
        self.check_root_modules_apart(config, driver, backend)?;
        self.check_selection(driver, backend)?;
        let is_match = self.pattern(config).is_some();
        if let Some(managed) = driver.managed_state(backend) {
            // Terraform reports whatever else is wrong.
            if is_match && if_absent == IfAbsent::Leave && managed.exists().await == Ok(false) {
                let others = managed.list().await.map(|states| {
                    let names = some_of(states.iter().map(|(name, _)| name));
                    format!("; it has: {names}")
                });
                let name = &managed.name;
                let others = others.unwrap_or_default();
                let message = format!("GitLab shows no state `{name}` in this project{others}");
                events.emit(Event::Warned { message });
                driver.is_absent = true;
            }
            return Ok(());
        }
        let name = driver.workspace_name();
        if name == "default" || if_absent == IfAbsent::Create {
            return Ok(());
        }
        // Terraform reports whatever keeps it from listing them.
        let Ok(existing) = driver.workspaces(backend).await else {
            return Ok(());
        };
        if driver.may_be_among(&existing) {
            return Ok(());
        }
        if if_absent == IfAbsent::CreateTemporarily {
            driver.is_temporary = true;
            return Ok(());
        }
        driver.is_absent = true;
        let others = existing.join(", ");
        let message = format!("there is no workspace `{name}`; these exist: {others}");
        events.emit(Event::Warned { message });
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

    /// An environment's data directory remembers its `workspace`, even once that key is gone.
    fn check_selection(&self, driver: &Driver<'_>, backend: Option<&Backend>) -> Result<()> {
        let settings = &driver.settings;
        let name = driver.workspace_name();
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
