//! Discovers which kinds a server serves, and which of them a name such as `deploy` means.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use serde_json::Value;

use super::api::{self, ApiClient};
use super::json::Fields;
use crate::ports::cluster::{Fault, Layer, Object, ObjectClass};

/// How many requests are in flight when many are needed.
pub const CONCURRENT_REQUESTS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct ApiResource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub singular: String,
    pub short_names: Vec<String>,
    pub namespaced: bool,
    pub listable: bool,
    /// Whether it has the `status` subresource.
    pub has_status: bool,
}

pub struct ServedKinds {
    /// Each kind appears once for each version that has it, in the server's order of preference.
    kinds: Vec<ApiResource>,
    /// The failure of a group that did not answer, such as an aggregated API whose pods are down.
    pub group_failure: Option<Fault>,
}

impl ApiResource {
    pub fn built_in(api_version: &str, kind: &str, plural: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            plural: plural.to_owned(),
            ..Self::default()
        }
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// Returns the collection's path. Without a namespace, the collection spans all namespaces.
    pub fn path(&self, namespace: Option<&str>) -> String {
        api::collection(&self.api_version, &self.plural, namespace)
    }

    pub fn object(&self, item: &Value, class: Option<ObjectClass>) -> Object {
        let namespace = item.text("/metadata/namespace");
        Object {
            class,
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            plural: self.plural.clone(),
            namespace: (!namespace.is_empty()).then(|| namespace.to_owned()),
            name: item.text("/metadata/name").to_owned(),
            finalizers: item.texts("/metadata/finalizers"),
            terminating: item.is_terminating(),
        }
    }
}

impl ServedKinds {
    /// Asks only the groups that are `wanted`. The core group's name is empty.
    pub async fn discover(api: &ApiClient, wanted: impl Fn(&str) -> bool) -> Result<Self, Fault> {
        let groups = api.get("/apis").await?.json()?;
        let mut versions = vec!["v1"];
        for group in groups.items("/groups") {
            let preferred = group.text("/preferredVersion/groupVersion");
            let all = group.items("/versions").iter();
            let mut all: Vec<_> = all.map(|version| version.text("/groupVersion")).collect();
            all.sort_by_key(|version| *version != preferred);
            versions.extend(all);
        }
        versions.retain(|version| wanted(group_of(version)));

        let mut served = Self {
            kinds: Vec::new(),
            group_failure: None,
        };
        let answers = stream::iter(versions).map(|version| kinds_in(api, version));
        let mut answers = answers.buffered(CONCURRENT_REQUESTS);
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(kinds) => served.kinds.extend(kinds),
                Err(fault) if is_failure_of_group(fault.layer) => {
                    served.group_failure = Some(fault);
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(served)
    }

    pub fn all(&self) -> &[ApiResource] {
        &self.kinds
    }

    /// Returns each kind once, in the version that the server prefers.
    pub fn preferred(&self) -> Vec<&ApiResource> {
        let mut seen = BTreeSet::new();
        let kinds = self.kinds.iter();
        kinds
            .filter(|kind| seen.insert((kind.group(), &kind.kind)))
            .collect()
    }

    /// As for kubectl, a full name beats a short one, and an earlier group a later one.
    fn find(&self, name: &KindName) -> Option<&ApiResource> {
        let candidates = || self.kinds.iter().filter(|kind| name.admits(kind));
        let by_full_name = candidates().find(|kind| {
            let names = [&kind.kind, &kind.plural, &kind.singular];
            names.iter().any(|own| own.eq_ignore_ascii_case(&name.word))
        });
        by_full_name.or_else(|| candidates().find(|kind| kind.short_names.contains(&name.word)))
    }
}

/// `/apis` has just accepted the same credentials, so a denial comes from the group's own server.
fn is_failure_of_group(layer: Layer) -> bool {
    matches!(
        layer,
        Layer::Api | Layer::Timeout | Layer::Forbidden | Layer::Unauthorized
    )
}

/// Remembers the names that were found, since a wait asks again and again.
#[derive(Default)]
pub struct KnownKinds(RefCell<BTreeMap<String, ApiResource>>);

impl KnownKinds {
    pub async fn find(&self, api: &ApiClient, text: &str) -> Result<Option<ApiResource>, Fault> {
        if let Some(kind) = self.0.borrow().get(text) {
            return Ok(Some(kind.clone()));
        }
        let name = KindName::parse(text);
        let served = ServedKinds::discover(api, |group| name.may_be_in(group)).await?;
        let kind = served.find(&name).cloned();
        // A denial must not read as a kind that is not served yet.
        if kind.is_none()
            && let Some(fault) = &served.group_failure
            && matches!(fault.layer, Layer::Forbidden | Layer::Unauthorized)
        {
            return Err(fault.clone());
        }
        // A group that did not answer may hold a better match.
        if let (Some(kind), None) = (&kind, &served.group_failure) {
            self.0.borrow_mut().insert(text.to_owned(), kind.clone());
        }
        Ok(kind)
    }
}

/// A kind's name as kubectl accepts it: `word`, `word.group` or `word.version.group`. The group may
/// be cut short at a dot, as in `service.serving`.
struct KindName {
    word: String,
    qualifier: Option<String>,
}

impl KindName {
    fn parse(text: &str) -> Self {
        let text = text.to_lowercase();
        let mut parts = text.splitn(2, '.').map(str::to_owned);
        Self {
            word: parts.next().unwrap_or_default(),
            qualifier: parts.next(),
        }
    }

