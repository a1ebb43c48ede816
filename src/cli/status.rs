//! `stagectl status`

use clap::Args;

use super::Invocation;
use super::arguments::Format;
use super::run::Setup;
use crate::engine::inspect;
use crate::model::problem::Problem;
use crate::model::status::Status;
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
    let setup = Setup {
        unlocked: true,
        creates_nothing: true,
        ..Setup::default()
    };
    let status = invocation
        .with_access(setup, &notices, None, async |mut access, request, _| {
            Ok(Status {
                stages: inspect::status(&mut access).await?,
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
    invocation.show(&text)
}
