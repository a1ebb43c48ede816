//! Wires the engine to Terraform, the clusters and the reporters.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use clap::Args;

use super::arguments::{Format, duration};
use super::choice::ChoiceFlags;
use super::claims::Claims;
use super::consent::{ConsentFlags, SubjectOf, check_confirmation};
use super::host::Machine;
use super::source::Files;
use super::whereabouts::{IfAbsent, TemporaryWorkspace};
use super::{Invocation, exit, setup};
use crate::ci;
use crate::engine::approval::Subject;
use crate::engine::facts::request::{Consent, Request};
use crate::kubernetes::Connector;
use crate::model::Environment;
use crate::model::event::{Command, Event, Events, Outcome};
use crate::model::problem::Problem;
use crate::model::spelling::did_you_mean;
use crate::model::stop::Stop;
use crate::project::Project;

use crate::engine::access::{Access, Ports};
use crate::engine::writer::journal;
use crate::engine::{self, Conclusion, Planned};
use crate::process::private_folder::PrivateFolder;
use crate::process::signals::Signals;
use crate::process::user_command::Launcher;
use crate::project::workspace::{self, ProjectionContext};
use crate::report::{self, Notices, Reporter};
use crate::terraform::{Driver, Settings, pod};

/// The flags of `up`, `down` and `plan`.
#[derive(Debug, Args)]
pub struct RunFlags {
    /// End after this stage
    #[arg(long, value_name = "STAGE")]
    through: Option<String>,
    #[command(flatten)]
    choice: ChoiceFlags,
    /// Leave Terraform's diffs out of the text
    #[arg(long)]
    no_diff: bool,
    /// Stop in good order after this time, as in 50m
    #[arg(long, value_name = "TIME", value_parser = duration)]
    deadline: Option<Duration>,
    /// Write the result as JSON, which GitLab takes as a Terraform report
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write a summary in Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// With `json`, print one event a line on stdout
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// How a command wants its run set up.
#[derive(Default)]
pub struct Setup<'a> {
    pub request: Request,
    pub consent: Option<&'a ConsentFlags>,
    pub through: Option<&'a str>,
    pub choice: ChoiceFlags,
    /// What `--confirm` said, for a command that must not run on a protected environment without.
    pub confirmation: Option<Option<&'a str>>,
    pub unlocked: bool,
    /// Where a plan's part of the comment goes.
    pub comment: Option<&'a PathBuf>,
    /// Leaves a workspace that does not exist at that, as every teardown does.
    pub creates_nothing: bool,
    pub deadline: Option<Duration>,
}

