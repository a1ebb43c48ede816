//! Reads the installed releases, and has the planned ones rendered.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use super::rules::arguments;
use super::rules::without_credentials::predates_run;
use super::rules::{self, Effect, Evidence, Live, Operation, ReleaseEffect};
use super::without_credentials::{self, Unasked};
use crate::engine::access::releases::{ReleaseName, stored_name};
use crate::engine::access::{Access, requests};
use crate::engine::facts::Done;
use crate::engine::facts::releases::is_unfinished_install;
use crate::engine::facts::request::Request;
use crate::model::address::{InstanceAddress, ProviderAddress, Providers};
use crate::model::change::{Action, Change};
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::ports::charts::{Capabilities, ChartRequest, InstalledRelease, PlannedRelease};
use crate::ports::cloud::CloudProvider;
use crate::ports::cluster::Fault;
use crate::ports::terraform::Plan;

/// A release whose chart is yet to be rendered.
struct Pending<'c> {
    change: &'c Change,
    provider: ProviderAddress,
    planned: PlannedRelease,
    capabilities: Capabilities,
    /// This is None for an install.
    installed: Option<InstalledRelease>,
}

/// The providers that `look` needs to be connected.
pub fn providers(access: &Access<'_>, changes: &[Change], is_reviewed: bool) -> Providers {
    let workspace = &access.project().workspace;
    let due = changes
        .iter()
        .filter(|change| rules::is_due(workspace, change, is_reviewed));
    due.filter_map(|change| provider_of(access, change))
        .collect()
}

fn provider_of(access: &Access<'_>, change: &Change) -> Option<ProviderAddress> {
    let project = access.project();
    match access.state().stored_for(change) {
        Some(stored) => Some(project.provider_of(stored).clone()),
        None => project
            .certain_cluster_provider(access.state(), &change.address)
            .cloned(),
    }
}

/// Finds out what these changes do. `plan` has their values, and is None in a teardown.
/// `is_reviewed` says whether someone reads the result before deciding.
pub async fn look(
    access: &mut Access<'_>,
    request: &Request,
    done: &Done,
    plan: Option<&Plan>,
    changes: &[Change],
    is_reviewed: bool,
) -> Result<Vec<ReleaseEffect>> {
    let state = Rc::clone(access.state());
    let project = Rc::clone(access.project());
    let workspace = &project.workspace;
    let mut effects = Vec::new();
    let mut clusters = BTreeMap::new();
    let mut planned_releases = None;
    let mut pending: Vec<Pending<'_>> = Vec::new();
    let mut subjects = Vec::new();
    let mut unread = Vec::new();
    for change in changes
        .iter()
        .filter(|change| rules::is_due(workspace, change, is_reviewed))
    {
        let Some(provider) = provider_of(access, change) else {
            continue;
        };
        let mut adopted = None;
        if let Some(plan) = plan.filter(|_| rules::may_adopt(workspace, change)) {
            let planned = planned_release(access, plan, &mut planned_releases, change).await?;
            let found = planned.and_then(|planned| rules::adopted_name(change, &planned));
            adopted = found.map(|(namespace, name)| ReleaseName {
                provider: provider.clone(),
                namespace,
                name,
            });
        }
        // A replacement concerns two releases if it takes one over: that one, and the old one.
        let is_replaced = change.action == Action::Replace;
        if adopted.is_some() || !is_replaced {
            subjects.push((change, provider.clone(), adopted));
        }
        if is_replaced && is_reviewed {
            subjects.push((change, provider, None));
        }
    }
    for (change, provider, adopted) in subjects {
        let adopts = adopted.is_some();
        let is_successor = adopts && change.action == Action::Replace;
        if !clusters.contains_key(&provider) {
            let found = requests::send(access, &provider, async |cluster| {
                cluster.capabilities().await
            });
            clusters.insert(provider.clone(), found.await?);
        }
        let mut add = |effect| effects.push(ReleaseEffect::new(change, &provider, effect));
        let capabilities = match &clusters[&provider] {
            Ok(capabilities) => capabilities,
            Err(fault) => {
                add(rules::unread(change, adopts, false, fault));
                unread.push((change, provider, adopts, fault.clone()));
                continue;
            }
        };

        let stored = state.stored_for(change);
        let name = adopted.or_else(|| stored.map(|stored| stored_name(access, stored)));
        let mut is_installed = false;
        if let Some(name) = &name {
            is_installed = has_record(access, name, adopts).await?;
        }
        if is_successor && !is_installed {
            continue;
        }
        let operation = if adopts && is_installed {
            Operation::Upgrade
        } else {
            Operation::of(&state, request, change, is_installed)
        };
        let mut installed = None;
        if let Some(name) = &name {
            match read_installed(access, name, operation).await? {
                Ok(found) if operation == Operation::Upgrade => installed = Some(found),
                Ok(found) if operation.uninstalls() => {
                    add(rules::uninstall(&found.objects, capabilities));
                }
                Ok(_) => {}
                Err(fault) => {
                    add(rules::unread(change, adopts, true, &fault));
                    unread.push((change, provider, adopts, fault));
                    continue;
                }
            }
        }
        let is_rendered = operation == Operation::Upgrade || (is_reviewed && operation.installs());
        let is_pending = pending
            .iter()
            .any(|other| other.change.address == change.address);
        let Some(plan) = plan.filter(|_| is_rendered && !is_pending) else {
            continue;
        };
        if let Some(mut planned) =
            planned_release(access, plan, &mut planned_releases, change).await?
        {
            if is_successor {
                // The old arguments are those of another release.
                planned.before = Value::Null;
            }
            let write_only = workspace.names_in(&change.address.block(), "set_wo");
            arguments::add_write_only(&mut planned, &write_only, installed.as_ref());
            pending.push(Pending {
                change,
                provider: provider.clone(),
                planned,
                capabilities: capabilities.clone(),
                installed,
            });
        }
    }
    if !pending.is_empty() {
        effects.extend(render(access, request, &pending).await?);
    }
    let mut unasked = Vec::new();
    for (change, provider, adopts, fault) in unread {
        let may_take_over = adopts
            && state.managed().any(|stored| {
                *project.provider_of(stored) == provider
                    && predates_run(&stored.address, &done.created, changes)
            });
        if rules::without_credentials::applies(change, may_take_over, &fault)
            && let Some(plan) = plan
            && let Some(planned) =
                planned_release(access, plan, &mut planned_releases, change).await?
        {
            unasked.push(Unasked {
                change,
                provider,
                planned,
            });
        }
    }
    if !unasked.is_empty() {
        effects.extend(without_credentials::doubtful(access, &unasked).await?);
    }
    Ok(effects)
}

