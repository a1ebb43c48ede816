//! A chart adopts a volume claim that was there before it, and its first install does not finish.
//! No further attempt may uninstall the release, since that deletes the claim.

use std::time::Duration;

use super::volume_claims::bind;
use super::{UP, stops};
use crate::rig::Action::Create;
use crate::rig::{Cloud, Workspace, with_cloud};

const RELEASE: &str = "helm_release.app";
const COUNTED: &str = "helm_release.app[0]";

/// For the `gate-token` fixture.
pub const HELM: &str = r#"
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
  wait  = false
}"#;

const CLAIM: &str = "
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: app, meta.helm.sh/release-namespace: default}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

const INSTALL_HOOK: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: seeded, namespace: kube-public, annotations: {helm.sh/hook: post-install}}
";

const INVALID_FILE: &str = "chart/templates/invalid.yaml";
const INVALID: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: Not_Valid}";

/// Builds the cluster with the claim in it, and then adds the release to the code.
fn prepare(workspace: &Workspace, cloud: &Cloud, helm: &str) {
    workspace.stagectl(UP).exits(0);
    cloud.cluster("main").apply(CLAIM);
    workspace.copy_in("tests/fixtures/eks/chart", "chart");
    workspace.write("chart/templates/claim.yaml", CLAIM);
    workspace.write("chart/templates/hook.yaml", INSTALL_HOOK);
    workspace.write("helm.tf", helm);
}

/// Whether the claim was never deleted. Nothing here removes a claim's finalizer, so a deleted
/// claim would still be terminating.
fn is_claim_intact(cloud: &Cloud) -> bool {
    let path = "/api/v1/namespaces/default/persistentvolumeclaims/data";
    let claim = cloud.cluster("main").get(path);
    claim.is_some_and(|claim| claim["metadata"]["deletionTimestamp"].is_null())
}

#[track_caller]
fn assert_installed_around_the_claim(workspace: &Workspace, cloud: &Cloud) {
    assert!(is_claim_intact(cloud), "the claim was deleted");
    let hook = "/api/v1/namespaces/kube-public/configmaps/seeded";
    let has_hook_run = cloud.cluster("main").get(hook).is_some();
    assert!(has_hook_run, "the install hook has not run");
    let state = workspace.state();
    let release = if state.holds(COUNTED) {
        COUNTED
    } else {
        RELEASE
    };
    assert!(state.instance(release)["status"].is_null());
    assert_eq!(state.instance(release)["attributes"]["status"], "deployed");
}

/// `HELM`, with more lines in the release's block.
fn helm_with(lines: &str) -> String {
    HELM.replace("wait ", &format!("{lines}\nwait "))
}

#[test]
fn a_token_that_expires_in_a_first_install_costs_no_adopted_claim() {
    with_cloud("gate-token", |workspace, cloud| {
        prepare(workspace, cloud, HELM);
        let fault = cloud.on(Create, "configmaps.default").times(1);
        fault.take(Duration::from_mins(16));

        workspace.stagectl(UP).exits(0);
        assert_installed_around_the_claim(workspace, cloud);
    });
}

#[test]
fn the_run_after_a_failed_install_keeps_the_claim_and_runs_the_install_hooks() {
    with_cloud("gate-token", |workspace, cloud| {
        prepare(workspace, cloud, HELM);
        workspace.write(INVALID_FILE, INVALID);
        workspace.stagectl(UP).exits(1).never_says("helm uninstall");
        let status = workspace.state().instance(RELEASE)["status"].clone();
        assert!(status.is_null(), "plain Terraform would uninstall it");

        // stagectl 0.2.0 left a failed install tainted, like this.
        workspace.terraform("init").exits(0);
        workspace.terraform(&format!("taint {RELEASE}")).exits(0);
        workspace.stagectl(UP).exits(1).says("Not_Valid");
        assert!(is_claim_intact(cloud));

        workspace.remove(INVALID_FILE);
        let plan = workspace.stagectl("plan --save-approval approval.json");
        plan.exits(0).says("will be installed anew");
        workspace.stagectl("up --approval approval.json").exits(0);
        assert_installed_around_the_claim(workspace, cloud);
    });
}

