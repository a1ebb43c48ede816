//! The loop of `up`, `down` and `plan`: it takes the program's next action, performs or prints it,
//! and decides again with what was learnt. It emits events and never prints.

mod apply;
mod approved_values;
mod build;
mod claims;
mod cluster_access;
mod destroy;
mod drain;
pub mod drift;
mod empty_identities;
mod hooks;
pub mod inspect;
mod installs;
mod interrupted_drain;
mod journal;
mod outgoing;
mod preflight;
mod preview;
mod question;
mod reach;
mod reinstall;
mod releases;
mod remains;
mod removal;
mod repair;
mod seen_values;
mod step;
mod survey;
mod sweep;
#[cfg(test)]
mod tests;
mod unblock;
mod waits;
mod writer;

use std::collections::BTreeSet;

use self::journal::Journal;
pub use self::journal::summarize;
pub use self::preview::Preview;
use self::writer::Agreement;
use crate::decide::inputs::{self, Inputs};
use crate::decide::order::Positions;
use crate::decide::program::{Action, Program};
use crate::decide::request::Request;
use crate::decide::{self, Done, Facts, Findings, check};
use crate::model::address::InstanceAddress;
use crate::model::event::Outcome::{NotRun, Succeeded};
use crate::model::event::{Command, Event, RunSummary};
use crate::model::problem::{ProblemKind, Result};
use crate::model::some_of;
use crate::ports::Permit;
use crate::ports::host::Afterwards;
use crate::reader::{Reader, kubeconfigs};

/// How often a run starts over because another was still writing the state when it began.
const FRESH_STARTS: u32 = 2;

pub struct Run<'a> {
    pub reader: Reader<'a>,
    request: Request,
    findings: Findings,
    done: Done,
    /// The current program's.
    positions: Positions,
    journal: Journal<'a>,
    agreement: Agreement<'a>,
    /// None until the one question has been answered.
    answer: Option<question::Answer>,
    /// What a run that asks before each apply has shown.
    seen_in_steps: seen_values::SeenValues,
    /// As they were when the run began, or when a hook last changed them.
    inputs: Inputs,
    /// Addresses from plans, which show the keys of modules that are not in the state yet.
    planned: BTreeSet<InstanceAddress>,
    remains: remains::Remains,
    /// What `plan` has found.
    pub preview: Option<Preview>,
}

/// What follows an action.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    GoOn,
    /// The rest of the program is out of date, and so is this action if it is a step.
    Decide,
}

impl<'a> Run<'a> {
    /// Without a permit the run is `plan`, and can make no `Writer`.
    pub fn new(mut reader: Reader<'a>, mut request: Request, permit: Option<&'a Permit>) -> Self {
        let ports = reader.ports;
        reader.to_replace.clone_from(&request.replace);
        reader.environment.clone_from(&request.environment);
        request.command = ports.terraform.command();
        request.refresh_command = ports
            .terraform
            .command_with_variables("apply -refresh-only");
        Self {
            findings: Findings::default(),
            done: Done::default(),
            positions: Positions::new(),
            journal: Journal::new(&reader.project.split, ports.events),
            agreement: Agreement::new(permit),
            answer: None,
            seen_in_steps: seen_values::SeenValues::default(),
            inputs: ports.source.inputs(&reader.project, false),
            planned: BTreeSet::new(),
            remains: remains::Remains::default(),
            preview: permit.is_none().then(Preview::default),
            request,
            reader,
        }
    }

    pub async fn conduct(&mut self) -> RunSummary {
        let destroys = self.request.destroys;
        let command = match (&self.preview, destroys) {
            (Some(_), _) => Command::Plan,
            (None, true) => Command::Down,
            (None, false) => Command::Up,
        };
        let stages = self.journal.summary(command, destroys, None).stages;
        self.reader.emit(Event::RunStarted {
            command,
            tool: self.request.tool.clone(),
            environment: self.request.environment.clone(),
            workspace: self.request.workspace.clone(),
            state: self.request.state.clone(),
            stages: stages.into_iter().map(|stage| stage.name).collect(),
        });
        let mut result = self.go().await;
        for _ in 0..FRESH_STARTS {
            if std::mem::take(&mut self.reader.is_overtaken) && !self.done.has_acted {
                (self.reader).note("someone else has just written the state, so it is read again");
                self.answer = None;
                result = self.go().await;
            }
        }
        if let (Err(problem), true) = (&mut result, destroys) {
            sweep::name_holders(self, problem).await;
        }
        let left = remains::report(self);
        let problem = result.err().map(|mut problem| {
            // Exit code 3 promises that nothing has changed.
            if problem.kind == ProblemKind::Usage && self.done.has_acted {
                problem.kind = ProblemKind::Failed;
            }
            self.journal.fail(problem.kind);
            self.reader.ports.terraform.complete_advice(problem)
        });
        let mut summary = self.journal.summary(command, destroys, problem);
        summary.left = left;
        if command == Command::Up && summary.problem.is_none() {
            // After `--through`, the state may not yet know that an output has become sensitive.
            let Reader { project, state, .. } = &self.reader;
            let all = state.outputs.iter();
            let open =
                all.filter(|(name, it)| !it.sensitive && project.workspace.has_open_output(name));
            (summary.outputs).extend(open.map(|(name, it)| (name.clone(), it.value.clone())));
            let names = state
                .outputs
                .keys()
                .filter(|it| project.workspace.outputs.contains_key(*it));
            let hidden = names.filter(|name| !summary.outputs.contains_key(*name));
            summary.sensitive_outputs = hidden.cloned().collect();
        }
        summary
    }

