//! Plans a step of `down`, after bringing up to date what a plan without a refresh relies on.
//!
//! A refresh plans the configuration too, and loses a cluster that is tainted or to be replaced.
//! Without one, the providers take their credentials from the state.

use std::rc::Rc;
use std::time::Duration;

use super::step::{Course, Turn};
use super::{Run, apply};
use crate::catalog::Class;
use crate::decide::program::{Kind, Step};
use crate::decide::{Blocks, failure, plans, targets};
use crate::gate;
use crate::model::change::Diagnostic;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::{Instance, State};
use crate::ports::terraform::{Plan, PlanMode, Scope};

/// Credentials that were read longer ago are read again before a step.
const CREDENTIALS_LIFETIME: Duration = Duration::from_secs(60);

pub async fn plan_for(run: &mut Run<'_>, refresh: bool, blocks: Option<&Blocks>) -> Result<Plan> {
    let targets = blocks.map(|blocks| targets::to_destroy(&run.reader.state, blocks));
    let targets = targets.map(|list| run.request.choice.narrow(list));
    let scope = targets.map_or(Scope::Whole, Scope::Targets);
    run.reader.plan(PlanMode::Destroy { refresh }, scope).await
}

/// What is left for a step to destroy.
pub fn doomed<'s>(run: &Run<'_>, state: &'s State, step: &Step) -> Vec<&'s Instance> {
    let all = state.in_blocks(&step.blocks);
    Vec::from_iter(all.filter(|it| run.request.choice.has_instance(&it.address)))
}

/// None once nothing is left of the step.
pub async fn plan(run: &mut Run<'_>, step: &Step, course: &mut Course) -> Result<Option<Plan>> {
    let (project, state) = (Rc::clone(&run.reader.project), Rc::clone(&run.reader.state));
    let doomed = doomed(run, &state, step);
    if doomed.is_empty() {
        let has_outputs = step.is_whole && !state.outputs.is_empty() && course.left != Some(0);
        return if has_outputs {
            plan_for_outputs(run).await
        } else {
            Ok(None)
        };
    }
    if course.left.take() == Some(doomed.len()) {
        let left = some_of(doomed.iter().map(|instance| &instance.address));
        return Err(
            Problem::failed(format!("the state still holds {left}")).hint("run this command again")
        );
    }
    // In an untargeted plan, a refresh would dial servers that are gone by now. So where a cloud
    // provider needs its data sources read, the plan stays targeted.
    let has_servers = project.gated_providers().next().is_some();
    let others = (project.workspace.providers.keys())
        .filter(|it| project.gated_providers().all(|gated| gated != *it));
    let needs_refresh = course.refreshes == Some(true) || !project.data_sources(others).is_empty();
    let is_whole = step.is_whole && !(has_servers && needs_refresh);
    let is_usual = step.kind == Kind::Destroy && !(is_whole && has_servers);
    let refresh = course.refreshes.unwrap_or(is_usual);
    open_gates(run, &doomed, course.has_failed).await?;
    if !refresh {
        renew_other_providers(run, &doomed).await?;
    }
    let served = doomed.iter().filter(|it| project.is_in_server(it));
    let servers = served.map(|it| project.provider_of(it).clone()).collect();
    let (state, reader) = (Rc::clone(&run.reader.state), &mut run.reader);
    reader.connect(&servers, &state).await?;
    let hint = "if the server is gone for good, take its objects out with `state rm`";
    gate::pass(reader, &servers)
        .await
        .map_err(|it| it.hint(hint))?;
    plan_for(run, refresh, (!is_whole).then_some(&step.blocks))
        .await
        .map(Some)
}

/// No target reaches the outputs that outlive the last resource.
async fn plan_for_outputs(run: &mut Run<'_>) -> Result<Option<Plan>> {
    let plan = plan_for(run, false, None).await?;
    let Some(error) = plan.errors.first() else {
        return Ok(Some(plan));
    };
    (run.reader).warn(format!("the outputs stay in the state: {}", error.summary));
    Ok(None)
}

pub fn review(run: &Run<'_>, plan: &Plan, course: &mut Course) -> Turn {
    let is_refreshed = plan.request.mode == PlanMode::Destroy { refresh: true };
    let is_locked = run.reader.project.has_error(&plan.errors, Class::Locked);
    let Some(error) = plan.errors.first().filter(|_| is_refreshed && !is_locked) else {
        return Turn::Apply;
    };
    // After a failed `up`, the configuration may not be plannable at all.
    (run.reader).warn(format!(
        "planning without a refresh, which failed: {}",
        error.summary
    ));
    (course.refreshes, course.has_failed) = (Some(false), true);
    Turn::PlanAgain
}

