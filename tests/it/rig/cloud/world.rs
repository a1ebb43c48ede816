//! What exists in the cloud, and what creating, reading, updating and deleting it does.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::cluster::{Cluster, run_controllers};
use super::faults::{Effect, Fault};
use super::identity::{self, Identity};
use super::ledger::{Action, Entry, Ledger};
use super::types::{Role, TYPES, Type};
use crate::rig::{http, wait_until};

/// The type of what a LoadBalancer Service gets. Terraform does not know it.
pub const BALANCER: &str = "balancer";

#[derive(Default)]
pub struct World {
    pub webhook: OnceLock<SocketAddr>,
    inventory: Mutex<Inventory>,
}

#[derive(Default)]
pub struct Inventory {
    pub resources: Vec<Resource>,
    /// Every cluster that was ever started.
    pub clusters: Vec<Arc<Cluster>>,
    pub identity: Identity,
    pub ledger: Ledger,
    pub faults: Vec<Fault>,
    pub attempts: Vec<(Action, String)>,
    pub was_interrupted: bool,
    pub runs_pods: bool,
    last_id: usize,
}

#[derive(Default)]
pub struct Resource {
    /// `TYPE.NAME`
    pub label: String,
    pub id: String,
    pub role: Option<Role>,
    /// The id of the cluster that the resource belongs to.
    pub parent: Option<String>,
    pub attributes: Value,
}

#[derive(Debug)]
pub struct Failure {
    pub message: String,
    /// The resource's new state, if it changed before the failure.
    pub state: Option<Value>,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self {
            message,
            state: None,
        }
    }
}

impl Inventory {
    pub fn find(&self, kind: &str, name_or_id: &str) -> Option<&Resource> {
        self.resources.iter().find(|resource| {
            resource
                .label
                .split_once('.')
                .is_some_and(|(its_kind, name)| {
                    its_kind == kind && (name == name_or_id || resource.id == name_or_id)
                })
        })
    }

    pub fn cluster(&self, name_or_id: &str) -> Option<Arc<Cluster>> {
        let resource = self.resources.iter().find(|resource| {
            resource.role == Some(Role::Cluster)
                && (resource.id == name_or_id || resource.attributes["name"] == name_or_id)
        })?;
        self.clusters
            .iter()
            .find(|cluster| cluster.id == resource.id)
            .cloned()
    }

    pub fn add(&mut self, resource: Resource) {
        self.record(Action::Create, &resource.label, Vec::new());
        self.resources.push(resource);
    }

    /// Removes a resource. Removing a cluster also removes its node pools, add-ons and grants.
    pub fn remove(&mut self, id: &str, objects_left: Vec<String>) {
        let is_gone =
            |resource: &mut Resource| resource.id == id || resource.parent.as_deref() == Some(id);
        for resource in self.resources.extract_if(.., is_gone).collect::<Vec<_>>() {
            self.record(Action::Delete, &resource.label, objects_left.clone());
        }
        for cluster in &self.clusters {
            if cluster.id == id {
                cluster.kill();
            }
        }
    }

    fn record(&mut self, action: Action, label: &str, objects_left: Vec<String>) {
        self.ledger.0.push(Entry {
            action,
            resource: label.into(),
            objects_left,
        });
    }
}

impl World {
    /// Starts an empty cloud, and serves its webhooks.
    pub fn start() -> Arc<Self> {
        let world = Arc::<Self>::default();
        let asked = Arc::clone(&world);
        let webhook = http::serve(move |request| identity::answer(&asked, &request));
        world.webhook.set(webhook).unwrap();
        world
    }

    /// Never hold this lock across a call to a cluster, because the cluster's webhooks need it too.
    pub fn lock(&self) -> MutexGuard<'_, Inventory> {
        self.inventory
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn create(self: &Arc<Self>, kind: &str, mut attributes: Value) -> Result<Value, Failure> {
        let definition = &TYPES.resources[kind];
        let label = label(kind, &attributes);
        self.attempt(Action::Create, &label, || {
            let name = text(&attributes["name"]);
            if self.lock().find(kind, &name).is_some() {
                return Err(format!(
                    "creating {kind} ({name}): {}",
                    already_exists(kind)
                ));
            }
            let parent = definition
                .parent
                .as_ref()
                .map(|argument| self.existing_cluster(&attributes[argument]))
                .transpose()?;
            let id = {
                let mut inventory = self.lock();
                inventory.last_id += 1;
                format!("{name}-{}", inventory.last_id)
            };
            let cluster = (definition.role == Some(Role::Cluster)).then(|| self.start_cluster(&id));
            self.fill_in(definition, &mut attributes, &id, cluster.as_deref());
            self.lock().add(Resource {
                label: label.clone(),
                id,
                role: definition.role,
                parent: parent.map(|cluster| cluster.id.clone()),
                attributes: attributes.clone(),
            });
            Ok(attributes)
        })
    }

