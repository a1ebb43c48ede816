//! Lists and removes the in-cluster objects that hold cloud resources outside Terraform's state.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::Run;
use super::writer::{self, Writer};
use crate::decide::claims::ClaimLoss;
use crate::decide::drain::{
    Drain, Round, action, held_by, holds_cloud_resources, is_node_claim, is_only_awaited,
    managed_by,
};
use crate::decide::identity::{Claim, Sightings};
use crate::decide::request::Request;
use crate::decide::undrained::{
    self, Destination, Gate, Route, Verdict, cannot_drain, offer_no_drain,
};
use crate::decide::{Blocks, guard};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::Action;
use crate::model::event::Event;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::Instance;
use crate::ports::cluster::{Cluster, Fault, Layer, Object, ObjectClass};
use crate::reader::{Reader, sighting};

const PAUSE: Duration = Duration::from_secs(1);
/// How often a list is asked for before anything is destroyed, from an API that is busy.
const LIST_ATTEMPTS: u32 = 6;

/// What a drain has done to one class's objects in one round.
#[derive(Default)]
struct Tally {
    deleted: BTreeSet<String>,
    /// Those that were deleted and have been made again.
    came_back: BTreeSet<String>,
}

/// Looks into the clusters that `down` will destroy. `open` has the providers whose gates have
/// opened. Each of the others has no objects, or has lost its cluster for good.
pub async fn survey(run: &mut Run<'_>, doomed: &Blocks, open: &Sightings) -> Result<()> {
    let project = Rc::clone(&run.reader.project);
    let state = Rc::clone(&run.reader.state);
    for cluster in guard::clusters(&project, &state) {
        let address = &cluster.address;
        if !doomed.contains(&address.block()) || !run.request.choice.has_instance(address) {
            continue;
        }
        let verdict = match undrained::exemption(&project, &run.request, cluster) {
            Some(reason) => Verdict::Skip(reason),
            None => {
                let routes = routes_into(&mut run.reader, cluster, open).await?;
                list(&mut run.reader, &run.request, address, &routes, doomed).await?
            }
        };
        let drain = accept(run, address, verdict)?;
        run.findings.drains.extend(drain);
    }
    Ok(())
}

async fn routes_into(
    reader: &mut Reader<'_>,
    cluster: &Instance,
    open: &Sightings,
) -> Result<Vec<Route>> {
    let project = Rc::clone(&reader.project);
    let state = Rc::clone(&reader.state);
    let mut routes = Vec::new();
    for (provider, seen) in open {
        let gate = gate_without_probe(reader, provider);
        routes.push(undrained::route(
            &project, &state, cluster, provider, seen, gate,
        ));
    }
    // The gate of a provider without objects has been tried only if it is proved to lead there.
    for provider in project.cluster_providers() {
        let claim = Claim::of(&project, &state, provider);
        let is_idle = claim.objects().next().is_none();
        if open.contains_key(provider) || !is_idle || !claim.own_clusters().has(cluster) {
            continue;
        }
        for seen in sighting::of_all(reader, &[provider.clone()].into())
            .await?
            .values()
        {
            let gate = gate_without_probe(reader, provider);
            let route = undrained::route(&project, &state, cluster, provider, seen, gate);
            if route.destination == Destination::Unproven
                && reader.probe_once(provider).await?.is_none()
            {
                routes.push(route);
            }
        }
    }
    Ok(routes)
}

/// The gate of a provider that no probe has found closed.
pub fn gate_without_probe(reader: &Reader<'_>, provider: &ProviderAddress) -> Gate {
    match reader.connections.verified(provider) {
        Some(_) => Gate::Open,
        None => Gate::Closed("stagectl cannot get its credentials".to_owned()),
    }
}

