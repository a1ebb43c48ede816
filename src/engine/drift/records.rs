//! Asks Helm's own records what a plan cannot show: who made a revision, and with which values.

use std::collections::BTreeSet;

use serde_json::Value;

use super::charts;
use super::releases::deployed;
use super::rules::revisions;
use crate::engine::access::Access;
use crate::engine::access::releases::{Presence, presence, stored_name};

use crate::model::drift::Drift;
use crate::model::edits::{Edit, Edited, Edits};
use crate::model::problem::Result;
use crate::model::state::Instance;
use crate::ports::cluster::{Cluster, Fault, HelmRecord};
use crate::ports::terraform::Plan;

/// Why a release that the provider still finds has no deployed revision to compare.
pub enum Undeployed {
    /// Someone has uninstalled it with `--keep-history`.
    Uninstalled,
    /// An apply has made this record, and has failed or still runs.
    OwnAttempt(HelmRecord),
}

/// Returns None in any other case, which the comparison of the release then reports.
pub async fn undeployed(access: &mut Access<'_>, release: &Instance) -> Option<Undeployed> {
    let name = stored_name(access, release);
    let cluster = match presence(access, &name).await {
        Presence::Gone => return Some(Undeployed::Uninstalled),
        Presence::Installed(newest, cluster) if newest.status != "deployed" => cluster,
        _ => return None,
    };
    let record = cluster.newest_helm_record(&name.namespace, &name.name);
    let record = record.await.ok()?.filter(revisions::is_by_terraform)?;
    Some(Undeployed::OwnAttempt(record))
}

/// Compares the deployed revision with the state, and a local chart with the installed one.
pub async fn compare(
    access: &mut Access<'_>,
    plan: &Plan,
    planned: &Edits,
    release: &Instance,
    drift: &mut Drift,
) -> Result<()> {
    let address = &release.address;
    let cluster = match deployed(access, release).await {
        Ok((_, cluster)) => cluster,
        Err(reason) => {
            drift.skip(address, reason);
            return Ok(());
        }
    };
    let access = &*access;
    let name = stored_name(access, release);
    let edit = planned.get(&Edited::Resource(address.clone()));
    let comparing = async {
        let records = cluster.helm_records(&name.namespace, &name.name).await?;
        let Some(record) = records.last() else {
            drift.skip(address, "its record has gone meanwhile");
            return Ok(());
        };
        let keys = changed_keys(access, &*cluster, release, edit).await?;
        let mut is_by_hand = !revisions::is_by_terraform(record);
        if is_by_hand && let Some(sound) = revisions::last_sound(release, &records, keys.is_some())
        {
            let is_restored = cluster.repeats_revision(&name.namespace, &name.name, sound);
            is_by_hand = !is_restored.await?;
        }
        revisions::judge(release, record.revision, is_by_hand, keys, drift);
        charts::add_if_pending(access, &*cluster, plan, release, drift).await
    };
    let compared = access.stop().unless_stopped(comparing).await?;
    if let Err(fault) = compared {
        drift.skip(address, fault.to_string());
    }
    Ok(())
}

/// The keys whose values are neither those that were applied nor those that the plan would apply.
async fn changed_keys(
    access: &Access<'_>,
    cluster: &dyn Cluster,
    release: &Instance,
    edit: Option<&Edit>,
) -> Result<Option<BTreeSet<String>>, Fault> {
    if revisions::ignores_values(access.project(), &release.address) {
        return Ok(Some(BTreeSet::new()));
    }
    let name = stored_name(access, release);
    let compare_with = async |arguments: &Value| {
        cluster
            .changed_values(&name.namespace, &name.name, arguments)
            .await
    };
    let Some(mut keys) = compare_with(&release.attributes).await? else {
        return Ok(None);
    };
    // After an import, or once a hotfix has been put into the code, only the state is behind.
    if !keys.is_empty()
        && let Some(edit) = edit
        && revisions::has_known_values(edit)
        && let Some(unplanned) = compare_with(&edit.after).await?
    {
        keys.retain(|key| unplanned.contains(key));
    }
    Ok(Some(keys))
}
