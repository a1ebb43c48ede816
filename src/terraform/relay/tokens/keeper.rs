//! Holds the current token of each configured provider, hands it to the plugin, and renews it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::UnboundedSender;

use super::configuration::Configuration;
use super::rules::{Login, NoToken, Renewed, Server};
use super::{Notice, TokenJob, plugin};
use crate::kubernetes::Connector;
use crate::model::secrets::Secrets;
use crate::model::some_of;
use crate::model::stop::{Stop, StopReason};
use crate::model::token::Token;
use crate::ports::cluster::{Cluster, Layer, Network};
use crate::terraform::relay::job::Offer;
use crate::terraform::relay::provider::ProcessContext;

/// The keeper looks at the clock this often. One long sleep would not count the time for which a
/// laptop is suspended.
const TICK: Duration = Duration::from_millis(200);

pub struct Keeper<'a> {
    job: &'a TokenJob,
    offer: &'a Offer,
    listener: UnixListener,
    /// The plugin names a provider by its index here.
    providers: RefCell<Vec<Rc<Adopted>>>,
    notices: UnboundedSender<Notice>,
    secrets: Secrets,
}

struct Adopted {
    r#type: String,
    login: RefCell<Login>,
    /// Resolves arguments in the provider's own environment.
    connector: Connector,
    /// Terraform configures providers that it never uses, and their tokens need no renewal.
    is_in_use: Cell<bool>,
    /// A failure is reported again only if its reason has changed.
    last_failure: RefCell<Option<String>>,
}

/// The requests that configure a provider, in place of Terraform's.
pub struct Replaced {
    /// This is None if the provider would not use a plugin, since it has other credentials too.
    pub with_plugin: Option<Bytes>,
    /// This has the newest token that the run knows.
    pub with_token: Bytes,
}

impl<'a> Keeper<'a> {
    pub fn new(
        job: &'a TokenJob,
        offer: &'a Offer,
        notices: UnboundedSender<Notice>,
        secrets: Secrets,
    ) -> io::Result<Self> {
        Ok(Self {
            job,
            offer,
            listener: UnixListener::bind(&job.socket)?,
            providers: RefCell::default(),
            notices,
            secrets,
        })
    }

    /// Takes charge of a provider's token. Returns None if the provider is to be left alone.
    pub fn adopt(
        &self,
        r#type: &str,
        request: &Bytes,
        context: &ProcessContext,
    ) -> Option<Replaced> {
        let configuration = Configuration::of_request(request)?;
        let arguments = configuration.arguments();
        let given = Token {
            value: arguments.token()?.to_owned(),
            read_at: self.job.planned_at,
        };
        let connector = Connector::new(
            context.environment(),
            context.directory.clone(),
            self.secrets.clone(),
        );
        let cluster = connector.cluster(r#type, &arguments).ok()?;
        if cluster.unverifiable().is_some() {
            return None;
        }
        let login = Login::new(&self.job.blocks, r#type, Server::of(&*cluster), given)?;
        let with_token = configuration.with_token(&login.token.value)?;

        let mut providers = self.providers.borrow_mut();
        let plugin_arguments = plugin::arguments(&self.job.socket, providers.len());
        let with_plugin = configuration
            .with_plugin(self.job.plugin.to_str()?, &plugin_arguments)
            .filter(|changed| {
                connector.only_trades_token_for_plugin(r#type, &arguments, &changed.arguments())
            });
        let is_in_use = !login.blocks.is_disjoint(&self.job.sure_to_be_used);
        providers.push(Rc::new(Adopted {
            r#type: r#type.to_owned(),
            login: RefCell::new(login),
            connector,
            is_in_use: Cell::new(is_in_use),
            last_failure: RefCell::default(),
        }));
        Some(Replaced {
            with_plugin: with_plugin.and_then(|changed| changed.request_like(request)),
            with_token: with_token.request_like(request)?,
        })
    }

    /// Answers the plugin and renews the tokens, until `work` has ended.
    pub async fn beside<T>(&self, work: impl Future<Output = T>) -> T {
        let end = Stop::default();
        let working = async {
            let result = work.await;
            end.request(StopReason::Deadline);
            result
        };
        let answering = end.unless_stopped(self.answer_plugins());
        let renewing = async {
            while end.sleep(TICK).await.is_ok() {
                self.renew_if_due(&end).await;
            }
        };
        tokio::join!(working, answering, renewing).0
    }

    async fn answer_plugins(&self) {
        let mut answers = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => answers.push(self.answer_plugin(stream)),
                    Err(_) => tokio::time::sleep(TICK).await,
                },
                // A plugin that gets no answer reports that itself.
                Some(_) = answers.next() => {}
            }
        }
    }

