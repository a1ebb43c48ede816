//! Refuses a state that another environment may use too.

use std::path::PathBuf;

use super::patterns::sample_name;
use crate::model::problem::Result;
use crate::project::config::{Config, EnvironmentSettings};
use crate::project::workspace::BackendCode;
use crate::setup::Invocation;
use crate::state_location::StateLocation;
use crate::state_location::environments::{self, Other, Own, Relation};
use crate::terraform::Settings;
use crate::terraform::binary::Binary;

/// Whether an environment variable cannot be meant to choose the state of just one environment.
fn is_project_wide(name: &str) -> bool {
    let others = [
        "GITLAB_CI",
        "TF_PASSWORD",
        "TF_HTTP_PASSWORD",
        "TF_DATA_DIR",
    ];
    name.starts_with("CI_") || others.contains(&name)
}

/// The environments with whose states this run's state is compared.
fn related_environments(config: &Config, own: &Own<'_>) -> Vec<(String, Relation)> {
    let mut related = Vec::new();
    if let Some((pattern, _)) = config.pattern_of(own.name) {
        related.push((sample_name(pattern), Relation::Sibling(pattern.clone())));
    }
    for declared in config.environments.keys() {
        related.push((declared.clone(), Relation::Declared));
    }
    for word in own.location.possible_names() {
        if config.pattern_of(word).is_some() {
            related.push((word.to_owned(), Relation::Mentioned));
        }
    }
    related.retain(|(other, _)| other != own.name);
    related
}

/// Each environment of a root module with its name, or a single None if it has no environments.
pub(super) fn all_environments(
    config: &Config,
    example_of: impl Fn(&str) -> String,
) -> Vec<Option<(String, EnvironmentSettings)>> {
    let mut all = Vec::from_iter(config.environments.clone().into_iter().map(Some));
    for (pattern, template) in &config.patterns {
        let name = example_of(pattern);
        all.push(Some((name.clone(), template.named(&name))));
    }
    if all.is_empty() {
        all.push(None);
    }
    all
}

impl Invocation {
    /// Refuses a state that another environment may use too. A `down` of one would destroy the
    /// other, even if the other is protected.
    pub fn check_environments_apart(&self, config: &Config, settings: &Settings) -> Result<()> {
        let name = self.environment_name();
        let (Some(name), Some(chosen)) = (name, config.environment(name)?) else {
            return Ok(());
        };
        let code = BackendCode::read(&settings.directory, settings.binary.opentofu)?;
        let own = Own {
            name,
            state_name: chosen.state_name.as_deref(),
            table: config.table_of(Some(name)),
            own_state: chosen.own_state,
            location: settings.state_location(&code),
        };

        let files_alone = self.without_outside_inputs();
        let mut others = Vec::new();
        for (other, relation) in related_environments(config, &own) {
            let theirs = match config.pattern_of(&other) {
                Some((_, template)) => template.named(&other),
                None => config.environments[&other].clone(),
            };
            let chosen = Some((other.as_str(), &theirs));
            let written = files_alone.settings_to_locate(config, chosen, &settings.binary)?;
            let mut with_our_inputs = self.settings_to_locate(config, chosen, &settings.binary)?;
            self.reuse_copied_streams(settings, &mut with_our_inputs);
            others.push(Other {
                name: other,
                state_name: theirs.state_name,
                relation,
                written: written.proven_state_location(&code),
                with_our_inputs: with_our_inputs.proven_state_location(&code),
                remembered: written.state_location(&code),
            });
        }
        environments::check(&own, &others).map_err(|problem| {
            let files = settings.unread_backend_files(&code).into_iter();
            problem.notes(files.map(|file| format!("{} cannot be read", file.display())))
        })
    }

    /// Another environment's settings, for comparing states only.
    ///
    /// This run may lack what the other's GitLab-managed state needs. That is no reason to stop
    /// yet, so the settings are then made as outside GitLab, which leaves the address unknown.
    pub(super) fn settings_to_locate(
        &self,
        config: &Config,
        environment: Option<(&str, &EnvironmentSettings)>,
        binary: &Binary,
    ) -> Result<Settings> {
        self.settings_of(config, environment, binary).or_else(|_| {
            let mut outside_gitlab = self.clone();
            outside_gitlab.environment.remove("GITLAB_CI");
            outside_gitlab.environment.remove("CI_API_V4_URL");
            outside_gitlab.settings_of(config, environment, binary)
        })
    }

    /// This invocation without any flag or variable that could be meant for one environment alone.
    pub(super) fn without_outside_inputs(&self) -> Self {
        let mut files_alone = self.clone();
        files_alone.flags.directory = Some(self.directory());
        files_alone.flags.inputs.clear();
        files_alone
            .environment
            .retain(|name, _| is_project_wide(name));
        files_alone
    }

    /// A flag may name a pipe, which this run has already read and copied. This gives the other
    /// environment's settings those copies. The values from flags come last in both lists.
    pub(super) fn reuse_copied_streams(&self, ours: &Settings, theirs: &mut Settings) {
        fn copy_last<T: Clone>(count: usize, from: &[T], to: &mut [T]) {
            for (target, source) in to.iter_mut().rev().zip(from.iter().rev()).take(count) {
                target.clone_from(source);
            }
        }
        let flags = &self.flags.inputs;
        let backend_flags = flags
            .iter()
            .filter(|(flag, _)| flag == "backend-config")
            .count();
        let variable_flags = flags.len() - backend_flags;
        copy_last(
            backend_flags,
            &ours.backend_config,
            &mut theirs.backend_config,
        );
        copy_last(variable_flags, &ours.variables, &mut theirs.variables);
    }

    /// Where each environment of a root module has its state, going by the files alone. Each
    /// location comes with its environment's name. For a pattern, `example_of` gives the name that
    /// stands for it.
    pub fn written_states(
        &self,
        config: &Config,
        opentofu: bool,
        example_of: impl Fn(&str) -> String,
    ) -> Result<Vec<(Option<String>, StateLocation)>> {
        let code = BackendCode::read(&config.terraform.dir, opentofu)?;
        let files_alone = self.without_outside_inputs();
        // The binary is never started for this, and may not even be installed.
        let binary = Binary {
            path: PathBuf::new(),
            opentofu,
            version: (0, 0),
            title: String::new(),
        };
        let mut states = Vec::new();
        for environment in all_environments(config, example_of) {
            let chosen = environment.as_ref().map(|(name, own)| (name.as_str(), own));
            let settings = files_alone.settings_of(config, chosen, &binary)?;
            let location = settings.state_location_in_fresh_checkout(&code);
            states.push((environment.map(|(name, _)| name), location));
        }
        Ok(states)
    }
}
