//! Tracks what is going on right now. Finished work is dropped, so memory does not grow with a run.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::text::{Cleaner, verb};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::{Action, Counts};
use crate::model::event::{Activity, Event, Outcome};

/// The progress, shared with the thread that redraws the terminal.
#[derive(Clone, Default)]
pub struct SharedProgress(Arc<Mutex<Progress>>);

impl SharedProgress {
    pub fn lock(&self) -> MutexGuard<'_, Progress> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// All text is cleaned, and all times count from the start of the run.
#[derive(Default)]
pub struct Progress {
    /// Each stage's name, and its result so far.
    pub stages: Vec<(String, Outcome)>,
    pub stage: Option<String>,
    /// This step's number, and how many the stage has.
    pub step: Option<(usize, usize)>,
    pub activity: Option<String>,
    pub stopping: bool,
    /// The gates and waits that are still pending, by name.
    pub waits: BTreeMap<String, Waiting>,
    resources: BTreeMap<(InstanceAddress, Action), InFlight>,
    /// For each resource that the latest plan changes, how many operations are left.
    operations_left: BTreeMap<InstanceAddress, u64>,
    is_applying: bool,
}

pub struct Waiting {
    pub lacking: String,
    pub since: Duration,
}

pub struct InFlight {
    pub address: String,
    pub doing: &'static str,
    pub since: Duration,
}

impl Progress {
    pub fn record(&mut self, event: &Event, cleaner: &Cleaner, now: Duration) {
        let waiting = |lacking: &str, seconds: u64| Waiting {
            lacking: cleaner.line(lacking),
            since: now.saturating_sub(Duration::from_secs(seconds)),
        };
        match event {
            Event::RunStarted { stages, .. } => {
                let pending = |name: &String| (cleaner.line(name), Outcome::NotRun);
                self.stages = stages.iter().map(pending).collect();
            }
            Event::StageStarted { stage } => {
                self.begin(None);
                self.stage = Some(cleaner.line(stage));
                self.step = None;
            }
            Event::StageFinished { summary } => {
                self.begin(None);
                self.stage = None;
                self.step = None;
                let name = cleaner.line(&summary.name);
                if let Some((_, result)) = self.stages.iter_mut().find(|stage| stage.0 == name) {
                    *result = summary.result;
                }
            }
            Event::StageSuspended { .. } => {
                self.begin(None);
                self.stage = None;
                self.step = None;
            }
            Event::StepStarted { step, of, .. } => {
                self.begin(None);
                self.step = Some((*step, *of));
            }
            Event::ActivityStarted { activity } => {
                self.begin(Some(doing(*activity).to_owned()));
                self.is_applying = *activity == Activity::Applying;
                if matches!(activity, Activity::Planning | Activity::Refreshing) {
                    self.operations_left.clear();
                }
            }
            Event::PlanMade { changes } => {
                self.operations_left.clear();
                for change in changes {
                    let count = operations(change.action);
                    if count > 0 {
                        *self
                            .operations_left
                            .entry(change.address.clone())
                            .or_default() += count;
                    }
                }
            }
            Event::HookStarted { hook, .. } => {
                self.begin(Some(cleaner.line(&format!("running {hook}"))));
            }
            Event::RetryScheduled { .. } => self.begin(Some("waiting to try again".to_owned())),
            Event::StopRequested { .. } => self.stopping = true,
            Event::ResourceStarted { address, action } => {
                let resource = InFlight {
                    address: cleaner.line(&address.to_string()),
                    doing: verb(*action).ongoing,
                    since: now,
                };
                self.resources.insert((address.clone(), *action), resource);
            }
            Event::ResourceFinished {
                address, action, ..
            } => {
                self.resources.remove(&(address.clone(), *action));
                if let Some(left) = self.operations_left.get_mut(address) {
                    *left = left.saturating_sub(operations(*action));
                }
            }
            Event::ResourceFailed {
                address, action, ..
            } => {
                self.resources.remove(&(address.clone(), *action));
            }
            Event::GateWaited {
                provider,
                reason,
                seconds,
            } => {
                self.waits
                    .insert(cleaner.line(&gate(provider)), waiting(reason, *seconds));
            }
            Event::GateOpened { provider, .. } | Event::GateUnverified { provider, .. } => {
                self.waits.remove(&cleaner.line(&gate(provider)));
            }
            Event::WaitProgressed {
                name,
                lacking,
                seconds,
            } => {
                self.waits
                    .insert(cleaner.line(name), waiting(lacking, *seconds));
            }
            Event::WaitPassed { name, .. } => {
                self.waits.remove(&cleaner.line(name));
            }
            _ => {}
        }
    }

    /// Returns the resources that are being worked on, the longest-running first.
    pub fn in_flight(&self) -> Vec<&InFlight> {
        let mut resources: Vec<_> = self.resources.values().collect();
        resources.sort_by_key(|resource| resource.since);
        resources
    }

    /// While a plan is applied, returns how many of its resources are done, and how many it has.
    pub fn applied(&self) -> Option<(usize, usize)> {
        let all = self.operations_left.len();
        let done = self.operations_left.values().filter(|left| **left == 0);
        (self.is_applying && all > 0).then(|| (done.count(), all))
    }

    /// Starts a new activity. Earlier resources and waits are dropped, since one that was cut short
    /// never reports its end.
    fn begin(&mut self, activity: Option<String>) {
        self.activity = activity;
        self.is_applying = false;
        self.resources.clear();
        self.waits.clear();
    }
}

pub fn gate(provider: &ProviderAddress) -> String {
    format!("the gate of {provider}")
}

pub fn unverified(provider: &ProviderAddress, reason: &str) -> String {
    format!("{} is unverified: {reason}", gate(provider))
}

/// Terraform reports a replacement as a delete and a create, and reports no move or import.
fn operations(action: Action) -> u64 {
    let counts = Counts::of([action]);
    counts.create + counts.update + counts.delete
}

pub fn doing(activity: Activity) -> &'static str {
    match activity {
        Activity::Initializing => "initializing",
        Activity::Surveying => "looking for changes",
        Activity::Planning => "planning",
        Activity::Refreshing => "refreshing",
        Activity::Applying => "applying",
        Activity::Looking => "looking for leftovers",
    }
}
