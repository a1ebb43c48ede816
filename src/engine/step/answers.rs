//! Stops before a plan that would give a reader another answer of an `external` or `http` data
//! source than this run has given to an earlier one.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::engine::access::Access;
use crate::engine::access::answers::{of_plan, read_again};
use crate::engine::facts::answers::Comparison;
use crate::engine::safety::answers::find;
use crate::engine::writer::Writer;
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::change::Action;
use crate::model::problem::Result;
use crate::ports::terraform::Plan;

/// `before_hook` has the resources that the run had changed when its latest hook ran.
pub async fn check(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    before_hook: &BTreeSet<InstanceAddress>,
    plan: &Plan,
) -> Result<()> {
    let project = Rc::clone(access.project());
    let at_worst = Comparison::at_worst(&project);
    let mut applies = Vec::from_iter(&writer.done().given_answers);
    applies.retain(|given| !find(writer.facts(access), plan, given, &at_worst).is_empty());
    if applies.is_empty() {
        return Ok(());
    }
    let now = of_plan(access, plan).await?;
    let mut after_hook = Vec::new();
    let mut doubted = Blocks::new();
    for given in applies {
        let mut comparison = Comparison::of(&given.reading, &now);
        for change in &plan.changes {
            // Nothing can show what the apply will read.
            if change.action == Action::Read && given.reading.contains_key(&change.address) {
                comparison.assume_other_answer(&project, change.address.block());
            }
        }
        for second in find(writer.facts(access), plan, given, &comparison) {
            if !second.set.is_subset(before_hook) {
                return Err(second.refusal());
            }
            after_hook.push(given);
            doubted.insert(second.block);
        }
    }
    if doubted.is_empty() {
        return Ok(());
    }
    // A hook may change what a lookup finds. The new answer then stays, and a made-up one does not.
    let again = read_again(access, &doubted, &now).await?;
    let comparison = Comparison::of(&now, &again);
    for given in after_hook {
        if let Some(second) = find(writer.facts(access), plan, given, &comparison).first() {
            return Err(second.refusal());
        }
    }
    Ok(())
}
