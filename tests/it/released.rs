//! Files that earlier releases wrote still open. The fixtures are their unedited output:
//! `released` has a workspace and what 0.1.0 made of it, and `released-0.2.0` has what 0.2.0 made
//! of the same workspace.

use serde_json::Value;

use crate::rig::{CommentServer, Vendor, Workspace, isolated};

/// The fixture, with the state that all of the approvals were made for.
fn released() -> Workspace {
    let workspace = Workspace::fixture("released");
    workspace.write("terraform.tfstate", workspace.read("written/state.json"));
    workspace.copy_in("tests/fixtures/released-0.2.0", "written-0.2.0");
    workspace
}

/// Asserts that `now` has each field of `then`, with the same value unless that is a time.
#[track_caller]
fn assert_keeps(then: &Value, now: &Value, place: &str) {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            for (key, then) in then {
                let place = format!("{place}.{key}");
                let now = now.get(key).unwrap_or_else(|| panic!("{place} is gone"));
                match key.as_str() {
                    "seconds" => assert!(now.is_number(), "{place} is {now}"),
                    // A later release may own up to more, such as a cluster that it has not drained.
                    "not_checked" => {
                        for line in then.as_array().unwrap() {
                            assert!(
                                now.as_array().unwrap().contains(line),
                                "{place} lacks {line}"
                            );
                        }
                    }
                    _ => assert_keeps(then, now, &place),
                }
            }
        }
        (Value::Array(then), Value::Array(now)) => {
            assert_eq!(now.len(), then.len(), "the length of {place}");
            for (index, (then, now)) in then.iter().zip(now).enumerate() {
                assert_keeps(then, now, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

#[track_caller]
fn assert_same_report(workspace: &Workspace, stored: &str) {
    let now = workspace.read_json("report.json");
    assert_keeps(&workspace.read_json(stored), &now, "report");
}

#[test]
fn a_released_stages_toml_gives_the_same_stages() {
    isolated(|| {
        let workspace = released();
        let stages = workspace.stagectl("stages --format json").exits(0);
        let now = serde_json::from_str(&stages.stdout).unwrap();
        assert_keeps(&workspace.read_json("written/stages.json"), &now, "stages");
    });
}

#[test]
fn the_approvals_of_0_1_0_open_but_cover_no_delete_since_they_hold_no_ids() {
    isolated(|| {
        let workspace = released();
        for (command, spared) in [
            (
                "up --approval written/up-approval.json",
                r#"terraform_data.job["release-1"]"#,
            ),
            (
                "down --confirm prod --approval written/down-approval.json",
                "terraform_data.app",
            ),
        ] {
            let run = workspace.stagectl(&format!("{command} --env prod"));
            run.exits(4)
                .says(&format!("does not hold the IDs of: {spared}"))
                .says("--save-approval");
            let state = workspace.read("terraform.tfstate");
            assert_eq!(state, workspace.read("written/state.json"));
        }
    });
}

#[test]
fn an_approval_of_0_2_0_carries_up_and_the_report_keeps_the_fields_of_both_releases() {
    isolated(|| {
        let workspace = released();
        let flags = "--env prod --report report.json";
        workspace.stagectl(&format!("plan {flags}")).exits(0);
        assert_same_report(&workspace, "written-0.2.0/plan-report.json");

        let up = format!("up --approval written-0.2.0/up-approval.json {flags}");
        workspace.stagectl(&up).exits(0);
        assert_same_report(&workspace, "written/up-report.json");
        assert_same_report(&workspace, "written-0.2.0/up-report.json");
        assert_eq!(workspace.read("hooks.log"), "prod apps after_up\n");
        let plan = "plan -detailed-exitcode -var-file=prod.tfvars -var release=2";
        workspace.terraform(plan).exits(0);
    });
}

#[test]
fn an_approval_of_0_2_0_carries_down_and_the_report_keeps_the_fields_of_both_releases() {
    isolated(|| {
        let workspace = released();
        let flags = "--env prod --confirm prod --report report.json";
        let down = format!("down --approval written-0.2.0/down-approval.json {flags}");
        workspace.stagectl(&down).exits(0);
        assert_eq!(workspace.state().addresses(), [""; 0]);
        assert_same_report(&workspace, "written/down-report.json");
        assert_same_report(&workspace, "written-0.2.0/down-report.json");
        let not_checked = [
            "leftovers of terraform_data.cluster: stagectl cannot list them",
            "the load balancers, nodes and volumes of terraform_data.cluster: no provider is known to reach it",
        ];
        let mut lines: Vec<String> = serde_json::from_value(
            workspace.read_json("report.json")["left"]["not_checked"].clone(),
        )
        .unwrap();
        lines.sort();
        assert_eq!(lines, not_checked);
        assert_eq!(workspace.read("hooks.log"), "prod apps before_down\n");
    });
}

/// Release 0.1.0 had no comments.
#[test]
fn a_comment_file_written_by_0_2_0_is_posted() {
    isolated(|| {
        let mut workspace = released();
        let server = CommentServer::attach(&mut workspace, Vendor::Gitlab);
        let post = "ci comment written-0.2.0/comment-part.json";
        workspace.stagectl(post).exits(0);
        let [comment] = server.own().try_into().unwrap();
        for expected in [
            "stagectl plan in `prod`: succeeded",
            "2 to create, 1 to update, 2 to delete",
            r#"delete terraform_data.job["release-1"]"#,
            "# terraform_data.settings will be updated in-place",
        ] {
            assert!(comment.contains(expected), "no {expected:?} in\n{comment}");
        }
    });
}
