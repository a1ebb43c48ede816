//! `up` and `down` on the workspace that plain Terraform can neither build nor remove in one go.

use std::net::TcpStream;
use std::time::Duration;

use crate::rig::Action::{Create, Delete};
use crate::rig::{Cloud, Program, Refusal, Workspace, isolated, wait_until, with_cloud};

const FILLED: [&str; 3] = [
    "configmap/default/app",
    "configmap/default/settings",
    "release/default/app",
];
const CLOUD_RESOURCES: usize = 9;

/// Makes the add-on outlast any token that was read before it, and makes the grant arrive late.
fn make_it_hard(cloud: &Cloud) {
    cloud
        .on(Create, "aws_eks_addon.storage")
        .take(Duration::from_secs(926));
    cloud.delay_grants(Duration::from_secs(2));
}

#[test]
#[ignore = "slow: shows plain Terraform, not stagectl"]
fn one_plain_apply_fails_on_an_expired_token() {
    with_cloud("eks", |workspace, cloud| {
        make_it_hard(cloud);
        workspace
            .terraform("apply -auto-approve")
            .exits(1)
            .says("the server has asked for the client to provide credentials");
        assert!(cloud.refusals().contains(&Refusal::ExpiredToken));
        assert_eq!(cloud.resources().len(), CLOUD_RESOURCES);
        assert!(!workspace.state().holds("helm_release.app"));
    });
}

#[test]
#[ignore = "slow: shows plain Terraform, not stagectl"]
fn targeted_applies_succeed_only_with_a_wait_for_the_grant() {
    with_cloud("eks", |workspace, cloud| {
        make_it_hard(cloud);
        let cloud_side = "-target=module.network -target=module.eks -target=aws_eks_addon.storage";
        workspace
            .terraform(&format!("apply -auto-approve {cloud_side}"))
            .exits(0);
        let cluster = cloud.cluster("main");
        let token = cloud.token();
        assert_eq!(cluster.status_for(&token), Some(401));
        assert_eq!(cloud.refusals(), [Refusal::NoGrant]);

        wait_until("the grant arrives", || {
            cluster.status_for(&token) == Some(200)
        });
        workspace.terraform("apply -auto-approve").exits(0);
        assert_eq!(cluster.objects(), FILLED);
    });
}

#[test]
fn declared_stages_go_up_and_down() {
    with_cloud("eks", |workspace, cloud| {
        up_then_down(workspace, cloud, ["network", "cluster", "apps"]);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn automatic_stages_go_up_and_down() {
    with_cloud("eks", |workspace, cloud| {
        workspace.remove("stages.toml");
        up_then_down(workspace, cloud, ["network", "cluster", "in-cluster"]);
    });
}

#[test]
fn opentofu_goes_up_and_down() {
    with_cloud("eks", |workspace, cloud| {
        workspace.use_program(Program::Tofu);
        workspace.remove("stages.toml");
        up_then_down(workspace, cloud, ["network", "cluster", "in-cluster"]);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn the_oldest_terraform_goes_up_and_down() {
    with_cloud("eks", |workspace, cloud| {
        workspace.use_program(Program::OldestTerraform);
        up_then_down(workspace, cloud, ["network", "cluster", "apps"]);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn the_oldest_opentofu_goes_up_and_down() {
    with_cloud("eks", |workspace, cloud| {
        workspace.use_program(Program::OldestTofu);
        up_then_down(workspace, cloud, ["network", "cluster", "apps"]);
    });
}

/// Runs at the highest verbosity, so that it also shows that no token is printed.
fn up_then_down(workspace: &Workspace, cloud: &Cloud, stage_names: [&str; 3]) {
    make_it_hard(cloud);
    let up = workspace
        .stagectl("up --auto-approve --report up.json -vvv")
        .exits(0);
    assert_eq!(cloud.cluster("main").objects(), FILLED);
    assert!(
        cloud.refusals().contains(&Refusal::NoGrant),
        "the grant was not late"
    );
    let report = workspace.read_json("up.json");
    let stages = report["stages"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(stages.iter().map(|stage| &stage["name"])),
        stage_names
    );
    assert!(stages.iter().all(|stage| stage["retries"] == 0), "{report}");
    workspace.terraform("plan -detailed-exitcode").exits(0);

    cloud.expire_tokens();
    let down = workspace
        .stagectl("down --auto-approve --report down.json -vvv")
        .exits(0);
    assert_eq!(workspace.state().addresses(), [""; 0]);
    assert_eq!(cloud.resources(), [""; 0]);
    let ledger = cloud.ledger();
    assert_eq!(ledger.resources(Delete).len(), CLOUD_RESOURCES);
    for entry in ledger.entries(Delete) {
        assert_eq!(
            entry.objects_left, [""; 0],
            "{} went too early",
            entry.resource
        );
    }
    workspace.stagectl("down --auto-approve").exits(0);

    for output in [
        up.output(),
        down.output(),
        workspace.read("up.json"),
        workspace.read("down.json"),
    ] {
        assert_eq!(cloud.secrets_in(&output), [""; 0]);
    }
}

#[test]
fn the_local_example_goes_up_and_down() {
    isolated(|| {
        let workspace = Workspace::copy_of("examples/local");
        let kubectl =
            |arguments| workspace.run(&format!("kubectl --kubeconfig=.run/kubeconfig {arguments}"));

        let up = workspace
            .stagectl("up --auto-approve --var greeting=Salut -vvv")
            .exits(0);
        kubectl("get configmap hello --namespace=demo --output=yaml")
            .exits(0)
            .says("Salut");
        let address = r#"module.cluster.tls_private_key.this["admin"]"#;
        let key = workspace.state().instance(address)["attributes"]["private_key_pem"].clone();
        let line_of_key = key.as_str().unwrap().lines().nth(2).unwrap();
        up.never_says(line_of_key);
        let endpoint = workspace
            .state()
            .output("endpoint")
            .as_str()
            .unwrap()
            .replace("https://", "");

        workspace
            .stagectl("down --auto-approve -vvv")
            .exits(0)
            .never_says(line_of_key);
        assert_eq!(workspace.state().addresses(), [""; 0]);
        assert!(
            TcpStream::connect(endpoint).is_err(),
            "the API server still runs"
        );
    });
}
