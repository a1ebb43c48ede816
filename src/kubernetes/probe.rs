//! Finds out whether a provider's credentials work.

use http::Method;
use serde_json::json;

use super::api::{self, ANONYMOUS, ApiClient, JSON};
use super::json::Fields;
use crate::ports::cluster::Fault;

/// Lists namespaces. `/readyz` and `/version` would prove nothing, since they need no credentials.
pub async fn probe(api: &ApiClient) -> Result<(), Fault> {
    if api.access().unverifiable.is_some() {
        return api.reach().await;
    }
    let answer = api.get("/api/v1/namespaces?limit=1").await?;
    if !answer.status.is_success() || answer.body.text("/kind") != "NamespaceList" {
        return Err(answer.into_fault());
    }
    // A bad token is always refused, but a password or a certificate may just be ignored.
    if !answer.had_token && is_anonymous(api).await? {
        return Err(api::anonymous());
    }
    Ok(())
}

async fn is_anonymous(api: &ApiClient) -> Result<bool, Fault> {
    let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let answer = api.send(Method::POST, path, JSON, Some(&review)).await?;
    let user = &api.access().user;
    Ok(match answer.body.text("/status/userInfo/username") {
        "" if answer.is_refused_as_anonymous() => true,
        // Servers before 1.28 have no SelfSubjectReview.
        "" => !user.has_static_credentials() && user.exec.is_none(),
        name => name == ANONYMOUS,
    })
}
