//! Listens where Terraform expects a provider. It answers requests for the schema itself, and
//! passes all others on to the real provider.

use std::cell::{Cell, OnceCell};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{FuturesUnordered, StreamExt};
use h2::RecvStream;
use h2::server::SendResponse;
use http::Request;
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, watch};

use super::examined::ExaminedProvider;
use super::grpc::{self, Reply};
use super::provider::{ProcessContext, Provider, Providers};
use super::tokens::configuration;
use super::tokens::keeper::Keeper;
use super::tokens::probes::Probes;
use super::{caller, nested, schema};
use crate::project::catalog::takes_token_plugin;
use crate::terraform::call::attachment::REATTACH;

/// These methods are refused outside an apply.
const CHANGING_METHODS: [&str; 2] = ["ApplyResourceChange", "InvokeAction"];

/// With this method a state would be locked through the relay, and would stay locked if the relay
/// were killed.
const STATE_STORE_METHOD: &str = "ConfigureStateStore";

/// The prefixes of the methods that reach a cloud or a cluster, and so need a configured provider.
/// If gRPC reconnects, the new connection gets a process that nothing has configured.
const CONFIGURED_METHODS: [&str; 8] = [
    "Read", "Plan", "Import", "Open", "Renew", "Close", "Apply", "Invoke",
];

/// go-plugin's stream for a provider's output. The relay leaves it open and unanswered, since gRPC
/// drops a connection that has had no open request for half an hour.
const OUTPUT_STREAM: &str = "/plugin.GRPCStdio/StreamStdio";

/// How long an apply's relay waits before it accepts again, for example if it is out of files.
const PAUSE_AFTER_FAULT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The call needs only the providers' schemas.
    Show,
    Plan,
    /// An apply cannot be made again, so a fault fails only the request that has met it.
    Apply,
}

/// Who sees how the providers are configured.
#[derive(Clone, Copy)]
pub enum Watcher<'a> {
    Nobody,
    Keeper(&'a Keeper<'a>),
    Probes(&'a Probes),
}

/// What the servers of one call share.
pub struct Call {
    pub providers: Providers,
    pub folder: PathBuf,
    pub directory: PathBuf,
    pub purpose: Purpose,
    /// The value of `TF_REATTACH_PROVIDERS` that Terraform gets.
    pub attachments: String,
    /// The value that the variable would have without the relay.
    pub user_attachments: Option<String>,
    /// The first process to connect. That is Terraform, since it reads all schemas before it starts
    /// any other program.
    pub terraform: OnceCell<(UCred, ProcessContext)>,
    pub connections: watch::Sender<usize>,
}

pub struct RelayServer<'a> {
    examined: &'a ExaminedProvider,
    listener: UnixListener,
    /// One process that serves validation and functions for all connections that are not
    /// configured. Terraform closes no connection, so a process for each would double a plan's
    /// memory.
    spare: Mutex<Option<Rc<Provider>>>,
    has_had_connection: Cell<bool>,
}

/// One of Terraform's connections, which stands for one provider block.
struct Connection<'c> {
    call: &'c Call,
    watcher: Watcher<'c>,
    context: &'c ProcessContext,
    /// A configured connection has a process of its own, since each alias has its own
    /// configuration.
    own: OnceCell<Rc<Provider>>,
    configure_request: OnceCell<Bytes>,
}

type Incoming = (Request<RecvStream>, SendResponse<Bytes>);
type Accepted = h2::server::Connection<UnixStream, Bytes>;

impl<'a> RelayServer<'a> {
    pub fn new(examined: &'a ExaminedProvider, listener: UnixListener) -> Self {
        Self {
            examined,
            listener,
            spare: Mutex::default(),
            has_had_connection: Cell::new(false),
        }
    }

