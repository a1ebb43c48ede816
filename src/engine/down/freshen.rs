//! Brings up to date those parts of the state that a destroy plan without a refresh relies on.

use std::collections::BTreeSet;
use std::time::Duration;

use super::destroy_targets;
use crate::engine::releases::is_release;
use crate::engine::{Run, some_of};
use crate::model::problem::Problem;
use crate::model::state::Instance;

/// Credentials that were stored longer ago are read again before a phase.
const CREDENTIALS_LIFETIME: Duration = Duration::from_secs(60);

impl Run<'_> {
    /// A plan without a refresh uses the credentials in the state, so those are what the gates try.
    pub(super) async fn open_gates(
        &self,
        doomed: &[&Instance],
        has_failed: bool,
    ) -> Result<(), Problem> {
        let project = self.project;
        let objects = || {
            doomed
                .iter()
                .filter(|instance| project.is_in_cluster(instance))
        };
        let providers: BTreeSet<_> = objects()
            .map(|instance| project.provider_of(instance).clone())
            .collect();
        if providers.is_empty() {
            return Ok(());
        }
        // Without data sources a renewal costs nothing, and shows a kubeconfig that has changed.
        if has_failed
            || self.data_sources(&providers).is_empty()
            || providers
                .iter()
                .any(|provider| !self.connections.is_younger(provider, CREDENTIALS_LIFETIME))
        {
            self.renew(&providers).await?;
        }
        self.pass_gates(&providers).await?;

        // Where the gate cannot tell, a refresh can: a provider that is cut off finds no release.
        let is_unverified = |instance: &Instance| {
            self.known_access(project.provider_of(instance))
                .is_none_or(|access| access.verified().is_err())
        };
        let unchecked =
            objects().filter(|instance| is_release(&instance.address) && is_unverified(instance));
        let unchecked: BTreeSet<_> = unchecked.map(|instance| instance.address.block()).collect();
        if unchecked.is_empty() {
            return Ok(());
        }
        let refresh = self.refresh(&unchecked).await?;
        let state = self.state();
        let dropped = self.dropped_releases(&refresh, &state);
        if dropped.is_empty() && refresh.errors.is_empty() {
            return Ok(());
        }
        let mut problem = Problem::failed(format!(
            "the Helm provider cannot find {}",
            some_of(&unchecked)
        ))
        .note(
            "it says the same when its credentials are refused, and stagectl has none to check \
             with",
        )
        .hint("give it some with `kubeconfig_command` under [gate] in stages.toml")
        .hint(format!(
            "or, for a release that is really gone: {} state rm ADDRESS",
            self.ports.terraform.command()
        ));
        problem.diagnostics = refresh.errors;
        Err(problem)
    }

    /// Refreshes these instances, and stores that if some are gone. Says whether it did.
    pub(super) async fn drop_vanished<'s>(
        &self,
        instances: impl Iterator<Item = &'s Instance>,
    ) -> Result<bool, Problem> {
        let instances: Vec<_> = instances.collect();
        if instances.is_empty() {
            return Ok(false);
        }
        let targets = destroy_targets(instances.iter().copied());
        let plan = self.refresh_targets(targets).await?;
        let is_gone = |instance: &&Instance| plan.vanished.contains(&instance.address);
        // A cluster's objects are forgotten only by the rules for that.
        let loses_cluster =
            (plan.vanished.iter()).any(|address| self.project.catalog.is_cluster(&address.block()));
        if !plan.errors.is_empty() || loses_cluster || !instances.iter().any(is_gone) {
            return Ok(false);
        }
        self.store_refresh(&plan).await?;
        let state = self.state();
        Ok(instances
            .iter()
            .any(|instance| state.find(&instance.address).is_none()))
    }

    /// A plan without a refresh configures the cloud's provider from the state too, where a token
    /// from a data source is as old as the last apply.
    pub(super) async fn renew_other_providers(&self, doomed: &[&Instance]) -> Result<(), Problem> {
        let project = self.project;
        let others = doomed
            .iter()
            .filter(|instance| !project.is_in_cluster(instance));
        let providers = others.map(|instance| project.provider_of(instance).clone());
        let mut sources = self.data_sources(&providers.collect());
        // What comes from within a cluster may have been drained or destroyed by now.
        sources.retain(|source| !project.rests_on_objects([source]));
        if sources.is_empty() {
            return Ok(());
        }
        let plan = self.refresh(&sources).await?;
        match plan.errors.first() {
            None if plan.vanished.is_empty() => self.store_refresh(&plan).await?,
            None => {}
            Some(error) => self.warn(format!(
                "going on with the stored {}, since reading anew failed: {}",
                some_of(&sources),
                error.summary
            )),
        }
        Ok(())
    }
}
