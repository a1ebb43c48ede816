//! Looks inside Helm releases, where the provider does not: at their objects, and their charts.

use std::path::PathBuf;
use std::rc::Rc;

use super::rules::Repair;
use crate::engine::access::Access;
use crate::engine::access::releases::{self, Presence, stored_name};
use crate::model::drift::{Drift, Drifted};
use crate::model::problem::Result;
use crate::model::some_of;
use crate::model::state::Instance;
use crate::ports::cluster::{Cluster, Fault, Layer};
use crate::ports::contents::{Compared, Finding};
use crate::ports::terraform::Plan;

/// The release's revision and the connection to it, or why there is nothing to compare with.
pub async fn deployed(
    access: &mut Access<'_>,
    release: &Instance,
) -> Result<(u32, Rc<dyn Cluster>), String> {
    match releases::presence(access, &stored_name(access, release)).await {
        Presence::Installed(it, cluster) if it.status == "deployed" => Ok((it.revision, cluster)),
        Presence::Installed(it, _) => Err(format!("revision {} is {}", it.revision, it.status)),
        Presence::Gone => Err("the cluster has no record of it".to_owned()),
        Presence::Unanswered(reason) => Err(reason),
        Presence::Unverifiable => Err("stagectl has no credentials for its cluster".to_owned()),
    }
}

/// Adds what it finds in a release to `drift`. Gives the repair, unless there was no look at all.
pub async fn compare(
    access: &mut Access<'_>,
    plan: &Plan,
    release: &Instance,
    drift: &mut Drift,
) -> Result<Option<Repair>> {
    let address = &release.address;
    let name = stored_name(access, release);
    let compared = match deployed(access, release).await {
        Ok((revision, cluster)) => {
            let all = cluster.compare_release(&name.namespace, &name.name);
            let all = access.stop().unless_stopped(all).await?;
            all.map(|all| (revision, all)).map_err(|it| it.to_string())
        }
        Err(reason) => Err(reason),
    };
    let Ok((revision, all)) = compared.inspect_err(|reason| drift.skip(address, reason)) else {
        return Ok(None);
    };
    let is_secret = !all.is_empty() && releases::has_secret_values(access, plan, address).await;
    let mut objects = Vec::new();
    for Compared { object, finding } in all {
        let subject = format!("{object} of {address}");
        match finding {
            Finding::NotServed => drift.skip(subject, "the cluster does not serve its kind"),
            Finding::Failed(fault) => drift.skip(subject, told(&fault, is_secret)),
            Finding::Drifted { mut fields, remedy } => {
                for field in fields.iter_mut().filter(|_| is_secret) {
                    (field.wanted, field.found) = (None, None);
                }
                let drifted = Drifted {
                    object: Some(object),
                    left: remedy.clone().err(),
                    ..Drifted::new(address, fields)
                };
                objects.extend(remedy.map(|manifest| (drifted.clone(), manifest)));
                drift.drifted.push(drifted);
            }
        }
    }
    Ok(Some(Repair {
        release: address.clone(),
        revision,
        objects,
        is_secret,
    }))
}

pub fn told(fault: &Fault, is_secret: bool) -> String {
    match is_secret && fault.layer == Layer::Api {
        true => "the server refuses it, in words that may quote a sensitive value".to_owned(),
        false => fault.to_string(),
    }
}

/// The provider compares a chart's version, and not its files. Nothing here can fail a run.
pub async fn warn_of_charts(access: &mut Access<'_>, plan: &Plan, releases: &[&Instance]) {
    let local = releases.iter();
    let local = Vec::from_iter(local.filter_map(|it| Some((*it, folder(access, it)?))));
    let providers = access
        .project()
        .providers_of(local.iter().map(|(release, _)| *release));
    if access.connect_from(&providers, plan).await.is_err() {
        return;
    }
    for (release, folder) in local {
        let address = &release.address;
        let name = stored_name(access, release);
        let Some(cluster) = access.connections().verified(&name.provider) else {
            continue;
        };
        let files = cluster.changed_chart_files(&name.namespace, &name.name, &folder);
        match access.stop().unless_stopped(files).await {
            Ok(Ok(files)) if !files.is_empty() => access.warn(format!(
                "the chart of {address} differs from the installed one in {}, but the provider \
                 plans nothing; to install it, raise `version` in its Chart.yaml",
                some_of(files)
            )),
            // Each further release would take as long.
            Ok(Err(fault)) if fault.layer == Layer::Timeout => return,
            _ => {}
        }
    }
}

/// The folder of the release's chart, if that is a local one.
fn folder(access: &Access<'_>, release: &Instance) -> Option<PathBuf> {
    let repository = release.text("repository").unwrap_or_default();
    let folder = access.root().join(repository).join(release.text("chart")?);
    access
        .ports()
        .host
        .read(&folder.join("Chart.yaml"))
        .map(|_| folder)
}
