//! Deals with a first install that has failed, which the Helm provider leaves out of the state.
//!
//! It is imported, and tainted where that is safe, since an upgrade would skip the chart's install
//! hooks. But an import puts all of a release's values into the state and the next diff, unmasked.
//! So one with secret values stays out, and only its record is deleted before a retry, which takes
//! over its objects.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Presence, is_release};
use crate::catalog::Lookup;
use crate::engine::Run;
use crate::engine::order::reach;
use crate::model::address::InstanceAddress;
use crate::model::problem::Problem;
use crate::ports::terraform::{Applied, Plan};

const VALUE_ARGUMENTS: [&str; 4] = ["set", "set_list", "set_sensitive", "values"];

/// A failed install of this run's that has not been imported.
pub struct LeftOut {
    address: InstanceAddress,
    namespace: String,
    name: String,
}

impl Run<'_> {
    /// Takes only releases whose first install has failed in this very apply.
    pub(in crate::engine) async fn adopt_releases(
        &self,
        plan: &Plan,
        applied: &Applied,
        began: Timestamp,
    ) -> Result<(), Problem> {
        let failed: BTreeSet<_> = applied
            .errors
            .iter()
            // These errors are about a release that was there before.
            .filter(|error| {
                self.project.catalog.classify(error).lookup != Some(Lookup::ReleaseStatus)
            })
            .filter_map(|error| error.address.as_ref())
            .collect();
        for address in failed
            .into_iter()
            .filter(|address| is_release(address) && applied.begun.contains(address))
        {
            if self.state().find(address).is_some() {
                continue;
            }
            let Some((namespace, name, Presence::Installed(release))) =
                self.planned_release(plan, address).await
            else {
                continue;
            };
            let is_another_s = self.provider_behind(address).is_some_and(|provider| {
                self.holds_release(&self.state(), &provider, (&namespace, &name))
            });
            // The server keeps whole seconds. If its clock is behind ours, nothing is adopted.
            if is_another_s
                || release.revision != 1
                || release
                    .created
                    .is_none_or(|created| created.as_second() < began.as_second())
            {
                continue;
            }
            if self.has_secret_values(plan, address).await {
                let address = address.clone();
                self.left_out.borrow_mut().push(LeftOut {
                    address,
                    namespace,
                    name,
                });
            } else {
                let is_complete = release.status == "deployed";
                self.import_release(plan, address, &format!("{namespace}/{name}"), is_complete)
                    .await?;
            }
        }
        Ok(())
    }

    async fn import_release(
        &self,
        plan: &Plan,
        address: &InstanceAddress,
        id: &str,
        is_complete: bool,
    ) -> Result<(), Problem> {
        let terraform = self.ports.terraform;
        if terraform.import(address, id).await.is_err() {
            self.warn(format!(
                "release {id} is not in the state, and importing it as {address} failed"
            ));
            return self.read_state().await.map(drop);
        }
        self.note(format!(
            "imported {address}, which its failed install had left out of the state"
        ));
        if !(is_complete
            || self.is_replaceable(plan, address).await && terraform.taint(address).await.is_ok())
        {
            self.warn(format!(
                "{address} will be upgraded in place, which skips its chart's install hooks"
            ));
        }
        self.read_state().await.map(drop)
    }

    /// An uninstall would also delete the objects that the release has taken over. And under
    /// `create_before_destroy`, which a dependent passes on, it would delete the new install.
    async fn is_replaceable(&self, plan: &Plan, address: &InstanceAddress) -> bool {
        let resources = &self.project.workspace.resources;
        let block = address.block();
        let is_protected = resources.get(&block).is_none_or(|own| own.prevent_destroy);
        let creates_first = (reach([block], &[&self.order.children]).iter()).any(|block| {
            resources
                .get(block)
                .is_some_and(|it| it.create_before_destroy)
        });
        let values = self.ports.terraform.planned_values(plan, address).await;
        !is_protected && !creates_first && values.is_some_and(|it| it["take_ownership"] != true)
    }

    pub(in crate::engine) async fn has_secret_values(
        &self,
        plan: &Plan,
        address: &InstanceAddress,
    ) -> bool {
        let terraform = self.ports.terraform;
        let (Some(values), Some(sensitive)) = (
            terraform.planned_values(plan, address).await,
            terraform.sensitive_arguments(plan, address).await,
        ) else {
            return true;
        };
        // A plan shows no write-only values, but they are sent only with a revision.
        !values["set_wo_revision"].is_null()
            || VALUE_ARGUMENTS.iter().any(|name| sensitive.contains(*name))
    }

    /// Takes the outcome of a failed attempt: clears the way for the next, or says how to.
    pub(in crate::engine) async fn settle_left_out(
        &self,
        mut retry: Result<(), Problem>,
    ) -> Result<(), Problem> {
        for release in self.left_out.take() {
            let LeftOut {
                address,
                namespace,
                name,
            } = &release;
            match &mut retry {
                Ok(()) if self.discard(&release).await => self.note(format!(
                    "deleted Helm's record of the failed install of {address}, to install it anew"
                )),
                // The next attempt meets the record, and explains it.
                Ok(()) => {}
                Err(problem) => {
                    problem.notes.push(format!(
                        "the failed release {namespace}/{name} is not in the state, since an \
                         import would show its secret values"
                    ));
                    let uninstall = format!("helm uninstall {name} --namespace {namespace}");
                    let hint = format!("before the next run: stagectl exec -- {uninstall}");
                    problem.hints.insert(0, hint);
                }
            }
        }
        retry
    }

    async fn discard(&self, release: &LeftOut) -> bool {
        let Some(provider) = self.project.cluster_provider(&release.address.block()) else {
            return false;
        };
        let identity = (release.namespace.as_str(), release.name.as_str());
        let (Presence::Installed(found), Some(cluster)) = self.look_for(provider, identity).await
        else {
            return false;
        };
        // Someone may have mended it during the back-off.
        found.revision == 1
            && found.status != "deployed"
            && (cluster
                .delete_first_helm_record(identity.0, identity.1)
                .await)
                .is_ok()
    }
}
