//! Lists and removes the in-cluster objects that hold cloud resources outside Terraform's state.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::Run;
use super::writer::{self, Writer};
use crate::catalog::Basis;
use crate::decide::drain::{Drain, Round, action, held_by, is_only_awaited, managed_by, survives};
use crate::decide::identity::{Claim, Sighting, Sightings};
use crate::decide::request::Request;
use crate::decide::{Blocks, guard};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::Action;
use crate::model::event::Event;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::ports::cluster::{Cluster, Fault, Layer, Object, ObjectClass};
use crate::reader::Reader;

const PAUSE: Duration = Duration::from_secs(1);
/// How often a list is asked for before anything is destroyed, from an API that is busy.
const LIST_ATTEMPTS: u32 = 6;

/// What has become of one class's objects in one round.
#[derive(Default)]
struct Tally {
    deleted: BTreeSet<String>,
    came_back: BTreeSet<String>,
}

/// Looks only into clusters that this run will destroy, through providers known to lead to them.
pub async fn list_all(
    reader: &mut Reader<'_>,
    request: &Request,
    doomed: &Blocks,
    open: &Sightings,
) -> Result<Vec<Drain>> {
    let goes = |cluster: &InstanceAddress| doomed.contains(&cluster.block());
    list_those(reader, request, &goes, doomed, open).await
}

/// `doomed` are the blocks whose objects Terraform itself will delete.
pub async fn list_those(
    reader: &mut Reader<'_>,
    request: &Request,
    goes: &dyn Fn(&InstanceAddress) -> bool,
    doomed: &Blocks,
    open: &Sightings,
) -> Result<Vec<Drain>> {
    let (project, state) = (&Rc::clone(&reader.project), &Rc::clone(&reader.state));
    let mut drains = Vec::new();
    let clusters = guard::clusters(project, state)
        .into_iter()
        .map(|it| &it.address);
    for cluster in clusters.filter(|it| goes(it)) {
        if state.find(cluster).is_some_and(|it| survives(project, it)) {
            reader.warn(format!(
                "{cluster} is not drained, since it is set to outlive its place in the state"
            ));
            continue;
        }
        if project.catalog.basis(&cluster.block()) == Some(Basis::Presumed) {
            reader.warn(format!(
                "{cluster} is only presumed to be a cluster, so it is not drained; to allow that, \
                 put `clusters = [\"{}\"]` under [catalog] in stages.toml",
                cluster.block()
            ));
            continue;
        }
        let leads_there = |(provider, seen): &(&ProviderAddress, &Sighting)| {
            let reached = Claim::of(project, state, provider).clusters(seen);
            reader.connections.verified(provider).is_some()
                && reached.iter().any(|it| it.address == *cluster)
        };
        let ways = Vec::from_iter(
            open.iter()
                .filter(leads_there)
                .map(|(provider, _)| provider),
        );
        // One that is configured from the cluster's objects may lose its access before round two.
        let Some(provider) = ways
            .iter()
            .min_by_key(|it| project.rests_on_objects(project.inputs(it)))
        else {
            if project.cluster_providers().next().is_some() {
                reader.warn(format!(
                    "{cluster} is not drained, since no provider is known to reach it; load \
                     balancers made from within it may stay behind"
                ));
            }
            continue;
        };
        let own = state
            .in_blocks(doomed)
            .filter(|it| ways.contains(&project.provider_of(it)));
        let own = own.filter_map(managed_by);
        let mut drain = Drain {
            cluster: cluster.clone(),
            provider: (*provider).clone(),
            objects: Vec::new(),
            spared: own.filter(|it| it.starts_with("Ingress")).collect(),
            forbidden: BTreeSet::new(),
        };
        list(reader, request, &mut drain).await?;
        drains.push(drain);
    }
    Ok(drains)
}

