//! Whether each stage, with its hook if it is declared, ended before the changes of later stages.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::code::{Id, block_of, is_resource};
use super::events::{self, Change, Event};

pub struct Stages {
    names: Vec<String>,
    /// Each block's stage. A block that has left the code has none.
    of_block: BTreeMap<Id, usize>,
}

impl Stages {
    /// Reads the output of `stages --format json`.
    pub fn read(split: &str) -> Self {
        let split: Value = serde_json::from_str(split).unwrap();
        let mut names = Vec::new();
        let mut of_block = BTreeMap::new();
        for (place, stage) in split["stages"].as_array().unwrap().iter().enumerate() {
            names.push(stage["name"].as_str().unwrap().into());
            for step in stage["steps"].as_array().unwrap() {
                for block in step["resources"].as_array().unwrap() {
                    let block = block.as_str().unwrap();
                    if is_resource(block) {
                        of_block.insert(block_of(block), place);
                    }
                }
            }
        }
        Self { names, of_block }
    }

    /// `dependencies` pairs each block with what it depends on, before the run or after it.
    pub fn breaches(
        &self,
        run: &[Event],
        dependencies: &BTreeSet<(Id, Id)>,
        are_declared: bool,
    ) -> Vec<String> {
        let mut hooks = Vec::new();
        if are_declared {
            hooks.extend(
                self.names
                    .iter()
                    .map(|name| Event::Hook(format!("true {name}"))),
            );
        }
        let ran = Vec::from_iter(run.iter().filter(|event| matches!(event, Event::Hook(_))));
        if ran != Vec::from_iter(&hooks) {
            return vec![format!("hooks: {ran:?} ran in place of {hooks:?}")];
        }

        let stage_of = |change: &Change| self.of_block.get(&block_of(&change.address)).copied();
        let mut breaches = Vec::new();
        for (stage, name) in self.names.iter().enumerate() {
            // A declared stage ends with its hook, and an automatic one with its last change.
            let end = run
                .iter()
                .rposition(|event| match (hooks.get(stage), event) {
                    (Some(hook), _) => event == hook,
                    (None, Event::Finished(change)) => stage_of(change) == Some(stage),
                    _ => false,
                });
            let (before, after) = run.split_at(end.map_or(0, |end| end + 1));
            for change in events::done(after) {
                if stage_of(&change) == Some(stage) {
                    breaches.push(format!("stages: {name} ended before its own {change:?}"));
                }
            }
            let started = before.iter().filter_map(|event| match event {
                Event::Started(change) => Some(change.clone()),
                _ => None,
            });
            let (later, due): (Vec<_>, Vec<_>) =
                started.partition(|change| stage_of(change) > Some(stage));
            let joint = joint_with(&due, &events::done(run), dependencies);
            for change in later {
                if !joint.contains(&block_of(&change.address)) {
                    breaches.push(format!(
                        "stages: {name} ended after {change:?} began, which could wait"
                    ));
                }
            }
        }
        breaches
    }
}

/// The largest set of blocks that may have to share a step with the changes that are `due`. A
/// target includes its dependencies. It includes a dependent only if one of the two has a delete.
fn joint_with(due: &[Change], all: &[Change], dependencies: &BTreeSet<(Id, Id)>) -> BTreeSet<Id> {
    let deletes = |block| {
        all.iter()
            .any(|change| change.action == "delete" && block_of(&change.address) == block)
    };
    let changes = |block| all.iter().any(|change| block_of(&change.address) == block);
    let mut joint = BTreeSet::from_iter(due.iter().map(|change| block_of(&change.address)));
    loop {
        let size = joint.len();
        for &(dependent, needed) in dependencies {
            if joint.contains(&dependent) {
                joint.insert(needed);
            } else if joint.contains(&needed)
                && changes(needed)
                && (deletes(needed) || deletes(dependent))
            {
                joint.insert(dependent);
            }
        }
        if joint.len() == size {
            return joint;
        }
    }
}
