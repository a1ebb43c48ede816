//! Finds out, while nothing has changed yet, all that the program is made from.

use std::rc::Rc;

use serde_json::Value;

use super::apply::Failure;
use super::{Run, build, interrupted_drain, outgoing, question, reach, repair, step};
use crate::decide::failure::Attempts;
use crate::decide::survey::{self, Survey};
use crate::decide::{Findings, Providers, plans, request};
use crate::model::address::{ProviderAddress, Target};
use crate::model::event::Activity;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;

use crate::ports::terraform::PlanMode::Normal;
use crate::ports::terraform::{Plan, Scope};
use crate::reader::releases::doubt_about;
use crate::reader::{Reader, sighting};
use crate::workspace::Wanted;

pub async fn take(run: &mut Run<'_>) -> Result<()> {
    if run.request.destroys {
        start_afresh(run);
        return reach::survey(run).await;
    }
    let (project, state) = (Rc::clone(&run.reader.project), Rc::clone(&run.reader.state));
    request::check_waits(&project)?;
    request::check_up(run.facts())?;
    let steps = (project.split.steps()).filter(|(stage, _)| run.request.covers_stage(*stage));
    let gates = steps.flat_map(|(_, step)| step.gates.iter().cloned());
    let gates = gates.filter(|it| project.catalog.is_cluster_provider(it));
    check_exec_plugins(&run.reader, &gates.collect()).await?;
    if !state.tainted().is_empty() {
        let tainted = some_of(state.tainted());
        (run.reader).note(format!(
            "tainted by an earlier failure, and to be replaced: {tainted}"
        ));
    }
    for_up(run).await?;
    repair::warn_of_charts(run).await;
    let mut survey = run.findings.survey.iter();
    survey.try_for_each(|it| request::check_replacements(run.facts(), it))
}

fn start_afresh(run: &mut Run<'_>) {
    run.done.blocks.clear();
    run.findings = Findings {
        state: Rc::clone(&run.reader.state),
        moves: Vec::from_iter(run.reader.moves.keys().cloned().map(Target::Resource)),
        ..Findings::default()
    };
}

/// A first build needs no survey, unless it is to be shown, compared with an approval, or cut down
/// to a choice.
pub async fn for_up(run: &mut Run<'_>) -> Result<()> {
    start_afresh(run);
    let (project, state) = (Rc::clone(&run.reader.project), Rc::clone(&run.reader.state));
    let is_shown = run.preview.is_some() || question::is_due(run);
    let is_needed = is_shown || run.request.approval().is_some() || run.request.choice.is_made();
    if state.managed().next().is_none() && !is_needed {
        return Ok(());
    }
    let mut unwritten = project.providers_of(state.managed());
    unwritten.retain(|provider| !project.workspace.providers.contains_key(provider));
    sighting::check(&mut run.reader, &unwritten).await?;

    let plan = plan(run).await?;
    let reader = &mut run.reader;
    let providers = plans::providers_at_work(&project, &state, &plan);
    let mut doubt = None;
    if plan.errors.is_empty() {
        reader.connect_from(&providers, &plan).await?;
        sighting::check(reader, &providers).await?;
        let dropped = project.providers_of(plans::dropped_releases(&plan, &state));
        if dropped.is_subset(&providers) {
            doubt = doubt_about(reader, &plan).await;
        }
        reader.kept = Some(plan.clone());
    } else {
        // Its credentials may be unread, so the stored ones do for this and are then dropped.
        sighting::check(
            reader,
            &(&providers & &project.providers_of(state.managed())),
        )
        .await?;
        reader.connections.known.clear();
    }
    let mut survey = Survey::new(&project, &state, plan, doubt);
    if survey.is_complete() && survey.spans_steps(&project, &state) {
        for provider in &providers {
            let failing = reader.probe_once(provider).await?;
            survey.is_shut_out |= failing.is_some() && reader.server(provider).is_ok();
        }
    }
    let hidden = crate::decide::empty_identities::replacements(run.facts(), &survey.plan.errors);
    survey.plan.changes.extend(hidden);
    let reader = &run.reader;
    let is_idle = survey.is_complete() && !survey.plan.has_changes && run.request.is_whole();
    survey.stores_edges = is_idle && build::stores_edges(reader, &survey.plan).await;
    (run.planned).extend(survey.plan.changes.iter().map(|it| it.address.clone()));
    let moved = survey.changes().filter_map(|it| it.moved_from.clone());
    let unwritten = moved.filter(|from| !reader.moves.contains_key(from));
    run.findings.moves.extend(unwritten.map(Target::Resource));
    run.findings.survey = Some(survey);
    Box::pin(interrupted_drain::survey(run)).await?;
    repair::find(run).await?;
    outgoing::survey(run).await
}