    async fn answer_plugin(&self, mut stream: UnixStream) -> io::Result<()> {
        let index = stream.read_u32().await? as usize;
        let provider = self.providers.borrow().get(index).cloned();
        let provider = provider.ok_or(io::ErrorKind::NotFound)?;
        provider.is_in_use.set(true);
        while provider.login.borrow().must_wait(Timestamp::now()) {
            tokio::time::sleep(TICK).await;
        }
        let token = provider.login.borrow().token.value.clone();
        stream.write_all(token.trim().as_bytes()).await
    }

    /// One renewal serves all providers that are in use, so they fall due together from then on.
    async fn renew_if_due(&self, end: &Stop) {
        let mut in_use = self.providers.borrow().clone();
        in_use.retain(|provider| provider.is_in_use.get());
        let read_at = Timestamp::now();
        let is_due = |provider: &Rc<Adopted>| provider.login.borrow().is_due(read_at);
        if !in_use.iter().any(is_due) {
            return;
        }
        let mut blocks = BTreeSet::new();
        for provider in &in_use {
            blocks.extend(&provider.login.borrow().blocks);
        }
        let outcome = Box::pin(self.job.renewal.run(self.offer, &blocks, end)).await;
        for provider in &in_use {
            let mut clusters = BTreeMap::new();
            let mut renewed = BTreeMap::new();
            for (index, arguments) in &outcome.configured {
                let mut found = Renewed::default();
                if let Ok(cluster) = provider.connector.cluster(&provider.r#type, arguments) {
                    found.server = Some(Server::of(&*cluster));
                    found.token = cluster.token();
                    clusters.insert(*index, cluster);
                }
                renewed.insert(*index, found);
            }
            let taken = self.take_new_token(provider, &renewed, &clusters, read_at);
            match end.unless_stopped(taken).await {
                Err(_) => return,
                Ok(Ok(())) => *provider.last_failure.borrow_mut() = None,
                Ok(Err(reason)) => {
                    let reason = reason.or_else(|| outcome.error.clone());
                    let unknown = "its block has no known token in the state from before this call";
                    self.fail(provider, reason.unwrap_or_else(|| unknown.to_owned()));
                }
            }
        }
    }

    /// The error is None if only the renewal's own error can explain it.
    async fn take_new_token(
        &self,
        provider: &Adopted,
        renewed: &BTreeMap<usize, Renewed>,
        clusters: &BTreeMap<usize, Rc<dyn Cluster>>,
        read_at: Timestamp,
    ) -> Result<(), Option<String>> {
        let found = provider.login.borrow().new_token(renewed);
        let (value, blocks) = found.map_err(|cause| match cause {
            NoToken::NotRead => None,
            NoToken::OtherServer => Some("its block now leads to another server".to_owned()),
            NoToken::Ambiguous(blocks) => Some(format!(
                "{} lead to one server with different tokens, and cannot be told apart",
                self.names(blocks)
            )),
        })?;
        // The renewal has ended by now, so a token that was only leased to it is refused here.
        let is_new = provider.login.borrow().token.value != value;
        if is_new
            && let Some(cluster) = blocks.first().and_then(|index| clusters.get(index))
            && let Err(fault) = cluster.probe().await
            && fault.layer != Layer::Forbidden
        {
            return Err(Some(format!("the new token does not work: {fault}")));
        }
        let value = value.to_owned();
        for block in blocks {
            let token = value.clone();
            let _ = self.notices.send(Notice::Renewed { block, token });
        }
        provider
            .login
            .borrow_mut()
            .succeed(Token { value, read_at });
        Ok(())
    }

    fn fail(&self, provider: &Adopted, reason: String) {
        let mut login = provider.login.borrow_mut();
        login.fail(Timestamp::now());
        // The relay's own process knows tokens that the run has not been told.
        let reason = self.secrets.mask(&reason).into_owned();
        if provider.last_failure.replace(Some(reason.clone())) != Some(reason.clone()) {
            let provider = self.names(login.blocks.iter().copied());
            let _ = self.notices.send(Notice::Failed { provider, reason });
        }
    }

    fn names(&self, blocks: impl IntoIterator<Item = usize>) -> String {
        some_of(blocks.into_iter().map(|index| &self.job.blocks[index].name))
    }
}
