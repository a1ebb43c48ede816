//! Which instance of a provider with `for_each` is gated, checked, drained from or forgotten.

use std::collections::BTreeMap;

use super::identity::seen_at;
use super::*;
use crate::engine::facts::{plans, targets};
use crate::engine::safety::identity::{ExpectedCluster, Identity, reached_clusters};
use crate::engine::safety::request::check_down;
use crate::engine::survey::reachability::{Observations, Reachability, decide};
use crate::model::address::{Key, Providers};
use crate::model::some_of;
use crate::ports::cluster::Layer;

const MAIN: &str = r#"
variable "clusters" {}
variable "apps" {}
resource "aws_eks_cluster" "eks" { for_each = var.clusters }
provider "kubernetes" {
  alias    = "by"
  for_each = var.clusters
  host     = aws_eks_cluster.eks[each.key].endpoint
  token    = data.aws_eks_cluster_auth.auth[each.key].token
}
data "aws_eks_cluster_auth" "auth" { for_each = var.clusters }
resource "kubernetes_secret" "keyed" {
  for_each = var.clusters
  provider = kubernetes.by[each.key]
}
resource "kubernetes_secret" "fixed" { provider = kubernetes.by["b"] }
resource "kubernetes_secret" "computed" {
  for_each = var.apps
  provider = kubernetes.by[each.value.cluster]
}
module "site" {
  source    = "./site"
  for_each  = var.clusters
  providers = { kubernetes = kubernetes.by[each.key] }
}
"#;

const SITE: &str = r#"resource "kubernetes_secret" "inner" { for_each = toset(["a", "b"]) }"#;

fn provider(key: &str) -> ProviderAddress {
    let text = format!(r#"provider["hashicorp/kubernetes"].by["{key}"]"#);
    text.parse().unwrap()
}

/// The project with these provider keys. With None, its `for_each` cannot be evaluated.
fn with_keys(keys: Option<&str>, state: &State) -> Project {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(config::FILE_NAME), "").unwrap();
    let config = config::load(folder.path(), None).unwrap();
    let workspace = workspace::from_files(&[("main.tf", MAIN), ("site/main.tf", SITE)]);
    let project = Project::new(config, workspace).unwrap();
    let block = provider("a").block();
    let mut known = BTreeMap::new();
    if let Some(keys) = keys {
        let keys = keys.split_whitespace();
        known.insert(&block, keys.map(|key| Key::Name(key.to_owned())).collect());
    }
    project.learn_provider_keys(&known, state);
    project
}

/// A state with the clusters `a` and `b`, and these objects, each with its provider's key.
fn state_with(objects: &[(&str, &str)]) -> State {
    let stored = |address: &str, provider, attributes| Instance {
        address: address.parse().unwrap(),
        provider,
        dependencies: Vec::new(),
        tainted: false,
        deposed: false,
        create_before_destroy: false,
        attributes,
    };
    let mut all = Vec::new();
    for key in ["a", "b"] {
        all.push(stored(
            &format!(r#"aws_eks_cluster.eks["{key}"]"#),
            r#"provider["hashicorp/aws"]"#.parse().unwrap(),
            json!({"endpoint": format!("https://{key}.example"), "ca": certificate(key)}),
        ));
    }
    for (address, key) in objects {
        all.push(stored(address, provider(key), json!({})));
    }
    State {
        instances: all.into_iter().collect(),
        ..State::default()
    }
}

fn keys<'p>(providers: impl IntoIterator<Item = &'p ProviderAddress>) -> String {
    let names = some_of(providers);
    names.replace("kubernetes.by[\"", "").replace("\"]", "")
}

