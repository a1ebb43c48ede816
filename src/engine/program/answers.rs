//! Finds the `external` and `http` data sources whose readers would get their values from
//! different plans of a program.

use std::collections::BTreeSet;

use super::one_step::Groups;
use super::{Findings, Program};
use crate::engine::facts::Facts;
use crate::engine::facts::answers::Comparison;
use crate::model::address::Blocks;

/// The data sources for which that is true of the parts that differ in `comparison`.
pub fn read_in_several_plans(
    facts: Facts<'_>,
    findings: &Findings,
    program: &Program,
    comparison: &Comparison,
) -> Blocks {
    let survey = findings.survey.as_ref();
    let guide = survey.filter(|_| facts.state.managed().next().is_some());
    let groups = Groups::find(facts, guide, &program.positions);
    let changing = groups.changing();
    let step_count = program.steps().count();
    let mut found = Blocks::new();
    for block in comparison.differing.keys() {
        let (source, readers) = comparison.readers(facts.project, block);
        // A reader that is left to a later run has no step.
        let mut steps = BTreeSet::new();
        for reader in readers.intersection(&changing) {
            let step = program
                .steps()
                .position(|step| step.allowed.contains(reader));
            steps.insert(step.filter(|_| groups.is_in_run(reader)));
        }
        let Some(first) = steps.iter().flatten().next() else {
            continue;
        };
        let precedes_output =
            source.is_in_output && facts.request.covers_everything() && first + 1 < step_count;
        if steps.len() > 1 || precedes_output {
            found.insert(block.clone());
        }
    }
    found
}
