//! `--through`, the approval prompt, variables and `--report`.

use serde_json::{Value, json};

use crate::rig::Action::{Create, Delete};
use crate::rig::{Program, Running, Workspace, with_cloud};

const NETWORK: [&str; 3] = ["aws_nat_gateway.main", "aws_subnet.private", "aws_vpc.main"];
const PROMPT: &str = "Type yes to go on: ";

#[test]
fn through_ends_after_the_named_stage() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace
            .stagectl("up --auto-approve --through network")
            .exits(0);
        assert_eq!(cloud.resources(), NETWORK);

        workspace.stagectl("up --auto-approve").exits(0);
        workspace
            .stagectl("down --auto-approve --through firewall")
            .exits(0);
        assert_eq!(
            cloud.ledger().resources(Delete),
            ["aws_s3_bucket.logs", "aws_security_group.nodes"]
        );
        assert_eq!(workspace.state().addresses(), NETWORK);
    });
}

#[test]
fn each_step_is_one_saved_plan_and_only_the_last_is_untargeted() {
    with_cloud("cloud-only", |workspace, _| {
        workspace.stagectl("up --auto-approve").exits(0);
        let plans = workspace
            .calls()
            .into_iter()
            .filter(|call| call.subcommand == "plan");
        let targeted: Vec<_> = plans
            .map(|plan| plan.arguments.contains("-target"))
            .collect();
        assert_eq!(targeted, [true, true, false]);
        assert_eq!(workspace.count_calls("apply"), 3);
    });
}

fn wait_for_prompt(run: &mut Running, number: usize) {
    run.wait_until("it asks", |run| {
        run.output().matches(PROMPT).count() >= number
    });
}

#[test]
fn the_prompt_shows_terraforms_diff_and_only_yes_goes_on() {
    with_cloud("cloud-only", |workspace, cloud| {
        let mut up = workspace.start_on_terminal("up --ask-each-step");
        up.wait_for(PROMPT);
        assert_eq!(cloud.resources(), [""; 0]);
        up.type_in("yes\n");
        wait_for_prompt(&mut up, 2);
        up.type_in("no\n");

        up.finish()
            .exits(4)
            .says("# aws_vpc.main will be created")
            .says("# aws_security_group.nodes will be created");
        assert_eq!(cloud.resources(), NETWORK);
    });
}

#[test]
fn variables_come_from_the_environment_the_configuration_files_and_flags() {
    let owner_after = |workspace: &Workspace, flags: &str| {
        workspace
            .stagectl(&format!("up --auto-approve {flags}"))
            .exits(0);
        workspace.state().output("owner").clone()
    };
    with_cloud("cloud-only", |workspace, _| {
        workspace.set_env("TF_VAR_owner", "environment");
        assert_eq!(owner_after(workspace, ""), "environment");

        let stages = workspace.read("stages.toml");
        workspace.write(
            "stages.toml",
            format!("[terraform]\nvars = {{ owner = \"stages\" }}\n{stages}"),
        );
        assert_eq!(owner_after(workspace, ""), "stages");

        workspace.write("team.tfvars", "owner = \"file\"\n");
        assert_eq!(owner_after(workspace, "--var-file team.tfvars"), "file");
        assert_eq!(
            owner_after(workspace, "--var 'owner=a $flag = \"é\"'"),
            "a $flag = \"é\""
        );
    });
}

/// OpenTofu rejects such a saved plan unless the flag is repeated, and Terraform 1.9 if it is.
#[test]
fn a_flag_overrides_terraform_tfvars_under_every_terraform() {
    with_cloud("cloud-only", |workspace, _| {
        workspace.write("terraform.tfvars", "owner = \"file\"\n");
        workspace.remove("stages.toml");
        for program in Program::ALL {
            workspace.use_program(program);
            workspace
                .stagectl(&format!("up --auto-approve --var owner={program:?}"))
                .exits(0);
            assert_eq!(workspace.state().output("owner"), &format!("{program:?}"));
        }
    });
}

/// The report, without what differs from run to run or may be added to it.
fn report(workspace: &Workspace) -> Value {
    let report = workspace.read_json("report.json");
    assert_eq!(report["format_version"], 1);
    let outcome = |of: &Value| json!([of["result"], of["create"], of["update"], of["delete"]]);
    let mut outcomes = json!({ report["command"].as_str().unwrap(): outcome(&report) });
    for stage in report["stages"].as_array().unwrap() {
        assert!(stage["seconds"].is_number(), "{stage}");
        outcomes[stage["name"].as_str().unwrap()] = outcome(stage);
    }
    outcomes
}

#[test]
fn the_report_counts_what_each_stage_did_even_after_a_failure() {
    with_cloud("cloud-only", |workspace, cloud| {
        cloud
            .on(Create, "aws_security_group.nodes")
            .times(1)
            .fail("no such luck");
        workspace
            .stagectl("up --auto-approve --report report.json")
            .exits(1)
            .says("no such luck");
        let failed = json!({
            "up": ["failed", 3, 0, 0],
            "network": ["succeeded", 3, 0, 0],
            "firewall": ["failed", 0, 0, 0],
            "storage": ["not_run", 0, 0, 0],
        });
        assert_eq!(report(workspace), failed);

        workspace
            .stagectl("up --auto-approve --report report.json")
            .exits(0);
        let resumed = json!({
            "up": ["succeeded", 2, 0, 0],
            "network": ["unchanged", 0, 0, 0],
            "firewall": ["succeeded", 1, 0, 0],
            "storage": ["succeeded", 1, 0, 0],
        });
        assert_eq!(report(workspace), resumed);

        workspace
            .stagectl("down --auto-approve --report report.json")
            .exits(0);
        assert_eq!(report(workspace)["down"], json!(["succeeded", 0, 0, 5]));
    });
}

#[test]
fn a_change_of_outputs_alone_needs_consent_too() {
    with_cloud("cloud-only", |workspace, _| {
        workspace.stagectl("up --auto-approve").exits(0);
        workspace.write("more.tf", "output \"more\" { value = 1 }");
        let mut up = workspace.start_on_terminal("up");
        up.wait_for("Type yes to go on");
        up.type_in("no\n");
        up.finish().exits(4).says("Changes to Outputs");
        assert!(!workspace.read("terraform.tfstate").contains("\"more\""));
    });
}
