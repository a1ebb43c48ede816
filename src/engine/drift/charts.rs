//! Warns of a local chart whose files have changed while its version has not. The Helm provider
//! compares only the version, and so plans nothing.

use std::path::PathBuf;
use std::rc::Rc;

use super::rules::{self, CoveredRelease};
use crate::engine::access::Access;
use crate::engine::access::releases::stored_name;
use crate::engine::facts::request::Request;
use crate::engine::facts::survey::Survey;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Change};
use crate::model::drift::Drift;
use crate::model::some_of;
use crate::model::state::Instance;
use crate::ports::cluster::{Cluster, Fault, Layer};
use crate::ports::terraform::Plan;

/// This only warns. If a chart cannot be compared, the run goes on.
pub async fn warn_of_charts(access: &mut Access<'_>, request: &Request, survey: &Survey) {
    let plan = &survey.plan;
    if !plan.errors.is_empty() {
        return;
    }
    let state = Rc::clone(access.state());
    let covered = rules::covered_releases(access.project(), request, &state, survey);
    let mut local = Vec::new();
    for CoveredRelease {
        release,
        may_change,
    } in covered
    {
        if !may_change && let Some(folder) = folder(access, release) {
            local.push((release, folder));
        }
    }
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
            Ok(Ok(files)) if !files.is_empty() => warn(access, address, files),
            // Every further release would wait for the same timeout.
            Ok(Err(fault)) if fault.layer == Layer::Timeout => return,
            _ => {}
        }
    }
}

/// Lists the release as pending if the files of its local chart are not the installed ones.
pub async fn add_if_pending(
    access: &Access<'_>,
    cluster: &dyn Cluster,
    plan: &Plan,
    release: &Instance,
    drift: &mut Drift,
) -> Result<(), Fault> {
    let address = &release.address;
    let is_pending = drift
        .pending
        .iter()
        .any(|change| change.address == *address);
    let Some(folder) = folder(access, release).filter(|_| !is_pending) else {
        return Ok(());
    };
    let name = stored_name(access, release);
    let files = cluster.changed_chart_files(&name.namespace, &name.name, &folder);
    let files = files.await?;
    if files.is_empty() {
        return Ok(());
    }
    if !plan.named().contains(address) {
        warn(access, address, files);
    }
    drift
        .in_every_plan
        .retain(|recurring| recurring.change.address != *address);
    drift
        .pending
        .push(Change::new(address.clone(), Action::Update));
    Ok(())
}

fn warn(access: &Access<'_>, release: &InstanceAddress, files: Vec<String>) {
    access.warn(format!(
        "the chart of {release} differs from the installed one in {}, but the provider plans \
         nothing; to install it, raise `version` in its Chart.yaml",
        some_of(files)
    ));
}

/// The folder of the release's chart, if that is a local one.
fn folder(access: &Access<'_>, release: &Instance) -> Option<PathBuf> {
    let repository = release.text("repository").unwrap_or_default();
    let folder = access.root().join(repository).join(release.text("chart")?);
    let is_chart = access
        .ports()
        .host
        .read(&folder.join("Chart.yaml"))
        .is_some();
    is_chart.then_some(folder)
}
