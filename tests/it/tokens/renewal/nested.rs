//! A Terraform that a data source or a provisioner starts works as under plain Terraform.

use super::*;
use crate::rig::{Program, tool};

/// The nested workspace has the outer one's provider, but the identity of a client certificate.
const NESTED: &str = r#"
variable "name" {}
provider "kubernetes" {
  config_path = "../kubeconfig"
}
resource "kubernetes_config_map_v1" "nested" {
  metadata {
    name      = var.name
    namespace = "kube-public"
  }
}"#;

/// `nest PROGRAM NAME` applies the nested workspace in the folder `nested-NAME`. An `init` that
/// takes the provider for attached leaves it out of the lock file.
const NEST: &str = r#"set -e
mkdir -p "nested-$2"
cd "nested-$2"
cp ../nested.txt main.tf
rm -rf .terraform .terraform.lock.hcl
"$1" init -input=false >&2
grep -q hashicorp/kubernetes .terraform.lock.hcl
"$1" apply -auto-approve -var "name=$2" >&2
echo {}"#;

fn nested_runs_work(workspace: &Workspace, cloud: &Cloud, program: &str) {
    look_the_cluster_up(workspace, cloud);
    let cluster = cloud.cluster("main");
    workspace.write("kubeconfig", cluster.kubeconfig());
    workspace.write("nested.txt", NESTED);
    workspace.install("nest", NEST);
    let path = tool(program).display().to_string();
    let readers = format!(
        r#"data "external" "by_name" {{ program = ["nest", "{program}", "data-by-name"] }}
        data "external" "by_path" {{ program = ["nest", "{path}", "data-by-path"] }}"#
    );
    workspace.write("readers.tf", readers);
    let commands = format!(
        "set -e; nest {program} provisioner-by-name; nest '{path}' provisioner-by-path; touch held"
    );
    workspace.edit("main.tf", "touch held", &commands);

    up_outlasts_its_token(workspace, cloud);
    let mut objects = cluster.objects();
    objects.retain(|object| object.contains("/kube-public/"));
    let names = [
        "data-by-name",
        "data-by-path",
        "provisioner-by-name",
        "provisioner-by-path",
    ];
    assert_eq!(
        objects,
        names.map(|name| format!("configmap/kube-public/{name}"))
    );
    assert_eq!(cloud.creators_in("kube-public"), [""]);
}

#[test]
#[ignore = "slow: four nested runs, and waits until a token has ended"]
fn a_nested_terraform_can_init_and_apply_with_the_same_provider() {
    with_held_apply(|workspace, cloud| nested_runs_work(workspace, cloud, "terraform"));
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_nested_opentofu_can_init_and_apply_with_the_same_provider() {
    with_held_apply(|workspace, cloud| {
        workspace.use_program(Program::Tofu);
        nested_runs_work(workspace, cloud, "tofu");
    });
}
