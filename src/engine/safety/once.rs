//! Refuses a plan or a retry whose result one apply could not have: a second change, two
//! made-up values where the code has one, or an action that never ran.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::engine::approval::values::sets_same_values;
use crate::engine::facts::made_up::Source;

use crate::engine::facts::{Facts, made_up, repeats};
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::change::{Action, Change};
use crate::model::edits::{Edited, Edits};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::ports::terraform::{Applied, Plan};

/// Checks a plan of `up` against what the run has applied before.
pub fn check(facts: Facts<'_>, plan: &Plan) -> Result<()> {
    if facts.done.changed.is_empty() {
        return Ok(());
    }
    let readers = made_up::readers(facts);
    let mut harmful = repeats::in_plan(facts, plan);
    harmful.retain(|change| {
        let block = change.address.block();
        change.action == Action::Replace || readers.values().any(|all| all.contains(&block))
    });
    refuse_repeats(facts, &harmful)?;
    let changed = &facts.done.changed;
    for (source, blocks) in &readers {
        let planned = reading(facts, plan, source, blocks)
            .into_iter()
            .map(|change| &change.address);
        let planned = planned.filter(|address| !changed.contains_key(*address));
        let mut set = Vec::new();
        for (address, applied) in changed {
            if blocks.contains(&address.block())
                && reading(facts, applied, source, blocks)
                    .iter()
                    .any(|change| change.address == *address)
            {
                set.push(address);
            }
        }
        if let Some(split) = SplitValue::between(source, set, planned.collect()) {
            let title = format!("the plan would use a second value of {source}");
            return Err(split.explain(Problem::failed(title)));
        }
    }
    Ok(())
}

/// Refuses the repeated updates that may set other values than this run has set. `earlier` has the
/// edits of the plans that it has applied, by their files.
pub fn check_updates(
    facts: Facts<'_>,
    plan: &Plan,
    edits: &Edits,
    earlier: &BTreeMap<PathBuf, Edits>,
) -> Result<()> {
    let workspace = &facts.project.workspace;
    let mut repeated = repeats::in_plan(facts, plan);
    let blocks = repeated.iter().map(|change| change.address.block());
    let recurring = repeats::likely_among(facts.project, blocks.collect());
    let changing = Blocks::from_iter(plan.changes.iter().map(|change| change.address.block()));
    repeated.retain(|change| {
        let block = change.address.block();
        let edited = Edited::Resource(change.address.clone());
        let applied = earlier.get(&facts.done.changed[&change.address].file);
        let (Some(first), Some(second)) = (
            applied.and_then(|edits| edits.get(&edited)),
            edits.get(&edited),
        ) else {
            return true;
        };
        let has_steady_inputs =
            !recurring.contains(&block) && workspace.read_by(&block).is_disjoint(&changing);
        let written = workspace.written_attributes(&block);
        !sets_same_values(first, second, &written, has_steady_inputs)
    });
    refuse_repeats(facts, &repeated)
}

fn refuse_repeats(facts: Facts<'_>, repeated: &[&Change]) -> Result<()> {
    if repeated.is_empty() {
        return Ok(());
    }
    let names = some_of(repeated.iter().map(|change| &change.address));
    let terraform = &facts.request.command;
    Err(Problem::failed(format!("the plan would change {names} for the second time in this run"))
.note("it was not applied: that change is in every plan, and cannot be left out of this one")
.hint("if this was a retry, run this command again")
.hint(format!("otherwise put it into the same stage as what depends on it, or finish with `{terraform} apply`")))
}

/// The plan's changes that use the value of `source`.
fn reading<'p>(
    facts: Facts<'_>,
    plan: &'p Plan,
    source: &Source,
    readers: &Blocks,
) -> Vec<&'p Change> {
    let mut changes = Vec::from_iter(&plan.changes);
    changes.retain(|change| {
        readers.contains(&change.address.block()) && made_up::is_used_by(facts.done, source, change)
    });
    changes
}

/// A made-up value that some of its readers have been given, and that the others can no longer get.
pub struct SplitValue {
    source: Source,
    set: BTreeSet<InstanceAddress>,
    unset: BTreeSet<InstanceAddress>,
}

impl SplitValue {
    /// Finds a value that this failed apply has given to only some of its readers.
    pub fn after_failure(facts: Facts<'_>, plan: &Plan, applied: &Applied) -> Option<Self> {
        for (source, blocks) in made_up::readers(facts) {
            let mut set = Vec::new();
            let mut unset = Vec::new();
            for change in reading(facts, plan, &source, &blocks) {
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
            if let Some(split) = Self::between(&source, set, unset) {
                return Some(split);
            }
        }
        None
    }

    fn between(
        source: &Source,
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
                if made_up::may_share_value(source, one, other) {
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
        let way_on = if source.is_ephemeral {
            format!(
                "raise the version beside the write-only argument of {set} (or pass --replace), and run this command again"
            )
        } else {
            format!("run this command again, with --replace if {set} ignores a new value")
        };
        let problem = problem
            .note(format!(
                "{set} may have this run's value of {source}, and another apply would give {unset} a different one"
            ))
.hint(format!("to set them all again, {way_on}"));
        source.offer_exception(problem)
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
