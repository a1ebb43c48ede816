//! Removes a drain's objects, class by class, and waits until they are gone.

use std::collections::BTreeSet;

use super::rules::routes::offer_no_drain;
use super::rules::{
    self, AfterTimeout, Drain, Round, Undrained, held_by, is_node_claim, is_only_awaited,
};
use crate::engine::access::Access;
use crate::engine::access::poll::{Ending, Poll};
use crate::engine::writer::{ClusterChange, ClusterWrite, Writer};
use crate::model::change::Action;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::ports::cluster::{Cluster, Fault, Layer, Object, ObjectClass, Readiness};

/// What a drain has done to one class's objects in one round.
#[derive(Default)]
struct Tally {
    deleted: BTreeSet<String>,
    /// The objects that were deleted, and that something has created again.
    came_back: BTreeSet<String>,
}

/// Lists the objects and asks for consent, unless all of them already have it.
pub async fn confirm(
    access: &Access<'_>,
    writer: &mut Writer<'_>,
    drain: &Drain,
    objects: &[Object],
) -> Result<()> {
    writer
        .agree_to_list(
            access,
            &drain.items(objects),
            drain.list(objects),
            "Go ahead with this list?",
        )
        .await?;
    Ok(())
}

pub async fn run(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    drain: &Drain,
    round: Round,
    undrained: &mut Undrained,
) -> Result<()> {
    for class in drain.classes(round, rules::drains_claims(writer.request())) {
        empty(access, writer, drain, class, round, undrained).await?;
    }
    Ok(())
}

/// Removes the objects of one class, and waits until they are gone.
async fn empty(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    drain: &Drain,
    class: ObjectClass,
    round: Round,
    undrained: &mut Undrained,
) -> Result<()> {
    let name = format!("drain of {}", drain.cluster);
    let timeout = access.project().config.drain_timeout;
    let mut tally = Tally::default();
    let mut lacking = Vec::new();
    let mut left = None;
    let look = async |access: &mut Access<'_>| {
        let found = remove_all(access, writer, drain, class, &mut tally).await?;
        left = found.as_ref().ok().cloned();
        lacking = match found {
            Ok(objects) => objects.iter().map(held_by).collect(),
            Err(fault) => {
                access.renew_after(&fault, &drain.provider, timeout).await?;
                vec![fault.to_string()]
            }
        };
        if rules::must_stay_gone(class, round) {
            for object in &tally.came_back {
                lacking.push(format!("something in the cluster re-creates {object}"));
            }
        }
        if lacking.is_empty() {
            return Ok(Readiness::Ready);
        }
        let progress = left.as_deref().and_then(rules::progress);
        Ok(Readiness::Pending(
            progress.unwrap_or_else(|| lacking[0].clone()),
        ))
    };
    let mut poll = Poll::following_a_change(name.clone(), timeout);
    if let Ending::Ready = poll.until_over(access, &drain.provider, look).await? {
        return Ok(());
    }
    match drain.after_timeout(class, round, left.as_deref()) {
        AfterTimeout::Stop => {
            let title = format!("the {name} did not finish within {} s", poll.seconds());
            let problem = Problem::failed(title).notes(lacking);
            let exec = access.exec_command(&drain.provider);
            return Err(with_advice(problem, class, &tally, &exec));
        }
        AfterTimeout::Retry(risk) => access.warn(format!("{risk}: {}", some_of(lacking))),
        AfterTimeout::Report(risk) => {
            let warning = format!("{risk}: {}", some_of(lacking));
            undrained
                .not_checked
                .insert(format!("whether the {name} has finished, so {warning}"));
            access.warn(warning);
        }
    }
    Ok(())
}

/// Adds the ways out of a drain that has not finished. `exec` runs a command in its cluster.
fn with_advice(problem: Problem, class: ObjectClass, tally: &Tally, exec: &str) -> Problem {
    let events = format!("{exec} kubectl get events -A");
    let problem = match class {
        _ if !tally.came_back.is_empty() => {
            problem.hint("delete the custom resource or stop the operator that makes it")
        }
        ObjectClass::Reconciler => problem
            .note("Argo CD or Flux would put back the load balancers that the drain deletes")
            .hint("let the provider patch those objects, or stop whatever undoes their pause"),
        ObjectClass::ReleasedVolume => problem
            .note("this run has deleted their claims, and their disks would outlive the cluster")
            .hint(format!(
                "see why their driver does not delete them: {events}"
            )),
        _ => problem
            .note("stagectl never strips a finalizer: the cloud resource behind it would stay")
            .hint(format!(
                "see why the finalizer's controller does not act: {events}"
            )),
    };
    offer_no_drain(problem.hint(
        "then run this command again; to wait longer, raise `drain_timeout` under \
         [down] in stages.toml",
    ))
}

/// Removes the objects of one class without waiting. Returns the objects that were there before,
/// except those that have come back.
async fn remove_all(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    drain: &Drain,
    class: ObjectClass,
    tally: &mut Tally,
) -> Result<Result<Vec<Object>, Fault>> {
    let cluster = access.verified(&drain.provider).await?;
    let listed = match access.stop().unless_stopped(cluster.list(class)).await? {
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
    confirm(access, writer, drain, &objects).await?;
    let mut due = objects.clone();
    due.retain(|object| !object.terminating);

    // The drain's note is normally written first. But a webhook whose Service is gone may block
    // that write too, so such webhooks are deleted first.
    let is_noted_first = class != ObjectClass::DeadWebhook;
    if is_noted_first && let Err(fault) = add_to_note(access, writer, &*cluster, &due).await? {
        return Ok(Err(fault));
    }
    for object in &due {
        let write = ClusterWrite {
            cluster: &*cluster,
            change: ClusterChange::Drain(object),
        };
        let items = drain.items(std::slice::from_ref(object));
        if let Err(fault) = writer.perform(access, write, &items).await? {
            return Ok(Err(fault));
        }
        if rules::action(object) == Action::Delete {
            tally.deleted.insert(object.to_string());
        }
    }
    if !is_noted_first && let Err(fault) = add_to_note(access, writer, &*cluster, &due).await? {
        return Ok(Err(fault));
    }
    Ok(Ok(objects))
}

/// Records the removed objects in the drain's note, a ConfigMap in the cluster. With it, `up` can
/// undo a drain that was abandoned.
async fn add_to_note(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    cluster: &dyn Cluster,
    objects: &[Object],
) -> Result<Result<(), Fault>> {
    let mut lasting = objects.to_vec();
    lasting.retain(|object| !is_node_claim(object));
    if lasting.is_empty() {
        return Ok(Ok(()));
    }
    let write = ClusterWrite {
        cluster,
        change: ClusterChange::AddToDrainNote(&lasting),
    };
    match writer.perform(access, write, &[]).await? {
        // The removal itself has consent, and a cluster that refuses ConfigMaps must still drain.
        Err(fault) if matches!(fault.layer, Layer::Forbidden | Layer::Api) => {
            access.warn(format!(
                "the cluster refuses the ConfigMap that records the drain, so a later `up` will \
                 not know of {}: {fault}",
                some_of(&lasting)
            ));
            Ok(Ok(()))
        }
        answer => Ok(answer.map(drop)),
    }
}