/// Its errors, if any, are ones that the steps may cure.
async fn plan(run: &mut Run<'_>) -> Result<Plan> {
    let project = Rc::clone(&run.reader.project);
    let mut attempts = Attempts::new(project.config.max_attempts, false);
    loop {
        let plan = (run.reader)
            .plan_as(Activity::Surveying, Normal, Scope::Whole)
            .await?;
        run.check_inputs()?;
        let errors = survey::incurable(run.facts(), &plan);
        if errors.is_empty() || Box::pin(interrupted_drain::may_cure(run, &plan, &errors)).await? {
            return Ok(plan);
        }
        let may_be_misjudged = project.split.stages.len() > 1
            && errors
                .iter()
                .all(|it| survey::may_miss_something(&project, it))
            && !plan.changes.is_empty();
        if let Err(mut problem) = step::retry(run, Failure::of(errors), &mut attempts).await {
            let hint = "if an earlier stage cures this, apply it first with --through STAGE";
            problem
                .hints
                .extend(may_be_misjudged.then(|| hint.to_owned()));
            return Err(problem);
        }
    }
}

/// A plugin that is named by its path may be written by an earlier stage, and is not checked.
pub async fn check_exec_plugins(reader: &Reader<'_>, providers: &Providers) -> Result<()> {
    let blocks = &reader.project.workspace.providers;
    let uses_exec = |provider: &&ProviderAddress| {
        let mut names = (blocks.get(*provider).into_iter()).flat_map(|it| &it.arguments);
        names.any(|name| name.split('.').any(|part| part == "exec"))
    };
    let providers = Vec::from_iter(providers.iter().filter(uses_exec));
    let wanted = Vec::from_iter(providers.iter().map(|it| Wanted::Provider((*it).clone())));
    let evaluated = reader.evaluate(&wanted, &reader.state).await;
    for (provider, arguments) in providers.into_iter().zip(evaluated.unwrap_or_default()) {
        let values = Value::Object(arguments.values);
        let is_missing = |name: &&str| !name.contains('/') && !reader.ports.host.is_on_path(name);
        if let Some(missing) = commands(&values, false).into_iter().find(is_missing) {
            let places = blocks[provider].location.iter();
            return Err(
                Problem::usage(format!("the exec plugin `{missing}` is not on PATH"))
                    .notes(places.map(|at| format!("provider {provider} runs it, at {at}")))
                    .hint("install it, or give its full path as `command`"),
            );
        }
    }
    Ok(())
}

/// Every `exec.command` in a provider's arguments, however the provider nests it.
fn commands(value: &Value, is_exec: bool) -> Vec<&str> {
    match value {
        Value::Array(items) => Vec::from_iter(items.iter().flat_map(|it| commands(it, is_exec))),
        Value::Object(_) if is_exec => Vec::from_iter(value["command"].as_str()),
        Value::Object(all) => {
            Vec::from_iter(all.iter().flat_map(|(k, it)| commands(it, k == "exec")))
        }
        _ => Vec::new(),
    }
}
