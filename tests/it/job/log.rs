//! A job's log and summary, read as each vendor's runner reads them.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use regex::Regex;

use super::{BRANCH, HOSTILE, assert_stays_text, hostile_workspace};
use crate::rig::{Finished, STAGECTL, Vendor, Workspace, isolated, wait_until};

/// The commands that GitHub's runner would obey in a log, except for `stop-commands`. Asserts that
/// each `stop-commands` is ended.
#[track_caller]
fn obeyed(log: &str) -> Vec<String> {
    let mut commands = Vec::new();
    let mut pause = None;
    for line in log.split(['\n', '\r']) {
        let new = line
            .trim_start()
            .strip_prefix("::")
            .and_then(|rest| rest.split_once("::"));
        let old = line
            .split_once("##[")
            .and_then(|(_, rest)| rest.split_once(']'));
        match (new.or(old), pause) {
            (Some((name, _)), Some(token)) if name == token => pause = None,
            (Some(("stop-commands", token)), None) => pause = Some(token),
            (Some((name, data)), None) => commands.push(format!("{name} {data}")),
            _ => {}
        }
    }
    assert_eq!(pause, None, "{log}");
    commands
}

/// Runs stagectl with both streams joined, as `2>&1` does in a script.
fn joined(workspace: &Workspace, arguments: &str) -> Finished {
    workspace.run(&format!("sh -c 'exec {STAGECTL} {arguments} 2>&1'"))
}

fn github_job(mut workspace: Workspace) -> Workspace {
    Vendor::Github.enter_job(&mut workspace, BRANCH, false);
    workspace.set_env("GITHUB_STEP_SUMMARY", workspace.path("summary.md"));
    workspace
}

#[test]
fn github_s_runner_obeys_only_the_groups() {
    let workspace = github_job(hostile_workspace());
    let group = ["group Stage all", "endgroup "];
    let plan = workspace.stagectl("plan --env dev").exits(0);
    assert!(plan.stdout.contains("error]evil"));
    assert!(plan.stderr.starts_with("::stop-commands::"));
    // The runner may interleave the two streams in any way, so each must be safe by itself.
    assert_eq!(obeyed(&plan.stdout), [""; 0]);
    assert_eq!(obeyed(&plan.stderr), group);

    let up = joined(&workspace, "up --env dev --auto-approve -v").exits(0);
    let up = up.says("add-mask::evil");
    assert_eq!(obeyed(&up.stdout), group);
    assert_ne!(up.stdout.lines().next(), plan.stderr.lines().next());

    for command in [
        "logs",
        "status --format json",
        "output --raw text",
        "terraform -- state list",
    ] {
        let run = joined(&workspace, &format!("--env dev {command}"));
        let run = run.exits(0).says("error]evil");
        assert!(run.stdout.contains("::stop-commands::"));
        assert_eq!(obeyed(&run.stdout), [""; 0], "{command}");
    }
    assert_eq!(
        obeyed(&joined(&workspace, "output --env dev none").exits(1).stdout),
        [""; 0]
    );

    // Output that is meant for another program is not escaped.
    assert_eq!(
        workspace.stagectl("output --env dev --raw text").stdout,
        HOSTILE
    );
    let status = workspace
        .stagectl("status --env dev --format json")
        .exits(0);
    assert_eq!(obeyed(&status.stdout), [""; 0]);
    let status: serde_json::Value = serde_json::from_str(&status.stdout).unwrap();
    assert!(status.to_string().contains("##[error]evil"));

    workspace.write("hostile.txt", format!("{HOSTILE}2"));
    let drift = workspace
        .stagectl("drift --env dev --ignore-pending")
        .exits(0)
        .says("error]evil");
    assert_eq!(obeyed(&drift.stdout), [""; 0]);
    workspace.edit("main.tf", "cat hostile.txt", "cat hostile.txt; false");
    let failed = joined(&workspace, "up --env dev --auto-approve").exits(1);
    assert_eq!(obeyed(&failed.stdout), group);
    let (_, after_groups) = failed.stdout.rsplit_once("::endgroup::").unwrap();
    assert!(after_groups.contains("provisioner error"));

    let summary = workspace.read("summary.md");
    assert_stays_text(&summary);
    let headings = Vec::from_iter(summary.lines().filter(|line| line.starts_with("### ")));
    let expected = [
        "### stagectl plan in `dev`: succeeded",
        "### stagectl up in `dev`: succeeded",
        "### stagectl drift: no drift in 1 resource, ignoring 3 pending changes",
        "### stagectl up in `dev`: failed",
    ];
    assert_eq!(headings, expected);
}

