//! OpenTofu's provider `for_each`: each instance has its own gate, credentials and drain.

use crate::rig::Action::Delete;
use crate::rig::{Cloud, Finished, Program, Workspace, with_cloud};
use crate::teardown::add_balancer;

/// OpenTofu wants a provider's keys to outlive its resources, so some may have no cluster.
const WITH_SPARE_KEYS: &str = r#"variable "spare" { default = [] }
    provider "kubernetes" {
      alias                  = "by_cluster"
      for_each               = setunion(var.clusters, var.spare)
      host                   = try(aws_eks_cluster.this[each.key].endpoint, "https://127.0.0.1:1")
      cluster_ca_certificate = try(base64decode(aws_eks_cluster.this[each.key].certificate_authority[0].data), null)
      token                  = try(data.aws_eks_cluster_auth.this[each.key].token, null)
    }"#;

fn with_clusters(test: impl FnOnce(&mut Workspace, &Cloud)) {
    with_cloud("provider-for-each", |workspace, cloud| {
        workspace.use_program(Program::Tofu);
        test(workspace, cloud);
    });
}

/// Runs `up`, and asserts that exactly the gates of these keys have opened, all of them verified.
#[track_caller]
fn up_through_gates(workspace: &Workspace, keys: &[&str]) {
    let up = workspace
        .stagectl("up --auto-approve --format json")
        .exits(0)
        .never_says("gate_unverified");
    let expected = keys
        .iter()
        .map(|key| format!("kubernetes.by_cluster[\"{key}\"]"));
    assert_eq!(opened_gates(&up), Vec::from_iter(expected));
}

fn opened_gates(run: &Finished) -> Vec<String> {
    let mut gates = Vec::new();
    for line in run.stdout.lines() {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        if event["type"] == "gate_opened" {
            gates.push(event["provider"].as_str().unwrap().to_owned());
        }
    }
    gates.sort();
    gates.dedup();
    gates
}

#[track_caller]
fn assert_nothing_is_left(workspace: &Workspace, cloud: &Cloud) {
    assert_eq!(workspace.state().addresses(), [""; 0]);
    assert_eq!(cloud.resources(), [""; 0]);
}

#[test]
fn each_instance_of_a_provider_is_gated_and_drains_its_own_cluster() {
    with_clusters(|workspace, cloud| {
        up_through_gates(workspace, &["a", "b"]);
        for key in ["a", "b"] {
            let objects = cloud.cluster(key).objects();
            assert_eq!(objects, [format!("configmap/default/{key}")]);
            add_balancer(cloud, key, &format!("web-{key}"));
        }

        workspace
            .stagectl(r#"exec --provider 'kubernetes.by_cluster["b"]' -- kubectl get services"#)
            .exits(0)
            .says("web-b")
            .never_says("web-a");

        workspace
            .stagectl("down --auto-approve")
            .exits(0)
            .says("delete Service default/web-a")
            .says("delete Service default/web-b");
        assert_nothing_is_left(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_provider_key_without_a_cluster_blocks_nothing_and_can_get_one_later() {
    with_clusters(|workspace, cloud| {
        workspace.write("terraform.tfvars", r#"clusters = ["a"]"#);
        up_through_gates(workspace, &["a"]);
        let endpoint = cloud.cluster("a").endpoint();
        workspace.stagectl("kubeconfig").exits(0).says(&endpoint);

        // Only OpenTofu can tell which instance this resource uses.
        let app = r#"resource "kubernetes_config_map_v1" "app" {
              for_each = { web = { cluster = "a" } }
              provider = kubernetes.by_cluster[each.value.cluster]
              metadata { name = each.key }
            }"#;
        workspace.write("app.tofu", app);
        workspace.write("provider.tofu", WITH_SPARE_KEYS);
        let with_spare = |clusters| format!("clusters = {clusters}\nspare = [\"b\", \"c\"]");
        workspace.write("terraform.tfvars", with_spare(r#"["a"]"#));
        up_through_gates(workspace, &["a"]);
        workspace
            .stagectl("kubeconfig")
            .exits(3)
            .says(r#"kubernetes.by_cluster["a"]"#);
        workspace
            .stagectl(r#"kubeconfig --provider 'kubernetes.by_cluster["b"]'"#)
            .exits(1)
            .says("is not in the state");

        workspace.write("terraform.tfvars", with_spare(r#"["a", "b"]"#));
        up_through_gates(workspace, &["b"]);
        assert_eq!(cloud.cluster("b").objects(), ["configmap/default/b"]);
        workspace.stagectl("down --auto-approve").exits(0);
        assert_nothing_is_left(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn only_the_objects_of_the_provider_instance_whose_cluster_is_gone_are_forgotten() {
    with_clusters(|workspace, cloud| {
        workspace.write("provider.tofu", WITH_SPARE_KEYS);
        workspace.stagectl("up --auto-approve").exits(0);
        add_balancer(cloud, "a", "web");
        cloud.delete("aws_eks_cluster.b");
        cloud.expire_tokens();

        workspace
            .stagectl("down --auto-approve")
            .exits(0)
            .says(r#"provider kubernetes.by_cluster["b"] gets no answer"#)
            .says("delete Service default/web");
        assert_nothing_is_left(workspace, cloud);
        for entry in cloud.ledger().entries(Delete) {
            if entry.resource == "aws_eks_cluster.a" {
                assert_eq!(entry.objects_left, [""; 0]);
            }
        }
    });
}
