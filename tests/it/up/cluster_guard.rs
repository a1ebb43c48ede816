//! `up` destroys a cluster only when told to, and then fills the new one.

use super::*;
use crate::rig::Action::{Create, Delete};
use crate::rig::{Cloud, with_cloud};

#[track_caller]
fn assert_refused(workspace: &Workspace, cloud: &Cloud, flags: &str, cluster: &str) {
    let state = workspace.read("terraform.tfstate");
    let events = cloud.ledger().0.len();
    workspace
        .stagectl(&format!("up --auto-approve {flags}"))
        .exits(4)
        .says(&format!("--allow-cluster-destroy={cluster}"));
    assert_eq!(workspace.count_calls("apply"), 0);
    assert_eq!(cloud.ledger().0.len(), events);
    assert_eq!(workspace.read("terraform.tfstate"), state);
}

#[test]
fn a_replaced_cluster_is_refused_and_with_the_flag_refilled() {
    with_cloud("eks", |workspace, cloud| {
        workspace.write("crd.tf", CRD);
        up(workspace, "");
        let old = cloud.cluster("main");
        let objects = old.objects();
        assert_eq!(objects.len(), 3);

        // The change that forces the replacement is in the stage before the cluster, and must not
        // be applied either.
        workspace.edit("modules/network/main.tf", "\"private\"\n", "\"inner\"\n");
        assert_refused(workspace, cloud, "", "module.eks.aws_eks_cluster.this");

        // The add-on must be deleted first, which postpones the cluster's replacement to the last
        // stage.
        let hook = "after_up = [[\"cp\", \"terraform.tfstate\", \"seen\"]]\nname = \"cluster\"";
        workspace.edit("stages.toml", "name = \"cluster\"", hook);
        up(workspace, "--allow-cluster-destroy --report report.json");
        let new = cloud.cluster("main");
        assert_ne!(new.id, old.id);
        assert_eq!(new.objects(), objects);
        assert!(
            workspace.read("seen").contains(&new.id),
            "the hook ran early"
        );
        let report = workspace.read("report.json");
        assert!(!report.contains("unchanged"), "{report}");
        assert!(new.get(TOPIC).is_some());
        let ledger = cloud.ledger();
        let deleted = ledger.resources(Delete);
        assert_eq!(deleted.last(), Some(&"aws_subnet.private"), "{deleted:?}");
        assert_settled(workspace);
    });
}

#[test]
fn two_clusters_come_up_together_and_each_needs_its_own_permission() {
    with_cloud("two-clusters", |workspace, cloud| {
        let assert_filled = || {
            for name in ["east", "west"] {
                let objects = cloud.cluster(name).objects();
                assert_eq!(objects, [format!("configmap/default/{name}")]);
            }
        };
        let events = up(workspace, "");
        let mut gates = events.of("gate_opened", "provider");
        gates.sort_unstable();
        assert_eq!(gates, ["kubernetes.east", "kubernetes.west"]);
        assert_filled();

        let east = "--var east_role=second --allow-cluster-destroy=aws_eks_cluster.east";
        workspace
            .stagectl("up --auto-approve --var east_role=second --allow-cluster-destroy")
            .exits(3)
            .says("needs an address");
        assert_refused(
            workspace,
            cloud,
            &format!("{east} --var west_location=second"),
            "azurerm_kubernetes_cluster.west",
        );

        up(workspace, east);
        assert_eq!(cloud.ledger().resources(Delete), ["aws_eks_cluster.east"]);
        assert_filled();
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn a_tainted_cluster_is_replaced_without_the_flag_only_while_it_is_empty() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.write("app.tf", [PROVIDER, &config_map("app", "")].concat());
        let creation = cloud.on(Create, "aws_eks_cluster.main").times(1);
        creation.fail_afterwards("unexpected state 'FAILED'");
        workspace.stagectl("up --auto-approve").exits(1);

        up(workspace, "");
        assert_eq!(cloud.ledger().resources(Delete), ["aws_eks_cluster.main"]);
        assert_eq!(cloud.cluster("main").objects(), ["configmap/default/app"]);

        workspace.terraform("taint aws_eks_cluster.main").exits(0);
        assert_refused(workspace, cloud, "", "aws_eks_cluster.main");
    });
}

const OPTIONAL_CLUSTER: &str = r#"
variable "create" { default = true }
resource "aws_eks_cluster" "main" {
  count = var.create ? 1 : 0
  name  = "main"
}
data "aws_eks_cluster_auth" "main" { name = "main" }
locals {
  endpoint  = try(aws_eks_cluster.main[0].endpoint, "")
  authority = try(base64decode(aws_eks_cluster.main[0].certificate_authority[0].data), "")
  token     = data.aws_eks_cluster_auth.main.token
}
"#;

#[test]
fn a_cluster_that_is_switched_off_is_not_destroyed_under_its_objects() {
    with_cloud("gate-token", |workspace, cloud| {
        let object = config_map("app", "count = var.create ? 1 : 0");
        workspace.write("main.tf", [OPTIONAL_CLUSTER, PROVIDER, &object].concat());
        workspace.write("stages.toml", "[retry]\nmax_attempts = 1\n");
        workspace.terraform("apply -auto-approve").exits(0);

        workspace.terraform("plan -var create=false").exits(1);
        workspace
            .stagectl("up --auto-approve --var create=false --allow-cluster-destroy")
            .exits(1);
        assert_eq!(cloud.cluster("main").objects(), ["configmap/default/app"]);
    });
}
