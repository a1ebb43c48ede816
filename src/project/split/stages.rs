//! Assigns each resource to a stage.

use std::collections::BTreeSet;

use super::declared::{SplitError, matches};
use super::graph::{Graph, Node, NodeSet};
use super::idle;
use crate::model::address::ResourceName;
use crate::project::config::{DeclaredStage, IMPLICIT_STAGE};
use crate::project::workspace::Workspace;

/// A stage before it is cut into steps.
pub struct UncutStage {
    pub name: String,
    pub members: NodeSet,
    pub single_step: bool,
}

/// Hands each resource to the first stage that claims it.
struct StageAssignment {
    stages: Vec<UncutStage>,
    unassigned: NodeSet,
}

impl StageAssignment {
    fn new(graph: &Graph) -> Self {
        Self {
            stages: Vec::new(),
            unassigned: graph.select(|_| true),
        }
    }

    fn claim(&mut self, name: &str, mut members: NodeSet, single_step: bool) {
        for (member, left) in members.iter_mut().zip(&mut self.unassigned) {
            *member &= *left;
            *left &= !*member;
        }
        self.stages.push(UncutStage {
            name: name.to_owned(),
            members,
            single_step,
        });
    }

    /// Puts the unassigned resources into a final stage called `name`. If they have nothing to do,
    /// they join the last stage instead, provided that there is one.
    fn finish(mut self, graph: &Graph, name: &str) -> Vec<UncutStage> {
        let is_worth_a_stage = graph.members(&self.unassigned).any(Node::justifies_step);
        match self.stages.last_mut() {
            Some(last) if !is_worth_a_stage => {
                for (member, left) in last.members.iter_mut().zip(&self.unassigned) {
                    *member |= left;
                }
            }
            _ => self.claim(name, self.unassigned.clone(), false),
        }
        self.stages
    }
}

pub fn declared(
    workspace: &Workspace,
    graph: &Graph,
    stages: &[DeclaredStage],
) -> Result<Vec<UncutStage>, SplitError> {
    let mut assignment = StageAssignment::new(graph);
    for stage in stages {
        let mut covered = BTreeSet::new();
        for target in &stage.targets {
            covered.extend(matches(workspace, target)?);
        }
        let covered =
            graph.select(|node| stage.targets.is_empty() || covered.contains(node.address));
        assignment.claim(
            &stage.name,
            graph.with_ancestors(covered),
            stage.single_step,
        );
    }
    Ok(assignment.finish(graph, IMPLICIT_STAGE))
}

pub fn automatic(graph: &Graph) -> Vec<UncutStage> {
    let inside = graph.with_descendants(graph.select(|node| node.in_cluster));
    let outside: NodeSet = inside.iter().map(|inside| !inside).collect();

    let mut assignment = StageAssignment::new(graph);
    for (name, members) in [("network", network(graph)), ("cluster", outside)] {
        let members = idle::without_idle(graph, &members);
        let claims = members.iter().zip(&assignment.unassigned);
        let new: NodeSet = claims.map(|(member, left)| *member && *left).collect();
        // Data sources and random values alone do not justify a stage, so they join the next one.
        if graph.members(&new).any(Node::justifies_step) {
            assignment.claim(name, new, false);
        }
    }
    let has_objects = inside.contains(&true);
    assignment.finish(graph, if has_objects { "in-cluster" } else { "cluster" })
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

/// The members of the `network` stage: each top-level module or root resource that holds a network
/// and does not depend on a cluster, with all that it depends on.
fn network(graph: &Graph) -> NodeSet {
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

/// The machines that a cluster may be installed on, and all that depends on them. If a cluster
/// brings its own machines, as EKS does, the set is empty: any other machine is then a bastion or a
/// NAT, and stays with its module.
fn on_machines(graph: &Graph) -> NodeSet {
    let catalog = graph.catalog;
    let mut clusters = graph.nodes.iter().filter(|node| node.is_cluster);
    if clusters.any(|node| catalog.brings_machines(node.address)) {
        return graph.set_of([]);
    }
    let machines = graph.select(|node| node.builds && catalog.is_machine(&node.address.resource));
    graph.with_descendants(machines)
}
