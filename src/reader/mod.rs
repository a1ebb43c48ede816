//! All that a run can do without changing anything: it plans, reads the state, and connects to
//! servers.

pub mod cloud;
mod connections;
pub mod contents;
pub mod kubeconfigs;
pub mod leftovers;
pub mod releases;
pub mod sighting;
pub mod tunnels;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

pub use self::connections::Access;
use self::connections::{Api, Connection, Connections};
use self::tunnels::Tunnels;
use crate::decide::inputs::{self, Inputs};
use crate::decide::moves::{self, Moves};
use crate::decide::tunnels::needed;
use crate::decide::{Blocks, Project, Providers, failure, plans, targets};
use crate::model::address::{InstanceAddress, ProviderAddress, Target};
use crate::model::change::{Action, Diagnostic};
use crate::model::event::{Activity, Event, Events};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::State;
use crate::model::stop::Stop;
use crate::ports::cluster::{Cluster, Fault, Layer, Network, ProviderArguments, Unresolved};
use crate::ports::host::{Host, UserCommand};
use crate::ports::server::Probe;
use crate::ports::terraform::{Plan, PlanMode, PlanRequest, Scope, Terraform};
use crate::workspace::{Evaluated, ProjectionContext, Wanted};

const KUBECONFIG_COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

/// A 401 on fresh credentials is nearly always a grant that is still spreading. So a renewal that
/// costs a plan waits for this many times the length of that plan.
const PAUSE_PER_PLAN: u32 = 10;

/// How often one plan is tried while its tunnel keeps ending.
const MOST_PLANS: u32 = 3;

#[derive(Clone, Copy)]
pub struct Ports<'a> {
    pub terraform: &'a dyn Terraform,
    pub network: &'a dyn Network,
    pub host: &'a dyn Host,
    pub source: &'a dyn Source,
    pub events: &'a dyn Events,
    pub stop: &'a Stop,
}

/// The files from which a project is read.
#[async_trait(?Send)]
pub trait Source {
    /// Those of the kind `Other` are listed only on request, since they can be many.
    fn inputs(&self, project: &Project, with_others: bool) -> Inputs;
    async fn reload(&self) -> Result<Rc<Project>>;
}

pub struct Reader<'a> {
    pub project: Rc<Project>,
    pub ports: Ports<'a>,
    pub context: ProjectionContext,
    /// The name of the run's environment, for hints.
    pub environment: Option<String>,
    /// As last read, with its pending moves taken as made.
    pub state: Rc<State>,
    pub moves: Moves,
    pub connections: Connections,
    pub tunnels: Tunnels,
    /// A plan that is still good, for the next request that is the same.
    pub kept: Option<Plan>,
    /// The refresh that holds these providers' credentials, while it can still be stored.
    pub renewal: Option<(Providers, Plan)>,
    /// What `--replace` has yet to replace.
    pub to_replace: Vec<InstanceAddress>,
    /// A plan found the state written by someone else.
    pub is_overtaken: bool,
    /// The files of the state's `local_file` resources, now or earlier in the run.
    pub written: BTreeSet<PathBuf>,
}

impl<'a> Reader<'a> {
    pub fn new(project: Rc<Project>, ports: Ports<'a>, context: ProjectionContext) -> Self {
        Self {
            project,
            ports,
            context,
            environment: None,
            state: Rc::default(),
            moves: Moves::new(),
            connections: Connections::default(),
            tunnels: Tunnels::default(),
            kept: None,
            renewal: None,
            to_replace: Vec::new(),
            is_overtaken: false,
            written: BTreeSet::new(),
        }
    }

    pub fn emit(&self, event: Event) {
        self.ports.events.emit(event);
    }

    pub fn note(&self, message: impl Into<String>) {
        let message = message.into();
        self.emit(Event::Noted { message });
    }

    pub fn warn(&self, message: impl Into<String>) {
        let message = message.into();
        self.emit(Event::Warned { message });
    }

    pub fn failure(&self, title: impl Into<String>, errors: &[Diagnostic]) -> Problem {
        let terraform = self.ports.terraform.command();
        failure::explain(&self.project, Problem::failed(title), errors, &terraform)
    }

    /// The start of a command for a hint, which runs in this provider's cluster and in no other.
    pub fn exec_command(&self, provider: &ProviderAddress) -> String {
        let mut command = "stagectl exec".to_owned();
        if let Some(environment) = &self.environment {
            command += &format!(" --env {environment}");
        }
        if self.project.choose_provider(None, "--provider").is_err() {
            command += &format!(" --provider {provider}");
        }
        command + " --"
    }

