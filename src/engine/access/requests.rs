//! Sends requests to a cluster outside a step, where no gate has been passed.

use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use super::Access;
use crate::model::address::{ProviderAddress, Providers};
use crate::model::problem::Result;
use crate::ports::cluster::{Cluster, Fault, Layer};

/// Runs a job with temporary connections. They lead to the clusters that the state has now. A later
/// step may replace those clusters, so the connections are dropped afterwards.
pub async fn with_own_connections<'a, T>(
    access: &mut Access<'a>,
    providers: &Providers,
    job: impl AsyncFnOnce(&mut Access<'a>) -> Result<T>,
) -> Result<T> {
    let connections = take(&mut access.connections);
    let renewal = access.renewal.take();
    let result = match connect(access, providers).await {
        Ok(()) => job(access).await,
        Err(problem) => Err(problem),
    };
    access.connections = connections;
    access.renewal = renewal;
    result
}

/// Connects with fresh credentials or, if those cannot be read, with the ones in the state.
async fn connect(access: &mut Access<'_>, providers: &Providers) -> Result<()> {
    let Err(problem) = access.renew(providers).await else {
        return Ok(());
    };
    if access.state_changed_elsewhere {
        return Err(problem);
    }
    access.ports.stop.check()?;
    access.connect(providers, &Rc::clone(&access.state)).await
}

/// Sends a request through a connected provider, and once more if its token has to be renewed.
pub async fn send<T>(
    access: &mut Access<'_>,
    provider: &ProviderAddress,
    request: impl AsyncFn(&dyn Cluster) -> Result<T, Fault>,
) -> Result<Result<T, Fault>> {
    let mut is_renewed = false;
    loop {
        let Some(cluster) = access.connections.verified(provider) else {
            return Ok(Err(Fault {
                layer: Layer::Unauthorized,
                detail: format!("stagectl has no credentials for provider {provider}"),
            }));
        };
        let answer = access.ports.stop.unless_stopped(request(&*cluster)).await?;
        let Err(fault) = &answer else {
            return Ok(answer);
        };
        if is_renewed || access.renew_after(fault, provider, Duration::ZERO).await != Ok(true) {
            return Ok(answer);
        }
        is_renewed = true;
    }
}
