//! Stops before a plan that would give a reader another answer of an `external` or `http` data
//! source than this run has given to an earlier one.

use std::rc::Rc;

use crate::engine::access::Access;
use crate::engine::access::answers::{of_plan, read_again};
use crate::engine::facts::answers::{Comparison, Reading, partly_given};
use crate::engine::safety::answers::find;
use crate::engine::writer::Writer;
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::change::Action;
use crate::model::problem::Result;
use crate::ports::terraform::Plan;

pub async fn check(access: &Access<'_>, writer: &Writer<'_>, plan: &Plan) -> Result<()> {
    let project = Rc::clone(access.project());
    let at_worst = Comparison::at_worst(&project);
    let mut applies = Vec::from_iter(&writer.done().given_answers);
    applies.retain(|given| !find(writer.facts(access), plan, given, &at_worst).is_empty());
    if applies.is_empty() {
        return Ok(());
    }
    let now = of_plan(access, plan).await?;

    for given in applies {
        let mut comparison = Comparison::of(&given.reading, &now);
        for change in &plan.changes {
            // Nothing can show what the apply will read.
            if change.action == Action::Read && given.reading.contains_key(&change.address) {
                comparison.assume_other_answer(&project, change.address.block());
            }
        }
        if let Some(second) = find(writer.facts(access), plan, given, &comparison).first() {
            return Err(second.refusal());
        }
    }
    Ok(())
}

/// A hook may change what a lookup finds. So the data sources that have readers on both sides of it
/// are read just before it, and again in `excuse_hook`.
pub async fn read_before_hook(access: &mut Access<'_>, writer: &Writer<'_>) -> Result<Reading> {
    let blocks = partly_given(writer.facts(access));
    if blocks.is_empty() {
        return Ok(Reading::new());
    }
    read_again(access, &blocks, &Reading::new()).await
}

/// Lets later readers get what has changed since `before`, the reading just before the hook.
pub async fn excuse_hook(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    before: &Reading,
) -> Result<()> {
    let mut blocks = Blocks::from_iter(before.keys().map(InstanceAddress::block));
    // The hook may have taken a block out of the code.
    blocks.retain(|block| access.project().is_configured(block));
    if !blocks.is_empty() {
        let after = read_again(access, &blocks, before).await?;
        writer.excuse_answers(before, &after);
    }
    Ok(())
}
