//! `stagectl ci comment`

use std::path::PathBuf;

use clap::Args;

use crate::ci::comment::{self, Destination, Posted};
use crate::cli::exit;
use crate::model::event::{Event, Events};
use crate::model::problem::Result;
use crate::report::comment::Parts;
use crate::setup::Invocation;

const EXAMPLES: &str = "\
Examples:
  stagectl plan --env dev --comment dev.json
  stagectl ci comment dev.json prod.json";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// A name that keeps this comment apart from those of the repository's other pipelines
    #[arg(long, value_name = "TEXT")]
    id: Option<String>,
    /// The files that `plan --comment` wrote; a file that is missing is shown as "no plan"
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8> {
    let environment = &invocation.environment;
    let secrets = &invocation.secrets;
    let id = flags.id.as_deref().unwrap_or_default();
    let skipped = |reason| format!("the comment is skipped: {reason}");
    let message = match comment::destination(environment, id, secrets)? {
        Destination::Nowhere(reason) => skipped(reason),
        Destination::Thread(thread) => {
            let files = Vec::from_iter(flags.files.iter().map(|file| invocation.path(file)));
            let parts = Parts::read(&files)?;
            let markdown = parts.join(thread.origin(), thread.room(), environment, secrets.clone());
            match thread.post(&markdown).await? {
                Posted::Created => format!("created the comment on {}", thread.name()),
                Posted::Updated => format!("updated the comment on {}", thread.name()),
                Posted::Skipped(reason) => skipped(reason),
            }
        }
    };
    invocation.notices().emit(Event::Noted { message });
    Ok(exit::DONE)
}
