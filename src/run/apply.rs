//! The one way from a saved plan to its apply: the check, the stages' vetoes, consent, and what
//! the apply leaves to be recorded and mended.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::installs::{self, LeftOut};
use super::step::retry;
use super::writer::{self, Writer};
use super::{Run, approved_values, claims, hooks, outgoing, question, reinstall, releases};
use crate::catalog::Class;
use crate::decide::approval::Item;
use crate::decide::check::{self, Checked};
use crate::decide::failure::{self, Attempts};
use crate::decide::plans;
use crate::decide::program::Step;
use crate::diagnose::workloads;
use crate::model::address::Target;
use crate::model::change::{Action, Counts, Diagnostic};
use crate::model::event::{Activity, Event};
use crate::model::problem::{Problem, Result};
use crate::ports::terraform::{Applied, Plan, PlanMode::RefreshOnly};
use crate::reader::releases::doubt_about;
use crate::reader::{Reader, sighting, tunnels};

/// Why one attempt at a plan and its apply did not get through.
#[derive(Default)]
pub struct Failure {
    /// Terraform's.
    pub errors: Vec<Diagnostic>,
    /// stagectl's own, about Helm releases. Fresh credentials can cure them.
    pub doubts: Vec<Diagnostic>,
    /// The plan, if it came to its apply.
    pub plan: Option<Plan>,
    pub left_out: Vec<LeftOut>,
}

pub enum Attempt {
    Done,
    /// The plan got old before it could be applied.
    Aged,
    /// Helm's record of an unfinished install was deleted instead, so the plan no longer fits.
    Outdated,
    Failed(Box<Failure>),
}

/// What a plan is for.
#[derive(Clone, Copy)]
pub enum Aim<'s> {
    /// `may_age` is false for a plan that replaces one that got old.
    Step { step: &'s Step, may_age: bool },
    /// A refresh-only plan, with the question to ask about it, if any.
    Refresh(Option<&'s str>),
}

impl Failure {
    pub fn of(errors: Vec<Diagnostic>) -> Self {
        Self {
            errors,
            ..Self::default()
        }
    }
}

pub async fn inspect<'p>(
    run: &mut Run<'_>,
    plan: &'p Plan,
    step: Option<&Step>,
) -> Result<Checked<'p>> {
    run.check_inputs()?;
    let providers = plans::providers_at_work(&run.reader.project, &run.reader.state, plan);
    tunnels::open(&mut run.reader, &providers).await?;
    let seen = sighting::of_all(&mut run.reader, &providers).await?;
    let checked = check::plan(run.facts(), plan, step, &seen)?;
    if step.is_some() {
        approved_values::check_step(run, plan).await?;
    }
    Ok(checked)
}

/// Lets the stages that a step's plan concerns veto it. Says whether any had a hook for that.
pub async fn vet(run: &Run<'_>, plan: &Plan, step: &Step) -> Result<bool> {
    let stages = plan.changes.iter().map(|it| run.stage_of(&it.address));
    hooks::check_plan(
        &run.reader,
        BTreeSet::from_iter(stages.chain([step.stage])),
        plan,
    )
    .await
}

