//! Keeps an unattended `up` from deleting or replacing anything under `--refuse-deletes`.

use crate::engine::facts::request::Request;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;

/// Whether the run may delete nothing. For `plan`, this speaks of an unattended `up`.
pub fn are_refused(request: &Request) -> bool {
    request.refuse_deletes == Some(true) && !request.destroys && !request.prompts()
}

/// Refuses these deletes and replacements, if the run may make none.
pub fn check(request: &Request, deletes: &[String]) -> Result<()> {
    if deletes.is_empty() || !are_refused(request) {
        return Ok(());
    }
    Err(
        Problem::refused("this run would delete or replace something, and is set to refuse that")
            .notes(deletes)
            .note("that is set by --refuse-deletes, or by `refuse_deletes` in stages.toml")
            .hint("if it is meant, run `up` at a terminal, or with --refuse-deletes=false"),
    )
}

/// What `plan` says in place of that refusal.
pub fn warning(request: &Request, deletes: &[String]) -> Option<String> {
    check(request, deletes).err()?;
    Some(format!(
        "with --auto-approve or --approval, `up` needs --refuse-deletes=false to {}",
        some_of(deletes)
    ))
}
