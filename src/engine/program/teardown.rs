//! Decides in which order `down` destroys what the state holds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::engine::drain::rules::{Round, makes_nodes};
use crate::engine::facts::Facts;
use crate::engine::safety::selection;
use crate::model::address::{Blocks, ResourceAddress};
use crate::model::state::{Instance, State};
use crate::project::Project;
use crate::project::order::{self, Edges, raise, transitive_closure};

/// The parts of a workspace, in the order of their destruction. Each part goes through the stages
/// in reverse before the next part begins. The exceptions are `Settings` with `Objects`, and
/// `Contents` with `Cloud`: each pair goes through the stages together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// What a provider such as Vault's has set up in an in-cluster application. It goes first,
    /// since the provider may reach the application through a load balancer.
    Settings,
    Objects,
    /// Held-back controllers that cannot be uninstalled once Karpenter's nodes are gone.
    OnNodes,
    /// Controllers and what they need. They stay until they have released the cloud resources of
    /// the other objects.
    HeldBack,
    /// In-cluster objects that nodes or another cluster depend on. Destroying one destroys those
    /// too.
    Foundations,
    /// `aws-auth`, after which the providers may be locked out.
    Access,
    /// Objects in a server outside the clusters. They go just before their stage's cloud resources.
    Contents,
    Cloud,
}

impl Part {
    pub fn purpose(self) -> &'static str {
        match self {
            Self::Settings => "settings of applications in the cluster",
            Self::Objects => "in-cluster objects",
            Self::OnNodes => "controllers that must go before the nodes, and what they depend on",
            Self::HeldBack => "controllers, and what they depend on",
            Self::Foundations => "in-cluster objects that nodes or clusters depend on",
            Self::Access => "aws-auth, and what it depends on",
            Self::Contents => "objects in servers",
            Self::Cloud => "cloud resources",
        }
    }

    /// Whether this part must be gone before this round of the drain begins.
    pub fn precedes(self, round: Round) -> bool {
        match round {
            Round::First => self == Self::Settings,
            Round::SparingNodes => self <= Self::Objects,
            Round::Second => self <= Self::OnNodes,
        }
    }
}

/// The blocks of each step, with its stage. A step has all that depends on its blocks, since a
/// destroy target takes that too. `has_pools` says that a drain will remove Karpenter's nodes.
pub fn order(facts: Facts<'_>, has_pools: bool) -> Vec<(Part, usize, Blocks)> {
    let Facts { project, state, .. } = facts;
    let dependents = dependents(facts);
    let dependencies = order::reversed(&dependents);
    let homes = project.positions(state);
    let mut positions = homes.clone();
    raise(&mut positions, &[&dependents]);

    let with_ancestors = |part| {
        let anchors = anchors(facts, has_pools, part);
        transitive_closure(anchors.into_keys(), &[&dependencies])
    };
    let on_nodes = with_ancestors(Part::OnNodes);
    let held_back = with_ancestors(Part::HeldBack);
    let access = with_ancestors(Part::Access);
    let foundations = with_ancestors(Part::Foundations);
    let stage_of = |block: &ResourceAddress| project.stage_of(&positions, block);
    let clients = clients(project, state, &dependents, &foundations, &stage_of);
    let part_of_object = |block: &ResourceAddress| {
        if access.contains(block) {
            Part::Access
        } else if foundations.contains(block) {
            Part::Foundations
        } else if held_back.contains(block) {
            Part::HeldBack
        } else if on_nodes.contains(block) {
            Part::OnNodes
        } else {
            Part::Objects
        }
    };
    let part_outside_clusters = |instance: &Instance, block: &ResourceAddress| {
        if held_back.contains(block) || on_nodes.contains(block) {
            return Part::Cloud;
        }
        let is_free = !foundations.contains(block) && !access.contains(block);
        match project.server(project.provider_of(instance)) {
            Some(server) if is_free && server.in_cluster => Part::Settings,
            Some(_) if is_free => Part::Contents,
            _ if clients.contains(&*instance.provider.source) => Part::Settings,
            _ => Part::Cloud,
        }
    };

    let mut groups = BTreeMap::<_, Blocks>::new();
    for instance in state.managed() {
        let block = instance.address.block();
        let part = if project.is_in_cluster(instance) {
            part_of_object(&block)
        } else {
            part_outside_clusters(instance, &block)
        };
        let stage = stage_of(&block);
        let is_covered = if facts.request.selection.is_made() {
            selection::has_block(facts, &homes, &block)
        } else {
            facts.request.covers_stage(stage)
        };
        if is_covered {
            let group = match part {
                Part::Settings => Part::Objects,
                Part::Contents => Part::Cloud,
                other => other,
            };
            let turn = (group, Reverse(stage), part);
            groups.entry(turn).or_default().insert(block);
        }
    }

    let mut left = state.blocks();
    let mut steps = Vec::new();
    for ((_, Reverse(stage), part), blocks) in groups {
        let mut blocks = transitive_closure(blocks, &[&dependents]);
        blocks.retain(|block| left.remove(block));
        if !blocks.is_empty() {
            steps.push((part, stage, blocks));
        }
    }
    steps
}

