//! The survey of `down`: before anything is destroyed, it finds out which clusters can be reached
//! and which are lost.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::reachability::{self, Observations, Reachability, offer_forgetting};
use crate::engine::access::{Access, evidence, exec_plugins, gate, kubeconfig_writers, tunnels};
use crate::engine::drain;
use crate::engine::facts::request::Request;
use crate::engine::program::{self, Findings};
use crate::engine::safety::identity::{EvidenceByProvider, ExpectedCluster};
use crate::engine::safety::{self, guard, identity, selection};
use crate::engine::writer::Writer;
use crate::model::address::{Blocks, InstanceAddress, Providers};
use crate::model::change::Diagnostic;
use crate::model::problem::{Problem, Result};
use crate::ports::terraform::Plan;
use crate::project::catalog::Class;

/// How long a gate is waited for under `--forget-unreachable`. The user does not expect it to open,
/// but one failed probe must not be enough to forget objects.
const WAIT_BEFORE_FORGETTING: Duration = Duration::from_secs(15);

/// Why the survey has ended early.
enum Halt {
    /// A cluster is out of reach, and the problem offers `--forget-unreachable`.
    Unreachable(Problem),
    Other(Problem),
}

impl From<Problem> for Halt {
    fn from(problem: Problem) -> Self {
        Self::Other(problem)
    }
}

/// A refresh of the clusters, which tells whether the cloud still has them.
enum ClusterRefresh {
    /// The providers read no data sources, their stored credentials work, and nothing may be
    /// forgotten.
    NotNeeded,
    OfClusters(Plan),
    /// The refresh has read the providers' data sources too.
    WithCredentials(Plan),
}

pub async fn take(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    findings: &mut Findings,
) -> Result<()> {
    let mut cloud_errors = Vec::new();
    let examined = examine_clusters(access, writer, findings, &mut cloud_errors).await;
    let would_forget = match &examined {
        Ok(()) => !findings.forgotten.is_empty(),
        Err(Halt::Unreachable(_)) => true,
        Err(Halt::Other(_)) => false,
    };
    let result = examined.map_err(|(Halt::Unreachable(problem) | Halt::Other(problem))| problem);
    if cloud_errors.is_empty() || !would_forget {
        return result;
    }
    // If the cloud does not answer either, the fault is probably on this side. Nothing could be
    // destroyed then, and forgetting would only lose objects that are still there.
    let title = "the cloud does not say whether the cluster exists, so nothing was changed";
    Err(access
        .failure(title, &cloud_errors)
        .notes(result.err().map(|problem| problem.title))
        .note("stagectl drops a cluster's objects from the state only once the cloud has answered"))
}

/// Fills in the findings. If the refresh of the clusters fails, its errors go into `cloud_errors`.
async fn examine_clusters(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    findings: &mut Findings,
    cloud_errors: &mut Vec<Diagnostic>,
) -> Result<(), Halt> {
    let request = writer.request();
    let project = Rc::clone(access.project());
    let state = Rc::clone(access.state());
    // The checks that need only the state and the code come before any request to a server.
    let program = program::make(writer.facts(access), findings)?;
    let doomed = Blocks::from_iter(program.changes().map(|change| change.address.block()));
    let with_objects = project.providers_of(state.in_blocks(&doomed));
    safety::request::check_down(&project, request, &with_objects)?;
    exec_plugins::check(access, &required(request, &with_objects)).await?;
    let staying = selection::down::providers_to_locate(writer.facts(access), &program.positions);
    let located = evidence::gather(access, &staying).await?;
    selection::down::check_evidence(writer.facts(access), &program.positions, &located)?;

    let clusters = Blocks::from_iter(
        guard::clusters(&project, &state)
            .iter()
            .map(|cluster| cluster.address.block()),
    );
    let seen = find_providers(access, &with_objects, &clusters, &doomed).await?;
    let concerned = Providers::from_iter(seen.keys().cloned());

    let may_forget = required(request, &with_objects) != with_objects;
    let mut refresh = refresh_clusters(access, &concerned, &clusters, may_forget).await?;
    let mut deleted = BTreeSet::new();
    if let ClusterRefresh::OfClusters(plan) | ClusterRefresh::WithCredentials(plan) = &refresh {
        if plan.errors.is_empty() {
            for address in &plan.vanished {
                if clusters.contains(&address.block()) {
                    deleted.insert(address.clone());
                }
            }
        } else {
            cloud_errors.clone_from(&plan.errors);
        }
    }
    if !deleted.is_empty() {
        refresh = ClusterRefresh::NotNeeded;
    }
    let mut lost = find_lost(access, request, &with_objects, &seen, &deleted).await?;

    let awaited = &with_objects - &lost;
    let patience =
        renew_credentials(access, request, refresh, &(&concerned - &lost), &awaited).await?;
    lost.extend(wait_at_gates(access, request, &awaited, patience).await?);
    let mut open = &with_objects - &lost;
    for idle in concerned.difference(&with_objects) {
        if access.probe_once(idle).await?.is_none() {
            open.insert(idle.clone());
        }
    }
    // The credentials work now, so a server may give evidence that it refused before.
    let seen = evidence::check(access, &open).await?;
    identity::check_changes(writer.facts(access), &seen, program.changes())?;
    access.pin(&open);

    for object in state.in_blocks(&doomed) {
        if lost.contains(project.provider_of(object))
            && request.selection.has_instance(&object.address)
        {
            findings.forgotten.insert(object.address.clone());
        }
    }
    findings.drains =
        drain::survey(access, request, &doomed, &seen, &mut findings.undrained).await?;
    Ok(())
}

