//! Finds the readers to which a plan would give another answer of an `external` or `http` data
//! source than this run has given to others.

use std::collections::BTreeSet;

use crate::engine::facts::Facts;
use crate::engine::facts::answers::{Comparison, Given};
use crate::engine::facts::made_up::{self, Source};
use crate::engine::facts::step::sets_values;
use crate::model::address::InstanceAddress;
use crate::model::problem::Problem;
use crate::model::some_of;
use crate::ports::terraform::{Plan, Scope};

pub struct SecondAnswer {
    /// The readers that have the first answer.
    set: BTreeSet<InstanceAddress>,
    /// Those that would get the second.
    unset: BTreeSet<String>,
    source: Source,
}

/// `comparison` says how the plan's answers differ from those in `given`.
pub fn find(
    facts: Facts<'_>,
    plan: &Plan,
    given: &Given,
    comparison: &Comparison,
) -> Vec<SecondAnswer> {
    let changes = plan.changes.iter();
    let changes = changes.filter(|change| sets_values(change.action));
    let planned = BTreeSet::from_iter(changes.map(|change| &change.address));
    let mut found = Vec::new();
    for block in comparison.differing.keys() {
        let (source, readers) = comparison.readers(facts.project, block);
        let is_reader = |address: &InstanceAddress| readers.contains(&address.block());
        let mut set = BTreeSet::new();
        let mut unset = BTreeSet::new();
        for first in &given.changed {
            let keeps_answer = facts.done.changed.contains_key(first) && !planned.contains(first);
            if !keeps_answer || !is_reader(first) {
                continue;
            }
            for second in &planned {
                if is_reader(second) && made_up::may_share_value(&source, first, second) {
                    set.insert(first.clone());
                    unset.insert(second.to_string());
                }
            }
            if source.is_in_output && plan.request.scope == Scope::Whole {
                set.insert(first.clone());
                unset.insert("an output".to_owned());
            }
        }
        if !set.is_empty() {
            found.push(SecondAnswer { set, unset, source });
        }
    }
    found
}

impl SecondAnswer {
    pub fn refusal(&self) -> Problem {
        let source = &self.source;
        let set = some_of(&self.set);
        let unset = some_of(&self.unset);
        let problem = Problem::failed(format!("the plan would use a second value of {source}"))
            .note(format!(
                "it was not applied: {set} has one answer, and {unset} may get another"
            ))
            .hint(format!(
                "to give them all one answer, run this command again, with --replace if {set} ignores a new value"
            ))
            .hint(format!("if it stops again, or to prevent this stop, {}", made_up::KEEP_IT));
        source.offer_exception(problem)
    }
}
