//! Which resources depend on which, compared with the real `graph -type=plan`.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use self::dot::{Ancestry, real_ancestry};
use super::{load_folder, program, repository, stdout};
use crate::project::workspace::{LoadOptions, Workspace, load};

#[path = "../../../../tests/it/rig/dot.rs"]
mod dot;

fn copy(from: &Path, to: &Path, edit: &dyn Fn(String) -> String) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = entry.file_name();
        let to = to.join(entry.file_name());
        let name = name.to_string_lossy();
        if entry.path().is_dir() && !name.starts_with('.') {
            copy(&entry.path(), &to, edit);
        } else if name.contains(".tofu") || name.ends_with(".tf") || name.ends_with(".tf.json") {
            fs::write(to, edit(fs::read_to_string(entry.path()).unwrap())).unwrap();
        }
    }
}

fn copy_of(folder: &str, edit: &dyn Fn(String) -> String) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    copy(&repository().join(folder), dir.path(), edit);
    dir
}

fn our_ancestry(workspace: &Workspace) -> Ancestry {
    let pairs = workspace.resources.keys().flat_map(|resource| {
        let ancestors = workspace.with_ancestors([resource]).into_iter();
        ancestors.map(|ancestor| (resource.to_string(), ancestor.to_string()))
    });
    pairs.collect()
}

#[track_caller]
fn assert_same_graph(name: &str, dir: &Path) {
    stdout(program(name, dir).args(["init", "-no-color"]));
    let dot = stdout(program(name, dir).args(["graph", "-type=plan", "-no-color"]));
    let real = real_ancestry(&dot);
    let ours = our_ancestry(&load_folder(dir, name.starts_with("tofu")).unwrap());
    assert!(real.iter().any(|(resource, ancestor)| resource != ancestor));
    let missing: Vec<_> = real.difference(&ours).collect();
    let extra: Vec<_> = ours.difference(&real).collect();
    assert!(
        missing.is_empty() && extra.is_empty(),
        "{name}: missing {missing:?}, extra {extra:?}"
    );
}

#[track_caller]
fn check(fixture: &str, programs: &[&str]) {
    for name in programs {
        let dir = copy_of(&format!("tests/fixtures/graph/{fixture}"), &|text| text);
        assert_same_graph(name, dir.path());
    }
}

#[test]
fn every_reference_in_a_resource_is_an_edge() {
    check("resources", &["terraform", "terraform-1.9"]);
}

#[test]
fn modules_are_entered_by_input_and_left_by_output() {
    check("modules", &["terraform", "terraform-1.9"]);
}

#[test]
fn providers_are_found_by_alias_map_and_inheritance() {
    check("providers", &["terraform", "tofu"]);
}

#[test]
fn json_and_override_files_are_merged() {
    check("files", &["terraform", "tofu"]);
}

#[test]
fn ephemeral_resources_and_actions_have_terraforms_edges() {
    check("recent", &["terraform"]);
}

#[test]
fn the_features_of_opentofu_have_its_edges() {
    check("opentofu", &["tofu"]);
}

#[test]
fn the_local_example_has_terraforms_edges() {
    assert_same_graph("terraform", copy_of("examples/local", &|text| text).path());
}

#[test]
fn a_byte_order_mark_and_crlf_change_neither_the_graph_nor_the_digest() {
    let fixture = "tests/fixtures/graph/syntax";
    let windows = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let dir = copy_of(fixture, &windows);
    assert_same_graph("terraform", dir.path());
    let digest = |dir: &Path| load_folder(dir, false).unwrap().digest;
    assert_eq!(digest(dir.path()), digest(&repository().join(fixture)));
}

#[test]
fn a_git_module_loads_after_init_and_until_its_source_changes() {
    let remote = copy_of("tests/fixtures/graph/git/remote", &|text| text);
    for arguments in ["init", "add .", "commit -m first", "tag v1"] {
        let mut git = Command::new("git");
        git.current_dir(remote.path())
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .args(["-c", "user.name=test", "-c", "user.email=test@example.com"]);
        stdout(git.args(arguments.split(' ')));
    }
    let path = remote.path().to_str().unwrap();
    let dir = copy_of("tests/fixtures/graph/git", &|text| {
        text.replace("REPOSITORY", path)
    });
    let dir = dir.path();
    assert!(load_folder(dir, false).unwrap_err().needs_init());
    assert_same_graph("terraform", dir);

    let elsewhere = tempfile::tempdir().unwrap();
    let options = LoadOptions {
        data_dir: elsewhere.path().to_owned(),
        opentofu: true,
    };
    let mut init = program("tofu", dir);
    stdout(init.arg("init").env("TF_DATA_DIR", &options.data_dir));
    let digest = load_folder(dir, false).unwrap().digest;
    assert_eq!(load(dir, &options).unwrap().digest, digest);

    let main = fs::read_to_string(dir.join("main.tf")).unwrap();
    fs::write(dir.join("main.tf"), main.replace("ref=v1", "ref=v2")).unwrap();
    assert!(load_folder(dir, false).unwrap_err().needs_init());
}
