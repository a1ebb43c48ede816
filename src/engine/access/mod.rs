//! `Access` is everything that a run can do without changing anything: it reads the state, makes
//! plans, and reaches servers with the providers' own credentials.

pub mod answers;
pub mod cloud;
mod connections;
pub mod credentials;
pub mod evidence;
pub mod exec_plugins;
pub mod gate;
pub mod kubeconfig_writers;
pub mod kubeconfigs;
pub mod planning;
pub mod poll;
mod provider_keys;
pub mod releases;
pub mod requests;
mod tokens;
pub mod tunnels;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;

use self::connections::Connections;
use self::tokens::TokenHistory;
use self::tunnels::Tunnels;
use super::facts::errors;
use super::facts::inputs::{self, Inputs};
use super::facts::moves::{self, Moves};
use super::facts::request::Request;
use crate::model::address::{InstanceAddress, ProviderAddress, Providers};
use crate::model::change::Diagnostic;
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::model::program_summary::Fate;
use crate::model::quoted;
use crate::model::state::State;
use crate::model::stop::Stop;
use crate::ports::cluster::Network;
use crate::ports::host::Host;
use crate::ports::terraform::{Plan, Terraform};
use crate::project::workspace::{Evaluated, Pins, ProjectionContext, Wanted};
use crate::project::{Project, is_local_file};

#[derive(Clone, Copy)]
pub struct Ports<'a> {
    pub terraform: &'a dyn Terraform,
    pub network: &'a dyn Network,
    pub host: &'a dyn Host,
    pub source: &'a dyn Source,
    pub events: &'a dyn Events,
    pub stop: &'a Stop,
}

/// The files from which a project is read.
#[async_trait(?Send)]
pub trait Source {
    /// Lists the input files. Those of the kind `Other` can be many, so they need `with_others`.
    fn inputs(&self, project: &Project, with_others: bool) -> Inputs;
    async fn reload(&self) -> Result<Rc<Project>>;
}

pub struct Access<'a> {
    project: Rc<Project>,
    ports: Ports<'a>,
    context: ProjectionContext,
    /// The name of the run's environment, for hints.
    environment: Option<String>,
    /// The state as last read, with the pending `moved` blocks already applied to it.
    state: Rc<State>,
    moves: Moves,
    connections: Connections,
    token_history: TokenHistory,
    tunnels: Tunnels,
    /// A plan that is still valid. The next identical request gets it without a Terraform call.
    cached_plan: Option<Plan>,
    /// The refresh that holds these providers' credentials, while it can still be stored.
    renewal: Option<(Providers, Plan)>,
    /// What `--replace` has yet to replace.
    to_replace: Vec<InstanceAddress>,
    /// It is None until a step pins a value.
    pins: Option<Pins>,
    /// A plan has shown that someone else wrote the state during this run.
    state_changed_elsewhere: bool,
    /// The input files as they were when the run began, or when a hook last changed them.
    inputs: Inputs,
    /// The files of the state's `local_file` resources, now or earlier in the run.
    written: BTreeSet<PathBuf>,
}

impl<'a> Access<'a> {
    pub fn new(project: Rc<Project>, ports: Ports<'a>, context: ProjectionContext) -> Self {
        Self {
            project,
            ports,
            context,
            environment: None,
            state: Rc::default(),
            moves: Moves::new(),
            connections: Connections::default(),
            token_history: TokenHistory::default(),
            tunnels: Tunnels::default(),
            cached_plan: None,
            renewal: None,
            to_replace: Vec::new(),
            pins: None,
            state_changed_elsewhere: false,
            inputs: Inputs::default(),
            written: BTreeSet::new(),
        }
    }

    pub(super) fn start_run(&mut self, request: &Request) {
        self.to_replace.clone_from(&request.replace);
        self.environment.clone_from(&request.environment);
        self.accept_inputs();
    }

    pub(super) fn start_over(&mut self) {
        self.state_changed_elsewhere = false;
    }

    pub fn project(&self) -> &Rc<Project> {
        &self.project
    }

    /// The state as last read, with the pending `moved` blocks already applied to it.
    pub fn state(&self) -> &Rc<State> {
        &self.state
    }

    pub fn pending_moves(&self) -> &Moves {
        &self.moves
    }

    pub fn state_changed_elsewhere(&self) -> bool {
        self.state_changed_elsewhere
    }

