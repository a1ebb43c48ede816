//! Speeds up `plan` and `show`, which spend much of their time loading the schemas of large
//! providers.
//!
//! Terraform is told that such a provider is already running, at a socket on which stagectl
//! listens. stagectl answers requests for the schema from a cache, cut down to the types in use. It
//! passes all other requests on to the real provider.

mod cache;
mod caller;
mod grpc;
mod large;
mod package;
mod provider;
mod schema;
mod server;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use futures::future::{join_all, select_all};
use serde_json::{Map, Value, json};
use tokio::net::UnixListener;
use tokio::process::Command;

use self::cache::Cache;
use self::caller::REATTACH;
use self::large::{LargeProvider, short_name};
use self::package::Package;
use self::provider::{ProcessContext, Providers};
use self::server::{Call, RelayServer};
use super::Driver;
use crate::model::change::Diagnostic;
use crate::model::event::Event;
use crate::project::workspace::{LockedProvider, Workspace, locked_providers};

/// An error with one of these phrases may have been caused by the relay, even if the relay saw no
/// fault.
const SUSPECT_PHRASES: [&str; 6] = [
    // A wrapper hides the socket.
    "Reattachment process not found",
    // The provider's schema depends on its environment.
    "attributes is required",
    "Missing required argument",
    // A connection has broken, or Terraform has crashed.
    "Plugin did not respond",
    "Plugin error",
    "Terraform ended with",
];

/// The outcome of trying a call through the relay.
enum Attempt<T> {
    NotRelayed,
    Done(T),
    /// The call has failed in a way that the relay may have caused.
    Suspect,
}

/// What the relay remembers during a run.
#[derive(Default)]
pub struct Relay {
    /// The resource types in use: in the code, in each state that was read, and in the scratch
    /// folders.
    types: RefCell<BTreeSet<String>>,
    /// After one fault, the rest of the run does without the relay.
    has_failed: Cell<bool>,
}

impl Relay {
    pub fn keep_types(&self, types: impl Iterator<Item = impl ToString>) {
        self.types
            .borrow_mut()
            .extend(types.map(|name| name.to_string()));
    }
}

/// One provider's entry in `TF_REATTACH_PROVIDERS`. `Test` keeps Terraform from killing the
/// process, which is stagectl itself.
pub fn attachment(socket: &Path, protocol: u32) -> Value {
    json!({
        "Protocol": "grpc",
        "ProtocolVersion": protocol,
        "Pid": std::process::id(),
        "Test": true,
        "Addr": { "Network": "unix", "String": socket.display().to_string() },
    })
}

