//! An unattended first build builds nothing if a later step is certain to fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{UP, in_two_stages};
use crate::rig::{Program, Workspace, isolated, serve};

const NETWORK: &str = r#"
variable "size" { default = 1 }
resource "terraform_data" "network" {}
"#;

const PRECONDITION: &str = r#"
resource "terraform_data" "app" {
  input = terraform_data.network.id
  lifecycle {
    precondition {
      condition     = var.size > 2
      error_message = "Too few nodes."
    }
  }
}
"#;

#[track_caller]
fn assert_nothing_is_built(workspace: &Workspace) {
    assert_eq!(workspace.state().addresses(), [""; 0]);
}

/// Names a server in `KUBE_CONFIG_PATH`, and returns the count of its requests.
fn serve_ambient_cluster(workspace: &mut Workspace) -> Arc<AtomicUsize> {
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&requests);
    let ambient = serve(move |_| {
        counted.fetch_add(1, Ordering::SeqCst);
        (404, String::new())
    });
    let kubeconfig = serde_json::json!({
        "current-context": "theirs",
        "contexts": [{"name": "theirs", "context": {"cluster": "theirs"}}],
        "clusters": [{"name": "theirs", "cluster": {"server": format!("http://{ambient}")}}],
    });
    workspace.write("ambient", kubeconfig.to_string());
    workspace.set_env("KUBE_CONFIG_PATH", workspace.path("ambient"));
    requests
}

#[test]
fn a_precondition_of_a_later_stage_stops_a_first_build() {
    let workspace = in_two_stages(&[NETWORK, PRECONDITION].concat());
    let up = workspace.stagectl(UP);
    assert_nothing_is_built(&workspace);
    up.exits(1).says("Too few nodes.");

    workspace.stagectl(&format!("{UP} --var size=3")).exits(0);
    let calls = ["plan", "plan", "apply", "plan", "apply"];
    assert_eq!(workspace.costly_calls(), calls);
}

#[test]
fn a_precondition_that_hides_the_keys_of_a_module_fails_its_own_stage() {
    let call = r#"
        module "pool" {
          source   = "./pool"
          for_each = toset(["a"])
        }"#;
    let workspace = in_two_stages(&[NETWORK, call].concat());
    workspace.write(
        "pool/main.tf",
        [
            NETWORK,
            PRECONDITION,
            "resource \"terraform_data\" \"later\" {}",
        ]
        .concat(),
    );
    let stages = r#"
        [[stage]]
        name = "network"
        targets = ["terraform_data.network", "module.pool.terraform_data.app"]

        [[stage]]
        name = "apps"
    "#;
    workspace.write("stages.toml", stages);
    let up = workspace.stagectl(UP);
    assert_nothing_is_built(&workspace);
    up.exits(1).says("Too few nodes.");
}

#[test]
fn a_validation_in_a_later_stage_s_module_stops_a_first_build() {
    let call = r#"
        module "pool" {
          source   = "./pool"
          for_each = toset(["a"])
          size     = var.size
        }"#;
    let module = r#"
        variable "size" {
          validation {
            condition     = var.size > 2
            error_message = "Too few nodes."
          }
        }
        resource "terraform_data" "nodes" { input = var.size }"#;
    for program in [Program::Terraform, Program::Tofu] {
        let mut workspace = in_two_stages(&[NETWORK, call].concat());
        workspace.use_program(program);
        workspace.write("pool/main.tf", module);
        let up = workspace.stagectl(UP);
        assert_nothing_is_built(&workspace);
        up.exits(3).says("Too few nodes.");
    }
}

#[test]
fn a_guard_that_no_resource_reads_stops_a_first_build_whose_plan_is_targeted() {
    let code = r#"
        variable "zones" { default = 1 }
        data "external" "script" {
          program    = ["echo", "{}"]
          depends_on = [terraform_data.network]
        }
        module "pool" {
          source = "./pool"
          count  = 1
          size   = var.size
        }
        output "guard" {
          value = 1
          precondition {
            condition     = var.zones > 1
            error_message = "Too few zones."
          }
        }"#;
    let module = r#"
        variable "size" {
          validation {
            condition     = var.size > 2
            error_message = "Too few nodes."
          }
        }
        resource "terraform_data" "nodes" {}"#;
    for program in [Program::Terraform, Program::Tofu] {
        let mut workspace = in_two_stages(&[NETWORK, code].concat());
        workspace.use_program(program);
        workspace.write("pool/main.tf", module);
        let up = workspace.stagectl(UP);
        assert_nothing_is_built(&workspace);
        up.exits(1).says("Too few nodes.").says("Too few zones.");
        workspace
            .stagectl(&format!("{UP} --var size=3 --var zones=2"))
            .exits(0);
    }
}

