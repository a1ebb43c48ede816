//! Evaluates expressions with `console` in a scratch folder, and knows where variables come from.
//!
//! In the real workspace `console` would start every provider, and OpenTofu's would take the lock.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::arguments::{variable, words};
use super::disk::file_problem;
use super::{Driver, Variables, extra_arguments, variable_name};
use crate::model::hex;
use crate::model::problem::Problem;
use crate::project::workspace::{Workspace, is_ci_variable};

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
        arguments.extend(self.settings.variables.iter().map(variable));
        let mut command = self.prepare(&arguments);
        command.current_dir(&scratch).stdin(input);
        for name in [
            "TF_DATA_DIR",
            "TF_WORKSPACE",
            "TF_CLI_ARGS_console",
            "TF_ENCRYPTION",
            "TF_LOG_PATH",
        ] {
            command.env_remove(name);
        }
        let output = self.capture_command(command).await;
        let _ = fs::remove_dir_all(scratch);
        // Its errors can quote the values that it was given.
        let output = output.map_err(|problem| Problem {
            diagnostics: Vec::new(),
            ..problem
        })?;
        Ok(String::from_utf8_lossy(&fs::read(output).map_err(file_problem)?).into_owned())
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

    /// Those in `TF_CLI_ARGS`, then our own.
    fn given_variables(&self) -> Vec<Variables> {
        let mut given =
            extra_arguments::variables(&self.settings.environment, &self.settings.directory);
        given.extend(self.settings.variables.iter().cloned());
        given
    }

    fn automatic_variable_files(&self) -> io::Result<Vec<PathBuf>> {
        self.settings.automatic_variable_files()
    }

    /// All files from which Terraform takes variables now.
    pub fn variable_files(&self) -> Vec<PathBuf> {
        let given = self
            .given_variables()
            .into_iter()
            .filter_map(|given| match given {
                Variables::File(file) => Some(file),
                Variables::Pair(_) => None,
            });
        given
            .chain(self.automatic_variable_files().unwrap_or_default())
            .collect()
    }

    /// Changes with any value that Terraform would get for a variable, but for ephemeral ones and
    /// those that describe a CI job, which differ between a plan and its deployment by design.
    pub fn variables_digest(&self, workspace: &Workspace) -> Result<String, Problem> {
        let settings = &self.settings;
        let files = self.automatic_variable_files().map_err(file_problem)?;
        // Each keeps its place, since the order decides which value wins.
        let given = self.given_variables();
        let pairs = settings
            .environment
            .iter()
            .filter_map(|(name, value)| Some(format!("{}={value}", name.strip_prefix("TF_VAR_")?)))
            .filter(|pair| !is_ci_variable(variable_name(pair)));
        let all = pairs
            .map(Variables::Pair)
            .chain(files.into_iter().map(Variables::File))
            .chain(given);
        let mut digest = Sha256::new();
        for variables in all {
            let content = match variables {
                Variables::File(file) => fs::read(&file).map_err(|error| {
                    Problem::usage(format!("cannot read {}: {error}", file.display()))
                })?,
                Variables::Pair(pair) => {
                    let name = variable_name(&pair);
                    if workspace
                        .variables
                        .get(name)
                        .is_none_or(|variable| variable.ephemeral)
                    {
                        continue;
                    }
                    pair.into_bytes()
                }
            };
            digest.update(Sha256::digest(content));
        }
        Ok(hex(&digest.finalize()))
    }
}
