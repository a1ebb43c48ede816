//! After a hook has changed an input, decides which resources of this run may change again.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::engine::access::Access;
use crate::engine::approval::values::{is_in_every_plan, sets_other_values};
use crate::engine::facts::inputs::Input;
use crate::engine::facts::repeats;
use crate::engine::facts::survey::Survey;
use crate::engine::safety::selection::is_work;
use crate::engine::writer::{Writer, edits_so_far};
use crate::model::address::Blocks;
use crate::model::edits::Edited;
use crate::model::problem::Result;
use crate::project::order::transitive_closure;

/// Allows another change to each resource that the hook has given other values. A change that is
/// only in every plan leaves the survey.
pub async fn review(
    access: &Access<'_>,
    writer: &mut Writer<'_>,
    survey: &mut Survey,
    changed: Input,
) -> Result<()> {
    let project = Rc::clone(access.project());
    let repeated = repeats::in_plan(writer.facts(access), &survey.plan);
    let repeated = Vec::from_iter(repeated.into_iter().map(|change| change.address.clone()));
    let mut recurring = Vec::new();
    if !repeated.is_empty()
        && let Some(edits) = edits_so_far(access, &survey.plan).await?
    {
        let blocks = repeated.iter().map(|address| address.block());
        let likely = repeats::likely_among(&project, blocks.collect());
        let mut earlier_edits = BTreeMap::new();
        for address in repeated {
            if !likely.contains(&address.block()) && !is_in_every_plan(&project, &edits, &address) {
                continue;
            }
            let plan = &writer.done().changed[&address];
            if !earlier_edits.contains_key(&plan.file) {
                earlier_edits.insert(plan.file.clone(), access.terraform().edits(plan).await?);
            }
            let edited = Edited::Resource(address.clone());
            let written = project.workspace.written_attributes(&address.block());
            if let Some(earlier) = earlier_edits[&plan.file].get(&edited)
                && let Some(now) = edits.get(&edited)
                && !sets_other_values(earlier, now, &written)
                && !repeats::may_hide_input(&project, &address.block(), changed)
            {
                recurring.push(address);
            }
        }
    }

    // An unknown value may also come from a dependency that the hook has changed.
    let mut changing = survey.unplanned.clone();
    for change in &survey.plan.changes {
        if is_work(change) && !recurring.contains(&change.address) {
            changing.insert(change.address.block());
        }
    }
    let mut dependents = Blocks::new();
    for block in &changing {
        dependents.extend(project.children.get(block).cloned().unwrap_or_default());
    }
    let dependents = transitive_closure(dependents, &[&project.children]);
    recurring.retain(|address| !dependents.contains(&address.block()));

    for address in Vec::from_iter(writer.done().changed.keys().cloned()) {
        let block = address.block();
        let may_change = changing.contains(&block) || dependents.contains(&block);
        if may_change && !recurring.contains(&address) {
            writer.allow_another_change(&address);
        }
    }
    let changes = &mut survey.plan.changes;
    changes.retain(|change| !recurring.contains(&change.address));
    Ok(())
}
