//! `plan` fails where the run would, and then saves no approval.

use super::*;
use crate::rig::{isolated, with_cloud};

const SAVE: &str = "--save-approval approval.json";

#[test]
fn a_provider_that_cannot_be_configured_fails_the_plan() {
    with_cloud("cloud-only", |workspace, _| {
        let code = r#"
            provider "aws" { token = "never-issued" }
            resource "aws_s3_bucket" "logs" { name = "logs" }
            resource "terraform_data" "other" {}"#;
        workspace.write("main.tf", code);
        workspace.remove("stages.toml");
        workspace.terraform("plan").exits(1).says("refused:");

        let plan = workspace.stagectl(&format!("plan {SAVE}"));
        plan.exits(1).says("refused:");
        assert!(!workspace.path("approval.json").exists());
    });
}

#[test]
fn a_teardown_is_not_planned_while_a_required_variable_is_unset() {
    isolated(|| {
        let code = r#"
            variable "owner" {}
            resource "terraform_data" "app" { input = var.owner }"#;
        let workspace = workspace_of(&[("main.tf", code)]);
        workspace.stagectl(&format!("{UP} --var owner=us")).exits(0);

        stops(&workspace, &format!("plan --destroy {SAVE}"), 3).says("owner");
        assert!(!workspace.path("approval.json").exists());
    });
}

#[test]
fn check_plan_can_veto_the_plan_of_a_teardown_even_with_a_move_pending() {
    isolated(|| {
        let code = r#"
            resource "terraform_data" "old" {}
            resource "terraform_data" "app" {}"#;
        let stages = "[[stage]]\nname = 'base'\ntargets = 'terraform_data.new'\n\
                      [[stage]]\nname = 'apps'\ncheck_plan = [['false']]";
        let workspace = workspace_of(&[("main.tf", code), ("stages.toml", stages)]);
        workspace.terraform("apply -auto-approve").exits(0);
        workspace.edit("main.tf", "old", "new");
        let moved = "moved {\n  from = terraform_data.old\n  to = terraform_data.new\n}";
        workspace.write("moved.tf", moved);

        // While the move is pending, Terraform fails any targeted plan that leaves it out.
        for flags in ["", "--through apps"] {
            stops(&workspace, &format!("plan --destroy {SAVE} {flags}"), 4).says("check_plan");
            assert!(!workspace.path("approval.json").exists());
        }
    });
}
