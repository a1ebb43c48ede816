//! Stops a run whose provider may lead to the wrong cluster, and explains why.

use std::collections::BTreeSet;

use serde_json::Value;

use super::evidence::has_certificates;
use super::{
    ClusterEvidence, EvidenceByProvider, ExpectedCluster, Identity, is_known_by_name_alone,
};
use crate::engine::facts::Facts;
use crate::engine::safety::guard;
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::change::{Action, Change};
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

/// Stops a run that would update or delete an object by its name alone, in a server that may be
/// another cluster.
pub fn check_changes<'c>(
    facts: Facts<'_>,
    all: &EvidenceByProvider,
    changes: impl IntoIterator<Item = &'c Change>,
) -> Result<()> {
    let mut overwritten = BTreeSet::new();
    for change in changes {
        let overwrites = change.action.deletes() || change.action == Action::Update;
        if overwrites && !facts.done.created.contains(&change.address) {
            overwritten.insert(&change.address);
        }
    }
    for (provider, seen) in all {
        ExpectedCluster::of(facts.project, facts.state, provider)
            .check_unidentified(seen, &overwritten)?;
    }
    Ok(())
}

impl ExpectedCluster<'_> {
    /// Stops a run that could change or drop the provider's objects in the wrong place.
    pub fn check(self, seen: &ClusterEvidence) -> Result<()> {
        let provider = self.provider;
        let mut problem = match self.identity(seen) {
            Identity::Same => return Ok(()),
            _ if self.has_lost_block() => Problem::failed(format!(
                "provider {provider} has lost its block, but still has objects"
            ))
            .hint("put the `provider` block back until those objects are gone")
            .hint("if KUBE_CONFIG_PATH or other environment variables are meant to configure it, add a block with no arguments"),
            _ if self.has_lost_address(seen) => Problem::failed(format!(
                "provider {provider} still has objects, but its address has become empty"
            ))
            .hint("keep the cluster and its address until those objects are gone, and remove the \
             cluster in a later run"),
            Identity::Other => self.leads_elsewhere(seen),
            Identity::Unknown if !seen.namesakes.is_empty() => self.finds_namesakes(seen),
            Identity::Unknown if seen.holds == Some(false) && !self.may_be_emptied(seen) => {
                self.finds_nothing(seen)
            }
            Identity::Unknown => return Ok(()),
        };
        let place = match &seen.endpoint {
            Some(endpoint) => format!(
                "nothing was changed at {endpoint}, which is where the \
             provider now connects"
            ),
            None => "the provider now reaches no cluster, or whichever one this machine's \
             environment names"
                .to_owned(),
        };
        problem.notes.insert(0, place);
        let objects = Vec::from_iter(self.objects().map(|object| &object.address));
        if !objects.is_empty() {
            problem = problem
                .note(format!("the state holds {}", some_of(objects)))
                .hint(
                    "if those objects are gone for good, take them out of the state with \
                 Terraform's `state rm`",
                );
        }
        Err(problem)
    }

    /// Whether a server that has none of the provider's objects can be taken for its own cluster,
    /// which is new or was emptied.
    fn may_be_emptied(self, seen: &ClusterEvidence) -> bool {
        if seen.held_earlier || seen.may_be_new || self.objects().next().is_none() {
            return true;
        }
        let mut candidates = self.own_clusters().instances;
        if candidates.is_empty() {
            // Nothing ties the provider to a cluster, so the state must leave no choice.
            candidates = guard::clusters(self.project, self.state);
            if candidates.is_empty() || self.are_several(&candidates) {
                return false;
            }
        }
        !self.speaks_against(&candidates, seen)
    }

    /// Whether the state has another CA or another address for these clusters than the server's.
    fn speaks_against(self, clusters: &[&Instance], seen: &ClusterEvidence) -> bool {
        let records = self.with_kubeconfigs(clusters);
        let has_other_ca = !seen.has_proxy
            && !seen.authorities.is_empty()
            && records.iter().any(|record| has_certificates(record))
            && self.recognise(seen).is_empty();
        has_other_ca || self.is_any_at_another_address(clusters, seen)
    }

    /// `up` would create the objects in that server, and `down` would drop them from the state
    /// while they go on running elsewhere.
    fn finds_nothing(self, seen: &ClusterEvidence) -> Problem {
        let problem = self
            .may_lead_elsewhere()
            .note("that server has none of them, and nothing else shows that it is their cluster")
            .hint(POINT_IT_BACK)
            .hint(
                "if it is the right cluster and they were deleted, record that with Terraform's \
                 `apply -refresh-only`",
            );
        self.suggest_dependency(problem, seen)
    }

    fn check_unidentified(
        self,
        seen: &ClusterEvidence,
        overwritten: &BTreeSet<&InstanceAddress>,
    ) -> Result<()> {
        let mut at_stake = Vec::from_iter(&seen.unidentified);
        at_stake.retain(|address| overwritten.contains(address));
        let is_settled = seen.held_earlier || self.has_computed_host();
        if at_stake.is_empty() || is_settled || self.identity(seen) == Identity::Same {
            return Ok(());
        }
        let lacks_other_objects = seen.holds == Some(false);
        let is_one_of_several = self.are_several(&guard::clusters(self.project, self.state));
        let is_recognised = !self.recognise(seen).is_empty();
        let mut objects = at_stake
            .iter()
            .filter_map(|address| self.state.find(address));
        let may_be_sibling =
            is_one_of_several && (is_recognised || objects.any(|object| self.has_twin(object)));
        let is_elsewhere = self.speaks_against(&self.own_clusters().instances, seen);
        if !lacks_other_objects && !may_be_sibling && !is_elsewhere {
            return Ok(());
        }
        let problem = self
            .may_lead_elsewhere()
            .note(format!(
                "Terraform would find {} there by name alone, so the plan was not applied",
                some_of(at_stake)
            ))
            .hint(POINT_IT_BACK);
        Err(self.suggest_dependency(problem, seen).hint(
            "if it is the right cluster, first give the provider an object with a UID, such as a \
             `kubernetes_config_map_v1`, with `up --target`",
        ))
    }

    fn may_lead_elsewhere(self) -> Problem {
        Problem::failed(format!(
            "provider {} may lead to another cluster than the one that has its objects",
            self.provider
        ))
    }

    /// If the server is one of the state's clusters, a dependency makes that the provider's own.
    fn suggest_dependency(self, problem: Problem, seen: &ClusterEvidence) -> Problem {
        let recognised = self.recognise(seen);
        if recognised.is_empty() {
            return problem;
        }
        let names = some_of(recognised.iter().map(|cluster| &cluster.address));
        let problem = problem.note(format!("that server is {names}"));
        if self.own_clusters().is_from_address || seen.foreign_object.is_some() {
            return problem;
        }
        problem.hint(format!(
            "if its objects do belong there, give one of them a `depends_on` on {names}"
        ))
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
        let problem = Problem::failed(title).hint(POINT_IT_BACK);
        let mut problem = self.suggest_dependency(problem, seen);
        if let Some(object) = &seen.foreign_object {
            problem = problem.note(format!("that server holds {object}, of another provider"));
        }
        problem
    }

    /// Terraform finds an object by its name, so it would change or delete the other object.
    fn finds_namesakes(self, seen: &ClusterEvidence) -> Problem {
        // A refresh stores a new UID, but cannot make Terraform a manifest's field manager again.
        let mut namesakes = seen
            .namesakes
            .iter()
            .filter_map(|address| self.state.find(address));
        let if_it_is_right = if namesakes.all(is_known_by_name_alone) {
            "if it is the right cluster and they were edited or made again by hand, `state rm` and \
             import them"
        } else {
            "if it is the right cluster and they were made again by hand, record that with \
             Terraform's `apply -refresh-only`"
        };
        self.may_lead_elsewhere()
            .note(format!(
                "that server has none of them, and has other objects under the names of {}",
                some_of(&seen.namesakes)
            ))
            .hint(POINT_IT_BACK)
            .hint(if_it_is_right)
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
        match workspace.provider(self.provider) {
            Some(block) => block.location.is_none() && self.objects().any(has_changed),
            None => self.objects().next().is_some(),
        }
    }

    /// Whether the provider has objects, and all of its address arguments have become empty. An
    /// address from a variable may always have been empty, so it counts only if the server lacks
    /// the objects.
    fn has_lost_address(self, seen: &ClusterEvidence) -> bool {
        let Some(block) = self.project.workspace.provider(self.provider) else {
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
