//! Decides through which provider a cluster is drained, and whether it may be deleted if there is
//! none.
//!
//! A load balancer that outlives its cluster has no controller left to release it. So a cluster in
//! use is deleted undrained only with `--no-drain`.

use crate::engine::facts::request::Request;
use crate::engine::safety::guard::survives;
use crate::engine::safety::identity::reached_clusters;
use crate::engine::safety::identity::{ClusterEvidence, ExpectedCluster};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::problem::{Loss, Problem};
use crate::model::state::{Instance, State};
use crate::project::Project;
use crate::project::catalog::Basis;

const NO_DRAIN_HINT: &str =
    "to delete the cluster undrained, and leave its load balancers behind, add --no-drain";

/// What a probe with a provider's credentials has found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    /// The server's name does not resolve, or its port refuses.
    Dead,
    /// stagectl has no credentials, or its probe fails in another way. The text says why.
    Closed(String),
}

/// Whether a provider leads to the cluster that is to be drained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    ThisCluster,
    Unproven,
    Elsewhere,
}

/// A provider, as a possible way into one cluster.
#[derive(Clone, Debug)]
pub struct Route {
    pub provider: ProviderAddress,
    pub destination: Destination,
    pub gate: Gate,
    pub has_objects: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict<T> {
    Drain(T),
    /// The run goes on without a drain, for this reason.
    Skip(String),
    Stop(Problem),
}

/// Returns the reason, if any, why the cluster is not drained even if it can be reached.
pub fn exemption(project: &Project, request: &Request, cluster: &Instance) -> Option<String> {
    let block = cluster.address.block();
    if survives(project, cluster) {
        Some("it is set to outlive its place in the state".to_owned())
    } else if request.no_drain {
        Some("--no-drain was given".to_owned())
    } else if project.catalog.basis(&block) == Some(Basis::Presumed) {
        Some(format!(
            "it is only presumed to be a cluster; to have it drained, put `clusters = \
             [\"{block}\"]` under [catalog] in stages.toml"
        ))
    } else {
        None
    }
}

pub fn route(
    project: &Project,
    state: &State,
    cluster: &Instance,
    provider: &ProviderAddress,
    seen: &ClusterEvidence,
    gate: Gate,
) -> Route {
    let has_objects = state
        .managed()
        .any(|object| project.provider_of(object) == provider);
    let reached = reached_clusters(project, state, provider, seen);
    let own = ExpectedCluster::of(project, state, provider).own_clusters();
    let certificates = cluster.certificates();
    let trusts_another_ca = !seen.has_proxy
        && !seen.authorities.is_empty()
        && !certificates.is_empty()
        && !seen.authorities.iter().any(|ca| certificates.contains(ca));
    let may_lead_there = if own.is_from_address {
        own.has(cluster)
    } else {
        let depends_on_another = !own.instances.is_empty() && !own.has(cluster);
        has_objects && !trusts_another_ca && !depends_on_another
    };
    let destination = if reached.contains(&cluster.address) {
        Destination::ThisCluster
    } else if reached.is_empty() && may_lead_there {
        Destination::Unproven
    } else {
        Destination::Elsewhere
    };
    Route {
        provider: provider.clone(),
        destination,
        gate,
        has_objects,
    }
}

/// Chooses the providers through which the cluster can be drained.
pub fn choose(cluster: &InstanceAddress, routes: &[Route]) -> Verdict<Vec<ProviderAddress>> {
    let mut usable = Vec::new();
    let mut obstacles = Vec::new();
    for route in routes {
        let provider = &route.provider;
        match (route.destination, &route.gate) {
            (Destination::Elsewhere, _) | (_, Gate::Dead) => {}
            (Destination::ThisCluster, Gate::Open) => usable.push(provider.clone()),
            (Destination::Unproven, Gate::Open) => obstacles.push(format!(
                "provider {provider} may lead to it, but neither its address nor its CA \
                 certificate proves that"
            )),
            (_, Gate::Closed(reason)) if route.has_objects => {
                obstacles.push(format!("provider {provider} cannot be used: {reason}"));
            }
            // A provider without objects, as after a failed first build, has put nothing there.
            (_, Gate::Closed(_)) => {}
        }
    }
    if !usable.is_empty() {
        return Verdict::Drain(usable);
    }
    if obstacles.is_empty() {
        return Verdict::Skip("no provider is known to reach it".to_owned());
    }
    let problem = cannot_drain(cluster).notes(obstacles).hint(
        "give the provider the cluster's own endpoint or CA, and credentials that work; if only \
         stagectl lacks them, set `kubeconfig_command` under [gate] in stages.toml",
    );
    Verdict::Stop(offer_no_drain(problem))
}

pub fn cannot_drain(cluster: &InstanceAddress) -> Problem {
    Problem::failed(format!("{cluster} cannot be drained"))
}

pub fn offer_no_drain(problem: Problem) -> Problem {
    problem.avoiding(Loss::Undrained).hint(NO_DRAIN_HINT)
}

#[cfg(test)]
mod tests {
    use super::Destination::*;
    use super::*;
    use crate::engine::tests::decisions::{EKS, project};

    #[test]
    fn a_cluster_goes_undrained_only_if_it_is_dead_unused_or_has_no_provider() {
        let code = format!("{EKS}\nresource \"kubernetes_config_map\" \"app\" {{}}");
        let provider = project(&code, "")
            .cluster_providers()
            .next()
            .unwrap()
            .clone();
        let cluster = "aws_eks_cluster.eks".parse().unwrap();
        let closed = || Gate::Closed("401".to_owned());
        for (routes, expected) in [
            (vec![], "skip"),
            (vec![(ThisCluster, Gate::Open, false)], "drain"),
            (vec![(ThisCluster, Gate::Dead, true)], "skip"),
            (vec![(ThisCluster, closed(), true)], "stop"),
            (vec![(ThisCluster, closed(), false)], "skip"),
            (vec![(Unproven, Gate::Open, true)], "stop"),
            (vec![(Unproven, closed(), true)], "stop"),
            (vec![(Elsewhere, Gate::Open, true)], "skip"),
            (vec![(Elsewhere, closed(), true)], "skip"),
            (
                vec![
                    (Unproven, Gate::Open, true),
                    (ThisCluster, Gate::Open, false),
                ],
                "drain",
            ),
        ] {
            let route = |(destination, gate, has_objects)| Route {
                provider: provider.clone(),
                destination,
                gate,
                has_objects,
            };
            let routes = Vec::from_iter(routes.into_iter().map(route));
            let verdict = match choose(&cluster, &routes) {
                Verdict::Drain(_) => "drain",
                Verdict::Skip(_) => "skip",
                Verdict::Stop(_) => "stop",
            };
            assert_eq!(verdict, expected, "{routes:?}");
        }
    }
}
