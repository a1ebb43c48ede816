//! Decides in which order `down` destroys what the state holds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::engine::Project;
use crate::engine::order::{Edges, Order, Positions, raise, reach};
use crate::model::address::ResourceAddress;
use crate::model::state::{Instance, State};

type Blocks = BTreeSet<ResourceAddress>;

/// In the order of their destruction. Each wave goes through the stages in reverse, the first two
/// together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wave {
    /// What a provider has set up in an application, which it may reach through a load balancer.
    Settings,
    Objects,
    /// Controllers and what they need: they must see the others' cloud resources released.
    HeldBack,
    /// In-cluster objects that nodes or another cluster depend on, and so take with them.
    Foundations,
    /// `aws-auth`, after which the providers may be locked out.
    Access,
    Cloud,
}

impl Wave {
    pub fn purpose(self) -> &'static str {
        match self {
            Self::Settings => "settings of applications in the cluster",
            Self::Objects => "in-cluster objects",
            Self::HeldBack => "held-back controllers",
            Self::Foundations => "in-cluster objects that nodes or clusters rest on",
            Self::Access => "access to the cluster",
            Self::Cloud => "cloud resources",
        }
    }
}

/// One destroy plan and its apply.
#[derive(Debug)]
pub struct Phase {
    pub wave: Wave,
    pub stage: usize,
    /// With all that depends on them, since a destroy target takes that too.
    pub blocks: Blocks,
    /// The stages of those blocks.
    pub stages: BTreeSet<usize>,
}

#[derive(Debug)]
pub struct Teardown {
    pub phases: Vec<Phase>,
    pub positions: Positions,
    covered: Blocks,
}

impl Phase {
    /// Those of its stages that these other phases do not touch, the last stage first.
    pub fn stages_beyond(&self, others: &[Self]) -> Vec<usize> {
        let stages = self.stages.iter().rev().copied();
        stages
            .filter(|stage| !others.iter().any(|other| other.stages.contains(stage)))
            .collect()
    }

    /// What it has yet to destroy.
    pub fn instances<'s>(&self, state: &'s State) -> impl Iterator<Item = &'s Instance> {
        state
            .managed()
            .filter(|instance| self.blocks.contains(&instance.address.block()))
    }
}

impl Teardown {
    /// Covers the stages from `lowest` on.
    pub fn new(project: &Project, order: &Order<'_>, state: &State, lowest: usize) -> Self {
        // The state's dependencies and the configuration's differ after an edit, and both count.
        let mut dependents = order.children.clone();
        for instance in state.managed() {
            let block = instance.address.block();
            for dependency in &instance.dependencies {
                dependents
                    .entry((**dependency).clone())
                    .or_default()
                    .insert(block.clone());
            }
        }
        let mut dependencies = Edges::new();
        for (block, children) in &dependents {
            for child in children {
                dependencies
                    .entry(child.clone())
                    .or_default()
                    .insert(block.clone());
            }
        }
        let mut positions = order.positions(state, &project.catalog);
        raise(&mut positions, &[&dependents]);

        let with_ancestors = |test: &dyn Fn(&Instance) -> bool| {
            reach(
                state
                    .managed()
                    .filter(|instance| test(instance))
                    .map(|instance| instance.address.block()),
                &[&dependencies],
            )
        };
        let catalog = &project.catalog;
        let held_back = with_ancestors(&|instance| catalog.is_held_back(instance));
        let access = with_ancestors(&|instance| catalog.holds_access(instance));
        let foundations = with_ancestors(&|instance| {
            let block = instance.address.block();
            catalog.is_cluster(&block)
                || catalog.is_slow(&block.resource)
                || catalog.is_grant(&block.resource)
        });
        let stage_of = |block: &ResourceAddress| order.stage_of(&positions, block);
        let clients = clients(project, state, &dependents, &foundations, &stage_of);
        let mut groups = BTreeMap::<_, Blocks>::new();
        for instance in state.managed() {
            let block = instance.address.block();
            let wave = match project.is_in_cluster(instance) {
                false if held_back.contains(&block) => Wave::Cloud,
                false if clients.contains(&*instance.provider.source) => Wave::Settings,
                false => Wave::Cloud,
                true if access.contains(&block) => Wave::Access,
                true if foundations.contains(&block) => Wave::Foundations,
                true if held_back.contains(&block) => Wave::HeldBack,
                true => Wave::Objects,
            };
            let stage = stage_of(&block);
            if stage >= lowest {
                groups
                    .entry((wave.max(Wave::Objects), Reverse(stage), wave))
                    .or_default()
                    .insert(block);
            }
        }

        let (stored, mut covered, mut phases) = (state.blocks(), Blocks::new(), Vec::new());
        for ((_, Reverse(stage), wave), blocks) in groups {
            let mut blocks = reach(blocks, &[&dependents]);
            blocks.retain(|block| stored.contains(block) && covered.insert(block.clone()));
            if !blocks.is_empty() {
                phases.push(Phase {
                    wave,
                    stage,
                    stages: blocks.iter().map(stage_of).collect(),
                    blocks,
                });
            }
        }
        Self {
            phases,
            positions,
            covered,
        }
    }

    pub fn covers(&self, block: &ResourceAddress) -> bool {
        self.covered.contains(block)
    }

