//! `stagectl plan`

use std::path::PathBuf;

use clap::{ArgAction, Args};

use super::down::TeardownFlags;
use super::exit;
use super::run_flags::{LossFlags, RunFlags};
use super::up::ChangeFlags;
use crate::model::problem::Problem;
use crate::setup::Invocation;
use crate::setup::consent::write_approval;

const EXAMPLES: &str = "\
Examples:
  stagectl plan --detailed-exitcode
  stagectl plan --lock=false --save-approval approval.json
  stagectl plan --destroy";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_group("TeardownFlags", |group| group.requires("destroy")))]
#[command(mut_group("ChangeFlags", |group| group.conflicts_with("destroy")))]
pub struct Flags {
    /// Show what `down` would do
    #[arg(long)]
    destroy: bool,
    /// Exit with 2 if there are changes
    #[arg(long)]
    detailed_exitcode: bool,
    /// Write a file with which `--approval` applies these changes later
    #[arg(long, value_name = "FILE")]
    save_approval: Option<PathBuf>,
    /// Write this plan's part of a merge request's comment, for `ci comment`
    #[arg(long, value_name = "FILE")]
    comment: Option<PathBuf>,
    /// Whether to take the state's lock
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    lock: bool,
    #[command(flatten)]
    changes: ChangeFlags,
    #[command(flatten)]
    teardown: TeardownFlags,
    #[command(flatten)]
    losses: LossFlags,
    #[command(flatten)]
    run: RunFlags,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8, Problem> {
    let request = if flags.destroy {
        flags.teardown.request()
    } else {
        flags.changes.request()
    };
    let mut options = flags
        .run
        .run_options(flags.losses.add_to(request, invocation));
    options.unlocked = !flags.lock;
    options.request.only_plans = true;
    options.request.saves_approval = flags.save_approval.is_some();
    let mut report = flags.run.report_options(invocation);
    report.comment = flags.comment.as_ref().map(|file| invocation.path(file));

    let mut has_changes = false;
    let run = invocation.run_and_report(options, report, |planned, subject| {
        has_changes = planned.has_changes();
        let Some(file) = &flags.save_approval else {
            return Ok(());
        };
        let approval = planned.into_approval(subject()?);
        write_approval(&invocation.path(file), &approval)
    });
    let code = exit::code_of_run(run.await?);
    if code == exit::DONE && has_changes && flags.detailed_exitcode {
        return Ok(exit::CHANGES_PENDING);
    }
    Ok(code)
}
