//! Binds the values of `plan` for an approval, and holds the plans of `up` against them.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use super::Run;
use crate::decide;
use crate::decide::approval::other_values;
use crate::decide::program::{Program, Step};
use crate::decide::request::Consent;
use crate::decide::values::{self, AgreedValues, Difference, Exemptions, Horizon};
use crate::model::edits::{Edited, Edits};
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::model::some_of;
use crate::ports::terraform::{Plan, PlanMode, Scope};

/// Binds what this plan shows of the program, and says what is not bound.
pub async fn bind(run: &Run<'_>, program: &Program, plan: &Plan) -> Result<AgreedValues> {
    let mut edits = run.reader.ports.terraform.edits(plan).await?;
    keep_shown(&mut edits, program);
    let mut exemptions = Exemptions::new(&run.reader.project, Horizon::AnotherJob);
    // The standard library seeds this from the operating system's random numbers.
    let salt = format!("{:016x}", RandomState::new().hash_one(()));
    let agreed = AgreedValues::new(salt, &edits, &mut exemptions);
    if plan.has_changes {
        run.reader.note(
            "the approval binds the values that are shown, but not those that are known only \
             after apply, are deferred, or are changed by a hook of the run",
        );
    }
    let objects = agreed.unbound(&edits, &mut exemptions);
    if !objects.is_empty() {
        let title = "other values that the approval does not bind".to_owned();
        run.reader.emit(Event::ObjectsListed { title, objects });
    }
    Ok(agreed)
}

fn keep_shown(edits: &mut Edits, program: &Program) {
    let shown = values::shown_resources(program);
    edits.retain(|edited, _| match edited {
        Edited::Resource(address) => shown.contains(address),
        Edited::Output(_) => true,
    });
}

/// Refuses the whole program, before any change, if the survey has other values.
pub async fn check_survey(run: &Run<'_>, program: &Program) -> Result<()> {
    let Some(survey) = &run.findings.survey else {
        return Ok(());
    };
    if !binds_values(run) || program.steps().next().is_none() {
        return Ok(());
    }
    let Some(mut edits) = edits_so_far(run, &survey.plan).await? else {
        return Ok(());
    };
    keep_shown(&mut edits, program);
    if !run.request.is_whole() {
        // A partial run stores only some outputs, and its steps compare those.
        edits.retain(|edited, _| matches!(edited, Edited::Resource(_)));
    }
    refuse_differences(run, &edits)
}

/// Refuses a step's plan that has other values.
pub async fn check_step(run: &Run<'_>, plan: &Plan) -> Result<()> {
    if !binds_values(run) || !plan.has_changes {
        return Ok(());
    }
    let edits = run.reader.ports.terraform.edits(plan).await?;
    refuse_differences(run, &edits)
}

fn binds_values(run: &Run<'_>) -> bool {
    let approval = run.request.approval();
    approval.is_some_and(|approval| !approval.values.is_empty())
}

/// None for a plan that has failed too early to be rendered.
async fn edits_so_far(run: &Run<'_>, plan: &Plan) -> Result<Option<Edits>> {
    match run.reader.ports.terraform.edits(plan).await {
        Ok(edits) => Ok(Some(edits)),
        Err(problem) if plan.errors.is_empty() => Err(problem),
        Err(_) => run.reader.ports.stop.check().map(|()| None),
    }
}

fn differences(run: &Run<'_>, edits: &Edits) -> BTreeSet<Difference> {
    let Some(approval) = run.request.approval() else {
        return BTreeSet::new();
    };
    let mut exemptions = Exemptions::new(&run.reader.project, Horizon::AnotherJob);
    approval
        .values
        .differences(edits, &mut exemptions, &run.done)
}

fn refuse_differences(run: &Run<'_>, edits: &Edits) -> Result<()> {
    let differences = differences(run, edits);
    if differences.is_empty() {
        return Ok(());
    }
    Err(other_values(&differences))
}

/// Tells the values that a hook changes, which an approval lets pass, from all others.
///
/// A hook can change anything that a data source reads, so only a plan just before it and another
/// just after it can show what it has done. A value that differed before the hook is still refused.
pub struct HookWatch {
    differed_before: BTreeSet<Difference>,
    has_steps_left: bool,
}

impl HookWatch {
    /// None if the run binds no values, or if the plan before the hook tells nothing.
    pub async fn start(run: &mut Run<'_>) -> Result<Option<Self>> {
        if !binds_values(run) {
            return Ok(None);
        }
        let mut watch = Self {
            differed_before: BTreeSet::new(),
            has_steps_left: has_steps_left(run)?,
        };
        if watch.has_steps_left {
            let plan = run.reader.plan(PlanMode::Normal, Scope::Whole).await?;
            let Some(edits) = edits_so_far(run, &plan).await? else {
                return Ok(None);
            };
            watch.differed_before = differences(run, &edits);
        }
        Ok(Some(watch))
    }

    /// Takes the hook's values into the approval. `survey` is the new one, if the hook has led to one.
    pub async fn finish(self, run: &mut Run<'_>, survey: Option<Plan>) -> Result<()> {
        let plan = match survey {
            Some(survey) => survey,
            None if self.has_steps_left => {
                let plan = run.reader.plan(PlanMode::Normal, Scope::Whole).await?;
                // The next hook or the last step may ask for the same plan.
                run.reader.kept = plan.errors.is_empty().then(|| plan.clone());
                plan
            }
            None => return Ok(()),
        };
        let Some(edits) = edits_so_far(run, &plan).await? else {
            return Ok(());
        };
        let from_hook = &differences(run, &edits) - &self.differed_before;
        if from_hook.is_empty() {
            return Ok(());
        }
        run.reader.note(format!(
            "the hook has changed these values, which the approval allows: {}",
            some_of(&from_hook)
        ));
        let project = Rc::clone(&run.reader.project);
        let mut exemptions = Exemptions::new(&project, Horizon::AnotherJob);
        if let Consent::Approved(approval) = &mut run.request.consent {
            for difference in &from_hook {
                let edit = &edits[&difference.edited];
                approval.values.accept(difference, edit, &mut exemptions);
            }
        }
        Ok(())
    }
}

fn has_steps_left(run: &Run<'_>) -> Result<bool> {
    let program = decide::program(run.facts(), &run.findings)?;
    // The last step stays in the program even when it has been taken.
    let taken = &run.done.blocks;
    let is_left = |step: &Step| taken.is_empty() || !step.allowed.is_subset(taken);
    Ok(program.steps().any(is_left))
}
