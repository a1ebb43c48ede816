//! Shares the resources out among the stages.

use std::collections::BTreeSet;

use super::declared::{SplitError, matches};
use super::graph::{Graph, Node, Selection};
use super::idle;
use crate::model::address::ResourceName;
use crate::project::config::{DeclaredStage, IMPLICIT_STAGE};
use crate::project::workspace::Workspace;

/// A stage before it is cut into steps.
pub struct Share {
    pub name: String,
    pub members: Selection,
    pub single_step: bool,
}

/// Hands each resource to the first stage that claims it.
struct Shares {
    list: Vec<Share>,
    left: Selection,
}

impl Shares {
    fn new(graph: &Graph) -> Self {
        Self {
            list: Vec::new(),
            left: graph.select(|_| true),
        }
    }

    fn claim(&mut self, name: &str, mut members: Selection, single_step: bool) {
        for (member, left) in members.iter_mut().zip(&mut self.left) {
            *member &= *left;
            *left &= !*member;
        }
        self.list.push(Share {
            name: name.to_owned(),
            members,
            single_step,
        });
    }

    /// Opens a stage for the rest, unless that has nothing to do and the last stage can take it.
    fn finish(mut self, graph: &Graph, name: &str) -> Vec<Share> {
        let is_worth_a_stage = graph.members(&self.left).any(Node::earns_step);
        match self.list.last_mut() {
            Some(last) if !is_worth_a_stage => {
                for (member, left) in last.members.iter_mut().zip(&self.left) {
                    *member |= left;
                }
            }
            _ => self.claim(name, self.left.clone(), false),
        }
        self.list
    }
}

pub fn declared(
    workspace: &Workspace,
    graph: &Graph,
    stages: &[DeclaredStage],
) -> Result<Vec<Share>, SplitError> {
    let mut shares = Shares::new(graph);
    for stage in stages {
        let mut covered = BTreeSet::new();
        for target in &stage.targets {
            covered.extend(matches(workspace, target)?);
        }
        let covered =
            graph.select(|node| stage.targets.is_empty() || covered.contains(node.address));
        shares.claim(
            &stage.name,
            graph.with_ancestors(covered),
            stage.single_step,
        );
    }
    Ok(shares.finish(graph, IMPLICIT_STAGE))
}

pub fn automatic(graph: &Graph) -> Vec<Share> {
    let inside = graph.with_descendants(graph.select(|node| node.in_cluster));
    let outside: Selection = inside.iter().map(|inside| !inside).collect();

    let mut shares = Shares::new(graph);
    for (name, members) in [("network", network(graph)), ("cluster", outside)] {
        let members = idle::left_out(graph, &members);
        let claims = members.iter().zip(&shares.left);
        let new: Selection = claims.map(|(member, left)| *member && *left).collect();
        // Data sources and random values alone are no reason for a stage: they go with the next one.
        if graph.members(&new).any(Node::earns_step) {
            shares.claim(name, new, false);
        }
    }
    let has_objects = inside.contains(&true);
    shares.finish(graph, if has_objects { "in-cluster" } else { "cluster" })
}

/// A top-level module, or a resource of the root module.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Unit<'a> {
    Module(&'a str),
    Resource(&'a ResourceName),
}

fn unit<'a>(node: &Node<'a>) -> Unit<'a> {
    match node.address.module.0.first() {
        Some(name) => Unit::Module(name),
        None => Unit::Resource(&node.address.resource),
    }
}

fn network(graph: &Graph) -> Selection {
    let too_late = graph.with_descendants(graph.select(|node| node.is_cluster || node.in_cluster));
    let too_late: BTreeSet<Unit> = graph.members(&too_late).map(unit).collect();
    let units: BTreeSet<Unit> = graph
        .nodes
        .iter()
        .filter(|node| node.is_network)
        .map(unit)
        .filter(|unit| !too_late.contains(unit))
        .collect();
    let on_machines = on_machines(graph);
    let members = graph
        .nodes
        .iter()
        .zip(on_machines)
        .map(|(node, on_machines)| units.contains(&unit(node)) && !on_machines);
    graph.with_ancestors(members.collect())
}

/// The machines that a cluster may be installed on, and what follows them. Beside a cluster that
/// brings its own, a machine is a bastion or a NAT, and stays with its module.
fn on_machines(graph: &Graph) -> Selection {
    let catalog = graph.catalog;
    let mut clusters = graph.nodes.iter().filter(|node| node.is_cluster);
    let are_needed = !clusters.any(|node| catalog.brings_machines(node.address));
    graph.with_descendants(
        graph
            .select(|node| are_needed && node.builds && catalog.is_machine(&node.address.resource)),
    )
}
