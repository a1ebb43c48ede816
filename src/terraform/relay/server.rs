//! Stands where Terraform expects a provider: answers for its schema, and passes all else on.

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

use super::grpc::{self, Answer};
use super::provider::{Provider, Providers, Surroundings};
use super::schema::{self, Schema};
use super::{Large, caller};

/// No plan and no `show` needs these. A state that is stored through a provider would be locked
/// through the relay, and stay locked if stagectl were killed.
const CHANGING_METHODS: [&str; 3] = ["ApplyResourceChange", "InvokeAction", "ConfigureStateStore"];

/// How the methods begin that reach a cloud or a cluster. After half an hour's silence gRPC
/// connects anew, and would get a process that nothing has configured.
const CONFIGURED_METHODS: [&str; 6] = ["Read", "Plan", "Import", "Open", "Renew", "Close"];

/// What the servers of one call share.
pub struct Call<'a> {
    pub providers: &'a Providers,
    pub directory: &'a Path,
    /// A `show` needs nothing but schemas.
    pub is_plan: bool,
    /// What Terraform has in `TF_REATTACH_PROVIDERS`, and what it would have without the relay.
    pub attachments: (&'a str, Option<&'a str>),
    /// The first process to connect. It reads all schemas before it starts anything else.
    pub terraform: OnceCell<(UCred, Surroundings)>,
}

pub struct Server<'a> {
    pub large: &'a Large,
    pub schema: Schema,
    pub listener: UnixListener,
    /// Validates and calls functions for every connection that is not configured. Terraform closes
    /// no connection, so a process for each would double a plan's memory.
    pub spare: Mutex<Option<Rc<Provider>>>,
}

/// Each configured connection has its own, since aliases are configured apart.
type OwnProvider = OnceCell<Rc<Provider>>;

impl Server<'_> {
    /// Ends only with a fault.
    pub async fn serve(&self, call: &Call<'_>) -> io::Error {
        let mut connections = FuturesUnordered::new();
        let fault = loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => connections.push(self.converse(stream, call)),
                    Err(fault) => break fault,
                },
                Some(ended) = connections.next() => if let Err(fault) = ended {
                    break fault;
                },
            }
        };
        io::Error::other(format!("provider {}: {fault}", self.large.name()))
    }

    /// Terraform keeps a connection until it exits, and tries the socket before each.
    async fn converse(&self, stream: UnixStream, call: &Call<'_>) -> io::Result<()> {
        let caller = stream.peer_cred();
        let handshake = h2::server::Builder::new()
            .initial_window_size(grpc::WINDOW_BYTES)
            .initial_connection_window_size(grpc::WINDOW_BYTES)
            .handshake(stream);
        let Ok(mut connection) = handshake.await else {
            return Ok(());
        };
        let around = call.surroundings_of(caller?)?;
        let own = OwnProvider::new();
        let mut answers = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = connection.accept() => match accepted {
                    Some(Ok(asked)) => answers.push(self.answer(asked, &own, call, around)),
                    Some(Err(fault)) if !fault.is_io() => return Err(io::Error::other(fault)),
                    _ => return Ok(()),
                },
                Some(answered) = answers.next() => answered?,
            }
        }
    }

    /// A request that Terraform gives up is no fault of the relay's.
    async fn answer(
        &self,
        (request, responder): (Request<RecvStream>, SendResponse<Bytes>),
        own: &OwnProvider,
        call: &Call<'_>,
        around: &Surroundings,
    ) -> io::Result<()> {
        let (head, mut body) = request.into_parts();
        let service = format!("/tfplugin{}.Provider/", self.schema.protocol);
        let answer = match head.uri.path().strip_prefix(&service) {
            // The plugin system's streams, which Terraform can do without.
            None => Answer::with(None),
            Some(schema::IDENTITIES_METHOD) => Answer::with(self.schema.identities.as_ref()),
            Some(method) if method == schema::method(self.schema.protocol) => {
                let _ = Answer::with(Some(&self.schema.types)).send(responder);
                // It then starts while Terraform reads the other schemas.
                if call.is_plan {
                    self.provider_for(method, own, call, around).await?;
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
                let provider = self.provider_for(method, own, call, around).await?;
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
        around: &Surroundings,
    ) -> io::Result<Rc<Provider>> {
        if let Some(provider) = own.get() {
            return Ok(Rc::clone(provider));
        }
        if CONFIGURED_METHODS.iter().any(|it| method.starts_with(it)) {
            return Err(io::Error::other("Terraform has lost its connection"));
        }
        let start = async || {
            let program = self.large.program()?;
            call.providers.start(&program, around).await.map(Rc::new)
        };
        let mut spare = self.spare.lock().await;
        if !method.starts_with("Configure") {
            let provider = match spare.take() {
                Some(provider) => provider,
                None => start().await?,
            };
            return Ok(Rc::clone(spare.insert(provider)));
        }
        // Only while no other request is using it.
        let idle = spare.take_if(|it| Rc::strong_count(it) == 1);
        drop(spare);
        let provider = match idle {
            Some(provider) => provider,
            None => start().await?,
        };
        Ok(Rc::clone(own.get_or_init(|| provider)))
    }
}

impl Call<'_> {
    /// A Terraform that a data source starts inherits the attachments, but not the lock file.
    fn surroundings_of(&self, process: UCred) -> io::Result<&Surroundings> {
        if self.terraform.get().is_none() {
            let (relayed, plain) = self.attachments;
            let mut around = caller::surroundings_of(process, relayed, self.directory)?;
            around
                .variables
                .retain(|(name, _)| name != caller::REATTACH);
            around
                .variables
                .extend(plain.map(|it| (caller::REATTACH.into(), it.into())));
            self.terraform.get_or_init(|| (process, around));
        }
        match self.terraform.get() {
            Some((first, around)) if *first == process => Ok(around),
            _ => Err(io::Error::other("another program has asked for it")),
        }
    }
}
