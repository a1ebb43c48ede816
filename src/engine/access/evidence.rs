//! Gathers the evidence on which a provider's identity is decided.

use std::rc::Rc;

use super::Access;
use crate::engine::safety::identity::{
    ClusterEvidence, EvidenceByProvider, ExpectedCluster, Identity,
};
use crate::model::address::{ProviderAddress, Providers};
use crate::model::problem::Result;
use crate::ports::cluster::{Cluster, Layer, Match};

/// How many of a provider's objects are looked for.
const MOST_OBJECTS: usize = 25;

/// Of those that are clusters' providers.
pub async fn gather(access: &mut Access<'_>, providers: &Providers) -> Result<EvidenceByProvider> {
    let catalog = &access.project.catalog;
    let providers = providers
        .iter()
        .filter(|it| catalog.is_cluster_provider(it));
    let providers = &Providers::from_iter(providers.cloned());
    let mut new = providers.clone();
    new.retain(|provider| !access.connections.known.contains_key(provider));
    access.connect(&new, &Rc::clone(&access.state)).await?;
    let mut all = EvidenceByProvider::new();
    for provider in providers {
        let seen = access.ports.stop.unless_stopped(of(access, provider)).await;
        all.insert(provider.clone(), seen??);
    }
    Ok(all)
}

/// Stops a run in which one of these providers may lead to the wrong place.
pub async fn check(access: &mut Access<'_>, providers: &Providers) -> Result<EvidenceByProvider> {
    let all = gather(access, providers).await?;
    for (provider, seen) in &all {
        ExpectedCluster::of(&access.project, &access.state, provider).check(seen)?;
    }
    Ok(all)
}

/// Asks the server only where the provider's own settings prove nothing.
async fn of(access: &Access<'_>, provider: &ProviderAddress) -> Result<ClusterEvidence> {
    let arguments = access.connections.known[provider].arguments.clone();
    // Terraform reads a kubeconfig anew in each call, and it may have been switched since.
    let now = access.ports.network.cluster(provider.r#type(), &arguments);
    let known = access.connections.cluster(provider);
    let switched = now.ok().filter(|now| {
        now.unverifiable().is_none()
            && known.as_ref().is_none_or(|it| {
                it.endpoint() != now.endpoint() || it.authorities() != now.authorities()
            })
    });
    let mut seen = ClusterEvidence {
        arguments,
        ..ClusterEvidence::default()
    };
    let Some(cluster) = switched.or(known) else {
        return Ok(seen);
    };
    access.connections.check_pin(provider, &*cluster)?;
    seen.endpoint = Some(cluster.endpoint().to_owned());
    (seen.authorities, seen.has_proxy) = (cluster.authorities(), cluster.has_proxy());
    let claim = ExpectedCluster::of(&access.project, &access.state, provider);
    if claim.is_proved_by_settings(&seen) {
        return Ok(seen);
    }
    let failing = cluster.probe().await.err().map(|fault| fault.layer);
    seen.was_asked = matches!(failing, None | Some(Layer::Forbidden));
    seen.is_verified = seen.was_asked || failing == Some(Layer::Unauthorized);
    if seen.was_asked {
        look_for_objects(&*cluster, claim, &mut seen).await;
    }
    if claim.identity(&seen) == Identity::Unknown {
        access.connections.check_planned(provider, &*cluster)?;
    }
    Ok(seen)
}

/// Looks for the provider's own objects and, if it finds none, for those of other clusters.
async fn look_for_objects(
    cluster: &dyn Cluster,
    claim: ExpectedCluster<'_>,
    seen: &mut ClusterEvidence,
) {
    for object in claim.objects().take(MOST_OBJECTS) {
        match cluster.holds(object).await {
            Some(Match::Same) if claim.is_unique(object) => {
                seen.holds = Some(true);
                return;
            }
            Some(Match::Same) | None => {}
            Some(Match::Namesake) => {
                seen.holds = Some(false);
                seen.namesakes.push(object.address.clone());
            }
            Some(Match::Absent) => seen.holds = Some(false),
        }
    }
    for object in claim.objects_elsewhere(seen).into_iter().take(MOST_OBJECTS) {
        if claim.is_unique(object) && cluster.holds(object).await == Some(Match::Same) {
            seen.foreign_object = Some(object.address.clone());
            return;
        }
    }
}

/// A provider that has objects and has lost its block would use whichever cluster is at hand. So it
/// is checked before any plan tries it.
pub async fn check_providers_without_block(access: &mut Access<'_>) -> Result<()> {
    let mut providers = access.project.providers_of(access.state.managed());
    providers.retain(|provider| !access.project.workspace.providers.contains_key(provider));
    check(access, &providers).await.map(drop)
}
