//! `stagectl credential`, which kubectl starts for the contexts of `kubeconfig` and `exec`.

use std::path::PathBuf;

use clap::Args;

use super::stdout::print;
use crate::model::problem::Result;
use crate::setup::Invocation;
use crate::setup::kubeconfig::credential::{self, PluginOptions};

#[derive(Debug, Args)]
pub struct Flags {
    #[arg(long)]
    provider: Option<String>,
    /// The context's server, which alone may get the credentials
    #[arg(long)]
    server: String,
    #[arg(long)]
    cache: Option<PathBuf>,
    /// The file that holds the context's --var, --var-file and --backend-config flags
    #[arg(long)]
    flags_from: Option<PathBuf>,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8> {
    let options = PluginOptions {
        provider: flags.provider.clone(),
        server: flags.server.clone(),
        cache: flags.cache.clone(),
        flags_from: flags.flags_from.clone(),
    };
    print(credential::fetch(&options, invocation).await?.as_bytes())
}
