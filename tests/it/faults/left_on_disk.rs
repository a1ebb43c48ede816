//! Files that others could read, or that stay after a run.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};

use super::{UP, workspace_of};
use crate::rig::Action::Create;
use crate::rig::{Workspace, isolated, wait_until, with_cloud};

fn temporary_files(workspace: &Workspace) -> Vec<PathBuf> {
    let entries = workspace.beside("tmp").read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn the_next_run_removes_a_killed_runs_plans_once_terraform_has_finished() {
    with_cloud("cloud-only", |workspace, cloud| {
        let hold = cloud.on(Create, "aws_vpc.main").hold();
        let mut up = workspace.start(UP);
        hold.wait_for(&mut up);
        let mut calls = workspace.calls().into_iter();
        let apply = calls.rfind(|call| call.subcommand == "apply").unwrap();
        up.signal_group(Signal::SIGKILL);
        up.finish().exits(-9);

        let mut left = temporary_files(workspace);
        left.retain(|path| path.is_dir() && path.to_string_lossy().contains("/tmp/stagectl-"));
        assert!(!left.is_empty());
        workspace.stagectl("status").exits(0);
        assert!(
            left.iter().all(|folder| folder.exists()),
            "Terraform still runs"
        );

        hold.release();
        wait_until("Terraform exits", || kill(apply.pid, None).is_err());
        assert!(workspace.state().holds("aws_vpc.main"));
        workspace.stagectl("status").exits(0);
        left.retain(|folder| folder.exists());
        assert!(left.is_empty(), "{left:?}");
    });
}

#[test]
fn a_private_dotenv_report_or_approval_file_stays_private() {
    isolated(|| {
        let code = "resource \"terraform_data\" \"a\" {}\noutput \"name\" { value = \"shop\" }";
        let workspace = workspace_of(&[("main.tf", code)]);
        let files = ["approval.json", "out.env", "report.json", "summary.md"];
        for file in files {
            workspace.write(file, "");
            fs::set_permissions(workspace.path(file), Permissions::from_mode(0o600)).unwrap();
        }
        workspace
            .stagectl("plan --save-approval approval.json")
            .exits(0);
        let flags = "--dotenv out.env --report report.json --markdown summary.md";
        workspace.stagectl(&format!("{UP} {flags}")).exits(0);
        for file in files {
            let written = fs::metadata(workspace.path(file)).unwrap();
            assert!(written.len() > 0, "{file}");
            assert_eq!(written.permissions().mode() & 0o777, 0o600, "{file}");
        }
    });
}