#[test]
fn a_release_that_the_provider_has_tainted_is_uninstalled_only_on_request() {
    with_cloud("gate-token", |workspace, cloud| {
        let helm = HELM.replace("3.1.2", "2.17.0");
        prepare(
            workspace,
            cloud,
            &helm.replace("kubernetes =", "kubernetes"),
        );
        workspace.write(INVALID_FILE, INVALID);
        workspace
            .stagectl(UP)
            .exits(1)
            .never_says("the next `up` replaces");
        assert_eq!(workspace.state().instance(RELEASE)["status"], "tainted");

        // With a new `count`, only the plan shows that this is the same release.
        workspace.remove(INVALID_FILE);
        workspace.edit("helm.tf", "wait ", "count = 1\nwait ");
        workspace.stagectl(UP).exits(0).never_says("to be replaced");
        assert_installed_around_the_claim(workspace, cloud);

        // The release is now installed, so stagectl cannot tell why it is tainted.
        workspace.terraform(&format!("taint {COUNTED}")).exits(0);
        let refused = stops(workspace, UP, 4).says(&format!("untaint '{COUNTED}'"));
        refused.says(&format!("--replace '{COUNTED}'"));
        assert!(is_claim_intact(cloud));

        let replace = format!("{UP} --replace {COUNTED}");
        workspace.stagectl(&replace).exits(0);
        assert!(!is_claim_intact(cloud));
    });
}

#[test]
fn neither_atomic_nor_a_replace_trigger_uninstalls_a_failed_install() {
    with_cloud("gate-token", |workspace, cloud| {
        let trigger = "lifecycle { replace_triggered_by = [terraform_data.revision] }";
        let revision = r#"resource "terraform_data" "revision" { input = 1 }"#;
        workspace.write("revision.tf", revision);
        prepare(workspace, cloud, &helm_with(trigger));
        bind(cloud, "default", "data");
        workspace.write(INVALID_FILE, INVALID);
        workspace.stagectl(UP).exits(1).says("imported");

        workspace.write("helm.tf", helm_with(&format!("atomic = true\n{trigger}")));
        stops(workspace, UP, 4).says("atomic = false");
        assert!(is_claim_intact(cloud));

        workspace.write("helm.tf", helm_with(trigger));
        workspace.remove(INVALID_FILE);
        workspace.edit("revision.tf", "input = 1", "input = 2");
        workspace.stagectl(UP).exits(0).never_says("volume claims");
        assert_installed_around_the_claim(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_failed_install_with_ignore_changes_is_resumed_by_the_next_run() {
    with_cloud("gate-token", |workspace, cloud| {
        let helm = helm_with("lifecycle { ignore_changes = all }");
        prepare(workspace, cloud, &helm);
        workspace.write(INVALID_FILE, INVALID);
        workspace.stagectl(UP).exits(1).says("`ignore_changes`");

        workspace.remove(INVALID_FILE);
        workspace.stagectl(UP).exits(0);
        assert_installed_around_the_claim(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_failed_install_with_secret_values_is_resumed_by_the_next_run() {
    with_cloud("gate-token", |workspace, cloud| {
        let secret = r#"values = [sensitive("password: correct-horse")]"#;
        prepare(workspace, cloud, &helm_with(secret));
        workspace.write(INVALID_FILE, INVALID);
        workspace.stagectl(UP).exits(1).never_says("helm uninstall");
        assert!(!workspace.state().holds(RELEASE));

        workspace.remove(INVALID_FILE);
        workspace.stagectl(UP).exits(0);
        assert_installed_around_the_claim(workspace, cloud);
    });
}
