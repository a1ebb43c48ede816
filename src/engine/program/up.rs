//! The program of `up`: the steps of each stage in order, with their hooks and waits.

use super::one_step::Groups;
use super::ordering_constraints::ExpectedChanges;
use super::stage_order::StageOrder;
use super::{Action, Findings, Program, pins, selection};
use crate::engine::drain::rules::before_replace;
use crate::engine::facts::Facts;
use crate::engine::facts::empty_identities;
use crate::engine::facts::step::Step;
use crate::engine::facts::survey::Survey;
use crate::engine::safety::selection::is_work;
use crate::model::address::{Blocks, ResourceAddress};
use crate::model::change::Action::{Move, Read};
use crate::model::change::Change;
use crate::model::problem::Result;
use crate::project::Project;
use crate::project::config::Hook;
use crate::project::order::Positions;

pub fn program(facts: Facts<'_>, findings: &Findings) -> Result<Program> {
    let project = facts.project;
    let request = facts.request;
    let state = facts.state;
    let positions = project.positions(state);
    // Only some runs, such as `plan`, survey a first build. All must get the same steps, so the
    // survey does not shape them.
    let survey = findings.survey.as_ref();
    let guide = survey.filter(|_| state.managed().next().is_some());
    let groups = Groups::find(facts, guide, &positions);
    let mut steps = groups.settle(make_steps(facts, guide, &positions, &groups))?;
    if let Some(survey) = survey {
        assign_changes(project, survey, &positions, &mut steps);
        selection::narrow(facts, survey, &positions, &mut steps)?;
    }
    let is_covered = |change: &Change| {
        request.covers_stage(project.stage_of(&positions, &change.address.block()))
    };
    let left_out = steps.extract_if(.., |step| !request.covers_stage(step.stage));
    let left_out = left_out.flat_map(|step| step.changes).filter(is_covered);
    let left_out = left_out
        .filter(|change| !matches!(change.action, Move | Read))
        .collect();

    if request.covers_everything()
        && let Some(last) = steps.last_mut()
    {
        last.is_untargeted = true;
    }
    if let Some(survey) = guide.filter(|survey| survey.is_complete()) {
        steps = shorten(facts, survey, steps);
    }
    pins::assign(facts, &groups, &mut steps)?;

    let invocations = survey
        .iter()
        .flat_map(|survey| survey.plan.invocations.clone());
    let mut program = Program {
        invocations: invocations.collect(),
        left_out,
        positions,
        ..Program::default()
    };
    if let Some(survey) = survey {
        let addresses = empty_identities::in_steps(&survey.plan.errors, &steps);
        if !addresses.is_empty() {
            program
                .actions
                .push((None, Action::ClearIdentities(addresses)));
        }
    }
    if steps.iter().any(|step| !step.is_untargeted) && !findings.moves.is_empty() {
        let moves = Action::RecordMoves(findings.moves.clone());
        program.actions.push((None, moves));
    }
    let mut repairs = Vec::new();
    for repair in &findings.repairs {
        // A repair holds for one revision, and an earlier stage's step may upgrade the release.
        let mut stage = project.stage_of(&program.positions, &repair.release.block());
        for step in &steps {
            if step
                .changes
                .iter()
                .any(|change| change.address == repair.release)
            {
                stage = stage.min(step.stage);
            }
        }
        repairs.push((stage, repair));
    }
    let mut unconcluded = Vec::new();
    for stage in (0..project.split.stages.len()).filter(|stage| request.covers_stage(*stage)) {
        program.actions.push((Some(stage), Action::Begin(stage)));
        program.hook(project, stage, stage, Hook::BeforeUp);
        // Repairs come before the steps, which may need a webhook or a controller that has drifted.
        for &(due, repair) in &repairs {
            if due == stage {
                let repair = Action::Repair(repair.clone());
                program.actions.push((Some(stage), repair));
            }
        }
        while steps.first().is_some_and(|step| step.stage == stage) {
            let mut step = steps.remove(0);
            for later in step.stages.range(stage + 1..) {
                program.hook(project, stage, *later, Hook::BeforeUp);
            }
            for drain in before_replace::within(&step, &findings.drains) {
                step.purpose = "the old cluster's drain, then the changes";
                program
                    .actions
                    .push((Some(stage), Action::ConfirmDrain(drain.clone())));
            }
            program.actions.push((Some(stage), Action::Step(step)));
            conclude(project, &mut program, stage, &mut unconcluded, &steps);
        }
        unconcluded.push(stage);
        conclude(project, &mut program, stage, &mut unconcluded, &steps);
    }
    Ok(program)
}

/// Adds the waits and `after_up` hooks of `stages`, in order, and removes those stages from the
/// list. It stops at the first stage that still has a change in a later step.
fn conclude(
    project: &Project,
    program: &mut Program,
    within: usize,
    stages: &mut Vec<usize>,
    later: &[Step],
) {
    let is_owed = |stage: &usize| later.iter().any(|step| step.stages.contains(stage));
    let due = stages.iter().take_while(|stage| !is_owed(stage)).count();
    for stage in stages.drain(..due) {
        if project
            .declared(stage)
            .is_some_and(|declared| !declared.waits.is_empty())
        {
            program.actions.push((Some(within), Action::Wait(stage)));
        }
        program.hook(project, within, stage, Hook::AfterUp);
    }
}

