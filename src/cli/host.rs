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

/// Gives the line that is typed, or an empty one at the end of the input.
async fn prompt(text: &str) -> String {
    let _ = write!(io::stderr(), "{text}");
    // A plain thread, because a read of stdin cannot be cancelled and must not block the exit.
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(io::stdin().lines().next()));
    match answer.await {
        Ok(Some(Ok(line))) => line.trim().to_owned(),
        _ => String::new(),
    }
}

#[async_trait(?Send)]
impl Host for Machine<'_> {
    async fn confirm(&self, question: &str) -> bool {
        self.reporter.inspect(|reporter| reporter.pause());
        let mut answer = prompt(&format!("\n{question} Type yes to go on: ")).await;
        if answer != "yes" && matches!(&*answer.to_lowercase(), "y" | "ye" | "yes") {
            answer = prompt("Only yes, in full and in lower case, goes on: ").await;
        }
        let _ = writeln!(io::stderr());
        self.reporter.inspect(|reporter| reporter.resume());
        answer == "yes"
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
