//! Decides whether `up` drains a cluster that it is about to delete.

use std::collections::BTreeSet;

use super::routes::{self, Verdict, cannot_drain, offer_no_drain};
use super::{Drain, Undrained};
use crate::engine::facts::Facts;
use crate::engine::facts::step::Step;
use crate::engine::safety::guard;
use crate::model::address::{InstanceAddress, ProviderAddress, Providers};
use crate::model::change::{Action, Change};
use crate::model::problem::Result;
use crate::model::some_of;
use crate::model::state::{Instance, State};
use crate::project::Project;
use crate::project::catalog::Basis;

pub fn is_deleted(cluster: &InstanceAddress, changes: &[Change]) -> bool {
    changes
        .iter()
        .any(|change| change.address == *cluster && change.action.deletes())
}

/// Returns the clusters that these changes delete. A tainted one counts too, since it may be in use.
pub fn clusters<'c>(facts: Facts<'_>, changes: &'c [Change]) -> BTreeSet<&'c InstanceAddress> {
    let Facts { project, state, .. } = facts;
    let deletes = guard::cluster_deletes(facts, &Vec::from_iter(changes));
    let mut clusters = BTreeSet::from_iter(deletes.iter().map(|change| &change.address));
    // The guard's guess at a renamed cluster takes in what that cluster depends on. So the guess is
    // dropped if a known cluster has left the code, or if the code's clusters are only presumed.
    let is_known = |cluster: &&InstanceAddress| guard::is_known_cluster(project, state, cluster);
    let is_retired =
        |cluster: &&InstanceAddress| is_known(cluster) && !project.is_configured(&cluster.block());
    let mut bases = project
        .workspace
        .resources
        .keys()
        .filter_map(|block| project.catalog.basis(block));
    if clusters.iter().any(is_retired) || bases.all(|basis| basis == Basis::Presumed) {
        clusters.retain(is_known);
    }
    clusters
}

/// Returns the clusters to drain before a step's plan with these changes is applied.
pub fn due<'c>(
    facts: Facts<'_>,
    changes: &'c [Change],
    drained: &BTreeSet<InstanceAddress>,
) -> BTreeSet<&'c InstanceAddress> {
    // The program of `down` has drains of its own.
    if facts.request.destroys {
        return BTreeSet::new();
    }
    let mut due = clusters(facts, changes);
    // No provider can be proved to lead to a mere guess, so the survey has said all there is to say.
    due.retain(|cluster| guard::is_known_cluster(facts.project, facts.state, cluster));
    // On a later attempt, the address may already belong to the new cluster.
    due.retain(|cluster| !drained.contains(*cluster) && !facts.done.created.contains(*cluster));
    due
}

/// The providers that may lead to this cluster.
pub fn providers(facts: Facts<'_>, cluster: &InstanceAddress) -> Providers {
    let Facts { project, state, .. } = facts;
    let block = cluster.block();
    let may_lead_there = |provider: &&ProviderAddress| {
        let owners = project.owners(provider);
        owners.is_empty()
            || owners.contains(&block)
            || routes::is_stranded(project, state, provider, &block)
    };
    project
        .cluster_providers()
        .filter(may_lead_there)
        .cloned()
        .collect()
}

/// What the code and the state say of a cluster, before any request to it.
pub enum Approach<'s> {
    LookInto(&'s Instance),
    Decided(Box<Verdict<Drain>>),
}

/// Returns an approach for each cluster that these changes delete at this address. The deposed
/// ones of an unfinished `create_before_destroy` come first.
pub fn approaches<'s>(
    facts: Facts<'s>,
    cluster: &InstanceAddress,
    changes: &[Change],
) -> Vec<Approach<'s>> {
    let Facts {
        project,
        request,
        state,
        ..
    } = facts;
    let mut approaches = Vec::new();
    for old in state.managed() {
        if old.deposed && old.address == *cluster {
            let verdict = routes::deposed(project, request, state, old);
            approaches.push(Approach::Decided(Box::new(verdict)));
        }
    }
    if let Some(stored) = stored_cluster(state, cluster, changes) {
        approaches.push(match routes::exemption(project, request, stored) {
            Some(reason) => Approach::Decided(Box::new(Verdict::Skip(reason))),
            None => Approach::LookInto(stored),
        });
    }
    approaches
}

/// The resources that Terraform deletes for good. One that it replaces along with its cluster is
/// only created anew.
pub fn deleted_for_good(changes: &[Change]) -> BTreeSet<InstanceAddress> {
    let deletes = changes
        .iter()
        .filter(|change| change.action == Action::Delete);
    deletes.map(|change| change.address.clone()).collect()
}

