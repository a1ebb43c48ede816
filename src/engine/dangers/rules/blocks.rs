//! Writes the `moved`, `removed` and `import` blocks that keep renamed objects.

use std::fmt::Display;

use super::renames::Rename;
use crate::engine::facts::Facts;
use crate::model::address::{InstanceAddress, Key, ModuleInstance, Target};
use crate::model::change::{Action, Change};
use crate::model::quoted;
use crate::project::workspace::Moved;

pub struct Advice {
    /// Lines of HCL.
    pub lines: Vec<String>,
    /// What the run deletes even with those lines, apart from the renamed objects.
    pub still_deleted: Vec<InstanceAddress>,
}

/// `doomed` is all that the run deletes or replaces.
pub fn to_keep(facts: Facts<'_>, renames: &[Rename], doomed: &[Change]) -> Advice {
    let terraform = &facts.request.command;
    let mut blocks = Vec::new();
    let mut moves = Vec::new();
    for rename in renames {
        let old = &rename.old.address;
        let new = &rename.new.address;
        let mut needed = Vec::new();
        if rename.old.is_replaced || rename.new.is_replaced {
            needed.push(format!(
                "# No block can move {old} to {new}, since one of the two\n\
                 # addresses stays in use. Keep the old order, or use `{terraform} state mv`."
            ));
        } else if is_movable(rename) {
            let mut wider = wider_moves(old, new).into_iter();
            if let Some(moved) = wider.find(|moved| fits(facts, moved, renames, doomed)) {
                needed.push(moved_block(&moved.from, &moved.to));
                moves.push(moved);
            } else if has_document_as_key(old) {
                needed.push(format!(
                    "# The keys of {} are whole documents, so each edit deletes an object.\n\
                     # Key it by kind, namespace and name. Move each object once with\n\
                     # `{terraform} state mv`, and take its old address from `state list`,\n\
                     # since a key may be masked here.",
                    old.block()
                ));
            } else {
                needed.push(moved_block(old, new));
            }
        } else {
            let id = rename
                .new
                .object
                .import_id(&new.resource.r#type, &rename.old.object);
            needed.extend(namespace_advice(rename));
            needed.push(forget(facts, old, renames));
            if !rename.new.is_imported {
                needed.push(format!("import {{\n  to = {new}\n  id = {id:?}\n}}"));
            }
        }
        for block in needed {
            if !blocks.contains(&block) {
                blocks.push(block);
            }
        }
    }

    // The blocks above lift the refusal, so they must not leave the rest of a module behind.
    let mut still_deleted = Vec::new();
    let mut taken = Vec::from_iter(renames.iter().map(|rename| rename.new.address.clone()));
    for change in doomed
        .iter()
        .filter(|change| change.action == Action::Delete)
    {
        let address = &change.address;
        let is_renamed = renames.iter().any(|rename| rename.old.address == *address);
        if is_renamed || facts.done.changed.contains_key(address) {
            continue;
        }
        let is_free = |new: &InstanceAddress| {
            facts.project.is_configured(&new.block())
                && facts.state.find(new).is_none()
                && !taken.contains(new)
        };
        let by_move = moves.iter().find_map(|moved| moved.destination(address));
        let is_moved = by_move.is_some();
        let destination = if is_moved {
            by_move.filter(is_free)
        } else {
            renames
                .iter()
                .filter_map(|rename| along_with(rename, address))
                .find(is_free)
        };
        let Some(destination) = destination else {
            still_deleted.push(address.clone());
            continue;
        };
        if !is_moved {
            blocks.push(moved_block(address, &destination));
        }
        taken.push(destination);
    }
    let lines = blocks.iter().flat_map(|block| block.lines());
    Advice {
        lines: lines.map(str::to_owned).collect(),
        still_deleted,
    }
}

fn moved_block(from: &impl Display, to: &impl Display) -> String {
    format!("moved {{\n  from = {from}\n  to   = {to}\n}}")
}

/// A `for_each` over a set of manifests gives such keys.
fn has_document_as_key(address: &InstanceAddress) -> bool {
    matches!(&address.key, Some(Key::Name(key)) if key.contains("apiVersion") && key.contains(':'))
}

/// The address that a resource gets if it changes its module as the renamed object does.
fn along_with(rename: &Rename, address: &InstanceAddress) -> Option<InstanceAddress> {
    let mut from = &rename.old.address.module.0[..];
    let mut to = &rename.new.address.module.0[..];
    if from == to {
        return None;
    }
    while !from.is_empty() && from.last() == to.last() {
        from = &from[..from.len() - 1];
        to = &to[..to.len() - 1];
    }
    let rest = address.module.0.strip_prefix(from)?;
    Some(InstanceAddress {
        module: ModuleInstance([to, rest].concat()),
        ..address.clone()
    })
}

/// The cluster providers cannot move an object to another type.
fn is_movable(rename: &Rename) -> bool {
    let Rename { old, new } = rename;
    old.address.resource.r#type == new.address.resource.r#type
        && !old.is_replaced
        && !new.is_replaced
}

/// An import stores the object's real namespace. If the code leaves that out, the kubectl provider
/// then replaces the object.
fn namespace_advice(rename: &Rename) -> Option<String> {
    let Rename { old, new } = rename;
    let namespace = old.object.namespace.as_deref()?;
    let is_left_out = new.object.namespace.as_deref() == Some("") && !namespace.is_empty();
    is_left_out.then(|| {
        format!(
            "# Give {} the namespace {namespace:?}, or its import may replace it.",
            new.address
        )
    })
}

/// A `removed` block takes all instances of a block, and only of one that has left the code.
fn forget(facts: Facts<'_>, old: &InstanceAddress, renames: &[Rename]) -> String {
    let block = old.block();
    let is_imported = |address: &InstanceAddress| {
        let mut imported = renames.iter().filter(|rename| !is_movable(rename));
        imported.any(|rename| rename.old.address == *address)
    };
    let mut addresses = facts.state.managed().map(|instance| &instance.address);
    let leaves_others = addresses.any(|address| address.block() == block && !is_imported(address));
    if leaves_others || facts.project.is_configured(&block) {
        let terraform = &facts.request.command;
        return format!("# First run: {terraform} state rm {}", quoted(old));
    }
    format!("removed {{\n  from = {block}\n  lifecycle {{\n    destroy = false\n  }}\n}}")
}

/// The moves of a module or of a whole resource that would include this one, widest first.
fn wider_moves(old: &InstanceAddress, new: &InstanceAddress) -> Vec<Moved> {
    let mut moves = Vec::new();
    if old.key != new.key {
        return moves;
    }
    let mut from = old.module.0.clone();
    let mut to = new.module.0.clone();
    while from.len() > 1 && to.len() > 1 && from.last() == to.last() {
        from.pop();
        to.pop();
    }
    if old.resource == new.resource && !from.is_empty() && !to.is_empty() {
        let of_module = |from, to| Moved {
            from: Target::Module(ModuleInstance(from)),
            to: Target::Module(ModuleInstance(to)),
        };
        let of_instance = of_module(from.clone(), to.clone());
        if let (Some((_, old_key)), Some((_, new_key))) = (from.last_mut(), to.last_mut())
            && old_key.take() == new_key.take()
        {
            moves.push(of_module(from, to));
        }
        moves.push(of_instance);
    }
    let whole = |address: &InstanceAddress| {
        Target::Resource(InstanceAddress {
            key: None,
            ..address.clone()
        })
    };
    moves.push(Moved {
        from: whole(old),
        to: whole(new),
    });
    moves
}

/// Whether Terraform accepts this move, and it is right for every renamed object that it takes.
fn fits(facts: Facts<'_>, moved: &Moved, renames: &[Rename], doomed: &[Change]) -> bool {
    let is_right = |rename: &Rename| match moved.destination(&rename.old.address) {
        Some(destination) => is_movable(rename) && destination == rename.new.address,
        None => !moved.to.covers(&rename.new.address),
    };
    let is_deleted = |address: &InstanceAddress| {
        let mut deletes = doomed.iter();
        deletes.any(|change| change.action == Action::Delete && change.address == *address)
    };
    let has_left_the_code = match (&moved.from, &moved.to) {
        (Target::Module(from), Target::Module(to)) => {
            let is_called = facts.project.workspace.modules.contains_key(&from.path());
            let has_key = from.0.last().is_some_and(|(_, key)| key.is_some());
            let loses_instance = has_key || from.path() == to.path();
            let mut addresses = facts.state.managed().map(|instance| &instance.address);
            let is_emptied = addresses
                .all(|address| moved.destination(address).is_none() || is_deleted(address));
            !is_called || (loses_instance && is_emptied)
        }
        (Target::Resource(from), _) => !facts.project.is_configured(&from.block()),
        _ => false,
    };
    let is_taken = facts.state.managed().any(|instance| {
        moved.to.covers(&instance.address) && moved.destination(&instance.address).is_none()
    });
    has_left_the_code && !is_taken && renames.iter().all(is_right)
}
