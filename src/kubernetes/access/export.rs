//! Writes a resolved server and user as a kubeconfig, for other programs to use.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::User;
use crate::net::transport::Endpoint;
use crate::net::url::Url;

/// A kubeconfig that names no other file. It is JSON, which every reader takes as YAML.
pub fn kubeconfig(endpoint: &Endpoint, user: &User) -> String {
    let exec = user.exec.as_ref().map(|plugin| {
        let mut exec = json!(plugin);
        exec["interactiveMode"] = json!("IfAvailable");
        without_nulls(exec)
    });
    let user = without_nulls(json!({
        "token": user.token.as_deref().map(str::trim),
        "username": user.username,
        "password": user.password,
        "client-certificate-data": encode(&user.certificate),
        "client-key-data": encode(&user.key),
        "exec": exec,
        "as": user.acts_as,
        "as-groups": user.acts_as.as_ref().map(|_| &user.acts_as_groups),
    }));
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "stagectl",
        "contexts": [{"name": "stagectl", "context": {"cluster": "stagectl", "user": "stagectl"}}],
        "clusters": [{"name": "stagectl", "cluster": cluster_entry(endpoint)}],
        "users": [{"name": "stagectl", "user": user}],
    });
    format!("{kubeconfig:#}\n")
}

/// The `cluster` of a kubeconfig, which is also what an exec plugin may ask to be told.
pub fn cluster_entry(endpoint: &Endpoint) -> Value {
    without_nulls(json!({
        "server": endpoint.url,
        "certificate-authority-data": encode(&endpoint.ca_certificate),
        "insecure-skip-tls-verify": endpoint.insecure.then_some(true),
        "tls-server-name": endpoint.server_name,
        "proxy-url": endpoint.proxy.as_ref().map(Url::with_password),
    }))
}

fn encode(text: &Option<String>) -> Option<String> {
    text.as_ref().map(|text| BASE64_STANDARD.encode(text))
}

fn without_nulls(mut value: Value) -> Value {
    if let Some(members) = value.as_object_mut() {
        members.retain(|_, member| !member.is_null());
    }
    value
}
