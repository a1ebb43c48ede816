//! What the engine asks of a server that is no Kubernetes API.

use async_trait::async_trait;

use super::cluster::Fault;

/// One look at a provider's server. It has a deadline of its own, and does not retry.
#[async_trait(?Send)]
pub trait Probe {
    /// `SCHEME://HOST:PORT` or `HOST:PORT`, always with the port and never with a password.
    fn endpoint(&self) -> &str;
    /// Why a success shows less than that the server is ready, if it does.
    fn unverifiable(&self) -> Option<&str>;
    async fn probe(&self) -> Result<(), Fault>;
}
