//! If a Deployment's first rollout times out, it is stored with an identity of nulls. The
//! Kubernetes provider 3.1.0 then fails every refresh.

use std::fs;

use crate::rig::{Workspace, with_cloud};

const ADDRESS: &str = "kubernetes_deployment_v1.web";

/// No pod ever runs, so only a rollout that is not waited for succeeds.
const CODE: &str = r#"
provider "kubernetes" {
  host                   = local.endpoint
  cluster_ca_certificate = local.authority
  token                  = local.token
}

resource "kubernetes_deployment_v1" "web" {
  wait_for_rollout = true
  timeouts { create = "1s" }
  metadata { name = "web" }
  spec {
    selector { match_labels = { app = "web" } }
    template {
      metadata { labels = { app = "web" } }
      spec {
        container {
          name  = "web"
          image = "web"
        }
      }
    }
  }
}"#;

fn time_out(workspace: &Workspace) {
    workspace.write("app.tf", CODE);
    workspace
        .stagectl("up --auto-approve --no-preflight")
        .exits(1)
        .says("the next `up` replaces");
    let state = workspace.state();
    let identity = state.instance(ADDRESS)["identity"].as_object().unwrap();
    assert!(
        identity.values().all(|value| value.is_null()),
        "{identity:?}"
    );
}

#[test]
fn the_next_up_clears_the_identity_and_replaces_the_deployment_as_plan_has_shown() {
    with_cloud("gate-token", |workspace, _| {
        time_out(workspace);
        workspace.edit(
            "app.tf",
            "wait_for_rollout = true",
            "wait_for_rollout = false",
        );
        let broken = workspace.read("terraform.tfstate");
        let uid =
            || workspace.state().instance(ADDRESS)["attributes"]["metadata"][0]["uid"].clone();
        let old = uid();

        workspace
            .stagectl("plan --save-approval approval.json")
            .exits(0)
            .says(&format!("state: clear the empty identity of {ADDRESS}"));
        assert_eq!(workspace.read("terraform.tfstate"), broken);

        workspace.stagectl("up --approval approval.json").exits(0);
        assert_eq!(
            workspace.state().instance(ADDRESS)["identity"]["name"],
            "web"
        );
        assert_ne!(uid(), old);
        let mut backups = fs::read_dir(workspace.path(".terraform/stagectl/backups")).unwrap();
        let backup = fs::read_to_string(backups.next().unwrap().unwrap().path()).unwrap();
        assert!(backup.contains(old.as_str().unwrap()));
    });
}

#[test]
#[ignore = "slow: variants of the next `up`"]
fn a_retry_a_second_time_out_and_down_all_get_past_the_identity() {
    with_cloud("gate-token", |workspace, cloud| {
        time_out(workspace);
        workspace
            .terraform("plan")
            .exits(1)
            .says("Unexpected Identity Change");

        let retry = "[retry]\nmax_attempts = 2\n[catalog]\ntransient_errors = [\"rollout\"]\n";
        workspace.write("stages.toml", retry);
        let up = workspace.stagectl(&format!("up --auto-approve --replace {ADDRESS}"));
        let up = up.exits(1).never_says("Unexpected Identity Change");
        assert_eq!(up.stderr.matches("cleared the empty identity").count(), 2);
        assert!(workspace.state().holds(ADDRESS));

        workspace.stagectl("plan --destroy").exits(0);
        workspace.stagectl("down --auto-approve").exits(0);
        assert_eq!(cloud.resources(), [""; 0]);
    });
}