/// Stops the run if the verdict says so, and puts a cluster that is not drained into the report.
pub fn accept(
    run: &mut Run<'_>,
    cluster: &InstanceAddress,
    verdict: Verdict<Drain>,
) -> Result<Option<Drain>> {
    match verdict {
        Verdict::Drain(drain) => return Ok(Some(drain)),
        Verdict::Skip(reason) => {
            let gap = format!("the load balancers, nodes and volumes of {cluster}: {reason}");
            let is_news = run.remains.left.not_checked.insert(gap);
            if is_news && run.reader.project.cluster_providers().next().is_some() {
                run.reader.warn(format!(
                    "{cluster} is not drained, since {reason}; load balancers made from within it \
                     may stay behind"
                ));
            }
        }
        // `plan` may have fewer rights than the run, and must still show what the run would do.
        Verdict::Stop(problem) if run.preview.is_some() => run.reader.warn(format!(
            "{}, so the run stops unless it has --no-drain: {}",
            problem.title,
            problem.notes.join("; ")
        )),
        Verdict::Stop(problem) => return Err(problem),
    }
    Ok(None)
}

/// Lists what a drain would remove from the cluster. `doomed` are the blocks whose objects
/// Terraform itself will delete.
pub async fn list(
    reader: &mut Reader<'_>,
    request: &Request,
    cluster: &InstanceAddress,
    routes: &[Route],
    doomed: &Blocks,
) -> Result<Verdict<Drain>> {
    let project = Rc::clone(&reader.project);
    let state = Rc::clone(&reader.state);
    let mut providers = match undrained::choose(cluster, routes) {
        Verdict::Drain(providers) => providers,
        Verdict::Skip(reason) => return Ok(Verdict::Skip(reason)),
        Verdict::Stop(problem) => return Ok(Verdict::Stop(problem)),
    };
    let resources = state.in_blocks(doomed);
    let resources = resources.filter(|resource| providers.contains(project.provider_of(resource)));
    let mut spared = BTreeSet::from_iter(resources.filter_map(managed_by));
    spared.retain(|object| object.starts_with("Ingress"));

    // One that is configured from the cluster's objects may lose its access before round two.
    providers.sort_by_key(|provider| project.rests_on_objects(project.inputs(provider)));
    let mut verdict = Verdict::Stop(cannot_drain(cluster));
    for provider in providers {
        let drain = Drain {
            cluster: cluster.clone(),
            provider,
            objects: Vec::new(),
            spared: spared.clone(),
            forbidden: BTreeSet::new(),
            kept_claims: Vec::new(),
        };
        verdict = fill(reader, drain, drains_claims(request)).await?;
        if matches!(verdict, Verdict::Drain(_)) {
            break;
        }
    }
    Ok(verdict)
}

/// In `up`, `--delete-volumes` covers only the claims that go with a deleted resource. The disks of
/// a cluster that is replaced may be meant for its successor.
fn drains_claims(request: &Request) -> bool {
    request.destroys && request.delete_volumes
}

async fn fill(
    reader: &mut Reader<'_>,
    mut drain: Drain,
    drains_claims: bool,
) -> Result<Verdict<Drain>> {
    let api = reader.verified(&drain.provider).await?;
    let cluster = drain.cluster.clone();
    for class in drain.classes(Round::Second, true) {
        // Consent is given beforehand for each webhook that may come to be in the way.
        let listed = match class {
            ObjectClass::DeadWebhook => ObjectClass::Webhook,
            other => other,
        };
        let is_claim = class == ObjectClass::VolumeClaim;
        let is_needed = holds_cloud_resources(class) || is_claim && drains_claims;
        match list_patiently(reader, &*api, listed).await? {
            Ok(_) if is_only_awaited(class) => {}
            Ok(claims) if is_claim && !drains_claims => {
                let own = BTreeSet::from_iter(reader.state.managed().filter_map(managed_by));
                drain
                    .kept_claims
                    .extend(claims.iter().map(Object::to_string));
                drain.kept_claims.retain(|claim| !own.contains(claim));
            }
            Ok(mut objects) => {
                objects.retain(|object| !drain.spared.contains(&object.to_string()));
                drain.objects.extend(objects);
            }
            Err(fault) if fault.layer == Layer::Forbidden && !is_needed => {
                reader.warn(format!("the drain of {cluster} leaves out a kind: {fault}"));
                drain.forbidden.insert(class);
            }
            Err(fault) => {
                let problem = cannot_drain(&cluster)
                    .note(format!("its objects cannot be listed: {fault}"))
                    .hint("run this command again once the cluster lists them");
                return Ok(Verdict::Stop(offer_no_drain(problem)));
            }
        }
    }
    Ok(Verdict::Drain(drain))
}