pub async fn attempt(run: &mut Run<'_>, plan: Plan, aim: Aim<'_>) -> Result<Attempt> {
    let (step, mut question, items) = match aim {
        Aim::Step { step, .. } => (Some(step), None, Item::of_plan(&plan)),
        Aim::Refresh(question) => (None, question, Vec::new()),
    };
    let mut checked = inspect(run, &plan, step).await?;
    if let Some(doubt) = doubt_about(&mut run.reader, &plan).await {
        let doubts = vec![doubt];
        return Ok(Attempt::Failed(Box::new(Failure {
            doubts,
            ..Failure::default()
        })));
    }
    let (shown, mut has_paused) = (step.filter(|_| plan.has_changes), false);
    if let Some(step) = shown {
        let changes = plan.changes.clone();
        run.reader.emit(Event::PlanMade { changes });
        list_invocations(&run.reader, &plan.invocations);
        has_paused = vet(run, &plan, step).await?;
        // Other workspaces may read the outputs, so a plan of those alone is asked for too, unless
        // it only rounds off what has been applied.
        let is_agreed = writer::is_agreed(run, &items) && (run.done.has_acted || !items.is_empty());
        question = (!is_agreed).then_some("Apply this plan?");
    }
    let terraform = run.reader.ports.terraform;
    let is_answered = run.answer.is_some();
    let question = match (is_answered, shown) {
        (true, Some(_)) => question::review(run, &plan).await?,
        (true, None) => None,
        (false, Some(_)) if writer::prompts(run) => {
            question::review_each_step(run, &plan, question.is_none()).await
        }
        (false, _) => question.filter(|_| writer::prompts(run)).map(str::to_owned),
    };
    let asks = question.is_some();
    if asks && !is_answered {
        terraform.show(&plan, &|_| true).await?;
    }
    if let Some(question) = question {
        writer::ask(run, &question).await?;
    }
    let writer = writer::consent(run, &items, None).await?;
    has_paused |= Box::pin(claims::confirm_for(run, &plan)).await?;
    if matches!(aim, Aim::Step { may_age: true, .. }) && plans::is_old(&plan, plan.made.elapsed()) {
        (run.reader).note("the plan is more than five minutes old, so it is made anew");
        return Ok(Attempt::Aged);
    }
    if asks || has_paused {
        checked = inspect(run, &plan, step).await?;
    }

    if Box::pin(reinstall::clear_records(run, &writer, &plan)).await? {
        return Ok(Attempt::Outdated);
    }
    // A drain can take many minutes, so the plan's age and its checks count from the drain's end.
    if Box::pin(outgoing::drain_for(run, &plan)).await? {
        if plans::is_old(&plan, plan.made.elapsed()) {
            run.reader
                .note("the plan has got old during the drain, so it is made anew");
            return Ok(Attempt::Aged);
        }
        checked = inspect(run, &plan, step).await?;
    }

    let (reader, began) = (&run.reader, jiff::Timestamp::now());
    let lacks_diff = shown.is_some() && !asks && !is_answered;
    if lacks_diff {
        reader.emit(Event::DiffAwaited);
    }
    if step.is_some() {
        let activity = Activity::Applying;
        reader.emit(Event::ActivityStarted { activity });
    }
    // Nobody waits for the diff, so it is rendered beside the apply.
    let show = async {
        if lacks_diff {
            if let Err(problem) = terraform.show(&plan, &|_| true).await {
                reader.warn(format!("the diff cannot be shown: {}", problem.title));
            }
            reader.emit(Event::DiffEnded);
        }
    };
    let apply = workloads::beside(reader, &plan, writer.apply(checked));
    let ((), applied) = tokio::join!(show, apply);
    let failure = settle(run, &writer, &plan, applied?, began).await?;
    if failure.errors.is_empty() && failure.doubts.is_empty() {
        // An apply that is interrupted between two resources can end without an error.
        return run.reader.ports.stop.check().map(|()| Attempt::Done);
    }
    let plan = step.map(|_| plan);
    Ok(Attempt::Failed(Box::new(Failure { plan, ..failure })))
}

