//! Runs a stage's hooks.

use std::path::PathBuf;

use super::Run;
use crate::config::Hooks;
use crate::model::event::Event;
use crate::model::problem::{Problem, ProblemKind};
use crate::ports::host::{CommandFailure, UserCommand};
use crate::ports::terraform::Plan;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    BeforeUp,
    AfterUp,
    BeforeDown,
    AfterDown,
    CheckPlan,
}

impl Hook {
    fn select(self, hooks: &Hooks) -> (&'static str, &[Vec<String>]) {
        match self {
            Self::BeforeUp => ("before_up", &hooks.before_up),
            Self::AfterUp => ("after_up", &hooks.after_up),
            Self::BeforeDown => ("before_down", &hooks.before_down),
            Self::AfterDown => ("after_down", &hooks.after_down),
            Self::CheckPlan => ("check_plan", &hooks.check_plan),
        }
    }
}

impl Run<'_> {
    pub(super) fn has_hook(&self, stage: usize, hook: Hook) -> bool {
        self.project
            .declared(stage)
            .is_some_and(|declared| !hook.select(&declared.hooks).1.is_empty())
    }

    pub(super) async fn run_hook(&self, stage: usize, hook: Hook) -> Result<(), Problem> {
        self.run_commands(stage, hook, None).await
    }

    /// Lets each of these stages veto the plan.
    pub(super) async fn check_plan(
        &self,
        stages: impl IntoIterator<Item = usize>,
        plan: &Plan,
    ) -> Result<(), Problem> {
        for stage in stages
            .into_iter()
            .filter(|stage| self.has_hook(*stage, Hook::CheckPlan))
        {
            let json = self.ports.terraform.plan_json(plan).await?;
            self.run_commands(stage, Hook::CheckPlan, Some(json))
                .await?;
        }
        Ok(())
    }

    async fn run_commands(
        &self,
        stage: usize,
        hook: Hook,
        plan: Option<PathBuf>,
    ) -> Result<(), Problem> {
        let Some(declared) = self.project.declared(stage) else {
            return Ok(());
        };
        let (name, commands) = hook.select(&declared.hooks);
        for arguments in commands {
            self.ports.stop.check()?;
            let command = arguments.join(" ");
            self.emit(Event::HookStarted {
                hook: name.to_owned(),
                command: command.clone(),
            });
            let mut variables = vec![
                ("STAGECTL_STAGE", declared.name.clone()),
                ("STAGECTL_HOOK", name.to_owned()),
            ];
            variables.extend(
                plan.iter()
                    .map(|path| ("STAGECTL_PLAN_JSON", path.display().to_string())),
            );
            let request = UserCommand {
                arguments,
                variables,
                stdin: plan.clone(),
                timeout: declared.hooks.timeout,
                shown_as: Some(name),
            };
            let Err(failure) = self.ports.host.run(&request).await else {
                continue;
            };
            self.ports.stop.check()?;
            let mut problem = Problem::failed(format!(
                "the {name} hook of stage {} {failure}",
                declared.name
            ))
            .note(format!("the command was: {command}"));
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
}
