//! Prints the program for `plan`, and makes the one plan that shows all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{Run, apply, approved_values, destroy, hooks, question, reach, step};
use crate::catalog::Class;
use crate::config::Hook;
use crate::decide::approval::{Item, Proposal};
use crate::decide::program::{Action, Program, Step};
use crate::decide::values::AgreedValues;
use crate::decide::{empty_identities, failure, moves, survey};
use crate::model::address::Target;
use crate::model::change::{Change, Counts, Diagnostic};
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::ports::terraform::{Plan, PlanMode, Section};

#[derive(Default)]
pub struct Preview {
    pub proposal: Proposal,
    /// Empty unless an approval of `up` is to be saved.
    pub values: AgreedValues,
    /// The run would change something, if only outputs.
    pub is_pending: bool,
    /// The plan whose diff shows the changes.
    pub(super) plan: Option<Plan>,
    /// Why blocks are deferred.
    reason: String,
    /// The stages that have had their chance of a veto.
    vetted: BTreeSet<usize>,
}

/// `down` looks ahead too where a stage can veto, or only a plan can tell what is protected. Both
/// must come before any stage is gone.
pub async fn look_ahead(run: &mut Run<'_>, program: &Program) -> Result<()> {
    let stages = BTreeSet::from_iter(program.steps().flat_map(|step| &step.stages).copied());
    if run.preview.is_none() {
        let project = &run.reader.project;
        let can_veto = |stage: &usize| !project.commands(*stage, Hook::CheckPlan).is_empty();
        let mut doomed = (program.changes())
            .filter_map(|change| project.workspace.resources.get(&change.address.block()));
        if run.request.destroys
            && !question::is_due(run)
            && (stages.iter().any(can_veto) || doomed.any(|it| it.may_prevent_destroy))
            && let Some(plan) = teardown(run, program).await?
        {
            hooks::check_plan(&run.reader, stages.into_iter().rev(), &plan).await?;
        }
        return Ok(());
    }
    let mut preview = Preview {
        proposal: program.proposal(),
        ..Preview::default()
    };
    if run.request.destroys {
        preview.plan = teardown(run, program).await?;
        if let Some(plan) = &preview.plan {
            let renamed =
                moves::implied_deletes(program.changes(), &plan.changes, &run.reader.moves);
            preview.proposal.changes.extend(Item::all_of(renamed));
        }
    } else {
        (preview.plan, preview.reason) = build_up(run, program).await?;
        if run.request.saves_approval
            && let Some(plan) = &preview.plan
        {
            preview.values = approved_values::bind(run, program, plan).await?;
        }
    }
    preview.plan = preview.plan.filter(|plan| plan.has_changes);
    preview.is_pending =
        preview.proposal != Proposal::default() || preview.plan.is_some() && run.request.is_whole();
    run.preview = Some(preview);
    run.journal.invoked.clone_from(&program.invocations);
    apply::list_invocations(&run.reader, &program.invocations);
    Ok(())
}

/// The survey or, since a failed plan has no diff, a plan of what it got to. With the reason for
/// deferring the rest.
async fn build_up(run: &mut Run<'_>, program: &Program) -> Result<(Option<Plan>, String)> {
    let (project, mut reason) = (Rc::clone(&run.reader.project), String::new());
    let Some(survey) = &run.findings.survey else {
        return Ok((None, reason));
    };
    let is_covered = |it: &_| (run.request).covers_block(project.stage_of(&run.positions, it), it);
    let is_ours = |error: &&Diagnostic| {
        let blocks = survey::blocks_at(&project, error);
        blocks.is_empty() || blocks.iter().any(is_covered)
    };
    let errors = survey.plan.errors.iter().chain(&survey.doubt);
    let errors = Vec::from_iter(errors.filter(is_ours).cloned());
    let mut planned = Vec::from_iter(program.changes());
    planned.retain(|it| !survey.unplanned.contains(&it.address.block()));
    // Without a change that could cure it, `up` would only meet the same error.
    let is_cured = |it: &Diagnostic| !empty_identities::among(std::slice::from_ref(it)).is_empty();
    let undoes_drain = !run.findings.interrupted_drains.is_empty();
    if !errors.iter().all(is_cured) && planned.is_empty() && !undoes_drain {
        return Err(run.reader.failure("Terraform could not plan", &errors));
    }
    for error in &errors {
        let is_foreign =
            (error.provider.iter()).any(|it| project.gated_providers().all(|gated| gated != it));
        if is_foreign || survey::lookups_behind(&project, error).is_some() {
            (run.reader).warn("this error stops `up`, unless the changes before it cure it");
            run.reader.emit(Event::TerraformWarned {
                diagnostic: error.clone(),
            });
        }
    }
    let is_new = (planned.iter())
        .any(|it| it.action.creates() && project.catalog.is_cluster(&it.address.block()));
    reason += &match errors.first().filter(|_| !is_new) {
        Some(error) if is_cured(error) => "an empty identity must be cleared first".to_owned(),
        Some(error) => format!(
            "they can be planned only after the changes before them ({})",
            error.summary
        ),
        None => "their provider is configured from resources that are yet to be created".to_owned(),
    };
    if survey.plan.errors.is_empty() || planned.is_empty() {
        let plan = survey.plan.errors.is_empty().then(|| survey.plan.clone());
        return Ok((plan, reason));
    }
    let targets = planned
        .iter()
        .map(|it| Target::Resource(it.address.clone()));
    let targets = targets.chain(run.findings.moves.clone()).collect();
    let plan = (run.reader.plan_with_moves(PlanMode::Normal, targets)).await?;
    match plan.errors.is_empty() {
        true => Ok((Some(plan), reason)),
        false => Err(run.reader.failure("Terraform could not plan", &errors)),
    }
}

