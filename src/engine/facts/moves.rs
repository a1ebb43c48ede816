//! Follows `moved` blocks, so that decisions see each object under the address that a plan gives
//! it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::address::{Blocks, InstanceAddress, Target};
use crate::model::change::{Change, Diagnostic};
use crate::model::state::State;
use crate::project::Project;
use crate::project::catalog::Class;
use crate::project::workspace::Moved;

/// Maps an object's address in the state to the address that a `moved` block gives it.
pub type Moves = BTreeMap<InstanceAddress, InstanceAddress>;

pub fn pending(blocks: &[Moved], state: &State) -> Moves {
    let mut moves = Moves::new();
    if blocks.is_empty() {
        return moves;
    }
    for instance in state.managed() {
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

/// The state as it will be once these moves are recorded.
pub fn assume(mut state: State, moves: &Moves) -> State {
    let blocks = BTreeMap::from_iter(
        moves
            .iter()
            .map(|(old, new)| (old.block(), Arc::new(new.block()))),
    );
    let mut staying = Blocks::new();
    if !moves.is_empty() {
        for instance in state.managed() {
            if !moves.contains_key(&instance.address) {
                staying.insert(instance.address.block());
            }
        }
    }
    let instances = std::mem::take(&mut state.instances).into_iter();
    let moved = instances.map(|mut instance| {
        if let Some(address) = moves.get(&instance.address) {
            instance.address = address.clone();
        }
        // An instance that depended on a moved block now depends on the new block.
        let all = &mut instance.dependencies;
        let new = Vec::from_iter(all.iter().filter_map(|old| blocks.get(&**old)).cloned());
        all.retain(|old| !blocks.contains_key(&**old) || staying.contains(old));
        all.extend(new);
        instance
    });
    state.instances = moved.collect();
    state
}

/// The planned deletes that match one of the `expected` deletes under a new address. When a
/// resource gains or loses `count`, Terraform moves it without a `moved` block, and only a plan
/// shows the new address.
///
/// Objects with a `moved` block are left out. While such moves are pending, the plan covers the
/// whole state, so it also deletes moved objects that the teardown is meant to spare.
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

/// Whether the refresh that was to record these moves has failed for a reason other than the moves.
/// An output may read a resource that is yet to be created, and then the plan fails, or Terraform
/// will not apply it. OpenTofu 1.11 also refuses any refresh that opens an ephemeral resource. The
/// moves can then be made in the state's text, unless one changes a type.
pub fn may_edit_state(
    project: &Project,
    moves: &[(InstanceAddress, InstanceAddress)],
    errors: &[Diagnostic],
) -> bool {
    let is_unrelated = |error: &Diagnostic| {
        let is_in_expression = error.location.is_some()
            && error.address.is_none()
            && error.provider.is_none()
            && !error.is_about_input()
            && project.class_of(error) == Class::Permanent;
        is_in_expression
            || error.summary.contains("non-applyable")
            || error.summary == "Invalid refresh-only plan"
    };
    let mut pairs = moves.iter();
    let keeps_types = pairs.all(|(old, new)| old.resource.r#type == new.resource.r#type);
    !moves.is_empty() && keeps_types && !errors.is_empty() && errors.iter().all(is_unrelated)
}

/// The targets that Terraform asks for when a targeted plan lacks one end of a pending move. They
/// must never be added to a destroy plan, which would destroy them.
pub fn missing_targets(errors: &[Diagnostic]) -> Vec<Target> {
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
