//! The value that someone types to tear down a protected environment from a pipeline.
//!
//! GitLab and GitHub run a finished job again with the values that were typed for it. So the value
//! names one version of one state, and goes stale with the first write to that state.

use crate::model::problem::{Problem, Result};
use crate::model::state::Version;

/// The value includes part of the lineage, because a state that is deleted and built again counts
/// its serial from the start.
const LINEAGE_CHARACTERS: usize = 8;

/// `typed` is what `--confirm-state` said, if it was given.
pub fn check(typed: Option<&str>, environment: Option<&str>, state: &Version) -> Result<()> {
    let Some(typed) = typed.map(str::trim) else {
        return Ok(());
    };
    let name = environment.unwrap_or("default");
    let expected = value_for(name, state);
    if typed == expected {
        return Ok(());
    }
    let problem = if typed.starts_with(&format!("{name}@")) {
        Problem::refused(format!(
            "the confirmation is not for the current state of {name}"
        ))
        .note(
            "a confirmation is valid only until the state changes, and a job that is retried \
         sends its old one again",
        )
    } else {
        Problem::refused(format!("tearing {name} down needs a confirmation"))
    };
    Err(problem
        .note("nothing was destroyed")
        .hint(format!("to destroy everything in {name}, type {expected}"))
        .hint(
            "give that value in STAGECTL_CONFIRM on GitLab, in `confirm` on GitHub, or with \
         --confirm-state",
        ))
}

/// Such as `prod@17-3fa9c2d1`.
pub(super) fn value_for(name: &str, state: &Version) -> String {
    let lineage: String = state.lineage.chars().take(LINEAGE_CHARACTERS).collect();
    if lineage.is_empty() {
        return format!("{name}@{}", state.serial);
    }
    format!("{name}@{}-{lineage}", state.serial)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_value_of_this_version_of_this_state_confirms() {
        let state = Version {
            lineage: "3fa9c2d1-0000".to_owned(),
            serial: 17,
        };
        for typed in [None, Some("prod@17-3fa9c2d1"), Some(" prod@17-3fa9c2d1\n")] {
            assert!(check(typed, Some("prod"), &state).is_ok(), "{typed:?}");
        }
        for typed in [
            "",
            "prod",
            "prod@",
            "prod@16-3fa9c2d1",
            "prod@17-00000000",
            "test@17-3fa9c2d1",
        ] {
            let refusal = check(Some(typed), Some("prod"), &state).unwrap_err();
            assert!(refusal.hints[0].ends_with("prod@17-3fa9c2d1"), "{typed}");
        }
    }
}
