//! Finds drift with one plan, which is never applied, and with a look inside each Helm release.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::records::{self, Undeployed};
use super::rules::{self, Edits, Evidence};
use crate::engine::access::releases::{self, Presence};
use crate::engine::access::{Access, answers, evidence, kubeconfigs};
use crate::engine::facts::answers::reading;
use crate::engine::facts::every_plan;
use crate::engine::facts::plans;

use crate::engine::safety::identity::{ExpectedCluster, Identity};
use crate::model::address::{Blocks, ProviderAddress, Providers};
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
        let reason = "it is empty; if something was built, the state is lost, or the environment, \
                      workspace or backend is the wrong one";
        drift.skip("the state", reason);
        return Ok(());
    }
    kubeconfigs::place(access, Afterwards::Undo)?;
    let live = project.providers_of(state.managed());
    evidence::check_providers_without_block(access).await?;

    let plan = access.plan_as(Activity::Surveying, PlanMode::Normal, Scope::Whole);
    let plan = &plan.await?;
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

    let mut edits = edits(access, plan).await?;
    let mut uninstalled = BTreeSet::new();
    let mut comparable = Vec::new();
    let changed = plan.named();
    for release in installed {
        let address = &release.address;
        // The provider plans a change for every release that is not deployed.
        let mut undeployed = None;
        if changed.contains(address) {
            undeployed = records::undeployed(access, release).await;
        }
        match undeployed {
            Some(Undeployed::Uninstalled) => {
                uninstalled.insert(address);
            }
            Some(Undeployed::OwnAttempt(record)) => {
                edits.remove(address);
                let reason = format!(
                    "Terraform's own revision {} is {}, so an `up` has yet to finish",
                    record.revision, record.status
                );
                drift.skip(address, reason);
            }
            None => comparable.push(release),
        }
    }
    let mut planned = BTreeMap::new();
    if plan.has_changes && plan.errors.is_empty() {
        planned = access.terraform().edits(plan).await?;
    }
    let evidence = Evidence {
        edits,
        in_every_plan: in_every_plan(access, plan, &planned).await?,
        unconfirmed,
        uninstalled,
    };
    rules::classify_changes(&state, plan, &evidence, drift);
    drift.pending_outputs = every_plan::pending_outputs(&project, &planned);
    for release in comparable {
        if super::releases::compare(access, plan, release, drift)
            .await?
            .is_some()
        {
            records::compare(access, plan, &planned, release, drift).await?;
        }
    }
    access.stop().check()
}

/// Finds the changes that no apply can settle. It reads a data source again if that decides it.
pub async fn in_every_plan(
    access: &mut Access<'_>,
    plan: &Plan,
    planned: &crate::model::edits::Edits,
) -> Result<every_plan::Reasons> {
    let project = Rc::clone(access.project());
    let state = Rc::clone(access.state());
    let find = |steady: &Blocks| every_plan::find(&project, &state, &plan.changes, planned, steady);
    let reasons = find(&Blocks::new());
    let sources = every_plan::doubtful_sources(&project, &reasons);
    if sources.is_empty() {
        return Ok(reasons);
    }
    let first = answers::of_plan(access, plan).await?;
    let second = Box::pin(answers::read_again(access, &sources, &first)).await?;
    let stored = reading(&project, &state);
    let steady = every_plan::steady_among(sources, &stored, &first, second);
    Ok(find(&steady))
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
        access.project(),
        &access.terraform().refreshed_changes(plan).await?,
    ))
}
