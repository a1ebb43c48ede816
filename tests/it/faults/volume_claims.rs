//! If deleting a namespace or a release would delete a volume claim, the claim is listed and needs
//! consent.

use super::*;
use crate::rig::with_cloud;

const SHOP: &str = r#"
resource "kubernetes_namespace_v1" "shop" {
  metadata { name = "shop" }
}
"#;

const STAGES: &str = r#"
[[stage]]
name = "cluster"
targets = ["azurerm_kubernetes_cluster.main"]

[[stage]]
name = "apps"
"#;

const RELEASE: &str = r#"
provider "helm" {
  kubernetes = {
    host                   = local.admin.host
    cluster_ca_certificate = base64decode(local.admin.cluster_ca_certificate)
    client_certificate     = base64decode(local.admin.client_certificate)
    client_key             = base64decode(local.admin.client_key)
  }
}
resource "helm_release" "db" {
  name  = "db"
  chart = "${path.root}/chart"
  wait  = false
}
"#;

const STATEFUL_SET: &str = "
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: db, image: db}]}
";

const DEFINITION: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: queues.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Queue, plural: queues}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

/// `metadata` is the inside of a YAML flow mapping.
fn claim(metadata: &str) -> String {
    format!(
        "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {{{metadata}}}\n\
         spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 100Gi}}}}}}\n"
    )
}

/// Does what the volume controller and the protection controller would, which do not run here.
pub fn bind(cloud: &Cloud, namespace: &str, name: &str) {
    let cluster = cloud.cluster("main");
    let patch = format!("patch pvc {name} --namespace={namespace} --type=merge");
    cluster.kubectl(&format!(
        r#"{patch} --subresource=status -p '{{"status":{{"phase":"Bound"}}}}'"#
    ));
    cluster.kubectl(&format!(
        r#"{patch} -p '{{"metadata":{{"finalizers":null}}}}'"#
    ));
}

fn has_claim(cloud: &Cloud, namespace: &str, name: &str) -> bool {
    let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}");
    cloud.cluster("main").get(&path).is_some()
}

#[test]
fn a_job_deletes_a_claim_only_with_a_value_that_was_typed_for_the_current_state() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("app.tf", [PROVIDER, SHOP].concat());
        workspace.write("stages.toml", format!("{STAGES}[ci]\nlocal_state = true"));
        workspace.stagectl(UP).exits(0);
        cloud
            .cluster("main")
            .apply(&claim("name: data, namespace: shop"));
        bind(cloud, "shop", "data");
        workspace.set_env("GITHUB_ACTIONS", "true");

        let down = "down --through apps --auto-approve";
        workspace.set_env("STAGECTL_ALLOW_LOSS", "delete-volumes:default@0-00000000");
        let refusal = stops(workspace, down, 4).says("is ignored").output();
        let (_, rest) = refusal.split_once("once, type ").unwrap();
        workspace.set_env("STAGECTL_ALLOW_LOSS", rest.lines().next().unwrap());
        workspace.stagectl(down).exits(0);
        assert!(!has_claim(cloud, "shop", "data"));
    });
}

#[test]
fn a_claim_in_a_deleted_namespace_is_listed_and_needs_the_flag_if_the_cluster_stays() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("app.tf", [PROVIDER, SHOP].concat());
        workspace.write("stages.toml", STAGES);
        workspace.stagectl(UP).exits(0);
        let cluster = cloud.cluster("main");
        let pod = "ownerReferences: [{apiVersion: v1, kind: Pod, name: job, uid: job}]";
        cluster.apply(&claim("name: data, namespace: shop"));
        cluster.apply(&claim(&format!("name: scratch, namespace: shop, {pod}")));
        bind(cloud, "shop", "data");
        bind(cloud, "shop", "scratch");
        let listed =
            "PersistentVolumeClaim shop/data (100Gi), along with kubernetes_namespace_v1.shop";

        stops(workspace, "down --through apps --auto-approve", 4)
            .says(listed)
            .says("--delete-volumes")
            .never_says("shop/scratch");

        cluster.kubectl("delete pvc scratch --namespace=shop");
        let whole = workspace.stagectl("plan --destroy").exits(0);
        whole
            .says(&format!("delete {listed}"))
            .never_says("may outlive")
            .never_says("needs --delete-volumes");

        // An approval lists the claim, but `--delete-volumes` is still needed.
        let plan =
            workspace.stagectl("plan --destroy --through apps --save-approval approval.json");
        plan.exits(0).says("needs --delete-volumes");
        let approved = "down --through apps --approval approval.json";
        stops(workspace, approved, 4).says("--delete-volumes");

        let with_flag = format!("{approved} --delete-volumes");
        cluster.apply(&claim("name: late, namespace: shop"));
        bind(cloud, "shop", "late");
        stops(workspace, &with_flag, 4).says("shop/late");
        assert!(has_claim(cloud, "shop", "data"));

        cluster.kubectl("delete pvc late --namespace=shop");
        cluster.apply(&claim("name: other, namespace: default"));
        bind(cloud, "default", "other");
        workspace.stagectl(&with_flag).exits(0);
        assert!(!has_claim(cloud, "shop", "data"));
        assert!(has_claim(cloud, "default", "other"));
    });
}

