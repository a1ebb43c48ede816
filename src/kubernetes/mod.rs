//! Talks to a Kubernetes API with a provider's credentials. Never calls Terraform.
//!
//! `access` resolves a provider block without sending anything, `api` makes requests with the
//! result over a `transport`, and `probe`, `waits`, `helm`, `troubles`, `stuck`, `identity` and
//! `drain` each ask one kind of question.

mod access;
mod api;
mod chart;
mod claims;
pub mod credential;
mod discovery;
mod drain;
mod drain_note;
mod drift;
mod exec_plugin;
mod fields;
mod files;
mod gitops;
mod helm;
mod identity;
mod json;
mod manifest;
mod obstacles;
mod permission;
mod pods;
mod probe;
mod readiness;
mod stuck;
#[cfg(test)]
pub mod tests;
mod troubles;
mod unready;
mod volumes;
mod waits;
mod webhooks;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;
use secrecy::SecretString;
use serde_json::Value;

use self::access::Access;
pub use self::access::{Block, Url, parse_like_kubectl, proxy_from_environment};
use self::api::Api;
use self::discovery::KnownKinds;
use self::files::Files;
use crate::engine::writer::permit::Permit;
use crate::model::Environment;
use crate::model::leftovers::Volume;
use crate::model::secrets::Secrets;
use crate::model::state::Instance;
use crate::ports::cluster::{
    Cluster, Fault, Match, Network, Object, ObjectClass, Obstacle, ProviderArguments, Readiness,
    Release, Unresolved,
};
use crate::ports::contents::{Awaited, Compared, Unready};
use crate::ports::drain::{BoundClaim, NotedObject};
use crate::ports::server::Probe;

/// The surroundings that Terraform gives its providers. Nothing else about this process counts.
#[derive(Clone)]
pub struct Connector {
    environment: Environment,
    directory: PathBuf,
    pub secrets: Secrets,
    files: Files,
}

impl Connector {
    /// `directory` is Terraform's working directory.
    pub fn new(environment: Environment, directory: PathBuf, secrets: Secrets) -> Self {
        Self {
            environment,
            // Paths built on it go into kubeconfigs, which are read from elsewhere.
            directory: std::path::absolute(&directory).unwrap_or(directory),
            secrets,
            files: Files::default(),
        }
    }

    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Reads a file that a provider's argument names.
    pub fn read(&self, path: &str) -> std::io::Result<String> {
        std::fs::read_to_string(self.directory.join(path))
    }

    /// Providers take an empty variable for an unset one.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let value = self.environment.get(name)?;
        (!value.is_empty()).then_some(value)
    }

    fn connect(&self, access: Access, driver: helm::Driver) -> Rc<dyn Cluster> {
        Rc::new(Connection {
            api: Api::new(access, self.clone()),
            driver,
            kinds: KnownKinds::default(),
        })
    }
}

