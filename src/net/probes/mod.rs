//! Probes for servers other than a Kubernetes API. No probe sends a credential.
//!
//! A probe must never fail where the provider would work. So if stagectl cannot connect as the
//! provider does, the probe checks less and says so, or there is no probe at all.

mod address;
mod health;
mod postgresql;
mod settings;
mod tcp;
#[cfg(test)]
mod tests;
mod vault;
mod web;

use std::rc::Rc;

use self::address::Address;
use self::settings::Settings;
use self::web::HttpServer;
use crate::net::context::ClientContext;
use crate::ports::cluster::{ProviderArguments, Unresolved};
use crate::ports::server::Probe;
use crate::project::catalog::servers::{self, ProbeKind};

pub fn of_provider(
    r#type: &str,
    arguments: &ProviderArguments,
    context: &ClientContext,
) -> Result<Rc<dyn Probe>, Unresolved> {
    let settings = Settings::new(arguments, context);
    let Some(server) = servers::server(r#type) else {
        return Ok(Rc::new(tcp::Port::of_unknown_provider(&settings)?));
    };
    let configured = address::configured(server, &settings)?;
    if let Some(name) = settings.first_in_use(&server.detours) {
        return Err(detour(name));
    }
    let with_port = || {
        let port = settings.text(&server.port)?;
        let port = port.or(server.default_port.map(|port| port.to_string()));
        Address::parse(&configured, port.as_deref(), context)
    };
    Ok(match server.probe {
        ProbeKind::Tcp => Rc::new(tcp::Port::at(with_port()?)),
        ProbeKind::Postgresql => Rc::new(postgresql::Postgresql::new(with_port()?, &settings)),
        ProbeKind::Vault => Rc::new(vault::Vault(HttpServer::new(
            &configured,
            server,
            &settings,
        )?)),
        ProbeKind::Http => Rc::new(health::HealthPath {
            server: HttpServer::new(&configured, server, &settings)?,
            not_ready: server.not_ready.as_deref(),
        }),
    })
}

fn detour(name: &str) -> Unresolved {
    Unresolved::Unknown(format!(
        "with `{name}`, the provider may reach its server in a way that stagectl cannot"
    ))
}
