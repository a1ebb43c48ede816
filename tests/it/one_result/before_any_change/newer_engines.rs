//! Terraform 1.16 and OpenTofu 1.12, which a wrapper plays by adding their messages.

use super::{UP, in_two_stages};
use crate::rig::{Program, Workspace};

const CODE: &str = r#"
variable "generation" { default = 1 }
resource "terraform_data" "network" {}
resource "terraform_data" "database" {
  triggers_replace = var.generation
  depends_on       = [terraform_data.network]
}
"#;

/// `block` is the resource that has the newer engine's `feature` in its `lifecycle`.
fn built_with(program: Program, feature: &str, block: &str) -> Workspace {
    let mut workspace = in_two_stages(CODE);
    workspace.use_program(program);
    workspace.terraform("apply -auto-approve").exits(0);
    let wrapper = workspace.beside("newer_engine.py");
    std::fs::write(&wrapper, include_str!("newer_engine.py")).unwrap();
    workspace.start_program_with(&format!("exec python3 -I {wrapper:?} {feature} {block}"));
    workspace
}

#[test]
fn an_approval_of_a_teardown_covers_its_destroy_actions() {
    let workspace = built_with(Program::Terraform, "action", "terraform_data.network");
    let plan = workspace.stagectl("plan --destroy --save-approval approval.json");
    workspace.stagectl("down --approval approval.json").exits(0);
    assert_eq!(workspace.state().addresses(), [""; 0]);
    plan.exits(0).says("action.local_command.backup");
}

#[test]
fn down_goes_on_after_opentofu_has_only_forgotten_a_resource() {
    let workspace = built_with(Program::Tofu, "survives", "terraform_data.database");
    let plan = workspace.stagectl("plan --destroy --save-approval approval.json");
    let down = workspace.stagectl("down --approval approval.json").exits(0);
    assert_eq!(workspace.state().addresses(), [""; 0]);
    plan.exits(0).says("forget terraform_data.database");
    down.says("forgotten and not destroyed");
}

#[test]
fn opentofu_may_replace_a_resource_that_it_does_not_destroy() {
    let workspace = built_with(Program::Tofu, "survives", "terraform_data.database");
    let up = workspace.stagectl(&format!("{UP} --var generation=2"));
    up.exits(0).says("1 to create, 0 to update, 1 to delete");
    let state = workspace.state();
    let database = &state.instance("terraform_data.database")["attributes"];
    assert_eq!(database["triggers_replace"]["value"], "2");
}

#[test]
fn a_minimal_refresh_is_refused_since_it_would_hide_drift() {
    let mut workspace = in_two_stages(CODE);
    workspace.set_env("TF_CLI_ARGS_plan", "-minimal-refresh");
    let up = workspace.stagectl(UP).exits(3);
    up.says("`-minimal-refresh`, which stagectl must control");
}
