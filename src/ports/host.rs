//! What the engine asks of the machine that it runs on, and of the person at it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use secrecy::SecretString;

use crate::model::problem::Problem;

#[async_trait(?Send)]
pub trait Host {
    /// Asks the person at the terminal, and returns whether they agree.
    async fn confirm(&self, question: &str) -> bool;
    /// Runs one of the user's commands until it exits, it times out or the run is stopped.
    async fn run(&self, command: &UserCommand<'_>) -> Result<String, CommandFailure>;
    /// Starts a tunnel's command, with this kubeconfig in `KUBECONFIG`. Does not wait for it.
    fn start_tunnel(
        &self,
        command: &[String],
        kubeconfig: Option<&SecretString>,
    ) -> Result<Box<dyn Tunnel>, CommandFailure>;
    fn is_on_path(&self, program: &str) -> bool;
    fn read(&self, path: &Path) -> Option<String>;
    /// Writes a file into the run's private folder, and returns its path.
    fn write_private(&self, name: &str, content: &str) -> Result<PathBuf, Problem>;
    /// Locks this file, so that no other run changes its content until this run ends. If `content`
    /// is given, it is first written there as a private file.
    fn claim(
        &self,
        path: &Path,
        content: Option<&str>,
        afterwards: Afterwards,
    ) -> Result<(), Problem>;
}

/// What becomes of a file that a run has written, when the run ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Afterwards {
    Keep,
    /// If the file existed before the run, its old content is restored.
    PutBack,
    /// Like `PutBack`, but a file that did not exist before the run is deleted.
    Undo,
}

/// A tunnel's running command. Dropping this ends it, and every process that it started.
pub trait Tunnel {
    fn has_ended(&mut self) -> bool;
    /// The command's last few lines of stdout and stderr. Secrets in them are not masked yet.
    fn last_output(&self) -> Vec<String>;
}

pub struct UserCommand<'a> {
    pub arguments: &'a [String],
    pub variables: Vec<(&'static str, String)>,
    pub stdin: Option<PathBuf>,
    pub timeout: Duration,
    /// If this is set, the output is shown under this name as it arrives. Otherwise stdout is
    /// captured and returned.
    pub shown_as: Option<&'a str>,
}

impl<'a> UserCommand<'a> {
    pub fn new(arguments: &'a [String], timeout: Duration) -> Self {
        Self {
            arguments,
            variables: Vec::new(),
            stdin: None,
            timeout,
            shown_as: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandFailure {
    #[error("could not be started: {0}")]
    NotStarted(String),
    #[error("was started, but could not be followed: {0}")]
    Lost(String),
    /// `status` is, for example, `exit code 2`. `last_line` is from stderr, with a colon before it.
    #[error("ended with {status}{last_line}")]
    Unsuccessful { status: String, last_line: String },
    #[error("did not finish within {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("was stopped")]
    Stopped,
}
