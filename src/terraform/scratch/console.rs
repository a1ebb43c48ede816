//! Evaluates expressions with `console` in a scratch folder.
//!
//! In the real workspace, `console` would start every provider, and OpenTofu's would take the lock.

use std::fs::{self, File};
use std::io;
use std::path::Path;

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
        let scratch = self.folder.fresh("console");
        let input = self
            .write_console_files(&scratch, files, expression)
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
        // The errors of `console` are dropped, since they can quote the values of variables.
        let output = output.map_err(|problem| Problem {
            diagnostics: Vec::new(),
            ..problem
        })?;
        let printed = fs::read(output).map_err(file_problem)?;
        Ok(String::from_utf8_lossy(&printed).into_owned())
    }

    fn write_console_files(
        &self,
        scratch: &Path,
        files: &[(&str, &str)],
        expression: &str,
    ) -> io::Result<File> {
        fs::create_dir(scratch)?;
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
