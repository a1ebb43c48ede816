//! `stagectl plan`

use std::path::{Path, PathBuf};

use clap::{ArgAction, Args};

use super::down::{LossFlags, TeardownFlags};
use super::run::{RunFlags, Setup};
use super::up::ChangeFlags;
use super::{Invocation, exit};
use crate::engine::approval::Approval;

use crate::model::problem::Problem;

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
    let mut setup = Setup {
        request: flags.losses.add_to(request),
        unlocked: !flags.lock,
        comment: flags.comment.as_ref(),
        ..Setup::default()
    };
    setup.request.only_plans = true;
    setup.request.saves_approval = flags.save_approval.is_some();
    let mut is_pending = false;
    let code = invocation.report_on(&flags.run, None, setup, |planned, subject| {
        is_pending = planned.has_changes();
        let Some(file) = &flags.save_approval else {
            return Ok(());
        };
        let approval = planned.into_approval(subject()?);
        save(&invocation.path(file), &approval)
    });
    Ok(match code.await? {
        exit::DONE if is_pending && flags.detailed_exitcode => exit::CHANGES_PENDING,
        code => code,
    })
}

fn save(file: &Path, approval: &Approval) -> Result<(), Problem> {
    serde_json::to_string_pretty(approval)
        .map_err(std::io::Error::from)
        .and_then(|text| std::fs::write(file, text + "\n"))
        .map_err(|error| {
            Problem::failed(format!(
                "cannot write the approval {}: {error}",
                file.display()
            ))
        })
}