#[test]
fn the_first_plan_does_not_send_a_new_cluster_s_token_to_the_ambient_cluster() {
    isolated(|| {
        let objects = r#"
            provider "kubernetes" {
              host  = terraform_data.network.id
              token = "of-the-new-cluster"
            }
            data "kubernetes_config_map_v1" "read" {
              metadata { name = "read" }
            }"#;
        let mut workspace = in_two_stages(&[NETWORK, objects].concat());
        let requests = serve_ambient_cluster(&mut workspace);
        workspace.stagectl("plan").exits(0);
        assert_eq!(requests.load(Ordering::SeqCst), 0);

        workspace.terraform("plan");
        assert_ne!(requests.load(Ordering::SeqCst), 0);
    });
}

#[test]
fn a_precondition_that_a_hook_makes_true_costs_no_plan_and_stops_nothing() {
    let workspace = in_two_stages(&[NETWORK, PRECONDITION].concat());
    let hook = r#"before_up = [["sh", "-c", "echo size = 3 > size.auto.tfvars"]]"#;
    workspace.write("stages.toml", workspace.read("stages.toml") + hook);
    workspace.stagectl(UP).exits(0);
    assert_eq!(workspace.count_calls("plan"), 2);
}

#[test]
fn the_plan_before_a_first_build_does_not_reach_the_ambient_cluster() {
    isolated(|| {
        let objects = r#"
            provider "kubernetes" { host = terraform_data.network.id }
            provider "helm" { kubernetes = { host = terraform_data.network.id } }
            data "kubernetes_config_map_v1" "read" {
              metadata { name = "read" }
            }
            resource "kubernetes_config_map_v1" "plain" {
              metadata { name = "plain" }
            }
            resource "helm_release" "app" {
              name  = "app"
              chart = "./chart"
            }
            resource "terraform_data" "after" { depends_on = [helm_release.app] }"#;
        let guarded = PRECONDITION.replace("terraform_data.network.id", "helm_release.app.name");
        let mut workspace = in_two_stages(&[NETWORK, &guarded, objects].concat());
        workspace.copy_in("tests/fixtures/eks/chart", "chart");
        let requests = serve_ambient_cluster(&mut workspace);

        let up = workspace.stagectl(UP);
        assert_nothing_is_built(&workspace);
        up.exits(1).says("Too few nodes.");
        assert_eq!(requests.load(Ordering::SeqCst), 0);
    });
}

#[test]
fn a_missing_local_chart_stops_a_first_build_unless_it_may_be_written_or_is_not_needed() {
    isolated(|| {
        let release = r#"
            provider "helm" { kubernetes = { host = terraform_data.network.id } }
            resource "helm_release" "app" {
              name  = "app"
              chart = "${path.module}/chrat"
            }"#;
        let workspace = in_two_stages(&[NETWORK, release].concat());
        workspace.write(
            "stages.toml",
            workspace.read("stages.toml") + "[gate]\ntimeout = \"1s\"",
        );
        let up = workspace.stagectl(UP);
        assert_nothing_is_built(&workspace);
        up.exits(3)
            .says("the chart of helm_release.app does not exist");

        let writer = r#""network" {
              provisioner "local-exec" { command = "touch written; false" }
            }"#;
        workspace.edit("main.tf", r#""network" {}"#, writer);
        workspace.stagectl(UP).exits(1);
        assert!(workspace.path("written").exists());

        let optional = release.replace("name  =", "count = var.size\nname =");
        let workspace = in_two_stages(&[NETWORK, &optional].concat());
        workspace.stagectl(UP).exits(3).says("chrat");
        assert_nothing_is_built(&workspace);
        workspace.stagectl(&format!("{UP} --var size=0")).exits(0);
    });
}
