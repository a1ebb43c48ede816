//! The workspace in which stagectl runs, and its twin for plain Terraform.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::render::Files;
use crate::rig::{STAGECTL, Workspace, tool};

const STATE: &str = "terraform.tfstate";

/// Only a hung program should ever reach this.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Sides {
    ours: Workspace,
    twin: Workspace,
    program: PathBuf,
}

/// A program's stdout or, if it fails, its error output.
pub type Outcome = Result<String, String>;

impl Sides {
    pub fn new(program: &str) -> Self {
        Self {
            ours: Workspace::empty(),
            twin: Workspace::empty(),
            program: tool(program),
        }
    }

    /// Replaces the files of both sides, and copies stagectl's state to the twin.
    pub fn prepare(&self, files: &Files) {
        for side in [&self.ours, &self.twin] {
            if side.path("modules").exists() {
                fs::remove_dir_all(side.path("modules")).unwrap();
            }
            for (path, text) in files {
                side.write(path, text);
            }
        }
        if self.ours.path(STATE).exists() {
            self.twin.write(STATE, self.ours.read(STATE));
        }
    }

    /// Copies the twin's state to stagectl's side, so that one difference does not spoil the next
    /// comparison.
    pub fn take_twin_state(&self) {
        self.ours.write(STATE, self.twin.read(STATE));
    }

    pub fn stagectl(&self, arguments: &str) -> Outcome {
        let program = format!("--terraform={}", self.program.display());
        run(&self.ours, Path::new(STAGECTL), arguments, &program)
    }

    pub fn plain(&self, arguments: &str) -> Outcome {
        run(&self.twin, &self.program, arguments, "-no-color")
    }

    pub fn our_state(&self) -> Value {
        self.ours.state().0
    }

    pub fn twin_state(&self) -> Value {
        self.twin.state().0
    }
}

/// Unlike the workspace's own methods this prints nothing: hundreds of logs would bury a failure.
fn run(side: &Workspace, program: &Path, arguments: &str, flag: &str) -> Outcome {
    let mut command = assert_cmd::Command::from_std(side.command(program));
    command
        .args(arguments.split_whitespace())
        .arg(flag)
        .timeout(PATIENCE);
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() {
        return Ok(stdout);
    }
    let complaint = if stderr.is_empty() { stdout } else { stderr };
    Err(format!("`{arguments}`: {}\n{complaint}", output.status))
}
