//! Decides which changes of a cluster or a node pool deserve a warning, and which may drain nodes.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::engine::facts::Facts;
use crate::engine::facts::step::Step;
use crate::engine::safety::{guard, ownership};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::{Action, Change};
use crate::model::edits::{Edit, Edited, Edits};
use crate::model::planned::{Planned, has_gap};
use crate::model::some_of;
use crate::model::state::Instance;
use crate::project::catalog::upgrades::{UPGRADES, VersionRules};

#[derive(Default)]
pub struct Review {
    pub warnings: Vec<String>,
    /// The resources whose change may drain nodes, by a provider of their cluster.
    pub evicting: BTreeMap<ProviderAddress, Vec<InstanceAddress>>,
}

/// Whether the steps update a cluster, or change a node pool that exists.
pub fn is_any_in(facts: Facts<'_>, steps: &[&Step]) -> bool {
    let mut changes = steps.iter().flat_map(|step| &step.changes);
    changes.any(|change| is_of_cluster(change) || is_of_working_pool(facts, change))
}

fn is_of_cluster(change: &Change) -> bool {
    let r#type = &change.address.resource.r#type;
    change.action == Action::Update && UPGRADES.clusters.contains_key(r#type)
}

/// A tainted pool's creation has failed, so no pod counts on it.
fn is_of_working_pool(facts: Facts<'_>, change: &Change) -> bool {
    let stored = facts.state.stored_for(change);
    UPGRADES.pools.contains_key(&change.address.resource.r#type)
        && (change.action == Action::Update || change.action.deletes())
        && stored.is_some_and(|pool| !pool.tainted)
}

pub fn review(facts: Facts<'_>, steps: &[&Step], edits: &Edits, planned: &Planned) -> Review {
    let mut review = Review::default();
    let is_deleted = |cluster: &Instance| {
        let mut changes = steps.iter().flat_map(|step| &step.changes);
        changes.any(|change| change.action.deletes() && change.address == cluster.address)
    };
    for (position, step) in steps.iter().enumerate() {
        for change in &step.changes {
            let address = &change.address;
            let edit = edits.get(&Edited::Resource(address.clone()));
            let cluster;
            let evicts;
            if is_of_cluster(change)
                && let Some(edit) = edit
            {
                let rules = &UPGRADES.clusters[&address.resource.r#type];
                if let Some(step) = forbidden_step(rules, edit) {
                    review.warnings.push(format!("{address} {step}"));
                }
                let mut places = rules.nodes.iter().chain([&rules.version]);
                evicts = places.any(|place| is_set_anew(edit, place));
                cluster = facts.state.stored_for(change);
            } else if is_of_working_pool(facts, change) {
                let mut deleted = planned.deleted.iter();
                let values = match (deleted.find(|pool| pool.address == *address), edit) {
                    (Some(pool), _) => &pool.attributes,
                    (None, Some(edit)) => &edit.before,
                    (None, None) => continue,
                };
                let cluster_name = cluster_name(address, values);
                cluster = cluster_of(facts, change, cluster_name);
                // The guard and the drain speak for a cluster that goes with all its pools.
                if cluster.is_some_and(is_deleted) {
                    continue;
                }
                let successors = new_pools(&steps[position..], planned, cluster_name);
                review.warnings.extend(gap(facts, change, &successors));
                evicts = change.action.deletes() || edit.is_some_and(evicts_pods);
            } else {
                continue;
            }
            if evicts && let Some(provider) = provider_for(facts, cluster) {
                let changed = review.evicting.entry(provider).or_default();
                changed.push(address.clone());
            }
        }
    }
    review
}

/// Describes a change of the minor version that is against the cloud's rules.
pub fn forbidden_step(rules: &VersionRules, edit: &Edit) -> Option<String> {
    let minor = |values: &Value, place: &str| {
        let version = values.pointer(place)?.as_str()?;
        let rest = version.trim_start_matches('v').strip_prefix("1.")?;
        rest.split(['.', '-']).next()?.parse::<u32>().ok()
    };
    if !is_set_anew(edit, &rules.version) {
        return None;
    }
    let mut places = rules.running.iter().chain([&rules.version]);
    let from = places.find_map(|place| minor(&edit.before, place))?;
    let to = minor(&edit.after, &rules.version)?;
    let longest_step = if from < rules.even_until { 2 } else { 1 };
    let rule = if to < from {
        rules.downgrade.as_ref()?
    } else if to - from > longest_step {
        rules.skip.as_ref()?
    } else {
        return None;
    };
    Some(format!("goes from version 1.{from} to 1.{to}, but {rule}"))
}

fn is_set_anew(edit: &Edit, place: &str) -> bool {
    let after = edit.after.pointer(place).filter(|value| !value.is_null());
    after.is_some() && after != edit.before.pointer(place)
}

/// Whether this update of a pool may remove or replace nodes.
pub fn evicts_pods(edit: &Edit) -> bool {
    let mut attributes = edit.before.as_object().into_iter().flatten();
    attributes.any(|(name, before)| {
        let after = &edit.after[name];
        if UPGRADES.leave_nodes.contains(name) || edit.after_unknown[name] == true {
            false
        } else if UPGRADES.sizes.contains(name) {
            falls(before, after)
        } else {
            before != after
        }
    })
}

fn falls(before: &Value, after: &Value) -> bool {
    match before {
        Value::Array(items) => items
            .iter()
            .enumerate()
            .any(|(index, item)| falls(item, &after[index])),
        Value::Object(members) => members
            .iter()
            .any(|(name, member)| falls(member, &after[name])),
        _ => matches!((before.as_f64(), after.as_f64()), (Some(old), Some(new)) if new < old),
    }
}

/// The name or ID of the cluster, in a pool's values.
fn cluster_name<'v>(pool: &InstanceAddress, values: &'v Value) -> Option<&'v str> {
    let value = &values[UPGRADES.pools.get(&pool.resource.r#type)?];
    value.as_str().filter(|_| !has_gap(value))
}

fn cluster_of<'f>(facts: Facts<'f>, pool: &Change, name: Option<&str>) -> Option<&'f Instance> {
    let name = Some(name?);
    let mut clusters = guard::clusters(facts.project, facts.state);
    clusters.retain(|cluster| cluster.text("id") == name || cluster.text("name") == name);
    // Clusters in two regions may share a name.
    if clusters.len() > 1 {
        let dependencies = &facts.state.stored_for(pool)?.dependencies;
        clusters.retain(|cluster| {
            let block = cluster.address.block();
            dependencies.iter().any(|other| **other == block)
        });
    }
    match clusters[..] {
        [cluster] => Some(cluster),
        _ => None,
    }
}

/// The pools that these steps add to a cluster.
fn new_pools<'s>(
    steps: &[&'s Step],
    planned: &Planned,
    cluster: Option<&str>,
) -> Vec<&'s InstanceAddress> {
    let mut found = Vec::new();
    for change in steps.iter().flat_map(|step| &step.changes) {
        if change.action == Action::Create
            && cluster.is_some()
            && let Some(pool) = planned.after.find(&change.address)
            && cluster_name(&pool.address, &pool.attributes) == cluster
        {
            found.push(&change.address);
        }
    }
    found
}

