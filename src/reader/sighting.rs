//! Gathers the evidence on which a provider's identity is decided.

use std::rc::Rc;

use super::Reader;
use crate::decide::Providers;
use crate::decide::identity::{Claim, Identity, Sighting, Sightings};
use crate::model::address::ProviderAddress;
use crate::model::problem::Result;
use crate::ports::cluster::{Cluster, Layer, Match};

/// How many of a provider's objects are looked for.
const MOST_OBJECTS: usize = 25;

/// Of those that are clusters' providers.
pub async fn of_all(reader: &mut Reader<'_>, providers: &Providers) -> Result<Sightings> {
    let catalog = &reader.project.catalog;
    let providers = providers
        .iter()
        .filter(|it| catalog.is_cluster_provider(it));
    let providers = &Providers::from_iter(providers.cloned());
    let mut new = providers.clone();
    new.retain(|provider| !reader.connections.known.contains_key(provider));
    reader.connect(&new, &Rc::clone(&reader.state)).await?;
    let mut all = Sightings::new();
    for provider in providers {
        let seen = reader.ports.stop.unless_stopped(of(reader, provider)).await;
        all.insert(provider.clone(), seen??);
    }
    Ok(all)
}

/// Stops a run in which one of these providers may lead to the wrong place.
pub async fn check(reader: &mut Reader<'_>, providers: &Providers) -> Result<Sightings> {
    let all = of_all(reader, providers).await?;
    for (provider, seen) in &all {
        Claim::of(&reader.project, &reader.state, provider).check(seen)?;
    }
    Ok(all)
}

/// Asks the server only where the provider's own settings prove nothing.
async fn of(reader: &Reader<'_>, provider: &ProviderAddress) -> Result<Sighting> {
    let arguments = reader.connections.known[provider].arguments.clone();
    // Terraform reads a kubeconfig anew in each call, and it may have been switched since.
    let now = reader.ports.network.cluster(provider.r#type(), &arguments);
    let known = reader.connections.cluster(provider);
    let switched = now.ok().filter(|now| {
        now.unverifiable().is_none()
            && (known.as_ref()).is_none_or(|it| {
                it.endpoint() != now.endpoint() || it.authorities() != now.authorities()
            })
    });
    let mut seen = Sighting {
        arguments,
        ..Sighting::default()
    };
    let Some(cluster) = switched.or(known) else {
        return Ok(seen);
    };
    reader.connections.check_pin(provider, &*cluster)?;
    seen.endpoint = Some(cluster.endpoint().to_owned());
    (seen.authorities, seen.has_proxy) = (cluster.authorities(), cluster.has_proxy());
    let claim = Claim::of(&reader.project, &reader.state, provider);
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
        reader.connections.check_planned(provider, &*cluster)?;
    }
    Ok(seen)
}

/// Looks for the provider's own objects and, if it finds none, for those of other clusters.
async fn look_for_objects(cluster: &dyn Cluster, claim: Claim<'_>, seen: &mut Sighting) {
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