    fn may_be_in(&self, group: &str) -> bool {
        self.qualifier.as_deref().is_none_or(|qualifier| {
            let after_version = qualifier.split_once('.').map(|(_, rest)| rest);
            names_group(qualifier, group) || after_version == Some(group)
        })
    }

    fn admits(&self, kind: &ApiResource) -> bool {
        self.qualifier.as_deref().is_none_or(|qualifier| {
            let version = kind.api_version.rsplit('/').next().unwrap_or_default();
            names_group(qualifier, kind.group())
                || qualifier.split_once('.') == Some((version, kind.group()))
        })
    }
}

fn names_group(qualifier: &str, group: &str) -> bool {
    let rest = group.strip_prefix(qualifier);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Whether it is certain that no object of this kind exists. Discovery alone cannot prove that,
/// because a CRD that serves no version still has its objects.
pub async fn lacks(api: &ApiClient, api_version: &str, kind: &str) -> Result<bool, Fault> {
    let group = group_of(api_version);
    let served = ServedKinds::discover(api, |other| other == group).await?;
    if served.group_failure.is_some() || served.kinds.iter().any(|resource| resource.kind == kind) {
        return Ok(false);
    }
    let path = api::collection("apiextensions.k8s.io/v1", "customresourcedefinitions", None);
    for definition in api.list(&path, api::METADATA, &[]).await? {
        let name = definition.text("/metadata/name");
        if name.split_once('.').is_some_and(|(_, own)| own == group) {
            let whole = api.get(&format!("{path}/{name}")).await?.found()?;
            if whole.is_some_and(|whole| whole.text("/spec/names/kind") == kind) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

pub async fn kinds_in(api: &ApiClient, api_version: &str) -> Result<Vec<ApiResource>, Fault> {
    let path = api::collection(api_version, "", None);
    let list = api.get(path.trim_end_matches('/')).await?.found()?;
    let list = list.unwrap_or_default();
    let resources = list.items("/resources");
    let names: BTreeSet<_> = resources
        .iter()
        .map(|resource| resource.text("/name"))
        .collect();
    Ok(resources
        .iter()
        .filter(|resource| !resource.text("/name").contains('/'))
        .map(|resource| ApiResource {
            api_version: api_version.to_owned(),
            kind: resource.text("/kind").to_owned(),
            plural: resource.text("/name").to_owned(),
            singular: resource.text("/singularName").to_owned(),
            short_names: resource.texts("/shortNames"),
            namespaced: resource["namespaced"] == true,
            listable: resource.items("/verbs").iter().any(|verb| verb == "list"),
            has_status: names.contains(format!("{}/status", resource.text("/name")).as_str()),
        })
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_named_as_for_kubectl() {
        let kind = |api_version, kind, plural, short: &str| ApiResource {
            short_names: vec![short.to_owned()],
            ..ApiResource::built_in(api_version, kind, plural)
        };
        let served = ServedKinds {
            kinds: vec![
                kind("v1", "Service", "services", "svc"),
                kind("apps/v1", "Deployment", "deployments", "deploy"),
                kind("a.example/v1", "Thing", "things", "gateway"),
                kind("serving.knative.dev/v1", "Service", "services", "ksvc"),
                kind("b.example/v2", "Gateway", "gateways", "gw"),
                kind("b.example/v1", "Gateway", "gateways", "gw"),
            ],
            group_failure: None,
        };
        for (text, expected) in [
            ("Deployment", Some("apps/v1")),
            ("deployments", Some("apps/v1")),
            ("deploy", Some("apps/v1")),
            ("deploy.apps", Some("apps/v1")),
            ("service", Some("v1")),
            (
                "service.serving.knative.dev",
                Some("serving.knative.dev/v1"),
            ),
            ("service.serving", Some("serving.knative.dev/v1")),
            ("gateway", Some("b.example/v2")),
            ("gateways.v1.b.example", Some("b.example/v1")),
            ("deployment.batch", None),
            ("kafka", None),
        ] {
            let name = KindName::parse(text);
            let found = served.find(&name);
            assert_eq!(
                found.map(|kind| kind.api_version.as_str()),
                expected,
                "{text}"
            );
            assert!(found.is_none_or(|kind| name.may_be_in(kind.group())));
        }
    }

    #[test]
    fn a_group_that_denies_discovery_is_skipped_but_a_lost_connection_is_not() {
        for (layer, expected) in [
            (Layer::Forbidden, true),
            (Layer::Unauthorized, true),
            (Layer::Tcp, false),
        ] {
            assert_eq!(is_failure_of_group(layer), expected, "{layer:?}");
        }
    }
}
