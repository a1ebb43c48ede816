//! Turns provider blocks into connections, and keeps what the run knows of each.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::renewal::SHORTEST_PAUSE;
use crate::engine::Run;
use crate::model::address::ProviderAddress;
use crate::model::problem::Problem;
use crate::model::state::State;
use crate::ports::cluster::{Cluster, ProviderArguments, Unresolved};
use crate::ports::host::UserCommand;
use crate::workspace::{Evaluated, Wanted};

const KUBECONFIG_COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub enum Access {
    Cluster(Rc<dyn Cluster>),
    Unresolved(Unresolved),
}

pub(super) struct Connection {
    access: Access,
    pub made: Instant,
    /// How long after that a 401 leads to a renewal.
    pub renewal_pause: Duration,
}

#[derive(Default)]
pub struct Connections {
    pub(super) known: RefCell<BTreeMap<ProviderAddress, Connection>>,
    /// The providers whose gates have opened since the run last changed a cloud resource.
    open: RefCell<BTreeSet<ProviderAddress>>,
    changed_cloud: Cell<bool>,
    /// The servers that `down` has checked. A kubeconfig's context can be switched under a run.
    pinned: RefCell<BTreeMap<ProviderAddress, String>>,
    /// Gates and waits run side by side, but only one Terraform may hold the state's lock.
    pub(super) renewing: tokio::sync::Mutex<()>,
    /// Renewed credentials are written to the state, where a plan without a refresh finds them.
    pub stores_renewals: Cell<bool>,
}

impl Connections {
    /// Cloud resources have changed, so endpoints, certificates and grants may have too.
    pub fn unsettle(&self) {
        self.known.borrow_mut().clear();
        self.open.borrow_mut().clear();
        self.changed_cloud.set(true);
    }

    /// From here on, a provider that leads to another server stops the run.
    pub fn pin_endpoints(&self) {
        for (provider, connection) in self.known.borrow().iter() {
            if let Access::Cluster(cluster) = &connection.access {
                self.pinned
                    .borrow_mut()
                    .insert(provider.clone(), cluster.endpoint().to_owned());
            }
        }
    }

    fn check_pin(&self, provider: &ProviderAddress, access: &Access) -> Result<(), Problem> {
        match (self.pinned.borrow().get(provider), access) {
            (Some(pinned), Access::Cluster(cluster)) if cluster.endpoint() != pinned => {
                Err(Problem::failed(format!(
                    "provider {provider} has switched to another cluster during this run"
                ))
                .note(format!(
                    "it led to {pinned}, and now leads to {}",
                    cluster.endpoint()
                ))
                .hint("switch its kubeconfig back before you run this command again"))
            }
            _ => Ok(()),
        }
    }

    pub fn is_younger(&self, provider: &ProviderAddress, age: Duration) -> bool {
        self.known
            .borrow()
            .get(provider)
            .is_some_and(|connection| connection.made.elapsed() < age)
    }

    pub fn is_unsettled(&self, provider: &ProviderAddress) -> bool {
        self.changed_cloud.get() && !self.open.borrow().contains(provider)
    }

    /// Says whether that is new.
    pub fn mark_open(&self, provider: &ProviderAddress) -> bool {
        self.open.borrow_mut().insert(provider.clone())
    }
}

impl Access {
    /// The cluster, if requests to it can be authenticated.
    pub fn verified(&self) -> Result<Rc<dyn Cluster>, String> {
        match self {
            Self::Cluster(cluster) => cluster
                .unverifiable()
                .map_or(Ok(Rc::clone(cluster)), |reason| Err(reason.to_owned())),
            Self::Unresolved(reason) => Err(reason.to_string()),
        }
    }
}

