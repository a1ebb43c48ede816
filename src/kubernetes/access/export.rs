//! Writes a resolved server and user as a kubeconfig, for other programs to use.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::User;
use crate::kubernetes::Connector;
use crate::net::proxy;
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

impl Connector {
    /// Takes a proxy out of a kubeconfig's `cluster` if it does not belong in a file that the user
    /// keeps: one with a user or a password, or the shell's own, which kubectl finds by itself.
    /// Returns a note for the user if it did.
    pub fn remove_private_proxy(&self, cluster: &mut Value) -> Option<String> {
        let url_at = |key: &str| Url::parse(cluster[key].as_str()?, "http", self.secrets());
        let written = url_at("proxy-url")?;
        let of_shell = url_at("server")
            .and_then(|server| proxy::from_environment(&server, &self.context).ok()?);
        let is_of_shell =
            of_shell.is_some_and(|own| own.with_password() == written.with_password());
        // The whole proxy goes, since without its password it would still win over HTTPS_PROXY.
        let reason = if is_of_shell {
            "comes from this shell"
        } else if written.user().is_some() {
            "needs a password"
        } else {
            return None;
        };
        cluster.as_object_mut()?.remove("proxy-url");
        Some(format!(
            "the proxy {} {reason}, so it is not in the context; set HTTPS_PROXY in kubectl's \
             shell, or use `stagectl exec`",
            written.origin()
        ))
    }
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
