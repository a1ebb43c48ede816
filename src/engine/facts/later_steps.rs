//! Decides which faults of a later step are certain before the first step is applied.
//!
//! One apply would build nothing if a condition or an expression fails anywhere. But an earlier
//! step or a hook may still change what such a condition reads, and then the run must go on.

use std::collections::BTreeSet;

use super::Facts;
use super::step::Step;
use super::survey::Survey;
use crate::model::address::{Blocks, ProviderAddress, ResourceAddress};
use crate::model::change::Diagnostic;
use crate::model::planned::UNKNOWN;
use crate::model::state::State;
use crate::ports::terraform::Plan;
use crate::project::config::Hook;
use crate::project::order::{Positions, transitive_closure};
use crate::project::workspace::Condition;
use crate::project::{Project, is_local_file};

/// The providers whose blocks may write files, besides those of `is_local_file`.
const FILE_WRITERS: [&str; 3] = ["archive", "external", "shell"];

/// The providers whose data sources can reach any server, a cluster too.
const GENERAL_CLIENTS: [&str; 3] = ["external", "http", "shell"];

/// The summaries of the errors that come from an expression's values alone, and from no provider.
const EVALUATION_ERRORS: [&str; 8] = [
    "Attempt to get attribute from null value",
    "Attempt to index null value",
    "Error in function call",
    "Invalid function argument",
    "Invalid index",
    "Invalid operand",
    "Invalid template interpolation value",
    "Unsupported attribute",
];

/// What a run has still to do, as far as it can change the inputs of a step.
pub struct LaterSteps<'a> {
    facts: Facts<'a>,
    positions: Positions,
    /// The first stage whose steps follow a hook that is yet to run.
    first_stage_after_hook: Option<usize>,
    /// The first step that has a provisioner, an action or a resource that writes files.
    first_writer: Option<usize>,
}

impl<'a> LaterSteps<'a> {
    /// `has_run` tells whether a stage's hook is over.
    pub fn new(facts: Facts<'a>, has_run: impl Fn(usize, Hook) -> bool) -> Self {
        let project = facts.project;
        let positions = project.positions(facts.state);
        let mut after_hooks = BTreeSet::new();
        for stage in 0..project.split.stages.len() {
            for (hook, next_stage) in [(Hook::BeforeUp, stage), (Hook::AfterUp, stage + 1)] {
                if !project.commands(stage, hook).is_empty() && !has_run(stage, hook) {
                    after_hooks.insert(next_stage);
                }
            }
        }
        let writers = positions
            .iter()
            .filter(|(block, _)| may_write_files(project, block));
        Self {
            facts,
            first_stage_after_hook: after_hooks.first().copied(),
            first_writer: writers.map(|(_, position)| *position).min(),
            positions,
        }
    }

    /// Whether a plan of more than the first step could find a condition that must stop the run.
    pub fn have_conditions(&self, conditions: &[Condition], first: &Step) -> bool {
        !first.is_untargeted
            && conditions
                .iter()
                .any(|condition| !is_checked_by(first, condition) && self.is_final(condition))
    }

    /// Whether `console` could find a condition that must stop the run.
    pub fn have_conditions_for_console(&self, conditions: &[Condition]) -> bool {
        let mut conditions = conditions.iter();
        conditions.any(|condition| condition.needs_no_plan && self.is_final(condition))
    }

