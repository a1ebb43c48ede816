//! Runs a stage's hooks, and finds out which input files they have changed.

use std::path::PathBuf;

use serde_json::Value;

use crate::engine::access::{Access, gate};
use crate::engine::facts::inputs::{self, Input};
use crate::model::event::Event;
use crate::model::problem::{Problem, ProblemKind, Result};
use crate::ports::host::{CommandFailure, UserCommand};
use crate::ports::terraform::Plan;
use crate::project::config::Hook;

/// Runs a stage's hook, and returns the kind of input file that it has changed, if any.
pub async fn run(
    access: &mut Access<'_>,
    stage: usize,
    hook: Hook,
    has_survey: bool,
    is_approved: bool,
) -> Result<Option<Input>> {
    let source = access.ports().source;
    // If later stages still rely on the survey, a change to any file makes it out of date.
    let is_last = hook == Hook::AfterUp && stage + 1 == access.project().split.stages.len();
    let watches_all_files = has_survey && !is_last;
    let before = source.inputs(access.project(), watches_all_files);
    execute(access, stage, hook, None).await?;
    // The hook may have changed what a data source reads, or a kubeconfig.
    access.drop_cached_plans();
    gate::late::expect_grant_by_hook(access);
    let after = source.inputs(access.project(), watches_all_files);
    let changed = inputs::changed_by_hook(&before, &after, is_approved)?;
    if changed.is_some() {
        access.note(format!(
            "the {} hook has changed files, so the rest of the run is planned again",
            hook.name()
        ));
    }
    Ok(changed)
}

/// Lets each of these stages veto the plan. Returns whether any of them has a `check_plan` hook.
pub async fn check_plan(
    access: &Access<'_>,
    stages: impl IntoIterator<Item = usize>,
    plan: &Plan,
) -> Result<bool> {
    let mut stages = Vec::from_iter(stages);
    stages.retain(|stage| {
        !access
            .project()
            .commands(*stage, Hook::CheckPlan)
            .is_empty()
    });
    for stage in &stages {
        let json = access.terraform().plan_json(plan).await?;
        execute(access, *stage, Hook::CheckPlan, Some(json)).await?;
    }
    Ok(!stages.is_empty())
}

/// Lets the stage veto a repair, which `plan` describes in the form of a plan's JSON.
pub async fn check_repair(access: &Access<'_>, stage: usize, plan: &Value) -> Result<()> {
    if access.project().commands(stage, Hook::CheckPlan).is_empty() {
        return Ok(());
    }
    let host = access.ports().host;
    let file = host.write_private("repair.json", &plan.to_string())?;
    execute(access, stage, Hook::CheckPlan, Some(file)).await
}

async fn execute(
    access: &Access<'_>,
    stage: usize,
    hook: Hook,
    plan: Option<PathBuf>,
) -> Result<()> {
    let Some(declared) = access.project().declared(stage) else {
        return Ok(());
    };
    let stage = &declared.name;
    let name = hook.name();
    for arguments in declared.hooks.commands(hook) {
        access.stop().check()?;
        let line = arguments.join(" ");
        access.emit(Event::HookStarted {
            hook: name.to_owned(),
            command: line.clone(),
        });
        let mut command = UserCommand::new(arguments, declared.hooks.timeout);
        command.variables = vec![
            ("STAGECTL_STAGE", stage.clone()),
            ("STAGECTL_HOOK", name.to_owned()),
        ];
        if let Some(file) = &plan {
            command
                .variables
                .push(("STAGECTL_PLAN_JSON", file.display().to_string()));
        }
        command.stdin.clone_from(&plan);
        command.shown_as = Some(name);
        let Err(failure) = access.ports().host.run(&command).await else {
            continue;
        };
        access.stop().check()?;
        let mut problem = Problem::failed(format!("the {name} hook of stage {stage} {failure}"))
            .note(format!("the command was: {line}"));
        match failure {
            CommandFailure::Unsuccessful { .. } if hook == Hook::CheckPlan => {
                problem.kind = ProblemKind::Refused;
                problem = problem.note("it has vetoed the plan, which was not applied");
            }
            CommandFailure::TimedOut(_) => {
                problem = problem.hint("if it needs longer, set the stage's `hook_timeout`");
            }
            _ => {}
        }
        if hook == Hook::AfterDown {
            problem = problem.hint(
                "run the hook by hand, since the stage is now empty and the next `down` skips it",
            );
        }
        return Err(problem);
    }
    Ok(())
}
