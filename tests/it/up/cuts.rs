//! One `up` builds workspaces that one plain apply cannot.

use std::time::Duration;

use super::*;
use crate::rig::Action::{Create, Delete};
use crate::rig::{Access, with_cloud};

#[test]
fn a_crd_and_its_object_come_up_together() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.write("app.tf", [PROVIDER, CRD].concat());
        up(workspace, "");
        assert_eq!(cloud.cluster("main").get(TOPIC).unwrap()["size"], 3);
        assert_settled(workspace);
    });
}

const TEAM: &str = r#"
variable "name" {}
resource "aws_iam_role" "this" { name = var.name }
resource "kubernetes_config_map_v1" "this" {
  metadata { name = var.name }
  data = { role = aws_iam_role.this.arn }
}
"#;

const TEAMS: &str = r#"
variable "teams" { default = ["red", "blue"] }
module "team" {
  source   = "./team"
  for_each = toset(var.teams)
  name     = each.key
}
"#;

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn a_keyed_module_of_cloud_and_in_cluster_resources_is_entered_by_key() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.write("team/main.tf", TEAM);
        workspace.write("app.tf", [PROVIDER, TEAMS].concat());
        let events = up(workspace, "");
        assert_eq!(
            cloud.cluster("main").objects(),
            ["configmap/default/blue", "configmap/default/red"]
        );
        let before_gate = events
            .0
            .iter()
            .take_while(|event| event["type"] != "gate_opened");
        let before_gate = Events(before_gate.cloned().collect());
        let mut built = before_gate.of("resource_finished", "address");
        built.sort_unstable();
        assert_eq!(
            built,
            [
                "aws_eks_cluster.main",
                r#"module.team["blue"].aws_iam_role.this"#,
                r#"module.team["red"].aws_iam_role.this"#
            ]
        );

        workspace.edit("app.tf", "blue", "green");
        upgrade_cluster(workspace, "2");
        up(workspace, "");
        assert!(went_step_by_step(workspace));
        assert_eq!(
            cloud.cluster("main").objects(),
            ["configmap/default/green", "configmap/default/red"]
        );
        let ledger = cloud.ledger();
        let deletes = Vec::from_iter(ledger.entries(Delete));
        assert_eq!(deletes.len(), 1);
        assert_eq!(deletes[0].resource, "aws_iam_role.blue");
        assert!(!deletes[0].objects_left.concat().contains("blue"));
        assert_settled(workspace);
    });
}

/// Each `for_each` is unknown until the one before it is applied.
const UNKNOWN_KEYS: &str = r#"
resource "aws_iam_role" "first" { name = "first" }
resource "aws_iam_role" "second" {
  for_each = toset([aws_iam_role.first.id])
  name     = "second"
}
module "third" {
  source   = "./bucket"
  for_each = toset([for role in aws_iam_role.second : role.id])
}
"#;

#[test]
fn an_unknown_for_each_is_planned_again_once_its_keys_exist() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.remove("stages.toml");
        workspace.write("main.tf", UNKNOWN_KEYS);
        workspace.write(
            "bucket/main.tf",
            r#"resource "aws_s3_bucket" "this" { name = "third" }"#,
        );
        workspace
            .terraform("plan")
            .exits(1)
            .says("Invalid for_each argument");

        up(workspace, "");
        assert_eq!(
            cloud.ledger().resources(Create),
            [
                "aws_iam_role.first",
                "aws_iam_role.second",
                "aws_s3_bucket.third"
            ]
        );
        assert_settled(workspace);

        // On a later day the survey fails in the same way.
        workspace.write(
            "more.tf",
            UNKNOWN_KEYS
                .replace("first", "fourth")
                .replace("second", "fifth")
                .split("module")
                .next()
                .unwrap(),
        );
        up(workspace, "");
        assert_eq!(cloud.resources().len(), 5);
        assert_settled(workspace);
    });
}

