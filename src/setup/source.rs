//! Implements the engine's `Source` port, through which a run notices and loads files that a hook
//! has changed.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;
use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

use super::{Invocation, project};
use crate::engine::access::Source;
use crate::engine::facts::inputs::{Input, Inputs};
use crate::model::hex;
use crate::model::problem::Problem;
use crate::project::{Project, workspace};
use crate::report::kept_log;
use crate::terraform::Driver;

pub struct ProjectFiles<'a> {
    pub invocation: &'a Invocation,
    pub driver: &'a Driver<'a>,
    /// The project as it was last loaded. The driver asks it which resources to read in full.
    pub current: &'a RefCell<Rc<Project>>,
}

#[async_trait(?Send)]
impl Source for ProjectFiles<'_> {
    fn inputs(&self, project: &Project, with_others: bool) -> Inputs {
        let settings = &self.driver.settings;
        let folders = project.workspace.folders(&settings.directory);
        let mut inputs = Inputs::new();
        if with_others {
            for folder in folders.iter().chain([&project.config.base]) {
                inputs.extend(other_files(folder));
            }
            let logs = kept_log::folder(&settings.data_directory);
            inputs.retain(|file, _| {
                !file.starts_with(&logs) && !file.ends_with(workspace::OVERRIDE_FILE)
            });
        }
        let mut code = Vec::new();
        for folder in &folders {
            code.extend(workspace::code_files(folder, settings.binary.opentofu));
        }
        code.push(self.invocation.config_file());
        let attachments = project.workspace.attachments(&settings.directory);
        for (kind, files) in [
            (Input::Values, attachments),
            (Input::Variables, self.driver.variable_files()),
            (Input::Code, code),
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
        let config = self.invocation.config()?;
        let new = Rc::new(project::load_initialized(config, self.driver).await?);
        let mut stages = old.split.stages.iter().zip(&new.split.stages);
        let has_other_stages = stages.any(|(old, new)| old.name != new.name);
        if has_other_stages || terraform_settings(&old) != terraform_settings(&new) {
            let title =
                "a hook has changed the stages, or the settings that Terraform was started with";
            return Err(Problem::failed(title).hint("run this command again"));
        }
        self.current.replace(Rc::clone(&new));
        Ok(new)
    }
}

/// The parts of `stages.toml` that Terraform is started with, as a text that can be compared.
fn terraform_settings(project: &Project) -> String {
    let config = &project.config;
    format!(
        "{:?}",
        (&config.terraform, &config.environments, &config.patterns)
    )
}

/// All files below a folder, except Git's and Terraform's own. They can be large, so their size
/// and modification time stand in for a digest.
fn other_files(folder: &Path) -> impl Iterator<Item = (PathBuf, (Input, String))> {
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
        let fingerprint = format!("{} {:?}", file.len(), file.modified().ok());
        Some((entry.into_path(), (Input::Other, fingerprint)))
    })
}
