//! `stagectl status`

use clap::Args;

use super::arguments::Format;
use super::run::Request;
use super::{Invocation, print};
use crate::model::problem::Problem;
use crate::report;

const EXAMPLES: &str = "\
Examples:
  stagectl status
  stagectl status --env prod --format json";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// `json` also lists every resource
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8, Problem> {
    let notices = invocation.notices();
    // Without the lock, so that it can look on while a run is under way.
    let request = Request {
        unlocked: true,
        ..Request::default()
    };
    let stages = invocation
        .with_run(request, &notices, None, async |run, _| run.status().await)
        .await?;
    let text = report::status::render(
        &stages,
        flags.format == Format::Json,
        &invocation.display_environment(),
        invocation.secrets.clone(),
    );
    print(text.as_bytes())
}
