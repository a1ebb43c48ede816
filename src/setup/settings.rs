//! Combines the flags, `stages.toml` and the environment variables into Terraform's settings.

use std::path::{Component, Path, PathBuf};

use super::Invocation;
use crate::ci;
use crate::model::edits::ENVIRONMENTS_FOLDER;
use crate::model::problem::Problem;
use crate::project::config::{Config, EnvironmentSettings, Inputs};
use crate::project::workspace;
use crate::terraform::backend::real_path;
use crate::terraform::binary::{self, Binary};
use crate::terraform::{Settings, Variables, extra_arguments};

const DATA_DIRECTORY: &str = ".terraform";

impl Invocation {
    /// Finds the Terraform or OpenTofu binary.
    pub fn find_binary(&self, config: &Config) -> Result<PathBuf, Problem> {
        binary::find(self.wanted_binary(config).as_deref())
    }

    /// The binary that the user names. If there is none, and only OpenTofu would find any code in
    /// the root module, it is `tofu`.
    pub(super) fn wanted_binary(&self, config: &Config) -> Option<PathBuf> {
        let flag = self.flags.terraform.as_ref().map(|given| {
            let is_bare_name = given.components().count() == 1;
            if is_bare_name {
                given.clone()
            } else {
                self.path(given)
            }
        });
        flag.or(config.terraform.binary.clone()).or_else(|| {
            let has_code =
                |opentofu| !workspace::code_files(&config.terraform.dir, opentofu).is_empty();
            (!has_code(false) && has_code(true)).then(|| "tofu".into())
        })
    }

    /// Terraform's data directory. Each environment has its own, so that Terraform never takes one
    /// environment's backend for another's.
    pub fn data_directory(&self, config: &Config) -> PathBuf {
        self.data_directory_of(config, self.environment_name())
    }

    fn given_data_directory(&self) -> &str {
        let given = self.environment.get("TF_DATA_DIR");
        given
            .filter(|path| !path.is_empty())
            .map_or(DATA_DIRECTORY, String::as_str)
    }

    /// The data directory of plain Terraform, as it spells that in `path.module`.
    fn plain_data_directory(&self) -> PathBuf {
        let given = self.given_data_directory();
        // Inside a hook, `TF_DATA_DIR` comes from the outer run, and not from the user.
        if given.contains(ENVIRONMENTS_FOLDER) {
            return DATA_DIRECTORY.into();
        }
        let parts = Path::new(given).components();
        parts.filter(|part| *part != Component::CurDir).collect()
    }

    fn data_directory_of(&self, config: &Config, environment: Option<&str>) -> PathBuf {
        let usual = config.terraform.dir.join(self.given_data_directory());
        match environment {
            Some(name) => usual.join("stagectl/env").join(name),
            None => usual,
        }
    }

    /// Terraform's settings for the chosen environment. This also checks the binary and the inputs.
    pub async fn settings(
        &self,
        config: &Config,
        chosen: Option<&EnvironmentSettings>,
    ) -> Result<Settings, Problem> {
        let directory = root_module(config)?;
        extra_arguments::check(&self.environment, &directory)?;
        let binary =
            binary::identify(self.find_binary(config)?, &directory, &self.environment).await?;
        let name = self.environment_name();
        let settings = self.settings_of(config, name.zip(chosen), &binary)?;
        check_variables(&settings.variables)?;
        Ok(settings)
    }

    /// The settings that Terraform would get for any environment, given this invocation's flags and
    /// environment variables.
    pub fn settings_of(
        &self,
        config: &Config,
        environment: Option<(&str, &EnvironmentSettings)>,
        binary: &Binary,
    ) -> Result<Settings, Problem> {
        let (name, chosen) = environment.unzip();
        let directory = root_module(config)?;
        let mut layers = vec![&config.terraform.inputs];
        if let Some(chosen) = chosen {
            layers.push(&chosen.inputs);
        }
        let variables = self.variables(&layers);
        let mut backend_config = self.backend_config(&layers);
        for setting in &mut backend_config {
            keep_from_looking_like_a_pair(setting, &directory);
        }
        let backend = workspace::backend(&directory, binary.opentofu)?;
        let data_directory = self.data_directory_of(config, name);

        let mut environment = self.environment.clone();
        let state_name = config.state_name(chosen).or(name);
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
            plain_data_directory: name.map(|_| self.plain_data_directory()),
            environment,
            variables,
            backend_config,
            workspace: chosen.and_then(|chosen| chosen.workspace.clone()),
            lock_timeout: Some(
                self.flags
                    .lock_timeout
                    .unwrap_or(config.terraform.lock_timeout),
            ),
            parallelism: self.flags.parallelism,
            relay: config.terraform.relay,
        })
    }

    /// The variables from the layers of `stages.toml`, and then those from the flags.
    fn variables(&self, layers: &[&Inputs]) -> Vec<Variables> {
        let mut variables = Vec::new();
        for layer in layers {
            for file in &layer.var_files {
                variables.push(Variables::File(file.clone()));
            }
            for (name, value) in &layer.vars {
                variables.push(Variables::Pair(format!("{name}={value}")));
            }
        }
        variables.extend(extra_arguments::variables_among(
            &self.flags.inputs,
            &self.directory(),
        ));
        variables
    }

    /// The backend settings from the layers of `stages.toml`, and then those from the flags.
    fn backend_config(&self, layers: &[&Inputs]) -> Vec<String> {
        let mut settings = Vec::new();
        for layer in layers {
            settings.extend(layer.backend_config.iter().cloned());
        }
        for (flag, value) in &self.flags.inputs {
            if flag != "backend-config" {
                continue;
            }
            if value.contains('=') {
                settings.push(value.clone());
            } else {
                settings.push(self.path(Path::new(value)).display().to_string());
            }
        }
        settings
    }
}

/// Terraform takes any `-backend-config` with a `=` for a pair. So if a file's absolute path has
/// one, as in a checkout named `branch=main`, its path from the root module is given instead.
fn keep_from_looking_like_a_pair(setting: &mut String, root_module: &Path) {
    let file = Path::new(setting.as_str());
    if file.is_absolute()
        && setting.contains('=')
        && let (Some(folder), Some(name)) = (file.parent(), file.file_name())
    {
        let folder = workspace::relative_path(root_module, &real_path(folder));
        *setting = folder.join(name).display().to_string();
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
            // The message does not repeat the text, which may be a secret whose name was forgotten.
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
