//! `stagectl ci gitlab` and `stagectl ci github`

use std::path::PathBuf;

use clap::Args;

use crate::ci::Vendor;
use crate::cli::exit;
use crate::cli::stdout::print;
use crate::model::problem::Result;
use crate::setup::{self, Invocation};

#[derive(Debug, Args)]
pub struct Flags {
    /// The workspaces' folders [default: the working directory]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Print nothing, and fail if the pipeline's file, or FILE, is out of date
    #[arg(long, value_name = "FILE", require_equals = true)]
    check: Option<Option<PathBuf>>,
}

pub fn run(vendor: Vendor, flags: &Flags, invocation: &Invocation) -> Result<u8> {
    let pipeline = setup::pipeline::generate(vendor, &flags.folders, invocation)?;
    let Some(file) = &flags.check else {
        return print(pipeline.text().as_bytes());
    };
    pipeline.check_up_to_date(file.as_deref())?;
    Ok(exit::DONE)
}
