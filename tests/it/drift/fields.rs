//! Which fields count as drift, and what a repair changes.

use serde_json::{Value, json};

use super::{SETTINGS, WEB, add_provider};
use crate::rig::{Workspace, tool, with_cloud};

const SERVICE: &str = "/api/v1/namespaces/default/services/web";
const REPAIR: &str = "up --repair --auto-approve";

const SHOP: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web, blank: ''}}
    spec:
      containers:
        - name: web
          image: {{ .Values.image }}
          ports: [{name: http, containerPort: 80}]
          resources: {requests: {cpu: 0.5}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80}]
";

/// Installs a chart that holds only these objects.
fn install(workspace: &Workspace, objects: &str) {
    workspace.remove("chart/templates/rest.yaml");
    workspace.write("chart/templates/web.yaml", objects);
    workspace.stagectl("up --auto-approve").exits(0);
}

fn containers(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"]
}

/// The arguments of kubectl for a JSON patch of one field.
fn replace(object: &str, pointer: &str, value: &Value) -> String {
    let patch = json!([{"op": "add", "path": pointer, "value": value}]);
    format!("patch {object} --type=json -p '{patch}'")
}

#[test]
fn a_repair_leaves_the_fields_of_known_controllers_alone() {
    with_cloud("drift", |workspace, cloud| {
        let webhook = "---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: mesh}
webhooks:
  - name: check.mesh.test
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    namespaceSelector: {matchExpressions: [{key: mesh, operator: Exists}]}
    clientConfig: {service: {namespace: default, name: web}}
";
        install(workspace, &format!("{SHOP}{webhook}"));
        let cluster = cloud.cluster("main");
        let mesh = "validatingwebhookconfiguration/mesh";
        let hash = "/spec/selector/rollouts-pod-template-hash";
        let selector = "/webhooks/0/namespaceSelector/matchExpressions/-";
        let not_aks = json!({"key": "control-plane", "operator": "DoesNotExist"});
        for (manager, edit) in [
            (
                "rollouts-controller",
                replace("service/web", hash, &json!("abc")),
            ),
            ("admissionsenforcer", replace(mesh, selector, &not_aks)),
            (
                "pilot-discovery",
                replace(mesh, "/webhooks/0/failurePolicy", &json!("Fail")),
            ),
            (
                "a-script",
                replace(mesh, "/webhooks/0/sideEffects", &json!("NoneOnDryRun")),
            ),
        ] {
            cluster.kubectl(&format!("{edit} --field-manager={manager}"));
        }
        let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/mesh";
        let mut webhooks = cluster.get(path).unwrap()["webhooks"].take();
        let service = cluster.get(SERVICE);

        workspace
            .stagectl("drift")
            .exits(2)
            .says("sideEffects")
            .never_says("failurePolicy")
            .never_says("namespaceSelector")
            .never_says("rollouts-pod-template-hash");
        workspace
            .stagectl(REPAIR)
            .exits(0)
            .says(r#"sideEffects is "NoneOnDryRun", not "None" (by a-script)"#)
            .says("0 created, 1 updated");
        webhooks[0]["sideEffects"] = json!("None");
        assert_eq!(cluster.get(path).unwrap()["webhooks"], webhooks);
        assert_eq!(cluster.get(SERVICE), service);
        workspace.stagectl("drift").exits(0);

        // Whoever edits a selector comes to own all of it, the hash included.
        cluster.kubectl(&replace("service/web", "/spec/selector/app", &json!("old")));
        workspace.stagectl(REPAIR).exits(0);
        let selector = json!({"app": "web", "rollouts-pod-template-hash": "abc"});
        assert_eq!(cluster.get(SERVICE).unwrap()["spec"]["selector"], selector);
    });
}

#[test]
fn a_repair_keeps_what_others_have_added_and_what_has_changed_since_it_was_shown() {
    with_cloud("drift", |workspace, cloud| {
        install(workspace, SHOP);
        let cluster = cloud.cluster("main");
        let list = "/spec/template/spec/containers";
        let sidecar = json!({"name": "proxy", "image": "proxy:1"});
        let inject = replace("deployment/web", &format!("{list}/-"), &sidecar);
        cluster.kubectl(&format!("{inject} --field-manager=injector"));
        let mut expected = containers(&cluster.get(WEB).unwrap()).clone();
        let port = format!("{list}/0/ports/0/containerPort");
        cluster.kubectl(&replace("deployment/web", &port, &json!(81)));
        cluster.kubectl(&replace("service/web", "/spec/ports/0/port", &json!(81)));

        let mut up = workspace.start_on_terminal("up --repair");
        up.wait_for("Type yes to go on");
        cluster.kubectl("set image deployment/web web=web:2");
        cluster.kubectl(&replace("service/web", "/spec/selector/app", &json!("new")));
        cluster.kubectl(&replace("deployment/web", &port, &json!(82)));
        up.type_in("yes\n");
        up.finish()
            .exits(1)
            .says("containers[web].ports[http].containerPort is 81, not 80 (by kubectl-patch)")
            .says("it has changed again since it was shown");
        let web = cluster.get(WEB).unwrap();
        assert_eq!(containers(&web)[0]["ports"][0]["containerPort"], 82);

        let mut up = workspace.start_on_terminal("up --repair");
        up.wait_for("Type yes to go on");
        cluster.kubectl("set env deployment/web --containers=web LATER=1");
        up.type_in("yes\n");
        up.finish().exits(0).never_says("LATER");
        expected[0]["env"] = json!([{"name": "LATER", "value": "1"}]);
        assert_eq!(containers(&cluster.get(WEB).unwrap()), &expected);
        assert_eq!(
            cluster.get(SERVICE).unwrap()["spec"]["ports"][0]["port"],
            80
        );
    });
}

const LENIENT: &str = r##"
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  labels: &shared {twice: first, twice: last}
data:
  twice: overwritten by the merge
  <<: *shared
  on: a
  N: b
  1.10: c
  010: d
  1e-5: e
  0x1F: f
  date: 2001-01-01
  time: 1:30
  commit: 12e4567
  tagged: !!str 1
  binary: !!binary aGk=
  folded: "not
indented"
  quoted: "one"# note
"##;

#[test]
fn a_repair_adds_no_key_to_an_object_that_is_written_in_lenient_yaml() {
    with_cloud("drift", |workspace, cloud| {
        install(workspace, LENIENT);
        let cluster = cloud.cluster("main");
        let installed = cluster.get(SETTINGS).unwrap()["data"].take();
        cluster.kubectl(&replace(
            "configmap/settings",
            "/data/quoted",
            &json!("two"),
        ));
        workspace
            .stagectl(REPAIR)
            .exits(0)
            .says("data.quoted (by kubectl-patch)");
        assert_eq!(cluster.get(SETTINGS).unwrap()["data"], installed);
    });
}

#[test]
#[ignore = "slow: needs a cluster and Helm"]
fn an_object_that_a_repair_creates_is_the_one_that_helm_creates() {
    with_cloud("drift", |workspace, cloud| {
        install(workspace, LENIENT);
        workspace.stagectl("drift").exits(0);
        let cluster = cloud.cluster("main");
        cluster.kubectl("delete configmap/settings");
        workspace.stagectl(REPAIR).exits(0);

        workspace.write("kubeconfig", cluster.kubeconfig());
        workspace.install("helm", &format!("exec {:?} \"$@\"", tool("helm")));
        let helm = "helm install app chart --kubeconfig kubeconfig --namespace kube-public";
        workspace.run(helm).exits(0);
        let from_helm = cluster.get(&SETTINGS.replace("default", "kube-public"));
        let repaired = cluster.get(SETTINGS);
        assert_eq!(repaired.unwrap()["data"], from_helm.unwrap()["data"]);
    });
}

#[test]
#[ignore = "slow: needs a cluster"]
fn what_a_person_adds_is_drift_unless_it_is_bookkeeping_or_ignored() {
    with_cloud("drift", |workspace, cloud| {
        install(workspace, SHOP);
        let cluster = cloud.cluster("main");
        cluster.kubectl("rollout restart deployment/web");
        cluster.kubectl("label deployment/web cost=low --field-manager=operator");
        workspace.stagectl("drift").exits(0);
        let mut before = cluster.get(WEB).unwrap();

        cluster.kubectl("set env deployment/web DEBUG=typed-by-hand");
        workspace
            .stagectl("drift")
            .exits(2)
            .says("containers[web].env[DEBUG] is added (by kubectl-set)")
            .never_says("typed-by-hand");
        workspace
            .stagectl("plan --repair --save-approval approval.json")
            .exits(0);
        cluster.kubectl("label deployment/web team=blue");
        workspace
            .stagectl("up --repair --approval approval.json")
            .exits(4);

        cluster.kubectl("delete service/web");
        let ignore = "[drift]\nignore = ['Service default/web', '* * metadata.labels.team']";
        workspace.write("stages.toml", ignore);
        workspace
            .stagectl(REPAIR)
            .exits(0)
            .says("env[DEBUG] is added (by kubectl-set), and will be removed");
        let after = cluster.get(WEB).unwrap();
        before["metadata"]["labels"]["team"] = json!("blue");
        assert_eq!(after["spec"], before["spec"]);
        assert_eq!(after["metadata"]["labels"], before["metadata"]["labels"]);
        assert_eq!(cluster.get(SERVICE), None);
        workspace.stagectl("drift").exits(0);
    });
}

#[test]
#[ignore = "slow: needs a cluster and another provider"]
fn a_label_with_an_empty_value_can_drift() {
    with_cloud("drift", |workspace, cloud| {
        add_provider(workspace, "kubernetes", "");
        let code = r#"
            resource "kubernetes_config_map_v1" "typed" {
              metadata {
                name   = "typed"
                labels = { blank = "", other = "a" }
              }
            }
        "#;
        workspace.write("typed.tf", code);
        install(workspace, SHOP);
        let cluster = cloud.cluster("main");
        cluster.kubectl("label configmap/typed blank- new=");
        cluster.kubectl("label deployment/web new=");
        let removal = json!({"spec": {"template": {"metadata": {"labels": {"blank": null}}}}});
        cluster.kubectl(&format!("patch deployment/web -p '{removal}'"));
        workspace
            .stagectl("drift")
            .exits(2)
            .says("edited kubernetes_config_map_v1.typed")
            .says("metadata.0.labels.blank")
            .says("metadata.0.labels.new")
            .says("metadata.labels.new is added (by kubectl-label)")
            .says(r#"spec.template.metadata.labels.blank is unset, not """#);
        workspace.stagectl(REPAIR).exits(0);
        workspace.stagectl("drift").exits(0);
    });
}

fn crd(kind: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1", "served": true, "storage": true,
        "schema": {"openAPIV3Schema": schema}});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.shop.test")},
        "spec": {"group": "shop.test", "scope": "Namespaced", "versions": [version],
            "names": {"kind": kind, "plural": plural}}});
    crd.to_string()
}

