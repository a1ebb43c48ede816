//! `stagectl plan`

use std::path::{Path, PathBuf};

use clap::{ArgAction, Args};

use super::down::TeardownFlags;
use super::run::{Request, RunFlags};
use super::up::ChangeFlags;
use super::{Invocation, exit};
use crate::engine::approval::Approval;
use crate::model::event::{Command, Outcome};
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
    /// Whether to take the state's lock
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    lock: bool,
    #[command(flatten)]
    changes: ChangeFlags,
    #[command(flatten)]
    teardown: TeardownFlags,
    #[command(flatten)]
    run: RunFlags,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8, Problem> {
    let options = if flags.destroy {
        flags.teardown.options()
    } else {
        flags.changes.options()
    };
    let request = Request {
        options,
        destroys: flags.destroy,
        unlocked: !flags.lock,
        ..Request::default()
    };
    let mut is_pending = false;
    let code = invocation.report_on(
        Command::Plan,
        &flags.run,
        None,
        request,
        async |run, subject| {
            let (mut summary, proposal) = run.plan(flags.destroy).await;
            is_pending = proposal
                .as_ref()
                .is_some_and(|proposal| !proposal.is_empty());
            if let (Some(file), Some(proposal)) = (&flags.save_approval, proposal)
                && let Err(problem) = subject().and_then(|subject| {
                    save(
                        &invocation.path(file),
                        &Approval::new(subject, run.lineage(), proposal),
                    )
                })
            {
                (summary.result, summary.problem) = (Outcome::Failed, Some(problem));
            }
            summary
        },
    );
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
