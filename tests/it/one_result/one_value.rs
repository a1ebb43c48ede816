//! All readers of a made-up value get the same one, and leaving out a repeat hides no other change.

use super::each_change_once::{UP, staged};
use crate::rig::{Program, Workspace, isolated};

const SHARED: &str = r#"
    locals {
      shared = {
        name  = "db-${uuid()}"
        other = uuid()
        time  = [for text in ["$${at} "] : "${text}${timestamp()}"]
      }
    }
    module "id" {
      source = "./id"
      given  = uuid()
    }
    resource "terraform_data" "first" {
      input = [local.shared, module.id.all, plantimestamp()]
      provisioner "local-exec" { command = "sleep 1" }
    }
    resource "terraform_data" "second" { input = [local.shared, module.id.all, plantimestamp()] }
    output "shared" { value = local.shared }
"#;

const MODULE: &str = r#"{"variable": {"given": {}},
    "output": {"all": {"value": ["${var.given}", "${timestamp()}"]}}}"#;

fn input_of(workspace: &Workspace, name: &str) -> serde_json::Value {
    let state = workspace.state();
    state.instance(&format!("terraform_data.{name}"))["attributes"]["input"]["value"].clone()
}

fn add_hook(workspace: &Workspace, script: &str) {
    let stage = "name = \"s0\"\nafter_up = [[\"hook\"]]";
    workspace.edit("stages.toml", "name = \"s0\"", stage);
    workspace.install("hook", script);
}

/// Returns the values that both stages and the output have got.
#[track_caller]
fn up_with_one_value(workspace: &Workspace, command: &str) -> serde_json::Value {
    workspace.stagectl(command).exits(0);
    let first = input_of(workspace, "first");
    assert_eq!(first, input_of(workspace, "second"));
    assert_eq!(first[0], *workspace.state().output("shared"));
    first
}

#[test]
fn two_stages_and_an_output_get_the_same_uuid_and_time() {
    isolated(|| {
        let workspace = staged(SHARED, &["terraform_data.first"]);
        workspace.write("id/main.tf.json", MODULE);
        add_hook(&workspace, "! grep -q second terraform.tfstate");
        let values = up_with_one_value(&workspace, &format!("{UP} --report report.json"));
        assert_eq!(workspace.read_json("report.json")["update"], 0);
        let other = values[0]["other"].as_str().unwrap();
        assert_eq!(other.len(), 36);
        assert_ne!(values[0]["name"], format!("db-{other}"));
        assert_ne!(values[1][0], other);
        let time = values[0]["time"][0].as_str().unwrap();
        assert!(time.starts_with("${at} 2") && time.len() == 26, "{time}");
    });
}

#[test]
#[ignore = "slow: a variant with OpenTofu and an approval"]
fn each_run_pins_new_values_also_under_an_approval() {
    isolated(|| {
        let mut workspace = staged(SHARED, &["terraform_data.first"]);
        workspace.use_program(Program::Tofu);
        workspace.write("id/main.tf.json", MODULE);
        let before = up_with_one_value(&workspace, UP);
        workspace
            .stagectl("plan --save-approval approval.json")
            .exits(0);
        let after = up_with_one_value(&workspace, "up --approval approval.json");
        assert_ne!(before[0]["name"], after[0]["name"]);
    });
}

#[test]
fn a_pin_that_cannot_hold_stops_the_run_before_any_change() {
    isolated(|| {
        let code = r#"
            locals {
              name  = uuid()
              files = fileset(path.module, "*.tf")
            }
            resource "terraform_data" "first" {
              input = local.name
              lifecycle { ignore_changes = [input] }
            }
            resource "terraform_data" "second" { input = [local.name, local.files] }"#;
        let workspace = staged(code, &["terraform_data.first"]);
        let partial = workspace.stagectl(&format!("{UP} --through s0")).exits(4);
        partial.says("this run leaves out terraform_data.second");
        let whole = workspace.stagectl(UP).exits(1);
        whole.says("would list stagectl_once_override.tf");
        assert!(!workspace.path("terraform.tfstate").exists());
    });
}

