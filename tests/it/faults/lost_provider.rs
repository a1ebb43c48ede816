//! If a provider's block no longer says where its objects are, the provider must not look for them
//! in another cluster.

use super::*;
use crate::rig::Action::Delete;
use crate::rig::with_cloud;

const HELM: &str = r#"
provider "helm" {
  kubernetes = {
    host                   = local.admin.host
    cluster_ca_certificate = base64decode(local.admin.cluster_ca_certificate)
    client_certificate     = base64decode(local.admin.client_certificate)
    client_key             = base64decode(local.admin.client_key)
  }
}
"#;

const RELEASE: &str = r#"
resource "helm_release" "web" {
  name  = "web"
  chart = "${path.root}/chart"
}
"#;

const RELEASED: [&str; 2] = ["configmap/default/web", "release/default/web"];

fn point_the_environment_at(workspace: &mut Workspace, kubeconfig: &str) {
    let file = workspace.beside("home/kubeconfig");
    std::fs::write(&file, kubeconfig).unwrap();
    workspace.set_env("KUBE_CONFIG_PATH", file);
}

/// Asserts that each command stops before any change, names the provider, and gives a way out.
#[track_caller]
fn assert_all_stop(workspace: &Workspace, commands: [&str; 3], provider: &str, reason: &str) {
    for command in commands {
        let run = stops(workspace, command, 1);
        run.says(provider).says(reason).says("hint:");
    }
}

#[test]
fn an_object_that_leaves_with_its_provider_block_is_not_deleted_in_the_environment_s_cluster() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("app.tf", [PROVIDER, CONFIG_MAP].concat());
        workspace.stagectl(UP).exits(0);
        point_the_environment_at(workspace, &start_their_cluster(cloud));

        workspace.remove("app.tf");
        let commands = [UP, DOWN, "plan"];
        assert_all_stop(workspace, commands, "kubernetes", "has lost its block");
        assert_eq!(colour_in(cloud, "theirs").as_deref(), Some("crimson"));
        assert_eq!(colour_in(cloud, "main").as_deref(), Some("blue"));

        workspace.write("app.tf", PROVIDER);
        workspace.stagectl(UP).exits(0);
        assert_eq!(colour_in(cloud, "theirs").as_deref(), Some("crimson"));
        assert_eq!(colour_in(cloud, "main"), None);
    });
}

const CLUSTER_MODULE: &str = r#"
resource "azurerm_kubernetes_cluster" "this" { name = "main" }
output "admin" {
  value     = azurerm_kubernetes_cluster.this.kube_config[0]
  sensitive = true
}
"#;

const OPTIONAL_CLUSTER: &str = r#"
variable "clusters" { default = 1 }
module "cluster" {
  source = "./cluster"
  count  = var.clusters
}
provider "kubernetes" {
  host                   = try(module.cluster[0].admin.host, "")
  cluster_ca_certificate = try(base64decode(module.cluster[0].admin.cluster_ca_certificate), "")
  client_certificate     = try(base64decode(module.cluster[0].admin.client_certificate), "")
  client_key             = try(base64decode(module.cluster[0].admin.client_key), "")
}
resource "kubernetes_config_map_v1" "app" {
  count = var.clusters
  metadata { name = "app" }
  data = { colour = "blue" }
}
"#;

#[test]
fn a_provider_whose_address_becomes_empty_does_not_fall_back_to_the_environment_s_cluster() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("cluster/main.tf", CLUSTER_MODULE);
        workspace.write("main.tf", OPTIONAL_CLUSTER);
        workspace.stagectl(UP).exits(0);
        point_the_environment_at(workspace, &start_their_cluster(cloud));

        let commands = [
            "up --auto-approve --var clusters=0 --allow-cluster-destroy",
            "down --auto-approve --var clusters=0",
            "plan --var clusters=0",
        ];
        let reason = "address has become empty";
        assert_all_stop(workspace, commands, "kubernetes", reason);
        assert_eq!(colour_in(cloud, "theirs").as_deref(), Some("crimson"));
        assert_eq!(colour_in(cloud, "main").as_deref(), Some("blue"));

        workspace.stagectl(DOWN).exits(0);
        assert_eq!(colour_in(cloud, "theirs").as_deref(), Some("crimson"));
        let ledger = cloud.ledger();
        let left = Vec::from_iter(ledger.entries(Delete).map(|entry| &entry.objects_left));
        assert_eq!(left, [&["configmap/default/app"]], "only theirs was left");
    });
}

#[test]
fn a_release_that_leaves_with_its_provider_block_stays_in_the_state_until_it_is_uninstalled() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.copy_in("tests/fixtures/eks/chart", "chart");
        workspace.write("app.tf", [HELM, RELEASE].concat());
        workspace.stagectl(UP).exits(0);

        workspace.remove("app.tf");
        let reason = "has lost its block";
        assert_all_stop(workspace, [UP, DOWN, "plan"], "helm", reason);
        // With another change to apply, Terraform would record in the state that the release is
        // gone.
        workspace.write("next.tf", r#"resource "terraform_data" "next" {}"#);
        stops(workspace, UP, 1)
            .says(reason)
            .says("are meant to configure it, add a block with no arguments");
        assert_eq!(cloud.cluster("main").objects(), RELEASED);

        workspace.write("app.tf", HELM);
        workspace.stagectl(UP).exits(0);
        assert_eq!(cloud.cluster("main").objects(), [""; 0]);
        assert!(!workspace.state().holds("helm_release.web"));
    });
}

#[test]
fn providers_that_never_had_a_block_delete_their_last_objects() {
    with_cloud("gate-certificate", |workspace, cloud| {
        cloud.create("azurerm_kubernetes_cluster.shared");
        let cluster = cloud.cluster("shared");
        point_the_environment_at(workspace, &cluster.kubeconfig());
        workspace.copy_in("tests/fixtures/eks/chart", "chart");
        workspace.write("main.tf", r#"resource "terraform_data" "kept" {}"#);
        workspace.write("app.tf", [CONFIG_MAP, RELEASE].concat());
        workspace.stagectl(UP).exits(0);
        assert_eq!(cluster.objects().len(), 1 + RELEASED.len());

        workspace.remove("app.tf");
        workspace.stagectl(UP).exits(0);
        assert_eq!(cluster.objects(), [""; 0]);
        assert_eq!(workspace.state().addresses(), ["terraform_data.kept"]);
    });
}