/// Lists the claims that nothing deletes before their cluster goes.
pub fn list_outliving_claims(run: &Run<'_>, loss: &ClaimLoss) {
    for drain in &run.findings.drains {
        let cluster = drain.cluster.to_string();
        let mut objects = drain.kept_claims.clone();
        for lost in loss.claims.iter().filter(|lost| lost.place == cluster) {
            objects.retain(|claim| *claim != lost.claim.name.to_string());
        }
        let mut title = format!("volume claims in {cluster} whose disks may outlive it");
        if run.request.destroys {
            title += " (--delete-volumes deletes them)";
        }
        if !objects.is_empty() {
            run.reader.emit(Event::ObjectsListed { title, objects });
        }
    }
}

async fn list_patiently(
    reader: &Reader<'_>,
    api: &dyn Cluster,
    class: ObjectClass,
) -> Result<Result<Vec<Object>, Fault>> {
    let stop = reader.ports.stop;
    for attempt in 1..LIST_ATTEMPTS {
        match stop.unless_stopped(api.list(class)).await? {
            Err(fault) if fault.layer == Layer::Api => {
                reader.note(format!("the cluster is asked again, after {fault}"));
                stop.sleep(PAUSE * attempt * 2).await?;
            }
            answer => return Ok(answer),
        }
    }
    stop.unless_stopped(api.list(class)).await
}

/// Lists the objects and gets consent, unless that has been given for all of them.
pub async fn announce<'a>(
    run: &mut Run<'a>,
    drain: &Drain,
    objects: &[Object],
) -> Result<Writer<'a>> {
    let items = drain.items(objects);
    let is_news = !writer::is_agreed(run, &items);
    if is_news {
        let (title, objects) = drain.list(objects);
        run.reader.emit(Event::ObjectsListed { title, objects });
    }
    writer::consent(run, &items, is_news.then_some("Go ahead with this list?")).await
}

pub async fn run(run: &mut Run<'_>, drain: &Drain, round: Round) -> Result<()> {
    for class in drain.classes(round, drains_claims(&run.request)) {
        empty(run, drain, class, round).await?;
    }
    Ok(())
}

/// Removes the objects of one class, and waits until they are gone.
async fn empty(run: &mut Run<'_>, drain: &Drain, class: ObjectClass, round: Round) -> Result<()> {
    let name = format!("drain of {}", drain.cluster);
    let started = Instant::now();
    let timeout = run.reader.project.config.drain_timeout;
    // Before the last round, whatever makes an object again may yet be destroyed.
    let must_stay_gone = round == Round::Second
        && !matches!(
            class,
            ObjectClass::DisruptionBudget | ObjectClass::DeadWebhook
        );
    let mut has_waited = false;
    let mut tally = Tally::default();
    loop {
        let remaining = remove_all(run, drain, class, &mut tally).await?;
        let reader = &mut run.reader;
        let seconds = started.elapsed().as_secs();
        let mut lacking = Vec::new();
        match remaining {
            Ok(objects) => lacking.extend(objects.iter().map(held_by)),
            Err(fault) => {
                reader.renew_after(&fault, &drain.provider, timeout).await?;
                lacking.push(fault.to_string());
            }
        }
        if must_stay_gone {
            for object in &tally.came_back {
                lacking.push(format!("something in the cluster re-creates {object}"));
            }
        }
        if lacking.is_empty() {
            if has_waited {
                reader.emit(Event::WaitPassed { name, seconds });
            }
            return Ok(());
        }
        if has_waited && started.elapsed() >= timeout {
            // Nothing in the teardown waits for these: a volume may have been left long ago, an
            // endpoint group's backend service may go in a later step, and whatever undoes a pause
            // may be gone by the second round.
            let risk = match class {
                ObjectClass::ReleasedVolume => "disks may stay behind",
                ObjectClass::EndpointGroup => "network endpoint groups may stay behind",
                ObjectClass::Reconciler => "drained objects may come back",
                _ => {
                    let exec = reader.exec_command(&drain.provider);
                    return Err(unfinished(&name, seconds, &tally, &exec).notes(lacking));
                }
            };
            reader.warn(format!("{risk}: {}", some_of(lacking)));
            return Ok(());
        }
        has_waited = true;
        reader.emit(Event::WaitProgressed {
            name: name.clone(),
            lacking: some_of(lacking),
            seconds,
        });
        reader.ports.stop.sleep(PAUSE).await?;
    }
}