/// The state's dependencies and the configuration's differ after an edit, and both count.
fn dependents(facts: Facts<'_>) -> Edges {
    let mut dependents = order::stored_dependents(facts.state.managed());
    for (parent, children) in &facts.project.children {
        for child in children {
            order::link(&mut dependents, parent, child);
        }
    }
    dependents
}

/// The blocks for whose sake this part goes late, each with the reason. The part also has all that
/// they depend on.
fn anchors(
    facts: Facts<'_>,
    has_pools: bool,
    part: Part,
) -> BTreeMap<ResourceAddress, &'static str> {
    let catalog = &facts.project.catalog;
    let needs_nodes = |instance: &Instance| has_pools && catalog.uninstalls_on_nodes(instance);
    let keeps_nodes = facts.state.managed().any(needs_nodes);
    let is_foundation = |block: &ResourceAddress| {
        catalog.is_cluster(block)
            || catalog.is_slow_block(block)
            || catalog.is_grant(&block.resource)
    };
    let mut anchors = BTreeMap::new();
    for instance in facts.state.managed() {
        let block = instance.address.block();
        let reason = match part {
            Part::OnNodes if needs_nodes(instance) => {
                "it is a controller whose uninstall needs running pods"
            }
            Part::HeldBack if catalog.is_held_back(instance) && !needs_nodes(instance) => {
                "other objects may need it while they are deleted"
            }
            Part::HeldBack if keeps_nodes && makes_nodes(instance) => {
                "controllers run on its nodes"
            }
            Part::Access if catalog.holds_access(instance) => {
                "without it, the providers may be locked out of the cluster"
            }
            Part::Foundations if is_foundation(&block) => "a cluster's objects may need it",
            _ => continue,
        };
        anchors.insert(block, reason);
    }
    anchors
}

/// A line for each of a step's blocks that goes after the other in-cluster objects, with the reason.
pub fn reasons(facts: Facts<'_>, has_pools: bool, part: Part, blocks: &Blocks) -> Vec<String> {
    let anchors = anchors(facts, has_pools, part);
    if anchors.is_empty() {
        return Vec::new();
    }
    let dependents = dependents(facts);
    let mut lines = Vec::new();
    for block in blocks {
        if let Some(reason) = anchors.get(block) {
            lines.push(format!("{block}: {reason}"));
            continue;
        }
        let above = transitive_closure([block.clone()], &[&dependents]);
        if let Some(anchor) = anchors.keys().find(|anchor| above.contains(*anchor)) {
            lines.push(format!("{block}: {anchor} depends on it"));
        }
    }
    lines
}

/// The sources of the providers, such as Vault's or Keycloak's, whose server may run in a cluster:
/// each of their resources comes after an in-cluster object, and no cluster needs any of them.
fn clients<'s>(
    project: &Project,
    state: &'s State,
    dependents: &Edges,
    foundations: &Blocks,
    stage_of: &dyn Fn(&ResourceAddress) -> usize,
) -> BTreeSet<&'s str> {
    let catalog = &project.catalog;
    let (objects, others): (Vec<_>, Vec<_>) = state
        .managed()
        .partition(|instance| project.is_in_cluster(instance));
    let servers = objects
        .iter()
        .filter(|object| !catalog.holds_access(object));
    let objects = Blocks::from_iter(servers.map(|object| object.address.block()));
    let first_stage = objects.iter().map(stage_of).min().unwrap_or(usize::MAX);
    let downstream = transitive_closure(objects, &[dependents]);
    let mut verdicts = BTreeMap::new();
    for instance in others {
        let block = instance.address.block();
        let is_later = downstream.contains(&block) || stage_of(&block) > first_stage;
        let is_needed = foundations.contains(&block) || catalog.is_network_block(&block);
        let may_be_client = is_later && !is_needed && !catalog.is_serverless(&instance.provider);
        *verdicts.entry(&*instance.provider.source).or_insert(true) &= may_be_client;
    }
    verdicts.retain(|_, is_client| *is_client);
    verdicts.into_keys().collect()
}