#[test]
fn a_change_is_gated_at_each_instance_that_it_may_go_through() {
    let computed = r#"kubernetes_secret.computed["web"]"#;
    for (address, stored, gated, certain) in [
        (r#"kubernetes_secret.keyed["a"]"#, None, "a", "a"),
        ("kubernetes_secret.fixed", None, "b", "b"),
        (
            r#"module.site["b"].kubernetes_secret.inner["a"]"#,
            None,
            "b",
            "b",
        ),
        // The key `unbuilt` has no cluster, so it is no candidate.
        (computed, None, "a, b", ""),
        // A computed key may have changed since the object was made.
        (computed, Some("b"), "a, b", ""),
        // The code has given the object to another instance.
        ("kubernetes_secret.fixed", Some("a"), "a, b", ""),
        // The key was renamed, and the object has moved along.
        (r#"kubernetes_secret.keyed["a"]"#, Some("old"), "a", "a"),
        ("kubernetes_secret.removed", Some("b"), "b", ""),
    ] {
        let state = state_with(&Vec::from_iter(stored.map(|key| (address, key))));
        let project = with_keys(Some("a b unbuilt"), &state);
        let address: InstanceAddress = address.parse().unwrap();
        let plan = plan(vec![Change::new(address.clone(), Action::Update)]);
        let found = plans::providers_at_work(&project, &state, &plan);
        assert_eq!(keys(&found), gated, "{address} {stored:?}");
        let found = project.certain_cluster_provider(&state, &address);
        assert_eq!(keys(found), certain, "{address} {stored:?}");
    }
}

#[test]
fn an_object_with_a_computed_key_is_deleted_through_its_stored_instance_alone() {
    let computed = r#"kubernetes_secret.computed["web"]"#;
    let state = state_with(&[(computed, "b")]);
    let project = with_keys(Some("a b"), &state);
    for (action, gated) in [
        (Action::Delete, "b"),
        (Action::Replace, "a, b"),
        (Action::Create, "a, b"),
    ] {
        let plan = plan(vec![Change::new(computed.parse().unwrap(), action)]);
        let found = plans::providers_at_work(&project, &state, &plan);
        assert_eq!(keys(&found), gated, "{action:?}");
    }
}

#[test]
fn the_state_s_only_key_is_not_taken_for_all_if_for_each_cannot_be_evaluated() {
    let state = state_with(&[(r#"kubernetes_secret.keyed["b"]"#, "b")]);
    let project = with_keys(None, &state);
    for (address, gated, certain) in [
        ("kubernetes_secret.fixed", "b", "b"),
        (r#"kubernetes_secret.keyed["c"]"#, "kubernetes.by, b", ""),
        (
            r#"kubernetes_secret.computed["web"]"#,
            "kubernetes.by, b",
            "",
        ),
    ] {
        let address: InstanceAddress = address.parse().unwrap();
        assert_eq!(
            keys(project.possible_providers(&state, &address)),
            gated,
            "{address}"
        );
        let found = project.certain_cluster_provider(&state, &address);
        assert_eq!(keys(found), certain, "{address}");
    }
}

#[test]
fn a_new_cluster_holds_up_only_its_own_provider_instance() {
    let project = with_keys(Some("a b c"), &state_with(&[]));
    let new = r#"aws_eks_cluster.eks["c"]"#.parse().unwrap();
    let plan = plan(vec![Change::new(new, Action::Create)]);
    let all = project.cluster_providers();
    let waiting = all.filter(|provider| plans::awaits_its_server(&project, provider, &plan));
    assert_eq!(keys(waiting), "c");
}

#[test]
fn a_provider_instance_is_checked_against_and_drains_only_the_cluster_of_its_key() {
    let state = state_with(&[(r#"kubernetes_secret.keyed["a"]"#, "a")]);
    let project = with_keys(Some("a b"), &state);
    for (key, server, identity, drained) in [
        ("a", "a", Identity::Same, r#"aws_eks_cluster.eks["a"]"#),
        ("b", "b", Identity::Same, r#"aws_eks_cluster.eks["b"]"#),
        ("a", "b", Identity::Other, ""),
        ("b", "a", Identity::Other, ""),
    ] {
        let provider = provider(key);
        let seen = seen_at(server);
        let expected = ExpectedCluster::of(&project, &state, &provider);
        assert_eq!(expected.identity(&seen), identity, "{key} at {server}");
        let reached = reached_clusters(&project, &state, &provider, &seen);
        assert_eq!(some_of(reached), drained, "{key} at {server}");
    }
}

#[test]
fn a_deleted_cluster_has_only_the_objects_of_its_own_provider_instance_forgotten() {
    let state = state_with(&[
        (r#"kubernetes_secret.keyed["a"]"#, "a"),
        (r#"kubernetes_secret.keyed["b"]"#, "b"),
    ]);
    let project = with_keys(Some("a b"), &state);
    let deleted = [r#"aws_eks_cluster.eks["b"]"#.parse().unwrap()].into();
    for (key, is_gone) in [("a", false), ("b", true)] {
        let observed = Observations {
            seen: &seen_at(key),
            unresolved: None,
            deleted: &deleted,
            failing: Some(Layer::Tcp),
        };
        let provider = provider(key);
        let expected = ExpectedCluster::of(&project, &state, &provider);
        let fate = decide(expected, &observed, false).unwrap();
        assert_eq!(matches!(fate, Reachability::Gone(_)), is_gone, "{key}");
    }
}

#[test]
fn a_failed_renewal_is_narrowed_to_the_data_sources_of_its_own_provider_instances() {
    let own = r#"data.aws_eks_cluster_auth.auth["a"]"#;
    let state = state_with(&[(own, "a"), (r#"data.aws_eks_cluster_auth.auth["b"]"#, "b")]);
    let project = with_keys(Some("a b"), &state);
    for (renewed, expected) in [("a", Some(own)), ("a b", None)] {
        let providers = Providers::from_iter(renewed.split_whitespace().map(provider));
        let sources = project.data_sources(&providers);
        let found = targets::to_refresh_for(&project, &state, &providers, &sources);
        assert_eq!(found.map(some_of).as_deref(), expected, "{renewed}");
    }
}

#[test]
fn a_block_s_name_stands_for_a_provider_instance_only_if_there_is_no_other() {
    let state = state_with(&[("kubernetes_secret.fixed", "b")]);
    for (known, name, chosen) in [
        (Some("a"), None, "a"),
        (Some("a"), Some("kubernetes.by"), "a"),
        (Some("a b"), None, ""),
        (Some("a b"), Some("kubernetes.by"), ""),
        (Some("a b"), Some(r#"kubernetes.by["b"]"#), "b"),
        (Some("a b"), Some(r#"kubernetes.by["c"]"#), ""),
        // Without a value for `for_each`, the state's keys count.
        (None, None, "b"),
    ] {
        let project = with_keys(known, &state);
        let found = project.choose_provider(name, "--provider").ok();
        assert_eq!(keys(&found), chosen, "{known:?} {name:?}");

        let Some(name) = name else { continue };
        let mut request = Request::default();
        request.forget_unreachable.names = [name.to_owned()].into();
        let live = project.cluster_providers().cloned().collect();
        let mut forgotten = Vec::new();
        if check_down(&project, &request, &live).is_ok() {
            forgotten.extend(live.iter().filter(|provider| request.may_forget(provider)));
        }
        assert_eq!(keys(forgotten), chosen, "{known:?} {name}");
    }
}