#[test]
fn up_asks_before_it_replaces_a_release_with_claims_and_refuses_when_unattended() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("app.tf", RELEASE);
        workspace.write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: db, version: 1.0.0}",
        );
        workspace.write("chart/templates/set.yaml", STATEFUL_SET);
        workspace.write("chart/templates/definition.yaml", DEFINITION);
        workspace.write("chart/templates/data.yaml", claim("name: data"));
        let kept = claim("name: kept, annotations: {helm.sh/resource-policy: keep}");
        workspace.write("chart/templates/kept.yaml", kept);
        workspace.stagectl(UP).exits(0);
        let set = "ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: db}]";
        cloud
            .cluster("main")
            .apply(&claim(&format!("name: owned, {set}")));
        for name in ["data", "kept", "owned"] {
            bind(cloud, "default", name);
        }
        // This claim goes with the release's CRD, from a namespace where the release has nothing.
        let queue = "ownerReferences: [{apiVersion: example.com/v1, kind: Queue, name: q, uid: q}]";
        let queued = claim(&format!("name: queued, namespace: kube-public, {queue}"));
        cloud.cluster("main").apply(&queued);
        bind(cloud, "kube-public", "queued");

        stops(workspace, &format!("{UP} --replace helm_release.db"), 4)
            .says("PersistentVolumeClaim default/data (100Gi), along with helm_release.db")
            .says("default/owned")
            .says("kube-public/queued (100Gi), along with helm_release.db")
            .never_says("default/kept");
        assert!(has_claim(cloud, "default", "data"));

        let without_release = &RELEASE[..RELEASE.find("resource").unwrap()];
        workspace.write("app.tf", without_release);
        let mut asking = workspace.start_on_terminal("up");
        asking.wait_for("Apply all this?");
        assert!(
            asking
                .output()
                .contains("delete PersistentVolumeClaim default/data")
        );
        asking.type_in("yes\n");
        asking.finish().exits(0);
        assert!(!has_claim(cloud, "default", "data"));
        assert!(has_claim(cloud, "default", "kept"));
    });
}

#[test]
fn a_claim_that_appears_during_the_run_stops_the_delete_of_a_manifest_s_namespace() {
    with_cloud("gate-certificate", |workspace, cloud| {
        let namespace = r#"resource "kubernetes_manifest" "shop" {
              manifest = { apiVersion = "v1", kind = "Namespace", metadata = { name = "shop" } }
            }"#;
        workspace.write("app.tf", [PROVIDER, namespace].concat());
        let hook =
            r#"before_down = [["sh", "-c", "echo paused; until [ -e go ]; do sleep 0.1; done"]]"#;
        workspace.write("stages.toml", format!("{STAGES}{hook}"));
        workspace.stagectl(UP).exits(0);

        let mut down = workspace.start("down --through apps --auto-approve");
        down.wait_for("paused");
        cloud
            .cluster("main")
            .apply(&claim("name: data, namespace: shop"));
        bind(cloud, "shop", "data");
        workspace.write("go", "");
        down.finish()
            .exits(4)
            .says("shop/data (100Gi), along with kubernetes_manifest.shop");
        assert!(has_claim(cloud, "shop", "data"));
    });
}
