//! Runs Terraform or OpenTofu and reads what they write.

mod actions;
mod advice;
mod arguments;
mod ask;
pub mod backend;
pub mod binary;
mod completeness;
mod console;
mod diff;
mod disk;
mod edits;
pub mod extra_arguments;
pub mod handover;
mod init;
mod launch;
mod local_state;
mod lock;
mod managed_state;
mod marks;
mod messages;
mod plan_file;
mod planned;
pub mod pod;
mod pull;
mod relay;
mod render;
mod scratch;
mod sensitive;
mod state_backup;
mod state_edits;
mod state_file;
mod state_text;
mod streams;
mod sweep;
#[cfg(test)]
mod tests;
mod workspaces;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::time::Instant;

use self::binary::Binary;
use self::disk::file_problem;
use self::relay::Relay;
use self::sensitive::SensitiveValues;
pub use self::streams::is_stream;
use crate::engine::writer::permit::Permit;
use crate::model::Environment;
use crate::model::address::{InstanceAddress, ResourceAddress};
use crate::model::change::Diagnostic;
use crate::model::edits::Edits;
use crate::model::event::{Event, Events};
use crate::model::planned::Planned;
use crate::model::problem::Problem;
use crate::model::state::State;
use crate::model::status::Lock;
use crate::model::stop::Stop;
use crate::ports::cloud::{Answer, CloudProvider, Doomed, Question, Unanswered};
use crate::ports::terraform::{Applied, IsWanted, Plan, PlanRequest, Terraform};
use crate::process::private_folder::PrivateFolder;

/// All that stays the same from one call to the next.
#[derive(Clone, Debug)]
pub struct Settings {
    pub binary: Binary,
    /// The root module.
    pub directory: PathBuf,
    pub data_directory: PathBuf,
    /// Terraform's whole environment.
    pub environment: Environment,
    /// Later ones win.
    pub variables: Vec<Variables>,
    /// `key=value`, or the path of a file.
    pub backend_config: Vec<String>,
    /// A Terraform workspace to select, and to create if need be.
    pub workspace: Option<String>,
    /// None runs without the lock.
    pub lock_timeout: Option<Duration>,
    pub parallelism: Option<u32>,
    /// False leaves every provider to Terraform.
    pub relay: bool,
}

/// One `-var` or `-var-file`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Variables {
    /// `NAME=VALUE`
    Pair(String),
    File(PathBuf),
}

/// The name in `NAME=VALUE`.
fn variable_name(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(name, _)| name)
}

/// Says which resources' attributes are kept whole when a state is read.
pub type KeepWhole<'a> = Box<dyn Fn(&ResourceAddress) -> bool + 'a>;

pub struct Driver<'a> {
    pub settings: Settings,
    pub keep_whole: KeepWhole<'a>,
    /// The root module has OpenTofu encrypt the state.
    pub code_encrypts: bool,
    /// The state does not exist, and is taken for empty, since reading it would create it.
    pub is_absent: bool,
    /// The workspace exists only for this plan, so the lineage of its empty state means nothing.
    pub is_temporary: bool,
    has_read_state: Cell<bool>,
    folder: &'a PrivateFolder,
    stop: &'a Stop,
    events: &'a dyn Events,
    /// Every plan repeats the configuration's warnings.
    warnings_shown: RefCell<BTreeSet<String>>,
    sensitive: SensitiveValues,
    /// Held while `show` runs, so that a second reader of a plan waits for the first one's file.
    rendering: tokio::sync::Mutex<()>,
    relay: Relay,
}

impl<'a> Driver<'a> {
    pub fn new(
        settings: Settings,
        folder: &'a PrivateFolder,
        stop: &'a Stop,
        events: &'a dyn Events,
    ) -> Self {
        let keep_whole = Box::new(|_: &ResourceAddress| false);
        Self {
            settings,
            keep_whole,
            code_encrypts: false,
            is_absent: false,
            is_temporary: false,
            has_read_state: Cell::new(false),
            folder,
            stop,
            events,
            warnings_shown: RefCell::default(),
            sensitive: SensitiveValues::default(),
            rendering: tokio::sync::Mutex::default(),
            relay: Relay::default(),
        }
    }

