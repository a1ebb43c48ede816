//! `stagectl stages`.

use serde_json::{Value, json};

use crate::rig::Workspace;

pub fn split_of(workspace: &Workspace) -> Value {
    let run = workspace.stagectl("-C . stages --format json").exits(0);
    serde_json::from_str(&run.stdout).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// Each stage's name, and for each of its steps the gates in brackets.
pub fn outline(split: &Value) -> Vec<String> {
    let gates = |step: &Value| {
        let gates: Vec<_> = items(&step["gates"]).filter_map(Value::as_str).collect();
        format!(" [{}]", gates.join(", "))
    };
    let stage = |stage: &Value| {
        let steps: String = items(&stage["steps"]).map(gates).collect();
        format!("{}:{steps}", stage["name"].as_str().unwrap())
    };
    items(&split["stages"]).map(stage).collect()
}

/// The index of the step that holds an address, counted from 0 through all stages.
pub fn step_of(split: &Value, address: &str) -> usize {
    items(&split["stages"])
        .flat_map(|stage| items(&stage["steps"]))
        .position(|step| items(&step["resources"]).any(|resource| resource == address))
        .unwrap_or_else(|| panic!("{address} is in no step"))
}

#[test]
fn the_split_needs_no_terraform_and_names_whole_modules() {
    let workspace = Workspace::copy_of("examples/local");
    let split = split_of(&workspace);
    assert!(workspace.calls().is_empty());
    assert_eq!(split["format_version"], 1);
    let expected = ["network: []", "cluster: []", "apps: [helm, kubernetes]"];
    assert_eq!(outline(&split), expected);
    let targets = &split["stages"][1]["steps"][0]["targets"];
    assert_eq!(*targets, json!(["module.cluster"]));
}

#[test]
fn the_text_says_why_a_stage_is_cut_and_the_diagram_shows_the_gate() {
    let workspace = Workspace::copy_of("examples/eks");
    let text = workspace.stagectl("stages").exits(0);
    text.says("cannot be planned before its CRD exists")
        .says("it depends on module.karpenter.helm_release.controller");
    let diagram = workspace.stagectl("stages --format mermaid").exits(0);
    diagram.says("flowchart TD").says("gate: helm");
}

#[test]
fn the_starter_file_declares_the_automatic_stages() {
    let workspace = Workspace::copy_of("examples/eks");
    workspace.remove("stages.toml");
    let automatic = split_of(&workspace);
    let starter = workspace.stagectl("stages --format toml").exits(0);
    workspace.write("stages.toml", starter.stdout);
    assert_eq!(split_of(&workspace), automatic);
}

#[test]
fn an_address_that_matches_nothing_is_refused_with_the_nearest() {
    for (written, mistyped, place, nearest) in [
        (
            "\"module.network\"",
            "\"module.netwrok\"",
            "stages.toml:7",
            "`module.network`",
        ),
        (
            "[catalog]",
            "[catalog]\ncontrollers = [\"terraform_data.api_server\"]",
            "stages.toml:3",
            "`module.cluster.terraform_data.api_server`",
        ),
    ] {
        let workspace = Workspace::copy_of("examples/local");
        workspace.edit("stages.toml", written, mistyped);
        let run = workspace.stagectl("stages").exits(3);
        run.says("matches nothing").says(place).says(nearest);
    }
}

/// The output of `stagectl stages`, with its line wrapping undone.
fn text_of(workspace: &Workspace) -> String {
    let run = workspace.stagectl("stages").exits(0);
    Vec::from_iter(run.stdout.split_whitespace()).join(" ")
}

#[test]
fn a_home_made_cluster_is_presumed_until_it_is_declared() {
    let workspace = Workspace::copy_of("examples/local");
    let address = "module.cluster.terraform_data.api_server";
    let with = |basis| json!([{"address": address, "basis": basis}]);
    assert_eq!(split_of(&workspace)["clusters"], with("declared"));
    assert_eq!(split_of(&workspace)["notes"], json!([]));

    workspace.remove("stages.toml");
    assert_eq!(split_of(&workspace)["clusters"], with("presumed"));
    let text = text_of(&workspace);
    assert!(
        text.contains(&format!("Cluster: {address}, presumed")),
        "{text}"
    );
    assert!(
        text.contains(&format!("clusters = [\"{address}\"]")),
        "{text}"
    );
}

const VAULT: &str = r#"
resource "helm_release" "vault" {}
provider "vault" { address = "http://localhost:8200" }
resource "vault_mount" "secrets" { depends_on = [helm_release.vault] }
"#;

#[test]
fn a_server_shows_with_its_gate_and_a_missing_cluster_with_what_follows() {
    let workspace = Workspace::empty();
    workspace.write("main.tf", VAULT);
    let split = split_of(&workspace);
    assert_eq!(outline(&split), ["in-cluster: [helm] [vault]"]);
    let server = json!({"provider": "vault", "hosts": ["helm_release.vault"], "in_cluster": true});
    assert_eq!(split["servers"], json!([server]));
    assert_eq!(split["clusters"], json!([]));
    let text = text_of(&workspace);
    for expected in [
        "Gate: vault",
        "Server: vault, in a cluster, on helm_release.vault",
        "no resource is guarded against being replaced, and `down` drains nothing",
    ] {
        assert!(text.contains(expected), "{text}");
    }
}
