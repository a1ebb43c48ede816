//! The action installs only an archive whose checksum fits, and the release workflow is valid.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::rig::{Finished, Workspace, repository, tool};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The name of this machine's archive, and of the folder in it.
pub fn release_name() -> String {
    format!(
        "stagectl-{VERSION}-{ARCH}-{}",
        OS.replace("macos", "darwin")
    )
}

/// Runs the action's step as a runner would, with values for some of its `${{ }}`.
pub fn run_action(workspace: &mut Workspace, values: &[(&str, &str)]) -> Finished {
    let text = fs::read_to_string(repository("action.yml")).unwrap();
    let action: Value = serde_saphyr::from_str(&text).unwrap();
    let step = &action["runs"]["steps"][0];
    for (name, expression) in step["env"].as_object().unwrap() {
        let given = values
            .iter()
            .find(|(key, _)| *expression == format!("${{{{ {key} }}}}"));
        workspace.set_env(name, given.map_or("", |(_, value)| value));
    }
    workspace.set_env("GITHUB_ACTION_PATH", repository(""));
    workspace.set_env("GITHUB_PATH", workspace.path("../path"));
    workspace.set_env("RUNNER_TEMP", workspace.beside("tmp"));
    workspace.write("../path", "");
    workspace.write("../step", step["run"].as_str().unwrap());
    workspace.run("bash -e ../step")
}

/// The folder that the action has added to `PATH`, or nothing.
pub fn added_to_path(workspace: &Workspace) -> String {
    workspace.read("../path").trim_end().to_owned()
}

/// Packs a script in place of the stagectl binary, and returns the checksum. The tests in
/// `installation` use the real binary.
fn pack(workspace: &Workspace, archive: &str) -> String {
    workspace.install("release/stagectl", "touch ran; echo packed");
    workspace.write(archive, "");
    let tar = format!("tar -czf '{archive}' -C ../bin release");
    workspace.run(&tar).exits(0);
    let digest = <sha2::Sha256 as sha2::Digest>::digest(fs::read(workspace.path(archive)).unwrap());
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[track_caller]
fn assert_installed(workspace: &Workspace) {
    let installed = Path::new(&added_to_path(workspace)).join("stagectl");
    let output = workspace.command(installed).output().unwrap();
    assert_eq!(output.stdout, b"packed\n");
}

#[test]
fn an_archive_is_installed_only_with_its_own_checksum() {
    let mut workspace = Workspace::empty();
    let archive = ("inputs.archive", "my tools/stagectl.tar.gz");
    let right = pack(&workspace, archive.1);
    let wrong = "0".repeat(64);

    let unchecked = run_action(&mut workspace, &[archive]).exits(1);
    unchecked.says("set the input 'sha256'");
    workspace.write(&format!("{}.sha256", archive.1), &right);
    let refused = run_action(&mut workspace, &[archive, ("inputs.sha256", &wrong)]).exits(1);
    refused.says(&format!("has the SHA-256 {right}, and not {wrong}"));
    assert_eq!(added_to_path(&workspace), "");
    assert!(!workspace.path("ran").exists());

    let given = ("inputs.sha256", &*right.to_uppercase());
    run_action(&mut workspace, &[archive, given]).exits(0);
    assert_installed(&workspace);
}

#[test]
fn without_inputs_the_archive_comes_from_the_action_s_own_releases() {
    let mut workspace = Workspace::empty();
    let server = format!("file://{}", workspace.path("server").display());
    workspace.set_env("GITHUB_SERVER_URL", server);
    let local_copy = run_action(&mut workspace, &[]).exits(1);
    local_copy.says("set the input 'archive'");

    let own = [("github.action_repository", "team/tool")];
    let file = format!("{}.tar.gz", release_name());
    let archive = format!("server/team/tool/releases/download/v{VERSION}/{file}");
    let unreleased = run_action(&mut workspace, &own).exits(1);
    unreleased.says("cannot get").says(&archive);

    let checksum = pack(&workspace, &archive);
    workspace.write(
        &format!("{archive}.sha256"),
        format!("{checksum}  {file}\n"),
    );
    run_action(&mut workspace, &own).exits(0);
    assert_installed(&workspace);

    workspace.write(&archive, "cut short");
    let damaged = run_action(&mut workspace, &own).exits(1);
    damaged.says("has the SHA-256");
}

/// The workflow uses the action, so its inputs are checked too.
#[test]
fn the_release_workflow_passes_actionlint() {
    let output = Command::new(tool("actionlint"))
        .arg(".github/workflows/release.yml")
        .current_dir(repository(""))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{said}{:?}", output.stderr);
}
