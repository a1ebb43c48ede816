//! An apply's relay outlives stagectl, and ends with Terraform.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;
use crate::rig::wait_until;

/// The processes that run in the workspace, or that have one of its paths in their environment or
/// their arguments. Only this test can have started them.
pub fn started_in(workspace: &Workspace) -> Vec<Pid> {
    let root = workspace.beside("");
    let mut processes = Vec::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Ok(id) = entry.file_name().to_string_lossy().parse() else {
            continue;
        };
        let names_the_root = |file: &str| {
            let content = fs::read(entry.path().join(file)).unwrap_or_default();
            String::from_utf8_lossy(&content).contains(root.to_str().unwrap())
        };
        let runs_there =
            fs::read_link(entry.path().join("cwd")).is_ok_and(|folder| folder.starts_with(&root));
        if runs_there || names_the_root("environ") || names_the_root("cmdline") {
            processes.push(Pid::from_raw(id));
        }
    }
    processes
}

#[test]
#[ignore = "slow: waits until a token has ended"]
fn after_kill_9_renewals_go_on_and_terraform_saves_its_state() {
    with_held_apply(|workspace, cloud| {
        let up = start_held(workspace, UP);
        assert_ne!(started_in(workspace), []);
        up.signal_group(Signal::SIGKILL);
        up.finish().exits(-9);

        cloud.outlast_short_tokens();
        workspace.write("go", "");
        wait_until("no process is left", || started_in(workspace).is_empty());
        assert!(workspace.state().holds("kubernetes_config_map_v1.late"));
        assert_a_plain_plan_is_empty(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: waits for a renewal"]
fn sigterm_to_every_process_ends_a_relayed_apply_cleanly() {
    with_held_apply(|workspace, cloud| {
        let mut up = start_held(workspace, UP);
        let earlier = cloud.tokens();
        up.wait_until("a renewal is under way", |_| cloud.tokens() != earlier);
        let processes = started_in(workspace);
        assert_ne!(processes, []);
        for process in processes {
            // A short-lived process may have ended by now.
            let _ = kill(process, Signal::SIGTERM);
        }

        up.finish()
            .exits(130)
            .never_says("cannot be renewed")
            .never_says("relay");
        assert_eq!(workspace.read_json("report.json")["result"], "interrupted");
        assert!(workspace.state().holds("kubernetes_config_map_v1.early"));
        wait_until("no process is left", || started_in(workspace).is_empty());
        let left = Vec::from_iter(workspace.beside("tmp").read_dir().unwrap().flatten());
        assert!(left.is_empty(), "{left:?}");

        workspace.write("go", "");
        workspace.stagectl(UP).exits(0);
        assert_a_plain_plan_is_empty(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: needs a cluster, and checks one message"]
fn a_provider_that_crashes_in_an_apply_fails_its_resource_with_its_stack_trace() {
    with_cloud("renewal/held", |workspace, _cloud| {
        let up = start_held(workspace, UP);
        for (pid, _) in crate::relay::processes::relayed_providers() {
            let stderr = format!("/proc/{pid}/fd/2");
            std::fs::write(stderr, "panic: on purpose\n\ngoroutine 1\n").unwrap();
            nix::sys::signal::kill(pid, Signal::SIGKILL).unwrap();
        }
        workspace.write("go", "");
        up.finish().exits(1).says("panic: on purpose");
        let early = "kubernetes_config_map_v1.early".to_owned();
        assert!(workspace.state().addresses().contains(&early));
    });
}
