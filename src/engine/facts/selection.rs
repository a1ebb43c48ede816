//! `--only` and `--target`: the part of a workspace that a run may change.

use std::collections::BTreeSet;

use crate::model::address::{InstanceAddress, Mode, ResourceAddress, ResourceName, Target};

/// Holds stages or targets, never both. An empty selection selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub stages: BTreeSet<usize>,
    pub targets: BTreeSet<Target>,
}

impl Selection {
    pub fn is_made(&self) -> bool {
        !self.stages.is_empty() || !self.targets.is_empty()
    }

    pub fn has_stage(&self, stage: usize) -> bool {
        self.stages.is_empty() || self.stages.contains(&stage)
    }

    /// Whether any instance of the block is selected. `stage` is the block's stage.
    pub fn has_block(&self, stage: usize, block: &ResourceAddress) -> bool {
        self.has_stage(stage)
            && (self.targets.is_empty() || self.targets.iter().any(|target| target.touches(block)))
    }

    /// Whether the instance is selected, given that `has_block` is true for its block.
    pub fn has_instance(&self, address: &InstanceAddress) -> bool {
        self.targets.is_empty() || self.targets.iter().any(|target| target.covers(address))
    }

    /// Narrows a step's targets to the selected keys. With `--target a.b[0]`, `a.b` becomes
    /// `a.b[0]`.
    pub fn narrow(&self, targets: Vec<Target>) -> Vec<Target> {
        let mut narrowed = Vec::new();
        for wide in targets {
            let overlaps = |target: &&Target| {
                let one = without_keys(target);
                let other = without_keys(&wide);
                contains(&one, &other) || contains(&other, &one)
            };
            let chosen = Vec::from_iter(self.targets.iter().filter(overlaps));
            let names_no_keys = chosen.iter().all(|target| without_keys(target) == **target);
            let is_wholly_chosen = chosen.iter().any(|target| contains(target, &wide));
            if names_no_keys || is_wholly_chosen {
                narrowed.push(wide);
            } else {
                narrowed.extend(
                    chosen
                        .into_iter()
                        .filter(|target| contains(&wide, target))
                        .cloned(),
                );
            }
        }
        narrowed
    }
}

fn without_keys(target: &Target) -> Target {
    match target {
        Target::Module(module) => Target::Module(module.path().unkeyed()),
        Target::Resource(resource) => Target::Resource(InstanceAddress {
            module: resource.module.path().unkeyed(),
            resource: resource.resource.clone(),
            key: None,
        }),
    }
}

fn contains(outer: &Target, inner: &Target) -> bool {
    match inner {
        Target::Resource(resource) => outer.covers(resource),
        // The made-up resource has an empty name, so only a module target can cover it.
        Target::Module(module) => outer.covers(&InstanceAddress {
            module: module.clone(),
            resource: ResourceName {
                mode: Mode::Managed,
                r#type: String::new(),
                name: String::new(),
            },
            key: None,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_s_targets_are_cut_down_to_the_chosen_keys() {
        let parse =
            |text: &str| Vec::from_iter(text.split(' ').map(|target| target.parse().unwrap()));
        for (chosen, wide, narrow) in [
            ("a.b", "a.b c.d", "a.b c.d"),
            ("a.b[0] a.b[2]", "a.b c.d", "a.b[0] a.b[2] c.d"),
            ("a.b[0] a.b", "a.b", "a.b"),
            ("module.m[0]", "module.m", "module.m[0]"),
            ("module.m[0].a.b", "module.m", "module.m[0].a.b"),
            (
                "module.m[0]",
                "module.m[0].a.b module.m[1].a.b",
                "module.m[0].a.b",
            ),
            ("module.m", "module.m[1].a.b", "module.m[1].a.b"),
        ] {
            let selection = Selection {
                targets: parse(chosen).into_iter().collect(),
                ..Selection::default()
            };
            assert_eq!(selection.narrow(parse(wide)), parse(narrow), "{chosen}");
        }
    }
}
