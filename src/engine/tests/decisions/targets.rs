//! The targets of a teardown's plans.

use super::*;
use crate::engine::facts::targets::to_destroy;

/// The targets that destroy all of these addresses, except for the blocks named `kept`.
fn targets(addresses: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut state = Case::new(r#"resource "a" "b" {}"#, "").state;
    let model = state.instances[0].clone();
    let at = |address: String| Instance {
        address: address.parse().unwrap(),
        ..model.clone()
    };
    state.instances = addresses.into_iter().map(at).collect();
    let mut blocks = state.blocks();
    blocks.retain(|block| block.resource.name != "kept");
    Vec::from_iter(to_destroy(&state, &blocks).iter().map(ToString::to_string))
}

fn many() -> impl Iterator<Item = String> {
    (0..200).map(|index| format!("module.m[\"{index:0>1000}\"].a.b"))
}

#[test]
fn each_block_is_named_in_each_instance_of_its_module() {
    let stored = ["a.b[0]", "a.b[1]", "a.kept", "module.m[0].a.b"];
    assert_eq!(
        targets(stored.map(str::to_owned)),
        ["a.b", "module.m[0].a.b"]
    );
}

#[test]
fn too_many_targets_are_replaced_by_their_module_unless_something_in_it_stays() {
    assert_eq!(targets(many().chain(["a.kept".to_owned()])), ["module.m"]);
    let some = targets(many().chain(["module.m[0].a.kept".to_owned()]));
    assert!(some.iter().all(|target| target.ends_with(".a.b")));
    assert!((64 << 10..100 << 10).contains(&some.concat().len()));
}
