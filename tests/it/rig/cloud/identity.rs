//! Who may call a cluster: tokens, grants, and the webhooks through which API servers ask.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::aws;
use super::ledger::Action;
use super::types::Role;
use super::world::{Inventory, World};
use crate::rig::http::Request;

/// Whom every token and client certificate stands for.
pub const USER: &str = "deployer";
pub const TOKEN_LIFETIME: Duration = Duration::from_mins(15);

/// What the clusters make of valid credentials, over and above the grants that exist.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Granted,
    /// Tokens get a 401.
    Revoked,
    /// Tokens and client certificates get a 403.
    Forbidden,
    /// They get a 403 for all but reading.
    ReadOnly,
}

/// Why a cluster turned a request down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    UnknownToken,
    ExpiredToken,
    NoGrant,
    Forbidden,
}

#[derive(Default)]
pub struct Identity {
    pub access: Access,
    pub grant_delay: Duration,
    /// How many times as fast as the real clock tokens age.
    pub pace: Option<u32>,
    pub refusals: Vec<Refusal>,
    /// In place of RBAC: from the creation of a ClusterRoleBinding to the deletion of one, service
    /// accounts may do anything.
    has_binding: bool,
    /// When each token was issued, and how far the cloud's clock has jumped since.
    tokens: BTreeMap<String, (Instant, Duration)>,
    /// When each access entry, by id, was first asked for.
    first_uses: BTreeMap<String, Instant>,
    /// The cluster and token of each success that an API server may still have cached.
    accepted: Vec<(String, String)>,
}

impl Identity {
    pub fn issue_token(&mut self) -> String {
        let token = format!("k8s-test-v1.c2VjcmV0LXRva2Vu{:04}", self.tokens.len());
        self.tokens
            .insert(token.clone(), (Instant::now(), Duration::ZERO));
        token
    }

    pub fn tokens(&self) -> impl Iterator<Item = &String> {
        self.tokens.keys()
    }

    pub fn advance_clock(&mut self, duration: Duration) {
        self.tokens
            .values_mut()
            .for_each(|(_, jumped)| *jumped += duration);
    }

    /// The cached successes, as cluster id and token, that the webhook would not repeat.
    pub fn stale_successes(&self) -> Vec<(String, String)> {
        let is_stale = |token| self.access == Access::Revoked || self.check(token).is_err();
        self.accepted
            .iter()
            .filter(|(_, token)| is_stale(token))
            .cloned()
            .collect()
    }

    pub fn check(&self, token: &str) -> Result<(), Refusal> {
        let (issued, jumped) = self.tokens.get(token).ok_or(Refusal::UnknownToken)?;
        if issued.elapsed() * self.pace.unwrap_or(1) + *jumped >= TOKEN_LIFETIME {
            return Err(Refusal::ExpiredToken);
        }
        Ok(())
    }

    /// The delay runs from the first use, so that a grant is late however slow the machine is.
    fn has_arrived(&mut self, grant: String) -> bool {
        self.first_uses
            .entry(grant)
            .or_insert_with(Instant::now)
            .elapsed()
            >= self.grant_delay
    }
}

/// Answers `POST /CLUSTER/authenticate`, `POST /CLUSTER/authorize` and, for the exec plugin,
/// `GET /credential`.
pub fn answer(world: &World, request: &Request) -> (u16, String) {
    let mut review: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    if let Some(reason) = fault(world, &review["spec"]) {
        review["status"] = json!({ "allowed": false, "reason": reason });
        return (200, review.to_string());
    }
    let mut inventory = world.lock();
    match (
        &*request.method,
        &request.path.split('/').collect::<Vec<_>>()[1..],
    ) {
        ("POST", [cluster, "authenticate"]) => {
            let token = review["spec"]["token"].as_str().unwrap_or_default();
            let verdict = authenticate(&mut inventory, cluster, token);
            inventory.identity.refusals.extend(verdict.err());
            review["status"] =
                json!({ "authenticated": verdict.is_ok(), "user": { "username": USER } });
        }
        ("POST", [cluster, "authorize"]) => {
            let allowed = authorize(&inventory, cluster, &review["spec"]);
            let asked = &review["spec"]["resourceAttributes"];
            if allowed && asked["resource"] == "clusterrolebindings" {
                inventory.identity.has_binding |= asked["verb"] == "create";
                inventory.identity.has_binding &= asked["verb"] != "delete";
            }
            inventory
                .identity
                .refusals
                .extend((!allowed).then_some(Refusal::Forbidden));
            review["status"] = json!({ "allowed": allowed });
        }
        ("GET", ["credential"]) => {
            review = json!({
                "apiVersion": "client.authentication.k8s.io/v1beta1",
                "kind": "ExecCredential",
                "status": { "token": inventory.identity.issue_token() },
            });
        }
        _ => return (404, "{}".into()),
    }
    (200, review.to_string())
}

/// Subjects a create or delete in a cluster to the faults set for `RESOURCE.NAMESPACE`.
fn fault(world: &World, request: &Value) -> Option<String> {
    let attributes = &request["resourceAttributes"];
    let text = |name: &str| attributes[name].as_str();
    let action = match text("verb").filter(|_| request["user"] == USER)? {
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
        let known = inventory.identity.tokens.entry(token.into());
        known.or_insert((Instant::now(), age));
    }
    inventory.identity.check(token)?;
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
    let is_administrator = inventory.identity.access != Access::Forbidden
        && (inventory.identity.access != Access::ReadOnly || matches!(verb, Some("get" | "list")))
        && (!needs_grants(inventory, cluster)
            || grant(inventory, cluster, Role::AccessPolicy).is_some());
    is_administrator || resource.is_none_or(|resource| resource.starts_with("selfsubject"))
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
