//! When a run stops because an EKS cluster's only CNI is a release.

use super::*;
use crate::engine::safety::cni::{
    PlannedValues, check_new_nodes, check_replacements, values_needed,
};

const CODE: &str = r#"
variable "cilium" {}
variable "add_on" {}
resource "aws_eks_cluster" "eks" { bootstrap_self_managed_addons = !var.cilium }
provider "helm" { kubernetes = { host = aws_eks_cluster.eks.endpoint } }
resource "aws_eks_node_group" "nodes" { cluster_name = aws_eks_cluster.eks.id }
resource "aws_eks_addon" "extra" { addon_name = var.add_on }
resource "helm_release" "cni" { chart = "cilium" }
"#;

const STOPS: &str = "aws_eks_node_group.nodes would wait for a CNI that only a later step installs";

/// The verdict on a step that may change `allowed`, while the state lacks `missing`.
fn of_step(missing: &str, allowed: &str, sketch: &str, own_cni: bool, add_on: &str) -> String {
    let mut case = Case::new(CODE, "")
        .with("eks", |cluster| {
            cluster.attributes["bootstrap_self_managed_addons"] = json!(own_cni);
        })
        .with("extra", |stored| {
            stored.attributes["id"] = json!(format!("eks:{add_on}"));
        });
    for name in missing.split_whitespace() {
        case = case.without(name);
    }
    let step = Step {
        allowed: case.blocks(allowed),
        ..Step::default()
    };
    let changes = case.changes(sketch);
    let mut planned = PlannedValues::new();
    for address in values_needed(case.facts(), &step, &changes) {
        let values = if address.resource.name == "eks" {
            json!({"bootstrap_self_managed_addons": own_cni})
        } else {
            json!({"addon_name": add_on})
        };
        planned.insert(address.clone(), values);
    }
    verdict(check_new_nodes(case.facts(), &step, &changes, &planned))
}

#[test]
fn the_first_nodes_are_not_created_ahead_of_their_only_cni() {
    let all = "eks extra nodes cni";
    let cloud = "eks extra nodes";
    let build = "+eks +extra +nodes";
    for (missing, allowed, sketch, own_cni, add_on, expected) in [
        (all, cloud, build, false, "coredns", STOPS),
        (all, cloud, build, true, "coredns", "ok"),
        (all, cloud, build, false, "vpc-cni", "ok"),
        (all, all, build, false, "coredns", "ok"),
        (all, "eks", "+eks", false, "coredns", "ok"),
        ("nodes cni", cloud, "+nodes", false, "coredns", STOPS),
        ("nodes cni", cloud, "+nodes", true, "coredns", "ok"),
        ("nodes cni", cloud, "+nodes", false, "vpc-cni", "ok"),
        ("nodes", cloud, "+nodes", false, "coredns", "ok"),
        ("cni", cloud, "±nodes", false, "coredns", "ok"),
        ("", cloud, "±eks ±nodes", false, "coredns", STOPS),
    ] {
        let found = of_step(missing, allowed, sketch, own_cni, add_on);
        assert_eq!(found, expected, "{missing}: {sketch}, {own_cni}, {add_on}");
    }
}

#[test]
fn an_extra_step_may_add_nodes_once_this_run_has_installed_the_cni() {
    let gpu = r#"resource "aws_eks_node_group" "gpu" { cluster_name = aws_eks_cluster.eks.id }"#;
    for (created, is_tainted, passes) in [
        ("eks nodes cni", false, true),
        ("eks cni", false, true),
        ("eks nodes", false, true),
        ("eks nodes", true, false),
        // The stored release and node group are those of an older cluster.
        ("eks", false, false),
        ("", false, true),
    ] {
        let mut case = Case::new(&format!("{CODE}{gpu}\n"), "")
            .with("eks", |cluster| {
                cluster.attributes["bootstrap_self_managed_addons"] = json!(false);
            })
            .with("nodes", |pool| pool.tainted = is_tainted)
            .without("gpu");
        for name in created.split_whitespace() {
            let address = case.address(name);
            case.done.created.insert(address);
        }
        // The step for an unknown `count` may change only what that reads, and its ancestors.
        let step = Step {
            allowed: case.blocks("eks gpu"),
            ..Step::default()
        };
        let changes = case.changes("+gpu");
        let checked = check_new_nodes(case.facts(), &step, &changes, &PlannedValues::new());
        assert_eq!(checked.is_ok(), passes, "{created}, {is_tainted}");
    }
}

#[test]
fn a_cluster_is_not_deleted_ahead_of_its_node_groups() {
    let case = Case::new(CODE, "");
    for (sketches, passes) in [
        (["±eks", "±nodes +cni"], false),
        (["±eks ±nodes", "+cni"], true),
        (["~eks", "±nodes ~cni"], true),
        (["±eks", "+nodes +cni"], true),
        (["-eks", "-nodes"], false),
        (["-eks -nodes", "-cni"], true),
    ] {
        let [first, second] = sketches.map(|sketch| Step {
            changes: case.changes(sketch),
            ..Step::default()
        });
        let checked = check_replacements(case.facts(), &[&first, &second]);
        assert_eq!(checked.is_ok(), passes, "{sketches:?}");
    }
}

/// The first hint if one step changes these clusters, and the next one replaces the node group with
/// this ID. The state has the clusters `blue` and `green`.
fn hint_for(clusters: &str, pool_id: &str) -> String {
    let keyed = |key: &str| -> InstanceAddress {
        format!("aws_eks_cluster.eks[\"{key}\"]").parse().unwrap()
    };
    let case = Case::new(CODE, "").with("nodes", |pool| pool.attributes["id"] = json!(pool_id));
    let stored = case.state.find(&case.address("eks")).unwrap().clone();
    let mut case = case.without("eks");
    edit(&mut case.state, |all| {
        for key in ["blue", "green"] {
            let mut cluster = stored.clone();
            cluster.address = keyed(key);
            cluster.attributes["name"] = json!(key);
            all.push(cluster);
        }
    });
    let mut first = Step::default();
    for (sign, key) in words(clusters) {
        let mut change = case.changes(&format!("{sign}eks")).remove(0);
        change.address = keyed(key);
        first.changes.push(change);
    }
    let second = Step {
        changes: case.changes("±nodes"),
        ..Step::default()
    };
    match check_replacements(case.facts(), &[&first, &second]) {
        Ok(()) => "ok".to_owned(),
        Err(problem) => problem.hints[0].clone(),
    }
}

#[test]
fn only_its_own_node_groups_stop_a_cluster_s_delete_and_the_hint_fits_the_run() {
    for (clusters, pool_id, expected) in [
        ("-blue", "green:nodes", "ok"),
        ("±blue", "green/nodes", "ok"),
        ("-blue", "blue:nodes", "make the other changes"),
        ("-blue", "unknown:nodes", "make the other changes"),
        ("-blue", "nodes", "make the other changes"),
        ("-blue +red", "blue:nodes", "add the new cluster"),
        ("±green -blue", "blue:nodes", "make the other changes"),
        ("-blue ±green", "green:nodes", "destroy the cluster first"),
    ] {
        let hint = hint_for(clusters, pool_id);
        assert!(hint.starts_with(expected), "{clusters}, {pool_id}: {hint}");
    }
}
