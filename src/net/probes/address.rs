//! Parses a provider's address argument into a host and a port.

use std::net::Ipv6Addr;

use super::settings::Settings;
use crate::net::context::ClientContext;
use crate::net::url::Url;
use crate::ports::cluster::Unresolved;
use crate::project::catalog::servers::Server;

/// With these schemes, a provider does not open a TCP connection to the host in the URL.
const INDIRECT: [&str; 5] = ["cloudsql", "file", "npipe", "ssh", "unix"];

pub struct Address {
    pub host: String,
    pub port: u16,
    /// `HOST:PORT`
    pub shown: String,
}

/// Returns the address that is configured for a provider in the catalogue. The provider's default,
/// a port on this machine, is ignored because the workspace does not build that server.
pub fn configured(server: &Server, settings: &Settings<'_>) -> Result<String, Unresolved> {
    let names = [&server.address[..], &server.address_variables].concat();
    let text = settings.text(&names)?.ok_or_else(none_is_set)?;
    // Parsing registers the address's password as a secret, which must happen even without a probe.
    Url::parse(&text, "tcp", settings.context.secrets());
    Ok(text)
}

pub fn none_is_set() -> Unresolved {
    Unresolved::Unknown("the provider's block names no address".to_owned())
}

/// The message does not quote the address, since a password in it would not have been masked.
pub fn unreadable() -> Unresolved {
    Unresolved::Unknown("the provider's address is not a host that stagectl can dial".to_owned())
}

impl Address {
    /// `port` is used if the text has no port of its own.
    pub fn parse(
        text: &str,
        port: Option<&str>,
        context: &ClientContext,
    ) -> Result<Self, Unresolved> {
        let bracketed = text.parse::<Ipv6Addr>().map(|bare| format!("[{bare}]"));
        let text = bracketed.as_deref().unwrap_or(text);
        let url = Url::parse(text, "tcp", context.secrets());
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
        let shown = if host.contains(':') {
            format!("[{host}]:{port}")
        } else {
            format!("{host}:{port}")
        };
        let host = host.to_owned();
        Self { host, port, shown }
    }
}
