//! Inputs on which a run could do harm, or less than it says, and still exit with 0.

mod approved_deletes;
mod approved_values;
mod changing_inputs;
mod cluster_layouts;
mod consent;
mod dead_cluster;
mod environment_layouts;
mod failed_install;
mod interrupted_drain;
mod left_on_disk;
mod like_terraform;
mod lost_provider;
mod marked_values;
mod plan;
mod secrets;
mod several_clusters;
mod shared_tag;
mod stage_order;
mod state_edits;
mod stop_jobs;
mod undrained;
mod users_kubeconfig;
pub mod volume_claims;
mod wrong_cluster;
mod wrong_state;

use crate::rig::{Cloud, Finished, Workspace};

const UP: &str = "up --auto-approve";
const DOWN: &str = "down --auto-approve";
const STATE: &str = "terraform.tfstate";

/// The ConfigMap that these tests' workspaces make. Other clusters have one of the same name.
const APP: &str = "/api/v1/namespaces/default/configmaps/app";

/// For the `gate-certificate` fixture.
const PROVIDER: &str = r#"
provider "kubernetes" {
  host                   = local.admin.host
  cluster_ca_certificate = base64decode(local.admin.cluster_ca_certificate)
  client_certificate     = base64decode(local.admin.client_certificate)
  client_key             = base64decode(local.admin.client_key)
}
"#;

const CONFIG_MAP: &str = r#"
resource "kubernetes_config_map_v1" "app" {
  metadata { name = "app" }
  data = { colour = "blue" }
}
"#;

fn workspace_of(files: &[(&str, &str)]) -> Workspace {
    let workspace = Workspace::empty();
    for (file, content) in files {
        workspace.write(file, content);
    }
    workspace
}

/// Runs stagectl, and asserts its exit code and that the state file is unchanged.
#[track_caller]
fn stops(workspace: &Workspace, command: &str, code: i32) -> Finished {
    let before = workspace.read(STATE);
    let run = workspace.stagectl(command);
    assert!(
        workspace.read(STATE) == before,
        "`{command}` exits with {} and has written a state that holds {:?}",
        run.code,
        workspace.state().addresses()
    );
    run.exits(code)
}

/// The `input` of a `terraform_data` in the state.
#[track_caller]
fn input_of(workspace: &Workspace, name: &str) -> serde_json::Value {
    let state = workspace.state();
    state.instance(&format!("terraform_data.{name}"))["attributes"]["input"]["value"].clone()
}

/// Starts the cluster `theirs`, which is in no state and has a crimson ConfigMap `app`. Returns its
/// kubeconfig.
fn start_their_cluster(cloud: &Cloud) -> String {
    cloud.create("azurerm_kubernetes_cluster.theirs");
    let theirs = cloud.cluster("theirs");
    theirs.kubectl("create configmap app --from-literal=colour=crimson");
    theirs.kubeconfig()
}

/// The colour in a cluster's ConfigMap `app`, if it has one.
#[track_caller]
fn colour_in(cloud: &Cloud, cluster: &str) -> Option<String> {
    let app = cloud.cluster(cluster).get(APP)?;
    Some(app["data"]["colour"].as_str().unwrap().to_owned())
}
