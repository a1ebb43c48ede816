//! The writes that change a cluster's objects directly.

use serde_json::Value;

use super::journal::Journal;
use super::permit::Permit;
use super::write::{Effect, Reach, Write};
use crate::engine::access::Access;
use crate::engine::access::releases::ReleaseName;
use crate::engine::facts::Done;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Counts};
use crate::model::drift::Drifted;
use crate::model::problem::Result;
use crate::model::some_of;
use crate::ports::cluster::{Cluster, Fault, Object, PendingRecord};
use crate::ports::contents::ObjectRepair;
use crate::ports::drain::NotedObject;

/// A write to a cluster. Its output says whether anything has changed, or holds the cluster's
/// fault.
pub struct ClusterWrite<'w> {
    pub cluster: &'w dyn Cluster,
    pub change: ClusterChange<'w>,
}

pub enum ClusterChange<'w> {
    /// Deletes an object that holds a cloud resource, or pauses one that would make it again.
    Drain(&'w Object),
    /// Deletes a webhook that has outlived its Service, and so blocks a step.
    DeleteWebhook(&'w Object),
    AddToDrainNote(&'w [Object]),
    RemoveFromDrainNote(&'w [Object]),
    /// Resumes an object that an interrupted drain has paused.
    Resume(&'w NotedObject),
    /// Makes an object again that an interrupted drain has deleted.
    Recreate {
        object: &'w Object,
        manifest: &'w Value,
    },
    /// Puts back an object of this release that has drifted.
    Repair {
        release: &'w InstanceAddress,
        drifted: &'w Drifted,
        repair: &'w ObjectRepair,
    },
    /// Deletes Helm's record of a first install that did not finish. Its objects stay.
    DeleteHelmRecord {
        release: &'w InstanceAddress,
        name: &'w ReleaseName,
    },
    /// Marks as failed the pending record that this run's apply has left.
    FailHelmRecord {
        release: &'w InstanceAddress,
        name: &'w ReleaseName,
        record: &'w PendingRecord,
    },
}

impl Write for ClusterWrite<'_> {
    type Output = Result<bool, Fault>;

    fn describe(&self) -> (&'static str, String) {
        match self.change {
            ClusterChange::Drain(object) => ("drain", object.to_string()),
            ClusterChange::DeleteWebhook(webhook) => ("delete_webhook", webhook.to_string()),
            ClusterChange::AddToDrainNote(objects) => ("add_to_drain_note", some_of(objects)),
            ClusterChange::RemoveFromDrainNote(objects) => {
                ("remove_from_drain_note", some_of(objects))
            }
            ClusterChange::Resume(noted) => ("resume", noted.object.to_string()),
            ClusterChange::Recreate { object, .. } => ("recreate", object.to_string()),
            ClusterChange::Repair { drifted, .. } => ("repair", drifted.subject()),
            ClusterChange::DeleteHelmRecord { release, .. } => {
                ("delete_helm_record", release.to_string())
            }
            ClusterChange::FailHelmRecord { release, .. } => {
                ("fail_helm_record", release.to_string())
            }
        }
    }

    fn reach(&self) -> Reach {
        Reach::ObjectsAlone
    }

    async fn send(&self, access: &Access<'_>, permit: &Permit) -> Result<Self::Output> {
        match self.change {
            // The run must count and report these, so it waits for the answer even after a stop.
            ClusterChange::Resume(_)
            | ClusterChange::Recreate { .. }
            | ClusterChange::Repair { .. }
            | ClusterChange::DeleteHelmRecord { .. }
            | ClusterChange::FailHelmRecord { .. } => Ok(self.request(permit).await),
            _ => access.stop().unless_stopped(self.request(permit)).await,
        }
    }

    fn effect(&self, _: &Access<'_>, answer: &Self::Output) -> Effect {
        match answer {
            Ok(true) => Effect::Succeeded,
            Ok(false) => Effect::Unchanged,
            Err(_) => Effect::Failed,
        }
    }

    fn record(
        &self,
        answer: &Self::Output,
        access: &mut Access<'_>,
        done: &mut Done,
        journal: &mut Journal<'_>,
    ) {
        if answer.is_err() {
            return;
        }
        match self.change {
            ClusterChange::Resume(_) => journal.count_in_last_stage(Counts::of([Action::Update])),
            ClusterChange::Recreate { .. } => {
                journal.count_in_last_stage(Counts::of([Action::Create]));
            }
            ClusterChange::Repair {
                release, drifted, ..
            } => {
                journal.count(access.project(), release, Counts::of([drifted.remedy()]));
            }
            ClusterChange::DeleteHelmRecord { release, .. } => {
                // The consent to upgrade or replace the release covers its new install.
                done.created.insert(release.clone());
            }
            _ => {}
        }
    }
}

impl ClusterWrite<'_> {
    async fn request(&self, permit: &Permit) -> Result<bool, Fault> {
        let cluster = self.cluster;
        match self.change {
            ClusterChange::Drain(object) | ClusterChange::DeleteWebhook(object) => {
                cluster.remove(permit, object).await?;
            }
            ClusterChange::AddToDrainNote(objects) => {
                cluster.add_to_drain_note(permit, objects).await?;
            }
            ClusterChange::RemoveFromDrainNote(objects) => {
                cluster.remove_from_drain_note(permit, objects).await?;
            }
            ClusterChange::Resume(noted) => cluster.resume(permit, noted).await?,
            ClusterChange::Recreate { manifest, .. } => {
                cluster
                    .repair(permit, &ObjectRepair::of_deleted(manifest))
                    .await?;
            }
            ClusterChange::Repair { repair, .. } => return cluster.repair(permit, repair).await,
            ClusterChange::DeleteHelmRecord { name, .. } => {
                cluster
                    .delete_first_helm_record(permit, &name.namespace, &name.name)
                    .await?;
            }
            ClusterChange::FailHelmRecord { name, record, .. } => {
                cluster
                    .fail_helm_record(permit, &name.namespace, &name.name, record)
                    .await?;
            }
        }
        Ok(true)
    }
}