    async fn go(&mut self) -> Result<()> {
        if self.request.is_absent {
            return Ok(());
        }
        self.reader.read_state().await?;
        decide::default_state::check(self.facts(), &self.reader.moves)?;
        decide::confirmation::check(
            self.request.confirmed_state.as_deref(),
            self.request.environment.as_deref(),
            &self.reader.state.version,
        )?;
        let afterwards = match (&self.preview, self.request.destroys) {
            (Some(_), _) => Afterwards::Undo,
            (None, true) => Afterwards::PutBack,
            (None, false) => Afterwards::Keep,
        };
        kubeconfigs::place(&self.reader, afterwards)?;
        survey::take(self).await?;
        Box::pin(claims::survey(self)).await?;
        for drain in self.findings.drains.clone() {
            remains::read_volumes(self, &drain).await;
        }
        let (mut is_first, result) = (true, self.preview.as_ref().map_or(Succeeded, |_| NotRun));
        'decide: loop {
            let program = decide::program(self.facts(), &self.findings)?;
            self.positions.clone_from(&program.positions);
            self.journal.announce(&self.reader.project, &program);
            self.remains.expect(&program);
            self.admit(&program, std::mem::take(&mut is_first)).await?;
            question::ask(self, &program).await?;
            for (stage, action) in program.actions {
                self.journal
                    .begin(stage, action.describe(&self.reader.project).is_some());
                let next = match self.preview {
                    Some(_) => preview::show(self, &action).await.map(|()| Next::GoOn)?,
                    None => self.perform(&action).await?,
                };
                match action {
                    Action::Step(_) if next == Next::Decide => continue 'decide,
                    Action::Step(step) => self.done.blocks.extend(step.allowed),
                    other => self.done.actions.push(other),
                }
                self.journal.end(result);
                if next == Next::Decide {
                    continue 'decide;
                }
            }
            self.journal.finish();
            return Ok(());
        }
    }

    /// The checks that the whole program passes before any of it is taken.
    async fn admit(&mut self, program: &Program, is_first: bool) -> Result<()> {
        let warning = match check::program(self.facts(), program) {
            Err(refusal) if self.preview.is_some() => Some(format!(
                "{}, so `up` needs --allow-cluster-destroy",
                refusal.title
            )),
            checked => checked.map(|()| None)?,
        };
        if !is_first {
            return Ok(());
        }
        for unmatched in decide::declared_clusters::check(self.facts(), program)? {
            self.reader.warn(unmatched);
        }
        warning.into_iter().for_each(|it| self.reader.warn(it));
        let warnings = decide::choice::warnings(self.facts(), &self.findings, program);
        warnings.into_iter().for_each(|it| self.reader.warn(it));
        if !program.left_out.is_empty() {
            let items = some_of(decide::approval::Item::all_of(&program.left_out));
            let reason = "they must go together with changes in a later stage";
            self.reader
                .warn(format!("left out, since {reason}: {items}"));
        }
        reinstall::announce(self, program).await?;
        approved_values::check_survey(self, program).await?;
        preflight::check(self, program).await?;
        preview::look_ahead(self, program).await
    }

    async fn perform(&mut self, action: &Action) -> Result<Next> {
        match action {
            Action::Step(step) => return step::take(self, step).await,
            Action::Hook(stage, hook) => {
                // Before the first apply, a hook can print a variable that no state holds yet.
                let survey = self.findings.survey.as_ref();
                let may_set_values = survey
                    .is_none_or(|survey| survey.plan.has_changes || !survey.plan.errors.is_empty());
                if may_set_values && !self.done.has_acted {
                    self.reader.ports.terraform.learn_secrets().await;
                }
                return hooks::run(self, *stage, *hook).await;
            }
            Action::Forget(addresses) => reach::forget(self, addresses).await?,
            Action::ClearIdentities(all) => empty_identities::clear(self, all).await?,
            Action::RecordMoves(ends) => apply::record_moves(self, ends.clone()).await?,
            Action::Rehearse(step) => step::rehearse(self, step).await?,
            Action::Announce(drain) => {
                drain::announce(self, drain, &drain.objects).await?;
            }
            Action::ConfirmClaims(loss) => claims::confirm(self, loss).await?,
            Action::UndoDrain(drain) => Box::pin(interrupted_drain::undo(self, drain)).await?,
            Action::ConcludeUndo(drain) => {
                Box::pin(interrupted_drain::conclude(self, drain)).await?;
            }
            Action::Repair(repair) => repair::take(self, repair).await?,
            Action::Wait(stage) => waits::run(&mut self.reader, *stage).await?,
            Action::Drain(drain, round) => drain::run(self, drain, *round).await?,
            Action::Sweep(sweep) => sweep::take(self, sweep).await?,
            Action::RemoveState => removal::remove_state(self).await?,
            Action::Begin(_) => {}
        }
        if matches!(action, Action::Wait(_) | Action::Repair(_)) {
            self.reader.drop_cached_plans();
        }
        if let Action::Drain(drain, _) = action {
            remains::read_volumes(self, drain).await;
        }
        Ok(Next::GoOn)
    }

    fn facts(&self) -> Facts<'_> {
        Facts {
            project: &self.reader.project,
            request: &self.request,
            state: &self.reader.state,
            done: &self.done,
        }
    }

    fn stage_of(&self, address: &InstanceAddress) -> usize {
        (self.reader.project).stage_of(&self.positions, &address.block())
    }

    fn check_inputs(&self) -> Result<()> {
        let now = self.reader.ports.source.inputs(&self.reader.project, false);
        let is_approved = self.request.approval().is_some();
        inputs::check(&self.inputs, &now, &self.reader.written, is_approved)
    }
}
