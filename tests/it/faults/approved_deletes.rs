//! An approval covers a delete only if its plan showed that delete and recorded the resource's ID.

use serde_json::json;

use super::*;
use crate::rig::isolated;

const STAGES: &str = r#"
[[stage]]
name = "data"
targets = ["terraform_data.store"]

[[stage]]
name = "apps"
"#;

const BUILT: &str = r#"
resource "terraform_data" "old_store" {}
resource "terraform_data" "web" {}
"#;

/// Both resources are yet to be moved: one by a block, and one by gaining `count`.
const MOVED: &str = r#"
resource "terraform_data" "store" {}
resource "terraform_data" "web" { count = 1 }
moved {
  from = terraform_data.old_store
  to   = terraform_data.store
}
"#;

#[test]
fn a_pending_move_in_an_earlier_stage_is_not_approved_for_deletion() {
    isolated(|| {
        let workspace = workspace_of(&[("main.tf", BUILT), ("stages.toml", STAGES)]);
        workspace.terraform("apply -auto-approve").exits(0);
        workspace.write("main.tf", MOVED);
        let save = "plan --destroy --through apps --save-approval approval.json";
        workspace.stagectl(save).exits(0);
        let expected = json!([
            {"address": "terraform_data.web", "action": "delete"},
            {"address": "terraform_data.web[0]", "action": "delete"},
        ]);
        assert_eq!(workspace.read_json("approval.json")["changes"], expected);

        let down = "down --approval approval.json";
        stops(&workspace, down, 4).says("delete terraform_data.store");
        workspace
            .stagectl(&format!("{down} --through apps"))
            .exits(0);
        assert_eq!(workspace.state().addresses(), ["terraform_data.store"]);
    });
}

/// Saves an approval, and takes the fields out of it that release 0.1.0 did not write.
fn save_without_ids(workspace: &Workspace, flags: &str) {
    let save = format!("plan {flags} --save-approval approval.json");
    workspace.stagectl(&save).exits(0);
    let mut approval = workspace.read_json("approval.json");
    let fields = approval.as_object_mut().unwrap();
    fields.retain(|name, _| name != "ids" && name != "values");
    let changes = fields["changes"].as_array_mut().unwrap();
    changes.retain(|change| change["action"] != "invoke");
    workspace.write("approval.json", approval.to_string());
}

#[test]
fn an_approval_without_ids_creates_but_does_not_destroy_what_was_rebuilt() {
    isolated(|| {
        let workspace = workspace_of(&[("main.tf", BUILT)]);
        save_without_ids(&workspace, "");
        workspace.stagectl("up --approval approval.json").exits(0);

        save_without_ids(&workspace, "--destroy");
        let rebuild = "apply -auto-approve -replace=terraform_data.web";
        workspace.terraform(rebuild).exits(0);
        stops(&workspace, "down --approval approval.json", 4).says("does not hold the IDs");
    });
}

#[test]
fn an_approval_without_ids_invokes_no_action_that_it_does_not_list() {
    isolated(|| {
        let workspace = Workspace::fixture("servers/actions");
        save_without_ids(&workspace, "");
        let up = workspace.stagectl("up --approval approval.json").exits(4);
        up.says("invoke action.local_command.tell");
        assert!(!workspace.path("told").exists());
    });
}

#[test]
fn an_approved_replacement_spares_an_object_that_was_rebuilt_after_the_review() {
    isolated(|| {
        let code = r#"
            variable "size" { default = 2 }
            resource "terraform_data" "db" { triggers_replace = var.size }"#;
        let workspace = workspace_of(&[("main.tf", code)]);
        let build = "apply -auto-approve -var size=1";
        workspace.terraform(build).exits(0);
        workspace
            .stagectl("plan --save-approval approval.json")
            .exits(0);
        workspace
            .terraform(&format!("{build} -replace=terraform_data.db"))
            .exits(0);
        stops(&workspace, "up --approval approval.json", 4)
            .says("does not hold the IDs of: terraform_data.db");
    });
}

#[test]
fn a_failed_run_resumes_on_its_approval_and_does_not_repeat_what_replace_has_forced() {
    isolated(|| {
        let code = r#"
            resource "terraform_data" "store" {}
            resource "terraform_data" "always" { triggers_replace = timestamp() }
            resource "terraform_data" "web" {
              triggers_replace = terraform_data.always.id
              provisioner "local-exec" { command = "test ! -e fails" }
            }"#;
        let workspace = workspace_of(&[("main.tf", code), ("stages.toml", STAGES)]);
        workspace.terraform("apply -auto-approve").exits(0);
        let id = || workspace.state().instance("terraform_data.store")["attributes"]["id"].clone();
        let reviewed = id();
        let replace = "--replace terraform_data.store";
        workspace
            .stagectl(&format!("plan {replace} --save-approval approval.json"))
            .exits(0);

        let up = format!("up {replace} --approval approval.json");
        workspace.write("fails", "");
        workspace.stagectl(&up).exits(1);
        let replaced = id();
        assert_ne!(replaced, reviewed);
        workspace.remove("fails");
        workspace
            .stagectl(&up)
            .exits(0)
            .says("replaced since the approval");
        assert_eq!(id(), replaced);
    });
}
