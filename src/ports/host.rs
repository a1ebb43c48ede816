//! What the engine asks of the machine that it runs on, and of the person at it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use secrecy::SecretString;

use crate::model::problem::Problem;

#[async_trait(?Send)]
pub trait Host {
    /// Whether the person at the terminal agrees.
    async fn confirm(&self, question: &str) -> bool;
    /// Runs one of the user's commands to its end, its time limit or a stop.
    async fn run(&self, command: &UserCommand<'_>) -> Result<String, CommandFailure>;
    /// Starts a tunnel's command, with this kubeconfig in `KUBECONFIG`. Does not wait for it.
    fn start_tunnel(
        &self,
        command: &[String],
        kubeconfig: Option<&SecretString>,
    ) -> Result<Box<dyn Tunnel>, CommandFailure>;
    fn is_on_path(&self, program: &str) -> bool;
    fn read(&self, path: &Path) -> Option<String>;
    /// Keeps other runs from giving this file another content until this run ends. Writes
    /// `content` there first, if any, as a private file.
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
    /// What was there before comes back, if anything was.
    PutBack,
    /// The same, but a file that was missing goes again.
    Undo,
}

/// A tunnel's command. Dropping this ends it, with all that it started.
pub trait Tunnel {
    fn has_ended(&mut self) -> bool;
    /// Its last few lines, from stdout and stderr, not yet masked.
    fn last_output(&self) -> Vec<String>;
}

pub struct UserCommand<'a> {
    pub arguments: &'a [String],
    pub variables: Vec<(&'static str, String)>,
    pub stdin: Option<PathBuf>,
    pub timeout: Duration,
    /// With a name, output is shown under it as it comes. Without, stdout is the result.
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
    /// `status` is such as `exit code 2`; `last_line` is from stderr, with a colon before it.
    #[error("ended with {status}{last_line}")]
    Unsuccessful { status: String, last_line: String },
    #[error("did not finish within {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("was stopped")]
    Stopped,
}
