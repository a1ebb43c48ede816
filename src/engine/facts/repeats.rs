//! Finds the changes that a plan would make for the second time in this run, and how to plan
//! without them.
//!
//! A `timestamp()` trigger, or a password that a data source fetches anew, is a change in every
//! plan. `-target` cannot leave out a dependency, so such a block is frozen: the plan is made with
//! an override file that gives it `ignore_changes = all`. That hides the updates and replacements
//! of all its instances, in every call of its module. It hides no create and no delete.

use std::collections::BTreeSet;

use super::answers::LOGIN_ARGUMENTS;
use super::inputs::Input;
use super::step::Step;
use super::{Facts, made_up, plans};
use crate::engine::approval::values::FreshParts;
use crate::model::address::{Blocks, InstanceAddress, Mode, ResourceAddress};
use crate::model::change::{Action, Change};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::State;
use crate::ports::terraform::{Plan, PlanRequest};
use crate::project::Project;
use crate::project::order::transitive_closure;
use crate::project::workspace::{Declaration, ImpureFunction, OVERRIDE_FILE, Sought};

/// What a plan is to leave as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frozen {
    pub blocks: BTreeSet<Declaration>,
    /// The instances of those blocks that are yet to be replaced. `-replace` overrules
    /// `ignore_changes`, and gives the new object all the values of the code.
    pub replace: Vec<InstanceAddress>,
}

pub fn is_repeat(facts: Facts<'_>, change: &Change) -> bool {
    matches!(change.action, Action::Update | Action::Replace)
        && facts.done.changed.contains_key(&change.address)
        && !facts.state.is_retried_by(change)
}

pub fn in_plan<'p>(facts: Facts<'_>, plan: &'p Plan) -> Vec<&'p Change> {
    let changes = plan.changes.iter();
    changes.filter(|change| is_repeat(facts, change)).collect()
}

/// The data sources that may give another answer in each plan.
fn fresh_lookups(project: &Project) -> Blocks {
    let blocks = project.workspace.resources.keys();
    let lookups = blocks.filter(|block| project.catalog.answers_anew(&block.resource));
    lookups.cloned().collect()
}

/// The candidates whose code suggests a change in every plan.
pub fn likely_among(project: &Project, candidates: Blocks) -> Blocks {
    let sought = Sought {
        blocks: fresh_lookups(project),
        functions: &ImpureFunction::NAMES,
        ..Sought::default()
    };
    project.workspace.users_of(sought, candidates)
}

/// Where in its arguments a block's code suggests a change in every plan.
pub fn fresh_parts(project: &Project, block: &ResourceAddress) -> FreshParts {
    let functions = Sought {
        functions: &ImpureFunction::NAMES,
        ..Sought::default()
    };
    let lookups = Sought {
        blocks: fresh_lookups(project),
        ..Sought::default()
    };
    FreshParts {
        from_functions: project.workspace.parts_using(block, functions),
        from_lookups: project.workspace.parts_using(block, lookups),
    }
}

/// Like `fresh_parts`, if these data sources are known to repeat their answers. A login may be
/// cached for a while, and settles nothing, so it stays fresh.
pub fn fresh_parts_despite(
    project: &Project,
    block: &ResourceAddress,
    steady: &Blocks,
) -> FreshParts {
    let mut fresh = fresh_parts(project, block);
    if !steady.is_empty() {
        let others = Sought {
            blocks: &fresh_lookups(project) - steady,
            // A steady lookup does not pass on the token with which it logs in.
            members: steady
                .iter()
                .map(|block| (block.clone(), Vec::new()))
                .collect(),
            ..Sought::default()
        };
        let is_login = |name: &String| LOGIN_ARGUMENTS.contains(&name.as_str());
        fresh
            .from_lookups
            .retain(|part| part.first().is_some_and(is_login));
        fresh
            .from_lookups
            .extend(project.workspace.parts_using(block, others));
    }
    fresh
}

/// The outputs that read a data source, or a function such as `timestamp()`.
pub fn unsteady_outputs(project: &Project) -> Vec<String> {
    let blocks = project.workspace.resources.keys();
    project.workspace.outputs_using(Sought {
        blocks: blocks
            .filter(|block| !block.is_managed())
            .cloned()
            .collect(),
        functions: &ImpureFunction::NAMES,
        ..Sought::default()
    })
}

