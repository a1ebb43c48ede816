//! Lists Terraform workspaces without creating one, and removes a state that is no longer needed.
//!
//! Most backends create a workspace as soon as any call, `init` included, reads its state. So these
//! calls are made in the default one.

use std::fs;
use std::io::ErrorKind;

use super::arguments::{early_variables, lock, words};
use super::{Driver, local_state};
use crate::model::event::Event;
use crate::model::problem::{Problem, Result};
use crate::model::state::State;
use crate::project::workspace::{self, Backend, BackendCode, LoadOptions, Setting, Workspace};

const DEFAULT: &str = "default";

/// Most backends store an empty state when they create a workspace.
fn is_new(state: &State) -> bool {
    state.version.serial <= 1 && state.instances.is_empty() && state.outputs.is_empty()
}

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
        settings
            .environment
            .insert("TF_WORKSPACE".to_owned(), DEFAULT.to_owned());
        Driver::new(settings, self.folder, self.stop, self.events)
    }

    /// The workspaces, where they are folders that can be read without a call.
    fn local_workspaces(&self, backend: Option<&Backend>) -> Option<Vec<String>> {
        let is_known = backend.is_none_or(|it| it.kind == "local" && self.is_initialized());
        let folder = local_state::workspaces_folder(&self.settings).filter(|_| is_known)?;
        let mut names = vec![DEFAULT.to_owned()];
        match fs::read_dir(folder) {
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
            if backend.is_some_and(|backend| backend.kind == "remote") {
                // With a prefix there is no default workspace, so `init` fails half-way. It still
                // records the backend, and the listing shows whether that was enough.
                let _ = neutral.install_without_backend().await;
                let _ = neutral.init().await;
            } else {
                neutral.init().await?;
            }
            self.record_backend_given();
        }
        neutral.list_workspaces().await
    }

    /// False only if this list of workspaces shows that the driver's own does not exist.
    pub fn may_be_among(&self, listed: &[String]) -> bool {
        let settings = &self.settings;
        let name = self.workspace_name();
        let Ok(code) = BackendCode::read(&settings.directory, settings.binary.opentofu) else {
            return true;
        };
        if code.kind() != Some("remote") {
            // These backends always list the default workspace, so an empty list was misread.
            return listed.is_empty() || listed.contains(&name);
        }
        // `remote` lists names without their prefix, yet takes a name with it too.
        match settings.backend_settings(&code).get("workspaces.prefix") {
            Setting::Text(prefix) => {
                let short = name.strip_prefix(prefix).unwrap_or(&name);
                listed.iter().any(|other| other == short)
            }
            Setting::Unset | Setting::Unknown => true,
        }
    }

    async fn list_workspaces(&self) -> Result<Vec<String>> {
        let variables = early_variables(&self.settings, "workspace");
        let list = [words(&["workspace", "list"]), variables].concat();
        let printed = fs::read_to_string(self.capture(list).await?);
        let printed = printed.map_err(super::file_problem)?;
        let names = printed.lines().filter_map(|line| {
            let name = line.strip_prefix("* ").or(line.strip_prefix("  "))?;
            (!name.is_empty() && !name.contains(' ')).then(|| name.to_owned())
        });
        Ok(names.collect())
    }

    /// The `up` after a plan creates the workspace anew, with another lineage. An approval must not
    /// be bound to the temporary one.
    pub(super) fn without_temporary_lineage(&self, state: State) -> State {
        if self.is_temporary && is_new(&state) {
            return State::default();
        }
        state
    }

    /// Says that the state has never held anything, and which others exist, since a mistyped name
    /// looks like a first build. Only the first state that a run reads counts.
    pub(super) async fn say_if_new(&self, state: &State) {
        let is_first_read = !self.has_read_state.replace(true);
        if !is_first_read || !is_new(state) || self.is_absent {
            return;
        }
        let mut message = "this state is new".to_owned();
        if let Some((kind, others)) = self.other_states().await
            && !others.is_empty()
        {
            message += &format!("; the other {kind} are: {}", others.join(", "));
        }
        let is_chosen_outside =
            self.settings.workspace.is_none() && self.workspace_name() != DEFAULT;
        self.events.emit(if is_chosen_outside {
            Event::Warned { message }
        } else {
            Event::Noted { message }
        });
    }

    /// What the backend calls them, and their names. None if it does not list them.
    async fn other_states(&self) -> Option<(&'static str, Vec<String>)> {
        let settings = &self.settings;
        let backend = workspace::backend(&settings.directory, settings.binary.opentofu).ok()?;
        if backend
            .as_ref()
            .is_some_and(|backend| backend.kind == "http")
        {
            let managed = self.managed_state(backend.as_ref())?;
            let names = managed.list().await.ok()?.into_iter().map(|(name, _)| name);
            let others = names.filter(|name| *name != managed.name);
            return Some(("states of this project", others.collect()));
        }
        let mut names = match self.local_workspaces(backend.as_ref()) {
            Some(names) => names,
            None => self.list_workspaces().await.ok()?,
        };
        let own = self.workspace_name();
        names.retain(|name| *name != own);
        Some(("workspaces", names))
    }

    /// Removes a workspace that was created only because Terraform cannot plan without it.
    pub async fn remove_temporary_workspace(&self) {
        let Err(problem) = self.delete_state().await else {
            return;
        };
        // The run may have ended before it created the workspace.
        let name = self.workspace_name();
        let remaining = self.in_default_workspace().list_workspaces().await;
        if remaining.is_ok_and(|names| names.contains(&name)) {
            let cause = problem.diagnostics.first();
            let cause = cause.map_or(&problem.title, |diagnostic| &diagnostic.summary);
            let message = format!("the new workspace `{name}` could not be removed again: {cause}");
            self.events.emit(Event::Warned { message });
        }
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