/// Warns of a pool that may be gone before its successor exists. `successors` are the pools that its
/// own step or a later one creates.
fn gap(facts: Facts<'_>, change: &Change, successors: &[&InstanceAddress]) -> Option<String> {
    let pool = &change.address;
    let creates_first = || {
        let blocks = facts.project.create_before_destroy_blocks();
        blocks.contains(&pool.block())
    };
    match change.action {
        Action::Replace if !creates_first() => Some(format!(
            "the node pool {pool} is deleted before its successor exists, so its pods may have \
             nowhere to run. To create the successor first, give it a new name and \
             `create_before_destroy`"
        )),
        Action::Delete if !successors.is_empty() => Some(format!(
            "the node pool {pool} may be deleted before its successor exists, since Terraform does \
             not wait for {}. If it has only been renamed, add a `moved` block; otherwise add the \
             new pool in a run of its own",
            some_of(successors)
        )),
        _ => None,
    }
}

/// A provider that leads to the cluster. If the workspace builds no cluster, its providers' only
/// one is meant.
fn provider_for(facts: Facts<'_>, cluster: Option<&Instance>) -> Option<ProviderAddress> {
    let Facts { project, state, .. } = facts;
    let Some(cluster) = cluster else {
        let builds_none = guard::clusters(project, state).is_empty();
        return project
            .choose_provider(None, "")
            .ok()
            .filter(|_| builds_none);
    };
    let providers = project.cluster_providers().filter(|provider| {
        let own = ownership::own_clusters(project, state, provider);
        own.instances.len() == 1 && own.has(cluster)
    });
    providers
        .min_by_key(|provider| provider.r#type() != "kubernetes")
        .cloned()
}
