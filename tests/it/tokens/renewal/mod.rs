//! The relay renews a cluster provider's token while a plan or an apply runs.

mod ephemeral;
mod failures;
mod identities;
mod layouts;
mod long_calls;
mod nested;
mod plain_calls;
mod processes;
mod secrecy;

use crate::rig::{Cloud, Finished, Running, Workspace, with_cloud};

const UP: &str = "up --auto-approve --report report.json";
const DOWN: &str = "down --auto-approve --report report.json";

/// The object that the `held` fixture creates once its apply may go on.
const LATE: &str = "configmap/default/late";

/// Runs a test with short tokens, on a workspace whose last apply waits for the file `go`.
fn with_held_apply(test: impl FnOnce(&mut Workspace, &Cloud)) {
    with_cloud("renewal/held", |workspace, cloud| {
        cloud.set_short_tokens(true);
        test(workspace, cloud);
    });
}

/// Makes the `held` fixture take its token from an ephemeral resource of this type.
fn use_ephemeral_token(workspace: &Workspace, kind: &str) {
    let block = format!("ephemeral \"{kind}\"");
    workspace.edit("main.tf", "data \"aws_eks_cluster_auth\"", &block);
    let reference = format!("ephemeral.{kind}");
    workspace.edit("main.tf", "data.aws_eks_cluster_auth", &reference);
}

/// Replaces the `held` fixture's cluster with one that exists already.
fn look_the_cluster_up(workspace: &Workspace, cloud: &Cloud) {
    cloud.create("aws_eks_cluster.main");
    workspace.edit(
        "main.tf",
        "resource \"aws_eks_cluster\"",
        "data \"aws_eks_cluster\"",
    );
    workspace.edit(
        "main.tf",
        "aws_eks_cluster.main",
        "data.aws_eks_cluster.main",
    );
}

/// Starts stagectl, and returns once Terraform waits for the file `go`.
#[track_caller]
fn start_held(workspace: &Workspace, arguments: &str) -> Running {
    let mut run = workspace.start(arguments);
    run.wait_until("Terraform waits", |_| workspace.path("held").exists());
    run
}

/// Lets the held apply go on, and asserts that this very apply finishes the run.
#[track_caller]
fn finish_held(workspace: &Workspace, cloud: &Cloud, run: Running) -> Finished {
    let applies = workspace.count_calls("apply");
    workspace.write("go", "");
    let finished = run.finish().exits(0);
    assert_eq!(workspace.count_calls("apply"), applies);
    assert_no_retries(workspace);
    assert!(cloud.cluster("main").objects().contains(&LATE.into()));
    finished
}

/// Runs `up`, and holds its apply until the token that it began with has ended.
#[track_caller]
fn up_outlasts_its_token(workspace: &Workspace, cloud: &Cloud) -> Finished {
    let up = start_held(workspace, UP);
    cloud.outlast_short_tokens();
    finish_held(workspace, cloud, up).never_says("cannot be renewed")
}

/// An attempt that has completed a resource is free, so `max_attempts = 1` alone would let a retry
/// hide a token that has expired.
#[track_caller]
fn assert_no_retries(workspace: &Workspace) {
    let report = workspace.read_json("report.json");
    let stages = report["stages"].as_array().unwrap();
    assert!(stages.iter().all(|stage| stage["retries"] == 0), "{report}");
}

/// Plain Terraform gets ordinary tokens for this, since it could not renew a short one.
#[track_caller]
fn assert_a_plain_plan_is_empty(workspace: &Workspace, cloud: &Cloud) {
    cloud.set_short_tokens(false);
    workspace.terraform("plan -detailed-exitcode").exits(0);
    cloud.set_short_tokens(true);
}
