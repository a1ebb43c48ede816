//! Who may call a cluster: tokens, grants, and the webhooks through which API servers ask.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::aws;
use super::ledger::Action;
use super::tokens::Tokens;
use super::types::Role;
use super::world::{Inventory, World};
use crate::rig::http::Request;

/// The user that every token and client certificate authenticates as.
pub const USER: &str = "deployer";

/// How the clusters treat valid credentials, in addition to checking the grants that exist.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Granted,
    /// Tokens get a 401.
    Revoked,
    /// Tokens and client certificates get a 403.
    Forbidden,
    /// Tokens and client certificates get a 403 for everything but reading.
    ReadOnly,
    /// Tokens and client certificates get a 403 for everything outside the namespace `default`.
    Confined,
}

/// Why a cluster turned a request down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    UnknownToken,
    ExpiredToken,
    RevokedToken,
    TokenOfAnotherCluster,
    NoGrant,
    Forbidden,
}

#[derive(Default)]
pub struct Identity {
    pub access: Access,
    pub grant_delay: Duration,
    pub tokens: Tokens,
    pub refusals: Vec<Refusal>,
    /// The name of each cluster that was shown a token, and that token.
    pub shown: BTreeSet<(String, String)>,
    /// The namespace of each create in a cluster, and the role of its token. A client certificate
    /// has the empty role.
    pub creators: BTreeSet<(String, String)>,
    /// Whether a ClusterRoleBinding has been created, and none deleted since. This stands in for
    /// RBAC: while it is true, service accounts may do anything.
    has_binding: bool,
    /// When each access entry, by id, was first asked for.
    first_uses: BTreeMap<String, Instant>,
    /// The cluster and token of each success that an API server may still have cached.
    accepted: Vec<(String, String)>,
}

impl Identity {
    /// The cluster id and token of each success that an API server may have cached, but that the
    /// webhook would now refuse.
    pub fn stale_successes(&self) -> Vec<(String, String)> {
        let is_stale = |token| self.access == Access::Revoked || self.tokens.check(token).is_err();
        self.accepted
            .iter()
            .filter(|(_, token)| is_stale(token))
            .cloned()
            .collect()
    }

    /// Whether a delayed grant works by now. The delay runs from the grant's first use, so that it
    /// is late however slow the machine is.
    fn has_arrived(&mut self, grant: String) -> bool {
        let first_use = self.first_uses.entry(grant).or_insert_with(Instant::now);
        first_use.elapsed() >= self.grant_delay
    }
}

/// Answers `POST /CLUSTER/authenticate`, `POST /CLUSTER/authorize`, the exec plugin's
/// `GET /credential` and an `external` data source's `GET /login/NAME`.
pub fn answer(world: &World, request: &Request) -> (u16, String) {
    let mut review: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    if let Some(reason) = fault(world, &review["spec"]) {
        review["status"] = json!({ "allowed": false, "reason": reason });
        return (200, review.to_string());
    }
    let mut inventory = world.lock();
    let path: Vec<_> = request.path.split('/').skip(1).collect();
    match (request.method.as_str(), path.as_slice()) {
        ("POST", [cluster, "authenticate"]) => {
            let token = review["spec"]["token"].as_str().unwrap_or_default();
            let verdict = authenticate(&mut inventory, cluster, token);
            if let Err(refusal) = verdict {
                inventory.identity.refusals.push(refusal);
            }
            let user = json!({ "username": USER, "uid": inventory.identity.tokens.role(token) });
            review["status"] = json!({ "authenticated": verdict.is_ok(), "user": user });
        }
        ("POST", [cluster, "authorize"]) => {
            let allowed = authorize(&inventory, cluster, &review["spec"]);
            let asked = &review["spec"]["resourceAttributes"];
            if allowed && asked["resource"] == "clusterrolebindings" {
                match asked["verb"].as_str() {
                    Some("create") => inventory.identity.has_binding = true,
                    Some("delete") => inventory.identity.has_binding = false,
                    _ => {}
                }
            }
            if let Some(namespace) = asked["namespace"].as_str()
                && asked["verb"] == "create"
            {
                let role = review["spec"]["uid"].as_str().unwrap_or_default();
                inventory
                    .identity
                    .creators
                    .insert((namespace.into(), role.into()));
            }
            if !allowed {
                inventory.identity.refusals.push(Refusal::Forbidden);
            }
            review["status"] = json!({ "allowed": allowed });
        }
        ("GET", ["credential"]) => {
            review = json!({
                "apiVersion": "client.authentication.k8s.io/v1beta1",
                "kind": "ExecCredential",
                "status": { "token": inventory.identity.tokens.issue("plugin") },
            });
        }
        ("GET", ["login", cluster]) => {
            review = json!({ "token": inventory.identity.tokens.issue_for(cluster, USER) });
        }
        _ => return (404, "{}".into()),
    }
    (200, review.to_string())
}

