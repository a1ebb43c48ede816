//! Answers kubectl when it starts stagectl as a credential plugin.
//!
//! kubectl starts the plugin for each command, and reading credentials can take a Terraform
//! refresh. So they are cached in a private file for a few minutes, and reused while the cluster
//! accepts them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::ExposeSecret;

use super::private_files::{file_in_home, write_private};
use super::{ClusterLogin, stored_flags};
use crate::kubernetes::Connector;
use crate::model::problem::{Problem, Result};
use crate::ports::cluster::{Layer, Network};
use crate::setup::Invocation;

const CACHE_LIFETIME: Duration = Duration::from_mins(5);
/// This variable is set for everything that the plugin starts, so that it notices if it is
/// started again from within itself.
const RECURSION_MARKER: &str = "STAGECTL_IN_CREDENTIAL";

/// The arguments that a context gives its plugin.
#[derive(Debug)]
pub struct PluginOptions {
    pub provider: Option<String>,
    /// The context's server. No other server may get the credentials.
    pub server: String,
    pub cache: Option<PathBuf>,
    /// The file that `stored_flags` wrote for the context.
    pub flags_from: Option<PathBuf>,
}

/// Returns an `ExecCredential` as JSON.
pub async fn fetch(options: &PluginOptions, invocation: &Invocation) -> Result<String> {
    if invocation.environment.contains_key(RECURSION_MARKER) {
        let title = "the provider reads the context that `stagectl kubeconfig` made, which gets \
         its credentials from that provider";
        return Err(Problem::failed(title).hint("give the provider a context of its own"));
    }
    let mut invocation = invocation.clone();
    invocation
        .environment
        .insert(RECURSION_MARKER.into(), "1".into());
    if let Some(file) = &options.flags_from {
        invocation.flags.inputs = stored_flags::load(file)?;
    }
    let root = invocation.config()?.terraform.dir;
    let connector = Connector::new(
        invocation.environment.clone(),
        root,
        invocation.secrets.clone(),
    );
    let cache = options
        .cache
        .clone()
        .or_else(|| default_cache(options, &invocation));
    let kubeconfig = match read_cache(cache.as_deref(), &connector).await {
        Some(cached) => cached,
        None => renew(options, &invocation, cache.as_deref()).await?,
    };
    let credential = connector.credential(&kubeconfig).await;
    Ok(credential.map_err(Problem::failed)?.to_string())
}

/// Reads the provider's current credentials as a kubeconfig, and caches that.
async fn renew(
    options: &PluginOptions,
    invocation: &Invocation,
    cache: Option<&Path>,
) -> Result<String> {
    let login = ClusterLogin::fetch(invocation, options.provider.as_deref(), false).await?;
    let old = &options.server;
    let new = login.server();
    if new != *old {
        let title = format!("this context is for {old}, but the state's cluster is {new}");
        return Err(Problem::failed(title).hint("run `stagectl kubeconfig` again"));
    }
    let kubeconfig = login.kubeconfig.expose_secret();
    if let Some(file) = cache {
        // If this fails, the next kubectl command only takes longer.
        let _ = write_private(file, kubeconfig);
    }
    Ok(kubeconfig.to_owned())
}

fn default_cache(options: &PluginOptions, invocation: &Invocation) -> Option<PathBuf> {
    let workspace = invocation.environment.get("TF_WORKSPACE");
    let key = format!("{:?}", (options, &invocation.flags, workspace));
    file_in_home(invocation, ".kube/cache/stagectl", &key)
}

/// Returns the cached kubeconfig if it is recent and the cluster still accepts its credentials.
async fn read_cache(cache: Option<&Path>, connector: &Connector) -> Option<String> {
    let cache = cache?;
    let modified = fs::metadata(cache).ok()?.modified().ok()?;
    if modified.elapsed().ok()? >= CACHE_LIFETIME {
        return None;
    }
    let cached = fs::read_to_string(cache).ok()?;
    match connector
        .cluster_from_kubeconfig(&cached)
        .ok()?
        .probe()
        .await
    {
        // A 403 still shows that the cluster knows the credentials.
        Err(fault) if fault.layer != Layer::Forbidden => None,
        _ => Some(cached),
    }
}
