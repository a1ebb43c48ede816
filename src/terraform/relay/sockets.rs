//! The relay of one Terraform call: a socket for each provider, and the variables that lead
//! Terraform to them.

use std::cell::OnceCell;
use std::io;
use std::path::Path;

use futures::future::select_all;
use serde_json::Value;
use tokio::net::UnixListener;

use super::examined::ExaminedProvider;
use super::job::{Offer, parse_attachments};
use super::nested;
use super::provider::Providers;
use super::server::{Call, Purpose, RelayServer, Watcher};
use crate::terraform::call::attachment::{REATTACH, attachment};

pub struct Sockets<'a> {
    servers: Vec<RelayServer<'a>>,
    call: Call,
    search_path: Option<String>,
}

impl<'a> Sockets<'a> {
    /// Listens in `folder` for the offered providers that `is_served` chooses. Terraform is to run
    /// in `directory`.
    pub fn open(
        offer: &'a Offer,
        is_served: impl Fn(&ExaminedProvider) -> bool,
        folder: &Path,
        directory: &Path,
        purpose: Purpose,
    ) -> io::Result<Self> {
        let users_own = offer.user_attachments.as_deref();
        let mut attachments = parse_attachments(users_own).unwrap_or_default();
        let mut servers = Vec::new();
        for provider in offer.providers.iter().filter(|found| is_served(found)) {
            let socket = folder.join(servers.len().to_string());
            let entry = attachment(&socket, provider.schema.protocol);
            attachments.insert(provider.source.clone(), entry);
            servers.push(RelayServer::new(provider, UnixListener::bind(socket)?));
        }
        if servers.is_empty() {
            return Err(io::Error::other("it has no provider to serve"));
        }
        let attachments = Value::Object(attachments).to_string();
        let search_path = match purpose {
            Purpose::Show => None,
            Purpose::Plan | Purpose::Apply => nested::install_shims(offer, &attachments, folder)?,
        };
        let mut providers = Providers::new(folder)?;
        // A plan whose provider crashes is made again plainly, and Terraform then shows the crash.
        providers.reads_crashes = purpose == Purpose::Apply;
        let call = Call {
            providers,
            folder: folder.to_owned(),
            directory: directory.to_owned(),
            purpose,
            attachments,
            user_attachments: offer.user_attachments.clone(),
            terraform: OnceCell::new(),
            connections: tokio::sync::watch::Sender::new(0),
        };
        Ok(Self {
            servers,
            call,
            search_path,
        })
    }

    /// The environment variables that Terraform must get.
    pub fn variables(&self) -> Vec<(String, String)> {
        let mut variables = vec![(REATTACH.to_owned(), self.call.attachments.clone())];
        if let Some(search_path) = &self.search_path {
            variables.push(("PATH".to_owned(), search_path.clone()));
        }
        variables
    }

    /// Follows the number of connections that Terraform has open. It closes none before it exits.
    pub fn connections(&self) -> tokio::sync::watch::Receiver<usize> {
        self.call.connections.subscribe()
    }

    /// Serves the providers until `running` has ended, and then ends them. After a fault it closes
    /// the sockets, and still waits for `running`.
    pub async fn serve<T>(
        self,
        watcher: Watcher<'_>,
        running: impl Future<Output = T>,
    ) -> io::Result<T> {
        let Self { servers, call, .. } = self;
        let mut running = std::pin::pin!(running);
        let serving = servers.iter();
        let serving = select_all(serving.map(|server| Box::pin(server.serve(&call, watcher))));
        let served = tokio::select! {
            biased;
            (fault, ..) = serving => Err(fault),
            result = &mut running => Ok(result),
        };
        // Without the sockets Terraform fails at once, and lets go of the state's lock.
        drop(servers);
        if served.is_err() {
            call.connections.send_replace(0);
            running.await;
        }
        call.providers.end().await;
        served
    }
}
