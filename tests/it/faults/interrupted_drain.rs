//! `up` undoes what it can of a drain that was abandoned, and names the rest.

use serde_json::json;

use super::*;
use crate::rig::{wait_until, with_cloud};
use crate::teardown::{KUSTOMIZATION, add_balancer};

const RELEASE: &str = r#"
provider "helm" {
  kubernetes = {
    host                   = local.admin.host
    cluster_ca_certificate = base64decode(local.admin.cluster_ca_certificate)
    client_certificate     = base64decode(local.admin.client_certificate)
    client_key             = base64decode(local.admin.client_key)
  }
}
resource "helm_release" "shop" {
  name  = "shop"
  chart = "${path.root}/chart"
}
"#;

const SERVICE: &str = "
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {type: LoadBalancer, ports: [{port: 80}]}
";

const SHOP: &str = "/api/v1/namespaces/default/services/shop";
const NOTE: &str = "/api/v1/namespaces/kube-system/configmaps/stagectl-drain";

fn build(workspace: &Workspace, more_code: &str) {
    workspace.write("app.tf", [RELEASE, more_code].concat());
    workspace.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: shop, version: 1.0.0}",
    );
    workspace.write("chart/templates/service.yaml", SERVICE);
    workspace.write("stages.toml", "[down]\ndrain_timeout = \"1s\"");
    workspace.stagectl(UP).exits(0);
}

/// Leaves the load balancers' Services terminating.
fn fail_in_the_drain(workspace: &Workspace, cloud: &Cloud) {
    cloud.cluster("main").stall_balancers(true);
    stops(workspace, DOWN, 1).says("did not finish");
}

fn release_the_balancers(cloud: &Cloud) {
    cloud.cluster("main").stall_balancers(false);
    wait_until("the Services are gone", || {
        let objects = cloud.cluster("main").objects();
        !objects.iter().any(|object| object.starts_with("service/"))
    });
}

#[test]
fn up_resumes_flux_puts_a_release_s_service_back_and_names_the_rest() {
    with_cloud("gate-certificate", |workspace, cloud| {
        build(workspace, "");
        let cluster = cloud.cluster("main");
        cluster.apply(&KUSTOMIZATION.definition().to_string());
        cluster.kubectl("wait --for=condition=Established crd --all");
        cluster.apply(&KUSTOMIZATION.object(json!({"path": "."})).to_string());
        let flux = || cluster.get(&KUSTOMIZATION.path()).unwrap()["spec"].clone();
        add_balancer(cloud, "main", "manual");
        fail_in_the_drain(workspace, cloud);

        workspace
            .stagectl("plan --detailed-exitcode")
            .exits(2)
            .says("resume Kustomization default/shop")
            .says("create Service default/shop from its release");
        assert_eq!(flux()["suspend"], true);

        // Finalizers still hold the Services, so they stay in the drain's note for the next run.
        workspace
            .stagectl(UP)
            .exits(0)
            .says("Service default/shop is held by the finalizer");
        assert_eq!(flux(), json!({"path": "."}));

        release_the_balancers(cloud);
        workspace
            .stagectl(UP)
            .exits(0)
            .says("created Service default/shop")
            .says("has deleted Service default/manual");
        assert_eq!(cluster.get(SHOP).unwrap()["spec"]["type"], "LoadBalancer");
        assert_eq!(cluster.get(NOTE), None);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_service_is_put_back_although_a_data_source_fails_without_it() {
    with_cloud("gate-certificate", |workspace, cloud| {
        let lookup = r#"data "kubernetes_service_v1" "shop" {
              metadata { name = helm_release.shop.metadata.name }
            }
            resource "terraform_data" "record" {
              input = data.kubernetes_service_v1.shop.spec[0].port[0].port
            }"#;
        build(workspace, &[PROVIDER, lookup].concat());
        fail_in_the_drain(workspace, cloud);
        release_the_balancers(cloud);

        workspace
            .stagectl("plan --save-approval approval.json")
            .exits(0);
        workspace.stagectl("up --approval approval.json").exits(0);
        assert!(cloud.cluster("main").get(SHOP).is_some());
        assert_eq!(cloud.cluster("main").get(NOTE), None);
    });
}
