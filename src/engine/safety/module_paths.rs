//! Finds what a plan would destroy only because a module's `path.module` has changed.
//!
//! Under `--env`, release 0.2.0 gave a downloaded module an absolute path in the environment's data
//! directory, such as `/builds/app/.terraform/stagectl/env/prod/modules/NAME`. A state that it wrote
//! may hold that path, from any checkout. The path is now `.terraform/modules/NAME`.
//!
//! A path that has been hashed or encoded cannot be seen. It shows only in a second plan, with the
//! path that 0.2.0 gave in this checkout.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::engine::facts::Facts;
use crate::model::address::{InstanceAddress, ResourceAddress};
use crate::model::change::{Action, Change};
use crate::model::edits::{
    ENVIRONMENTS_FOLDER, Edit, Edited, ModulePathEdits, ModulePathUse, TextEdit,
};
use crate::model::problem::Problem;
use crate::model::{quoted, some_of};

/// The arguments that exist only in the state, so that a hash in them can be rewritten.
const TRIGGERS: [&str; 4] = ["triggers", "triggers_replace", "keepers", "input"];

#[derive(Default)]
pub struct OldPaths {
    /// The resources that would be replaced.
    pub replaced: BTreeSet<InstanceAddress>,
    /// The edits that keep them, by the address in the state.
    pub edits: BTreeMap<InstanceAddress, Vec<TextEdit>>,
    /// The old and the new address of each instance whose key has the path in it.
    pub renamed: Vec<(InstanceAddress, InstanceAddress)>,
    /// The resources that the path replaces, or may replace, and that no edit keeps.
    pub undecided: BTreeSet<InstanceAddress>,
    /// The instances whose key is made from the path, but does not show it.
    pub rekeyed: BTreeSet<InstanceAddress>,
}

/// What a plan with the old paths says.
pub struct SecondPlan<'a> {
    pub suspects: &'a [&'a Change],
    /// None if there is no such plan.
    pub changes: Option<&'a [Change]>,
}

impl SecondPlan<'_> {
    /// Whether the new path is the only reason why this change destroys its object.
    pub fn keeps(&self, change: &Change) -> bool {
        let destroys = |other: &Change| other.address == change.address && other.action.deletes();
        self.suspects.contains(&change)
            && self
                .changes
                .is_some_and(|changes| !changes.iter().any(destroys))
    }

    /// Whether the new path is the only reason for all of this change.
    fn lacks(&self, change: &Change) -> bool {
        let edits =
            |other: &Change| other.address == change.address && other.action != Action::Move;
        self.changes
            .is_some_and(|changes| !changes.iter().any(edits))
    }
}

/// How a plan changes one value. A part that is not known yet counts as unchanged.
#[derive(Default)]
struct Differences {
    paths: Vec<TextEdit>,
    has_other: bool,
    /// Any changed text in a trigger counts as a path, since the second plan has no such change.
    trusts_triggers: bool,
}

/// The changes that destroy an object in or behind a module that passes its path on, for no reason
/// that is known without the plan's values.
pub fn suspects<'c>(
    facts: Facts<'_>,
    changes: &[&'c Change],
    used: &ModulePathUse,
) -> Vec<&'c Change> {
    let mut suspects = Vec::new();
    if used.passed_on_by.is_empty() {
        return suspects;
    }
    // A module can hand its path to those that it calls, and as an output to its caller.
    let is_near = |block: &ResourceAddress| {
        used.passed_on_by
            .iter()
            .any(|module| module.0.first() == block.module.0.first())
    };
    let creates = changes
        .iter()
        .filter(|change| change.action == Action::Create);
    let with_new_key = BTreeSet::from_iter(creates.map(|change| change.address.block()));
    for &change in changes {
        let block = change.address.block();
        let is_destroyed = match change.action {
            Action::Replace => !is_wanted(facts, change),
            Action::Delete => with_new_key.contains(&block),
            _ => false,
        };
        if is_destroyed
            && facts
                .project
                .workspace
                .with_ancestors([&block])
                .iter()
                .any(is_near)
        {
            suspects.push(change);
        }
    }
    suspects
}

fn is_wanted(facts: Facts<'_>, replacement: &Change) -> bool {
    let stored = facts.state.stored_for(replacement);
    facts.request.replace.contains(&replacement.address)
        || stored.is_some_and(|instance| instance.tainted)
}

