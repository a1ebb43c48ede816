//! `stagectl exec`

use std::ffi::OsString;

use clap::Args;

use super::exit;
use crate::model::problem::Problem;
use crate::setup::Invocation;
use crate::setup::kubeconfig::temporary;

const EXAMPLES: &str = "\
Examples:
  stagectl exec -- kubectl get pods -A
  stagectl exec --provider helm.blue -- helm list";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// The provider whose credentials to use, as in kubernetes.blue; needed with several clusters
    #[arg(long, value_name = "PROVIDER")]
    provider: Option<String>,
    /// The command and its arguments; stagectl exits with its code
    #[arg(value_name = "COMMAND", last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8, Problem> {
    let [program, arguments @ ..] = flags.command.as_slice() else {
        return Err(Problem::usage("no command was given"));
    };
    let provider = flags.provider.as_deref();
    let status = temporary::run_program(program, arguments, provider, invocation).await?;
    Ok(exit::code_of_child(status))
}
