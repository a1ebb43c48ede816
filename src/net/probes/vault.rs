//! Vault is ready when it is initialized and unsealed, and one of its nodes is active.

use async_trait::async_trait;
use serde_json::Value;

use super::web::{HttpServer, ProbeResponse};
use crate::ports::cluster::Fault;
use crate::ports::server::Probe;

pub struct Vault(pub HttpServer);

#[async_trait(?Send)]
impl Probe for Vault {
    fn endpoint(&self) -> &str {
        self.0.endpoint()
    }

    fn unverifiable(&self) -> Option<&str> {
        self.0.unverifiable()
    }

    async fn probe(&self) -> Result<(), Fault> {
        let Some(answer) = self.0.get("/health").await? else {
            return Ok(());
        };
        let health = json(&answer);
        if health["initialized"] == false {
            return Err(self.0.not_ready("is sealed, and not initialized yet"));
        }
        if health["sealed"] == true {
            return Err(self.0.not_ready("is sealed"));
        }
        // A standby forwards requests to the active node, but just after an unseal there is none.
        if health["standby"] == true
            && let Some(answer) = self.0.get("/leader").await?
        {
            let leader = json(&answer);
            let has_none = leader["ha_enabled"] == true && leader["leader_address"] == "";
            if has_none || leader["ha_enabled"] == false {
                return Err(self.0.not_ready("has no active node yet"));
            }
        }
        self.0.check_status(answer.status)
    }
}

fn json(answer: &ProbeResponse) -> Value {
    serde_json::from_slice(&answer.body).unwrap_or_default()
}
