//! Follows `moved` blocks, so that decisions see each object under the address that a plan gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::address::{Blocks, InstanceAddress, Target};
use crate::model::change::{Change, Diagnostic};
use crate::model::state::State;
use crate::project::workspace::Moved;

/// From an address in the state to the one that it is yet to get.
pub type Moves = BTreeMap<InstanceAddress, InstanceAddress>;

pub fn pending(blocks: &[Moved], state: &State) -> Moves {
    let mut moves = Moves::new();
    for instance in state.managed().filter(|_| !blocks.is_empty()) {
        let mut address = instance.address.clone();
        let mut unused = Vec::from_iter(blocks);
        let follow = |unused: &[&Moved], address: &InstanceAddress| {
            let mut all = unused.iter().enumerate();
            all.find_map(|(index, moved)| Some((index, moved.destination(address)?)))
        };
        // Terraform moves nothing onto an address that is taken, and a chain ends there.
        while let Some((index, next)) = follow(&unused, &address)
            && state.find(&next).is_none()
        {
            unused.remove(index);
            address = next;
        }
        if address != instance.address {
            moves.insert(instance.address.clone(), address);
        }
    }
    moves
}

pub fn assume(mut state: State, moves: &Moves) -> State {
    let blocks = BTreeMap::from_iter(
        moves
            .iter()
            .map(|(old, new)| (old.block(), Arc::new(new.block()))),
    );
    let staying = state
        .managed()
        .filter(|it| !moves.is_empty() && !moves.contains_key(&it.address));
    let staying = Blocks::from_iter(staying.map(|it| it.address.block()));
    let instances = std::mem::take(&mut state.instances).into_iter();
    let moved = instances.map(|mut instance| {
        if let Some(address) = moves.get(&instance.address) {
            instance.address = address.clone();
        }
        // What depended on it still does.
        let all = &mut instance.dependencies;
        let new = Vec::from_iter(all.iter().filter_map(|old| blocks.get(&**old)).cloned());
        all.retain(|old| !blocks.contains_key(&**old) || staying.contains(old));
        all.extend(new);
        instance
    });
    state.instances = moved.collect();
    state
}

/// An object that gains or loses `count` is deleted under a new address, which only a plan knows.
/// Gives the planned changes that stand for one of the `expected` deletes in that way.
///
/// While moves are pending, the plan is one of the whole state. So it also deletes moved objects
/// that the teardown spares, and those must not be taken for a part of it.
pub fn implied_deletes<'e, 'p>(
    expected: impl IntoIterator<Item = &'e Change>,
    planned: impl IntoIterator<Item = &'p Change>,
    written_moves: &Moves,
) -> Vec<&'p Change> {
    let doomed: BTreeSet<_> = expected.into_iter().map(|change| &change.address).collect();
    let is_doomed_as_stored =
        |old: &InstanceAddress| doomed.contains(old) && !written_moves.contains_key(old);
    let planned = planned.into_iter();
    planned
        .filter(|change| change.moved_from.as_ref().is_some_and(is_doomed_as_stored))
        .collect()
}

/// A pending move fails every targeted plan that lacks one of its ends, and the error lists the
/// missing ones. They must never be added to a destroy plan, which would destroy them.
pub fn unsettled(errors: &[Diagnostic]) -> Vec<Target> {
    let is_meant = |error: &&Diagnostic| {
        error
            .summary
            .starts_with("Moved resource instances excluded")
    };
    let lines = errors
        .iter()
        .filter(is_meant)
        .flat_map(|error| error.detail.lines());
    lines
        .filter_map(|line| line.trim().strip_prefix("-target="))
        .filter_map(|text| serde_json::from_str::<String>(text).ok()?.parse().ok())
        .collect()
}
