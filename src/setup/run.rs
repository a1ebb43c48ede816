//! Prepares a run: finds its state, loads the project, and wires the engine to the real ports.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::consent::{ConsentOptions, SubjectOf, check_confirmation};
use super::host::LocalHost;
use super::kubeconfig_lock::KubeconfigLocks;
use super::selection::SelectionOptions;
use super::source::ProjectFiles;
use super::state::{IfAbsent, TemporaryWorkspace};
use super::{Invocation, project};
use crate::engine::access::{Access, Ports};
use crate::engine::approval::Subject;
use crate::engine::approval::variables::VariableChecksums;
use crate::engine::facts::request::{Consent, Request};
use crate::kubernetes::Connector;
use crate::model::Environment;
use crate::model::event::{Command, Events, NewState};
use crate::model::problem::Problem;
use crate::model::stop::Stop;
use crate::process::private_folder::PrivateFolder;
use crate::process::signals::stop_on_signal;
use crate::process::user_command::Launcher;
use crate::project::Project;
use crate::project::workspace::{self, ProjectionContext};
use crate::report::Reporter;
use crate::terraform::{Driver, IfModulesBusy, pod};

/// How a command wants its run set up.
#[derive(Default)]
pub struct RunOptions {
    /// What the command's own flags ask for. The setup fills in the rest.
    pub request: Request,
    /// `None` for a command that applies nothing.
    pub consent: Option<ConsentOptions>,
    pub selection: SelectionOptions,
    /// The value of `--confirm`.
    pub confirmed_name: Option<String>,
    /// Whether a protected environment needs `confirmed_name`.
    pub checks_confirmed_name: bool,
    /// Whether Terraform runs without the state's lock.
    pub unlocked: bool,
    /// Whether a missing Terraform workspace stays missing. In a teardown it always does.
    pub creates_nothing: bool,
    /// Whether the state is read with all attributes of its Helm releases, such as their values.
    pub keeps_releases_whole: bool,
    pub if_modules_busy: IfModulesBusy,
    pub deadline: Option<Duration>,
    /// Whether a diff shows only the changed keys of a Helm release's values.
    pub folds_releases: bool,
    /// The run sets this if it finds its state to be new, so that its report can say so.
    pub new_state: Rc<OnceCell<NewState>>,
}

impl RunOptions {
    /// For a command that only looks. It takes no lock, so it works while another run is under way.
    pub fn read_only() -> Self {
        Self {
            unlocked: true,
            creates_nothing: true,
            if_modules_busy: IfModulesBusy::UseOwnCopy,
            ..Self::default()
        }
    }

    fn if_absent(&self) -> IfAbsent {
        if self.creates_nothing || self.request.destroys {
            IfAbsent::Leave
        } else if self.consent.is_some() {
            IfAbsent::Create
        } else {
            IfAbsent::CreateTemporarily
        }
    }
}

