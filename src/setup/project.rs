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
use crate::terraform::Driver;

/// Loads the project, after a `terraform init` if it needs one. A mistake that can be found without
/// `init` is reported before `init` runs.
pub async fn load_initialized(config: Config, driver: &Driver<'_>) -> Result<Project, Problem> {
    let settings = &driver.settings;
    let options = LoadOptions {
        data_dir: settings.data_directory.clone(),
        opentofu: settings.binary.opentofu,
    };
    match workspace::load(&settings.directory, &options) {
        Ok(workspace) => {
            let loaded = Project::new(config.clone(), workspace)?;
            if driver.is_initialized_for(&loaded.workspace) {
                driver.keep_resource_types(&loaded.workspace);
                return Ok(loaded);
            }
        }
        Err(error) if error.needs_init() => {}
        Err(error) => return Err(error.into()),
    }
    driver.init().await?;
    let workspace = workspace::load(&settings.directory, &options)?;
    driver.record_initialized_for(&workspace);
    driver.keep_resource_types(&workspace);
    Project::new(config, workspace)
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
        let folder = PrivateFolder::new()?;
        let stop = Stop::default();
        let notices = invocation.notices();
        let settings = invocation.settings(&config, chosen.as_ref()).await?;
        let driver = Driver::new(settings, &folder, &stop, &notices);
        let fetched = stop_on_signal(None, &stop, &notices, driver.get_modules()).await?;
        stop.check()?;
        fetched?;
        loaded = workspace::load(&config.terraform.dir, &options);
    }
    Project::new(config, loaded?)
}

/// Judging by the binary's name saves a call, and works where the binary is not installed.
fn is_named_like_opentofu(invocation: &Invocation, config: &Config) -> bool {
    let found = invocation.find_binary(config).ok();
    let named = invocation
        .flags
        .terraform
        .clone()
        .or(config.terraform.binary.clone());
    let binary: PathBuf = found.or(named).unwrap_or_default();
    binary
        .file_name()
        .is_some_and(|name| name.to_string_lossy().contains("tofu"))
}
