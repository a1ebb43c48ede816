//! Decides what happens to a release in the state that a plan would upgrade or replace.

use serde_json::Value;

use super::{ATOMIC_UNINSTALLS, Record, may_be_atomic};
use crate::engine::facts::releases::{ReleaseChange, is_unfinished_install, is_unfinished_status};
use crate::model::address::InstanceAddress;
use crate::model::problem::Problem;
use crate::model::quoted;
use crate::model::state::Instance;

pub struct Evidence<'a> {
    pub planned: ReleaseChange,
    pub stored: &'a Instance,
    pub record: Record<'a>,
    pub is_from_this_run: bool,
    /// The block sets `atomic`, and `ignore_changes` keeps that out of an upgrade's plan.
    pub is_atomic_ignored: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    AsPlanned,
    InstallAnew,
    /// Only the user can decide whether the release may be uninstalled.
    Stop(Obstacle),
}

/// Why a release cannot be installed anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    NoRecord,
    MayBeInUse,
    Renamed,
    Atomic,
}

/// Judges by Helm's record alone. `InstallAnew` must then pass `check_new_install`, which is apart
/// because reading the planned values costs a Terraform call.
pub fn verdict(evidence: &Evidence<'_>) -> Verdict {
    let is_tainted = evidence.planned == ReleaseChange::ReplaceTainted;
    let is_replaced = evidence.planned != ReleaseChange::Upgrade;
    let has_failed_in_state = evidence
        .stored
        .text("status")
        .is_some_and(is_unfinished_status);
    match evidence.record {
        Record::Found(record) if is_unfinished_install(record) => Verdict::InstallAnew,
        // A provisioner that fails taints a release that Helm has installed.
        Record::Found(record)
            if is_tainted && evidence.is_from_this_run && record.revision == 1 =>
        {
            Verdict::InstallAnew
        }
        Record::Found(_) if is_tainted => Verdict::Stop(Obstacle::MayBeInUse),
        Record::Gone | Record::Unreadable if is_tainted => Verdict::Stop(Obstacle::NoRecord),
        Record::Unreadable if is_replaced && has_failed_in_state => {
            Verdict::Stop(Obstacle::NoRecord)
        }
        _ => Verdict::AsPlanned,
    }
}

/// Whether a new install with these planned values would keep the release's objects.
pub fn check_new_install(evidence: &Evidence<'_>, values: Option<&Value>) -> Verdict {
    // The plan of a replacement has the code's values, whatever `ignore_changes` says.
    let hides_atomic = evidence.planned == ReleaseChange::Upgrade && evidence.is_atomic_ignored;
    // A new name or namespace forces a replacement, so an upgrade has neither.
    let is_replaced = evidence.planned != ReleaseChange::Upgrade;
    if is_replaced && values.is_some_and(|values| may_be_renamed(evidence.stored, values)) {
        Verdict::Stop(Obstacle::Renamed)
    } else if hides_atomic || may_be_atomic(values) {
        Verdict::Stop(Obstacle::Atomic)
    } else {
        Verdict::InstallAnew
    }
}

fn may_be_renamed(stored: &Instance, values: &Value) -> bool {
    let Some(name) = values["name"].as_str() else {
        return true;
    };
    let namespace = values["namespace"].as_str().unwrap_or("default");
    stored.text("name") != Some(name) || stored.text("namespace").unwrap_or("default") != namespace
}

