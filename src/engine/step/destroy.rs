//! Plans a step of `down`.
//!
//! A refresh also plans the configuration, in which a tainted or replaced cluster has no endpoint
//! yet. So objects in a cluster are destroyed without a refresh. The providers then take their
//! credentials from the state. The relay replaces an old token, and any other credential that has
//! changed is stored first.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::Review;
use super::apply::{self, RefreshPurpose};
use super::recovery::StepHistory;
use crate::engine::access::{Access, gate};
use crate::engine::facts::request::Request;
use crate::engine::facts::step::{Step, StepKind};
use crate::engine::facts::{plans, targets};
use crate::engine::writer::Writer;
use crate::model::address::Blocks;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::{Instance, State};
use crate::ports::terraform::{Plan, PlanMode, Scope};
use crate::project::catalog::Class;

/// Credentials older than this are read again before a step.
const CREDENTIALS_LIFETIME: Duration = Duration::from_secs(60);

/// Plans to destroy these blocks or, with None, the whole workspace.
pub async fn plan_for(
    access: &mut Access<'_>,
    request: &Request,
    refresh: bool,
    blocks: Option<&Blocks>,
) -> Result<Plan> {
    let scope = match blocks {
        Some(blocks) => Scope::Targets(
            request
                .selection
                .narrow(targets::to_destroy(access.state(), blocks)),
        ),
        None => Scope::Whole,
    };
    access.plan(PlanMode::Destroy { refresh }, scope).await
}

pub fn left_to_destroy<'s>(request: &Request, state: &'s State, step: &Step) -> Vec<&'s Instance> {
    let instances = state.in_blocks(&step.blocks);
    instances
        .filter(|instance| request.selection.has_instance(&instance.address))
        .collect()
}

/// Returns None once the step has nothing left to destroy.
pub(super) async fn plan(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    step: &Step,
    history: &mut StepHistory,
) -> Result<Option<Plan>> {
    let request = writer.request();
    let project = Rc::clone(access.project());
    let state = Rc::clone(access.state());
    let doomed = left_to_destroy(request, &state, step);
    if doomed.is_empty() {
        let has_outputs =
            step.is_untargeted && !state.outputs.is_empty() && history.instances_left != Some(0);
        if has_outputs {
            return plan_for_outputs(access, request).await;
        }
        return Ok(None);
    }
    let has_made_no_progress = history.instances_left.take() == Some(doomed.len());
    if has_made_no_progress {
        let left = some_of(doomed.iter().map(|instance| &instance.address));
        return Err(
            Problem::failed(format!("the state still holds {left}")).hint("run this command again")
        );
    }

    // In an untargeted plan, a refresh would dial servers that are gone by now. So where a cloud
    // provider needs its data sources read, the plan stays targeted.
    let gated = BTreeSet::from_iter(project.gated_providers());
    let cloud_providers = project
        .workspace
        .providers
        .keys()
        .filter(|provider| !project.has_gate(provider));
    let needs_refresh =
        history.refreshes == Some(true) || !project.data_sources(cloud_providers).is_empty();
    let is_untargeted = step.is_untargeted && (gated.is_empty() || !needs_refresh);
    let usually_refreshes = step.kind == StepKind::Destroy && (gated.is_empty() || !is_untargeted);
    let refresh = history.refreshes.unwrap_or(usually_refreshes);

    open_cluster_gates(access, writer, &doomed, history.has_failed).await?;
    if !refresh {
        renew_other_providers(access, writer, &doomed).await?;
    }
    open_server_gates(access, &doomed).await?;
    let blocks = (!is_untargeted).then_some(&step.blocks);
    plan_for(access, request, refresh, blocks).await.map(Some)
}

/// Outputs can outlive the last resource, and only an untargeted plan removes them.
async fn plan_for_outputs(access: &mut Access<'_>, request: &Request) -> Result<Option<Plan>> {
    let plan = plan_for(access, request, false, None).await?;
    let Some(error) = plan.errors.first() else {
        return Ok(Some(plan));
    };
    access.warn(format!("the outputs stay in the state: {}", error.summary));
    Ok(None)
}

/// If a plan with a refresh has failed, the step tries one without. After a failed `up`, the
/// configuration may not be plannable at all, and a refresh needs to plan it.
pub(super) fn review(access: &Access<'_>, plan: &Plan, history: &mut StepHistory) -> Review {
    let Some(error) = plan.errors.first() else {
        return Review::Apply;
    };
    if !plan.is_refreshed() || access.project().has_error(&plan.errors, Class::Locked) {
        return Review::Apply;
    }
    access.warn(format!(
        "planning without a refresh, which failed: {}",
        error.summary
    ));
    history.refreshes = Some(false);
    history.has_failed = true;
    Review::PlanAgain
}

