//! `--refuse-deletes`, and its key in an environment's table.

use super::UP;
use crate::rig::Workspace;

const SCRIPTS: &str = r#"
variable "size" { default = 1 }
resource "terraform_data" "always" { triggers_replace = timestamp() }
resource "terraform_data" "source" { input = var.size }
resource "terraform_data" "once" { triggers_replace = terraform_data.source.output }
resource "terraform_data" "once_after" {
  triggers_replace = terraform_data.source.output
  depends_on       = [terraform_data.always]
}
resource "terraform_data" "once_stamped" {
  triggers_replace = terraform_data.source.output
  input            = timestamp()
}
resource "terraform_data" "always_reading" {
  triggers_replace = terraform_data.always.id
  input            = var.size
  depends_on       = [terraform_data.source]
}
resource "terraform_data" "always_triggered" {
  depends_on = [terraform_data.source]
  lifecycle { replace_triggered_by = [terraform_data.always] }
}
"#;

#[test]
fn refuse_deletes_stops_an_unattended_run_but_not_for_a_script_that_always_runs() {
    let workspace = Workspace::empty();
    workspace.write("main.tf", SCRIPTS);
    workspace.write("stages.toml", "[env.prod]\nrefuse_deletes = true");
    let up = |flags: &str| workspace.stagectl(&format!("{UP} --env prod {flags}"));
    up("").exits(0);
    up("").exits(0).says("terraform_data.always");

    let state = workspace.read("terraform.tfstate");
    up("--var size=2")
        .exits(4)
        .says("replace terraform_data.once")
        .says("replace terraform_data.once_after")
        .says("replace terraform_data.once_stamped")
        .says("--refuse-deletes=false")
        .never_says("replace terraform_data.always");
    assert_eq!(workspace.read("terraform.tfstate"), state);
    up("--var size=2 --refuse-deletes=false").exits(0);
}

#[test]
#[ignore = "slow: a variant of refused deletes"]
fn refuse_deletes_stops_at_a_delete_that_only_a_later_step_finds() {
    let workspace = Workspace::empty();
    workspace.write(
        "main.tf",
        r#"
        variable "size" { default = 2 }
        resource "terraform_data" "size" { input = var.size }
        resource "terraform_data" "each" { count = terraform_data.size.output }
        "#,
    );
    workspace.stagectl(UP).exits(0);
    workspace
        .stagectl("up --auto-approve --refuse-deletes --var size=1")
        .exits(4)
        .says("delete terraform_data.each[1]");
    workspace
        .stagectl("plan --refuse-deletes --var size=1")
        .exits(0)
        .says("needs --refuse-deletes=false");

    let mut run = workspace.start_on_terminal("up --refuse-deletes --var size=1");
    run.wait_for("Type yes");
    run.type_in("yes\n");
    run.finish().exits(0);
}
