//! Whatever happens to stagectl in mid-apply, Terraform finishes what it began and saves it.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::rig::Action::Create;
use crate::rig::{Cloud, Workspace, wait_until, with_cloud};

const UP: &str = "up --auto-approve --report report.json";
const SUBNET: &str = "aws_subnet.private";

fn applying_terraform(workspace: &Workspace) -> Pid {
    let apply = workspace
        .calls()
        .into_iter()
        .rfind(|call| call.subcommand == "apply");
    apply.expect("an apply has started").pid
}

fn is_alive(process: Pid) -> bool {
    kill(process, None).is_ok()
}

/// The fixture's addresses and the cloud's names for its resources are the same.
fn the_next_up_finishes_with_nothing_lost(workspace: &Workspace, cloud: &Cloud) {
    assert!(workspace.state().holds(SUBNET));
    assert_eq!(workspace.state().addresses(), cloud.resources());
    workspace.stagectl(UP).exits(0);
    assert_eq!(cloud.resources().len(), 5);
    assert_eq!(cloud.ledger().resources(Create).len(), 5);
}

#[test]
fn after_kill_9_no_created_resource_is_missing_from_state() {
    with_cloud("cloud-only", |workspace, cloud| {
        let hold = cloud.on(Create, SUBNET).hold();
        let mut up = workspace.start(UP);
        hold.wait_for(&mut up);
        let terraform = applying_terraform(workspace);

        up.signal_group(Signal::SIGKILL);
        up.finish().exits(-9);
        hold.release();
        wait_until("Terraform exits", || !is_alive(terraform));
        the_next_up_finishes_with_nothing_lost(workspace, cloud);
    });
}

#[test]
fn one_ctrl_c_stops_gracefully_and_a_second_does_not_reach_terraform() {
    with_cloud("cloud-only", |workspace, cloud| {
        let hold = cloud.on(Create, SUBNET).hold();
        let mut up = workspace.start_on_terminal(UP);
        hold.wait_for(&mut up);
        let terraform = applying_terraform(workspace);

        up.type_in("\x03");
        up.wait_until("Terraform is interrupted", |_| cloud.was_interrupted());
        up.type_in("\x03");
        // There is no event to wait for when a signal is not sent. So this sleeps for longer than
        // the two seconds for which stagectl holds one back. Terraform would exit at once on
        // getting it.
        sleep(Duration::from_secs(4));
        assert!(is_alive(terraform) && !up.has_exited(), "{}", up.output());
        hold.release();

        up.finish().exits(130);
        assert_eq!(workspace.read_json("report.json")["result"], "interrupted");
        assert_eq!(cloud.resources(), [SUBNET, "aws_vpc.main"]);
        assert_eq!(
            workspace.beside("tmp").read_dir().unwrap().count(),
            0,
            "files were left"
        );
        the_next_up_finishes_with_nothing_lost(workspace, cloud);
    });
}
