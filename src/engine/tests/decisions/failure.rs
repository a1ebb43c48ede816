//! Whether a failed step is retried, and how soon.

use crate::engine::facts::errors::lock_id;
use crate::engine::step::recovery::Attempts;
use crate::model::change::Diagnostic;
use crate::project::catalog::Class::{self, *};

fn delays(classes: &[Class], destroying: bool, just_granted: bool) -> Vec<u64> {
    let mut attempts = Attempts::new(5, destroying);
    std::iter::from_fn(|| attempts.after(classes, just_granted))
        .map(|delay| delay.as_secs())
        .collect()
}

#[test]
fn transient_errors_back_off_up_to_the_limit() {
    assert_eq!(delays(&[Transient], false, false), [5, 20, 60, 60]);
    assert_eq!(delays(&[TransientOnce], false, false), [5]);
}

#[test]
fn one_permanent_error_prevents_a_retry() {
    for class in [
        Permanent,
        StateNotSaved,
        Locked,
        TransientOnDown,
        TransientAfterGrant,
    ] {
        assert_eq!(
            delays(&[Transient, class], false, false),
            [0; 0],
            "{class:?}"
        );
    }
}

#[test]
fn some_errors_are_retried_only_in_certain_circumstances() {
    assert_eq!(delays(&[TransientOnDown], true, false).len(), 4);
    assert_eq!(delays(&[TransientAfterGrant], false, true).len(), 4);
}

#[test]
fn a_stale_plan_is_made_anew_at_once() {
    assert_eq!(delays(&[StalePlan], false, false), [0; 4]);
}

#[test]
fn a_lock_error_gives_the_holder_s_lock_id_rather_than_our_own() {
    let info = "Lock Info:\n  ID:        described\n  Path:      \n";
    for (detail, expected) in [
        (
            format!("Error message: HTTP remote state already locked: ID=holder\n{info}"),
            Some("holder"),
        ),
        (
            format!("Error message: ConditionalCheckFailed, RequestID: 7\n{info}"),
            Some("described"),
        ),
        ("Error message: AccessDenied, RequestID: 7".to_owned(), None),
    ] {
        let error = Diagnostic {
            detail,
            ..Diagnostic::default()
        };
        assert_eq!(lock_id(&error), expected);
    }
}
