//! A cluster in use is deleted undrained only with `--no-drain`. An unused one needs no flag.

use super::*;
use crate::rig::Action::{Create, Delete};
use crate::rig::{Access, with_cloud};
use crate::teardown::add_balancer;

const CLUSTER: &str = "azurerm_kubernetes_cluster.main";

#[test]
fn up_keeps_a_cluster_whose_drain_does_not_finish() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("app.tf", [PROVIDER, CONFIG_MAP].concat());
        workspace.write("stages.toml", "[down]\ndrain_timeout = \"1s\"");
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "main", "web");
        cloud.cluster("main").stall_balancers(true);

        let replace = format!("{UP} --allow-cluster-destroy --replace {CLUSTER}");
        stops(workspace, &replace, 1)
            .says("Service default/web is held by the finalizer")
            .says("--no-drain");
        assert_eq!(cloud.ledger().resources(Delete), [""; 0]);

        workspace
            .stagectl(&format!("{replace} --no-drain --report report.json"))
            .exits(0);
        assert_eq!(cloud.ledger().resources(Delete), [CLUSTER]);
        let not_checked = workspace.read_json("report.json")["left"]["not_checked"].to_string();
        assert!(not_checked.contains(CLUSTER), "{not_checked}");
    });
}

#[test]
fn down_stops_when_it_cannot_prove_which_cluster_to_drain() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.stagectl(UP).exits(0);
        // The provider checks no CA, and a loopback address may be any cluster's.
        let mut kubeconfig: serde_json::Value =
            serde_json::from_str(&cloud.cluster("main").kubeconfig()).unwrap();
        let server = cloud
            .cluster("main")
            .endpoint()
            .replace("127.0.0.1", "localhost");
        kubeconfig["clusters"][0]["cluster"] =
            serde_json::json!({"server": server, "insecure-skip-tls-verify": true});
        workspace.write("kubeconfig", kubeconfig.to_string());
        let provider = r#"provider "kubernetes" { config_path = "kubeconfig" }"#;
        workspace.write("app.tf", [provider, CONFIG_MAP].concat());
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "main", "web");

        stops(workspace, DOWN, 1)
            .says(&format!("{CLUSTER} cannot be drained"))
            .says("--no-drain");
        assert_eq!(colour_in(cloud, "main").unwrap(), "blue");

        let down = workspace.stagectl(&format!("{DOWN} --no-drain")).exits(0);
        down.says(&format!(
            "not checked: the load balancers, nodes and volumes of {CLUSTER}"
        ));
        assert_eq!(cloud.resources(), ["balancer.default/web"]);
    });
}

#[test]
fn a_cluster_without_a_kubernetes_provider_is_replaced_and_destroyed_with_no_new_flag() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.stagectl(UP).exits(0);
        let replace = format!("{UP} --allow-cluster-destroy --replace {CLUSTER}");
        workspace
            .stagectl(&replace)
            .exits(0)
            .never_says("--no-drain");
        workspace.stagectl(DOWN).exits(0).never_says("--no-drain");
        assert_eq!(cloud.ledger().resources(Delete), [CLUSTER, CLUSTER]);
        assert_eq!(workspace.state().addresses(), [""; 0]);
    });
}

#[test]
fn down_after_a_failed_first_build_needs_no_new_flag() {
    with_cloud("gate-token", |workspace, cloud| {
        let provider = r#"provider "kubernetes" {
              host                   = local.endpoint
              cluster_ca_certificate = local.authority
              token                  = local.token
            }"#;
        workspace.write("app.tf", [provider, CONFIG_MAP].concat());
        // The cluster answers, but the build fails before any access is granted.
        cloud.set_access(Access::Revoked);
        cloud
            .on(Create, "aws_eks_cluster.main")
            .fail_afterwards("it broke");
        workspace.stagectl(UP).exits(1).says("it broke");
        assert_eq!(cloud.resources(), ["aws_eks_cluster.main"]);

        workspace
            .stagectl(DOWN)
            .exits(0)
            .says("aws_eks_cluster.main is not drained");
        assert_eq!(cloud.resources(), [""; 0]);
        assert_eq!(workspace.state().addresses(), [""; 0]);
    });
}
