//! `--replace` and `--through` never silently leave something undone.

use super::*;
use crate::rig::isolated;

const STAGES: &str = "[[stage]]\nname = \"one\"\ntargets = \"terraform_data.a\"";

fn workspace() -> Workspace {
    let workspace = Workspace::empty();
    let main = r#"variable "size" { default = 1 }
        resource "terraform_data" "a" { input = var.size }
        resource "terraform_data" "b" { triggers_replace = terraform_data.a.output }
        output "b" { value = terraform_data.b.id }"#;
    workspace.write("main.tf", main);
    workspace.write("stages.toml", STAGES);
    up(&workspace, "");
    workspace
}

#[test]
fn a_moved_resource_is_replaced_under_its_new_address() {
    isolated(|| {
        let workspace = workspace();
        let before = workspace.state().output("b").clone();
        workspace.edit("main.tf", "\"b\" { triggers", "\"z\" { triggers");
        workspace.edit("main.tf", "terraform_data.b", "terraform_data.z");
        workspace.write(
            "moved.tf",
            "moved {\nfrom = terraform_data.b\nto = terraform_data.z\n}",
        );
        for (flags, reason) in [
            ("terraform_data.b", "`terraform_data.z`"),
            ("terraform_data.z[1]", "not in the state"),
            ("terraform_data.z --through one", "--through leaves out"),
        ] {
            let refused = workspace.stagectl(&format!("up --auto-approve --replace {flags}"));
            refused.exits(3).says(reason);
        }
        up(&workspace, "--replace terraform_data.z");
        assert_ne!(*workspace.state().output("b"), before);
    });
}

#[test]
fn plan_and_up_name_what_through_leaves_out() {
    isolated(|| {
        let workspace = workspace();
        for command in ["plan", "up --auto-approve"] {
            let run = workspace.stagectl(&format!("{command} --var size=2 --through one"));
            run.exits(0)
                .says("in a later stage: update terraform_data.a");
        }
        assert_eq!(workspace.count_calls("apply"), 0);
    });
}