/// The candidates whose code leaves no doubt of a change in every plan.
pub fn certain_among(project: &Project, mut candidates: Blocks) -> Blocks {
    let workspace = &project.workspace;
    candidates.retain(|block| {
        workspace
            .resources
            .get(block)
            .is_some_and(|resource| resource.ignored_arguments.is_empty())
    });
    let sought = Sought {
        functions: &ImpureFunction::NAMES,
        ..Sought::default()
    };
    workspace.users_of(sought, candidates)
}

/// Whether the block has a value that no plan shows, and that a change to such an input may alter.
/// An example is a `jsonencode()` of `timestamp()` and a variable.
pub fn may_hide_input(project: &Project, block: &ResourceAddress, changed: Input) -> bool {
    let unknown = Sought {
        functions: &["bcrypt", "timestamp", "uuid"],
        ..Sought::default()
    };
    let inputs = Sought {
        variables: changed >= Input::Variables,
        files: true,
        ..Sought::default()
    };
    project.workspace.combines(block, [unknown, inputs])
}

/// Of the blocks that earlier steps have frozen, those that this step's plan reaches and that have
/// no change left. Freezing them at once spares a plan.
pub fn still_frozen(facts: Facts<'_>, step: &Step, earlier: &BTreeSet<Declaration>) -> Frozen {
    let workspace = &facts.project.workspace;
    let mut frozen = Frozen::default();
    if earlier.is_empty() {
        return frozen;
    }
    let reached = workspace.with_ancestors(&step.blocks);
    for declaration in earlier {
        let calls = workspace.blocks_of(declaration);
        let is_finished = |block: &ResourceAddress| {
            facts.done.blocks.contains(block) || !step.allowed.contains(block)
        };
        let is_reached = step.is_untargeted || !calls.is_disjoint(&reached);
        if is_reached && calls.iter().all(is_finished) {
            frozen.blocks.insert(declaration.clone());
        }
    }
    frozen
}

/// Adds each block that `plan` would change again, unless freezing it would hide a change that is
/// due. Returns whether it has added any.
pub fn freeze_more(facts: Facts<'_>, step: &Step, plan: &Plan, frozen: &mut Frozen) -> bool {
    let mut has_added = false;
    for declaration in repeated_declarations(facts, plan) {
        if !frozen.blocks.contains(&declaration)
            && let Some(replace) = due_replacements(facts, step, plan, &declaration)
        {
            frozen.blocks.insert(declaration);
            frozen.replace.extend(replace);
            has_added = true;
        }
    }
    has_added
}

/// Refuses a plan whose override file a `fileset()` would list. Its apply would fail half-way.
pub fn check_filesets(project: &Project, request: &PlanRequest) -> Result<()> {
    let frozen = request.frozen.iter().map(|block| &block.module);
    for module in BTreeSet::from_iter(frozen.chain(request.pinned.keys())) {
        if let Some(location) = project.workspace.fileset_over(module) {
            return Err(override_is_listed(format!(
                "the `fileset()` in {location} would list {OVERRIDE_FILE}"
            )));
        }
    }
    Ok(())
}

/// Freezing only takes changes away, unless a `fileset()` with a computed path lists the file.
pub fn check_nothing_added(before: &Plan, frozen: &Plan) -> Result<()> {
    let known = before.named();
    let mut added = frozen.named();
    added.retain(|address| address.is_managed() && !known.contains(address));
    if added.is_empty() || !before.errors.is_empty() {
        return Ok(());
    }
    Err(override_is_listed(format!(
        "with {OVERRIDE_FILE}, the plan would also change {}",
        some_of(added)
    )))
}

fn override_is_listed(title: String) -> Problem {
    Problem::failed(title)
        .note("this plan needs that file, so that each change is made once and with one value")
        .hint("narrow the pattern of the `fileset()`, so that it does not match that name")
}

fn repeated_declarations(facts: Facts<'_>, plan: &Plan) -> BTreeSet<Declaration> {
    let workspace = &facts.project.workspace;
    let repeats = in_plan(facts, plan).into_iter();
    repeats
        .filter_map(|change| workspace.declaration_of(&change.address.block()))
        .collect()
}

