//! A drain begins only when the teardown can go on, stays in its own cluster, and comes to an end.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::rig::with_cloud;

#[test]
fn nothing_is_drained_while_the_teardown_cannot_be_planned_or_is_vetoed() {
    with_cloud("gate-certificate", |workspace, cloud| {
        let provider = r#"variable "owner" {}
            provider "kubernetes" { config_path = local_sensitive_file.kubeconfig.filename }
            resource "local_sensitive_file" "kubeconfig" {
              filename = "kubeconfig"
              content  = azurerm_kubernetes_cluster.main.kube_config_raw
            }
            resource "kubernetes_config_map_v1" "app" {
              metadata { name = var.owner }
            }"#;
        workspace.write("app.tf", provider);
        workspace
            .stagectl("up --auto-approve --var owner=us")
            .exits(0);
        add_balancer(cloud, "main", "web");

        workspace.stagectl(DOWN).exits(3).says("owner");
        workspace.write(
            "stages.toml",
            "[[stage]]\nname = \"all\"\ncheck_plan = [[\"false\"]]",
        );
        let down = "down --auto-approve --var owner=us";
        workspace.stagectl(down).exits(4).says("vetoed");
        assert!(has_balancer(cloud, "web"));

        // Someone switches the kubeconfig to another cluster while the run is under way.
        cloud.create("azurerm_kubernetes_cluster.theirs");
        add_balancer(cloud, "theirs", "foreign");
        cloud.cluster("theirs").kubectl("create configmap us");
        workspace.write("other", cloud.cluster("theirs").kubeconfig());
        workspace.write(
            "stages.toml",
            "[[stage]]\nname = \"all\"\nbefore_down = [[\"cp\", \"other\", \"kubeconfig\"]]",
        );
        workspace
            .stagectl(down)
            .exits(1)
            .says("switched to another cluster");
        assert_eq!(
            cloud.cluster("theirs").objects(),
            ["configmap/default/us", "service/default/foreign"]
        );
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_renamed_cluster_is_drained_although_an_operator_puts_a_service_back() {
    with_cloud("eks", |workspace, cloud| {
        append(workspace, "stages.toml", "[down]\ndrain_timeout = \"60s\"");
        workspace.stagectl(UP).exits(0);
        for file in ["main.tf", "stages.toml"] {
            workspace.edit(file, "module.eks", "module.renamed");
        }
        workspace.edit("main.tf", "module \"eks\"", "module \"renamed\"");
        append(
            workspace,
            "main.tf",
            "moved {\n  from = module.eks\n  to = module.renamed\n}",
        );
        add_balancer(cloud, "main", "web");
        workspace
            .stagectl("plan --destroy --save-approval approval.json")
            .exits(0)
            .says("delete Service default/web");

        let cluster = cloud.cluster("main");
        let ended = AtomicBool::new(false);
        let down = std::thread::scope(|scope| {
            // The operator lives as long as its release.
            scope.spawn(|| {
                while !ended.load(Ordering::SeqCst)
                    && cluster.objects().contains(&FILLED[2].to_owned())
                {
                    if cluster
                        .get("/api/v1/namespaces/default/services/web")
                        .is_none()
                    {
                        cluster.kubectl("create service loadbalancer web --tcp=80");
                    }
                    std::thread::sleep(std::time::Duration::from_millis(50));
                }
            });
            let down = workspace.stagectl("down --approval approval.json");
            ended.store(true, Ordering::SeqCst);
            down
        });
        down.exits(0);
        assert_nothing_is_left(workspace, cloud);
    });
}
