//! The program of `down`: it empties the clusters, then destroys the cloud resources stage by stage
//! in reverse.

use super::teardown::{self, Part};
use super::{Action, Findings, Program};
use crate::engine::drain::rules::{Drain, Round};
use crate::engine::facts::Facts;
use crate::engine::facts::step::{Step, StepKind};
use crate::engine::safety::{protection, selection};
use crate::model::address::Blocks;
use crate::model::change::{self, Change};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::project::config::Hook;

pub fn program(facts: Facts<'_>, findings: &Findings) -> Result<Program> {
    let Facts {
        project, request, ..
    } = facts;
    let mut program = Program {
        positions: project.positions(facts.state),
        ..Program::default()
    };
    let steps = steps(facts, findings, &program)?;
    if !findings.forgotten.is_empty() {
        program
            .actions
            .push((None, Action::Forget(findings.forgotten.clone())));
    }
    if !findings.moves.is_empty() {
        program
            .actions
            .push((None, Action::RecordMoves(findings.moves.clone())));
    }
    let busy = Vec::from_iter(
        findings
            .drains
            .iter()
            .filter(|drain| !drain.objects.is_empty()),
    );
    if !busy.is_empty()
        && let Some((_, step)) = steps.first()
    {
        program
            .actions
            .push((None, Action::DryRunStep(step.clone())));
    }
    for drain in busy {
        program
            .actions
            .push((None, Action::ConfirmDrain(drain.clone())));
    }

    for stage in (0..project.split.stages.len()).rev() {
        let has_no_step = steps.iter().all(|(_, step)| step.stage != stage);
        if request.covers_stage(stage) && has_no_step {
            program.actions.push((Some(stage), Action::Begin(stage)));
        }
    }

    let mut rounds = vec![Round::First];
    if steps.iter().any(|(part, _)| *part == Part::OnNodes) {
        rounds.push(Round::SparingNodes);
    }
    rounds.push(Round::Second);
    let mut rounds = rounds.into_iter().peekable();
    for (index, (_, step)) in steps.iter().enumerate() {
        // A stage's `before_down` runs before its first step, and its `after_down` after its last.
        let only_here = |others: &[(Part, Step)]| {
            let is_elsewhere = |stage| others.iter().any(|(_, other)| other.stages.contains(stage));
            Vec::from_iter(
                step.stages
                    .iter()
                    .rev()
                    .filter(|stage| !is_elsewhere(stage)),
            )
        };
        for stage in only_here(&steps[..index]) {
            program.hook(project, step.stage, *stage, Hook::BeforeDown);
        }
        let is_due = |round: &Round| {
            steps[index..]
                .iter()
                .all(|(part, _)| !part.precedes(*round))
        };
        while let Some(round) = rounds.next_if(is_due) {
            for drain in &findings.drains {
                program
                    .actions
                    .push((Some(step.stage), Action::Drain(drain.clone(), round)));
            }
        }
        program
            .actions
            .push((Some(step.stage), Action::Step(step.clone())));
        for stage in only_here(&steps[index + 1..]) {
            program.hook(project, step.stage, *stage, Hook::AfterDown);
        }
    }
    super::sweeps::add(facts, &mut program);
    if request.removes_state && request.covers_everything() {
        program.actions.push((None, Action::RemoveState));
    }
    Ok(program)
}

fn steps(facts: Facts<'_>, findings: &Findings, program: &Program) -> Result<Vec<(Part, Step)>> {
    let project = facts.project;
    let request = facts.request;
    let state = facts.state;
    let stage_of = |block: &_| project.stage_of(&program.positions, block);
    let mut steps = Vec::new();
    let mut allowed = Blocks::new();
    let has_pools = findings.drains.iter().any(Drain::has_pools);
    for (part, stage, blocks) in teardown::order(facts, has_pools) {
        allowed.extend(blocks.iter().cloned());
        let doomed = state.in_blocks(&blocks).map(|instance| &instance.address);
        let doomed = doomed.filter(|address| !findings.forgotten.contains(address));
        let doomed = doomed.filter(|address| request.selection.has_instance(address));
        let changes = Vec::from_iter(
            doomed.map(|address| Change::new(address.clone(), change::Action::Delete)),
        );
        let stages = changes
            .iter()
            .map(|change| stage_of(&change.address.block()));
        let kind = match part {
            Part::Cloud => StepKind::Destroy,
            _ => StepKind::DestroyInCluster,
        };
        let step = Step {
            stage,
            purpose: part.purpose(),
            reasons: teardown::reasons(facts, has_pools, part, &blocks),
            kind,
            stages: stages.collect(),
            allowed: allowed.clone(),
            blocks,
            changes,
            ..Step::default()
        };
        if !step.changes.is_empty() {
            steps.push((part, step));
        }
    }
    selection::down::check(facts, &program.positions, &allowed)?;
    let kept = Vec::from_iter(
        allowed
            .iter()
            .filter(|block| !request.covers_stage(stage_of(block))),
    );
    if !kept.is_empty() {
        let title = format!(
            "this would also destroy {}, of an earlier stage",
            some_of(kept)
        );
        return Err(Problem::failed(title)
            .note(
                "the state records that it depends on a resource that this run destroys, so \
                 Terraform would destroy it too",
            )
            .hint("run `stagectl up` first, which stores the dependencies that the code has now"));
    }
    let doomed = state.in_blocks(&allowed);
    let doomed = doomed.filter(|instance| request.selection.has_instance(&instance.address));
    protection::check(project, doomed, &request.refresh_command)?;
    if request.covers_everything() {
        if steps.is_empty() && !state.outputs.is_empty() {
            let step = Step {
                purpose: "outputs",
                kind: StepKind::Destroy,
                ..Step::default()
            };
            steps.push((Part::Cloud, step));
        }
        if let Some((_, last)) = steps.last_mut() {
            last.is_untargeted = true;
        }
    }
    Ok(steps)
}
