//! Refuses a plan or a retry whose result one apply could not have: a second replacement, two
//! made-up values where the code has one, or an action that never ran.

use std::collections::BTreeSet;

use crate::engine::facts::step::sets_values;
use crate::engine::facts::{Facts, made_up, repeats};
use crate::model::address::{Blocks, InstanceAddress, ResourceAddress};
use crate::model::change::{Action, Change};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::ports::terraform::{Applied, Plan};

/// Checks a plan of `up` against what the run has applied before.
pub fn check(facts: Facts<'_>, plan: &Plan) -> Result<()> {
    if facts.done.changed.is_empty() {
        return Ok(());
    }
    let readers = made_up::readers(facts.project);
    let mut harmful = repeats::in_plan(facts, plan);
    harmful.retain(|change| {
        let block = change.address.block();
        change.action == Action::Replace || readers.values().any(|all| all.contains(&block))
    });
    if !harmful.is_empty() {
        let names = some_of(harmful.iter().map(|change| &change.address));
        let apply = &facts.request.command;
        return Err(Problem::failed(format!(
            "the plan would change {names} for the second time in this run"
        ))
        .note(
            "it was not applied: that change is in every plan, and cannot be left out of this one",
        )
        .hint(format!(
            "put it into the same stage as what depends on it, or finish with `{apply} apply`"
        )));
    }
    let changed = BTreeSet::from_iter(facts.done.changed.keys());
    for (source, blocks) in &readers {
        let planned = reading(plan, blocks).map(|change| &change.address);
        let planned = planned.filter(|address| !changed.contains(address));
        let set = changed.iter().copied();
        let set = set.filter(|address| blocks.contains(&address.block()));
        if let Some(split) = SplitValue::between(facts, source, set.collect(), planned.collect()) {
            let title = format!("the plan would use a second value of {source}");
            return Err(split.explain(Problem::failed(title)));
        }
    }
    Ok(())
}

fn reading<'p>(plan: &'p Plan, readers: &'p Blocks) -> impl Iterator<Item = &'p Change> {
    let changes = plan.changes.iter();
    changes.filter(|change| sets_values(change.action) && readers.contains(&change.address.block()))
}

/// A made-up value that some of its readers have been given, and that the others can no longer get.
pub struct SplitValue {
    source: ResourceAddress,
    set: BTreeSet<InstanceAddress>,
    unset: BTreeSet<InstanceAddress>,
}

impl SplitValue {
    /// Finds a value that this failed apply has given to only some of its readers.
    pub fn after_failure(facts: Facts<'_>, plan: &Plan, applied: &Applied) -> Option<Self> {
        for (source, blocks) in made_up::readers(facts.project) {
            let mut set = Vec::new();
            let mut unset = Vec::new();
            for change in reading(plan, &blocks) {
                let is_done = facts.done.changed.contains_key(&change.address);
                // A provider may store an update that has failed, and no retry would then have it.
                let may_be_stored =
                    change.action == Action::Update && applied.begun.contains(&change.address);
                if is_done || may_be_stored {
                    set.push(&change.address);
                }
                if !is_done {
                    unset.push(&change.address);
                }
            }
            if let Some(split) = Self::between(facts, &source, set, unset) {
                return Some(split);
            }
        }
        None
    }

    fn between(
        facts: Facts<'_>,
        source: &ResourceAddress,
        set: Vec<&InstanceAddress>,
        unset: Vec<&InstanceAddress>,
    ) -> Option<Self> {
        let mut split = Self {
            source: source.clone(),
            set: BTreeSet::new(),
            unset: BTreeSet::new(),
        };
        for one in set {
            for &other in &unset {
                if made_up::may_share_value(facts.project, source, one, other) {
                    split.set.insert(one.clone());
                    split.unset.insert(other.clone());
                }
            }
        }
        (!split.set.is_empty()).then_some(split)
    }

    pub fn explain(&self, problem: Problem) -> Problem {
        let source = &self.source;
        let set = some_of(&self.set);
        let unset = some_of(&self.unset);
        problem
            .note(format!(
                "{set} may have this run's value of {source}, and another apply would give {unset} a different one"
            ))
            .hint(format!(
                "to set them all again, raise the version beside the write-only argument of {set} (or pass --replace), and run this command again"
            ))
    }
}

/// The invocations in `planned` that `others` lacks. An action is listed once for each invocation.
pub fn missing_invocations(planned: &[String], others: &[String]) -> Vec<String> {
    let mut missing = planned.to_vec();
    for other in others {
        if let Some(index) = missing.iter().position(|address| address == other) {
            missing.remove(index);
        }
    }
    missing
}
