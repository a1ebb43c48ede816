//! Finds out, before any change, whether an `external` or `http` data source makes up a value that
//! several steps would read.

use std::rc::Rc;

use super::later_steps::outlook;
use crate::engine::access::Access;
use crate::engine::access::answers::{of_plan, read_again};
use crate::engine::facts::answers::{self, Comparison, Reading};
use crate::engine::facts::later_steps::{LaterSteps, may_reach_ambient_cluster};
use crate::engine::program::answers::read_in_several_plans;
use crate::engine::program::{self, Findings, Program};
use crate::engine::writer::Writer;
use crate::model::address::{Blocks, ResourceAddress};
use crate::model::problem::Result;
use crate::model::some_of;

/// The data sources that may yet turn out to make up a value, and those that do not.
struct Suspects<'a> {
    findings: &'a Findings,
    program: Program,
    open: Blocks,
    cleared: Blocks,
}

impl Suspects<'_> {
    /// Clears each data source whose readers would have got the same values from both readings.
    fn narrow(&mut self, access: &Access<'_>, writer: &Writer<'_>, comparison: &Comparison) {
        let facts = writer.facts(access);
        let split = read_in_several_plans(facts, self.findings, &self.program, comparison);
        let cleared = &(&self.open & &comparison.compared) - &split;
        self.open = &self.open - &cleared;
        self.cleared.extend(cleared);
    }
}

/// A lookup usually gives the answer that the state has, and then this makes no call.
pub async fn observe(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &Findings,
) -> Result<()> {
    let project = Rc::clone(access.project());
    let at_worst = Comparison::at_worst(&project);
    if at_worst.differing.is_empty() {
        return Ok(());
    }
    writer.note_made_up_answers(Comparison::default());
    let program = program::make(writer.facts(access), findings)?;
    let mut suspects = Suspects {
        open: read_in_several_plans(writer.facts(access), findings, &program, &at_worst),
        cleared: Blocks::new(),
        findings,
        program,
    };
    if suspects.open.is_empty() {
        return Ok(());
    }

    let mut surveyed = Reading::new();
    let mut changing = Blocks::new();
    if let Some(survey) = &findings.survey {
        surveyed = of_plan(access, &survey.plan).await?;
        surveyed.retain(|address, _| !survey.unplanned.contains(&address.block()));
        changing.extend(survey.changes().map(|change| change.address.block()));
    }
    // Only some runs survey a first build, and all must get the same steps.
    let mut known = answers::reading(&project, access.state());
    suspects.narrow(access, writer, &Comparison::of(&known, &surveyed));
    if access.state().managed().next().is_some() {
        known.extend(surveyed.clone());
    }
    let later = outlook(access, writer, findings);
    suspects
        .open
        .retain(|block| can_be_read_now(access, &later, &known, block));
    if suspects.open.is_empty() {
        return Ok(());
    }

    access.note(format!(
        "reading {} now, to see whether the answer stays the same",
        some_of(&suspects.open)
    ));
    let second = read_again(access, &suspects.open, &known).await?;
    let mut comparison = Comparison::of(&surveyed, &second);
    suspects.narrow(access, writer, &Comparison::of(&known, &second));
    suspects.narrow(access, writer, &comparison);
    suspects
        .open
        .retain(|block| second.keys().any(|address| address.block() == *block));
    // A refresh asks with the old values of a resource that the survey changes.
    let has_same_questions = project
        .workspace
        .with_ancestors(&suspects.open)
        .is_disjoint(&changing);
    if !has_same_questions || !suspects.open.is_subset(&comparison.compared) {
        let third = read_again(access, &suspects.open, &known).await?;
        comparison = Comparison::of(&second, &third);
        suspects.narrow(access, writer, &comparison);
    }

    comparison
        .differing
        .retain(|block, _| suspects.open.contains(block));
    comparison.compared.extend(suspects.cleared);
    if !comparison.differing.is_empty() {
        access.note(format!(
            "another answer comes from each reading of {}, so the changes that read it share a step",
            some_of(comparison.differing.keys())
        ));
    }
    writer.note_made_up_answers(comparison);
    Ok(())
}

/// A refresh ignores `depends_on`, so it must not read a data source whose dependencies may be
/// yet to be built. Nor may it read one that can be waiting for a hook.
fn can_be_read_now(
    access: &Access<'_>,
    later: &LaterSteps<'_>,
    known: &Reading,
    block: &ResourceAddress,
) -> bool {
    let project = access.project();
    let ancestors = project.workspace.with_ancestors([block]);
    if !ancestors.iter().any(ResourceAddress::is_managed) && !later.comes_after_hook(block) {
        return true;
    }
    let has_answered = known.keys().any(|address| address.block() == *block);
    has_answered && !may_reach_ambient_cluster(project, access.state())
}
