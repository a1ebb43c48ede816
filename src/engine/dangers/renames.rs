//! Finds the objects that a run would delete under one address and create under another, and stops
//! an unattended run for them.

use std::collections::BTreeMap;

use super::new_objects;
use super::rules::renames::{self, Candidate, Rename};
use super::rules::{Dangers, blocks};
use crate::engine::access::{Access, requests};
use crate::engine::facts::objects::Object;
use crate::engine::facts::survey::Survey;
use crate::engine::writer::Writer;
use crate::model::address::{Blocks, InstanceAddress, ProviderAddress, Providers};
use crate::model::change::{Action, Change};
use crate::model::problem::Result;
use crate::ports::terraform::Plan;

/// `doomed` is what the program deletes or replaces. A create counts even if the run ends before
/// it, as under `--through`.
pub async fn check_program(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    survey: &Survey,
    doomed: &[Change],
    dangers: &mut Dangers,
) -> Result<()> {
    dangers.doomed = doomed.to_vec();
    dangers.identified.clear();
    let plan = &survey.plan;
    let found = find(access, writer, plan, &survey.unplanned, dangers).await?;
    announce(access, writer, found, dangers)?;
    announce_imports(access, writer, doomed, dangers).map(drop)
}

/// Returns whether it has warned of something new.
pub async fn check_step(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    plan: &Plan,
    dangers: &mut Dangers,
) -> Result<bool> {
    for change in plan.changes.iter().filter(|change| change.action.deletes()) {
        if !dangers.doomed.contains(change) {
            dangers.doomed.push(change.clone());
            dangers.identified.clear();
        }
    }
    let found = find(access, writer, plan, &Blocks::new(), dangers).await?;
    let has_warned = announce(access, writer, found, dangers)?;
    Ok(announce_imports(access, writer, &plan.changes, dangers)? || has_warned)
}

fn announce_imports(
    access: &Access<'_>,
    writer: &Writer<'_>,
    changes: &[Change],
    dangers: &mut Dangers,
) -> Result<bool> {
    let mut found = renames::replaced_imports(writer.facts(access), changes);
    found.retain(|address| dangers.announced.insert(address.clone()));
    if found.is_empty() {
        return Ok(false);
    }
    if renames::is_refused(writer.request()) {
        return Err(renames::import_refusal(&found));
    }
    access.warn(renames::import_warning(&found));
    Ok(true)
}

fn announce(
    access: &Access<'_>,
    writer: &Writer<'_>,
    mut found: Vec<Rename>,
    dangers: &mut Dangers,
) -> Result<bool> {
    found.retain(|rename| !renames::is_routine(access.project(), rename));
    found.retain(|rename| dangers.announced.insert(rename.old.address.clone()));
    if found.is_empty() {
        return Ok(false);
    }
    let advice = blocks::to_keep(writer.facts(access), &found, &dangers.doomed);
    if renames::is_refused(writer.request()) {
        return Err(renames::refusal(&found, &advice));
    }
    access.list(renames::title_of_blocks(&found), &advice.lines);
    access.warn(renames::warning(&found, &advice));
    Ok(true)
}

/// Compares what is still to be deleted with what the plan and the `unplanned` blocks create.
async fn find(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    plan: &Plan,
    unplanned: &Blocks,
    dangers: &mut Dangers,
) -> Result<Vec<Rename>> {
    let facts = writer.facts(access);
    let old = renames::doomed_objects(facts, &dangers.doomed, &plan.changes);
    let mut created = renames::suspect_creates(facts, &old, &plan.changes);
    created.retain(|change| !dangers.identified.contains(&change.address));
    let deferred = renames::suspect_blocks(facts, &old, unplanned);
    if created.is_empty() && deferred.is_empty() {
        return Ok(Vec::new());
    }

    let mut new = Vec::new();
    for (change, object) in new_objects::read(access, plan, &created, &deferred, &old).await? {
        if object.as_ref().is_none_or(Object::is_known) {
            dangers.identified.insert(change.address.clone());
        }
        if let Some(object) = object {
            new.extend(renames::new_object(facts, &change, object, &plan.changes));
        }
    }
    dangers.told_apart.extend(renames::told_apart(&old, &new));
    let mut alike = renames::alike(facts.project, &old, &new);
    alike.retain(|rename| !renames::is_ruled_out(rename, &dangers.told_apart));
    let mut in_doubt = Providers::new();
    for rename in &alike {
        if !renames::share_cluster_by_code(facts.project, rename) {
            in_doubt.extend([rename.old.provider.clone(), rename.new.provider.clone()]);
        }
    }
    let endpoints = endpoints(access, &in_doubt).await?;
    let endpoint = |candidate: &Candidate| endpoints.get(&candidate.provider);
    alike.retain(|rename| {
        renames::share_cluster_by_code(access.project(), rename)
            || endpoint(&rename.old).is_some_and(|old| Some(old) == endpoint(&rename.new))
    });
    Ok(renames::one_to_one(alike))
}

/// The addresses of these providers' servers, as far as they are known.
async fn endpoints(
    access: &mut Access<'_>,
    providers: &Providers,
) -> Result<BTreeMap<ProviderAddress, String>> {
    let read = async |access: &mut Access<'_>| {
        let mut found = BTreeMap::new();
        for provider in providers {
            if let Some(cluster) = access.connections().cluster(provider) {
                let endpoint = cluster.endpoint().trim_end_matches('/');
                let endpoint = endpoint.trim_end_matches(":443").to_lowercase();
                found.insert(provider.clone(), endpoint);
            }
        }
        Ok(found)
    };
    let is_connected = |provider| access.connections().is_connected(provider);
    if providers.iter().all(is_connected) {
        read(access).await
    } else {
        requests::with_own_connections(access, providers, read).await
    }
}

/// If a create has failed on an object that the same plan deletes, this says what to do in place of
/// an import.
pub async fn advice_against_import(
    access: &Access<'_>,
    plan: &Plan,
    address: &InstanceAddress,
) -> Option<String> {
    let may_be_it = |change: &Change| match change.action {
        Action::Delete => true,
        Action::Replace => renames::may_collide(&change.address, address),
        _ => false,
    };
    if !plan.changes.iter().any(may_be_it) {
        return None;
    }
    let planned = access.terraform().planned(plan).await.ok()?;
    renames::advice_against_import(access.state(), &planned, address)
}
