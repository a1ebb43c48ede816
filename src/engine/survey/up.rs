//! The survey of `up`: one untargeted plan, and a look into the clusters that it concerns.

use std::rc::Rc;

use super::start_afresh;
use crate::engine::access::releases::unconfirmed_release;
use crate::engine::access::{Access, evidence, exec_plugins, kubeconfig_writers};
use crate::engine::facts::releases::tainted_to_replace;
use crate::engine::facts::survey::{self, Survey};
use crate::engine::facts::{empty_identities, plans};
use crate::engine::program::{self, Findings};
use crate::engine::safety::{self, guard, identity};
use crate::engine::step::module_paths;
use crate::engine::step::recovery::Attempts;
use crate::engine::step::retry::{self, Failure};
use crate::engine::writer::Writer;
use crate::engine::{drain, drift};
use crate::model::address::{Blocks, Providers, Target};
use crate::model::event::Activity;
use crate::model::problem::Result;
use crate::model::some_of;
use crate::ports::terraform::{Plan, PlanMode, Scope};

pub async fn take(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &mut Findings,
) -> Result<()> {
    let request = writer.request();
    let project = Rc::clone(access.project());
    safety::request::check_waits(&project)?;
    safety::request::check_up(writer.facts(access))?;
    let steps = project
        .split
        .steps()
        .filter(|(stage, _)| request.covers_stage(*stage));
    let mut gates = Providers::from_iter(steps.flat_map(|(_, step)| step.gates.iter().cloned()));
    gates.retain(|provider| project.catalog.is_cluster_provider(provider));
    exec_plugins::check(access, &gates).await?;
    let tainted = tainted_to_replace(access.state());
    if !tainted.is_empty() {
        access.note(format!(
            "tainted by an earlier failure, and to be replaced: {}",
            some_of(tainted)
        ));
    }

    take_again(access, writer, findings).await?;
    if let Some(survey) = &findings.survey {
        drift::warn_of_charts(access, request, survey).await;
        safety::request::check_replacements(writer.facts(access), survey)?;
    }
    Ok(())
}

/// The part of the survey that is repeated after a hook has changed an input.
pub async fn take_again(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &mut Findings,
) -> Result<()> {
    start_afresh(access, writer, findings);
    let request = writer.request();
    // A first build needs no survey, unless it is to be shown, compared with an approval, or cut
    // down to a selection.
    let is_first_build = access.state().managed().next().is_none();
    let is_shown = request.only_plans || writer.is_question_due();
    let is_needed =
        !is_first_build || is_shown || request.approval().is_some() || request.selection.is_made();
    if !is_needed {
        return Ok(());
    }
    evidence::check_providers_without_block(access).await?;

    let plan = plan(access, writer).await?;
    let survey = examine(access, writer, plan).await?;
    if Box::pin(module_paths::settle(access, writer, &survey.plan)).await? {
        return Box::pin(take_again(access, writer, findings)).await;
    }
    Box::pin(super::write_only::review(access, writer, &survey.plan)).await?;
    for change in &survey.plan.changes {
        findings.planned.insert(change.address.clone());
    }
    // When a resource gains or loses `count`, Terraform moves it without a `moved` block.
    for old_address in survey
        .changes()
        .filter_map(|change| change.moved_from.as_ref())
    {
        if !access.pending_moves().contains_key(old_address) {
            findings.moves.push(Target::Resource(old_address.clone()));
        }
    }
    findings.interrupted_drains =
        Box::pin(drain::undo::survey(access, request, &survey.plan)).await?;
    if request.may_repair() {
        (findings.repairs, findings.not_compared) =
            drift::find_repairs(access, request, &survey).await?;
    }
    let surveyed = Vec::from_iter(survey.changes().cloned());
    findings.survey = Some(survey);

    // A run that the cluster guard is about to refuse need not look into the cluster.
    let facts = writer.facts(access);
    let is_refused = !request.only_plans && guard::check(facts, surveyed.iter()).is_err();
    if is_refused || drain::rules::before_replace::clusters(facts, &surveyed).is_empty() {
        return Ok(());
    }
    // The program has only the changes that `--through`, `--only` and `--target` leave.
    let changes = Vec::from_iter(program::make(facts, findings)?.changes().cloned());
    findings.drains =
        drain::before_replace::survey(access, writer, &changes, &mut findings.undrained).await?;
    Ok(())
}

