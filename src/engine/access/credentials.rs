//! Works out each provider's address and credentials, and renews those.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::connections::{Api, Client, Connection};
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
use crate::project::workspace::{Evaluated, Wanted};

const KUBECONFIG_COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

/// A 401 on fresh credentials is nearly always a grant that is still spreading. So a renewal that
/// costs a plan waits for this many times the length of that plan.
const PAUSE_PER_PLAN: u32 = 10;

impl Access<'_> {
    /// Evaluates the providers' blocks with the values in `state`. Contacts no server.
    pub async fn connect(&mut self, providers: &Providers, state: &State) -> Result<()> {
        let wanted = Vec::from_iter(providers.iter().cloned().map(Wanted::Provider));
        let evaluated = self.evaluate(&wanted, state).await;
        for (index, provider) in providers.iter().enumerate() {
            let is_cluster = self.project.catalog.is_cluster_provider(provider);
            let mut arguments = ProviderArguments::default();
            let mut client = match &evaluated {
                Ok(all) => {
                    Evaluated {
                        values: arguments.values,
                        unknown: arguments.unknown,
                    } = all[index].clone();
                    match is_cluster {
                        true => self.ports.network.cluster(provider.r#type(), &arguments),
                        false => Err(Unresolved::Unknown("its server is no cluster".to_owned())),
                    }
                }
                Err(reason) => {
                    let block = self.project.workspace.providers.get(provider);
                    arguments.unknown = block.map(|it| it.arguments.clone()).unwrap_or_default();
                    Err(Unresolved::Unknown(format!(
                        "its block cannot be evaluated: {reason}"
                    )))
                }
            };
            if is_cluster && !client.as_ref().is_ok_and(|it| it.unverifiable().is_none()) {
                let asked = self.ask_kubeconfig_command(provider).await;
                client = asked.unwrap_or(client);
            }
            if let Ok(cluster) = &client {
                self.connections.check_pin(provider, &**cluster)?;
            }
            let source = None;
            let made = Instant::now();
            let pause = Duration::ZERO;
            let connection = Connection {
                arguments,
                client,
                source,
                made,
                pause,
            };
            self.connections.known.insert(provider.clone(), connection);
        }
        Ok(())
    }

    async fn ask_kubeconfig_command(&self, provider: &ProviderAddress) -> Option<Client> {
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
        let known = &self.connections.known;
        let source = Some(plan.file.clone());
        if providers
            .iter()
            .all(|it| known.get(it).is_some_and(|it| it.source == source))
        {
            return Ok(());
        }
        let sources = self.project.data_sources(providers);
        let refreshed = self.ports.terraform.refreshed(plan).await.ok();
        let Some(state) = refreshed.filter(|state| {
            let read = state.instances.iter().map(|found| found.address.block());
            plan.errors.is_empty() || sources.is_subset(&read.collect())
        }) else {
            return Box::pin(self.renew(providers)).await;
        };
        // Terraform configures its providers without what the plan deletes.
        let deleted = plan.changes.iter().filter(|it| it.action == Action::Delete);
        let mut deleted = BTreeSet::from_iter(deleted.map(|change| &change.address));
        for old in state.instances.iter().filter(|it| it.deposed) {
            deleted.remove(&old.address);
        }
        let left = state
            .instances
            .into_iter()
            .filter(|it| !deleted.contains(&it.address));
        let state = State {
            instances: left.collect(),
            ..state
        };
        self.connect(providers, &state).await?;
        let own = self
            .connections
            .known
            .iter_mut()
            .filter(|(it, _)| providers.contains(it));
        own.for_each(|(_, connection)| connection.source.clone_from(&source));
        if !sources.is_empty() {
            self.connections
                .postpone_renewal(providers, plan.took * PAUSE_PER_PLAN);
        }
        Ok(())
    }

    /// Reads the providers' data sources anew, and connects.
    pub async fn renew(&mut self, providers: &Providers) -> Result<()> {
        if self.project.data_sources(providers).is_empty() {
            return self.connect(providers, &Rc::clone(&self.state)).await;
        }
        // Only one refresh can be stored, so it takes in the one before it.
        let earlier = self.renewal.iter().flat_map(|(earlier, _)| earlier);
        let all: Providers = earlier.chain(providers).cloned().collect();
        let plan = self.refresh(&self.project.data_sources(&all)).await?;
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

    /// Renews the credentials if that could cure this fault and is due, and says whether it did.
    pub async fn renew_after(
        &mut self,
        fault: &Fault,
        provider: &ProviderAddress,
        patience: Duration,
    ) -> Result<bool> {
        let due = self.connections.due(provider, patience);
        let Some(pause) = due.filter(|_| fault.layer == Layer::Unauthorized) else {
            return Ok(false);
        };
        // Providers usually share their token, and one refresh then serves them all.
        let sources = self.project.data_sources([provider]);
        let mut alike: Providers = self.connections.known.keys().cloned().collect();
        alike.retain(|other| self.project.data_sources([other]) == sources);
        self.renew(&alike).await?;
        self.connections.postpone_renewal(&alike, pause * 2);
        Ok(true)
    }

    /// The latest connection of a provider, made now if there is none.
    pub async fn client(&mut self, provider: &ProviderAddress) -> Result<Client> {
        if !self.connections.known.contains_key(provider) {
            self.renew(&[provider.clone()].into()).await?;
        }
        Ok(self.connections.known[provider].client.clone())
    }

    /// The probe of a connected provider's server, of any kind.
    pub fn server(&self, provider: &ProviderAddress) -> Result<Rc<dyn Probe>, Unresolved> {
        let unknown = || Unresolved::Unknown("its block was not evaluated".to_owned());
        let connection = self.connections.known.get(provider).ok_or_else(unknown)?;
        match self.project.catalog.is_cluster_provider(provider) {
            true => Ok(Rc::new(Api(connection.client.clone()?))),
            false => self
                .ports
                .network
                .server(provider.r#type(), &connection.arguments),
        }
    }

    pub async fn verified(&mut self, provider: &ProviderAddress) -> Result<Rc<dyn Cluster>> {
        tunnels::open(self, &[provider.clone()].into()).await?;
        self.credentials(provider).await
    }

    /// The same without its tunnel, which someone else may hold.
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

    /// The layer that fails, if any.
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

    pub fn take_renewal(&mut self) -> Option<Plan> {
        self.renewal.take().map(|(_, plan)| plan)
    }

    /// The next use of each provider reads its credentials anew.
    pub fn forget_credentials(&mut self) {
        self.connections.known.clear();
    }

    /// Cloud resources have changed, so each gate must open again.
    pub fn invalidate_connections(&mut self) {
        self.connections.invalidate();
    }

    /// From here on, the run stops if one of these providers leads to another server.
    pub fn pin(&mut self, providers: &Providers) {
        self.connections.pin(providers);
    }
}
