//! Properties that hold for the split of any graph.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::Index;

use super::stage;
use crate::model::address::{ProviderAddress, ResourceAddress};
use crate::model::problem::Location;
use crate::model::seeded;
use crate::project::catalog::Catalog;
use crate::project::config::DeclaredStage;
use crate::project::split::{Split, split};
use crate::project::workspace::{Provider, Resource, Workspace};

const TYPES: [&str; 10] = [
    "aws_vpc",
    "aws_iam_role",
    "aws_eks_cluster",
    "aws_eks_addon",
    "data.aws_eks_cluster_auth",
    "helm_release",
    "data.helm_template",
    "kubernetes_manifest",
    "kubernetes_secret",
    "data.kubernetes_secret",
];
const MODULES: [&str; 4] = ["", "module.a.", "module.a.module.b.", "module.c."];

/// A generated block, which depends only on earlier blocks. The first block that uses a provider
/// also gives that provider its parent.
#[derive(Clone, Debug)]
struct Block {
    r#type: &'static str,
    module: &'static str,
    alias: u8,
    parents: Vec<Index>,
    provider_parent: Option<Index>,
    disabled: bool,
}

prop_compose! {
    fn block()(
        kind in prop::sample::select(&TYPES[..]),
        module in prop::sample::select(&MODULES[..]),
        alias in 0..3u8,
        parents in prop::collection::vec(any::<Index>(), 0..3),
        provider_parent in any::<Option<Index>>(),
        disabled in prop::bool::weighted(0.1),
    ) -> Block {
        Block { r#type: kind, module, alias, parents, provider_parent, disabled }
    }
}

fn build(blocks: &[Block]) -> (Workspace, Vec<ResourceAddress>) {
    let mut workspace = Workspace::default();
    let mut earlier: Vec<ResourceAddress> = Vec::new();
    for (number, block) in blocks.iter().enumerate() {
        let text = format!("{}{}.r{number}", block.module, block.r#type);
        let address: ResourceAddress = text.parse().unwrap();
        let pick = |index: &Index| (number > 0).then(|| index.get(&earlier).clone());
        let provider = ProviderAddress {
            module: Default::default(),
            source: address.resource.r#type.split('_').next().unwrap().into(),
            alias: Some(block.alias.to_string()),
            key: None,
        };
        let configuration = workspace.providers.entry(provider.clone());
        let configuration = configuration.or_insert_with(|| Provider {
            parents: block.provider_parent.iter().filter_map(pick).collect(),
            ..Default::default()
        });
        let own = block.parents.iter().filter_map(pick);
        let resource = Resource {
            provider,
            location: Location {
                file: "main.tf".into(),
                line: 1,
            },
            parents: own.chain(configuration.parents.clone()).collect(),
            keyed: false,
            expansion_parents: BTreeSet::new(),
            replace_triggered_by: BTreeSet::new(),
            ignored_arguments: BTreeSet::new(),
            ignore_changes: BTreeSet::new(),
            create_before_destroy: false,
            prevent_destroy: false,
            may_prevent_destroy: false,
            may_survive: false,
            disabled: block.disabled,
        };
        workspace.resources.insert(address.clone(), resource);
        earlier.push(address);
    }
    (workspace, earlier)
}

/// Checks the rules by walking each resource's ancestors, which the split itself never does.
fn check(workspace: &Workspace, split: &Split, declared: &[DeclaredStage]) {
    let catalog = Catalog::default();
    let mut places = BTreeMap::new();
    for (number, (stage, step)) in split.steps().enumerate() {
        assert!(!step.resources.is_empty());
        let is_first = *step == split.stages[stage].steps[0];
        assert_eq!(step.reason.is_none(), is_first);
        for address in &step.resources {
            assert!(places.insert(address, (number, stage, step)).is_none());
        }
    }
    assert!(places.keys().copied().eq(workspace.resources.keys()));

    let mut needed_gates = BTreeSet::new();
    for (address, resource) in &workspace.resources {
        let (number, stage, step) = places[address];
        let ancestors = workspace.with_ancestors(&resource.parents);
        assert!(ancestors.iter().all(|other| places[other].0 <= number));
        if resource.disabled || !catalog.is_in_cluster(&address.resource, &resource.provider) {
            continue;
        }
        needed_gates.insert((number, &resource.provider));

        let builds_alongside = |other: &&ResourceAddress| {
            other.is_managed() && !workspace.resources[other].disabled && places[other].0 == number
        };
        let sources = workspace.with_ancestors(&workspace.providers[&resource.provider].parents);
        let has_gate = step.gates.contains(&resource.provider);
        assert!(!(has_gate && sources.iter().any(|other| builds_alongside(&other))));
        if declared.get(stage).is_some_and(|stage| stage.single_step) {
            continue;
        }
        assert!(has_gate, "{address}");
        for other in ancestors.iter().filter(builds_alongside) {
            assert!(!catalog.is_slow_block(other));
            let needs_crd = catalog.needs_crd(&address.resource);
            assert!(!(needs_crd && catalog.can_install_crd(&other.resource)));
        }
    }
    for (number, (_, step)) in split.steps().enumerate() {
        assert!(
            step.gates
                .iter()
                .all(|gate| needed_gates.contains(&(number, gate)))
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_resource_has_one_step_after_all_it_needs_and_the_same_every_time(
        blocks in prop::collection::vec(block(), 1..30),
        stages in prop::collection::vec((any::<Index>(), prop::bool::weighted(0.2)), 0..3),
    ) {
        let (workspace, addresses) = build(&blocks);
        let declared: Vec<_> = stages.iter().enumerate()
            .map(|(number, (target, single_step))| DeclaredStage {
                single_step: *single_step,
                ..stage(&number.to_string(), &[&target.get(&addresses).to_string()])
            })
            .collect();
        let first = split(&workspace, &Catalog::default(), &declared).unwrap();
        check(&workspace, &first, &declared);
        let second = split(&build(&blocks).0, &Catalog::default(), &declared).unwrap();
        prop_assert_eq!(first, second);
    }
}

#[test]
fn a_long_cycle_stays_in_one_step() {
    let block = Block {
        r#type: "kubernetes_manifest",
        module: "",
        alias: 0,
        parents: Vec::new(),
        provider_parent: None,
        disabled: false,
    };
    let (mut workspace, addresses) = build(&vec![block; 10_000]);
    for (address, parent) in addresses.iter().zip(addresses.iter().cycle().skip(1)) {
        let resource = workspace.resources.get_mut(address).unwrap();
        resource.parents.insert(parent.clone());
    }
    let split = split(&workspace, &Catalog::default(), &[]).unwrap();
    let sizes: Vec<_> = split
        .steps()
        .map(|(_, step)| step.resources.len())
        .collect();
    assert_eq!(sizes, [addresses.len()]);
}
