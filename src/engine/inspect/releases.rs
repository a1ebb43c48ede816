//! Finds the Helm releases that `status` must point out.

use crate::engine::access::Access;
use crate::engine::access::releases::{Presence, presence, stored_name};
use crate::model::state::Instance;
use crate::model::status::ReleaseStatus;

/// Reads Helm's own records, since the state still says `deployed` after a failed upgrade. Returns
/// None if the release is deployed, or if Helm keeps its records outside the cluster.
pub async fn trouble_of(access: &mut Access<'_>, stored: &Instance) -> Option<ReleaseStatus> {
    let name = stored_name(access, stored);
    let mut found = ReleaseStatus {
        address: access.stored_address(&stored.address).to_string(),
        release: name.id(),
        ..ReleaseStatus::default()
    };
    match presence(access, &name).await {
        Presence::Unverifiable => return None,
        Presence::Installed(release, _) if release.status == "deployed" => return None,
        Presence::Installed(release, _) => {
            if release.last_deployed.is_some() {
                found.rollback = Some(name.rollback_command(access, &release));
            }
            found.revision = Some(release.revision);
            found.since = release.created;
            found.status = release.status;
        }
        Presence::Gone => found.status = "missing".to_owned(),
        Presence::Unanswered(reason) => {
            found.status = "unknown".to_owned();
            found.reason = Some(reason);
        }
    }
    Some(found)
}