#[async_trait(?Send)]
impl Network for Connector {
    fn cluster(
        &self,
        r#type: &str,
        arguments: &ProviderArguments,
    ) -> Result<Rc<dyn Cluster>, Unresolved> {
        let access = Access::of_provider(r#type, arguments, self)?;
        Ok(self.connect(access, helm::Driver::of(r#type, arguments, self)))
    }

    fn cluster_from_kubeconfig(&self, kubeconfig: &str) -> Result<Rc<dyn Cluster>, Unresolved> {
        let access = Access::of_kubeconfig(kubeconfig, self)?;
        Ok(self.connect(access, helm::Driver::Unknown))
    }

    fn server(
        &self,
        r#type: &str,
        arguments: &ProviderArguments,
    ) -> Result<Rc<dyn Probe>, Unresolved> {
        crate::net::probes::of_provider(r#type, arguments, self)
    }

    fn use_files(&self, files: BTreeMap<PathBuf, String>) {
        self.files.replace(files);
    }

    async fn http_ready(&self, url: &str, status: Option<u16>, insecure: bool) -> Readiness {
        waits::http(url, status, insecure, self).await
    }

    async fn tcp_ready(&self, address: &str) -> Readiness {
        waits::tcp(address).await
    }
}

struct Connection {
    api: Api,
    driver: helm::Driver,
    kinds: KnownKinds,
}

#[async_trait(?Send)]
impl Cluster for Connection {
    fn endpoint(&self) -> &str {
        &self.api.access().link.url
    }

    fn unverifiable(&self) -> Option<&str> {
        self.api.access().unverifiable.as_deref()
    }

    fn kubeconfig(&self) -> SecretString {
        self.api.access().kubeconfig()
    }

    fn authorities(&self) -> Vec<Vec<u8>> {
        match self.api.access() {
            access if access.trust_unknown => Vec::new(),
            access => access.link.authorities(),
        }
    }

    fn has_proxy(&self) -> bool {
        self.api.access().link.proxy.is_some()
    }

    async fn probe(&self) -> Result<(), Fault> {
        probe::probe(&self.api).await
    }

    async fn may_write(&self, resource_type: &str, namespace: Option<&str>) -> Result<(), Fault> {
        permission::may_write(&self.api, &self.driver, resource_type, namespace).await
    }

    async fn holds(&self, instance: &Instance) -> Option<Match> {
        identity::holds(&self.api, &self.kinds, &self.driver, instance).await
    }

    async fn helm_release(&self, namespace: &str, name: &str) -> Result<Option<Release>, Fault> {
        helm::release(&self.api, &self.driver, namespace, name).await
    }

    fn has_helm_records(&self) -> bool {
        self.driver.places().is_ok()
    }

    async fn delete_first_helm_record(
        &self,
        _: &Permit,
        namespace: &str,
        name: &str,
    ) -> Result<(), Fault> {
        helm::delete_first_record(&self.api, &self.driver, namespace, name).await
    }

    async fn compare_release(&self, namespace: &str, name: &str) -> Result<Vec<Compared>, Fault> {
        drift::compare(&self.api, &self.driver, namespace, name).await
    }

    async fn repair(&self, _: &Permit, manifest: &Value, is_deleted: bool) -> Result<bool, Fault> {
        drift::repair(&self.api, manifest, is_deleted).await
    }

    async fn changed_chart_files(
        &self,
        namespace: &str,
        name: &str,
        folder: &Path,
    ) -> Result<Vec<String>, Fault> {
        let record = helm::record(&self.api, &self.driver, namespace, name).await?;
        Ok(chart::changed_files(folder, &record["chart"]))
    }

    async fn unready(&self, awaited: &Awaited) -> Result<Vec<Unready>, Fault> {
        unready::find(&self.api, &self.driver, awaited).await
    }

    async fn troubles(&self, namespace: &str) -> Result<Vec<String>, Fault> {
        troubles::in_namespace(&self.api, namespace).await
    }

    async fn stuck_in_namespaces(&self) -> Result<Vec<Object>, Fault> {
        stuck::in_namespaces(&self.api).await
    }

    async fn namespace_obstacles(&self) -> Result<Vec<Obstacle>, Fault> {
        obstacles::of_namespaces(&self.api).await
    }

    async fn hook_obstacles(&self, namespace: &str) -> Result<Vec<Obstacle>, Fault> {
        obstacles::of_hooks(&self.api, namespace).await
    }

    async fn lacks_kind(&self, api_version: &str, kind: &str) -> Result<bool, Fault> {
        discovery::lacks(&self.api, api_version, kind).await
    }

    async fn list(&self, class: ObjectClass) -> Result<Vec<Object>, Fault> {
        drain::list(&self.api, class).await
    }

    async fn volumes(&self) -> Result<Vec<Volume>, Fault> {
        volumes::list(&self.api).await
    }

    async fn remove(&self, _: &Permit, object: &Object) -> Result<(), Fault> {
        drain::remove(&self.api, object).await
    }

    async fn add_to_drain_note(&self, _: &Permit, objects: &[Object]) -> Result<(), Fault> {
        drain_note::add(&self.api, objects).await
    }

    async fn drain_note(&self) -> Result<Vec<NotedObject>, Fault> {
        drain_note::read(&self.api).await
    }

    async fn remove_from_drain_note(&self, _: &Permit, objects: &[Object]) -> Result<(), Fault> {
        drain_note::remove(&self.api, objects).await
    }

    async fn resume(&self, _: &Permit, noted: &NotedObject) -> Result<(), Fault> {
        drain_note::resume(&self.api, noted).await
    }

    async fn bound_claims(&self, namespace: &str) -> Result<Vec<BoundClaim>, Fault> {
        claims::bound_in(&self.api, namespace).await
    }

    async fn release_objects(&self, namespace: &str, name: &str) -> Result<Vec<Value>, Fault> {
        claims::release_objects(&self.api, &self.driver, namespace, name).await
    }

    async fn object_ready(
        &self,
        object: &str,
        namespace: Option<&str>,
        condition: Option<&str>,
    ) -> Readiness {
        let verdict = waits::object(&self.api, &self.kinds, object, namespace, condition).await;
        verdict.unwrap_or_else(Readiness::Unreachable)
    }

    async fn nodes_ready(&self, count: u32, selector: Option<&str>) -> Readiness {
        let verdict = waits::nodes(&self.api, count, selector).await;
        verdict.unwrap_or_else(Readiness::Unreachable)
    }
}
