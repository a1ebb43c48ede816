//! A run works on the cluster of its state, whatever a kubeconfig file in the checkout says.

use std::fs;

use super::*;
use crate::rig::Action::Delete;
use crate::rig::{wait_until, with_cloud};

/// As in `examples/ack`, every environment writes its kubeconfig to one path.
const ONE_PATH: &str = r#"
terraform {
  required_providers {
    alicloud = { source = "aliyun/alicloud" }
  }
}
variable "name" { default = "main" }
variable "colour" { default = "blue" }
resource "alicloud_cs_managed_kubernetes" "main" { name = var.name }
data "alicloud_cs_cluster_credential" "main" {
  cluster_id = alicloud_cs_managed_kubernetes.main.id
}
resource "local_sensitive_file" "kubeconfig" {
  filename = "kubeconfig"
  content  = data.alicloud_cs_cluster_credential.main.kube_config
}
provider "kubernetes" { config_path = local_sensitive_file.kubeconfig.filename }
resource "kubernetes_config_map_v1" "app" {
  metadata { name = "app" }
  data = { colour = var.colour }
}
"#;

const ENVIRONMENTS: &str = r#"
[env.staging]
workspace = "staging"
vars = { name = "staging" }

[env.prod]
workspace = "prod"
vars = { name = "prod", colour = "crimson" }
protected = true
"#;

/// Builds staging and then prod, whose kubeconfig stays in the checkout.
fn build_both(workspace: &Workspace, cloud: &Cloud) {
    workspace.write("main.tf", ONE_PATH);
    workspace.write("stages.toml", ENVIRONMENTS);
    for name in ["staging", "prod"] {
        workspace.stagectl(&format!("{UP} --env {name}")).exits(0);
    }
    assert!(workspace.read("kubeconfig") == cloud.cluster("prod").kubeconfig());
}

/// Makes a LoadBalancer Service outside Terraform, which only a drain would delete.
fn add_balancer(cloud: &Cloud, cluster: &str, name: &str) {
    let create = format!("create service loadbalancer {name} --tcp=80");
    cloud.cluster(cluster).kubectl(&create);
    let balancer = format!("balancer.default/{name}");
    wait_until("the balancer exists", || {
        cloud.resources().contains(&balancer)
    });
}

fn update_staging(workspace: &Workspace, cloud: &Cloud) {
    let in_prod = cloud.cluster("prod").get(APP);
    // Prod has this colour already, so a run that looked there would find nothing to do.
    let up = workspace.stagectl(&format!("{UP} --env staging --var colour=crimson"));
    assert_eq!(colour_in(cloud, "staging").as_deref(), Some("crimson"));
    assert_eq!(cloud.cluster("prod").get(APP), in_prod);
    up.exits(0);
    assert!(workspace.read("kubeconfig") == cloud.cluster("staging").kubeconfig());
}

fn tear_staging_down(workspace: &Workspace, cloud: &Cloud) {
    let prod = cloud.cluster("prod");
    workspace.write("kubeconfig", prod.kubeconfig());
    add_balancer(cloud, "prod", "shop");

    let down = workspace.stagectl(&format!("{DOWN} --env staging"));
    let prod_s_objects = ["configmap/default/app", "service/default/shop"];
    assert_eq!(prod.objects(), prod_s_objects);
    down.exits(0);
    let ledger = cloud.ledger();
    assert_eq!(
        ledger.resources(Delete),
        ["alicloud_cs_managed_kubernetes.staging"]
    );
    // Staging's cluster was emptied before it was deleted.
    for entry in ledger.entries(Delete) {
        assert_eq!(entry.objects_left, prod_s_objects);
    }
}

#[test]
fn environments_that_share_a_kubeconfig_s_path_each_change_their_own_cluster() {
    with_cloud("gate-certificate", |workspace, cloud| {
        build_both(workspace, cloud);
        update_staging(workspace, cloud);
        tear_staging_down(workspace, cloud);
    });
}

#[test]
fn a_declared_cluster_with_no_known_endpoint_is_drained_and_the_other_environment_s_is_not() {
    with_cloud("gate-certificate", |workspace, cloud| {
        let code = r#"
            variable "name" {}
            variable "colour" { default = "blue" }
            resource "terraform_data" "cluster" { input = var.name }
            resource "local_sensitive_file" "kubeconfig" {
              filename = "kubeconfig"
              content  = file("${terraform_data.cluster.output}.json")
            }
            provider "kubernetes" { config_path = local_sensitive_file.kubeconfig.filename }"#;
        workspace.write("main.tf", [code, CONFIG_MAP].concat());
        let catalog = "[catalog]\nclusters = ['terraform_data.cluster']";
        workspace.write("stages.toml", [ENVIRONMENTS, catalog].concat());
        for name in ["staging", "prod"] {
            cloud.create(&format!("azurerm_kubernetes_cluster.{name}"));
            workspace.write(&format!("{name}.json"), cloud.cluster(name).kubeconfig());
            workspace.stagectl(&format!("{UP} --env {name}")).exits(0);
            add_balancer(cloud, name, name);
        }

        let down = workspace.stagectl(&format!("{DOWN} --env staging"));
        assert_eq!(
            cloud.cluster("prod").objects(),
            ["configmap/default/app", "service/default/prod"]
        );
        assert_eq!(cloud.cluster("staging").objects(), [""; 0]);
        down.exits(0);
    });
}

