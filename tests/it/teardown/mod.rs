//! `down` on workspaces that plain `destroy` cannot finish, or would finish by losing something.

mod dependents;
mod drain;
mod encryption;
mod kinds;
mod order;
mod outgoing;
mod pods;
mod protection;
mod remains;
mod safeguards;
mod stuck;
mod unreachable;

pub use self::order::KUSTOMIZATION;
use crate::rig::Action::Delete;
use crate::rig::{Cloud, Workspace, wait_until};

const UP: &str = "up --auto-approve";
const DOWN: &str = "down --auto-approve";

/// What the `eks` fixture puts into its cluster.
const FILLED: [&str; 3] = [
    "configmap/default/app",
    "configmap/default/settings",
    "release/default/app",
];

/// For the `gate-token` fixture.
const KUBERNETES: &str = r#"provider "kubernetes" {
      host                   = local.endpoint
      cluster_ca_certificate = local.authority
      token                  = local.token
    }
    resource "kubernetes_config_map_v1" "settings" {
      metadata { name = "settings" }
    }"#;
const SETTINGS: &str = "kubernetes_config_map_v1.settings";

fn append(workspace: &Workspace, file: &str, text: &str) {
    workspace.write(file, format!("{}\n{text}\n", workspace.read(file)));
}

/// Makes the `eks` fixture's providers find their cluster through a data source. That cannot be
/// read while the cluster is gone or about to be replaced.
fn look_the_cluster_up(workspace: &Workspace) {
    let lookup = r#"data "aws_eks_cluster" "main" { name = module.eks.cluster_id }"#;
    append(workspace, "main.tf", lookup);
    let host = "host                   = module.eks.endpoint";
    workspace.edit("main.tf", host, "host = data.aws_eks_cluster.main.endpoint");
}

/// Makes a LoadBalancer Service outside Terraform, and waits for its balancer.
pub fn add_balancer(cloud: &Cloud, cluster: &str, name: &str) {
    let create = format!("create service loadbalancer {name} --tcp=80");
    cloud.cluster(cluster).kubectl(&create);
    wait_until("the balancer exists", || has_balancer(cloud, name));
}

fn has_balancer(cloud: &Cloud, name: &str) -> bool {
    let balancer = format!("balancer.default/{name}");
    cloud.resources().contains(&balancer)
}

#[track_caller]
fn assert_nothing_is_left(workspace: &Workspace, cloud: &Cloud) {
    assert_eq!(workspace.state().addresses(), [""; 0]);
    assert_eq!(cloud.resources(), [""; 0]);
}

/// Asserts that the objects were really deleted, and did not just disappear with their cluster.
#[track_caller]
fn assert_the_cluster_was_emptied_first(cloud: &Cloud) {
    for entry in cloud.ledger().entries(Delete) {
        let resource = &entry.resource;
        assert_eq!(entry.objects_left, [""; 0], "{resource} went too early");
    }
}