/// Subjects a create or delete in a cluster to the faults set for `RESOURCE.NAMESPACE`.
fn fault(world: &World, request: &Value) -> Option<String> {
    let attributes = &request["resourceAttributes"];
    let text = |name: &str| attributes[name].as_str();
    if request["user"] != USER {
        return None;
    }
    let action = match text("verb")? {
        "create" => Action::Create,
        "delete" => Action::Delete,
        _ => return None,
    };
    let label = format!("{}.{}", text("resource")?, text("namespace")?);
    let attempt = world.attempt(action, &label, || Ok(Value::Null));
    attempt.err().map(|failure| failure.message)
}

fn authenticate(inventory: &mut Inventory, cluster: &str, token: &str) -> Result<(), Refusal> {
    if let Some(age) = aws::token::age(token) {
        inventory.identity.tokens.adopt(token, age);
    }
    let asking = inventory.resources.iter().find(|found| found.id == cluster);
    if let Some(name) = asking.and_then(|found| found.attributes["name"].as_str()) {
        let identity = &mut inventory.identity;
        identity.shown.insert((name.into(), token.into()));
        if identity
            .tokens
            .cluster(token)
            .is_some_and(|own| own != name)
        {
            return Err(Refusal::TokenOfAnotherCluster);
        }
    }
    inventory.identity.tokens.check(token)?;
    let granted = !needs_grants(inventory, cluster)
        || grant(inventory, cluster, Role::AccessEntry)
            .is_some_and(|entry| inventory.identity.has_arrived(entry));
    if !granted || inventory.identity.access == Access::Revoked {
        return Err(Refusal::NoGrant);
    }
    inventory
        .identity
        .accepted
        .push((cluster.into(), token.into()));
    Ok(())
}

/// Follows Kubernetes' default roles: health is public, and any user may read the discovery
/// documents and ask about itself.
fn authorize(inventory: &Inventory, cluster: &str, request: &Value) -> bool {
    let path = request["nonResourceAttributes"]["path"].as_str();
    let user = request["user"].as_str().unwrap_or_default();
    if user.starts_with("system:serviceaccount:") && inventory.identity.has_binding {
        return true;
    }
    if user != USER {
        return matches!(path, Some("/healthz" | "/livez" | "/readyz" | "/version"));
    }
    let resource = request["resourceAttributes"]["resource"].as_str();
    let verb = request["resourceAttributes"]["verb"].as_str();
    let allows_verb = match inventory.identity.access {
        Access::Forbidden => false,
        Access::Confined => request["resourceAttributes"]["namespace"] == "default",
        Access::ReadOnly => matches!(verb, Some("get" | "list")),
        Access::Granted | Access::Revoked => true,
    };
    let has_policy = !needs_grants(inventory, cluster)
        || grant(inventory, cluster, Role::AccessPolicy).is_some();
    let is_open_to_any_user = resource.is_none_or(|resource| resource.starts_with("selfsubject"));
    (allows_verb && has_policy) || is_open_to_any_user
}

fn needs_grants(inventory: &Inventory, cluster: &str) -> bool {
    inventory.resources.iter().any(|resource| {
        resource.id == cluster && resource.attributes["authentication_mode"] == "API"
    })
}

/// The id of a cluster's grant of this kind.
fn grant(inventory: &Inventory, cluster: &str, role: Role) -> Option<String> {
    inventory
        .resources
        .iter()
        .find(|resource| resource.role == Some(role) && resource.parent.as_deref() == Some(cluster))
        .map(|resource| resource.id.clone())
}
