//! What stops `down` before its first delete.

use super::*;
use crate::rig::with_cloud;

const NETWORK: &str = "modules/network/main.tf";
const VPC: &str = r#"resource "aws_vpc" "this" {"#;
const PREVENTED: &str = "lifecycle { prevent_destroy = true }";

#[test]
fn protection_anywhere_stops_down_before_its_first_delete() {
    with_cloud("eks", |workspace, cloud| {
        let bucket = |name: &str, more: &str| {
            format!("resource \"aws_s3_bucket\" \"{name}\" {{\nname = \"logs\"\n{more}\n}}\n")
        };
        workspace.write("bucket.tf", bucket("logs", ""));
        let mode = "authentication_mode = \"API\"";
        let protected = format!("{mode}\ndeletion_protection = true");
        workspace.edit("modules/eks/main.tf", mode, &protected);
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "main", "web");
        let objects = cloud.cluster("main").objects();
        let is_stopped_by = |reason: &str| {
            workspace.stagectl(DOWN).exits(1).says(reason);
            assert_eq!(cloud.ledger().resources(Delete), [""; 0]);
            assert_eq!(cloud.cluster("main").objects(), objects);
        };

        is_stopped_by("module.eks.aws_eks_cluster.this has deletion_protection");
        workspace.edit("modules/eks/main.tf", &protected, mode);
        workspace.stagectl(UP).exits(0);

        workspace.edit(NETWORK, VPC, &format!("{VPC}\n{PREVENTED}"));
        is_stopped_by("module.network.aws_vpc.this has prevent_destroy");
        workspace.edit(NETWORK, PREVENTED, "");

        let removed = "removed {\nfrom = aws_s3_bucket.logs\nlifecycle { destroy = false }\n}";
        workspace.write("bucket.tf", removed);
        is_stopped_by("aws_s3_bucket.logs is to be kept, by the `removed` block");

        workspace.write("bucket.tf", bucket("logs", ""));
        let stages = workspace.read("stages.toml");
        workspace.install("veto", "exit 1");
        append(workspace, "stages.toml", r#"check_plan = [["veto"]]"#);
        workspace.stagectl(DOWN).exits(4).says("vetoed");
        assert_eq!(cloud.cluster("main").objects(), objects);
        workspace.write("stages.toml", stages);

        let moved = "moved {\nfrom = aws_s3_bucket.logs\nto = aws_s3_bucket.audit\n}";
        workspace.write("bucket.tf", bucket("audit", PREVENTED) + moved);
        is_stopped_by("aws_s3_bucket.audit has prevent_destroy");
    });
}

#[test]
fn the_advice_gets_past_the_protection_of_a_cluster_that_is_already_deleted() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.remove("stages.toml");
        let cluster = r#"variable "name" {}
            resource "google_container_cluster" "main" { name = var.name }"#;
        workspace.write("main.tf", cluster);
        workspace.write("prod.tfvars", "name = \"main\"");
        let run = |command| workspace.stagectl(&format!("{command} --var-file prod.tfvars"));
        run(UP).exits(0);
        cloud.delete("google_container_cluster.main");

        workspace.paste(&run(DOWN).exits(1).says("deletion_protection").advice());
        run(DOWN).exits(0);
        assert_nothing_is_left(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn pending_moves_are_settled_and_what_is_kept_survives() {
    with_cloud("eks", |workspace, cloud| {
        workspace.write(
            "bucket.tf",
            r#"resource "aws_s3_bucket" "logs" { name = "logs" }"#,
        );
        workspace.stagectl(UP).exits(0);
        let removed = "removed {\nfrom = aws_s3_bucket.logs\nlifecycle { destroy = false }\n}";
        workspace.write("bucket.tf", removed);
        workspace
            .stagectl(DOWN)
            .exits(1)
            .says("run `stagectl up` first");
        workspace.stagectl(UP).exits(0);

        // One move with a block, and one that adding `count` implies.
        workspace.edit(
            "main.tf",
            r#""helm_release" "app""#,
            r#""helm_release" "shop""#,
        );
        append(
            workspace,
            "main.tf",
            "moved {\nfrom = helm_release.app\nto = helm_release.shop\n}",
        );
        let gateway = r#"resource "aws_nat_gateway" "this" {"#;
        workspace.edit(NETWORK, gateway, &format!("{gateway}\ncount = 1"));
        cloud.expire_tokens();

        workspace.stagectl(DOWN).exits(0);
        assert_eq!(workspace.state().addresses(), [""; 0]);
        assert_eq!(cloud.resources(), ["aws_s3_bucket.logs"]);
        assert_the_cluster_was_emptied_first(cloud);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_cluster_in_a_renamed_module_is_found_and_drained() {
    goes_down_with_the_cluster_moved("module.platform", |workspace| {
        workspace.edit("main.tf", r#"module "eks""#, r#"module "platform""#);
        workspace.edit("stages.toml", "module.eks", "module.platform");
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_cluster_whose_module_has_gained_a_count_is_found_and_drained() {
    goes_down_with_the_cluster_moved("module.eks[0]", |workspace| {
        workspace.edit(
            "main.tf",
            r#"module "eks" {"#,
            "module \"eks\" {\ncount = 1",
        );
    });
}

fn goes_down_with_the_cluster_moved(to: &str, change: impl FnOnce(&Workspace)) {
    with_cloud("eks", |workspace, cloud| {
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "main", "web");
        change(workspace);
        workspace.edit("main.tf", "module.eks.", &format!("{to}."));
        append(
            workspace,
            "main.tf",
            &format!("moved {{\nfrom = module.eks\nto = {to}\n}}"),
        );

        let plan = workspace.stagectl("plan --destroy --save-approval approval.json");
        plan.exits(0).says("delete Service default/web");
        assert!(workspace.state().holds("module.eks.aws_eks_cluster.this"));

        // The cluster can be reached, so nothing may be forgotten even with the flag.
        let down = workspace.stagectl("down --approval approval.json --forget-unreachable");
        down.exits(0).never_says("without being deleted");
        assert_nothing_is_left(workspace, cloud);
        assert_the_cluster_was_emptied_first(cloud);
    });
}

#[test]
fn prevent_destroy_as_an_expression_stops_down_before_its_first_delete() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.stagectl(UP).exits(0);
        // stagectl evaluates the first expression by itself, and asks Terraform about the others.
        for (expression, code) in [("1 == 1", 1), ("1 + 1 == 2", 1), ("1 + 1 == 3", 0)] {
            let lifecycle = format!("lifecycle {{ prevent_destroy = {expression} }}");
            let vpc = format!("resource \"aws_vpc\" \"main\" {{\n{lifecycle}\n}}");
            workspace.write("main_override.tf", vpc);
            let down = workspace.stagectl(DOWN).exits(code);
            assert_eq!(down.output().contains("prevent_destroy"), code == 1);
            assert_eq!(cloud.ledger().resources(Delete).is_empty(), code == 1);
        }
    });
}
