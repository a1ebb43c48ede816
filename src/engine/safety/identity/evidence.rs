//! What is known of the server that a provider leads to, and how it compares with one resource.

use std::collections::BTreeMap;

use url::{Host, Url};

use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::state::Instance;
use crate::ports::cluster::ProviderArguments;

/// What is known of where a provider leads.
#[derive(Clone, Default)]
pub struct ClusterEvidence {
    pub arguments: ProviderArguments,
    /// None if the provider has no endpoint, or if only Terraform can work it out.
    pub endpoint: Option<String>,
    /// The CA certificates that the provider trusts, as DER.
    pub authorities: Vec<Vec<u8>>,
    pub has_proxy: bool,
    /// The server has passed a TLS handshake with those CA certificates.
    pub is_verified: bool,
    /// Whether the server has one of the state's objects, by its UID. None if none could be
    /// compared.
    pub holds: Option<bool>,
    /// The server knows the caller, and so could be asked for the state's objects.
    pub was_asked: bool,
    /// The provider's objects for which the server has a different object of the same name.
    pub namesakes: Vec<InstanceAddress>,
    /// An object that the server has, although the state has it in another cluster.
    pub foreign_object: Option<InstanceAddress>,
    /// The provider's objects that the server may have, but that nothing tells from a namesake.
    pub unidentified: Vec<InstanceAddress>,
    /// Earlier in this run, the server at this address had one of the provider's objects.
    pub held_earlier: bool,
    /// This run has changed cloud resources, so the server may be a cluster that it has just built.
    pub may_be_new: bool,
}

pub type EvidenceByProvider = BTreeMap<ProviderAddress, ClusterEvidence>;

fn parse(endpoint: &str) -> Option<Url> {
    let scheme = if endpoint.contains("://") {
        ""
    } else {
        "https://"
    };
    Url::parse(&format!("{scheme}{endpoint}")).ok()
}

/// The host and port of an endpoint, so that `https://Host:443/` and `host` compare as equal.
pub fn server(endpoint: Option<&str>) -> Option<(Host, u16)> {
    let url = parse(endpoint?)?;
    Some((url.host()?.to_owned(), url.port_or_known_default()?))
}

/// The path counts too, since Rancher serves all its clusters on one host and port.
pub(super) fn is_same_address(stored: &str, seen: &ClusterEvidence) -> bool {
    let whole = |endpoint: &str| {
        let path = parse(endpoint)?.path().trim_end_matches('/').to_owned();
        Some((server(Some(endpoint))?, path))
    };
    let reached = seen.endpoint.as_deref().and_then(whole);
    reached.is_some() && reached == whole(stored)
}

/// A loopback address identifies nothing, since another server may listen there tomorrow.
pub(super) fn is_loopback(endpoint: &str) -> bool {
    server(Some(endpoint)).is_some_and(|(host, _)| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback() || address.is_unspecified(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

/// Whether any of the cluster's attributes has the server's address in it.
pub(super) fn mentions(cluster: &Instance, seen: &ClusterEvidence) -> bool {
    let text = cluster.attributes.to_string().to_lowercase();
    server(seen.endpoint.as_deref()).is_some_and(|(host, port)| match port {
        443 => text.contains(&host.to_string()),
        _ => text.contains(&format!("{host}:{port}")),
    })
}

pub(super) fn has_certificates(instance: &Instance) -> bool {
    !instance.certificates().is_empty()
}

pub(super) fn has_authority(instance: &Instance, seen: &ClusterEvidence) -> bool {
    let stored = instance.certificates();
    seen.authorities
        .iter()
        .any(|authority| stored.contains(authority))
}
