//! Works out a cloud provider's configuration, so that stagectl can query that cloud through it.

use super::Access;
use crate::model::address::ProviderAddress;
use crate::model::some_of;
use crate::model::state::State;
use crate::ports::cloud::{CloudProvider, Unanswered};
use crate::project::workspace::Wanted;

/// Evaluates the provider's block with the values in `state`. It fails if any argument is unknown,
/// since a provider that lacks one could lead to another account or region.
pub async fn provider(
    access: &Access<'_>,
    address: &ProviderAddress,
    state: &State,
) -> Result<CloudProvider, Unanswered> {
    let cannot = |why: String| Unanswered::CannotAsk(format!("provider {address} {why}"));
    let workspace = &access.project.workspace;
    let block = workspace
        .provider(address)
        .filter(|block| block.location.is_some() || address.alias.is_none())
        .ok_or_else(|| cannot("has no block".to_owned()))?;
    let mut provider = CloudProvider {
        source: address.source.clone(),
        arguments: serde_json::Map::new(),
    };
    if block.location.is_none() {
        return Ok(provider);
    }
    let wanted = [Wanted::Provider(address.clone())];
    // A resource with `count` that is not applied yet would evaluate as an empty list.
    let mut missing = workspace.read_by_projection(&wanted);
    missing.retain(|block| {
        workspace
            .resources
            .get(block)
            .is_none_or(|resource| !resource.disabled)
    });
    for instance in state.instances.iter() {
        missing.remove(&instance.address.block());
    }
    if !missing.is_empty() {
        let missing = some_of(&missing);
        return Err(cannot(format!("reads {missing}, which the state lacks")));
    }
    let evaluated = access.evaluate(&wanted, state).await;
    let evaluated = evaluated.map_err(|why| cannot(format!("cannot be evaluated: {why}")))?;
    for found in evaluated {
        if !found.unknown.is_empty() {
            let unknown = some_of(&found.unknown);
            return Err(cannot(format!("has no known value for {unknown}")));
        }
        provider.arguments = found.values;
    }
    Ok(provider)
}
