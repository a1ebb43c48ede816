//! `stagectl output`

use std::ffi::OsString;

use clap::Args;

use super::exit;
use crate::model::problem::Result;
use crate::setup::state::IfAbsent;
use crate::setup::{Invocation, passthrough};

#[derive(Debug, Args)]
pub struct Flags {
    /// Print only this output, even if it is sensitive
    name: Option<String>,
    /// Print JSON, with the sensitive values
    #[arg(long)]
    json: bool,
    /// Print the one value without quotes
    #[arg(long, requires = "name", conflicts_with = "json")]
    raw: bool,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8> {
    let mut words = vec![OsString::from("output")];
    if flags.json {
        words.push("-json".into());
    }
    if flags.raw {
        words.push("-raw".into());
    }
    if invocation.flags.no_color {
        words.push("-no-color".into());
    }
    if let Some(name) = &flags.name {
        words.push(name.into());
    }
    let status = passthrough::run(&words, IfAbsent::Leave, invocation).await?;
    Ok(exit::code_of_child(status))
}
