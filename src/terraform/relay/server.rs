//! Listens where Terraform expects a provider. It answers requests for the schema itself, and
//! passes all others on to the real provider.

use std::cell::OnceCell;
use std::io;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use futures::stream::{FuturesUnordered, StreamExt};
use h2::RecvStream;
use h2::server::SendResponse;
use http::Request;
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;

use super::grpc::{self, Reply};
use super::provider::{ProcessContext, Provider, Providers};
use super::schema::{self, Schema};
use super::{LargeProvider, caller};

/// These methods are refused, and neither `plan` nor `show` needs them. With `ConfigureStateStore`,
/// a state would be locked through the relay, and would stay locked if stagectl were killed.
const CHANGING_METHODS: [&str; 3] = ["ApplyResourceChange", "InvokeAction", "ConfigureStateStore"];

/// The prefixes of the methods that reach a cloud or a cluster, and so need a configured provider.
/// After half an hour of silence gRPC reconnects, and the new connection would get a process that
/// nothing has configured.
const CONFIGURED_METHODS: [&str; 6] = ["Read", "Plan", "Import", "Open", "Renew", "Close"];

/// What the servers of one call share.
pub struct Call<'a> {
    pub providers: &'a Providers,
    pub directory: &'a Path,
    /// A plan needs real providers, while `show` needs only their schemas.
    pub is_plan: bool,
    /// The value of `TF_REATTACH_PROVIDERS` that Terraform gets.
    pub attachments: &'a str,
    /// The value that the variable would have without the relay.
    pub user_attachments: Option<&'a str>,
    /// The first process to connect. That is Terraform, since it reads all schemas before it starts
    /// any other program.
    pub terraform: OnceCell<(UCred, ProcessContext)>,
}

pub struct RelayServer<'a> {
    pub large: &'a LargeProvider,
    pub schema: Schema,
    pub listener: UnixListener,
    /// One process that serves validation and functions for all connections that are not
    /// configured. Terraform closes no connection, so a process for each would double a plan's
    /// memory.
    pub spare: Mutex<Option<Rc<Provider>>>,
}

/// Each configured connection has a provider process of its own, since each alias has its own
/// configuration.
type OwnProvider = OnceCell<Rc<Provider>>;

impl RelayServer<'_> {
    /// Serves connections until a fault occurs, and returns that fault.
    pub async fn serve(&self, call: &Call<'_>) -> io::Error {
        let mut connections = FuturesUnordered::new();
        let fault = loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => connections.push(self.serve_connection(stream, call)),
                    Err(fault) => break fault,
                },
                Some(ended) = connections.next() => if let Err(fault) = ended {
                    break fault;
                },
            }
        };
        io::Error::other(format!("provider {}: {fault}", self.large.name()))
    }

    /// Terraform keeps a connection until it exits. Before each one it probes the socket, so a
    /// failed handshake is not a fault.
    async fn serve_connection(&self, stream: UnixStream, call: &Call<'_>) -> io::Result<()> {
        let caller = stream.peer_cred();
        let handshake = h2::server::Builder::new()
            .initial_window_size(grpc::WINDOW_BYTES)
            .initial_connection_window_size(grpc::WINDOW_BYTES)
            .handshake(stream);
        let Ok(mut connection) = handshake.await else {
            return Ok(());
        };
        let context = call.context_of(caller?)?;
        let own = OwnProvider::new();
        let mut answers = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = connection.accept() => match accepted {
                    Some(Ok(request)) => answers.push(self.answer(request, &own, call, context)),
                    Some(Err(fault)) if !fault.is_io() => return Err(io::Error::other(fault)),
                    _ => return Ok(()),
                },
                Some(answered) = answers.next() => answered?,
            }
        }
    }

    /// Answers one request. If Terraform cancels the request, that is not a fault of the relay.
    async fn answer(
        &self,
        (request, responder): (Request<RecvStream>, SendResponse<Bytes>),
        own: &OwnProvider,
        call: &Call<'_>,
        context: &ProcessContext,
    ) -> io::Result<()> {
        let (head, mut body) = request.into_parts();
        let service = format!("/tfplugin{}.Provider/", self.schema.protocol);
        let answer = match head.uri.path().strip_prefix(&service) {
            // Other paths are go-plugin's own streams, which Terraform can do without.
            None => Reply::with(None),
            Some(schema::IDENTITIES_METHOD) => Reply::with(self.schema.identities.as_ref()),
            Some(method) if method == schema::method(self.schema.protocol) => {
                let _ = Reply::with(Some(&self.schema.types)).send(responder);
                // The provider is started now, so that it loads while Terraform reads the other
                // schemas.
                if call.is_plan {
                    self.provider_for(method, own, call, context).await?;
                }
                return Ok(());
            }
            Some(method) if CHANGING_METHODS.contains(&method) => {
                return Err(io::Error::other(format!("{method} is not relayed")));
            }
            Some(method) => {
                let Ok(body) = grpc::read_to_end(&mut body).await else {
                    return Ok(());
                };
                let provider = self.provider_for(method, own, call, context).await?;
                let request = (Request::from_parts(head, ()), body);
                let answer = grpc::call(&provider.client, request).await;
                answer.map_err(|_| io::Error::other("it ended without an answer"))?
            }
        };
        let _ = answer.send(responder);
        Ok(())
    }

    async fn provider_for(
        &self,
        method: &str,
        own: &OwnProvider,
        call: &Call<'_>,
        context: &ProcessContext,
    ) -> io::Result<Rc<Provider>> {
        if let Some(provider) = own.get() {
            return Ok(Rc::clone(provider));
        }
        if CONFIGURED_METHODS
            .iter()
            .any(|prefix| method.starts_with(prefix))
        {
            return Err(io::Error::other("Terraform has lost its connection"));
        }
        let start = async || {
            let program = self.large.program()?;
            call.providers.start(&program, context).await.map(Rc::new)
        };
        let mut spare = self.spare.lock().await;
        if !method.starts_with("Configure") {
            let provider = match spare.take() {
                Some(provider) => provider,
                None => start().await?,
            };
            return Ok(Rc::clone(spare.insert(provider)));
        }
        // The connection takes over the spare process, but only if no other request is using it.
        let idle = spare.take_if(|provider| Rc::strong_count(provider) == 1);
        drop(spare);
        let provider = match idle {
            Some(provider) => provider,
            None => start().await?,
        };
        Ok(Rc::clone(own.get_or_init(|| provider)))
    }
}

impl Call<'_> {
    /// Refuses every process but the first. If a data source starts another Terraform, that one
    /// inherits the attachments, but has a lock file of its own.
    fn context_of(&self, process: UCred) -> io::Result<&ProcessContext> {
        if self.terraform.get().is_none() {
            let mut context = caller::context_of(process, self.attachments, self.directory)?;
            let variables = &mut context.variables;
            variables.retain(|(name, _)| name != caller::REATTACH);
            if let Some(value) = self.user_attachments {
                variables.push((caller::REATTACH.into(), value.into()));
            }
            self.terraform.get_or_init(|| (process, context));
        }
        match self.terraform.get() {
            Some((first, context)) if *first == process => Ok(context),
            _ => Err(io::Error::other("another program has asked for it")),
        }
    }
}
