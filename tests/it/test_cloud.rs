//! The test cloud behaves as the other tests assume, shown with plain Terraform alone.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::rig::Action::{Create, Delete, Update};
use crate::rig::{Access, Program, Refusal, wait_until, with_cloud};

const APPLY: &str = "apply -auto-approve";
const DESTROY: &str = "destroy -auto-approve";

const BALANCED_SERVICE: &str = "
apiVersion: v1
kind: Service
metadata: { name: web }
spec: { type: LoadBalancer, ports: [{ port: 80 }] }
";

#[test]
fn every_terraform_creates_updates_refreshes_and_destroys() {
    with_cloud("cloud-only", |workspace, cloud| {
        for program in [
            Program::OldestTerraform,
            Program::OldestTofu,
            Program::Tofu,
            Program::Terraform,
        ] {
            workspace.use_program(program);
            workspace.terraform(APPLY).exits(0).says("5 added");
            cloud.delete("aws_s3_bucket.logs");
            workspace
                .terraform("apply -auto-approve -var owner=me")
                .exits(0)
                .says("1 added, 1 changed");
            workspace.terraform(DESTROY).exits(0).says("5 destroyed");
            assert_eq!(cloud.resources(), [""; 0]);
            workspace.remove("terraform.tfstate");
        }
        assert_eq!(cloud.ledger().resources(Update), ["aws_vpc.main"; 4]);
    });
}

#[test]
fn the_test_cloud_can_fail_taint_and_refuse_duplicates() {
    with_cloud("cloud-only", |workspace, cloud| {
        cloud
            .on(Create, "aws_nat_gateway.main")
            .times(1)
            .fail("out of addresses");
        cloud
            .on(Create, "aws_security_group.nodes")
            .times(1)
            .fail_afterwards("never ready");
        cloud.create("aws_s3_bucket.logs");

        workspace
            .terraform(APPLY)
            .exits(1)
            .says("out of addresses")
            .says("never ready")
            .says("already exists");
        let state = workspace.state();
        assert!(!state.holds("aws_nat_gateway.main"));
        assert_eq!(
            state.instance("aws_security_group.nodes")["status"],
            "tainted"
        );

        workspace
            .terraform("import aws_s3_bucket.logs logs")
            .exits(0);
        workspace
            .terraform(APPLY)
            .exits(0)
            .says("2 added, 0 changed, 1 destroyed");
        assert_eq!(cloud.attempts(Create, "aws_nat_gateway.main"), 2);
    });
}

#[test]
fn a_held_create_outlasts_an_interrupt() {
    with_cloud("cloud-only", |workspace, cloud| {
        let hold = cloud.on(Create, "aws_subnet.private").hold();
        let mut apply = workspace.start_terraform(APPLY);
        hold.wait_for(&mut apply);
        apply.signal(Signal::SIGINT);
        apply.wait_until("it stops its providers", |_| cloud.was_interrupted());
        hold.release();

        apply.finish().exits(1);
        assert!(workspace.state().holds("aws_subnet.private"));
        assert_eq!(cloud.attempts(Create, "aws_nat_gateway.main"), 0);
    });
}

#[test]
fn tokens_expire_and_access_can_be_withdrawn() {
    with_cloud("gate-token", |workspace, cloud| {
        cloud.create("aws_eks_cluster.elsewhere");
        let cluster = cloud.cluster("elsewhere");
        let credential = workspace.run("cloud-token").exits(0).stdout;
        let [token] = &cloud.secrets_in(&credential)[..] else {
            panic!("no token in {credential}");
        };
        assert_eq!(cluster.status_for(token), Some(200));

        cloud.set_access(Access::Forbidden);
        assert_eq!(cluster.status_for(token), Some(403));
        cloud.set_access(Access::Granted);
        cloud.expire_tokens();
        assert_eq!(cluster.status_for(token), Some(401));
        assert_eq!(cloud.refusals().last(), Some(&Refusal::ExpiredToken));

        cloud.set_access(Access::Revoked);
        assert_eq!(cluster.status_for(&cloud.token()), Some(401));
        workspace.write("kubeconfig", cluster.kubeconfig());
        workspace
            .run("kubectl --kubeconfig=kubeconfig get --raw /api/v1/namespaces")
            .exits(0);
        cluster.kill();
        assert_eq!(cluster.status_for(&cloud.token()), None);
    });
}

