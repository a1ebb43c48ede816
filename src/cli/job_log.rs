//! Keeps a CI runner from taking what a command prints for commands of its own.

use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::sys::stat::fstat;
use nix::unistd::Pid;

use super::arguments::Subcommand;
use super::{Invocation, exit, print};
use crate::ci::{Job, Pause};
use crate::model::problem::{Problem, Result};
use crate::process::signals::Signals;
use crate::report::print_mark;

/// The runner takes no commands until this is dropped. The marks go to stderr, since stdout may be
/// a program's input.
pub struct Paused {
    end: String,
}

impl Paused {
    fn new(Pause { start, end }: Pause) -> Self {
        print_mark(&start);
        Self { end }
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        print_mark(&self.end);
    }
}

impl Invocation {
    fn pause(&self) -> Option<Pause> {
        Job::of(&self.environment)?.pause()
    }

    /// For the commands that show text from Terraform, hooks or a cluster. The program under `exec`
    /// is the user's own and may give commands: a pause would print the secret that it asks to mask.
    pub fn pause_for(&self, command: &Subcommand) -> Option<Paused> {
        let shows_foreign_text = matches!(
            command,
            Subcommand::Up(_)
                | Subcommand::Down(_)
                | Subcommand::Plan(_)
                | Subcommand::Stages(_)
                | Subcommand::Status(_)
                | Subcommand::Drift(_)
                | Subcommand::Logs
                | Subcommand::Envs(_)
        );
        self.pause().filter(|_| shows_foreign_text).map(Paused::new)
    }

    /// Prints a result that holds such text.
    pub fn show(&self, text: &str) -> Result<u8> {
        match Job::of(&self.environment) {
            Some(job) => print(job.escape(text).as_bytes()),
            None => print(text.as_bytes()),
        }
    }

    /// Gives the streams to Terraform, which takes this process's place unless a pause must be ended
    /// after it. Marks can enclose its stdout only where that is stderr too, as after `2>&1`.
    pub async fn hand_streams_to(&self, mut terraform: Command) -> Result<u8> {
        let failed = |error| Problem::failed(format!("cannot run Terraform: {error}"));
        let Some(mut pause) = self.pause().filter(|_| streams_are_joined()) else {
            return Err(failed(terraform.exec()));
        };
        // `output --raw` does not end its line.
        pause.end.insert(0, '\n');
        let mut signals = Signals::catch()?;
        let _paused = Paused::new(pause);
        // In a group of its own it gets one interrupt, from here. A second could cost it its state.
        terraform.process_group(0);
        let mut child = tokio::process::Command::from(terraform)
            .spawn()
            .map_err(failed)?;
        let pid = child.id().map(|id| Pid::from_raw(id.cast_signed()));
        let status = tokio::select! {
            status = child.wait() => status,
            _ = signals.next() => {
                let _ = pid.map(|pid| kill(pid, Signal::SIGINT));
                child.wait().await
            }
        };
        let status = status.map_err(failed)?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(code
            .and_then(|code| u8::try_from(code).ok())
            .unwrap_or(exit::FAILED))
    }
}

/// Not a terminal, which a process outside its foreground group could not read.
fn streams_are_joined() -> bool {
    let files = fstat(io::stdout()).ok().zip(fstat(io::stderr()).ok());
    files.is_some_and(|(out, err)| (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino))
        && !io::stdin().is_terminal()
}
