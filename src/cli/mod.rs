//! The command line: arguments, wiring and exit codes.

mod arguments;
mod choice;
mod ci;
mod claims;
mod comment;
mod consent;
mod down;
mod drift;
mod envs;
mod exec;
mod exit;
mod host;
mod job_log;
mod kubeconfig;
mod logs;
mod pipeline;
mod plan;
mod run;
mod setup;
mod shared_state;
mod source;
mod stages;
mod status;
mod terraform;
mod up;
mod whereabouts;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::CommandFactory;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::arguments::{Arguments, Common, Subcommand};
use crate::model::Environment;
use crate::model::problem::Problem;
use crate::model::secrets::Secrets;
use crate::project::config;
use crate::report;

/// Runs `stagectl` with this process's arguments and returns its exit code.
pub fn main() -> ExitCode {
    let arguments = match arguments::parse(std::env::args_os()) {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() {
                exit::USAGE
            } else {
                exit::DONE
            });
        }
    };
    if arguments.common.verbose > 0 {
        start_tracing();
    }
    let invocation = Invocation::new(arguments.common);
    let _paused = invocation.pause_for(&arguments.command);
    let result = match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    {
        Ok(runtime) => {
            let result = runtime.block_on(dispatch(arguments.command, &invocation));
            // A name lookup that was abandoned must not hold up the exit.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(Problem::failed(format!("cannot start: {error}"))),
    };
    ExitCode::from(result.unwrap_or_else(|problem| {
        report::print_problem(&problem, &invocation.environment, &invocation.secrets);
        exit::code(problem.kind)
    }))
}

fn start_tracing() {
    // Only our own: the libraries below would log requests, headers and all.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), LevelFilter::DEBUG);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let _ = tracing_subscriber::registry()
        .with(lines)
        .with(own)
        .try_init();
}

/// What every command starts from.
#[derive(Clone)]
struct Invocation {
    common: Common,
    environment: Environment,
    secrets: Secrets,
}

impl Invocation {
    fn new(mut common: Common) -> Self {
        let texts = |(name, value): (OsString, OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let environment: Environment = std::env::vars_os().filter_map(texts).collect();
        if common.directory.is_none() && common.config.is_none() {
            common.config =
                crate::ci::root_dir(&environment).and_then(|root| setup::config_for(&root));
        }
        // stagectl sets it for the user's commands, in which it may be started for another folder.
        if common.environment.is_none() && !environment.contains_key("STAGECTL_TERRAFORM") {
            let name = environment.get("STAGECTL_ENV");
            common.environment = name.filter(|name| !name.is_empty()).cloned();
            common.inherits_environment = true;
        }
        let secrets = Secrets::default();
        for (name, value) in &environment {
            if ["TF_HTTP_PASSWORD", "TF_PASSWORD"].contains(&name.as_str())
                || crate::ci::is_token(name)
                || name.starts_with("TF_TOKEN_")
            {
                secrets.add(value);
            }
        }
        Self {
            common,
            environment,
            secrets,
        }
    }
}

/// A run shows its own failure and gives its exit code. Any other failure is an `Err`.
async fn dispatch(command: Subcommand, invocation: &Invocation) -> Result<u8, Problem> {
    match command {
        Subcommand::Up(flags) => up::run(&flags, invocation).await,
        Subcommand::Down(flags) => down::run(&flags, invocation).await,
        Subcommand::Plan(flags) => plan::run(&flags, invocation).await,
        Subcommand::Stages(flags) => stages::run(&flags, invocation).await,
        Subcommand::Status(flags) => status::run(&flags, invocation).await,
        Subcommand::Drift(flags) => drift::run(&flags, invocation).await,
        Subcommand::Exec(flags) => exec::run(&flags, invocation).await,
        Subcommand::Kubeconfig(flags) => kubeconfig::run(&flags, invocation).await,
        Subcommand::Credential(flags) => kubeconfig::credential::run(&flags, invocation).await,
        Subcommand::Output(flags) => terraform::output(&flags, invocation).await,
        Subcommand::Terraform(flags) => terraform::run(&flags, invocation).await,
        Subcommand::Logs => logs::run(invocation),
        Subcommand::Envs(flags) => envs::run(&flags, invocation).await,
        Subcommand::Apply(_) => Err(no_such_command("apply", "up")),
        Subcommand::Destroy(_) => Err(no_such_command("destroy", "down")),
        Subcommand::Ci(flags) => ci::run(&flags, invocation).await,
        Subcommand::Schema => print(config::schema().as_bytes()),
        Subcommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "stagectl", &mut script);
            print(&script)
        }
        Subcommand::Man { folder } => clap_mangen::generate_to(Arguments::command(), &folder)
            .map(|()| exit::DONE)
            .map_err(|error| {
                Problem::failed(format!("cannot write to {}: {error}", folder.display()))
            }),
    }
}

fn no_such_command(name: &str, ours: &str) -> Problem {
    Problem::usage(format!("stagectl has no `{name}`")).hint(format!("use `stagectl {ours}`"))
}

/// Writes a command's result. A reader that has seen enough, such as `head`, is no failure.
fn print(text: &[u8]) -> Result<u8, Problem> {
    let mut stdout = std::io::stdout();
    match stdout.write_all(text).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Problem::failed(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(exit::DONE),
    }
}
