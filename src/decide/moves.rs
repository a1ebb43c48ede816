//! Follows `moved` blocks, so that decisions see each object under the address that a plan gives it.

use std::collections::BTreeMap;
use std::iter::zip;

use crate::model::address::{InstanceAddress, Key, ModuleInstance, Target};
use crate::model::change::Diagnostic;
use crate::model::state::State;
use crate::workspace::Moved;

/// From an address in the state to the one that it is yet to get.
pub type Moves = BTreeMap<InstanceAddress, InstanceAddress>;

pub fn pending(blocks: &[Moved], state: &State) -> Moves {
    let mut moves = Moves::new();
    for instance in state.managed().filter(|_| !blocks.is_empty()) {
        let (mut address, mut unused) = (instance.address.clone(), Vec::from_iter(blocks));
        let follow = |unused: &[&Moved], address: &InstanceAddress| {
            let mut all = unused.iter().enumerate();
            all.find_map(|(index, moved)| Some((index, destination(moved, address)?)))
        };
        while let Some((index, next)) = follow(&unused, &address) {
            unused.remove(index);
            address = next;
        }
        // Terraform moves nothing onto an address that is taken.
        if state.find(&address).is_none() && address != instance.address {
            moves.insert(instance.address.clone(), address);
        }
    }
    moves
}

pub fn assume(mut state: State, moves: &Moves) -> State {
    let instances = std::mem::take(&mut state.instances).into_iter();
    let moved = instances.map(|mut instance| {
        if let Some(address) = moves.get(&instance.address) {
            instance.address = address.clone();
        }
        instance
    });
    state.instances = moved.collect();
    state
}

fn destination(moved: &Moved, address: &InstanceAddress) -> Option<InstanceAddress> {
    fn calls(target: &Target) -> &[(String, Option<Key>)] {
        match target {
            Target::Module(module) => &module.0,
            Target::Resource(resource) => &resource.module.0,
        }
    }
    let (mut from, mut to) = (calls(&moved.from).to_vec(), calls(&moved.to).to_vec());
    let own = &address.module.0;
    // A block within a module stands for one in each instance of that module.
    for ((from, to), own) in zip(zip(&mut from, &mut to), own) {
        if from != to || from.1.is_some() {
            break;
        }
        (from.1, to.1) = (own.1.clone(), own.1.clone());
    }
    let mut next = address.clone();
    match (&moved.from, &moved.to) {
        (Target::Resource(old), Target::Resource(new)) => {
            // Where neither end has a key, each instance keeps its own.
            let keeps_key = old.key.is_none() && new.key.is_none();
            if *own != from
                || old.resource != address.resource
                || !keeps_key && old.key != address.key
            {
                return None;
            }
            (next.module, next.resource) = (ModuleInstance(to), new.resource.clone());
            next.key = if keeps_key { next.key } else { new.key.clone() };
        }
        _ => {
            let key = own.get(from.len().checked_sub(1)?)?.1.clone();
            if let (Some((_, old @ None)), Some((_, new @ None))) = (from.last_mut(), to.last_mut())
            {
                (*old, *new) = (key.clone(), key);
            }
            let rest = own.strip_prefix(&from[..])?;
            if to.len() > from.len() && own.starts_with(&to) {
                return None;
            }
            next.module = ModuleInstance([&to, rest].concat());
        }
    }
    Some(next)
}

/// A pending move fails every targeted plan that lacks one of its ends, and the error lists the
/// missing ones. They must never be added to a destroy plan, which would destroy them.
pub fn unsettled(errors: &[Diagnostic]) -> Vec<Target> {
    let is_meant = |error: &&Diagnostic| {
        error
            .summary
            .starts_with("Moved resource instances excluded")
    };
    let lines = (errors.iter().filter(is_meant)).flat_map(|error| error.detail.lines());
    lines
        .filter_map(|line| line.trim().strip_prefix("-target="))
        .filter_map(|text| serde_json::from_str::<String>(text).ok()?.parse().ok())
        .collect()
}
