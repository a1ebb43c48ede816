//! The cloud examples: how they split, and that their real providers accept them.

use crate::rig::Workspace;
use crate::stages::{outline, split_of, step_of};

fn example(name: &str) -> Workspace {
    Workspace::copy_of(&format!("examples/{name}"))
}

#[test]
fn eks_cuts_the_karpenter_module_in_three() {
    let split = split_of(&example("eks"));
    let expected = [
        "network: []",
        "cluster: []",
        "karpenter: [] [helm] [kubernetes]",
        "kafka: [helm, kubernetes]",
    ];
    assert_eq!(outline(&split), expected);
    for (address, step) in [
        ("module.cluster.aws_eks_addon.this", 1),
        ("module.karpenter.aws_iam_role.controller", 2),
        ("module.karpenter.helm_release.controller", 3),
        ("module.karpenter.kubernetes_manifest.node_pool", 4),
        ("helm_release.strimzi", 5),
    ] {
        assert_eq!(step_of(&split, address), step, "{address}");
    }
}

#[test]
fn aks_installs_the_crd_before_its_object() {
    let split = split_of(&example("aks"));
    let expected = [
        "network: []",
        "cluster: []",
        "cert-manager: [helm]",
        "apps: [kubernetes]",
    ];
    assert_eq!(outline(&split), expected);
    assert_eq!(step_of(&split, "azurerm_resource_group.this"), 0);
    assert_eq!(step_of(&split, "azurerm_kubernetes_cluster.this"), 1);
    assert_eq!(step_of(&split, "kubernetes_manifest.issuer"), 3);
}

#[test]
fn gke_has_its_nat_first_and_its_gpus_apart() {
    let split = split_of(&example("gke"));
    let expected = [
        "network: []",
        "cluster: []",
        "gpu: []",
        "apps: [helm, kubernetes]",
    ];
    assert_eq!(outline(&split), expected);
    assert_eq!(step_of(&split, "google_compute_router_nat.this"), 0);
    assert_eq!(step_of(&split, "google_container_node_pool.gpu"), 2);
}

#[test]
fn ack_checks_its_zone_before_it_builds_anything() {
    let split = split_of(&example("ack"));
    let expected = ["network: []", "cluster: []", "apps: [helm]"];
    assert_eq!(outline(&split), expected);
    assert_eq!(step_of(&split, "data.alicloud_instance_types.offered"), 0);
    assert_eq!(step_of(&split, "local_sensitive_file.kubeconfig"), 1);
}

#[test]
fn each_example_also_splits_without_its_stages_toml() {
    for (name, inside) in [
        ("eks", "in-cluster: [helm, kubernetes] [kubernetes]"),
        ("aks", "in-cluster: [helm] [kubernetes]"),
        ("gke", "in-cluster: [helm, kubernetes]"),
        ("ack", "in-cluster: [helm]"),
    ] {
        let workspace = example(name);
        workspace.remove("stages.toml");
        let expected = ["network: []", "cluster: []", inside];
        assert_eq!(outline(&split_of(&workspace)), expected, "{name}");
    }
}

/// `validate` configures no provider, so it reaches no cloud.
#[test]
#[ignore = "needs the large providers of three clouds"]
fn eks_aks_and_gke_are_valid_for_their_real_providers() {
    for name in ["eks", "aks", "gke"] {
        let validation = example(name).terraform("validate");
        validation.exits(0).never_says("Warning");
    }
}
