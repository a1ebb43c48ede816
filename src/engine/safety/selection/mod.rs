//! Refuses a run that would change more than `--only` or `--target` has selected.

pub mod advice;
pub mod down;

use self::advice::SelectionGap;
use crate::engine::facts::Facts;
use crate::model::address::{InstanceAddress, ResourceAddress, Target};
use crate::model::change::{self, Change};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::spelling::did_you_mean;
use crate::project::order::Positions;

pub fn has_block(facts: Facts<'_>, homes: &Positions, block: &ResourceAddress) -> bool {
    facts
        .request
        .selection
        .has_block(facts.project.stage_of(homes, block), block)
}

pub fn has(facts: Facts<'_>, homes: &Positions, address: &InstanceAddress) -> bool {
    has_block(facts, homes, &address.block()) && facts.request.selection.has_instance(address)
}

/// Whether a change must be within the selection. A move need not be, because Terraform makes no
/// targeted plan until all pending moves are recorded.
pub fn is_work(change: &Change) -> bool {
    change.address.is_managed() && change.action != change::Action::Move
}

/// Refuses a plan that changes what was not selected.
pub fn check(facts: Facts<'_>, changes: &[Change]) -> Result<()> {
    if !facts.request.selection.is_made() {
        return Ok(());
    }
    let homes = facts.project.positions(facts.state);
    let others = changes
        .iter()
        .filter(|change| is_work(change) && !has(facts, &homes, &change.address));
    let others = Vec::from_iter(others.map(|change| &change.address));
    if others.is_empty() {
        return Ok(());
    }
    let title = format!("the plan also changes {}", some_of(&others));
    let problem = Problem::refused(title)
        .note("that is outside --only or --target, so the plan was not applied");
    if facts.request.destroys {
        let stored = others
            .iter()
            .filter_map(|address| facts.state.find(address));
        return Err(down::advise(
            facts,
            &homes,
            &Vec::from_iter(stored),
            problem,
        ));
    }
    // This plan does not show what a wider one would do to the rest of the state.
    let stored = facts.state.managed().map(|instance| &instance.address);
    let gap = SelectionGap {
        bystanders: stored.filter(|address| !others.contains(address)).collect(),
        instances: others,
        blocks: Vec::new(),
    };
    Err(problem.hint(gap.hint(facts, &homes)))
}

/// The error for a `--target` that matches nothing. Terraform would just report no changes.
pub fn matches_nothing(facts: Facts<'_>, target: &Target) -> Problem {
    let stored = facts
        .state
        .managed()
        .map(|instance| instance.address.to_string());
    let workspace = &facts.project.workspace;
    let written = workspace.resources.keys().map(ToString::to_string);
    let modules = workspace.modules.keys().map(ToString::to_string);
    let mut known = Vec::from_iter(stored.chain(written).chain(modules));
    let name = target.to_string();
    known.retain(|other| *other != name);
    let hint = did_you_mean(
        &name,
        known.iter().map(String::as_str),
        format!(
            "see what the state holds: {} state list",
            facts.request.command
        ),
    );
    Problem::usage(format!("--target {target} matches no resource")).hint(hint)
}
