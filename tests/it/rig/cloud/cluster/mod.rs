//! One real cluster, and an administrator's view of it that no fault or expiry affects.

mod certificates;
mod controllers;
mod servers;

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};

use super::RUNTIME;
use super::identity::USER;
use crate::rig::workspace::split;
use crate::rig::{Finished, Running, tool, wait_until};
use certificates::{Authority, Certified};
pub(super) use controllers::run_controllers;
use servers::Servers;
pub(super) use servers::free_address;

const ADMIN_TOKEN: &str = "administrator";
const START_ATTEMPTS: usize = 3;

pub struct Cluster {
    pub id: String,
    pub address: SocketAddr,
    /// The cluster's CA certificate, in PEM.
    pub authority: String,
    /// A client certificate for the same user as the tokens.
    pub client: Certified,
    api: kube::Client,
    /// `None` once the cluster has been killed.
    servers: Mutex<Option<Servers>>,
    balancers_stalled: AtomicBool,
}

impl Cluster {
    pub(super) fn start(id: &str, webhook: SocketAddr) -> Self {
        let mut log = String::new();
        // Another process can take a port between its choice and its use.
        for _ in 0..START_ATTEMPTS {
            let cluster = Self::launch(id, webhook);
            let mut failure = None;
            wait_until("the API server is ready", || {
                failure = cluster.servers().as_mut().and_then(Servers::failure);
                failure.is_some() || cluster.is_ready()
            });
            match failure {
                Some(failure) => log = failure,
                None => return cluster,
            }
        }
        panic!("the cluster does not start:\n{log}");
    }

    fn launch(id: &str, webhook: SocketAddr) -> Self {
        let address = free_address();
        let authority = Authority::new(id);
        let endpoint = format!("https://{address}");
        let server = authority.certify("server", &["127.0.0.1", "kubernetes"]);
        let mut servers = Servers::new();
        servers.write("authority.crt", &authority.certificate);
        servers.write("server.crt", &server.certificate);
        servers.write("server.key", &server.key);
        servers.write(
            "tokens.csv",
            &format!("{ADMIN_TOKEN},admin,admin,system:masters\n"),
        );
        for hook in ["authenticate", "authorize"] {
            let url = format!("http://{webhook}/{id}/{hook}");
            servers.write(&format!("{hook}.json"), &kubeconfig(&url, "", json!({})));
        }
        let admin = kubeconfig(
            &endpoint,
            &authority.certificate,
            json!({ "token": ADMIN_TOKEN }),
        );
        servers.write("admin.json", &admin);
        servers.start_api_server(address.port());

        let mut config = kube::Config::new(endpoint.parse().unwrap());
        config.accept_invalid_certs = true;
        config.root_cert = Some(Vec::new());
        let _runtime = RUNTIME.enter();
        Self {
            id: id.into(),
            address,
            client: authority.certify(USER, &[]),
            authority: authority.certificate,
            api: config.try_into().unwrap(),
            servers: Mutex::new(Some(servers)),
            balancers_stalled: AtomicBool::new(false),
        }
    }

    fn is_ready(&self) -> bool {
        let paths = [
            "/readyz",
            "/api/v1/namespaces/default",
            "/api/v1/namespaces/kube-system",
        ];
        paths.iter().all(|path| self.get(path).is_some())
    }

    /// Gives the cluster a node, and returns once pods can be scheduled there.
    pub(super) fn start_node(&self) {
        match self.servers().as_mut() {
            Some(servers) => servers.start_node(),
            None => return,
        }
        wait_until("the node is ready", || {
            if let Some(log) = self.servers().as_mut().and_then(Servers::failure) {
                panic!("pods cannot run here:\n{log}");
            }
            // A node is tainted from its registration until it is ready.
            let node = self.get("/api/v1/nodes/node");
            node.is_some_and(|node| node["spec"]["taints"].is_null())
        });
    }

    pub fn endpoint(&self) -> String {
        format!("https://{}", self.address)
    }

    /// A kubeconfig with the client certificate. Its one context is named `test`.
    pub fn kubeconfig(&self) -> String {
        let user = json!({
            "client-certificate-data": BASE64_STANDARD.encode(&self.client.certificate),
            "client-key-data": BASE64_STANDARD.encode(&self.client.key),
        });
        kubeconfig(&self.endpoint(), &self.authority, user)
    }

    /// Stops the cluster's servers for good. The cloud still lists the cluster.
    pub fn kill(&self) {
        self.servers().take();
    }