    /// The conditions that must stop the run if they are false, and that guard one of these blocks,
    /// which a plan has not reached.
    pub fn unplanned_conditions<'c>(
        &self,
        conditions: &'c [Condition],
        first: &Step,
        unplanned: &Blocks,
    ) -> Vec<&'c Condition> {
        // A selection may leave out any instance, and Terraform then skips its conditions.
        if self.facts.request.selection.is_made() {
            return Vec::new();
        }
        let mut found = Vec::from_iter(conditions);
        found.retain(|condition| {
            let is_unplanned =
                condition.guarded.is_empty() || !condition.guarded.is_disjoint(unplanned);
            is_unplanned
                && !self.awaits_file(condition)
                && !is_checked_by(first, condition)
                && self.is_final(condition)
        });
        found
    }

    /// A data source writes its files during the plan, and `console` does not read it.
    fn awaits_file(&self, condition: &Condition) -> bool {
        let project = self.facts.project;
        condition.calls_file_function
            && project
                .workspace
                .with_ancestors(&condition.guarded)
                .iter()
                .any(|block| !block.is_managed() && may_write_files(project, block))
    }

    /// The errors in expressions that read only variables and constants. The last step has no
    /// targets, so it would run into them, unless a hook changes a variable first.
    pub fn failed_expressions(&self, errors: &[Diagnostic]) -> Vec<Diagnostic> {
        let project = self.facts.project;
        let last_stage = project.step_stages[project.last_position()];
        if !self.facts.request.covers_everything() || self.follows_hook(last_stage) {
            return Vec::new();
        }
        let is_certain = |error: &&Diagnostic| {
            EVALUATION_ERRORS.contains(&error.summary.as_str())
                && error
                    .location
                    .as_ref()
                    .is_some_and(|at| project.workspace.reads_only_variables_at(at))
        };
        errors.iter().filter(is_certain).cloned().collect()
    }

    /// The errors from conditions that nothing can make true before their step.
    pub fn failed_conditions(
        &self,
        conditions: &[Condition],
        errors: &[Diagnostic],
    ) -> Vec<Diagnostic> {
        let mut failed = Vec::new();
        for error in errors {
            // If a module is called twice, the error does not say for which call it is.
            let mut candidates = conditions
                .iter()
                .filter(|condition| condition.is_failed_in(error))
                .peekable();
            if candidates.peek().is_some() && candidates.all(|condition| self.is_final(condition)) {
                failed.push(error.clone());
            }
        }
        failed
    }

    /// Whether the run comes to this condition, and finds its inputs as they are now.
    fn is_final(&self, condition: &Condition) -> bool {
        let project = self.facts.project;
        let guarded = condition.guarded.iter();
        let position = guarded.filter_map(|block| self.positions.get(block)).max();
        let position = position.copied().unwrap_or(project.last_position());
        let stage = project.step_stages[position];
        let file_may_change =
            condition.may_read_file && self.first_writer.is_some_and(|writer| writer < position);
        self.facts.request.covers_stage(stage)
            && !self.follows_hook(stage)
            && !condition.reads_lookup
            && !file_may_change
    }

    /// Whether a hook is yet to run before this block's step.
    pub fn comes_after_hook(&self, block: &ResourceAddress) -> bool {
        self.follows_hook(self.facts.project.stage_of(&self.positions, block))
    }

    fn follows_hook(&self, stage: usize) -> bool {
        self.first_stage_after_hook
            .is_some_and(|first| first <= stage)
    }

    /// Whether the run comes to this block, and nothing may write a file for it first.
    pub fn finds_files_unchanged(&self, block: &ResourceAddress) -> bool {
        let stage = self.facts.project.stage_of(&self.positions, block);
        // Helm reads a chart during the apply, so a writer in the same step can be early enough.
        let follows_writer = self
            .first_writer
            .is_some_and(|writer| writer <= self.positions[block]);
        self.facts.request.covers_block(stage, block)
            && !self.follows_hook(stage)
            && !follows_writer
    }
}

/// The planned values from which `console` gets the result that a plan would. A plan's JSON does
/// not tell a set from a list or a map from an object, so only strings, numbers and bools are known.
pub fn values_for_conditions(planned: State, unplanned: &Blocks) -> State {
    let mut instances = Vec::from_iter(planned.instances);
    instances.retain(|instance| !unplanned.contains(&instance.address.block()));
    for instance in &mut instances {
        let attributes = instance.attributes.as_object_mut().into_iter();
        for value in attributes.flat_map(|all| all.values_mut()) {
            if value.is_array() || value.is_object() {
                *value = UNKNOWN.into();
            }
        }
    }
    State {
        instances: instances.into_iter().collect(),
        ..State::default()
    }
}

fn is_checked_by(step: &Step, condition: &Condition) -> bool {
    !condition.guarded.is_empty() && condition.guarded.is_subset(&step.allowed)
}

/// Whether the error is from a condition that guards only this step's blocks or their ancestors.
/// Terraform gives such an error no address.
pub fn fails_condition_of(step: &Step, conditions: &[Condition], error: &Diagnostic) -> bool {
    let mut candidates = conditions
        .iter()
        .filter(|condition| condition.is_failed_in(error))
        .peekable();
    candidates.peek().is_some() && candidates.all(|condition| is_checked_by(step, condition))
}

