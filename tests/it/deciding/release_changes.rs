//! What a release's change does to its objects.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::thread;

use serde_json::Value;

use crate::faults::volume_claims::bind;
use crate::rig::{Cloud, Workspace, with_cloud};

const UP: &str = "up --auto-approve";
const LOST: &str = "PersistentVolumeClaim default/data (1Gi), in the upgrade of helm_release.app";

pub const PROVIDER: &str = r#"
terraform {
  required_providers {
    helm = { source = "hashicorp/helm", version = "3.1.2" }
  }
}
provider "helm" {
  kubernetes = {
    host                   = local.admin.host
    cluster_ca_certificate = base64decode(local.admin.cluster_ca_certificate)
    client_certificate     = base64decode(local.admin.client_certificate)
    client_key             = base64decode(local.admin.client_key)
  }
}
"#;

pub const RELEASE: &str = r#"
resource "helm_release" "app" {
  name   = "app"
  chart  = "./chart"
  values = [file("values.yaml")]
  wait   = false
}
"#;

const LASTING: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  size: {{ .Values.item150 | quote }}
  copy: {{ .Values.login | upper | quote }}
  modern: {{ .Capabilities.APIVersions.Has "apps/v1/Deployment" | quote }}
  minor: {{ .Capabilities.KubeVersion.Minor | quote }}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {login: {{ .Values.login | quote }}, salt: {{ randAlphaNum 20 | quote }}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: same}
"#;

pub const CLAIM: &str = "
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

fn config_map(metadata: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{{metadata}}}\n")
}

fn definition(kind: &str, schema: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    format!(
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n\
         metadata: {{name: {plural}.example.com}}\n\
         spec:\n  group: example.com\n  scope: Namespaced\n  names: {{kind: {kind}, plural: {plural}}}\n  \
         versions: [{{name: v1, served: true, storage: true, deprecated: false, \
         schema: {{openAPIV3Schema: {{type: object, {schema}}}}}}}]\n"
    )
}

fn set_version(workspace: &Workspace, version: &str) {
    let chart = format!("{{apiVersion: v2, name: app, version: {version}}}");
    workspace.write("chart/Chart.yaml", chart);
}

fn write_first_chart(workspace: &Workspace) {
    set_version(workspace, "1.0.0");
    workspace.write("chart/templates/lasting.yaml", LASTING);
    workspace.write("chart/templates/data.yaml", CLAIM);
    workspace.write("chart/templates/old.yaml", config_map("name: old"));
    let kept = config_map("name: kept, annotations: {helm.sh/resource-policy: keep}");
    workspace.write("chart/templates/kept.yaml", kept);
    workspace.write(
        "chart/crds/queue.yaml",
        definition("Queue", "nullable: false"),
    );
    workspace.write(
        "chart/crds/topic.yaml",
        definition("Topic", "description: old"),
    );
    let keys = String::from_iter((0..300).map(|number| format!("item{number}: value{number}\n")));
    workspace.write("values.yaml", format!("{keys}login: hidden-first\n"));
}

fn write_second_chart(workspace: &Workspace) {
    set_version(workspace, "2.0.0");
    for name in ["data", "old", "kept"] {
        workspace.remove(&format!("chart/templates/{name}.yaml"));
    }
    workspace.write("chart/templates/new.yaml", config_map("name: new"));
    let hook = "name: migrate, namespace: kube-public, annotations: {helm.sh/hook: pre-upgrade}";
    workspace.write("chart/templates/hook.yaml", config_map(hook));
    workspace.write(
        "chart/crds/topic.yaml",
        definition("Topic", "description: new"),
    );
    workspace.write(
        "chart/crds/stream.yaml",
        definition("Stream", "nullable: false"),
    );
    workspace.edit("values.yaml", "value150", "larger");
    workspace.edit("values.yaml", "hidden-first", "hidden-second");
}

/// The resource version of each object that the charts can make, by its name.
fn versions(cloud: &Cloud) -> BTreeMap<String, Value> {
    let mut versions = BTreeMap::new();
    for kind in [
        "ConfigMap",
        "Secret",
        "ServiceAccount",
        "PersistentVolumeClaim",
    ] {
        let path = format!("/api/v1/namespaces/default/{}s", kind.to_lowercase());
        for object in cloud.cluster("main").list(&path) {
            let metadata = &object["metadata"];
            if metadata["labels"]["owner"] != "helm" {
                let name = format!("{kind} default/{}", metadata["name"].as_str().unwrap());
                versions.insert(name, metadata["resourceVersion"].clone());
            }
        }
    }
    versions
}

