//! `stagectl kubeconfig`

use clap::Args;

use super::exit;
use super::stdout::print;
use crate::model::event::{Event, Events};
use crate::model::problem::Result;
use crate::setup::Invocation;
use crate::setup::kubeconfig::{self, merge};

const EXAMPLES: &str = "\
Examples:
  stagectl kubeconfig --env dev > dev.kubeconfig
  stagectl kubeconfig --env dev --merge";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// The provider whose credentials to use, as in kubernetes.blue; needed with several clusters
    #[arg(long, value_name = "PROVIDER")]
    provider: Option<String>,
    /// Add the context to the first file in KUBECONFIG, or else to ~/.kube/config
    #[arg(long)]
    merge: bool,
    /// The context's name [default: the name of the environment, workspace or folder]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    context: Option<String>,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8> {
    let provider = flags.provider.as_deref();
    let document = kubeconfig::lasting(invocation, provider, flags.context.as_deref()).await?;
    if !flags.merge {
        return print(merge::to_yaml(&document)?.as_bytes());
    }
    let notices = invocation.notices();
    for message in merge::into_users_file(&document, &invocation.environment)? {
        notices.emit(Event::Noted { message });
    }
    Ok(exit::DONE)
}
