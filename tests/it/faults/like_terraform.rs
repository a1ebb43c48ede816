//! A run handles whatever one plain `apply` or `destroy` handles, in the same order and with the
//! same final state.

use serde_json::json;

use super::*;
use crate::rig::Action::{Create, Delete};
use crate::rig::{STAGECTL, isolated, with_cloud};

/// A change of `var.v` updates the cluster, so that `up` cannot apply everything in one step.
const CLUSTER: &str = r#"
variable "v" { default = 1 }
resource "terraform_data" "cluster" { input = var.v }
"#;

/// A `stages.toml` with three stages: `first`, the cluster, and the rest.
fn stages(first: &str) -> String {
    format!(
        r#"
[catalog]
clusters = ["terraform_data.cluster"]

[[stage]]
name = "first"
targets = ["{first}"]

[[stage]]
name = "cluster"
targets = ["terraform_data.cluster"]

[[stage]]
name = "apps"
"#
    )
}

#[test]
fn create_before_destroy_is_inherited_from_an_unchanged_resource_of_a_later_stage() {
    with_cloud("cloud-only", |workspace, cloud| {
        let code = r#"
            resource "aws_s3_bucket" "a" { name = "a${var.v}" }
            resource "aws_iam_role" "reader" {
              name       = "reader"
              depends_on = [aws_s3_bucket.a]
              lifecycle { create_before_destroy = true }
            }"#;
        workspace.write("main.tf", [CLUSTER, code].concat());
        workspace.write("stages.toml", stages("aws_s3_bucket.a"));
        workspace.terraform("apply -auto-approve").exits(0);
        let built = cloud.ledger().0.len();

        workspace.terraform("apply -auto-approve -var v=2").exits(0);
        workspace.stagectl(&format!("{UP} --var v=3")).exits(0);
        let ledger = cloud.ledger();
        let entries = ledger.0[built..].iter();
        assert_eq!(
            Vec::from_iter(entries.map(|entry| (entry.action, entry.resource.as_str()))),
            [
                (Create, "aws_s3_bucket.a2"),
                (Delete, "aws_s3_bucket.a1"),
                (Create, "aws_s3_bucket.a3"),
                (Delete, "aws_s3_bucket.a2"),
            ]
        );
    });
}

#[test]
fn a_module_can_be_moved_and_lose_a_resource_in_one_edit() {
    isolated(|| {
        let kept = r#"resource "terraform_data" "kept" {}"#;
        let lost = r#"resource "terraform_data" "lost" {}"#;
        let workspace = workspace_of(&[
            ("main.tf", CLUSTER),
            ("call.tf", r#"module "old" { source = "./part" }"#),
            ("part/kept.tf", kept),
            ("part/lost.tf", lost),
            ("stages.toml", &stages("module.new")),
        ]);
        workspace.terraform("apply -auto-approve").exits(0);
        let id_in = |module: &str| {
            let address = format!("module.{module}.terraform_data.kept");
            workspace.state().instance(&address)["attributes"]["id"].clone()
        };
        let id = id_in("old");

        workspace.edit("call.tf", "old", "new");
        let moved = "moved {\n  from = module.old\n  to = module.new\n}";
        workspace.write("moved.tf", moved);
        workspace.remove("part/lost.tf");
        workspace.stagectl(&format!("{UP} --var v=2")).exits(0);
        assert_eq!(
            workspace.state().addresses(),
            ["module.new.terraform_data.kept", "terraform_data.cluster"]
        );
        assert_eq!(id_in("new"), id);
        assert_eq!(input_of(&workspace, "cluster"), "2");
    });
}

#[test]
fn a_new_depends_on_is_stored_with_one_apply_and_then_up_is_one_call_again() {
    isolated(|| {
        let code = r#"
            resource "terraform_data" "role" {}
            resource "terraform_data" "chart" {}"#;
        let workspace = workspace_of(&[("main.tf", code)]);
        workspace.stagectl(UP).exits(0);
        let dependent = r#""chart" { depends_on = [terraform_data.role] }"#;
        workspace.edit("main.tf", r#""chart" {}"#, dependent);

        workspace.stagectl(UP).exits(0);
        assert_eq!(
            workspace.state().instance("terraform_data.chart")["dependencies"],
            json!(["terraform_data.role"])
        );
        assert_eq!(workspace.costly_calls(), ["plan", "apply"]);
        workspace.stagectl(UP).exits(0);
        assert_eq!(workspace.costly_calls(), ["plan"]);
    });
}

#[test]
fn down_copes_with_more_addresses_than_fit_on_a_command_line() {
    isolated(|| {
        // The addresses come to 640 kB, which is too much for the command line: it may take only a
        // quarter of the stack's limit.
        let code = r#"
            resource "terraform_data" "base" {}
            module "tenant" {
              source   = "./tenant"
              for_each = toset([for number in range(40) : format("%016000d", number)])
            }"#;
        let stages = "[[stage]]\nname = 'base'\ntargets = 'terraform_data.base'\n\
                      [[stage]]\nname = 'tenants'";
        let workspace = workspace_of(&[
            ("main.tf", code),
            ("tenant/main.tf", r#"resource "terraform_data" "this" {}"#),
            ("stages.toml", stages),
        ]);
        let quietly = "terraform init >/dev/null && terraform apply -auto-approve >/dev/null";
        workspace.run(&format!("sh -c '{quietly}'")).exits(0);
        assert_eq!(workspace.state().addresses().len(), 41);

        let script = r#"ulimit -s 2048 && "$0" down --auto-approve --through tenants"#;
        let down = shlex::try_join(["sh", "-c", script, STAGECTL]).unwrap();
        workspace.run(&down).exits(0);
        assert!(workspace.state().addresses() == ["terraform_data.base"]);
    });
}

#[test]
fn down_removes_the_outputs_when_no_resource_is_left() {
    isolated(|| {
        let code = r#"output "address" { value = "shop.example" }"#;
        let workspace = workspace_of(&[("main.tf", code)]);
        workspace.stagectl(UP).exits(0);
        assert_eq!(workspace.state().output("address"), "shop.example");
        workspace.stagectl(DOWN).exits(0);
        assert_eq!(workspace.state().0["outputs"], json!({}));
    });
}
