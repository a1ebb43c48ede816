//! Refuses an `http` state that another root module of the repository has too, and finds the root
//! modules that may have it.

use super::patterns::sample_name;
use super::shared::all_environments;
use crate::ci;
use crate::engine::facts::request::RivalModule;
use crate::model::problem::Result;
use crate::project::config::{Config, EnvironmentSettings};
use crate::project::workspace::{self, Backend, BackendCode, Workspace};
use crate::setup::Invocation;
use crate::setup::repository::Repository;
use crate::state_location::Comparison;
use crate::state_location::root_modules::{self, Naming, OtherState, OwnModule, Sharing};
use crate::terraform::{Driver, Settings};

impl Invocation {
    /// Returns the root modules of which only the state's resources can show whether they share it.
    pub(super) fn check_root_modules_apart(
        &self,
        config: &Config,
        driver: &Driver<'_>,
        backend: Option<&Backend>,
    ) -> Result<Vec<RivalModule>> {
        if backend.is_none_or(|backend| backend.kind != "http") {
            return Ok(Vec::new());
        }
        let settings = &driver.settings;
        let opentofu = settings.binary.opentofu;
        let repository = Repository::of_run(&settings.directory, &self.environment);
        let mut shared_config = None;
        // A file that lies in this root module's folder is not meant for another.
        if self.flags.config.is_some()
            && let Ok(file) = self.config_file().canonicalize()
            && file.parent() != Some(&settings.directory)
        {
            shared_config = Some(file);
        }
        let mut others = repository.http_root_modules(shared_config.as_deref(), opentofu);
        others.retain(|(path, _)| *path != settings.directory);
        if others.is_empty() {
            return Ok(Vec::new());
        }

        let own = self.own_module(config, driver, backend, &repository)?;
        let mut rivals = Vec::new();
        for (path, theirs) in others {
            let folder = repository.name_of(&path);
            let states = theirs.and_then(|theirs| self.states_of(&theirs, settings).ok());
            let declared = match root_modules::judge(&own, &folder, states.as_deref()) {
                Sharing::No => continue,
                Sharing::Unlikely => Some(Vec::new()),
                Sharing::Possible => Workspace::declared_in(&path, opentofu).ok(),
                Sharing::Certain => return Err(root_modules::shared(&own, &folder)),
            };
            rivals.push(RivalModule { folder, declared });
        }
        Ok(rivals)
    }

    fn own_module(
        &self,
        config: &Config,
        driver: &Driver<'_>,
        backend: Option<&Backend>,
        repository: &Repository,
    ) -> Result<OwnModule> {
        let settings = &driver.settings;
        let code = BackendCode::read(&settings.directory, settings.binary.opentofu)?;
        let location = settings.state_location(&code);
        let name = self.environment_name();
        let chosen = config.environment(name)?;
        let chosen = chosen.as_ref();
        let in_files = self.state_of(config, name.zip(chosen), settings)?;
        let is_as_written = location.compare(&in_files.written) == Comparison::Same;
        let naming = match self.default_state_name(config, chosen, driver, backend) {
            Some(default) => Naming::Default(default),
            None if in_files.is_named_in_files && is_as_written => Naming::InFiles,
            None => Naming::FromOutside,
        };
        Ok(OwnModule {
            folder: repository.name_of(&settings.directory),
            table: config.table_of(name),
            naming,
            own_state: in_files.own_state,
            location,
        })
    }

    /// The states of all environments of another root module.
    fn states_of(&self, config: &Config, ours: &Settings) -> Result<Vec<OtherState>> {
        // Of a pattern's environments, the one with this run's name is the likeliest to collide.
        let example_of = |pattern: &str| {
            if let Some(name) = self.environment_name()
                && let Some((matched, _)) = config.pattern_of(name)
                && matched == pattern
            {
                return name.to_owned();
            }
            sample_name(pattern)
        };
        let mut states = Vec::new();
        for environment in all_environments(config, example_of) {
            let chosen = environment.as_ref().map(|(name, own)| (name.as_str(), own));
            states.push(self.state_of(config, chosen, ours)?);
        }
        Ok(states)
    }

    fn state_of(
        &self,
        config: &Config,
        environment: Option<(&str, &EnvironmentSettings)>,
        ours: &Settings,
    ) -> Result<OtherState> {
        let binary = &ours.binary;
        let code = BackendCode::read(&config.terraform.dir, binary.opentofu)?;
        let files_alone = self.without_outside_inputs();
        let written = files_alone.settings_to_locate(config, environment, binary)?;
        let mut with_our_inputs = self.settings_to_locate(config, environment, binary)?;
        self.reuse_copied_streams(ours, &mut with_our_inputs);

        let (_, chosen) = environment.unzip();
        let backend = workspace::backend(&written.directory, binary.opentofu)?;
        let is_unnamed = backend.is_some_and(|backend| {
            files_alone.leaves_state_unnamed(config, chosen, &written, &backend)
        });
        Ok(OtherState {
            written: written.state_location_in_fresh_checkout(&code),
            with_our_inputs: with_our_inputs.state_location_in_fresh_checkout(&code),
            is_named_in_files: !is_unnamed,
            own_state: config.own_state(chosen),
        })
    }

    fn leaves_state_unnamed(
        &self,
        config: &Config,
        chosen: Option<&EnvironmentSettings>,
        settings: &Settings,
        backend: &Backend,
    ) -> bool {
        config.state_name(chosen).is_none()
            && ci::leaves_state_unnamed(&self.environment, backend, &settings.backend_config)
    }

    /// The name of the GitLab-managed state, if nothing that the user wrote has chosen it.
    pub fn default_state_name(
        &self,
        config: &Config,
        chosen: Option<&EnvironmentSettings>,
        driver: &Driver<'_>,
        backend: Option<&Backend>,
    ) -> Option<String> {
        if !self.leaves_state_unnamed(config, chosen, &driver.settings, backend?) {
            return None;
        }
        let name = driver.managed_state(backend)?.name;
        // If the user has run `init` by hand, the backend may point to a state of another name.
        let default = self.environment_name().unwrap_or("default");
        (name == default).then_some(name)
    }
}
