//! Looks for leftovers in the cloud.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::cloud::{look, provider};
use super::leftover_report::LeftoverLedger;
use super::rules::Sweep;
use super::rules::leftovers::{self, DISK, Found};
use crate::engine::access::Access;
use crate::engine::facts::request::Request;
use crate::model::event::{Activity, Event};
use crate::model::leftovers::Leftover;
use crate::model::problem::{Problem, Result};
use crate::ports::cloud::{CloudProvider, Unanswered};
use crate::project::catalog::leftovers::kinds;

pub struct Finding {
    pub provider: CloudProvider,
    /// What a sweep would delete.
    pub leftovers: Vec<Leftover>,
    /// What it leaves, since a live cluster may be using it.
    pub spared: Vec<Leftover>,
}

/// Records what is there, and gives what a sweep would delete. A look that fails is only recorded.
pub async fn find(
    access: &Access<'_>,
    request: &Request,
    ledger: &mut LeftoverLedger,
    sweep: &Sweep,
    is_preview: bool,
) -> Option<Finding> {
    let before = Rc::clone(&ledger.before);
    let activity = Activity::Looking;
    access.emit(Event::ActivityStarted { activity });
    let own = sweep
        .clusters
        .iter()
        .flat_map(|it| ledger.volumes_of(&it.address));
    let disks = own
        .map(|it| it.disk.clone())
        .filter(|it| it.starts_with("vol-"));
    let disks = BTreeSet::from_iter(disks);
    let foresees = is_preview;
    let looked: Result<_, Unanswered> = async {
        let provider = provider(access, sweep, &before).await?;
        let decide = |it: &mut _| leftovers::find(sweep, &before, &disks, foresees, it);
        Ok((look(access, &provider, decide).await?, provider))
    }
    .await;
    let region = &sweep.region;
    ledger.tried.push(sweep.clone());
    let ((found, inquiry), provider) = match looked {
        Ok(looked) => looked,
        Err(reason) => {
            ledger
                .left
                .not_checked
                .insert(format!("{}: {reason}", sweep.subject()));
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
    ledger
        .left
        .looked_for
        .extend(listed.map(|it| it.plural.clone()));
    let failures = inquiry.failures.iter();
    ledger
        .left
        .not_checked
        .extend(failures.map(|(what, why)| format!("{what} in {region}: {why}")));
    if inquiry.failures.is_empty() {
        ledger.checked.push(sweep.clone());
    }
    let kept = spared.iter().map(|(leftover, _)| leftover);
    for leftover in list.iter().chain(kept).cloned().chain(unproved) {
        if !ledger.left.leftovers.contains(&leftover) {
            ledger.left.leftovers.push(leftover);
        }
    }
    let spared = name_spared(access, sweep, spared, is_preview);
    let Some(existing) = existing else {
        return Some(Finding {
            provider,
            leftovers: list,
            spared,
        });
    };
    ledger.confirm(&disks, &existing);
    let held = leftovers::held_by(&before);
    let deletes_disks = sweep.deletes && request.delete_volumes;
    // Two volumes can name one disk.
    let retained = ledger.volumes.iter().filter(|it| it.volume.retained);
    let mut free = &existing - &retained.map(|it| it.volume.disk.clone()).collect();
    for cluster in sweep
        .clusters
        .iter()
        .filter(|it| deletes_disks && gone.contains(&it.name))
    {
        let disks = ledger.volumes_of(&cluster.address).map(|it| &it.disk);
        let disks = disks.filter(|it| !held.contains(it.as_str()) && free.remove(*it));
        list.extend(disks.map(|disk| Leftover {
            r#type: DISK,
            id: disk.clone(),
            cluster: cluster.name.clone(),
        }));
    }
    Some(Finding {
        provider,
        leftovers: list,
        spared,
    })
}

/// Under `plan` the cluster still runs, and so its own load balancers still have targets. An
/// approval covers them all, and `down` looks again once the cluster is gone.
fn name_spared(
    access: &Access<'_>,
    sweep: &Sweep,
    spared: Vec<(Leftover, String)>,
    is_preview: bool,
) -> Vec<Leftover> {
    if spared.is_empty() {
        return Vec::new();
    }
    let subject = sweep.subject();
    let title = match (is_preview, sweep.deletes) {
        (true, true) => {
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
    access.emit(Event::ObjectsListed { title, objects });
    leftovers
}

/// Adds what holds a network to a problem that says only that something does.
pub async fn name_holders(
    access: &Access<'_>,
    request: &Request,
    ledger: &mut LeftoverLedger,
    problem: &mut Problem,
) {
    if !problem
        .diagnostics
        .iter()
        .any(|it| it.text().contains("DependencyViolation"))
    {
        return;
    }
    let mut holders = Vec::new();
    for sweep in ledger.sweeps.clone() {
        if !ledger.tried.contains(&sweep) {
            find(access, request, ledger, &sweep, request.only_plans).await;
        }
        let mut networks = sweep.networks.clone();
        networks.retain(|address, _| access.state().find(address).is_some());
        let networks = BTreeSet::from_iter(networks.into_values());
        let decide = |it: &mut _| leftovers::holders(&networks, access.state(), it);
        if let Ok(provider) = provider(access, &sweep, &ledger.before).await
            && let Ok((found, _)) = look(access, &provider, decide).await
        {
            holders.extend(found);
        }
    }
    let known = &ledger.left.leftovers;
    holders.retain(|(_, id)| known.iter().all(|it| it.id != *id));
    let others = holders.iter().map(|(r#type, id)| format!("{type} {id}"));
    let all = BTreeSet::from_iter(known.iter().map(Leftover::to_string).chain(others));
    problem
        .notes
        .extend(all.iter().map(|it| format!("not in the state: {it}")));
    if !known.is_empty() && ledger.sweeps.iter().any(|it| !it.deletes) {
        let hint = "to delete those that a cluster has left, run this command again with --sweep";
        problem.hints.insert(0, hint.to_owned());
    }
}