    /// While stalled, the balancer controller neither serves a Service nor lets go of one.
    pub fn stall_balancers(&self, stalled: bool) {
        self.balancers_stalled.store(stalled, SeqCst);
    }

    /// The objects that were put into the cluster, sorted: `namespace/NAME`, and
    /// `KIND/NAMESPACE/NAME` for the kinds `configmap`, `service` and `release` (Helm's). A dead
    /// cluster holds nothing.
    pub fn objects(&self) -> Vec<String> {
        let mut objects = Vec::new();
        for (kind, path) in [
            ("namespace", "/api/v1/namespaces"),
            ("configmap", "/api/v1/configmaps"),
            ("service", "/api/v1/services"),
            ("release", "/api/v1/secrets?labelSelector=owner%3Dhelm"),
        ] {
            for object in self.list(path) {
                let metadata = &object["metadata"];
                let named = if kind == "release" {
                    &metadata["labels"]
                } else {
                    metadata
                };
                let name = named["name"].as_str().unwrap();
                if !is_built_in(name) {
                    let parts = [Some(kind), metadata["namespace"].as_str(), Some(name)];
                    objects.push(parts.into_iter().flatten().collect::<Vec<_>>().join("/"));
                }
            }
        }
        objects.sort();
        objects.dedup();
        objects
    }

    /// The object at an API path, if there is one.
    pub fn get(&self, path: &str) -> Option<Value> {
        let (status, body) = self.send(Method::GET, path, ADMIN_TOKEN, Vec::new())?;
        (status == 200).then(|| serde_json::from_slice(&body).unwrap_or_default())
    }

    /// Runs kubectl as the administrator, and asserts that it succeeds.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> Finished {
        let folder = self
            .servers()
            .as_ref()
            .expect("a live cluster")
            .folder()
            .to_owned();
        let mut command = Command::new(tool("kubectl"));
        command
            .current_dir(&folder)
            .env_clear()
            .env("HOME", &folder);
        command
            .env("KUBECONFIG", "admin.json")
            .args(split(arguments));
        Running::start(format!("kubectl {arguments}"), &mut command, Stdio::null())
            .finish()
            .exits(0)
    }

    /// Applies a YAML manifest as the administrator.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        self.servers()
            .as_ref()
            .expect("a live cluster")
            .write("manifest.yaml", manifest);
        self.kubectl("apply --validate=false --filename=manifest.yaml");
    }

    /// The HTTP status that a token gets for listing namespaces, if the cluster answers at all.
    pub fn status_for(&self, token: &str) -> Option<u16> {
        let response = self.send(Method::GET, "/api/v1/namespaces", token, Vec::new());
        response.map(|(status, _)| status)
    }

    /// The items of the list at an API path.
    pub fn list(&self, path: &str) -> Vec<Value> {
        let items = self
            .get(path)
            .and_then(|list| list["items"].as_array().cloned());
        items.unwrap_or_default()
    }

    /// Sends a strategic merge patch as the administrator, and returns whether it was taken.
    pub fn patch(&self, path: &str, patch: &Value) -> bool {
        let response = self.send(Method::PATCH, path, ADMIN_TOKEN, patch.to_string().into());
        response.is_some_and(|(status, _)| status == 200)
    }

    fn send(
        &self,
        method: Method,
        path: &str,
        token: &str,
        body: Vec<u8>,
    ) -> Option<(u16, Vec<u8>)> {
        // A dead cluster's port may be someone else's by now.
        self.servers().as_ref()?;
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("authorization", format!("Bearer {token}"))
            .header("content-type", "application/strategic-merge-patch+json")
            .body(body.into())
            .unwrap();
        RUNTIME.block_on(async {
            let response = self.api.send(request).await.ok()?;
            let status = response.status().as_u16();
            Some((
                status,
                response.into_body().collect_bytes().await.ok()?.into(),
            ))
        })
    }

    fn servers(&self) -> MutexGuard<'_, Option<Servers>> {
        self.servers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether `objects` leaves this name out. The drain's note counts as built in, since it is meant
/// to disappear with its cluster.
fn is_built_in(name: &str) -> bool {
    name.starts_with("kube-")
        || matches!(
            name,
            "default" | "kubernetes" | "stagectl-drain" | "extension-apiserver-authentication"
        )
}

fn kubeconfig(server: &str, authority: &str, user: Value) -> String {
    let authority = BASE64_STANDARD.encode(authority);
    let cluster = json!({ "server": server, "certificate-authority-data": authority });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        "clusters": [{ "name": "test", "cluster": cluster }],
        "users": [{ "name": "test", "user": user }],
    })
    .to_string()
}
