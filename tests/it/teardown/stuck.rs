//! Teardowns that plain `destroy` cannot finish, and what `down` does or says about them.

use super::order::{custom, define};
use super::*;
use crate::rig::Action::Read;
use crate::rig::with_cloud;
use crate::samples::unready_webhook;

const STAGES: &str = r#"
[retry]
max_attempts = 1

[gate]
timeout = "2s"

[[stage]]
name = "cluster"
targets = ["aws_eks_cluster.main"]

[[stage]]
name = "apps"
"#;
const DOWN_APPS: &str = "down --auto-approve --through apps";

pub const API_SERVICE: &str = "
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.GROUP}
spec:
  group: GROUP
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {namespace: default, name: absent}
";

fn build(workspace: &Workspace, more: &str) {
    workspace.write("apps.tf", format!("{KUBERNETES}\n{more}"));
    workspace.write("stages.toml", STAGES);
    workspace.stagectl(UP).exits(0);
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn a_webhook_that_outlives_its_service_is_deleted_only_with_its_cluster() {
    with_cloud("gate-token", |workspace, cloud| {
        let service = r#"resource "kubernetes_service_v1" "policy" {
              metadata { name = "policy" }
              spec {
                port { port = 443 }
              }
              depends_on = [kubernetes_config_map_v1.settings]
            }"#;
        build(workspace, service);
        let cluster = cloud.cluster("main");
        cluster.apply(&unready_webhook("DELETE", ""));

        workspace
            .stagectl(DOWN_APPS)
            .exits(1)
            .says("ValidatingWebhookConfiguration policy has outlived its Service")
            .says("kubectl delete validatingwebhookconfigurations policy")
            .never_says("state rm")
            .never_says("no ready pod yet");
        assert!(workspace.state().holds(SETTINGS));
        cluster.kubectl("get validatingwebhookconfiguration policy");

        // Once its Service is back, the webhook starts to fail only in the middle of the apply.
        workspace.stagectl(UP).exits(0);
        workspace
            .stagectl("plan --destroy --save-approval approval.json")
            .says("delete ValidatingWebhookConfiguration policy, if it outlives its Service");
        workspace
            .stagectl("down --approval approval.json")
            .exits(0)
            .says("deleted ValidatingWebhookConfiguration policy");
        assert_nothing_is_left(workspace, cloud);
        assert_the_cluster_was_emptied_first(cloud);
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn an_api_service_without_a_backend_is_named_as_what_holds_a_namespace() {
    with_cloud("gate-token", |workspace, cloud| {
        let namespace = r#"resource "kubernetes_namespace_v1" "shop" {
              metadata { name = "shop" }
              timeouts { delete = "2s" }
            }"#;
        build(workspace, namespace);
        let cluster = cloud.cluster("main");
        cluster.apply(&API_SERVICE.replace("GROUP", "metrics.example.com"));
        cluster.kubectl("delete namespace shop --wait=false");
        let failure = "condition=NamespaceDeletionDiscoveryFailure";
        cluster.kubectl(&format!(
            "wait namespace/shop --for={failure} --timeout=10m"
        ));

        workspace
            .stagectl(DOWN)
            .exits(1)
            .says("Namespace shop: DiscoveryFailed")
            .says("APIService v1.metrics.example.com: ServiceNotFound")
            .says("kubectl delete apiservices v1.metrics.example.com")
            .never_says("finalizer");
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn a_manifest_leaves_the_state_once_its_crd_is_proved_gone() {
    with_cloud("gate-token", |workspace, cloud| {
        build(workspace, "");
        define(cloud, &[custom("example.com", "Topic", "topics")]);
        let manifest = r#"resource "kubernetes_manifest" "topic" {
              manifest = {
                apiVersion = "example.com/v1"
                kind       = "Topic"
                metadata   = { name = "orders", namespace = "default" }
              }
            }"#;
        build(workspace, manifest);
        let cluster = cloud.cluster("main");

        // The object is still stored, though no version of it is served.
        let patch = r#"[{"op": "replace", "path": "/spec/versions/0/served", "value": false}]"#;
        cluster.kubectl(&format!(
            "patch crd topics.example.com --type=json '--patch={patch}'"
        ));
        wait_until("it is not served", || {
            cluster.get("/apis/example.com").is_none()
        });
        workspace.stagectl(DOWN).exits(1).never_says("depends_on");
        assert!(workspace.state().holds("kubernetes_manifest.topic"));

        cluster.kubectl("delete crd topics.example.com");
        workspace.stagectl("plan --destroy --save-approval approval.json");
        workspace
            .stagectl("down --approval approval.json")
            .exits(0)
            .says("gone with their CRD")
            .says("2 deleted, 1 forgotten");
        assert_nothing_is_left(workspace, cloud);
        assert_the_cluster_was_emptied_first(cloud);
    });
}

#[test]
#[ignore = "slow: a whole cluster, and the wait before forgetting"]
fn nothing_is_forgotten_until_the_cloud_has_answered() {
    with_cloud("gate-token", |workspace, cloud| {
        let second = KUBERNETES
            .replace("host ", "alias = \"other\"\nhost ")
            .replace("settings", "other")
            .replace("metadata", "provider = kubernetes.other\nmetadata");
        build(workspace, &second);
        let addresses = workspace.state().addresses();
        cloud.cluster("main").kill();
        let flags = "--forget-unreachable=kubernetes --forget-unreachable=kubernetes.other";
        workspace.stagectl(DOWN).exits(1).says(flags);

        let outage = "dial tcp: lookup eks.example.test: no such host";
        // Each run asks twice: with the token's data source, and without it.
        cloud.on(Read, "aws_eks_cluster.main").times(4).fail(outage);
        for command in [DOWN.to_owned(), format!("{DOWN} {flags}")] {
            workspace
                .stagectl(&command)
                .exits(1)
                .says("the cloud does not say whether the cluster exists")
                .says(outage)
                .never_says("--forget-unreachable");
            assert_eq!(workspace.state().addresses(), addresses);
        }

        let down = workspace.stagectl(&format!("{DOWN} {flags} --report report.json"));
        down.exits(0).says("1 deleted, 2 forgotten");
        assert_eq!(workspace.read_json("report.json")["forgotten"], 2);
        assert_nothing_is_left(workspace, cloud);
    });
}
