//! Probes a server by opening a TCP connection, for when only its address is known.

use async_trait::async_trait;
use futures::future::select_ok;
use serde_json::{Map, Value};

use super::address::{self, Address};
use super::detour;
use super::settings::{Settings, unknown};
use crate::net::proxy;
use crate::net::transport::reach;
use crate::net::url::Url;
use crate::ports::cluster::{Fault, Unresolved};
use crate::ports::server::Probe;
use crate::project::catalog::is_address_name;

/// If an argument's name has one of these words, the provider may not connect directly.
const DETOURS: [&str; 7] = [
    "bastion", "forward", "jump", "proxy", "socks", "ssh", "tunnel",
];

/// One or more addresses. The probe succeeds if any of them accepts a connection.
pub struct Port(Vec<Address>);

/// An argument with a plain value, or one item of a list of those.
struct Argument<'a> {
    /// Such as `connection.host`.
    path: String,
    text: String,
    siblings: &'a Map<String, Value>,
}

impl Port {
    pub fn at(address: Address) -> Self {
        Self(vec![address])
    }

    pub fn of_unknown_provider(settings: &Settings<'_>) -> Result<Self, Unresolved> {
        let mut all = Vec::new();
        flatten(&settings.arguments.values, "", &mut all);
        let mut named: Vec<_> = all
            .iter()
            .filter(|argument| is_address_name(&argument.path))
            .collect();
        for argument in &named {
            Url::parse(&argument.text, "tcp", settings.context.secrets());
        }
        let mut unknowns = settings.arguments.unknown.iter();
        let matters = |path: &&String| {
            is_address_name(path) || is_detour(path) || words(path).any(|word| word == "port")
        };
        if let Some(path) = unknowns.find(matters) {
            return Err(unknown(path));
        }
        if let Some(argument) = all.iter().find(|argument| is_detour(&argument.path)) {
            return Err(detour(&argument.path));
        }
        // If the block has both `url` and `auth_url`, the second belongs to another server.
        let is_plain = |argument: &&Argument<'_>| words(&argument.path).count() == 1;
        if named.iter().any(is_plain) {
            named.retain(is_plain);
        }
        let mut addresses = Vec::new();
        for argument in named {
            let port = argument.port();
            for text in argument.text.split(',') {
                let address = Address::parse(text, port.as_deref(), settings.context)?;
                refuse_proxies(&address, settings)?;
                addresses.push(address);
            }
        }
        if addresses.is_empty() {
            return Err(address::none_is_set());
        }
        Ok(Self(addresses))
    }
}

#[async_trait(?Send)]
impl Probe for Port {
    fn endpoint(&self) -> &str {
        self.0.first().map_or("", |address| &address.shown)
    }

    fn unverifiable(&self) -> Option<&str> {
        Some("only TCP was tried")
    }

    async fn probe(&self) -> Result<(), Fault> {
        let attempts = self
            .0
            .iter()
            .map(|address| Box::pin(reach(&address.host, address.port)));
        select_ok(attempts).await.map(drop)
    }
}

impl Argument<'_> {
    /// Finds the port for this host. For `db_host` that is `db_port`, or else `port`.
    fn port(&self) -> Option<String> {
        let name = self.path.rsplit('.').next()?;
        let own = name
            .rsplit_once('_')
            .map(|(stem, _)| format!("{stem}_port"));
        let port = own.and_then(|own| self.siblings.get(&own));
        as_text(port.or(self.siblings.get("port"))?)
    }
}

/// Fails if a proxy variable applies to this address, because stagectl cannot tell whether an
/// unknown provider would use the proxy.
fn refuse_proxies(address: &Address, settings: &Settings<'_>) -> Result<(), Unresolved> {
    if settings.variable("ALL_PROXY").is_some() {
        return Err(detour("ALL_PROXY"));
    }
    for (scheme, variable) in [("https", "HTTPS_PROXY"), ("http", "HTTP_PROXY")] {
        let url = Url::parse(&address.shown, scheme, settings.context.secrets());
        let proxy = url.map(|url| proxy::from_environment(&url, settings.context));
        if !matches!(proxy, None | Some(Ok(None))) {
            return Err(detour(variable));
        }
    }
    Ok(())
}

/// Collects the arguments of a block and its nested blocks, except those that are empty or false.
fn flatten<'a>(block: &'a Map<String, Value>, prefix: &str, found: &mut Vec<Argument<'a>>) {
    for (name, value) in block {
        let path = format!("{prefix}{name}");
        let items = value.as_array();
        for item in items.map_or(std::slice::from_ref(value), Vec::as_slice) {
            if let Some(inner) = item.as_object() {
                flatten(inner, &format!("{path}."), found);
            } else if let Some(text) = as_text(item) {
                found.push(Argument {
                    path: path.clone(),
                    text,
                    siblings: block,
                });
            }
        }
    }
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(_) | Value::Bool(true) => Some(value.to_string()),
        _ => None,
    }
}

fn words(path: &str) -> impl Iterator<Item = &str> {
    path.split(['_', '.'])
}

fn is_detour(path: &str) -> bool {
    words(path).any(|word| DETOURS.contains(&word))
}