/// The steps of the split, with changes postponed as the ordering constraints demand.
fn make_steps(
    facts: Facts<'_>,
    survey: Option<&Survey>,
    homes: &Positions,
    groups: &Groups<'_>,
) -> Vec<Step> {
    let project = facts.project;
    let expected = ExpectedChanges::new(project, facts.state, survey);
    let mut positions = homes.clone();
    expected.join_steps(&mut positions);
    let needs = expected.postpone(&mut positions, groups.constraints());
    let order = StageOrder {
        facts,
        expected: &expected,
        homes,
        positions: &positions,
        needs: &needs,
    };
    let mut shares = vec![Blocks::new(); project.step_stages.len()];
    for (block, position) in &positions {
        shares[*position].insert(block.clone());
    }

    let mut steps = Vec::<Step>::new();
    let mut allowed = Blocks::new();
    for (position, share) in shares.into_iter().enumerate() {
        let blocks = &share - &allowed;
        for blocks in order.cut(position, blocks, &allowed) {
            allowed.extend(blocks.iter().cloned());
            let mut stage = project.step_stages[position];
            // The last step may have no targets, so it stays in the last stage.
            if allowed.len() < positions.len()
                && let Some(previous) = steps.last()
            {
                stage = order.stage_of_step(position, &blocks, previous.stage);
            }
            let is_last = position == project.last_position();
            if is_last || blocks.iter().any(ResourceAddress::is_managed) {
                let is_inside = blocks
                    .iter()
                    .any(|block| project.cluster_provider(block).is_some());
                // A first build may have no survey to say which other stages a step changes.
                let changing = blocks
                    .iter()
                    .filter(|block| survey.is_none() && expected.may_change(block));
                let stages = changing.map(|block| project.stage_of(homes, block));
                steps.push(Step {
                    stage,
                    stages: stages.filter(|other| *other != stage).collect(),
                    purpose: if is_inside {
                        "in-cluster objects"
                    } else {
                        "cloud resources"
                    },
                    blocks,
                    allowed: allowed.clone(),
                    ..Step::default()
                });
            }
        }
    }
    steps
}

/// Adds each surveyed change, and each block that could not be surveyed, to its step.
fn assign_changes(project: &Project, survey: &Survey, homes: &Positions, steps: &mut [Step]) {
    let last = steps.len().saturating_sub(1);
    let mut give = |block: ResourceAddress, change: Option<&Change>| {
        let own = steps.iter().position(|step| step.allowed.contains(&block));
        let step = &mut steps[own.unwrap_or(last)];
        // A block that has left the code belongs to no stage, so no stage waits for it.
        if project.is_configured(&block) && change.is_none_or(is_work) {
            step.stages.insert(project.stage_of(homes, &block));
        }
        if let Some(change) = change {
            step.changes.push(change.clone());
        } else {
            step.deferred.insert(block);
        }
    };
    for change in survey.changes() {
        give(change.address.block(), Some(change));
    }
    for block in &survey.unplanned {
        let resource = project.workspace.resources.get(block);
        let is_disabled = resource.is_some_and(|resource| resource.disabled);
        if block.is_managed() && !is_disabled {
            give(block.clone(), None);
        }
    }
}

/// Drops the steps in which a complete survey finds nothing to do. If it is safe, the survey's own
/// plan becomes the only step.
fn shorten(facts: Facts<'_>, survey: &Survey, mut steps: Vec<Step>) -> Vec<Step> {
    if !survey.plan.has_changes && !survey.stores_dependencies {
        return Vec::new();
    }
    let busy = Vec::from_iter(steps.iter().filter(|step| step.changes.iter().any(is_work)));
    if let Some(last) = steps.last()
        && busy.len() <= 1
        && can_go_at_once(facts, survey)
    {
        return vec![Step {
            stage: busy.first().map_or(last.stage, |first| first.stage),
            purpose: "all changes",
            changes: survey.plan.changes.clone(),
            stages: busy.iter().flat_map(|step| &step.stages).copied().collect(),
            ..last.clone()
        }];
    }
    let idle = steps.extract_if(.., |step| {
        !step.is_untargeted && !step.changes.iter().any(is_work)
    });
    let moves = Vec::from_iter(idle.flat_map(|step| step.changes));
    if let Some(first) = steps.first_mut() {
        first.changes.extend(moves);
    }
    steps
}

/// Whether the survey's own plan can be applied in place of the only step that has changes.
fn can_go_at_once(facts: Facts<'_>, survey: &Survey) -> bool {
    let project = facts.project;
    if !facts.request.covers_everything() || survey.has_closed_gate {
        return false;
    }
    let changed = survey.changes().filter(|change| change.action != Move);
    let changed = Blocks::from_iter(changed.map(|change| change.address.block()));
    let mut inputs = project
        .gated_providers()
        .flat_map(|provider| project.inputs(provider));
    let changes_inputs = inputs.any(|input| changed.contains(input));
    let changes_objects = changed
        .iter()
        .any(|block| project.gated_provider(block).is_some());
    !(changes_inputs && changes_objects)
}