/// Those of the providers whose objects the user does not allow to be forgotten.
fn required(request: &Request, providers: &Providers) -> Providers {
    providers
        .iter()
        .filter(|provider| !request.may_forget(provider))
        .cloned()
        .collect()
}

/// Connects to the providers that have objects to destroy, and to those that lead to a cluster that
/// is to be destroyed. The latter are not waited for, but a drain can use their credentials.
async fn find_providers(
    access: &mut Access<'_>,
    with_objects: &Providers,
    clusters: &Blocks,
    doomed: &Blocks,
) -> Result<EvidenceByProvider> {
    let mut providers = with_objects.clone();
    if !clusters.is_disjoint(doomed) {
        providers.extend(access.project().cluster_providers().cloned());
    }
    access.connect_from_state(&providers).await?;
    tunnels::open(access, with_objects).await?;
    let mut seen = evidence::gather(access, &providers).await?;
    seen.retain(|provider, evidence| {
        let reached =
            ExpectedCluster::of(access.project(), access.state(), provider).clusters(evidence);
        with_objects.contains(provider)
            || reached
                .iter()
                .any(|cluster| doomed.contains(&cluster.address.block()))
    });
    Ok(seen)
}

async fn refresh_clusters(
    access: &mut Access<'_>,
    providers: &Providers,
    clusters: &Blocks,
    may_forget: bool,
) -> Result<ClusterRefresh> {
    let sources = access.project().data_sources(providers);
    let mut is_needed = !sources.is_empty();
    if is_needed {
        let plan = access.refresh(&(&sources | clusters)).await?;
        if access.project().has_error(&plan.errors, Class::Locked) {
            return Err(access.failure("the state's lock cannot be taken", &plan.errors));
        }
        if plan.errors.is_empty() {
            return Ok(ClusterRefresh::WithCredentials(plan));
        }
    }
    for provider in providers {
        is_needed = is_needed || access.probe_once(provider).await?.is_some();
    }
    if !(is_needed || may_forget) || clusters.is_empty() {
        return Ok(ClusterRefresh::NotNeeded);
    }
    // A data source that looks up a deleted cluster fails, so the clusters are refreshed alone.
    Ok(ClusterRefresh::OfClusters(access.refresh(clusters).await?))
}

/// The providers for which waiting at the gate would be of no use.
async fn find_lost(
    access: &Access<'_>,
    request: &Request,
    providers: &Providers,
    seen: &EvidenceByProvider,
    deleted: &BTreeSet<InstanceAddress>,
) -> Result<Providers, Halt> {
    let mut lost = Providers::new();
    for provider in providers {
        let mut observed = Observations {
            seen: &seen[provider],
            unresolved: access.connections().unresolved(provider),
            deleted,
            failing: None,
        };
        if !deleted.is_empty() {
            observed.failing = access.probe_once(provider).await?;
        }
        let expected = ExpectedCluster::of(access.project(), access.state(), provider);
        match reachability::decide(expected, &observed, request.may_forget(provider)).map_err(
            |problem| Halt::Unreachable(kubeconfig_writers::advise(access, provider, problem)),
        )? {
            Reachability::Awaited => continue,
            Reachability::Gone(note) => access.note(note),
            Reachability::GivenUp(warning) => access.warn(warning),
        }
        lost.insert(provider.clone());
    }
    Ok(lost)
}

/// Gives the providers fresh credentials, and returns how long their gates are worth waiting for.
async fn renew_credentials(
    access: &mut Access<'_>,
    request: &Request,
    refresh: ClusterRefresh,
    reachable: &Providers,
    awaited: &Providers,
) -> Result<Duration, Halt> {
    let has_data_sources = !access.project().data_sources(awaited).is_empty();
    if let ClusterRefresh::WithCredentials(plan) = refresh {
        access.connect_from(reachable, &plan).await?;
        // Only providers with objects to destroy need their credentials in the state.
        if has_data_sources {
            access.keep_renewal(Some((awaited.clone(), plan)));
        } else {
            access.keep_renewal(None);
        }
    } else if has_data_sources && let Err(problem) = access.renew(awaited).await {
        let required = required(request, awaited);
        if !required.is_empty() {
            return Err(Halt::Unreachable(offer_forgetting(problem, &required)));
        }
        // Only the stored credentials are left to try, and waiting would not renew them.
        return Ok(Duration::ZERO);
    }
    Ok(access.project().config.gate_timeout)
}

/// Returns the providers whose gates stay closed, and whose objects may be forgotten.
async fn wait_at_gates(
    access: &mut Access<'_>,
    request: &Request,
    providers: &Providers,
    patience: Duration,
) -> Result<Providers, Halt> {
    let required = required(request, providers);
    let passage = gate::try_all(access, &required, patience).await?;
    if let Some((provider, fault)) = passage.closed.first_key_value() {
        let closed = gate::closed(access, provider, fault, patience);
        return Err(Halt::Unreachable(offer_forgetting(
            closed,
            &passage.closed.into_keys().collect(),
        )));
    }
    // Only a closed gate lets objects be forgotten, so none is skipped here.
    let passage = gate::try_all_but(
        access,
        &(providers - &required),
        &Providers::new(),
        patience.min(WAIT_BEFORE_FORGETTING),
    )
    .await?;
    for (provider, fault) in &passage.closed {
        access.warn(format!(
            "the gate of provider {provider} stays closed: {fault}"
        ));
    }
    Ok(passage.closed.into_keys().collect())
}
