//! Runs a test in its own process, network and process table.
//!
//! A Kubernetes provider whose arguments are unknown dials `localhost:80`, and a detached Terraform
//! outlives its parent. In a test's own namespaces, the provider reaches nothing, and Terraform
//! ends with the test.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;

use super::repository;

/// `isolate.py` sets this variable to the path of its own interpreter.
const INSIDE: &str = "STAGECTL_TEST_ISOLATED_BY";

/// Starts the current test anew under `isolate.py`, where it runs `body`. This must be all that
/// the test does: anything around it would run twice.
pub fn isolated(body: impl FnOnce()) {
    let Some(mut again) = isolated_restart() else {
        return body();
    };
    let thread = thread::current();
    let test = thread.name().expect("a test's thread has its name");
    let output = again
        .args([test, "--exact", "--include-ignored", "--nocapture"])
        .stdin(Stdio::null())
        .output()
        .unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && stdout.contains(" 1 passed;"),
        "{stdout}"
    );
}

/// The command that restarts this program in isolation, or `None` if it is already isolated.
pub fn isolated_restart() -> Option<Command> {
    let mut command = Command::new(python());
    command.arg(repository("tests/it/rig/isolate.py"));
    command.arg(env::current_exe().unwrap());
    env::var_os(INSIDE).is_none().then_some(command)
}

/// The path of Python. Inside a namespace this is the real interpreter, since a version manager's
/// shim may not work in a cleared environment.
pub(super) fn python() -> PathBuf {
    match env::var_os(INSIDE) {
        Some(interpreter) => interpreter.into(),
        None => which::which("python3").expect("the tests need python3 on PATH"),
    }
}
