//! Which conditions of later steps stop a first build, and what its plan may cover.

use super::{Case, EKS, project};
use crate::engine::facts::later_steps::{
    LaterSteps, may_reach_ambient_cluster, plannable_without_servers,
};
use crate::engine::facts::step::Step;
use crate::model::change::Diagnostic;
use crate::model::state::State;

#[test]
fn a_later_condition_is_checked_first_only_if_nothing_can_change_its_inputs() {
    let script = r#"provisioner "local-exec" {}"#;
    let hook = r#"after_up = [["true"]]"#;
    for (condition, repetition, in_first, hook, expected) in [
        ("var.size > 2", "", "", "", true),
        ("var.size > 2", "", script, "", true),
        ("var.size > 2", "", "", hook, false),
        ("data.a_b.caller.id == 1", "", "", "", true),
        ("data.a_b.lookup.id == 1", "", "", "", false),
        ("var.size > 2", "count = data.a_b.lookup.id", "", "", false),
        ("var.size > 2", "count = 0", "", "", false),
        ("local.has_file", "", "", "", true),
        ("local.has_file", "", script, "", false),
    ] {
        let code = format!(
            r#"locals {{ has_file = fileexists("key") }}
               data "a_b" "caller" {{}}
               data "a_b" "lookup" {{ name = "a" }}
               resource "a_b" "first" {{
                 {in_first}
               }}
               resource "a_b" "second" {{
                 {repetition}
                 lifecycle {{
                   precondition {{ condition = {condition} }}
                 }}
               }}"#
        );
        let stages = format!(
            "[[stage]]\nname = \"one\"\ntargets = [\"a_b.first\"]\n{hook}\n[[stage]]\nname = \"two\""
        );
        let case = Case::new(&code, &stages);
        let first = Step {
            allowed: case.blocks("first"),
            ..Step::default()
        };
        let later = LaterSteps::new(case.facts(), |_, _| false);
        let conditions = case.project.workspace.conditions();
        assert_eq!(
            later.have_conditions(&conditions, &first),
            expected,
            "{code}\n{stages}"
        );
    }
}

#[test]
fn the_plan_before_a_first_build_leaves_out_all_that_may_dial_a_cluster() {
    let objects = r#"
        resource "kubernetes_config_map_v1" "plain" {}
        resource "helm_release" "release" {}
        resource "helm_release" "upgraded" { upgrade_install = true }
        resource "kubernetes_manifest" "manifest" {}
        resource "kubernetes_namespace_v1" "imported" {}
        import { to = kubernetes_namespace_v1.imported }
        data "kubernetes_service_v1" "read" {}
        data "external" "script" {}
        resource "aws_route53_record" "dependent" { to = data.kubernetes_service_v1.read.ip }"#;
    let blocks = plannable_without_servers(&project(&format!("{EKS}{objects}"), ""));
    let mut names = Vec::from_iter(blocks.iter().map(|block| &*block.resource.name));
    names.sort_unstable();
    assert_eq!(names, ["eks", "plain", "release", "vpc"]);
}

#[test]
fn the_ambient_kubeconfig_is_hidden_only_if_no_provider_can_mean_it() {
    let read = r#"data "kubernetes_service_v1" "read" {}"#;
    let of_ambient = r#"
        provider "kubernetes" { alias = "ambient" }
        resource "kubernetes_secret_v1" "copy" { provider = kubernetes.ambient }"#;
    let backend = "terraform {\nbackend \"kubernetes\" {}\n}";
    for (blocks, expected) in [
        (vec![EKS, read], true),
        (vec![EKS], false),
        (vec![read], false),
        (vec![EKS, read, of_ambient], false),
        (vec![EKS, read, backend], false),
    ] {
        let code = blocks.join("\n");
        let found = may_reach_ambient_cluster(&project(&code, ""), &State::default());
        assert_eq!(found, expected, "{code}");
    }
}

#[test]
fn a_postcondition_is_checked_first_only_if_its_own_block_is_final() {
    for (arguments, role, expected) in [
        ("", "var.role", true),
        ("name = 1", "var.role", false),
        ("depends_on = [a_b.first]", "var.role", false),
        ("", "a_b.first.arn", false),
    ] {
        let code = format!(
            r#"resource "a_b" "first" {{}}
               provider "aws" {{ role = {role} }}
               data "aws_caller_identity" "me" {{
                 {arguments}
                 lifecycle {{
                   postcondition {{ condition = self.account_id == var.account }}
                 }}
               }}"#
        );
        let case = Case::new(&code, "");
        let later = LaterSteps::new(case.facts(), |_, _| false);
        let conditions = case.project.workspace.conditions();
        assert_eq!(
            later.have_conditions(&conditions, &Step::default()),
            expected,
            "{code}"
        );
    }
}

#[test]
fn a_failed_expression_stops_the_run_only_if_it_reads_nothing_but_variables() {
    let hook = r#"after_up = [["true"]]"#;
    for (value, other, hook, expected) in [
        ("var.sizes[var.env]", "", "", true),
        ("var.sizes[var.env]", "", hook, false),
        (
            "var.sizes[var.env]",
            "count = data.a_b.lookup.id",
            "",
            false,
        ),
        ("var.sizes[a_b.first.name]", "", "", false),
        ("data.a_b.lookup.ids[0]", "", "", false),
        ("var.sizes[file(var.env)]", "", "", false),
    ] {
        let code = format!(
            r#"resource "a_b" "second" {{
                 size = {value}
                 {other}
               }}
               data "a_b" "lookup" {{ name = "a" }}
               resource "a_b" "first" {{}}"#
        );
        let stages = format!(
            "[[stage]]\nname = \"one\"\ntargets = [\"a_b.first\"]\n{hook}\n[[stage]]\nname = \"two\""
        );
        let case = Case::new(&code, &stages);
        let second = case.blocks("second").pop_first().unwrap();
        let mut location = case.project.workspace.resources[&second].location.clone();
        location.line += 1;
        let errors = [Diagnostic {
            summary: "Invalid index".to_owned(),
            location: Some(location),
            ..Diagnostic::default()
        }];
        let later = LaterSteps::new(case.facts(), |_, _| false);
        assert_eq!(
            later.failed_expressions(&errors).len(),
            usize::from(expected),
            "{code}"
        );
    }
}
