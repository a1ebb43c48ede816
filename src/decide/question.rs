//! The one question at a terminal: its words, and what its answer does not cover.

use std::collections::BTreeSet;

use serde_json::Value;

use super::program::Program;
use super::request::Request;
use super::{Blocks, Facts};
use crate::model::address::ProviderAddress;
use crate::model::change::{Action, Counts};
use crate::ports::terraform::Edit;

pub fn text(request: &Request, program: &Program) -> String {
    let mut lines = Vec::new();
    lines.extend((request.environment.iter()).map(|name| format!("Environment: {name}")));
    lines.extend((!request.state.is_empty()).then(|| format!("State: {}", request.state)));
    let counts = Counts::of(program.changes().map(|change| change.action));
    let mut totals = format!(
        "In all: {} to create, {} to update, {} to delete",
        counts.create, counts.update, counts.delete
    );
    let others = program.actions.iter().map(|(_, action)| action);
    let others = others.filter(|it| !matches!(it, super::program::Action::Step(_)));
    if let count @ 1.. = others.flat_map(|action| action.items()).count() {
        totals += &format!(", {count} outside Terraform's plans");
    }
    if program.steps().any(|step| !step.deferred.is_empty()) {
        totals += ", more deferred";
    }
    let verb = if request.destroys { "Destroy" } else { "Apply" };
    lines.extend([totals, format!("{verb} all this?")]);
    lines.join("\n")
}

/// The deferred blocks in clusters that this program does not make. Something runs there already,
/// so nothing is done there unseen.
pub fn deferred_in_old_clusters(facts: Facts<'_>, program: &Program) -> Blocks {
    let Facts { project, state, .. } = facts;
    let mut deferred = Blocks::from_iter(program.steps().flat_map(|it| &it.deferred).cloned());
    let made = program.changes().filter(|change| change.action.creates());
    let made = BTreeSet::from_iter(made.map(|change| &change.address));
    let mut coming = deferred.clone();
    coming.extend(made.iter().map(|address| address.block()));
    let is_new = |provider: &ProviderAddress| {
        let owners = project.owners(provider);
        !owners.is_disjoint(&coming)
            && (state.in_blocks(&owners)).all(|old| made.contains(&old.address))
    };
    let old = BTreeSet::from_iter(project.cluster_providers().filter(|it| !is_new(it)));
    deferred.retain(|block| (project.cluster_provider(block)).is_some_and(|it| old.contains(it)));
    deferred
}

pub fn sets_values(action: Action) -> bool {
    matches!(action, Action::Create | Action::Update | Action::Replace)
}

/// The arguments that a plan sets otherwise than the one that was shown.
pub fn changed_arguments(shown: &Edit, now: &Edit) -> Vec<String> {
    let (shown, now) = (Part::of(shown), Part::of(now));
    let names = shown.names(now).into_iter();
    let changed = names.filter(|name| differs(shown.at(name), now.at(name)));
    changed.cloned().collect()
}

/// The same place in each side of an `Edit`.
#[derive(Clone, Copy)]
struct Part<'a> {
    before: &'a Value,
    after: &'a Value,
    unknown: &'a Value,
}

impl<'a> Part<'a> {
    fn of(edit: &'a Edit) -> Self {
        Self {
            before: &edit.before,
            after: &edit.after,
            unknown: &edit.after_unknown,
        }
    }

    fn at(self, index: impl serde_json::value::Index) -> Self {
        Self {
            before: &self.before[&index],
            after: &self.after[&index],
            unknown: &self.unknown[&index],
        }
    }

    fn names(self, other: Self) -> BTreeSet<&'a String> {
        let sides = [self.before, self.after, other.before, other.after];
        let objects = sides.into_iter().filter_map(Value::as_object);
        objects.flat_map(|object| object.keys()).collect()
    }

    fn is_untouched(self) -> bool {
        are_alike(self.before, self.after)
    }
}

fn differs(shown: Part<'_>, now: Part<'_>) -> bool {
    // What neither plan touches may change by itself, as a revision does.
    if shown.unknown == true || shown.is_untouched() && now.is_untouched() {
        return false;
    }
    match (shown.after, now.after) {
        (Value::Object(_), Value::Object(_)) => {
            (shown.names(now).iter()).any(|name| differs(shown.at(name), now.at(name)))
        }
        // The members of a set find their order, and can merge, once they are known.
        (Value::Array(old), Value::Array(new)) if has_unknown(shown.unknown) => {
            let fits = |one: usize, other: usize| !differs(shown.at(one), now.at(other));
            !(0..old.len()).all(|one| (0..new.len()).any(|other| fits(one, other)))
                || !(0..new.len()).all(|other| (0..old.len()).any(|one| fits(one, other)))
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let length = |part: Part<'_>| part.before.as_array().map_or(0, Vec::len);
            length(now) > length(shown).max(new.len())
                || (0..old.len()).any(|at| differs(shown.at(at), now.at(at)))
        }
        (old, new) => !are_alike(old, new) || shown.is_untouched(),
    }
}

/// Providers waver between null and empty.
fn are_alike(one: &Value, other: &Value) -> bool {
    let is_empty = |value: &Value| match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        other => other.is_null(),
    };
    one == other || is_empty(one) && is_empty(other)
}

fn has_unknown(marks: &Value) -> bool {
    match marks {
        Value::Array(items) => items.iter().any(has_unknown),
        Value::Object(members) => members.values().any(has_unknown),
        other => other == true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each side is the argument's value before, its value after, and what is unknown of that.
    fn is_changed(shown: &Value, now: &Value) -> bool {
        let edit = |sides: &Value| Edit {
            before: json!({"a": sides[0]}),
            after: json!({"a": sides[1]}),
            after_unknown: json!({"a": sides[2]}),
        };
        changed_arguments(&edit(shown), &edit(now)) == ["a"]
    }

    #[test]
    fn a_value_that_was_not_agreed_to_is_found() {
        for (shown, now) in [
            (json!([1, 2]), json!([1, 3])),
            (json!([1, 2]), json!([1, 1])),
            (json!([1, 2]), json!([1, null, true])),
            (json!([null, [1, 2]]), json!([null, [2, 1]])),
            (json!([null, {"k": 1}]), json!([null, {"k": 1, "l": 2}])),
            (
                json!([null, [1, null], [false, true]]),
                json!([null, [2, 3]]),
            ),
            // The plan would now undo what someone has done since.
            (json!([1, 1]), json!([2, 1])),
            (json!([[1], [1]]), json!([[1, 2], [1]])),
            (
                json!([{"k": 1}, {"k": 2}]),
                json!([{"k": 1, "l": 1}, {"k": 2}]),
            ),
        ] {
            assert!(is_changed(&shown, &now), "{shown} {now}");
        }
    }

    #[test]
    fn what_was_unknown_or_is_not_touched_is_no_change() {
        for (shown, now) in [
            (json!([1, 2]), json!([1, 2])),
            (json!([1, 2]), json!([2, 2])),
            (json!([1, null, true]), json!([1, 5])),
            (json!([null, {}, {"k": true}]), json!([null, {"k": 1}])),
            (
                json!([null, [2, null], [false, true]]),
                json!([null, [1, 2]]),
            ),
            (json!([null, null]), json!([null, []])),
            (
                json!([[{"rev": 1, "k": 1}], [{"rev": 1, "k": 2}]]),
                json!([[{"rev": 7, "k": 1}], [{"rev": 7, "k": 2}]]),
            ),
        ] {
            assert!(!is_changed(&shown, &now), "{shown} {now}");
        }
    }
}
