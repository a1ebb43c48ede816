//! `stagectl drift`

use std::path::PathBuf;

use clap::Args;

use super::arguments::Format;
use super::run::Setup;
use super::{Invocation, exit};
use crate::model::drift::{Drift, Verdict};
use crate::model::problem::Problem;
use crate::{engine, report};

const EXAMPLES: &str = "\
Examples:
  stagectl drift
  stagectl drift --env prod --markdown drift.md
  stagectl up --repair              put back what has drifted

Exit codes:
  0 no drift, 2 drift, 1 something was not checked";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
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
    let mut drift = Drift::default();
    let setup = Setup {
        unlocked: true,
        creates_nothing: true,
        ..Setup::default()
    };
    let found = invocation.with_access(setup, &notices, None, async |mut access, _, _| {
        engine::drift::find(&mut access, &mut drift).await
    });
    let failure = found.await.err();
    drift.problem = failure.or(drift.problem);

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
    invocation.show(&text)?;
    let code = match drift.verdict() {
        Verdict::NoDrift => exit::DONE,
        Verdict::Drift => exit::CHANGES_PENDING,
        Verdict::NotChecked => exit::FAILED,
    };
    drift.problem.map_or(written, Err).map(|()| code)
}
