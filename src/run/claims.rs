//! Looks for the volume claims that a run's deletes take along, and gets consent for them.
//!
//! It looks once before any change, and again before each apply: a claim may have been made since,
//! and a step's plan may have a delete that the survey could not see.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Run, cluster_access, writer};
use crate::decide::claims::{self, ClaimLoss, LostClaim, Unchecked};
use crate::decide::drain::survives;
use crate::decide::identity::Claim;
use crate::decide::{self, plans, undrained};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::model::state::Instance;
use crate::ports::cluster::{Fault, Layer};
use crate::ports::drain::BoundClaim;
use crate::ports::terraform::Plan;
use crate::reader::releases::stored_name;
use crate::reader::{Reader, sighting};

type Addresses = BTreeSet<InstanceAddress>;

/// Finds the claims that the whole program would delete.
pub async fn survey(run: &mut Run<'_>) -> Result<()> {
    let program = decide::program(run.facts(), &run.findings)?;
    let changes = Vec::from_iter(program.changes().cloned());
    let state = Rc::clone(&run.reader.state);
    let mut holders = claims::deleted_instances(&state, &changes, &run.request);
    let deleted = Addresses::from_iter(holders.iter().map(|instance| instance.address.clone()));
    holders.retain(|instance| claims::may_hold_claims(instance));

    let providers = run.reader.project.providers_of(holders.iter().copied());
    let known = &run.reader.connections.known;
    let mut loss = if providers
        .iter()
        .all(|provider| known.contains_key(provider))
    {
        find(&mut run.reader, &holders, &deleted).await?
    } else {
        let job = async |run: &mut Run<'_>| find(&mut run.reader, &holders, &deleted).await;
        cluster_access::with_own_connections(run, &providers, job).await?
    };
    super::drain::list_outliving_claims(run, &loss);

    // Under `down --delete-volumes` the drain lists every claim of its cluster already.
    let drains = run.findings.drains.iter();
    let drained = BTreeSet::from_iter(drains.flat_map(|drain| drain.items(&drain.objects)));
    loss.claims.retain(|lost| !drained.contains(&lost.item()));
    run.findings.lost_claims = loss;
    run.findings.deleted = deleted;
    Ok(())
}

/// Prints the claims for `plan` and for the question.
pub fn show(run: &Run<'_>, loss: &ClaimLoss) {
    list(&run.reader, loss);
    if lacks_permission(run) && loss.check_unattended().is_err() {
        run.reader.warn(
            "with --auto-approve or --approval, this run needs --delete-volumes for those claims",
        );
    }
}

/// Gets consent before the run's first change.
pub async fn confirm(run: &mut Run<'_>, loss: &ClaimLoss) -> Result<()> {
    let mut loss = loss.clone();
    if !run.request.destroys {
        // An earlier step may yet grant the access that is lacking. The step itself looks again.
        loss.unchecked.clear();
    }
    get_consent(run, &loss).await.map(drop)
}

/// Gets consent for the claims that this plan would delete. Says whether it has asked a question.
pub async fn confirm_for(run: &mut Run<'_>, plan: &Plan) -> Result<bool> {
    let state = Rc::clone(&run.reader.state);
    let mut holders = claims::deleted_instances(&state, &plan.changes, &run.request);
    let mut deleted = run.findings.deleted.clone();
    deleted.extend(holders.iter().map(|instance| instance.address.clone()));
    holders.retain(|instance| claims::may_hold_claims(instance));
    let loss = find(&mut run.reader, &holders, &deleted).await?;
    get_consent(run, &loss).await
}

async fn get_consent(run: &mut Run<'_>, loss: &ClaimLoss) -> Result<bool> {
    if lacks_permission(run) {
        loss.check_unattended()?;
    }
    let items = loss.items();
    if writer::is_agreed(run, &items) {
        return Ok(false);
    }
    list(&run.reader, loss);
    writer::consent(run, &items, Some("Delete these volume claims?")).await?;
    Ok(writer::prompts(run))
}

fn lacks_permission(run: &Run<'_>) -> bool {
    !writer::prompts(run) && !run.request.delete_volumes
}

