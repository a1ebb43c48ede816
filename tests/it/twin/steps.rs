//! Whether `plan` showed what the run did: the same changes in the same steps.

use std::collections::BTreeSet;

use super::code::block_of;
use super::events::{self, Change, Event};

/// A step's stage and its sorted changes.
type Step<'a> = (&'a str, Vec<Change>);

/// The steps that did anything else than their own plans said.
pub fn unplanned(run: &[Event]) -> Vec<String> {
    let mut differences = Vec::new();
    for (stage, events) in by_step(run) {
        let planned = planned(events);
        let done = events::done(events);
        if operations(&planned) != done {
            differences.push(format!(
                "steps: in {stage} the run planned {planned:?} and did {done:?}"
            ));
        }
    }

    differences
}

pub fn differences(plan: &[Event], run: &[Event]) -> Vec<String> {
    let mut differences = Vec::new();
    let mut deferred = BTreeSet::new();
    for event in plan {
        if let Event::Deferred(blocks) = event {
            deferred.extend(blocks.iter().map(|block| block_of(block)));
        }
    }
    let is_known = |change: &Change| !deferred.contains(&block_of(&change.address));
    let shown = steps(plan, is_known);
    let made = steps(run, is_known);
    if shown != made {
        differences.push(format!(
            "steps: `plan` showed {shown:?}, and the run took {made:?}"
        ));
    }
    differences
}

fn steps(events: &[Event], keep: impl Fn(&Change) -> bool) -> Vec<Step<'_>> {
    let steps = by_step(events).map(|(stage, events)| {
        (
            stage,
            Vec::from_iter(planned(events).into_iter().filter(&keep)),
        )
    });
    steps.filter(|(_, changes)| !changes.is_empty()).collect()
}

fn by_step(events: &[Event]) -> impl Iterator<Item = (&str, &[Event])> {
    let mut stage = "";
    let steps = events.chunk_by(|_, next| !matches!(next, Event::Stage(_) | Event::Step));
    steps.map(move |events| {
        if let Event::Stage(name) = &events[0] {
            stage = name;
        }
        (stage, events)
    })
}

/// Leaves out moves, which a run may record before its first step.
fn planned(events: &[Event]) -> Vec<Change> {
    let mut changes = Vec::new();
    for event in events {
        if let Event::Planned(planned) = event {
            changes.extend(
                planned
                    .iter()
                    .filter(|change| change.action != "move")
                    .cloned(),
            );
        }
    }
    changes.sort();
    changes
}

/// What an apply reports for these changes, sorted.
fn operations(changes: &[Change]) -> Vec<Change> {
    let mut operations = Vec::new();
    for Change { address, action } in changes {
        let actions = match &**action {
            "replace" => vec!["create", "delete"],
            "forget" => vec![],
            other => vec![other],
        };
        operations.extend(actions.iter().map(|action| Change::new(address, action)));
    }
    operations.sort();
    operations
}
