//! A pending move does not fail a run that one apply would finish.

use serde_json::json;

use crate::rig::{Program, Workspace, isolated};

const BEFORE: &str = r#"
resource "terraform_data" "network" { input = 1 }
resource "terraform_data" "pool" { input = 1 }
module "old" { source = "./app" }
"#;

/// `pool` moves without a `moved` block.
const AFTER: &str = r#"
resource "terraform_data" "network" { input = 2 }
resource "terraform_data" "pool" {
  count = 2
  input = 1
}
module "new" {
  source   = "./app"
  for_each = toset(["a", "b"])
}
moved {
  from = module.old
  to   = module.new["a"]
}
"#;

#[test]
fn moves_are_recorded_although_an_output_reads_what_is_yet_to_be_created() {
    isolated(|| {
        let workspace = Workspace::empty();
        workspace.write("app/main.tf", r#"resource "terraform_data" "app" {}"#);
        workspace.write("main.tf", BEFORE);
        workspace.terraform("apply -auto-approve").exits(0);
        let id = |address: &str| workspace.state().instance(address)["attributes"]["id"].clone();
        let kept = [
            id("terraform_data.pool"),
            id("module.old.terraform_data.app"),
        ];

        let output = r#"output "second" { value = terraform_data.pool[1].output }"#;
        workspace.write("main.tf", format!("{AFTER}{output}"));
        let stages = "[[stage]]\nname = 'network'\ntargets = 'terraform_data.network'\n\
                      [[stage]]\nname = 'rest'";
        workspace.write("stages.toml", stages);
        let up = workspace.stagectl("up --auto-approve").exits(0);
        up.says("2 created, 1 updated, 0 deleted");
        let moved = [
            "terraform_data.pool[0]",
            "module.new[\"a\"].terraform_data.app",
        ];
        assert_eq!(moved.map(id), kept);
        assert_eq!(workspace.state().0["outputs"]["second"]["value"], json!(1));
        workspace.terraform("plan -detailed-exitcode").exits(0);
    });
}

const FIRST_AND_REST: &str = "[[stage]]\nname = 'network'\ntargets = 'terraform_data.network'\n\
                              [[stage]]\nname = 'rest'";

#[test]
fn opentofu_records_the_move_of_a_resource_that_reads_an_ephemeral_one() {
    isolated(|| {
        let code = |input: u32, name: &str| {
            format!(
                r#"
                resource "terraform_data" "network" {{ input = {input} }}
                ephemeral "random_password" "main" {{ length = 20 }}
                resource "terraform_data" "{name}" {{
                  provisioner "local-exec" {{
                    command     = "true"
                    environment = {{ PASSWORD = ephemeral.random_password.main.result }}
                  }}
                }}
                "#
            )
        };
        let mut workspace = Workspace::empty();
        workspace.use_program(Program::Tofu);
        workspace.write("stages.toml", FIRST_AND_REST);
        workspace.write("main.tf", code(1, "old"));
        workspace.stagectl("up --auto-approve").exits(0);

        let moved = "moved {\nfrom = terraform_data.old\nto = terraform_data.new\n}\n";
        workspace.write("main.tf", code(2, "new") + moved);
        let up = workspace.stagectl("up --auto-approve").exits(0);
        up.says("0 created, 1 updated, 0 deleted");
        let addresses = workspace.state().addresses();
        assert!(addresses.iter().any(|at| at == "terraform_data.new"));
    });
}

#[test]
fn opentofu_destroys_a_module_that_has_gained_count() {
    isolated(|| {
        let code = |count: &str| {
            format!(
                "resource \"terraform_data\" \"network\" {{}}\n\
                 module \"app\" {{\nsource = \"./app\"\n{count}\n}}\n"
            )
        };
        let mut workspace = Workspace::empty();
        workspace.use_program(Program::Tofu);
        workspace.write("stages.toml", FIRST_AND_REST);
        workspace.write("app/main.tf", r#"resource "terraform_data" "app" {}"#);
        workspace.write("main.tf", code(""));
        workspace.stagectl("up --auto-approve").exits(0);

        workspace.write("main.tf", code("count = 2"));
        let down = workspace.stagectl("down --auto-approve").exits(0);
        down.says("0 created, 0 updated, 2 deleted");
        assert_eq!(workspace.state().addresses(), [""; 0]);
    });
}
