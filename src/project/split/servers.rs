//! Finds the providers, other than Kubernetes', whose server the workspace builds.

use std::collections::{BTreeMap, BTreeSet};

use super::Server;
use super::graph::{Graph, Node, Selection};
use crate::model::address::{ProviderAddress, ResourceAddress};
use crate::project::catalog::{self, Origin};
use crate::project::workspace::Workspace;

pub struct Found {
    pub server: Server,
    /// All that every block of the provider comes after. Any of it may be what opens the server,
    /// as a script that unseals a Vault does, so the gate cannot come sooner.
    pub needs: Vec<usize>,
}

pub fn find<'a>(
    workspace: &'a Workspace,
    graph: &Graph<'a>,
) -> BTreeMap<&'a ProviderAddress, Found> {
    let catalog = graph.catalog;
    let providers = workspace.providers.keys();
    providers
        .filter(|provider| {
            !catalog.is_cluster_provider(provider) && !catalog.is_serverless(provider)
        })
        .filter_map(|provider| Some((provider, of_provider(workspace, graph, provider)?)))
        .collect()
}

fn of_provider(workspace: &Workspace, graph: &Graph, provider: &ProviderAddress) -> Option<Found> {
    let catalog = graph.catalog;
    let known = catalog.address_arguments(provider);
    let addresses: Vec<_> = workspace.providers[provider]
        .arguments
        .iter()
        .filter(|name| {
            known.map_or_else(|| catalog::is_address_name(name), |all| all.contains(name))
        })
        .collect();
    let users = graph.select(|node| node.provider == provider && node.calls_provider);
    if known.is_none() && addresses.is_empty() || !users.contains(&true) {
        return None;
    }
    let read: BTreeSet<_> = addresses
        .iter()
        .flat_map(|name| workspace.read_by_argument(provider, name))
        .collect();
    let Origin { mut hosts, through } = catalog.origin(workspace, &read);
    let sources =
        graph.select(|node| hosts.contains(node.address) || through.contains(node.address));
    let is_computed = graph
        .members(&sources)
        .any(|node| node.builds || node.in_cluster);
    if !is_computed && catalog.is_cloud(provider) {
        return None;
    }

    let common = common_ancestors(graph, &users);
    let has_cluster_as_host = graph.members(&sources).any(|node| node.is_cluster);
    let behind_address = graph.with_ancestors(sources);
    let mut in_cluster = graph.members(&behind_address).any(|node| node.in_cluster);
    let is_object =
        |node: &Node| node.builds && (node.in_cluster || catalog.deploys(&node.address.resource));
    if in_cluster {
        // A lookup in a cluster is often told only a namespace, and comes after what it finds.
        let among = if hosts.is_empty() {
            &common
        } else {
            &behind_address
        };
        hosts.extend(last_of(graph, among, is_object));
    } else if hosts.is_empty() || has_cluster_as_host {
        let inside = graph.with_descendants(graph.select(|node| node.in_cluster));
        in_cluster = graph.numbers(&users).all(|user| inside[user]);
        if in_cluster {
            hosts.extend(last_of(graph, &common, is_object));
        } else if hosts.is_empty() && (is_computed || known.is_some()) {
            hosts = last_of(graph, &common, |node| {
                node.builds && !node.is_network && !catalog.passes_on(workspace, node.address)
            });
        }
    }
    if !is_computed && !in_cluster && hosts.is_empty() {
        return None;
    }
    let needs = graph.numbers(&common);
    Some(Found {
        server: Server { hosts, in_cluster },
        needs: needs
            .filter(|&node| graph.nodes[node].earns_step())
            .collect(),
    })
}

fn common_ancestors(graph: &Graph, users: &[bool]) -> Selection {
    let mut common = graph.select(|_| true);
    // One that follows another has all of that one's ancestors.
    let is_first = |&user: &usize| {
        !graph.nodes[user]
            .parents
            .iter()
            .any(|&parent| users[parent])
    };
    for user in graph.numbers(users).filter(is_first) {
        for (common, is_ancestor) in common.iter_mut().zip(graph.ancestors(user)) {
            *common &= is_ancestor;
        }
    }
    common
}

/// Of the selected nodes that pass the test, those that no other such node depends on.
fn last_of(
    graph: &Graph,
    among: &[bool],
    test: impl Fn(&Node) -> bool,
) -> BTreeSet<ResourceAddress> {
    let passing = graph
        .numbers(among)
        .filter(|&node| test(&graph.nodes[node]));
    let passing: Vec<usize> = passing.collect();
    let earlier = graph.with_ancestors(graph.selection(graph.parents_of(&passing)));
    let last = passing.iter().filter(|&&node| !earlier[node]);
    last.map(|&node| graph.nodes[node].address.clone())
        .collect()
}