    pub async fn read_state(&mut self) -> Result<()> {
        let state = self.ports.terraform.state().await?;
        self.moves = moves::pending(&self.project.workspace.moved, &state);
        self.state = Rc::new(moves::assume(state, &self.moves));
        self.drop_cached_plans();
        let files = (self.state.managed()).filter(|it| inputs::is_local_file(&it.address.block()));
        let names = files.filter_map(|file| file.text("filename"));
        (self.written).extend(names.map(|name| self.context.root.join(name)));
        Ok(())
    }

    /// A plan holds what its data sources read when it was made. So it must not be applied after
    /// anything that can change their answers: an apply, a hook, a wait or a repair.
    pub fn drop_cached_plans(&mut self) {
        self.kept = None;
        for provider in self.renewal.take().into_iter().flat_map(|(all, _)| all) {
            self.connections.known.remove(&provider);
        }
    }

    /// The address under which the state has an object that is yet to be moved.
    pub fn stored_address<'s>(&'s self, address: &'s InstanceAddress) -> &'s InstanceAddress {
        let moved = self.moves.iter().find(|(_, new)| *new == address);
        moved.map_or(address, |(old, _)| old)
    }

    pub async fn plan(&mut self, mode: PlanMode, scope: Scope) -> Result<Plan> {
        let activity = match mode {
            PlanMode::RefreshOnly => Activity::Refreshing,
            _ => Activity::Planning,
        };
        self.plan_as(activity, mode, scope).await
    }

    pub async fn plan_as(
        &mut self,
        activity: Activity,
        mode: PlanMode,
        scope: Scope,
    ) -> Result<Plan> {
        let mut replace = self.to_replace.clone();
        replace.retain(|_| mode == PlanMode::Normal);
        let request = PlanRequest {
            mode,
            scope,
            replace,
        };
        if let Some(kept) = self.kept.take_if(|kept| kept.request == request)
            && !plans::is_old(&kept, kept.made.elapsed())
        {
            return Ok(kept);
        }
        let mut plan = self.plan_through_tunnels(activity, &request).await?;
        let destroys = matches!(mode, PlanMode::Destroy { .. });
        (plan.errors.iter_mut()).for_each(|error| error.is_of_delete = destroys);
        let stored = std::mem::take(&mut plan.vanished).into_iter();
        (plan.vanished).extend(stored.map(|it| self.moves.get(&it).cloned().unwrap_or(it)));
        if !plan.errors.is_empty() {
            // An expression that fails within a provider's block has only a place.
            for error in plan.errors.iter_mut().filter(|it| it.address.is_none()) {
                let own =
                    (error.location.iter()).find_map(|at| self.project.workspace.provider_at(at));
                error.provider = error.provider.take().or(own.cloned());
            }
            return Ok(plan);
        }
        if request.mode == PlanMode::Normal {
            (plan.vanished).extend(plans::passed_over(&self.project, &self.state, &plan));
        }
        let known = &self.state.version;
        let is_first = |serial| known.lineage.is_empty() && serial == 0;
        if (plan.based_on.as_ref()).is_some_and(|found| found != known && !is_first(found.serial)) {
            self.is_overtaken = true;
            return Err(Problem::failed("someone else has changed the state during this run")
                .note("nothing more was applied, since two runs at once can undo each other's work")
                .hint("once the other run has ended, run this command again"));
        }
        Ok(plan)
    }

    /// A plan that was made while a tunnel was down is made again, and in the end given an error.
    async fn plan_through_tunnels(
        &mut self,
        activity: Activity,
        request: &PlanRequest,
    ) -> Result<Plan> {
        let providers = needed(&self.project, &self.state, request, |it| {
            self.tunnels.was_started(it)
        });
        let mut tries = 0;
        loop {
            let mut down = tunnels::open(self, &providers).await?;
            self.emit(Event::ActivityStarted { activity });
            let mut plan = self.ports.terraform.plan(request).await?;
            // An interrupted plan is incomplete, whatever it says.
            self.ports.stop.check()?;
            let ended = tunnels::ended(self, &providers);
            tries += 1;
            if ended.is_empty() || !down.is_empty() || tries == MOST_PLANS {
                if down.is_empty() {
                    down.extend(ended.iter().map(|it| tunnels::is_down(self, it)));
                }
                plan.errors.splice(..0, down);
                return Ok(plan);
            }
            self.note("a tunnel ended during that plan, so it is made anew");
        }
    }