/// Makes the untargeted plan. Any errors that it still has are ones that the steps may cure.
async fn plan(access: &mut Access<'_>, writer: &mut Writer<'_>) -> Result<Plan> {
    let request = writer.request();
    let project = Rc::clone(access.project());
    let mut attempts = Attempts::new(project.config.max_attempts, false);
    loop {
        let plan = access
            .plan_as(Activity::Surveying, PlanMode::Normal, Scope::Whole)
            .await?;
        access.check_inputs(request.approval().is_some())?;
        let errors = survey::incurable(writer.facts(access), &plan);
        if errors.is_empty()
            || Box::pin(drain::undo::may_cure(access, request, &plan, &errors)).await?
        {
            return Ok(plan);
        }
        let may_be_misjudged = project.split.stages.len() > 1
            && !plan.changes.is_empty()
            && errors
                .iter()
                .all(|error| survey::may_miss_something(&project, error));
        match retry::wait_or_explain(access, writer, Failure::of(errors), &mut attempts).await {
            Ok(()) => {}
            Err(problem) if may_be_misjudged => {
                return Err(problem
                    .hint("if an earlier stage cures this, apply it first with --through STAGE"));
            }
            Err(problem) => return Err(problem),
        }
    }
}

/// Checks that the plan was made against the state's clusters, and finds out how far it can be
/// trusted.
async fn examine(access: &mut Access<'_>, writer: &Writer<'_>, plan: Plan) -> Result<Survey> {
    let project = Rc::clone(access.project());
    let state = Rc::clone(access.state());
    let providers = plans::providers_at_work(&project, &state, &plan);
    let mut unconfirmed = None;
    let mut awaited_writers = Blocks::new();
    if plan.errors.is_empty() {
        access.connect_from(&providers, &plan).await?;
        let seen = evidence::check(access, &providers).await?;
        if writer.request().covers_everything() {
            identity::check_changes(writer.facts(access), &seen, &plan.changes)?;
        }
        let dropped = project.providers_of(plans::dropped_releases(&plan, &state));
        if dropped.is_subset(&providers) {
            unconfirmed = unconfirmed_release(access, &plan).await;
        }
        if unconfirmed.is_some() {
            awaited_writers = kubeconfig_writers::awaited(access, &providers).await?;
        }
        access.cache_plan(plan.clone());
    } else {
        // A failed plan may not have read its credentials, so this check uses the stored ones.
        let with_objects = &providers & &project.providers_of(state.managed());
        evidence::check(access, &with_objects).await?;
        awaited_writers = kubeconfig_writers::awaited(access, &with_objects).await?;
        access.forget_credentials();
    }

    let mut survey = Survey::new(&project, &state, plan, unconfirmed);
    survey.kubeconfig_writers = awaited_writers;
    if survey.is_complete() && survey.spans_steps(&project, &state) {
        for provider in &providers {
            let failing = access.probe_once(provider).await?;
            survey.has_closed_gate |= failing.is_some() && access.server(provider).is_ok();
        }
    }
    let hidden = empty_identities::replacements(writer.facts(access), &survey.plan.errors);
    survey.plan.changes.extend(hidden);
    let is_idle =
        survey.is_complete() && !survey.plan.has_changes && writer.request().covers_everything();
    survey.stores_dependencies = is_idle && access.would_store_dependencies(&survey.plan).await;
    Ok(survey)
}
