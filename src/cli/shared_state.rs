//! Refuses a state that another environment or root module may use too, or that ends with a CI job.

use std::path::{Path, PathBuf};

use super::Invocation;
use super::pipeline::repository::Repository;
use super::whereabouts::sample;
use crate::ci;
use crate::engine::safety::default_state;
use crate::model::Environment;
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::project::config::{Config, EnvironmentSettings};
use crate::project::workspace::{Backend, BackendCode};
use crate::state_location::environments::{self, Other, Own, Relation};
use crate::state_location::{Comparison, StateLocation};
use crate::terraform::backend::real_path;
use crate::terraform::binary::Binary;
use crate::terraform::{Driver, Settings};

/// Whether a variable is the same for all of a project's environments by its nature.
fn describes_project(name: &str) -> bool {
    let others = [
        "GITLAB_CI",
        "TF_PASSWORD",
        "TF_HTTP_PASSWORD",
        "TF_DATA_DIR",
    ];
    name.starts_with("CI_") || others.contains(&name)
}

impl Invocation {
    /// A `down` of one environment would destroy another that shares its state, protected or not.
    pub fn check_environments_apart(&self, config: &Config, settings: &Settings) -> Result<()> {
        let name = self.common.environment.as_deref();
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

        let mut related = Vec::new();
        if let Some(pattern) = pattern {
            related.push((sample(pattern), Relation::Sibling(pattern.clone())));
        }
        for declared in config.environments.keys() {
            related.push((declared.clone(), Relation::Declared));
        }
        for word in own.location.possible_names() {
            if config.pattern_of(word).is_some() {
                related.push((word.to_owned(), Relation::Mentioned));
            }
        }
        related.retain(|(other, _)| other != name);

        let files_alone = self.without_outside_inputs();
        let mut others = Vec::new();
        for (other, relation) in related {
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

    /// This run may lack what GitLab's managed state would need for another environment. That one's
    /// address is then unknown, which is no reason to stop yet.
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
        let mut plain = self.clone();
        plain.common.directory = Some(self.directory());
        plain.common.repeated.clear();
        plain.environment.retain(|name, _| describes_project(name));
        plain
    }

    /// A flag may name a pipe, which this run has read already. Flags come last in both lists.
    fn reuse_copied_streams(&self, ours: &Settings, theirs: &mut Settings) {
        fn copy_last<T: Clone>(count: usize, from: &[T], to: &mut [T]) {
            for (target, source) in to.iter_mut().rev().zip(from.iter().rev()).take(count) {
                target.clone_from(source);
            }
        }
        let flags = &self.common.repeated;
        let for_backend = flags.iter().filter(|(flag, _)| flag == "backend-config");
        let for_backend = for_backend.count();
        copy_last(
            for_backend,
            &ours.backend_config,
            &mut theirs.backend_config,
        );
        copy_last(
            flags.len() - for_backend,
            &ours.variables,
            &mut theirs.variables,
        );
    }

    /// The states of a root module's environments according to its files, each with that
    /// environment's name. Each pattern is represented by the match that `example_of` gives.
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
        // The program is not started, and may not be installed here.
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

    /// GitLab's states are named within a project, and a default name says nothing of the folder.
    pub fn check_root_modules_apart(
        &self,
        config: &Config,
        driver: &Driver<'_>,
        backend: Option<&Backend>,
    ) -> Result<()> {
        let environment = self.common.environment.as_deref();
        let chosen = config.environment(environment)?;
        let Some(name) = self.default_state_name(chosen.as_ref(), driver, backend) else {
            return Ok(());
        };
        let settings = &driver.settings;
        let opentofu = settings.binary.opentofu;
        let ours = settings.state_location(&BackendCode::read(&settings.directory, opentofu)?);
        let repository = Repository::of_run(&settings.directory, &self.environment);
        let shared_config = self.common.config.is_some().then(|| self.config_file());
        for (folder, theirs) in repository.http_root_modules(shared_config.as_deref(), opentofu) {
            if folder == settings.directory {
                continue;
            }
            // A root module that cannot be read cannot run either.
            let states = self.written_states(&theirs, opentofu, sample);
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
        let is_default = chosen.is_none_or(|chosen| chosen.state_name.is_none())
            && ci::leaves_state_unnamed(&self.environment, backend?, given);
        let name = driver.managed_state(backend).filter(|_| is_default)?.name;
        // An `init` by hand may have led elsewhere.
        let default = self.common.environment.as_deref().unwrap_or("default");
        (name == default).then_some(name)
    }

    /// In a CI job, refuses to build with a state that the job takes with it. Only valid after `init`.
    pub fn check_state_outlasts_job(
        &self,
        config: &Config,
        driver: &Driver<'_>,
        builds: bool,
        events: &dyn Events,
    ) -> Result<()> {
        let (Some(job), Some(file)) = (ci::Job::of(&self.environment), driver.local_state_file())
        else {
            return Ok(());
        };
        if !is_lost_with_job(config, Some(&real_path(&file)), &self.environment) {
            return Ok(());
        }
        let message = "the state is a local file, which ends with this job";
        if builds {
            return Err(lost_state(message.to_owned(), job.state_advice()));
        }
        let message = format!("{message}; {}", job.state_advice());
        events.emit(Event::Warned { message });
        Ok(())
    }
}

/// For a local state. A path outside the checkout is one that the user has chosen so that it lasts.
pub fn is_lost_with_job(config: &Config, file: Option<&Path>, environment: &Environment) -> bool {
    let root_module = real_path(&config.terraform.dir);
    let checkout = Repository::of_run(&root_module, environment).root;
    let is_in_checkout =
        file.is_none_or(|file| file.starts_with(&checkout) || file.starts_with(&root_module));
    is_in_checkout && !config.ci.local_state
}

pub fn lost_state(title: String, advice: &str) -> Problem {
    Problem::usage(title)
        .note("the next job would not know what this one has built")
        .hint(advice)
        .hint(
            "or, if you keep that file yourself or tear all down in the same job, write \
             local_state = true under [ci]",
        )
}