    /// Plans with these targets and, if Terraform asks for them, the ends of pending moves.
    pub async fn plan_with_moves(
        &mut self,
        mode: PlanMode,
        mut targets: Vec<Target>,
    ) -> Result<Plan> {
        let first = self.plan(mode, Scope::Targets(targets.clone())).await?;
        let ends = moves::unsettled(&first.errors);
        if ends.is_empty() {
            return Ok(first);
        }
        targets.extend(ends);
        self.plan(mode, Scope::Targets(targets)).await
    }

    /// Plans a refresh of these blocks and their ancestors.
    pub async fn refresh(&mut self, blocks: &Blocks) -> Result<Plan> {
        let targets = targets::to_refresh(&self.project, &self.state, blocks);
        self.plan_with_moves(PlanMode::RefreshOnly, targets).await
    }

    /// In the order of `wanted`.
    pub async fn evaluate(
        &self,
        wanted: &[Wanted],
        state: &State,
    ) -> Result<Vec<Evaluated>, String> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let projection = self.project.workspace.project(wanted, state, &self.context);
        let files = projection.files.iter();
        let files = Vec::from_iter(files.map(|(name, text)| (name.as_str(), text.as_str())));
        let printed = (self.ports.terraform).console(&files, &projection.expression);
        let printed = printed.await.map_err(|problem| problem.title)?;
        (projection.read(&printed)).ok_or_else(|| "`console` printed no result".to_owned())
    }

    /// Evaluates the providers' blocks with the values in `state`. Contacts no server.
    pub async fn connect(&mut self, providers: &Providers, state: &State) -> Result<()> {
        let wanted = Vec::from_iter(providers.iter().cloned().map(Wanted::Provider));
        let evaluated = self.evaluate(&wanted, state).await;
        for (index, provider) in providers.iter().enumerate() {
            let is_cluster = self.project.catalog.is_cluster_provider(provider);
            let mut arguments = ProviderArguments::default();
            let mut access = match &evaluated {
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
            if is_cluster && !access.as_ref().is_ok_and(|it| it.unverifiable().is_none()) {
                let asked = self.ask_kubeconfig_command(provider).await;
                access = asked.unwrap_or(access);
            }
            if let Ok(cluster) = &access {
                self.connections.check_pin(provider, &**cluster)?;
            }
            let (source, made, pause) = (None, Instant::now(), Duration::ZERO);
            let connection = Connection {
                arguments,
                access,
                source,
                made,
                pause,
            };
            self.connections.known.insert(provider.clone(), connection);
        }
        Ok(())
    }

    async fn ask_kubeconfig_command(&self, provider: &ProviderAddress) -> Option<Access> {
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
        let (known, source) = (&self.connections.known, Some(plan.file.clone()));
        if (providers.iter()).all(|it| known.get(it).is_some_and(|it| it.source == source)) {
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
        let left = (state.instances.into_iter()).filter(|it| !deleted.contains(&it.address));
        let state = State {
            instances: left.collect(),
            ..state
        };
        self.connect(providers, &state).await?;
        let own = (self.connections.known.iter_mut()).filter(|(it, _)| providers.contains(it));
        own.for_each(|(_, connection)| connection.source.clone_from(&source));
        if !sources.is_empty() {
            (self.connections).postpone_renewal(providers, plan.took * PAUSE_PER_PLAN);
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
        (self.connections).postpone_renewal(&all, plan.took * PAUSE_PER_PLAN);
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
    pub async fn access(&mut self, provider: &ProviderAddress) -> Result<Access> {
        if !self.connections.known.contains_key(provider) {
            self.renew(&[provider.clone()].into()).await?;
        }
        Ok(self.connections.known[provider].access.clone())
    }

    /// The probe of a connected provider's server, of any kind.
    pub fn server(&self, provider: &ProviderAddress) -> Result<Rc<dyn Probe>, Unresolved> {
        let unknown = || Unresolved::Unknown("its block was not evaluated".to_owned());
        let connection = self.connections.known.get(provider).ok_or_else(unknown)?;
        match self.project.catalog.is_cluster_provider(provider) {
            true => Ok(Rc::new(Api(connection.access.clone()?))),
            false => (self.ports.network).server(provider.r#type(), &connection.arguments),
        }
    }

    pub async fn verified(&mut self, provider: &ProviderAddress) -> Result<Rc<dyn Cluster>> {
        tunnels::open(self, &[provider.clone()].into()).await?;
        self.credentials(provider).await
    }

    /// The same without its tunnel, which someone else may hold.
    pub async fn credentials(&mut self, provider: &ProviderAddress) -> Result<Rc<dyn Cluster>> {
        let reason = match self.access(provider).await? {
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
}
