//! Teardowns of clusters in which pods really run.

use super::order::{NODE_POOL, define, let_go};
use super::*;
use crate::rig::{tool, with_cloud};
use serde_json::json;

fn build(workspace: &Workspace, cloud: &Cloud) {
    workspace.copy_in("tests/fixtures/pods", "");
    cloud.run_pods();
}

#[test]
#[ignore = "slow: real pods"]
fn a_stateful_set_budgets_and_delete_hooks_go_before_the_node_does() {
    with_cloud("gate-token", |workspace, cloud| {
        build(workspace, cloud);
        workspace.stagectl(UP).exits(0);
        let cluster = cloud.cluster("main");
        define(cloud, &[NODE_POOL]);
        cluster.apply(&NODE_POOL.object(json!({})).to_string());
        // These two objects belong to no release, and the budget forbids the pod's eviction.
        cluster.kubectl("create deployment web --image=images.test/busybox:1");
        cluster.kubectl("create poddisruptionbudget web --selector=app=web --min-available=1");
        cluster.kubectl("wait pdb --all --for=jsonpath={.status.currentHealthy}=1 --timeout=10m");
        let names = |kinds: &str| {
            cluster
                .kubectl(&format!("get {kinds} --output=name"))
                .output()
        };
        assert!(names("pods").contains("pod/database-0"));

        let hold = cloud.on(Delete, "aws_eks_cluster.main").hold();
        let mut down = workspace.start("down --auto-approve --delete-volumes");
        down.wait_until("it deletes the NodePool", |_| {
            !cluster.get(&NODE_POOL.path()).unwrap()["metadata"]["deletionTimestamp"].is_null()
        });
        for job in ["shop-farewell", "longhorn-farewell"] {
            let job = cluster.get(&format!("/apis/batch/v1/namespaces/default/jobs/{job}"));
            assert_eq!(job.unwrap()["status"]["succeeded"], 1);
        }
        // The test drains the node, as Karpenter would.
        cluster
            .kubectl("drain node --timeout=10m")
            .says("evicting pod default/web");
        let_go(cloud, "nodepool/shop");

        hold.wait_for(&mut down);
        assert_eq!(names("statefulsets,pdb,pvc").trim(), "");
        assert_eq!(
            names("pods --field-selector=status.phase=Running").trim(),
            ""
        );
        assert_eq!(cluster.objects(), [""; 0]);
        hold.release();
        down.finish()
            .exits(0)
            .says("delete PersistentVolumeClaim default/data-database-0");
        assert_nothing_is_left(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: real pods"]
fn a_delete_hook_that_never_ends_is_named_and_the_advice_gets_past_it() {
    with_cloud("gate-token", |workspace, cloud| {
        build(workspace, cloud);
        workspace.remove("shop/templates/database.yaml");
        workspace.edit(
            "releases.tf",
            "name  = \"shop\"",
            "name = \"shop\"\ntimeout = 3",
        );
        let hook = "shop/templates/hook.yaml";
        workspace.edit(
            hook,
            "images.test/busybox:1\"",
            "absent\", imagePullPolicy: Never",
        );
        // Without `before-hook-creation`, the first Job is in the way of the second.
        let policy = "pre-delete\n    helm.sh/hook-delete-policy: hook-succeeded";
        workspace.edit(hook, "pre-delete", policy);
        workspace.stagectl(UP).exits(0);
        let named = "the delete hook Job default/shop-farewell has not succeeded";

        workspace.stagectl(DOWN).exits(1).says(named);
        let pods = || {
            cloud
                .cluster("main")
                .get("/api/v1/pods")
                .unwrap()
                .to_string()
        };
        wait_until("the pod has failed", || {
            pods().contains("ErrImageNeverPull")
        });
        let second = workspace
            .stagectl(DOWN)
            .exits(1)
            .says("already exists")
            .says(named)
            .says("ErrImageNeverPull")
            .never_says("mport");

        let output = second.output();
        let hint = output.lines().find(|line| line.ends_with("--no-hooks"));
        let (_, command) = hint.unwrap().split_once(": stagectl ").unwrap();
        workspace.install("helm", &format!("exec {:?} \"$@\"", tool("helm")));
        workspace.stagectl(command).exits(0);
        workspace.stagectl(DOWN).exits(0);
        assert_nothing_is_left(workspace, cloud);
    });
}
