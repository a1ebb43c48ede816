//! Finds the note of a drain whose cluster was not deleted after all, and undoes what it can.
//!
//! `up` undoes it before its first step, which may need a load balancer or a node pool. It tries
//! again after its last step, which may have brought back a controller or a CRD. Only then does it
//! name what is still missing, and remove the note.

use std::rc::Rc;

use super::writer::{self, Writer};
use super::{Run, cluster_access};
use crate::decide::approval::Item;
use crate::decide::drain::held_by;
use crate::decide::interrupted_drain::{InterruptedDrain, Remedy, remedy};
use crate::decide::{Providers, guard, outgoing, plans, survey, undrained};
use crate::model::address::ProviderAddress;
use crate::model::change::{Counts, Diagnostic};
use crate::model::event::Event;
use crate::model::problem::{Problem, Result};
use crate::ports::cluster::Fault;
use crate::ports::drain::{NotedObject, NotedStatus};
use crate::ports::terraform::Plan;
use crate::reader::releases::stored_name;
use crate::reader::{Reader, sighting};

/// Looks into each of the state's clusters that the survey leaves in place.
pub async fn survey(run: &mut Run<'_>) -> Result<()> {
    let Some(plan) = run
        .findings
        .survey
        .as_ref()
        .map(|survey| survey.plan.clone())
    else {
        return Ok(());
    };
    let found = find(run, &plan).await?;
    if run.request.is_whole() {
        run.findings.interrupted_drains = found;
        return Ok(());
    }
    for drain in found {
        list(&run.reader, &drain);
        run.reader.warn(format!(
            "this run does not undo the drain of {}; to do that, run `up` without --through, \
             --only and --target",
            drain.cluster
        ));
    }
    Ok(())
}

/// Whether the survey's errors may come from a data source that reads a drained object, which this
/// run will put back.
pub async fn may_cure(run: &mut Run<'_>, plan: &Plan, errors: &[Diagnostic]) -> Result<bool> {
    let project = &run.reader.project;
    let reads_cluster = |error| {
        let lookups = survey::lookups_behind(project, error);
        lookups.is_some_and(|lookups| project.rests_on_objects(&lookups))
    };
    if !run.request.is_whole() || !errors.iter().all(reads_cluster) {
        return Ok(false);
    }
    let found = find(run, plan).await?;
    Ok(found.iter().any(|drain| !drain.items().is_empty()))
}

async fn find(run: &mut Run<'_>, plan: &Plan) -> Result<Vec<InterruptedDrain>> {
    let project = Rc::clone(&run.reader.project);
    let state = Rc::clone(&run.reader.state);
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
        run.reader.connect_from(&providers, plan).await?;
        read_all(&mut run.reader, &providers).await?
    } else {
        let job = async |run: &mut Run<'_>| read_all(&mut run.reader, &providers).await;
        cluster_access::with_own_connections(run, &providers, job).await?
    };
    found.retain(|drain| !outgoing::is_deleted(&drain.cluster, &plan.changes));
    Ok(found)
}

async fn read_all(reader: &mut Reader<'_>, providers: &Providers) -> Result<Vec<InterruptedDrain>> {
    let mut found: Vec<InterruptedDrain> = Vec::new();
    for provider in providers {
        // Without credentials, no drain has been made through this provider either.
        if reader.connections.verified(provider).is_none() {
            continue;
        }
        match read(reader, provider).await? {
            Ok(Some(drain)) if found.iter().all(|other| other.cluster != drain.cluster) => {
                found.push(drain);
            }
            Ok(_) => {}
            Err(fault) => reader.note(format!(
                "not checked: whether a drain was interrupted in the cluster of provider \
                 {provider}: {fault}"
            )),
        }
    }
    Ok(found)
}

