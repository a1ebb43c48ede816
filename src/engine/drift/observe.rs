//! Finds drift with one plan, which is never applied, and with a look inside each Helm release.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::rules::{self, Edits};
use crate::engine::access::releases::{self, Presence};
use crate::engine::access::{Access, evidence, kubeconfigs};
use crate::engine::facts::plans;
use crate::engine::facts::survey::Survey;
use crate::engine::safety::identity::{ExpectedCluster, Identity};
use crate::model::address::{ProviderAddress, Providers};
use crate::model::change::Action;
use crate::model::drift::Drift;
use crate::model::event::Activity;
use crate::model::problem::Result;
use crate::ports::host::Afterwards;
use crate::ports::terraform::{Plan, PlanMode, Scope};

/// Adds its findings to `drift`. If it fails half-way, the findings so far stay there.
pub async fn find(access: &mut Access<'_>, drift: &mut Drift) -> Result<()> {
    access.read_state().await?;
    let project = Rc::clone(access.project());
    let state = Rc::clone(access.state());
    drift.resources = state.managed().count();
    if drift.resources == 0 {
        access.warn("the state is empty, so there is nothing to compare");
        return Ok(());
    }
    kubeconfigs::place(access, Afterwards::Undo)?;
    let live = project.providers_of(state.managed());
    evidence::check_providers_without_block(access).await?;

    let plan = access.plan_as(Activity::Surveying, PlanMode::Normal, Scope::Whole);
    let survey = Survey::new(&project, &state, plan.await?, None);
    let plan = &survey.plan;
    if !plan.errors.is_empty() {
        let problem = access.failure("Terraform could not plan", &plan.errors);
        if plan.errors.iter().any(|error| error.is_about_input()) {
            return Err(problem);
        }
        drift.skip("the resources' attributes", "Terraform could not plan");
        drift.problem = Some(problem);
    }

    let cut_off = cut_off(access, &live, plan).await?;
    let mut unconfirmed = BTreeSet::new();
    let mut installed = Vec::new();
    for (provider, reason) in &cut_off {
        drift.skip(format!("the objects of provider {provider}"), reason);
        let objects = ExpectedCluster::of(&project, &state, provider).objects();
        unconfirmed.extend(objects.map(|object| &object.address));
    }
    let dropped = plans::dropped_releases(plan, &state);
    for release in state
        .managed()
        .filter(|instance| plans::is_release(&instance.address) && !instance.deposed)
    {
        if unconfirmed.contains(&release.address) {
            continue;
        }
        if !dropped.iter().any(|other| other.address == release.address) {
            installed.push(release);
            continue;
        }
        let name = releases::stored_name(access, release);
        let reason = match releases::presence(access, &name).await {
            Presence::Gone => continue,
            Presence::Unanswered(fault) => fault,
            _ => "the provider reports it as gone, and the cluster does not confirm that".into(),
        };
        drift.skip(&release.address, reason);
        unconfirmed.insert(&release.address);
    }
    let edits = edits(access, plan).await?;
    rules::classify_changes(&state, &survey, &edits, &unconfirmed, drift);
    for release in installed {
        let repair = super::releases::compare(access, plan, release, drift).await?;
        if !plan.named().contains(&release.address)
            && let Some(repair) = repair
            && let Some(drifted) = rules::other_revision(release, repair.revision)
        {
            drift.drifted.push(drifted);
        }
    }
    access.stop().check()
}

/// Finds the providers that may not reach the state's cluster, each with the reason. What the plan
/// says about their objects cannot be trusted.
async fn cut_off(
    access: &mut Access<'_>,
    live: &Providers,
    plan: &Plan,
) -> Result<BTreeMap<ProviderAddress, String>> {
    let project = Rc::clone(access.project());
    let state = Rc::clone(access.state());
    let mut reasons = BTreeMap::new();
    let mut reachable = live.clone();
    let awaits_its_server =
        |provider: &ProviderAddress| plans::awaits_its_server(&project, provider, plan);
    for provider in reachable.extract_if(.., awaits_its_server) {
        let reason = "it is configured from resources that the plan would create";
        reasons.insert(provider, reason.to_owned());
    }
    access.connect_from(&reachable, plan).await?;
    for (provider, seen) in evidence::gather(access, &reachable).await? {
        let expected = ExpectedCluster::of(&project, &state, &provider);
        let reason = match expected.check(&seen) {
            Err(problem) => problem.title,
            Ok(()) if expected.identity(&seen) != Identity::Same && seen.holds == Some(false) => {
                "its cluster has none of the state's objects, and may be another".to_owned()
            }
            Ok(()) => continue,
        };
        reasons.insert(provider, reason);
    }
    Ok(reasons)
}

/// Finds the drifted attributes. That costs a Terraform call, so it is skipped unless the plan
/// updates or replaces something.
async fn edits(access: &Access<'_>, plan: &Plan) -> Result<Edits> {
    let mut actions = plan.changes.iter().map(|change| change.action);
    let changes_existing = actions.any(|action| matches!(action, Action::Update | Action::Replace));
    if !plan.errors.is_empty() || !changes_existing {
        return Ok(Edits::new());
    }
    Ok(rules::edits(
        &access.terraform().refreshed_changes(plan).await?,
    ))
}