#[test]
#[ignore = "slow: needs a cluster"]
fn a_deleted_crd_is_drift_and_its_repair_says_that_the_data_is_not_back() {
    with_cloud("drift", |workspace, cloud| {
        workspace.write("chart/crds/cart.yaml", crd("Cart"));
        let cart = "apiVersion: shop.test/v1\nkind: Cart\nmetadata: {name: first}\n";
        install(workspace, cart);
        // An upgrade does not create a CRD, so this one is rightly absent.
        workspace.write("chart/crds/order.yaml", crd("Order"));
        workspace.edit("chart/Chart.yaml", "0.1.0", "0.1.1");
        workspace.stagectl("up --auto-approve").exits(0);
        workspace.stagectl("drift").exits(0);

        let cluster = cloud.cluster("main");
        cluster.kubectl("delete crd/carts.shop.test");
        workspace
            .stagectl("drift")
            .exits(2)
            .says("deleted CustomResourceDefinition carts.shop.test of helm_release.app")
            .says("deleted Cart default/first of helm_release.app");
        workspace
            .stagectl(REPAIR)
            .exits(0)
            .says("exists again, but the data is not back")
            .never_says("orders");
        cluster.kubectl("get cart/first");
    });
}

#[test]
#[ignore = "slow: needs a cluster"]
fn a_crd_that_the_release_skips_is_not_missed() {
    with_cloud("drift", |workspace, _| {
        workspace.write("chart/crds/cart.yaml", crd("Cart"));
        workspace.edit("main.tf", "  wait ", "  skip_crds = true\n  wait ");
        install(workspace, SHOP);
        workspace.stagectl("drift").exits(0);
    });
}

