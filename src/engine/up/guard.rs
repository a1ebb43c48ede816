//! Keeps `up` from destroying a cluster unasked.

use crate::engine::{Run, some_of};
use crate::model::address::{InstanceAddress, Target};
use crate::model::change::{Action, Change};
use crate::model::problem::Problem;
use crate::model::quoted;
use crate::model::state::{Instance, State};

impl Run<'_> {
    pub(in crate::engine) fn clusters_in<'s>(&self, state: &'s State) -> Vec<&'s Instance> {
        let is_cluster = |instance: &&Instance| {
            !instance.deposed && self.project.catalog.is_cluster(&instance.address.block())
        };
        state.managed().filter(is_cluster).collect()
    }

    pub(super) fn check_cluster_permission(&self) -> Result<(), Problem> {
        let permission = &self.options.allow_cluster_destroy;
        let state = self.state();
        let clusters: Vec<_> = self
            .clusters_in(&state)
            .into_iter()
            .map(|cluster| &cluster.address)
            .collect();
        if permission.unnamed && clusters.len() > 1 {
            return Err(Problem::usage(
                "with several clusters, --allow-cluster-destroy needs an address",
            )
            .hint(format!(
                "write --allow-cluster-destroy=ADDRESS with one of: {}",
                some_of(clusters)
            )));
        }
        for name in &permission.names {
            name.parse::<Target>()
                .map_err(|error| Problem::usage(format!("--allow-cluster-destroy: {error}")))?;
        }
        Ok(())
    }

    pub(in crate::engine) fn guard_clusters(&self, changes: &[Change]) -> Result<(), Problem> {
        let permission = &self.options.allow_cluster_destroy;
        let is_allowed = |address: &InstanceAddress| {
            permission.unnamed
                || permission.names.iter().any(|name| {
                    name.parse()
                        .is_ok_and(|target: Target| target.covers(address))
                })
        };
        let endangered = changes.iter().find(|change| {
            change.action.deletes()
                && self.is_cluster_change(change)
                && !is_allowed(&change.address)
                && !self.is_remains(change.moved_from.as_ref().unwrap_or(&change.address))
        });
        let Some(change) = endangered else {
            return Ok(());
        };
        let verb = if change.action == Action::Replace {
            "replace"
        } else {
            "destroy"
        };
        Err(Problem::refused(format!(
            "the plan would {verb} the cluster {}",
            change.address
        ))
        .note("everything that runs in it would be lost")
        .hint("see what forces this: stagectl plan")
        .hint(format!(
            "if it is meant: --allow-cluster-destroy={}",
            quoted(&change.address)
        )))
    }

    fn is_cluster_change(&self, change: &Change) -> bool {
        change.address.is_managed() && self.project.catalog.is_cluster(&change.address.block())
    }

    /// A tainted cluster that holds nothing of ours is what a failed run has left.
    fn is_remains(&self, address: &InstanceAddress) -> bool {
        let may_be_in_it = |provider| {
            let owners = self.project.owners(provider);
            owners.is_empty() || owners.contains(&address.block())
        };
        let state = self.state();
        let mut objects = state
            .managed()
            .filter(|instance| instance.address == *address)
            .peekable();
        // Beside a tainted new cluster, the working one can be waiting as a deposed object.
        objects.peek().is_some()
            && objects.all(|cluster| cluster.tainted && !cluster.deposed)
            && !self.live_providers().iter().any(may_be_in_it)
    }
}
