//! The machine and the terminal, as the engine sees them.

use std::io::{self, Write};
use std::path::Path;

use async_trait::async_trait;
use secrecy::SecretString;

use super::claims::Claims;
use crate::model::problem::Problem;
use crate::ports::host::{Afterwards, CommandFailure, Host, Tunnel, UserCommand};
use crate::process::user_command::Launcher;
use crate::report::Reporter;

pub struct Machine<'a> {
    pub launcher: Launcher<'a>,
    pub claims: Claims,
    /// Its live display makes way for a prompt.
    pub reporter: Option<&'a Reporter>,
}

#[async_trait(?Send)]
impl Host for Machine<'_> {
    async fn confirm(&self, question: &str) -> bool {
        self.reporter.inspect(|reporter| reporter.pause());
        let _ = write!(io::stderr(), "\n{question} Type yes to go on: ");
        // A plain thread, because a read of stdin cannot be cancelled and must not block the exit.
        let (sender, answer) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || sender.send(io::stdin().lines().next()));
        let answer = answer.await;
        let _ = writeln!(io::stderr());
        self.reporter.inspect(|reporter| reporter.resume());
        matches!(answer, Ok(Some(Ok(line))) if line.trim() == "yes")
    }

    async fn run(&self, command: &UserCommand<'_>) -> Result<String, CommandFailure> {
        self.launcher.run(command).await
    }

    fn start_tunnel(
        &self,
        command: &[String],
        kubeconfig: Option<&SecretString>,
    ) -> Result<Box<dyn Tunnel>, CommandFailure> {
        crate::process::tunnel::start(&self.launcher, command, kubeconfig)
    }

    fn is_on_path(&self, program: &str) -> bool {
        which::which(program).is_ok()
    }

    fn read(&self, path: &Path) -> Option<String> {
        std::fs::read_to_string(path).ok()
    }

    fn claim(
        &self,
        path: &Path,
        content: Option<&str>,
        afterwards: Afterwards,
    ) -> Result<(), Problem> {
        self.claims.take(path, content, afterwards)
    }
}
