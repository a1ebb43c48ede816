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

/// The parts of a workspace, in the order of their destruction. Each goes through the stages in
/// reverse; the first two do so together, and so do the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// What a provider has set up in an application, which it may reach through a load balancer.
    Settings,
    Objects,
    /// Held-back controllers that cannot be uninstalled once Karpenter's nodes are gone.
    OnNodes,
    /// Controllers and what they need: they must see the others' cloud resources released.
    HeldBack,
    /// In-cluster objects that nodes or another cluster depend on, and so take with them.
    Foundations,
    /// `aws-auth`, after which the providers may be locked out.
    Access,
    /// What is in a server outside the clusters. It goes in its stage's turn, before the rest.
    Contents,
    Cloud,
}

impl Part {
    pub fn purpose(self) -> &'static str {
        match self {
            Self::Settings => "settings of applications in the cluster",
            Self::Objects => "in-cluster objects",
            Self::OnNodes => "held-back controllers that need nodes",
            Self::HeldBack => "held-back controllers",
            Self::Foundations => "in-cluster objects that nodes or clusters rest on",
            Self::Access => "access to the cluster",
            Self::Contents => "objects in servers",
            Self::Cloud => "cloud resources",
        }
    }

    /// Whether it must be gone before this round of the drain begins.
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
    // The state's dependencies and the configuration's differ after an edit, and both count.
    let mut dependents = order::stored_dependents(state.managed());
    for (parent, children) in &project.children {
        children
            .iter()
            .for_each(|child| order::link(&mut dependents, parent, child));
    }
    let dependencies = order::reversed(&dependents);
    let homes = project.positions(state);
    let mut positions = homes.clone();
    raise(&mut positions, &[&dependents]);

    let with_ancestors = |test: &dyn Fn(&Instance) -> bool| {
        let found = state.managed().filter(|instance| test(instance));
        transitive_closure(found.map(|it| it.address.block()), &[&dependencies])
    };
    let catalog = &project.catalog;
    let needs_nodes = |it: &Instance| has_pools && catalog.uninstalls_on_nodes(it);
    let on_nodes = with_ancestors(&needs_nodes);
    let held_back = with_ancestors(&|it| {
        catalog.is_held_back(it) && !needs_nodes(it) || !on_nodes.is_empty() && makes_nodes(it)
    });
    let access = with_ancestors(&|instance| catalog.holds_access(instance));
    let foundations = with_ancestors(&|instance| {
        let block = instance.address.block();
        catalog.is_cluster(&block)
            || catalog.is_slow_block(&block)
            || catalog.is_grant(&block.resource)
    });
    let stage_of = |block: &ResourceAddress| project.stage_of(&positions, block);
    let clients = clients(project, state, &dependents, &foundations, &stage_of);
    let mut groups = BTreeMap::<_, Blocks>::new();
    for instance in state.managed() {
        let block = instance.address.block();
        let server = project.split.servers.get(project.provider_of(instance));
        let is_free = !foundations.contains(&block) && !access.contains(&block);
        let part = match project.is_in_cluster(instance) {
            false if held_back.contains(&block) || on_nodes.contains(&block) => Part::Cloud,
            false if is_free && server.is_some_and(|it| it.in_cluster) => Part::Settings,
            false if is_free && server.is_some() => Part::Contents,
            false if clients.contains(&*instance.provider.source) => Part::Settings,
            false => Part::Cloud,
            true if access.contains(&block) => Part::Access,
            true if foundations.contains(&block) => Part::Foundations,
            true if held_back.contains(&block) => Part::HeldBack,
            true if on_nodes.contains(&block) => Part::OnNodes,
            true => Part::Objects,
        };
        let stage = stage_of(&block);
        let is_covered = match facts.request.selection.is_made() {
            true => selection::has_block(facts, &homes, &block),
            false => facts.request.covers_stage(stage),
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
        steps.extend((!blocks.is_empty()).then_some((part, stage, blocks)));
    }
    steps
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
        *verdicts.entry(&*instance.provider.source).or_insert(true) &=
            is_later && !is_needed && !catalog.is_serverless(&instance.provider);
    }
    verdicts.retain(|_, is_client| *is_client);
    verdicts.into_keys().collect()
}
