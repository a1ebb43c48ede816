//! Decides what happens to a release whose first install has just failed, and that the provider has
//! left out of the state.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{ATOMIC_UNINSTALLS, Record};
use crate::engine::facts::plans::is_release;
use crate::engine::facts::releases::is_unfinished_install;
use crate::model::address::InstanceAddress;
use crate::model::problem::Problem;
use crate::model::state::State;
use crate::ports::terraform::Applied;
use crate::project::Project;
use crate::project::catalog::Lookup;

/// The releases that this apply has begun and failed to install, and that the new state lacks.
pub fn failed_releases<'a>(
    project: &Project,
    state: &State,
    applied: &'a Applied,
) -> BTreeSet<&'a InstanceAddress> {
    let mut failed = BTreeSet::new();
    for error in &applied.errors {
        let lookup = project.catalog.classify(error).lookup;
        let is_about_older_release = lookup == Some(Lookup::ReleaseStatus);
        if !is_about_older_release && let Some(address) = &error.address {
            failed.insert(address);
        }
    }
    failed.retain(|address| is_release(address) && applied.begun.contains(*address));
    failed.retain(|address| state.find(address).is_none());
    failed
}

/// Whether the failed install has made this record, in the apply that started at `began`. No other
/// release is imported or cleared. `is_in_state` says that another resource has the same release.
pub fn is_own_record(record: Record<'_>, began: Timestamp, is_in_state: bool) -> bool {
    let Record::Found(release) = record else {
        return false;
    };
    // The server keeps whole seconds. If its clock is behind ours, nothing is adopted.
    let is_new = release
        .created
        .is_some_and(|created| created.as_second() >= began.as_second());
    is_new && release.revision == 1 && !is_in_state
}

/// Says why the release must stay out of the state, or None if it is to be imported.
pub fn reason_not_to_import(
    project: &Project,
    address: &InstanceAddress,
    has_secret_values: bool,
) -> Option<&'static str> {
    let block = project.workspace.resources.get(&address.block());
    if has_secret_values {
        // An import puts all of a release's values into the state and the next diff, unmasked.
        Some("an import would show its secret values")
    } else if block.is_some_and(|block| !block.ignored_arguments.is_empty()) {
        // An import stores, for example, the chart's bare name and no repository. Every later plan
        // would fail to find that chart.
        Some("`ignore_changes` would keep the incomplete arguments of an import")
    } else {
        None
    }
}

/// What happens to Helm's record of a release that stays out of the state.
#[derive(Debug, PartialEq, Eq)]
pub enum RecordFate {
    AlreadyGone,
    Delete,
    /// It cannot be read, or someone has repaired the release meanwhile.
    Keep,
    /// The next install would uninstall the release if it failed.
    KeepFromAtomic,
}

pub fn record_fate(record: Record<'_>, may_be_atomic: bool) -> RecordFate {
    match record {
        Record::Gone => RecordFate::AlreadyGone,
        Record::Unreadable => RecordFate::Keep,
        Record::Found(release) if !is_unfinished_install(release) => RecordFate::Keep,
        Record::Found(_) if may_be_atomic => RecordFate::KeepFromAtomic,
        Record::Found(_) => RecordFate::Delete,
    }
}

/// Adds to a failure what became of the release's record. `advice` says how to delete that by hand.
pub fn advise(problem: &mut Problem, fate: &RecordFate, advice: String) {
    if matches!(fate, RecordFate::Keep | RecordFate::KeepFromAtomic) {
        problem.hints.insert(0, advice);
    }
    if *fate == RecordFate::KeepFromAtomic {
        problem.notes.push(ATOMIC_UNINSTALLS.to_owned());
        let first = "first set `atomic = false`, until the release is installed";
        problem.hints.insert(0, first.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::super::release;
    use super::Record::{Found, Gone, Unreadable};
    use super::*;
    use crate::engine::tests::decisions::{error, project, state};

    const APP: &str = r#"resource "helm_release" "app" {}"#;

    #[test]
    fn an_install_has_failed_only_if_it_was_begun_met_no_older_release_and_left_no_state() {
        let project = project(APP, "");
        let name_in_use = "cannot re-use a name that is still in use";
        for (address, summary, was_begun, expected) in [
            ("helm_release.new", "timed out", true, true),
            ("helm_release.new", "timed out", false, false),
            ("helm_release.new", name_in_use, true, false),
            ("helm_release.app", "timed out", true, false),
            ("aws_instance.web", "timed out", true, false),
        ] {
            let address: InstanceAddress = address.parse().unwrap();
            let mut applied = Applied::default();
            applied.errors.push(error(summary));
            applied.errors[0].address = Some(address.clone());
            if was_begun {
                applied.begun.insert(address.clone());
            }
            let failed = failed_releases(&project, &state(&project), &applied);
            assert_eq!(failed.contains(&address), expected, "{address} {summary}");
        }
    }

    #[test]
    fn only_a_first_revision_from_this_apply_that_no_other_resource_has_is_adopted() {
        let began = Timestamp::from_millisecond(100_500).unwrap();
        for (revision, created, is_in_state, expected) in [
            (1, Some(100), false, true),
            (1, Some(99), false, false),
            (1, None, false, false),
            (2, Some(101), false, false),
            (1, Some(101), true, false),
        ] {
            let mut record = release(revision, "failed");
            record.created = created.map(|second| Timestamp::from_second(second).unwrap());
            let found = is_own_record(Found(&record), began, is_in_state);
            assert_eq!(found, expected, "{record:?}");
        }
        assert!(!is_own_record(Unreadable, began, false));
    }

    #[test]
    fn a_release_with_secret_values_or_ignored_arguments_is_not_imported() {
        let address = "helm_release.app".parse().unwrap();
        for (ignored, has_secret_values, is_imported) in [
            ("[]", false, true),
            ("[]", true, false),
            ("all", false, false),
            ("[chart]", false, false),
            (r#"["values[0]"]"#, false, false),
            ("[metadata]", false, true),
        ] {
            let lifecycle = format!("lifecycle {{ ignore_changes = {ignored} }}");
            let body = format!("{{\nchart = \"./chart\"\nvalues = []\n{lifecycle}\n}}");
            let project = project(&APP.replace("{}", &body), "");
            let reason = reason_not_to_import(&project, &address, has_secret_values);
            assert_eq!(reason.is_none(), is_imported, "{ignored}");
        }
    }

    #[test]
    fn only_the_record_of_an_unfinished_install_without_atomic_is_deleted() {
        let failed = &release(1, "failed");
        let repaired = &release(2, "deployed");
        for (record, may_be_atomic, expected, hints) in [
            (Found(failed), false, RecordFate::Delete, 0),
            (Found(failed), true, RecordFate::KeepFromAtomic, 2),
            (Found(repaired), false, RecordFate::Keep, 1),
            (Unreadable, false, RecordFate::Keep, 1),
            (Gone, true, RecordFate::AlreadyGone, 0),
        ] {
            let fate = record_fate(record, may_be_atomic);
            assert_eq!(fate, expected, "{record:?}");
            let mut problem = Problem::failed("the install failed");
            advise(&mut problem, &fate, "delete the record".to_owned());
            assert_eq!(problem.hints.len(), hints, "{record:?}");
        }
    }
}
