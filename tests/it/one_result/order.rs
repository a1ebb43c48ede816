//! A stage is a promise of order, also when it is automatic and the plan has a delete.

use serde_json::{Value, json};

use crate::rig::Action::{Create, Delete};
use crate::rig::{Finished, Program, Workspace, isolated, with_cloud};

const UP: &str = "up --auto-approve";
const UPGRADE: &str = "up --auto-approve --var release=2 --format json";

/// For the `gate-token` fixture: a cluster's version, and a node pool that is replaced with it.
const NODES: &str = r#"
variable "release" { default = "1" }
resource "aws_eks_node_group" "main" {
  name           = "main"
  cluster_name   = aws_eks_cluster.main.id
  instance_types = ["type-${var.release}"]
}
"#;
const VERSION: &str = r#"resource "aws_eks_cluster" "main" { version = var.release }"#;

const KUBERNETES: &str = r#"
provider "kubernetes" {
  host                   = local.endpoint
  cluster_ca_certificate = local.authority
  token                  = local.token
}
"#;

/// The starts and ends of a run's changes, in order.
fn changes(run: &Finished) -> Vec<String> {
    let mut changes = Vec::new();
    for line in run.stdout.lines() {
        let event: Value = serde_json::from_str(line).unwrap();
        let text = |field: &str| event[field].as_str().unwrap();
        if let Some(edge @ ("started" | "finished")) = text("type").strip_prefix("resource_") {
            changes.push(format!("{} {} {edge}", text("action"), text("address")));
        }
    }
    changes
}

/// What `changes` gives if each of these ends before the next one starts.
fn one_by_one(changes: &[&str]) -> Vec<String> {
    let edges = |change| [format!("{change} started"), format!("{change} finished")];
    changes.iter().flat_map(edges).collect()
}

fn stage_results(workspace: &Workspace) -> Value {
    let report = workspace.read_json("report.json");
    let stages = report["stages"].as_array().unwrap().iter();
    stages
        .map(|stage| json!([stage["name"], stage["result"]]))
        .collect()
}

#[test]
fn a_node_pool_is_replaced_before_an_object_that_does_not_depend_on_it_is_updated() {
    with_cloud("gate-token", |workspace, _| {
        let app = r#"
resource "kubernetes_config_map_v1" "app" {
  metadata { name = "app" }
  data = { release = var.release }
}
"#;
        workspace.write("app.tf", [KUBERNETES, NODES, app].concat());
        workspace.terraform("apply -auto-approve").exits(0);
        assert_eq!(
            changes(&workspace.stagectl(UPGRADE).exits(0)),
            one_by_one(&[
                "delete aws_eks_node_group.main",
                "create aws_eks_node_group.main",
                "update kubernetes_config_map_v1.app",
            ])
        );
        // In one apply, that order would be luck.
        assert_eq!(workspace.count_calls("apply"), 2);
    });
}

const RELEASE: &str = r#"
provider "helm" {
  kubernetes = {
    host                   = local.endpoint
    cluster_ca_certificate = local.authority
    token                  = local.token
  }
}
resource "helm_release" "shop" {
  name   = "shop"
  chart  = "./shop"
  values = [yamlencode({ release = var.release })]
}
"#;

/// This is how the public EKS module replaces a node pool.
const CREATES_FIRST: &str = r#"
resource "aws_eks_node_group" "main" {
  name = "pool-${var.release}"
  lifecycle { create_before_destroy = true }
}
"#;

const DEPLOYMENT: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop, release: "r{{ .Values.release }}"}}
    spec:
      containers: [{name: main, image: "images.test/busybox:1"}]
"#;