/// Plans and applies the upgrade to the second chart.
fn assert_upgrade_does_what_is_listed(workspace: &Workspace, cloud: &Cloud) {
    let plan = workspace.stagectl("plan --save-approval approval.json --markdown plan.md");
    let plan = plan
        .exits(0)
        .says(r#"~ item150: "value150" -> "larger""#)
        .says(r#"data.size: "value150" -> "larger""#)
        .says("data.login: changed")
        .says("keep ConfigMap default/kept")
        .says("run the hook ConfigMap kube-public/migrate")
        .says("streams.example.com is missing, topics.example.com differs")
        .says(&format!("delete {LOST}"))
        .never_says("queues.example.com")
        .never_says("item149")
        .never_says("data.salt")
        .never_says("data.m")
        .never_says("may differ")
        .output();
    assert!(plan.lines().count() < 60, "{plan}");
    for text in [
        &plan,
        &workspace.read("plan.md"),
        &workspace.read("approval.json"),
    ] {
        assert!(!text.to_lowercase().contains("hidden-"), "{text}");
        assert!(!text.contains("aGlkZGVu"), "{text}");
        assert!(
            text.contains("PersistentVolumeClaim default/data"),
            "{text}"
        );
    }

    let before = versions(cloud);
    let approved = "up --approval approval.json";
    workspace
        .stagectl(approved)
        .exits(4)
        .says(LOST)
        .says("--delete-volumes");
    assert_eq!(versions(cloud), before);

    let up = workspace.stagectl(&format!("{approved} --delete-volumes"));
    up.exits(0)
        .says("delete ConfigMap default/old")
        .never_says("hidden-");
    assert_eq!(
        workspace.count_calls("plan"),
        2,
        "one for the run, and one for the chart"
    );
    let after = versions(cloud);
    let mut done = BTreeSet::new();
    for name in before.keys().chain(after.keys()) {
        match (before.get(name), after.get(name)) {
            (None, _) => done.insert(format!("create {name}")),
            (_, None) => done.insert(format!("delete {name}")),
            (old, new) => old != new && done.insert(format!("update {name}")),
        };
    }
    let is_of_object = |line: &&str| {
        let words = Vec::from_iter(line.split(' '));
        matches!(words[..], ["create" | "update" | "delete", _, name] if name.starts_with("default/"))
    };
    let listed = plan.lines().map(str::trim).filter(is_of_object);
    assert_eq!(BTreeSet::from_iter(listed.map(str::to_owned)), done);
    assert_eq!(done.len(), 5);
}

#[test]
fn an_upgrade_does_what_plan_lists_and_deletes_a_claim_only_with_the_flag() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("app.tf", [PROVIDER, RELEASE].concat());
        write_first_chart(workspace);
        workspace.stagectl(UP).exits(0);
        bind(cloud, "default", "data");

        workspace.stagectl("plan").exits(0).never_says("crds/");
        assert_eq!(workspace.costly_calls(), ["plan"]);

        write_second_chart(workspace);
        assert_upgrade_does_what_is_listed(workspace, cloud);
    });
}

#[test]
fn a_claim_is_guarded_where_only_the_release_s_own_step_knows_its_values() {
    with_cloud("gate-certificate", |workspace, cloud| {
        let switch =
            r#"resource "terraform_data" "values" { input = "{stores: true, pin: hidden-1}" }"#;
        let release = RELEASE.replace(
            r#"file("values.yaml")"#,
            "sensitive(terraform_data.values.output)",
        );
        workspace.write("app.tf", [PROVIDER, switch, &release].concat());
        let stages = |first: &str| {
            let stages =
                format!("[[stage]]\nname = 'base'\ntargets = [{first}]\n[[stage]]\nname = 'apps'");
            workspace.write("stages.toml", stages);
        };
        stages("'azurerm_kubernetes_cluster.main', 'terraform_data.values'");
        set_version(workspace, "1.0.0");
        workspace.write(
            "chart/crds/queue.yaml",
            definition("Queue", "nullable: false"),
        );
        let copy = config_map("name: copy") + "data: {copy: {{ .Values.pin | upper }} }";
        workspace.write("chart/templates/copy.yaml", copy);
        let claim = ["{{ if .Values.stores }}", CLAIM, "{{ end }}"].concat();
        workspace.write("chart/templates/data.yaml", claim);
        workspace.stagectl(UP).exits(0);
        bind(cloud, "default", "data");

        // The survey cannot render this upgrade, but its step finds it harmless.
        workspace.edit("app.tf", "hidden-1", "hidden-2");
        let up = workspace.stagectl(UP).exits(0);
        up.says("data.copy: changed")
            .never_says("HIDDEN")
            .never_says("crds/");

        workspace.edit("app.tf", "stores: true", "stores: false");
        workspace
            .stagectl(UP)
            .exits(4)
            .says("would delete")
            .says(LOST);

        // In one step with its values, the release cannot be rendered at all.
        stages("'azurerm_kubernetes_cluster.main'");
        workspace.edit("app.tf", "hidden-2", "hidden-3");
        let up = workspace.stagectl(UP).exits(4);
        up.says("may delete")
            .says(LOST)
            .says("resource-policy=keep");
        let cluster = cloud.cluster("main");
        cluster.kubectl("annotate pvc data helm.sh/resource-policy=keep");
        workspace.stagectl(UP).exits(0).says("cannot be listed");
        assert!(versions(cloud).contains_key("PersistentVolumeClaim default/data"));
    });
}

