//! Finds out, before anything is destroyed, which clusters can be reached and which are lost.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::writer::{self, Writer};
use super::{Run, drain, survey};
use crate::catalog::Class;
use crate::decide::identity::Claim;
use crate::decide::program::Action;
use crate::decide::reach::{Fate, Signs, fate, offer_forgetting, offers_forgetting};
use crate::decide::{self, Blocks, Providers, guard, request};
use crate::gate;
use crate::model::address::InstanceAddress;
use crate::model::change::{Counts, Diagnostic};
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::ports::terraform::Plan;
use crate::reader::{Reader, sighting, tunnels};

/// Someone who allows forgetting does not expect the gate to open, but a hiccup must not decide it.
const WAIT_BEFORE_FORGETTING: Duration = Duration::from_secs(15);

/// Where the cloud does not answer either, the fault is probably on this side. Nothing could be
/// destroyed then, and forgetting would only lose objects that are still there.
pub async fn survey(run: &mut Run<'_>) -> Result<()> {
    let mut cloud_errors = Vec::new();
    let result = look(run, &mut cloud_errors).await;
    let would_forget = match &result {
        Ok(()) => !run.findings.forgotten.is_empty(),
        Err(problem) => offers_forgetting(problem),
    };
    if cloud_errors.is_empty() || !would_forget {
        return result;
    }
    let title = "the cloud does not say whether the cluster exists, so nothing was changed";
    Err((run.reader.failure(title, &cloud_errors))
        .notes(result.err().map(|problem| problem.title))
        .note("objects are forgotten only once the cloud has answered"))
}

async fn look(run: &mut Run<'_>, cloud_errors: &mut Vec<Diagnostic>) -> Result<()> {
    let (project, state) = (Rc::clone(&run.reader.project), Rc::clone(&run.reader.state));
    // What the state and the code alone refuse is refused before any server is asked.
    let program = decide::program(run.facts(), &run.findings)?;
    let doomed = Blocks::from_iter(program.changes().map(|it| it.address.block()));
    let live = project.providers_of(state.in_blocks(&doomed));
    request::check_down(&project, &run.request, &live)?;
    let (reader, request) = (&mut run.reader, &run.request);
    let needed = |all: &Providers| {
        Providers::from_iter(all.iter().filter(|it| !request.may_forget(it)).cloned())
    };
    survey::check_exec_plugins(reader, &needed(&live)).await?;

    // A provider without objects is not waited for, but can still lead to a cluster to drain.
    let clusters = guard::clusters(&project, &state).into_iter();
    let clusters: Blocks = clusters.map(|it| it.address.block()).collect();
    let mut all = live.clone();
    if !clusters.is_disjoint(&doomed) {
        all.extend(project.cluster_providers().cloned());
    }
    reader.connect(&all, &state).await?;
    tunnels::open(reader, &live).await?;
    let mut seen = sighting::of_all(reader, &all).await?;
    seen.retain(|provider, seen| {
        let reached = Claim::of(&project, &state, provider).clusters(seen);
        live.contains(provider) || (reached.iter()).any(|it| doomed.contains(&it.address.block()))
    });
    let all: Providers = seen.keys().cloned().collect();

    let may_forget = needed(&live) != live;
    let (mut refresh, is_renewal) = refresh_clusters(reader, &all, &clusters, may_forget).await?;
    let failed = refresh.take_if(|plan| !plan.errors.is_empty());
    cloud_errors.extend(failed.into_iter().flat_map(|plan| plan.errors));
    let vanished = refresh.iter().flat_map(|plan| &plan.vanished);
    let deleted = vanished.filter(|it| clusters.contains(&it.block()));
    let deleted: BTreeSet<_> = deleted.cloned().collect();
    let mut lost = Providers::new();
    for provider in &live {
        let mut signs = Signs {
            seen: &seen[provider],
            unresolved: reader.connections.known[provider].access.clone().err(),
            deleted: &deleted,
            failing: None,
        };
        if !deleted.is_empty() {
            signs.failing = reader.probe_once(provider).await?;
        }
        let claim = Claim::of(&project, &state, provider);
        match fate(claim, &signs, request.may_forget(provider))? {
            Fate::Awaited => continue,
            Fate::Gone(note) => reader.note(note),
            Fate::GivenUp(warning) => reader.warn(warning),
        }
        lost.insert(provider.clone());
    }

    let (waiting, mut patience) = (&live - &lost, project.config.gate_timeout);
    match refresh {
        Some(plan) if is_renewal && deleted.is_empty() => {
            reader.connect_from(&(&all - &lost), &plan).await?;
            // Only live objects need their credentials in the state.
            let is_needed = !project.data_sources(&waiting).is_empty();
            reader.renewal = is_needed.then(|| (waiting.clone(), plan));
        }
        _ if !project.data_sources(&waiting).is_empty() => {
            match (reader.renew(&waiting).await, needed(&waiting).first()) {
                (Err(problem), Some(_)) => {
                    return Err(offer_forgetting(problem, &needed(&waiting)));
                }
                // The stored credentials decide, and no wait could renew them.
                (Err(_), None) => patience = Duration::ZERO,
                (Ok(()), _) => {}
            }
        }
        _ => {}
    }
    let passage = gate::try_all(reader, &needed(&waiting), patience).await?;
    if let Some((provider, fault)) = passage.closed.first_key_value() {
        let closed = gate::closed(reader, provider, fault, patience);
        let providers = passage.closed.into_keys().collect();
        return Err(offer_forgetting(closed, &providers));
    }
    let others = &waiting - &needed(&waiting);
    patience = patience.min(WAIT_BEFORE_FORGETTING);
    for (provider, fault) in gate::try_all(reader, &others, patience).await?.closed {
        reader.warn(format!(
            "the gate of provider {provider} stays closed: {fault}"
        ));
        lost.insert(provider);
    }
    let mut open = &live - &lost;
    for idle in all.difference(&live) {
        if reader.probe_once(idle).await?.is_none() {
            open.insert(idle.clone());
        }
    }
    // With credentials that work, a server may tell what it did not before.
    let seen = sighting::check(reader, &open).await?;
    reader.connections.pin(&open);
    let objects = (state.in_blocks(&doomed)).filter(|it| lost.contains(project.provider_of(it)));
    let objects = objects.filter(|it| request.choice.has_instance(&it.address));
    run.findings.forgotten = objects.map(|it| it.address.clone()).collect();
    drain::survey(run, &doomed, &seen).await
}

