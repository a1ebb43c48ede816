//! Values that are made up anew for each apply and cannot be pinned, such as an ephemeral
//! `random_password` or a local with `bcrypt()`. Only the changes of one apply get the same one.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use super::step::sets_values;
use super::{Done, Facts};
use crate::model::address::{Blocks, InstanceAddress, Mode, ModulePath, ResourceAddress};
use crate::model::change::{Action, Change};
use crate::model::problem::Problem;
use crate::project::Project;
use crate::project::order::transitive_closure;
use crate::project::workspace::Sought;

/// The way on for a value that may be stored.
pub const KEEP_IT: &str =
    "keep the value in the `input` of a `terraform_data`, and let all of them read its `output`";

/// Where a value is made up.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    name: String,
    /// Each instance of this module has a value of its own.
    module: ModulePath,
    /// It is a block with `count` or `for_each`.
    is_repeated: bool,
    pub is_ephemeral: bool,
    pub is_in_output: bool,
    /// It is an `external` or `http` data source, of which only its answers tell.
    is_answer: bool,
}

impl Source {
    pub fn of_answer(project: &Project, block: &ResourceAddress, is_in_output: bool) -> Self {
        Self {
            name: block.to_string(),
            module: block.module.clone(),
            is_repeated: project.workspace.is_repeated(block),
            is_ephemeral: false,
            is_in_output,
            is_answer: true,
        }
    }

    /// Adds the key with which a user can say that the readers need not get the same answer.
    pub fn offer_exception(&self, problem: Problem) -> Problem {
        if !self.is_answer {
            return problem;
        }
        problem.hint(format!(
            "if any answer will do, as with a login token, add \"{self}\" to `answers_may_differ` under [catalog] in stages.toml"
        ))
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// Each such value, with the managed blocks that read it.
pub fn readers(facts: Facts<'_>) -> BTreeMap<Source, Blocks> {
    let mut all = readers_by_code(facts.project);
    let answers = &facts.done.made_up_answers;
    for block in answers.differing.keys() {
        // A hook may have taken the block out of the code since.
        if facts.project.is_configured(block) {
            let (source, readers) = answers.readers(facts.project, block);
            all.insert(source, readers);
        }
    }
    all
}

/// Like `readers`, but only for the values of which the code alone shows that they are made up.
pub fn readers_by_code(project: &Project) -> BTreeMap<Source, Blocks> {
    let workspace = &project.workspace;
    let mut all = BTreeMap::<Source, Blocks>::new();
    for value in workspace.fresh_values() {
        if !value.can_be_pinned {
            let source = Source {
                name: value.name.clone(),
                module: value.module.clone(),
                is_repeated: false,
                is_ephemeral: false,
                is_in_output: value.is_in_output,
                is_answer: false,
            };
            all.entry(source).or_default().extend(value.readers.clone());
        }
    }
    for (source, resource) in &workspace.resources {
        if resource.disabled || !project.catalog.makes_up_value(&source.resource) {
            continue;
        }
        let mut dependents = transitive_closure([source.clone()], &[&project.children]);
        dependents.retain(|block| block.is_managed() && !workspace.resources[block].disabled);
        let sought = Sought {
            blocks: [source.clone()].into(),
            ..Sought::default()
        };
        let mut readers = workspace.users_of(sought.clone(), dependents.clone());
        // A provider that logs in with the value needs the one that its server was given.
        for block in dependents {
            let provider = &workspace.resources[&block].provider;
            if project.inputs(provider).any(|input| input == source) {
                readers.insert(block);
            }
        }
        let is_ephemeral = source.resource.mode == Mode::Ephemeral;
        let source = Source {
            name: source.to_string(),
            module: source.module.clone(),
            is_repeated: workspace.is_repeated(source),
            is_ephemeral,
            is_in_output: !is_ephemeral && workspace.is_in_output(sought),
            is_answer: false,
        };
        all.insert(source, readers);
    }
    all
}

/// The candidates that have a made-up ephemeral value in an argument, which is then write-only.
pub fn with_ephemeral_argument(project: &Project, mut candidates: Blocks) -> Blocks {
    let mut sought = Sought::default();
    for block in project.workspace.resources.keys() {
        if block.resource.mode == Mode::Ephemeral && project.catalog.makes_up_value(&block.resource)
        {
            sought.blocks.insert(block.clone());
        }
    }
    candidates.retain(|block| project.workspace.has_in_argument(block, sought.clone()));
    candidates
}

/// Whether this change of one of its readers uses the value of `source`.
pub fn is_used_by(done: &Done, source: &Source, change: &Change) -> bool {
    let is_plain_update =
        change.action == Action::Update && done.plain_updates.contains(&change.address);
    sets_values(change.action) && !(source.is_ephemeral && is_plain_update)
}

/// Whether two readers of `source` may read the same instance of it.
pub fn may_share_value(source: &Source, one: &InstanceAddress, other: &InstanceAddress) -> bool {
    let depth = source.module.0.len();
    let is_inside = |reader: &InstanceAddress| source.module.contains(&reader.module.path());
    let are_in_other_module_instances =
        is_inside(one) && is_inside(other) && one.module.0[..depth] != other.module.0[..depth];
    let have_an_instance_each = one.block() == other.block() && source.is_repeated;
    one != other && !are_in_other_module_instances && !have_an_instance_each
}
