//! What a plan or a state marks as sensitive is masked wherever a copy of it is shown.
//!
//! `terraform_data` copies its `input` to its `output` without the mark, as the Helm provider
//! copies a release's `values` to its `metadata`.

use serde_json::Value;

use super::*;
use crate::rig::{Program, StateServer, with_cloud};

const FILES: &str = "--report report.json --markdown report.md";

/// The output of a run, every file that it wrote, and its kept log.
fn all_that_was_said(workspace: &Workspace, run: &Finished) -> String {
    let mut text = run.output();
    for file in [
        "report.json",
        "report.md",
        "comment.json",
        "summary.md",
        "outputs.env",
        "step-outputs",
    ] {
        if workspace.path(file).exists() {
            text += &workspace.read(file);
            workspace.remove(file);
        }
    }
    text + &workspace.stagectl("logs").exits(0).stdout
}

#[track_caller]
fn assert_hides(text: &str, secrets: &[&str]) {
    for secret in secrets {
        assert!(!text.contains(secret), "{secret} is in:\n{text}");
    }
    assert!(text.contains("(masked)"), "no copy was shown in:\n{text}");
}

fn in_github_job(workspace: &mut Workspace) {
    workspace.set_env("GITHUB_ACTIONS", "true");
    workspace.set_env("GITHUB_STEP_SUMMARY", workspace.path("summary.md"));
    workspace.set_env("GITHUB_OUTPUT", workspace.path("step-outputs"));
}

fn generated_password(workspace: &Workspace) -> String {
    let state = workspace.state();
    let result = &state.instance("random_password.db")["attributes"]["result"];
    result.as_str().unwrap().to_owned()
}

#[test]
fn a_release_s_metadata_shows_neither_a_generated_password_nor_an_old_short_variable() {
    with_cloud("gate-token", |workspace, _| {
        workspace.copy_in("tests/fixtures/eks/chart", "chart");
        let release = r#"
            terraform {
              required_providers {
                helm = { source = "hashicorp/helm", version = "3.1.2" }
              }
            }
            provider "helm" {
              kubernetes = {
                host                   = local.endpoint
                cluster_ca_certificate = local.authority
                token                  = local.token
              }
            }
            variable "pin" { sensitive = true }
            resource "random_password" "db" {
              length  = 20
              special = false
            }
            resource "helm_release" "app" {
              name   = "app"
              chart  = "./chart"
              values = [yamlencode({ password = random_password.db.result, pin = var.pin })]
            }"#;
        workspace.write("release.tf", release);
        workspace
            .stagectl(&format!("{UP} --var pin=old4zq"))
            .exits(0);
        in_github_job(workspace);

        // Only the full diff has the `metadata` that copies the values.
        let plan = format!("plan --full-diff --var pin=new7xw --comment comment.json {FILES}");
        let plan = workspace.stagectl(&plan).exits(0);
        assert!(workspace.read("comment.json").contains("metadata"));
        assert_hides(
            &all_that_was_said(workspace, &plan),
            &[&generated_password(workspace), "old4zq", "new7xw"],
        );
    });
}

const COPIES: &str = r#"
    variable "pin" { sensitive = true }
    variable "key" { sensitive = true }
    resource "terraform_data" "copies" {
      input = {
        open   = "open-to-all"
        pin    = var.pin
        key    = "${var.key}-first\n${var.key}-second\n"
        quoted = "\"<${var.key}>\\"
        json   = jsonencode({ nested = "${var.key}<&>" })
        yaml   = yamlencode({ nested = { pin = var.pin, text = "${var.key} # text" } })
      }
    }"#;

#[test]
fn old_values_are_masked_in_every_form_and_every_place() {
    for program in [Program::Terraform, Program::OldestTofu] {
        let mut workspace = workspace_of(&[("main.tf", COPIES)]);
        workspace.use_program(program);
        let _server = StateServer::attach(&mut workspace);
        let old = "--var pin=old4zq --var key=hidden-old";
        workspace.stagectl(&format!("{UP} {old}")).exits(0);

        let new = "--var pin=new7xw --var key=hidden-new";
        for command in ["plan --comment comment.json", "plan --format json", UP] {
            let run = workspace.stagectl(&format!("{command} {new} {FILES}"));
            let run = run.exits(0).says("open-to-all");
            let as_json = |arguments: &str| arguments.contains("-json");
            let mut calls = workspace.calls();
            calls.retain(|call| call.subcommand == "show" && as_json(&call.arguments));
            assert_hides(
                &all_that_was_said(&workspace, &run),
                &["hidden-", "old4zq", "new7xw"],
            );
            assert_eq!(calls.len(), 1, "the plan's JSON is rendered once");
        }

        workspace.stagectl(&format!("{UP} {new}")).exits(0);
        let calls = workspace.calls();
        let calls = Vec::from_iter(calls.iter().map(|call| &*call.subcommand));
        assert_eq!(calls, ["version", "state", "plan"]);
    }
}

