//! With blue and green in one state, a run about one of them leaves the other alone.

use super::*;
use crate::rig::with_cloud;
use crate::teardown::add_balancer;

/// Starts blue and green outside the state, and writes their kubeconfigs as `NAME.json`.
fn start_both(workspace: &Workspace, cloud: &Cloud) {
    for name in ["blue", "green"] {
        cloud.create(&format!("azurerm_kubernetes_cluster.{name}"));
        workspace.write(&format!("{name}.json"), cloud.cluster(name).kubeconfig());
    }
}

const GREEN_S_KUBECONFIG_IS_STORED: &str = r#"
resource "azurerm_kubernetes_cluster" "blue" { name = "blue" }
resource "azurerm_kubernetes_cluster" "green" { name = "green" }
resource "local_sensitive_file" "green" {
  filename = "green.json"
  content  = azurerm_kubernetes_cluster.green.kube_config_raw
}
"#;

const IN_BLUE: &str = r#"
provider "kubernetes" { config_path = "kubeconfig" }
resource "kubernetes_config_map_v1" "app" {
  metadata { name = "app" }
  data       = { colour = "blue" }
  depends_on = [azurerm_kubernetes_cluster.blue]
}
"#;

#[test]
fn another_cluster_s_stored_kubeconfig_does_not_vouch_for_a_switched_provider() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("main.tf", GREEN_S_KUBECONFIG_IS_STORED);
        workspace.stagectl(UP).exits(0);
        workspace.write("kubeconfig", cloud.cluster("blue").kubeconfig());
        workspace.write("app.tf", IN_BLUE);
        workspace.stagectl(UP).exits(0);
        let green = cloud.cluster("green");
        green.kubectl("create configmap app --from-literal=colour=green");

        workspace.write("kubeconfig", green.kubeconfig());
        let down = format!("{DOWN} --target kubernetes_config_map_v1.app");
        let refused = workspace.stagectl(&down);
        assert_eq!(colour_in(cloud, "green").as_deref(), Some("green"));
        refused
            .exits(1)
            .says("another cluster than azurerm_kubernetes_cluster.blue");

        // Without the dependency, only the ConfigMap's UID tells the clusters apart.
        workspace.edit(
            "app.tf",
            "depends_on = [azurerm_kubernetes_cluster.blue]",
            "",
        );
        workspace.write("kubeconfig", cloud.cluster("blue").kubeconfig());
        workspace.stagectl(UP).exits(0);
        workspace.write("kubeconfig", green.kubeconfig());
        stops(workspace, &down, 1).says("has other objects under the names of");
        assert_eq!(colour_in(cloud, "green").as_deref(), Some("green"));
        assert_eq!(colour_in(cloud, "blue").as_deref(), Some("blue"));
    });
}

const SITE: &str = r#"
variable "name" {}
resource "terraform_data" "cluster" { input = var.name }
resource "local_sensitive_file" "kubeconfig" {
  filename = "${var.name}.kubeconfig"
  content  = file("${terraform_data.cluster.output}.json")
}
output "kubeconfig" { value = local_sensitive_file.kubeconfig.filename }
"#;

const ONE_MODULE_FOR_BOTH: &str = r#"
module "site" {
  source   = "./site"
  for_each = toset(["blue", "green"])
  name     = each.key
}
provider "kubernetes" {
  alias       = "blue"
  config_path = module.site["blue"].kubeconfig
}
provider "kubernetes" {
  alias       = "green"
  config_path = module.site["green"].kubeconfig
}
"#;

#[test]
fn replacing_one_instance_of_a_module_drains_that_cluster_and_not_its_sibling() {
    with_cloud("gate-certificate", |workspace, cloud| {
        start_both(workspace, cloud);
        workspace.write("site/main.tf", SITE);
        workspace.write("main.tf", ONE_MODULE_FOR_BOTH);
        workspace.write(
            "stages.toml",
            "[catalog]\nclusters = ['module.site.terraform_data.cluster']",
        );
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "blue", "shop");
        add_balancer(cloud, "green", "preview");

        let green = r#"module.site["green"].terraform_data.cluster"#;
        let up = workspace.stagectl(&format!(
            "{UP} --replace '{green}' '--allow-cluster-destroy={green}'"
        ));
        assert_eq!(cloud.cluster("blue").objects(), ["service/default/shop"]);
        assert_eq!(cloud.cluster("green").objects(), [""; 0]);
        up.exits(0);
    });
}

const TWO_SITES_WITH_APPLICATIONS: &str = r#"
module "blue" { source = "./site" }
module "green" { source = "./site" }
resource "terraform_data" "blue_app" { input = module.blue.id }
resource "terraform_data" "green_app" { input = module.green.id }
"#;

const CLUSTERS_THEN_APPLICATIONS: &str = r#"
[catalog]
clusters = ["module.blue", "module.green"]

[[stage]]
name = "clusters"
targets = ["module.blue", "module.green"]

[[stage]]
name = "apps"
"#;

const BARE_SITE: &str = r#"
resource "terraform_data" "cluster" {}
output "id" { value = terraform_data.cluster.id }
"#;

#[test]
fn the_hint_for_retiring_one_cluster_destroys_nothing_of_the_other() {
    let workspace = workspace_of(&[
        ("main.tf", TWO_SITES_WITH_APPLICATIONS),
        ("site/main.tf", BARE_SITE),
        ("stages.toml", CLUSTERS_THEN_APPLICATIONS),
    ]);
    workspace.terraform("init").exits(0);
    workspace.terraform("apply -auto-approve").exits(0);

    let refusal = stops(&workspace, "plan --destroy --target module.blue", 4);
    let output = refusal.never_says("--through").never_says("green").output();
    let (_, rest) = output.split_once("to choose that too, add: ").unwrap();
    let flags = rest.lines().next().unwrap();
    workspace
        .stagectl(&format!("{DOWN} --target module.blue {flags}"))
        .exits(0);
    let green = [
        "module.green.terraform_data.cluster",
        "terraform_data.green_app",
    ];
    assert_eq!(workspace.state().addresses(), green);
}

