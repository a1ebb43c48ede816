//! Spares the calls that change nothing the cost of large providers' schemas.
//!
//! Terraform is told that such a provider runs already, at a socket of ours. There the schema comes
//! from a cache, cut down to the types in use, and all else from the real provider.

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
use self::large::{Large, short_name};
use self::package::Package;
use self::provider::{Providers, Surroundings};
use self::server::{Call, Server};
use super::Driver;
use crate::model::change::Diagnostic;
use crate::model::event::Event;
use crate::project::workspace::{LockedProvider, Workspace, locked_providers};

/// In errors that a relay can cause without knowing.
const SUSPECT_WORDS: [&str; 6] = [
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

/// How a call went that the relay was offered.
enum Tried<T> {
    NotRelayed,
    Done(T),
    /// It has failed in a way that may be the relay's doing.
    Suspect,
}

/// What the relay remembers during a run.
#[derive(Default)]
pub struct Relay {
    /// Those of the code, of each state that was read, and of the scratch folders.
    types: RefCell<BTreeSet<String>>,
    /// After one fault, the rest of the run is plain.
    has_failed: Cell<bool>,
}

impl Relay {
    pub fn keep_types(&self, types: impl Iterator<Item = impl ToString>) {
        self.types
            .borrow_mut()
            .extend(types.map(|it| it.to_string()));
    }
}

/// How `TF_REATTACH_PROVIDERS` names one provider. As a test's, it is not killed by Terraform.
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
    /// Each time that the code has been read. What `moved` and `removed` name is in the state.
    pub fn take_note_of(&self, workspace: &Workspace) {
        let blocks = workspace.resources.keys();
        self.relay.keep_types(blocks.map(|it| &it.resource.r#type));
    }

    /// Makes a call that changes nothing, and makes it again plainly if the relay may have had a
    /// part in its result. `errors` finds those in a result.
    pub(super) async fn relayed<T>(
        &self,
        prepare: impl Fn() -> Command,
        call: impl AsyncFn(Command) -> T,
        errors: impl Fn(&T) -> Vec<Diagnostic>,
    ) -> T {
        let tried = match self.try_relay(prepare(), &call, &errors).await {
            Ok(Tried::Done(result)) => return result,
            tried => tried.inspect_err(|fault| self.give_up_relay(fault)),
        };
        let result = call(prepare()).await;
        if matches!(tried, Ok(Tried::Suspect)) && errors(&result).is_empty() {
            self.give_up_relay("a call has failed with it, and succeeded without");
        }
        result
    }

    fn give_up_relay(&self, reason: impl Display) {
        // Some CI runners signal the providers too.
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
    ) -> io::Result<Tried<T>> {
        let Some((cache, candidates)) = self.candidates() else {
            return Ok(Tried::NotRelayed);
        };
        let folder = tempfile::Builder::new()
            .prefix("relay-")
            .rand_bytes(3)
            .tempdir_in(self.folder.path())?;
        let around = Surroundings {
            directory: self.settings.directory.clone(),
            variables: self
                .settings
                .environment
                .iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        };
        let examine = |candidate| Large::examine(candidate, &cache, folder.path(), &around);
        let examined = join_all(candidates.into_iter().map(examine));
        let examined = self.stop.unless_stopped(examined).await.unwrap_or_default();
        let large = examined.into_iter().filter_map(Result::transpose);
        let large: Vec<_> = large.collect::<io::Result<_>>()?;
        if large.is_empty() {
            return Ok(Tried::NotRelayed);
        }
        let providers = Providers::new(folder.path())?;
        let served = self
            .serve(&large, &providers, folder.path(), command, call)
            .await;
        providers.end().await;
        let (result, left_out) = served?;
        let is_suspect = |error| is_suspect(error, &large, &left_out);
        Ok(match errors(&result).iter().any(is_suspect) {
            true => Tried::Suspect,
            false => Tried::Done(result),
        })
    }

    fn candidates(&self) -> Option<(Cache, Vec<(LockedProvider, Package)>)> {
        let settings = &self.settings;
        let is_on = settings.relay && !self.relay.has_failed.get();
        let cache = Cache::of(&settings.environment).filter(|_| is_on)?;
        let attached = self.attached()?;
        let data_directory = settings.directory.join(&settings.data_directory);
        let candidate = |locked: LockedProvider| {
            let name = short_name(&locked.source);
            let is_attached = attached
                .keys()
                .any(|it| short_name(it).eq_ignore_ascii_case(name));
            let package = Package::installed(&data_directory, &locked).ok()?;
            (!is_attached && large::may_be_large(&locked, &package, &cache))
                .then_some((locked, package))
        };
        let locked = locked_providers(&settings.directory).into_iter();
        let candidates = Vec::from_iter(locked.filter_map(candidate));
        candidates.first()?;
        let objection = caller::objection(&settings.environment, &settings.directory);
        let objection = objection.inspect(|reason| tracing::debug!(reason, "no relay"));
        objection.is_none().then_some((cache, candidates))
    }

    /// The providers that the user has attached. None if Terraform will refuse that setting.
    fn attached(&self) -> Option<Map<String, Value>> {
        match self.settings.environment.get(REATTACH) {
            Some(text) if !text.is_empty() => serde_json::from_str(text).ok(),
            _ => Some(Map::new()),
        }
    }

    /// Also returns the types that Terraform was not told of.
    async fn serve<T>(
        &self,
        large: &[Large],
        providers: &Providers,
        folder: &Path,
        mut command: Command,
        call: impl AsyncFn(Command) -> T,
    ) -> io::Result<(T, BTreeSet<String>)> {
        let mut servers = Vec::new();
        let mut all_left_out = BTreeSet::new();
        let mut attachments = self.attached().unwrap_or_default();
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
            servers.push(Server {
                large,
                schema,
                listener: UnixListener::bind(socket)?,
                spare: Default::default(),
            });
        }
        let attachments = Value::Object(attachments).to_string();
        let directory = command.as_std().get_current_dir().map(PathBuf::from);
        let plain = self.settings.environment.get(REATTACH);
        let shared = Call {
            providers,
            directory: &directory.unwrap_or_default(),
            is_plan: command.as_std().get_args().next() == Some("plan".as_ref()),
            attachments: (&attachments, plain.map(String::as_str)),
            terraform: OnceCell::new(),
        };
        command.env(REATTACH, &attachments);
        let mut running = std::pin::pin!(call(command));
        let fault = tokio::select! {
            biased;
            (fault, ..) = select_all(servers.iter().map(|it| Box::pin(it.serve(&shared)))) => fault,
            result = &mut running => return Ok((result, all_left_out)),
        };
        // Without the sockets Terraform fails at once, and lets go of the state's lock.
        drop(servers);
        running.await;
        Err(fault)
    }
}

fn is_suspect(error: &Diagnostic, large: &[Large], left_out: &BTreeSet<String>) -> bool {
    let text = Vec::from_iter(error.text().split_whitespace()).join(" ");
    let mut words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
    // With the whole schema, Terraform suggests the type that was meant.
    let lacks_a_type = |it: &Large| text.contains(&format!("/{} does not support", it.name()));
    SUSPECT_WORDS.iter().any(|it| text.contains(it))
        || large.iter().any(lacks_a_type)
        || words.any(|it| left_out.contains(it))
}