pub fn may_be_gone(run: &Run<'_>, errors: &[Diagnostic]) -> bool {
    errors.iter().any(failure::says_not_found)
        && !run.reader.project.has_error(errors, Class::StateNotSaved)
        && run.reader.ports.stop.check().is_ok()
}

/// Looks for what was deleted outside Terraform, and says whether another plan may now succeed.
pub async fn look_again(run: &mut Run<'_>, step: &Step, course: &mut Course) -> Result<bool> {
    if step.kind == Kind::Destroy {
        course.refreshes = Some(!course.has_failed);
        return Ok(!course.has_failed);
    }
    let (project, state) = (Rc::clone(&run.reader.project), Rc::clone(&run.reader.state));
    let left = Vec::from_iter(
        state
            .in_blocks(&step.blocks)
            .filter(|it| !plans::is_release(&it.address)),
    );
    let targets = targets::to_destroy(&state, &left.iter().map(|it| it.address.block()).collect());
    if targets.is_empty() {
        return Ok(false);
    }
    let refresh = run.reader.plan_with_moves(PlanMode::RefreshOnly, targets);
    let plan = refresh.await?;
    // A cluster's objects are forgotten only by the rules for that.
    let loses_cluster = (plan.vanished.iter()).any(|it| project.catalog.is_cluster(&it.block()));
    if !plan.errors.is_empty()
        || loses_cluster
        || !left.iter().any(|it| plan.vanished.contains(&it.address))
    {
        return Ok(false);
    }
    apply::store(run, plan, None).await?;
    Ok(left
        .iter()
        .any(|it| run.reader.state.find(&it.address).is_none()))
}

async fn open_gates(run: &mut Run<'_>, doomed: &[&Instance], has_failed: bool) -> Result<()> {
    let (project, reader) = (Rc::clone(&run.reader.project), &mut run.reader);
    let providers = project.providers_of(doomed.iter().copied());
    if providers.is_empty() {
        return Ok(());
    }
    let known = &reader.connections.known;
    let is_young = |it| {
        known
            .get(it)
            .is_some_and(|it| it.made.elapsed() < CREDENTIALS_LIFETIME)
    };
    // Without data sources a renewal costs nothing, and shows a kubeconfig that has changed.
    if has_failed || project.data_sources(&providers).is_empty() || !providers.iter().all(is_young)
    {
        reader.renew(&providers).await?;
    }
    gate::pass(reader, &providers).await?;
    if let Some((_, renewal)) = reader.renewal.take() {
        apply::store(run, renewal, None).await?;
    }

    // Where the gate cannot tell, a refresh can: a provider that is cut off finds no release.
    let reader = &mut run.reader;
    let releases = doomed.iter().filter(|it| plans::is_release(&it.address));
    let cluster = |it| reader.connections.verified(project.provider_of(it));
    let unchecked = releases.filter(|it| cluster(it).is_none_or(|it| !it.has_helm_records()));
    let unchecked = Blocks::from_iter(unchecked.map(|it| it.address.block()));
    if unchecked.is_empty() {
        return Ok(());
    }
    let refresh = reader.refresh(&unchecked).await?;
    if plans::dropped_releases(&refresh, &reader.state).is_empty() && refresh.errors.is_empty() {
        return Ok(());
    }
    let terraform = &run.request.command;
    let mut problem = Problem::failed(format!(
        "the Helm provider cannot find {}",
        some_of(&unchecked)
    ))
    .note("it says the same when its credentials are refused, and stagectl cannot read Helm's records")
    .hint("if stagectl lacks credentials, set `kubeconfig_command` under [gate] in stages.toml")
    .hint(format!(
        "or, for a release that is really gone: {terraform} state rm ADDRESS"
    ));
    problem.diagnostics = refresh.errors;
    Err(problem)
}

/// A cloud provider's token from a data source is as old as the last apply, too.
async fn renew_other_providers(run: &mut Run<'_>, doomed: &[&Instance]) -> Result<()> {
    let project = Rc::clone(&run.reader.project);
    let others = doomed.iter().filter(|it| !project.is_in_cluster(it));
    let mut sources = project.data_sources(others.map(|it| project.provider_of(it)));
    // What comes from within a cluster may have been drained or destroyed by now.
    sources.retain(|source| !project.rests_on_objects([source]));
    if sources.is_empty() {
        return Ok(());
    }
    let plan = run.reader.refresh(&sources).await?;
    match plan.errors.first() {
        None if plan.vanished.is_empty() => apply::store(run, plan, None).await?,
        None => {}
        Some(error) => run.reader.warn(format!(
            "going on with the stored {}, since reading anew failed: {}",
            some_of(&sources),
            error.summary
        )),
    }
    Ok(())
}