async fn list(reader: &mut Reader<'_>, request: &Request, drain: &mut Drain) -> Result<()> {
    let (api, cluster) = (reader.verified(&drain.provider).await?, &drain.cluster);
    for class in drain.classes(Round::Second, true) {
        // Consent is given beforehand for each webhook that may come to be in the way.
        let listed = match class {
            ObjectClass::DeadWebhook => ObjectClass::Webhook,
            other => other,
        };
        match list_patiently(reader, &*api, listed).await? {
            Ok(_) if is_only_awaited(class) => {}
            Ok(claims) if class == ObjectClass::VolumeClaim && !request.delete_volumes => {
                let own = BTreeSet::from_iter(reader.state.managed().filter_map(managed_by));
                let mut objects = Vec::from_iter(claims.iter().map(Object::to_string));
                objects.retain(|claim| !own.contains(claim));
                let way = match request.destroys {
                    true => " (--delete-volumes deletes them)",
                    false => "",
                };
                let title = format!("volume claims in {cluster} whose disks may outlive it{way}");
                if !objects.is_empty() {
                    reader.emit(Event::ObjectsListed { title, objects });
                }
            }
            Ok(mut objects) => {
                objects.retain(|object| !drain.spared.contains(&object.to_string()));
                drain.objects.extend(objects);
            }
            Err(fault) if fault.layer == Layer::Forbidden => {
                reader.warn(format!("{cluster} cannot be drained in full: {fault}"));
                drain.forbidden.insert(class);
            }
            Err(fault) => {
                return Err(Problem::failed(format!(
                    "cannot list what {cluster} holds, so nothing was destroyed"
                ))
                .note(fault.to_string())
                .hint("run this command again once the cluster answers"));
            }
        }
    }
    Ok(())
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
    for class in drain.classes(round, run.request.delete_volumes) {
        let came_back = empty(run, drain, class).await?;
        // After the first round, what makes them may yet be destroyed.
        if round == Round::Second
            && !matches!(
                class,
                ObjectClass::DisruptionBudget | ObjectClass::DeadWebhook
            )
            && !came_back.is_empty()
        {
            run.reader.warn(format!(
                "something in {} re-creates {}, whose cloud resources may stay behind",
                drain.cluster,
                some_of(came_back)
            ));
        }
    }
    Ok(())
}

/// Gives the objects that were deleted and have been made again.
async fn empty(run: &mut Run<'_>, drain: &Drain, class: ObjectClass) -> Result<BTreeSet<String>> {
    let (name, started) = (format!("drain of {}", drain.cluster), Instant::now());
    let timeout = run.reader.project.config.drain_timeout;
    let (mut has_waited, mut tally) = (false, Tally::default());
    loop {
        let remaining = remove_all(run, drain, class, &mut tally).await?;
        let (reader, seconds) = (&mut run.reader, started.elapsed().as_secs());
        let lacking = match remaining {
            Ok(objects) if objects.is_empty() => {
                if has_waited {
                    reader.emit(Event::WaitPassed { name, seconds });
                }
                return Ok(tally.came_back);
            }
            Ok(objects) => objects.iter().map(held_by).collect(),
            Err(fault) => {
                reader.renew_after(&fault, &drain.provider, timeout).await?;
                vec![fault.to_string()]
            }
        };
        if has_waited && started.elapsed() >= timeout {
            // Nothing in the teardown waits for these: a volume may have been left long ago, an
            // endpoint group's backend service may go in a later step, and whatever undoes a pause
            // may be gone by the second round.
            let risk = match class {
                ObjectClass::ReleasedVolume => "disks may stay behind",
                ObjectClass::EndpointGroup => "network endpoint groups may stay behind",
                ObjectClass::Reconciler => "drained objects may come back",
                _ => {
                    return Err(Problem::failed(format!("the {name} did not finish within {seconds} s"))
                        .notes(lacking)
                        .note("stagectl never strips a finalizer: the cloud resource behind it would stay")
                        .hint("see why the finalizer's controller does not act: stagectl exec -- kubectl get events -A")
                        .hint("then run this command again; `drain_timeout` under [down] sets this wait"));
                }
            };
            reader.warn(format!("{risk}: {}", some_of(lacking)));
            return Ok(tally.came_back);
        }
        has_waited = true;
        let (name, lacking) = (name.clone(), some_of(lacking));
        reader.emit(Event::WaitProgressed {
            name,
            lacking,
            seconds,
        });
        reader.ports.stop.sleep(PAUSE).await?;
    }
}

/// Gives what was there before the removal.
async fn remove_all(
    run: &mut Run<'_>,
    drain: &Drain,
    class: ObjectClass,
    tally: &mut Tally,
) -> Result<Result<Vec<Object>, Fault>> {
    let (api, stop) = (
        run.reader.verified(&drain.provider).await?,
        run.reader.ports.stop,
    );
    let mut objects = match stop.unless_stopped(api.list(class)).await? {
        Ok(objects) if !is_only_awaited(class) => objects,
        other => return Ok(other),
    };
    objects.retain(|object| {
        // To delete such an object again and again would only churn its cloud resources.
        let name = object.to_string();
        let came_back = !object.terminating && tally.deleted.contains(&name);
        tally.came_back.extend(came_back.then(|| name.clone()));
        !came_back && !drain.spared.contains(&name)
    });
    let writer = announce(run, drain, &objects).await?;
    for object in objects.iter().filter(|object| !object.terminating) {
        run.done.has_acted = true;
        if let Err(fault) = stop.unless_stopped(writer.remove(&*api, object)).await? {
            return Ok(Err(fault));
        }
        if action(object) == Action::Delete {
            tally.deleted.insert(object.to_string());
        }
    }
    Ok(Ok(objects))
}
