//! Keeps what a teardown leaves behind, and says so at its end.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::rules::Sweep;
use super::rules::leftovers::held_by;
use crate::engine::access::Access;
use crate::engine::facts::request::Request;
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::Change;
use crate::model::event::Event;
use crate::model::leftovers::{LeftoverReport, Volume};
use crate::model::state::State;
use crate::project::catalog::Basis;
use crate::project::catalog::leftovers::commands;

#[derive(Default)]
pub struct LeftoverLedger {
    /// The state as the run found it.
    pub before: Rc<State>,
    /// All but its volumes, which `close` adds.
    pub left: LeftoverReport,
    pub volumes: Vec<Seen>,
    /// The program's sweeps, those that have looked, and those that got every answer.
    pub sweeps: Vec<Sweep>,
    pub tried: Vec<Sweep>,
    pub checked: Vec<Sweep>,
    /// What the program deletes.
    doomed: BTreeSet<InstanceAddress>,
}

pub struct Seen {
    cluster: InstanceAddress,
    pub volume: Volume,
    is_gone: bool,
}

impl LeftoverLedger {
    /// Takes in a program's changes and sweeps.
    pub fn expect<'p>(
        &mut self,
        changes: impl Iterator<Item = &'p Change>,
        sweeps: impl Iterator<Item = &'p Sweep>,
    ) {
        self.doomed
            .extend(changes.map(|change| change.address.clone()));
        for sweep in sweeps {
            if !self.sweeps.contains(sweep) {
                self.sweeps.push(sweep.clone());
            }
        }
    }

    /// What the run has left behind. `up` reports only the clusters that it has not drained.
    pub fn close(
        mut self,
        access: &Access<'_>,
        request: &Request,
        forgotten: Vec<InstanceAddress>,
        undrained: BTreeSet<String>,
    ) -> Option<LeftoverReport> {
        self.left.not_checked.extend(undrained);
        if !request.destroys {
            return (!self.left.not_checked.is_empty()).then_some(self.left);
        }
        self.left.forgotten.extend(forgotten);
        Some(close(access, self, request.only_plans))
    }

    /// Also those that seem gone, since only the cloud can tell.
    pub fn volumes_of(&self, cluster: &InstanceAddress) -> impl Iterator<Item = &Volume> {
        let own = self.volumes.iter().filter(move |it| it.cluster == *cluster);
        own.map(|it| &it.volume)
    }

    pub fn confirm(&mut self, asked: &BTreeSet<String>, existing: &BTreeSet<String>) {
        let asked = self
            .volumes
            .iter_mut()
            .filter(|it| asked.contains(&it.volume.disk));
        asked.for_each(|it| it.is_gone = !existing.contains(&it.volume.disk));
    }

    pub fn strike(&mut self, id: &str) {
        self.left.leftovers.retain(|it| it.id != id);
        self.volumes.retain(|it| it.volume.disk != id);
    }
}

/// Prints each disk when it is first seen: once the cluster is gone, no later run can know it.
pub async fn read_volumes(
    access: &Access<'_>,
    ledger: &mut LeftoverLedger,
    cluster: &InstanceAddress,
    provider: &ProviderAddress,
) {
    let Some(api) = access.connections().verified(provider) else {
        return;
    };
    let mut now = match access.stop().unless_stopped(api.volumes()).await {
        Ok(Ok(now)) => now,
        Ok(Err(fault)) => {
            ledger
                .left
                .not_checked
                .insert(format!("the volumes of {cluster}: {fault}"));
            return;
        }
        Err(_) => return,
    };
    ledger.left.looked_for.insert("volumes".to_owned());
    let held = held_by(&ledger.before);
    now.retain(|it| !held.contains(&*it.disk));
    for seen in ledger
        .volumes
        .iter_mut()
        .filter(|it| it.cluster == *cluster)
    {
        let same = |it: &Volume| it.name == seen.volume.name && it.disk == seen.volume.disk;
        match now.iter().position(same) {
            Some(index) => seen.volume = now.remove(index),
            None => seen.is_gone = !seen.volume.retained,
        }
    }
    if !now.is_empty() {
        let title = format!("disks of the volumes in {cluster}");
        let objects = now.iter().map(Volume::to_string).collect();
        access.emit(Event::ObjectsListed { title, objects });
    }
    ledger.volumes.extend(now.into_iter().map(|volume| Seen {
        cluster: cluster.clone(),
        volume,
        is_gone: false,
    }));
}

/// Under `plan`, says only what a look could not see, since each has printed what it found.
fn close(access: &Access<'_>, mut ledger: LeftoverLedger, is_preview: bool) -> LeftoverReport {
    let left = &mut ledger.left;
    let goes = |it: &InstanceAddress| is_preview || access.state().find(it).is_none();
    let volumes = ledger
        .volumes
        .into_iter()
        .filter(|it| !it.is_gone && goes(&it.cluster));
    left.volumes.extend(volumes.map(|it| it.volume));
    let doomed = ledger.doomed.iter().filter(|it| goes(it));
    for instance in doomed.filter_map(|it| ledger.before.find(it)) {
        let address = &instance.address;
        if ledger.checked.iter().any(|it| it.covers(address)) {
            continue;
        }
        let reason = match access.project().catalog.basis(&address.block()) {
            _ if ledger.tried.iter().any(|it| it.covers(address)) => None,
            None => continue,
            Some(_) if ledger.sweeps.iter().any(|it| it.covers(address)) => {
                Some("the run ended first")
            }
            Some(Basis::Presumed) => Some("it is only presumed to be a cluster"),
            Some(_) => Some("stagectl cannot list them"),
        };
        left.not_checked
            .extend(reason.map(|why| format!("leftovers of {address}: {why}")));
        left.commands.extend(commands(instance));
    }
    let list = |title: &str, objects: Vec<String>| {
        if !objects.is_empty() {
            let title = title.to_owned();
            access.emit(Event::ObjectsListed { title, objects });
        }
    };
    let lines = left.lines();
    if lines.is_empty() && !left.looked_for.is_empty() {
        let kinds = Vec::from_iter(left.looked_for.iter().cloned()).join(", ");
        access.note(format!("found nothing left behind; looked for {kinds}"));
    } else if !lines.is_empty() && !is_preview {
        access.warn(format!(
            "left behind, and may cost money: {} in all",
            lines.len()
        ));
        list("left behind", lines);
    }
    left.not_checked
        .iter()
        .for_each(|it| access.note(format!("not checked: {it}")));
    list(
        "to look for yourself",
        left.commands.iter().cloned().collect(),
    );
    ledger.left
}