    /// Serves connections until a fault occurs, and returns that fault.
    pub async fn serve(&self, call: &Call, watcher: Watcher<'_>) -> io::Error {
        let mut connections = FuturesUnordered::new();
        let fault = loop {
            let fault = tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => {
                        connections.push(self.serve_connection(stream, call, watcher));
                        continue;
                    }
                    Err(fault) => fault,
                },
                Some(ended) = connections.next() => match ended {
                    Ok(()) => continue,
                    Err(fault) => fault,
                },
            };
            if call.purpose != Purpose::Apply || call.terraform.get().is_none() {
                break fault;
            }
            tokio::time::sleep(PAUSE_AFTER_FAULT).await;
        };
        io::Error::other(format!("provider {}: {fault}", self.examined.name()))
    }

    /// Terraform keeps a connection until it exits. Before each one it probes the socket, so a
    /// failed handshake is not a fault.
    async fn serve_connection(
        &self,
        stream: UnixStream,
        call: &Call,
        watcher: Watcher<'_>,
    ) -> io::Result<()> {
        let caller = stream.peer_cred();
        let handshake = h2::server::Builder::new()
            .initial_window_size(grpc::WINDOW_BYTES)
            .initial_connection_window_size(grpc::WINDOW_BYTES)
            .handshake(stream);
        let Ok(accepted) = handshake.await else {
            return Ok(());
        };
        let caller = caller?;
        let Some(context) = call.context_if_terraform(caller)? else {
            return self.serve_nested(accepted, caller, call).await;
        };
        let connection = Connection {
            call,
            watcher,
            context,
            own: OnceCell::new(),
            configure_request: OnceCell::new(),
        };
        call.connections.send_modify(|count| *count += 1);
        let reply = async |request| self.reply(request, &connection).await;
        // The provider is started now, so that it loads while Terraform reads the other schemas. If
        // that fails, the first request that needs it tries again.
        let start_early = async {
            if is_likely_called(self.examined.name(), call.purpose)
                && !self.has_had_connection.replace(true)
            {
                let _ = self.spare(&connection).await;
            }
        };
        let (served, ()) = tokio::join!(answer_all(accepted, call.purpose, reply), start_early);
        call.connections.send_modify(|count| *count -= 1);
        served
    }

    /// Serves a Terraform that a data source or a provisioner has started. It gets a provider of its
    /// own, with the whole schema, and its tokens are left alone.
    async fn serve_nested(&self, accepted: Accepted, caller: UCred, call: &Call) -> io::Result<()> {
        let start = async {
            let context = call.without_attachments(caller::context_of(caller)?);
            nested::check_version(self.examined, &context.directory)?;
            self.examined.start(&call.providers, &context).await
        };
        let provider = start.await;
        let reply = async |request: (Request<()>, Bytes)| match &provider {
            Ok(provider) => pass_on(provider, request).await,
            Err(fault) => Err(io::Error::other(format!(
                "another program has asked for it, but {fault}"
            ))),
        };
        let served = answer_all(accepted, call.purpose, reply).await;
        if let Ok(provider) = provider {
            provider.kill();
        }
        served
    }

    async fn reply(
        &self,
        (head, body): (Request<()>, Bytes),
        connection: &Connection<'_>,
    ) -> io::Result<Reply> {
        let schema = &self.examined.schema;
        let purpose = connection.call.purpose;
        let service = format!("/tfplugin{}.Provider/", schema.protocol);
        let Some(method) = head.uri().path().strip_prefix(&service) else {
            return Ok(Reply::with(None));
        };
        let method = method.to_owned();
        if method == schema::IDENTITIES_METHOD {
            return Ok(Reply::with(schema.identities.as_ref()));
        }
        if method == schema::method(schema.protocol) {
            return Ok(match connection.watcher {
                Watcher::Probes(probes) => Reply::with(Some(&probes.added_to(&schema.types))),
                Watcher::Nobody | Watcher::Keeper(_) => Reply::with(Some(&schema.types)),
            });
        }
        let changes = CHANGING_METHODS.contains(&&*method);
        if method == STATE_STORE_METHOD || (changes && purpose != Purpose::Apply) {
            return Err(io::Error::other(format!("{method} is not relayed")));
        }
        if let Watcher::Probes(probes) = connection.watcher
            && let Some(reply) = probes.reply(&method, &body, connection.configure_request.get())
        {
            return Ok(reply);
        }
        let provider = self.provider_for(&method, connection).await?;
        if method.starts_with("Configure") {
            return self.configure(&provider, (head, body), connection).await;
        }
        pass_on(&provider, (head, body)).await
    }

    async fn configure(
        &self,
        provider: &Provider,
        (head, mut body): (Request<()>, Bytes),
        connection: &Connection<'_>,
    ) -> io::Result<Reply> {
        connection.configure_request.get_or_init(|| body.clone());
        if let Watcher::Keeper(keeper) = connection.watcher
            && let Some(replaced) = keeper.adopt(self.examined.name(), &body, connection.context)
        {
            // A provider whose `exec` has other arguments than we know refuses the plugin.
            if let Some(with_plugin) = replaced.with_plugin {
                let reply = pass_on(provider, (head.clone(), with_plugin)).await?;
                if configuration::is_accepted(&reply) {
                    return Ok(reply);
                }
            }
            body = replaced.with_token;
        }
        pass_on(provider, (head, body)).await
    }

    async fn provider_for(
        &self,
        method: &str,
        connection: &Connection<'_>,
    ) -> io::Result<Rc<Provider>> {
        if let Some(provider) = connection.own.get() {
            return Ok(Rc::clone(provider));
        }
        if CONFIGURED_METHODS
            .iter()
            .any(|prefix| method.starts_with(prefix))
        {
            return Err(io::Error::other("Terraform has lost its connection"));
        }
        if !method.starts_with("Configure") {
            return self.spare(connection).await;
        }
        // The connection takes over the spare process, but only if no other request is using it.
        let mut spare = self.spare.lock().await;
        let idle = spare.take_if(|provider| Rc::strong_count(provider) == 1);
        drop(spare);
        let provider = match idle {
            Some(provider) => provider,
            None => self.start(connection).await?,
        };
        Ok(Rc::clone(connection.own.get_or_init(|| provider)))
    }

    async fn spare(&self, connection: &Connection<'_>) -> io::Result<Rc<Provider>> {
        let mut spare = self.spare.lock().await;
        let provider = match spare.take() {
            Some(provider) => provider,
            None => self.start(connection).await?,
        };
        Ok(Rc::clone(spare.insert(provider)))
    }

    async fn start(&self, connection: &Connection<'_>) -> io::Result<Rc<Provider>> {
        let providers = &connection.call.providers;
        let provider = self.examined.start(providers, connection.context).await?;
        if !self.examined.schema.is_optional() {
            provider.schema().await?;
        }
        Ok(Rc::new(provider))
    }
}

