//! Names the changes that do more harm than their plan suggests: an object that is deleted and
//! created under two addresses, and an upgrade that cannot work or that leaves pods without nodes.
//! It also finds the deletes that `--refuse-deletes` refuses.
//!
//! A run looks at its whole program before any change, and again at each step's plan, which may
//! have changes that the survey could not see. Values are read only if the changes' types and
//! actions leave room for such a danger.

mod deferred;
mod deletes;
mod new_objects;
mod renames;
pub mod rules;
mod upgrades;

pub use self::renames::advice_against_import;
pub use self::upgrades::{budgets_to_watch, name_budgets_beside, warn_of_upgrades};

use self::rules::Dangers;
use super::access::Access;
use super::facts::step::Step;
use super::facts::survey::Survey;
use super::safety;
use super::writer::Writer;
use crate::model::problem::Result;
use crate::ports::terraform::Plan;

/// Checks the steps that a run has yet to take.
pub async fn check_program(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    survey: &Survey,
    steps: &[&Step],
    dangers: &mut Dangers,
) -> Result<()> {
    let mut doomed = rules::deletes::expected(writer.facts(access), steps);
    let request = writer.request();
    // Any other run neither shows these deletes nor refuses them, and its steps' plans find them.
    if request.only_plans || request.prompts() || safety::deletes::are_refused(request) {
        for delete in deferred::deletes(access, &survey.plan, steps).await? {
            if !doomed.iter().any(|known| known.address == delete.address) {
                doomed.push(delete);
            }
        }
    }
    // A forgotten `moved` block comes first, since its refusal says how to avoid the deletes.
    renames::check_program(access, writer, survey, &doomed, dangers).await?;
    deletes::check_program(access, writer, &survey.plan, &doomed, dangers).await
}

/// Checks a step's plan before its apply. Returns whether it prompted the user.
pub async fn check_step(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    plan: &Plan,
    dangers: &mut Dangers,
) -> Result<bool> {
    if writer.request().destroys {
        return Ok(false);
    }
    let has_warned = renames::check_step(access, writer, plan, dangers).await?;
    deletes::check_step(access, writer, plan, dangers).await?;
    // Without an answer to the whole program, the step's own question is still to come.
    let must_ask = has_warned && writer.request().prompts() && writer.has_answer();
    if must_ask {
        writer
            .ask(access, "Delete these objects and create them again?")
            .await?;
    }
    Ok(must_ask)
}
