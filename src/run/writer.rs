//! Consent, and the `Writer` that only consent gives: all that changes a state or a cluster.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tokio::time::Instant;

use super::Run;
use crate::decide::approval::{Item, Proposal};
use crate::decide::check::{self, Checked};
use crate::decide::request::Consent;
use crate::decide::sweep;
use crate::model::address::InstanceAddress;
use crate::model::problem::{Problem, Result};
use crate::ports::Permit;
use crate::ports::cluster::{Cluster, Fault, Object};
use crate::ports::drain::NotedObject;
use crate::ports::terraform::{Applied, Plan, Terraform};
use crate::reader::releases::Name;

pub struct Agreement<'a> {
    permit: Option<&'a Permit>,
    /// What the user has agreed to so far.
    pub agreed: Proposal,
}

pub struct Writer<'a> {
    terraform: &'a dyn Terraform,
    permit: &'a Permit,
}

impl<'a> Agreement<'a> {
    pub fn new(permit: Option<&'a Permit>) -> Self {
        let agreed = Proposal::default();
        Self { permit, agreed }
    }
}

pub fn prompts(run: &Run<'_>) -> bool {
    matches!(run.request.consent, Consent::Prompt)
}

pub fn is_agreed(run: &Run<'_>, items: &[Item]) -> bool {
    (items.iter()).all(|item| run.agreement.agreed.covers(item) || check::is_own(run.facts(), item))
}

/// Fails unless the person at the terminal agrees.
pub async fn ask(run: &mut Run<'_>, question: &str) -> Result<()> {
    let (ports, asked) = (run.reader.ports, Instant::now());
    let agrees = ports
        .stop
        .unless_stopped(ports.host.confirm(question))
        .await;
    run.journal.discount(asked.elapsed());
    match agrees? {
        true => Ok(()),
        false => Err(Problem::refused(
            "the answer was not yes, so this was not carried out",
        )),
    }
}

/// Holds the items against an approval or, if there is a question, asks the person at the terminal.
pub async fn consent<'a>(
    run: &mut Run<'a>,
    items: &[Item],
    question: Option<&str>,
) -> Result<Writer<'a>> {
    let (ports, stop) = (run.reader.ports, run.reader.ports.stop);
    let permit = run.agreement.permit;
    let permit = permit.ok_or_else(|| Problem::failed("`plan` changes nothing"))?;
    check::approved(run.facts(), items)?;
    let is_answered = run.answer.is_some() && is_agreed(run, items);
    if let Some(question) = question.filter(|_| prompts(run) && !is_answered) {
        ask(run, question).await?;
    }
    run.agreement.agreed.changes.extend(items.iter().cloned());
    let terraform = ports.terraform;
    stop.check().map(|()| Writer { terraform, permit })
}

impl Writer<'_> {
    pub async fn apply(&self, checked: Checked<'_>) -> Result<Applied> {
        self.terraform.apply(self.permit, checked.plan()).await
    }

    pub async fn sweep(&self, checked: sweep::Checked<'_>) -> Result<Applied> {
        self.terraform.sweep(self.permit, checked.plan()).await
    }

    pub async fn forget(&self, addresses: &[InstanceAddress]) -> Result<PathBuf> {
        self.terraform.forget(self.permit, addresses).await
    }

    pub async fn clear_identities(&self, all: &BTreeSet<InstanceAddress>) -> Result<PathBuf> {
        self.terraform.clear_identities(self.permit, all).await
    }

    pub async fn remove_state(&self) -> Result<()> {
        self.terraform.remove_state(self.permit).await
    }

    pub async fn import(&self, address: &InstanceAddress, id: &str) -> Result<PathBuf> {
        self.terraform.import(self.permit, address, id).await
    }

    pub async fn restore(&self, plan: &Plan, lost: &BTreeSet<InstanceAddress>) -> Result<PathBuf> {
        self.terraform.restore(self.permit, plan, lost).await
    }

    pub async fn remove(&self, cluster: &dyn Cluster, object: &Object) -> Result<(), Fault> {
        cluster.remove(self.permit, object).await
    }

    pub async fn add_to_drain_note(
        &self,
        cluster: &dyn Cluster,
        objects: &[Object],
    ) -> Result<(), Fault> {
        cluster.add_to_drain_note(self.permit, objects).await
    }

    pub async fn remove_from_drain_note(
        &self,
        cluster: &dyn Cluster,
        objects: &[Object],
    ) -> Result<(), Fault> {
        cluster.remove_from_drain_note(self.permit, objects).await
    }

    pub async fn resume(&self, cluster: &dyn Cluster, noted: &NotedObject) -> Result<(), Fault> {
        cluster.resume(self.permit, noted).await
    }

    pub async fn repair(
        &self,
        cluster: &dyn Cluster,
        manifest: &serde_json::Value,
        is_deleted: bool,
    ) -> Result<bool, Fault> {
        cluster.repair(self.permit, manifest, is_deleted).await
    }

    pub async fn delete_record(&self, cluster: &dyn Cluster, release: &Name) -> Result<(), Fault> {
        let Name {
            namespace, name, ..
        } = release;
        cluster
            .delete_first_helm_record(self.permit, namespace, name)
            .await
    }
}
