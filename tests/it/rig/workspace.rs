//! A temporary Terraform workspace, and the closed environment in which programs run in it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::isolation::python;
use super::programs::{
    NO_PROVIDER_TLS, RARE_GARBAGE_COLLECTION, files_under, mirror_providers, quoted, write_script,
};
use super::state::State;
use super::{Finished, Program, Running, repository, tool};

pub const STAGECTL: &str = env!("CARGO_BIN_EXE_stagectl");

/// A Python script that runs its arguments on a terminal of 80 columns, and connects that terminal
/// to its own pipes.
const ON_A_TERMINAL: &str = r#"
import os, pty, sys
command = ["sh", "-c", 'stty rows 24 cols 80; exec "$@"', "sh", *sys.argv[1:]]
sys.exit(os.waitstatus_to_exitcode(pty.spawn(command)))
"#;

/// A temporary workspace. Its methods take a command line as one string, and split it as a shell
/// would.
pub struct Workspace {
    /// This folder holds `workspace`, and beside it `home`, `tmp`, `bin`, `providers` and `calls`.
    root: TempDir,
    environment: BTreeMap<String, OsString>,
    program: Program,
    initialised: Cell<bool>,
}

/// One start of Terraform by stagectl.
#[derive(Debug)]
pub struct Call {
    pub pid: Pid,
    pub subcommand: String,
    pub arguments: String,
    pub is_relayed: bool,
}

impl Workspace {
    pub fn empty() -> Self {
        let root = tempfile::Builder::new()
            .prefix("stagectl-test-")
            .tempdir()
            .unwrap();
        let inside = |name: &str| root.path().join(name);
        for folder in ["workspace", "home", "tmp", "bin"] {
            fs::create_dir(inside(folder)).unwrap();
        }
        for name in [
            "etcd",
            "kube-apiserver",
            "kube-controller-manager",
            "kubectl",
        ] {
            symlink(tool(name), inside("bin").join(name)).unwrap();
        }
        symlink(python(), inside("bin/python3")).unwrap();
        fs::write(
            inside("terraformrc"),
            mirror_providers(&inside("providers")),
        )
        .unwrap();

        let mut workspace = Self {
            root,
            environment: BTreeMap::new(),
            program: Program::Terraform,
            initialised: Cell::new(false),
        };
        let path = format!("{}:/usr/bin:/bin", workspace.beside("bin").display());
        workspace.set_env("PATH", path);
        workspace.set_env("HOME", workspace.beside("home"));
        workspace.set_env("TMPDIR", workspace.beside("tmp"));
        workspace.set_env("TF_CLI_CONFIG_FILE", workspace.beside("terraformrc"));
        workspace.set_env("CHECKPOINT_DISABLE", "1");
        workspace.set_env("AWS_EC2_METADATA_DISABLED", "true");
        workspace.set_env(RARE_GARBAGE_COLLECTION.0, RARE_GARBAGE_COLLECTION.1);
        workspace.set_env(NO_PROVIDER_TLS.0, NO_PROVIDER_TLS.1);
        workspace.use_program(Program::Terraform);
        workspace
    }

    /// A copy of `tests/fixtures/NAME`.
    pub fn fixture(name: &str) -> Self {
        Self::copy_of(&format!("tests/fixtures/{name}"))
    }

    /// A copy of a folder of the repository, such as `examples/local`.
    pub fn copy_of(folder: &str) -> Self {
        let workspace = Self::empty();
        workspace.copy_in(folder, "");
        workspace
    }

    /// Copies a folder of the repository to `destination`, without what a run in it has left.
    pub fn copy_in(&self, folder: &str, destination: &str) {
        let source = repository(folder);
        for file in files_under(&source) {
            let name = file.to_string_lossy();
            if name.starts_with(".terraform")
                || name.starts_with(".run")
                || name.contains(".tfstate")
            {
                continue;
            }
            let copy = self.path(destination).join(&file);
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(source.join(&file), copy).unwrap();
        }
    }

