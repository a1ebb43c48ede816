//! Gathers the evidence that shows whether a provider leads to the state's cluster.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::Access;
use crate::engine::safety::identity::{
    ClusterEvidence, EvidenceByProvider, ExpectedCluster, Identity, is_known_by_name_alone,
    may_be_missing,
};
use crate::model::address::{ProviderAddress, Providers};
use crate::model::problem::Result;
use crate::ports::cluster::{Cluster, Layer, Match};

/// How many objects are asked for side by side, once the first has proved nothing.
const BATCH: usize = 20;
/// How many objects of each other provider must be missing before the search for them ends.
const MAX_FOREIGN_OBJECTS: usize = 25;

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
        let seen = seen??;
        if let (Some(true), Some(endpoint)) = (seen.holds, &seen.endpoint) {
            access
                .connections
                .held_at
                .insert(provider.clone(), endpoint.clone());
        }
        all.insert(provider.clone(), seen);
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
    seen.held_earlier = access.connections.held_at.get(provider) == seen.endpoint.as_ref();
    seen.may_be_new = access.connections.has_changed_cloud;
    let expected = ExpectedCluster::of(&access.project, &access.state, provider);
    if expected.is_proved_by_settings(&seen) {
        return Ok(seen);
    }
    let failing = cluster.probe().await.err().map(|fault| fault.layer);
    seen.was_asked = matches!(failing, None | Some(Layer::Forbidden));
    seen.is_verified = seen.was_asked || failing == Some(Layer::Unauthorized);
    if seen.was_asked {
        look_for_own_objects(&*cluster, expected, &mut seen).await;
        if seen.holds != Some(true) {
            look_for_foreign_objects(&*cluster, expected, &mut seen).await;
        }
    }
    if expected.identity(&seen) == Identity::Unknown {
        access.connections.check_planned(provider, &*cluster)?;
    }
    Ok(seen)
}

/// Looks until it finds one of the provider's objects, since any of them may have a namesake. In a
/// sound set-up the first request finds one.
async fn look_for_own_objects(
    cluster: &dyn Cluster,
    expected: ExpectedCluster<'_>,
    seen: &mut ClusterEvidence,
) {
    let mut objects = Vec::from_iter(expected.objects());
    objects.sort_by_key(|object| is_known_by_name_alone(object));
    let (first, rest) = objects.split_at(objects.len().min(1));
    let mut lacks_manifest = false;
    for batch in std::iter::once(first).chain(rest.chunks(BATCH)) {
        let answers = join_all(batch.iter().map(|object| cluster.holds(object))).await;
        for (object, answer) in batch.iter().zip(answers) {
            match answer {
                Some(Match::Same) if expected.is_unique(object) => {
                    seen.holds = Some(true);
                    return;
                }
                Some(Match::Same) | None => seen.unidentified.push(object.address.clone()),
                Some(Match::Namesake) => {
                    seen.holds = Some(false);
                    seen.namesakes.push(object.address.clone());
                }
                Some(Match::Absent) if may_be_missing(object) => {}
                Some(Match::Absent) if is_known_by_name_alone(object) => lacks_manifest = true,
                Some(Match::Absent) => seen.holds = Some(false),
            }
        }
    }
    // No manifest can prove the cluster right, so one that was deleted by hand must not count while
    // others are there.
    if lacks_manifest && seen.unidentified.is_empty() {
        seen.holds = Some(false);
    }
}

/// Looks for the objects that the state has in other clusters.
async fn look_for_foreign_objects(
    cluster: &dyn Cluster,
    expected: ExpectedCluster<'_>,
    seen: &mut ClusterEvidence,
) {
    let mut misses = BTreeMap::<&ProviderAddress, usize>::new();
    for object in expected.objects_elsewhere(seen) {
        let missed = misses
            .entry(expected.project.provider_of(object))
            .or_default();
        let can_prove = !is_known_by_name_alone(object) && expected.is_unique(object);
        if *missed >= MAX_FOREIGN_OBJECTS || !can_prove {
            continue;
        }
        match cluster.holds(object).await {
            Some(Match::Same) => {
                seen.foreign_object = Some(object.address.clone());
                return;
            }
            Some(Match::Namesake | Match::Absent) => *missed += 1,
            None => {}
        }
    }
}

/// If a provider has objects in the state but its block has left the code, it would use whichever
/// cluster the environment names. So such a provider is checked before any plan runs.
pub async fn check_providers_without_block(access: &mut Access<'_>) -> Result<()> {
    let mut providers = access.project.providers_of(access.state.managed());
    providers.retain(|provider| access.project.workspace.provider(provider).is_none());
    check(access, &providers).await.map(drop)
}