#[test]
#[ignore = "slow: needs a cluster"]
fn a_changed_strategy_is_repaired_and_an_upgrade_still_works() {
    with_cloud("drift", |workspace, cloud| {
        install(workspace, SHOP);
        let cluster = cloud.cluster("main");
        let before = cluster.get(WEB).unwrap();
        let rolling = replace(
            "deployment/web",
            "/spec/strategy/type",
            &json!("RollingUpdate"),
        );
        cluster.kubectl(&format!("{rolling} --field-manager=a-script"));
        cluster.kubectl("set image deployment/web web=web:2");
        workspace
            .stagectl("drift")
            .exits(2)
            .says(r#"spec.strategy.type is "RollingUpdate", not "Recreate""#)
            .says(r#"image is "web:2", not "web:1""#);
        workspace.stagectl(REPAIR).exits(0);
        assert_eq!(cluster.get(WEB).unwrap()["spec"], before["spec"]);

        workspace.edit(
            "main.tf",
            "  wait ",
            "  values = [\"image: web:3\"]\n  wait ",
        );
        workspace.stagectl("up --auto-approve").exits(0);
        assert_eq!(containers(&cluster.get(WEB).unwrap())[0]["image"], "web:3");
        workspace.stagectl("drift").exits(0);
    });
}

#[test]
#[ignore = "slow: needs a cluster"]
fn a_repair_that_the_server_refuses_fails() {
    with_cloud("drift", |workspace, cloud| {
        install(workspace, LENIENT);
        let frozen = json!({"immutable": true, "data": {"quoted": "two"}});
        let cluster = cloud.cluster("main");
        cluster.kubectl(&format!("patch configmap/settings -p '{frozen}'"));
        workspace
            .stagectl(REPAIR)
            .exits(1)
            .says("--repair could not compare everything")
            .says("ConfigMap default/settings of helm_release.app: API: 422");
    });
}

#[test]
#[ignore = "slow: needs a cluster"]
fn a_workload_that_is_switched_off_is_drift_under_an_autoscaler_too() {
    with_cloud("drift", |workspace, cloud| {
        let scaler = "---
{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {
  minReplicas: 2, maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}
";
        install(workspace, &format!("{SHOP}{scaler}"));
        let cluster = cloud.cluster("main");
        cluster.kubectl("scale deployment/web --replicas=0");
        workspace
            .stagectl("drift")
            .exits(2)
            .says("spec.replicas is 0, not 1");
        workspace.stagectl(REPAIR).exits(0);
        assert_eq!(cluster.get(WEB).unwrap()["spec"]["replicas"], 1);
    });
}

#[test]
fn no_secret_is_printed_that_was_typed_by_hand_or_that_the_code_has_dropped() {
    with_cloud("drift", |workspace, cloud| {
        let secret = r#"set_sensitive = [{ name = "image", value = "hidden" }]"#;
        let code = workspace.read("main.tf");
        workspace.edit("main.tf", "  wait ", &format!("{secret}\n  wait "));
        let image = "{{ .Values.image | upper }}\n          args: [serve]";
        install(workspace, &SHOP.replace("{{ .Values.image }}", image));
        let cluster = cloud.cluster("main");
        cluster.kubectl("set image deployment/web web=web:2");
        workspace.write("main.tf", code);
        workspace
            .stagectl("drift")
            .exits(2)
            .says("image (by kubectl-set)")
            .never_says("HIDDEN");

        workspace.edit("main.tf", "  wait ", "  reset_values = true\n  wait ");
        workspace.stagectl("up --auto-approve").exits(0);
        let argument = "/spec/template/spec/containers/0/args/-";
        cluster.kubectl(&replace(
            "deployment/web",
            argument,
            &json!("--token=s3cr3t"),
        ));
        workspace
            .stagectl("drift")
            .exits(2)
            .says("args (by kubectl-patch)")
            .never_says("s3cr3t");
    });
}

#[test]
#[ignore = "slow: needs a cluster"]
fn a_release_that_changes_in_every_plan_is_rid_of_what_consoles_have_added() {
    with_cloud("drift", |workspace, cloud| {
        workspace.edit(
            "main.tf",
            "  wait ",
            "  repository_password = timestamp()\n  wait ",
        );
        workspace.write("stages.toml", "[drift]\nmanual_managers = ['our-*']");
        install(workspace, SHOP);
        let cluster = cloud.cluster("main");
        cluster.kubectl("set env deployment/web A=1 --field-manager=node-fetch");
        cluster.kubectl("set env deployment/web B=1 --field-manager=our-console");
        cluster.kubectl("set env deployment/web C=1 --field-manager=operator");
        workspace
            .stagectl(REPAIR)
            .exits(0)
            .never_says("left to Terraform");
        let left = json!([{"name": "C", "value": "1"}]);
        assert_eq!(containers(&cluster.get(WEB).unwrap())[0]["env"], left);
        workspace.stagectl("drift").exits(0);
    });
}
