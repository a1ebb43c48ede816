//! Finds out whether a state exists, so that a command does not create one by accident.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::model::event::{Event, Events};
use crate::model::some_of;
use crate::model::stop::Stop;
use crate::process::private_folder::PrivateFolder;
use crate::project::workspace::Backend;
use crate::terraform::{Driver, Settings};

/// What a command does about a workspace that does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfAbsent {
    /// A run removes the workspace again if it ends before its first apply.
    Create,
    /// Terraform cannot plan without the workspace, so it is created and then removed again.
    CreateTemporarily,
    /// The command creates nothing, and treats the state as empty.
    Leave,
}

/// A workspace that may have to be removed when the command ends, however it ends.
pub struct TemporaryWorkspace {
    settings: Settings,
    /// The settings may name copies of files in this folder, so it must outlive the run.
    folder: Rc<PrivateFolder>,
    is_only_for_plan: bool,
    is_unused: Rc<Cell<bool>>,
}

impl TemporaryWorkspace {
    pub fn of(
        driver: &Driver<'_>,
        backend: Option<&Backend>,
        folder: &Rc<PrivateFolder>,
    ) -> Option<Self> {
        // A workspace is deleted from within the default one, which a `cloud` block does not have.
        let is_cloud = backend.is_some_and(|backend| backend.kind == "cloud");
        (!is_cloud).then(|| Self {
            settings: driver.settings.clone(),
            folder: Rc::clone(folder),
            is_only_for_plan: driver.is_temporary,
            is_unused: Rc::clone(&driver.is_workspace_unused),
        })
    }

    pub async fn remove_if_unused(mut self, events: &dyn Events) {
        if !self.is_only_for_plan && !self.is_unused.get() {
            return;
        }
        // The removal takes the lock even after `--lock=false`. If another run holds the lock, that
        // run is using the workspace, which must then stay.
        self.settings.lock_timeout = Some(Duration::ZERO);
        let stop = Stop::default();
        let driver = Driver::new(self.settings, &self.folder, &stop, events);
        driver.remove_temporary_workspace().await;
    }
}

/// Sets `driver.is_absent` or `driver.is_temporary` if the state does not exist. If the backend
/// cannot be asked, the run goes on, and Terraform reports what is wrong.
pub(super) async fn look_up(
    driver: &mut Driver<'_>,
    backend: Option<&Backend>,
    matches_pattern: bool,
    if_absent: IfAbsent,
    events: &dyn Events,
) {
    if let Some(managed) = driver.managed_state(backend) {
        if matches_pattern && if_absent == IfAbsent::Leave && managed.exists().await == Ok(false) {
            let name = &managed.name;
            let mut message = format!("GitLab shows no state `{name}` in this project");
            if let Ok(states) = managed.list().await {
                let names = some_of(states.iter().map(|(name, _)| name));
                message.push_str(&format!("; it has: {names}"));
            }
            events.emit(Event::Warned { message });
            driver.is_absent = true;
        }
        return;
    }

    let name = driver.workspace_name();
    if name == "default" || if_absent == IfAbsent::Create {
        return;
    }
    let Ok(existing) = driver.workspaces(backend).await else {
        return;
    };
    if driver.may_be_among(&existing) {
        return;
    }
    if if_absent == IfAbsent::CreateTemporarily {
        driver.is_temporary = true;
        return;
    }
    driver.is_absent = true;
    let others = existing.join(", ");
    let message = format!("there is no workspace `{name}`; these exist: {others}");
    events.emit(Event::Warned { message });
}