impl Driver<'_> {
    /// Keeps the code's resource types in the relayed schemas. Call this each time the code has
    /// been read. The types that `moved` and `removed` blocks name are learnt from the state.
    pub fn keep_resource_types(&self, workspace: &Workspace) {
        let blocks = workspace.resources.keys();
        self.relay
            .keep_types(blocks.map(|block| &block.resource.r#type));
    }

    /// Makes a call that changes nothing through the relay. If the relay may have caused one of its
    /// errors, the call is repeated without the relay. `errors` extracts the errors from a result.
    pub(in crate::terraform) async fn relayed<T>(
        &self,
        prepare: impl Fn() -> Command,
        call: impl AsyncFn(Command) -> T,
        errors: impl Fn(&T) -> Vec<Diagnostic>,
    ) -> T {
        let is_suspect = match self.try_relay(prepare(), &call, &errors).await {
            Ok(Attempt::Done(result)) => return result,
            Ok(Attempt::Suspect) => true,
            Ok(Attempt::NotRelayed) => false,
            Err(fault) => {
                self.give_up_relay(fault);
                false
            }
        };
        let result = call(prepare()).await;
        if is_suspect && errors(&result).is_empty() {
            self.give_up_relay("a call has failed with it, and succeeded without");
        }
        result
    }

    fn give_up_relay(&self, reason: impl Display) {
        // Nothing is reported while the run is stopping, since some CI runners signal the providers
        // too.
        if !self.relay.has_failed.replace(true) && self.stop.reason().is_none() {
            let message = format!("going on without the relay, and so more slowly: {reason}");
            self.events.emit(Event::Noted { message });
        }
    }

    async fn try_relay<T>(
        &self,
        command: Command,
        call: impl AsyncFn(Command) -> T,
        errors: impl Fn(&T) -> Vec<Diagnostic>,
    ) -> io::Result<Attempt<T>> {
        let Some((cache, candidates)) = self.candidates() else {
            return Ok(Attempt::NotRelayed);
        };
        let folder = tempfile::Builder::new()
            .prefix("relay-")
            .rand_bytes(3)
            .tempdir_in(self.folder.path())?;
        let environment = self.settings.environment.iter();
        let context = ProcessContext {
            directory: self.settings.directory.clone(),
            variables: environment
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        };
        let examine = |(locked, package)| {
            LargeProvider::examine(locked, package, &cache, folder.path(), &context)
        };
        let examined = join_all(candidates.into_iter().map(examine));
        let examined = self.stop.unless_stopped(examined).await.unwrap_or_default();
        let large = examined.into_iter().filter_map(Result::transpose);
        let large: Vec<_> = large.collect::<io::Result<_>>()?;
        if large.is_empty() {
            return Ok(Attempt::NotRelayed);
        }
        let providers = Providers::new(folder.path())?;
        let served = self
            .serve(&large, &providers, folder.path(), command, call)
            .await;
        providers.end().await;
        let (result, left_out) = served?;
        let is_suspect = |error| is_suspect(error, &large, &left_out);
        if errors(&result).iter().any(is_suspect) {
            Ok(Attempt::Suspect)
        } else {
            Ok(Attempt::Done(result))
        }
    }

    fn candidates(&self) -> Option<(Cache, Vec<(LockedProvider, Package)>)> {
        let settings = &self.settings;
        if !settings.relay || self.relay.has_failed.get() {
            return None;
        }
        let cache = Cache::of(&settings.environment)?;
        let user_attachments = self.user_attachments()?;
        let data_directory = settings.directory.join(&settings.data_directory);
        let candidate = |locked: LockedProvider| {
            let name = short_name(&locked.source);
            let is_attached = user_attachments
                .keys()
                .any(|source| short_name(source).eq_ignore_ascii_case(name));
            let package = Package::installed(&data_directory, &locked).ok()?;
            (!is_attached && large::may_be_large(&locked, &package, &cache))
                .then_some((locked, package))
        };
        let locked = locked_providers(&settings.directory).into_iter();
        let candidates = Vec::from_iter(locked.filter_map(candidate));
        if candidates.is_empty() {
            return None;
        }
        if let Some(reason) =
            caller::reason_not_to_relay(&settings.environment, &settings.directory)
        {
            tracing::debug!(reason, "no relay");
            return None;
        }
        Some((cache, candidates))
    }

    /// The providers in the user's own `TF_REATTACH_PROVIDERS`. Returns None if that is malformed,
    /// which Terraform will report.
    fn user_attachments(&self) -> Option<Map<String, Value>> {
        match self.settings.environment.get(REATTACH) {
            Some(text) if !text.is_empty() => serde_json::from_str(text).ok(),
            _ => Some(Map::new()),
        }
    }

    /// Serves the providers while the call runs. Returns the call's result, and the types that were
    /// left out of the schemas.
    async fn serve<T>(
        &self,
        large: &[LargeProvider],
        providers: &Providers,
        folder: &Path,
        mut command: Command,
        call: impl AsyncFn(Command) -> T,
    ) -> io::Result<(T, BTreeSet<String>)> {
        let mut servers = Vec::new();
        let mut all_left_out = BTreeSet::new();
        let mut attachments = self.user_attachments().unwrap_or_default();
        for (number, large) in large.iter().enumerate() {
            let (schema, left_out) = large.schema.cut_down(&self.relay.types.borrow())?;
            tracing::debug!(
                provider = large.name(),
                bytes = schema.types.len(),
                "relayed"
            );
            all_left_out.extend(left_out);
            let socket = folder.join(number.to_string());
            attachments.insert(large.source.clone(), attachment(&socket, schema.protocol));
            servers.push(RelayServer {
                large,
                schema,
                listener: UnixListener::bind(socket)?,
                spare: Default::default(),
            });
        }
        let attachments = Value::Object(attachments).to_string();
        let directory = command.as_std().get_current_dir().map(PathBuf::from);
        let user_attachments = self.settings.environment.get(REATTACH);
        let shared = Call {
            providers,
            directory: &directory.unwrap_or_default(),
            is_plan: command.as_std().get_args().next() == Some("plan".as_ref()),
            attachments: &attachments,
            user_attachments: user_attachments.map(String::as_str),
            terraform: OnceCell::new(),
        };
        command.env(REATTACH, &attachments);
        let mut running = std::pin::pin!(call(command));
        let fault = tokio::select! {
            biased;
            (fault, ..) = select_all(servers.iter().map(|server| Box::pin(server.serve(&shared)))) => fault,
            result = &mut running => return Ok((result, all_left_out)),
        };
        // Without the sockets Terraform fails at once, and lets go of the state's lock.
        drop(servers);
        running.await;
        Err(fault)
    }
}

fn is_suspect(error: &Diagnostic, large: &[LargeProvider], left_out: &BTreeSet<String>) -> bool {
    let text = Vec::from_iter(error.text().split_whitespace()).join(" ");
    let mut words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
    // With the whole schema, Terraform suggests the type that was meant.
    let lacks_a_type =
        |provider: &LargeProvider| text.contains(&format!("/{} does not support", provider.name()));
    SUSPECT_PHRASES.iter().any(|phrase| text.contains(phrase))
        || large.iter().any(lacks_a_type)
        || words.any(|word| left_out.contains(word))
}
