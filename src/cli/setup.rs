//! Turns flags, `stages.toml` and the environment into a project and a Terraform to run on it.

use std::path::{Path, PathBuf};

use super::Invocation;
use crate::ci;
use crate::model::problem::Problem;
use crate::project::Project;
use crate::project::config::{self, Config, EnvironmentSettings, Inputs};
use crate::project::workspace::{self, LoadOptions};
use crate::terraform::binary::{self, Binary};
use crate::terraform::{Driver, Settings, Variables, extra_arguments};

impl Invocation {
    /// Where relative paths start.
    pub fn directory(&self) -> PathBuf {
        let given = self
            .common
            .directory
            .clone()
            .or_else(|| ci::root_dir(&self.environment));
        let given = given.unwrap_or_else(|| ".".into());
        given.canonicalize().unwrap_or(given)
    }

    pub fn path(&self, path: &Path) -> PathBuf {
        self.directory().join(path)
    }

    /// It may not exist.
    pub fn config_file(&self) -> PathBuf {
        self.path(
            self.common
                .config
                .as_deref()
                .unwrap_or(config::FILE_NAME.as_ref()),
        )
    }

    pub fn config(&self) -> Result<Config, Problem> {
        let directory = self.directory();
        if !directory.is_dir() {
            return Err(
                Problem::usage(format!("there is no folder {}", directory.display()))
                    .hint("give -C the folder that holds stages.toml or the Terraform files"),
            );
        }
        Ok(config::load(
            &directory,
            self.common
                .config
                .as_ref()
                .map(|file| self.path(file))
                .as_deref(),
        )?)
    }

    pub fn program(&self, config: &Config) -> Result<PathBuf, Problem> {
        let flag = self
            .common
            .terraform
            .as_ref()
            .map(|name| match name.components().count() {
                1 => name.clone(),
                _ => self.path(name),
            });
        binary::find(flag.as_deref().or(config.terraform.binary.as_deref()))
    }

    /// Each environment has its own, so that one's backend is never taken for another's.
    pub fn data_directory(&self, config: &Config) -> PathBuf {
        self.data_directory_of(config, self.common.environment.as_deref())
    }

    fn data_directory_of(&self, config: &Config, environment: Option<&str>) -> PathBuf {
        let given = self
            .environment
            .get("TF_DATA_DIR")
            .filter(|path| !path.is_empty());
        let usual = config
            .terraform
            .dir
            .join(given.map_or(".terraform", String::as_str));
        match environment {
            Some(name) => usual.join("stagectl/env").join(name),
            None => usual,
        }
    }

    pub async fn settings(
        &self,
        config: &Config,
        chosen: Option<&EnvironmentSettings>,
    ) -> Result<Settings, Problem> {
        let directory = root_module(config)?;
        extra_arguments::check(&self.environment, &directory)?;
        let binary = binary::identify(self.program(config)?, &directory, &self.environment).await?;
        let name = self.common.environment.as_deref();
        let settings = self.settings_of(config, name.zip(chosen), &binary)?;
        check_variables(&settings.variables)?;
        Ok(settings)
    }

    /// What Terraform would get for an environment, with this invocation's flags and variables.
    pub fn settings_of(
        &self,
        config: &Config,
        environment: Option<(&str, &EnvironmentSettings)>,
        binary: &Binary,
    ) -> Result<Settings, Problem> {
        let (name, chosen) = environment.unzip();
        let directory = root_module(config)?;
        let (variables, backend_config) = self.inputs(
            [&config.terraform.inputs]
                .into_iter()
                .chain(chosen.map(|chosen| &chosen.inputs)),
        );
        let backend = workspace::backend(&directory, binary.opentofu)?;
        let data_directory = self.data_directory_of(config, name);

        let mut environment = self.environment.clone();
        let state_name = chosen
            .and_then(|chosen| chosen.state_name.as_deref())
            .or(name);
        environment.extend(ci::variables(
            &self.environment,
            backend.as_ref(),
            &backend_config,
            state_name,
        )?);
        if name.is_some() {
            environment.insert(
                "TF_DATA_DIR".to_owned(),
                data_directory.display().to_string(),
            );
        }
        Ok(Settings {
            binary: binary.clone(),
            directory,
            data_directory,
            environment,
            variables,
            backend_config,
            workspace: chosen.and_then(|chosen| chosen.workspace.clone()),
            lock_timeout: Some(
                self.common
                    .lock_timeout
                    .unwrap_or(config.terraform.lock_timeout),
            ),
            parallelism: self.common.parallelism,
            relay: config.terraform.relay,
        })
    }