/// Whether Terraform will probably ask this provider for more than its schema. An apply relays a
/// cloud's provider only while it is idle, and starting AWS's takes over half a second of CPU.
fn is_likely_called(provider: &str, purpose: Purpose) -> bool {
    match purpose {
        Purpose::Show => false,
        Purpose::Plan => true,
        Purpose::Apply => takes_token_plugin(provider),
    }
}

/// Answers a connection's requests, side by side, until it is closed.
async fn answer_all(
    mut accepted: Accepted,
    purpose: Purpose,
    reply: impl AsyncFn((Request<()>, Bytes)) -> io::Result<Reply>,
) -> io::Result<()> {
    let mut answers = FuturesUnordered::new();
    loop {
        tokio::select! {
            incoming = accepted.accept() => match incoming {
                Some(Ok(incoming)) => answers.push(answer(incoming, purpose, &reply)),
                Some(Err(fault)) if !fault.is_io() => return Err(io::Error::other(fault)),
                _ => return Ok(()),
            },
            Some(answered) = answers.next() => answered?,
        }
    }
}

/// Answers one request. If Terraform cancels the request, that is not a fault of the relay.
async fn answer(
    (request, responder): Incoming,
    purpose: Purpose,
    reply: &impl AsyncFn((Request<()>, Bytes)) -> io::Result<Reply>,
) -> io::Result<()> {
    let (head, mut body) = request.into_parts();
    if head.uri.path() == OUTPUT_STREAM {
        return std::future::pending().await;
    }
    let answer = if head.uri.path().starts_with("/tfplugin") {
        let Ok(body) = grpc::read_to_end(&mut body).await else {
            return Ok(());
        };
        match reply((Request::from_parts(head, ()), body)).await {
            Err(fault) if purpose == Purpose::Apply => {
                Reply::failure(&format!("stagectl's relay to this provider: {fault}"))
            }
            answer => answer?,
        }
    } else {
        // The other paths are go-plugin's own streams, which Terraform can do without.
        Reply::with(None)
    };
    let _ = answer.send(responder);
    Ok(())
}

async fn pass_on(provider: &Provider, request: (Request<()>, Bytes)) -> io::Result<Reply> {
    if let Ok(reply) = grpc::call(&provider.client, request).await {
        return Ok(reply);
    }
    let mut reason = "it ended without an answer".to_owned();
    if let Some(crash) = provider.take_crash().await {
        reason += &format!("\n\n{crash}");
    }
    Err(io::Error::other(reason))
}

impl Call {
    /// Returns None for every process but the first.
    fn context_if_terraform(&self, process: UCred) -> io::Result<Option<&ProcessContext>> {
        if self.terraform.get().is_none() {
            let context = caller::context_of(process)?;
            caller::check_is_this_call(&context, &self.attachments, &self.directory)?;
            nested::note_that_terraform_runs(&self.folder)?;
            let context = self.without_attachments(context);
            self.terraform.get_or_init(|| (process, context));
        }
        let first = self.terraform.get().filter(|(first, _)| *first == process);
        Ok(first.map(|(_, context)| context))
    }

    fn without_attachments(&self, mut context: ProcessContext) -> ProcessContext {
        let variables = &mut context.variables;
        variables.retain(|(name, _)| name != REATTACH);
        if let Some(value) = &self.user_attachments {
            variables.push((REATTACH.into(), value.into()));
        }
        context
    }
}
