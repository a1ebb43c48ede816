//! A cluster in use is deleted undrained only with `--no-drain`. An unused one needs no flag.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::rig::Action::{Create, Delete};
use crate::rig::{Access, with_cloud};
use crate::teardown::add_balancer;

const CLUSTER: &str = "azurerm_kubernetes_cluster.main";
const PLAIN_PROVIDER: &str = r#"provider "kubernetes" { config_path = "kubeconfig" }"#;

fn config_map_after(cluster: &str) -> String {
    CONFIG_MAP.replace("data =", &format!("depends_on = [{cluster}]\ndata ="))
}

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
        workspace.write("app.tf", [PLAIN_PROVIDER, CONFIG_MAP].concat());
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "main", "web");

        stops(workspace, DOWN, 1)
            .says(&format!("{CLUSTER} cannot be drained"))
            .says("--no-drain");
        assert_eq!(colour_in(cloud, "main").unwrap(), "blue");

        // Destroying the provider's objects in a run of their own does not get round the stop.
        workspace.write(
            "app.tf",
            [PLAIN_PROVIDER, &config_map_after(CLUSTER)].concat(),
        );
        workspace
            .stagectl(&format!("{DOWN} --target kubernetes_config_map_v1.app"))
            .exits(0);
        stops(workspace, DOWN, 1).says(&format!("{CLUSTER} cannot be drained"));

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

#[test]
fn a_tainted_cluster_with_a_load_balancer_is_guarded_and_drained() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("app.tf", PROVIDER);
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "main", "web");
        workspace.terraform(&format!("taint {CLUSTER}")).exits(0);

        stops(workspace, UP, 4).says("it is tainted, but holds Service default/web");
        workspace
            .stagectl(&format!("{UP} --allow-cluster-destroy"))
            .exits(0);
        assert_eq!(
            cloud.ledger().resources(Delete),
            ["balancer.default/web", CLUSTER]
        );
    });
}

#[test]
fn a_declared_cluster_that_is_renamed_without_moved_is_not_deleted_undrained() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("kubeconfig", start_their_cluster(cloud));
        let declare = |name: &str, entries: &str| {
            let input = r#"jsondecode(file("kubeconfig")).clusters[0].cluster"#;
            let cluster = format!("resource \"terraform_data\" \"{name}\" {{ input = {input} }}");
            workspace.write("main.tf", format!("{cluster}\n{PLAIN_PROVIDER}"));
            workspace.write("stages.toml", format!("[catalog]\nclusters = [{entries}]"));
        };
        declare("old", "'terraform_data.old'");
        workspace.stagectl(UP).exits(0);
        add_balancer(cloud, "theirs", "web");

        declare("new", "'terraform_data.new'");
        let up = format!("{UP} --allow-cluster-destroy=terraform_data.old");
        stops(workspace, &up, 1)
            .says("terraform_data.old cannot be drained")
            .says("keep `terraform_data.old` under [catalog] clusters");

        declare("new", "'terraform_data.new', 'terraform_data.old'");
        workspace.stagectl(&up).exits(0);
        assert_eq!(cloud.ledger().resources(Delete), ["balancer.default/web"]);
    });
}

#[test]
fn a_server_under_another_ca_is_a_front_or_a_hub_by_the_ca_that_it_publishes() {
    with_cloud("gate-certificate", |workspace, cloud| {
        cloud.create("azurerm_kubernetes_cluster.other");
        let other = cloud.cluster("other");
        workspace.write("kubeconfig", other.kubeconfig());
        workspace.write(
            "app.tf",
            [PLAIN_PROVIDER, &config_map_after(CLUSTER)].concat(),
        );
        workspace.terraform("apply -auto-approve").exits(0);
        add_balancer(cloud, "other", "web");
        // No controller makes this ConfigMap here.
        let publish_ca_of = |name: &str| {
            let kubeconfig: serde_json::Value =
                serde_json::from_str(&cloud.cluster(name).kubeconfig()).unwrap();
            let encoded =
                kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"].as_str();
            let pem = String::from_utf8(BASE64_STANDARD.decode(encoded.unwrap()).unwrap()).unwrap();
            let config_map = serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap",
                "metadata": {"name": "kube-root-ca.crt"}, "data": {"ca.crt": pem}});
            other.apply(&config_map.to_string());
        };

        publish_ca_of("main");
        stops(workspace, DOWN, 1).says(&format!("{CLUSTER} cannot be drained"));

        publish_ca_of("other");
        workspace.stagectl(DOWN).exits(0);
        assert_eq!(workspace.state().addresses(), [""; 0]);
        assert!(
            cloud
                .resources()
                .contains(&"balancer.default/web".to_owned())
        );
    });
}
