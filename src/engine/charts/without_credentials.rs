//! Renders the old and the new chart of each upgrade whose cluster stagectl cannot ask.

use super::rules::without_credentials::{Comparison, doubt_of_takeover};
use super::rules::{Effect, ReleaseEffect, arguments};
use crate::engine::access::Access;
use crate::model::address::ProviderAddress;
use crate::model::change::{Action, Change};
use crate::model::problem::Result;
use crate::ports::charts::{ChartRequest, PlannedRelease};
use crate::ports::cloud::CloudProvider;

pub struct Unasked<'c> {
    pub change: &'c Change,
    pub provider: ProviderAddress,
    pub planned: PlannedRelease,
}

/// Returns an effect for each of these upgrades that may delete a volume claim.
pub async fn doubtful(access: &Access<'_>, upgrades: &[Unasked<'_>]) -> Result<Vec<ReleaseEffect>> {
    let workspace = &access.project().workspace;
    let mut charts = Vec::new();
    let mut comparisons = Vec::new();
    for upgrade in upgrades {
        let write_only = workspace.names_in(&upgrade.change.address.block(), "set_wo");
        let comparison = Comparison::new(upgrade.planned.clone(), &write_only);
        let mut sides = comparison.variants();
        if upgrade.change.action != Action::Update {
            // The state knows nothing of a release that is taken over.
            sides[0] = Err(String::new());
        }
        for variants in sides.iter().flatten() {
            let configured = access.connections().known_arguments(&upgrade.provider);
            charts.push(ChartRequest {
                provider: CloudProvider {
                    source: upgrade.provider.source.clone(),
                    arguments: arguments::without_cluster(configured),
                },
                variants: variants.clone(),
            });
        }
        comparisons.push((comparison, sides));
    }
    let mut renderings = access.terraform().render_charts(&charts).await.into_iter();
    access.stop().check()?;

    let mut effects = Vec::new();
    for (upgrade, (comparison, sides)) in upgrades.iter().zip(comparisons) {
        let [old, new] = sides
            .map(|side| side.and_then(|_| renderings.next().unwrap_or_else(|| Err(String::new()))));
        let doubt = if upgrade.change.action == Action::Update {
            comparison.doubt(&upgrade.change.address, &old, &new)
        } else {
            new.as_ref().ok().and_then(doubt_of_takeover)
        };
        if let Some(doubt) = doubt {
            let mut effect = Effect::default();
            effect.removals.unread = Some(format!("stagectl cannot ask the cluster, and {doubt}"));
            effects.push(ReleaseEffect::new(
                upgrade.change,
                &upgrade.provider,
                effect,
            ));
        }
    }
    Ok(effects)
}
