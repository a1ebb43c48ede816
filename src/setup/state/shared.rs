//! Refuses a state that another environment or another root module may use too.

use std::path::PathBuf;

use super::patterns::sample_name;
use crate::ci;
use crate::engine::safety::default_state;
use crate::model::problem::Result;
use crate::project::config::{Config, EnvironmentSettings};
use crate::project::workspace::{Backend, BackendCode};
use crate::setup::Invocation;
use crate::setup::repository::Repository;
use crate::state_location::environments::{self, Other, Own, Relation};
use crate::state_location::{Comparison, StateLocation};
use crate::terraform::binary::Binary;
use crate::terraform::{Driver, Settings};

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

impl Invocation {
    /// Refuses a state that another environment may use too. A `down` of one would destroy the
    /// other, even if the other is protected.
    pub fn check_environments_apart(&self, config: &Config, settings: &Settings) -> Result<()> {
        let name = self.environment_name();
        let (Some(name), Some(chosen)) = (name, config.environment(name)?) else {
            return Ok(());
        };
        let code = BackendCode::read(&settings.directory, settings.binary.opentofu)?;
        let pattern = config.pattern_of(name).map(|(pattern, _)| pattern);
        let own = Own {
            name,
            state_name: chosen.state_name.as_deref(),
            table: match pattern {
                Some(pattern) => format!("env.\"{pattern}\""),
                None => format!("env.{name}"),
            },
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
                written: written.state_location(&code),
                with_our_inputs: with_our_inputs.state_location(&code),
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
    fn settings_to_locate(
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
    fn without_outside_inputs(&self) -> Self {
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
    fn reuse_copied_streams(&self, ours: &Settings, theirs: &mut Settings) {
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
        let mut all = Vec::from_iter(config.environments.clone().into_iter().map(Some));
        for (pattern, template) in &config.patterns {
            let name = example_of(pattern);
            all.push(Some((name.clone(), template.named(&name))));
        }
        if all.is_empty() {
            all.push(None);
        }
        let files_alone = self.without_outside_inputs();
        // The binary is never started for this, and may not even be installed.
        let binary = Binary {
            path: PathBuf::new(),
            opentofu,
            version: (0, 0),
            title: String::new(),
        };
        let mut states = Vec::new();
        for environment in all {
            let chosen = environment.as_ref().map(|(name, own)| (name.as_str(), own));
            let settings = files_alone.settings_of(config, chosen, &binary)?;
            let location = settings.state_location_in_fresh_checkout(&code);
            states.push((environment.map(|(name, _)| name), location));
        }
        Ok(states)
    }

    /// Refuses a GitLab-managed state that another root module of the repository uses too. The
    /// default name of such a state does not depend on the folder, so two root modules easily get
    /// the same one.
    pub fn check_root_modules_apart(
        &self,
        config: &Config,
        driver: &Driver<'_>,
        backend: Option<&Backend>,
    ) -> Result<()> {
        let environment = self.environment_name();
        let chosen = config.environment(environment)?;
        let Some(name) = self.default_state_name(chosen.as_ref(), driver, backend) else {
            return Ok(());
        };
        let settings = &driver.settings;
        let opentofu = settings.binary.opentofu;
        let ours = settings.state_location(&BackendCode::read(&settings.directory, opentofu)?);
        let repository = Repository::of_run(&settings.directory, &self.environment);
        let shared_config = self.flags.config.is_some().then(|| self.config_file());
        for (folder, theirs) in repository.http_root_modules(shared_config.as_deref(), opentofu) {
            if folder == settings.directory {
                continue;
            }
            // A root module that cannot be read cannot run either.
            let states = self.written_states(&theirs, opentofu, sample_name);
            for (_, location) in states.unwrap_or_default() {
                if location.compare(&ours) == Comparison::Same {
                    let folder = repository.name_of(&folder);
                    return Err(default_state::contested(&name, environment, &folder));
                }
            }
        }
        Ok(())
    }

    /// The name of the GitLab-managed state, if nothing that the user wrote has chosen it.
    pub fn default_state_name(
        &self,
        chosen: Option<&EnvironmentSettings>,
        driver: &Driver<'_>,
        backend: Option<&Backend>,
    ) -> Option<String> {
        let given = &driver.settings.backend_config;
        let is_named_in_config = chosen.is_some_and(|chosen| chosen.state_name.is_some());
        if is_named_in_config || !ci::leaves_state_unnamed(&self.environment, backend?, given) {
            return None;
        }
        let name = driver.managed_state(backend)?.name;
        // If the user has run `init` by hand, the backend may point to a state of another name.
        let default = self.environment_name().unwrap_or("default");
        (name == default).then_some(name)
    }
}