fn list(reader: &Reader<'_>, loss: &ClaimLoss) {
    let (title, objects) = loss.list();
    reader.emit(Event::ObjectsListed { title, objects });
}

/// `holders` are the resources to look into. `deleted` is all that the run deletes or replaces.
async fn find(
    reader: &mut Reader<'_>,
    holders: &[&Instance],
    deleted: &Addresses,
) -> Result<ClaimLoss> {
    let project = Rc::clone(&reader.project);
    let mut loss = ClaimLoss::default();
    for holder in holders {
        let provider = project.provider_of(holder);
        let mut found = claims_of(reader, provider, holder).await?;
        if let Ok(claims) = &mut found {
            claims.retain(|claim| !is_planned(reader, provider, claim, deleted));
        }
        if found.as_ref().is_ok_and(Vec::is_empty) {
            continue;
        }
        let (place, cluster_stays) = cluster_behind(reader, provider, deleted).await?;
        match found {
            Ok(claims) => {
                for claim in claims {
                    let lost = LostClaim {
                        claim,
                        cause: holder.address.clone(),
                        place: place.clone(),
                        cluster_stays,
                    };
                    if loss.claims.iter().all(|other| other.item() != lost.item()) {
                        loss.claims.push(lost);
                    }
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

/// The claims that the delete of one resource takes along.
async fn claims_of(
    reader: &mut Reader<'_>,
    provider: &ProviderAddress,
    holder: &Instance,
) -> Result<Result<Vec<BoundClaim>, Fault>> {
    let mut objects = Vec::from_iter(claims::object_of(holder));
    if plans::is_release(&holder.address) {
        let release = stored_name(reader, holder);
        let manifests = cluster_access::ask(reader, provider, async |cluster| {
            cluster
                .release_objects(&release.namespace, &release.name)
                .await
        });
        match manifests.await? {
            Ok(manifests) => objects = claims::uninstalled(&manifests),
            Err(fault) => return Ok(Err(fault)),
        }
    }
    let has_storage = objects.iter().any(claims::is_storage);
    let mut lost = Vec::new();
    for namespace in BTreeSet::from_iter(objects.iter().filter_map(claims::namespace_at_risk)) {
        let bound = cluster_access::ask(reader, provider, async |cluster| {
            cluster.bound_claims(namespace).await
        });
        match bound.await? {
            Ok(bound) => lost.extend(bound),
            Err(fault) => {
                let lacks_access = matches!(fault.layer, Layer::Forbidden | Layer::Unauthorized);
                if has_storage || !lacks_access {
                    return Ok(Err(fault));
                }
            }
        }
    }
    lost.retain(|claim| {
        objects
            .iter()
            .any(|object| claims::takes_along(object, claim))
    });
    Ok(Ok(lost))
}

/// Whether Terraform's plan shows the delete of this claim, as a resource of its own.
fn is_planned(
    reader: &Reader<'_>,
    provider: &ProviderAddress,
    claim: &BoundClaim,
    deleted: &Addresses,
) -> bool {
    let endpoint = |provider| {
        let cluster = reader.connections.cluster(provider);
        cluster.map(|cluster| cluster.endpoint().to_owned())
    };
    let mut resources = deleted
        .iter()
        .filter_map(|address| reader.state.find(address));
    resources.any(|resource| {
        claims::object_of(resource).as_ref() == Some(&claim.name)
            && endpoint(reader.project.provider_of(resource)) == endpoint(provider)
    })
}

/// Names the cluster that a provider leads to, and says whether that cluster outlasts the run.
async fn cluster_behind(
    reader: &mut Reader<'_>,
    provider: &ProviderAddress,
    deleted: &Addresses,
) -> Result<(String, bool)> {
    let seen = sighting::of_all(reader, &[provider.clone()].into()).await?;
    let Reader { project, state, .. } = &*reader;
    let mut clusters = Vec::new();
    if let Some(seen) = seen.get(provider) {
        clusters = undrained::reached_clusters(project, state, provider, seen);
    }
    let place = match &clusters[..] {
        [cluster] => cluster.to_string(),
        _ => format!("the cluster of provider {provider}"),
    };
    let own = Claim::of(project, state, provider).own_clusters();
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