impl Run<'_> {
    /// In the order of `wanted`.
    pub(in crate::engine) async fn evaluate(
        &self,
        wanted: &[Wanted],
        state: &State,
    ) -> Result<Vec<Evaluated>, String> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let projection = self.project.workspace.project(wanted, state, &self.context);
        let files: Vec<_> = projection
            .files
            .iter()
            .map(|(name, text)| (name.as_str(), text.as_str()))
            .collect();
        let printed = self
            .ports
            .terraform
            .console(&files, &projection.expression)
            .await;
        let printed = printed.map_err(|problem| problem.title)?;
        projection
            .read(&printed)
            .ok_or_else(|| "`console` printed no result".to_owned())
    }

    /// Evaluates the providers' blocks with the values in `state`. Contacts no cluster.
    pub(in crate::engine) async fn connect(
        &self,
        providers: &BTreeSet<ProviderAddress>,
        state: &State,
    ) -> Result<(), Problem> {
        let wanted: Vec<_> = providers.iter().cloned().map(Wanted::Provider).collect();
        let evaluated = self.evaluate(&wanted, state).await;
        for (index, provider) in providers.iter().enumerate() {
            let resolved = match evaluated.as_ref().map(|all| all.get(index)) {
                Ok(Some(Evaluated { values, unknown })) => {
                    let arguments = ProviderArguments {
                        values: values.clone(),
                        unknown: unknown.clone(),
                    };
                    self.ports.network.cluster(provider.r#type(), &arguments)
                }
                Ok(None) => Err(Unresolved::Unknown(
                    "its block was not evaluated".to_owned(),
                )),
                Err(reason) => Err(Unresolved::Unknown(format!(
                    "its block cannot be evaluated: {reason}"
                ))),
            };
            let mut access = resolved.map_or_else(Access::Unresolved, Access::Cluster);
            if access.verified().is_err()
                && let Some(resolved) = self.ask_kubeconfig_command(provider).await
            {
                access = resolved.map_or_else(Access::Unresolved, Access::Cluster);
            }
            self.connections.check_pin(provider, &access)?;
            self.connections.known.borrow_mut().insert(
                provider.clone(),
                Connection {
                    access,
                    made: Instant::now(),
                    renewal_pause: SHORTEST_PAUSE,
                },
            );
        }
        Ok(())
    }

    /// The latest connection of a provider, without making one.
    pub(in crate::engine) fn known_access(&self, provider: &ProviderAddress) -> Option<Access> {
        self.connections
            .known
            .borrow()
            .get(provider)
            .map(|connection| connection.access.clone())
    }

    /// The latest connection of a provider, made now if there is none.
    pub(in crate::engine) async fn access(
        &self,
        provider: &ProviderAddress,
    ) -> Result<Access, Problem> {
        if self.known_access(provider).is_none() {
            let _alone = self.connections.renewing.lock().await;
            if self.known_access(provider).is_none() {
                self.renew(&[provider.clone()].into()).await?;
            }
        }
        self.known_access(provider)
            .ok_or_else(|| Problem::failed(format!("provider {provider} has no connection")))
    }

    pub(in crate::engine) async fn verified_cluster(
        &self,
        provider: &ProviderAddress,
    ) -> Result<Rc<dyn Cluster>, Problem> {
        self.access(provider).await?.verified().map_err(|reason| {
            Problem::failed(format!(
                "the credentials of provider {provider} are not available"
            ))
            .note(reason)
            .hint("if its cluster exists, set `kubeconfig_command` under [gate] in stages.toml")
        })
    }

    async fn ask_kubeconfig_command(
        &self,
        provider: &ProviderAddress,
    ) -> Option<Result<Rc<dyn Cluster>, Unresolved>> {
        let command = UserCommand {
            arguments: self.project.config.kubeconfig_command.as_deref()?,
            variables: vec![("STAGECTL_PROVIDER", provider.to_string())],
            stdin: None,
            timeout: KUBECONFIG_COMMAND_TIMEOUT,
            shown_as: None,
        };
        Some(match self.ports.host.run(&command).await {
            Ok(kubeconfig) => self.ports.network.cluster_from_kubeconfig(&kubeconfig),
            Err(failure) => Err(Unresolved::Unknown(format!("kubeconfig_command {failure}"))),
        })
    }
}
