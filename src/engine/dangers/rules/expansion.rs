//! Gives the addresses of blocks that no plan has reached the keys of their instances.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::renames::Candidate;
use crate::model::address::{InstanceAddress, Key, ModuleInstance, Target};
use crate::project::workspace::{Evaluated, Workspace};

/// The module call or the resource at this depth of the address, if it has `count` or `for_each`.
pub fn repeated_at(
    workspace: &Workspace,
    address: &InstanceAddress,
    depth: usize,
) -> Option<Target> {
    let calls = &address.module.0;
    if depth == calls.len() {
        let is_keyed = workspace.resources.get(&address.block())?.keyed;
        return is_keyed.then(|| Target::Resource(address.clone()));
    }
    let call = ModuleInstance(calls.get(..=depth)?.to_vec());
    let is_keyed = workspace.modules.get(&call.path())?.keyed;
    is_keyed.then_some(Target::Module(call))
}

/// Returns each address once for each key that it gets at this depth. Where the keys are unknown,
/// those of the `old` objects stand in, since a rename usually keeps them.
pub fn expand(
    workspace: &Workspace,
    addresses: &[InstanceAddress],
    depth: usize,
    answers: &BTreeMap<Target, Evaluated>,
    old: &[Candidate],
) -> Vec<InstanceAddress> {
    let mut expanded = Vec::new();
    for address in addresses {
        let Some(repeated) = repeated_at(workspace, address, depth) else {
            expanded.push(address.clone());
            continue;
        };
        let old_key = |old: &Candidate| match repeated {
            Target::Module(_) => old.address.module.0.get(depth)?.1.clone(),
            Target::Resource(_) => old.address.key.clone(),
        };
        let answer = answers.get(&repeated);
        let keys = match answer.and_then(|answer| answer.values.get("value")?.as_array()) {
            Some(keys) => BTreeSet::from_iter(keys.iter().filter_map(key_of)),
            None => BTreeSet::from_iter(old.iter().filter_map(old_key)),
        };
        for key in keys {
            let mut instance = address.clone();
            match repeated {
                Target::Module(_) => instance.module.0[depth].1 = Some(key),
                Target::Resource(_) => instance.key = Some(key),
            }
            expanded.push(instance);
        }
    }
    expanded
}

/// The key that the address has at this depth.
fn key_at(address: &InstanceAddress, depth: usize) -> Option<&Key> {
    match address.module.0.get(depth) {
        Some((_, key)) => key.as_ref(),
        None => address
            .key
            .as_ref()
            .filter(|_| depth == address.module.0.len()),
    }
}

/// The repeated module call or resource that has given a stored address its key at this depth.
pub fn source_of_key(
    workspace: &Workspace,
    address: &InstanceAddress,
    depth: usize,
) -> Option<Target> {
    let mut unkeyed = address.clone();
    match unkeyed.module.0.get_mut(depth) {
        Some((_, key)) => *key = None,
        None => unkeyed.key = None,
    }
    repeated_at(workspace, &unkeyed, depth)
}

/// Whether the code still gives a stored address its key at this depth. It is None if that cannot
/// be told, or if Terraform may move the object between no key and the index 0.
pub fn keeps_key(
    workspace: &Workspace,
    address: &InstanceAddress,
    depth: usize,
    answers: &BTreeMap<Target, Evaluated>,
) -> Option<bool> {
    let key = key_at(address, depth);
    let Some(source) = source_of_key(workspace, address, depth) else {
        return (key != Some(&Key::Index(0))).then_some(key.is_none());
    };
    let keys = answers.get(&source)?.values.get("value")?.as_array()?;
    let keys = Vec::from_iter(keys.iter().filter_map(key_of));
    match key {
        Some(key) => Some(keys.contains(key)),
        None => (!keys.contains(&Key::Index(0))).then_some(false),
    }
}

fn key_of(value: &Value) -> Option<Key> {
    match value {
        Value::String(name) => Some(Key::Name(name.clone())),
        other => other.as_u64().map(Key::Index),
    }
}