/// `all` keeps the plan's releases once they have been read.
async fn planned_release(
    access: &Access<'_>,
    plan: &Plan,
    all: &mut Option<BTreeMap<InstanceAddress, PlannedRelease>>,
    change: &Change,
) -> Result<Option<PlannedRelease>> {
    if all.is_none() {
        *all = Some(access.terraform().planned_releases(plan).await?);
    }
    Ok(all
        .as_ref()
        .and_then(|all| all.get(&change.address))
        .cloned())
}

/// The record of an unfinished first install counts only if the release is adopted: one in the state
/// is installed anew. If the record cannot be read, the release counts as installed.
async fn has_record(access: &mut Access<'_>, name: &ReleaseName, adopts: bool) -> Result<bool> {
    let record = requests::send(access, &name.provider, async |cluster| {
        cluster.helm_release(&name.namespace, &name.name).await
    });
    Ok(match record.await? {
        Ok(record) => record.is_some_and(|record| adopts || !is_unfinished_install(&record)),
        Err(_) => true,
    })
}

/// Reads the revision that the operation starts from, if it has one.
async fn read_installed(
    access: &mut Access<'_>,
    name: &ReleaseName,
    operation: Operation,
) -> Result<Result<InstalledRelease, Fault>> {
    let read = requests::send(access, &name.provider, async |cluster| {
        if operation == Operation::Upgrade {
            return cluster.installed_release(&name.namespace, &name.name).await;
        }
        let mut installed = InstalledRelease::default();
        if operation.uninstalls() {
            installed.objects = cluster.release_objects(&name.namespace, &name.name).await?;
        }
        Ok(installed)
    });
    read.await
}

/// Renders all the charts in one call, and compares each with its cluster.
async fn render(
    access: &mut Access<'_>,
    request: &Request,
    pending: &[Pending<'_>],
) -> Result<Vec<ReleaseEffect>> {
    let mut charts = Vec::new();
    let mut obstacles = Vec::new();
    for release in pending {
        let installed = release.installed.as_ref();
        let variants = arguments::variants(&release.planned, installed, &release.capabilities);
        obstacles.push(variants.as_ref().err().cloned());
        if let Ok(variants) = variants {
            let configured = access.connections().known_arguments(&release.provider);
            let provider = CloudProvider {
                source: release.provider.source.clone(),
                arguments: arguments::without_cluster(configured),
            };
            charts.push(ChartRequest { provider, variants });
        }
    }
    let mut renderings = access.terraform().render_charts(&charts).await.into_iter();
    access.stop().check()?;

    let mut effects = Vec::new();
    for (release, obstacle) in pending.iter().zip(obstacles) {
        let rendering = match obstacle {
            Some(obstacle) => Err(obstacle),
            None => {
                let rendering = renderings.next().unwrap_or_else(|| Err(String::new()));
                rendering.map_err(|error| rules::rendering_error(&error, &release.planned))
            }
        };
        let evidence = Evidence {
            address: &release.change.address,
            planned: &release.planned,
            capabilities: &release.capabilities,
            installed: release.installed.as_ref(),
            rendering: rendering.as_ref().map_err(String::as_str),
            hides_values: request.hides_diffs,
        };
        access
            .terraform()
            .mask_in_diffs(&evidence.changed_secret_values());
        let wanted = evidence.objects_to_read();
        let found = requests::send(access, &release.provider, async |cluster| {
            Ok(cluster.live_objects(&wanted).await)
        });
        let mut live = Live::new();
        for (manifest, found) in wanted.iter().zip(found.await?.unwrap_or_default()) {
            if let Ok(found) = found {
                live.insert(rules::name_of(manifest, &release.capabilities), found);
            }
        }
        effects.push(ReleaseEffect::new(
            release.change,
            &release.provider,
            evidence.effect(&live),
        ));
    }
    Ok(effects)
}

pub fn show(access: &Access<'_>, release: &ReleaseEffect) {
    let Effect {
        title,
        lines,
        deleted,
        warnings,
        ..
    } = &release.effect;
    if !lines.is_empty() {
        access.emit(Event::ReleaseListed {
            address: release.address.clone(),
            title: format!("{} {title}", release.address),
            lines: lines.clone(),
            deleted: deleted.clone(),
        });
    }
    for warning in warnings {
        access.warn(warning);
    }
}
