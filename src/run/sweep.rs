//! Looks for leftovers, and deletes them if the run is to.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Run, writer};
use crate::catalog::leftovers::kinds;
use crate::decide::leftovers::{self, DISK, Found};
use crate::decide::sweep::{self, Sweep};
use crate::model::change::Diagnostic;
use crate::model::event::{Activity, Event};
use crate::model::left::Leftover;
use crate::model::problem::{Problem, Result};
use crate::ports::cloud::{CloudProvider, Unanswered};
use crate::reader::leftovers::{look, provider};

pub async fn take(run: &mut Run<'_>, sweep: &Sweep) -> Result<()> {
    let found = find(run, sweep).await;
    run.reader.ports.stop.check()?;
    let Some((provider, list)) = found.filter(|(_, list)| !list.is_empty()) else {
        return Ok(());
    };
    let (subject, is_preview) = (sweep.subject(), run.preview.is_some());
    let title = match (sweep.deletes, is_preview) {
        (true, false) => format!("{subject}, to be deleted"),
        (true, true) => format!("{subject}, to be deleted if they outlive their cluster"),
        (false, false) => format!("{subject}, which may hold the network (--sweep deletes them)"),
        (false, true) => format!("{subject}, if they outlive their cluster (--sweep deletes them)"),
    };
    let objects = list.iter().map(Leftover::to_string).collect();
    run.reader.emit(Event::ObjectsListed { title, objects });
    match &mut run.preview {
        Some(preview) => preview.proposal.changes.extend(sweep.items(&list)),
        None if sweep.deletes => delete(run, sweep, &provider, list).await?,
        None => {}
    }
    Ok(())
}

/// Records what is there, and gives what a sweep would delete. A look that fails is only recorded.
async fn find(run: &mut Run<'_>, sweep: &Sweep) -> Option<(CloudProvider, Vec<Leftover>)> {
    let (reader, before) = (&run.reader, Rc::clone(&run.findings.state));
    let activity = Activity::Looking;
    reader.emit(Event::ActivityStarted { activity });
    let own = sweep
        .clusters
        .iter()
        .flat_map(|it| run.remains.volumes_of(&it.address));
    let disks = own
        .map(|it| it.disk.clone())
        .filter(|it| it.starts_with("vol-"));
    let (disks, foresees) = (BTreeSet::from_iter(disks), run.preview.is_some());
    let looked: Result<_, Unanswered> = async {
        let provider = provider(reader, sweep, &before).await?;
        let decide = |it: &mut _| leftovers::find(sweep, &before, &disks, foresees, it);
        Ok((look(reader, &provider, decide).await?, provider))
    }
    .await;
    let (remains, region) = (&mut run.remains, &sweep.region);
    remains.tried.push(sweep.clone());
    let ((found, inquiry), provider) = match looked {
        Ok(looked) => looked,
        Err(reason) => {
            (remains.left.not_checked).insert(format!("{}: {reason}", sweep.subject()));
            return None;
        }
    };
    let Found {
        leftovers: mut list,
        unproved,
        spared,
        gone,
        disks: existing,
    } = found;
    let listed = kinds()
        .iter()
        .filter(|it| !inquiry.failures.contains_key(&it.plural));
    (remains.left.looked_for).extend(listed.map(|it| it.plural.clone()));
    let failures = inquiry.failures.iter();
    (remains.left.not_checked)
        .extend(failures.map(|(what, why)| format!("{what} in {region}: {why}")));
    if inquiry.failures.is_empty() {
        remains.checked.push(sweep.clone());
    }
    let kept = spared.iter().map(|(leftover, _)| leftover);
    for leftover in list.iter().chain(kept).cloned().chain(unproved) {
        if !remains.left.leftovers.contains(&leftover) {
            remains.left.leftovers.push(leftover);
        }
    }
    name_spared(run, sweep, spared);
    let remains = &mut run.remains;
    let Some(existing) = existing else {
        return Some((provider, list));
    };
    remains.confirm(&disks, &existing);
    let (held, deletes_disks) = (
        leftovers::held_by(&before),
        sweep.deletes && run.request.delete_volumes,
    );
    // Two volumes can name one disk.
    let retained = remains.volumes.iter().filter(|it| it.volume.retained);
    let mut free = &existing - &retained.map(|it| it.volume.disk.clone()).collect();
    for cluster in (sweep.clusters.iter()).filter(|it| deletes_disks && gone.contains(&it.name)) {
        let disks = remains.volumes_of(&cluster.address).map(|it| &it.disk);
        let disks = disks.filter(|it| !held.contains(it.as_str()) && free.remove(*it));
        list.extend(disks.map(|disk| Leftover {
            r#type: DISK,
            id: disk.clone(),
            cluster: cluster.name.clone(),
        }));
    }
    Some((provider, list))
}

