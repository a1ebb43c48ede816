//! Tests of loading and projecting, and what they share.

mod attachments;
mod instances;
mod oracle;
mod projection;
mod providers;
mod refusals;
mod summary;

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{LoadOptions, Workspace, WorkspaceError, load};

fn write(dir: &Path, files: &[(&str, &str)]) {
    for (path, text) in files {
        let path = dir.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

fn load_folder(dir: &Path, opentofu: bool) -> Result<Workspace, WorkspaceError> {
    let data_dir = ".terraform".into();
    load(dir, &LoadOptions { data_dir, opentofu })
}

pub fn try_load(files: &[(&str, &str)], opentofu: bool) -> Result<Workspace, WorkspaceError> {
    let dir = tempfile::tempdir().unwrap();
    write(dir.path(), files);
    load_folder(dir.path(), opentofu)
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// One of the pinned programs, with nothing of the developer's environment but `PATH`.
fn program(name: &str, dir: &Path) -> Command {
    let tools = repository().join(".tools");
    let path = tools.join("bin").join(name);
    assert!(path.exists(), "{name} is missing: run scripts/test");
    let mut command = Command::new(path);
    command
        .current_dir(dir)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("HOME", dir)
        .env("CHECKPOINT_DISABLE", "1")
        .env("TF_CLI_CONFIG_FILE", tools.join("terraformrc"));
    command
}

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {errors}");
    String::from_utf8(output.stdout).unwrap()
}
