//! A pending move does not fail a run that one apply would finish.

use serde_json::json;

use crate::rig::{Workspace, isolated};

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