const PROVIDER_OF_A_PLAIN_FILE: &str = r#"provider "kubernetes" { config_path = "blue.json" }"#;

const BLUE_WITH_AN_OBJECT: &str = r#"
module "blue" {
  source = "./site"
  name   = "blue"
}
resource "kubernetes_config_map_v1" "app" {
  metadata { name = "app" }
  depends_on = [module.blue]
}
"#;

const BLUE_IS_DECLARED: &str = "[catalog]\nclusters = ['module.blue.terraform_data.cluster']";

#[test]
fn a_declared_cluster_that_has_left_the_code_is_still_guarded_and_drained() {
    with_cloud("gate-certificate", |workspace, cloud| {
        cloud.create("azurerm_kubernetes_cluster.blue");
        workspace.write("blue.json", cloud.cluster("blue").kubeconfig());
        workspace.write("site/main.tf", SITE);
        workspace.write("main.tf", PROVIDER_OF_A_PLAIN_FILE);
        workspace.write("blue.tf", BLUE_WITH_AN_OBJECT);
        workspace.write("stages.toml", BLUE_IS_DECLARED);
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "blue", "shop");

        workspace.remove("blue.tf");
        stops(workspace, UP, 4)
            .says("would destroy the cluster module.blue.terraform_data.cluster");
        workspace.stagectl("stages").exits(0);
        workspace
            .stagectl(&format!("{UP} --allow-cluster-destroy"))
            .exits(0);
        assert_eq!(cloud.cluster("blue").objects(), [""; 0]);
        assert_eq!(workspace.state().addresses(), [""; 0]);
        workspace
            .stagectl(UP)
            .exits(0)
            .says("neither in the code nor in the state");
    });
}

#[test]
fn a_mistyped_cluster_entry_stops_a_run_that_deletes_unless_a_removed_block_names_it() {
    let workspace = workspace_of(&[("main.tf", BARE_SITE)]);
    workspace.terraform("apply -auto-approve").exits(0);
    workspace.write(
        "stages.toml",
        "[catalog]\nclusters = ['terraform_data.clustre']",
    );
    let replace = "up --auto-approve --replace terraform_data.cluster";
    for command in [
        replace,
        "down --auto-approve --target terraform_data.cluster",
    ] {
        stops(&workspace, command, 3).says("did you mean `terraform_data.cluster`?");
    }
    let removed = "removed {\nfrom = terraform_data.clustre\nlifecycle { destroy = true }\n}";
    workspace.write("removed.tf", removed);
    workspace.stagectl(replace).exits(0);
}

const NETWORK_THAT_RESISTS: &str = r#"
resource "terraform_data" "network" {
  provisioner "local-exec" {
    when    = destroy
    command = "test -e released"
  }
}
"#;

#[test]
fn down_can_be_resumed_after_it_has_deleted_a_cluster_that_had_left_the_code() {
    let cluster = r#"resource "terraform_data" "cluster" { input = terraform_data.network.id }"#;
    let workspace = workspace_of(&[
        ("main.tf", NETWORK_THAT_RESISTS),
        ("cluster.tf", cluster),
        (
            "stages.toml",
            "[catalog]\nclusters = ['terraform_data.cluster']",
        ),
    ]);
    workspace.terraform("apply -auto-approve").exits(0);
    workspace.remove("cluster.tf");
    workspace.stagectl(DOWN).exits(1);
    assert_eq!(workspace.state().addresses(), ["terraform_data.network"]);
    workspace.write("released", "");
    workspace.stagectl(DOWN).exits(0);
    assert_eq!(workspace.state().addresses(), [""; 0]);
}

/// Each cluster of the rig has a CA of its own, so a list of both stands for a shared one.
const BLUE_UNDER_A_SHARED_CA: &str = r#"
locals {
  servers = [for name in ["blue", "green"] : jsondecode(file("${name}.json")).clusters[0].cluster]
}
resource "terraform_data" "blue" {
  input = { host = local.servers[0].server, ca = local.servers[*]["certificate-authority-data"] }
}
provider "kubernetes" { config_path = "kubeconfig" }
resource "kubernetes_config_map_v1" "app" {
  metadata { name = "app" }
  data       = { colour = "blue" }
  depends_on = [terraform_data.blue]
}
"#;

#[test]
fn another_cluster_under_the_same_ca_is_neither_drained_nor_emptied() {
    with_cloud("gate-certificate", |workspace, cloud| {
        start_both(workspace, cloud);
        workspace.write("main.tf", BLUE_UNDER_A_SHARED_CA);
        workspace.write(
            "stages.toml",
            "[catalog]\nclusters = ['terraform_data.blue']",
        );
        workspace.write("kubeconfig", cloud.cluster("blue").kubeconfig());
        workspace.stagectl(UP).exits(0);
        let green = cloud.cluster("green");
        green.kubectl("create configmap app --from-literal=colour=green");
        add_balancer(cloud, "green", "shop");

        workspace.write("kubeconfig", green.kubeconfig());
        stops(workspace, DOWN, 1).says("may lead to another cluster");
        assert_eq!(
            green.objects(),
            ["configmap/default/app", "service/default/shop"]
        );
    });
}
