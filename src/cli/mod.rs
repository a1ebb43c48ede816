//! The command line: the arguments, one file for each command, and the exit codes.
//!
//! A command turns its flags into plain values, calls `setup`, and prints the result.

mod arguments;
mod ci;
mod credential;
mod down;
mod drift;
mod envs;
mod exec;
mod exit;
mod init;
mod kubeconfig;
mod logs;
mod output;
mod plan;
mod relay;
mod repair_offer;
mod run_flags;
mod stages;
mod status;
mod stdout;
mod terraform;
mod up;

use std::process::ExitCode;

use clap::CommandFactory;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::arguments::{Arguments, Subcommand};
use self::stdout::print;
use crate::model::problem::Problem;
use crate::project::config;
use crate::report;
use crate::setup::{Invocation, job_log};

/// A run is one deeply nested future, whose stack must not depend on the shell's `ulimit -s`.
const STACK_BYTES: usize = 32 << 20;

/// Runs `stagectl` with this process's arguments and returns its exit code.
pub fn main() -> ExitCode {
    let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
    match builder.spawn(parse_and_run) {
        Ok(thread) => thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(_) => parse_and_run(),
    }
}

fn parse_and_run() -> ExitCode {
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
    let invocation = Invocation::new(arguments.common.into());
    if invocation.flags.verbose {
        start_tracing();
    }
    let _paused = if arguments.command.prints_foreign_text() {
        job_log::pause_runner_commands(&invocation.environment)
    } else {
        None
    };
    match run_to_end(arguments.command, &invocation) {
        Ok(code) => ExitCode::from(code),
        Err(problem) => {
            report::print_problem(&problem, &invocation.environment, &invocation.secrets);
            ExitCode::from(exit::code(problem.kind))
        }
    }
}

fn run_to_end(command: Subcommand, invocation: &Invocation) -> Result<u8, Problem> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Problem::failed(format!("cannot start: {error}")))?;
    let result = runtime.block_on(dispatch(command, invocation));
    // A DNS lookup that nobody waits for any more must not delay the exit.
    runtime.shutdown_background();
    result
}

fn start_tracing() {
    // Only stagectl's own messages are traced. The libraries would log requests with their headers.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), LevelFilter::DEBUG);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let _ = tracing_subscriber::registry()
        .with(lines)
        .with(own)
        .try_init();
}

/// Runs a command and returns its exit code. `up`, `down` and `plan` print their own failure as a
/// part of their report. Any other failure is an `Err`, which the caller prints.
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
        Subcommand::Credential(flags) => credential::run(&flags, invocation).await,
        Subcommand::Relay(flags) => relay::run(&flags).await,
        Subcommand::Output(flags) => output::run(&flags, invocation).await,
        Subcommand::Terraform(flags) => terraform::run(&flags, invocation).await,
        Subcommand::Init => init::run(invocation).await,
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