/// Under `plan` the cluster still runs, and so its own load balancers still have targets. An
/// approval covers them all, and `down` looks again once the cluster is gone.
fn name_spared(run: &mut Run<'_>, sweep: &Sweep, spared: Vec<(Leftover, String)>) {
    if spared.is_empty() {
        return;
    }
    let subject = sweep.subject();
    let title = match (&run.preview, sweep.deletes) {
        (Some(_), true) => {
            format!("{subject}, to be deleted only if out of use once their cluster is gone")
        }
        _ => format!("{subject} that no sweep deletes, since a live cluster may be using them"),
    };
    let mut objects = Vec::new();
    let mut leftovers = Vec::new();
    for (leftover, reason) in spared {
        objects.push(format!("{leftover}: {reason}"));
        leftovers.push(leftover);
    }
    run.reader.emit(Event::ObjectsListed { title, objects });
    if let Some(preview) = &mut run.preview {
        preview.proposal.changes.extend(sweep.items(&leftovers));
    }
}

async fn delete(
    run: &mut Run<'_>,
    sweep: &Sweep,
    provider: &CloudProvider,
    list: Vec<Leftover>,
) -> Result<()> {
    let writer =
        writer::consent(run, &sweep.items(&list), Some("Go ahead with this list?")).await?;
    let (doomed, ports) = (sweep::doomed(&list), run.reader.ports);
    let activity = Activity::Planning;
    run.reader.emit(Event::ActivityStarted { activity });
    let plan = ports.terraform.plan_sweep(provider, &doomed).await?;
    ports.stop.check()?;
    if !plan.errors.is_empty() {
        return Err(failure(plan.errors));
    }
    let checked = sweep::check(&plan, &doomed)?;
    run.done.has_acted = true;
    let activity = Activity::Applying;
    run.reader.emit(Event::ActivityStarted { activity });
    let applied = writer.sweep(checked).await?;
    let planned = plan.named();
    for (leftover, address) in list.into_iter().zip(doomed.iter().map(|it| it.address())) {
        let is_deleted = applied.done.iter().any(|(it, _)| *it == address);
        if is_deleted || !planned.contains(&address) {
            run.remains.strike(&leftover.id);
            run.remains
                .left
                .swept
                .extend(is_deleted.then_some(leftover));
        }
    }
    ports.stop.check()?;
    match applied.errors.is_empty() {
        true => Ok(()),
        false => Err(failure(applied.errors)),
    }
}

fn failure(diagnostics: Vec<Diagnostic>) -> Problem {
    let problem = Problem::failed("the sweep failed").hint(
        "run this command again, or delete what is left yourself and run it without the sweep",
    );
    Problem {
        diagnostics,
        ..problem
    }
}

/// Adds what holds a network to a problem that says only that something does.
pub async fn name_holders(run: &mut Run<'_>, problem: &mut Problem) {
    if !(problem.diagnostics.iter()).any(|it| it.text().contains("DependencyViolation")) {
        return;
    }
    let mut holders = Vec::new();
    for sweep in run.remains.sweeps.clone() {
        if !run.remains.tried.contains(&sweep) {
            find(run, &sweep).await;
        }
        let (reader, mut networks) = (&run.reader, sweep.networks.clone());
        networks.retain(|address, _| reader.state.find(address).is_some());
        let networks = BTreeSet::from_iter(networks.into_values());
        let decide = |it: &mut _| leftovers::holders(&networks, &reader.state, it);
        if let Ok(provider) = provider(reader, &sweep, &run.findings.state).await
            && let Ok((found, _)) = look(reader, &provider, decide).await
        {
            holders.extend(found);
        }
    }
    let known = &run.remains.left.leftovers;
    holders.retain(|(_, id)| known.iter().all(|it| it.id != *id));
    let others = holders.iter().map(|(r#type, id)| format!("{type} {id}"));
    let all = BTreeSet::from_iter(known.iter().map(Leftover::to_string).chain(others));
    (problem.notes).extend(all.iter().map(|it| format!("not in the state: {it}")));
    if !known.is_empty() && run.remains.sweeps.iter().any(|it| !it.deletes) {
        let hint = "to delete those that a cluster has left, run this command again with --sweep";
        problem.hints.insert(0, hint.to_owned());
    }
}
