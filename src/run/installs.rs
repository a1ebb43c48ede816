//! Deals with a first install that has failed, which the Helm provider leaves out of the state.
//!
//! It is imported, and tainted where that is safe, since an upgrade would skip the chart's install
//! hooks. But an import puts all of a release's values into the state and the next diff, unmasked.
//! So one with secret values stays out, and only its record is deleted before a retry, which takes
//! over its objects.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Run;
use super::writer::{self, Writer};
use crate::catalog::Lookup;
use crate::decide::plans::is_release;
use crate::model::address::InstanceAddress;
use crate::model::problem::{Problem, Result};
use crate::ports::terraform::{Applied, Plan};
use crate::reader::Reader;
use crate::reader::releases::{Name, Presence, has_secret_values, is_held, planned_name, presence};

/// A failed install of this run's that has not been imported.
pub type LeftOut = (InstanceAddress, Name);

/// Takes only releases whose first install has failed in this very apply.
pub async fn adopt(
    reader: &mut Reader<'_>,
    writer: &Writer<'_>,
    plan: &Plan,
    applied: &Applied,
    began: Timestamp,
) -> Result<Vec<LeftOut>> {
    // These errors are about a release that was there before.
    let is_new =
        |it: &&_| reader.project.catalog.classify(it).lookup != Some(Lookup::ReleaseStatus);
    let errors = applied.errors.iter().filter(is_new);
    let mut failed = BTreeSet::from_iter(errors.flat_map(|it| &it.address));
    failed.retain(|it| is_release(it) && applied.begun.contains(it));
    let mut left_out = Vec::new();
    for address in failed {
        if reader.state.find(address).is_some() {
            continue;
        }
        let Some(name) = planned_name(reader, plan, address).await else {
            continue;
        };
        let Presence::Installed(release, _) = presence(reader, &name).await else {
            continue;
        };
        // The server keeps whole seconds. If its clock is behind ours, nothing is adopted.
        let is_older = (release.created).is_none_or(|it| it.as_second() < began.as_second());
        if is_held(reader, &name) || release.revision != 1 || is_older {
            continue;
        }
        if has_secret_values(reader, plan, address).await {
            left_out.push((address.clone(), name));
            continue;
        }
        let id = format!("{}/{}", name.namespace, name.name);
        if writer.import(address, &id).await.is_err() {
            reader.warn(format!(
                "release {id} is not in the state, and importing it as {address} failed"
            ));
        } else {
            reader.note(format!(
                "imported {address}, which its failed install had left out of the state"
            ));
            let is_settled = release.status == "deployed"
                || is_replaceable(reader, plan, address).await
                    && writer.taint(address).await.is_ok();
            if !is_settled {
                reader.warn(format!(
                    "{address} will be upgraded in place, which skips its chart's install hooks"
                ));
            }
        }
        reader.read_state().await?;
    }
    Ok(left_out)
}

/// An uninstall would also delete the objects that the release has taken over. And under
/// `create_before_destroy` it would delete the new install.
async fn is_replaceable(reader: &Reader<'_>, plan: &Plan, address: &InstanceAddress) -> bool {
    let (project, block) = (&reader.project, address.block());
    let values = reader.ports.terraform.planned_values(plan, address).await;
    (project.workspace.resources.get(&block))
        .is_some_and(|own| !own.prevent_destroy && !own.may_prevent_destroy)
        && !project.creates_first().contains(&block)
        && values.is_some_and(|values| values["take_ownership"] != true)
}

/// Clears the way for the next attempt. Where it cannot, that attempt meets the record and says so.
pub async fn discard(run: &mut Run<'_>, left_out: Vec<LeftOut>) -> Result<()> {
    for (address, name) in left_out {
        // The consent to install it covers this.
        let writer = writer::consent(run, &[], None).await?;
        // Someone may have mended it during the back-off.
        if let Presence::Installed(found, cluster) = presence(&mut run.reader, &name).await
            && found.revision == 1
            && found.status != "deployed"
            && writer.delete_record(&*cluster, &name).await.is_ok()
        {
            (run.reader).note(format!(
                "deleted Helm's record of the failed install of {address}, to install it anew"
            ));
        }
    }
    Ok(())
}

/// Says how to clear the way when there is no next attempt.
pub fn explain(mut problem: Problem, left_out: Vec<LeftOut>) -> Problem {
    for (
        _,
        Name {
            namespace, name, ..
        },
    ) in left_out
    {
        problem.notes.push(format!(
            "the failed release {namespace}/{name} is not in the state, since an import would show its secret values"
        ));
        let uninstall = format!("helm uninstall {name} --namespace {namespace}");
        (problem.hints).insert(
            0,
            format!("before the next run: stagectl exec -- {uninstall}"),
        );
    }
    problem
}