    async fn read_state(&self) -> Result<State, Problem> {
        if self.is_absent {
            return Ok(State::default());
        }
        // Reading the file spares a call, unless it is encrypted or being written just now.
        if let Some(local) = local_state::path(&self.settings)
            && let Ok(state) = state_file::read(&local, &self.keep_whole)
        {
            self.learn_from_state(&local);
            return Ok(state);
        }
        let pulled = self.pull_state().await?;
        self.learn_from_state(&pulled);
        let state = state_file::read(&pulled, &self.keep_whole);
        let _ = fs::remove_file(pulled);
        state.map_err(|error| Problem::failed(format!("cannot read the state: {error}")))
    }
}

#[async_trait(?Send)]
impl Terraform for Driver<'_> {
    fn command(&self) -> String {
        advice::command(&self.settings)
    }

    fn command_with_variables(&self, subcommand: &str) -> String {
        advice::command_with_variables(&self.settings, self.folder, subcommand)
    }

    fn command_to_save_errored_state(&self) -> String {
        advice::save_errored_state(&self.settings, self.folder)
    }

    fn complete_advice(&self, problem: Problem) -> Problem {
        advice::complete(&self.settings, problem)
    }

    async fn state(&self) -> Result<State, Problem> {
        let state = self.without_temporary_lineage(self.read_state().await?);
        self.say_if_new(&state).await;
        let resources = state.instances.iter().map(|it| &it.address.resource);
        self.relay.keep_types(resources.map(|it| &it.r#type));
        Ok(state)
    }

    async fn plan(&self, request: &PlanRequest) -> Result<Plan, Problem> {
        let file = self.folder.fresh("plan");
        let made = Instant::now();
        let arguments = arguments::plan(&self.settings, request, &file)?;
        let (status, heard) = self.stream(arguments).await?;
        if heard.ran_remotely {
            return Err(Problem::usage("this workspace runs Terraform remotely")
                .hint("set its execution mode to local; the state can stay where it is"));
        }
        let succeeded = matches!(status.code(), Some(0 | 2));

        if let Some(unknown) = &heard.unknown_change {
            return Err(
                Problem::failed(format!("the plan holds an unknown change: {unknown}"))
                    .hint("apply it with plain Terraform, or use a newer stagectl"),
            );
        }
        let is_whole = succeeded && heard.is_whole_plan();
        // Some errors are expected of a plan, and the one that counts may not have been written.
        if !is_whole && disk::is_full(self.folder) {
            let mut problem = disk::full().note("the plan was cut short, and is not applied");
            problem.diagnostics = heard.applied.errors;
            return Err(problem);
        }
        if !is_whole && succeeded {
            return Err(Problem::failed("the plan's list of changes was cut short")
                .note("what is not listed cannot be checked, so the plan is not applied")
                .hint(
                    "check that TMPDIR has room, and that no wrapper filters Terraform's output",
                ));
        }
        Ok(Plan {
            request: request.clone(),
            based_on: plan_file::version(&file).filter(|_| !self.is_temporary),
            file,
            made,
            took: made.elapsed(),
            has_changes: status.code() == Some(2),
            changes: heard.changes,
            invocations: heard.invocations,
            vanished: heard.vanished,
            errors: heard.applied.errors,
        })
    }

    async fn apply(&self, _: &Permit, plan: &Plan) -> Result<Applied, Problem> {
        self.learn_before_apply(plan).await?;
        self.keep_state_before(plan).await?;
        let (status, mut heard) = self
            .stream(arguments::apply(&self.settings, &plan.file))
            .await?;
        if status.success() && heard.is_whole_apply() {
            return Ok(heard.applied);
        }
        let full = disk::is_full(self.folder).then(|| disk::full().title);
        if status.success() {
            let cause = full
                .map(|title| format!(", since {title}"))
                .unwrap_or_default();
            let message = format!("the apply succeeded, but its log was cut short{cause}");
            self.events.emit(Event::Warned { message });
            return Ok(completeness::all_applied(&plan.changes));
        }
        heard.applied.errors.extend(full.map(|summary| Diagnostic {
            summary,
            detail: format!(
                "The apply may have changed more than its log says; {}.",
                disk::ADVICE
            ),
            ..Diagnostic::default()
        }));
        heard.expect_success(false, status);
        Ok(heard.applied)
    }

    async fn refreshed(&self, plan: &Plan) -> Result<State, Problem> {
        match plan_file::refreshed(&plan.file, &self.keep_whole) {
            Ok(state) => Ok(state),
            // OpenTofu can encrypt its plans.
            Err(_) => plan_file::refreshed_from_json(&self.plan_json(plan).await?)
                .map_err(|error| Problem::failed(format!("cannot read the plan: {error}"))),
        }
    }

    async fn show(&self, plan: &Plan, is_wanted: IsWanted<'_>) -> Result<(), Problem> {
        self.learn_from_plan(&plan.file).await?;
        let file = File::open(self.plan_as_text(&plan.file).await?).map_err(file_problem)?;
        let emit = |diff: String| {
            let diff = self.sensitive.secrets.mask_diff(&diff).into_owned();
            self.events.emit(Event::DiffRendered { diff });
        };
        diff::cut(BufReader::new(file), is_wanted, emit).map_err(file_problem)
    }

    async fn plan_json(&self, plan: &Plan) -> Result<PathBuf, Problem> {
        self.plan_as_json(&plan.file).await
    }

    async fn edits(&self, plan: &Plan) -> Result<Edits, Problem> {
        let json = self.plan_json(plan).await?;
        edits::read(&json, &self.settings.data_directory).map_err(file_problem)
    }

    async fn planned_values(&self, plan: &Plan, address: &InstanceAddress) -> Option<Value> {
        plan_file::planned_values(&self.plan_json(plan).await.ok()?, address)
    }

    async fn planned(&self, plan: &Plan) -> Result<Planned, Problem> {
        let json = plan_file::read_json(&self.plan_json(plan).await?);
        Ok(planned::read(&json.map_err(file_problem)?))
    }

    async fn sensitive_arguments(
        &self,
        plan: &Plan,
        address: &InstanceAddress,
    ) -> Option<BTreeSet<String>> {
        plan_file::sensitive_arguments(&self.plan_json(plan).await.ok()?, address)
    }

    async fn learn_secrets(&self) {
        self.learn_sensitive_values().await;
    }

    async fn console(&self, files: &[(&str, &str)], expression: &str) -> Result<String, Problem> {
        self.evaluate(files, expression).await
    }

    async fn ask(
        &self,
        provider: &CloudProvider,
        questions: &[Question],
        limit: Duration,
    ) -> Result<Vec<Answer>, Unanswered> {
        self.read_data(provider, questions, limit).await
    }

    async fn plan_sweep(
        &self,
        provider: &CloudProvider,
        doomed: &[Doomed],
    ) -> Result<Plan, Problem> {
        self.plan_deletes(provider, doomed).await
    }

    async fn sweep(&self, _: &Permit, plan: &Plan) -> Result<Applied, Problem> {
        self.apply_deletes(plan).await
    }

    async fn import(
        &self,
        _: &Permit,
        address: &InstanceAddress,
        id: &str,
    ) -> Result<PathBuf, Problem> {
        self.import_into_state(address, id).await
    }

    async fn forget(&self, _: &Permit, addresses: &[InstanceAddress]) -> Result<PathBuf, Problem> {
        self.remove_from_state(addresses).await
    }

    async fn clear_identities(
        &self,
        _: &Permit,
        addresses: &BTreeSet<InstanceAddress>,
    ) -> Result<PathBuf, Problem> {
        self.remove_identities(addresses).await
    }

    async fn restore(
        &self,
        _: &Permit,
        plan: &Plan,
        addresses: &BTreeSet<InstanceAddress>,
    ) -> Result<PathBuf, Problem> {
        self.put_back(plan, addresses).await
    }

    async fn lock(&self) -> Lock {
        self.look_at_lock().await
    }

    async fn remove_state(&self, _: &Permit) -> Result<(), Problem> {
        self.delete_state().await
    }

    fn keep_files(&self) -> PathBuf {
        self.folder.keep()
    }
}
