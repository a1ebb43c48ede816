//! Finds the note of a drain whose cluster was not deleted after all, and undoes what it can.
//!
//! `up` undoes it before its first step, which may need a load balancer or a node pool. It tries
//! again after its last step, which may have brought back a controller or a CRD. Only then does it
//! name what is still missing, and remove the note.

use std::rc::Rc;

use super::rules::interrupted::{InterruptedDrain, Remedy, remedy};
use super::rules::{before_replace, held_by};
use crate::engine::access::releases::stored_name;
use crate::engine::access::{Access, evidence, requests};
use crate::engine::facts::request::Request;
use crate::engine::facts::{plans, survey};
use crate::engine::safety::{guard, identity};
use crate::engine::writer::{ClusterChange, ClusterWrite, Writer};
use crate::model::address::{ProviderAddress, Providers};
use crate::model::change::Diagnostic;
use crate::model::problem::{Problem, Result};
use crate::model::program_summary::Fate;
use crate::ports::cluster::Fault;
use crate::ports::drain::{NotedObject, NotedStatus};
use crate::ports::terraform::Plan;

/// Reads the drain's note in each cluster that the survey leaves in place, and returns the drains
/// that this run will undo.
pub async fn survey(
    access: &mut Access<'_>,
    request: &Request,
    plan: &Plan,
) -> Result<Vec<InterruptedDrain>> {
    let found = find(access, plan).await?;
    if request.covers_everything() {
        return Ok(found);
    }
    for drain in found {
        list(access, &drain);
        access.warn(format!(
            "this run does not undo the drain of {}; to do that, run `up` without --through, \
             --only and --target",
            drain.cluster
        ));
    }
    Ok(Vec::new())
}

/// Whether the survey's errors may come from a data source that reads a drained object, which this
/// run will put back.
pub async fn may_cure(
    access: &mut Access<'_>,
    request: &Request,
    plan: &Plan,
    errors: &[Diagnostic],
) -> Result<bool> {
    let project = access.project();
    let reads_cluster = |error| {
        let lookups = survey::lookups_behind(project, error);
        lookups.is_some_and(|lookups| project.depends_on_in_cluster_block(&lookups))
    };
    if !request.covers_everything() || !errors.iter().all(reads_cluster) {
        return Ok(false);
    }
    let found = find(access, plan).await?;
    Ok(found.iter().any(|drain| !drain.items().is_empty()))
}

async fn find(access: &mut Access<'_>, plan: &Plan) -> Result<Vec<InterruptedDrain>> {
    let project = Rc::clone(access.project());
    let state = Rc::clone(access.state());
    if guard::clusters(&project, &state).is_empty() {
        return Ok(Vec::new());
    }
    let mut providers = project.providers_of(state.managed());
    for provider in project.cluster_providers() {
        if state.in_blocks(&project.owners(provider)).next().is_some() {
            providers.insert(provider.clone());
        }
    }
    providers.retain(|provider| !plans::awaits_its_server(&project, provider, plan));
    if providers.is_empty() {
        return Ok(Vec::new());
    }
    let mut found = if plan.errors.is_empty() {
        access.connect_from(&providers, plan).await?;
        read_all(access, &providers).await?
    } else {
        let job = async |access: &mut Access<'_>| read_all(access, &providers).await;
        requests::with_own_connections(access, &providers, job).await?
    };
    found.retain(|drain| !before_replace::is_deleted(&drain.cluster, &plan.changes));
    Ok(found)
}

async fn read_all(access: &mut Access<'_>, providers: &Providers) -> Result<Vec<InterruptedDrain>> {
    let mut found: Vec<InterruptedDrain> = Vec::new();
    for provider in providers {
        // If stagectl has no credentials, it cannot have drained through this provider either.
        if access.connections().verified(provider).is_none() {
            continue;
        }
        match read(access, provider).await? {
            Ok(Some(drain)) if found.iter().all(|other| other.cluster != drain.cluster) => {
                found.push(drain);
            }
            Ok(_) => {}
            Err(fault) => access.note(format!(
                "not checked: whether a drain was interrupted in the cluster of provider \
                 {provider}: {fault}"
            )),
        }
    }
    Ok(found)
}

/// Returns None if the cluster has no note. It also does if the cluster is not this state's, since
/// another workspace may be tearing that cluster down right now.
async fn read(
    access: &mut Access<'_>,
    provider: &ProviderAddress,
) -> Result<Result<Option<InterruptedDrain>, Fault>> {
    let Some(api) = access.connections().verified(provider) else {
        return Ok(Ok(None));
    };
    let noted = match access.stop().unless_stopped(api.drain_note()).await? {
        Ok(noted) if noted.is_empty() => return Ok(Ok(None)),
        Ok(noted) => noted,
        Err(fault) => return Ok(Err(fault)),
    };
    let seen = evidence::gather(access, &[provider.clone()].into()).await?;
    let project = access.project();
    let state = access.state();
    let Some(seen) = seen.get(provider) else {
        return Ok(Ok(None));
    };
    let Some(cluster) = identity::reached_clusters(project, state, provider, seen).pop() else {
        return Ok(Ok(None));
    };

    let mut manifests = Vec::new();
    for release in state
        .managed()
        .filter(|instance| plans::is_release(&instance.address))
    {
        let release = stored_name(access, release);
        let helm = access.connections().verified(&release.provider);
        let Some(helm) = helm.filter(|helm| helm.endpoint() == api.endpoint()) else {
            continue;
        };
        let objects = helm.release_objects(&release.namespace, &release.name);
        match access.stop().unless_stopped(objects).await? {
            Ok(objects) => manifests.extend(objects),
            Err(fault) => return Ok(Err(fault)),
        }
    }
    let mut objects = Vec::new();
    for noted in noted {
        let remedy = remedy(&noted, &manifests);
        objects.push((noted, remedy));
    }
    objects.sort_by_key(|(noted, _)| noted.object.to_string());
    Ok(Ok(Some(InterruptedDrain {
        cluster,
        provider: provider.clone(),
        objects,
    })))
}

