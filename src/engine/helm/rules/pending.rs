//! Decides whether a pending record is one that this run's own apply has left behind.
//!
//! A pending record is Helm's lock on a release. If the Helm that made it still runs, changing the
//! record would let two operations overlap. So it counts as this apply's only if all the evidence
//! agrees.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use jiff::Timestamp;

use crate::engine::facts::plans::is_release;
use crate::model::address::InstanceAddress;
use crate::model::change::Diagnostic;
use crate::ports::cluster::PendingRecord;
use crate::ports::terraform::Applied;
use crate::project::Project;
use crate::project::catalog::Lookup;

/// The server names a writer after its program, such as `terraform-provider-helm_v3.1.2_x5`.
const PROVIDER_PROGRAM: &str = "terraform-provider-helm";

/// Helm says this when another operation has made the next revision's record just before it.
const LOST_RACE: &str = "release: already exists";

/// When an apply has run, by this machine's clock.
pub type ApplyTime = RangeInclusive<Timestamp>;

/// The releases whose install or upgrade has failed in this apply, and not because another
/// operation was in the way.
pub fn cut_off_releases<'a>(
    project: &Project,
    applied: &'a Applied,
) -> BTreeSet<&'a InstanceAddress> {
    let met_another = |error: &Diagnostic| {
        project.catalog.classify(error).lookup == Some(Lookup::ReleaseStatus)
            || error.text().contains(LOST_RACE)
    };
    let mut failed = BTreeSet::new();
    let mut blocked = BTreeSet::new();
    for error in applied.errors.iter().filter(|error| !error.is_of_delete) {
        if met_another(error) {
            blocked.extend(&error.address);
        } else {
            failed.extend(&error.address);
        }
    }
    failed.retain(|address| is_release(address) && applied.begun.contains(*address));
    &failed - &blocked
}

/// The provider runs on this machine, so the time in its record needs no allowance for clocks.
pub fn is_own(record: &PendingRecord, apply: &ApplyTime) -> bool {
    let began_in_apply = apply.contains(&record.started);
    let is_provider = |writer: &String| writer.starts_with(PROVIDER_PROGRAM);
    let is_by_provider = !record.writers.is_empty() && record.writers.iter().all(is_provider);
    began_in_apply && is_by_provider
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::decisions::{error, project};

    #[test]
    fn a_record_is_ours_only_if_the_provider_alone_wrote_it_during_the_apply() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let provider = "terraform-provider-helm_v3.1.2_x5";
        for (started, writers, expected) in [
            (150, vec![provider], true),
            (99, vec![provider], false),
            (201, vec![provider], false),
            (150, vec!["Helm"], false),
            (150, vec![provider, "helm-controller"], false),
            (150, vec![], false),
        ] {
            let record = PendingRecord {
                revision: 2,
                status: "pending-upgrade".to_owned(),
                started: at(started),
                writers: writers.into_iter().map(str::to_owned).collect(),
                resource_version: "7".to_owned(),
            };
            assert_eq!(
                is_own(&record, &(at(100)..=at(200))),
                expected,
                "{record:?}"
            );
        }
    }

    #[test]
    fn a_release_that_met_another_operation_was_not_cut_off() {
        let project = project(r#"resource "helm_release" "app" {}"#, "");
        let in_progress = "another operation (install/upgrade/rollback) is in progress";
        for (summaries, was_begun, expected) in [
            (vec!["Unauthorized"], true, true),
            (vec!["Unauthorized"], false, false),
            (vec![in_progress], true, false),
            (vec!["Unauthorized", in_progress], true, false),
            (vec!["Upgrade failed: release: already exists"], true, false),
        ] {
            let address: InstanceAddress = "helm_release.app".parse().unwrap();
            let mut applied = Applied::default();
            for summary in &summaries {
                applied.errors.push(Diagnostic {
                    address: Some(address.clone()),
                    ..error(summary)
                });
            }
            if was_begun {
                applied.begun.insert(address.clone());
            }
            let found = cut_off_releases(&project, &applied).contains(&address);
            assert_eq!(found, expected, "{summaries:?}");
        }
    }
}
