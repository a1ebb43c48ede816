//! Runs Terraform or OpenTofu and reads what they write.
//!
//! `Driver` implements the `Terraform` port in `port.rs`, and each folder adds methods to it:
//!
//! - `call` builds command lines, starts the process and reads its log;
//! - `state` finds, reads, edits and locks the state;
//! - `plan` makes, reads and applies saved plans;
//! - `modules` keeps an environment's downloaded modules where plain Terraform has them;
//! - `scratch` runs Terraform in temporary folders, away from the user's state;
//! - `relay` stands between Terraform and providers, to make plans faster and to renew tokens.

mod call;
mod modules;
mod plan;
mod port;
pub mod relay;
mod scratch;
mod settings;
mod state;
#[cfg(test)]
mod tests;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use self::call::passthrough;
pub use self::call::streams::is_stream;
pub use self::call::{binary, extra_arguments, pod};
use self::modules::Modules;
pub use self::modules::{IfModulesBusy, SharedModules};
use self::plan::SensitiveValues;
use self::relay::Relay;
pub use self::settings::{Settings, Variables};
pub use self::state::backend;
use crate::model::address::ResourceAddress;
use crate::model::event::{Events, NewState};
use crate::model::stop::Stop;
use crate::ports::charts::Rendering;
use crate::process::private_folder::PrivateFolder;
use crate::project::workspace::{Provisioners, Workspace};

/// Chooses the resources that keep all their attributes when a state is read.
pub type KeepWhole<'a> = Box<dyn Fn(&ResourceAddress) -> bool + 'a>;

pub struct Driver<'a> {
    pub settings: Settings,
    pub keep_whole: KeepWhole<'a>,
    /// Whether the root module tells OpenTofu to encrypt the state.
    pub code_encrypts: bool,
    /// Whether the state does not exist yet. Reading it would create it, so the driver treats it as
    /// empty.
    pub is_absent: bool,
    /// Whether the workspace was created only for this plan. The lineage of its empty state then
    /// means nothing.
    pub is_temporary: bool,
    /// Whether `init` has created the workspace, and nothing has been applied in it since. This and
    /// `new_state` are shared, since they are read after the driver is gone.
    pub is_workspace_unused: Rc<Cell<bool>>,
    /// Set if the first state that the run reads has never held anything.
    pub new_state: Rc<OnceCell<NewState>>,
    pub modules: Modules,
    /// Whether a diff shows only the changed keys of a Helm release's values.
    pub folds_releases: bool,
    /// The charts that this run has rendered, by a digest of their files and arguments.
    renderings: RefCell<BTreeMap<String, Rendering>>,
    has_read_state: Cell<bool>,
    folder: &'a PrivateFolder,
    stop: &'a Stop,
    events: &'a dyn Events,
    /// Every plan repeats the configuration's warnings, and each is shown only once.
    warnings_shown: RefCell<BTreeSet<String>>,
    sensitive: SensitiveValues,
    provisioners: RefCell<Provisioners>,
    /// Held while `show` runs, so that a second reader of a plan waits for the first one's file.
    rendering: tokio::sync::Mutex<()>,
    relay: Relay,
}

impl<'a> Driver<'a> {
    pub fn new(
        settings: Settings,
        folder: &'a PrivateFolder,
        stop: &'a Stop,
        events: &'a dyn Events,
    ) -> Self {
        let keep_whole = Box::new(|_: &ResourceAddress| false);
        Self {
            settings,
            keep_whole,
            code_encrypts: false,
            is_absent: false,
            is_temporary: false,
            is_workspace_unused: Rc::default(),
            new_state: Rc::default(),
            modules: Modules::default(),
            folds_releases: false,
            renderings: RefCell::default(),
            has_read_state: Cell::new(false),
            folder,
            stop,
            events,
            warnings_shown: RefCell::default(),
            sensitive: SensitiveValues::default(),
            provisioners: RefCell::default(),
            rendering: tokio::sync::Mutex::default(),
            relay: Relay::default(),
        }
    }

    /// Call this each time the code has been read, since a hook may have changed it.
    pub fn note_code(&self, workspace: &Workspace) {
        self.keep_resource_types(workspace);
        self.note_sensitive_variables(workspace);
        self.provisioners.replace(Provisioners::of(workspace));
    }
}
