//! Where the relay must not or cannot serve, Terraform is called plainly.

use std::fs;
use std::path::PathBuf;

use super::{calls, edit_mirrored_provider};
use crate::rig::{Finished, Workspace, isolated, tool, wait_until};

const NOTE: &str = "going on without the relay";

fn with_workspace(test: impl FnOnce(&mut Workspace)) {
    isolated(|| test(&mut Workspace::fixture("relay/decode")));
}

/// Plans the one resource, with exactly these calls.
#[track_caller]
fn plans(workspace: &Workspace, expected: &[&str]) -> Finished {
    let plan = workspace.stagectl("plan --no-diff").exits(0);
    assert_eq!(calls(workspace), expected);
    plan.says("1 to create")
}

fn cache(workspace: &Workspace) -> PathBuf {
    workspace.beside("home/.cache/stagectl/schemas-1")
}

/// The cache's files that hold a schema.
fn schemas(workspace: &Workspace) -> Vec<PathBuf> {
    let files = cache(workspace).read_dir().unwrap().map(Result::unwrap);
    let large = files.filter(|file| file.metadata().unwrap().len() > 100_000);
    large.map(|file| file.path()).collect()
}

/// The script that stands for the installed provider.
fn provider(workspace: &Workspace) -> PathBuf {
    let version = ".terraform/providers/registry.terraform.io/hashicorp/kubernetes/3.1.0";
    let platform = workspace.path(version).read_dir().unwrap().next();
    platform
        .unwrap()
        .unwrap()
        .path()
        .join("terraform-provider-kubernetes_v3.1.0")
}

#[test]
fn a_damaged_cache_is_passed_over_and_then_rebuilt() {
    with_workspace(|workspace| {
        plans(workspace, &["relayed plan"]).never_says(NOTE);
        let [file] = schemas(workspace).try_into().unwrap();
        let mut content = fs::read(&file).unwrap();
        let middle = content.len() / 2;
        content[middle] ^= 1;
        fs::write(&file, &content).unwrap();
        plans(workspace, &["plan"]).says(NOTE).says("damaged");
        plans(workspace, &["relayed plan"]).never_says(NOTE);
        assert_eq!(schemas(workspace), [file]);
    });
}

#[test]
fn a_cache_that_cannot_be_written_is_named_once() {
    with_workspace(|workspace| {
        // Nobody can write to this path. Mere permissions would not stop root.
        let beyond_root = "/proc/sys/stagectl";
        workspace.set_env("STAGECTL_CACHE_DIR", beyond_root);
        let up = workspace.stagectl("up --auto-approve").exits(0);
        assert_eq!(up.says(beyond_root).stderr.matches(NOTE).count(), 1);
        assert_eq!(calls(workspace), ["plan", "apply"]);
    });
}

#[test]
fn two_runs_fill_one_cache_at_once() {
    with_workspace(|workspace| {
        let mut other = Workspace::fixture("relay/decode");
        other.set_env("XDG_CACHE_HOME", workspace.beside("home/.cache"));
        for run in [&*workspace, &other].map(|workspace| workspace.start("plan")) {
            run.finish().exits(0).never_says(NOTE);
        }
        assert_eq!([calls(workspace), calls(&other)], [["relayed plan"]; 2]);
        assert_eq!(schemas(workspace).len(), 1);
    });
}

#[test]
fn an_upgraded_provider_never_gets_the_old_schema() {
    with_workspace(|workspace| {
        workspace.edit("main.tf", "3.1.0", "2.38.0");
        plans(workspace, &["relayed plan"]);

        // Terraform does not check an attached provider against the code's version constraint, so
        // stagectl must.
        workspace.edit("main.tf", "2.38.0", "3.1.0");
        workspace.stagectl("plan").exits(1).says("init -upgrade");
        assert_eq!(calls(workspace), [""; 0]);

        workspace.terraform("init -upgrade").exits(0);
        plans(workspace, &["relayed plan"]).never_says(NOTE);
        assert_eq!(schemas(workspace).len(), 2);
    });
}

#[test]
fn a_provider_that_is_replaced_under_a_call_is_left_to_terraform() {
    with_workspace(|workspace| {
        plans(workspace, &["relayed plan"]);
        let change = format!("[ $how = plain ] || echo >>{:?}", provider(workspace));
        workspace.start_program_with(&format!("{change}\nexec"));
        let plan = workspace
            .stagectl("plan")
            .exits(1)
            .says("its files have changed");
        plan.says("does not match any of the checksums");
        assert_eq!(calls(workspace), ["relayed plan", "plan"]);
    });
}