/// The instances of this declaration that the plan replaces for the first time. It is None if one
/// of them may have an update left, which no flag can bring back into a frozen plan.
fn due_replacements(
    facts: Facts<'_>,
    step: &Step,
    plan: &Plan,
    declaration: &Declaration,
) -> Option<Vec<InstanceAddress>> {
    let Facts {
        project,
        state,
        done,
        ..
    } = facts;
    let mut unfinished = project.workspace.blocks_of(declaration);
    unfinished.retain(|block| step.allowed.contains(block) && !done.blocks.contains(block));
    let is_due = |address: &InstanceAddress| {
        unfinished.contains(&address.block()) && !done.changed.contains_key(address)
    };
    if !plan.errors.is_empty() {
        let named = plan.named();
        let mut stored = state.managed().map(|instance| &instance.address);
        if stored.any(|address| is_due(address) && !named.contains(address)) {
            return None;
        }
    }
    let mut replace = Vec::new();
    for change in plan.changes.iter().filter(|change| is_due(&change.address)) {
        // A provider that cannot reach its server plans to create the objects that it has.
        let may_be_misjudged = state.stored_for(change).is_some()
            && project.gated_provider(&change.address.block()).is_some();
        match change.action {
            Action::Update => return None,
            Action::Create if may_be_misjudged => return None,
            Action::Replace => replace.push(change.address.clone()),
            _ => {}
        }
    }
    Some(replace)
}

/// A refresh leaves out an output that is unknown until an apply, as with `timestamp()`, and keeps
/// one that has left the code. And OpenTofu 1.11 refuses an untargeted refresh if the code has an
/// ephemeral resource.
fn can_refresh_store_outputs(project: &Project, state: &State) -> bool {
    let impure = Sought {
        functions: &ImpureFunction::NAMES,
        ..Sought::default()
    };
    let mut blocks = project.workspace.resources.keys();
    let has_ephemeral = blocks.any(|block| block.resource.mode == Mode::Ephemeral);
    let mut stored = state.outputs.keys();
    let has_removed_output = stored.any(|name| !project.workspace.outputs.contains_key(name));
    !has_ephemeral && !has_removed_output && !project.workspace.is_in_output(impure)
}

/// If targets are enough to keep the repeats out of an untargeted plan, returns the blocks to
/// target. There may be none.
pub fn blocks_around(facts: Facts<'_>, step: &Step, plan: &Plan) -> Option<Blocks> {
    let Facts { project, state, .. } = facts;
    let repeats = in_plan(facts, plan);
    if repeats.is_empty() || !plan.errors.is_empty() {
        return None;
    }
    if !can_refresh_store_outputs(project, state) {
        return None;
    }
    let repeated = repeats.iter().map(|change| change.address.block());
    let out_of_reach = transitive_closure(repeated, &[&project.children]);
    let mut wanted = Blocks::new();
    for change in &plan.changes {
        if change.address.is_managed() && !is_repeat(facts, change) {
            wanted.insert(change.address.block());
        }
    }
    if !wanted.is_disjoint(&out_of_reach) {
        return None;
    }
    // A later refresh would give the output another value than the resource has.
    for (source, readers) in made_up::readers(facts) {
        if source.is_in_output && !readers.is_disjoint(&wanted) {
            return None;
        }
    }
    let can_freeze = repeated_declarations(facts, plan)
        .iter()
        .all(|declaration| due_replacements(facts, step, plan, declaration).is_some());
    // A block inherits `create_before_destroy` only from a dependent in the same plan.
    let mut heirs = project.create_before_destroy_blocks();
    heirs.retain(|block| {
        project
            .workspace
            .resources
            .get(block)
            .is_some_and(|resource| !resource.create_before_destroy)
    });
    let replaces_heir = plan.changes.iter().any(|change| {
        let block = change.address.block();
        change.action == Action::Replace && wanted.contains(&block) && heirs.contains(&block)
    });
    let reaches_heir = !project
        .workspace
        .with_ancestors(&wanted)
        .is_disjoint(&heirs);
    if replaces_heir || (reaches_heir && can_freeze) {
        return None;
    }
    if !plans::has_stale_dependencies(project, state) {
        return Some(wanted);
    }
    // An apply stores the dependencies only of the resources that its plan reaches.
    let unreached = State {
        instances: state.in_blocks(&out_of_reach).cloned().collect(),
        ..State::default()
    };
    if can_freeze && plans::has_stale_dependencies(project, &unreached) {
        return None;
    }
    Some(&step.allowed - &out_of_reach)
}
