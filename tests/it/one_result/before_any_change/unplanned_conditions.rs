//! A condition stops a first build also if its block cannot be planned before the first step.

use super::{UP, in_two_stages};
use crate::rig::{Program, Workspace, isolated};

/// No early plan has the module, since it reads an `external` program.
const ROOT: &str = r#"
    variable "pools" { default = { big = [3], none = [], small = [3, 1] } }
    variable "zone" { default = "a" }
    resource "terraform_data" "network" { input = var.zone }
    data "external" "script" {
      program = ["echo", "{}"]
      query   = { network = terraform_data.network.id }
    }
    module "pool" {
      source   = "./pool"
      for_each = var.pools
      sizes    = each.value
      zone     = terraform_data.network.input
      answer   = data.external.script.id
    }
"#;

const POOL: &str = r#"
    variable "sizes" { type = list(number) }
    variable "zone" {}
    variable "answer" {}
    resource "terraform_data" "nodes" {
      count = length(var.sizes)
      input = var.answer
      lifecycle {
        precondition {
          condition     = var.sizes[count.index] > 2 && plantimestamp() != ""
          error_message = "Too few nodes: ${var.sizes[count.index]}."
        }
        precondition {
          condition     = var.zone != "closed"
          error_message = "The zone is closed."
        }
      }
    }
"#;

fn with_pools(program: Program) -> Workspace {
    let mut workspace = in_two_stages(ROOT);
    workspace.use_program(program);
    workspace.write("pool/main.tf", POOL);
    workspace
}

#[test]
fn a_precondition_that_no_early_plan_reaches_stops_a_first_build() {
    isolated(|| {
        let workspace = with_pools(Program::Terraform);
        let up = workspace.stagectl(&format!("{UP} --var zone=closed"));
        assert_eq!(workspace.state().addresses(), [""; 0]);
        up.exits(1)
            .says("Too few nodes")
            .says("The zone is closed.");

        workspace.edit("main.tf", "[3, 1]", "[3, 4]");
        workspace.stagectl(UP).exits(0);
    });
}

#[test]
#[ignore = "slow: a variant with OpenTofu and without instances"]
fn a_precondition_of_a_block_without_instances_stops_nothing() {
    isolated(|| {
        let workspace = with_pools(Program::Tofu);
        workspace.stagectl(UP).exits(1).says("Too few nodes");
        assert_eq!(workspace.state().addresses(), [""; 0]);

        workspace.edit(
            "main.tf",
            "big = [3], none = [], small = [3, 1]",
            "none = []",
        );
        workspace
            .stagectl(&format!("{UP} --var zone=closed"))
            .exits(0);
    });
}

#[test]
#[ignore = "slow: a variant with a survey"]
fn a_precondition_behind_an_error_of_the_survey_stops_the_run() {
    isolated(|| {
        let workspace = in_two_stages(
            r#"resource "terraform_data" "old" {}
            resource "terraform_data" "network" { count = 0 }"#,
        );
        workspace.stagectl(UP).exits(0);
        let code = r#"
            variable "size" { default = 1 }
            resource "terraform_data" "old" {}
            resource "terraform_data" "network" {}
            resource "terraform_data" "zones" { for_each = toset([terraform_data.network.id]) }
            resource "terraform_data" "app" {
              input = terraform_data.zones
              lifecycle {
                precondition {
                  condition     = var.size > 2
                  error_message = "Too few nodes."
                }
              }
            }"#;
        workspace.write("main.tf", code);
        workspace.stagectl(UP).exits(1).says("Too few nodes.");
        assert!(!workspace.state().holds("terraform_data.network"));
    });
}

#[test]
#[ignore = "slow: a variant with a file"]
fn a_precondition_may_need_a_file_that_a_data_source_writes() {
    isolated(|| {
        let workspace = in_two_stages(
            r#"resource "terraform_data" "network" {}
            data "external" "build" { program = ["sh", "-c", "touch app.zip; echo '{}'"] }
            resource "terraform_data" "app" {
              depends_on = [data.external.build]
              lifecycle {
                precondition {
                  condition     = fileexists("${path.module}/app.zip")
                  error_message = "The archive is missing."
                }
              }
            }"#,
        );
        workspace.stagectl(UP).exits(0);
    });
}

#[test]
#[ignore = "slow: variants with a postcondition and a wrong key"]
fn a_postcondition_or_a_wrong_key_in_a_later_stage_stops_a_first_build() {
    isolated(|| {
        let workspace = in_two_stages(
            r#"variable "env" { default = "prod" }
            variable "size" { default = "big" }
            variable "nodes" { default = { big = 3 } }
            resource "terraform_data" "network" {}
            resource "terraform_data" "pool" {
              input = var.nodes[var.size]
            }
            resource "terraform_data" "app" {
              input = var.env
              lifecycle {
                postcondition {
                  condition     = self.input == "prod"
                  error_message = "Wrong environment."
                }
              }
            }"#,
        );
        for (variable, message) in [
            ("env=dev", "Wrong environment."),
            ("size=huge", "Invalid index"),
        ] {
            let up = workspace.stagectl(&format!("{UP} --var {variable}"));
            up.exits(1).says(message);
            assert_eq!(workspace.state().addresses(), [""; 0]);
        }
        workspace.stagectl(UP).exits(0);
    });
}
