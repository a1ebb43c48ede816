//! A server about which no more is known than where it listens.

use async_trait::async_trait;
use futures::future::select_ok;
use serde_json::{Map, Value};

use super::address::{self, Address};
use super::detour;
use super::settings::{Settings, unknown};
use crate::kubernetes::{Url, proxy_from_environment};
use crate::net::transport::reach;
use crate::ports::cluster::{Fault, Unresolved};
use crate::ports::server::Probe;
use crate::project::catalog::is_address_name;

/// Words in the name of an argument that sends a provider another way than straight to its server.
const DETOURS: [&str; 7] = [
    "bastion", "forward", "jump", "proxy", "socks", "ssh", "tunnel",
];

/// Open when any of its addresses takes a connection. There is at least one.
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
        let mut named: Vec<_> = all.iter().filter(|it| is_address_name(&it.path)).collect();
        for argument in &named {
            Url::parse(&argument.text, "tcp", settings.connector.secrets());
        }
        let mut unknowns = settings.arguments.unknown.iter();
        let matters = |path: &&String| {
            is_address_name(path) || is_detour(path) || words(path).any(|word| word == "port")
        };
        if let Some(path) = unknowns.find(matters) {
            return Err(unknown(path));
        }
        if let Some(argument) = all.iter().find(|it| is_detour(&it.path)) {
            return Err(detour(&argument.path));
        }
        // Beside a plain `url`, an `auth_url` belongs to another server.
        let is_plain = |it: &&Argument<'_>| words(&it.path).count() == 1;
        if named.iter().any(is_plain) {
            named.retain(is_plain);
        }
        let mut addresses = Vec::new();
        for argument in named {
            let port = argument.port();
            for text in argument.text.split(',') {
                let address = Address::parse(text, port.as_deref(), settings.connector)?;
                refuse_proxies(&address, settings)?;
                addresses.push(address);
            }
        }
        match addresses.is_empty() {
            true => Err(address::none_is_set()),
            false => Ok(Self(addresses)),
        }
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
        let attempts = self.0.iter().map(|it| Box::pin(reach(&it.host, it.port)));
        select_ok(attempts).await.map(drop)
    }
}

impl Argument<'_> {
    /// From `db_port` beside `db_host`, or else from `port`.
    fn port(&self) -> Option<String> {
        let name = self.path.rsplit('.').next()?;
        let own = name
            .rsplit_once('_')
            .map(|(stem, _)| format!("{stem}_port"));
        let port = own.and_then(|own| self.siblings.get(&own));
        as_text(port.or(self.siblings.get("port"))?)
    }
}

/// Nothing tells whether an unknown provider follows the environment's proxy.
fn refuse_proxies(address: &Address, settings: &Settings<'_>) -> Result<(), Unresolved> {
    if settings.variable("ALL_PROXY").is_some() {
        return Err(detour("ALL_PROXY"));
    }
    for (scheme, variable) in [("https", "HTTPS_PROXY"), ("http", "HTTP_PROXY")] {
        let url = Url::parse(&address.shown, scheme, settings.connector.secrets());
        let proxy = url.map(|url| proxy_from_environment(&url, settings.connector));
        if !matches!(proxy, None | Some(Ok(None))) {
            return Err(detour(variable));
        }
    }
    Ok(())
}

/// Leaves out what is empty or off.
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
