//! What is drained and what is not, and what the user hears of it.

use super::*;
use crate::rig::with_cloud;

#[test]
#[ignore = "slow: shows plain Terraform, not stagectl"]
fn plain_destroy_fails_on_a_load_balancer_made_outside_terraform() {
    with_cloud("eks", |workspace, cloud| {
        // Without grants that the destroy could remove, only the load balancer can make it fail.
        workspace.edit("modules/eks/main.tf", "\"API\"", "null");
        workspace.terraform("apply -auto-approve").exits(0);
        add_balancer(cloud, "main", "web");

        let destroy = workspace.terraform("destroy -auto-approve");
        destroy.exits(1).says("DependencyViolation");
        assert!(has_balancer(cloud, "web"));
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn load_balancers_are_drained_only_when_their_cluster_goes() {
    with_cloud("eks", |workspace, cloud| {
        // Terraform must cope when the drain has already deleted one of its own Services.
        let own = r#"resource "kubernetes_service_v1" "own" {
              metadata { name = "own" }
              spec {
                type = "LoadBalancer"
                port { port = 80 }
              }
            }"#;
        workspace.write("own.tf", own);
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "main", "web");

        let partial = workspace.stagectl("down --auto-approve --through apps");
        partial.exits(0).never_says("default/web");
        assert_eq!(cloud.cluster("main").objects(), ["service/default/web"]);
        assert!(has_balancer(cloud, "web"));

        workspace.stagectl(UP).exits(0);
        let down = workspace.stagectl(DOWN);
        down.exits(0).says("delete Service default/web");
        assert_nothing_is_left(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn neither_an_ingress_in_the_state_nor_an_object_deleted_by_hand_stops_down() {
    with_cloud("eks", |workspace, cloud| {
        // The provider's deletes of these two kinds fail on a 404.
        let own = r#"resource "kubernetes_ingress_v1" "own" {
              metadata { name = "own" }
              spec {
                default_backend {
                  service {
                    name = "web"
                    port { number = 80 }
                  }
                }
              }
            }
            locals { balancer = kubernetes_ingress_v1.own.status[0].load_balancer[0] }
            output "balancer" { value = local.balancer }
            resource "aws_s3_bucket" "record" { name = "of-${length(local.balancer.ingress)}" }
            resource "kubernetes_limit_range_v1" "own" {
              metadata { name = "own" }
              spec {}
            }"#;
        workspace.write("own.tf", own);
        workspace.stagectl(UP).exits(0);
        let cluster = cloud.cluster("main");
        cluster.kubectl("delete limitrange own");
        cluster.kubectl("create ingress other --rule=/=web:80");
        // Without Karpenter's nodes, a disruption budget holds nothing up.
        cluster.kubectl("create poddisruptionbudget shop --selector=a=b --min-available=1");

        workspace
            .stagectl(DOWN)
            .exits(0)
            .never_says("delete Ingress default/own")
            .says("deleted kubernetes_ingress_v1.own")
            .says("delete Ingress default/other")
            .says("deleted outside Terraform")
            .never_says("PodDisruptionBudget");
        assert_nothing_is_left(workspace, cloud);
    });
}

#[test]
fn a_cluster_that_the_workspace_does_not_own_is_not_drained() {
    with_cloud("gate-token", |workspace, cloud| {
        // The provider depends on the workspace's cluster, but reaches another.
        let theirs = r#"data "aws_eks_cluster" "theirs" {
              name       = "theirs"
              depends_on = [aws_eks_cluster.main]
            }
            provider "kubernetes" {
              host                   = data.aws_eks_cluster.theirs.endpoint
              cluster_ca_certificate = base64decode(data.aws_eks_cluster.theirs.certificate_authority[0].data)
              token                  = local.token
            }
            resource "kubernetes_config_map_v1" "ours" {
              metadata { name = "ours" }
            }"#;
        workspace.write("theirs.tf", theirs);
        cloud.create("aws_eks_cluster.theirs");
        add_balancer(cloud, "theirs", "web");
        workspace.stagectl(UP).exits(0);

        let down = workspace.stagectl("down --auto-approve --delete-volumes");
        down.exits(0)
            .says("aws_eks_cluster.main is not drained")
            .never_says("default/web");
        assert_eq!(workspace.state().addresses(), [""; 0]);
        assert_eq!(cloud.cluster("theirs").objects(), ["service/default/web"]);
        assert_eq!(
            cloud.resources(),
            ["aws_eks_cluster.theirs", "balancer.default/web"]
        );
    });
}

#[test]
fn the_drain_asks_first_names_a_stuck_object_and_spares_volumes() {
    with_cloud("eks", |workspace, cloud| {
        append(workspace, "stages.toml", "[down]\ndrain_timeout = \"2s\"");
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "main", "web");
        let cluster = cloud.cluster("main");
        cluster.apply(order::CLAIM);
        let metadata = |path| cluster.get(path).unwrap()["metadata"].clone();
        let service = "/api/v1/namespaces/default/services/web";
        let addresses = workspace.state().addresses();

        let mut asking = workspace.start_on_terminal("down");
        asking.wait_for("Destroy all this?");
        asking.type_in("no\n");
        asking
            .finish()
            .exits(4)
            .says("delete Service default/web")
            .says("--delete-volumes")
            .says("PersistentVolumeClaim default/data")
            .never_says("delete PersistentVolumeClaim");
        assert!(metadata(service)["deletionTimestamp"].is_null());

        cluster.stall_balancers(true);
        let finalizer = "service.kubernetes.io/load-balancer-cleanup";
        workspace.stagectl(DOWN).exits(1).says(&format!(
            "Service default/web is held by the finalizer {finalizer}"
        ));
        assert_eq!(metadata(service)["finalizers"][0], finalizer);
        assert_eq!(workspace.state().addresses(), addresses);

        cluster.stall_balancers(false);
        wait_until("the Service is gone", || cluster.get(service).is_none());
        let hold = cloud.on(Delete, "aws_eks_cluster.main").hold();
        let mut down = workspace.start(DOWN);
        hold.wait_for(&mut down);
        assert!(metadata(order::CLAIM_PATH)["deletionTimestamp"].is_null());
        hold.release();
        down.finish().exits(0);
        assert_nothing_is_left(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn the_object_that_holds_up_a_namespace_is_named_with_its_finalizer() {
    with_cloud("eks", |workspace, cloud| {
        let namespace = r#"resource "kubernetes_namespace_v1" "shop" {
              metadata { name = "shop" }
              timeouts { delete = "3s" }
            }"#;
        workspace.write("shop.tf", namespace);
        workspace.stagectl(UP).exits(0);
        let resources = cloud.resources();
        let metadata = "{name: orders, namespace: shop, finalizers: [example.com/backup]}";
        let held = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {metadata}");
        cloud.cluster("main").apply(&held);

        workspace
            .stagectl(DOWN)
            .exits(1)
            .says("ConfigMap shop/orders is held by the finalizer example.com/backup");
        assert!(workspace.state().holds("kubernetes_namespace_v1.shop"));
        assert_eq!(cloud.resources(), resources);
    });
}
