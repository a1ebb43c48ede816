//! Finds the volume claims that go along with the objects that a Helm upgrade deletes.

use super::observe::{Addresses, claims_along, cluster_behind, is_planned};
use super::rules::{self, ClaimLoss, DoubtfulClaim, LostClaim, Unchecked};
use crate::engine::access::Access;
use crate::engine::facts::upgrades::Upgrade;
use crate::model::problem::Result;

/// `deleted` is all that the run deletes or replaces.
pub async fn add_claims(
    access: &mut Access<'_>,
    upgrades: &[Upgrade],
    deleted: &Addresses,
    loss: &mut ClaimLoss,
) -> Result<()> {
    for Upgrade {
        release,
        provider,
        removals,
    } in upgrades
    {
        let objects = [&removals.certain[..], &removals.possible[..]].concat();
        let found = match &removals.unread {
            Some(reason) => Err(reason.clone()),
            None => claims_along(access, provider, &objects)
                .await?
                .map_err(|fault| fault.detail),
        };
        let claims = match found {
            Ok(claims) => claims,
            Err(reason) => {
                let resource = release.clone();
                loss.unchecked.push(Unchecked { resource, reason });
                continue;
            }
        };
        for claim in claims {
            if is_planned(access, provider, &claim, deleted) {
                continue;
            }
            let (place, cluster_stays) = cluster_behind(access, provider, deleted).await?;
            let is_certain = removals
                .certain
                .iter()
                .any(|object| rules::takes_along(object, &claim));
            let lost = LostClaim {
                goes_with_definition: rules::goes_only_with_definition(&objects, &claim),
                claim,
                cause: release.clone(),
                is_by_upgrade: true,
                place,
                cluster_stays,
            };
            if is_certain {
                loss.add(lost);
            } else {
                let reason = rules::reason_for_doubt(&removals.doubt, &objects, &lost.claim);
                loss.doubtful.push(DoubtfulClaim { lost, reason });
            }
        }
    }
    Ok(())
}