impl Invocation {
    /// Prepares a run, calls `work` with it, and cleans up. A signal or the deadline asks the work
    /// to stop.
    pub async fn with_access<T>(
        &self,
        options: RunOptions,
        events: &dyn Events,
        reporter: Option<&Reporter>,
        work: impl AsyncFnOnce(Access<'_>, Request, SubjectOf<'_>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let stop = Stop::default();
        let deadline = options.deadline;
        let run = async {
            let mut temporary = None;
            let result = self
                .wire(options, &stop, events, reporter, &mut temporary, work)
                .await;
            if let Some(workspace) = temporary {
                workspace.remove_if_unused(events).await;
            }
            result
        };
        stop_on_signal(deadline, &stop, events, run).await?
    }

    /// This may create a Terraform workspace. It leaves that in `temporary`, so that the caller can
    /// remove an unused one after a failure too.
    async fn wire<T>(
        &self,
        options: RunOptions,
        stop: &Stop,
        events: &dyn Events,
        reporter: Option<&Reporter>,
        temporary: &mut Option<TemporaryWorkspace>,
        work: impl AsyncFnOnce(Access<'_>, Request, SubjectOf<'_>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let config = self.config()?;
        let name = self.environment_name();
        let chosen = config.environment(name)?;
        let chosen = chosen.as_ref();
        if options.checks_confirmed_name {
            let is_protected = chosen.is_some_and(|chosen| chosen.protected);
            check_confirmation(name, is_protected, options.confirmed_name.as_deref())?;
        }
        let mut settings = self.settings(&config, chosen).await?;
        if let Some(reporter) = reporter {
            reporter.keep_log(&settings.data_directory);
        }
        if options.unlocked {
            settings.lock_timeout = None;
        }

        let folder = Rc::new(PrivateFolder::new()?);
        settings.copy_streams(&folder, stop).await?;
        let backend = workspace::backend(&settings.directory, settings.binary.opentofu)?;

        // The driver borrows `current`, so `current` is declared first and dropped last.
        let current: RefCell<Rc<Project>>;
        let mut driver = Driver::new(settings, &folder, stop, events);
        let backend = backend.as_ref();
        let if_absent = options.if_absent();
        driver.new_state = Rc::clone(&options.new_state);
        driver.modules.if_busy = options.if_modules_busy;
        driver.folds_releases = options.folds_releases;
        let rival_modules = self
            .locate_state(&config, &mut driver, backend, if_absent, events)
            .await?;
        *temporary = TemporaryWorkspace::of(&driver, backend, &folder);
        // If a signal interrupted `init`, the interruption is reported and not its error.
        let project = project::load_initialized(config, &driver)
            .await
            .map_err(|problem| stop.check().err().unwrap_or(problem))?;
        driver.record_backend_given();
        let project = Rc::new(project);
        current = RefCell::new(Rc::clone(&project));
        let keeps_releases_whole = options.keeps_releases_whole;
        let loaded = &current;
        driver.keep_whole = Box::new(move |block| {
            let is_release = block.resource.r#type == "helm_release";
            (keeps_releases_whole && is_release) || loaded.borrow().needs_all_attributes(block)
        });
        driver.code_encrypts = project.workspace.encrypts_state;
        driver.mask_sensitive_values(&project.workspace, self.secrets.clone());
        self.secrets.add_name(name.unwrap_or_default());
        for stage in &project.split.stages {
            self.secrets.add_name(&stage.name);
        }
        driver.refuse_lost_state().await?;
        pod::hide_cluster(
            &mut driver.settings.environment,
            &project.workspace,
            &project.catalog,
        );

        let builds = if_absent == IfAbsent::Create;
        self.check_state_outlasts_job(&project.config, &driver, builds, events)?;

        // The request says what the engine is to do, and what the user has allowed.
        let destroys = options.request.destroys;
        let subject = || {
            Ok(Subject {
                command: if destroys { Command::Down } else { Command::Up },
                environment: name.map(str::to_owned),
                workspace: driver.workspace_name(),
                configuration_digest: self.configuration_digest(&project),
                variables_digest: driver.variables_digest(&project.workspace)?,
                variable_checksums: Some(VariableChecksums::new(
                    &driver.variable_values(&project.workspace)?,
                    &project.workspace.secret_variables(),
                )),
                selection: options.selection.as_flags(),
            })
        };
        let through = options.selection.last_stage(&project, destroys)?;
        let selection = options.selection.resolve(&project)?;
        let consent = match &options.consent {
            Some(given) => self.consent(given, &subject)?,
            None => Consent::Automatic,
        };
        let settings = &driver.settings;
        let request = Request {
            tool: settings.binary.title.clone(),
            environment: name.map(str::to_owned),
            workspace: driver.workspace_name(),
            state: driver.describe_state(backend),
            default_state_name: self.default_state_name(&project.config, chosen, &driver, backend),
            rival_modules,
            is_absent: driver.is_absent,
            removes_state: self.owns_state(&project.config, &driver, backend),
            through,
            selection,
            refuse_deletes: options
                .request
                .refuse_deletes
                .or(chosen.map(|chosen| chosen.refuse_deletes)),
            asks_each_step: options.consent.is_some_and(|given| given.ask_each_step),
            consent,
            ..options.request
        };

        // The ports are all that the engine can reach of the world.
        let for_commands = command_environment(&driver, name);
        let launcher = Launcher {
            directory: &project.config.base,
            environment: &for_commands,
            folder: &folder,
            stop,
            events,
        };
        let host = LocalHost {
            launcher,
            kubeconfig_locks: KubeconfigLocks::new(&settings.directory),
            reporter,
        };
        let source = ProjectFiles {
            invocation: self,
            driver: &driver,
            current: &current,
        };
        let network = Connector::new(
            settings.environment.clone(),
            settings.directory.clone(),
            self.secrets.clone(),
        );
        let ports = Ports {
            terraform: &driver,
            network: &network,
            host: &host,
            source: &source,
            events,
            stop,
        };
        let context = ProjectionContext {
            root: settings.directory.clone(),
            workspace_name: driver.workspace_name(),
        };
        let access = Access::new(Rc::clone(&project), ports, context);
        work(access, request, &subject).await
    }
}

/// The environment variables of hooks and of the other commands in `stages.toml`.
fn command_environment(driver: &Driver<'_>, name: Option<&str>) -> Environment {
    let settings = &driver.settings;
    let mut variables = settings.environment.clone();
    if let Some(data_directory) = driver.planning_data_directory() {
        variables.insert(
            "TF_DATA_DIR".to_owned(),
            data_directory.display().to_string(),
        );
    }
    if let Some(workspace) = &settings.workspace {
        variables.insert("TF_WORKSPACE".to_owned(), workspace.clone());
    }
    variables.insert(
        "STAGECTL_ENV".to_owned(),
        name.unwrap_or_default().to_owned(),
    );
    variables.insert(
        "STAGECTL_TERRAFORM".to_owned(),
        settings.binary.path.display().to_string(),
    );
    variables
}
