//! Applies `skip` under `[gate]`, which turns off the wait and never the check of a cluster's
//! identity.

use crate::engine::access::{Access, evidence};
use crate::engine::safety::guard;
use crate::engine::safety::identity::ExpectedCluster;
use crate::model::address::{ProviderAddress, Providers};
use crate::model::problem::{Problem, Result};
use crate::ports::cluster::{Fault, Layer};

/// Why a skipped gate counts as unverified.
pub const REASON: &str = "`skip` under [gate] names it";

/// Those of the providers whose gates are not waited at.
pub async fn among(access: &mut Access<'_>, providers: &Providers) -> Result<Providers> {
    let mut skipped = Providers::new();
    for provider in providers {
        if access.project.config.skips_gate(provider) && !must_ask_server(access, provider).await? {
            skipped.insert(provider.clone());
        }
    }
    Ok(skipped)
}

/// Whether only the server can show that it is the provider's own cluster, and has not answered.
/// Without the gate, a wrong cluster that begins to answer during the apply would pass.
async fn must_ask_server(access: &mut Access<'_>, provider: &ProviderAddress) -> Result<bool> {
    let _connected = access.client(provider).await?;
    let all = evidence::gather(access, &[provider.clone()].into()).await?;
    let Some(seen) = all.get(provider) else {
        return Ok(false);
    };
    let expected = ExpectedCluster::of(&access.project, &access.state, provider);
    let has_nothing_to_compare = expected.objects().next().is_none()
        && guard::clusters(&access.project, &access.state).is_empty();
    Ok(!seen.was_asked && !expected.is_proved_by_settings(seen) && !has_nothing_to_compare)
}

/// Adds to a closed gate's error what `skip` can do about it. A cluster's probe asks just as its
/// provider does, and a name that does not resolve fails the provider too, so neither gets the offer.
pub fn advise(
    access: &Access<'_>,
    provider: &ProviderAddress,
    fault: &Fault,
    problem: Problem,
) -> Problem {
    let project = &access.project;
    if project.config.skips_gate(provider) {
        return problem.note(
            "`skip` under [gate] does not apply, since only the server can show that it is this \
             provider's own cluster",
        );
    }
    if project.catalog.is_cluster_provider(provider) || fault.layer == Layer::Dns {
        return problem;
    }
    problem.hint(format!(
        "if the provider works although this check fails, as with a host that speaks only gRPC, \
         set `skip = [\"{provider}\"]` under [gate]"
    ))
}
