//! A server that is ready when a path of its HTTP API says so.

use async_trait::async_trait;

use super::web::Site;
use crate::ports::cluster::Fault;
use crate::ports::server::Probe;

pub struct HealthPath {
    pub site: Site,
    /// A body that means "not yet".
    pub not_ready: Option<&'static str>,
}

#[async_trait(?Send)]
impl Probe for HealthPath {
    fn endpoint(&self) -> &str {
        self.site.endpoint()
    }

    fn unverifiable(&self) -> Option<&str> {
        self.site.unverifiable()
    }

    async fn probe(&self) -> Result<(), Fault> {
        let Some(answer) = self.site.get("").await? else {
            return Ok(());
        };
        if self.not_ready.map(str::as_bytes) == Some(answer.body.trim_ascii()) {
            return Err(self.site.not_ready("answers that it is not ready"));
        }
        self.site.judge(answer.status)
    }
}
