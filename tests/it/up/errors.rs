//! An error in the code stops a run before its first change, unless an earlier step can cure it.

use super::*;
use crate::rig::Action::Delete;
use crate::rig::{Program, isolated, with_cloud};

#[test]
fn an_error_in_a_later_stage_s_expression_stops_plan_and_up_at_once() {
    with_cloud("cloud-only", |workspace, cloud| {
        up(workspace, "");
        let resources = cloud.resources();
        let new = r#"resource "aws_iam_role" "new" { name = "new" }"#;
        workspace.write("new.tf", new);
        workspace.edit(
            "stages.toml",
            "targets = [\"aws_nat",
            "targets = [\"aws_iam_role.new\", \"aws_nat",
        );
        let checked = "variable \"v\" {\nvalidation {\ncondition = var.v > 1\nerror_message = \"Too few.\"\n}\n}";
        workspace.write("checked/main.tf", checked);
        let guard = r#"data "google_client_config" "caller" {}
            resource "terraform_data" "guard" {
              lifecycle {
                precondition {
                  condition     = data.google_client_config.caller.name == "prod"
                  error_message = "Wrong account."
                }
              }
            }"#;
        for (text, code, message) in [
            (guard, 1, "Wrong account."),
            (
                r#"resource "aws_s3_bucket" "late" { name = cidrsubnet("10.0.0/16", 4, length(aws_vpc.main.name)) }"#,
                1,
                "invalid CIDR",
            ),
            (
                r#"output "late" { value = split(",", aws_vpc.main.name)[7] }"#,
                1,
                "Invalid index",
            ),
            (
                "module \"m\" {\nsource = \"./checked\"\nv = length(aws_vpc.main[*])\n}",
                3,
                "Too few.",
            ),
        ] {
            workspace.write("late.tf", text);
            workspace.stagectl("plan").exits(code).says(message);
            let up = workspace.stagectl("up --auto-approve --replace aws_nat_gateway.main");
            up.exits(code).says(message);
            assert_eq!(cloud.resources(), resources);
            assert_eq!(cloud.ledger().resources(Delete), [""; 0]);
        }
    });
}

#[test]
fn a_lookup_that_fails_stops_up_before_a_replacement_that_cannot_cure_it() {
    with_cloud("cloud-only", |workspace, cloud| {
        up(workspace, "");
        workspace.write(
            "late.tf",
            r#"data "aws_eks_cluster" "typo" { name = "mian" }"#,
        );
        let up = workspace.stagectl("up --auto-approve --replace aws_nat_gateway.main");
        up.exits(1)
            .says("data.aws_eks_cluster.typo")
            .says("--through");
        assert_eq!(cloud.ledger().resources(Delete), [""; 0]);
    });
}

#[test]
fn what_an_earlier_stage_will_make_is_warned_of_and_then_found() {
    isolated(|| {
        for reader in [
            r#"variable "file" { default = "made" }
            resource "terraform_data" "reader" { input = file(var.file) }"#,
            r#"data "terraform_remote_state" "own" { backend = "local" }
            resource "terraform_data" "reader" { input = data.terraform_remote_state.own.outputs.made }"#,
        ] {
            let workspace = Workspace::empty();
            workspace.write("main.tf", r#"resource "terraform_data" "old" {}"#);
            up(&workspace, "");
            let maker = r#"resource "terraform_data" "maker" {
                  provisioner "local-exec" { command = "touch made" }
                }
                output "made" { value = terraform_data.maker.id }"#;
            workspace.write("new.tf", format!("{maker}\n{reader}"));
            // A data source is read again in each plan, so it may share a stage with the resource
            // that it waits for.
            let lookup = reader
                .starts_with("data")
                .then_some("\"data.terraform_remote_state.own\"");
            let targets = format!("[\"terraform_data.maker\", {}]", lookup.unwrap_or_default());
            let stages = format!("[[stage]]\nname = \"make\"\ntargets = {targets}");
            workspace.write("stages.toml", stages);

            workspace
                .stagectl("plan")
                .exits(0)
                .says("this error stops `up`");
            up(&workspace, "");
            assert!(workspace.state().holds("terraform_data.reader"));
        }
    });
}

#[test]
fn opentofu_s_unknown_enabled_is_planned_again_like_a_count() {
    isolated(|| {
        let mut workspace = Workspace::empty();
        workspace.use_program(Program::Tofu);
        let main = r#"resource "terraform_data" "a" {}
            resource "terraform_data" "b" {
              lifecycle { enabled = terraform_data.a.id != "" }
            }"#;
        workspace.write("main.tf", main);
        workspace.stagectl("plan").exits(0).says("deferred");
        up(&workspace, "");
        assert!(workspace.state().holds("terraform_data.b"));
    });
}

#[test]
fn a_chain_of_unknown_keys_is_followed_only_so_far_and_the_next_run_goes_on() {
    isolated(|| {
        let workspace = Workspace::empty();
        let mut main = "resource \"terraform_data\" \"r0\" { count = 1 }\n".to_owned();
        for (before, n) in (0..).zip(1..=9) {
            main += &format!(
                "resource \"terraform_data\" \"r{n}\" {{ count = signum(length(terraform_data.r{before}[0].id)) }}\n"
            );
        }
        workspace.write("main.tf", main);
        let first = workspace.stagectl("up --auto-approve");
        first.exits(1).says("Invalid count argument");
        assert_eq!(workspace.count_calls("apply"), 8);
        up(&workspace, "");
        assert_settled(&workspace);
    });
}
