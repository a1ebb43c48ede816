//! `drift`, `--repair`, and the warning about a local chart.

mod causes;
mod fields;
mod throttling;
mod verdicts;

use serde_json::json;

use crate::rig::{Access, Cloud, Workspace, with_cloud};

const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";
const SETTINGS: &str = "/api/v1/namespaces/default/configmaps/settings";

fn revisions(cloud: &Cloud) -> usize {
    let names = cloud.cluster("main").kubectl("get secrets --output=name");
    names.stdout.matches("sh.helm.release").count()
}

fn add_provider(workspace: &Workspace, name: &str, more: &str) {
    let block = format!(
        "provider \"{name}\" {{\n host = local.access.host\n token = local.access.token\n \
         cluster_ca_certificate = local.access.cluster_ca_certificate\n {more}\n}}\n"
    );
    workspace.write(&format!("{name}.tf"), block);
}

#[test]
fn drift_in_a_release_is_named_and_repaired_without_a_new_revision() {
    with_cloud("drift", |workspace, cloud| {
        workspace.stagectl("up --auto-approve").exits(0);
        let cluster = cloud.cluster("main");
        let state = workspace.read("terraform.tfstate");
        cluster.apply(
            "{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: web}, \
             spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}",
        );
        for command in [
            "scale deployment/web --replicas=5",
            "label deployment/web team=blue --field-manager=operator",
            "set env deployment/web ADDED=1 --field-manager=operator",
            "delete job/passing",
            r#"patch secret/login -p '{"stringData": {"filled-in-later": "x"}}'"#,
            r#"patch clusterrole/gathered -p '{"rules": [{"nonResourceURLs": ["/a"], "verbs": ["get"]}]}'"#,
        ] {
            cluster.kubectl(command);
        }
        let clean = workspace.stagectl("drift").exits(0);
        assert_eq!(clean.stdout, "no drift in 3 resources\n");
        assert_eq!(workspace.costly_calls(), ["plan"]);

        for command in [
            "delete configmap/settings job/kept",
            "set image deployment/web web=web:2",
            "scale statefulset/store --replicas=3",
            r#"patch service/web --type=merge -p '{"spec": {"ports": [{"name": "http", "port": 81}]}}'"#,
            r#"patch secret/login -p '{"stringData": {"password": "second-password"}}'"#,
        ] {
            cluster.kubectl(command);
        }
        cloud.delete("aws_vpc.spare");
        workspace.write("new.tf", r#"resource "aws_vpc" "new" { name = "new" }"#);
        let found = workspace.stagectl("drift --report report.json --markdown drift.md");
        let found = found
            .exits(2)
            .says("deleted aws_vpc.spare")
            .says("not applied yet:\n  create aws_vpc.new\n")
            .says("deleted ConfigMap default/settings of helm_release.app")
            .says(r#"containers[web].image is "web:2", not "web:1" (by kubectl-set)"#)
            .says("spec.replicas is 3, not 1")
            .says("spec.ports[http].port is 81, not 80 (by kubectl-patch)")
            .says("data.password (by kubectl-patch)");
        let report = workspace.read_json("report.json");
        let markdown = workspace.read("drift.md");
        assert_eq!(
            [&report["result"], &report["create"], &report["update"]],
            [&json!("drift"), &json!(3), &json!(4)]
        );
        assert!(markdown.starts_with("### stagectl drift: drift in 7 places\n\n```text\n"));
        let all = format!("{}{report}{markdown}", found.output());
        for secret in ["-password", "Zmlyc3Qt", "c2Vjb25k"] {
            assert!(!all.contains(secret), "{secret}");
        }
        assert_eq!(workspace.read("terraform.tfstate"), state);
        assert_eq!(cluster.get(SETTINGS), None);

        let plan = workspace.stagectl("plan --repair --save-approval approval.json");
        plan.exits(0)
            .says("create ConfigMap default/settings")
            .says("3 to create, 3 to update");
        assert_eq!(cluster.get(SETTINGS), None);
        let up = workspace.stagectl("up --repair --approval approval.json");
        up.exits(0)
            .says("3 created, 3 updated")
            .says("Secret default/login of helm_release.app has drifted, and is not repaired")
            .never_says("differs from the installed");
        let web = cluster.get(WEB).unwrap();
        let container = &web["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["image"], "web:1");
        assert_eq!(container["env"][0]["name"], "ADDED");
        assert_eq!(web["spec"]["replicas"], 5);
        assert_eq!(cluster.get(SETTINGS).unwrap()["data"]["colour"], "blue");
        assert_eq!(revisions(cloud), 1);

        let left = workspace.stagectl("drift --format json").exits(2);
        let left: serde_json::Value = serde_json::from_str(&left.stdout).unwrap();
        let left = left["drifted"].as_array().unwrap().iter();
        let left = Vec::from_iter(left.map(|entry| entry["object"].as_str().unwrap()));
        assert_eq!(left, ["Secret default/login", "Job default/kept"]);
    });
}

#[test]
#[ignore = "slow: needs a cluster"]
fn a_repair_needs_consent_and_leaves_a_changed_release_to_terraform() {
    with_cloud("drift", |workspace, cloud| {
        let secret = r#"set_sensitive = [{ name = "image", value = "hidden:1" }]"#;
        workspace.edit("main.tf", "  wait ", &format!("{secret}\n  wait "));
        workspace.stagectl("up --auto-approve").exits(0);
        let cluster = cloud.cluster("main");
        workspace
            .stagectl("plan --repair --save-approval approval.json")
            .exits(0);
        cluster.kubectl("set image deployment/web web=web:2");
        let refused = workspace.stagectl("up --repair --approval approval.json");
        refused
            .exits(4)
            .says("update Deployment default/web of helm_release.app");

        let mut up = workspace.start_on_terminal("up --repair");
        up.wait_for("Type yes to go on");
        up.type_in("no\n");
        up.finish()
            .exits(4)
            .says("containers[web].image (by kubectl-set)")
            .never_says("hidden:1");
        assert!(cluster.get(WEB).unwrap().to_string().contains("web:2"));

        workspace.edit("chart/templates/rest.yaml", "blue", "green");
        workspace
            .stagectl("plan --detailed-exitcode")
            .exits(0)
            .says("helm_release.app differs from the installed one in templates/rest.yaml,");
        workspace.edit("chart/Chart.yaml", "0.1.0", "0.1.1");
        workspace
            .stagectl("up --repair --auto-approve")
            .exits(0)
            .says("helm_release.app is left to Terraform")
            .says("0 created, 1 updated")
            .never_says("differs from the installed");
        assert_eq!(cluster.get(SETTINGS).unwrap()["data"]["colour"], "green");

        // An upgrade followed by restoring the old state looks like one that another state has made.
        let state = workspace.read("terraform.tfstate");
        workspace.edit("main.tf", "hidden:1", "hidden:2");
        workspace.stagectl("up --auto-approve").exits(0);
        workspace.edit("main.tf", "hidden:2", "hidden:1");
        workspace.write("terraform.tfstate", state);
        workspace
            .stagectl("drift")
            .exits(2)
            .says("values.image")
            .never_says("hidden:");
    });
}

#[test]
#[ignore = "slow: needs a cluster"]
fn what_cannot_be_checked_is_never_called_sound_or_deleted() {
    with_cloud("drift", |workspace, cloud| {
        workspace.stagectl("up --auto-approve").exits(0);
        let cluster = cloud.cluster("main");
        cluster.apply(
            r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: frozen}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [configmaps]}]
  validations: [{expression: "false", reason: Forbidden}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: frozen}
spec: {policyName: frozen, validationActions: [Deny]}
"#,
        );
        // Only an object that differs from its manifest needs a dry run.
        cluster.kubectl("delete configmap/settings");
        cluster.kubectl("create configmap settings");
        // A policy takes a moment to come into force.
        let mut runs = (0..10).map(|_| workspace.stagectl("drift"));
        let refused = runs.find(|run| run.stdout.contains("not checked"));
        refused
            .unwrap()
            .exits(1)
            .says("ConfigMap default/settings of helm_release.app: 403");
        cluster.kubectl("set image deployment/web web=web:2");
        workspace
            .stagectl("up --repair --auto-approve")
            .exits(1)
            .says("repaired Deployment default/web")
            .says("--repair could not compare everything");

        cloud.set_access(Access::Revoked);
        workspace
            .stagectl("drift --report report.json")
            .exits(1)
            .says("helm_release.app: 401")
            .never_says("deleted")
            .never_says("no drift");
        assert_eq!(workspace.read_json("report.json")["result"], "not_checked");
    });
}

