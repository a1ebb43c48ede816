//! `stagectl stages`

use clap::Args;

use super::stdout::print_escaped;
use crate::engine::program::from_code;
use crate::engine::safety::declared_clusters;
use crate::model::event::{Event, Events};
use crate::model::problem::Problem;
use crate::report::stages::{Format, render, teardown};
use crate::setup::{self, Invocation};

const EXAMPLES: &str = "\
Examples:
  stagectl stages
  stagectl stages -v
  stagectl stages --format toml > starter.toml";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// The output format
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Show the order of teardown
    #[arg(long)]
    destroy: bool,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8, Problem> {
    let project = setup::project::load_without_backend(invocation).await?;
    for message in declared_clusters::warnings_without_state(&project) {
        invocation.notices().emit(Event::Warned { message });
    }
    let text = if flags.destroy {
        let steps = from_code::teardown(&project);
        teardown::render(&project.workspace, &steps, flags.format)?
    } else {
        render(
            &project.workspace,
            &project.catalog,
            &project.split,
            flags.format,
            invocation.flags.verbose,
        )
    };
    print_escaped(&text, invocation)
}
