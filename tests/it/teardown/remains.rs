//! `down` on workspaces with pending changes or a failed `up`. Each has objects that cannot be
//! planned without a live cluster.

use super::*;
use crate::rig::Action::Create;
use crate::rig::{Program, with_cloud};

const NEED_A_CLUSTER: &str = r#"
resource "kubernetes_manifest" "notes" {
  manifest = {
    apiVersion = "v1"
    kind       = "ConfigMap"
    metadata   = { name = "notes", namespace = "default" }
  }
}

data "kubernetes_namespace_v1" "default" {
  metadata { name = "default" }
}
"#;

fn goes_down_after(program: Program, change: impl FnOnce(&Workspace)) {
    with_cloud("eks", |workspace, cloud| {
        workspace.use_program(program);
        look_the_cluster_up(workspace);
        workspace.write("manifest.tf", NEED_A_CLUSTER);
        workspace.stagectl(UP).exits(0);
        change(workspace);
        cloud.expire_tokens();
        workspace.stagectl(DOWN).exits(0);
        assert_nothing_is_left(workspace, cloud);
        assert_the_cluster_was_emptied_first(cloud);
        workspace.stagectl(DOWN).exits(0);
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn down_finishes_with_a_manifest_and_a_pending_cluster_replacement() {
    goes_down_after(Program::Terraform, |workspace| {
        workspace.edit("modules/network/main.tf", "10.0.0.0/16", "10.1.0.0/16");
    });
}

fn taint_the_cluster(workspace: &Workspace) {
    workspace
        .terraform("taint module.eks.aws_eks_cluster.this")
        .exits(0);
}

#[test]
#[ignore = "slow: a variant of another test"]
fn down_finishes_with_a_manifest_and_a_tainted_cluster() {
    goes_down_after(Program::Terraform, taint_the_cluster);
}

#[test]
#[ignore = "slow: a variant of another test"]
fn opentofu_s_down_finishes_with_a_manifest_and_a_tainted_cluster() {
    goes_down_after(Program::Tofu, taint_the_cluster);
}

#[test]
#[ignore = "slow: a variant of another test"]
fn down_finishes_after_an_up_that_failed_on_a_cloud_resource() {
    with_cloud("eks", |workspace, cloud| {
        workspace.write("manifest.tf", NEED_A_CLUSTER);
        for resource in [
            "aws_subnet.private",
            "aws_eks_cluster.main",
            "aws_eks_addon.storage",
        ] {
            cloud
                .on(Create, resource)
                .times(1)
                .fail_afterwards("it broke");
            workspace.stagectl(UP).exits(1).says("it broke");
            assert!(cloud.resources().contains(&resource.to_owned()));
            // The cluster is drained although the state holds nothing in it.
            if resource == "aws_eks_addon.storage" {
                add_balancer(cloud, "main", "web");
            }
            workspace.stagectl(DOWN).exits(0);
            assert_nothing_is_left(workspace, cloud);
        }
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn down_uninstalls_a_release_whose_first_install_failed() {
    with_cloud("eks", |workspace, cloud| {
        workspace.write("manifest.tf", NEED_A_CLUSTER);
        let invalid = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: Not_Valid}";
        workspace.write("chart/templates/invalid.yaml", invalid);
        workspace.stagectl(UP).exits(1).says("Not_Valid");
        let objects = cloud.cluster("main").objects();
        assert!(objects.contains(&"release/default/app".to_owned()));

        workspace.stagectl(DOWN).exits(0);
        assert_nothing_is_left(workspace, cloud);
        assert_the_cluster_was_emptied_first(cloud);
    });
}
