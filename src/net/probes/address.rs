//! Turns what a provider takes for an address into a host and a port.

use std::net::Ipv6Addr;

use super::settings::Settings;
use crate::kubernetes::{Connector, Url};
use crate::ports::cluster::Unresolved;
use crate::project::catalog::servers::Server;

/// Schemes with which a provider does not simply dial the host that follows.
const INDIRECT: [&str; 5] = ["cloudsql", "file", "npipe", "ssh", "unix"];

pub struct Address {
    pub host: String,
    pub port: u16,
    /// `HOST:PORT`
    pub shown: String,
}

/// A known provider's address. Its default, a port on this machine, is no server of the workspace.
pub fn written(server: &Server, settings: &Settings<'_>) -> Result<String, Unresolved> {
    let names = [&server.address[..], &server.address_variables].concat();
    let text = settings.text(&names)?.ok_or_else(none_is_set)?;
    // Parsing registers its password, which is needed even if nothing is probed.
    Url::parse(&text, "tcp", settings.connector.secrets());
    Ok(text)
}

pub fn none_is_set() -> Unresolved {
    Unresolved::Unknown("the provider's block names no address".to_owned())
}

/// The text is not repeated, since a password in it would not have been recognised.
pub fn unreadable() -> Unresolved {
    Unresolved::Unknown("the provider's address is not a host that stagectl can dial".to_owned())
}

impl Address {
    /// `port` counts if the text has none.
    pub fn parse(
        text: &str,
        port: Option<&str>,
        connector: &Connector,
    ) -> Result<Self, Unresolved> {
        let bracketed = text.parse::<Ipv6Addr>().map(|bare| format!("[{bare}]"));
        let text = bracketed.as_deref().unwrap_or(text);
        let url = Url::parse(text, "tcp", connector.secrets());
        let url = url.filter(|url| !INDIRECT.contains(&url.scheme()) && !url.host().contains(','));
        let url = url.ok_or_else(unreadable)?;
        let has_own = url.origin().ends_with(&format!(":{}", url.port()));
        let port = has_own
            .then(|| url.port())
            .or_else(|| port?.parse().ok())
            .or_else(|| url.is_web().then(|| url.port()))
            .ok_or_else(|| Unresolved::Unknown("the provider's address has no port".to_owned()))?;
        Ok(Self::new(url.host(), port))
    }

    pub fn new(host: &str, port: u16) -> Self {
        let shown = match host.contains(':') {
            true => format!("[{host}]:{port}"),
            false => format!("{host}:{port}"),
        };
        let host = host.to_owned();
        Self { host, port, shown }
    }
}
