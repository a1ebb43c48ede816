//! Evaluates expressions with `console` in a scratch folder.
//!
//! In the real workspace, `console` would start every provider, and OpenTofu's would take the lock.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::shim::link_hidden_files;
use crate::model::problem::Problem;
use crate::terraform::Driver;
use crate::terraform::call::arguments::{variable, words};
use crate::terraform::call::disk::file_problem;

impl Driver<'_> {
    pub(in crate::terraform) async fn evaluate(
        &self,
        files: &[(&str, &str)],
        expression: &str,
    ) -> Result<String, Problem> {
        let scratch = self
            .create_scratch_folder("console")
            .map_err(file_problem)?;
        let input = self
            .write_console_files(&scratch, files, expression)
            .map_err(file_problem)?;
        let mut arguments = words(&["console", "-no-color"]);
        arguments.extend(self.settings.variables.iter().map(variable));
        let mut command = self.prepare(&arguments);
        command.current_dir(&scratch);
        for name in [
            "TF_DATA_DIR",
            "TF_WORKSPACE",
            "TF_CLI_ARGS_console",
            "TF_ENCRYPTION",
            "TF_LOG_PATH",
        ] {
            command.env_remove(name);
        }
        let mut command = self.start_from_root(&command);
        command.stdin(input);
        let output = match self.capture_command(command).await {
            Ok(output) => Ok(output),
            Err(problem) => Err(self.explain_console_failure(problem, &scratch).await),
        };
        let _ = fs::remove_dir_all(scratch);
        let printed = fs::read(output?).map_err(file_problem)?;
        Ok(String::from_utf8_lossy(&printed).into_owned())
    }

    /// The errors of `console` are dropped, since they can quote the values of variables. What a
    /// version manager's shim says is kept.
    async fn explain_console_failure(&self, mut problem: Problem, scratch: &Path) -> Problem {
        problem.diagnostics.clear();
        problem.title = match self.reason_not_to_start(scratch).await {
            Some(reason) => format!("{}: {reason}", problem.title),
            None => format!("{} in `console`", problem.title),
        };
        problem
    }

    fn write_console_files(
        &self,
        scratch: &Path,
        files: &[(&str, &str)],
        expression: &str,
    ) -> io::Result<File> {
        link_hidden_files(&self.settings.directory, scratch)?;
        for (name, text) in files {
            fs::write(scratch.join(name), text)?;
        }
        for file in self.settings.automatic_variable_files()? {
            std::os::unix::fs::symlink(&file, scratch.join(file.file_name().unwrap_or_default()))?;
        }
        let input = scratch.join("input");
        fs::write(&input, format!("{expression}\n"))?;
        File::open(input)
    }
}
