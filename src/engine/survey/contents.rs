//! Looks into the releases and namespaces that a program changes, with one set of connections.

use crate::engine::access::{Access, requests};
use crate::engine::claims::Addresses;
use crate::engine::claims::rules::ClaimLoss;
use crate::engine::program::Findings;
use crate::engine::writer::Writer;
use crate::engine::{charts, claims};
use crate::model::change::Change;
use crate::model::problem::Result;

/// Records what the releases' changes do. Returns the volume claims that are lost, and the addresses
/// of all that the changes delete or replace.
pub async fn take(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    findings: &mut Findings,
    changes: &[Change],
) -> Result<(ClaimLoss, Addresses)> {
    let request = writer.request();
    let is_reviewed = request.only_plans || writer.is_question_due();
    let survey = findings.survey.as_ref();
    // A deferred release is looked into in its own step.
    let mut planned = changes.to_vec();
    if let Some(survey) = survey {
        planned.retain(|change| !survey.unplanned.contains(&change.address.block()));
    }
    let mut providers = claims::providers(access, request, changes);
    providers.extend(charts::providers(access, &planned, is_reviewed));

    let job = async |access: &mut Access<'_>| -> Result<_> {
        let plan = survey.map(|survey| &survey.plan);
        let look = charts::look(access, request, writer.done(), plan, &planned, is_reviewed);
        let releases = Box::pin(look).await?;
        let upgrades = charts::rules::upgrades(&releases);
        let found = Box::pin(claims::survey(access, request, changes, &upgrades)).await?;
        Ok((releases, found))
    };
    let is_connected = providers
        .iter()
        .all(|provider| access.connections().is_connected(provider));
    let (releases, found) = if is_connected {
        job(access).await?
    } else {
        requests::with_own_connections(access, &providers, job).await?
    };
    findings.releases = releases;
    Ok(found)
}
