//! One scriptable `World` behind all the ports, each of which has a file here.
//!
//! A port method notes its call with `World::call` or `World::write`, and a test scripts it by the
//! start of that note: `world.on("apply", 2, |it| it.fail("Unauthorized"))`.

mod host;
mod network;
mod terraform;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::time::Instant;

pub use self::network::Api;
use super::decisions::{changes, project, state};
use crate::engine::access::{Access, Ports};
use crate::engine::facts::inputs::{Input, Inputs};
use crate::engine::facts::request::Request;
use crate::engine::writer::permit::Permit;
use crate::engine::{self, Conclusion};
use crate::model::change::Change;
use crate::model::event::{Event, RunSummary};
use crate::model::state::State;
use crate::model::stop::Stop;
use crate::project::Project;

/// More calls than this are an endless loop.
const MOST_CALLS: usize = 5000;

type Script = Rc<dyn Fn(&World)>;

#[derive(Default)]
pub struct World {
    this: Weak<World>,
    started: Option<Instant>,
    project: RefCell<Option<Rc<Project>>>,
    pub state: RefCell<State>,
    /// What plans show beyond the creates and deletes that follow from the code and the state.
    pub pending: RefCell<Vec<Change>>,
    /// The names of the resources that have been deleted outside Terraform.
    pub gone: RefCell<Vec<&'static str>>,
    /// Whether the cloud says that the cluster exists, whatever the state says.
    pub lists_cluster: Cell<bool>,
    inputs: RefCell<Inputs>,
    /// The name of the cluster to which every provider leads.
    pub context: Cell<&'static str>,
    /// A provider whose block sets one of these arguments leads to that cluster instead.
    pub routes: RefCell<BTreeMap<String, &'static str>>,
    /// The code's instances as an apply stores them. Without any, each block has one, with no key.
    pub instances: RefCell<Vec<crate::model::state::Instance>>,
    apis: RefCell<BTreeMap<&'static str, Rc<Api>>>,
    pub events: RefCell<Vec<Event>>,
    pub stop: Stop,
    calls: RefCell<Vec<Call>>,
    scripts: RefCell<Vec<(&'static str, Option<usize>, Script)>>,
    /// What the scripts have said of the call at hand.
    delay: Cell<u64>,
    failure: Cell<Option<&'static str>>,
}

struct Call {
    text: String,
    second: u64,
    is_write: bool,
}

impl World {
    /// Nothing has been applied yet.
    pub fn new(code: &str, stages_toml: &str) -> Rc<Self> {
        Self::of(project(code, stages_toml))
    }

    pub fn of(project: Project) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            started: Some(Instant::now()),
            project: RefCell::new(Some(Rc::new(project))),
            context: Cell::new("eks"),
            ..Self::default()
        })
    }

    /// All has been applied, and these changes are pending.
    pub fn built(code: &str, stages_toml: &str, sketch: &str) -> Rc<Self> {
        let world = Self::new(code, stages_toml);
        world.state.replace(state(&world.project()));
        world.change(sketch);
        world
    }

    pub fn project(&self) -> Rc<Project> {
        self.project.borrow().clone().unwrap()
    }

    /// From now on plans show these changes too, until they are applied.
    pub fn change(&self, sketch: &str) {
        let more = changes(&self.project(), &self.state.borrow(), sketch);
        self.pending.borrow_mut().extend(more);
    }

    pub fn write_file(&self, name: &str, kind: Input) {
        let mut inputs = self.inputs.borrow_mut();
        let (_, mark) = inputs.entry(name.into()).or_insert((kind, String::new()));
        mark.push('+');
    }

    pub fn write_code(&self, code: &str, stages_toml: &str) {
        self.project
            .replace(Some(Rc::new(project(code, stages_toml))));
        self.write_file("main.tf", Input::Code);
    }

    /// Runs the script during the nth call, from 1, that starts like this.
    pub fn on(&self, call: &'static str, nth: usize, script: impl Fn(&Self) + 'static) {
        self.scripts
            .borrow_mut()
            .push((call, Some(nth), Rc::new(script)));
    }

    pub fn on_each(&self, call: &'static str, script: impl Fn(&Self) + 'static) {
        self.scripts
            .borrow_mut()
            .push((call, None, Rc::new(script)));
    }

    /// For a script: the call takes this long.
    pub fn last(&self, seconds: u64) {
        self.delay.set(seconds);
    }

    /// For a script: the call fails with this message. A question gets the answer no.
    pub fn fail(&self, message: &'static str) {
        self.failure.set(Some(message));
    }

    /// Notes a call and runs its scripts. Gives the message with which it is to fail.
    async fn call(&self, text: impl Into<String>) -> Option<&'static str> {
        self.note(text.into(), false).await
    }

    /// The same for a call that changes a state, a cluster or a cloud.
    async fn write(&self, _: &Permit, text: impl Into<String>) -> Option<&'static str> {
        self.note(text.into(), true).await
    }

    async fn note(&self, text: String, is_write: bool) -> Option<&'static str> {
        assert!(self.calls.borrow().len() < MOST_CALLS, "endless: {text}");
        let mut scripts = self.scripts.borrow().clone();
        scripts.retain(|(start, nth, _)| {
            text.starts_with(start) && nth.is_none_or(|nth| nth == self.times(start).len() + 1)
        });
        self.calls.borrow_mut().push(Call {
            text,
            second: self.started.unwrap().elapsed().as_secs(),
            is_write,
        });
        scripts.iter().for_each(|(.., script)| script(self));
        let delay = self.delay.take();
        let failure = self.failure.take();
        if delay > 0 {
            tokio::time::sleep(Duration::from_secs(delay)).await;
        }
        failure
    }

    /// The calls that start with one of these words, with `|` between them.
    pub fn calls(&self, words: &str) -> String {
        self.sketch(|call| words.split(' ').any(|word| call.text.starts_with(word)))
    }

    pub fn writes(&self) -> String {
        self.sketch(|call| call.is_write)
    }

    fn sketch(&self, is_wanted: impl Fn(&Call) -> bool) -> String {
        let calls = self.calls.borrow();
        Vec::from_iter(calls.iter().filter(|it| is_wanted(it)).map(|it| &*it.text)).join(" | ")
    }

    /// The second of each call that starts like this.
    pub fn times(&self, start: &str) -> Vec<u64> {
        let calls = self.calls.borrow();
        let meant = calls.iter().filter(|call| call.text.starts_with(start));
        meant.map(|call| call.second).collect()
    }

    pub fn access(&self) -> Access<'_> {
        let ports = Ports {
            terraform: self,
            network: self,
            host: self,
            source: self,
            events: self,
            stop: &self.stop,
        };
        Access::new(self.project(), ports, Default::default())
    }

    pub async fn run(&self, request: Request) -> RunSummary {
        engine::conduct(self.access(), request).await.summary
    }

    pub async fn preview(&self, request: Request) -> RunSummary {
        self.plan_command(request).await.summary
    }

    pub async fn plan_command(&self, request: Request) -> Conclusion {
        let request = Request {
            only_plans: true,
            ..request
        };
        engine::conduct(self.access(), request).await
    }
}
