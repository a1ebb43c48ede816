//! `stagectl envs`

use clap::Args;

use super::arguments::Format;
use super::stdout::print_escaped;
use crate::model::problem::Result;
use crate::report::environments::render;
use crate::setup::Invocation;
use crate::setup::state::patterns;

#[derive(Debug, Args)]
pub struct Flags {
    /// The output format; in `json`, `matches` is null if a pattern's environments cannot be listed
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8> {
    let config = invocation.config()?;
    let declared = Vec::from_iter(config.environments.iter().map(patterns::table_entry));
    let patterns = patterns::list(invocation, &config).await?;
    let as_json = flags.format == Format::Json;
    let text = render(&declared, &patterns, as_json, invocation.secrets.clone());
    print_escaped(&text, invocation)
}
