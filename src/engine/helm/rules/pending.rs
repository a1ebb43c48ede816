//! Decides whether a pending record is one that this run's own apply has left behind.
//!
//! A pending record is Helm's lock on a release. If the Helm that made it still runs, changing the
//! record would let two operations overlap. So it counts as this apply's only if all the evidence
//! agrees.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use jiff::Timestamp;

use crate::engine::facts::plans::is_release;
use crate::engine::facts::releases::is_helm_provider;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Diagnostic};
use crate::ports::cluster::PendingRecord;
use crate::ports::terraform::Applied;
use crate::project::Project;
use crate::project::catalog::Lookup;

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

/// The releases whose record this apply may have left pending. Helm ignores a failure to record
/// the end of an install, but an upgrade that has succeeded has been recorded.
pub fn may_be_left_pending<'a>(
    project: &Project,
    applied: &'a Applied,
) -> BTreeSet<&'a InstanceAddress> {
    let mut releases = cut_off_releases(project, applied);
    for (address, action) in &applied.done {
        if is_release(address) && *action == Action::Create {
            releases.insert(address);
        }
    }
    releases
}

/// When the apply was at work on this release. The rest of an apply can take much longer.
fn time_of(release: &InstanceAddress, applied: &Applied, apply: &ApplyTime) -> ApplyTime {
    let began = applied.began_at.get(release).unwrap_or(apply.start());
    let ended = applied.ended_at.get(release).unwrap_or(apply.end());
    *began..=*ended
}

/// The provider runs on this machine, so the time in its record needs no allowance for clocks.
pub fn is_own(
    project: &Project,
    record: &PendingRecord,
    release: &InstanceAddress,
    applied: &Applied,
    apply: &ApplyTime,
) -> bool {
    let is_installed = applied.done.contains(&(release.clone(), Action::Create));
    if !may_be_left_pending(project, applied).contains(release)
        || (is_installed && record.status != "pending-install")
    {
        return false;
    }
    let began_in_apply = time_of(release, applied, apply).contains(&record.started);
    let is_provider = |writer: &String| is_helm_provider(writer);
    let is_by_provider = !record.writers.is_empty() && record.writers.iter().all(is_provider);
    began_in_apply && is_by_provider
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::decisions::{error, project};

    /// An apply from second 0 to 900, which has worked on the release from 100 to 200. Without an
    /// action, that work has failed.
    fn apply_of(release: &InstanceAddress, done: Option<Action>) -> Applied {
        let mut applied = Applied::default();
        applied.begun.insert(release.clone());
        applied.began_at.insert(release.clone(), at(100));
        applied.ended_at.insert(release.clone(), at(200));
        match done {
            Some(action) => applied.done.push((release.clone(), action)),
            None => applied.errors.push(Diagnostic {
                address: Some(release.clone()),
                ..error("Unauthorized")
            }),
        }
        applied
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_record_is_ours_only_if_the_provider_alone_wrote_it_while_at_work_on_that_release() {
        let project = project(r#"resource "helm_release" "app" {}"#, "");
        let release: InstanceAddress = "helm_release.app".parse().unwrap();
        let provider = "terraform-provider-helm_v3.1.2_x5";
        let (install, upgrade) = ("pending-install", "pending-upgrade");
        for (done, status, started, writers, expected) in [
            (None, upgrade, 150, vec![provider], true),
            (None, upgrade, 99, vec![provider], false),
            (None, upgrade, 201, vec![provider], false),
            (None, upgrade, 150, vec!["Helm"], false),
            (None, upgrade, 150, vec![provider, "helm-controller"], false),
            (None, upgrade, 150, vec![], false),
            (Some(Action::Update), upgrade, 150, vec![provider], false),
            (Some(Action::Delete), install, 150, vec![provider], false),
            (Some(Action::Create), install, 150, vec![provider], true),
            (Some(Action::Create), install, 201, vec![provider], false),
            (Some(Action::Create), upgrade, 150, vec![provider], false),
        ] {
            let record = PendingRecord {
                revision: 2,
                status: status.to_owned(),
                started: at(started),
                writers: writers.into_iter().map(str::to_owned).collect(),
                resource_version: "7".to_owned(),
            };
            let applied = apply_of(&release, done);
            let found = is_own(&project, &record, &release, &applied, &(at(0)..=at(900)));
            assert_eq!(found, expected, "{done:?} {record:?}");
        }
    }

    #[test]
    fn no_gate_is_awaited_for_a_release_that_was_upgraded_or_uninstalled() {
        let project = project(r#"resource "helm_release" "app" {}"#, "");
        let release: InstanceAddress = "helm_release.app".parse().unwrap();
        for (done, expected) in [
            (None, true),
            (Some(Action::Create), true),
            (Some(Action::Update), false),
            (Some(Action::Delete), false),
        ] {
            let applied = apply_of(&release, done);
            let found = may_be_left_pending(&project, &applied).contains(&release);
            assert_eq!(found, expected, "{done:?}");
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
