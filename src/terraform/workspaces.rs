//! Lists Terraform workspaces without creating one, and removes a state that is no longer needed.
//!
//! Most backends create a workspace as soon as any call, `init` included, reads its state. So these
//! calls are made in the default one.

use std::fs;
use std::io::ErrorKind;

use super::arguments::{early_variables, lock, words};
use super::{Driver, local_state};
use crate::model::problem::{Problem, Result};
use crate::workspace::{self, Backend, LoadOptions, Workspace};

const DEFAULT: &str = "default";

impl Driver<'_> {
    /// Runs `init` if that is needed.
    pub async fn initialize(&self) -> Result<()> {
        if !self.is_initialized() {
            self.init().await?;
            self.record_initialized_for(&self.load()?);
        }
        self.record_backend_given();
        Ok(())
    }

    fn load(&self) -> Result<Workspace> {
        let options = LoadOptions {
            data_dir: self.settings.data_directory.clone(),
            opentofu: self.settings.binary.opentofu,
        };
        Ok(workspace::load(&self.settings.directory, &options)?)
    }

    fn is_initialized(&self) -> bool {
        self.load().is_ok_and(|it| self.is_initialized_for(&it))
    }

    fn in_default_workspace(&self) -> Driver<'_> {
        let mut settings = self.settings.clone();
        settings.workspace = None;
        (settings.environment).insert("TF_WORKSPACE".to_owned(), DEFAULT.to_owned());
        Driver::new(settings, self.folder, self.stop, self.events)
    }

    /// The workspaces, where they are folders that can be read without a call.
    pub fn local_workspaces(&self, backend: Option<&Backend>) -> Option<Vec<String>> {
        let is_known = backend.is_none_or(|it| it.kind == "local" && self.is_initialized());
        let file = local_state::path(&self.settings).filter(|_| is_known)?;
        let mut names = vec![DEFAULT.to_owned()];
        match fs::read_dir(file.parent()?.parent()?) {
            Ok(entries) => {
                let folders = entries.flatten().filter(|entry| entry.path().is_dir());
                names.extend(folders.map(|it| it.file_name().to_string_lossy().into_owned()));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(_) => return None,
        }
        names[1..].sort();
        Some(names)
    }

    /// For a driver whose own workspace is not the default one.
    pub async fn workspaces(&self, backend: Option<&Backend>) -> Result<Vec<String>> {
        if let Some(names) = self.local_workspaces(backend) {
            return Ok(names);
        }
        // There, `init` in a workspace named `default` could create one.
        if backend.is_some_and(|backend| backend.kind == "cloud") {
            return Err(Problem::failed("HCP Terraform's workspaces are not listed"));
        }
        let neutral = self.in_default_workspace();
        if !self.is_initialized() {
            neutral.init().await?;
            self.record_backend_given();
        }
        let variables = early_variables(&self.settings, "workspace");
        let list = [words(&["workspace", "list"]), variables].concat();
        let printed = fs::read_to_string(neutral.capture(list).await?);
        let printed = printed.map_err(super::file_problem)?;
        let names = printed.lines().filter_map(|line| {
            let name = line.strip_prefix("* ").or(line.strip_prefix("  "))?;
            (!name.is_empty() && !name.contains(' ')).then(|| name.to_owned())
        });
        Ok(names.collect())
    }

    /// Without `-force`, Terraform itself looks once more that the workspace is empty.
    pub(super) async fn delete_state(&self) -> Result<()> {
        let backend = workspace::backend(&self.settings.directory, self.settings.binary.opentofu)?;
        if let Some(managed) = self.managed_state(backend.as_ref()) {
            return managed.delete().await;
        }
        let mut arguments = words(&["workspace", "delete", "-no-color"]);
        arguments.push(lock(&self.settings));
        arguments.extend(early_variables(&self.settings, "workspace"));
        arguments.push(self.workspace_name().into());
        self.in_default_workspace().run(arguments).await?;
        // The next `init` must neither be skipped nor start in that workspace.
        let selection = self.settings.data_directory.join("environment");
        let _ = (
            fs::remove_file(self.stamp_file()),
            fs::remove_file(selection),
        );
        Ok(())
    }
}