    /// The resource as it is now, or null if it is gone.
    pub fn read(&self, kind: &str, stored: &Value) -> Result<Value, String> {
        let read = self.attempt(Action::Read, &label(kind, stored), || {
            let inventory = self.lock();
            let found = inventory.find(kind, &text(&stored["id"]));
            let mut attributes = found
                .map(|resource| resource.attributes.clone())
                .unwrap_or_default();
            drop(inventory);
            if attributes["token"].is_string() {
                attributes["token"] = self.issue_token(&attributes).into();
            }
            Ok(attributes)
        });
        read.map_err(|failure| failure.message)
    }

    pub fn read_data(&self, kind: &str, mut attributes: Value) -> Result<Value, String> {
        let definition = &TYPES.data[kind];
        let read = self.attempt(Action::Read, &format!("data.{kind}"), || {
            let key = attributes[definition.parent.as_deref().unwrap_or("name")].clone();
            let cluster = definition.looks_up.then(|| self.existing_cluster(&key));
            self.fill_in(
                definition,
                &mut attributes,
                &text(&key),
                cluster.transpose()?.as_deref(),
            );
            for (argument, answers) in &definition.given {
                let answer = attributes[argument]
                    .as_str()
                    .and_then(|key| answers.get(key));
                for (name, value) in answer.and_then(Value::as_object).into_iter().flatten() {
                    attributes[name] = value.clone();
                }
            }
            Ok(attributes)
        });
        read.map_err(|failure| failure.message)
    }

    /// Opens an ephemeral resource.
    pub fn open(&self, kind: &str, mut attributes: Value) -> Result<Value, String> {
        let opened = self.attempt(Action::Read, &format!("ephemeral.{kind}"), || {
            let name = text(&attributes["name"]);
            self.fill_in(&TYPES.ephemeral[kind], &mut attributes, &name, None);
            Ok(attributes)
        });
        opened.map_err(|failure| failure.message)
    }

    /// Closes an ephemeral resource, whose token ends with it if it is a lease.
    pub fn close(&self, kind: &str, token: &str) {
        let mut inventory = self.lock();
        inventory
            .attempts
            .push((Action::Delete, format!("ephemeral.{kind}")));
        if TYPES.ephemeral[kind].is_leased {
            inventory.identity.tokens.revoke(token);
        }
    }

    pub fn update(&self, kind: &str, attributes: &Value) -> Result<Value, Failure> {
        let label = label(kind, attributes);
        self.attempt(Action::Update, &label, || {
            let mut inventory = self.lock();
            let found = inventory
                .resources
                .iter_mut()
                .find(|found| attributes["id"] == found.id);
            let resource = found.ok_or(format!("updating {label}: not found"))?;
            resource.attributes = attributes.clone();
            inventory.record(Action::Update, &label, Vec::new());
            Ok(attributes.clone())
        })
    }

    pub fn delete(&self, kind: &str, attributes: &Value) -> Result<Value, Failure> {
        let label = label(kind, attributes);
        self.attempt(Action::Delete, &label, || {
            if attributes["deletion_policy"] == "ABANDON" {
                return Ok(Value::Null);
            }
            if attributes["deletion_protection"] == true {
                return Err(format!(
                    "cannot destroy {label} because deletion_protection is set"
                ));
            }
            let clusters = self.lock().clusters.clone();
            let objects_left = clusters
                .iter()
                .flat_map(|cluster| cluster.objects())
                .collect();
            let mut inventory = self.lock();
            let is_network = TYPES.resources[kind].role == Some(Role::Network);
            let has_balancer = inventory
                .resources
                .iter()
                .any(|resource| resource.label.starts_with(BALANCER));
            if is_network && has_balancer {
                return Err(format!(
                    "deleting {label}: DependencyViolation: it has dependencies"
                ));
            }
            inventory.remove(&text(&attributes["id"]), objects_left);
            Ok(Value::Null)
        })
    }

    pub fn advance_clock(&self, duration: Duration) {
        self.lock().identity.tokens.advance_clock(duration);
        self.outlast_success_caches();
    }

