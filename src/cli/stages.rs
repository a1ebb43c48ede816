//! `stagectl stages`

use clap::Args;

use super::Invocation;
use crate::engine::program::from_code;
use crate::engine::safety::declared_clusters;
use crate::model::event::{Event, Events};
use crate::model::problem::Problem;
use crate::model::stop::Stop;
use crate::process::private_folder::PrivateFolder;
use crate::process::signals::Signals;
use crate::project::Project;
use crate::project::workspace::{self, LoadOptions};
use crate::report::stages::{Format, render, teardown};
use crate::terraform::Driver;

const EXAMPLES: &str = "\
Examples:
  stagectl stages
  stagectl stages --format toml > starter.toml";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// `toml` is a starter stages.toml
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Show the order of teardown
    #[arg(long)]
    destroy: bool,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8, Problem> {
    let config = invocation.config()?;
    // The split is the same in every environment, so none needs to be named.
    let name = invocation.common.environment.as_deref();
    let chosen = name
        .map(|name| config.environment(Some(name)))
        .transpose()?
        .flatten();
    // Going by the name spares a call, and works where the program is not installed.
    let named = || {
        invocation
            .common
            .terraform
            .clone()
            .or(config.terraform.binary.clone())
    };
    let program = invocation
        .program(&config)
        .ok()
        .or_else(named)
        .unwrap_or_default();
    let opentofu = program
        .file_name()
        .is_some_and(|name| name.to_string_lossy().contains("tofu"));
    let options = LoadOptions {
        data_dir: invocation.data_directory(&config),
        opentofu,
    };
    let mut loaded = workspace::load(&config.terraform.dir, &options);
    if loaded.as_ref().is_err_and(|error| error.needs_init()) {
        let folder = PrivateFolder::new()?;
        let stop = Stop::default();
        let notices = invocation.notices();
        let driver = Driver::new(
            invocation.settings(&config, chosen.as_ref()).await?,
            &folder,
            &stop,
            &notices,
        );
        tokio::select! {
            never = Signals::catch()?.watch(None, &stop, &notices) => match never {},
            fetched = driver.get_modules() => stop.check().and(fetched)?,
        }
        loaded = workspace::load(&config.terraform.dir, &options);
    }
    let project = Project::new(config, loaded?)?;
    for message in declared_clusters::warnings_without_state(&project) {
        invocation.notices().emit(Event::Warned { message });
    }
    if flags.destroy {
        let steps = from_code::teardown(&project);
        return invocation.show(&teardown::render(&project.workspace, &steps, flags.format)?);
    }
    let verbose = invocation.common.verbose > 0;
    let workspace = &project.workspace;
    let catalog = &project.catalog;
    invocation.show(&render(
        workspace,
        catalog,
        &project.split,
        flags.format,
        verbose,
    ))
}
