//! Works out each provider's address and credentials, and renews the credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::connections::{Client, ClusterProbe, Connection};
use super::{Access, tunnels};
use crate::model::address::{ProviderAddress, Providers};
use crate::model::change::Action;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::State;
use crate::ports::cluster::{Cluster, Fault, Layer, ProviderArguments, Unresolved};
use crate::ports::host::UserCommand;
use crate::ports::server::Probe;
use crate::ports::terraform::Plan;
use crate::project::workspace::Wanted;

const KUBECONFIG_COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

/// A 401 on fresh credentials nearly always means that a grant is still spreading, which a renewal
/// cannot cure. So if a renewal costs a plan, it waits this many times as long as that plan took.
const PAUSE_PER_PLAN: u32 = 10;

impl Access<'_> {
    /// Evaluates the providers' blocks with the values in `state`. If only Terraform can evaluate
    /// a block, this costs a plan.
    pub async fn connect(&mut self, providers: &Providers, state: &State) -> Result<()> {
        let wanted = Vec::from_iter(providers.iter().cloned().map(Wanted::Provider));
        let evaluated = self.evaluate(&wanted, state).await;
        let mut connections = BTreeMap::new();
        let mut left_to_terraform = Providers::new();
        for (index, provider) in providers.iter().enumerate() {
            let is_cluster = self.project.catalog.is_cluster_provider(provider);
            let mut arguments = ProviderArguments::default();
            let mut client = match &evaluated {
                Ok(blocks) => {
                    arguments.values = blocks[index].values.clone();
                    arguments.unknown = blocks[index].unknown.clone();
                    if is_cluster {
                        self.ports.network.cluster(provider.r#type(), &arguments)
                    } else {
                        Err(Unresolved::Unknown(
                            "the provider does not talk to a Kubernetes cluster".to_owned(),
                        ))
                    }
                }
                Err(reason) => {
                    if let Some(block) = self.project.workspace.provider(provider) {
                        arguments.unknown = block.arguments.clone();
                    }
                    Err(Unresolved::Unknown(format!(
                        "its block cannot be evaluated: {reason}"
                    )))
                }
            };
            let has_credentials = client
                .as_ref()
                .is_ok_and(|cluster| cluster.unverifiable().is_none());
            if is_cluster && !has_credentials {
                if let Some(from_command) = self.run_kubeconfig_command(provider).await {
                    client = from_command;
                } else if evaluated.is_ok()
                    && !arguments.unknown.is_empty()
                    && self.may_terraform_know(provider, state)
                {
                    left_to_terraform.insert(provider.clone());
                }
            }
            let connection = Connection {
                arguments,
                client,
                plan_file: None,
                made: Instant::now(),
                read_at: jiff::Timestamp::now(),
                renewal_pause: Duration::ZERO,
            };
            connections.insert(provider.clone(), connection);
        }

        let began = Instant::now();
        let mut clients = Box::pin(self.clients_from_terraform(&left_to_terraform)).await;
        for (provider, mut connection) in connections {
            if let Some(client) = clients.remove(&provider) {
                connection.client = client;
            }
            if let Ok(cluster) = &connection.client {
                self.connections.check_pin(&provider, &**cluster)?;
            }
            self.connections.known.insert(provider, connection);
        }
        self.connections
            .postpone_renewal(&left_to_terraform, began.elapsed() * PAUSE_PER_PLAN);
        Ok(())
    }

    async fn run_kubeconfig_command(&self, provider: &ProviderAddress) -> Option<Client> {
        let arguments = self.project.config.kubeconfig_command.as_deref()?;
        let mut command = UserCommand::new(arguments, KUBECONFIG_COMMAND_TIMEOUT);
        command.variables = vec![("STAGECTL_PROVIDER", provider.to_string())];
        Some(match self.ports.host.run(&command).await {
            Ok(kubeconfig) => self.ports.network.cluster_from_kubeconfig(&kubeconfig),
            Err(failure) => Err(Unresolved::Unknown(format!("kubeconfig_command {failure}"))),
        })
    }

    /// Takes fresh credentials from a plan that was needed anyway.
    pub async fn connect_from(&mut self, providers: &Providers, plan: &Plan) -> Result<()> {
        let plan_file = Some(plan.file.clone());
        let is_from_this_plan = |provider| {
            let connection = self.connections.known.get(provider);
            connection.is_some_and(|connection| connection.plan_file == plan_file)
        };
        if providers.iter().all(is_from_this_plan) {
            return Ok(());
        }
        let sources = self.project.data_sources(providers);
        // A plan that has failed will do only if it has read all the providers' data sources.
        let has_read_sources = |state: &State| {
            let read = state
                .instances
                .iter()
                .map(|instance| instance.address.block());
            plan.errors.is_empty() || sources.is_subset(&read.collect())
        };
        let refreshed = self.ports.terraform.refreshed(plan).await.ok();
        let Some(state) = refreshed.filter(has_read_sources) else {
            return Box::pin(self.renew(providers)).await;
        };
        self.connect(providers, &without_deleted(state, plan))
            .await?;
        for provider in providers {
            if let Some(connection) = self.connections.known.get_mut(provider) {
                connection.plan_file.clone_from(&plan_file);
            }
        }
        if !sources.is_empty() {
            self.connections
                .postpone_renewal(providers, plan.took * PAUSE_PER_PLAN);
        }
        Ok(())
    }

    /// Reads the providers' data sources anew, and connects.
    pub async fn renew(&mut self, providers: &Providers) -> Result<()> {
        if self.credential_sources(providers).is_empty() {
            return self.connect(providers, &Rc::clone(&self.state)).await;
        }
        // Only one refresh can be stored, so this one also covers the providers of the last one.
        let earlier = self.renewal.iter().flat_map(|(earlier, _)| earlier);
        let all: Providers = earlier.chain(providers).cloned().collect();
        let plan = self
            .refresh_for(&all, &self.credential_sources(&all))
            .await?;
        if !plan.errors.is_empty() {
            let title = format!(
                "the credentials of provider {} cannot be read",
                some_of(providers)
            );
            return Err(self.failure(title, &plan.errors));
        }
        self.connect(&all, &self.ports.terraform.refreshed(&plan).await?)
            .await?;
        self.connections
            .postpone_renewal(&all, plan.took * PAUSE_PER_PLAN);
        self.renewal = Some((all, plan));
        Ok(())
    }

    /// Renews the credentials after a 401, if a renewal is due, and returns whether it did.
    /// `timeout` is how long the caller keeps trying.
    pub async fn renew_after(
        &mut self,
        fault: &Fault,
        provider: &ProviderAddress,
        timeout: Duration,
    ) -> Result<bool> {
        if fault.layer != Layer::Unauthorized {
            return Ok(false);
        }
        let Some(pause) = self.connections.renewal_due(provider, timeout) else {
            return Ok(false);
        };
        // Providers usually share their token, and one refresh then serves them all.
        let sources = self.project.data_sources([provider]);
        let mut alike: Providers = self.connections.known.keys().cloned().collect();
        alike.retain(|other| self.project.data_sources([other]) == sources);
        self.token_history.refused.insert(provider.clone());
        self.renew(&alike).await?;
        self.connections.postpone_renewal(&alike, pause * 2);
        Ok(true)
    }

    /// Returns the provider's connection, and makes one if there is none.
    pub async fn client(&mut self, provider: &ProviderAddress) -> Result<Client> {
        if !self.connections.known.contains_key(provider) {
            self.renew(&[provider.clone()].into()).await?;
        }
        Ok(self.connections.known[provider].client.clone())
    }

    /// Returns a probe for a connected provider's server, be that a cluster, a Vault or a database.
    pub fn server(&self, provider: &ProviderAddress) -> Result<Rc<dyn Probe>, Unresolved> {
        let unknown = || Unresolved::Unknown("its block was not evaluated".to_owned());
        let connection = self.connections.known.get(provider).ok_or_else(unknown)?;
        if self.project.catalog.is_cluster_provider(provider) {
            Ok(Rc::new(ClusterProbe(connection.client.clone()?)))
        } else {
            self.ports
                .network
                .server(provider.r#type(), &connection.arguments)
        }
    }

    /// Opens the provider's tunnel, if it has one, and returns its cluster with credentials.
    pub async fn verified(&mut self, provider: &ProviderAddress) -> Result<Rc<dyn Cluster>> {
        tunnels::open(self, &[provider.clone()].into()).await?;
        self.credentials(provider).await
    }

    /// Like `verified`, but opens no tunnel, since another process may be holding that open.
    pub async fn credentials(&mut self, provider: &ProviderAddress) -> Result<Rc<dyn Cluster>> {
        let reason = match self.client(provider).await? {
            Ok(cluster) => match cluster.unverifiable() {
                Some(reason) => reason.to_owned(),
                None => return Ok(cluster),
            },
            Err(reason) => reason.to_string(),
        };
        Err(Problem::failed(format!(
            "the credentials of provider {provider} are not available"
        ))
        .note(reason)
        .hint("if its cluster exists, set `kubeconfig_command` under [gate] in stages.toml"))
    }

    /// Probes the provider's server once, and returns the layer that fails, if any.
    pub async fn probe_once(&self, provider: &ProviderAddress) -> Result<Option<Layer>> {
        let Ok(server) = self.server(provider) else {
            return Ok(Some(Layer::Api));
        };
        let probe = self.ports.stop.unless_stopped(server.probe()).await?;
        Ok(probe.err().map(|fault| fault.layer))
    }

    /// Connects with the credentials that the state holds, which may have expired.
    pub async fn connect_from_state(&mut self, providers: &Providers) -> Result<()> {
        self.connect(providers, &Rc::clone(&self.state)).await
    }

    /// Keeps the refresh that holds these providers' credentials, so that `down` can store it.
    pub fn keep_renewal(&mut self, renewal: Option<(Providers, Plan)>) {
        self.renewal = renewal;
    }

    /// Returns the last renewal's refresh, if a plan without a refresh needs it to be stored. After
    /// a failure it does, in case the relay was the cause.
    pub async fn take_renewal_to_store(&mut self, has_failed: bool) -> Option<Plan> {
        let (providers, plan) = self.renewal.take()?;
        if !has_failed && self.do_stored_credentials_serve(&providers).await {
            return None;
        }
        self.forget_stored_tokens(&providers);
        Some(plan)
    }

    /// The next use of each provider reads its credentials anew.
    pub fn forget_credentials(&mut self) {
        self.connections.known.clear();
    }

    /// Call this after cloud resources have changed. Each gate must then open again.
    pub fn invalidate_connections(&mut self) {
        self.connections.invalidate();
    }

    /// From here on, the run stops if one of these providers leads to another server.
    pub fn pin(&mut self, providers: &Providers) {
        self.connections.pin(providers);
    }
}

/// Terraform configures its providers without the resources that the plan deletes.
fn without_deleted(state: State, plan: &Plan) -> State {
    let deletes = plan
        .changes
        .iter()
        .filter(|change| change.action == Action::Delete);
    let mut deleted = BTreeSet::from_iter(deletes.map(|change| &change.address));
    // If an address has a deposed object, the delete is of that one, and its successor stays.
    for deposed in state.instances.iter().filter(|instance| instance.deposed) {
        deleted.remove(&deposed.address);
    }
    let kept = state
        .instances
        .into_iter()
        .filter(|instance| !deleted.contains(&instance.address));
    State {
        instances: kept.collect(),
        ..state
    }
}
