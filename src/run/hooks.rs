//! Runs a stage's hooks, and takes in what they have changed.

use std::path::PathBuf;

use super::approved_values::HookWatch;
use super::{Next, Run, survey};
use crate::config::Hook;
use crate::decide::inputs::{self, Input};
use crate::decide::request;
use crate::model::event::Event;
use crate::model::problem::{Problem, ProblemKind, Result};
use crate::ports::host::{CommandFailure, UserCommand};
use crate::ports::terraform::Plan;
use crate::reader::Reader;

pub async fn run(run: &mut Run<'_>, stage: usize, hook: Hook) -> Result<Next> {
    run.check_inputs()?;
    let source = run.reader.ports.source;
    // Any file may count while a survey stands for stages that are yet to come.
    let is_last = hook == Hook::AfterUp && stage + 1 == run.reader.project.split.stages.len();
    let with_others = run.findings.survey.is_some() && !is_last;
    let watch = HookWatch::start(run).await?;
    let before = source.inputs(&run.reader.project, with_others);
    execute(&run.reader, stage, hook, None).await?;
    // It may have changed what a data source reads, or a kubeconfig.
    run.reader.drop_cached_plans();
    let now = source.inputs(&run.reader.project, with_others);
    let Some(changed) = inputs::changed_by_hook(&before, &now, run.request.approval().is_some())?
    else {
        if let Some(watch) = watch {
            watch.finish(run, None).await?;
        }
        return Ok(Next::GoOn);
    };
    (run.reader).note(format!(
        "the {} hook has changed files, so the rest is decided anew",
        hook.name()
    ));
    if changed == Input::Code {
        // The answer was about other code.
        run.answer = None;
        run.reader.project = source.reload().await?;
        run.reader.read_state().await?;
        request::check_waits(&run.reader.project)?;
    }
    run.inputs = source.inputs(&run.reader.project, false);
    if !run.request.destroys {
        survey::for_up(run).await?;
    }
    if let Some(watch) = watch {
        let survey = run.findings.survey.as_ref();
        watch
            .finish(run, survey.map(|survey| survey.plan.clone()))
            .await?;
    }
    Ok(Next::Decide)
}

/// Lets each of these stages veto the plan. Says whether any had a hook for that.
pub async fn check_plan(
    reader: &Reader<'_>,
    stages: impl IntoIterator<Item = usize>,
    plan: &Plan,
) -> Result<bool> {
    let mut stages = Vec::from_iter(stages);
    stages.retain(|stage| !reader.project.commands(*stage, Hook::CheckPlan).is_empty());
    for stage in &stages {
        let json = reader.ports.terraform.plan_json(plan).await?;
        execute(reader, *stage, Hook::CheckPlan, Some(json)).await?;
    }
    Ok(!stages.is_empty())
}

async fn execute(
    reader: &Reader<'_>,
    stage: usize,
    hook: Hook,
    plan: Option<PathBuf>,
) -> Result<()> {
    let Some(declared) = reader.project.declared(stage) else {
        return Ok(());
    };
    let (stage, name) = (&declared.name, hook.name());
    for arguments in declared.hooks.commands(hook) {
        reader.ports.stop.check()?;
        let line = arguments.join(" ");
        reader.emit(Event::HookStarted {
            hook: name.to_owned(),
            command: line.clone(),
        });
        let mut command = UserCommand::new(arguments, declared.hooks.timeout);
        command.variables = vec![
            ("STAGECTL_STAGE", stage.clone()),
            ("STAGECTL_HOOK", name.to_owned()),
        ];
        (command.variables).extend(
            plan.iter()
                .map(|it| ("STAGECTL_PLAN_JSON", it.display().to_string())),
        );
        (command.stdin, command.shown_as) = (plan.clone(), Some(name));
        let Err(failure) = reader.ports.host.run(&command).await else {
            continue;
        };
        reader.ports.stop.check()?;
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
            problem = problem.hint("run it by hand: the next `down` skips this empty stage");
        }
        return Err(problem);
    }
    Ok(())
}
