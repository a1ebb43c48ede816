//! Whether `down` waits for a cluster or forgets its objects.

use super::identity::{claim, seen_at, with_two_instances};
use super::*;
use crate::engine::safety::identity::ClusterEvidence;
use crate::engine::survey::reachability::{Observations, Reachability, decide};
use crate::ports::cluster::Layer::{self, *};
use crate::ports::cluster::Unresolved;

/// The decision without `--forget-unreachable`, and the decision with it.
fn fates(case: &Case, seen: &ClusterEvidence, is_deleted: bool, failing: Option<Layer>) -> String {
    let deleted = is_deleted.then(|| case.address("eks"));
    let nowhere = || Unresolved::Invalid("no address".to_owned());
    let signs = Observations {
        seen,
        unresolved: seen.endpoint.is_none().then(nowhere),
        deleted: &deleted.into_iter().collect(),
        failing,
    };
    let word = |may_forget| match decide(claim(case), &signs, may_forget) {
        Ok(Reachability::Awaited) => "awaited",
        Ok(Reachability::Gone(_)) => "gone",
        Ok(Reachability::GivenUp(_)) => "given up",
        Err(_) => "stops",
    };
    [false, true].map(word).join(", ")
}

#[test]
fn objects_are_forgotten_without_the_flag_only_if_their_cluster_is_deleted_and_dead() {
    let case = Case::on_eks(r#"resource "helm_release" "app" {}"#);
    let own = seen_at("eks");
    let mut proxied = seen_at("eks");
    proxied.has_proxy = true;
    for (seen, is_deleted, failing, expected) in [
        (&own, true, Some(Dns), "gone, gone"),
        (&own, true, Some(Tcp), "gone, gone"),
        (&own, true, Some(Timeout), "stops, given up"),
        (&own, true, Some(Unauthorized), "stops, given up"),
        (&own, true, None, "stops, given up"),
        (&proxied, true, Some(Tcp), "stops, given up"),
        (&own, false, Some(Dns), "awaited, awaited"),
        (&seen_at("prod"), true, Some(Tcp), "stops, given up"),
        (&ClusterEvidence::default(), false, None, "stops, given up"),
    ] {
        let found = fates(&case, seen, is_deleted, failing);
        assert_eq!(found, expected, "{:?} {failing:?}", seen.endpoint);
    }
}

#[test]
fn the_offer_to_forget_names_only_the_providers_of_the_same_cluster_instance() {
    for (helm_s_key, is_same_cluster) in [("\"blue\"", true), ("\"green\"", false)] {
        let case = with_two_instances("\"blue\"", helm_s_key);
        let signs = Observations {
            seen: &ClusterEvidence::default(),
            unresolved: Some(Unresolved::Invalid("no address".to_owned())),
            deleted: &Default::default(),
            failing: None,
        };
        let hints = decide(claim(&case), &signs, false)
            .unwrap_err()
            .hints
            .join("\n");
        assert!(hints.contains("--forget-unreachable=kubernetes"), "{hints}");
        assert_eq!(hints.contains("--forget-unreachable=helm"), is_same_cluster);
        let is_chosen_unasked = case.project.choose_provider(None, "--provider").is_ok();
        assert_eq!(is_chosen_unasked, is_same_cluster);
    }
}
