//! A declared stage's changes, waits and hooks end before the next stage's changes begin.

use super::*;
use crate::rig::isolated;

const STAGES: &str = r#"
[[stage]]
name = "db"
targets = ["terraform_data.db"]
after_up = [["sh", "-c", "echo after_up >> log; cp terraform.tfstate seen-by-hook"]]

[[stage.wait]]
command = ["sh", "-c", "echo wait >> log; cp terraform.tfstate seen-by-wait"]

[[stage]]
name = "apps"
"#;

/// A resource that is replaced with `trigger`, and logs its creates and deletes.
fn logged(name: &str, trigger: &str) -> String {
    format!(
        r#"
resource "terraform_data" "{name}" {{
  triggers_replace = {trigger}
  provisioner "local-exec" {{ command = "test ! -e {name}-fails && echo create {name} >> log" }}
  provisioner "local-exec" {{
    when    = destroy
    command = "echo delete {name} >> log"
  }}
}}
"#
    )
}

/// Builds `db` and the code of the stage `apps` with `var.v` at "old".
fn built_with(apps: &str) -> Workspace {
    let code = [
        r#"variable "v" { default = "old" }"#,
        &logged("db", "var.v"),
        apps,
    ];
    let workspace = workspace_of(&[("main.tf", &code.concat()), ("stages.toml", STAGES)]);
    workspace.terraform("apply -auto-approve").exits(0);
    workspace.remove("log");
    workspace
}

const APP_CODE: &str = r#"resource "terraform_data" "app" { input = "app-${var.v}" }"#;
const UPGRADE: &str = "up --auto-approve --var v=new --report report.json";

#[test]
fn a_failed_migration_leaves_the_later_stage_as_it_was() {
    isolated(|| {
        let workspace = built_with(APP_CODE);
        workspace.write("db-fails", "");
        workspace.stagectl(UPGRADE).exits(1);
        assert_eq!(input_of(&workspace, "app"), "app-old");
        let stages = &workspace.read_json("report.json")["stages"];
        assert_eq!(stages[0]["result"], "failed");
        assert_eq!(stages[1]["result"], "not_run");
    });
}

#[test]
fn a_stage_s_waits_and_hooks_come_before_the_next_stage_s_changes() {
    isolated(|| {
        let workspace = built_with(APP_CODE);
        workspace.stagectl(UPGRADE).exits(0);
        assert_eq!(
            Vec::from_iter(workspace.read("log").lines()),
            ["delete db", "create db", "wait", "after_up"]
        );
        for seen in ["seen-by-wait", "seen-by-hook"] {
            assert!(workspace.read(seen).contains("app-old"), "{seen}");
        }
        assert_eq!(input_of(&workspace, "app"), "app-new");
    });
}

#[test]
fn only_what_terraform_must_order_with_an_earlier_stage_comes_before_its_waits_and_hooks() {
    isolated(|| {
        let apps = logged("client", "terraform_data.db.id") + &logged("other", "var.v");
        let workspace = built_with(&apps);
        workspace.stagectl(UPGRADE).exits(0);
        assert_eq!(
            Vec::from_iter(workspace.read("log").lines()),
            [
                "delete client",
                "delete db",
                "create db",
                "create client",
                "wait",
                "after_up",
                "delete other",
                "create other",
            ]
        );
    });
}