pub fn list(access: &Access<'_>, drain: &InterruptedDrain) {
    let (title, objects) = drain.list();
    if !objects.is_empty() {
        access.list_as(Fate::PutBack, title, objects);
    }
}

/// Makes the first pass, before the first step. What it cannot put back is left to `conclude`.
pub async fn begin(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    shown: &InterruptedDrain,
) -> Result<()> {
    writer
        .agree_to_list(access, &shown.items(), shown.list(), "Undo this drain?")
        .await?;
    if let Some(drain) = read_again(access, shown).await? {
        for failure in put_back(access, writer, &drain).await? {
            access.note(format!(
                "{failure}; this is tried again after the last step"
            ));
        }
    }
    Ok(())
}

/// Makes the second pass, after the last step. It warns of what is still missing, and removes the
/// objects that need nothing more from the note.
pub async fn conclude(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    shown: &InterruptedDrain,
) -> Result<()> {
    let Some(drain) = read_again(access, shown).await? else {
        return Ok(());
    };
    let failures = put_back(access, writer, &drain).await?;
    if !failures.is_empty() {
        return Err(cannot_undo(shown).notes(failures));
    }
    let mut settled = Vec::new();
    for (NotedObject { object, status, .. }, remedy) in &drain.objects {
        let item = drain.item(object, remedy);
        if *status == NotedStatus::Terminating {
            access.warn(format!(
                "an interrupted drain has deleted {object}, and it is not gone yet; run `up` \
                 again once it is: {}",
                held_by(object)
            ));
            continue;
        }
        if item.is_some_and(|item| !writer.is_agreed(&[item])) {
            access.warn(format!(
                "{object} can be put back now; run `up` again for that"
            ));
            continue;
        }
        if *remedy == Remedy::Unavailable {
            access.warn(format!(
                "an interrupted drain has deleted {object} from {}, and stagectl cannot put it back",
                drain.cluster
            ));
        }
        settled.push(object.clone());
    }
    if settled.is_empty() {
        return Ok(());
    }
    let api = access.verified(&drain.provider).await?;
    let write = ClusterWrite {
        cluster: &*api,
        change: ClusterChange::RemoveFromDrainNote(&settled),
    };
    let removed = writer.perform(access, write, &[]).await?;
    removed.map(drop).map_err(|fault| {
        cannot_undo(shown).note(format!(
            "the ConfigMap that records the drain cannot be removed: {fault}"
        ))
    })
}

/// Reads the credentials and the note again, since the prompt or the steps may have taken long.
async fn read_again(
    access: &mut Access<'_>,
    shown: &InterruptedDrain,
) -> Result<Option<InterruptedDrain>> {
    let state = Rc::clone(access.state());
    let releases = state
        .managed()
        .filter(|instance| plans::is_release(&instance.address));
    let mut providers = access.project().providers_of(releases);
    providers.insert(shown.provider.clone());
    access.renew(&providers).await?;
    access.verified(&shown.provider).await?;
    let drain = read(access, &shown.provider).await?;
    let drain = drain.map_err(|fault| cannot_undo(shown).note(fault.to_string()))?;
    Ok(drain.filter(|drain| drain.cluster == shown.cluster))
}

/// Puts back the objects that have consent, and returns a line for each write that failed.
async fn put_back(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    drain: &InterruptedDrain,
) -> Result<Vec<String>> {
    let cluster = access.verified(&drain.provider).await?;
    let mut failures = Vec::new();
    for (noted, remedy) in &drain.objects {
        let object = &noted.object;
        let items = Vec::from_iter(drain.item(object, remedy));
        if items.is_empty() || object.terminating || !writer.is_agreed(&items) {
            continue;
        }
        let (verb, change) = match remedy {
            Remedy::Create(manifest) => ("created", ClusterChange::Recreate { object, manifest }),
            _ => ("resumed", ClusterChange::Resume(noted)),
        };
        let write = ClusterWrite {
            cluster: &*cluster,
            change,
        };
        match writer.perform(access, write, &items).await? {
            Ok(_) => access.note(format!("{verb} {object}")),
            Err(fault) => failures.push(format!("{object} cannot be {verb}: {fault}")),
        }
    }
    Ok(failures)
}

fn cannot_undo(drain: &InterruptedDrain) -> Problem {
    Problem::failed(format!(
        "the interrupted drain of {} cannot be undone",
        drain.cluster
    ))
    .hint("once the cause is mended, run this command again")
}