/// None if there is no note, or if the cluster is not this state's. Another workspace may be
/// tearing such a cluster down right now.
async fn read(
    reader: &mut Reader<'_>,
    provider: &ProviderAddress,
) -> Result<Result<Option<InterruptedDrain>, Fault>> {
    let Some(api) = reader.connections.verified(provider) else {
        return Ok(Ok(None));
    };
    let noted = match reader.ports.stop.unless_stopped(api.drain_note()).await? {
        Ok(noted) if noted.is_empty() => return Ok(Ok(None)),
        Ok(noted) => noted,
        Err(fault) => return Ok(Err(fault)),
    };
    let seen = sighting::of_all(reader, &[provider.clone()].into()).await?;
    let Reader { project, state, .. } = &*reader;
    let Some(seen) = seen.get(provider) else {
        return Ok(Ok(None));
    };
    let Some(cluster) = undrained::reached_clusters(project, state, provider, seen).pop() else {
        return Ok(Ok(None));
    };

    let mut manifests = Vec::new();
    for release in state
        .managed()
        .filter(|instance| plans::is_release(&instance.address))
    {
        let release = stored_name(reader, release);
        let helm = reader.connections.verified(&release.provider);
        let Some(helm) = helm.filter(|helm| helm.endpoint() == api.endpoint()) else {
            continue;
        };
        let objects = helm.release_objects(&release.namespace, &release.name);
        match reader.ports.stop.unless_stopped(objects).await? {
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

fn list(reader: &Reader<'_>, drain: &InterruptedDrain) {
    let (title, objects) = drain.list();
    if !objects.is_empty() {
        reader.emit(Event::ObjectsListed { title, objects });
    }
}

/// The objects belong to no stage, so they count with the last, where applications are.
fn count(run: &mut Run<'_>, item: &Item) {
    let stage = run.reader.project.split.stages.len().saturating_sub(1);
    run.journal.count(stage, Counts::of([item.action]));
}

/// Prints what would be undone, for `plan` and for the question.
pub fn show(run: &mut Run<'_>, drain: &InterruptedDrain) {
    list(&run.reader, drain);
    for item in drain.items() {
        count(run, &item);
    }
}

/// The first pass. What it cannot put back yet is left to `conclude`.
pub async fn undo(run: &mut Run<'_>, shown: &InterruptedDrain) -> Result<()> {
    let items = shown.items();
    let is_news = !writer::is_agreed(run, &items);
    if is_news {
        list(&run.reader, shown);
    }
    let writer = writer::consent(run, &items, is_news.then_some("Undo this drain?")).await?;
    if let Some(drain) = read_again(&mut run.reader, shown).await? {
        for failure in put_back(run, &writer, &drain).await? {
            run.reader.note(format!(
                "{failure}; this is tried again after the last step"
            ));
        }
    }
    Ok(())
}

/// The second pass, which names what is left and takes the rest out of the note.
pub async fn conclude(run: &mut Run<'_>, shown: &InterruptedDrain) -> Result<()> {
    let Some(drain) = read_again(&mut run.reader, shown).await? else {
        return Ok(());
    };
    let writer = writer::consent(run, &[], None).await?;
    let failures = put_back(run, &writer, &drain).await?;
    if !failures.is_empty() {
        return Err(cannot_undo(shown).notes(failures));
    }
    let mut settled = Vec::new();
    for (NotedObject { object, status, .. }, remedy) in &drain.objects {
        let item = drain.item(object, remedy);
        if *status == NotedStatus::Terminating {
            run.reader.warn(format!(
                "an interrupted drain has deleted {object}, and it is not gone yet; run `up` \
                 again once it is: {}",
                held_by(object)
            ));
            continue;
        }
        if item.is_some_and(|item| !writer::is_agreed(run, &[item])) {
            run.reader.warn(format!(
                "{object} can be put back now; run `up` again for that"
            ));
            continue;
        }
        if *remedy == Remedy::Unavailable {
            run.reader.warn(format!(
                "an interrupted drain has deleted {object} from {}, and stagectl cannot put it back",
                drain.cluster
            ));
        }
        settled.push(object.clone());
    }
    let api = run.reader.verified(&drain.provider).await?;
    let removed = writer.remove_from_drain_note(&*api, &settled);
    let removed = run.reader.ports.stop.unless_stopped(removed).await?;
    removed.map_err(|fault| cannot_undo(shown).note(format!("its note cannot be removed: {fault}")))
}

/// The question or the steps may have taken long, so credentials and objects are read anew.
async fn read_again(
    reader: &mut Reader<'_>,
    shown: &InterruptedDrain,
) -> Result<Option<InterruptedDrain>> {
    let state = Rc::clone(&reader.state);
    let releases = state
        .managed()
        .filter(|instance| plans::is_release(&instance.address));
    let mut providers = reader.project.providers_of(releases);
    providers.insert(shown.provider.clone());
    reader.renew(&providers).await?;
    reader.verified(&shown.provider).await?;
    let drain = read(reader, &shown.provider).await?;
    let drain = drain.map_err(|fault| cannot_undo(shown).note(fault.to_string()))?;
    Ok(drain.filter(|drain| drain.cluster == shown.cluster))
}

/// Writes only what was agreed to. Gives a line for each write that failed.
async fn put_back(
    run: &mut Run<'_>,
    writer: &Writer<'_>,
    drain: &InterruptedDrain,
) -> Result<Vec<String>> {
    let api = run.reader.verified(&drain.provider).await?;
    let mut failures = Vec::new();
    for (noted, remedy) in &drain.objects {
        let object = &noted.object;
        let Some(item) = drain.item(object, remedy) else {
            continue;
        };
        if object.terminating || !writer::is_agreed(run, std::slice::from_ref(&item)) {
            continue;
        }
        run.reader.ports.stop.check()?;
        run.done.has_acted = true;
        // The survey's plan was made while this object was paused or missing.
        run.reader.kept = None;
        let (verb, result) = match remedy {
            Remedy::Create(manifest) => (
                "created",
                writer.repair(&*api, manifest, true).await.map(drop),
            ),
            _ => ("resumed", writer.resume(&*api, noted).await),
        };
        match result {
            Ok(()) => {
                count(run, &item);
                run.reader.note(format!("{verb} {object}"));
            }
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
