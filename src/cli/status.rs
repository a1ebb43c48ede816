//! `stagectl status`

use clap::Args;

use super::arguments::Format;
use super::stdout::print_escaped;
use crate::engine::inspect;
use crate::model::problem::Problem;
use crate::model::status::Status;
use crate::report;
use crate::setup::Invocation;
use crate::setup::run::RunOptions;

const EXAMPLES: &str = "\
Examples:
  stagectl status
  stagectl status --env prod --format json";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// The output format; `json` also lists every resource
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8, Problem> {
    let notices = invocation.notices();
    let options = RunOptions::read_only();
    let status = invocation
        .with_access(options, &notices, None, async |mut access, request, _| {
            Ok(Status {
                stages: inspect::status(&mut access, &request).await?,
                lock: access.terraform().lock().await,
                environment: request.environment,
                workspace: request.workspace,
                state: request.state,
            })
        })
        .await?;
    let text = report::status::render(
        &status,
        flags.format == Format::Json,
        &invocation.display_environment(),
        invocation.secrets.clone(),
    );
    print_escaped(&text, invocation)
}
