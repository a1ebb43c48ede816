//! Decides how a Helm release whose first install did not finish is tried again.
//!
//! stagectl never uninstalls it to try again. Helm adopts any object that has a release's labels,
//! such as a volume claim with data, and an uninstall deletes those too. Only Helm's record of the
//! install is deleted. The next install then takes over the objects, and runs the chart's install
//! hooks, which an upgrade would skip.

use crate::engine::facts::releases::ReleaseChange;
use crate::ports::cluster::Release;

pub struct Evidence<'a> {
    /// The newest revision in Helm's records. None if stagectl has not found one.
    pub record: Option<&'a Release>,
    /// The plan gives the release another name or namespace.
    pub is_renamed: bool,
    pub is_from_this_run: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    AsPlanned,
    InstallAnew,
    /// Only the user can decide whether the release may be uninstalled. The text says why.
    Stop(&'static str),
}

pub fn is_unfinished_install(record: &Release) -> bool {
    record.revision == 1 && matches!(record.status.as_str(), "failed" | "pending-install")
}

pub fn verdict(planned: ReleaseChange, evidence: &Evidence<'_>) -> Verdict {
    let is_unfinished = evidence.record.is_some_and(is_unfinished_install);
    if planned == ReleaseChange::Upgrade {
        return if is_unfinished {
            Verdict::InstallAnew
        } else {
            Verdict::AsPlanned
        };
    }
    let Some(record) = evidence.record else {
        return Verdict::Stop("stagectl cannot read Helm's record of it");
    };
    // A provisioner that fails taints a release that Helm has installed.
    let is_just_installed = evidence.is_from_this_run && record.revision == 1;
    if evidence.is_renamed {
        Verdict::Stop("its name or namespace changes, so a new install cannot keep its objects")
    } else if is_unfinished || is_just_installed {
        Verdict::InstallAnew
    } else {
        Verdict::Stop("Helm's record is not that of a failed first install, so it may be in use")
    }
}

#[cfg(test)]
mod tests {
    use super::ReleaseChange::{ReplaceTainted, Upgrade};
    use super::*;

    #[test]
    fn a_tainted_release_is_installed_anew_or_stops_the_run_and_is_never_replaced() {
        for (planned, record, circumstance, expected) in [
            (ReplaceTainted, Some((1, "failed")), "", "anew"),
            (ReplaceTainted, Some((1, "pending-install")), "", "anew"),
            (ReplaceTainted, Some((1, "deployed")), "this run", "anew"),
            (ReplaceTainted, Some((1, "deployed")), "", "stop"),
            (ReplaceTainted, Some((1, "uninstalling")), "", "stop"),
            (ReplaceTainted, Some((2, "failed")), "this run", "stop"),
            (ReplaceTainted, Some((1, "failed")), "renamed", "stop"),
            (ReplaceTainted, None, "this run", "stop"),
            (Upgrade, Some((1, "failed")), "", "anew"),
            (Upgrade, Some((1, "pending-install")), "", "anew"),
            (Upgrade, Some((1, "deployed")), "this run", "as planned"),
            (Upgrade, Some((2, "failed")), "", "as planned"),
            (Upgrade, None, "", "as planned"),
        ] {
            let record = record.map(|(revision, status)| Release {
                revision,
                status: status.to_owned(),
                created: None,
            });
            let evidence = Evidence {
                record: record.as_ref(),
                is_renamed: circumstance == "renamed",
                is_from_this_run: circumstance == "this run",
            };
            let found = match verdict(planned, &evidence) {
                Verdict::AsPlanned => "as planned",
                Verdict::InstallAnew => "anew",
                Verdict::Stop(_) => "stop",
            };
            assert_eq!(found, expected, "{planned:?} {record:?} {circumstance}");
        }
    }
}
