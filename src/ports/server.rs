//! What the engine asks of a server other than a Kubernetes API, such as Vault.

use async_trait::async_trait;

use super::cluster::Fault;

/// Checks once whether a provider's server is ready. It has its own deadline, and does not retry.
#[async_trait(?Send)]
pub trait Probe {
    /// `SCHEME://HOST:PORT` or `HOST:PORT`, always with the port and never with a password.
    fn endpoint(&self) -> &str;
    /// If a successful probe does not prove that the server is ready, this says why.
    fn unverifiable(&self) -> Option<&str>;
    async fn probe(&self) -> Result<(), Fault>;
}
