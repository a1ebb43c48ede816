//! Ways to ask a cluster outside a step's gate.

use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use super::Run;
use crate::decide::Providers;
use crate::model::address::ProviderAddress;
use crate::model::problem::Result;
use crate::ports::cluster::{Cluster, Fault, Layer};
use crate::reader::Reader;

/// Runs a job with connections of its own. They lead to the clusters that the state has now, which
/// a later step may replace, so no step must find them.
pub async fn with_own_connections<'a, T>(
    run: &mut Run<'a>,
    providers: &Providers,
    job: impl AsyncFnOnce(&mut Run<'a>) -> Result<T>,
) -> Result<T> {
    let connections = take(&mut run.reader.connections);
    let renewal = run.reader.renewal.take();
    let result = match connect(&mut run.reader, providers).await {
        Ok(()) => job(run).await,
        Err(problem) => Err(problem),
    };
    run.reader.connections = connections;
    run.reader.renewal = renewal;
    result
}

/// Falls back to the stored credentials where fresh ones cannot be read.
async fn connect(reader: &mut Reader<'_>, providers: &Providers) -> Result<()> {
    let Err(problem) = reader.renew(providers).await else {
        return Ok(());
    };
    if reader.is_overtaken {
        return Err(problem);
    }
    reader.ports.stop.check()?;
    reader.connect(providers, &Rc::clone(&reader.state)).await
}

/// Sends a request through a connected provider, and once more if its token has to be renewed.
pub async fn ask<T>(
    reader: &mut Reader<'_>,
    provider: &ProviderAddress,
    request: impl AsyncFn(&dyn Cluster) -> Result<T, Fault>,
) -> Result<Result<T, Fault>> {
    let mut is_renewed = false;
    loop {
        let Some(cluster) = reader.connections.verified(provider) else {
            return Ok(Err(Fault {
                layer: Layer::Unauthorized,
                detail: format!("stagectl has no credentials for provider {provider}"),
            }));
        };
        let answer = reader.ports.stop.unless_stopped(request(&*cluster)).await?;
        let Err(fault) = &answer else {
            return Ok(answer);
        };
        if is_renewed || reader.renew_after(fault, provider, Duration::ZERO).await != Ok(true) {
            return Ok(answer);
        }
        is_renewed = true;
    }
}
