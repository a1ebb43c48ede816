//! Whether a failed step is retried, and how soon.

use std::collections::BTreeSet;

use super::{error, project, state};
use crate::engine::facts::errors::lock_id;
use crate::engine::step::recovery::{Attempts, class_after_probe, completed};
use crate::model::address::{InstanceAddress, Providers};
use crate::model::change::{Action, Change, Diagnostic};
use crate::ports::terraform::Applied;
use crate::project::catalog::Class::{self, *};

fn delays(classes: &[Class], destroying: bool, just_granted: bool) -> Vec<u64> {
    let mut attempts = Attempts::new(5, destroying);
    std::iter::from_fn(|| attempts.after(classes, just_granted, false))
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

fn resource(name: &str) -> InstanceAddress {
    format!("helm_release.{name}").parse().unwrap()
}

#[test]
fn an_attempt_is_free_only_if_it_completes_a_planned_resource_for_the_first_time() {
    let changes = ["a", "b", "c", "d"].map(|name| Change::new(resource(name), Action::Create));
    for (completions, class, attempts_made) in [
        (["a", "b", "c", "c", "c"], Transient, 4),
        (["a", "a", "a", "a", "a"], Transient, 2),
        (["v", "w", "x", "y", "z"], Transient, 1),
        (["a", "b", "c", "c", "c"], Permanent, 1),
    ] {
        let mut attempts = Attempts::new(1, false);
        for name in completions {
            let has_progressed = attempts.note_progress(&changes, &[resource(name)].into());
            if attempts.after(&[class], false, has_progressed).is_none() {
                break;
            }
        }
        assert_eq!(attempts.failed, attempts_made, "{completions:?}");
    }
}

#[test]
fn half_a_replacement_and_an_unconfirmed_uninstall_are_not_completed() {
    let error_of = |name| Diagnostic {
        address: Some(resource(name)),
        ..error("failed")
    };
    let applied = Applied {
        done: ["gone", "half", "cut_off", "kept"]
            .map(|name| (resource(name), Action::Delete))
            .into(),
        errors: vec![error_of("half")],
        ..Applied::default()
    };
    let changes = [Change::new(resource("cut_off"), Action::Replace)];
    assert_eq!(
        completed(&changes, &applied, &[error_of("kept")]),
        BTreeSet::from([resource("gone")])
    );
}

#[test]
fn a_401_makes_only_the_errors_of_that_provider_transient() {
    let code = "resource \"helm_release\" \"app\" {}\nresource \"aws_vpc\" \"main\" {}";
    let project = project(code, "");
    let state = state(&project);
    let helm = project.cluster_provider(&resource("app").block()).unwrap();
    for (address, summary, is_refused, expected) in [
        (
            "helm_release.app",
            "context deadline exceeded",
            true,
            Transient,
        ),
        (
            "helm_release.app",
            "context deadline exceeded",
            false,
            Permanent,
        ),
        ("aws_vpc.main", "invalid range", true, Permanent),
        ("", "failed to delete release", true, Transient),
        ("", "Failed to persist state", true, StateNotSaved),
    ] {
        let error = Diagnostic {
            address: address.parse().ok(),
            ..error(summary)
        };
        let refused = Providers::from_iter(is_refused.then(|| helm.clone()));
        assert_eq!(
            class_after_probe(&project, &state, &error, &refused),
            expected,
            "{summary}"
        );
    }
}
