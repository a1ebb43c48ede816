//! Knows every source from which Terraform takes the values of variables.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use sha2::{Digest, Sha256};

use super::disk::file_problem;
use super::extra_arguments;
use crate::model::hex;
use crate::model::problem::Problem;
use crate::project::workspace::{VariableSource, Workspace, given_values, is_ci_variable};
use crate::terraform::settings::variable_name;
use crate::terraform::{Driver, Settings, Variables};

impl Settings {
    /// The variable files that Terraform reads without a flag, sorted by name.
    pub(in crate::terraform) fn automatic_variable_files(&self) -> io::Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let name = name.strip_suffix(".json").unwrap_or(&name);
            if name == "terraform.tfvars" || name.ends_with(".auto.tfvars") {
                files.push(entry.path());
            }
        }
        files.sort();
        Ok(files)
    }
}

impl Driver<'_> {
    /// The `-var` and `-var-file` flags: first those in `TF_CLI_ARGS`, then stagectl's own.
    fn given_variables(&self) -> Vec<Variables> {
        let mut given =
            extra_arguments::variables(&self.settings.environment, &self.settings.directory);
        given.extend(self.settings.variables.iter().cloned());
        given
    }

    /// All files from which Terraform takes variables now.
    pub fn variable_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for given in self.given_variables() {
            if let Variables::File(file) = given {
                files.push(file);
            }
        }
        files.extend(self.settings.automatic_variable_files().unwrap_or_default());
        files
    }

    /// The sources of the values that an approval is tied to, in Terraform's order, which decides
    /// which value wins. It leaves out ephemeral variables and those that describe a CI job, which
    /// are meant to differ between a plan and its deployment.
    fn lasting_sources(&self, workspace: &Workspace) -> Result<Vec<VariableSource>, Problem> {
        let files = self
            .settings
            .automatic_variable_files()
            .map_err(file_problem)?;
        let mut all = Vec::new();
        for (variable, value) in &self.settings.environment {
            if let Some(name) = variable.strip_prefix("TF_VAR_")
                && !is_ci_variable(name)
            {
                all.push(Variables::Pair(format!("{name}={value}")));
            }
        }
        all.extend(files.into_iter().map(Variables::File));
        all.extend(self.given_variables());
        let mut sources = Vec::new();
        for variables in all {
            match variables {
                Variables::File(file) => sources.push(VariableSource::File(file)),
                Variables::Pair(pair) => {
                    let declared = workspace.variables.get(variable_name(&pair));
                    if declared.is_some_and(|variable| !variable.ephemeral) {
                        sources.push(VariableSource::Pair(pair));
                    }
                }
            }
        }
        Ok(sources)
    }

    /// A digest that changes with any lasting value that Terraform would get for a variable.
    pub fn variables_digest(&self, workspace: &Workspace) -> Result<String, Problem> {
        let mut digest = Sha256::new();
        for source in self.lasting_sources(workspace)? {
            let content = match source {
                VariableSource::File(file) => fs::read(&file).map_err(|error| {
                    Problem::usage(format!("cannot read {}: {error}", file.display()))
                })?,
                VariableSource::Pair(pair) => pair.into_bytes(),
            };
            digest.update(Sha256::digest(content));
        }
        Ok(hex(&digest.finalize()))
    }

    /// The values that `variables_digest` covers, for the variables that the code declares.
    pub fn variable_values(
        &self,
        workspace: &Workspace,
    ) -> Result<BTreeMap<String, String>, Problem> {
        let mut values = given_values(&self.lasting_sources(workspace)?);
        values.retain(|name, _| workspace.variables.contains_key(name));
        Ok(values)
    }
}
