//! Takes a saved plan to its apply: through the plan check, the `check_plan` hooks and consent.
//! Afterwards it corrects the state where the Helm provider has left it wrong.

use std::collections::BTreeSet;
use std::rc::Rc;

use jiff::Timestamp;

use super::diagnose::workloads;
use super::module_paths;
use super::recovery::Attempts;
use super::refused::{self, ApplyCredentials};
use super::retry;
use crate::engine::access::releases::unconfirmed_release;
use crate::engine::access::{Access, evidence, tunnels};
use crate::engine::approval::Item;
use crate::engine::facts::step::{Step, StepKind};
use crate::engine::facts::{errors, plans};
use crate::engine::helm::failed_installs::{self, LeftOut};
use crate::engine::helm::pending::{self, ApplyTime};
use crate::engine::helm::{reinstall, restore};
use crate::engine::program::Findings;
use crate::engine::safety::check::{self, CheckedPlan};
use crate::engine::safety::cni;
use crate::engine::stage::hooks;
use crate::engine::writer::{PlanWrite, Writer};
use crate::engine::{charts, claims, dangers, drain};
use crate::model::address::Providers;
use crate::model::change::Diagnostic;
use crate::model::event::{Activity, Event};
use crate::model::problem::{Problem, Result};
use crate::model::state::State;
use crate::ports::terraform::{Applied, Plan};
use crate::project::catalog::Class;

/// Why one attempt at a plan and its apply has failed.
#[derive(Default)]
pub struct Failure {
    /// Terraform's errors.
    pub errors: Vec<Diagnostic>,
    /// The Helm releases on which the provider and the cluster disagree. Fresh credentials can cure
    /// that.
    pub unconfirmed_releases: Vec<Diagnostic>,
    /// The step's plan, if its apply was started.
    pub plan: Option<Plan>,
    /// The failed Helm installs that could not be imported into the state.
    pub left_out: Vec<LeftOut>,
    /// What the apply did before it failed.
    pub applied: Applied,
    /// The providers whose clusters have answered the apply's credentials with a 401 afterwards.
    pub refused: Providers,
    /// The gate of such a provider has stayed closed, so there is no other attempt.
    pub closed_gate: Option<Problem>,
}

impl Failure {
    pub fn of(errors: Vec<Diagnostic>) -> Self {
        Self {
            errors,
            ..Self::default()
        }
    }

    fn of_release(unconfirmed: Diagnostic) -> Self {
        Self {
            unconfirmed_releases: vec![unconfirmed],
            ..Self::default()
        }
    }
}

