//! Starts one Terraform process and collects its output.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use tokio::process::Command;

use super::arguments::Arguments;
use super::disk::{self, file_problem};
use super::extra_arguments;
use super::json_log::{JsonLog, PlainLines};
use crate::model::event::Event;
use crate::model::problem::Problem;
use crate::model::stop::Stop;
use crate::ports::tokens::Tokens;
use crate::process::private_folder::{create_log, create_private};
use crate::process::supervise::{Detached, Line};
use crate::terraform::Driver;

/// The variables that name the kubeconfig to which a provider without a known `host` falls back.
const KUBECONFIGS: [&str; 2] = ["KUBE_CONFIG_PATH", "KUBE_CONFIG_PATHS"];

impl Driver<'_> {
    pub(in crate::terraform) fn prepare(&self, arguments: &Arguments) -> Command {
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
        let sets_up = matches!(&*subcommand, "init" | "get" | "workspace");
        if !sets_up && let Some(data_directory) = self.planning_data_directory() {
            command.env("TF_DATA_DIR", data_directory);
        }
        if matches!(&*subcommand, "plan" | "apply") && self.settings.plain_data_directory.is_some()
        {
            command.env("TF_DATA_DIR", self.data_directory_for_plans());
        }
        if let Some(workspace) = &self.settings.workspace {
            command.env("TF_WORKSPACE", workspace);
        }
        command
    }

    /// The value of `TF_DATA_DIR` in plans and applies.
    pub(in crate::terraform) fn data_directory_for_plans(&self) -> PathBuf {
        let settings = &self.settings;
        let planning = self.planning_data_directory();
        settings.relative_if_inside(planning.as_ref().unwrap_or(&settings.data_directory))
    }

    /// Runs a plan, and passes its progress on. A stop interrupts it.
    pub(in crate::terraform) async fn stream_plan(
        &self,
        tokens: &Tokens,
        prepare: impl Fn() -> Command,
    ) -> Result<(ExitStatus, JsonLog), Problem> {
        let call = async |command| {
            let (status, mut log) = self.stream_command(command).await?;
            log.ensure_error(matches!(status.code(), Some(0 | 2)), status);
            Ok((status, log))
        };
        let prepare = || {
            let mut command = prepare();
            if tokens.may_go_astray {
                for name in KUBECONFIGS {
                    command.env_remove(name);
                }
            }
            command
        };
        self.relayed_with(tokens, prepare, call, |ended| match ended {
            Ok((_, log)) => log.applied.errors.clone(),
            Err(_) => Vec::new(),
        })
        .await
    }

    pub(in crate::terraform) async fn stream_command(
        &self,
        command: Command,
    ) -> Result<(ExitStatus, JsonLog), Problem> {
        // Warnings are held back until the secrets that they may quote are known. The output of an
        // apply's provisioners may not fit in memory, so it is shown at once, and its secrets are
        // learnt before the apply.
        let is_apply = command.as_std().get_args().next() == Some("apply".as_ref());
        let must_wait = |event: &Event| match event {
            Event::TerraformWarned { .. } => true,
            Event::OutputReceived { .. } => !is_apply,
            _ => false,
        };
        let saved_plan = self.saved_plan_of(&command, is_apply);
        self.stop.check()?;
        let mut log = JsonLog::default();
        let mut waiting = Vec::new();
        let mut on_line = |line: &str| {
            let (event, meaning) = log.parse_line(line);
            match event.filter(|event| self.is_first_occurrence(event)) {
                Some(event) if must_wait(&event) => waiting.push(event),
                Some(event) => self.events.emit(event),
                None => {}
            }
            meaning
        };
        let status = self.launch(command, None, self.stop, &mut on_line).await?;
        let has_warnings = !waiting.is_empty();
        let has_failed = log.has_failure_to_show(status);
        if has_warnings || has_failed {
            let has_changes = !has_failed && status.code() == Some(2);
            match &saved_plan {
                Some(plan) if is_apply => {
                    Box::pin(self.learn_after_apply(plan, has_warnings)).await;
                }
                Some(plan) => Box::pin(self.learn_after_plan(plan, has_changes)).await,
                None => self.learn_sensitive_values().await,
            }
        }
        for event in waiting {
            self.events.emit(event);
        }
        Ok((status, log))
    }

    /// The plan that this call writes or applies. It is None for a call in a scratch folder.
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

    fn is_first_occurrence(&self, event: &Event) -> bool {
        let Event::TerraformWarned { diagnostic } = event else {
            return true;
        };
        let identity = format!("{} {:?}", diagnostic.summary, diagnostic.location);
        self.warnings_shown.borrow_mut().insert(identity)
    }

    /// Runs a short call to its end, even after a stop.
    pub(in crate::terraform) async fn run(&self, arguments: Arguments) -> Result<(), Problem> {
        let command = self.prepare(&arguments);
        self.learn_secrets_on_error(self.run_command(command, &Stop::default()).await)
            .await
    }

    /// Like `run`, for a call that changes nothing. Returns the file with all of its stdout.
    pub(in crate::terraform) async fn capture(
        &self,
        arguments: Arguments,
    ) -> Result<PathBuf, Problem> {
        self.learn_secrets_on_error(self.capture_command(self.prepare(&arguments)).await)
            .await
    }

    /// Like `capture`, for a call that reads providers' schemas and so gains from the relay.
    pub(in crate::terraform) async fn capture_relayed(
        &self,
        arguments: Arguments,
    ) -> Result<PathBuf, Problem> {
        let call = async |command| self.capture_command(command).await;
        let errors = |ended: &Result<_, Problem>| match ended {
            Ok(_) => Vec::new(),
            Err(problem) => problem.diagnostics.clone(),
        };
        let ended = self.relayed(|| self.prepare(&arguments), call, errors);
        self.learn_secrets_on_error(ended.await).await
    }

    async fn learn_secrets_on_error<T>(&self, result: Result<T, Problem>) -> Result<T, Problem> {
        if result.is_err() {
            self.learn_sensitive_values().await;
        }
        result
    }

    pub(in crate::terraform) async fn run_command(
        &self,
        command: Command,
        stop: &Stop,
    ) -> Result<(), Problem> {
        self.run_to_end(command, Stdio::null(), stop).await
    }

    /// Copies stdout to a file through a pipe, since Terraform would ignore a failed write to a
    /// file and exit with 0. A broken pipe can kill Terraform, so use this only for calls that
    /// change nothing.
    pub(in crate::terraform) async fn capture_command(
        &self,
        command: Command,
    ) -> Result<PathBuf, Problem> {
        let output = self.folder.fresh("output");
        let mut file = create_private(&output).map_err(file_problem)?;
        let (mut reader, writer) = io::pipe().map_err(file_problem)?;
        let copy = tokio::task::spawn_blocking(move || io::copy(&mut reader, &mut file));
        let ended = self
            .run_to_end(command, writer.into(), &Stop::default())
            .await;
        let copied = copy.await.unwrap_or_else(|error| Err(error.into()));
        copied.map_err(file_problem)?;
        ended?;
        Ok(output)
    }

    async fn run_to_end(
        &self,
        command: Command,
        stdout: Stdio,
        stop: &Stop,
    ) -> Result<(), Problem> {
        let name = subcommand(&command);
        let mut stderr = PlainLines::default();
        let status = self
            .launch(command, Some(stdout), stop, &mut |line| {
                stderr.push(line);
                Line::Ordinary
            })
            .await?;
        if status.success() {
            return Ok(());
        }
        let title = format!("`{name}` failed");
        let mut problem = if disk::is_full(self.folder) {
            disk::full().note(title)
        } else {
            Problem::failed(title)
        };
        problem.diagnostics.push(stderr.into_diagnostic(status));
        Err(problem)
    }

    /// Passes each line of stderr to `on_line`. If `stdout` is None, its lines go there too.
    pub(in crate::terraform) async fn launch(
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
        let stdout = match stdout {
            Some(stdout) => stdout,
            None => stderr.try_clone().map_err(file_problem)?.into(),
        };
        command.stdout(stdout).stderr(stderr);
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

/// The problem to report if the system refuses this command line as too long.
fn too_long(name: &str, command: &Command) -> Problem {
    let sizes_of = |flag: &str| {
        let arguments = command.as_std().get_args().map(OsStr::as_encoded_bytes);
        let uses = arguments.filter(|argument| argument.starts_with(flag.as_bytes()));
        Vec::from_iter(uses.map(<[u8]>::len))
    };
    let target_sizes = sizes_of("-target=");
    let targets = target_sizes.len();
    let target_bytes: usize = target_sizes.iter().sum();
    let variable_bytes: usize = sizes_of("-var=").iter().sum();
    let problem = Problem::failed(format!(
        "the command line of `{name}` is too long for this system"
    ));
    if target_bytes > variable_bytes {
        problem
            .note(format!(
                "its {targets} targets take {} kB",
                target_bytes / 1000
            ))
            .hint("put the stage's resources into modules, each of which can be one target")
    } else {
        problem
            .note(format!("its variables take {} kB", variable_bytes / 1000))
            .hint("move large values from --var, `vars` and the environment to a variable file")
    }
}

/// The program and its subcommand, such as `terraform state push`.
pub(in crate::terraform) fn subcommand(command: &Command) -> String {
    let command = command.as_std();
    let program = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default();
    let words = command
        .get_args()
        .skip_while(|word| word.as_encoded_bytes().starts_with(b"-chdir="))
        .take(2)
        .take_while(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let words: Vec<_> = [program]
        .into_iter()
        .chain(words)
        .map(|word| word.to_string_lossy())
        .collect();
    words.join(" ")
}
