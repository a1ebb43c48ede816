//! Without the relay, `down` must still not delete with the state's expired token. The Helm
//! provider would report success, and drop the running release from the state.

use std::fs;

use super::*;
use crate::rig::Action::Delete;

const RELEASE: &str = r#"
terraform {
  required_providers {
    helm = { source = "hashicorp/helm", version = "3.1.2" }
  }
}
provider "helm" {
  kubernetes = {
    host                   = local.endpoint
    cluster_ca_certificate = local.authority
    token                  = local.token
  }
}
resource "helm_release" "app" {
  name  = "app"
  chart = "./chart"
}"#;

const SANDBOX: &str = "unshare --map-current-user --mount";

/// A socket's path has at most 107 bytes. Under a folder of this length Terraform's own sockets
/// still fit, and the relay's do not.
const LONG_PATH: usize = 88;

/// Runs `up` and `down` with something in the relay's way.
fn up_and_down_pass(hinder: impl FnOnce(&mut Workspace), check_calls: impl Fn(&Workspace)) {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.copy_in("tests/fixtures/eks/chart", "chart");
        workspace.write("app.tf", RELEASE);
        workspace.write("stages.toml", "[retry]\nmax_attempts = 1\n");
        hinder(workspace);
        workspace.stagectl(UP).exits(0);
        check_calls(workspace);
        assert!(
            cloud
                .cluster("main")
                .objects()
                .contains(&"release/default/app".into())
        );

        cloud.expire_tokens();
        workspace.stagectl(DOWN).exits(0);
        check_calls(workspace);
        assert_eq!(workspace.state().addresses(), [""; 0]);
        assert_eq!(cloud.resources(), [""; 0]);
        for entry in cloud.ledger().entries(Delete) {
            assert_eq!(entry.objects_left, [""; 0], "{}", entry.resource);
        }
    });
}

fn no_call_is_relayed(workspace: &Workspace) {
    let calls = workspace.calls();
    assert!(calls.iter().all(|call| !call.is_relayed), "{calls:?}");
}

/// A sandbox shows only once Terraform has connected, so one call may have tried the relay.
fn at_most_one_apply_tried_the_relay(workspace: &Workspace) {
    let mut calls = workspace.calls();
    calls.retain(|call| call.subcommand == "apply" && call.is_relayed);
    assert!(calls.len() <= 1, "{calls:?}");
}

#[test]
fn down_uninstalls_the_release_when_tmpdir_is_too_long_for_the_relay() {
    let lengthen_tmpdir = |workspace: &mut Workspace| {
        let stem = workspace.beside("tmp/x").display().to_string();
        let folder = format!("{stem:x<LONG_PATH$}");
        fs::create_dir(&folder).unwrap();
        workspace.set_env("TMPDIR", folder);
    };
    up_and_down_pass(lengthen_tmpdir, no_call_is_relayed);
}

/// The plan is made with the relay, and so with the state's expired token.
#[test]
fn down_uninstalls_the_release_when_only_the_apply_cannot_be_relayed() {
    let sandbox_applies = |workspace: &mut Workspace| {
        let start = format!("case \" $* \" in *' apply '*) box='{SANDBOX}' ;; esac\nexec $box");
        workspace.start_program_with(&start);
    };
    up_and_down_pass(sandbox_applies, at_most_one_apply_tried_the_relay);
}

#[test]
#[ignore = "slow: a variant of another test"]
fn down_uninstalls_the_release_when_a_wrapper_sandboxes_terraform() {
    up_and_down_pass(
        |workspace| workspace.start_program_with(&format!("exec {SANDBOX}")),
        at_most_one_apply_tried_the_relay,
    );
}

#[test]
#[ignore = "slow: a variant of another test"]
fn down_uninstalls_the_release_when_the_relay_is_switched_off() {
    let settings = "[retry]\nmax_attempts = 1\n[terraform]\nrelay = false\n";
    up_and_down_pass(
        |workspace| workspace.write("stages.toml", settings),
        no_call_is_relayed,
    );
}
