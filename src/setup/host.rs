//! Implements the engine's `Host` port with this machine's terminal, processes and files.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use secrecy::SecretString;

use super::kubeconfig_lock::KubeconfigLocks;
use crate::model::problem::Problem;
use crate::ports::host::{Afterwards, CommandFailure, Host, Tunnel, UserCommand};
use crate::process::private_folder::create_private;
use crate::process::user_command::Launcher;
use crate::report::Reporter;

pub struct LocalHost<'a> {
    pub launcher: Launcher<'a>,
    pub kubeconfig_locks: KubeconfigLocks,
    /// The reporter's live display is paused while a prompt is shown.
    pub reporter: Option<&'a Reporter>,
}

/// Returns the line that the user types, or an empty one at the end of the input.
async fn prompt(text: &str) -> String {
    let _ = write!(io::stderr(), "{text}");
    // A read of stdin cannot be cancelled. It runs in a plain thread, so that it does not block the
    // exit.
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(io::stdin().lines().next()));
    match answer.await {
        Ok(Some(Ok(line))) => line.trim().to_owned(),
        _ => String::new(),
    }
}

#[async_trait(?Send)]
impl Host for LocalHost<'_> {
    async fn confirm(&self, question: &str) -> bool {
        if let Some(reporter) = self.reporter {
            reporter.pause();
        }
        let mut answer = prompt(&format!("\n{question} Type yes to go on: ")).await;
        let resembles_yes = matches!(&*answer.to_lowercase(), "y" | "ye" | "yes");
        if resembles_yes && answer != "yes" {
            answer = prompt("To go on, type yes in full and in lower case: ").await;
        }
        let _ = writeln!(io::stderr());
        if let Some(reporter) = self.reporter {
            reporter.resume();
        }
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

    fn write_private(&self, name: &str, content: &str) -> Result<PathBuf, Problem> {
        let path = self.launcher.folder.fresh(name);
        create_private(&path)
            .and_then(|mut file| file.write_all(content.as_bytes()))
            .map_err(|error| {
                Problem::failed(format!("cannot write {}: {error}", path.display()))
            })?;
        Ok(path)
    }

    fn claim(
        &self,
        path: &Path,
        content: Option<&str>,
        afterwards: Afterwards,
    ) -> Result<(), Problem> {
        self.kubeconfig_locks.lock(path, content, afterwards)
    }
}
