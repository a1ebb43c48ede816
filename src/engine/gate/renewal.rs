//! Gets fresh credentials: from a plan that was needed anyway, or from a refresh of their own.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::engine::{Run, some_of};
use crate::model::address::{Mode, ProviderAddress, ResourceAddress};
use crate::model::problem::Problem;
use crate::ports::cluster::{Fault, Layer};
use crate::ports::terraform::Plan;

type Providers = BTreeSet<ProviderAddress>;

/// The bounds of the time from reading credentials until a 401 leads to a renewal.
pub const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// A 401 on fresh credentials is nearly always a grant that is still spreading, and no probe runs
/// during a renewal. So one that costs a plan waits for this many times the length of that plan.
const PAUSE_PER_PLAN: u32 = 10;

impl Run<'_> {
    /// Takes fresh credentials from a plan that was needed anyway.
    pub(in crate::engine) async fn connect_from(
        &self,
        providers: &Providers,
        plan: &Plan,
    ) -> Result<(), Problem> {
        if providers.is_empty() {
            return Ok(());
        }
        let sources = self.data_sources(providers);
        let refreshed = self.ports.terraform.refreshed(plan).await.ok();
        let complete = refreshed.filter(|state| {
            let read = state.instances.iter().map(|found| found.address.block());
            plan.errors.is_empty() || sources.is_subset(&read.collect())
        });
        let Some(state) = complete else {
            return self.renew(providers).await;
        };
        self.connect(providers, &state).await?;
        if !sources.is_empty() {
            self.postpone_renewal(providers, plan.took * PAUSE_PER_PLAN);
        }
        Ok(())
    }

    /// The data sources whose values these providers read.
    pub(in crate::engine) fn data_sources(
        &self,
        providers: &Providers,
    ) -> BTreeSet<ResourceAddress> {
        let inputs = providers
            .iter()
            .flat_map(|provider| self.project.inputs(provider));
        inputs
            .filter(|input| input.resource.mode == Mode::Data)
            .cloned()
            .collect()
    }

    /// Reads the providers' data sources anew, and connects.
    pub(in crate::engine) async fn renew(&self, providers: &Providers) -> Result<(), Problem> {
        let sources = self.data_sources(providers);
        if sources.is_empty() {
            return self.connect(providers, &self.state()).await;
        }
        let plan = self.refresh(&sources).await?;
        if !plan.errors.is_empty() {
            let title = format!(
                "the credentials of provider {} cannot be read",
                some_of(providers)
            );
            return Err(self.explain(title, &plan.errors, None).await);
        }
        if self.connections.stores_renewals.get() {
            self.store_refresh(&plan).await?;
        }
        self.connect(providers, &self.ports.terraform.refreshed(&plan).await?)
            .await?;
        self.postpone_renewal(providers, plan.took * PAUSE_PER_PLAN);
        Ok(())
    }

    /// Renews the credentials if that could cure this fault and is due, and says whether it did.
    /// A caller that gives up after `patience` gets a renewal halfway there at the latest.
    pub(in crate::engine) async fn renew_after(
        &self,
        fault: &Fault,
        provider: &ProviderAddress,
        patience: Duration,
    ) -> Result<bool, Problem> {
        // Not waited for: the renewal under way may be the very one that has led here.
        let Ok(_alone) = self.connections.renewing.try_lock() else {
            return Ok(false);
        };
        let known = &self.connections.known;
        let latest = (patience / 2).max(SHORTEST_PAUSE);
        let elapsed_pause = (known.borrow().get(provider))
            .filter(|connection| connection.made.elapsed() >= connection.renewal_pause.min(latest))
            .map(|connection| connection.renewal_pause);
        let Some(pause) = elapsed_pause.filter(|_| fault.layer == Layer::Unauthorized) else {
            return Ok(false);
        };
        // Providers usually share their token, and one refresh then serves them all.
        let sources = |provider: &ProviderAddress| self.data_sources(&[provider.clone()].into());
        let mut alike: Providers = known.borrow().keys().cloned().collect();
        alike.retain(|other| sources(other) == sources(provider));
        self.renew(&alike).await?;
        self.postpone_renewal(&alike, pause * 2);
        Ok(true)
    }

    fn postpone_renewal(&self, providers: &Providers, pause: Duration) {
        let pause = pause.min(LONGEST_PAUSE);
        for (provider, connection) in self.connections.known.borrow_mut().iter_mut() {
            if providers.contains(provider) {
                connection.renewal_pause = connection.renewal_pause.max(pause);
            }
        }
    }
}
