//! Loads the project, and has Terraform install what the code needs first.

use std::path::PathBuf;

use super::Invocation;
use crate::model::problem::Problem;
use crate::model::stop::Stop;
use crate::process::private_folder::PrivateFolder;
use crate::process::signals::stop_on_signal;
use crate::project::Project;
use crate::project::config::Config;
use crate::project::workspace::{self, LoadOptions};
use crate::terraform::{Driver, Settings};

/// Loads the project, after a `terraform init` if it needs one. A mistake that can be found without
/// `init` is reported before `init` runs.
pub async fn load_initialized(config: Config, driver: &Driver<'_>) -> Result<Project, Problem> {
    let settings = &driver.settings;
    let load_from = |data_dir| {
        let opentofu = settings.binary.opentofu;
        workspace::load(&settings.directory, &LoadOptions { data_dir, opentofu })
    };
    let initialized = match load_from(settings.data_directory.clone()) {
        Ok(workspace) if driver.is_initialized_for(&workspace) => Some(workspace),
        Ok(workspace) => {
            Project::new(config.clone(), workspace)?;
            None
        }
        Err(error) if error.needs_init() => None,
        Err(error) => return Err(error.into()),
    };
    let mut workspace = if let Some(workspace) = initialized {
        workspace
    } else {
        // After a hook has changed the code, this `init` may download other modules.
        drop(driver.take_shared_modules());
        driver.init_in_turn().await?
    };
    if !driver.is_absent {
        driver.share_modules().await?;
    }
    // The project must name the same files as Terraform's errors and `path.module` do.
    if let Some(data_directory) = driver.planning_data_directory() {
        workspace = load_from(data_directory)?;
    }
    driver.note_code(&workspace);
    Project::new(config, workspace)
}

/// Downloads the missing modules, which needs neither providers nor the backend.
pub async fn get_modules(invocation: &Invocation, settings: Settings) -> Result<(), Problem> {
    let folder = PrivateFolder::new()?;
    let stop = Stop::default();
    let notices = invocation.notices();
    let driver = Driver::new(settings, &folder, &stop, &notices);
    let fetched = stop_on_signal(None, &stop, &notices, driver.get_modules()).await?;
    stop.check()?;
    fetched
}

/// Loads the project without touching the backend. Terraform runs only to fetch missing modules.
pub async fn load_without_backend(invocation: &Invocation) -> Result<Project, Problem> {
    let config = invocation.config()?;
    // The split is the same in every environment, so the user need not name one.
    let chosen = match invocation.environment_name() {
        Some(name) => config.environment(Some(name))?,
        None => None,
    };
    let options = LoadOptions {
        data_dir: invocation.data_directory(&config),
        opentofu: is_named_like_opentofu(invocation, &config),
    };
    let mut loaded = workspace::load(&config.terraform.dir, &options);
    if loaded.as_ref().is_err_and(|error| error.needs_init()) {
        let settings = invocation.settings(&config, chosen.as_ref()).await?;
        get_modules(invocation, settings).await?;
        loaded = workspace::load(&config.terraform.dir, &options);
    }
    Project::new(config, loaded?)
}

/// Judging by the binary's name saves a call, and works where the binary is not installed.
fn is_named_like_opentofu(invocation: &Invocation, config: &Config) -> bool {
    let found = invocation.find_binary(config).ok();
    let named = invocation.wanted_binary(config);
    let binary: PathBuf = found.or(named).unwrap_or_default();
    binary
        .file_name()
        .is_some_and(|name| name.to_string_lossy().contains("tofu"))
}
