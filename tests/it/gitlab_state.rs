//! A GitLab job's runs, against a stand-in for GitLab's managed state.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::rig::Action::Create;
use crate::rig::{Cloud, Program, Running, STAGECTL, StateServer, Workspace, with_cloud};

const UP: &str = "up --auto-approve --report report.json";
const SUBNET: &str = "aws_subnet.private";

/// The fixture's addresses and the cloud's names for its resources are the same.
#[track_caller]
fn assert_built_once(server: &StateServer, cloud: &Cloud) {
    assert_eq!(server.state().addresses(), cloud.resources());
    assert_eq!(cloud.resources().len(), 5);
    assert_eq!(cloud.ledger().resources(Create).len(), 5);
    assert!(!server.is_locked());
}

#[test]
fn up_and_down_need_only_the_ci_variables_and_never_print_the_token() {
    with_cloud("cloud-only", |workspace, cloud| {
        let server = StateServer::attach(workspace);
        let mut main = workspace.read("main.tf");
        main += "variable \"token\" {}\noutput \"careless\" { value = var.token }\n";
        workspace.write("main.tf", main);
        workspace.install(
            "job",
            &format!("TF_VAR_token=$CI_JOB_TOKEN exec '{STAGECTL}' \"$@\""),
        );
        let flags = "--auto-approve -vvv --report report.json --markdown run.md";

        let up = workspace.run(&format!("job up {flags} --dotenv outputs.env"));
        let mut printed = up.exits(0).output();
        assert_built_once(&server, cloud);
        assert!(!workspace.path("terraform.tfstate").exists());
        assert!(printed.contains("section_start:") && printed.contains("section_end:"));
        let stored = server.state().output("careless").to_string();
        assert!(server.token_is_in(&stored));
        printed.extend(["report.json", "run.md", "outputs.env"].map(|file| workspace.read(file)));

        printed += &workspace
            .run(&format!("job down {flags}"))
            .exits(0)
            .output();
        assert_eq!(server.state().addresses(), [""; 0]);
        assert_eq!(cloud.resources(), [""; 0]);
        assert!(!server.is_locked());
        printed.extend(workspace.calls().into_iter().map(|call| call.arguments));
        assert!(!server.token_is_in(&printed));
    });
}

#[test]
fn a_variable_or_an_address_that_leads_to_another_environment_s_state_is_refused() {
    with_cloud("cloud-only", |workspace, _| {
        StateServer::attach(workspace);
        workspace.write("stages.toml", "[env.prod]\n[env.preprod]");
        let down = "down --auto-approve --env prod";
        workspace.set_env("TF_STATE_NAME", "preprod");
        workspace.stagectl(down).exits(3).says("share one state");
        workspace.set_env("TF_STATE_NAME", "old-preprod");
        workspace.stagectl(down).exits(3).says("share one state");
        workspace.set_env("TF_STATE_NAME", "old");
        workspace.stagectl(down).exits(3).says("nothing shows that");

        workspace.set_env("TF_STATE_NAME", "");
        let literal = "{\n    address = \"http://127.0.0.1:1/state\"\n  }";
        workspace.edit("backend.tf", "{}", literal);
        workspace.stagectl(down).exits(3).says("share one state");
    });
}

#[test]
fn the_variables_of_gitlab_tofu_hide_neither_stages_toml_nor_show_a_password() {
    with_cloud("cloud-only", |workspace, _| {
        let main = "variable \"key\" {}\noutput \"careless\" { value = var.key }";
        workspace.write("infra/main.tf", main);
        let stages = "[terraform]\ndir = \"infra\"\nvars = { key = \"glpat-personal\" }";
        workspace.write("stages.toml", stages);
        workspace.set_env("GITLAB_CI", "true");
        workspace.set_env("GITLAB_TOFU_ROOT_DIR", "infra");
        workspace.set_env("TF_PASSWORD", "glpat-personal");
        let plan = workspace.stagectl("plan").exits(0);
        plan.says("careless").never_says("glpat-personal");
    });
}

#[test]
fn two_runs_at_once_lose_nothing() {
    with_cloud("cloud-only", |workspace, cloud| {
        let server = StateServer::attach(workspace);
        workspace.copy_in("tests/fixtures/cloud-only", "../other");
        workspace.write("../other/backend.tf", workspace.read("backend.tf"));

        let hold = cloud.on(Create, SUBNET).hold();
        let mut first = workspace.start(UP);
        hold.wait_for(&mut first);
        let mut second = workspace.start("-C ../other up --auto-approve");
        second.wait_until("it waits for the lock", |_| server.conflicts() > 0);
        hold.release();

        let mut finished = 0;
        for run in [first.finish(), second.finish()] {
            match run.code {
                0 => finished += 1,
                _ => drop(run.exits(1).says("someone else has changed the state")),
            }
        }
        assert_eq!(server.state().addresses(), cloud.resources());
        if finished == 0 {
            workspace.stagectl(UP).exits(0);
        }
        assert_built_once(&server, cloud);
    });
}

/// GitLab's shell executor cancels a job in this way.
#[test]
fn a_cancel_by_process_group_saves_the_state_with_one_interrupt() {
    with_cloud("cloud-only", |workspace, cloud| {
        cancel(workspace, cloud, |up, _| up.signal_group(Signal::SIGTERM));
    });
}

