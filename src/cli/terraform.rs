//! `stagectl terraform`

use std::ffi::OsString;

use clap::Args;

use super::exit;
use crate::model::problem::{Problem, Result};
use crate::setup::state::IfAbsent;
use crate::setup::{Invocation, passthrough};

const EXAMPLES: &str = "\
Examples:
  stagectl terraform --env dev -- state list
  stagectl terraform --env dev -- import aws_s3_bucket.logs my-logs";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// Terraform's own arguments; stagectl exits with its code
    #[arg(value_name = "ARGS", last = true, required = true)]
    words: Vec<OsString>,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8> {
    let first = flags.words.first().map(|word| word.to_string_lossy());
    if first.is_some_and(|word| word.trim_start_matches('-').starts_with("chdir")) {
        return Err(
            Problem::usage("-chdir would leave this environment's folder")
                .hint("give the folder to stagectl, with -C"),
        );
    }
    let status = passthrough::run(&flags.words, IfAbsent::Create, invocation).await?;
    Ok(exit::code_of_child(status))
}
