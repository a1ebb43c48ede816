//! Gets consent for the volume claims that are deleted along with a namespace or a release.

use super::observe::{self, Addresses};
use super::rules::ClaimLoss;
use crate::engine::access::Access;
use crate::engine::facts::request::Request;
use crate::engine::facts::upgrades::Upgrade;
use crate::engine::safety::deletes;
use crate::engine::writer::Writer;
use crate::model::problem::Result;
use crate::model::program_summary::Fate;
use crate::ports::terraform::Plan;

/// Prints the claims for `plan` and for the question.
pub fn show(access: &Access<'_>, request: &Request, loss: &ClaimLoss) {
    let (title, lines) = loss.list();
    access.list_as(Fate::DeletedClaim, title, lines);
    if let Some(warning) = deletes::warning(request, &loss.deletes()) {
        access.warn(warning);
    }
    if !lacks_permission(request) || loss.check_unattended().is_ok() {
        return;
    }
    if loss.claims.is_empty() && loss.unchecked.is_empty() {
        access.warn(
            "with --auto-approve or --approval, this run needs --delete-volumes, unless the step of \
             each upgrade can show that those claims stay",
        );
    } else {
        access.warn(
            "with --auto-approve or --approval, this run needs --delete-volumes for those claims",
        );
        if let Some(cost) = loss.further_cost_of_flag() {
            access.warn(cost);
        }
    }
}

/// Gets consent before the run's first change.
pub async fn confirm(access: &Access<'_>, writer: &mut Writer<'_>, loss: &ClaimLoss) -> Result<()> {
    let mut loss = loss.clone();
    if !writer.request().destroys {
        // An earlier step may yet grant the access that is lacking. The step itself looks again.
        loss.unchecked.clear();
        // By then the values of an upgrade may be known, too.
        loss.doubtful.clear();
    }
    get_consent(access, writer, &loss).await.map(drop)
}

/// Gets consent for the claims that this plan would delete. Returns whether it prompted the user.
pub async fn confirm_for(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    plan: &Plan,
    upgrades: &[Upgrade],
    surveyed: &Addresses,
    surveyed_loss: &ClaimLoss,
) -> Result<bool> {
    let mut deleted = surveyed.clone();
    let mut loss = observe::of_changes(
        access,
        writer.request(),
        &plan.changes,
        upgrades,
        &mut deleted,
    )
    .await?;
    loss.kept_without_flag
        .clone_from(&surveyed_loss.kept_without_flag);
    get_consent(access, writer, &loss).await
}

async fn get_consent(
    access: &Access<'_>,
    writer: &mut Writer<'_>,
    loss: &ClaimLoss,
) -> Result<bool> {
    let request = writer.request();
    let environment = request.environment.as_deref();
    let is_review =
        environment.is_some_and(|name| access.project().config.pattern_of(name).is_some());
    deletes::check(request, &loss.deletes())?;
    loss.check(request, is_review)?;
    let is_new = writer
        .agree_to_list(
            access,
            &loss.items(),
            loss.list(),
            "Delete these volume claims?",
        )
        .await?;
    Ok(is_new && request.prompts())
}

fn lacks_permission(request: &Request) -> bool {
    !request.prompts() && !request.delete_volumes
}