    /// Waits until no API server accepts a refused token. An API server goes on accepting a token
    /// for ten seconds after its webhook last did.
    pub fn outlast_success_caches(&self) {
        let stale = self.lock().identity.stale_successes();
        for (cluster, token) in stale {
            let cluster = self.lock().cluster(&cluster);
            if let Some(cluster) = cluster {
                wait_until("the API server forgets a token", || {
                    cluster.status_for(&token) != Some(200)
                });
            }
        }
    }

    /// Runs `job` subject to the faults that are set for it.
    pub fn attempt(
        &self,
        action: Action,
        label: &str,
        job: impl FnOnce() -> Result<Value, String>,
    ) -> Result<Value, Failure> {
        let mut late_failure = None;
        let mut end = Instant::now();
        let pace = self.lock().identity.tokens.pace;
        for effect in self.take_effects(action, label) {
            match effect {
                Effect::Fail(message) => return Err(message.into()),
                Effect::FailAfterwards(message) => late_failure = Some(message),
                Effect::Take(duration) => match pace {
                    Some(pace) => end += duration / pace,
                    None => self.advance_clock(duration),
                },
                Effect::Hold(barrier) => {
                    barrier.reached.store(true, SeqCst);
                    barrier.released.wait();
                }
            }
        }
        let state = job()?;
        sleep(end.saturating_duration_since(Instant::now()));
        match late_failure {
            Some(message) => Err(Failure {
                message,
                state: Some(state),
            }),
            None => Ok(state),
        }
    }

    fn take_effects(&self, action: Action, label: &str) -> Vec<Effect> {
        let mut inventory = self.lock();
        inventory.attempts.push((action, label.into()));
        let mut effects = Vec::new();
        for fault in &mut inventory.faults {
            if fault.action == action && fault.resource == label && fault.times > 0 {
                fault.times -= 1;
                effects.push(fault.effect.clone());
            }
        }
        effects
    }

    fn start_cluster(self: &Arc<Self>, id: &str) -> Arc<Cluster> {
        let cluster = Arc::new(Cluster::start(id, *self.webhook.wait()));
        self.lock().clusters.push(Arc::clone(&cluster));
        run_controllers(Arc::clone(self), Arc::clone(&cluster));
        if self.lock().runs_pods {
            cluster.start_node();
        }
        cluster
    }

    fn existing_cluster(&self, name_or_id: &Value) -> Result<Arc<Cluster>, String> {
        let found = self.lock().cluster(&text(name_or_id));
        found.ok_or(format!(
            "ResourceNotFoundException: no cluster is named {name_or_id}"
        ))
    }

    fn fill_in(
        &self,
        definition: &Type,
        attributes: &mut Value,
        id: &str,
        cluster: Option<&Cluster>,
    ) {
        let mut computed = Value::from(definition.computed.clone()).to_string();
        if computed.contains("{token}") {
            computed = computed.replace("{token}", &self.issue_token(attributes));
        }
        for (name, value) in Self::placeholders(id, cluster) {
            let escaped = Value::from(value).to_string();
            computed = computed.replace(&format!("{{{name}}}"), &escaped[1..escaped.len() - 1]);
        }
        let members = attributes.as_object_mut().unwrap();
        members.append(&mut serde_json::from_str(&computed).unwrap());
        members.insert("id".into(), id.into());
    }

    /// A token for the cluster that the `name` argument names, and for the role in the tag `role`.
    fn issue_token(&self, attributes: &Value) -> String {
        let cluster = text(&attributes["name"]);
        let role = attributes["tags"]["role"]
            .as_str()
            .unwrap_or(identity::USER);
        self.lock().identity.tokens.issue_for(&cluster, role)
    }

    /// The placeholders of computed attributes, apart from `token`, which is new each time.
    fn placeholders(id: &str, cluster: Option<&Cluster>) -> Vec<(&'static str, String)> {
        let mut values = vec![("id", id.to_owned())];
        if let Some(cluster) = cluster {
            values.extend([
                ("address", cluster.address.to_string()),
                (
                    "authority_base64",
                    BASE64_STANDARD.encode(&cluster.authority),
                ),
                (
                    "certificate_base64",
                    BASE64_STANDARD.encode(&cluster.client.certificate),
                ),
                ("key_base64", BASE64_STANDARD.encode(&cluster.client.key)),
                ("kubeconfig", cluster.kubeconfig()),
            ]);
        }
        values
    }
}

fn label(kind: &str, attributes: &Value) -> String {
    format!("{kind}.{}", text(&attributes["name"]))
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn already_exists(kind: &str) -> &'static str {
    if kind.starts_with("google_") {
        "googleapi: Error 409: Already exists"
    } else {
        "ResourceInUseException: it already exists"
    }
}
