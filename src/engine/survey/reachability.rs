//! Decides whether `down` waits for a provider's cluster, or forgets the objects in it.

use std::collections::BTreeSet;

use crate::engine::safety::identity::{ClusterEvidence, ExpectedCluster};
use crate::model::address::{InstanceAddress, Providers};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::ports::cluster::{Layer, Unresolved};

pub struct Signs<'a> {
    pub seen: &'a ClusterEvidence,
    /// Why the provider leads nowhere, if so.
    pub unresolved: Option<Unresolved>,
    /// The state's clusters that the cloud says it does not have.
    pub deleted: &'a BTreeSet<InstanceAddress>,
    /// The layer at which a probe fails.
    pub failing: Option<Layer>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reachability {
    /// Its gate decides.
    Awaited,
    /// Its cluster is proved to be gone.
    Gone(String),
    /// It cannot be used, and the user allows forgetting.
    GivenUp(String),
}

const OFFER: &str = "if the cluster is gone for good, drop its objects from the state:";

pub fn offer_forgetting(problem: Problem, providers: &Providers) -> Problem {
    let flags = providers
        .iter()
        .map(|it| format!(" --forget-unreachable={it}"));
    problem.hint(format!("{OFFER}{}", String::from_iter(flags)))
}

/// Settles the cases in which waiting at the gate would be of no use.
pub fn decide(
    claim: ExpectedCluster<'_>,
    signs: &Signs<'_>,
    may_forget: bool,
) -> Result<Reachability> {
    let project = claim.project;
    let state = claim.state;
    let provider = claim.provider;
    let owners = project.owners(provider);
    let mut clusters = claim.clusters(signs.seen);
    let own = claim.own_clusters();
    if signs.unresolved.is_some() && own.is_from_address {
        clusters.clone_from(&own.instances);
    }
    let is_deleted = !clusters.is_empty()
        && clusters
            .iter()
            .all(|it| signs.deleted.contains(&it.address));
    let names = some_of(clusters.iter().map(|cluster| &cluster.address));
    // A time-out may be a firewall's doing, and a refusal a proxy's.
    if is_deleted && matches!(signs.failing, Some(Layer::Dns | Layer::Tcp)) && !signs.seen.has_proxy
    {
        return Ok(Reachability::Gone(format!(
            "{names} has been deleted, and provider {provider} gets no answer"
        )));
    }
    let obstacle = match &signs.unresolved {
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
    let title = format!("provider {provider} cannot reach its objects");
    let problem = claim
        .check(signs.seen)
        .err()
        .or(obstacle.map(|it| Problem::failed(title).note(it)));
    match problem {
        None => Ok(Reachability::Awaited),
        Some(problem) if may_forget => Ok(Reachability::GivenUp(format!(
            "{}: {}",
            problem.title, problem.notes[0]
        ))),
        Some(problem) => {
            let mut alike = project.providers_of(state.managed());
            alike.retain(|other| {
                let theirs = ExpectedCluster::of(project, state, other).own_clusters();
                let is_same_cluster = if own.instances.is_empty() {
                    // The cluster has left the state, so only the code can tell.
                    !owners.is_empty() && project.count_clusters([provider, other]) == 1
                } else {
                    own.is_from_address
                        && theirs.is_from_address
                        && own.is_same_as(project, &theirs)
                };
                other == provider || is_same_cluster
            });
            Err(offer_forgetting(problem, &alike))
        }
    }
}
