//! Terraform exits as usual when its output cannot be written. stagectl must never mistake
//! truncated output for complete output.

use crate::rig::{Finished, STAGECTL, StateServer, Workspace, tool};

const UP: &str = "up --auto-approve --report report.json";

/// Applies the workspace, and then edits it so that each of 40 resources needs an update.
fn edited(mut workspace: Workspace) -> Workspace {
    let main = r#"
        variable "v" {}
        resource "terraform_data" "many" {
          count = 40
          input = var.v
        }"#;
    workspace.write("main.tf", main);
    workspace.set_env("TF_VAR_v", "old");
    workspace.stagectl(UP).exits(0);
    workspace.set_env("TF_VAR_v", "new");
    workspace
}

/// Passes the output of one subcommand through `sed`.
fn filter(workspace: &Workspace, subcommand: &str, script: &str) {
    let real = tool("terraform");
    let wrapper = format!(
        r#"[ "$1" = {subcommand} ] || exec {real:?} "$@"
           {real:?} "$@" >"$HOME/log"; code=$?
           sed '{script}' "$HOME/log"; exit $code"#
    );
    workspace.install("terraform", &wrapper);
}

fn updated(workspace: &Workspace) -> bool {
    workspace.read("terraform.tfstate").contains("\"new\"")
}

#[test]
fn a_plan_with_a_truncated_log_is_not_applied_and_such_an_apply_is_counted_in_full() {
    let workspace = edited(Workspace::empty());
    for loss in [
        "/planned_change/,$d",
        "/change_summary/d",
        r"/planned_change/{/many\[7\]/d;}",
    ] {
        filter(&workspace, "plan", loss);
        workspace
            .stagectl(UP)
            .exits(1)
            .says("the plan's list of changes was cut short");
        assert!(!updated(&workspace));
    }
    filter(&workspace, "apply", "2,$d");
    workspace
        .stagectl(UP)
        .exits(0)
        .says("its log was cut short");
    assert!(updated(&workspace));
    assert_eq!(
        workspace.read_json("report.json")["stages"][0]["update"],
        40
    );
}

/// Runs stagectl with a `TMPDIR` of this size, in a mount namespace of its own.
fn with_room(workspace: &Workspace, kilobytes: u32, arguments: &str) -> Finished {
    let mount = format!("mount -t tmpfs -o size={kilobytes}k tmpfs $TMPDIR");
    workspace.run(&format!(
        "unshare -Urm sh -c '{mount} && exec {STAGECTL:?} {arguments}'"
    ))
}

#[test]
#[ignore = "slow: tries many sizes of disk, and needs Linux with user namespaces"]
fn a_full_disk_is_named_wherever_it_strikes() {
    let workspace = edited(Workspace::empty());
    let before = workspace.read("terraform.tfstate");
    let mut refused = 0;
    let mut cut_applies = 0;
    for kilobytes in (4..).step_by(12) {
        workspace.write("terraform.tfstate", &before);
        let run = with_room(&workspace, kilobytes, UP);
        let report = workspace.read_json("report.json");
        if report["result"] == "succeeded" {
            assert!(updated(&workspace));
            assert_eq!(report["stages"][0]["update"], 40);
            if !run.output().contains("is full") {
                break;
            }
            cut_applies += 1;
        } else {
            run.exits(1).says("is full");
            refused += 1;
        }
    }
    assert!(refused > 0 && cut_applies > 0, "{refused}, {cut_applies}");
}

#[test]
#[ignore = "slow: needs Linux with user namespaces"]
fn a_state_that_does_not_fit_the_disk_does_not_pass_for_an_empty_one() {
    let mut workspace = Workspace::empty();
    let _server = StateServer::attach(&mut workspace);
    let workspace = edited(workspace);
    let fill = "mount -t tmpfs -o size=4k tmpfs $TMPDIR && head -c 4096 /dev/zero >$TMPDIR/other";
    let down = format!("unshare -Urm sh -c '{fill} && exec {STAGECTL:?} down --auto-approve'");
    workspace.run(&down).exits(1).says("is full");
    with_room(&workspace, 4, "status").exits(1).says("is full");
}
