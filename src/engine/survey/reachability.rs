//! Decides whether `down` waits for a provider's cluster, or forgets the objects in it.

use std::collections::BTreeSet;

use crate::engine::safety::identity::{ClusterEvidence, ExpectedCluster};
use crate::model::address::{InstanceAddress, Providers};
use crate::model::problem::{Loss, Problem, Result};
use crate::model::{quoted, some_of};
use crate::ports::cluster::{Layer, Unresolved};

/// What the survey has observed of one provider and its cluster.
pub struct Observations<'a> {
    pub seen: &'a ClusterEvidence,
    /// Why the provider has no usable endpoint, if it has none.
    pub unresolved: Option<Unresolved>,
    /// The state's clusters that the cloud says it does not have.
    pub deleted: &'a BTreeSet<InstanceAddress>,
    /// The layer at which a probe fails.
    pub failing: Option<Layer>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reachability {
    /// The run waits at the provider's gate.
    Awaited,
    /// The provider's cluster is proved to be gone. The text is a note for the user.
    Gone(String),
    /// The provider cannot be used, and the user allows forgetting. The text is a warning.
    GivenUp(String),
}

/// Adds a hint that suggests `--forget-unreachable` for these providers.
pub fn offer_forgetting(problem: Problem, providers: &Providers) -> Problem {
    let mut hint = "if the cluster is gone for good, drop its objects from the state:".to_owned();
    for provider in providers {
        hint += &format!(" --forget-unreachable={}", quoted(provider));
    }
    let names = providers.iter().map(ToString::to_string).collect();
    problem.avoiding(Loss::Unreachable(names)).hint(hint)
}

/// Finds the cases in which waiting at the gate would be of no use. Its error always suggests
/// `--forget-unreachable`.
pub fn decide(
    expected: ExpectedCluster<'_>,
    observed: &Observations<'_>,
    may_forget: bool,
) -> Result<Reachability> {
    let ExpectedCluster {
        project,
        state,
        provider,
    } = expected;
    let owners = project.owners(provider);
    let mut clusters = expected.clusters(observed.seen);
    let own = expected.own_clusters();
    if observed.unresolved.is_some() && own.is_from_address {
        clusters.clone_from(&own.instances);
    }
    let is_deleted = !clusters.is_empty()
        && clusters
            .iter()
            .all(|cluster| observed.deleted.contains(&cluster.address));
    let names = some_of(clusters.iter().map(|cluster| &cluster.address));
    // A time-out proves nothing, since a firewall can cause it. Nor does a refusal through a proxy.
    let is_endpoint_dead =
        matches!(observed.failing, Some(Layer::Dns | Layer::Tcp)) && !observed.seen.has_proxy;
    if is_deleted && is_endpoint_dead {
        return Ok(Reachability::Gone(format!(
            "{names} has been deleted, and provider {provider} gets no answer"
        )));
    }
    let obstacle = match &observed.unresolved {
        _ if is_deleted => Some(format!(
            "Terraform finds {names} deleted, but its endpoint is not known to be dead; is this the right cloud account?"
        )),
        // Such a provider would fall back to localhost, or to an ambient cluster.
        Some(_) if clusters.is_empty() && !owners.is_empty() => Some(format!(
            "its cluster, {}, is not in the state",
            some_of(&owners)
        )),
        Some(Unresolved::Invalid(reason)) if project.data_sources([provider]).is_empty() => {
            Some(reason.clone())
        }
        _ => None,
    };
    let problem = match (expected.check(observed.seen), obstacle) {
        (Err(problem), _) => problem,
        (Ok(()), Some(obstacle)) => {
            Problem::failed(format!("provider {provider} cannot reach its objects")).note(obstacle)
        }
        (Ok(()), None) => return Ok(Reachability::Awaited),
    };
    if may_forget {
        let warning = match problem.notes.first() {
            Some(cause) => format!("{}: {cause}", problem.title),
            None => problem.title,
        };
        return Ok(Reachability::GivenUp(warning));
    }

    let mut of_same_cluster = project.providers_of(state.managed());
    of_same_cluster.retain(|other| {
        let theirs = ExpectedCluster::of(project, state, other).own_clusters();
        let is_same_cluster = if own.instances.is_empty() {
            // The cluster has left the state, so only the code can tell.
            !owners.is_empty() && project.count_clusters([provider, other]) == 1
        } else {
            own.is_from_address && theirs.is_from_address && own.is_same_as(project, &theirs)
        };
        other == provider || is_same_cluster
    });
    Err(offer_forgetting(problem, &of_same_cluster))
}