/// Looks for what was deleted outside Terraform, and returns whether another plan may now succeed.
pub(super) async fn refresh_deleted(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    step: &Step,
    history: &mut StepHistory,
) -> Result<bool> {
    if step.kind == StepKind::Destroy {
        history.refreshes = Some(!history.has_failed);
        return Ok(!history.has_failed);
    }
    let state = Rc::clone(access.state());
    let mut left = Vec::from_iter(
        state
            .in_blocks(&step.blocks)
            .map(|instance| &instance.address),
    );
    left.retain(|address| !plans::is_release(address));
    let blocks = Blocks::from_iter(left.iter().map(|address| address.block()));
    let targets = targets::to_destroy(&state, &blocks);
    if targets.is_empty() {
        return Ok(false);
    }
    let plan = access
        .plan_with_moves(PlanMode::RefreshOnly, targets)
        .await?;
    // If a cluster has vanished, this refresh is not stored. Only the survey may decide to forget
    // the objects of a lost cluster.
    let catalog = &access.project().catalog;
    let loses_cluster = plan
        .vanished
        .iter()
        .any(|address| catalog.is_cluster(&address.block()));
    let finds_one_gone = left.iter().any(|address| plan.vanished.contains(address));
    if !plan.errors.is_empty() || loses_cluster || !finds_one_gone {
        return Ok(false);
    }
    apply::refresh(access, writer, plan, RefreshPurpose::Store).await?;
    Ok(left
        .iter()
        .any(|address| access.state().find(address).is_none()))
}

/// Waits for the clusters that hold these objects, and sees to it that the providers get fresh
/// credentials.
async fn open_cluster_gates(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    doomed: &[&Instance],
    has_failed: bool,
) -> Result<()> {
    let providers = access.project().providers_of(doomed.iter().copied());
    if providers.is_empty() {
        return Ok(());
    }
    let are_recent = providers.iter().all(|provider| {
        access
            .connections()
            .age(provider)
            .is_some_and(|age| age < CREDENTIALS_LIFETIME)
    });
    // A renewal that costs nothing is always made, since it shows a kubeconfig that has changed.
    if has_failed || !are_recent || access.is_renewal_free(&providers) {
        access.renew(&providers).await?;
    }
    gate::pass(access, &providers).await?;
    if let Some(renewal) = access.take_renewal_to_store(has_failed).await {
        Box::pin(apply::refresh(
            access,
            writer,
            renewal,
            RefreshPurpose::Store,
        ))
        .await?;
    }
    check_unreadable_releases(access, doomed).await
}

/// If stagectl cannot read Helm's records, an open gate does not prove that the provider can. A
/// refresh does prove it, since a provider that is cut off finds no release.
async fn check_unreadable_releases(access: &mut Access<'_>, doomed: &[&Instance]) -> Result<()> {
    let mut unchecked = Blocks::new();
    for release in doomed
        .iter()
        .filter(|instance| plans::is_release(&instance.address))
    {
        let cluster = access
            .connections()
            .verified(access.project().provider_of(release));
        if cluster.is_none_or(|cluster| !cluster.has_helm_records()) {
            unchecked.insert(release.address.block());
        }
    }
    if unchecked.is_empty() {
        return Ok(());
    }
    let refresh = access.refresh(&unchecked).await?;
    if plans::dropped_releases(&refresh, access.state()).is_empty() && refresh.errors.is_empty() {
        return Ok(());
    }
    let terraform = access.terraform().command();
    let mut problem = Problem::failed(format!(
        "the Helm provider cannot find {}",
        some_of(&unchecked)
    ))
    .note(
        "the provider says the same when its credentials are refused, and stagectl cannot \
         read Helm's records to tell which it is",
    )
    .hint("if stagectl lacks credentials, set `kubeconfig_command` under [gate] in stages.toml")
    .hint(format!(
        "or, for a release that is really gone: {terraform} state rm ADDRESS"
    ));
    problem.diagnostics = refresh.errors;
    Err(problem)
}

/// Waits for the servers, such as a Vault or a database, that hold these objects.
async fn open_server_gates(access: &mut Access<'_>, doomed: &[&Instance]) -> Result<()> {
    let project = access.project();
    let served = doomed
        .iter()
        .filter(|instance| project.is_in_server(instance));
    let servers = served
        .map(|instance| project.provider_of(instance).clone())
        .collect();
    access.connect_from_state(&servers).await?;
    match gate::pass(access, &servers).await {
        Ok(_) => Ok(()),
        Err(problem) => {
            Err(problem
                .hint("if the server is gone for good, take its objects out with `state rm`"))
        }
    }
}

/// Stores fresh values for the data sources that configure the other providers. For example, a
/// cloud provider's token in the state is as old as the last apply.
async fn renew_other_providers(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    doomed: &[&Instance],
) -> Result<()> {
    let project = access.project();
    let others = doomed
        .iter()
        .filter(|instance| !project.is_in_cluster(instance));
    let mut sources = project.data_sources(others.map(|instance| project.provider_of(instance)));
    // A data source that depends on in-cluster objects is left out: those may be gone by now.
    sources.retain(|source| !project.depends_on_in_cluster_block([source]));
    if sources.is_empty() {
        return Ok(());
    }
    let plan = access.refresh(&sources).await?;
    if let Some(error) = plan.errors.first() {
        access.warn(format!(
            "using the values of {} that are in the state, since reading them again failed: {}",
            some_of(&sources),
            error.summary
        ));
    } else if plan.vanished.is_empty() {
        Box::pin(apply::refresh(access, writer, plan, RefreshPurpose::Store)).await?;
    }
    Ok(())
}
