//! Tests of loading and projecting, and what they share.

use std::fs;
use std::path::Path;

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

#[test]
fn the_local_example_loads() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/local");
    let workspace = load_folder(&dir, false).unwrap();
    let release = &workspace.resources[&"helm_release.hello".parse().unwrap()];
    let namespace = "kubernetes_namespace_v1.demo".parse().unwrap();
    assert!(release.parents.contains(&namespace));
    let helm = &workspace.providers[&release.provider];
    assert!(helm.arguments.contains("kubernetes.host"));
    assert!(!helm.address_sources.is_empty());
}
