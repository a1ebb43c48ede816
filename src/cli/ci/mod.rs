//! `stagectl ci`

mod comment;
mod pipeline;

use clap::{Args, Subcommand};

use crate::ci::Vendor;
use crate::model::problem::Problem;
use crate::setup::Invocation;

const EXAMPLES: &str = "\
Examples:
  stagectl ci gitlab net app > .gitlab-ci.yml     one pipeline for two workspaces
  stagectl ci github --check                      is the committed workflow up to date?
  stagectl ci comment --id infra dev.json         in a job, after `plan --comment`";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Print a pipeline for GitLab
    Gitlab(pipeline::Flags),
    /// Print a workflow for GitHub Actions
    Github(pipeline::Flags),
    /// Create or update the one comment on this job's merge or pull request
    Comment(comment::Flags),
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8, Problem> {
    match &flags.command {
        Command::Gitlab(flags) => pipeline::run(Vendor::Gitlab, flags, invocation),
        Command::Github(flags) => pipeline::run(Vendor::Github, flags, invocation),
        Command::Comment(flags) => comment::run(flags, invocation).await,
    }
}
