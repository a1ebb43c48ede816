//! Where `moved` blocks take the state's objects.

use super::*;
use crate::engine::facts::moves::{assume, missing_targets, pending};
use crate::model::address::Target;
use crate::project::workspace::Moved;

/// The state's addresses after these moves, which are written as `from>to`.
fn after(moves: &str, stored: &str) -> String {
    let blocks = Vec::from_iter(moves.split(' ').map(|pair| {
        let (from, to) = pair.split_once('>').unwrap();
        let from = from.parse().unwrap();
        let to = to.parse().unwrap();
        Moved { from, to }
    }));
    let mut state = Case::new(r#"resource "a" "b" {}"#, "").state;
    let model = state.instances[0].clone();
    let at = |address: &str| Instance {
        address: address.parse().unwrap(),
        ..model.clone()
    };
    state.instances = stored.split(' ').map(at).collect();
    let moves = pending(&blocks, &state);
    let moved = assume(state, &moves).instances.into_iter();
    Vec::from_iter(moved.map(|instance| instance.address.to_string())).join(" ")
}

#[test]
fn a_change_of_key_is_pending_only_for_the_old_key() {
    for (moves, stored, expected) in [
        (
            "module.m>module.m[0]",
            "module.m.a.b[1]",
            "module.m[0].a.b[1]",
        ),
        ("module.m>module.m[0]", "module.m[0].a.b", "module.m[0].a.b"),
        ("module.m>module.m[0]", "module.m[1].a.b", "module.m[1].a.b"),
        ("a.b[0]>a.b", "a.b[0]", "a.b"),
        ("a.b[0]>a.b", "a.b", "a.b"),
        (
            "module.m.a.b>module.m.a.b[0]",
            "module.m[2].a.b",
            "module.m[2].a.b[0]",
        ),
        (
            "module.m>module.m.module.n",
            "module.m.module.n.a.b",
            "module.m.module.n.a.b",
        ),
    ] {
        assert_eq!(after(moves, stored), expected, "{moves}");
    }
}

#[test]
fn a_chain_of_moves_is_followed_and_a_taken_address_is_left_alone() {
    for (moves, stored, expected) in [
        ("a.x>a.y", "a.x[0] a.x[1]", "a.y[0] a.y[1]"),
        ("a.y>a.z a.x>a.y", "a.x", "a.z"),
        ("a.x>a.y", "a.x a.y", "a.x a.y"),
        ("a.x>a.y a.y>a.z", "a.x a.y", "a.x a.z"),
        ("a.x>a.y a.y>a.z", "a.x a.z", "a.y a.z"),
    ] {
        assert_eq!(after(moves, stored), expected, "{moves}");
    }
}

#[test]
fn the_targets_that_a_move_needs_are_read_from_terraform_s_error() {
    let error = Diagnostic {
        summary: "Moved resource instances excluded by targeting".to_owned(),
        detail: "add these:\n  -target=\"module.m[\\\"k\\\"].a.b\"\n  -target=\"a.c\"\n\nNote"
            .to_owned(),
        ..Diagnostic::default()
    };
    let ends: Vec<_> = missing_targets(&[error])
        .iter()
        .map(Target::to_string)
        .collect();
    assert_eq!(ends, ["module.m[\"k\"].a.b", "a.c"]);
}
