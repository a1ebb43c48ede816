//! Which providers talk to a server of their own, where its address is, and what shows it ready.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::{Catalog, embedded};
use crate::model::address::ProviderAddress;

static SERVERS: LazyLock<Servers> = LazyLock::new(|| embedded(include_str!("servers.toml")));

/// The last word of an argument that holds an address.
const ADDRESS_WORDS: [&str; 14] = [
    "addr",
    "address",
    "addresses",
    "endpoint",
    "endpoints",
    "host",
    "hostname",
    "hosts",
    "server",
    "servers",
    "uri",
    "uris",
    "url",
    "urls",
];

/// Words that make it the address of something on the way, or of something else.
const OTHER_WORDS: [&str; 14] = [
    "audience", "bastion", "callback", "email", "issuer", "mac", "metadata", "msi", "oauth",
    "oauth2", "oidc", "proxy", "redirect", "token",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Servers {
    providers: BTreeMap<String, Server>,
}

/// An entry of `servers.toml`, which explains each field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    pub probe: ProbeKind,
    pub address: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProbeKind {
    Http,
    Vault,
    Postgresql,
    Tcp,
}

impl Catalog {
    /// The arguments that hold this provider's address, if it is known to have a server.
    pub fn address_arguments(&self, provider: &ProviderAddress) -> Option<&'static [String]> {
        server(provider.r#type()).map(|server| server.address.as_slice())
    }
}

pub fn server(provider_type: &str) -> Option<&'static Server> {
    SERVERS.providers.get(provider_type)
}

/// Whether an argument of an unknown provider, such as `api_url` or `connection.host`, is named
/// like its server's address.
pub fn is_address_name(argument: &str) -> bool {
    let words: Vec<&str> = argument.split(['_', '.']).collect();
    words
        .last()
        .is_some_and(|last| ADDRESS_WORDS.contains(last))
        && !words.iter().any(|word| OTHER_WORDS.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_known_provider_has_an_address() {
        for (name, server) in &SERVERS.providers {
            assert!(!server.address.is_empty(), "{name}");
        }
    }

    #[test]
    fn an_address_is_known_by_its_name() {
        for name in ["host", "api_url", "bootstrap_servers", "connection.host"] {
            assert!(is_address_name(name), "{name}");
        }
        for name in ["", "host_key", "proxy_url", "token_url", "email_address"] {
            assert!(!is_address_name(name), "{name}");
        }
    }
}
