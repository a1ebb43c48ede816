//! `drift`: one plan that is only read, and a look inside each Helm release.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::rules::{self, Edits};
use crate::engine::access::releases::{self, Presence};
use crate::engine::access::{Access, evidence, kubeconfigs};
use crate::engine::facts::plans;
use crate::engine::facts::survey::Survey;
use crate::engine::safety::identity::{ExpectedCluster, Identity};
use crate::model::address::{InstanceAddress, ProviderAddress, Providers};
use crate::model::change::Action;
use crate::model::drift::{Drift, Drifted, Field};
use crate::model::event::Activity;
use crate::model::problem::{Problem, Result};
use crate::model::state::Instance;
use crate::ports::host::Afterwards;
use crate::ports::terraform::{Plan, PlanMode, Scope};

/// What it has found before a failure stays in `drift`.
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
        if plan.errors.iter().any(|it| it.is_about_input()) {
            return Err(problem);
        }
        drift.skip("the resources' attributes", "Terraform could not plan");
        drift.problem = Some(problem);
    }

    let cut_off = cut_off(access, &live, plan).await?;
    let mut doubted = BTreeSet::new();
    let mut installed = Vec::new();
    for (provider, reason) in &cut_off {
        drift.skip(format!("the objects of provider {provider}"), reason);
        let objects = ExpectedCluster::of(&project, &state, provider).objects();
        doubted.extend(objects.map(|object| &object.address));
    }
    let dropped = plans::dropped_releases(plan, &state);
    for release in state
        .managed()
        .filter(|it| plans::is_release(&it.address) && !it.deposed)
    {
        if doubted.contains(&release.address) {
            continue;
        }
        if !dropped.iter().any(|it| it.address == release.address) {
            installed.push(release);
            continue;
        }
        let reason = match releases::presence(access, &releases::stored_name(access, release)).await
        {
            Presence::Gone => continue,
            Presence::Unanswered(fault) => fault,
            _ => "the provider reports it as gone, and the cluster does not confirm that".into(),
        };
        drift.skip(&release.address, reason);
        doubted.insert(&release.address);
    }
    let is_doubted = |address: &InstanceAddress| doubted.contains(address);
    let edits = edits(access, plan).await?;
    rules::sort(&state, &survey, &edits, is_doubted, drift);
    for release in installed {
        let repair = super::releases::compare(access, plan, release, drift).await?;
        if !plan.named().contains(&release.address) {
            drift
                .drifted
                .extend(repair.and_then(|it| other_revision(release, it.revision)));
        }
    }
    access.stop().check()
}

/// The providers whose answers say nothing of the state's objects, each with the reason.
async fn cut_off(
    access: &mut Access<'_>,
    live: &Providers,
    plan: &Plan,
) -> Result<BTreeMap<ProviderAddress, String>> {
    let project = Rc::clone(access.project());
    let state = Rc::clone(access.state());
    let mut reasons = BTreeMap::new();
    let mut reachable = live.clone();
    for provider in reachable.extract_if(.., |it| plans::awaits_its_server(&project, it, plan)) {
        let reason = "it is configured from resources that the plan would create";
        reasons.insert(provider, reason.to_owned());
    }
    access.connect_from(&reachable, plan).await?;
    for (provider, seen) in evidence::gather(access, &reachable).await? {
        let claim = ExpectedCluster::of(&project, &state, &provider);
        let reason = match claim.check(&seen) {
            Err(problem) => problem.title,
            Ok(()) if claim.identity(&seen) != Identity::Same && seen.holds == Some(false) => {
                "its cluster has none of the state's objects, and may be another".to_owned()
            }
            Ok(()) => continue,
        };
        reasons.insert(provider, reason);
    }
    Ok(reasons)
}

/// Costs a call, so only where the plan changes something that exists.
async fn edits(access: &Access<'_>, plan: &Plan) -> Result<Edits> {
    let mut actions = plan.changes.iter().map(|change| change.action);
    if !plan.errors.is_empty() || !actions.any(|it| matches!(it, Action::Update | Action::Replace))
    {
        return Ok(Edits::new());
    }
    let file = access.terraform().plan_json(plan).await?;
    let json = access
        .ports()
        .host
        .read(&file)
        .and_then(|it| serde_json::from_str(&it).ok());
    let json = json.ok_or_else(|| Problem::failed("cannot read the plan as JSON"))?;
    Ok(rules::edits(&json))
}

/// After a `helm upgrade` by hand the objects fit the manifest, and the provider sees no change.
fn other_revision(release: &Instance, found: u32) -> Option<Drifted> {
    let places = ["/metadata/revision", "/metadata/0/revision"];
    let stored = places
        .iter()
        .find_map(|it| release.attributes.pointer(it)?.as_u64())?;
    let field = Field {
        wanted: Some(stored.to_string()),
        found: Some(found.to_string()),
        ..Field::named("revision")
    };
    (stored != u64::from(found)).then(|| Drifted {
        left: Some("Helm made that revision outside Terraform".to_owned()),
        ..Drifted::new(&release.address, vec![field])
    })
}