impl Invocation {
    /// Carries out `up`, `down` or `plan`. Its report is written whatever fails.
    pub async fn report_on(
        &self,
        flags: &RunFlags,
        dotenv: Option<&PathBuf>,
        setup: Setup<'_>,
        after_plan: impl FnOnce(Planned, SubjectOf<'_>) -> Result<(), Problem>,
    ) -> Result<u8, Problem> {
        let command = setup.request.command_name();
        let path = |file: Option<&PathBuf>| file.map(|file| self.path(file));
        let options = report::Options {
            json: flags.format == Format::Json,
            verbose: self.common.verbose > 0,
            hides_diffs: flags.no_diff,
            report: path(flags.report.as_ref()),
            markdown: path(flags.markdown.as_ref()),
            comment: path(setup.comment),
            dotenv: path(dotenv),
            step_outputs: ci::outputs_file(&self.environment).filter(|_| command == Command::Up),
        };
        let reporter = Reporter::new(options, &self.display_environment(), self.secrets.clone());
        let job_time = || ci::time_left(&self.environment, jiff::Timestamp::now());
        let setup = Setup {
            through: flags.through.as_deref(),
            choice: flags.choice.clone(),
            deadline: flags.deadline.or_else(job_time),
            ..setup
        };
        let summary = self
            .with_access(
                setup,
                &reporter,
                Some(&reporter),
                async |access, request, subject| {
                    let Conclusion {
                        mut summary,
                        planned,
                    } = engine::conduct(access, request).await;
                    if let Some(planned) = planned
                        && let Err(problem) = after_plan(planned, subject)
                    {
                        summary.result = Outcome::Failed;
                        summary.problem = Some(problem);
                    }
                    Ok(summary)
                },
            )
            .await;
        let summary = summary.unwrap_or_else(|problem| journal::summarize(command, Some(problem)));
        let failure = summary
            .problem
            .as_ref()
            .map(|problem| exit::code(problem.kind));
        reporter.emit(Event::RunFinished { summary });
        match (failure, reporter.files_written()) {
            (None, written) => written.map(|()| exit::DONE),
            (Some(code), written) => {
                written.unwrap_or_else(|problem| {
                    report::print_problem(&problem, &self.environment, &self.secrets)
                });
                Ok(code)
            }
        }
    }

    pub async fn with_access<T>(
        &self,
        setup: Setup<'_>,
        events: &dyn Events,
        reporter: Option<&Reporter>,
        work: impl AsyncFnOnce(Access<'_>, Request, SubjectOf<'_>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let stop = Stop::default();
        let watch = Signals::catch()?.watch(setup.deadline, &stop, events);
        let run = async {
            let mut temporary = None;
            let result = self
                .wire(setup, &stop, events, reporter, &mut temporary, work)
                .await;
            if let Some(workspace) = temporary {
                workspace.remove(events).await;
            }
            result
        };
        tokio::select! {
            biased;
            never = watch => match never {},
            result = run => result,
        }
    }

    async fn wire<T>(
        &self,
        setup: Setup<'_>,
        stop: &Stop,
        events: &dyn Events,
        reporter: Option<&Reporter>,
        temporary: &mut Option<TemporaryWorkspace>,
        work: impl AsyncFnOnce(Access<'_>, Request, SubjectOf<'_>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let config = self.config()?;
        let name = self.common.environment.as_deref();
        let chosen = config.environment(name)?;
        let chosen = chosen.as_ref();
        if let Some(confirmation) = setup.confirmation {
            check_confirmation(
                name,
                chosen.is_some_and(|chosen| chosen.protected),
                confirmation,
            )?;
        }
        let mut settings = self.settings(&config, chosen).await?;
        reporter.inspect(|reporter| reporter.keep_log(&settings.data_directory));
        settings.lock_timeout = settings.lock_timeout.filter(|_| !setup.unlocked);

        let folder = Rc::new(PrivateFolder::new()?);
        settings.copy_streams(&folder, stop).await?;
        let backend = workspace::backend(&settings.directory, settings.binary.opentofu)?;

        // Declared first, because the driver borrows it and must be dropped before it.
        let current: RefCell<Rc<Project>>;
        let mut driver = Driver::new(settings, &folder, stop, events);
        let backend = backend.as_ref();
        let if_absent = if setup.creates_nothing || setup.request.destroys {
            IfAbsent::Leave
        } else if setup.consent.is_some() {
            IfAbsent::Create
        } else {
            IfAbsent::CreateTemporarily
        };
        self.locate(&config, &mut driver, backend, if_absent, events)
            .await?;
        *temporary = TemporaryWorkspace::of(&driver, &folder);
        let project = setup::initialized_project(config, &driver)
            .await
            .map_err(|problem| stop.check().err().unwrap_or(problem))?;
        driver.record_backend_given();
        let project = Rc::new(project);
        current = RefCell::new(Rc::clone(&project));
        driver.keep_whole = Box::new(|block| current.borrow().reads_whole(block));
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

        let destroys = setup.request.destroys;
        let subject = || {
            Ok(Subject {
                command: if destroys { Command::Down } else { Command::Up },
                environment: name.map(str::to_owned),
                workspace: driver.workspace_name(),
                configuration_digest: self.configuration_digest(&project),
                variables_digest: driver.variables_digest(&project.workspace)?,
                selection: setup.choice.words(),
            })
        };
        let settings = &driver.settings;
        let request = Request {
            tool: settings.binary.title.clone(),
            environment: name.map(str::to_owned),
            workspace: driver.workspace_name(),
            state: driver.describe_state(backend),
            default_state_name: self.default_state_name(chosen, &driver, backend),
            is_absent: driver.is_absent,
            removes_state: self.owns_state(&project.config, &driver, backend),
            through: last_stage(&project, setup.through, destroys)?,
            selection: setup.choice.selection(&project)?,
            asks_each_step: setup.consent.is_some_and(|flags| flags.ask_each_step),
            consent: setup.consent.map_or(Ok(Consent::Automatic), |flags| {
                self.consent(flags, &subject)
            })?,
            ..setup.request
        };

        let for_commands = command_environment(settings, name);
        let launcher = Launcher {
            directory: &project.config.base,
            environment: &for_commands,
            folder: &folder,
            stop,
            events,
        };
        let claims = Claims::new(&settings.directory);
        let host = Machine {
            launcher,
            claims,
            reporter,
        };
        let source = Files {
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
        work(
            Access::new(Rc::clone(&project), ports, context),
            request,
            &subject,
        )
        .await
    }

    pub fn notices(&self) -> Notices {
        Notices::new(&self.display_environment(), self.secrets.clone())
    }

    pub fn display_environment(&self) -> Environment {
        let mut environment = self.environment.clone();
        environment.extend(
            self.common
                .no_color
                .then(|| ("NO_COLOR".to_owned(), "1".to_owned())),
        );
        environment
    }
}

/// The variables that the user's own commands get.
fn command_environment(settings: &Settings, name: Option<&str>) -> Environment {
    let mut variables = settings.environment.clone();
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

/// None for a whole run, which is also what naming its last stage gives.
fn last_stage(
    project: &Project,
    through: Option<&str>,
    destroys: bool,
) -> Result<Option<usize>, Problem> {
    let Some(name) = through else {
        return Ok(None);
    };
    let index = stage_named(project, name)?;
    let last = project.split.stages.len() - 1;
    let end = if destroys { 0 } else { last };
    Ok((index != end).then_some(index))
}

pub fn stage_named(project: &Project, name: &str) -> Result<usize, Problem> {
    let names: Vec<_> = project
        .split
        .stages
        .iter()
        .map(|stage| stage.name.as_str())
        .collect();
    names
        .iter()
        .position(|other| *other == name)
        .ok_or_else(|| {
            let hint = did_you_mean(name, &names, format!("the stages are {}", names.join(", ")));
            Problem::usage(format!("there is no stage `{name}`")).hint(hint)
        })
}
