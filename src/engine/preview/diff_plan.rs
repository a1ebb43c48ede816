//! Makes the one plan whose diff shows a whole program.

use std::rc::Rc;

use crate::engine::access::Access;
use crate::engine::facts::request::Request;
use crate::engine::facts::{empty_identities, errors, moves, survey};
use crate::engine::program::{Findings, Program};
use crate::engine::step::destroy;
use crate::model::address::{ResourceAddress, Target};
use crate::model::change::Diagnostic;
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::ports::terraform::{Plan, PlanMode};
use crate::project::catalog::Class;

/// The plan whose diff shows `up`, and the reason why some resources are deferred. Usually that is
/// the survey's plan. A failed plan has no diff, so after a failure this plans again, targeting
/// only the changes that the survey reached.
pub async fn of_build(
    access: &mut Access<'_>,
    request: &Request,
    findings: &Findings,
    program: &Program,
) -> Result<(Option<Plan>, String)> {
    let project = Rc::clone(access.project());
    let Some(survey) = &findings.survey else {
        return Ok((None, String::new()));
    };
    let is_covered = |block: &ResourceAddress| {
        request.covers_block(project.stage_of(&program.positions, block), block)
    };
    let mut errors = Vec::new();
    for error in survey.plan.errors.iter().chain(&survey.unconfirmed_release) {
        let blocks = survey::blocks_at(&project, error);
        if blocks.is_empty() || blocks.iter().any(is_covered) {
            errors.push(error.clone());
        }
    }
    let mut planned = Vec::from_iter(program.changes());
    planned.retain(|change| !survey.unplanned.contains(&change.address.block()));
    // Without anything that could cure an error, `up` would only meet it again.
    let may_be_cured = errors.iter().all(is_empty_identity)
        || !planned.is_empty()
        || !findings.interrupted_drains.is_empty();
    if !may_be_cured {
        return Err(access.failure("Terraform could not plan", &errors));
    }
    warn_of_unexpected(access, &errors);

    let creates_cluster = planned.iter().any(|change| {
        change.action.creates() && project.catalog.is_cluster(&change.address.block())
    });
    let reason = match errors.first() {
        Some(error) if !creates_cluster && is_empty_identity(error) => {
            "the state holds an empty resource identity, which `up` must clear first".to_owned()
        }
        Some(error) if !creates_cluster => format!(
            "they can be planned only after the changes before them ({})",
            error.summary
        ),
        _ => "their provider is configured from resources that are yet to be created".to_owned(),
    };
    if survey.plan.errors.is_empty() {
        return Ok((Some(survey.plan.clone()), reason));
    }
    if planned.is_empty() {
        return Ok((None, reason));
    }
    let targets = planned
        .iter()
        .map(|change| Target::Resource(change.address.clone()));
    let targets = targets.chain(findings.moves.clone()).collect();
    let plan = access.plan_with_moves(PlanMode::Normal, targets).await?;
    if !plan.errors.is_empty() {
        return Err(access.failure("Terraform could not plan", &errors));
    }
    Ok((Some(plan), reason))
}

fn is_empty_identity(error: &Diagnostic) -> bool {
    !empty_identities::among(std::slice::from_ref(error)).is_empty()
}

/// Warns of the errors that may be the user's mistake: those of a cloud's provider or a data
/// source. An error of a provider whose server is yet to be built is expected.
fn warn_of_unexpected(access: &Access<'_>, errors: &[Diagnostic]) {
    let project = access.project();
    for error in errors {
        let is_of_cloud = error
            .provider
            .as_ref()
            .is_some_and(|provider| !project.has_gate(provider));
        if is_of_cloud || survey::lookups_behind(project, error).is_some() {
            access.warn("this error stops `up`, unless the changes before it cure it");
            access.emit(Event::TerraformWarned {
                diagnostic: error.clone(),
            });
        }
    }
}

/// One plan of the whole teardown. It is None if such a plan is possible only after the run has
/// stored fresh credentials, recorded moves or forgotten objects.
pub async fn of_teardown(
    access: &mut Access<'_>,
    request: &Request,
    findings: &Findings,
    program: &Program,
) -> Result<Option<Plan>> {
    let (Some(first), Some(last)) = (program.steps().next(), program.steps().last()) else {
        return Ok(None);
    };
    let project = Rc::clone(access.project());
    let title = "the teardown cannot be planned";
    // Pending moves fail a targeted plan, so then the plan shows more than the teardown covers.
    let all_steps = (!last.is_untargeted && findings.moves.is_empty()).then_some(&last.allowed);
    let first_step = (!first.blocks.is_empty()).then_some(&first.blocks);
    let is_protected = |error: &Diagnostic| {
        let is_in_teardown =
            || last.is_untargeted || !survey::blocks_at(&project, error).is_disjoint(&last.allowed);
        errors::is_about_protection(error) && is_in_teardown()
    };

    let mut first_errors = Vec::new();
    let mut is_possible = !findings.forgotten.is_empty();
    for (refresh, blocks) in [
        (false, all_steps),
        (true, all_steps),
        (false, first_step),
        (true, first_step),
    ] {
        let plan = destroy::plan_for(access, request, refresh, blocks).await?;
        if plan.errors.is_empty() && blocks == all_steps {
            return Ok(Some(plan));
        }
        let is_final = project.has_error(&plan.errors, Class::Locked)
            || plan.errors.iter().any(Diagnostic::is_about_input)
            || plan.errors.iter().any(is_protected);
        if is_final {
            return Err(access.failure(title, &plan.errors));
        }
        is_possible |= !project.has_error(&plan.errors, Class::Permanent)
            || !moves::missing_targets(&plan.errors).is_empty();
        if first_errors.is_empty() {
            first_errors = plan.errors;
        }
        if is_possible && refresh {
            let summary = first_errors.first().map_or("", |error| &error.summary);
            access.warn(format!(
                "the deletes are listed from the state, without a diff: {summary}"
            ));
            return Ok(None);
        }
    }
    Err(access.failure(title, &first_errors))
}
