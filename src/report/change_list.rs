//! Lists and counts the changes of a plan.

use std::collections::BTreeMap;

use super::text::verb;
use crate::model::address::{InstanceAddress, ModuleInstance};
use crate::model::change::{Action, Change, Counts};

/// A list with more changes than this is grouped by module.
const MOST_UNGROUPED: usize = 20;

/// Returns a line for each change. Deletes come first and forgets next, since they cannot be
/// undone. In a long list that order holds within each module.
pub fn lines<'c>(changes: impl IntoIterator<Item = &'c Change>) -> Vec<String> {
    let mut changes = Vec::from_iter(changes);
    changes.retain(|change| change.action != Action::Read);
    changes.sort_by_key(|change| {
        (
            !change.action.deletes(),
            change.action != Action::Forget,
            &change.address,
        )
    });
    let is_all_in_root = changes
        .iter()
        .all(|change| change.address.module.0.is_empty());
    if changes.len() <= MOST_UNGROUPED || is_all_in_root {
        return Vec::from_iter(changes.iter().map(|change| line(change, &change.address)));
    }

    let mut modules = BTreeMap::<&ModuleInstance, Vec<&Change>>::new();
    for change in changes {
        let own = modules.entry(&change.address.module).or_default();
        own.push(change);
    }
    let mut lines = Vec::new();
    for (module, changes) in modules {
        let name = if module.0.is_empty() {
            "root module".to_owned()
        } else {
            module.to_string()
        };
        lines.push(format!("{name}: {}", tally(&changes).join(", ")));
        for change in changes {
            let within = InstanceAddress {
                module: ModuleInstance::default(),
                ..change.address.clone()
            };
            lines.push(format!("  {}", line(change, &within)));
        }
    }
    lines
}

fn line(change: &Change, address: &InstanceAddress) -> String {
    format!("{} {address}{}", verb(change.action).base, origin(change))
}

/// Says where a moved resource comes from. For any other change it is empty.
pub fn origin(change: &Change) -> String {
    match &change.moved_from {
        Some(old) if change.action == Action::Move => format!(" (from {old})"),
        Some(old) => format!(" (moved from {old})"),
        None => String::new(),
    }
}

/// Counts each action that occurs, as in `120 to update` and `1 to replace`.
pub fn tally(changes: &[&Change]) -> Vec<String> {
    use Action::*;
    let all = [Create, Update, Replace, Delete, Import, Move, Forget];
    count_each(changes, &all)
}

fn count_each(changes: &[&Change], actions: &[Action]) -> Vec<String> {
    let mut counts = Vec::new();
    for &action in actions {
        // A move or an import can come together with another action.
        let has_action = |change: &Change| {
            change.action == action
                || (action == Action::Import && change.importing)
                || (action == Action::Move && change.moved_from.is_some())
        };
        let count = changes.iter().filter(|change| has_action(change)).count();
        if count > 0 {
            counts.push(format!("{count} to {}", verb(action).base));
        }
    }
    counts
}

/// The totals as Terraform gives them, where a replacement is one create and one delete.
pub fn totals(changes: &[&Change]) -> String {
    let Counts {
        create,
        update,
        delete,
    } = Counts::of(changes.iter().map(|change| change.action));
    let mut text = format!("{create} to create, {update} to update, {delete} to delete");
    for count in count_each(changes, &[Action::Import, Action::Move, Action::Forget]) {
        text += &format!(", {count}");
    }
    text
}

/// The line above a step's changes.
pub fn heading(changes: &[Change]) -> String {
    let changes = Vec::from_iter(changes);
    if tally(&changes).is_empty() {
        return "plan: no resource changes".to_owned();
    }
    format!("plan: {}", totals(&changes))
}

/// Returns a line for each create that is expected of a deferred block, and for each other block.
pub fn deferred(blocks: &[String], expected: &[InstanceAddress]) -> Vec<String> {
    let mut creates = BTreeMap::<String, Vec<String>>::new();
    for address in expected {
        let own = creates.entry(address.block().to_string()).or_default();
        own.push(format!("{address} (expected: create)"));
    }
    let mut lines = Vec::new();
    for block in blocks {
        lines.extend(creates.remove(block).unwrap_or_else(|| vec![block.clone()]));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(address: &str, action: Action) -> Change {
        Change::new(address.parse().unwrap(), action)
    }

    #[test]
    fn a_move_says_where_it_comes_from() {
        let moved = |address, action| Change {
            moved_from: Some("module.old.a.b".parse().unwrap()),
            ..change(address, action)
        };
        let changes = [moved("a.b", Action::Move), moved("a.c", Action::Update)];
        let expected = [
            "move a.b (from module.old.a.b)",
            "update a.c (moved from module.old.a.b)",
        ];
        assert_eq!(lines(&changes), expected);
        let totals = "plan: 0 to create, 1 to update, 0 to delete, 2 to move";
        assert_eq!(heading(&changes), totals);
    }

    #[test]
    fn only_a_long_list_is_grouped_by_module() {
        let mut changes = vec![
            change("module.eks[0].z.last", Action::Replace),
            change("a.top", Action::Create),
        ];
        let short = ["replace module.eks[0].z.last", "create a.top"];
        assert_eq!(lines(&changes), short);
        for index in 0..MOST_UNGROUPED {
            let address = format!("module.eks[0].a.b[{index}]");
            changes.push(change(&address, Action::Update));
        }
        let long = [
            "root module: 1 to create",
            "  create a.top",
            "module.eks[0]: 20 to update, 1 to replace",
            "  replace z.last",
            "  update a.b[0]",
        ];
        assert_eq!(lines(&changes)[..5], long);
    }
}
