//! Chooses a proxy by the rules of Go's `net/http`, which every provider uses.

use std::net::IpAddr;

use ipnet::IpNet;

use super::context::ClientContext;
use super::url::Url;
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

pub fn from_environment(target: &Url, context: &ClientContext) -> Result<Option<Url>, Unresolved> {
    let either_case = |name: &str| {
        let upper = context.variable(name);
        upper.or_else(|| context.variable(&name.to_lowercase()))
    };
    let name = if target.is_https() {
        "HTTPS_PROXY"
    } else {
        "HTTP_PROXY"
    };
    let exceptions = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    let host = target.host().to_lowercase();
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let is_excepted = exceptions
        .split(',')
        .any(|entry| covers(entry.trim(), &host, target.port()));
    if is_loopback || is_excepted {
        return Ok(None);
    }
    either_case(name)
        .map(|proxy| parse(proxy, name, context.secrets()))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (no_proxy, host, is_direct) in [
            ("", "localhost", true),
            ("", "127.0.0.2", true),
            ("", "[::1]:6443", true),
            ("", "api.example", false),
            ("*", "10.1.2.3", true),
            ("a, EXAMPLE", "api.example", true),
            ("ample", "api.example", false),
            (".api.example", "api.example", false),
            ("*.example", "api.example", true),
            ("api.example:443", "api.example", true),
            ("api.example:443", "api.example:6443", false),
            ("10.0.0.0/8", "10.1.2.3", true),
            ("10.0.0.0/16", "10.1.2.3", false),
            ("2.3", "10.1.2.3", false),
            ("fd00::1", "[fd00::1]", true),
            ("[fd00::1]:443", "[fd00::1]", true),
        ] {
            let variables = [("HTTPS_PROXY", "proxy:3128"), ("no_proxy", no_proxy)];
            let environment = variables.map(|(name, value)| (name.into(), value.into()));
            let context = ClientContext::new(environment.into(), "/".into(), Secrets::default());
            let url = Url::parse(host, "https", context.secrets()).unwrap();
            let proxy = from_environment(&url, &context).unwrap();
            assert_eq!(proxy.is_none(), is_direct, "{no_proxy} {host}");
        }
    }
}
