//! A cluster of an unknown type, and clusters in which an address, a grant or credentials arrive
//! late.

use std::time::Duration;

use super::assert_no_retries;
use crate::rig::Action::{Create, Read};
use crate::rig::{Access, Cloud, Running, Workspace, with_cloud};
use crate::samples::CONFIG_MAP;

const UP: &str = "up --auto-approve --report report.json";
const APPLY: &str = "apply -auto-approve";

fn has_config_map(cloud: &Cloud) -> bool {
    let objects = cloud.cluster("main").objects();
    objects.contains(&"configmap/default/app".into())
}

fn add_grant_and_config_map(workspace: &Workspace) {
    let grant = r#"
resource "aws_eks_access_policy_association" "deployer" {
  name         = "deployer"
  cluster_name = aws_eks_cluster.main.name
}"#;
    let metadata = "metadata { name = \"app\" }";
    let after = format!("{metadata}\n  depends_on = [aws_eks_access_policy_association.deployer]");
    workspace.write("app.tf", CONFIG_MAP.replace(metadata, &after) + grant);
}

/// Starts a run that builds the cluster, in which Services then get no address.
fn without_addresses(workspace: &Workspace, cloud: &Cloud, start: impl Fn() -> Running) -> Running {
    workspace.copy_in("tests/fixtures/servers/late-address", "");
    let pause = "resource \"aws_s3_bucket\" \"pause\" {\n  name = \"pause\"\n  \
                 region = aws_eks_cluster.main.id\n}";
    workspace.write("pause.tf", pause);
    let after = "depends_on = [aws_s3_bucket.pause]\n  wait_for_load";
    workspace.edit("app.tf", "wait_for_load", after);
    let hold = cloud.on(Create, "aws_s3_bucket.pause").hold();
    let mut run = start();
    hold.wait_for(&mut run);
    cloud.cluster("main").stall_balancers(true);
    run
}

#[test]
fn a_cluster_of_an_unknown_type_is_replaced_only_when_that_is_allowed() {
    with_cloud("servers/unknown-cluster", |workspace, cloud| {
        workspace.stagectl(UP).exits(0);
        let replace = format!("{UP} --var location=south");
        let refused = workspace.stagectl(&replace).exits(4);
        refused.says("--allow-cluster-destroy");
        assert_eq!(cloud.attempts(Create, "aws_unheard_of_platform.main"), 1);
        assert!(has_config_map(cloud));

        let allowed = format!("{replace} --allow-cluster-destroy");
        workspace.stagectl(&allowed).exits(0);
        assert_eq!(cloud.attempts(Create, "aws_unheard_of_platform.main"), 2);
        assert!(has_config_map(cloud));
    });
}

#[test]
fn a_record_waits_for_the_address_of_a_service_that_this_run_made() {
    with_cloud("gate-token", |workspace, cloud| {
        let mut up = without_addresses(workspace, cloud, || workspace.start(UP));
        up.wait_until("the Service is stored without an address", |_| {
            let state = std::fs::read_to_string(workspace.path("terraform.tfstate"));
            state.is_ok_and(|text| text.contains("\"type\": \"kubernetes_service_v1\""))
        });
        std::thread::sleep(Duration::from_secs(3));
        cloud.cluster("main").stall_balancers(false);
        up.finish().exits(0);
        let state = workspace.state();
        let record = &state.instance("aws_iam_role.record")["attributes"];
        assert_eq!(record["description"], "127.0.0.1");
    });
}

#[test]
fn after_a_grant_the_gate_waits_until_the_identity_may_write() {
    with_cloud("gate-token", |workspace, cloud| {
        add_grant_and_config_map(workspace);
        // Retries are off, so that none can bridge the delay, however short it is.
        workspace.write("stages.toml", "[retry]\nmax_attempts = 1\n");
        cloud.set_access(Access::ReadOnly);
        let mut up = workspace.start(UP);
        up.wait_for("may not create configmaps");
        cloud.set_access(Access::Granted);
        up.finish().exits(0);
        assert!(has_config_map(cloud));
        assert_no_retries(workspace);
    });
}

#[test]
fn the_gate_goes_on_probing_while_it_renews_credentials() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.write("app.tf", CONFIG_MAP);
        cloud.set_access(Access::Revoked);
        let mut up = workspace.start(UP);
        up.wait_for("401");
        let renewal = cloud.on(Read, "data.aws_eks_cluster_auth").hold();
        renewal.wait_for(&mut up);
        let before = cloud.refusals().len();
        up.wait_until("it probes during the renewal", |_| {
            cloud.refusals().len() >= before + 2
        });
        cloud.set_access(Access::Granted);
        renewal.release();
        up.finish().exits(0);
        assert!(has_config_map(cloud));
    });
}

#[test]
#[ignore = "slow: shows only that the fixtures need a wait"]
fn plain_terraform_fails_on_a_late_address_and_on_a_late_grant() {
    with_cloud("gate-token", |workspace, cloud| {
        let apply = without_addresses(workspace, cloud, || workspace.start_terraform(APPLY));
        apply.finish().exits(1).says("Invalid index");
        let cluster = cloud.cluster("main");
        cluster.stall_balancers(false);
        cluster.kubectl("wait service/web --for=jsonpath={.status.loadBalancer.ingress}");
        workspace.terraform(APPLY).exits(0);

        add_grant_and_config_map(workspace);
        cloud.set_access(Access::ReadOnly);
        let apply = format!("{APPLY} -target=kubernetes_config_map_v1.app");
        workspace.terraform(&apply).exits(1).says("cannot create");
        cloud.set_access(Access::Granted);
        workspace.terraform(&apply).exits(0);
        assert!(has_config_map(cloud));
    });
}
