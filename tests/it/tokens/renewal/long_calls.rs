//! Calls that last three lives of a token, with each provider and each source of tokens.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::*;
use crate::rig::Action::Delete;
use crate::rig::{Program, Refusal, SHORT_LIFE, wait_until};

const CHAIN: [&str; 4] = ["first", "second", "third", "fourth"];
const PERIOD: Duration = Duration::from_millis(500);

fn add_slow_work(workspace: &mut Workspace) {
    workspace.edit("main.tf", "lives: 0", "lives: 3");
    workspace.copy_in("tests/fixtures/renewal/slow", "");
    workspace.set_env("TF_VAR_life_in_seconds", SHORT_LIFE.as_secs().to_string());
}

/// Stands in for slow nodes until the run ends. A pod or a deployment becomes ready, and a deleted
/// pod goes away, after as many lives of a token as its annotation `lives` says.
#[track_caller]
fn finish_on_slow_nodes(cloud: &Cloud, mut run: Running) -> Finished {
    let ready_pod = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let ready_deployment = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1,
        "readyReplicas": 1, "availableReplicas": 1});
    let kinds = [
        ("/api/v1/namespaces/default/pods", ready_pod),
        (
            "/apis/apps/v1/namespaces/default/deployments",
            ready_deployment,
        ),
    ];
    let clusters = [cloud.cluster("east"), cloud.cluster("west")];
    let mut first_seen = BTreeMap::new();
    wait_until("the run ends", || {
        for cluster in &clusters {
            for (list, ready) in &kinds {
                for object in cluster.list(list) {
                    let metadata = &object["metadata"];
                    let is_deleted = metadata["deletionTimestamp"].is_string();
                    let since = first_seen
                        .entry((metadata["uid"].to_string(), is_deleted))
                        .or_insert_with(|| Some(Instant::now()));
                    if since
                        .take_if(|since| since.elapsed() >= delay(metadata))
                        .is_none()
                    {
                        continue;
                    }
                    let path = format!("{list}/{}", metadata["name"].as_str().unwrap());
                    let is_patched = if is_deleted {
                        cluster.patch(&path, &json!({"metadata": {"finalizers": null}}))
                    } else {
                        cluster.patch(&format!("{path}/status"), &json!({"status": ready}))
                    };
                    assert!(is_patched, "{path}");
                }
            }
        }
        sleep(PERIOD);
        run.has_exited()
    });
    run.finish()
}

fn delay(metadata: &Value) -> Duration {
    let lives = metadata["annotations"]["lives"].as_str().unwrap();
    SHORT_LIFE.mul_f64(lives.parse().unwrap())
}

/// Each run of a hook in both clusters, sorted, as in `first post-install`.
fn hook_runs(cloud: &Cloud) -> Vec<String> {
    let mut runs = Vec::new();
    for name in ["east", "west"] {
        for account in cloud
            .cluster(name)
            .list("/api/v1/namespaces/default/serviceaccounts")
        {
            runs.push(
                account["metadata"]["annotations"]["run"]
                    .as_str()
                    .unwrap()
                    .to_owned(),
            );
        }
    }
    runs.sort();
    runs
}

fn each_hook_once() -> Vec<String> {
    let mut runs = vec![
        "upgraded pre-upgrade".into(),
        "upgraded post-upgrade".into(),
    ];
    for release in CHAIN.into_iter().chain(["installed", "upgraded"]) {
        runs.push(format!("{release} pre-install"));
        runs.push(format!("{release} post-install"));
    }
    runs.sort();
    runs
}

fn slow_work_goes_up_and_down(workspace: &mut Workspace, cloud: &Cloud) {
    cloud.set_short_tokens(true);
    workspace.stagectl(UP).exits(0);

    add_slow_work(workspace);
    let up = finish_on_slow_nodes(cloud, workspace.start(UP));
    let up = up
        .exits(0)
        .never_says("cannot be renewed")
        .never_says("unverified");
    assert_eq!(workspace.count_calls("apply"), 1);
    assert_no_retries(workspace);
    assert_eq!(hook_runs(cloud), each_hook_once());
    assert_a_plain_plan_is_empty(workspace, cloud);

    // The tokens in the state have ended long ago.
    let down = finish_on_slow_nodes(cloud, workspace.start(DOWN));
    let down = down.exits(0).never_says("cannot be renewed");
    assert_no_retries(workspace);
    assert_eq!(workspace.state().addresses(), [""; 0]);
    assert_eq!(cloud.resources(), [""; 0]);
    for entry in cloud.ledger().entries(Delete) {
        assert_eq!(entry.objects_left, [""; 0], "{}", entry.resource);
    }
    assert!(!cloud.refusals().contains(&Refusal::TokenOfAnotherCluster));
    assert_eq!(cloud.secrets_in(&(up.output() + &down.output())), [""; 0]);
}