/// `changes` are those of the plan that the run would make.
pub fn find(
    facts: Facts<'_>,
    changes: &[&Change],
    planned: &ModulePathEdits,
    second: &SecondPlan<'_>,
) -> OldPaths {
    let edit_of = |change: &Change| planned.edits.get(&Edited::Resource(change.address.clone()));
    let with_action = |action| changes.iter().filter(move |change| change.action == action);
    let mut found = OldPaths::default();
    let mut unexplained = BTreeSet::new();
    for change in with_action(Action::Replace) {
        let Some(edit) = edit_of(change) else {
            continue;
        };
        if is_wanted(facts, change) {
            continue;
        }
        let is_by_path = second.keeps(change);
        let cause = cause_of_replacement(edit, planned, is_by_path);
        if cause.has_other {
            if is_by_path {
                found.undecided.insert(change.address.clone());
            } else if second.suspects.contains(change) {
                unexplained.insert(change.address.clone());
            }
            continue;
        }
        if is_by_path {
            found.replaced.insert(change.address.clone());
        }
        let mut holders = vec![*change];
        if cause.paths.is_empty() {
            // An ancestor's update can cause the replacement, through an attribute that is not known
            // yet or through `replace_triggered_by`.
            let block = change.address.block();
            let ancestors = facts.project.workspace.with_ancestors([&block]);
            holders = Vec::from_iter(with_action(Action::Update).copied());
            holders.retain(|update| ancestors.contains(&update.address.block()));
        }
        for holder in holders {
            let Some(edit) = edit_of(holder) else {
                continue;
            };
            let mut paths = differences_at(edit, &[], planned, second.lacks(holder)).paths;
            for forcing in &cause.paths {
                if !paths.iter().any(|path| path.place == forcing.place) {
                    paths.push(forcing.clone());
                }
            }
            if !paths.is_empty() {
                let stored = holder.moved_from.as_ref().unwrap_or(&holder.address);
                found.edits.insert(stored.clone(), paths);
                found.replaced.insert(change.address.clone());
            }
        }
    }
    if found.edits.is_empty() {
        found.undecided.append(&mut found.replaced);
    } else {
        // The state is of 0.2.0, and may have the hash of another checkout's path, which no plan here
        // can show.
        found.undecided.append(&mut unexplained);
    }

    for deleted in with_action(Action::Delete) {
        let old = deleted.address.to_string();
        if old.contains(ENVIRONMENTS_FOLDER)
            && let Some(created) = with_action(Action::Create)
                .find(|created| differs_by_path(&old, &created.address.to_string(), planned))
        {
            let addresses = (deleted.address.clone(), created.address.clone());
            found.renamed.push(addresses);
        } else if second.keeps(deleted) {
            found.rekeyed.insert(deleted.address.clone());
        }
    }
    found
}

impl OldPaths {
    /// Returns None if nothing would be destroyed. `command` starts Terraform on this state.
    pub fn refusal(&self, command: &str) -> Option<Problem> {
        let renamed = self.renamed.iter().map(|(old, _)| old);
        let replaced = self.replaced.iter().chain(&self.undecided);
        let destroyed = Vec::from_iter(replaced.chain(renamed).chain(&self.rekeyed));
        if destroyed.is_empty() {
            return None;
        }
        let mut problem = Problem::refused(format!(
            "a change of `path.module` would replace {}",
            some_of(destroyed)
        ))
        .note(
            "under --env, release 0.2.0 gave downloaded modules an absolute path, which the state \
             still holds; they now have the same path as under plain Terraform",
        );
        if !self.replaced.is_empty() {
            problem = problem
                .hint(
                    "to keep the resources, run `stagectl up` once with --update-module-paths, \
                     which writes the new path into the state",
                )
                .hint("to replace one all the same, name it with --replace");
        }
        if !self.undecided.is_empty() {
            problem = problem.hint(format!(
                "the path may be hashed or encoded in {}, which --update-module-paths cannot mend; \
                 first name each with --replace, or keep it with `ignore_changes`",
                some_of(&self.undecided)
            ));
        }
        for old in &self.rekeyed {
            problem = problem.hint(format!(
                "to keep an instance whose key is made from the path, take its new address from \
                 `stagectl plan`: {command} state mv {} NEW",
                quoted(old)
            ));
        }
        for (old, new) in &self.renamed {
            let (old, new) = (quoted(old), quoted(new));
            problem = problem.hint(format!(
                "to keep an instance whose key has the path: {command} state mv {old} {new}"
            ));
        }
        Some(problem)
    }
}

fn cause_of_replacement(
    edit: &Edit,
    planned: &ModulePathEdits,
    trusts_triggers: bool,
) -> Differences {
    let mut cause = Differences::default();
    for place in &edit.replace_paths {
        let found = differences_at(edit, place, planned, trusts_triggers);
        cause.paths.extend(found.paths);
        cause.has_other |= found.has_other;
    }
    cause
}

fn differences_at(
    edit: &Edit,
    place: &[Value],
    planned: &ModulePathEdits,
    trusts_triggers: bool,
) -> Differences {
    let mut values = [&edit.before, &edit.after, &edit.after_unknown];
    let mut reached = Vec::new();
    for step in place {
        // A set's element is named by its value, and then the whole set is compared.
        let is_member = step.is_string() && values[0].is_object();
        let is_item = step.is_u64() && values[0].is_array();
        if !(is_member || is_item) || *values[2] == true {
            break;
        }
        values = values.map(|value| part(value, step));
        reached.push(step.clone());
    }
    let mut found = Differences {
        trusts_triggers,
        ..Differences::default()
    };
    compare(values, &mut reached, planned, &mut found);
    found
}

fn part<'v>(value: &'v Value, step: &Value) -> &'v Value {
    match (step.as_str(), step.as_u64()) {
        (Some(name), _) => &value[name],
        (_, Some(index)) => &value[index as usize],
        _ => &Value::Null,
    }
}

