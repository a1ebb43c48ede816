//! `stagectl envs`

use std::fs;

use clap::Args;

use super::Invocation;
use super::arguments::Format;
use super::whereabouts::sample;
use crate::model::problem::{Problem, Result};
use crate::model::stop::Stop;
use crate::process::private_folder::PrivateFolder;
use crate::process::signals::Signals;
use crate::project::config::{Config, EnvironmentSettings, PLACEHOLDER, name_in};
use crate::project::workspace;
use crate::report::environments::{Listed, render};
use crate::terraform::Driver;

#[derive(Debug, Args)]
pub struct Flags {
    /// With `json`, a pattern's `matches` is null where they cannot be listed
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8> {
    let config = invocation.config()?;
    let listed = |(name, settings): (&String, &EnvironmentSettings)| Listed {
        name: name.clone(),
        protected: settings.protected,
        lifetime_seconds: settings.lifetime.map(|it| it.as_secs()),
        ..Listed::default()
    };
    let declared = Vec::from_iter(config.environments.iter().map(listed));
    let mut patterns = Vec::from_iter(config.patterns.iter().map(listed));
    let stop = Stop::default();
    let notices = invocation.notices();
    let look = async {
        for pattern in &mut patterns {
            match matches(invocation, &config, &pattern.name, &stop).await {
                Ok(names) => pattern.matches = Some(names),
                Err(problem) => {
                    let cause = problem.diagnostics.first().map(|it| it.summary.clone());
                    pattern.reason = cause.or(Some(problem.title));
                }
            }
        }
    };
    tokio::select! {
        never = Signals::catch()?.watch(None, &stop, &notices) => match never {},
        () = look => stop.check()?,
    }
    let as_json = flags.format == Format::Json;
    let secrets = invocation.secrets.clone();
    invocation.show(&render(&declared, &patterns, as_json, secrets))
}

/// Looks through the settings of a match that does not exist, and creates no state for it.
async fn matches(
    invocation: &Invocation,
    config: &Config,
    pattern: &str,
    stop: &Stop,
) -> Result<Vec<String>> {
    let name = sample(pattern);
    let mut template = config.patterns[pattern].clone();
    let is_shared = |text: &str| !text.contains(PLACEHOLDER);
    template
        .inputs
        .var_files
        .retain(|file| is_shared(&file.to_string_lossy()));
    let mut probe = invocation.clone();
    probe.common.environment = Some(name.clone());
    let settings = probe.settings(config, Some(&template.named(&name))).await?;
    let backend = workspace::backend(&settings.directory, settings.binary.opentofu)?;
    // It would object to backend settings that have changed since the last look.
    let _ = fs::remove_file(settings.data_directory.join("terraform.tfstate"));
    let folder = PrivateFolder::new()?;
    let notices = invocation.notices();
    let driver = Driver::new(settings, &folder, stop, &notices);
    driver.check_backend(backend.as_ref())?;
    let has_one_backend = template
        .inputs
        .backend_config
        .iter()
        .all(|it| is_shared(it));
    let (form, existing) = match (driver.managed_state(backend.as_ref()), template.workspace) {
        (Some(managed), _) => {
            let names = managed.list().await?.into_iter().map(|(name, _)| name);
            (managed.name.replace(&name, PLACEHOLDER), names.collect())
        }
        (None, Some(form)) if has_one_backend && !is_shared(&form) => {
            (form, driver.workspaces(backend.as_ref()).await?)
        }
        _ => return Err(Problem::failed("Terraform cannot list a backend's keys")),
    };
    let is_match = |name: &&str| config.pattern_of(name).is_some_and(|(it, _)| it == pattern);
    let names = existing.iter().filter_map(|text| name_in(&form, text));
    let mut names = Vec::from_iter(names.filter(is_match).map(str::to_owned));
    names.sort();
    Ok(names)
}
