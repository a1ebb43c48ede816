//! Resources and providers that depend on in-cluster objects.

use super::*;
use crate::rig::with_cloud;

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn an_application_s_settings_go_while_it_and_its_load_balancer_are_there() {
    with_cloud("eks", |workspace, cloud| {
        // Nothing but its stage orders the mount after the release.
        workspace.write("vault.tf", r#"resource "vault_mount" "kv" { name = "kv" }"#);
        let stages = r#"targets = ["helm_release.app"]
            [[stage]]
            name = "settings"
            targets = ["vault_mount.kv"]"#;
        append(workspace, "stages.toml", stages);
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "main", "vault");

        let hold = cloud.on(Delete, "vault_mount.kv").hold();
        let mut down = workspace.start(DOWN);
        hold.wait_for(&mut down);
        assert!(has_balancer(cloud, "vault"));
        assert!(workspace.state().holds("helm_release.app"));
        // The ConfigMap is in an even later stage, so it is already gone.
        assert!(!workspace.state().holds("kubernetes_config_map_v1.settings"));
        hold.release();
        down.finish().exits(0);
        assert_nothing_is_left(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn a_dependent_in_a_later_stage_gets_its_hooks_and_a_fresh_token() {
    with_cloud("eks", |workspace, cloud| {
        let database = r#"data "google_client_config" "session" {}
            provider "aws" {
              alias = "session"
              token = data.google_client_config.session.access_token
            }
            resource "aws_s3_bucket" "orders" {
              provider   = aws.session
              name       = "orders"
              depends_on = [helm_release.app]
            }"#;
        workspace.write("orders.tf", database);
        let stages = r#"targets = ["helm_release.app", "kubernetes_config_map_v1.settings"]
            [[stage]]
            name = "data"
            before_down = [["record"]]
            after_down = [["record"]]"#;
        append(workspace, "stages.toml", stages);
        let record =
            r#"echo "$STAGECTL_HOOK $(grep -c '"type": "aws_s3_bucket"' terraform.tfstate)""#;
        workspace.install("record", &format!("{record} >> log"));
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "main", "web");
        cloud.expire_tokens();

        workspace.stagectl(DOWN).exits(0);
        assert_eq!(workspace.read("log"), "before_down 1\nafter_down 0\n");
        assert_nothing_is_left(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn a_release_goes_together_with_the_service_account_that_its_provider_uses() {
    with_cloud("gate-certificate", |workspace, cloud| {
        let app = r#"terraform {
              required_providers {
                helm = { source = "hashicorp/helm", version = "3.1.2" }
              }
            }
            provider "kubernetes" {
              host                   = local.admin.host
              cluster_ca_certificate = base64decode(local.admin.cluster_ca_certificate)
              client_certificate     = base64decode(local.admin.client_certificate)
              client_key             = base64decode(local.admin.client_key)
            }
            resource "kubernetes_service_account_v1" "deployer" {
              metadata { name = "deployer" }
            }
            resource "kubernetes_cluster_role_binding_v1" "deployer" {
              metadata { name = "deployer" }
              role_ref {
                api_group = "rbac.authorization.k8s.io"
                kind      = "ClusterRole"
                name      = "cluster-admin"
              }
              subject {
                kind = "ServiceAccount"
                name = kubernetes_service_account_v1.deployer.metadata[0].name
              }
            }
            resource "kubernetes_token_request_v1" "deployer" {
              metadata { name = kubernetes_cluster_role_binding_v1.deployer.subject[0].name }
              spec { expiration_seconds = 86400 }
            }
            provider "helm" {
              kubernetes = {
                host                   = local.admin.host
                cluster_ca_certificate = base64decode(local.admin.cluster_ca_certificate)
                token                  = kubernetes_token_request_v1.deployer.token
              }
            }
            resource "helm_release" "app" {
              name  = "app"
              chart = "./chart"
            }"#;
        workspace.write("app.tf", app);
        workspace.copy_in("tests/fixtures/eks/chart", "chart");
        workspace.stagectl(UP).exits(0);

        workspace.stagectl(DOWN).exits(0).never_says("put back");
        assert_nothing_is_left(workspace, cloud);
        assert_the_cluster_was_emptied_first(cloud);
    });
}
