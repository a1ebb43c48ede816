//! After a failed step of `down`, clears what no further attempt would get past.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::apply::Failure;
use super::{Run, drain, reach, writer};
use crate::catalog::Class;
use crate::decide::approval::Item;
use crate::decide::drain::kind_of;
use crate::decide::identity::{Claim, Identity};
use crate::decide::program::{Kind, Step};
use crate::model::change::Action;
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::ports::cluster::{Object, ObjectClass};
use crate::reader::sighting;

/// Says whether another plan may now succeed. `cleared` are the webhooks that the step has had
/// deleted before, and that something keeps making.
pub async fn clear(
    run: &mut Run<'_>,
    step: &Step,
    failure: &Failure,
    cleared: &mut BTreeSet<Object>,
) -> Result<bool> {
    let has = |class| run.reader.project.has_error(&failure.errors, class);
    let is_in_vain = [Class::StateNotSaved, Class::Locked, Class::StalePlan]
        .into_iter()
        .any(has);
    if step.kind != Kind::Empty || is_in_vain || run.reader.ports.stop.check().is_err() {
        return Ok(false);
    }
    let has_deleted = failure.plan.is_some() && delete_webhooks(run, cleared).await?;
    Ok(forget_kindless(run, step).await? || has_deleted)
}

/// Only from the clusters that this run drains.
async fn delete_webhooks(run: &mut Run<'_>, cleared: &mut BTreeSet<Object>) -> Result<bool> {
    let (stop, mut has_deleted) = (run.reader.ports.stop, false);
    for drain in run.findings.drains.clone() {
        let Some(api) = run.reader.connections.verified(&drain.provider) else {
            continue;
        };
        let dead = stop.unless_stopped(api.list(ObjectClass::DeadWebhook));
        let mut dead = dead.await?.unwrap_or_default();
        dead.retain(|webhook| cleared.insert(webhook.clone()));
        let writer = drain::announce(run, &drain, &dead).await?;
        for webhook in &dead {
            if stop
                .unless_stopped(writer.remove(&*api, webhook))
                .await?
                .is_ok()
            {
                (run.reader).note(format!("deleted {webhook}, which has outlived its Service"));
                has_deleted = true;
            }
        }
    }
    Ok(has_deleted)
}

/// An object goes with its CRD, and the providers can then neither read nor delete it.
async fn forget_kindless(run: &mut Run<'_>, step: &Step) -> Result<bool> {
    let (project, state) = (Rc::clone(&run.reader.project), Rc::clone(&run.reader.state));
    let (stop, mut gone) = (run.reader.ports.stop, BTreeSet::new());
    let manifests = Vec::from_iter(
        state
            .in_blocks(&step.blocks)
            .filter(|it| kind_of(it).is_some()),
    );
    let providers = project.providers_of(manifests.iter().copied());
    for (provider, seen) in sighting::of_all(&mut run.reader, &providers).await? {
        // Any other cluster lacks the kind too.
        let is_same = Claim::of(&project, &state, &provider).identity(&seen) == Identity::Same;
        let Some(api) = run
            .reader
            .connections
            .verified(&provider)
            .filter(|_| is_same)
        else {
            continue;
        };
        let own = (manifests.iter()).filter(|it| *project.provider_of(it) == provider);
        for (version, kind) in BTreeSet::from_iter(own.clone().filter_map(|it| kind_of(it))) {
            if stop.unless_stopped(api.lacks_kind(version, kind)).await? == Ok(true) {
                let alike = own
                    .clone()
                    .filter(|it| kind_of(it) == Some((version, kind)));
                gone.extend(alike.map(|it| it.address.clone()));
            }
        }
    }
    if gone.is_empty() {
        return Ok(false);
    }
    run.reader.emit(Event::ObjectsListed {
        title: "these have gone with their CRD, and so leave the state".to_owned(),
        objects: gone.iter().map(ToString::to_string).collect(),
    });
    // It comes to the same as their delete, and so needs the same consent.
    let items = Vec::from_iter(gone.iter().map(|it| Item::new(it, Action::Delete)));
    let question = (!writer::is_agreed(run, &items)).then_some("Go ahead with this list?");
    let writer = writer::consent(run, &items, question).await?;
    reach::drop_from_state(run, &writer, &gone).await?;
    Ok(true)
}