    /// What it has yet to destroy.
    pub fn instances<'s>(&self, state: &'s State) -> impl Iterator<Item = &'s Instance> {
        state
            .managed()
            .filter(|instance| self.covers(&instance.address.block()))
    }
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
    let downstream = reach(objects, &[dependents]);
    let mut verdicts = BTreeMap::new();
    for instance in others {
        let block = instance.address.block();
        let is_later = downstream.contains(&block) || stage_of(&block) > first_stage;
        let is_needed = foundations.contains(&block) || catalog.is_network(&block.resource);
        *verdicts.entry(&*instance.provider.source).or_insert(true) &=
            is_later && !is_needed && !catalog.is_serverless(&instance.provider);
    }
    verdicts.retain(|_, is_client| *is_client);
    verdicts.into_keys().collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::catalog::Catalog;
    use crate::workspace::from_files;
    use crate::{config, split};

    const EKS: &str = r#"
        resource "aws_vpc" "vpc" {}
        resource "aws_eks_cluster" "eks" { vpc = aws_vpc.vpc.id }
        provider "kubernetes" { host = aws_eks_cluster.eks.endpoint }
        provider "helm" { kubernetes = { host = aws_eks_cluster.eks.endpoint } }
    "#;

    fn project(more: &str) -> Project {
        let workspace = from_files(&[("eks.tf", EKS), ("main.tf", more)]);
        let (catalog, folder) = (Catalog::default(), tempfile::tempdir().unwrap());
        Project {
            config: config::load(folder.path(), None).unwrap(),
            split: split::split(&workspace, &catalog, &[]).unwrap(),
            workspace,
            catalog,
        }
    }

    /// The state after an apply. Each release's chart has the resource's name.
    fn state(project: &Project) -> State {
        let resources = project.workspace.resources.iter();
        let instances = resources.map(|(block, resource)| Instance {
            address: block.to_string().parse().unwrap(),
            provider: resource.provider.clone(),
            dependencies: resource.parents.iter().cloned().map(Arc::new).collect(),
            tainted: false,
            deposed: false,
            create_before_destroy: false,
            attributes: json!({"chart": block.resource.name, "id": block.resource.name}),
        });
        State {
            instances: instances.collect(),
            ..State::default()
        }
    }

    /// The phases as `Wave: names | …`, when `applied` has since been edited into `configured`.
    fn sketch(applied: &str, configured: &str, lowest: usize) -> String {
        let (state, project) = (state(&project(applied)), project(configured));
        let order = Order::new(&project.workspace, &project.split);
        let teardown = Teardown::new(&project, &order, &state, lowest);
        let phases = teardown.phases.iter().map(|phase| {
            let names = phase.blocks.iter().map(|block| &*block.resource.name);
            let names: Vec<_> = names.collect::<BTreeSet<_>>().into_iter().collect();
            format!("{:?}: {}", phase.wave, names.join(" "))
        });
        phases.collect::<Vec<_>>().join(" | ")
    }

    #[test]
    fn each_block_goes_in_the_last_wave_that_needs_it() {
        for (configuration, expected) in [
            (r#"resource "helm_release" "app" {}"#, "Objects: app"),
            // A controller is held back with its namespace, but not with its users.
            (
                r#"resource "kubernetes_namespace" "system" {}
                resource "helm_release" "karpenter" { namespace = kubernetes_namespace.system.id }
                resource "helm_release" "app" { depends_on = [helm_release.karpenter] }"#,
                "Objects: app | HeldBack: karpenter system",
            ),
            // The controllers' uninstalls need the access that aws-auth gives.
            (
                r#"resource "kubernetes_config_map" "aws-auth" {}
                resource "helm_release" "karpenter" {}"#,
                "HeldBack: karpenter | Access: aws-auth",
            ),
            // A destroy target takes its dependents, cloud resources too.
            (
                r#"resource "helm_release" "app" {}
                resource "aws_route53_record" "dns" { name = helm_release.app.name }"#,
                "Objects: app dns",
            ),
            // An application's settings go first, with their users, unless a controller is one.
            (
                r#"resource "helm_release" "vault" {}
                resource "vault_mount" "mount" { depends_on = [helm_release.vault] }
                resource "helm_release" "app" { depends_on = [vault_mount.mount] }
                resource "time_sleep" "pause" { depends_on = [helm_release.vault] }"#,
                "Settings: app mount | Objects: pause vault",
            ),
            (
                r#"resource "helm_release" "vault" {}
                resource "vault_mount" "mount" { depends_on = [helm_release.vault] }
                resource "helm_release" "karpenter" { depends_on = [vault_mount.mount] }"#,
                "HeldBack: karpenter mount vault",
            ),
            // Nodes outlive every object that they do not rest on.
            (
                r#"resource "helm_release" "cilium" {}
                resource "aws_eks_node_group" "nodes" { depends_on = [helm_release.cilium] }
                resource "helm_release" "karpenter" {}
                resource "helm_release" "app" {}"#,
                "Objects: app | HeldBack: karpenter | Foundations: cilium nodes",
            ),
        ] {
            let expected = format!("{expected} | Cloud: eks | Cloud: vpc");
            assert_eq!(sketch(configuration, configuration, 0), expected);
        }
    }

    #[test]
    fn what_has_left_the_configuration_keeps_its_place() {
        let applied = r#"resource "kubernetes_namespace" "system" {}
            resource "helm_release" "karpenter" { namespace = kubernetes_namespace.system.id }
            resource "helm_release" "app" {}"#;
        let configured = r#"resource "kubernetes_namespace" "system" {}"#;
        assert_eq!(
            sketch(applied, configured, 0),
            "Objects: app | HeldBack: karpenter system | Cloud: eks | Cloud: vpc"
        );
    }

    #[test]
    fn earlier_stages_are_left_alone() {
        let app = r#"resource "helm_release" "app" {}"#;
        assert_eq!(sketch(app, app, 2), "Objects: app");
        assert_eq!(sketch(app, app, 1), "Objects: app | Cloud: eks");
    }
}
