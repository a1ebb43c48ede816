//! Resolves `--through`, `--only` and `--target` against the project's stages.

use std::collections::BTreeSet;

use crate::engine::facts::selection::Selection;
use crate::model::address::Target;
use crate::model::problem::Problem;
use crate::model::quoted;
use crate::model::spelling::did_you_mean;
use crate::project::Project;

/// The part of the workspace that the user wants to change. The default is all of it.
#[derive(Default)]
pub struct SelectionOptions {
    pub through: Option<String>,
    pub only: Vec<String>,
    pub targets: Vec<Target>,
}

impl SelectionOptions {
    pub fn resolve(&self, project: &Project) -> Result<Selection, Problem> {
        let stages = self.only.iter().map(|name| stage_index(project, name));
        Ok(Selection {
            stages: stages.collect::<Result<_, _>>()?,
            targets: self.targets.iter().cloned().collect(),
        })
    }

    /// The stage after which the run ends early. Returns `None` if the run goes to its end, which
    /// it also does if `--through` names its last stage.
    pub fn last_stage(&self, project: &Project, destroys: bool) -> Result<Option<usize>, Problem> {
        let Some(name) = &self.through else {
            return Ok(None);
        };
        let index = stage_index(project, name)?;
        let end = if destroys {
            0
        } else {
            project.split.stages.len() - 1
        };
        Ok((index != end).then_some(index))
    }

    /// `--only` and `--target` in the form in which an approval stores them.
    pub fn as_flags(&self) -> BTreeSet<String> {
        let stages = self
            .only
            .iter()
            .map(|stage| format!("--only {}", quoted(stage)));
        let targets = self
            .targets
            .iter()
            .map(|target| format!("--target {}", quoted(target)));
        stages.chain(targets).collect()
    }
}

fn stage_index(project: &Project, name: &str) -> Result<usize, Problem> {
    let names: Vec<_> = project
        .split
        .stages
        .iter()
        .map(|stage| stage.name.as_str())
        .collect();
    names
        .iter()
        .position(|other| *other == name)
        .ok_or_else(|| {
            let hint = did_you_mean(name, &names, format!("the stages are {}", names.join(", ")));
            Problem::usage(format!("there is no stage `{name}`")).hint(hint)
        })
}
