//! Compares a server's address with those that the state has for a CA certificate.
//!
//! Several clusters can share one CA, as the downstream clusters of one Rancher do, or the profiles
//! of one minikube. Then only the address tells them apart.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::ExpectedCluster;
use super::evidence::{ClusterEvidence, has_authority, is_loopback, is_same_address};
use crate::engine::facts::inputs;
use crate::engine::safety::ownership::{self, OwnClusters};
use crate::model::state::Instance;
use crate::project::workspace::{Follow, Start};

impl<'a> ExpectedCluster<'a> {
    /// Whether the resource has the server's CA, and does not place it at another address.
    pub(super) fn vouches_for(self, record: &Instance, seen: &ClusterEvidence) -> bool {
        has_authority(record, seen) && !self.is_at_another_address(record, seen)
    }

    /// Whether one of these clusters, or a kubeconfig that is made from it, has the server's CA for
    /// another address.
    pub(super) fn is_any_at_another_address(
        self,
        clusters: &[&'a Instance],
        seen: &ClusterEvidence,
    ) -> bool {
        let records = self.with_kubeconfigs(clusters);
        records
            .iter()
            .any(|record| self.is_at_another_address(record, seen))
    }

    /// Whether the resource has the server's CA, but for a server that may be another one.
    fn is_at_another_address(self, record: &Instance, seen: &ClusterEvidence) -> bool {
        let is_ca_unique = self.project.catalog.has_unique_ca(record);
        if is_ca_unique || self.has_computed_host() || !has_authority(record, seen) {
            return false;
        }
        let Some(reached) = seen.endpoint.as_deref() else {
            return false;
        };
        let stored = self.addresses(record);
        let is_tunnel = is_loopback(reached) && !stored.iter().any(|address| is_loopback(address));
        !stored.is_empty() && !is_tunnel && !self.stores_address(record, seen)
    }

    /// Whether a matching CA can only be that of the provider's own cluster, and not that of
    /// another cluster under the same CA.
    pub(super) fn rules_out_shared_ca(self, own: &OwnClusters<'_>, seen: &ClusterEvidence) -> bool {
        let is_conclusive = |record: &Instance| {
            let has_its_unique_ca =
                self.project.catalog.has_unique_ca(record) && has_authority(record, seen);
            has_its_unique_ca || self.stores_address(record, seen)
        };
        if self.has_computed_host() || own.instances.iter().any(|cluster| is_conclusive(cluster)) {
            return true;
        }
        let read = self
            .project
            .trace_to_clusters(Start::Provider(self.provider), Follow::Nothing);
        self.state.instances.iter().any(|input| {
            read.has(&input.address) && is_conclusive(input) && !self.describes_several(input)
        })
    }

    /// Whether the provider's `host` is computed from resources, so that no switched kubeconfig can
    /// change it.
    pub(super) fn has_computed_host(self) -> bool {
        let Some(block) = self.project.workspace.provider(self.provider) else {
            return false;
        };
        let mut arguments = block.arguments.iter();
        let sets_host = arguments.any(|name| name.trim_start_matches("kubernetes.") == "host");
        sets_host && !block.address_sources.is_empty()
    }

    fn stores_address(self, record: &Instance, seen: &ClusterEvidence) -> bool {
        let stored = self.addresses(record);
        stored.iter().any(|address| is_same_address(address, seen))
    }

    /// The addresses in a resource and, if it is a cluster, in the kubeconfigs that are made from
    /// it.
    fn addresses(self, record: &Instance) -> Vec<String> {
        let mut found = self.project.catalog.endpoints(record);
        add_addresses(&record.attributes, &mut found);
        let mut files = self.kubeconfigs_of(record);
        files.push(record);
        for kubeconfig in files.into_iter().filter_map(inputs::kubeconfig_in) {
            add_servers(&kubeconfig, &mut found);
        }
        found
    }

    /// These clusters, and the state's kubeconfig files that are made from them.
    pub(super) fn with_kubeconfigs(self, clusters: &[&'a Instance]) -> Vec<&'a Instance> {
        let mut records = clusters.to_vec();
        for cluster in clusters {
            records.extend(self.kubeconfigs_of(cluster));
        }
        records
    }

    /// The state's kubeconfig files that are made from this cluster alone.
    fn kubeconfigs_of(self, cluster: &Instance) -> Vec<&'a Instance> {
        if !self.project.catalog.is_cluster_instance(cluster) {
            return Vec::new();
        }
        let mut files = Vec::new();
        for file in self.state.managed() {
            if inputs::kubeconfig_in(file).is_none() || self.describes_several(file) {
                continue;
            }
            let sources = ownership::made_from(self.project, self.state, file);
            if sources
                .iter()
                .any(|source| source.address == cluster.address)
            {
                files.push(file);
            }
        }
        files
    }
}

/// Adds each string that is an HTTPS URL, and the servers of each that is a kubeconfig.
fn add_addresses(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) if text.starts_with("https://") => found.push(text.clone()),
        Value::String(text) => add_servers(text, found),
        Value::Array(items) => {
            for item in items {
                add_addresses(item, found);
            }
        }
        Value::Object(members) => {
            for member in members.values() {
                add_addresses(member, found);
            }
        }
        _ => {}
    }
}

/// The kubeconfig may be YAML or JSON.
fn add_servers(kubeconfig: &str, found: &mut Vec<String>) {
    static SERVER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"server"?:\s*["']?(https://[^\s"',}]+)"#).expect("the pattern is valid")
    });
    for server in SERVER.captures_iter(kubeconfig) {
        found.push(server[1].to_owned());
    }
}