/// `terraform` is how the user would start Terraform on this state.
pub fn refusal(
    address: &InstanceAddress,
    planned: ReleaseChange,
    obstacle: Obstacle,
    terraform: &str,
) -> Problem {
    let argument = quoted(address);
    let replace = format!("if its objects may be deleted: --replace {argument}");
    let reason = match obstacle {
        Obstacle::NoRecord => "stagectl cannot read Helm's record of it",
        Obstacle::MayBeInUse => {
            "Helm's record is not that of a failed first install, so it may be in use"
        }
        Obstacle::Renamed => {
            "its name or namespace changes, so a new install cannot keep its objects"
        }
        Obstacle::Atomic => {
            let title = format!("{address} must be installed anew, which `atomic` makes unsafe");
            return Problem::refused(title)
                .note(ATOMIC_UNINSTALLS)
                .hint("set `atomic = false`, with no `ignore_changes` on it, until it is installed")
                .hint(replace);
        }
    };
    let is_tainted = planned == ReleaseChange::ReplaceTainted;
    let title = if is_tainted {
        format!("the plan would uninstall {address}, because it is tainted")
    } else {
        format!("the plan would uninstall {address}, whose install did not finish")
    };
    let keep = if obstacle == Obstacle::Renamed {
        "to keep the release, give it its old name and namespace again".to_owned()
    } else if is_tainted {
        format!("to keep the release: {terraform} untaint {argument}")
    } else {
        "to keep the release, undo the change that replaces it".to_owned()
    };
    Problem::refused(title)
        .note(reason)
        .note("an uninstall also deletes the objects that the release has adopted, such as a volume claim")
        .hint(keep)
        .hint(replace)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::release;
    use super::Obstacle::{Atomic, MayBeInUse, NoRecord, Renamed};
    use super::Record::{Found, Gone, Unreadable};
    use super::ReleaseChange::{Replace, ReplaceTainted, Upgrade};
    use super::Verdict::{AsPlanned, InstallAnew, Stop};
    use super::*;
    use crate::engine::tests::decisions::{project, state};

    fn stored(status: &str) -> Instance {
        let project = project(r#"resource "helm_release" "app" {}"#, "");
        let mut stored = state(&project).instances[0].clone();
        stored.attributes["status"] = json!(status);
        stored
    }

    #[test]
    fn a_tainted_or_unfinished_release_is_installed_anew_or_stops_the_run_and_is_never_replaced() {
        let failed = &release(1, "failed");
        let pending = &release(1, "pending-install");
        let deployed = &release(1, "deployed");
        let leaving = &release(1, "uninstalling");
        let upgraded = &release(2, "failed");
        for (planned, record, circumstance, expected) in [
            (ReplaceTainted, Found(failed), "", InstallAnew),
            (ReplaceTainted, Found(pending), "", InstallAnew),
            (ReplaceTainted, Found(deployed), "this run", InstallAnew),
            (ReplaceTainted, Found(deployed), "", Stop(MayBeInUse)),
            (ReplaceTainted, Found(leaving), "", Stop(MayBeInUse)),
            (
                ReplaceTainted,
                Found(upgraded),
                "this run",
                Stop(MayBeInUse),
            ),
            (ReplaceTainted, Unreadable, "this run", Stop(NoRecord)),
            (ReplaceTainted, Gone, "", Stop(NoRecord)),
            (Replace, Found(failed), "", InstallAnew),
            (Replace, Found(pending), "this run", InstallAnew),
            (Replace, Found(deployed), "this run", AsPlanned),
            (Replace, Found(upgraded), "stored as failed", AsPlanned),
            (Replace, Unreadable, "", AsPlanned),
            (Replace, Unreadable, "stored as failed", Stop(NoRecord)),
            (Replace, Gone, "stored as failed", AsPlanned),
            (Upgrade, Found(failed), "", InstallAnew),
            (Upgrade, Found(pending), "", InstallAnew),
            (Upgrade, Found(deployed), "this run", AsPlanned),
            (Upgrade, Found(upgraded), "", AsPlanned),
            (Upgrade, Unreadable, "stored as failed", AsPlanned),
        ] {
            let status = match circumstance {
                "stored as failed" => "failed",
                _ => "deployed",
            };
            let stored = stored(status);
            let evidence = Evidence {
                planned,
                stored: &stored,
                record,
                is_from_this_run: circumstance == "this run",
                is_atomic_ignored: false,
            };
            let found = verdict(&evidence);
            assert_eq!(found, expected, "{planned:?} {record:?} {circumstance}");
        }
    }

    #[test]
    fn a_release_is_installed_anew_only_under_its_own_name_and_without_atomic() {
        let stored = stored("failed");
        let values = |name: &str, namespace: &str, atomic: Option<bool>| {
            Some(json!({"name": name, "namespace": namespace, "atomic": atomic}))
        };
        let plain = || values("app", "default", Some(false));
        let atomic = || values("app", "default", Some(true));
        for (planned, values, is_atomic_ignored, expected) in [
            (Upgrade, plain(), false, InstallAnew),
            (Upgrade, plain(), true, Stop(Atomic)),
            (Upgrade, atomic(), false, Stop(Atomic)),
            (Upgrade, values("app", "default", None), false, Stop(Atomic)),
            (Upgrade, None, false, Stop(Atomic)),
            (Replace, plain(), true, InstallAnew),
            (Replace, atomic(), false, Stop(Atomic)),
            (Replace, values("app", "shop", None), false, Stop(Renamed)),
            (
                Replace,
                Some(json!({"atomic": false})),
                false,
                Stop(Renamed),
            ),
            (Upgrade, Some(json!({"atomic": false})), false, InstallAnew),
            (ReplaceTainted, atomic(), false, Stop(Atomic)),
            (
                ReplaceTainted,
                values("new", "default", Some(false)),
                false,
                Stop(Renamed),
            ),
        ] {
            let evidence = Evidence {
                planned,
                stored: &stored,
                record: Found(&release(1, "failed")),
                is_from_this_run: false,
                is_atomic_ignored,
            };
            let found = check_new_install(&evidence, values.as_ref());
            assert_eq!(found, expected, "{planned:?} {values:?}");
        }
    }
}
