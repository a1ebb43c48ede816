//! Asks the clusters which volume claims a run would delete along with its resources.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::rules::{self, ClaimLoss, LostClaim, Unchecked};
use crate::engine::access::releases::stored_name;
use crate::engine::access::{Access, evidence, requests};
use crate::engine::facts::plans;
use crate::engine::facts::releases::is_unfinished_install;
use crate::engine::facts::request::Request;
use crate::engine::facts::upgrades::Upgrade;
use crate::engine::safety::guard::survives;
use crate::engine::safety::identity::{self, ExpectedCluster};
use crate::model::address::{InstanceAddress, ProviderAddress, Providers};
use crate::model::change::Change;
use crate::model::problem::Result;
use crate::model::state::Instance;
use crate::ports::cluster::Fault;
use crate::ports::drain::{BoundClaim, ObjectName};

pub type Addresses = BTreeSet<InstanceAddress>;

/// The providers that `survey` needs to be connected.
pub fn providers(access: &Access<'_>, request: &Request, changes: &[Change]) -> Providers {
    let mut holders = rules::deleted_instances(access.state(), changes, request);
    holders.retain(|instance| rules::may_hold_claims(instance));
    access.project().providers_of(holders)
}

/// Finds the claims that a whole program's changes would delete. It also returns the addresses of
/// all that those changes delete or replace.
pub async fn survey(
    access: &mut Access<'_>,
    request: &Request,
    changes: &[Change],
    upgrades: &[Upgrade],
) -> Result<(ClaimLoss, Addresses)> {
    let mut deleted = Addresses::new();
    let loss = of_changes(access, request, changes, upgrades, &mut deleted).await?;
    Ok((loss, deleted))
}

/// `deleted` is what the run is known to delete besides. This adds what the changes delete.
pub async fn of_changes(
    access: &mut Access<'_>,
    request: &Request,
    changes: &[Change],
    upgrades: &[Upgrade],
    deleted: &mut Addresses,
) -> Result<ClaimLoss> {
    let state = Rc::clone(access.state());
    let mut holders = rules::deleted_instances(&state, changes, request);
    deleted.extend(holders.iter().map(|instance| instance.address.clone()));
    holders.retain(|instance| rules::may_hold_claims(instance));
    let replaced = rules::replaced_releases(&state, changes, request);
    let mut loss = find(access, &holders, deleted, &replaced).await?;
    super::upgrades::add_claims(access, upgrades, deleted, &mut loss).await?;
    Ok(loss)
}

/// `holders` are the resources to look into. `deleted` is all that the run deletes or replaces, and
/// `replaced_releases` is the part of it that may be installed anew instead.
async fn find(
    access: &mut Access<'_>,
    holders: &[&Instance],
    deleted: &Addresses,
    replaced_releases: &Addresses,
) -> Result<ClaimLoss> {
    let project = Rc::clone(access.project());
    let mut loss = ClaimLoss::default();
    for holder in holders {
        let provider = project.provider_of(holder);
        if replaced_releases.contains(&holder.address) && is_unfinished(access, holder).await? {
            continue;
        }
        let mut found = claims_of(access, provider, holder).await?;
        if let Ok((claims, _)) = &mut found {
            claims.retain(|claim| !is_planned(access, provider, claim, deleted));
        }
        if found.as_ref().is_ok_and(|(claims, _)| claims.is_empty()) {
            continue;
        }
        let (place, cluster_stays) = cluster_behind(access, provider, deleted).await?;
        match found {
            Ok((claims, objects)) => {
                for claim in claims {
                    let lost = LostClaim {
                        goes_with_definition: rules::goes_only_with_definition(&objects, &claim),
                        claim,
                        cause: holder.address.clone(),
                        is_by_upgrade: false,
                        place: place.clone(),
                        cluster_stays,
                    };
                    loss.add(lost);
                }
            }
            Err(fault) if cluster_stays => loss.unchecked.push(Unchecked {
                resource: holder.address.clone(),
                reason: fault.detail,
            }),
            // The claims go with the cluster in any case.
            Err(_) => {}
        }
    }
    Ok(loss)
}

