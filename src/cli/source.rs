//! The project's files on the disk, as a run looks at them again.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;
use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

use super::{Invocation, setup};
use crate::engine::access::Source;
use crate::engine::facts::inputs::{Input, Inputs};
use crate::model::hex;
use crate::model::problem::Problem;
use crate::project::{Project, workspace};
use crate::report::kept_log;
use crate::terraform::Driver;

pub struct Files<'a> {
    pub invocation: &'a Invocation,
    pub driver: &'a Driver<'a>,
    /// The driver reads a state as this project needs it.
    pub current: &'a RefCell<Rc<Project>>,
}

#[async_trait(?Send)]
impl Source for Files<'_> {
    fn inputs(&self, project: &Project, with_others: bool) -> Inputs {
        let settings = &self.driver.settings;
        let folders = project.workspace.folders(&settings.directory);
        let mut inputs = Inputs::new();
        if with_others {
            let all = folders.iter().chain([&project.config.base]);
            inputs.extend(all.flat_map(|folder| others(folder)));
            let logs = kept_log::folder(&settings.data_directory);
            inputs.retain(|file, _| !file.starts_with(&logs));
        }
        let code = folders
            .iter()
            .flat_map(|it| workspace::code_files(it, settings.binary.opentofu));
        for (kind, files) in [
            (
                Input::Values,
                project.workspace.attachments(&settings.directory),
            ),
            (Input::Variables, self.driver.variable_files()),
            (
                Input::Code,
                code.chain([self.invocation.config_file()]).collect(),
            ),
        ] {
            for file in files {
                if let Ok(content) = fs::read(&file) {
                    inputs.insert(file, (kind, hex(&Sha256::digest(content))));
                }
            }
        }
        inputs
    }

    async fn reload(&self) -> Result<Rc<Project>, Problem> {
        let old = Rc::clone(&self.current.borrow());
        let new =
            Rc::new(setup::initialized_project(self.invocation.config()?, self.driver).await?);
        let settings = |it: &Project| {
            format!(
                "{:?}",
                (
                    &it.config.terraform,
                    &it.config.environments,
                    &it.config.patterns
                )
            )
        };
        let mut stages = old.split.stages.iter().zip(&new.split.stages);
        if settings(&old) != settings(&new) || stages.any(|(old, new)| old.name != new.name) {
            let title =
                "a hook has changed the stages, or the settings that Terraform was started with";
            return Err(Problem::failed(title).hint("run this command again"));
        }
        self.current.replace(Rc::clone(&new));
        Ok(new)
    }
}

/// By size and time, since they can be large. Terraform's own files are left out.
fn others(folder: &Path) -> impl Iterator<Item = (PathBuf, (Input, String))> {
    let is_input = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0
            || !(name == ".git" || name.starts_with(".terraform") || name.contains(".tfstate"))
    };
    let entries = WalkDir::new(folder).into_iter().filter_entry(is_input);
    entries.flatten().filter_map(|entry| {
        let file = fs::metadata(entry.path())
            .ok()
            .filter(fs::Metadata::is_file)?;
        let mark = format!("{} {:?}", file.len(), file.modified().ok());
        Some((entry.into_path(), (Input::Other, mark)))
    })
}
