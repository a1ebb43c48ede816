//! Gathers the evidence that shows whether a provider leads to the state's cluster.

use super::Access;
use crate::engine::safety::identity::{
    ClusterEvidence, EvidenceByProvider, ExpectedCluster, Identity,
};
use crate::model::address::{ProviderAddress, Providers};
use crate::model::problem::Result;
use crate::ports::cluster::{Cluster, Layer, Match};

/// How many of a provider's objects are looked for in its cluster, at most.
const MAX_OBJECTS: usize = 25;

/// Gathers evidence for each of these providers that talks to a cluster.
pub async fn gather(access: &mut Access<'_>, providers: &Providers) -> Result<EvidenceByProvider> {
    let mut providers = providers.clone();
    providers.retain(|provider| access.project.catalog.is_cluster_provider(provider));
    let mut unconnected = providers.clone();
    unconnected.retain(|provider| !access.connections.is_connected(provider));
    access.connect_from_state(&unconnected).await?;
    let mut all = EvidenceByProvider::new();
    for provider in &providers {
        let seen = access
            .ports
            .stop
            .unless_stopped(gather_one(access, provider))
            .await;
        all.insert(provider.clone(), seen??);
    }
    Ok(all)
}

/// Stops the run if one of these providers may lead to the wrong cluster.
pub async fn check(access: &mut Access<'_>, providers: &Providers) -> Result<EvidenceByProvider> {
    let all = gather(access, providers).await?;
    for (provider, seen) in &all {
        ExpectedCluster::of(&access.project, &access.state, provider).check(seen)?;
    }
    Ok(all)
}

/// Contacts the server only if the provider's own settings do not prove which cluster it is.
async fn gather_one(access: &Access<'_>, provider: &ProviderAddress) -> Result<ClusterEvidence> {
    let arguments = access.connections.known[provider].arguments.clone();
    // Terraform reads a kubeconfig anew in each call, and it may have been switched since.
    let now = access.ports.network.cluster(provider.r#type(), &arguments);
    let known = access.connections.cluster(provider);
    let switched = now.ok().filter(|now| {
        let is_same = known.as_ref().is_some_and(|known| {
            known.endpoint() == now.endpoint() && known.ca_certificates() == now.ca_certificates()
        });
        now.unverifiable().is_none() && !is_same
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
    seen.authorities = cluster.ca_certificates();
    seen.has_proxy = cluster.has_proxy();
    let expected = ExpectedCluster::of(&access.project, &access.state, provider);
    if expected.is_proved_by_settings(&seen) {
        return Ok(seen);
    }
    let failing = cluster.probe().await.err().map(|fault| fault.layer);
    seen.was_asked = matches!(failing, None | Some(Layer::Forbidden));
    seen.is_verified = seen.was_asked || failing == Some(Layer::Unauthorized);
    if seen.was_asked {
        look_for_objects(&*cluster, expected, &mut seen).await;
    }
    if expected.identity(&seen) == Identity::Unknown {
        access.connections.check_planned(provider, &*cluster)?;
    }
    Ok(seen)
}

/// Looks for the provider's own objects and, if it finds none, for those of other clusters.
async fn look_for_objects(
    cluster: &dyn Cluster,
    expected: ExpectedCluster<'_>,
    seen: &mut ClusterEvidence,
) {
    for object in expected.objects().take(MAX_OBJECTS) {
        match cluster.holds(object).await {
            Some(Match::Same) if expected.is_unique(object) => {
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
    for object in expected
        .objects_elsewhere(seen)
        .into_iter()
        .take(MAX_OBJECTS)
    {
        if expected.is_unique(object) && cluster.holds(object).await == Some(Match::Same) {
            seen.foreign_object = Some(object.address.clone());
            return;
        }
    }
}

/// If a provider has objects in the state but its block has left the code, it would use whichever
/// cluster the environment names. So such a provider is checked before any plan runs.
pub async fn check_providers_without_block(access: &mut Access<'_>) -> Result<()> {
    let mut providers = access.project.providers_of(access.state.managed());
    providers.retain(|provider| !access.project.workspace.providers.contains_key(provider));
    check(access, &providers).await.map(drop)
}