pub enum ApplyOutcome {
    Applied,
    /// The plan got old before it could be applied.
    TooOld,
    /// The plan no longer fits: Helm's record of an unfinished install was deleted instead, the state
    /// was corrected, or the relay cannot replace the plan's old token.
    Outdated,
    Failed(Box<Failure>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RefreshPurpose {
    Store,
    RecordMoves,
    StoreOutputs,
}

/// Applies a step's plan. With `may_expire`, a plan that has got too old is not applied.
pub async fn step(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &mut Findings,
    plan: Plan,
    step: &Step,
    may_expire: bool,
) -> Result<ApplyOutcome> {
    let mut checked = check(access, writer, &plan, Some(step)).await?;
    if let Some(unconfirmed) = unconfirmed_release(access, &plan).await {
        let failure = Failure::of_release(unconfirmed);
        return Ok(ApplyOutcome::Failed(Box::new(failure)));
    }

    access.check_encrypted_plan(&plan).await?;
    if Box::pin(module_paths::settle(access, writer, &plan)).await? {
        return Ok(ApplyOutcome::Outdated);
    }

    Box::pin(super::once::check_repeats(access, writer, &plan)).await?;
    Box::pin(super::answers::check(access, writer, &plan)).await?;

    let request = writer.request();
    let is_reviewed = request.prompts() && !writer.has_answer();
    let look = charts::look(
        access,
        request,
        writer.done(),
        Some(&plan),
        &plan.changes,
        is_reviewed,
    );
    let releases = Box::pin(look).await?;
    let upgrades = charts::rules::upgrades(&releases);

    // A hook or a question can take any time, so the plan is checked again after either.
    let mut has_paused = false;
    let mut lacks_diff = false;
    if plan.has_changes {
        access.emit(Event::PlanMade {
            changes: plan.changes.clone(),
        });
        access.list_invocations(&plan.invocations);
        for release in &releases {
            let was_shown = writer.has_answer() && findings.releases.contains(release);
            if !was_shown {
                charts::show(access, release);
            }
        }

        let check_dangers = dangers::check_step(access, writer, &plan, &mut findings.dangers);
        has_paused = Box::pin(check_dangers).await?;
        has_paused |= let_stages_veto(access, writer, &plan, step).await?;
        match writer.review_plan(access, &plan).await? {
            Some(question) => {
                writer.ask(access, &question).await?;
                has_paused = true;
            }
            None => lacks_diff = !writer.has_answer(),
        }
    }
    let items = Item::of_plan(&plan);
    writer.agree(access, &items, None).await?;
    let confirm_claims = claims::confirm_for(
        access,
        writer,
        &plan,
        &upgrades,
        &findings.deleted,
        &findings.lost_claims,
    );
    has_paused |= Box::pin(confirm_claims).await?;
    if may_expire && plans::is_old(&plan, plan.made.elapsed()) {
        access.note("the plan is more than five minutes old, so it is made anew");
        return Ok(ApplyOutcome::TooOld);
    }
    if has_paused {
        checked = check(access, writer, &plan, Some(step)).await?;
    }

    if Box::pin(reinstall::clear_records(access, writer, &plan)).await? {
        return Ok(ApplyOutcome::Outdated);
    }
    // A drain can take many minutes, so the plan's age and the plan check are repeated after it.
    let drain = drain::before_replace::run(
        access,
        writer,
        &plan,
        &mut findings.drained,
        &mut findings.undrained,
    );
    if Box::pin(drain).await? {
        if plans::is_old(&plan, plan.made.elapsed()) {
            access.note("the plan has got old during the drain, so it is made anew");
            return Ok(ApplyOutcome::TooOld);
        }
        checked = check(access, writer, &plan, Some(step)).await?;
    }

    let before = Rc::clone(access.state());
    let credentials = ApplyCredentials::of(access, &plan);
    let began = Timestamp::now();
    let ports = access.ports();
    let budgets = dangers::budgets_to_watch(access, &plan, &findings.dangers);
    let apply = Box::pin(apply_and_watch(access, writer, checked, &items, lacks_diff));
    let applied = dangers::name_budgets_beside(ports, budgets, apply).await?;
    if applied.was_withheld {
        access.store_credentials_from_now_on();
        return Ok(ApplyOutcome::Outdated);
    }
    let time = began..=Timestamp::now();
    let mut failure = Failure::of(applied.errors.clone());
    failure.refused = credentials.refused(access, &applied).await;
    if has_saved_state(access, &applied) {
        let mended = mend_releases(
            access,
            writer,
            &before,
            &plan,
            &applied,
            &time,
            &mut failure,
        );
        Box::pin(mended)
            .await
            .map_err(|problem| with_errors_first(problem, &applied))?;
        if step.kind == StepKind::Build {
            writer.note_given_answers(access, &applied);
        }
    }
    if failure.errors.is_empty() && failure.unconfirmed_releases.is_empty() {
        // An apply that is interrupted between two resources can end without an error.
        access.stop().check()?;
        return Ok(ApplyOutcome::Applied);
    }
    failure.applied = applied;
    failure.plan = Some(plan);
    Ok(ApplyOutcome::Failed(Box::new(failure)))
}

/// Takes a step's plan through the plan check and the `check_plan` hooks, without applying it.
pub async fn check_only(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    plan: Plan,
    step: &Step,
) -> Result<()> {
    check(access, writer, &plan, Some(step)).await?;
    let_stages_veto(access, writer, &plan, step).await?;
    // Without a refresh, the same targets and the same state give the same plan.
    if !plan.is_refreshed() {
        access.cache_plan(plan);
    }
    Ok(())
}

/// Stores a refresh-only plan in the state.
pub async fn refresh(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    plan: Plan,
    purpose: RefreshPurpose,
) -> Result<()> {
    let providers = plans::providers_at_work(access.project(), access.state(), &plan);
    access.connect_from(&providers, &plan).await?;
    let mut checked = check(access, writer, &plan, None).await?;
    let failure = if let Some(unconfirmed) = unconfirmed_release(access, &plan).await {
        Failure::of_release(unconfirmed)
    } else {
        access.check_encrypted_plan(&plan).await?;
        if let Some(question) = review_refresh(access, writer, &plan, purpose).await? {
            writer.ask(access, question).await?;
            checked = check(access, writer, &plan, None).await?;
        }
        let write = match purpose {
            RefreshPurpose::Store | RefreshPurpose::StoreOutputs => PlanWrite::Refresh(checked),
            RefreshPurpose::RecordMoves => PlanWrite::Moves(checked),
        };
        let applied = writer.perform(access, write, &[]).await?;
        if has_saved_state(access, &applied) {
            access
                .read_state()
                .await
                .map_err(|problem| with_errors_first(problem, &applied))?;
        }
        if applied.errors.is_empty() {
            return access.stop().check();
        }
        Failure::of(applied.errors)
    };
    retry::wait_or_explain(access, writer, failure, &mut Attempts::new(1, false)).await
}

/// If the person at the terminal must agree to this refresh, prints it and gives the question.
async fn review_refresh(
    access: &Access<'_>,
    writer: &mut Writer<'_>,
    plan: &Plan,
    purpose: RefreshPurpose,
) -> Result<Option<&'static str>> {
    if writer.has_answer() || !writer.request().prompts() {
        return writer.review_refresh(access, plan).await;
    }
    let question = match purpose {
        RefreshPurpose::Store => return Ok(None),
        RefreshPurpose::RecordMoves => "Record these moves in the state?",
        RefreshPurpose::StoreOutputs => "Store these outputs in the state?",
    };
    access.terraform().show(plan, &|_| true).await?;
    Ok(Some(question))
}

/// Gathers the evidence for `safety::check::plan`. `step` is None for a refresh.
async fn check<'p>(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    plan: &'p Plan,
    step: Option<&Step>,
) -> Result<CheckedPlan<'p>> {
    access.check_inputs(writer.request().approval().is_some())?;
    let providers = plans::providers_at_work(access.project(), access.state(), plan);
    tunnels::open(access, &providers).await?;
    let evidence = evidence::gather(access, &providers).await?;
    let checked = check::plan(writer.facts(access), plan, step, &evidence)?;
    if let Some(step) = step {
        let facts = writer.facts(access);
        let mut planned = cni::PlannedValues::new();
        for address in cni::values_needed(facts, step, &plan.changes) {
            if let Some(values) = access.terraform().planned_values(plan, address).await {
                planned.insert(address.clone(), values);
            }
        }
        cni::check_new_nodes(facts, step, &plan.changes, &planned)?;
        writer.check_step_values(access, plan).await?;
    } else {
        writer.check_refreshed_outputs(access, plan).await?;
    }
    Ok(checked)
}