    /// The variables and the backend settings: the layers of `stages.toml`, then the flags.
    fn inputs<'c>(
        &self,
        layers: impl Iterator<Item = &'c Inputs>,
    ) -> (Vec<Variables>, Vec<String>) {
        let mut variables = Vec::new();
        let mut backend = Vec::new();
        for layer in layers {
            variables.extend(layer.var_files.iter().cloned().map(Variables::File));
            variables.extend(
                layer
                    .vars
                    .iter()
                    .map(|(name, value)| Variables::Pair(format!("{name}={value}"))),
            );
            backend.extend(layer.backend_config.iter().cloned());
        }
        let flags = &self.common.repeated;
        variables.extend(extra_arguments::variables_among(flags, &self.directory()));
        for (_, setting) in flags.iter().filter(|(name, _)| name == "backend-config") {
            backend.push(match setting.contains('=') {
                true => setting.clone(),
                false => self.path(Path::new(setting)).display().to_string(),
            });
        }
        (variables, backend)
    }
}

fn root_module(config: &Config) -> Result<PathBuf, Problem> {
    config.terraform.dir.canonicalize().map_err(|error| {
        Problem::usage(format!(
            "cannot open {}: {error}",
            config.terraform.dir.display()
        ))
        .hint("check `dir` under [terraform] in stages.toml")
    })
}

fn check_variables(variables: &[Variables]) -> Result<(), Problem> {
    for given in variables {
        match given {
            // The text is not repeated, since it may be a secret that lacks its name.
            Variables::Pair(pair) if !pair.contains('=') => {
                return Err(
                    Problem::usage("a --var has no `=` in it").hint("write --var NAME=VALUE")
                );
            }
            Variables::File(file) if !file.exists() => {
                return Err(Problem::usage(format!(
                    "there is no variable file {}",
                    file.display()
                ))
                .hint("paths in stages.toml start at its folder, and those in flags at -C"));
            }
            _ => {}
        }
    }
    Ok(())
}

/// A job's variables may name the root module, while its `stages.toml` lies where the job starts.
pub fn config_for(root: &Path) -> Option<PathBuf> {
    let start = std::env::current_dir().ok()?;
    let file = start.join(config::FILE_NAME);
    if !file.exists() || root.join(config::FILE_NAME).exists() {
        return None;
    }
    // One that cannot be read may be meant too, and is then reported.
    let is_for_root = config::load(&start, None).map_or(true, |config| {
        config.terraform.dir.canonicalize().ok() == root.canonicalize().ok()
    });
    is_for_root.then_some(file)
}

/// Reads the workspace, after an `init` if it needs one. Mistakes that show without one come first.
pub async fn initialized_project(config: Config, driver: &Driver<'_>) -> Result<Project, Problem> {
    let settings = &driver.settings;
    let options = LoadOptions {
        data_dir: settings.data_directory.clone(),
        opentofu: settings.binary.opentofu,
    };
    match workspace::load(&settings.directory, &options) {
        Ok(workspace) => {
            let loaded = Project::new(config.clone(), workspace)?;
            if driver.is_initialized_for(&loaded.workspace) {
                driver.take_note_of(&loaded.workspace);
                return Ok(loaded);
            }
        }
        Err(error) if error.needs_init() => {}
        Err(error) => return Err(error.into()),
    }
    driver.init().await?;
    let workspace = workspace::load(&settings.directory, &options)?;
    driver.record_initialized_for(&workspace);
    driver.take_note_of(&workspace);
    Project::new(config, workspace)
}