#[test]
#[ignore = "slow: a variant with the older provider"]
fn provider_2_lists_an_install_an_upgrade_and_an_uninstall() {
    with_cloud("gate-certificate", |workspace, cloud| {
        let provider = PROVIDER
            .replace("3.1.2", "2.17.0")
            .replace("kubernetes =", "kubernetes");
        workspace.write("provider.tf", provider);
        workspace.stagectl(UP).exits(0);
        workspace.write("app.tf", RELEASE);
        write_first_chart(workspace);
        let plan = workspace.stagectl("plan").exits(0);
        plan.says("create 3 ConfigMap, 2 CustomResourceDefinition, 1 PersistentVolumeClaim")
            .never_says("hidden-");
        workspace.stagectl(UP).exits(0);
        bind(cloud, "default", "data");

        write_second_chart(workspace);
        let whole = workspace.stagectl("plan --full-diff").exits(0);
        whole.says("item149").never_says("hidden-");
        assert_upgrade_does_what_is_listed(workspace, cloud);

        workspace.write("chart/templates/new.yaml", r#"{{ fail "out of order" }}"#);
        workspace.edit("values.yaml", "larger", "largest");
        let plan = workspace.stagectl("plan").exits(0);
        plan.says("its chart cannot be rendered")
            .says("out of order");

        let plan = workspace.stagectl("plan --destroy").exits(0);
        plan.says("delete Secret default/login")
            .never_says("item149");
    });
}

/// Serves the files of a folder on loopback to the user `me`, and returns the URL.
fn serve_charts(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let file = head[0].split(' ').nth(1).unwrap().trim_start_matches('/');
            let is_known = head
                .iter()
                .any(|line| line.ends_with("Basic bWU6bGV0LW1lLWlu"));
            let (status, body) = match fs::read(folder.join(file)) {
                Ok(body) if is_known => ("200 OK", body),
                _ => ("404 Not Found", Vec::new()),
            };
            let length = body.len();
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
            );
            stream
                .write_all(&[head.into_bytes(), body].concat())
                .unwrap();
        }
    });
    url
}

fn upgrade_from_a_repository(workspace: &Workspace, cloud: &Cloud, provider: &str) {
    let url = serve_charts(workspace.path("repository"));
    let publish = |version: &str| {
        let file = format!("app-{version}.tgz");
        let entry = format!("{{apiVersion: v2, name: app, version: {version}, urls: [{file}]}}");
        let index = format!("{{apiVersion: v1, entries: {{app: [{entry}]}}}}");
        workspace.write("repository/index.yaml", index);
        let pack = format!("sh -c 'tar -czf repository/{file} chart'");
        workspace.run(&pack).exits(0);
        let source = format!(
            "\"app\"\nversion = \"{version}\"\nrepository = \"{url}\"\n\
             repository_username = \"me\"\nrepository_password = \"let-me-in\""
        );
        let release = RELEASE.replace(r#""./chart""#, &source);
        workspace.write("app.tf", [provider, &release].concat());
    };
    write_first_chart(workspace);
    publish("1.0.0");
    workspace.stagectl(UP).exits(0);
    bind(cloud, "default", "data");
    write_second_chart(workspace);
    publish("2.0.0");
    assert_upgrade_does_what_is_listed(workspace, cloud);
}

#[test]
#[ignore = "slow: a variant with a chart repository"]
fn provider_3_lists_the_upgrade_of_a_chart_from_a_repository() {
    with_cloud("gate-certificate", |workspace, cloud| {
        upgrade_from_a_repository(workspace, cloud, PROVIDER);
    });
}

#[test]
#[ignore = "slow: a variant with a chart repository and the older provider"]
fn provider_2_lists_the_upgrade_of_a_chart_from_a_repository() {
    with_cloud("gate-certificate", |workspace, cloud| {
        let provider = PROVIDER
            .replace("3.1.2", "2.17.0")
            .replace("kubernetes =", "kubernetes");
        upgrade_from_a_repository(workspace, cloud, &provider);
    });
}