    pub fn ports(&self) -> Ports<'a> {
        self.ports
    }

    pub fn terraform(&self) -> &'a dyn Terraform {
        self.ports.terraform
    }

    pub fn stop(&self) -> &'a Stop {
        self.ports.stop
    }

    /// The root module's folder.
    pub fn root(&self) -> &Path {
        &self.context.root
    }

    pub fn connections(&self) -> &Connections {
        &self.connections
    }

    pub fn has_a_tunnel_ended(&mut self) -> bool {
        self.tunnels.has_one_ended()
    }

    /// The tunnels stay open for as long as the result is kept.
    pub fn into_tunnels(self) -> Tunnels {
        self.tunnels
    }

    /// What `--replace` has yet to replace.
    pub fn to_replace(&self) -> &[InstanceAddress] {
        &self.to_replace
    }

    pub fn mark_replaced(&mut self, address: &InstanceAddress) {
        self.to_replace.retain(|wanted| wanted != address);
    }

    /// Fails if an input file has changed during the run.
    pub fn check_inputs(&self, is_approved: bool) -> Result<()> {
        let now = self.ports.source.inputs(&self.project, false);
        inputs::check(&self.inputs, &now, &self.written, is_approved)
    }

    /// Takes the input files as they are now as the baseline for `check_inputs`.
    pub fn accept_inputs(&mut self) {
        self.inputs = self.ports.source.inputs(&self.project, false);
    }

    /// Like `accept_inputs`, but only for templates, local charts and YAML files.
    pub fn accept_values_files(&mut self) {
        let now = self.ports.source.inputs(&self.project, false);
        inputs::accept_values(&mut self.inputs, now);
    }

    pub async fn reload_project(&mut self) -> Result<()> {
        self.project = self.ports.source.reload().await?;
        self.read_state().await
    }

    /// Prints a list. The last screen repeats its lines that open with `delete` or `replace`.
    pub fn list(&self, title: impl Into<String>, objects: impl IntoIterator<Item = impl ToString>) {
        self.list_as(Fate::PerLine, title, objects);
    }

    /// Prints a list that the last screen repeats whole, and counts.
    pub fn list_as(
        &self,
        fate: Fate,
        title: impl Into<String>,
        objects: impl IntoIterator<Item = impl ToString>,
    ) {
        self.emit(Event::ObjectsListed {
            fate,
            title: title.into(),
            objects: objects
                .into_iter()
                .map(|object| object.to_string())
                .collect(),
        });
    }

    pub fn list_invocations(&self, invocations: &[String]) {
        if !invocations.is_empty() {
            self.list_as(
                Fate::Invoked,
                "actions that the changes invoke",
                invocations,
            );
        }
    }

    pub fn emit(&self, event: Event) {
        self.ports.events.emit(event);
    }

    pub fn note(&self, message: impl Into<String>) {
        let message = message.into();
        self.emit(Event::Noted { message });
    }

    pub fn warn(&self, message: impl Into<String>) {
        let message = message.into();
        self.emit(Event::Warned { message });
    }

    pub fn failure(&self, title: impl Into<String>, errors: &[Diagnostic]) -> Problem {
        let terraform = self.ports.terraform.command();
        errors::explain(&self.project, Problem::failed(title), errors, &terraform)
    }

    /// Returns the `stagectl exec ... --` with which a hint runs a command in this provider's
    /// cluster, and in no other.
    pub fn exec_command(&self, provider: &ProviderAddress) -> String {
        let mut command = "stagectl exec".to_owned();
        if let Some(environment) = &self.environment {
            command += &format!(" --env {environment}");
        }
        if self.project.choose_provider(None, "--provider").is_err() {
            command += &format!(" --provider {}", quoted(provider));
        }
        command + " --"
    }

    pub async fn read_state(&mut self) -> Result<()> {
        let state = self.ports.terraform.state().await?;
        self.moves = moves::pending(&self.project.workspace.moved, &state);
        self.state = Rc::new(moves::assume(state, &self.moves));
        self.learn_provider_keys().await;
        self.drop_cached_plans();
        let files = self
            .state
            .managed()
            .filter(|instance| is_local_file(&instance.address.block()));
        let names = files.filter_map(|file| file.text("filename"));
        self.written
            .extend(names.map(|name| self.context.root.join(name)));
        Ok(())
    }

    /// Returns the address that the stored state has for an object, which differs while a move is
    /// pending.
    pub fn stored_address<'s>(&'s self, address: &'s InstanceAddress) -> &'s InstanceAddress {
        let moved = self.moves.iter().find(|(_, new)| *new == address);
        moved.map_or(address, |(old, _)| old)
    }

    /// Evaluates expressions with `terraform console`. The results are in the order of `wanted`.
    pub async fn evaluate(
        &self,
        wanted: &[Wanted],
        state: &State,
    ) -> Result<Vec<Evaluated>, String> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let projection = self.project.workspace.project(wanted, state, &self.context);
        let files = projection.files.iter();
        let files = Vec::from_iter(files.map(|(name, text)| (name.as_str(), text.as_str())));
        let printed = self.ports.terraform.console(&files, &projection.expression);
        let printed = printed.await.map_err(|problem| problem.title)?;
        projection
            .read(&printed)
            .ok_or_else(|| "`console` printed no result".to_owned())
    }
}
