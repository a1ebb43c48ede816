//! Tells a complete log from one that was cut short.
//!
//! Terraform ignores a failed write to its output, and exits as usual. Only the counts at the end
//! of a plan or an apply can show that no change is missing from the log.

use serde::Deserialize;

use crate::model::change::{Action, Change, Counts};
use crate::ports::terraform::Applied;

/// The `changes` of a `change_summary` message.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Summary {
    operation: String,
    add: u64,
    change: u64,
    remove: u64,
    import: usize,
    /// Only OpenTofu counts these.
    forget: usize,
}

impl Summary {
    pub fn confirms_plan(&self, changes: &[Change]) -> bool {
        let count = |is_counted: fn(&&Change) -> bool| changes.iter().filter(is_counted).count();
        // OpenTofu counts a replacement that keeps the old object as forgetting it.
        let forgettable = count(|change| matches!(change.action, Action::Forget | Action::Replace));
        let listed = Counts::of(changes.iter().map(|change| change.action));
        let lists_all_imports = self.import <= count(|change| change.importing);
        let lists_all_forgets = self.forget <= forgettable;
        self.operation == "plan" && self.is_within(listed) && lists_all_imports && lists_all_forgets
    }

    pub fn confirms_apply(&self, applied: &Applied) -> bool {
        self.operation != "plan"
            && self.is_within(Counts::of(applied.done.iter().map(|(_, action)| *action)))
    }

    /// Whether the log lists at least as many changes as the summary counts. If it lists more, no
    /// change is hidden.
    fn is_within(&self, listed: Counts) -> bool {
        self.add <= listed.create && self.change <= listed.update && self.remove <= listed.delete
    }
}

/// What an apply of these changes has done, if it succeeded.
pub fn all_applied(changes: &[Change]) -> Applied {
    let mut applied = Applied::default();
    for Change {
        address, action, ..
    } in changes
    {
        let actions: &[Action] = match action {
            Action::Replace => &[Action::Delete, Action::Create],
            Action::Create | Action::Update | Action::Delete => std::slice::from_ref(action),
            Action::Invoke | Action::Read | Action::Forget | Action::Move | Action::Import => {
                continue;
            }
        };
        applied.begun.insert(address.clone());
        for action in actions {
            applied.done.push((address.clone(), *action));
        }
    }
    applied
}
