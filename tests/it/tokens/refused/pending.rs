//! A token ends without notice in the middle of an upgrade, as a revoked one does.

use std::io::{Read, Write};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::UP;
use crate::rig::Action::{self, Create};
use crate::rig::{Cloud, Workspace, with_cloud};

const HELM: &str = r#"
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
  name   = "app"
  chart  = "./chart"
  values = ["round: first"]
  wait   = false
}"#;

/// Each upgrade creates a ConfigMap, and so meets the faults that are set for those.
const ROUND: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Values.round }}";

const CLAIM: &str = "
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

const UPGRADE_HOOK: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: migrated, namespace: kube-public, annotations: {helm.sh/hook: post-upgrade}}
";

const LONGER_THAN_A_TOKEN: Duration = Duration::from_mins(16);

fn get(cloud: &Cloud, object: &str) -> Option<Value> {
    let path = format!("/api/v1/namespaces/default/{object}");
    cloud.cluster("main").get(&path)
}

fn record(cloud: &Cloud, revision: u32) -> Option<Value> {
    get(
        cloud,
        &format!("secrets/sh.helm.release.v1.app.v{revision}"),
    )
}

fn unpack(record: &Value) -> Value {
    let data = BASE64_STANDARD.decode(record["data"]["release"].as_str().unwrap());
    let packed = BASE64_STANDARD.decode(data.unwrap()).unwrap();
    let mut json = String::new();
    GzDecoder::new(&packed[..])
        .read_to_string(&mut json)
        .unwrap();
    serde_json::from_str(&json).unwrap()
}

/// The status of each revision, on which its label and its content must agree.
fn history(cloud: &Cloud) -> Vec<String> {
    let mut statuses = Vec::new();
    for record in (1..).map_while(|revision| record(cloud, revision)) {
        let status = &record["metadata"]["labels"]["status"];
        assert_eq!(unpack(&record)["info"]["status"], *status);
        statuses.push(status.as_str().unwrap().to_owned());
    }
    statuses
}

/// Installs the release, and changes its values for the next run. Returns the volume claim.
fn install(workspace: &Workspace, cloud: &Cloud, helm: &str) -> Value {
    workspace.copy_in("tests/fixtures/eks/chart", "chart");
    workspace.write("chart/templates/round.yaml", ROUND);
    workspace.write("chart/templates/claim.yaml", CLAIM);
    workspace.write("chart/templates/hook.yaml", UPGRADE_HOOK);
    workspace.write("helm.tf", helm);
    workspace.stagectl(UP).exits(0);
    workspace.edit("helm.tf", "first", "second");
    get(cloud, "persistentvolumeclaims/data").unwrap()
}

#[track_caller]
fn assert_upgraded(workspace: &Workspace, cloud: &Cloud, claim: &Value) {
    assert!(get(cloud, "configmaps/second").is_some());
    assert_eq!(
        get(cloud, "persistentvolumeclaims/data").as_ref(),
        Some(claim)
    );
    let report = workspace.read("report.json");
    assert_eq!(report.matches("fail_helm_record").count(), 1, "{report}");
}

/// Helm's error is a 403, which by itself would end the run.
fn upgrade_with_a_token_that_ends(workspace: &Workspace, cloud: &Cloud, claim: &Value) {
    let fault = || cloud.on(Create, "configmaps.default").times(1);
    fault().take(LONGER_THAN_A_TOKEN);
    fault().fail("not now");

    let up = workspace.stagectl(UP).exits(0);
    up.says("revision 2 of helm_release.app pending-upgrade");
    assert_eq!(history(cloud), ["superseded", "failed", "deployed"]);
    assert_upgraded(workspace, cloud, claim);
}

/// Makes the record with which another's Helm begins an upgrade, and returns it.
fn begin_upgrade_elsewhere(cloud: &Cloud, revision: u32) -> Value {
    let mut release = unpack(&record(cloud, revision - 1).unwrap());
    release["version"] = revision.into();
    release["info"]["status"] = "pending-upgrade".into();
    release["info"]["last_deployed"] = jiff::Timestamp::now().to_string().into();
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(release.to_string().as_bytes()).unwrap();
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "helm.sh/release.v1",
        "metadata": {
            "name": format!("sh.helm.release.v1.app.v{revision}"),
            "labels": {"owner": "helm", "name": "app", "status": "pending-upgrade",
                "version": revision.to_string()},
        },
        "stringData": {"release": BASE64_STANDARD.encode(encoder.finish().unwrap())},
    });
    cloud.cluster("main").apply(&secret.to_string());
    record(cloud, revision).unwrap()
}

