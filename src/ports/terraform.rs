//! What the engine asks of Terraform.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::time::Instant;

use super::cloud::{Answer, CloudProvider, Doomed, Question, Unanswered};
use crate::engine::writer::permit::Permit;
use crate::model::address::{InstanceAddress, Target};
use crate::model::change::{Action, Change, Diagnostic};
use crate::model::edits::Edits;
use crate::model::planned::Planned;
use crate::model::problem::Problem;
use crate::model::state::{State, Version};
use crate::model::status::Lock;

pub type IsWanted<'a> = &'a dyn Fn(&Section) -> bool;

/// What a line of a diff belongs to.
#[derive(Debug, PartialEq, Eq)]
pub enum Section {
    Prose,
    Resource(InstanceAddress),
    Outputs,
}

/// A plan or an apply that Terraform reports as failed is `Ok`, with its errors inside.
#[async_trait(?Send)]
pub trait Terraform {
    /// The command that a user would type, such as `terraform -chdir=infra`.
    fn command(&self) -> String;
    /// The same with a subcommand and the run's variables, whose values are left to fill in.
    fn command_with_variables(&self, subcommand: &str) -> String;
    /// What a user would type to push `errored.tfstate` and be rid of it.
    fn command_to_save_errored_state(&self) -> String;
    /// Adds what must come before the Terraform commands in a problem's hints.
    fn complete_advice(&self, problem: Problem) -> Problem;
    async fn state(&self) -> Result<State, Problem>;
    async fn plan(&self, request: &PlanRequest) -> Result<Plan, Problem>;
    async fn apply(&self, _: &Permit, plan: &Plan) -> Result<Applied, Problem>;
    /// The state as this plan's refresh found it, with data sources read anew.
    async fn refreshed(&self, plan: &Plan) -> Result<State, Problem>;
    /// Emits these sections of the plan's text. It is rendered once, however often it is asked for.
    async fn show(&self, plan: &Plan, is_wanted: IsWanted<'_>) -> Result<(), Problem>;
    /// Writes the plan as JSON to a private file.
    async fn plan_json(&self, plan: &Plan) -> Result<PathBuf, Problem>;
    /// The values that the plan sets. Text that differs between any two plans or checkouts, such as
    /// a data source's token, is blanked.
    async fn edits(&self, plan: &Plan) -> Result<Edits, Problem>;
    /// What the plan gives this resource, without sensitive values.
    async fn planned_values(&self, plan: &Plan, address: &InstanceAddress) -> Option<Value>;
    /// What the plan gives every resource. A failed plan has what it got to.
    async fn planned(&self, plan: &Plan) -> Result<Planned, Problem>;
    /// The arguments to which the plan gives something sensitive.
    async fn sensitive_arguments(
        &self,
        plan: &Plan,
        address: &InstanceAddress,
    ) -> Option<BTreeSet<String>>;
    /// Tells the run's `Secrets` the values of sensitive variables, before foreign text is shown.
    async fn learn_secrets(&self);
    /// Runs `console` on a configuration that has no providers, with this run's variables.
    async fn console(&self, files: &[(&str, &str)], expression: &str) -> Result<String, Problem>;
    /// Reads data sources outside the workspace, in one call, and answers in their order. A failed
    /// read spoils no other, but a type or an argument that the provider lacks spoils all.
    async fn ask(
        &self,
        provider: &CloudProvider,
        questions: &[Question],
        limit: Duration,
    ) -> Result<Vec<Answer>, Unanswered>;
    /// Plans to delete these outside the workspace, type by type. Those of a type must be adjacent.
    async fn plan_sweep(
        &self,
        provider: &CloudProvider,
        doomed: &[Doomed],
    ) -> Result<Plan, Problem>;
    /// Applies such a plan.
    async fn sweep(&self, _: &Permit, plan: &Plan) -> Result<Applied, Problem>;
    /// Like each of the next three edits, this first saves a backup of the state and returns its
    /// path. If it cannot make one, it fails and edits nothing.
    async fn import(
        &self,
        _: &Permit,
        address: &InstanceAddress,
        id: &str,
    ) -> Result<PathBuf, Problem>;
    /// Removes these objects from the state.
    async fn forget(&self, _: &Permit, addresses: &[InstanceAddress]) -> Result<PathBuf, Problem>;
    /// Removes the identities of these objects. Fails unless each has one that holds only nulls.
    async fn clear_identities(
        &self,
        _: &Permit,
        addresses: &BTreeSet<InstanceAddress>,
    ) -> Result<PathBuf, Problem>;
    /// Puts objects back into the state, as they were before this plan was applied.
    async fn restore(
        &self,
        _: &Permit,
        plan: &Plan,
        addresses: &BTreeSet<InstanceAddress>,
    ) -> Result<PathBuf, Problem>;
    /// Looks at the state's lock without taking it.
    async fn lock(&self) -> Lock;
    /// Deletes the Terraform workspace or GitLab's managed state.
    async fn remove_state(&self, _: &Permit) -> Result<(), Problem>;
    /// Keeps the private folder beyond the run, and says where it is.
    fn keep_files(&self) -> PathBuf;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanMode {
    Normal,
    RefreshOnly,
    Destroy { refresh: bool },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Whole,
    /// An empty list is an error: Terraform would read it as everything.
    Targets(Vec<Target>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanRequest {
    pub mode: PlanMode,
    pub scope: Scope,
    pub replace: Vec<InstanceAddress>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub request: PlanRequest,
    pub file: PathBuf,
    pub made: Instant,
    pub took: Duration,
    /// The state that it was made from, where the file tells.
    pub based_on: Option<Version>,
    /// True as well when only outputs change.
    pub has_changes: bool,
    /// A plan that fails still lists what it got to.
    pub changes: Vec<Change>,
    /// The address of each `action` that the apply would run, once for each time.
    pub invocations: Vec<String>,
    /// Objects in the state that the refresh did not find.
    pub vanished: BTreeSet<InstanceAddress>,
    pub errors: Vec<Diagnostic>,
}

impl Plan {
    /// The addresses that it changes, old and new.
    pub fn named(&self) -> BTreeSet<&InstanceAddress> {
        let changes = self.changes.iter();
        changes
            .flat_map(|it| it.moved_from.iter().chain([&it.address]))
            .collect()
    }

    /// False only for a destroy plan that was told not to refresh.
    pub fn is_refreshed(&self) -> bool {
        self.request.mode != PlanMode::Destroy { refresh: false }
    }

    pub fn covers(&self, address: &InstanceAddress) -> bool {
        match &self.request.scope {
            Scope::Whole => true,
            Scope::Targets(targets) => targets.iter().any(|target| target.covers(address)),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub begun: BTreeSet<InstanceAddress>,
    /// A replacement appears as a delete and a create.
    pub done: Vec<(InstanceAddress, Action)>,
    /// The address of each `action` that ran to its end.
    pub invoked: Vec<String>,
    pub errors: Vec<Diagnostic>,
}