#[test]
fn a_value_that_only_the_plan_marks_is_masked_in_the_diff_and_in_a_provisioner_s_output() {
    let code = r#"
        resource "terraform_data" "marked" { input = sensitive(file("licence")) }
        resource "terraform_data" "copy" {
          input = "is ${file("licence")}"
          provisioner "local-exec" { command = "cat licence" }
        }"#;
    let workspace = workspace_of(&[("main.tf", code), ("licence", "hidden-licence")]);
    for command in ["plan", UP] {
        let run = workspace.stagectl(command).exits(0).says("is (masked)");
        assert_hides(&all_that_was_said(&workspace, &run), &["hidden-"]);
    }
}

#[test]
fn a_value_that_only_the_plan_marks_is_masked_in_the_output_of_a_removed_block() {
    let before = r#"
        resource "terraform_data" "marked" { input = "none" }
        resource "terraform_data" "old" {}"#;
    let after = r#"
        resource "terraform_data" "marked" { input = sensitive(file("licence")) }
        removed {
          from = terraform_data.old
          lifecycle { destroy = true }
          provisioner "local-exec" {
            when    = destroy
            command = "echo it is $(cat licence)"
          }
        }"#;
    let workspace = workspace_of(&[("main.tf", before), ("licence", "hidden-licence")]);
    workspace.stagectl(UP).exits(0);
    workspace.write("main.tf", after);
    let up = workspace.stagectl(&format!("{UP} --format json"));
    let up = up.exits(0).says("it is (masked)");
    assert_hides(&all_that_was_said(&workspace, &up), &["hidden-"]);
}

#[test]
fn a_password_that_an_apply_has_just_made_is_masked_in_its_warnings_and_errors() {
    let code = r#"
        resource "random_password" "db" {
          length  = 20
          special = false
        }
        resource "terraform_data" "copy" { input = random_password.db.result }
        check "warning" {
          assert {
            condition     = terraform_data.copy.output == ""
            error_message = "It warns of ${nonsensitive(random_password.db.result)}."
          }
        }
        output "error" {
          value = 1
          precondition {
            condition     = terraform_data.copy.output == "" || !fileexists("fails")
            error_message = "It fails on ${nonsensitive(random_password.db.result)}."
          }
        }"#;
    for (file, code_on_exit, message) in [("other", 0, "It warns of"), ("fails", 1, "It fails on")]
    {
        let workspace = workspace_of(&[("main.tf", code), (file, "")]);
        let up = workspace.stagectl(&format!("{UP} --format json {FILES}"));
        let up = up.exits(code_on_exit).says(message);
        assert_hides(
            &all_that_was_said(&workspace, &up),
            &[&generated_password(&workspace)],
        );
    }
}

