//! Chooses a proxy by the rules of Go's `net/http`, which every provider uses.

use std::net::IpAddr;

use ipnet::IpNet;

use super::url::Url;
use crate::kubernetes::Connector;
use crate::model::secrets::Secrets;
use crate::ports::cluster::Unresolved;

pub fn parse(text: &str, what: &str, secrets: &Secrets) -> Result<Url, Unresolved> {
    let url = Url::parse(text, "http", secrets)
        .filter(|url| url.is_web() || matches!(url.scheme(), "socks5" | "socks5h"))
        .ok_or_else(|| {
            Unresolved::Invalid(format!("{what} is not an http, https or socks5 URL"))
        })?;
    if !url.is_web() && url.user().is_some() {
        return Err(Unresolved::Unknown(format!(
            "{what} is a SOCKS proxy with a password, which stagectl cannot use"
        )));
    }
    Ok(url)
}

pub fn from_environment(target: &Url, connector: &Connector) -> Result<Option<Url>, Unresolved> {
    let either_case = |name: &str| {
        let upper = connector.variable(name);
        upper.or_else(|| connector.variable(&name.to_lowercase()))
    };
    let name = if target.is_https() {
        "HTTPS_PROXY"
    } else {
        "HTTP_PROXY"
    };
    let exceptions = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    let host = target.host().to_lowercase();
    let is_exempt = host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        || exceptions
            .split(',')
            .any(|entry| covers(entry.trim(), &host, target.port()));
    either_case(name)
        .filter(|_| !is_exempt)
        .map(|proxy| parse(proxy, name, &connector.secrets))
        .transpose()
}

/// Whether one entry of `NO_PROXY` names this host.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':') {
        Some(_) if entry.parse::<IpAddr>().is_ok() => entry,
        Some((name, only)) if only.parse() == Ok(port) => name.trim_matches(['[', ']']),
        Some(_) => return false,
        None => entry,
    };
    if address.is_some() {
        return name.parse().ok() == address;
    }
    match name.strip_prefix("*.").or_else(|| name.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}