#[test]
fn a_pin_deletes_nothing_through_a_computed_fileset_and_its_file_is_private() {
    isolated(|| {
        let image = r#"
            locals { folder = dirname("${path.module}/main.tf") }
            resource "terraform_data" "image" { triggers_replace = length(fileset(local.folder, "*.tf")) }
            data "external" "mode" {
              program = ["sh", "-c", "ls -l stagectl_once_override.tf >>modes; echo {}"]
            }
            "#;
        let workspace = staged(image, &["terraform_data.image"]);
        workspace.stagectl(UP).exits(0);
        let id = || workspace.state().instance("terraform_data.image")["attributes"]["id"].clone();
        let before = id();

        let readers = r#"
            locals { time = timestamp() }
            resource "terraform_data" "first" { input = [local.time, data.external.mode.id] }
            resource "terraform_data" "second" { input = local.time }"#;
        workspace.write("main.tf", [image, readers].concat());
        let both = r#""terraform_data.image", "terraform_data.first""#;
        workspace.edit("stages.toml", r#""terraform_data.image""#, both);
        let up = workspace.stagectl(UP).exits(1);
        up.says("the plan would also change terraform_data.image");
        assert_eq!(id(), before);
        assert!(workspace.read("modes").starts_with("-rw-------"));
    });
}

#[test]
#[ignore = "slow: a module that is called twice, and a cause that the code does not show"]
fn an_update_that_would_set_another_value_is_not_repeated() {
    isolated(|| {
        let calls = r#"
            data "local_file" "counter" { filename = "counter" }
            module "first" {
              source = "./job"
              value  = data.local_file.counter.content
            }
            module "second" {
              source = "./job"
              value  = module.first.output
            }"#;
        let workspace = staged(calls, &["module.first"]);
        let job = r#"
            variable "value" {}
            resource "terraform_data" "run" { input = var.value }
            output "output" { value = terraform_data.run.output }"#;
        workspace.write("job/main.tf", job);
        workspace.write("counter", "zero");
        workspace.terraform("init").exits(0);
        workspace.terraform("apply -auto-approve").exits(0);
        workspace.start_program_with("if [ $1 = plan ]; then echo $$ > counter; fi; exec");
        let up = workspace.stagectl(UP).exits(1);
        up.says("would change module.first.terraform_data.run for the second time");
    });
}

#[test]
#[ignore = "slow: variants with hooks"]
fn a_hook_changes_a_resource_again_through_a_hidden_variable_or_a_lookup() {
    isolated(|| {
        for (value, hook) in [
            (
                "jsonencode({ at = timestamp(), image = var.image })",
                r#"echo 'image = "new"' > hook.auto.tfvars"#,
            ),
            (
                "data.terraform_remote_state.other.outputs.image",
                "sed -i s/old/new/ .other/state",
            ),
        ] {
            let code = format!(
                r#"variable "image" {{ default = "old" }}
                data "terraform_remote_state" "other" {{
                  backend = "local"
                  config  = {{ path = ".other/state" }}
                }}
                resource "terraform_data" "first" {{ input = {value} }}
                resource "terraform_data" "second" {{ input = terraform_data.first.output }}"#
            );
            let workspace = staged(&code, &["terraform_data.first"]);
            let other =
                r#"{"version": 4, "outputs": {"image": {"value": "old", "type": "string"}}}"#;
            workspace.write(".other/state", other);
            add_hook(&workspace, hook);
            workspace.stagectl(UP).exits(0);
            let second = input_of(&workspace, "second").to_string();
            assert!(second.contains("new"), "{value}: {second}");
        }
    });
}

#[test]
#[ignore = "slow: an update of the readers of an ephemeral password"]
fn an_update_that_does_not_use_a_made_up_password_keeps_its_stage() {
    isolated(|| {
        let mut code = r#"ephemeral "random_password" "main" { length = 20 }"#.to_owned();
        for name in ["first", "second"] {
            code += &format!(
                r#"
                resource "terraform_data" "{name}" {{
                  input = file("tag")
                  provisioner "local-exec" {{ command = "true '${{ephemeral.random_password.main.result}}'" }}
                }}"#
            );
        }
        let workspace = staged(&code, &["terraform_data.first"]);
        workspace.write("tag", "old");
        workspace.stagectl(UP).exits(0);
        workspace.write("tag", "new");
        workspace.stagectl(&format!("{UP} --through s0")).exits(0);
        assert_eq!(input_of(&workspace, "second"), "old");
        workspace.write("tag", "newer");
        workspace.stagectl(UP).exits(0);
        assert_eq!(input_of(&workspace, "second"), "newer");
    });
}
