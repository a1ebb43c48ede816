//! Starts one Terraform process and collects what it says.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use tokio::process::Command;

use super::arguments::Arguments;
use super::messages::{Heard, Plain};
use super::{Driver, extra_arguments};
use crate::model::event::Event;
use crate::model::problem::Problem;
use crate::model::stop::Stop;
use crate::process::private_folder::create_private;
use crate::process::supervise::{Detached, Line};

pub fn file_problem(error: io::Error) -> Problem {
    Problem::failed(format!("cannot use the temporary folder: {error}"))
        .hint("check that TMPDIR has room")
}

impl Driver<'_> {
    pub(super) fn prepare(&self, arguments: &Arguments) -> Command {
        let mut command = Command::new(&self.settings.binary.path);
        let subcommand = arguments[0].to_string_lossy();
        command
            .args(arguments)
            .current_dir(&self.settings.directory)
            .env_clear()
            .envs(extra_arguments::environment_for(
                &self.settings,
                &subcommand,
            ))
            .env("TF_IN_AUTOMATION", "1")
            .stdin(Stdio::null());
        if let Some(workspace) = &self.settings.workspace {
            command.env("TF_WORKSPACE", workspace);
        }
        command
    }

    /// Runs a plan or an apply, and passes its progress on. A stop interrupts it.
    pub(super) async fn stream(
        &self,
        arguments: Arguments,
    ) -> Result<(ExitStatus, Heard), Problem> {
        self.stop.check()?;
        let mut heard = Heard::default();
        let command = self.prepare(&arguments);
        let status = self
            .launch(command, None, self.stop, &mut |line| {
                let (event, meaning) = heard.hear(line);
                event.into_iter().for_each(|event| self.pass_on(event));
                meaning
            })
            .await?;
        Ok((status, heard))
    }

    fn pass_on(&self, event: Event) {
        if let Event::TerraformWarned { diagnostic } = &event {
            let identity = format!("{} {:?}", diagnostic.summary, diagnostic.location);
            if !self.warnings_shown.borrow_mut().insert(identity) {
                return;
            }
        }
        self.events.emit(event);
    }

    /// Runs a short call to its end, even after a stop, and returns the file with its stdout.
    pub(super) async fn capture(&self, arguments: Arguments) -> Result<PathBuf, Problem> {
        self.capture_from(self.prepare(&arguments), &Stop::default())
            .await
    }

    pub(super) async fn capture_from(
        &self,
        command: Command,
        stop: &Stop,
    ) -> Result<PathBuf, Problem> {
        let name = subcommand(&command);
        let output = self.folder.fresh("output");
        let mut said = Plain::default();
        let status = self
            .launch(command, Some(&output), stop, &mut |line| {
                said.push(line);
                Line::Ordinary
            })
            .await?;
        if status.success() {
            return Ok(output);
        }
        let mut problem = Problem::failed(format!("`{name}` failed"));
        problem.diagnostics.push(said.into_diagnostic(status));
        Err(problem)
    }

    async fn launch(
        &self,
        mut command: Command,
        output: Option<&Path>,
        stop: &Stop,
        on_line: &mut dyn FnMut(&str) -> Line,
    ) -> Result<ExitStatus, Problem> {
        // Arguments can hold the values of variables, so only the subcommand is logged.
        let name = subcommand(&command);
        let log = self.folder.fresh("log");
        let stderr = create_private(&log).map_err(file_problem)?;
        let stdout = output.map_or_else(|| stderr.try_clone(), create_private);
        command.stdout(stdout.map_err(file_problem)?).stderr(stderr);
        let started = std::time::Instant::now();
        let ended = match Detached::spawn(command, &log) {
            Ok(child) => child.supervise(stop, on_line).await,
            Err(error) => Err(error),
        };
        tracing::debug!(call = name, elapsed = ?started.elapsed(), ?ended);
        ended.map_err(|error| Problem::failed(format!("cannot run `{name}`: {error}")))
    }
}

/// Such as `terraform state push`.
fn subcommand(command: &Command) -> String {
    let command = command.as_std();
    let program = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default();
    let words = command
        .get_args()
        .take(2)
        .take_while(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let words: Vec<_> = [program]
        .into_iter()
        .chain(words)
        .map(|word| word.to_string_lossy())
        .collect();
    words.join(" ")
}
