//! The less common objects that a drain must find, and the cluster that it must leave alone.

use serde_json::json;

use super::order::{GATEWAY, custom, define, let_go};
use super::*;
use crate::rig::with_cloud;

const SERVICES: &str = r#"
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Service
  metadata: {name: aws, finalizers: [service.k8s.aws/resources]}
  spec: {type: NodePort, ports: [{port: 80}]}
- apiVersion: v1
  kind: Service
  metadata: {name: gke, annotations: {cloud.google.com/neg: '{"exposed_ports": {"80": {}}}'}}
  spec: {ports: [{port: 80}]}
- apiVersion: v1
  kind: Service
  metadata: {name: plain, annotations: {cloud.google.com/neg: '{"ingress": true}'}}
  spec: {ports: [{port: 80}]}
"#;

#[test]
#[ignore = "slow: a variant of another test"]
fn the_drain_deletes_routes_first_and_bindings_and_endpoint_groups_last_despite_api_errors() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.write("apps.tf", KUBERNETES);
        workspace.stagectl(UP).exits(0);
        let route = custom("gateway.networking.k8s.io", "HTTPRoute", "httproutes");
        let binding = custom("elbv2.k8s.aws", "TargetGroupBinding", "targetgroupbindings");
        let group = custom("networking.gke.io", "ServiceNetworkEndpointGroup", "negs");
        let cluster = cloud.cluster("main");
        let kinds = [route, GATEWAY, binding, group];
        define(cloud, &kinds);
        for kind in kinds {
            cluster.apply(&kind.object(json!({})).to_string());
        }
        cluster.apply(SERVICES);
        // Until this APIService is deleted, the API answers 503 when it is asked for Karpenter's
        // kinds.
        cluster.apply(&stuck::API_SERVICE.replace("GROUP", "karpenter.sh"));
        let is_going =
            |path: &str| !cluster.get(path).unwrap()["metadata"]["deletionTimestamp"].is_null();

        let mut down = workspace.start(DOWN);
        down.wait_for("the cluster is asked again");
        cluster.kubectl("delete apiservice v1.karpenter.sh");
        down.wait_for("HTTPRoute default/shop is not gone yet");
        assert!(!is_going(&GATEWAY.path()));
        let_go(cloud, "httproute/shop");

        let service = "/api/v1/namespaces/default/services/aws";
        down.wait_until("it deletes the Service", |_| is_going(service));
        assert!(is_going(&GATEWAY.path()) && !is_going(&binding.path()));
        let_go(cloud, "gateway/shop");
        let_go(cloud, "service/aws");
        down.wait_until("it deletes the binding", |_| is_going(&binding.path()));
        let_go(cloud, "targetgroupbinding/shop");

        down.wait_for("ServiceNetworkEndpointGroup default/shop is not gone yet");
        assert!(!is_going(&group.path()));
        assert_eq!(cluster.objects(), ["service/default/plain"]);
        let_go(cloud, "negs/shop");
        cluster.kubectl("delete negs/shop --wait=false");
        down.finish().exits(0).says("delete Service default/gke");
        assert_nothing_is_left(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn a_cluster_that_its_destroy_abandons_is_not_drained() {
    with_cloud("gate-token", |workspace, cloud| {
        let cluster = r#"resource "google_container_cluster" "main" {
              name                = "main"
              deletion_protection = false
              deletion_policy     = "ABANDON"
            }
            data "google_client_config" "main" {}
            locals {
              endpoint  = "https://${google_container_cluster.main.endpoint}"
              authority = base64decode(google_container_cluster.main.master_auth[0].cluster_ca_certificate)
              token     = data.google_client_config.main.access_token
            }"#;
        workspace.write("main.tf", format!("{cluster}\n{KUBERNETES}"));
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "main", "web");

        workspace
            .stagectl(DOWN)
            .exits(0)
            .says("google_container_cluster.main is not drained");
        assert_eq!(workspace.state().addresses(), [""; 0]);
        assert_eq!(cloud.cluster("main").objects(), ["service/default/web"]);
    });
}