#[test]
#[ignore = "slow: checks the test cloud, not stagectl"]
fn a_balancer_outlives_its_cluster_and_blocks_the_network() {
    with_cloud("eks", |workspace, cloud| {
        let has_balancer = || cloud.resources().contains(&"balancer.default/web".into());
        workspace
            .terraform("apply -auto-approve -target=module.eks")
            .exits(0);
        let cluster = cloud.cluster("main");

        cluster.apply(BALANCED_SERVICE);
        wait_until("the Service has a balancer", has_balancer);
        cluster.stall_balancers(true);
        cluster.kubectl("delete service web --wait=false");
        cluster
            .kubectl("get service web --output=yaml")
            .says("load-balancer-cleanup");
        cluster.stall_balancers(false);
        wait_until("the Service is gone", || cluster.objects().is_empty());
        assert!(!has_balancer());

        cluster.apply(BALANCED_SERVICE);
        wait_until("the Service has a balancer", has_balancer);
        workspace
            .terraform(DESTROY)
            .exits(1)
            .says("DependencyViolation");
        assert_eq!(
            cloud.resources(),
            ["aws_subnet.private", "aws_vpc.main", "balancer.default/web"]
        );
        let ledger = cloud.ledger();
        let deleted = ledger
            .entries(Delete)
            .find(|entry| entry.resource == "aws_eks_cluster.main");
        assert_eq!(deleted.unwrap().objects_left, ["service/default/web"]);
    });
}

#[test]
#[ignore = "slow: checks the test cloud, not stagectl"]
fn a_replaced_cluster_is_empty_and_has_a_new_address() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.terraform(APPLY).exits(0);
        let old = cloud.cluster("main");
        old.kubectl("create namespace kept");
        old.kubectl("create namespace dropped");
        old.kubectl("delete namespace dropped");
        assert_eq!(old.objects(), ["namespace/kept"]);

        workspace
            .terraform("apply -auto-approve -replace=aws_eks_cluster.main")
            .exits(0);
        let new = cloud.cluster("main");
        assert_ne!(new.endpoint(), old.endpoint());
        assert_eq!(new.status_for(&cloud.token()), Some(200));
        assert_eq!(new.objects(), [""; 0]);
    });
}

#[test]
#[ignore = "slow: checks the test cloud, not stagectl"]
fn at_a_pace_an_action_takes_real_time_and_tokens_age_alike() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.terraform("apply -auto-approve").exits(0);
        cloud.set_pace(900);
        cloud
            .on(Create, "aws_s3_bucket.slow")
            .take(Duration::from_secs(926));
        let token = cloud.token();
        workspace.write(
            "slow.tf",
            r#"resource "aws_s3_bucket" "slow" { name = "slow" }"#,
        );
        workspace
            .terraform("apply -auto-approve")
            .exits(0)
            .never_says("Creation complete after 0s");
        assert_eq!(cloud.cluster("main").status_for(&token), Some(401));
        assert_eq!(cloud.refusals(), [Refusal::ExpiredToken]);
    });
}

#[test]
#[ignore = "slow: real pods"]
fn pods_run_their_commands_and_end() {
    with_cloud("cloud-only", |_, cloud| {
        cloud.run_pods();
        cloud.create("aws_eks_cluster.main");
        let cluster = cloud.cluster("main");
        cluster.kubectl("create deployment web --image=images.test/busybox:1");
        cluster.kubectl("create job sum --image=images.test/busybox:1 -- sh -c 'exit $((2 + 5))'");
        cluster.kubectl("rollout status deployment/web --timeout=300s");

        let pods = |label: &str| {
            let list = cluster.get(&format!("/api/v1/pods?labelSelector={label}"));
            list.unwrap()["items"].clone()
        };
        wait_until("the Job's command has ended", || {
            let state = &pods("job-name")[0]["status"]["containerStatuses"][0]["state"];
            state["terminated"]["exitCode"] == 7
        });
        cluster.kubectl("delete deployment web");
        wait_until("its pod is gone", || pods("app")[0].is_null());
    });
}
