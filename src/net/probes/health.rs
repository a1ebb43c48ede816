//! Probes a server that has a health check in its HTTP API.

use async_trait::async_trait;

use super::web::HttpServer;
use crate::ports::cluster::Fault;
use crate::ports::server::Probe;

pub struct HealthPath {
    pub server: HttpServer,
    /// A response body which means that the server is not ready yet.
    pub not_ready: Option<&'static str>,
}

#[async_trait(?Send)]
impl Probe for HealthPath {
    fn endpoint(&self) -> &str {
        self.server.endpoint()
    }

    fn unverifiable(&self) -> Option<&str> {
        self.server.unverifiable()
    }

    async fn probe(&self) -> Result<(), Fault> {
        let Some(answer) = self.server.get("").await? else {
            return Ok(());
        };
        if self.not_ready.map(str::as_bytes) == Some(answer.body.trim_ascii()) {
            return Err(self.server.not_ready("answers that it is not ready"));
        }
        self.server.check_status(answer.status)
    }
}
