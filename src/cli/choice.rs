//! `--only` and `--target`

use std::collections::BTreeSet;

use clap::Args;

use super::run::stage_named;
use crate::engine::facts::selection::Selection;
use crate::model::address::Target;
use crate::model::problem::Result;
use crate::model::quoted;
use crate::project::Project;

#[derive(Clone, Debug, Default, Args)]
pub struct ChoiceFlags {
    /// Change only this stage; can be repeated
    #[arg(long, value_name = "STAGE", conflicts_with_all = ["through", "target"])]
    only: Vec<String>,
    /// Change only this resource or module; can be repeated
    #[arg(long, value_name = "ADDRESS", conflicts_with = "through")]
    target: Vec<Target>,
}

impl ChoiceFlags {
    pub fn selection(&self, project: &Project) -> Result<Selection> {
        let stages = self.only.iter().map(|name| stage_named(project, name));
        Ok(Selection {
            stages: stages.collect::<Result<_>>()?,
            targets: self.target.iter().cloned().collect(),
        })
    }

    /// As an approval holds them.
    pub fn words(&self) -> BTreeSet<String> {
        let stages = self.only.iter().map(|it| format!("--only {}", quoted(it)));
        let targets = self
            .target
            .iter()
            .map(|it| format!("--target {}", quoted(it)));
        stages.chain(targets).collect()
    }
}
