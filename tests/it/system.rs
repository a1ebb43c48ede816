//! What the operating system sends to stagectl, and what it refuses.

use nix::sys::signal::Signal;

use crate::rig::{Workspace, isolated};

#[test]
fn sigquit_stops_a_run_as_other_signals_do() {
    isolated(|| {
        let workspace = Workspace::empty();
        let main = r#"
            resource "terraform_data" "a" {
              provisioner "local-exec" { command = "touch begun; exec sleep 600" }
            }"#;
        workspace.write("main.tf", main);
        let mut up = workspace.start("up --auto-approve --report report.json");
        up.wait_until("the apply begins", |_| workspace.path("begun").exists());
        up.signal(Signal::SIGQUIT);
        up.finish().exits(130).says("SIGQUIT");
        assert_eq!(workspace.read_json("report.json")["result"], "interrupted");
        assert!(workspace.state().holds("terraform_data.a"));
        assert_eq!(workspace.beside("tmp").read_dir().unwrap().count(), 0);
    });
}

#[test]
fn exec_passes_sigquit_on_and_removes_its_kubeconfig() {
    isolated(|| {
        let workspace = Workspace::empty();
        let main = r#"
            provider "kubernetes" {
              host  = "https://127.0.0.1:1"
              token = "never-sent"
            }
            resource "kubernetes_namespace_v1" "a" {
              metadata { name = "a" }
            }"#;
        workspace.write("main.tf", main);
        let script = r#"trap "exit 9" QUIT; echo listening; while :; do sleep 0.1; done"#;
        let mut exec = workspace.start(&format!("exec -- sh -c '{script}'"));
        exec.wait_for("listening");
        exec.signal(Signal::SIGQUIT);
        exec.finish().exits(9);
        let left = workspace.private_text();
        assert!(!left.contains("never-sent"), "{left}");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_variable_that_no_command_line_holds_is_sent_to_a_file() {
    let workspace = Workspace::empty();
    workspace.write(
        "main.tf",
        "variable \"v\" {}\nresource \"terraform_data\" \"a\" {}\n",
    );
    let large = "x".repeat(200_000);
    workspace.write(
        "stages.toml",
        format!("[terraform]\nvars = {{ v = '{large}' }}"),
    );
    workspace
        .stagectl("plan")
        .exits(1)
        .says("the command line of `terraform init` is too long")
        .says("to a variable file");
}
