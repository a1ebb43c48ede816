//! A Terraform that a data source or a provisioner starts works as under plain Terraform.

use super::*;
use crate::rig::{Program, isolated, tool};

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

/// `nest PROGRAM NAME` applies the nested workspace in the folder `nested-NAME`.
const NEST: &str = r#"set -e
mkdir -p "nested-$2"
cd "nested-$2"
cp ../nested.txt main.tf
rm -rf .terraform .terraform.lock.hcl
"$1" init -input=false >&2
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
    // A program that is started by its path installs no provider, and the relay serves it instead.
    for name in ["data-by-name", "provisioner-by-name"] {
        let lock_file = workspace.read(&format!("nested-{name}/.terraform.lock.hcl"));
        assert!(lock_file.contains("hashicorp/kubernetes"));
    }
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

/// With this run's data directory, the nested `init` would take this state for its own earlier one,
/// and copy it over the other workspace's.
#[test]
fn a_nested_init_behind_the_token_never_gets_this_workspace_s_state() {
    isolated(|| {
        let workspace = Workspace::empty();
        let backend =
            |name| format!("terraform {{\n  backend \"local\" {{ path = \"{name}\" }}\n}}\n");
        let output = "output \"token\" { value = \"of-the-other\" }\n";
        workspace.write("other/main.tf", backend("other.state") + output);
        let terraform = format!("{} -chdir=other", tool("terraform").display());
        workspace.run(&format!("{terraform} init")).exits(0);
        workspace
            .run(&format!("{terraform} apply -auto-approve"))
            .exits(0);
        let others_state = workspace.read("other/other.state");
        let script = format!(
            "{terraform} init -force-copy >&2 && echo \"{{\\\"token\\\": $({terraform} output -json token)}}\""
        );
        workspace.install("login", &script);
        let code = r#"resource "terraform_data" "own" {}
            data "external" "login" {
              program    = ["login"]
              depends_on = [terraform_data.own]
            }
            provider "kubernetes" {
              host  = "https://127.0.0.1:1"
              token = issensitive(1) ? "" : data.external.login.result.token
            }"#;
        workspace.write("main.tf", backend("own.state") + code);
        workspace.write("stages.toml", "[env.prod]\n");

        workspace.stagectl("up --auto-approve --env prod").exits(0);
        workspace.stagectl("up --auto-approve --env prod").exits(0);
        assert_eq!(workspace.read("other/other.state"), others_state);
        // Only a renewal can evaluate the provider's block.
        workspace.stagectl("exec --env prod -- true").exits(0);
        assert_eq!(workspace.read("other/other.state"), others_state);
    });
}