/// Runs the `check_plan` hooks of the stages that the plan touches. Returns whether any ran.
async fn let_stages_veto(
    access: &Access<'_>,
    writer: &Writer<'_>,
    plan: &Plan,
    step: &Step,
) -> Result<bool> {
    let mut stages = BTreeSet::from([step.stage]);
    for change in &plan.changes {
        let block = change.address.block();
        stages.insert(writer.journal().stage_of(access.project(), &block));
    }
    hooks::check_plan(access, stages, plan).await
}

/// Applies the plan, and reports meanwhile which workloads it waits for. In an unattended run
/// nobody reads the diff first, so it is rendered while the apply runs.
async fn apply_and_watch(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    checked: CheckedPlan<'_>,
    items: &[Item],
    lacks_diff: bool,
) -> Result<Applied> {
    let plan = checked.plan();
    let ports = access.ports();
    if lacks_diff {
        access.emit(Event::DiffAwaited);
    }
    access.emit(Event::ActivityStarted {
        activity: Activity::Applying,
    });
    let show_diff = async {
        if lacks_diff {
            if let Err(problem) = ports.terraform.show(plan, &|_| true).await {
                let message = format!("the diff cannot be shown: {}", problem.title);
                ports.events.emit(Event::Warned { message });
            }
            ports.events.emit(Event::DiffEnded);
        }
    };
    let awaited = workloads::awaited_by_plan(access, plan);
    let apply = writer.perform(access, PlanWrite::Step(checked), items);
    let (_, applied) = tokio::join!(show_diff, workloads::watch_beside(ports, &awaited, apply));
    applied
}

/// Whether the backend now holds this apply's result. If Terraform refused the plan, the state is
/// someone else's work. If it could not save the state, the state lacks what the apply did.
fn has_saved_state(access: &Access<'_>, applied: &Applied) -> bool {
    let project = access.project();
    !errors::is_plan_refused(project, &applied.errors)
        && !project.has_error(&applied.errors, Class::StateNotSaved)
}

/// Reads the new state, and corrects it where it disagrees with Helm's own records.
async fn mend_releases(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    before: &State,
    plan: &Plan,
    applied: &Applied,
    time: &ApplyTime,
    failure: &mut Failure,
) -> Result<()> {
    access.read_state().await?;
    failure.unconfirmed_releases = restore::dropped(access, writer, before, plan, applied).await?;
    // Even if the gate stays closed, another provider of the cluster may reach the records.
    let regained = refused::regain_access(access, &failure.refused, applied).await;
    failure.closed_gate = regained.err();
    let unfinished = pending::settle(access, writer, plan, applied, time).await;
    failure.unconfirmed_releases.extend(unfinished);
    failure.left_out = failed_installs::adopt(access, writer, plan, applied, time).await?;
    Ok(())
}

fn with_errors_first(mut problem: Problem, applied: &Applied) -> Problem {
    problem.diagnostics.splice(..0, applied.errors.clone());
    problem
}