/// `exec` starts a command in the drained cluster.
fn unfinished(name: &str, seconds: u64, tally: &Tally, exec: &str) -> Problem {
    let mut problem = Problem::failed(format!("the {name} did not finish within {seconds} s"));
    if tally.came_back.is_empty() {
        problem = problem
            .note("stagectl never strips a finalizer: the cloud resource behind it would stay")
            .hint(format!(
                "see why the finalizer's controller does not act: {exec} kubectl get events -A"
            ));
    } else {
        problem = problem.hint("delete the custom resource or stop the operator that makes it");
    }
    offer_no_drain(
        problem.hint("then run this command again; `drain_timeout` under [down] sets this wait"),
    )
}

/// Gives what was there before the removal, but for the objects that have come back.
async fn remove_all(
    run: &mut Run<'_>,
    drain: &Drain,
    class: ObjectClass,
    tally: &mut Tally,
) -> Result<Result<Vec<Object>, Fault>> {
    let api = run.reader.verified(&drain.provider).await?;
    let stop = run.reader.ports.stop;
    let listed = match stop.unless_stopped(api.list(class)).await? {
        Ok(objects) if !is_only_awaited(class) => objects,
        other => return Ok(other),
    };
    let mut objects = Vec::new();
    tally.came_back.clear();
    for object in listed {
        let name = object.to_string();
        if !object.terminating && tally.deleted.contains(&name) {
            // To delete such an object again and again would only churn its cloud resources.
            tally.came_back.insert(name);
        } else if !drain.spared.contains(&name) {
            objects.push(object);
        }
    }
    let writer = announce(run, drain, &objects).await?;
    let mut due = objects.clone();
    due.retain(|object| !object.terminating);
    if due.is_empty() {
        return Ok(Ok(objects));
    }
    run.done.has_acted = true;
    // A webhook whose Service is gone may refuse the note too, until it is deleted.
    let is_noted_first = class != ObjectClass::DeadWebhook;
    if is_noted_first && let Err(fault) = note(&run.reader, &writer, &*api, &due).await? {
        return Ok(Err(fault));
    }
    for object in &due {
        if let Err(fault) = stop.unless_stopped(writer.remove(&*api, object)).await? {
            return Ok(Err(fault));
        }
        if action(object) == Action::Delete {
            tally.deleted.insert(object.to_string());
        }
    }
    if !is_noted_first && let Err(fault) = note(&run.reader, &writer, &*api, &due).await? {
        return Ok(Err(fault));
    }
    Ok(Ok(objects))
}

/// Notes in the cluster what is removed from it, so that `up` can undo a drain that is abandoned.
async fn note(
    reader: &Reader<'_>,
    writer: &Writer<'_>,
    api: &dyn Cluster,
    objects: &[Object],
) -> Result<Result<(), Fault>> {
    let mut lasting = objects.to_vec();
    lasting.retain(|object| !is_node_claim(object));
    if lasting.is_empty() {
        return Ok(Ok(()));
    }
    let noted = writer.add_to_drain_note(api, &lasting);
    match reader.ports.stop.unless_stopped(noted).await? {
        // The removal itself has consent, and a cluster that refuses ConfigMaps must still drain.
        Err(fault) if matches!(fault.layer, Layer::Forbidden | Layer::Api) => {
            reader.warn(format!(
                "the cluster refuses the drain's note, so a later `up` will not know of {}: {fault}",
                some_of(&lasting)
            ));
            Ok(Ok(()))
        }
        other => Ok(other),
    }
}
