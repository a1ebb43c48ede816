//! An ephemeral token is in no plan and no state, and still serves the gate, `exec` and the drain.

use super::*;
use crate::rig::{Access, Program, Refusal};
use crate::teardown::add_balancer;

fn the_gate_exec_and_the_drain_work(workspace: &Workspace, cloud: &Cloud) {
    use_ephemeral_token(workspace, "aws_eks_cluster_auth");
    workspace.write("go", "");

    // Only a gate that logs in can see the 403 begin and end.
    cloud.set_access(Access::Forbidden);
    let mut up = workspace.start(UP);
    up.wait_until("the cluster turns it down", |_| {
        cloud.refusals().contains(&Refusal::Forbidden)
    });
    cloud.set_access(Access::Granted);
    let up = up.finish().exits(0).never_says("unverified");
    assert_no_retries(workspace);

    let exec = workspace.stagectl("exec -- kubectl get configmap late --output=name");
    let exec = exec.exits(0).says("configmap/late");

    add_balancer(cloud, "main", "web");
    let down = workspace.stagectl(DOWN).exits(0);
    assert_eq!(cloud.resources(), [""; 0]);
    let output = up.output() + &exec.output() + &down.output();
    assert_eq!(cloud.secrets_in(&output), [""; 0]);
}

#[test]
#[ignore = "slow: a whole cluster for one kind of token"]
fn an_ephemeral_token_serves_the_gate_exec_and_the_drain() {
    with_held_apply(|workspace, cloud| the_gate_exec_and_the_drain_work(workspace, cloud));
}

#[test]
#[ignore = "slow: a variant of another test"]
fn opentofu_s_ephemeral_token_serves_the_gate_exec_and_the_drain() {
    with_held_apply(|workspace, cloud| {
        workspace.use_program(Program::Tofu);
        the_gate_exec_and_the_drain_work(workspace, cloud);
    });
}
