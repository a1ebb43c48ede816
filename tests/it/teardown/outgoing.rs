//! `up --allow-cluster-destroy` drains the old cluster, but only when nothing can stop its delete.

use super::*;
use crate::rig::with_cloud;

const REPLACE: &str = "up --allow-cluster-destroy";
const DRAINED: &str = "delete Service default/web";

/// Builds the cluster with a load balancer, and edits the code so that the cluster must be
/// replaced.
fn build(workspace: &Workspace, cloud: &Cloud) {
    workspace.write("apps.tf", KUBERNETES);
    workspace.stagectl(UP).exits(0);
    add_balancer(cloud, "main", "web");
    set(workspace, "");
}

fn set(workspace: &Workspace, arguments: &str) {
    let cluster =
        format!("resource \"aws_eks_cluster\" \"main\" {{\nrole_arn = \"new\"\n{arguments}\n}}");
    workspace.write("main_override.tf", cluster);
}

#[test]
fn the_old_cluster_is_drained_after_the_last_check_and_as_approved() {
    with_cloud("gate-token", |workspace, cloud| {
        build(workspace, cloud);
        cloud.expire_tokens();
        let stages = "[[stage]]\nname = \"all\"\ncheck_plan = [[\"check\"]]";
        workspace.write("stages.toml", stages);
        workspace.install("check", "exit 0");
        workspace
            .stagectl("plan --save-approval approval.json")
            .says(DRAINED);
        let up = format!("{REPLACE} --approval approval.json");

        workspace.install("check", "exit 1");
        workspace.stagectl(&up).exits(4).says("vetoed");
        assert!(has_balancer(cloud, "web"));

        workspace.install("check", "exit 0");
        workspace.stagectl(&up).exits(0).says(DRAINED);
        let deleted = ["balancer.default/web", "aws_eks_cluster.main"];
        assert_eq!(cloud.ledger().resources(Delete), deleted);
        assert_eq!(
            cloud.cluster("main").objects(),
            ["configmap/default/settings"]
        );
    });
}

#[test]
#[ignore = "slow: a cluster that is replaced twice"]
fn up_stops_where_it_may_not_drain_a_cluster_unless_it_has_no_drain() {
    with_cloud("gate-token", |workspace, cloud| {
        build(workspace, cloud);
        let replace = format!("{REPLACE} --replace aws_eks_cluster.main --auto-approve");

        // The approval does not cover an object that appears after it was saved.
        workspace.stagectl("plan --save-approval approval.json");
        add_balancer(cloud, "main", "late");
        let approved = format!("{REPLACE} --approval approval.json");
        workspace.stagectl(&approved).exits(4).says("default/late");

        cloud.cluster("main").kill();
        let up = workspace.stagectl(&replace);
        up.exits(1).says("cannot be drained");
        workspace
            .stagectl(&format!("{replace} --no-drain"))
            .exits(0);

        add_balancer(cloud, "main", "kept");
        set(
            workspace,
            "name = \"next\"\nlifecycle { create_before_destroy = true }",
        );
        let up = workspace.stagectl(&replace);
        up.exits(1)
            .says("create_before_destroy")
            .says("Service default/kept");
        workspace
            .stagectl(&format!("{replace} --no-drain"))
            .exits(0);
        assert!(has_balancer(cloud, "kept"));
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn a_protected_cluster_is_not_drained_for_a_delete_that_will_fail() {
    with_cloud("gate-token", |workspace, cloud| {
        let cluster = r#""aws_eks_cluster" "main" {"#;
        workspace.edit(
            "main.tf",
            cluster,
            &format!("{cluster}\ndeletion_protection = true"),
        );
        build(workspace, cloud);
        let up = workspace.stagectl(&format!("{REPLACE} --auto-approve"));
        up.exits(1)
            .says("cannot be drained")
            .says("deletion protection");
        assert!(has_balancer(cloud, "web"));
    });
}
