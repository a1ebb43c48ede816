//! A run destroys no more than was agreed to, and a refusal comes before the first change.

use super::*;
use crate::rig::{STAGECTL, isolated};

const STAGES: &str = r#"
[[stage]]
name = "data"
targets = ["terraform_data.store"]

[[stage]]
name = "apps"
"#;

const STORE_AND_WEB: &str = r#"
resource "terraform_data" "store" {}
resource "terraform_data" "web" {}
"#;

const APPROVED: &str = "down --approval approval.json";

/// Builds `store` and `web` with plain Terraform, and then puts them in a stage each.
fn built_from(code: &str) -> Workspace {
    let workspace = workspace_of(&[("main.tf", code), ("stages.toml", STAGES)]);
    workspace.terraform("apply -auto-approve").exits(0);
    workspace
}

/// The state still says that `store` depends on `web`. The code no longer does.
fn built_with_a_stale_dependency() -> Workspace {
    let dependent = r#""store" { depends_on = [terraform_data.web] }"#;
    let workspace = built_from(&STORE_AND_WEB.replace(r#""store" {}"#, dependent));
    workspace.write("main.tf", STORE_AND_WEB);
    workspace
}

#[test]
fn after_an_up_a_dependency_that_left_the_code_takes_nothing_down_with_it() {
    isolated(|| {
        let workspace = built_with_a_stale_dependency();
        workspace.stagectl(UP).exits(0);
        workspace
            .stagectl(&format!("{DOWN} --through apps"))
            .exits(0);
        assert_eq!(workspace.state().addresses(), ["terraform_data.store"]);
    });
}

#[test]
fn down_refuses_when_a_stored_dependency_would_take_it_beyond_its_last_stage() {
    isolated(|| {
        let workspace = built_with_a_stale_dependency();
        stops(&workspace, &format!("{DOWN} --through apps"), 1)
            .says("terraform_data.store")
            .says("stagectl up");
    });
}

#[test]
fn a_declared_cluster_that_is_renamed_without_a_move_is_still_guarded() {
    isolated(|| {
        let workspace = workspace_of(&[
            ("main.tf", r#"resource "terraform_data" "old" {}"#),
            (
                "stages.toml",
                "[catalog]\nclusters = ['terraform_data.old']",
            ),
        ]);
        workspace.stagectl(UP).exits(0);
        for file in ["main.tf", "stages.toml"] {
            workspace.edit(file, "old", "new");
        }

        stops(&workspace, UP, 4).says("--allow-cluster-destroy=terraform_data.old");
        workspace
            .stagectl(&format!("{UP} --allow-cluster-destroy=terraform_data.old"))
            .exits(0);
        assert_eq!(workspace.state().addresses(), ["terraform_data.new"]);
    });
}

#[test]
fn an_approval_resumes_its_teardown_but_does_not_destroy_what_was_rebuilt() {
    isolated(|| {
        let stubborn = r#""store" {
          provisioner "local-exec" {
            when    = destroy
            command = "test ! -e busy"
          }
        }"#;
        let workspace = built_from(&STORE_AND_WEB.replace(r#""store" {}"#, stubborn));
        let save = "plan --destroy --save-approval approval.json";
        workspace.stagectl(save).exits(0);
        let state = workspace.state();

        workspace.write("busy", "");
        workspace.stagectl(APPROVED).exits(1);
        assert_eq!(workspace.state().addresses(), ["terraform_data.store"]);
        workspace.remove("busy");
        workspace
            .stagectl(APPROVED)
            .exits(0)
            .never_says("older release");
        assert_eq!(workspace.state().addresses(), [""; 0]);

        workspace.terraform("apply -auto-approve").exits(0);
        stops(&workspace, APPROVED, 4);

        // An ID can be a secret, so the approval holds only digests.
        assert!(!workspace.read_json("approval.json")["ids"].is_null());
        let id = &state.instance("terraform_data.web")["attributes"]["id"];
        assert!(
            !workspace
                .read("approval.json")
                .contains(id.as_str().unwrap())
        );
    });
}

#[test]
fn a_veto_on_the_first_stage_stops_down_before_the_later_stages_go() {
    isolated(|| {
        let workspace = built_from(STORE_AND_WEB);
        let veto = "name = \"data\"\ncheck_plan = [[\"false\"]]";
        workspace.edit("stages.toml", "name = \"data\"", veto);
        stops(&workspace, DOWN, 4).says("check_plan");
    });
}

#[test]
fn a_down_that_prevent_destroy_refuses_records_no_moves() {
    isolated(|| {
        let workspace = built_from(STORE_AND_WEB);
        let moved_and_protected = r#"
            resource "terraform_data" "site" {
              lifecycle { prevent_destroy = true }
            }
            moved {
              from = terraform_data.web
              to   = terraform_data.site
            }"#;
        let web = r#"resource "terraform_data" "web" {}"#;
        workspace.edit("main.tf", web, moved_and_protected);
        stops(&workspace, DOWN, 1).says("prevent_destroy");
    });
}

#[test]
fn an_approval_is_read_only_up_to_a_limit() {
    isolated(|| {
        let workspace = workspace_of(&[("main.tf", STORE_AND_WEB)]);
        let save = "plan --save-approval approval.json";
        workspace.stagectl(save).exits(0);
        let padded = workspace.read("approval.json") + &" ".repeat(16 << 20);
        workspace.write("approval.json", padded);
        let up = workspace.stagectl("up --approval approval.json");
        up.exits(3).says("larger than");

        // A pipe's size cannot be checked in advance. This pipe is finite, so that a failure of the
        // test cannot fill the memory.
        let script =
            r#"(head -c 67108864 /dev/zero && touch emptied) | "$0" up --approval /dev/stdin"#;
        let piped = shlex::try_join(["sh", "-c", script, STAGECTL]).unwrap();
        workspace.run(&piped).exits(3).says("larger than");
        assert!(!workspace.path("emptied").exists());
        assert_eq!(workspace.state().addresses(), [""; 0]);
    });
}