#[test]
#[ignore = "slow: needs a cluster and two more providers"]
fn an_edit_by_hand_is_told_from_one_in_the_code() {
    with_cloud("drift", |workspace, cloud| {
        let kubectl = "kubectl = { source = \"alekc/kubectl\" }\n    helm = {";
        workspace.edit("main.tf", "helm = {", kubectl);
        add_provider(workspace, "kubernetes", "");
        add_provider(workspace, "kubectl", "load_config_file = false");
        let code = r#"
            resource "kubernetes_config_map_v1" "typed" {
              metadata { name = "typed" }
              data = { by_hand = "a", in_code = "first" }
            }
            resource "kubectl_manifest" "raw" {
              yaml_body = "{apiVersion: v1, kind: ConfigMap, metadata: {name: raw, namespace: default}, data: {by_hand: a}}"
            }
        "#;
        workspace.write("objects.tf", code);
        workspace.stagectl("up --auto-approve").exits(0);
        let cluster = cloud.cluster("main");
        cluster.kubectl("annotate configmap/typed example.kubernetes.io/seen=1");
        workspace.edit("objects.tf", "first", "second");
        workspace
            .stagectl("drift --ignore-pending")
            .exits(0)
            .says("update kubernetes_config_map_v1.typed");

        cluster.kubectl(r#"patch configmap/typed configmap/raw -p '{"data": {"by_hand": "b"}}'"#);
        cluster.kubectl("delete secrets --selector=owner=helm");
        workspace
            .stagectl("drift")
            .exits(2)
            .says("edited kubernetes_config_map_v1.typed\n    data.by_hand\n")
            .says("edited kubectl_manifest.raw")
            .says("deleted helm_release.app")
            .never_says("in_code");
    });
}

#[test]
fn a_provider_that_leads_elsewhere_is_not_checked_and_the_kubeconfig_stays_as_it_was() {
    with_cloud("drift", |workspace, cloud| {
        let file = r#"
            resource "azurerm_kubernetes_cluster" "other" { name = "other" }
            resource "local_file" "kubeconfig" {
              filename = "kubeconfig"
              content  = azurerm_kubernetes_cluster.other.kube_config_raw
            }
        "#;
        workspace.write("other.tf", file);
        let path = "{ config_path = local_file.kubeconfig.filename }";
        workspace.edit("main.tf", "= local.access", &format!("= {path}"));
        workspace.stagectl("up --auto-approve").exits(0);
        let elsewhere = cloud.cluster("main").kubeconfig();
        workspace.write("kubeconfig", &elsewhere);
        workspace.stagectl("drift").exits(0);
        assert_eq!(workspace.read("kubeconfig"), elsewhere);
        workspace.remove("kubeconfig");
        workspace.stagectl("drift").exits(0);
        assert!(!workspace.path("kubeconfig").exists());

        workspace.write("elsewhere", &elsewhere);
        workspace.edit("main.tf", "local_file.kubeconfig.filename", "\"elsewhere\"");
        workspace
            .stagectl("drift")
            .exits(1)
            .says("the objects of provider helm: ")
            .never_says("deleted");
    });
}

#[test]
fn drift_takes_no_lock() {
    let mut workspace = Workspace::empty();
    let server = crate::rig::StateServer::attach(&mut workspace);
    workspace.write("main.tf", r#"resource "terraform_data" "one" {}"#);
    workspace.stagectl("up --auto-approve").exits(0);
    server.abandon_lock("held");
    let drift = workspace.stagectl("drift --lock-timeout 1s");
    drift.exits(0).says("no drift in 1 resource\n");
    assert_eq!(server.conflicts(), 0);
}
