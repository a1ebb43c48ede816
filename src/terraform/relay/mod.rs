//! Stands between Terraform and its providers, for two purposes.
//!
//! Terraform is told that a provider is already running, at a socket on which stagectl listens. All
//! requests are passed on to the real provider, with these exceptions:
//!
//! - A request for the schema is answered from a cache, cut down to the types in use. That speeds up
//!   `plan` and `show`, which spend much of their time loading the schemas of large providers, and
//!   each apply in which such a provider is `idle`.
//! - In the request that configures a cluster provider, a token that can expire is replaced by an
//!   exec plugin that asks the relay. The folder `tokens` does that, and gets the new tokens.
//!
//! `plans` serves the calls that change nothing, from within stagectl. An apply's relay is a process
//! of its own, in `applies`, since it must outlive stagectl.

pub mod applies;
mod cache;
mod caller;
mod examined;
mod grpc;
mod idle;
mod job;
mod nested;
mod package;
mod plans;
mod provider;
mod schema;
mod server;
mod sockets;
pub mod tokens;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;

use super::Driver;
use crate::model::event::Event;
use crate::project::workspace::Workspace;

/// What the relay remembers during a run.
#[derive(Default)]
pub struct Relay {
    /// The resource types in use: in the code, in each state that was read, and in the scratch
    /// folders.
    types: RefCell<BTreeSet<String>>,
    /// After one fault, the rest of the run does without the relay.
    has_failed: Cell<bool>,
    /// Whether a provider's arguments are read from resources, so that the relay may be needed for
    /// more than speed.
    may_read_credentials: Cell<bool>,
    /// The user's cache has failed, so the run has one of its own.
    has_private_cache: Cell<bool>,
    /// The state as last pulled from a backend, from which renewals start.
    pulled_state: RefCell<Option<PathBuf>>,
}

impl Relay {
    pub fn keep_types(&self, types: impl Iterator<Item = impl ToString>) {
        self.types
            .borrow_mut()
            .extend(types.map(|name| name.to_string()));
    }

    /// Takes over a file that holds the state, and deletes it unless a renewal may need it.
    pub fn keep_pulled_state(&self, file: PathBuf) {
        let unneeded = if self.may_read_credentials.get() {
            self.pulled_state.replace(Some(file))
        } else {
            Some(file)
        };
        if let Some(file) = unneeded {
            let _ = std::fs::remove_file(file);
        }
    }
}

impl Driver<'_> {
    /// Keeps the code's resource types in the relayed schemas. The types that `moved` and `removed`
    /// blocks name are learnt from the state.
    pub(super) fn keep_resource_types(&self, workspace: &Workspace) {
        let blocks = workspace.resources.keys();
        self.relay
            .keep_types(blocks.map(|block| &block.resource.r#type));

        let mut providers = workspace.providers.values();
        self.relay
            .may_read_credentials
            .set(providers.any(|provider| !provider.inputs.is_empty()));
    }

    fn give_up_relay(&self, reason: impl Display) {
        // Nothing is reported while the run is stopping, since some CI runners signal the providers
        // too.
        if !self.relay.has_failed.replace(true) && self.stop.reason().is_none() {
            let message = format!(
                "going on without the relay, so plans are slower and no token is renewed during a \
                 call: {reason}"
            );
            self.events.emit(Event::Noted { message });
        }
    }
}
