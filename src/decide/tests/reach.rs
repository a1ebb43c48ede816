//! Whether `down` waits for a cluster or forgets its objects.

use super::identity::{claim, seen_at};
use super::*;
use crate::decide::identity::Sighting;
use crate::decide::reach::{Fate, Signs, fate};
use crate::ports::cluster::Layer::{self, *};
use crate::ports::cluster::Unresolved;

/// Without the flag that allows forgetting, and with it.
fn fates(case: &Case, seen: &Sighting, is_deleted: bool, failing: Option<Layer>) -> String {
    let deleted = is_deleted.then(|| case.address("eks"));
    let nowhere = || Unresolved::Invalid("no address".to_owned());
    let signs = Signs {
        seen,
        unresolved: seen.endpoint.is_none().then(nowhere),
        deleted: &deleted.into_iter().collect(),
        failing,
    };
    let word = |may_forget| match fate(claim(case), &signs, may_forget) {
        Ok(Fate::Awaited) => "awaited",
        Ok(Fate::Gone(_)) => "gone",
        Ok(Fate::GivenUp(_)) => "given up",
        Err(_) => "stops",
    };
    [false, true].map(word).join(", ")
}

#[test]
fn objects_are_forgotten_unasked_only_if_their_cluster_is_deleted_and_dead() {
    let case = Case::on_eks(r#"resource "helm_release" "app" {}"#);
    let (own, mut proxied) = (seen_at("eks"), seen_at("eks"));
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
        (&Sighting::default(), false, None, "stops, given up"),
    ] {
        let found = fates(&case, seen, is_deleted, failing);
        assert_eq!(found, expected, "{:?} {failing:?}", seen.endpoint);
    }
}
