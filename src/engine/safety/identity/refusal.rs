//! Stops a run whose provider may lead to the wrong cluster, and explains why.

use serde_json::Value;

use super::{ClusterEvidence, ExpectedCluster, Identity};
use crate::model::address::Blocks;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::Instance;

/// The arguments that say where a cluster provider connects.
const ADDRESS_ARGUMENTS: [&str; 5] = [
    "host",
    "config_path",
    "config_paths",
    "kubeconfig_path",
    "kubeconfig_raw",
];

const POINT_IT_BACK: &str =
    "point its kubeconfig, context or KUBE_* variables at the state's cluster";

impl ExpectedCluster<'_> {
    /// Stops a run that could change or drop the provider's objects in the wrong place.
    pub fn check(self, seen: &ClusterEvidence) -> Result<()> {
        let provider = self.provider;
        let mut problem = match self.identity(seen) {
            Identity::Same => return Ok(()),
            _ if self.has_lost_block() => Problem::failed(format!(
                "provider {provider} has lost its block, but still has objects"
            ))
            .hint("put the block back until they are gone; an empty one stands for the environment's"),
            _ if self.has_lost_address(seen) => Problem::failed(format!(
                "provider {provider} still has objects, but its address has become empty"
            ))
            .hint("keep the cluster and its address until they are gone, and remove it in a later run"),
            Identity::Other => self.leads_elsewhere(seen),
            Identity::Unknown if !seen.namesakes.is_empty() => self.finds_namesakes(seen),
            Identity::Unknown => return Ok(()),
        };
        let place = match &seen.endpoint {
            Some(endpoint) => format!("nothing was changed at {endpoint}, where it now leads"),
            None => "it leads nowhere now, or to whichever cluster is at hand".to_owned(),
        };
        problem.notes.insert(0, place);
        let objects = Vec::from_iter(self.objects().map(|object| &object.address));
        if !objects.is_empty() {
            problem = problem
                .note(format!("the state holds {}", some_of(objects)))
                .hint("objects that are gone for good leave the state by `state rm`");
        }
        Err(problem)
    }

    fn leads_elsewhere(self, seen: &ClusterEvidence) -> Problem {
        let own = self.own_clusters();
        let expected = if own.instances.is_empty() || self.are_several(&own.instances) {
            "the one that has its objects".to_owned()
        } else {
            some_of(own.instances.iter().map(|cluster| &cluster.address))
        };
        let title = format!(
            "provider {} leads to another cluster than {expected}",
            self.provider
        );
        let mut problem = Problem::failed(title).hint(POINT_IT_BACK);
        let recognised = self.recognise(seen);
        if !recognised.is_empty() {
            let names = some_of(recognised.iter().map(|cluster| &cluster.address));
            problem = problem.note(format!("that server is {names}"));
            if !own.is_from_address && seen.foreign_object.is_none() {
                problem = problem.hint(format!(
                    "if its objects do belong there, give one of them a `depends_on` on {names}"
                ));
            }
        }
        if let Some(object) = &seen.foreign_object {
            problem = problem.note(format!("that server holds {object}, of another provider"));
        }
        problem
    }

    /// Terraform finds an object by its name, so it would change or delete the other object.
    fn finds_namesakes(self, seen: &ClusterEvidence) -> Problem {
        let title = format!(
            "provider {} may lead to another cluster than the one that has its objects",
            self.provider
        );
        Problem::failed(title)
            .note(format!(
                "that server has none of them, and has other objects under the names of {}",
                some_of(&seen.namesakes)
            ))
            .hint(POINT_IT_BACK)
            .hint(
                "if it is the right cluster and they were made again by hand, record that with \
                 Terraform's `apply -refresh-only`",
            )
    }

    /// Whether the provider's block was removed while the provider still has objects. A provider
    /// that never had a block is told apart by its objects: their stored dependencies all still
    /// appear in the code.
    fn has_lost_block(self) -> bool {
        let workspace = &self.project.workspace;
        // A provider's block cannot have read the provider's own objects, so those prove nothing.
        let own = Blocks::from_iter(self.objects().map(|object| object.address.block()));
        let has_changed = |object: &Instance| {
            let block = object.address.block();
            let lineage = workspace.with_ancestors([&block]);
            let has_moved = |old| {
                let mut moves = workspace
                    .moved
                    .iter()
                    .filter(|moved| moved.from.touches(old));
                moves.any(|moved| lineage.iter().any(|new| moved.to.touches(new)))
            };
            let is_lost = |dependency| {
                !lineage.contains(dependency) && !own.contains(dependency) && !has_moved(dependency)
            };
            let mut stored = object.dependencies.iter();
            self.project.is_configured(&block) && stored.any(|dependency| is_lost(&**dependency))
        };
        match workspace.providers.get(self.provider) {
            Some(block) => block.location.is_none() && self.objects().any(has_changed),
            None => self.objects().next().is_some(),
        }
    }

    /// Whether the provider has objects, and all of its address arguments have become empty. An
    /// address from a variable may always have been empty, so it counts only if the server lacks
    /// the objects.
    fn has_lost_address(self, seen: &ClusterEvidence) -> bool {
        let Some(block) = self.project.workspace.providers.get(self.provider) else {
            return false;
        };
        let is_address =
            |name: &&String| ADDRESS_ARGUMENTS.contains(&name.trim_start_matches("kubernetes."));
        let values = Value::Object(seen.arguments.values.clone());
        let is_empty = |name: &String| {
            let value = name
                .split('.')
                .fold(&values, |outer, step| &outer.get(0).unwrap_or(outer)[step]);
            let is_unknown = seen
                .arguments
                .unknown
                .iter()
                .any(|unknown| name.starts_with(unknown));
            let has_no_value =
                value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty);
            has_no_value && !is_unknown
        };
        let written = Vec::from_iter(block.arguments.iter().filter(is_address));
        let is_address_empty = !written.is_empty() && written.into_iter().all(is_empty);
        let was_set_before = !block.address_sources.is_empty() || seen.holds == Some(false);
        let has_objects = self.objects().next().is_some();
        is_address_empty && was_set_before && has_objects
    }
}
