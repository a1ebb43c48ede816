//! While a run is under way, only a hook may change its code or variables.

use super::*;
use crate::rig::{Program, isolated};

const SAVE: &str = "plan --save-approval approval.json";
const APPROVED: &str = "up --approval approval.json";
const CHANGED: &str = "has changed during this run";

const APP_CODE: &str = r#"
variable "tag" { default = "reviewed" }
resource "terraform_data" "app" { input = var.tag }
"#;

const STAGES: &str = r#"
[[stage]]
name = "first"
targets = ["terraform_data.first"]

[[stage]]
name = "second"
"#;

/// A workspace with nothing built, whose first stage runs `command` in a provisioner, and whose
/// second holds `app`. The file `unreviewed` is another version of `app.tf`.
fn workspace_that_runs(command: &str) -> Workspace {
    let first = format!(
        r#"resource "terraform_data" "first" {{
             provisioner "local-exec" {{ command = {command:?} }}
           }}"#
    );
    workspace_of(&[
        ("first.tf", &first),
        ("app.tf", APP_CODE),
        ("unreviewed", &APP_CODE.replace("var.tag", "\"unreviewed\"")),
        ("stages.toml", STAGES),
    ])
}

/// Like `workspace_that_runs`, but `command` is the second stage's `before_up` hook.
fn workspace_with_hook(command: &str) -> Workspace {
    let workspace = workspace_that_runs("true");
    add_hook(&workspace, command);
    workspace
}

fn add_hook(workspace: &Workspace, command: &str) {
    let hook = format!(r#"before_up = [["sh", "-c", {command:?}]]"#);
    workspace.write("stages.toml", [STAGES, &hook].concat());
}

#[test]
fn a_file_that_is_removed_in_mid_run_stops_the_run_and_its_resources_stay() {
    isolated(|| {
        let workspace = workspace_that_runs("rm db.tf");
        workspace.write("db.tf", r#"resource "terraform_data" "db" {}"#);
        let build = "apply -auto-approve -target=terraform_data.db";
        workspace.terraform(build).exits(0);

        let up = workspace.stagectl(UP);
        let held = ["terraform_data.db", "terraform_data.first"];
        assert_eq!(workspace.state().addresses(), held);
        up.exits(1).says(CHANGED).says("db.tf");
    });
}

#[test]
fn variables_that_change_in_mid_run_stop_the_run() {
    isolated(|| {
        let workspace = workspace_that_runs(r#"echo 'tag = "late"' > late.auto.tfvars"#);
        let up = workspace.stagectl(UP);
        assert_eq!(workspace.state().addresses(), ["terraform_data.first"]);
        up.exits(1).says(CHANGED).says("late.auto.tfvars");
    });
}

#[test]
fn a_hook_does_not_excuse_a_change_that_came_before_it() {
    isolated(|| {
        let workspace = workspace_that_runs("cp unreviewed app.tf");
        add_hook(&workspace, "true");
        let up = workspace.stagectl(UP);
        assert_eq!(workspace.state().addresses(), ["terraform_data.first"]);
        up.exits(1).says(CHANGED).says("app.tf");
    });
}

#[test]
fn code_that_is_swapped_in_mid_run_is_not_covered_by_the_approval() {
    isolated(|| {
        let workspace = workspace_that_runs("cp unreviewed app.tf");
        workspace.stagectl(SAVE).exits(0);
        let up = workspace.stagectl(APPROVED);
        assert_eq!(workspace.state().addresses(), ["terraform_data.first"]);
        up.exits(4).says(CHANGED).says("app.tf");
    });
}

#[test]
fn under_an_approval_a_hook_may_not_change_code() {
    isolated(|| {
        let workspace = workspace_with_hook("cp unreviewed app.tf");
        workspace.stagectl(SAVE).exits(0);
        let up = workspace.stagectl(APPROVED);
        assert_eq!(workspace.state().addresses(), ["terraform_data.first"]);
        up.exits(4).says("app.tf");
    });
}

#[test]
fn under_an_approval_a_hook_may_change_variables() {
    isolated(|| {
        let workspace = workspace_with_hook(r#"echo 'tag = "built"' > tag.auto.tfvars"#);
        workspace.stagectl(SAVE).exits(0);
        workspace.stagectl(APPROVED).exits(0);
        assert_eq!(input_of(&workspace, "app"), "built");
    });
}

#[test]
fn variables_that_a_hook_writes_are_applied_although_the_survey_was_empty() {
    isolated(|| {
        let workspace = workspace_with_hook(r#"echo 'tag = "built"' > tag.auto.tfvars"#);
        workspace.terraform("apply -auto-approve").exits(0);
        workspace.stagectl(UP).exits(0);
        assert_eq!(input_of(&workspace, "app"), "built");
    });
}

#[test]
fn code_that_a_hook_adds_is_applied_although_the_survey_was_empty() {
    isolated(|| {
        let workspace =
            workspace_with_hook(r#"echo 'resource "terraform_data" "new" {}' > new.tf"#);
        workspace.terraform("apply -auto-approve").exits(0);
        workspace.stagectl(UP).exits(0);
        assert!(workspace.state().holds("terraform_data.new"));
    });
}

#[test]
fn another_run_s_write_between_two_steps_is_noticed_under_plan_encryption() {
    isolated(|| {
        let encryption = r#"terraform {
          encryption {
            key_provider "pbkdf2" "main" {
              passphrase = "only for these tests"
              iterations = 200000
            }
            method "aes_gcm" "main" { keys = key_provider.pbkdf2.main }
            plan { method = method.aes_gcm.main }
          }
        }"#;
        let other_run = "$STAGECTL_TERRAFORM apply -auto-approve -var tag=theirs";
        let mut workspace = workspace_with_hook(other_run);
        workspace.use_program(Program::Tofu);
        workspace.write("encryption.tf", encryption);
        let up = workspace.stagectl(UP);
        assert_eq!(input_of(&workspace, "app"), "theirs");
        up.exits(1).says("someone else has changed the state");

        workspace.write("stages.toml", STAGES);
        workspace.stagectl(UP).exits(0);
        assert_eq!(input_of(&workspace, "app"), "reviewed");
    });
}