#[test]
#[ignore = "slow: waits for six lives of a token"]
fn slow_releases_rollouts_and_deletes_pass_with_terraform() {
    with_cloud("renewal/providers", slow_work_goes_up_and_down);
}

#[test]
#[ignore = "slow: waits for six lives of a token"]
fn slow_releases_rollouts_and_deletes_pass_with_opentofu() {
    with_cloud("renewal/providers", |workspace, cloud| {
        workspace.use_program(Program::Tofu);
        slow_work_goes_up_and_down(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: waits for six lives of a token"]
fn slow_releases_rollouts_and_deletes_pass_with_version_2_of_the_providers() {
    with_cloud("renewal/providers", |workspace, cloud| {
        workspace.edit("main.tf", "3.1.2", "2.17.0");
        workspace.edit("main.tf", "3.1.0", "2.38.0");
        workspace.edit("main.tf", "kubernetes = {\n", "kubernetes {\n");
        slow_work_goes_up_and_down(workspace, cloud);
    });
}

fn fails_with_a_401(terraform: &Finished, address: &str) -> bool {
    terraform.stderr.split("Error: ").any(|error| {
        let is_401 = error.contains("Unauthorized") || error.contains("credentials");
        is_401 && error.contains(&format!("with {address},"))
    })
}

#[test]
#[ignore = "slow: runs no stagectl"]
fn plain_terraform_fails_on_each_slow_release_rollout_and_delete() {
    with_cloud("renewal/providers", |workspace, cloud| {
        let clusters = "-target=aws_eks_cluster.east -target=aws_eks_cluster.west";
        workspace
            .terraform(&format!("apply -auto-approve {clusters}"))
            .exits(0);
        workspace.terraform("apply -auto-approve").exits(0);

        cloud.set_short_tokens(true);
        add_slow_work(workspace);
        let apply = finish_on_slow_nodes(cloud, workspace.start_terraform("apply -auto-approve"));
        let apply = apply
            .exits(1)
            .says("kubernetes_config_map_v1.pause: Creation complete");
        for address in [
            "helm_release.installed",
            "helm_release.upgraded",
            "kubernetes_deployment_v1.rollout",
            "kubectl_manifest.after",
        ] {
            assert!(fails_with_a_401(&apply, address), "{address}");
        }
        assert!(
            CHAIN
                .iter()
                .any(|link| fails_with_a_401(&apply, &format!("helm_release.{link}")))
        );

        // The provider cannot refresh a deployment whose rollout has failed.
        workspace
            .terraform("state rm kubernetes_deployment_v1.rollout")
            .exits(0);
        let destroy = workspace.start_terraform("destroy -auto-approve");
        let destroy = finish_on_slow_nodes(cloud, destroy).exits(1);
        // The error of a delete names no address.
        let destroy = destroy.says("Failed to purge the release");
        destroy.says("Error: Unauthorized");
        assert!(workspace.state().holds("helm_release.upgraded"));
        assert!(workspace.state().holds("kubernetes_config_map_v1.pause"));
    });
}

/// The plan reads the release and the namespace only after a data source that waits.
const SLOW_PLAN: &str = r#"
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
data "external" "pause" {
  program = ["sh", "-c", "touch held; until [ -e go ]; do sleep 0.5; done; echo {}"]
}
data "kubernetes_namespace_v1" "default" {
  metadata { name = "default" }
  depends_on = [data.external.pause]
}
resource "helm_release" "app" {
  name       = "app"
  chart      = "./chart"
  depends_on = [data.external.pause]
}"#;

/// Under a 401 the Helm provider takes its release for gone, and plans to install it again.
#[test]
#[ignore = "slow: waits until a token has ended"]
fn a_plan_that_outlasts_its_token_still_finds_the_release() {
    with_cloud("renewal/held", |workspace, cloud| {
        workspace.copy_in("tests/fixtures/eks/chart", "chart");
        workspace.write("slow.tf", SLOW_PLAN);
        workspace.write("go", "");
        workspace.stagectl(UP).exits(0);
        workspace.remove("go");
        workspace.remove("held");

        cloud.set_short_tokens(true);
        let plan = start_held(workspace, "plan --detailed-exitcode");
        cloud.outlast_short_tokens();
        workspace.write("go", "");
        plan.finish().exits(0);
        assert_eq!(
            workspace.count_calls("plan"),
            1 + workspace.count_refreshes()
        );
    });
}
