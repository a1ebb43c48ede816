//! Turns a kubeconfig's user into the `ExecCredential` that a client-go credential plugin prints.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Connector;
use super::access::Access;

pub const API_VERSION: &str = "client.authentication.k8s.io/v1";

/// A token's real lifetime is unknown. A client that runs for longer asks again after this.
const ASK_AGAIN: SignedDuration = SignedDuration::from_mins(1);

impl Connector {
    pub async fn credential(&self, kubeconfig: &str) -> Result<Value, String> {
        let access = Access::of_kubeconfig(kubeconfig, self).map_err(|error| error.to_string())?;
        let mut token = access.user.token.clone();
        let mut pair = access.user.key_pair();
        let mut expires = Timestamp::now() + ASK_AGAIN;
        if let Some(plugin) = &access.user.exec {
            let issued = plugin.run(&access.endpoint, &self.context).await;
            let issued = issued.map_err(|fault| fault.to_string())?;
            token = issued.token;
            pair = issued.key_pair;
            expires = issued.expires.unwrap_or(expires);
        }
        let mut status = json!({ "expirationTimestamp": format!("{expires:.0}") });
        if let Some(token) = token {
            status["token"] = token.trim().into();
        }
        if let Some(pair) = pair {
            status["clientCertificateData"] = pair.certificate.into();
            status["clientKeyData"] = pair.key.into();
        }
        Ok(json!({ "apiVersion": API_VERSION, "kind": "ExecCredential", "status": status }))
    }
}