/// Plans a refresh of the clusters, and says whether it holds fresh credentials too. None if the
/// stored credentials are all there is and work, and nothing may be forgotten.
async fn refresh_clusters(
    reader: &mut Reader<'_>,
    providers: &Providers,
    clusters: &Blocks,
    may_forget: bool,
) -> Result<(Option<Plan>, bool)> {
    let sources = reader.project.data_sources(providers);
    let mut is_needed = !sources.is_empty();
    if is_needed {
        let plan = reader.refresh(&(&sources | clusters)).await?;
        if reader.project.has_error(&plan.errors, Class::Locked) {
            return Err(reader.failure("the state's lock cannot be taken", &plan.errors));
        }
        if plan.errors.is_empty() {
            return Ok((Some(plan), true));
        }
    }
    for provider in providers {
        is_needed = is_needed || reader.probe_once(provider).await?.is_some();
    }
    if !(is_needed || may_forget) || clusters.is_empty() {
        return Ok((None, false));
    }
    // A data source that looks up a deleted cluster fails, so the clusters are asked alone.
    Ok((Some(reader.refresh(clusters).await?), false))
}

pub fn list_forgotten(reader: &Reader<'_>, addresses: &BTreeSet<InstanceAddress>) {
    reader.emit(Event::ObjectsListed {
        title: "their cluster is out of reach, so these leave the state without being deleted"
            .to_owned(),
        objects: addresses.iter().map(ToString::to_string).collect(),
    });
}

pub async fn forget(run: &mut Run<'_>, addresses: &BTreeSet<InstanceAddress>) -> Result<()> {
    list_forgotten(&run.reader, addresses);
    let items = Action::Forget(addresses.clone()).items();
    let writer = writer::consent(run, &items, Some("Go ahead with this list?")).await?;
    drop_from_state(run, &writer, addresses).await
}

pub async fn drop_from_state(
    run: &mut Run<'_>,
    writer: &Writer<'_>,
    addresses: &BTreeSet<InstanceAddress>,
) -> Result<()> {
    let stored = addresses.iter().map(|it| run.reader.stored_address(it));
    let stored = Vec::from_iter(stored.cloned());
    run.done.has_acted = true;
    let backup = writer.forget(&stored).await?;
    let place = format!("the state from before is in {}", backup.display());
    run.reader.note(place);
    run.journal.forgotten += addresses.len();
    // Their stages have changed.
    for address in addresses {
        run.journal.count(run.stage_of(address), Counts::default());
    }
    run.reader.read_state().await
}