/// GitLab's Docker executor cancels a job in this way.
#[test]
fn a_cancel_that_also_signals_terraform_saves_the_state_with_one_interrupt() {
    with_cloud("cloud-only", |workspace, cloud| {
        cancel(workspace, cloud, signal_both);
    });
}

#[test]
fn a_cancel_that_also_signals_opentofu_saves_the_state_with_one_interrupt() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.use_program(Program::Tofu);
        cancel(workspace, cloud, signal_both);
    });
}

fn signal_both(up: &Running, terraform: Pid) {
    up.signal(Signal::SIGTERM);
    kill(terraform, Signal::SIGTERM).unwrap();
}

fn cancel(workspace: &mut Workspace, cloud: &Cloud, signal: fn(&Running, Pid)) {
    let server = StateServer::attach(workspace);
    let hold = cloud.on(Create, SUBNET).hold();
    let mut up = workspace.start(UP);
    hold.wait_for(&mut up);
    let mut calls = workspace.calls().into_iter();
    let terraform = calls.rfind(|call| call.subcommand == "apply").unwrap().pid;
    assert!(server.is_locked());

    signal(&up, terraform);
    up.wait_until("Terraform is interrupted", |_| cloud.was_interrupted());
    // There is no event to wait for when a signal is not sent. So this sleeps for longer than
    // stagectl holds a signal back.
    sleep(Duration::from_secs(3));
    let logs = workspace.private_text();
    assert_eq!(logs.matches("Interrupt received").count(), 1, "{logs}");
    assert!(!logs.contains("Two interrupts") && kill(terraform, None).is_ok());
    hold.release();

    up.finish().exits(130);
    assert_eq!(server.state().addresses(), [SUBNET, "aws_vpc.main"]);
    assert_eq!(cloud.resources(), [SUBNET, "aws_vpc.main"]);
    assert!(!server.is_locked());
    let report = workspace.read_json("report.json");
    assert_eq!(report["result"], "interrupted");
    assert_eq!(report["create"], 2);
}

#[test]
fn a_state_that_was_not_saved_stops_all_runs_until_it_is_pushed() {
    with_cloud("cloud-only", |workspace, cloud| {
        let server = StateServer::attach(workspace);
        server.refuse_writes(true);
        let failed = workspace
            .stagectl(UP)
            .exits(1)
            .says("could not save its state");
        assert_eq!(workspace.count_calls("apply"), 1);
        assert!(!server.token_is_in(&failed.output()));

        server.refuse_writes(false);
        for command in [UP, "down --auto-approve"] {
            let refused = workspace.stagectl(command).exits(1).says("an earlier run");
            assert_eq!(workspace.count_calls("plan"), 0);
            assert_eq!(refused.advice(), failed.advice());
        }
        workspace.paste(&failed.advice());
        workspace.stagectl(UP).exits(0);
        assert_built_once(&server, cloud);
    });
}

#[test]
fn a_held_lock_is_left_alone_and_the_advice_frees_it() {
    with_cloud("cloud-only", |workspace, cloud| {
        let server = StateServer::attach(workspace);
        let stages = workspace.read("stages.toml");
        workspace.write(
            "stages.toml",
            stages + "[terraform]\nlock_timeout = \"1s\"\n",
        );
        server.abandon_lock("held-by-a-dead-job");

        let failed = workspace.stagectl(UP).exits(1);
        let failed = failed.says("force-unlock held-by-a-dead-job");
        assert!(server.is_locked() && cloud.resources().is_empty());
        assert_eq!(workspace.count_calls("plan"), 2, "one try, and one wait");
        let plan = workspace.stagectl("plan").exits(1);
        plan.says("for the state's lock, which is held by maintainer for");
        workspace.stagectl("plan --lock=false").exits(0);
        workspace.stagectl("status").exits(0);

        workspace.paste(&failed.advice());
        workspace.stagectl(UP).exits(0);
        assert_built_once(&server, cloud);
    });
}

#[test]
fn a_backend_lost_in_mid_apply_leaves_the_state_in_a_file_and_a_word_on_the_lock() {
    with_cloud("cloud-only", |workspace, cloud| {
        let server = StateServer::attach(workspace);
        let hold = cloud.on(Create, SUBNET).hold();
        let mut up = workspace.start(UP);
        hold.wait_for(&mut up);
        server.revoke_token();
        hold.release();

        up.finish()
            .exits(1)
            .says("could not save its state")
            .says("lock may still be held");
        assert!(server.is_locked());
        let saved = workspace.read_json("errored.tfstate");
        assert_eq!(
            saved["resources"].as_array().unwrap().len(),
            cloud.resources().len()
        );
        assert_eq!(workspace.read_json("report.json")["result"], "failed");
    });
}

#[test]
fn a_job_that_is_about_to_time_out_starts_no_apply() {
    with_cloud("cloud-only", |workspace, cloud| {
        StateServer::attach(workspace);
        workspace.set_env("CI_JOB_TIMEOUT", "3600");
        let started = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(59);
        workspace.set_env("CI_JOB_STARTED_AT", started.to_string());
        workspace.stagectl(UP).exits(124);
        assert_eq!(cloud.resources(), [""; 0]);
        assert_eq!(workspace.read_json("report.json")["result"], "interrupted");
    });
}