/// Gives the last word on a cluster. `found` is the result of the look into it.
pub fn decide(
    facts: Facts<'_>,
    cluster: &Instance,
    changes: &[Change],
    undrained: &Undrained,
    found: Verdict<Drain>,
) -> Verdict<Drain> {
    let Facts { project, state, .. } = facts;
    let address = &cluster.address;
    match found {
        Verdict::Drain(drain) => match objection(project, state, cluster, changes) {
            Some(objection) => without_drain(&drain, objection),
            None => Verdict::Drain(drain),
        },
        Verdict::Skip(_) if undrained.in_use.contains(address) => {
            let problem = cannot_drain(address)
                .note("earlier in this run it held load balancers or nodes, and now no provider reaches it")
                .hint("make it reachable again before you run this command again");
            Verdict::Stop(offer_no_drain(problem))
        }
        Verdict::Stop(problem) if !project.is_configured(&address.block()) => {
            let mut problem =
                problem.hint("if it has only been renamed, say so in a `moved` block");
            if !guard::is_known_cluster(project, state, address) {
                problem = problem.hint(format!(
                    "otherwise keep `{}` under [catalog] clusters in stages.toml until it is gone",
                    address.block()
                ));
            }
            Verdict::Stop(problem)
        }
        other => other,
    }
}

/// The cluster guard lets a tainted cluster pass as the remains of a failed build. If the drain
/// finds load balancers or nodes in it, it is in use, and needs `--allow-cluster-destroy` after all.
pub fn check_guard(facts: Facts<'_>, drain: &Drain, changes: &[Change]) -> Result<()> {
    let holders = drain.holders();
    let is_tainted = facts
        .state
        .find(&drain.cluster)
        .is_some_and(|cluster| cluster.tainted);
    if !is_tainted || holders.is_empty() {
        return Ok(());
    }
    for change in changes {
        if change.address == drain.cluster && change.action.deletes() {
            guard::check_permission(facts, change).map_err(|refusal| {
                refusal.note(format!("it is tainted, but holds {}", some_of(&holders)))
            })?;
        }
    }
    Ok(())
}

/// Returns the cluster that these changes delete at this address. It is None if they delete only
/// the deposed object of an unfinished `create_before_destroy`.
fn stored_cluster<'s>(
    state: &'s State,
    cluster: &InstanceAddress,
    changes: &[Change],
) -> Option<&'s Instance> {
    let mut own = Vec::from_iter(changes.iter().filter(|change| change.address == *cluster));
    own.retain(|change| change.action.deletes());
    let deposed = state
        .managed()
        .filter(|old| old.deposed && old.address == *cluster);
    let is_replaced = own.iter().any(|change| change.action == Action::Replace);
    if !is_replaced && own.len() <= deposed.count() {
        return None;
    }
    // Adding `count` moves a resource without a `moved` block, so only the plan shows that move.
    let old_address = own.iter().find_map(|change| change.moved_from.as_ref());
    state.find(cluster).or_else(|| state.find(old_address?))
}

/// Why a drain before the apply would harm a cluster that goes on running.
#[derive(Clone, Copy)]
struct Objection {
    reason: &'static str,
    way_out: &'static str,
}

fn objection(
    project: &Project,
    state: &State,
    cluster: &Instance,
    changes: &[Change],
) -> Option<Objection> {
    if cluster.create_before_destroy
        || project
            .create_before_destroy_blocks()
            .contains(&cluster.address.block())
    {
        return Some(Objection {
            reason: "under create_before_destroy, it must keep serving until the new cluster \
             exists",
            way_out: "delete those objects yourself first",
        });
    }
    let is_protected = |instance: &Instance| {
        project.catalog.deletion_protection(instance).is_some()
            && is_deleted(&instance.address, changes)
    };
    state.managed().any(is_protected).then_some(Objection {
        reason: "deletion protection may stop the apply and leave it running",
        way_out: "switch the protection off in a run of its own first",
    })
}

/// Decides what follows an objection. The run goes on without a drain if the cluster has no objects
/// that hold cloud resources, and otherwise stops.
fn without_drain(drain: &Drain, objection: Objection) -> Verdict<Drain> {
    let holders = drain.holders();
    if holders.is_empty() {
        return Verdict::Skip(objection.reason.to_owned());
    }
    let problem = cannot_drain(&drain.cluster)
        .note(objection.reason)
        .note(format!("it holds {}", some_of(holders)))
        .hint(objection.way_out);
    Verdict::Stop(offer_no_drain(problem))
}

/// Returns the drains that run between this step's plan and its apply, and have objects to remove.
pub fn within<'d>(step: &Step, drains: &'d [Drain]) -> Vec<&'d Drain> {
    let is_due =
        |drain: &&Drain| !drain.objects.is_empty() && is_deleted(&drain.cluster, &step.changes);
    drains.iter().filter(is_due).collect()
}

#[cfg(test)]
mod tests;
