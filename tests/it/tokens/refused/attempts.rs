//! An attempt that gets further does not count against `max_attempts`.

use super::{NO_RETRIES, UP};
use crate::rig::Workspace;

const CHAIN: &str = r#"
resource "terraform_data" "clock" {
  triggers_replace = timestamp()
}
resource "terraform_data" "once" {
  depends_on = [terraform_data.clock]
  provisioner "local-exec" {
    command = "test -e \"$HOME/tried\" || { touch \"$HOME/tried\"; exit 1; }"
  }
}
resource "terraform_data" "never" {
  depends_on = [terraform_data.once]
  provisioner "local-exec" { command = "echo >>\"$HOME/failures\"; exit 1" }
}"#;

#[test]
fn attempts_go_on_while_each_completes_another_resource_and_no_longer() {
    let workspace = Workspace::empty();
    workspace.write("main.tf", CHAIN);
    let transient = "[catalog]\ntransient_errors = ['local-exec']\n";
    workspace.write("stages.toml", [NO_RETRIES, transient].concat());

    let up = workspace.stagectl(UP).exits(1);
    up.says("does not count").says("failed after 3 attempts");
    assert!(workspace.state().instance("terraform_data.once")["status"].is_null());
    assert_eq!(workspace.read("../home/failures"), "\n\n");
}
