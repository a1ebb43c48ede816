//! `--only` and `--target`: the part of a workspace that a run may change.

use std::collections::BTreeSet;

use crate::model::address::{InstanceAddress, Mode, ResourceAddress, ResourceName, Target};

/// Holds stages or targets, never both. An empty one chooses everything.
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

    /// Whether it has any instance of a block that is in this stage.
    pub fn has_block(&self, stage: usize, block: &ResourceAddress) -> bool {
        self.has_stage(stage)
            && (self.targets.is_empty() || self.targets.iter().any(|it| it.touches(block)))
    }

    /// For an instance of a block that it has.
    pub fn has_instance(&self, address: &InstanceAddress) -> bool {
        self.targets.is_empty() || self.targets.iter().any(|it| it.covers(address))
    }

    /// Cuts a step's targets down to the keys that were chosen.
    pub fn narrow(&self, targets: Vec<Target>) -> Vec<Target> {
        let mut narrowed = Vec::new();
        for wide in targets {
            let overlaps = |it: &&Target| {
                let one = without_keys(it);
                let other = without_keys(&wide);
                contains(&one, &other) || contains(&other, &one)
            };
            let chosen = Vec::from_iter(self.targets.iter().filter(overlaps));
            if chosen.iter().all(|it| without_keys(it) == **it)
                || chosen.iter().any(|it| contains(it, &wide))
            {
                narrowed.push(wide);
            } else {
                narrowed.extend(chosen.into_iter().filter(|it| contains(&wide, it)).cloned());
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
        // No resource has an empty name, so only a module can cover this one.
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
        let parse = |text: &str| Vec::from_iter(text.split(' ').map(|it| it.parse().unwrap()));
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
