//! The workspace in which stagectl runs, and its twin for plain Terraform.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use serde_json::Value;

use super::code::{Code, Form};
use super::provisioners::{LOG, Runs};
use super::render::Files;
use super::settings::ZONE;
use super::shared_modules::{self, ARCHIVE};
use crate::rig::{STAGECTL, Workspace, tool};

const STATE: &str = "terraform.tfstate";

/// Only a hung program should ever reach this.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Sides {
    ours: Workspace,
    twin: Workspace,
    program: PathBuf,
    has_environments: bool,
    /// The module calls that the twin is initialized for, if it is.
    calls: Option<String>,
}

/// A program's stdout, unless it fails.
pub type Outcome = Result<String, Complaint>;

#[derive(Debug)]
pub struct Complaint {
    pub code: Option<i32>,
    pub text: String,
}

impl fmt::Display for Complaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Sides {
    pub fn new(program: &str) -> Self {
        let [ours, twin] = [(); 2].map(|()| {
            let mut side = Workspace::empty();
            // These calls are so short that they need no garbage collector.
            side.set_env("GOGC", "off");
            side
        });
        Self {
            ours,
            twin,
            program: tool(program),
            has_environments: false,
            calls: None,
        }
    }

    /// Replaces the files of both sides, and copies stagectl's state to the twin.
    pub fn prepare(&mut self, code: &Code, files: &Files) {
        let archive = self.twin.beside("download.tgz");
        if code.forms.contains(&Form::DownloadCall) && !archive.exists() {
            self.twin.write(
                "../download/main.tf",
                shared_modules::code(Form::DownloadCall),
            );
            run(
                &self.twin,
                Path::new("tar"),
                "czf ../download.tgz -C ../download main.tf",
                &[],
            )
            .unwrap();
        }
        for side in [&self.ours, &self.twin] {
            if side.path("modules").exists() {
                fs::remove_dir_all(side.path("modules")).unwrap();
            }
            for (path, text) in files {
                side.write(path, text.replace(ARCHIVE, archive.to_str().unwrap()));
            }
            fs::write(side.beside(LOG), "").unwrap();
        }
        if self.ours.path(STATE).exists() {
            self.twin.write(STATE, self.ours.read(STATE));
        }
        self.has_environments = code.has_environments;
        if code.has_environments {
            self.twin
                .write("terraform.tfvars", format!("zone = {ZONE:?}"));
        }
        self.initialize_twin(files);
    }

    /// Installs the providers once, and the modules whenever the calls have changed.
    fn initialize_twin(&mut self, files: &Files) {
        let mut calls = String::new();
        for (path, text) in files {
            for line in text.lines().filter(|line| line.starts_with("module ")) {
                calls += &format!("{path} {line}\n");
            }
        }
        // The built-in provider needs no `init`.
        if self.calls.is_none() && files["main.tf"].contains("required_providers") {
            self.plain("init").unwrap();
        } else if !calls.is_empty() && self.calls.as_ref() != Some(&calls) {
            self.plain("get").unwrap();
        }
        self.calls = Some(calls);
    }

    /// Copies the twin's state to stagectl's side, so that one difference does not spoil the next
    /// comparison.
    pub fn take_twin_state(&self) {
        if self.twin.path(STATE).exists() {
            self.ours.write(STATE, self.twin.read(STATE));
        } else if self.ours.path(STATE).exists() {
            self.ours.remove(STATE);
        }
    }

    pub fn stagectl(&self, arguments: &str) -> Outcome {
        let program = format!("--terraform={}", self.program.display());
        let mut flags = vec![program.as_str()];
        if self.has_environments {
            flags.push("--env=prod");
        }
        run(&self.ours, Path::new(STAGECTL), arguments, &flags)
    }

    /// Flags must come before a plan file, so `-no-color` follows the subcommand.
    pub fn plain(&self, arguments: &str) -> Outcome {
        let (subcommand, rest) = arguments.split_once(' ').unwrap_or((arguments, ""));
        run(
            &self.twin,
            &self.program,
            &format!("{subcommand} -no-color {rest}"),
            &[],
        )
    }

    /// The provisioners that have run since `prepare`, on stagectl's side and on the twin.
    pub fn provisioner_runs(&self) -> [Runs; 2] {
        [&self.ours, &self.twin]
            .map(|side| Runs::read(&fs::read_to_string(side.beside(LOG)).unwrap()))
    }

    pub fn our_state(&self) -> Value {
        self.ours.state().0
    }

    pub fn twin_state(&self) -> Value {
        self.twin.state().0
    }
}

/// Unlike the workspace's own methods this prints nothing: hundreds of logs would bury a failure.
fn run(side: &Workspace, program: &Path, arguments: &str, flags: &[&str]) -> Outcome {
    let mut command = assert_cmd::Command::from_std(side.command(program));
    command
        .args(arguments.split_whitespace())
        .args(flags)
        .timeout(PATIENCE);
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() {
        return Ok(stdout);
    }
    // Of a log in JSON, only the errors are of interest.
    let errors = stdout.lines().filter(|line| {
        !line.starts_with('{') || line.contains("\"problem\"") || line.contains("\"diagnostic\"")
    });
    let errors = Vec::from_iter(errors).join("\n");
    Err(Complaint {
        code: output.status.code(),
        text: format!("`{arguments}`: {}\n{errors}\n{stderr}", output.status),
    })
}
