//! Reads Terraform's errors, and explains them with what the catalogue knows.

use std::collections::BTreeSet;

use crate::model::change::{Action, Diagnostic};
use crate::model::problem::{Problem, ProblemKind};
use crate::model::variables;
use crate::ports::terraform::{Applied, Plan, PlanMode};
use crate::project::Project;
use crate::project::catalog::Class;

const LONGEST_CAUSE: usize = 300;

/// Marks the errors that came from deleting a resource. Such an error can lack its address.
pub fn mark_deletes(project: &Project, plan: &Plan, applied: &mut Applied) {
    let creates_first = project.create_before_destroy_blocks();
    let has = |address, action| {
        applied
            .done
            .iter()
            .any(|(done, done_action)| done == address && *done_action == action)
    };
    let mut deleting = BTreeSet::new();
    for change in &plan.changes {
        let address = &change.address;
        let is_deleting = match change.action {
            Action::Replace if creates_first.contains(&address.block()) => {
                has(address, Action::Create)
            }
            Action::Replace | Action::Delete => !has(address, Action::Delete),
            _ => false,
        };
        if is_deleting && applied.begun.contains(address) {
            deleting.insert(address);
        }
    }
    let destroys = matches!(plan.request.mode, PlanMode::Destroy { .. });
    for error in &mut applied.errors {
        error.is_of_delete = match &error.address {
            _ if destroys => true,
            Some(address) => deleting.contains(address),
            None => !deleting.is_empty(),
        };
    }
}

/// The error in one line, to announce a retry. The full text may not matter if the retry works.
pub fn cause(error: &Diagnostic) -> String {
    let place = match &error.address {
        Some(address) => format!("{address}: "),
        None => String::new(),
    };
    // Helm's first line can be as bare as "1 error occurred:".
    let text = format!("{place}{}: {}", error.summary, error.detail);
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    console::truncate_str(line.trim_end_matches(':'), LONGEST_CAUSE, "...").into_owned()
}

/// The ID of the lock that is in the way.
pub fn lock_id(error: &Diagnostic) -> Option<&str> {
    // In older versions, the `http` backend's "Lock Info" describes the lock that was asked for.
    let (_, rest) = error
        .detail
        .split_once("already locked: ID=")
        .or_else(|| error.detail.split_once("  ID:"))?;
    rest.split_whitespace().next()
}

pub fn says_not_found(error: &Diagnostic) -> bool {
    let text = error.text().to_lowercase();
    // In a webhook's error, "not found" is about the webhook's Service and not about the object.
    if text.contains("failed calling webhook") {
        return false;
    }
    ["not found", "notfound", "404", "does not exist"]
        .iter()
        .any(|phrase| text.contains(phrase))
}

/// Whether Terraform or OpenTofu has refused a plan because of `prevent_destroy`.
pub fn is_about_protection(error: &Diagnostic) -> bool {
    error
        .summary
        .to_lowercase()
        .ends_with("instance cannot be destroyed")
}

/// `terraform` is how the user would start Terraform.
pub fn unlock_advice(error: &Diagnostic, terraform: &str) -> Option<String> {
    let id = lock_id(error)?;
    Some(format!(
        "only if the lock's holder is no longer running: {terraform} force-unlock {id}"
    ))
}

/// Adds to a problem Terraform's errors, and what the catalogue knows of them.
pub fn explain(
    project: &Project,
    mut problem: Problem,
    errors: &[Diagnostic],
    terraform: &str,
) -> Problem {
    let mut notes = Vec::new();
    let mut hints = Vec::new();
    for error in errors {
        let known = project.catalog.classify(error);
        notes.extend(known.causes);
        hints.extend(known.advice);
        if known.class == Class::Locked
            && let Some(advice) = unlock_advice(error, terraform)
        {
            hints.push(advice);
        }
    }
    problem.notes.splice(..0, notes);
    problem.hints.splice(..0, hints);
    if !errors.is_empty() && errors.iter().all(Diagnostic::is_about_input) {
        problem.kind = ProblemKind::Usage;
        problem.title = "the variables are missing or wrong".to_owned();
        let secret = project.workspace.secret_variables();
        problem.hints.extend(variables::advice(errors, &secret));
    } else {
        let again = "once the cause is mended, run this command again; it goes on from here";
        problem.hints.push(again.to_owned());
    }
    for lines in [&mut problem.notes, &mut problem.hints] {
        let mut seen = BTreeSet::new();
        lines.retain(|line| seen.insert(line.clone()));
    }
    problem.diagnostics = errors.to_vec();
    problem
}

/// Whether Terraform has turned a plan down before it began, because someone else holds the lock or
/// has changed the state.
pub fn is_plan_refused(project: &Project, errors: &[Diagnostic]) -> bool {
    project.has_error(errors, Class::StalePlan) || project.has_error(errors, Class::Locked)
}