#[test]
fn an_output_that_copies_a_secret_is_withheld_and_a_host_beside_a_secret_is_not() {
    let code = r#"
        resource "terraform_data" "pin" { input = sensitive("pin4zq") }
        resource "terraform_data" "values" {
          input = sensitive(yamlencode({ password = "hidden-password", host = "app.example.test" }))
        }
        output "pin" { value = "pin4zq" }
        output "login" { value = { url = "postgres://app:hidden-password@db" } }
        output "host" { value = "app.example.test" }
        resource "terraform_data" "members" {
          input = sensitive({
            TIER     = "production"
            REPLICAS = "3"
            document = yamlencode({ users = { alice = "hidden-CCCC2222" } })
          })
        }
        output "alice" { value = "is hidden-CCCC2222" }
        output "url" { value = "https://production.example.test" }
        output "zones" { value = "3" }"#;
    let stages = "[ci]\nlocal_state = true";
    let mut workspace = workspace_of(&[("main.tf", code), ("stages.toml", stages)]);
    in_github_job(&mut workspace);
    // The second run has no change, so only the state tells it what is sensitive.
    for _ in 0..2 {
        let up = workspace.stagectl(&format!("{UP} --dotenv outputs.env"));
        let up = up.exits(0).says(r#"host = "app.example.test""#);
        let dotenv = workspace.read("outputs.env");
        assert_hides(&all_that_was_said(&workspace, &up), &["pin4zq", "hidden-"]);
        assert_eq!(
            dotenv,
            "TF_OUTPUT_HOST=app.example.test\n\
             TF_OUTPUT_URL=https://production.example.test\n\
             TF_OUTPUT_ZONES=3\n"
        );
    }
}

#[test]
fn a_hook_before_the_first_apply_does_not_show_a_sensitive_variable() {
    let code = r#"
        variable "key" { sensitive = true }
        resource "terraform_data" "a" { input = var.key }"#;
    let stages = "[[stage]]\nname = 'all'\ntargets = 'terraform_data.a'\nbefore_up = [['say-key']]";
    let mut workspace = workspace_of(&[("main.tf", code), ("stages.toml", stages)]);
    workspace.install("say-key", "echo \"key is $TF_VAR_key\"");
    workspace.set_env("TF_VAR_key", "hidden-key");
    let up = workspace.stagectl(UP).exits(0);
    up.says("key is (masked)").never_says("hidden-");
}

#[test]
fn a_sensitive_variable_that_a_hook_declares_is_masked_in_the_next_hook_s_output() {
    let stages = r#"
        [[stage]]
        name = "first"
        targets = "terraform_data.a"
        before_up = [["cp", "key.txt", "key.tf"]]
        after_up = [["say-key"]]"#;
    let mut workspace = workspace_of(&[
        ("main.tf", r#"resource "terraform_data" "a" {}"#),
        ("key.txt", r#"variable "key" { sensitive = true }"#),
        ("stages.toml", stages),
    ]);
    workspace.install("say-key", "echo \"key is $TF_VAR_key\"");
    workspace.set_env("TF_VAR_key", "hidden-key");
    let up = workspace.stagectl(UP).exits(0);
    up.says("key is (masked)").never_says("hidden-");
}

#[test]
fn an_address_stays_readable_when_a_secret_is_one_of_its_words() {
    let code = r#"resource "terraform_data" "postgres" { input = sensitive("postgres") }"#;
    let workspace = workspace_of(&[("main.tf", code)]);
    workspace.stagectl(UP).exits(0);
    let plan = workspace.stagectl("plan --destroy").exits(0);
    plan.says("terraform_data.postgres will be destroyed")
        .says(r#"output = "(masked)""#);
}

/// stagectl's greatest resident memory, with a state that has a sensitive text of this many lines.
fn peak_kilobytes(lines: usize) -> usize {
    let stages =
        "[[stage]]\nname = 'all'\ntargets = 'terraform_data.a'\nafter_up = [['note-peak']]";
    let code = r#"resource "terraform_data" "a" {}"#;
    let workspace = workspace_of(&[("main.tf", code), ("stages.toml", stages)]);
    let note_peak = "read _ _ _ parent _ </proc/self/stat\n\
                     awk '/^VmHWM:/ { print $2 }' /proc/$parent/status >peak\n\
                     echo hidden-0-0-in-a-line-that-is-as-long-as-those-of-a-private-key";
    workspace.install("note-peak", note_peak);
    workspace.terraform("apply -auto-approve").exits(0);

    let mut state = workspace.read_json(STATE);
    for file in 0..20 {
        let line = |line| {
            format!("hidden-{file}-{line}-in-a-line-that-is-as-long-as-those-of-a-private-key\n")
        };
        let text: String = (0..lines / 20).map(line).collect();
        let mut resource = state["resources"][0].clone();
        resource["mode"] = "data".into();
        resource["type"] = "terraform_remote_state".into();
        resource["name"] = format!("gone{file}").into();
        let instance = &mut resource["instances"][0];
        instance["attributes"] = serde_json::json!({"backend": text});
        instance["sensitive_attributes"] =
            serde_json::json!([[{"type": "get_attr", "value": "backend"}]]);
        let Value::Array(resources) = &mut state["resources"] else {
            panic!("the state has no resources");
        };
        resources.push(resource);
    }
    workspace.write(STATE, state.to_string());
    workspace.edit("main.tf", "{}", "{ input = 1 }");
    let up = workspace.stagectl(UP).exits(0);
    up.says("(masked)").never_says("hidden-");
    workspace.read("peak").trim().parse().unwrap()
}

#[test]
#[ignore = "slow: reads a state of 30 MB"]
fn a_large_sensitive_state_takes_less_memory_than_its_size() {
    let few = peak_kilobytes(20);
    let many = peak_kilobytes(450_000);
    assert!(many < few + 30_000, "{few} kB grew to {many} kB");
}