const AWS_AUTH: &str = r#"
resource "kubernetes_config_map_v1" "aws_auth" {
  metadata { name = "aws-auth" }
  data = { role = aws_iam_role.cluster.arn }
}
"#;

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn an_object_in_the_cluster_s_own_module_waits_for_the_grant() {
    with_cloud("eks", |workspace, cloud| {
        workspace.write("modules/eks/auth.tf", AWS_AUTH);
        cloud.delay_grants(Duration::from_secs(1));
        let events = up(workspace, "--through cluster");
        assert!(events.of("gate_waited", "reason")[0].starts_with("401"));
        assert_eq!(
            cloud.cluster("main").objects(),
            ["configmap/default/aws-auth"]
        );
    });
}

const SELF_MANAGED: &str = r#"
resource "aws_autoscaling_group" "nodes" {
  name      = "nodes"
  user_data = local.endpoint
}
resource "aws_eks_addon" "coredns" {
  name         = "coredns"
  cluster_name = aws_eks_cluster.main.id
  depends_on   = [aws_autoscaling_group.nodes]
}
resource "kubernetes_config_map_v1" "aws_auth" {
  metadata { name = "aws-auth" }
}
"#;

#[test]
fn self_managed_nodes_get_their_aws_auth_while_an_add_on_waits_for_them() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.write("app.tf", [PROVIDER, SELF_MANAGED].concat());
        let add_on = cloud.on(Create, "aws_eks_addon.coredns").hold();
        let mut run = workspace.start("up --auto-approve");
        add_on.wait_for(&mut run);
        run.wait_until("aws-auth exists", |_| {
            cloud.cluster("main").objects() == ["configmap/default/aws-auth"]
        });
        add_on.release();
        run.finish().exits(0);
        assert_eq!(cloud.attempts(Create, "aws_eks_addon.coredns"), 1);
        assert_eq!(workspace.count_calls("apply"), 2);
    });
}

const NOTHING_INSIDE: &str = r#"
variable "enabled" { default = false }
data "helm_template" "app" {
  name  = "rendered"
  chart = "./chart"
}
output "manifest" { value = data.helm_template.app.manifest }
"#;

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn a_disabled_object_and_an_offline_data_source_cause_no_wait() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.copy_in("tests/fixtures/eks/chart", "chart");
        let disabled = config_map("app", "count = var.enabled ? 1 : 0");
        workspace.write(
            "app.tf",
            [PROVIDER, HELM, NOTHING_INSIDE, &disabled].concat(),
        );
        workspace.write("stages.toml", "[gate]\ntimeout = \"1s\"\n");
        cloud.set_access(Access::Revoked);

        up(workspace, "");
        assert_eq!(cloud.refusals(), []);
        let manifest = workspace.state().output("manifest").to_string();
        assert!(manifest.contains("name: rendered"), "{manifest}");

        workspace
            .stagectl("up --auto-approve --var enabled=true")
            .exits(1)
            .says("stayed closed");
    });
}

const NODES: &str = r#"
resource "aws_eks_node_group" "main" {
  name         = "main"
  cluster_name = aws_eks_cluster.main.id
}
"#;

const SINGLE_STEP: &str = r#"
[[stage]]
name = "cluster"
targets = ["aws_eks_cluster.main"]

[[stage]]
name = "nodes"
single_step = true
"#;

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn single_step_installs_an_object_while_the_nodes_come_up() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.write("app.tf", [PROVIDER, NODES, &config_map("cni", "")].concat());
        workspace.write("stages.toml", SINGLE_STEP);
        let nodes = cloud.on(Create, "aws_eks_node_group.main").hold();
        let mut run = workspace.start("up --auto-approve");
        nodes.wait_for(&mut run);
        run.wait_until("the CNI is installed", |_| {
            cloud.cluster("main").objects() == ["configmap/default/cni"]
        });
        nodes.release();
        run.finish().exits(0).says("opened");
        assert_eq!(workspace.count_calls("apply"), 2);
    });
}
