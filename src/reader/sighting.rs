//! Gathers the evidence on which a provider's identity is decided.

use std::rc::Rc;

use super::Reader;
use crate::decide::Providers;
use crate::decide::identity::{Claim, Identity, Sighting, Sightings};
use crate::model::address::ProviderAddress;
use crate::model::problem::Result;
use crate::ports::cluster::Layer;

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
    if claim.identity(&seen) == Identity::Same {
        return Ok(seen);
    }
    let failing = cluster.probe().await.err().map(|fault| fault.layer);
    let is_known = matches!(failing, None | Some(Layer::Forbidden));
    seen.is_verified = is_known || failing == Some(Layer::Unauthorized);
    for object in claim.objects().take(MOST_OBJECTS) {
        if is_known && seen.holds != Some(true) {
            seen.holds = cluster.holds(object).await.or(seen.holds);
        }
    }
    if claim.identity(&seen) == Identity::Unknown {
        reader.connections.check_planned(provider, &*cluster)?;
    }
    Ok(seen)
}
