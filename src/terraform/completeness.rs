//! Tells a whole log from one that was cut short.
//!
//! Terraform ignores a failed write to its output and exits as usual. Only the counts that close a
//! plan or an apply show that no change before them is missing.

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
    pub fn closes_plan(&self, changes: &[Change]) -> bool {
        let count = |is_meant: fn(&&Change) -> bool| changes.iter().filter(is_meant).count();
        // OpenTofu counts a replacement that keeps the old object as forgetting it.
        let forgettable = count(|it| matches!(it.action, Action::Forget | Action::Replace));
        self.operation == "plan"
            && self.is_within(Counts::of(changes.iter().map(|change| change.action)))
            && self.import <= count(|change| change.importing)
            && self.forget <= forgettable
    }

    pub fn closes_apply(&self, applied: &Applied) -> bool {
        self.operation != "plan"
            && self.is_within(Counts::of(applied.done.iter().map(|(_, action)| *action)))
    }

    /// A count that is lower than the list hides no change.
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
        applied
            .done
            .extend(actions.iter().map(|action| (address.clone(), *action)));
    }
    applied
}
