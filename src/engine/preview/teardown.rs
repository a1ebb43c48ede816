//! Finds what a teardown needs consent for besides its deletes, which come from the state.

use crate::engine::approval::{Item, Proposal};
use crate::engine::program::Program;
use crate::model::change::Action;
use crate::ports::terraform::Plan;
use crate::project::Project;

/// Adds the actions that the deletes invoke, and the objects that `destroy = false` only forgets.
/// `plan` is the plan of the whole teardown. If there is none, the code tells what may happen.
pub fn complete(
    proposal: &mut Proposal,
    project: &Project,
    program: &Program,
    plan: Option<&Plan>,
) {
    if let Some(plan) = plan {
        proposal.changes.extend(unforeseen(program, plan));
        return;
    }
    for change in program.changes() {
        let block = change.address.block();
        let resource = project.workspace.resources.get(&block);
        if resource.is_some_and(|resource| resource.may_survive) {
            let forget = Item::new(&change.address, Action::Forget);
            proposal.changes.insert(forget);
        }
        // Consent to a deferred block covers any action.
        if project.workspace.has_destroy_action(&block) {
            proposal.deferred.insert(block.to_string());
        }
    }
}

/// The items of the teardown's plan that the state cannot foretell.
pub fn unforeseen(program: &Program, plan: &Plan) -> Vec<Item> {
    let mut items = Vec::new();
    for address in &plan.invocations {
        items.push(Item::new(address, Action::Invoke));
    }
    for change in &plan.changes {
        // While moves are pending, the plan can cover more than the teardown does.
        let block = change.address.block();
        if change.action == Action::Forget
            && program.steps().any(|step| step.blocks.contains(&block))
        {
            items.push(Item::new(&change.address, Action::Forget));
        }
    }
    items
}