/// Builds the cluster `main`, and turns its ConfigMap from blue to amber behind Terraform's back.
fn build_and_drift(workspace: &Workspace, cloud: &Cloud) {
    workspace.write("main.tf", ONE_PATH);
    workspace.stagectl(UP).exits(0);
    let patch = r#"patch configmap app --patch '{"data": {"colour": "amber"}}'"#;
    cloud.cluster("main").kubectl(patch);
}

fn look_with_plan(workspace: &Workspace) {
    let found = fs::read(workspace.path("kubeconfig")).ok();
    let plan = stops(workspace, "plan", 0);
    assert!(
        fs::read(workspace.path("kubeconfig")).ok() == found,
        "`plan` has left another kubeconfig than it found"
    );
    plan.never_says("crimson").says(r#""amber" -> "blue""#);
}

fn look_with_status_and_exec(workspace: &Workspace) {
    let written = || {
        let file = fs::metadata(workspace.path("kubeconfig"));
        file.and_then(|file| file.modified()).ok()
    };
    let before = written();
    stops(workspace, "status", 0).says("gate kubernetes: open");
    assert_eq!(written(), before, "`status` has written the kubeconfig");
    let exec = "exec -- kubectl get configmap app --output=jsonpath={.data.colour}";
    assert_eq!(stops(workspace, exec, 0).stdout, "amber");
    assert_eq!(written(), before, "`exec` has written the kubeconfig");
}

#[test]
fn commands_that_only_look_work_without_the_kubeconfig_and_leave_none() {
    with_cloud("gate-certificate", |workspace, cloud| {
        build_and_drift(workspace, cloud);
        workspace.remove("kubeconfig");
        look_with_status_and_exec(workspace);
        look_with_plan(workspace);
    });
}

#[test]
fn commands_that_only_look_see_their_own_cluster_and_leave_another_s_kubeconfig() {
    with_cloud("gate-certificate", |workspace, cloud| {
        build_and_drift(workspace, cloud);
        workspace.write("kubeconfig", start_their_cluster(cloud));
        look_with_plan(workspace);
        look_with_status_and_exec(workspace);
    });
}

const PLAIN_FILE: &str = r#"
variable "colour" { default = "blue" }
provider "kubernetes" { config_path = "kubeconfig" }
resource "kubernetes_config_map_v1" "app" {
  metadata { name = "app" }
  data       = { colour = var.colour }
  depends_on = [azurerm_kubernetes_cluster.main]
}
"#;

#[test]
fn a_kubeconfig_that_is_in_no_state_and_leads_to_another_cluster_stops_the_run() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.stagectl(UP).exits(0);
        workspace.write("kubeconfig", cloud.cluster("main").kubeconfig());
        workspace.write("app.tf", PLAIN_FILE);
        workspace.stagectl(UP).exits(0);

        let theirs = start_their_cluster(cloud);
        workspace.write("kubeconfig", &theirs);
        for command in [UP, DOWN] {
            let run = stops(workspace, &format!("{command} --var colour=green"), 1);
            run.says("another cluster");
            assert_eq!(colour_in(cloud, "theirs").as_deref(), Some("crimson"));
            assert_eq!(colour_in(cloud, "main").as_deref(), Some("blue"));
            assert!(workspace.read("kubeconfig") == theirs);
        }
    });
}

const ONLY_A_MANIFEST: &str = r#"
provider "kubernetes" { config_path = "kubeconfig" }
resource "kubernetes_manifest" "app" {
  manifest = {
    apiVersion = "v1"
    kind       = "ConfigMap"
    metadata   = { name = "app", namespace = "default" }
    data       = { colour = "blue" }
  }
}
"#;

#[test]
fn a_manifest_is_neither_deleted_nor_forgotten_in_another_cluster_if_the_state_has_no_cluster() {
    with_cloud("gate-certificate", |workspace, cloud| {
        cloud.create("azurerm_kubernetes_cluster.ours");
        let ours = cloud.cluster("ours").kubeconfig();
        workspace.write("main.tf", ONLY_A_MANIFEST);
        workspace.write("kubeconfig", &ours);
        workspace.stagectl(UP).exits(0);

        workspace.write("kubeconfig", start_their_cluster(cloud));
        stops(workspace, DOWN, 1).says("has other objects under the names of");
        assert_eq!(colour_in(cloud, "theirs").as_deref(), Some("crimson"));
        cloud.cluster("theirs").kubectl("delete configmap app");
        stops(workspace, DOWN, 1).says("that server has none of them");

        workspace.write("kubeconfig", &ours);
        workspace.stagectl(DOWN).exits(0);
        assert_eq!(colour_in(cloud, "ours"), None);
    });
}
