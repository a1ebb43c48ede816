//! Clusters that refuse the credentials, are dead, or are gone.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use super::*;
use crate::rig::{Access, with_cloud};

const SHORT_GATE: &str = "[gate]\ntimeout = \"2s\"";

#[test]
fn nothing_is_lost_to_revoked_access_and_a_dead_cluster_needs_the_flag() {
    with_cloud("eks", |workspace, cloud| {
        workspace.stagectl(UP).exits(0);
        append(workspace, "stages.toml", SHORT_GATE);
        let addresses = workspace.state().addresses();

        cloud.set_access(Access::Revoked);
        for command in [UP, DOWN] {
            workspace
                .stagectl(command)
                .exits(1)
                .says("401 Unauthorized");
            assert_eq!(workspace.state().addresses(), addresses);
            assert_eq!(cloud.cluster("main").objects(), FILLED);
        }

        cloud.cluster("main").kill();
        workspace
            .stagectl(DOWN)
            .exits(1)
            .says("TCP")
            .says("--forget-unreachable");
        assert_eq!(workspace.state().addresses(), addresses);

        let down = workspace.stagectl("down --auto-approve --forget-unreachable");
        let down = down.exits(0).says("helm_release.app");
        assert_nothing_is_left(workspace, cloud);

        let mut backups = fs::read_dir(workspace.path(".terraform/stagectl/backups")).unwrap();
        let backup = backups.next().unwrap().unwrap();
        down.says(backup.file_name().to_str().unwrap());
        assert_eq!(
            backup.metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
        workspace
            .terraform(&format!("state push {:?}", backup.path()))
            .exits(0);
        assert_eq!(workspace.state().addresses(), addresses);
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn the_objects_of_a_deleted_cluster_are_forgotten_without_a_flag() {
    with_cloud("eks", |workspace, cloud| {
        look_the_cluster_up(workspace);
        workspace.stagectl(UP).exits(0);
        append(workspace, "stages.toml", SHORT_GATE);
        cloud.delete("aws_eks_cluster.main");

        workspace
            .stagectl(DOWN)
            .exits(0)
            .says("module.eks.aws_eks_cluster.this has been deleted")
            .says("helm_release.app");
        assert_nothing_is_left(workspace, cloud);
    });
}

#[test]
fn with_two_clusters_only_the_named_provider_s_objects_are_forgotten() {
    with_cloud("gate-token", |workspace, cloud| {
        let two = r#"resource "aws_eks_cluster" "edge" { name = "edge" }
            provider "kubernetes" {
              host                   = local.endpoint
              cluster_ca_certificate = local.authority
              token                  = local.token
            }
            provider "kubernetes" {
              alias                  = "edge"
              host                   = aws_eks_cluster.edge.endpoint
              cluster_ca_certificate = base64decode(aws_eks_cluster.edge.certificate_authority[0].data)
              token                  = local.token
            }
            resource "kubernetes_config_map_v1" "main" {
              metadata { name = "main" }
            }
            resource "kubernetes_config_map_v1" "edge" {
              provider = kubernetes.edge
              metadata { name = "edge" }
            }"#;
        workspace.write("two.tf", two);
        workspace.stagectl(UP).exits(0);
        workspace.write("stages.toml", SHORT_GATE);
        let addresses = workspace.state().addresses();
        cloud.cluster("edge").kill();
        let forget = |value| workspace.stagectl(&format!("{DOWN} --forget-unreachable{value}"));

        forget("").exits(3).says("needs a provider");
        forget("=kubernetes.egde").exits(3).says("kubernetes.edge");
        forget("=kubernetes")
            .exits(1)
            .says("--forget-unreachable=kubernetes.edge");
        assert_eq!(workspace.state().addresses(), addresses);

        forget("=kubernetes.edge").exits(0);
        assert_nothing_is_left(workspace, cloud);
        assert_the_cluster_was_emptied_first(cloud);
    });
}

#[test]
#[ignore = "slow: a whole cluster, and a wait for a token to expire"]
fn a_release_that_an_expired_token_drops_is_put_back_and_uninstalled() {
    with_cloud("eks", |workspace, cloud| {
        // The bucket is deleted just before the release, in the same apply, and takes so long that
        // the token expires.
        let slow = "resource \"aws_s3_bucket\" \"slow\" {\nname = helm_release.app.name\n}";
        workspace.write("slow.tf", slow);
        workspace.stagectl(UP).exits(0);
        cloud
            .on(Delete, "aws_s3_bucket.app")
            .take(Duration::from_mins(16));

        workspace
            .stagectl(DOWN)
            .exits(0)
            .says("put back into the state");
        assert_nothing_is_left(workspace, cloud);
        let ledger = cloud.ledger();
        for entry in ledger.entries(Delete).skip(1) {
            assert_eq!(entry.objects_left, [""; 0], "at {}", entry.resource);
        }
    });
}