#[test]
fn a_pending_upgrade_is_settled_if_this_apply_made_it_and_left_alone_if_another_did() {
    with_cloud("gate-token", |workspace, cloud| {
        let claim = install(workspace, cloud, HELM);
        upgrade_with_a_token_that_ends(workspace, cloud, &claim);

        // Someone begins an upgrade during an apply that fails before it has made its own record.
        workspace.edit("helm.tf", "second", "third");
        let fault = || cloud.on(Create, "secrets.default").times(1);
        let hold = fault().hold();
        fault().take(LONGER_THAN_A_TOKEN);
        fault().fail("not now");
        let mut up = workspace.start(UP);
        hold.wait_for(&mut up);
        let theirs = begin_upgrade_elsewhere(cloud, 4);
        hold.release();

        let up = up.finish().exits(1).says("with a 401");
        up.says("someone else may have made it")
            .says("release default/app is pending-upgrade")
            .says("helm rollback app");
        assert_eq!(record(cloud, 4), Some(theirs));
        assert_eq!(record(cloud, 5), None);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_pending_upgrade_of_helm_provider_2_is_settled() {
    with_cloud("gate-token", |workspace, cloud| {
        let helm = HELM.replace("3.1.2", "2.17.0");
        let claim = install(
            workspace,
            cloud,
            &helm.replace("kubernetes =", "kubernetes"),
        );
        upgrade_with_a_token_that_ends(workspace, cloud, &claim);
        workspace.terraform("plan -detailed-exitcode").exits(0);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_pending_rollback_is_settled_under_an_approval() {
    with_cloud("gate-token", |workspace, cloud| {
        install(workspace, cloud, HELM);
        workspace.edit("helm.tf", "wait ", "atomic = true\nwait ");
        // Nothing binds a claim here, and `atomic` waits for that.
        let bound = r#"--subresource=status --patch '{"status":{"phase":"Bound"}}'"#;
        cloud
            .cluster("main")
            .kubectl(&format!("patch pvc data {bound}"));
        let claim = get(cloud, "persistentvolumeclaims/data").unwrap();
        workspace
            .stagectl("plan --save-approval approval.json")
            .exits(0);

        // The hook fails the upgrade, and the token ends while the rollback restores a ConfigMap.
        let fault = || cloud.on(Create, "configmaps.kube-public").times(1);
        let hold = fault().hold();
        fault().fail("not now");
        let mut up = workspace.start("up --approval approval.json --report report.json");
        hold.wait_for(&mut up);
        cloud
            .on(Create, "configmaps.default")
            .times(1)
            .take(LONGER_THAN_A_TOKEN);
        hold.release();

        up.finish()
            .exits(0)
            .says("revision 3 of helm_release.app pending-rollback");
        assert_eq!(
            history(cloud),
            ["superseded", "failed", "failed", "deployed"]
        );
        assert_upgraded(workspace, cloud, &claim);
        workspace.terraform("plan -detailed-exitcode").exits(0);
    });
}

#[test]
#[ignore = "slow: waits until a token has ended"]
fn a_real_failure_after_a_renewal_is_not_taken_for_a_401() {
    with_cloud("gate-token", |workspace, cloud| {
        install(workspace, cloud, HELM);
        workspace.edit("helm.tf", "second", "Not_A_Name");
        workspace.edit(
            "helm.tf",
            "wait ",
            "depends_on = [terraform_data.slow]\nwait ",
        );
        let slow = r#"resource "terraform_data" "slow" {
              depends_on = [kubernetes_config_map_v1.early]
              provisioner "local-exec" {
                command = "touch held; until [ -e go ]; do sleep 0.5; done"
              }
            }
            provider "kubernetes" {
              host                   = local.endpoint
              cluster_ca_certificate = local.authority
              token                  = local.token
            }
            resource "kubernetes_config_map_v1" "early" {
              metadata { name = "early" }
            }"#;
        workspace.write("slow.tf", slow);
        cloud.set_short_tokens(true);

        let mut up = workspace.start(UP);
        up.wait_until("Terraform waits", |_| workspace.path("held").exists());
        let applies = workspace.count_calls("apply");
        cloud.outlast_short_tokens();
        workspace.write("go", "");
        up.finish().exits(1).never_says("with a 401");
        assert_eq!(workspace.count_calls("apply"), applies);
        assert_eq!(history(cloud), ["deployed", "failed"]);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_gate_that_stays_closed_hides_neither_the_record_nor_an_action_that_never_ran() {
    with_cloud("gate-token", |workspace, cloud| {
        install(workspace, cloud, HELM);
        workspace.write("stages.toml", "[gate]\ntimeout = \"5s\"\n");
        let action = r#"action "local_command" "announce" {
              config { command = "true" }
            }
            resource "terraform_data" "after" {
              input = helm_release.app.values
              lifecycle {
                action_trigger {
                  events  = [after_create]
                  actions = [action.local_command.announce]
                }
              }
            }"#;
        workspace.write("action.tf", action);
        let fault = || cloud.on(Create, "configmaps.default").times(1);
        let hold = fault().hold();
        fault().take(LONGER_THAN_A_TOKEN);
        fault().fail("not now");
        let mut up = workspace.start(UP);
        hold.wait_for(&mut up);
        cloud
            .on(Action::Read, "data.aws_eks_cluster_auth")
            .fail("the login has ended");
        hold.release();

        let up = up.finish().exits(1).says("not now");
        up.says("may have been left pending")
            .says("apply -invoke=action.local_command.announce");
        assert_eq!(history(cloud), ["deployed", "pending-upgrade"]);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_pending_install_that_may_be_another_s_is_named_and_not_imported() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.copy_in("tests/fixtures/eks/chart", "chart");
        workspace.write("chart/templates/round.yaml", ROUND);
        workspace.write("helm.tf", HELM);
        let fault = || cloud.on(Create, "configmaps.default").times(1);
        let hold = fault().hold();
        fault().take(LONGER_THAN_A_TOKEN);
        fault().fail("not now");
        let mut up = workspace.start(UP);
        hold.wait_for(&mut up);
        let label = "label secret sh.helm.release.v1.app.v1 seen=yes";
        cloud.cluster("main").kubectl(label);
        hold.release();

        let up = up.finish().exits(1);
        up.says("helm_release.app is not imported")
            .says("to have it installed anew");
        assert_eq!(history(cloud), ["pending-install"]);
    });
}