#[test]
#[ignore = "slow: real pods"]
fn one_up_upgrades_the_cluster_then_replaces_its_nodes_and_then_upgrades_a_release() {
    with_cloud("gate-token", |workspace, cloud| {
        cloud.run_pods();
        workspace.write("app.tf", [NODES, RELEASE].concat());
        workspace.write("version_override.tf", VERSION);
        workspace.write(
            "shop/Chart.yaml",
            "apiVersion: v2\nname: shop\nversion: 0.1.0\n",
        );
        workspace.write("shop/templates/shop.yaml", DEPLOYMENT);
        workspace.stagectl(UP).exits(0);
        let cluster = cloud.cluster("main");
        let pods = |selector: &str| {
            let list = cluster.kubectl(&format!("get pods --output=name {selector}"));
            list.stdout.lines().count()
        };

        // The node leaves with the old pool, and comes back with the new one.
        let old_pool = cloud.on(Delete, "aws_eks_node_group.main").hold();
        let new_pool = cloud.on(Create, "aws_eks_node_group.main").hold();
        let mut run = workspace.start(UPGRADE);
        old_pool.wait_for(&mut run);
        cluster.kubectl("drain node --timeout=10m");
        old_pool.release();
        new_pool.wait_for(&mut run);
        assert_eq!(pods("--field-selector=status.phase=Running"), 0);
        assert_eq!(pods("--selector=release=r2"), 0);
        cluster.kubectl("uncordon node");
        new_pool.release();

        let run = run.finish().exits(0);
        // Terraform itself deletes a dependent before it updates what that depends on.
        assert_eq!(
            changes(&run),
            one_by_one(&[
                "delete aws_eks_node_group.main",
                "update aws_eks_cluster.main",
                "create aws_eks_node_group.main",
                "update helm_release.shop",
            ])
        );
        assert_eq!(
            pods("--selector=release=r2 --field-selector=status.phase=Running"),
            1
        );
        workspace.write("pool_override.tf", CREATES_FIRST);
        let run = workspace.stagectl(&UPGRADE.replace("=2", "=3")).exits(0);
        assert_eq!(
            changes(&run),
            one_by_one(&[
                "update aws_eks_cluster.main",
                "create aws_eks_node_group.main",
                "delete aws_eks_node_group.main",
                "update helm_release.shop",
            ])
        );
        assert_eq!(
            pods("--selector=release=r3 --field-selector=status.phase=Running"),
            1
        );
        workspace
            .terraform("plan -detailed-exitcode -var release=3")
            .exits(0);
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn ten_chained_manifests_that_exist_are_updated_in_one_apply() {
    with_cloud("gate-token", |workspace, cloud| {
        let mut code = format!("{KUBERNETES}variable \"release\" {{ default = \"1\" }}\n");
        let mut previous = String::new();
        for link in 0..10 {
            // The kind is computed, so any earlier link may have installed its CRD.
            code += &format!(
                r#"
resource "kubernetes_manifest" "link{link}" {{
  manifest = {{
    apiVersion = "v1"
    kind       = tostring("ConfigMap")
    metadata   = {{ name = "link{link}", namespace = "default" }}
    data       = {{ release = var.release }}
  }}
  depends_on = [{previous}]
}}
"#
            );
            previous = format!("kubernetes_manifest.link{link}");
        }
        workspace.terraform("apply -auto-approve").exits(0);
        workspace.write("app.tf", code);
        workspace.terraform("init").exits(0);
        workspace.terraform("apply -auto-approve").exits(0);
        let split = workspace.stagectl("stages --format json").exits(0);
        let split: Value = serde_json::from_str(&split.stdout).unwrap();
        assert_eq!(split["stages"][1]["steps"].as_array().unwrap().len(), 10);

        workspace.stagectl(UPGRADE).exits(0);
        assert_eq!(workspace.costly_calls(), ["plan", "apply"]);
        let last = cloud
            .cluster("main")
            .get("/api/v1/namespaces/default/configmaps/link9");
        assert_eq!(last.unwrap()["data"]["release"], "2");
    });
}

/// Terraform must order these two replacements together, so they share a step.
const TIED: &str = r#"
variable "release" { default = "1" }
resource "terraform_data" "db" {
  triggers_replace = var.release
  provisioner "local-exec" { command = "test ! -e db-fails" }
}
resource "terraform_data" "app" {
  triggers_replace = terraform_data.db.id
  provisioner "local-exec" { command = "test ! -e apps-fails" }
}
"#;

const STAGES: &str = r#"
[[stage]]
name = "db"
targets = ["terraform_data.db"]

[[stage]]
name = "apps"
"#;

#[test]
fn the_summary_names_the_stage_whose_resource_failed_in_a_shared_step() {
    isolated(|| {
        let workspace = Workspace::empty();
        workspace.write("main.tf", TIED);
        workspace.write("stages.toml", STAGES);
        workspace.terraform("apply -auto-approve").exits(0);
        for (release, stage, results) in [
            (
                2,
                "apps",
                json!([["db", "interrupted"], ["apps", "failed"]]),
            ),
            (3, "db", json!([["db", "failed"], ["apps", "interrupted"]])),
        ] {
            workspace.write(&format!("{stage}-fails"), "");
            workspace
                .stagectl(&format!(
                    "{UP} --var release={release} --report report.json"
                ))
                .exits(1)
                .says(&format!("stage {stage} failed"));
            assert_eq!(stage_results(&workspace), results);
        }
    });
}

#[test]
fn down_stops_at_an_index_that_its_block_has_just_gained_or_lost() {
    isolated(|| {
        let code = |count: &str| {
            format!(
                "resource \"terraform_data\" \"a\" {{ {count} }}\nresource \"terraform_data\" \"b\" {{}}"
            )
        };
        for (before, after) in [("", "count = 1"), ("count = 1", "")] {
            let workspace = Workspace::empty();
            workspace.write("main.tf", code(before));
            workspace.terraform("apply -auto-approve").exits(0);
            let state = workspace.read("terraform.tfstate");
            workspace.write("main.tf", code(after));

            workspace
                .stagectl("down --auto-approve --target 'terraform_data.a[0]'")
                .exits(3)
                .says("use --target terraform_data.a");
            assert_eq!(workspace.read("terraform.tfstate"), state);
            workspace
                .stagectl("down --auto-approve --target terraform_data.a")
                .exits(0);
            assert_eq!(workspace.state().addresses(), ["terraform_data.b"]);
        }
    });
}

#[test]
fn a_first_build_gives_the_readers_of_a_made_up_password_a_step_of_their_own() {
    isolated(|| {
        let reader = |name: &str| {
            format!(
                r#"
resource "terraform_data" "{name}" {{
  provisioner "local-exec" {{
    command     = "echo reader >> log"
    environment = {{ PASSWORD = ephemeral.random_password.main.result }}
  }}
}}"#
            )
        };
        let others = r#"
ephemeral "random_password" "main" { length = 20 }
resource "terraform_data" "app" {
  provisioner "local-exec" { command = "echo app >> log" }
}"#;
        let workspace = Workspace::empty();
        workspace.write("main.tf", reader("db") + &reader("secret") + others);
        let hook = "after_up = [[\"sh\", \"-c\", \"echo hook >> log\"]]\ntargets";
        workspace.write("stages.toml", STAGES.replace("targets", hook));
        workspace.stagectl(UP).exits(0);
        assert_eq!(workspace.read("log"), "reader\nreader\nhook\napp\n");
    });
}

#[test]
fn a_block_that_leaves_a_module_waits_for_a_postponed_change_that_the_call_depends_on() {
    isolated(|| {
        let call = "module \"jobs\" {\n source = \"./jobs\"\n count = 1\n depends_on = [terraform_data.db]\n}";
        let mut workspace = Workspace::empty();
        workspace.use_program(Program::Tofu);
        workspace.write("main.tf", [TIED, call].concat());
        workspace.write("jobs/main.tf", "resource \"terraform_data\" \"old\" {}");
        workspace.write("stages.toml", STAGES);
        workspace.terraform("apply -auto-approve").exits(0);
        workspace.write("jobs/main.tf", "resource \"terraform_data\" \"new\" {}");
        workspace.stagectl(UPGRADE).exits(0);
        workspace
            .terraform("plan -detailed-exitcode -var release=2")
            .exits(0);
    });
}