/// Whether Helm's record shows that the release's first install did not finish.
async fn is_unfinished(access: &mut Access<'_>, release: &Instance) -> Result<bool> {
    let name = stored_name(access, release);
    let record = requests::send(access, &name.provider, async |cluster| {
        cluster.helm_release(&name.namespace, &name.name).await
    });
    Ok(matches!(record.await?, Ok(Some(record)) if is_unfinished_install(&record)))
}

/// Finds the claims that are deleted along with one resource. Also gives that resource's objects.
async fn claims_of(
    access: &mut Access<'_>,
    provider: &ProviderAddress,
    holder: &Instance,
) -> Result<Result<(Vec<BoundClaim>, Vec<ObjectName>), Fault>> {
    let mut objects = Vec::from_iter(rules::object_of(holder));
    if plans::is_release(&holder.address) {
        let release = stored_name(access, holder);
        let manifests = requests::send(access, provider, async |cluster| {
            cluster
                .release_objects(&release.namespace, &release.name)
                .await
        });
        match manifests.await? {
            Ok(manifests) => objects = rules::uninstalled(&manifests),
            Err(fault) => return Ok(Err(fault)),
        }
    }
    let found = claims_along(access, provider, &objects).await?;
    Ok(found.map(|lost| (lost, objects)))
}

/// Finds the claims that are deleted along with these objects.
pub async fn claims_along(
    access: &mut Access<'_>,
    provider: &ProviderAddress,
    objects: &[ObjectName],
) -> Result<Result<Vec<BoundClaim>, Fault>> {
    let mut lost = Vec::new();
    for (namespace, may_own_claims) in rules::namespaces_at_risk(objects) {
        let bound = requests::send(access, provider, async |cluster| {
            cluster.bound_claims(namespace).await
        });
        match bound.await? {
            Ok(bound) => lost.extend(bound),
            Err(fault) if rules::may_go_unlisted(&fault, may_own_claims) => {}
            Err(fault) => return Ok(Err(fault)),
        }
    }
    lost.retain(|claim| {
        objects
            .iter()
            .any(|object| rules::takes_along(object, claim))
    });
    Ok(Ok(lost))
}

/// Whether Terraform's plan shows the delete of this claim, as a resource of its own.
pub fn is_planned(
    access: &Access<'_>,
    provider: &ProviderAddress,
    claim: &BoundClaim,
    deleted: &Addresses,
) -> bool {
    let endpoint = |provider| {
        let cluster = access.connections().cluster(provider);
        cluster.map(|cluster| cluster.endpoint().to_owned())
    };
    let mut resources = deleted
        .iter()
        .filter_map(|address| access.state().find(address));
    resources.any(|resource| {
        rules::object_of(resource).as_ref() == Some(&claim.name)
            && endpoint(access.project().provider_of(resource)) == endpoint(provider)
    })
}

/// Returns the name of the cluster that a provider leads to, and whether it outlasts the run.
pub async fn cluster_behind(
    access: &mut Access<'_>,
    provider: &ProviderAddress,
    deleted: &Addresses,
) -> Result<(String, bool)> {
    let seen = evidence::gather(access, &[provider.clone()].into()).await?;
    let project = access.project();
    let state = access.state();
    let mut clusters = Vec::new();
    if let Some(seen) = seen.get(provider) {
        clusters = identity::reached_clusters(project, state, provider, seen);
    }
    let place = match &clusters[..] {
        [cluster] => cluster.to_string(),
        _ => format!("the cluster of provider {provider}"),
    };
    let own = ExpectedCluster::of(project, state, provider).own_clusters();
    if clusters.is_empty() && own.is_from_address {
        clusters.extend(own.instances.iter().map(|cluster| cluster.address.clone()));
    }
    let stays = |cluster: &InstanceAddress| {
        let is_abandoned = state
            .find(cluster)
            .is_some_and(|cluster| survives(project, cluster));
        is_abandoned || !deleted.contains(cluster)
    };
    Ok((place, clusters.is_empty() || clusters.iter().any(stays)))
}