/// One plan of the whole teardown. None where only the run itself can make that possible, by
/// storing fresh credentials, recording moves or forgetting objects.
async fn teardown(run: &mut Run<'_>, program: &Program) -> Result<Option<Plan>> {
    let (Some(first), Some(last)) = (program.steps().next(), program.steps().last()) else {
        return Ok(None);
    };
    let (project, mut all) = (Rc::clone(&run.reader.project), Some(&last.allowed));
    // Pending moves fail a targeted plan, so then it shows more than the teardown covers.
    all = all.filter(|_| !last.is_whole && run.findings.moves.is_empty());
    let own = (!first.blocks.is_empty()).then_some(&first.blocks);
    let (mut errors, title) = (Vec::new(), "the teardown cannot be planned");
    let is_doomed = |error: &Diagnostic| {
        last.is_whole || !survey::blocks_at(&project, error).is_disjoint(&last.allowed)
    };
    let mut is_possible = !run.findings.forgotten.is_empty();
    for (refresh, blocks) in [(false, all), (true, all), (false, own), (true, own)] {
        let plan = destroy::plan_for(run, refresh, blocks).await?;
        if plan.errors.is_empty() && blocks == all {
            return Ok(Some(plan));
        }
        if project.has_error(&plan.errors, Class::Locked)
            || plan.errors.iter().any(Diagnostic::is_about_input)
            || (plan.errors.iter()).any(|it| failure::is_about_protection(it) && is_doomed(it))
        {
            return Err(run.reader.failure(title, &plan.errors));
        }
        let is_passing = |it: &Diagnostic| project.class_of(it) != Class::Permanent;
        is_possible |=
            plan.errors.iter().all(is_passing) || !moves::unsettled(&plan.errors).is_empty();
        if errors.is_empty() {
            errors = plan.errors;
        }
        if is_possible && refresh {
            let summary = errors.first().map_or("", |error| &error.summary);
            (run.reader).warn(format!(
                "the deletes are listed from the state, without a diff: {summary}"
            ));
            return Ok(None);
        }
    }
    Err(run.reader.failure(title, &errors))
}

pub async fn show(run: &mut Run<'_>, action: &Action) -> Result<()> {
    match action {
        Action::Step(step) => return show_step(run, step).await,
        Action::Forget(addresses) => reach::list_forgotten(&run.reader, addresses),
        Action::Repair(repair) => super::repair::show(run, repair),
        Action::ConfirmClaims(loss) => super::claims::show(run, loss),
        Action::UndoDrain(drain) => super::interrupted_drain::show(run, drain),
        Action::Announce(drain) => {
            let (title, objects) = drain.list(&drain.objects);
            run.reader.emit(Event::ObjectsListed { title, objects });
        }
        _ => {
            if let Some((action, subject)) = action.describe(&run.reader.project) {
                run.reader.emit(Event::ActionPlanned { action, subject });
            }
        }
    }
    if let Action::Sweep(sweep) = action {
        super::sweep::take(run, sweep).await?;
    }
    Ok(())
}

async fn show_step(run: &mut Run<'_>, step: &Step) -> Result<()> {
    step::announce(run, step);
    let mut stages = BTreeSet::new();
    for change in &step.changes {
        let stage = run.stage_of(&change.address);
        run.journal.count(stage, Counts::of([change.action]));
        stages.insert(stage);
    }
    let (reader, preview) = (&run.reader, run.preview.get_or_insert_default());
    let project = &reader.project;
    let changed = step.changes.iter().map(|it| it.address.block());
    let blocks = changed.chain(step.deferred.iter().cloned());
    for provider in BTreeSet::from_iter(blocks.filter_map(|it| project.gated_provider(&it))) {
        let (action, subject) = ("gate", provider.to_string());
        reader.emit(Event::ActionPlanned { action, subject });
    }
    // Only a plan knows of the move that gaining or losing `count` implies.
    let planned = preview.plan.iter().flat_map(|plan| &plan.changes);
    let renamed = moves::implied_deletes(&step.changes, planned, &reader.moves).into_iter();
    let renamed: BTreeMap<_, _> = renamed
        .filter_map(|change| Some((change.moved_from.as_ref()?, change)))
        .collect();
    let as_planned = |change: &'_ Change| match renamed.get(&change.address) {
        Some(renamed) if run.request.destroys => (*renamed).clone(),
        _ => change.clone(),
    };
    let changes = Vec::from_iter(step.changes.iter().map(as_planned));
    if !changes.is_empty() {
        reader.emit(Event::PlanMade {
            changes: changes.clone(),
        });
    }
    if let Some(plan) = &preview.plan {
        let own = BTreeSet::from_iter(changes.iter().map(|change| &change.address));
        let is_own = |section: &Section| match section {
            Section::Resource(it) => own.contains(it) && !step.deferred.contains(&it.block()),
            Section::Outputs => step.is_whole,
            Section::Prose => false,
        };
        reader.ports.terraform.show(plan, &is_own).await?;
        stages.retain(|stage| preview.vetted.insert(*stage));
        hooks::check_plan(reader, stages, plan).await?;
    }
    if !step.deferred.is_empty() {
        let resources = step.deferred.iter().map(ToString::to_string).collect();
        reader.emit(Event::ResourcesDeferred {
            resources,
            reason: preview.reason.clone(),
        });
        let stage_of = |block| project.stage_of(&run.positions, block);
        (run.journal.deferred).extend(step.deferred.iter().map(stage_of));
    }
    Ok(())
}
