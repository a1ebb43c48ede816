//! Combines the flags, `stages.toml` and the environment variables into Terraform's settings.

use std::path::{Path, PathBuf};

use super::Invocation;
use crate::ci;
use crate::model::problem::Problem;
use crate::project::config::{Config, EnvironmentSettings, Inputs};
use crate::project::workspace;
use crate::terraform::binary::{self, Binary};
use crate::terraform::{Settings, Variables, extra_arguments};

impl Invocation {
    /// Finds the Terraform or OpenTofu binary.
    pub fn find_binary(&self, config: &Config) -> Result<PathBuf, Problem> {
        let flag = self.flags.terraform.as_ref().map(|given| {
            let is_bare_name = given.components().count() == 1;
            if is_bare_name {
                given.clone()
            } else {
                self.path(given)
            }
        });
        binary::find(flag.as_deref().or(config.terraform.binary.as_deref()))
    }

    /// Terraform's data directory. Each environment has its own, so that Terraform never takes one
    /// environment's backend for another's.
    pub fn data_directory(&self, config: &Config) -> PathBuf {
        self.data_directory_of(config, self.environment_name())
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
        let backend_config = self.backend_config(&layers);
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
