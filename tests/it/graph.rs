//! The workspaces of these tests and the cloud examples have the graph that Terraform gives them.

use serde_json::Value;

use crate::rig::{Ancestry, Cloud, Workspace, isolated, real_ancestry};

#[track_caller]
fn assert_same_graph(workspace: &Workspace, name: &str) {
    let real = real_ancestry(&workspace.terraform("graph -type=plan").exits(0).stdout);
    let printed = workspace
        .stagectl("stages --format json -v")
        .exits(0)
        .stdout;
    let parents = &serde_json::from_str::<Value>(&printed).unwrap()["dependencies"];
    let mut ours = Ancestry::new();
    for resource in parents.as_object().unwrap().keys() {
        let mut open = vec![resource.as_str()];
        while let Some(next) = open.pop() {
            if ours.insert((resource.clone(), next.to_owned())) {
                open.extend(
                    parents[next]
                        .as_array()
                        .unwrap()
                        .iter()
                        .filter_map(Value::as_str),
                );
            }
        }
    }
    assert!(!real.is_empty());
    let differences: Vec<_> = real.symmetric_difference(&ours).collect();
    assert!(differences.is_empty(), "{name}: {differences:?}");
}

#[test]
fn every_fixture_has_terraforms_edges() {
    isolated(|| {
        for layers in [
            "cloud-only",
            "eks",
            "eks healing",
            "gate-token edits",
            "failing-ack",
            "gate-certificate",
            "two-clusters",
        ] {
            let mut workspace = Workspace::empty();
            let _cloud = Cloud::attach(&mut workspace);
            for fixture in layers.split(' ') {
                workspace.copy_in(&format!("tests/fixtures/{fixture}"), "");
            }
            assert_same_graph(&workspace, layers);
        }
    });
}

#[test]
#[ignore = "needs the large providers of three clouds"]
fn eks_aks_and_gke_have_the_edges_of_their_real_providers() {
    isolated(|| {
        for name in ["eks", "aks", "gke"] {
            assert_same_graph(&Workspace::copy_of(&format!("examples/{name}")), name);
        }
    });
}
