//! Writes a first `stages.toml`, from what the root module's folder and its backend show.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::{Invocation, project};
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::model::stop::Stop;
use crate::process::private_folder::PrivateFolder;
use crate::process::signals::stop_on_signal;
use crate::project::config::starter::{self, States, Suggestion};
use crate::project::config::{self, Config};
use crate::project::workspace::{self, BackendCode};
use crate::report;
use crate::state_location::Comparison;
use crate::terraform::{Driver, Settings};

/// This reaches files such as `envs/prod/terraform.tfvars`.
const DEEPEST_FILE: usize = 3;

pub struct Written {
    pub file: PathBuf,
    /// The names of the environments that are in force.
    pub environments: Vec<String>,
}

pub async fn write(invocation: &Invocation) -> Result<Written> {
    let file = invocation.config_file();
    if file.symlink_metadata().is_ok() {
        return Err(Problem::usage(format!("{} exists already", file.display()))
            .hint("edit it, or move it away first"));
    }
    if invocation.flags.config.is_some() {
        return Err(Problem::usage("`init` writes only stages.toml")
            .hint("leave --config out, and choose the root module with -C"));
    }
    let mut invocation = invocation.clone();
    invocation.flags.environment_name = None;
    let project = project::load_without_backend(&invocation).await?;
    let directory = invocation.directory();

    let files = files_in(&directory);
    let has_state_file = files.iter().any(|path| path.contains(".tfstate"));
    let inputs = files
        .into_iter()
        .filter(|path| starter::is_input_file(path));
    let settings = invocation.settings(&project.config, None).await?;
    let states = find_states(&invocation, &settings, has_state_file).await?;
    let mut suggestion = starter::suggest(&Vec::from_iter(inputs), &states);

    let render = |suggestion: &Suggestion| report::stages::first_file(&project, suggestion);
    let config = config::from_text(&directory, &render(&suggestion))?;
    if let Some(name) = first_moved_state(&invocation, &settings, &config)? {
        suggestion.withdraw(&format!(
            "nothing shows that [env.{name}] would keep its state; put the settings that \
             `terraform init` gets into `backend_config` under [terraform]"
        ));
    }

    let text = render(&suggestion);
    let created = OpenOptions::new().write(true).create_new(true).open(&file);
    created
        .and_then(|mut created| created.write_all(text.as_bytes()))
        .map_err(|error| Problem::failed(format!("cannot write {}: {error}", file.display())))?;
    let notices = invocation.notices();
    for cluster in report::stages::presumed_clusters(&project) {
        suggestion.warnings.push(format!(
            "`clusters` under [catalog] is commented out, since {cluster} is only presumed to be a \
             cluster; if destroying it destroys the cluster, uncomment the lines, so that `down` \
             drains it, which deletes every load balancer in that cluster"
        ));
    }
    for message in suggestion.warnings {
        notices.emit(Event::Warned { message });
    }
    let in_force = suggestion
        .tables
        .into_iter()
        .filter(|table| table.is_in_force);
    Ok(Written {
        file,
        environments: in_force.map(|table| table.name).collect(),
    })
}

/// The files in and below the root module, without hidden ones and those of other modules, tests
/// and examples.
fn files_in(directory: &Path) -> Vec<String> {
    let is_own = |entry: &DirEntry| {
        let is_hidden = entry.file_name().to_string_lossy().starts_with('.');
        let is_module =
            entry.file_type().is_dir() && !workspace::code_files(entry.path(), true).is_empty();
        let is_sample =
            entry.depth() == 1 && matches!(entry.file_name().to_str(), Some("tests" | "examples"));
        entry.depth() == 0 || !(is_hidden || is_module || is_sample)
    };
    let walk = WalkDir::new(directory)
        .max_depth(DEEPEST_FILE)
        .sort_by_file_name();
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(is_own).flatten() {
        if entry.path().is_file()
            && let Ok(path) = entry.path().strip_prefix(directory)
        {
            files.push(path.to_string_lossy().into_owned());
        }
    }
    files
}

async fn find_states(
    invocation: &Invocation,
    settings: &Settings,
    has_state_file: bool,
) -> Result<States> {
    let code = BackendCode::read(&settings.directory, settings.binary.opentofu)?;
    if code.kind() == Some("http") {
        return Ok(States::Named);
    }
    if matches!(code.kind(), Some("remote" | "cloud")) {
        let reason = "HCP Terraform's workspaces are not listed".to_owned();
        return Ok(States::Unknown(reason));
    }
    let folder = PrivateFolder::new()?;
    let stop = Stop::default();
    let notices = invocation.notices();
    let driver = Driver::new(settings.clone(), &folder, &stop, &notices);
    let backend = workspace::backend(&settings.directory, settings.binary.opentofu)?;
    let look_up = driver.workspaces_without_init(backend.as_ref());
    let found = stop_on_signal(None, &stop, &notices, look_up).await?;
    stop.check()?;
    Ok(match found {
        Ok((names, _)) if code.kind().is_none() && !has_state_file && names == ["default"] => {
            States::NoneYet
        }
        Ok((names, is_default_used)) => States::of_workspaces(names, is_default_used),
        Err(_) => States::Unknown(
            "the backend's workspaces cannot be read, which needs `terraform init` and credentials"
                .to_owned(),
        ),
    })
}

/// The first environment that may get another state than its workspace has today.
///
/// An environment has a data directory of its own, which knows nothing of the flags of an earlier
/// `init`. Under OpenTofu, its variable file can change the backend's settings too.
fn first_moved_state(
    invocation: &Invocation,
    settings: &Settings,
    config: &Config,
) -> Result<Option<String>> {
    let code = BackendCode::read(&settings.directory, settings.binary.opentofu)?;
    let mut later_run = invocation.clone();
    later_run.flags.inputs.clear();
    for (name, table) in &config.environments {
        let mut today = settings.clone();
        today.workspace.clone_from(&table.workspace);
        let chosen = Some((name.as_str(), table));
        let later = later_run.settings_of(config, chosen, &settings.binary)?;
        let later = later.state_location_in_fresh_checkout(&code);
        if today.state_location(&code).compare(&later) != Comparison::Same {
            return Ok(Some(name.clone()));
        }
    }
    Ok(None)
}
