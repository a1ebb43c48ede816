//! Runs hooks and the other commands that `stages.toml` names.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::process::Command;
use tokio::time::Instant;

use super::describe;
use super::group::Group;
use super::private_folder::{PrivateFolder, create_log, create_private};
use super::supervise::Detached;
use crate::model::Environment;
use crate::model::event::{Event, Events};
use crate::model::stop::Stop;
use crate::ports::host::{CommandFailure, UserCommand};

/// How long a command gets between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

pub struct Launcher<'a> {
    pub directory: &'a Path,
    pub environment: &'a Environment,
    pub folder: &'a PrivateFolder,
    pub stop: &'a Stop,
    pub events: &'a dyn Events,
}

impl Launcher<'_> {
    pub async fn run(&self, request: &UserCommand<'_>) -> Result<String, CommandFailure> {
        let log = self.folder.fresh("command.log");
        let result = self.folder.fresh("command.out");
        let child = self
            .spawn(request, &log, &result)
            .map_err(|error| CommandFailure::NotStarted(error.to_string()))?;
        let mut last_line = String::new();
        let mut on_line = |line: &str| match request.shown_as {
            Some(source) => self.events.emit(Event::OutputReceived {
                source: source.to_owned(),
                line: line.to_owned(),
            }),
            None if line.trim().is_empty() => {}
            None => last_line = format!(": {}", line.trim()),
        };
        let ended = self.wait(child, request.timeout, &mut on_line).await;
        let stdout = fs::read(&result).unwrap_or_default();
        // A wait runs its command every few seconds, so these files would pile up.
        let _ = fs::remove_file(log);
        let _ = fs::remove_file(result);
        match ended? {
            status if status.success() => Ok(String::from_utf8_lossy(&stdout).into_owned()),
            status => Err(CommandFailure::Unsuccessful {
                status: describe(status),
                last_line,
            }),
        }
    }

    /// Builds a command with the folder and the environment that all of the user's commands get.
    pub(super) fn command(&self, words: &[String]) -> io::Result<Command> {
        let (program, arguments) = words
            .split_first()
            .ok_or_else(|| io::Error::other("it is empty"))?;
        let mut command = if program.contains('/') {
            Command::new(self.directory.join(program))
        } else {
            Command::new(program)
        };
        command
            .args(arguments)
            .current_dir(self.directory)
            .env_clear()
            .envs(self.environment);
        Ok(command)
    }

    fn spawn(&self, request: &UserCommand<'_>, log: &Path, result: &Path) -> io::Result<Detached> {
        let mut command = self.command(request.arguments)?;
        let stderr = create_log(log)?;
        let stdout = match request.shown_as {
            Some(_) => stderr.try_clone()?,
            None => create_private(result)?,
        };
        let stdin = match &request.stdin {
            Some(path) => File::open(path)?.into(),
            None => Stdio::null(),
        };
        command
            .envs(request.variables.iter().cloned())
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr);
        Detached::spawn(command, log)
    }

    async fn wait(
        &self,
        mut child: Detached,
        timeout: Duration,
        on_line: &mut dyn FnMut(&str),
    ) -> Result<ExitStatus, CommandFailure> {
        let lost = |error: io::Error| CommandFailure::Lost(error.to_string());
        let group = Group::led_by(child.id());
        let end = Instant::now() + timeout;
        let failure = loop {
            if let Some(status) = child.poll(on_line).await.map_err(lost)? {
                // What a finished hook left running, such as a tunnel, is meant to stay.
                group.release();
                return child.finish(on_line).map(|()| status).map_err(lost);
            }
            if self.stop.reason().is_some() {
                break CommandFailure::Stopped;
            }
            if Instant::now() >= end {
                break CommandFailure::TimedOut(timeout);
            }
        };
        group.signal(Signal::SIGTERM);
        let end = Instant::now() + GRACE;
        while Instant::now() < end {
            if child.poll(on_line).await.map_err(lost)?.is_some() {
                break;
            }
        }
        // Dropping `group` kills whatever is still running.
        Err(failure)
    }
}