/// Whether Helm is sure to need this release's chart. It needs none for a block without instances,
/// and Helm provider 2 needs none for a release without changes.
pub fn needs_chart(facts: Facts<'_>, release: &ResourceAddress, survey: Option<&Survey>) -> bool {
    let is_new = !facts.state.blocks().contains(release);
    (is_new && facts.project.workspace.has_one_instance(release))
        || survey.is_some_and(|survey| installs(&survey.plan, release))
}

/// Whether the plan sets values for the release, or has failed on its chart.
pub fn installs(plan: &Plan, release: &ResourceAddress) -> bool {
    let mut changes = plan.changes.iter();
    let is_changed = changes.any(|change| {
        change.address.block() == *release && super::step::sets_values(change.action)
    });
    let has_failed = plan.errors.iter().any(|error| {
        let is_own = error.address.iter().any(|at| at.block() == *release);
        is_own && error.text().contains("not found")
    });
    is_changed || has_failed
}

fn may_write_files(project: &Project, block: &ResourceAddress) -> bool {
    let workspace = &project.workspace;
    let resource = workspace.resources.get(block);
    resource.is_some_and(|resource| {
        let writes = is_local_file(block)
            || FILE_WRITERS.contains(&resource.provider.r#type())
            || workspace.has_provisioner(block)
            || !workspace.action_events(block).is_empty();
        writes && !resource.disabled
    })
}

/// The blocks that a plan can cover before any cluster or other server exists. A provider whose
/// address is unknown falls back to localhost or to the ambient kubeconfig, so this leaves out each
/// block whose plan may send a request through one, and all that depends on such a block.
pub fn plannable_without_servers(project: &Project) -> Blocks {
    let all = Blocks::from_iter(project.workspace.resources.keys().cloned());
    let dialling = all.iter().filter(|block| may_dial(project, block)).cloned();
    &all - &transitive_closure(dialling, &[&project.children])
}

/// Whether a plan may use the environment's kubeconfig, and can only do so by mistake: each cluster
/// provider names a host of its own, which is yet to be built.
pub fn may_reach_ambient_cluster(project: &Project, state: &State) -> bool {
    let workspace = &project.workspace;
    let backend = workspace.backend.as_ref();
    if backend.is_some_and(|backend| backend.kind == "kubernetes") {
        return false;
    }
    let is_host = |argument: &String| argument.rsplit('.').next() == Some("host");
    let mut may_reach = false;
    for block in workspace.resources.keys() {
        let Some(provider) = project.cluster_provider(block) else {
            continue;
        };
        let declared = workspace.providers.get(provider);
        let names_host = declared.is_some_and(|declared| declared.arguments.iter().any(is_host));
        if !names_host || !is_unbuilt(project, state, provider) {
            return false;
        }
        may_reach |= may_dial(project, block);
    }
    may_reach
}

fn is_unbuilt(project: &Project, state: &State, provider: &ProviderAddress) -> bool {
    if !project.hosts(provider).is_empty() {
        return !project.has_server(state, provider);
    }
    // The catalogue does not know this cluster's type.
    let built = state.blocks();
    let mut inputs = project.inputs(provider);
    let mut users = project.providers_of(state.managed()).into_iter();
    inputs.any(|input| input.is_managed() && !built.contains(input))
        && !users.any(|user| user.block() == *provider)
}

fn may_dial(project: &Project, block: &ResourceAddress) -> bool {
    let workspace = &project.workspace;
    let resource = &workspace.resources[block];
    let provider = &resource.provider;
    if !project.has_gate(provider) {
        let is_read = !block.is_managed() && !resource.disabled;
        return is_read && GENERAL_CLIENTS.contains(&provider.r#type());
    }
    // Some providers log in as soon as they are configured, even for a disabled block.
    if !matches!(&*provider.source, "hashicorp/kubernetes" | "hashicorp/helm") {
        return true;
    }
    if resource.disabled {
        return false;
    }
    if !block.is_managed() || workspace.is_imported(block) {
        return true;
    }
    match &*block.resource.r#type {
        "kubernetes_manifest" => true,
        "helm_release" => {
            let renders_manifest = workspace.providers[provider]
                .arguments
                .contains("experiments");
            renders_manifest || workspace.has_argument(block, "upgrade_install")
        }
        _ => false,
    }
}
