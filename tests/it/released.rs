//! What the first release wrote still works. `tests/fixtures/released` is its unedited output.

use serde_json::Value;

use crate::rig::{Workspace, isolated};

/// The fixture, with the state that both of its approvals were made for.
fn released() -> Workspace {
    let workspace = Workspace::fixture("released");
    workspace.write("terraform.tfstate", workspace.read("written/state.json"));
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
fn a_released_approval_carries_up_and_the_report_keeps_its_fields() {
    isolated(|| {
        let workspace = released();
        workspace
            .stagectl("up --env prod --approval written/up-approval.json --report report.json")
            .exits(0);
        assert_same_report(&workspace, "written/up-report.json");
        assert_eq!(workspace.read("hooks.log"), "prod apps after_up\n");
        let plan = "plan -detailed-exitcode -var-file=prod.tfvars -var release=2";
        workspace.terraform(plan).exits(0);
    });
}

#[test]
fn a_released_approval_carries_down_with_a_warning_and_the_report_keeps_its_fields() {
    isolated(|| {
        let workspace = released();
        let flags = "--env prod --confirm prod --report report.json";
        let down = format!("down --approval written/down-approval.json {flags}");
        let down = workspace.stagectl(&down).exits(0);
        assert_eq!(workspace.state().addresses(), [""; 0]);
        assert_same_report(&workspace, "written/down-report.json");
        assert_eq!(workspace.read("hooks.log"), "prod apps before_down\n");
        down.says("older release");
    });
}