async fn settle(
    run: &mut Run<'_>,
    writer: &Writer<'_>,
    plan: &Plan,
    mut applied: Applied,
    began: jiff::Timestamp,
) -> Result<Failure> {
    failure::mark_deletes(&run.reader.project, plan, &mut applied);
    let (project, before) = (Rc::clone(&run.reader.project), Rc::clone(&run.reader.state));
    let has = |class| project.has_error(&applied.errors, class);
    // Terraform has refused the plan, and the state is someone else's doing.
    if has(Class::StalePlan) || has(Class::Locked) {
        return Ok(Failure::of(applied.errors));
    }
    let is_step = plan.request.mode != RefreshOnly;
    if is_step {
        record(run, plan, &applied);
    }
    if has(Class::StateNotSaved) {
        return Ok(Failure::of(applied.errors));
    }
    let mut failure = Failure::of(applied.errors.clone());
    let mended = async {
        run.reader.read_state().await?;
        if is_step {
            failure.doubts =
                releases::restore(&mut run.reader, writer, &before, plan, &applied).await?;
            failure
                .doubts
                .extend(releases::unrecorded(&mut run.reader, &applied).await);
            failure.left_out =
                installs::adopt(&mut run.reader, writer, plan, &applied, began).await?;
        }
        Ok(())
    };
    let mut problem: Problem = match mended.await {
        Ok(()) => return Ok(failure),
        Err(problem) => problem,
    };
    problem.diagnostics.splice(..0, applied.errors);
    Err(problem)
}

fn record(run: &mut Run<'_>, plan: &Plan, applied: &Applied) {
    run.done.has_acted = true;
    run.journal.invoked.extend(applied.invoked.iter().cloned());
    // Moves, imports and forgetting have no events of their own.
    let is_silent = |action| matches!(action, Action::Move | Action::Import | Action::Forget);
    let silent =
        (plan.changes.iter()).filter(|it| applied.errors.is_empty() && is_silent(it.action));
    let all = applied.done.iter().map(|(it, action)| (it, *action));
    let done = BTreeSet::from_iter(all.clone());
    for (address, action) in all.chain(silent.map(|it| (&it.address, it.action))) {
        run.journal
            .count(run.stage_of(address), Counts::of([action]));
        (run.reader.to_replace).retain(|wanted| wanted != address || is_silent(action));
    }
    let begun = (plan.changes.iter()).filter(|it| applied.begun.contains(&it.address));
    for change in begun.filter(|change| change.action != Action::Delete) {
        if change.action == Action::Create || done.contains(&(&change.address, Action::Create)) {
            run.done.created.insert(change.address.clone());
        }
        let (project, state) = (&run.reader.project, &run.reader.state);
        let provider = project.provider_behind(state, &change.address);
        if provider.is_none_or(|it| !project.catalog.is_cluster_provider(it)) {
            run.reader.connections.unsettle();
        }
    }
}

pub fn list_invocations(reader: &Reader<'_>, invocations: &[String]) {
    if !invocations.is_empty() {
        let (title, objects) = (
            "actions that the changes invoke".to_owned(),
            invocations.to_vec(),
        );
        reader.emit(Event::ObjectsListed { title, objects });
    }
}

/// Stores a refresh in the state.
pub async fn store(run: &mut Run<'_>, plan: Plan, question: Option<&str>) -> Result<()> {
    let providers = plans::providers_at_work(&run.reader.project, &run.reader.state, &plan);
    run.reader.connect_from(&providers, &plan).await?;
    match attempt(run, plan, Aim::Refresh(question)).await? {
        Attempt::Failed(failure) => retry(run, *failure, &mut Attempts::new(1, false)).await,
        Attempt::Done | Attempt::Aged | Attempt::Outdated => Ok(()),
    }
}

/// Records pending moves in the state, and changes nothing else.
pub async fn record_moves(run: &mut Run<'_>, mut ends: Vec<Target>) -> Result<()> {
    // Forgetting may have taken the last of them.
    let is_stored = |end: &Target| {
        let stored = run.reader.state.managed().map(|it| &it.address);
        stored
            .chain(run.reader.moves.keys())
            .any(|address| end.covers(address))
    };
    if !ends.iter().any(is_stored) {
        return Ok(());
    }
    ends.extend(run.reader.moves.values().cloned().map(Target::Resource));
    let plan = run.reader.plan_with_moves(RefreshOnly, ends).await?;
    if !plan.errors.is_empty() {
        return Err(run
            .reader
            .failure("the pending moves cannot be recorded", &plan.errors));
    }
    store(run, plan, Some("Record these moves in the state?")).await?;
    run.reader.note("recorded the pending moves in the state");
    Ok(())
}
