//! The program of `up`.

use std::collections::BTreeSet;

use super::ordering_constraints::Outlook;
use super::{Action, Findings, Program, selection};
use crate::engine::facts::Facts;
use crate::engine::facts::step::Step;
use crate::engine::facts::survey::Survey;
use crate::model::address::{Blocks, ResourceAddress};
use crate::project::Project;
use crate::project::order::{self, Positions};

use crate::engine::drain::rules::before_replace;
use crate::model::change::Action::{Create, Move, Read};
use crate::model::change::Change;
use crate::model::problem::Result;
use crate::project::config::Hook;

pub fn program(facts: Facts<'_>, findings: &Findings) -> Result<Program> {
    let project = facts.project;
    let request = facts.request;
    let state = facts.state;
    let positions = project.positions(state);
    // A first build is walked whatever a survey says, since only `plan` makes one for it.
    let survey = findings.survey.as_ref();
    let guide = survey.filter(|_| state.managed().next().is_some());
    let mut steps = walk(facts, guide, &positions);
    if let Some(survey) = survey {
        expect(project, survey, &positions, &mut steps);
        selection::narrow(facts, survey, &positions, &mut steps)?;
    }
    let is_covered =
        |it: &Change| request.covers_stage(project.stage_of(&positions, &it.address.block()));
    let left_out = steps.extract_if(.., |step| !request.covers_stage(step.stage));
    let left_out = left_out.flat_map(|step| step.changes).filter(is_covered);
    let left_out = left_out
        .filter(|it| !matches!(it.action, Move | Read))
        .collect();
    if let (true, Some(last)) = (request.covers_everything(), steps.last_mut()) {
        last.is_untargeted = true;
    }
    if let Some(survey) = guide.filter(|survey| survey.is_complete()) {
        steps = shorten(facts, survey, steps);
    }

    let invocations = survey.iter().flat_map(|it| it.plan.invocations.clone());
    let mut program = Program {
        invocations: invocations.collect(),
        left_out,
        positions,
        ..Program::default()
    };
    let empty = survey.map(|survey| {
        let addresses =
            crate::engine::facts::empty_identities::in_steps(&survey.plan.errors, &steps);
        (!addresses.is_empty()).then_some(Action::ClearIdentities(addresses))
    });
    program
        .actions
        .extend(empty.flatten().map(|action| (None, action)));
    if steps.iter().any(|step| !step.is_untargeted) && !findings.moves.is_empty() {
        let moves = Action::RecordMoves(findings.moves.clone());
        program.actions.push((None, moves));
    }
    let mut unconcluded = Vec::new();
    for stage in (0..project.split.stages.len()).filter(|stage| request.covers_stage(*stage)) {
        program.actions.push((Some(stage), Action::Begin(stage)));
        program.hook(project, stage, stage, Hook::BeforeUp);
        // Before the steps, which may need a webhook or a controller that has drifted.
        for repair in &findings.repairs {
            if project.stage_of(&program.positions, &repair.release.block()) == stage {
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

/// Adds, in order, the waits and `after_up` hooks of the stages to which no later step owes a change.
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

/// The split's steps, with the tied changes put off.
fn walk(facts: Facts<'_>, survey: Option<&Survey>, homes: &Positions) -> Vec<Step> {
    let project = facts.project;
    let outlook = survey.map(|survey| Outlook::new(project, facts.state, survey));
    let mut positions = homes.clone();
    let needs = outlook
        .as_ref()
        .map(|outlook| outlook.put_off(&mut positions));
    let mut shares = vec![Blocks::new(); project.step_stages.len()];
    for (block, position) in positions {
        shares[position].insert(block);
    }

    let mut steps = Vec::new();
    let mut allowed = Blocks::new();
    for (position, share) in shares.into_iter().enumerate() {
        let stage = project.step_stages[position];
        let blocks = &share - &allowed;
        let mut pieces = vec![blocks.clone()];
        if let (Some(outlook), Some(needs)) = (&outlook, &needs) {
            // Declared stages are a promise of order, so what must cross them goes by itself.
            let is_owed = |it: &&ResourceAddress| {
                let is_promised = !project.config.stages.is_empty() && project.is_configured(it);
                is_promised && outlook.may_change(it) && project.stage_of(homes, it) < stage
            };
            let with_needs = |owed: Blocks| &order::transitive_closure(owed, &[needs]) - &allowed;
            let owed = homes
                .keys()
                .filter(is_owed)
                .filter(|it| !allowed.contains(it));
            let mut joint = with_needs(owed.cloned().collect());
            joint.retain(|it| homes.contains_key(it));
            // It goes at once, unless a part of it must wait for a gate or lies beyond the run.
            let must_wait = |it: &ResourceAddress| {
                let is_covered = facts.request.covers_stage(project.stage_of(homes, it));
                outlook.may_change(it) && (!is_covered || outlook.is_behind_gate(it))
            };
            if joint.iter().any(must_wait) {
                joint = &with_needs(blocks.iter().filter(is_owed).cloned().collect()) & &blocks;
            }
            if !joint.is_empty() || blocks.iter().any(|block| homes[block] < position) {
                let rest = &blocks - &joint;
                let parts = (!joint.is_empty())
                    .then_some(joint)
                    .into_iter()
                    .chain([rest]);
                pieces = parts.flat_map(|part| outlook.recut(part)).collect();
            }
        }
        for blocks in pieces {
            allowed.extend(blocks.iter().cloned());
            let is_last = position == project.last_position();
            if is_last || blocks.iter().any(ResourceAddress::is_managed) {
                let is_inside = blocks
                    .iter()
                    .any(|it| project.cluster_provider(it).is_some());
                steps.push(Step {
                    stage,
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

/// Gives each surveyed change, and each block that could not be surveyed, to its step.
fn expect(project: &Project, survey: &Survey, homes: &Positions, steps: &mut [Step]) {
    let last = steps.len().saturating_sub(1);
    let mut give = |block: ResourceAddress, change: Option<&Change>| {
        let own = steps.iter().position(|step| step.allowed.contains(&block));
        let step = &mut steps[own.unwrap_or(last)];
        // What has left the code belongs to no stage that could wait for it.
        if project.is_configured(&block) && change.is_none_or(is_work) {
            step.stages.insert(project.stage_of(homes, &block));
        }
        match change {
            Some(change) => step.changes.push(change.clone()),
            None => drop(step.deferred.insert(block)),
        }
    };
    for change in survey.changes() {
        give(change.address.block(), Some(change));
    }
    let is_disabled = |it| {
        project
            .workspace
            .resources
            .get(it)
            .is_some_and(|it| it.disabled)
    };
    for block in survey
        .unplanned
        .iter()
        .filter(|it| it.is_managed() && !is_disabled(it))
    {
        give(block.clone(), None);
    }
}

fn is_work(change: &Change) -> bool {
    change.address.is_managed() && change.action != Move
}

/// Drops the steps in which a complete survey finds nothing to do, and makes one step of the survey
/// itself where that is safe.
fn shorten(facts: Facts<'_>, survey: &Survey, mut steps: Vec<Step>) -> Vec<Step> {
    if !survey.plan.has_changes && !survey.stores_edges {
        return Vec::new();
    }
    let busy = Vec::from_iter(steps.iter().filter(|step| step.changes.iter().any(is_work)));
    if let (Some(last), true) = (steps.last(), can_go_at_once(facts, survey, &busy)) {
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

fn can_go_at_once(facts: Facts<'_>, survey: &Survey, busy: &[&Step]) -> bool {
    let Facts { project, state, .. } = facts;
    let changed = survey.changes().filter(|change| change.action != Move);
    let changed = Blocks::from_iter(changed.map(|change| change.address.block()));
    let mut inputs = project.gated_providers().flat_map(|it| project.inputs(it));
    let changes_inputs = inputs.any(|input| changed.contains(input));
    let changes_objects = changed
        .iter()
        .any(|it| project.gated_provider(it).is_some());
    let changes_cluster = changed.iter().any(|it| project.catalog.is_cluster(it));
    // What a failed build has left tainted is replaced, but the build goes on step by step.
    let has = |step: &&&Step, test: &dyn Fn(&Change) -> bool| step.changes.iter().any(test);
    let after_retry = busy
        .iter()
        .skip_while(|step| !has(step, &|it| state.is_retried_by(it)));
    let resumes_build = after_retry
        .skip(1)
        .any(|step| has(&step, &|it| it.action == Create));
    let stages = BTreeSet::from_iter(
        busy.iter()
            .flat_map(|it| it.stages.iter().chain([&it.stage])),
    );
    if !facts.request.covers_everything() || survey.is_shut_out {
        return false;
    }
    if busy.len() <= 1 {
        return !(changes_inputs && changes_objects);
    }
    // Only Terraform knows the order of deletes, and nothing here needs a gate in between.
    (project.config.stages.is_empty() || stages.len() == 1)
        && survey.changes().any(|change| change.action.deletes())
        && !(changes_cluster || changes_inputs || resumes_build)
}
