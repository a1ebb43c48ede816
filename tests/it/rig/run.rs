//! A program that a test started: while it runs, and what it left when it finished.

use std::fmt;
use std::fs;
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::patience::comes_true;

/// A running program, in a process group of its own. Dropping this early kills the group.
pub struct Running {
    label: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub(super) fn start(label: String, command: &mut Command, stdin: Stdio) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = command
            .stdin(stdin)
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {label}: {error}"));
        Self {
            label,
            child,
            stdout,
            stderr,
        }
    }

    /// What the program has printed so far: stdout, then stderr.
    pub fn output(&self) -> String {
        read(&self.stdout) + &read(&self.stderr)
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for `condition`, and fails with the program's output if the program exits first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let mut met = false;
        comes_true(|| {
            let exited = self.has_exited();
            met = condition(self);
            met || exited
        });
        assert!(
            met,
            "`{}` never got to where {what}:\n{}",
            self.label,
            self.output()
        );
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        self.wait_until(&format!("it says {text:?}"), |run| {
            run.output().contains(text)
        });
    }

    /// Types on its terminal. `"\x03"` is Ctrl-C.
    pub fn type_in(&mut self, keys: &str) {
        let keyboard = self.child.stdin.as_mut().expect("it runs on a terminal");
        keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Signals its whole process group, as a terminal and most CI runners do.
    pub fn signal_group(&self, signal: Signal) {
        killpg(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let exited = comes_true(|| self.has_exited());
        assert!(exited, "`{}` hangs:\n{}", self.label, self.output());
        let status = self.child.wait().unwrap();
        let finished = Finished {
            label: self.label.clone(),
            code: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: read(&self.stdout),
            stderr: read(&self.stderr),
        };
        // The test runner shows this only for a test that fails.
        eprintln!("{finished}");
        finished
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

/// The result of a program, with assertions that chain.
pub struct Finished {
    label: String,
    /// The exit code, or minus the signal that killed it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Stdout, then stderr.
    pub fn output(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "the exit code of `{}`", self.label);
        self
    }

    /// Asserts that the output holds `text`, wherever its lines were wrapped.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.holds(text), "`{}` does not say {text:?}", self.label);
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.holds(text), "`{}` says {text:?}", self.label);
        self
    }

    fn holds(&self, text: &str) -> bool {
        let unwrapped = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        unwrapped(&console::strip_ansi_codes(&self.output())).contains(&unwrapped(text))
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "$ {}\n{}[exit {}]", self.label, self.output(), self.code)
    }
}