fn compare(
    values: [&Value; 3],
    place: &mut Vec<Value>,
    planned: &ModulePathEdits,
    found: &mut Differences,
) {
    let [before, after, unknown] = values;
    if *unknown == true {
        return;
    }
    let is_trigger = place
        .first()
        .is_some_and(|name| TRIGGERS.iter().any(|trigger| name == trigger));
    let is_trusted = found.trusts_triggers && is_trigger;
    let steps: Vec<Value> = match (before, after) {
        (Value::Object(old), Value::Object(new)) => {
            let names = BTreeSet::from_iter(old.keys().chain(new.keys()));
            names.into_iter().map(|name| name.as_str().into()).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (0..old.len()).map(Value::from).collect()
        }
        _ if before == after => return,
        (Value::String(old), Value::String(new))
            if is_trusted || differs_by_path(old, new, planned) =>
        {
            found.paths.push(TextEdit {
                place: place.clone(),
                old: old.clone(),
                new: new.clone(),
            });
            return;
        }
        _ => {
            found.has_other = true;
            return;
        }
    };
    for step in steps {
        let parts = values.map(|value| part(value, &step));
        place.push(step);
        compare(parts, place, planned, found);
        place.pop();
    }
}

/// Whether `old` is `new`, but for an environment's folder of modules in place of the shared one.
fn differs_by_path(old: &str, new: &str, planned: &ModulePathEdits) -> bool {
    // This makes `abspath(path.module)` look like `path.module`.
    let old = old.replace(&planned.absolute_folder, &planned.folder);
    let new = new.replace(&planned.absolute_folder, &planned.folder);
    let mut rest = old.as_str();
    for (index, piece) in new.split(&planned.folder).enumerate() {
        let after_folder = match index {
            0 => Some(rest),
            _ => rest
                .strip_prefix(&planned.folder)
                .or_else(|| strip_old_folder(rest)),
        };
        match after_folder.and_then(|text| text.strip_prefix(piece)) {
            Some(left) => rest = left,
            None => return false,
        }
    }
    rest.is_empty() && old != new
}

fn strip_old_folder(text: &str) -> Option<&str> {
    let (checkout, rest) = text.split_once(ENVIRONMENTS_FOLDER)?;
    let (_environment, rest) = rest.split_once('/')?;
    if !checkout.starts_with('/') || checkout.contains('\n') {
        return None;
    }
    rest.strip_prefix("modules/")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const OLD: &str = "/builds/my app/.terraform/stagectl/env/prod/modules/m";
    const NEW: &str = ".terraform/modules/m";

    fn planned() -> ModulePathEdits {
        ModulePathEdits {
            folder: ".terraform/modules/".to_owned(),
            absolute_folder: "/here/.terraform/modules/".to_owned(),
            edits: Default::default(),
        }
    }

    #[test]
    fn a_text_counts_only_if_nothing_but_the_folder_of_modules_differs() {
        for (old, new, expected) in [
            ("OLD", "NEW", true),
            (
                "sh OLD/a.sh OLD/modules/b",
                "sh NEW/a.sh NEW/modules/b",
                true,
            ),
            ("OLD", "/here/NEW", true),
            ("NEW OLD", "NEW NEW", true),
            ("NEW", "NEW", false),
            ("OLD/a.sh", "NEW/b.sh", false),
            ("sh -x OLD", "sh NEW", false),
            ("OLD/a", "NEW", false),
            ("/opt/modules/m", "NEW", false),
        ] {
            let [old, new] = [old, new].map(|text| text.replace("OLD", OLD).replace("NEW", NEW));
            assert_eq!(differs_by_path(&old, &new, &planned()), expected, "{old}");
        }
    }

    #[test]
    fn only_what_forces_the_replacement_is_its_cause() {
        for (version, expected) in [(1, (1, false)), (2, (1, true))] {
            let edit = Edit {
                before: json!({"id": "a", "note": "old", "triggers": {"path": OLD, "version": 1}}),
                after: json!({"note": "new", "triggers": {"path": NEW, "version": version}}),
                after_unknown: json!({"id": true}),
                replace_paths: vec![vec![json!("triggers")], vec![json!("id")]],
                ..Edit::default()
            };
            let cause = cause_of_replacement(&edit, &planned(), false);
            assert_eq!((cause.paths.len(), cause.has_other), expected);
        }
    }

    #[test]
    fn a_hash_is_rewritten_only_in_a_trigger_and_on_the_word_of_the_second_plan() {
        for (argument, is_by_path, expected) in [
            ("triggers", true, (1, false)),
            ("triggers", false, (0, true)),
            ("name", true, (0, true)),
        ] {
            let edit = Edit {
                before: json!({argument: "0a1b"}),
                after: json!({argument: "2c3d"}),
                replace_paths: vec![vec![json!(argument)]],
                ..Edit::default()
            };
            let cause = cause_of_replacement(&edit, &planned(), is_by_path);
            assert_eq!((cause.paths.len(), cause.has_other), expected, "{argument}");
        }
    }
}
