//! Runs `up`, `down` and `plan`. It acts through the traits in `ports`, emits events and never
//! prints.

pub mod approval;
mod checks;
mod consent;
mod diff;
mod down;
mod failure;
mod gate;
mod hooks;
mod inspect;
mod journal;
mod order;
mod preview;
mod project;
mod releases;
mod step;
mod up;
mod waits;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use self::approval::Proposal;
pub use self::consent::Consent;
use self::gate::Connections;
use self::journal::Journal;
use self::order::Order;
pub use self::project::Project;
use self::releases::LeftOut;
use crate::catalog::Class;
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::Diagnostic;
use crate::model::event::{Activity, Command, Event, Events, RunSummary};
use crate::model::problem::{Problem, ProblemKind};
use crate::model::state::State;
use crate::model::stop::Stop;
use crate::ports::cluster::Network;
use crate::ports::host::Host;
use crate::ports::terraform::Terraform;
use crate::workspace::ProjectionContext;

pub use self::journal::summary_of_failure;

/// How often a run starts over because another was still writing the state when it began.
const FRESH_STARTS: u32 = 2;

#[derive(Clone, Copy)]
pub struct Ports<'a> {
    pub terraform: &'a dyn Terraform,
    pub network: &'a dyn Network,
    pub host: &'a dyn Host,
    pub events: &'a dyn Events,
    pub stop: &'a Stop,
}

/// A flag that may name what it is for, and must when there are several clusters.
#[derive(Clone, Debug, Default)]
pub struct Permission {
    pub unnamed: bool,
    pub names: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Such as `Terraform 1.15.5`.
    pub tool: String,
    pub environment: Option<String>,
    pub consent: Consent,
    /// The index of the stage after which the run ends.
    pub through: Option<usize>,
    pub replace: Vec<InstanceAddress>,
    pub allow_cluster_destroy: Permission,
    pub forget_unreachable: Permission,
    pub delete_volumes: bool,
}

/// One command's work on a project.
pub struct Run<'a> {
    project: &'a Project,
    ports: Ports<'a>,
    options: Options,
    context: ProjectionContext,
    order: Order<'a>,
    state: RefCell<Rc<State>>,
    journal: Journal,
    connections: Connections,
    /// What the user has agreed to at the prompt.
    agreed: RefCell<Proposal>,
    /// What `--replace` has yet to replace.
    to_replace: RefCell<Vec<InstanceAddress>>,
    /// What this run has made, or tried to make.
    created: RefCell<BTreeSet<InstanceAddress>>,
    left_out: RefCell<Vec<LeftOut>>,
    /// An apply has begun, or an object has been drained or forgotten.
    acted: Cell<bool>,
    /// A plan found the state written by someone else.
    overtaken: Cell<bool>,
}

impl Permission {
    fn is_given(&self) -> bool {
        self.unnamed || !self.names.is_empty()
    }
}

impl<'a> Run<'a> {
    pub fn new(
        project: &'a Project,
        ports: Ports<'a>,
        options: Options,
        context: ProjectionContext,
    ) -> Self {
        Self {
            project,
            ports,
            context,
            order: Order::new(&project.workspace, &project.split),
            state: RefCell::default(),
            journal: Journal::new(&project.split),
            connections: Connections::default(),
            agreed: RefCell::default(),
            to_replace: RefCell::new(options.replace.clone()),
            created: RefCell::default(),
            left_out: RefCell::default(),
            acted: Cell::new(false),
            overtaken: Cell::new(false),
            options,
        }
    }

    pub async fn up(&self) -> RunSummary {
        let (mut summary, _) = self
            .conduct(Command::Up, false, async || self.bring_up().await)
            .await;
        if summary.problem.is_none() {
            let state = self.state();
            // After `--through`, the state may not yet know that an output has become sensitive.
            let open = state.outputs.iter().filter(|(name, output)| {
                !output.sensitive && self.project.workspace.has_open_output(name)
            });
            summary.outputs = open
                .map(|(name, output)| (name.clone(), output.value.clone()))
                .collect();
        }
        summary
    }

    pub async fn down(&self) -> RunSummary {
        self.conduct(Command::Down, true, async || self.tear_down().await)
            .await
            .0
    }

    pub async fn plan(&self, destroy: bool) -> (RunSummary, Option<Proposal>) {
        let work = async || {
            if destroy {
                self.preview_down().await
            } else {
                self.preview_up().await
            }
        };
        self.conduct(Command::Plan, destroy, work).await
    }

    /// The lineage of the state as last read.
    pub fn lineage(&self) -> String {
        self.state().version.lineage.clone()
    }

    async fn conduct<T>(
        &self,
        command: Command,
        reversed: bool,
        work: impl AsyncFn() -> Result<T, Problem>,
    ) -> (RunSummary, Option<T>) {
        self.emit(Event::RunStarted {
            command,
            tool: self.options.tool.clone(),
            environment: self.options.environment.clone(),
            stages: self
                .journal
                .stages(reversed)
                .into_iter()
                .map(|stage| stage.name)
                .collect(),
        });
        let mut starts = 0;
        let result = loop {
            let result = match self.prepare().await {
                Ok(()) => work().await,
                Err(problem) => Err(problem),
            };
            if !self.overtaken.take() || self.acted.get() || starts == FRESH_STARTS {
                break result;
            }
            starts += 1;
            self.note("someone else has just written the state, so it is read again");
        };
        let (value, problem) = match result {
            Ok(value) => (Some(value), None),
            Err(mut problem) => {
                // Exit code 3 promises that nothing has changed.
                if problem.kind == ProblemKind::Usage && self.acted.get() {
                    problem.kind = ProblemKind::Failed;
                }
                self.journal.fail(problem.kind, self.ports.events);
                (None, Some(self.ports.terraform.complete_advice(problem)))
            }
        };
        (self.journal.summary(command, reversed, problem), value)
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.read_state().await?;
        self.check_lineage()?;
        self.write_missing_kubeconfigs()
    }

    async fn read_state(&self) -> Result<Rc<State>, Problem> {
        let state = Rc::new(self.ports.terraform.state().await?);
        self.state.replace(Rc::clone(&state));
        Ok(state)
    }

    fn state(&self) -> Rc<State> {
        Rc::clone(&self.state.borrow())
    }

    /// The cluster providers that have an object in the state.
    fn live_providers(&self) -> BTreeSet<ProviderAddress> {
        let state = self.state();
        let objects = state
            .managed()
            .filter(|instance| self.project.is_in_cluster(instance));
        objects
            .map(|instance| self.project.provider_of(instance).clone())
            .collect()
    }

    fn class_of(&self, error: &Diagnostic) -> Class {
        self.project.catalog.classify(error).class
    }

    fn has_error(&self, errors: &[Diagnostic], class: Class) -> bool {
        errors.iter().any(|error| self.class_of(error) == class)
    }

    fn emit(&self, event: Event) {
        self.ports.events.emit(event);
    }

    fn begin(&self, activity: Activity) {
        self.emit(Event::ActivityStarted { activity });
    }

    fn note(&self, message: impl Into<String>) {
        self.emit(Event::Noted {
            message: message.into(),
        });
    }

    fn warn(&self, message: impl Into<String>) {
        self.emit(Event::Warned {
            message: message.into(),
        });
    }
}

/// `a, b, c and 4 more`
fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 5;
    let mut items = items.into_iter();
    let shown: Vec<_> = items
        .by_ref()
        .take(SHOWN)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
