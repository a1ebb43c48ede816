//! stagectl works when it is installed from a git URL or from its packaged crate.

use std::path::Path;
use std::process::Command;

use crate::rig::{Workspace, isolated, repository};

/// Offline: building these tests has fetched all that the crate needs.
fn cargo(arguments: &[&str]) {
    let status = Command::new(env!("CARGO"))
        .args(arguments)
        .args([
            "--locked",
            "--offline",
            "--target-dir",
            concat!(env!("CARGO_TARGET_TMPDIR"), "/installation"),
        ])
        .current_dir(repository(""))
        .status();
    assert!(status.unwrap().success(), "cargo {arguments:?}");
}

fn install_and_run_the_example(source: &[&str]) {
    let workspace = Workspace::copy_of("examples/local");
    let root = workspace.beside("installed");
    cargo(
        &[
            &["install", "--debug", "--root", root.to_str().unwrap()],
            source,
        ]
        .concat(),
    );
    let stagectl = |command| {
        workspace
            .run(&format!(
                "'{}/bin/stagectl' {command} --auto-approve",
                root.display()
            ))
            .exits(0)
    };
    stagectl("up");
    assert!(workspace.state().holds("helm_release.hello"));
    stagectl("down");
    assert_eq!(workspace.state().addresses(), [""; 0]);
}

#[test]
#[ignore = "slow: builds stagectl again"]
fn it_runs_the_example_from_a_git_url_and_from_the_packaged_crate() {
    isolated(|| {
        let url = format!("file://{}", repository("").display());
        // Offline, cargo uses only a repository that it has cloned before. Asked for a package that
        // is not there, it clones and stops before it needs a registry.
        let cloning = Command::new(env!("CARGO"))
            .args(["install", "--git", &url, "absent"])
            .output();
        assert!(
            String::from_utf8_lossy(&cloning.unwrap().stderr).contains("could not find `absent`")
        );
        install_and_run_the_example(&["--git", &url, "stagectl"]);

        cargo(&["package", "--no-verify", "--allow-dirty"]);
        let name = concat!("stagectl-", env!("CARGO_PKG_VERSION"));
        let archive = Path::new(env!("CARGO_TARGET_TMPDIR"))
            .join(format!("installation/package/{name}.crate"));
        let unpacked = tempfile::tempdir().unwrap();
        assert!(
            Command::new("tar")
                .arg("-xzf")
                .arg(archive)
                .current_dir(&unpacked)
                .status()
                .unwrap()
                .success()
        );
        install_and_run_the_example(&["--path", unpacked.path().join(name).to_str().unwrap()]);
    });
}
