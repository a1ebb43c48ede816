//! A local state survives whatever ends a run. A state that is damaged, or that someone else
//! changes, stops the run.

use nix::sys::signal::Signal;

use crate::rig::Action::Create;
use crate::rig::{STAGECTL, with_cloud};

const UP: &str = "up --auto-approve --report report.json";
const SUBNET: &str = "aws_subnet.private";

#[test]
fn a_hang_up_and_a_deadline_stop_in_good_order() {
    with_cloud("cloud-only", |workspace, cloud| {
        let hold = cloud.on(Create, SUBNET).hold();
        let mut up = workspace.start(UP);
        hold.wait_for(&mut up);
        up.signal_group(Signal::SIGHUP);
        up.wait_until("Terraform is interrupted", |_| cloud.was_interrupted());
        hold.release();
        up.finish().exits(130).says("SIGHUP");
        assert_eq!(workspace.state().addresses(), [SUBNET, "aws_vpc.main"]);

        // The hold keeps the run from ending sooner, however far it gets in that time.
        let hold = cloud.on(Create, "aws_nat_gateway.main").hold();
        let mut up = workspace.start(&format!("{UP} --deadline 4s"));
        up.wait_for("deadline reached");
        hold.release();
        up.finish().exits(124).says("run the same command again");
        assert_eq!(workspace.read_json("report.json")["result"], "interrupted");
        assert_eq!(workspace.state().addresses(), cloud.resources());
        assert_eq!(cloud.attempts(Create, "aws_security_group.nodes"), 0);
    });
}

#[test]
fn a_run_finishes_when_its_output_is_closed() {
    with_cloud("cloud-only", |workspace, cloud| {
        let job = format!("{{ '{STAGECTL}' {UP} 2>&1; echo $? >code; }} | head -n 1");
        workspace.install("job", &job);
        workspace.run("job").exits(0);
        assert_eq!(workspace.read("code"), "0\n");
        assert_eq!(workspace.read_json("report.json")["create"], 5);
        assert_eq!(workspace.state().addresses(), cloud.resources());
    });
}

#[test]
fn an_emptied_state_is_refused_and_the_advice_brings_back_its_backup() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace
            .stagectl(&format!("{UP} --through firewall"))
            .exits(0);
        workspace.write("terraform.tfstate", "");

        let refused = workspace.stagectl(UP).exits(1).says("is empty");
        assert_eq!(workspace.count_calls("plan"), 0);
        workspace.paste(&refused.advice());
        assert!(workspace.state().holds(SUBNET));
        assert_eq!(cloud.attempts(Create, "aws_vpc.main"), 1);
    });
}

#[test]
fn a_state_changed_by_someone_else_between_steps_stops_the_run() {
    with_cloud("cloud-only", |workspace, cloud| {
        let other = r#"["terraform", "apply", "-auto-approve", "-target=aws_s3_bucket.logs"]"#;
        let name = r#"name = "network""#;
        workspace.edit(
            "stages.toml",
            name,
            &format!("{name}\nafter_up = [{other}]"),
        );

        workspace
            .stagectl(UP)
            .exits(1)
            .says("someone else has changed the state");
        assert_eq!(cloud.attempts(Create, "aws_security_group.nodes"), 0);
        assert!(workspace.state().holds("aws_s3_bucket.logs"));
        assert_eq!(workspace.state().addresses(), cloud.resources());
    });
}
