//! `stagectl credential`, which kubectl starts for the contexts of `kubeconfig` and `exec`.
//!
//! kubectl does so for each command, and reading credentials can take a refresh. So they are kept
//! in a private file for a few minutes, and used while the cluster takes them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use secrecy::ExposeSecret;

use super::{ClusterLogin, stored_flags, usual_file, write_private};
use crate::cli::{Invocation, print};
use crate::kubernetes::Connector;
use crate::model::problem::{Problem, Result};
use crate::ports::cluster::{Layer, Network};

const KEPT_FOR: Duration = Duration::from_mins(5);
/// Set for all that this command starts.
const WITHIN: &str = "STAGECTL_IN_CREDENTIAL";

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
    let mut invocation = invocation.clone();
    if invocation
        .environment
        .insert(WITHIN.into(), "1".into())
        .is_some()
    {
        let title = "the provider takes its credentials from the context that asks for them";
        return Err(Problem::failed(title).hint("give the provider a context of its own"));
    }
    if let Some(file) = &flags.flags_from {
        invocation.common.repeated = stored_flags::load(file)?;
    }
    let environment = invocation.environment.clone();
    let secrets = invocation.secrets.clone();
    let root = invocation.config()?.terraform.dir;
    let connector = Connector::new(environment, root, secrets);
    let cache = flags
        .cache
        .clone()
        .or_else(|| usual_cache(flags, &invocation));
    let kubeconfig = match still_good(cache.as_deref(), &connector).await {
        Some(kept) => kept,
        None => {
            let access = ClusterLogin::fetch(&invocation, flags.provider.as_deref(), false).await?;
            if access.server() != flags.server {
                let old = &flags.server;
                let new = access.server();
                let title = format!("this context is for {old}, but the state's cluster is {new}");
                return Err(Problem::failed(title).hint("run `stagectl kubeconfig` again"));
            }
            // Without the file, the next command only takes longer.
            let _ = cache.map(|file| write_private(&file, access.kubeconfig.expose_secret()));
            access.kubeconfig.expose_secret().to_owned()
        }
    };
    let credential = connector.credential(&kubeconfig).await;
    print(credential.map_err(Problem::failed)?.to_string().as_bytes())
}

fn usual_cache(flags: &Flags, invocation: &Invocation) -> Option<PathBuf> {
    let workspace = invocation.environment.get("TF_WORKSPACE");
    let key = format!("{:?}", (flags, &invocation.common, workspace));
    usual_file(invocation, ".kube/cache/stagectl", &key)
}

async fn still_good(cache: Option<&Path>, connector: &Connector) -> Option<String> {
    let age = fs::metadata(cache?).ok()?.modified().ok()?.elapsed().ok()?;
    let kept = fs::read_to_string(cache?).ok().filter(|_| age < KEPT_FOR)?;
    match connector.cluster_from_kubeconfig(&kept).ok()?.probe().await {
        Err(fault) if fault.layer != Layer::Forbidden => None,
        _ => Some(kept),
    }
}
