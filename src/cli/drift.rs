//! `stagectl drift`

use std::path::PathBuf;

use clap::Args;

use super::arguments::Format;
use super::stdout::print_escaped;
use super::{exit, repair_offer};
use crate::model::drift::{Drift, Verdict};
use crate::model::problem::Problem;
use crate::setup::Invocation;
use crate::setup::run::RunOptions;
use crate::terraform::IfModulesBusy;
use crate::{engine, report};

const EXAMPLES: &str = "\
Examples:
  stagectl drift
  stagectl drift --env prod --markdown drift.md
  stagectl up --repair              put back what has drifted

Exit codes:
  0 everything matches, 2 drift or code that is not applied yet, 1 something was not checked";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// Exit 0 for code that is not applied yet, though that may be drift which an apply has stored
    #[arg(long)]
    ignore_pending: bool,
    /// Write the result as JSON, which GitLab takes as a Terraform report
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write the result in Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// With `json`, print the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8, Problem> {
    let notices = invocation.notices();
    let mut drift = Drift {
        ignores_pending: flags.ignore_pending,
        ..Drift::default()
    };
    let mut options = RunOptions::read_only();
    options.keeps_releases_whole = true;
    // With another `path.module`, the code would seem to differ from the state.
    options.if_modules_busy = IfModulesBusy::Wait;
    let mut version = None;
    let found = invocation.with_access(options, &notices, None, async |mut access, _, _| {
        let found = engine::drift::find(&mut access, &mut drift).await;
        version = Some(access.state().version.clone());
        found
    });
    if let Err(problem) = found.await {
        drift.problem = Some(problem);
    }

    let path = |file: &Option<PathBuf>| file.as_ref().map(|file| invocation.path(file));
    let options = report::Options {
        json: flags.format == Format::Json,
        report: path(&flags.report),
        markdown: path(&flags.markdown),
        ..report::Options::default()
    };
    let environment = invocation.display_environment();
    let secrets = invocation.secrets.clone();
    let (text, written) = report::drift::render(&drift, &options, &environment, secrets, &notices);
    print_escaped(&text, invocation)?;
    if let Some(version) = &version {
        repair_offer::print(&drift, version, invocation);
    }
    let code = match drift.verdict() {
        Verdict::NoDrift => exit::DONE,
        Verdict::Drift => exit::CHANGES_PENDING,
        Verdict::NotChecked => exit::FAILED,
    };
    if let Some(problem) = drift.problem {
        return Err(problem);
    }
    written?;
    Ok(code)
}
