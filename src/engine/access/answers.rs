//! Reads what `external` and `http` data sources answer.

use std::collections::BTreeSet;

use super::Access;
use crate::engine::facts::answers::{self, Reading};
use crate::engine::facts::targets;
use crate::model::address::{Blocks, Target};
use crate::model::change::Action;
use crate::model::problem::Result;
use crate::ports::terraform::{Plan, PlanMode};

/// The answers that the plan holds, without those that only its apply will read.
pub async fn of_plan(access: &Access<'_>, plan: &Plan) -> Result<Reading> {
    let refreshed = match access.terraform().refreshed(plan).await {
        Ok(refreshed) => refreshed,
        // A failed plan may have left no file.
        Err(_) if !plan.errors.is_empty() => return Ok(Reading::new()),
        Err(problem) => return Err(problem),
    };
    let mut reading = answers::reading(access.project(), &refreshed);
    for change in &plan.changes {
        if change.action == Action::Read {
            reading.remove(&change.address);
        }
    }
    Ok(reading)
}

/// Reads these data sources in a refresh that is never stored. One that fails gives no new answer,
/// and its own step reports why. `known` shows the keys of modules that are not in the state yet.
pub async fn read_again(
    access: &mut Access<'_>,
    blocks: &Blocks,
    known: &Reading,
) -> Result<Reading> {
    let mut targets = targets::to_refresh(access.project(), access.state(), blocks);
    let unreached = known.keys().filter(|address| {
        blocks.contains(&address.block()) && !targets.iter().any(|target| target.covers(address))
    });
    let unreached = BTreeSet::from_iter(unreached.cloned());
    targets.extend(unreached.into_iter().map(Target::Resource));
    let plan = access
        .plan_with_moves(PlanMode::RefreshOnly, targets)
        .await?;
    let mut reading = of_plan(access, &plan).await?;
    reading.retain(|address, _| blocks.contains(&address.block()));
    Ok(reading)
}