    /// Chooses the Terraform for both [`Self::stagectl`] and [`Self::terraform`].
    pub fn use_program(&mut self, program: Program) {
        self.program = program;
        self.initialised.set(false);
        self.start_program_with("exec");
    }

    /// Makes stagectl's Terraform start through this shell text, such as `exec`. Terraform's
    /// command line is appended to the text.
    pub fn start_program_with(&self, start: &str) {
        let name = self.program.name();
        let calls = quoted(&self.beside("calls"));
        let real = quoted(&tool(name));
        let script = format!(
            "case $TF_REATTACH_PROVIDERS in */relay-*) how=relayed ;; *) how=plain ;; esac\n\
             printf '%s\\0' \"$$ $how $*\" >>{calls}\n{start} {real} \"$@\""
        );
        self.install(name, &script);
    }

    /// Undoes what makes Terraform cheaper here than it is for a user.
    pub fn take_no_shortcuts(&mut self) {
        self.set_env("TF_CLI_CONFIG_FILE", repository(".tools/terraformrc"));
        self.environment.remove(RARE_GARBAGE_COLLECTION.0);
        self.environment.remove(NO_PROVIDER_TLS.0);
    }

    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.environment.insert(name.into(), value.as_ref().into());
    }

    /// Puts a shell script on the `PATH` of all that runs here.
    pub fn install(&self, name: &str, script: &str) {
        write_script(&self.beside("bin").join(name), script);
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.beside("workspace").join(file)
    }

    /// A path next to the workspace: `home`, `tmp` and `bin` exist there.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    #[track_caller]
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_else(|error| panic!("{file}: {error}"))
    }

    #[track_caller]
    pub fn read_json(&self, file: &str) -> Value {
        serde_json::from_str(&self.read(file)).unwrap()
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        let path = self.path(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Replaces every `old` in a file, and asserts that there is one.
    #[track_caller]
    pub fn edit(&self, file: &str, old: &str, new: &str) {
        let text = self.read(file);
        assert!(text.contains(old), "{file} does not hold {old:?}");
        self.write(file, text.replace(old, new));
    }

    #[track_caller]
    pub fn remove(&self, file: &str) {
        fs::remove_file(self.path(file)).unwrap();
    }

    /// The local state, which is empty if there is no file yet.
    pub fn state(&self) -> State {
        let file = "terraform.tfstate";
        State(if self.path(file).exists() {
            self.read_json(file)
        } else {
            Value::Null
        })
    }

    /// The text in stagectl's temporary folders, where a running Terraform's own log is.
    pub fn private_text(&self) -> String {
        let entries = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
        let files = entries(self.beside("tmp")).flat_map(|folder| entries(folder.path()));
        files
            .filter_map(|file| fs::read_to_string(file.path()).ok())
            .collect()
    }

    /// Runs stagectl to its end, with no terminal.
    #[track_caller]
    pub fn stagectl(&self, arguments: &str) -> Finished {
        self.start(arguments).finish()
    }

    /// Starts stagectl in the background, with no terminal.
    pub fn start(&self, arguments: &str) -> Running {
        let mut command = self.command(STAGECTL);
        command.args(self.stagectl_arguments(arguments));
        Running::start(format!("stagectl {arguments}"), &mut command, Stdio::null())
    }

    /// Starts stagectl on a terminal, whose whole output counts as stdout.
    pub fn start_on_terminal(&self, arguments: &str) -> Running {
        let label = format!("stagectl {arguments}");
        self.on_terminal(label, STAGECTL, &self.stagectl_arguments(arguments))
    }

    /// Starts a shell script on a terminal. It ends at the first command that fails.
    pub fn start_script_on_terminal(&self, script: &str) -> Running {
        self.on_terminal(script.into(), "sh", &["-ec".into(), script.into()])
    }

    fn on_terminal(&self, label: String, program: &str, arguments: &[String]) -> Running {
        let mut command = self.command(python());
        command
            .env("TERM", "xterm")
            .args(["-c", ON_A_TERMINAL, program])
            .args(arguments);
        Running::start(label, &mut command, Stdio::piped())
    }

    /// Runs plain Terraform to its end, after an `init` the first time.
    #[track_caller]
    pub fn terraform(&self, arguments: &str) -> Finished {
        self.start_terraform(arguments).finish()
    }

    #[track_caller]
    pub fn start_terraform(&self, arguments: &str) -> Running {
        if !self.initialised.replace(true) && !arguments.starts_with("init") {
            self.terraform("init").exits(0);
        }
        let mut command = self.command(tool(self.program.name()));
        command
            .env("TF_INPUT", "0")
            .env("TF_CLI_ARGS", "-no-color")
            .args(split(arguments));
        let label = format!("{} {arguments}", self.program.name());
        Running::start(label, &mut command, Stdio::null())
    }

    /// Runs any program on the workspace's `PATH` to its end.
    #[track_caller]
    pub fn run(&self, command_line: &str) -> Finished {
        let words = split(command_line);
        let mut command = self.command(&words[0]);
        Running::start(
            command_line.into(),
            command.args(&words[1..]),
            Stdio::null(),
        )
        .finish()
    }

    /// A command in the workspace's folder and environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(self.path(""))
            .env_clear()
            .envs(&self.environment);
        command
    }

    /// The Terraform calls of the latest stagectl run, in order.
    pub fn calls(&self) -> Vec<Call> {
        let log = fs::read_to_string(self.beside("calls")).unwrap_or_default();
        let parse = |record: &str| {
            let (pid, rest) = record.split_once(' ').unwrap();
            let (how, arguments) = rest.split_once(' ').unwrap();
            let subcommand = arguments.split(' ').find(|word| !word.starts_with('-'));
            Call {
                pid: Pid::from_raw(pid.parse().unwrap()),
                subcommand: subcommand.unwrap_or_default().into(),
                arguments: arguments.into(),
                is_relayed: how == "relayed",
            }
        };
        log.split_terminator('\0').map(parse).collect()
    }

    /// How often the latest stagectl run called a subcommand, such as `plan`.
    pub fn count_calls(&self, subcommand: &str) -> usize {
        self.calls()
            .iter()
            .filter(|call| call.subcommand == subcommand)
            .count()
    }

    /// How many refresh-only plans the latest stagectl run made.
    pub fn count_refreshes(&self) -> usize {
        let is_refresh = |call: &&Call| call.arguments.contains("-refresh-only");
        self.calls().iter().filter(is_refresh).count()
    }

    /// The latest stagectl run's calls that start providers, as `plan` or `apply`. Diffs, which
    /// `show` renders beside an apply, are left out, and so is `console`, which has no providers.
    pub fn costly_calls(&self) -> Vec<String> {
        let is_costly = |call: &Call| match &*call.subcommand {
            "show" => call.arguments.contains("-json"),
            other => !["version", "init", "get", "state", "output", "console"].contains(&other),
        };
        let costly = self.calls().into_iter().filter(is_costly);
        costly.map(|call| call.subcommand).collect()
    }

    pub fn forget_calls(&self) {
        fs::write(self.beside("calls"), "").unwrap();
    }

    fn stagectl_arguments(&self, arguments: &str) -> Vec<String> {
        self.forget_calls();
        let mut words = split(arguments);
        if self.program != Program::Terraform {
            let end = words
                .iter()
                .position(|word| word == "--")
                .unwrap_or(words.len());
            words.insert(end, format!("--terraform={}", self.program.name()));
        }
        words
    }
}

pub(super) fn split(command_line: &str) -> Vec<String> {
    shlex::split(command_line).expect("balanced quotes")
}
