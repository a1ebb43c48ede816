//! Keeps `up` from destroying a cluster unasked.

use crate::engine::facts::Facts;
use crate::model::address::{Blocks, InstanceAddress, Target};
use crate::model::change::{Action, Change};
use crate::model::problem::{Problem, Result};
use crate::model::quoted;
use crate::model::state::{Instance, State};
use crate::project::Project;
use crate::project::catalog::Basis;

/// The state's clusters, without the old objects of an unfinished `create_before_destroy`.
pub fn clusters<'s>(project: &Project, state: &'s State) -> Vec<&'s Instance> {
    let is_cluster = |it: &&Instance| !it.deposed && project.catalog.is_cluster_instance(it);
    state.managed().filter(is_cluster).collect()
}

/// A cluster that only its address marks as one loses that mark when it is renamed without `moved`.
/// Then a cluster of the code is missing from the state, and the old one has left the code: it has
/// the same type, or the objects that the new one is to hold depend on it.
fn renamed_clusters(project: &Project, state: &State, changes: &[&Change]) -> Blocks {
    let mut stored = state.blocks();
    let configured = project.workspace.resources.keys();
    let missing = configured.filter(|it| project.catalog.is_cluster(it) && !stored.contains(it));
    let mut missing: Blocks = missing.cloned().collect();
    // A variable can switch a cloud's cluster off for good, in favour of one that is brought along.
    missing.retain(|new| {
        project.catalog.basis(new) != Some(Basis::Catalogued)
            || changes.iter().any(|it| it.address.block() == *new)
    });
    let providers = project.providers_of(state.managed());
    let stranded = providers
        .iter()
        .filter(|it| !project.owners(it).is_disjoint(&missing));
    let stranded = Vec::from_iter(stranded);
    let objects = state
        .managed()
        .filter(|it| stranded.contains(&project.provider_of(it)));
    let needed = Blocks::from_iter(
        objects
            .flat_map(|it| &it.dependencies)
            .map(|it| (**it).clone()),
    );
    stored.retain(|old| {
        let is_alike = missing
            .iter()
            .any(|new| new.resource.r#type == old.resource.r#type);
        let is_inside = || {
            state
                .in_blocks(&[old.clone()].into())
                .any(|it| project.is_in_cluster(it))
        };
        !project.is_configured(old) && (is_alike || needed.contains(old)) && !is_inside()
    });
    stored
}

pub fn check<'c>(facts: Facts<'_>, changes: impl Iterator<Item = &'c Change>) -> Result<()> {
    let Facts { project, state, .. } = facts;
    let permission = &facts.request.allow_cluster_destroy;
    let targets: Vec<Target> = permission.names.iter().flat_map(|it| it.parse()).collect();
    let is_allowed = |address| permission.unnamed || targets.iter().any(|it| it.covers(address));
    let changes = Vec::from_iter(changes);
    let mut deletes = changes
        .iter()
        .filter(|it| it.action.deletes() && !is_allowed(&it.address))
        .peekable();
    if deletes.peek().is_none() {
        return Ok(());
    }
    let renamed = renamed_clusters(project, state, &changes);
    let Some(change) = deletes.find(|change| {
        let block = change.address.block();
        let stored = state.find(&change.address);
        (project.catalog.is_cluster(&block)
            || renamed.contains(&block)
            || stored.is_some_and(|it| project.catalog.is_cluster_instance(it)))
            && !is_remains(project, state, &change.address)
    }) else {
        return Ok(());
    };
    let address = &change.address;
    let is_replaced = change.action == Action::Replace;
    let verb = if is_replaced { "replace" } else { "destroy" };
    let problem = Problem::refused(format!("the plan would {verb} the cluster {address}"))
        .note("everything that runs in it would be lost");
    let problem = problem.hint(match renamed.contains(&address.block()) {
        true => "if it has only been renamed, say so in a `moved` block",
        false => "see what forces this: stagectl plan",
    });
    Err(problem.hint(format!(
        "if it is meant: --allow-cluster-destroy={}",
        quoted(address)
    )))
}

/// A tainted cluster that holds nothing of ours is what a failed run has left.
pub fn is_remains(project: &Project, state: &State, address: &InstanceAddress) -> bool {
    let live = project.providers_of(state.managed());
    let is_elsewhere = |provider| {
        let owners = project.owners(provider);
        let is_built = !owners.is_disjoint(&state.blocks());
        is_built && !owners.contains(&address.block())
    };
    let own = Vec::from_iter(state.managed().filter(|it| it.address == *address));
    // Beside a tainted new cluster, the working one can be waiting as a deposed object.
    matches!(own[..], [cluster] if cluster.tainted && !cluster.deposed)
        && live.iter().all(is_elsewhere)
}

/// Whether the cluster may go on running when Terraform has deleted it.
pub fn survives(project: &Project, cluster: &Instance) -> bool {
    let resource = project.workspace.resources.get(&cluster.address.block());
    project.catalog.is_abandoned(cluster) || resource.is_some_and(|it| it.may_survive)
}