#[test]
fn a_secret_that_a_provider_has_copied_reaches_no_summary_and_no_comment() {
    let mut workspace = github_job(Workspace::empty());
    workspace.write(
        "main.tf",
        r#"
        variable "password" { sensitive = true }
        resource "terraform_data" "copy" { input = [var.password, "an.oidc.token"] }
        "#,
    );
    workspace.write("stages.toml", "[ci]\nlocal_state = true");
    workspace.set_env("TF_VAR_password", "correct-horse");
    workspace.set_env("STAGECTL_ID_TOKEN", "an.oidc.token");
    workspace.stagectl("up --auto-approve").exits(0);
    for (flags, file) in [("", "summary.md"), ("--comment part.json", "part.json")] {
        workspace
            .stagectl(&format!("plan --destroy {flags}"))
            .exits(0);
        let text = workspace.read(file);
        assert!(text.contains("output = ["), "{text}");
        assert!(
            !text.contains("correct-horse") && !text.contains("an.oidc.token"),
            "{text}"
        );
        workspace.set_env("GITHUB_STEP_SUMMARY", "");
    }
}

#[test]
fn the_step_s_summary_stays_within_its_limit() {
    let mut workspace = github_job(hostile_workspace());
    workspace.set_env("STAGECTL_ENV", "dev");
    workspace.write("hostile.txt", HOSTILE.repeat(4));
    workspace.edit("main.tf", "cat hostile.txt", "cat hostile.txt; false");
    for (command, code) in [("plan", 0), ("up --auto-approve", 1)] {
        workspace.write("summary.md", "x".repeat(998_000));
        workspace.stagectl(command).exits(code);
        let summary = workspace.read("summary.md");
        assert!(summary.len() <= 1_000_000 && summary.contains("Cut to fit"));
        assert_stays_text(summary.trim_start_matches('x'));
    }
    workspace.write("summary.md", "x".repeat(1 << 20));
    workspace
        .stagectl("plan")
        .exits(0)
        .says("summary.md: the summary has reached its size limit");
    assert_eq!(workspace.read("summary.md").len(), 1 << 20);
}

#[test]
fn terraform_under_stop_commands_gets_one_interrupt_and_saves_its_state() {
    isolated(|| {
        let workspace = github_job(Workspace::empty());
        workspace.write(
            "main.tf",
            "resource \"terraform_data\" \"slow\" {\n\
           provisioner \"local-exec\" { command = \"touch begun; exec sleep 600\" }\n}\n",
        );
        let log = workspace.path("log");
        let file = fs::File::create(&log).unwrap();
        let mut command = workspace.command(STAGECTL);
        command.args(["terraform", "--", "apply", "-auto-approve"]);
        command.stdout(file.try_clone().unwrap()).stderr(file);
        let mut child = command.stdin(Stdio::null()).spawn().unwrap();
        wait_until("the apply has begun", || workspace.path("begun").exists());
        let pid = Pid::from_raw(child.id().cast_signed());
        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            kill(pid, signal).unwrap();
        }
        assert_eq!(child.wait().unwrap().code(), Some(1));
        let log = fs::read_to_string(log).unwrap();
        assert!(log.contains("Interrupt received") && !log.contains("Two interrupts"));
        assert!(log.contains("::stop-commands::") && obeyed(&log).is_empty());
        assert!(workspace.read("terraform.tfstate").contains("slow"));
    });
}

#[test]
fn gitlab_sees_only_the_stages_sections() {
    let mut workspace = hostile_workspace();
    Vendor::Gitlab.enter_job(&mut workspace, BRANCH, false);
    workspace.set_env("STAGECTL_ENV", "dev");
    let mark = Regex::new(r"section_(start|end):\d+:([\w.-]+)(\[[^\]]*\])?\r\x1b\[0K").unwrap();
    assert!(mark.is_match(HOSTILE));
    for (command, sections) in [("plan", 1), ("up --auto-approve -v", 1), ("logs", 0)] {
        let run = joined(&workspace, command)
            .exits(0)
            .says("section_end:1:evil");
        let marks = mark.captures_iter(&run.stdout);
        let marks = Vec::from_iter(marks.map(|mark| format!("{} {}", &mark[1], &mark[2])));
        assert_eq!(marks, ["start stage_1", "end stage_1"].repeat(sections));
        assert!(!run.stdout.contains("::stop-commands::"));
    }
}