#[test]
fn a_provider_that_does_not_match_the_lock_file_is_refused_and_never_started() {
    with_workspace(|workspace| {
        // Plan until the provider's checksum is in the cache, beside its schema.
        wait_until("the checksum is kept", || {
            plans(workspace, &["relayed plan"]);
            cache(workspace).read_dir().unwrap().count() == 2
        });
        // The altered file keeps its size and modification time, so only the inode's change time
        // differs.
        let file = provider(workspace);
        let mark = workspace.path("started");
        let before = fs::metadata(&file).unwrap();
        let length = usize::try_from(before.len()).unwrap();
        fs::write(&file, format!("{:length$}", "#!/bin/sh\ntouch started\n")).unwrap();
        let opened = fs::File::open(&file).unwrap();
        opened.set_modified(before.modified().unwrap()).unwrap();

        let words = "does not match any of the checksums recorded in the dependency lock file";
        workspace
            .run("terraform plan -no-color")
            .exits(1)
            .says(words);
        workspace.stagectl("up --auto-approve").exits(1).says(words);
        assert_eq!(calls(workspace), ["plan"]);
        assert!(!mark.exists());
    });
}

#[test]
fn the_relay_is_not_used_when_switched_off_with_overrides_or_for_small_providers() {
    with_workspace(|workspace| {
        workspace.write("stages.toml", "[terraform]\nrelay = false\n");
        plans(workspace, &["plan"]);
        assert!(!cache(workspace).exists());
        workspace.remove("stages.toml");

        let file = workspace.beside("terraformrc");
        let own = provider(workspace);
        let overrides = format!(
            "provider_installation {{\n  dev_overrides {{\n    \"hashicorp/kubernetes\" = {:?}\n  }}",
            own.parent().unwrap()
        );
        let usual = fs::read_to_string(&file).unwrap();
        fs::write(&file, usual.replace("provider_installation {", &overrides)).unwrap();
        plans(workspace, &["plan"]).says("development overrides");
        assert!(!cache(workspace).exists());
    });
}

/// This test uses the real packages, whose checksums Terraform has put into the lock file.
#[test]
fn a_large_package_with_a_small_schema_is_asked_only_once() {
    isolated(|| {
        let mut workspace = Workspace::empty();
        workspace.take_no_shortcuts();
        let code = |name| format!("provider \"{name}\" {{}}\nresource \"random_pet\" \"a\" {{}}\n");
        workspace.write("main.tf", code("null"));
        plans(&workspace, &["plan"]);
        assert!(!cache(&workspace).exists());

        workspace.write("main.tf", code("helm"));
        plans(&workspace, &["plan"]).never_says(NOTE);
        let written = || fs::metadata(cache(&workspace)).unwrap().modified().unwrap();
        let first = written();
        plans(&workspace, &["plan"]);
        assert_eq!(written(), first);
    });
}

#[test]
fn an_unknown_type_gets_terraform_s_own_suggestion() {
    with_workspace(|workspace| {
        workspace.write("typo.tf", "resource \"kubernetes_secrett\" \"a\" {}\n");
        let plan = workspace.stagectl("plan").exits(1);
        plan.says("Did you mean \"kubernetes_secret\"?");
        assert_eq!(calls(workspace), ["relayed plan", "plan"]);
    });
}

#[test]
fn a_nested_terraform_that_needs_another_version_of_the_provider_is_not_served() {
    with_workspace(|workspace| {
        let code = "terraform {\n  required_providers {\n    kubernetes = \"2.38.0\"\n  }\n}\n";
        workspace.write("nested/main.tf", code);
        let nested = format!("{} -chdir=nested", tool("terraform").display());
        let script = format!("{nested} init && {nested} validate");
        workspace.set_env("TF_VAR_script", script);
        let plan = workspace.stagectl("plan").exits(0);
        plan.says("may need another version than 3.1.0");
        assert_eq!(calls(workspace), ["relayed plan", "plan"]);
        assert!(
            workspace
                .read("nested/.terraform.lock.hcl")
                .contains("2.38.0")
        );
    });
}

#[test]
fn a_terraform_with_another_network_is_not_served() {
    with_workspace(|workspace| {
        workspace.start_program_with("exec unshare --map-current-user --net");
        plans(workspace, &["relayed plan", "plan"]).says("Terraform runs in a sandbox");
    });
}

#[test]
fn a_cluster_provider_from_before_go_plugin_1_5_is_relayed() {
    with_workspace(|workspace| {
        edit_mirrored_provider(workspace, "unset PLUGIN_UNIX_SOCKET_DIR");
        plans(workspace, &["relayed plan"]).never_says(NOTE);
    });
}

#[test]
fn a_provider_that_cannot_listen_privately_is_remembered_as_not_to_be_relayed() {
    with_workspace(|workspace| {
        let elsewhere = "unset PLUGIN_UNIX_SOCKET_DIR; TMPDIR=${TMPDIR%/stagectl-*/relay-*}";
        edit_mirrored_provider(workspace, elsewhere);
        plans(workspace, &["plan"]).never_says(NOTE);
        assert_eq!(workspace.beside("tmp").read_dir().unwrap().count(), 0);
        let sizes = cache(workspace).read_dir().unwrap().flatten();
        assert!(
            sizes
                .into_iter()
                .any(|file| file.metadata().unwrap().len() == 32)
        );
    });
}
