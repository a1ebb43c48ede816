//! Finds out whether an apply has failed because a cluster has stopped accepting its credentials.
//!
//! The errors do not show that. Helm can report a 401 as a time-out, a failed hook or a release
//! that is not there.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::join_all;

use crate::engine::access::{Access, gate};
use crate::engine::facts::plans;
use crate::engine::helm::pending;
use crate::model::address::{ProviderAddress, Providers};
use crate::model::problem::Result;
use crate::ports::cluster::{Cluster, Layer};
use crate::ports::terraform::{Applied, Plan};

/// The connections that have an apply's own credentials. The relay gives each token that it renews
/// to these very connections, so a token that has merely been replaced causes no 401.
pub struct ApplyCredentials(BTreeMap<ProviderAddress, Rc<dyn Cluster>>);

impl ApplyCredentials {
    /// Call this before the apply, since a change to a cloud resource drops every connection.
    pub fn of(access: &Access<'_>, plan: &Plan) -> Self {
        let mut clusters = BTreeMap::new();
        for provider in plans::providers_at_work(access.project(), access.state(), plan) {
            if let Some(cluster) = access.connections().verified(&provider) {
                clusters.insert(provider, cluster);
            }
        }
        Self(clusters)
    }

    /// After a failed apply, returns the providers whose clusters now answer with a 401.
    pub async fn refused(&self, access: &Access<'_>, applied: &Applied) -> Providers {
        let mut refused = Providers::new();
        if applied.errors.is_empty() {
            return refused;
        }
        let probes = join_all(self.0.values().map(|cluster| cluster.probe()));
        let answers = access.stop().unless_stopped(probes).await;
        for (provider, answer) in self.0.keys().zip(answers.unwrap_or_default()) {
            if answer.is_err_and(|fault| fault.layer == Layer::Unauthorized) {
                access.note(format!(
                    "the cluster of provider {provider} now answers the apply's credentials with a 401"
                ));
                refused.insert(provider.clone());
            }
        }
        refused
    }
}

/// Waits until Helm's records can be read again, if a refused provider may have left one pending.
/// Only this run can tell which of those records its apply has made.
pub async fn regain_access(
    access: &mut Access<'_>,
    refused: &Providers,
    applied: &Applied,
) -> Result<()> {
    let mut providers = Providers::new();
    for address in pending::may_be_left_pending(access.project(), applied) {
        for provider in access.project().possible_providers(access.state(), address) {
            if refused.contains(provider) {
                providers.insert(provider.clone());
            }
        }
    }
    gate::pass(access, &providers).await.map(drop)
}
