//! Evaluates expressions with `console` in a scratch folder, and knows where variables come from.
//!
//! In the real workspace `console` would start every provider, and OpenTofu's would take the lock.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::arguments::{variables, with_path, words};
use super::launch::{file_problem, read_text};
use super::{Driver, environment};
use crate::model::problem::Problem;
use crate::model::stop::Stop;
use crate::workspace::Workspace;

impl Driver<'_> {
    pub(super) async fn evaluate(
        &self,
        files: &[(&str, &str)],
        expression: &str,
    ) -> Result<String, Problem> {
        let scratch = self.folder.fresh("console");
        let input = self
            .fill(&scratch, files, expression)
            .map_err(file_problem)?;
        let mut arguments = words(&["console", "-no-color"]);
        for (flag, value) in environment::variable_flags(&self.settings.environment) {
            arguments.push(match flag.as_str() {
                "var" => format!("-var={value}").into(),
                _ => with_path("-var-file=", &self.settings.directory.join(value)),
            });
        }
        arguments.extend(variables(&self.settings));
        let mut command = self.prepare(&arguments);
        command.current_dir(&scratch).stdin(input);
        for name in [
            "TF_DATA_DIR",
            "TF_WORKSPACE",
            "TF_CLI_ARGS",
            "TF_CLI_ARGS_console",
            "TF_ENCRYPTION",
            "TF_LOG_PATH",
        ] {
            command.env_remove(name);
        }
        let output = self.capture_from(command, &Stop::default()).await;
        let _ = fs::remove_dir_all(scratch);
        // Its errors can quote the values that it was given.
        read_text(&output.map_err(|problem| Problem::failed(problem.title))?)
    }

    fn fill(&self, scratch: &Path, files: &[(&str, &str)], expression: &str) -> io::Result<File> {
        fs::create_dir(scratch)?;
        for (name, text) in files {
            fs::write(scratch.join(name), text)?;
        }
        for file in self.automatic_variable_files()? {
            std::os::unix::fs::symlink(&file, scratch.join(file.file_name().unwrap_or_default()))?;
        }
        let input = scratch.join("input");
        fs::write(&input, format!("{expression}\n"))?;
        File::open(input)
    }

    fn automatic_variable_files(&self) -> io::Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.settings.directory)? {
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

    /// Changes with any value that Terraform would get for a variable, but for ephemeral ones and
    /// those that describe a CI job, which differ between a plan and its deployment by design.
    pub fn variables_digest(&self, workspace: &Workspace) -> Result<String, Problem> {
        let settings = &self.settings;
        let mut files = self.automatic_variable_files().map_err(file_problem)?;
        let mut values: Vec<String> = (settings.environment.iter())
            .filter_map(|(name, value)| Some(format!("{}={value}", name.strip_prefix("TF_VAR_")?)))
            .filter(|pair| !pair.to_lowercase().starts_with("ci_"))
            .collect();
        for (flag, value) in environment::variable_flags(&settings.environment) {
            match flag.as_str() {
                "var" => values.push(value),
                _ => files.push(settings.directory.join(value)),
            }
        }
        files.extend(settings.inputs.var_files.iter().cloned());
        values.extend(
            settings
                .inputs
                .vars
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        );
        values.retain(|pair| {
            let name = pair.split('=').next().unwrap_or_default();
            workspace
                .variables
                .get(name)
                .is_some_and(|variable| !variable.ephemeral)
        });
        let mut digest = Sha256::new();
        for file in files {
            let content = fs::read(&file).map_err(|error| {
                Problem::usage(format!("cannot read {}: {error}", file.display()))
            })?;
            digest.update(Sha256::digest(content));
        }
        values
            .iter()
            .for_each(|pair| digest.update(Sha256::digest(pair)));
        Ok(crate::model::hex(&digest.finalize()))
    }
}
