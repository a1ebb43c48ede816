//! Starts one Terraform process and collects what it says.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use tokio::process::Command;

use super::arguments::Arguments;
use super::disk::{self, file_problem};
use super::messages::{Heard, Plain};
use super::{Driver, extra_arguments};
use crate::model::event::Event;
use crate::model::problem::Problem;
use crate::model::stop::Stop;
use crate::process::private_folder::{create_log, create_private};
use crate::process::supervise::{Detached, Line};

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
    pub(super) async fn stream_once(
        &self,
        arguments: Arguments,
    ) -> Result<(ExitStatus, Heard), Problem> {
        match arguments[0] == "plan" {
            true => self.stream_plan(|| self.prepare(&arguments)).await,
            false => self.stream_command(self.prepare(&arguments)).await,
        }
    }

    pub(super) async fn stream_plan(
        &self,
        prepare: impl Fn() -> Command,
    ) -> Result<(ExitStatus, Heard), Problem> {
        let call = async |command| {
            let (status, mut heard) = self.stream_command(command).await?;
            heard.expect_success(matches!(status.code(), Some(0 | 2)), status);
            Ok((status, heard))
        };
        self.relayed(prepare, call, |ended| match ended {
            Ok((_, heard)) => heard.applied.errors.clone(),
            Err(_) => Vec::new(),
        })
        .await
    }

    pub(super) async fn stream_command(
        &self,
        command: Command,
    ) -> Result<(ExitStatus, Heard), Problem> {
        // Warnings wait until the secrets that they may quote are known. An apply's provisioners
        // can say more than fits in memory, so their secrets are learnt before it.
        let is_apply = command.as_std().get_args().next() == Some("apply".as_ref());
        let must_wait = |event: &Event| match event {
            Event::TerraformWarned { .. } => true,
            Event::OutputReceived { .. } => !is_apply,
            _ => false,
        };
        let saved_plan = self.saved_plan_of(&command, is_apply);
        self.stop.check()?;
        let mut heard = Heard::default();
        let mut waiting = Vec::new();
        let mut hear = |line: &str| {
            let (event, meaning) = heard.hear(line);
            match event.filter(|event| self.is_news(event)) {
                Some(event) if must_wait(&event) => waiting.push(event),
                Some(event) => self.events.emit(event),
                None => {}
            }
            meaning
        };
        let status = self.launch(command, None, self.stop, &mut hear).await?;
        let has_warnings = !waiting.is_empty();
        let has_failed = heard.has_failure_to_show(status);
        if has_warnings || has_failed {
            let has_changes = !has_failed && status.code() == Some(2);
            match &saved_plan {
                Some(plan) if is_apply => {
                    Box::pin(self.learn_after_apply(plan, has_warnings)).await
                }
                Some(plan) => Box::pin(self.learn_after_plan(plan, has_changes)).await,
                None => self.learn_sensitive_values().await,
            }
        }
        for event in waiting {
            self.events.emit(event);
        }
        Ok((status, heard))
    }

    /// The plan that this call writes or applies. None for a call in a scratch folder.
    fn saved_plan_of(&self, command: &Command, is_apply: bool) -> Option<PathBuf> {
        let command = command.as_std();
        if command.get_current_dir() != Some(&self.settings.directory) {
            return None;
        }
        if is_apply {
            return command.get_args().last().map(PathBuf::from);
        }
        let mut arguments = command.get_args().map(OsStr::as_bytes);
        let file = arguments.find_map(|argument| argument.strip_prefix(b"-out="))?;
        Some(OsStr::from_bytes(file).into())
    }

    fn is_news(&self, event: &Event) -> bool {
        let Event::TerraformWarned { diagnostic } = event else {
            return true;
        };
        let identity = format!("{} {:?}", diagnostic.summary, diagnostic.location);
        self.warnings_shown.borrow_mut().insert(identity)
    }

    /// Runs a short call to its end, even after a stop.
    pub(super) async fn run(&self, arguments: Arguments) -> Result<(), Problem> {
        let command = self.prepare(&arguments);
        self.safe_to_show(self.run_command(command, &Stop::default()).await)
            .await
    }

    /// The same for a call that changes nothing. Returns the file with all of its stdout.
    pub(super) async fn capture(&self, arguments: Arguments) -> Result<PathBuf, Problem> {
        self.safe_to_show(self.capture_command(self.prepare(&arguments)).await)
            .await
    }

    /// The same for one that reads providers' schemas.
    pub(super) async fn capture_relayed(&self, arguments: Arguments) -> Result<PathBuf, Problem> {
        let call = async |command| self.capture_command(command).await;
        let errors = |ended: &Result<_, Problem>| match ended {
            Ok(_) => Vec::new(),
            Err(problem) => problem.diagnostics.clone(),
        };
        let ended = self.relayed(|| self.prepare(&arguments), call, errors);
        self.safe_to_show(ended.await).await
    }

    async fn safe_to_show<T>(&self, result: Result<T, Problem>) -> Result<T, Problem> {
        if result.is_err() {
            self.learn_sensitive_values().await;
        }
        result
    }

    pub(super) async fn run_command(&self, command: Command, stop: &Stop) -> Result<(), Problem> {
        self.complete(command, Stdio::null(), stop).await
    }

    /// Terraform would ignore a failed write to a file and exit 0. So it writes to a pipe, which
    /// can end it, but a call that changes nothing has nothing to lose.
    pub(super) async fn capture_command(&self, command: Command) -> Result<PathBuf, Problem> {
        let output = self.folder.fresh("output");
        let mut file = create_private(&output).map_err(file_problem)?;
        let (mut reader, writer) = io::pipe().map_err(file_problem)?;
        let copy = tokio::task::spawn_blocking(move || io::copy(&mut reader, &mut file));
        let ended = self
            .complete(command, writer.into(), &Stop::default())
            .await;
        let copied = copy.await.unwrap_or_else(|error| Err(error.into()));
        copied.map_err(file_problem).and(ended).map(|()| output)
    }

    async fn complete(&self, command: Command, stdout: Stdio, stop: &Stop) -> Result<(), Problem> {
        let name = subcommand(&command);
        let mut said = Plain::default();
        let status = self
            .launch(command, Some(stdout), stop, &mut |line| {
                said.push(line);
                Line::Ordinary
            })
            .await?;
        if status.success() {
            return Ok(());
        }
        let mut problem = match disk::is_full(self.folder) {
            true => disk::full().note(format!("`{name}` failed")),
            false => Problem::failed(format!("`{name}` failed")),
        };
        problem.diagnostics.push(said.into_diagnostic(status));
        Err(problem)
    }

    /// Without `stdout`, that goes to `on_line` as stderr does.
    async fn launch(
        &self,
        mut command: Command,
        stdout: Option<Stdio>,
        stop: &Stop,
        on_line: &mut dyn FnMut(&str) -> Line,
    ) -> Result<ExitStatus, Problem> {
        // Arguments can hold the values of variables, so only the subcommand is logged.
        let name = subcommand(&command);
        let log = self.folder.fresh("log");
        let stderr = create_log(&log).map_err(file_problem)?;
        let stdout = stdout.map_or_else(|| stderr.try_clone().map(Stdio::from), Ok);
        command.stdout(stdout.map_err(file_problem)?).stderr(stderr);
        let too_long = too_long(&name, &command);
        let started = std::time::Instant::now();
        let ended = match Detached::spawn(command, &log) {
            Ok(child) => child.supervise(stop, on_line).await,
            Err(error) => Err(error),
        };
        tracing::debug!(call = name, elapsed = ?started.elapsed(), ?ended);
        ended.map_err(|error| match error.kind() {
            ErrorKind::ArgumentListTooLong => too_long,
            _ => Problem::failed(format!("cannot run `{name}`: {error}")),
        })
    }
}

/// What to say if the system refuses this command for its size.
fn too_long(name: &str, command: &Command) -> Problem {
    let share = |flag: &str| {
        let arguments = command.as_std().get_args().map(OsStr::as_encoded_bytes);
        let sizes = arguments
            .filter(|it| it.starts_with(flag.as_bytes()))
            .map(<[u8]>::len);
        sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size))
    };
    let ((targets, in_targets), (_, in_variables)) = (share("-target="), share("-var="));
    let problem = Problem::failed(format!(
        "the command line of `{name}` is too long for this system"
    ));
    if in_targets > in_variables {
        problem
            .note(format!(
                "its {targets} targets take {} kB",
                in_targets / 1000
            ))
            .hint("put the stage's resources into modules, each of which can be one target")
    } else {
        problem
            .note(format!("its variables take {} kB", in_variables / 1000))
            .hint("move large values from --var, `vars` and the environment to a variable file")
    }
}

/// Such as `terraform state push`.
pub(super) fn subcommand(command: &Command) -> String {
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
