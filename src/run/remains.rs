//! Keeps what a teardown leaves behind, and says so at its end.

use std::collections::BTreeSet;

use super::Run;
use crate::catalog::{Basis, leftovers::commands};
use crate::decide::drain::Drain;
use crate::decide::leftovers::held_by;
use crate::decide::program::{Action, Program};
use crate::decide::sweep::Sweep;
use crate::model::address::InstanceAddress;
use crate::model::event::Event;
use crate::model::left::{Left, Volume};

#[derive(Default)]
pub struct Remains {
    /// All but its volumes, which `close` adds.
    pub left: Left,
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

impl Remains {
    pub fn expect(&mut self, program: &Program) {
        (self.doomed).extend(program.changes().map(|it| it.address.clone()));
        for (_, action) in &program.actions {
            if let Action::Sweep(sweep) = action
                && !self.sweeps.contains(sweep)
            {
                self.sweeps.push(sweep.clone());
            }
        }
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
pub async fn read_volumes(run: &mut Run<'_>, drain: &Drain) {
    let (reader, remains, cluster) = (&run.reader, &mut run.remains, &drain.cluster);
    let Some(api) = reader.connections.verified(&drain.provider) else {
        return;
    };
    let mut now = match reader.ports.stop.unless_stopped(api.volumes()).await {
        Ok(Ok(now)) => now,
        Ok(Err(fault)) => {
            (remains.left.not_checked).insert(format!("the volumes of {cluster}: {fault}"));
            return;
        }
        Err(_) => return,
    };
    remains.left.looked_for.insert("volumes".to_owned());
    let held = held_by(&run.findings.state);
    now.retain(|it| !held.contains(&*it.disk));
    for seen in remains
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
        reader.emit(Event::ObjectsListed { title, objects });
    }
    remains.volumes.extend(now.into_iter().map(|volume| Seen {
        cluster: cluster.clone(),
        volume,
        is_gone: false,
    }));
}

/// What the run has left behind. `up` reports only the clusters that it has not drained.
pub fn report(run: &mut Run<'_>) -> Option<Left> {
    if run.request.destroys {
        return Some(close(run));
    }
    let left = std::mem::take(&mut run.remains.left);
    (!left.not_checked.is_empty()).then_some(left)
}

/// Under `plan`, says only what a look could not see, since each has printed what it found.
fn close(run: &mut Run<'_>) -> Left {
    let (reader, mut remains) = (&run.reader, std::mem::take(&mut run.remains));
    let (left, is_preview) = (&mut remains.left, run.preview.is_some());
    let goes = |it: &InstanceAddress| is_preview || reader.state.find(it).is_none();
    let volumes = (remains.volumes.into_iter()).filter(|it| !it.is_gone && goes(&it.cluster));
    left.volumes.extend(volumes.map(|it| it.volume));
    for action in &run.done.actions {
        if let Action::Forget(addresses) = action {
            left.forgotten.extend(addresses.iter().cloned());
        }
    }
    let doomed = remains.doomed.iter().filter(|it| goes(it));
    for instance in doomed.filter_map(|it| run.findings.state.find(it)) {
        let address = &instance.address;
        if remains.checked.iter().any(|it| it.covers(address)) {
            continue;
        }
        let reason = match reader.project.catalog.basis(&address.block()) {
            _ if remains.tried.iter().any(|it| it.covers(address)) => None,
            None => continue,
            Some(_) if remains.sweeps.iter().any(|it| it.covers(address)) => {
                Some("the run ended first")
            }
            Some(Basis::Presumed) => Some("it is only presumed to be a cluster"),
            Some(_) => Some("stagectl cannot list them"),
        };
        (left.not_checked).extend(reason.map(|why| format!("leftovers of {address}: {why}")));
        left.commands.extend(commands(instance));
    }
    let list = |title: &str, objects: Vec<String>| {
        if !objects.is_empty() {
            let title = title.to_owned();
            reader.emit(Event::ObjectsListed { title, objects });
        }
    };
    let lines = left.lines();
    if lines.is_empty() && !left.looked_for.is_empty() {
        let kinds = Vec::from_iter(left.looked_for.iter().cloned()).join(", ");
        reader.note(format!("found nothing left behind; looked for {kinds}"));
    } else if !lines.is_empty() && !is_preview {
        reader.warn(format!(
            "left behind, and may cost money: {} in all",
            lines.len()
        ));
        list("left behind", lines);
    }
    (left.not_checked.iter()).for_each(|it| reader.note(format!("not checked: {it}")));
    list(
        "to look for yourself",
        left.commands.iter().cloned().collect(),
    );
    remains.left
}
