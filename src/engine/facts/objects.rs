//! Says which Kubernetes object or Helm release a resource stands for, whatever its type is.

use std::fmt::{self, Display, Formatter};

use serde_json::Value;

use crate::model::address::{InstanceAddress, ResourceAddress};
use crate::model::planned::{UNKNOWN, has_gap};
use crate::model::state::{Instance, State};
use crate::model::typed_kind;
use crate::project::catalog::is_built_in_group;
use crate::project::workspace::{Evaluated, Workspace};

/// The arguments and blocks that name an object, in any of the types.
pub const NAMING_ARGUMENTS: [&str; 6] = [
    "manifest",
    "metadata",
    "name",
    "namespace",
    "override_namespace",
    "yaml_body",
];

const RELEASE: &str = "release";
const RELEASE_VERSION: &str = "helm.sh/v3";

/// The typed resources that set a part of an object which they do not own, by their `typed_kind`.
const PARTS: [&str; 7] = [
    "annotations",
    "configmapdata",
    "env",
    "labels",
    "nodetaint",
    "secretdata",
    "tokenrequest",
];

/// How a resource type names its object.
#[derive(PartialEq)]
enum Form {
    Release,
    Manifest,
    Kubectl,
    Kustomization,
    /// It has the kind, in lower case.
    Typed(String),
}

fn form_of(r#type: &str) -> Option<Form> {
    Some(match r#type {
        "helm_release" => Form::Release,
        "kubernetes_manifest" => Form::Manifest,
        "kubectl_manifest" => Form::Kubectl,
        "kustomization_resource" => Form::Kustomization,
        other => Form::Typed(typed_kind(other).filter(|kind| !PARTS.contains(&kind.as_str()))?),
    })
}

/// Whether the resource type stands for one kind, as `kubernetes_secret` does.
pub fn is_typed(r#type: &str) -> bool {
    matches!(form_of(r#type), Some(Form::Typed(_)))
}

/// An object's identity within a cluster. A part is None if it is unknown, and empty if it is not
/// set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    pub api_version: Option<String>,
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl Object {
    /// The object of a resource in the state.
    pub fn stored(instance: &Instance) -> Option<Self> {
        let values = &instance.attributes;
        let object = match form_of(&instance.address.resource.r#type)? {
            Form::Manifest => Self::of_document(&values["object"]["value"]),
            Form::Kubectl => Self::of_kubectl_attributes(values),
            Form::Kustomization => {
                let id = instance.text("id")?.split('/');
                let parts = Vec::from_iter(id.map(|part| if part == "_" { "" } else { part }));
                let [group, kind, namespace, name] = parts[..] else {
                    return None;
                };
                Self {
                    api_version: Some(format!("{group}/")),
                    kind: Some(kind.to_owned()),
                    namespace: Some(namespace.to_owned()),
                    name: Some(name.to_owned()),
                }
            }
            Form::Release | Form::Typed(_) => Self::written(&instance.address, values)?,
        };
        let is_named = object.name.as_ref().is_some_and(|name| !name.is_empty());
        (is_named && object.is_known()).then_some(object)
    }

    /// The object that a resource with these planned or evaluated values makes. There is none if
    /// the server makes up its name.
    pub fn written(address: &InstanceAddress, values: &Value) -> Option<Self> {
        let object = match form_of(&address.resource.r#type)? {
            Form::Release => Self {
                api_version: Some(RELEASE_VERSION.to_owned()),
                kind: Some(RELEASE.to_owned()),
                namespace: text_at(values, &["namespace"]),
                name: text_at(values, &["name"]),
            },
            Form::Manifest => Self::of_document(&member(values, "manifest")),
            Form::Kustomization => Self::of_yaml(values, "manifest").unwrap_or_default(),
            Form::Kubectl => {
                // A plan hides the text, but has the attributes that the provider reads from it.
                let mut object = Self::of_yaml(values, "yaml_body").unwrap_or_else(|| {
                    if values.get("kind").is_some() {
                        Self::of_kubectl_attributes(values)
                    } else {
                        Self::default()
                    }
                });
                let namespace = text_at(values, &["override_namespace"]);
                if namespace.as_ref().is_none_or(|text| !text.is_empty()) {
                    object.namespace = namespace;
                }
                object
            }
            Form::Typed(kind) => {
                let name = text_at(values, &["metadata", "name"]);
                let prefix = text_at(values, &["metadata", "generate_name"]);
                if name.is_none() && prefix.is_some_and(|prefix| !prefix.is_empty()) {
                    return None;
                }
                Self {
                    api_version: Some(String::new()),
                    kind: Some(kind),
                    namespace: text_at(values, &["metadata", "namespace"]),
                    name,
                }
            }
        };
        (object.name.as_deref() != Some("")).then_some(object)
    }

    /// The parts that a manifest spells out, even if the rest of its text is unknown.
    pub fn literal(workspace: &Workspace, block: &ResourceAddress) -> Self {
        let argument = match form_of(&block.resource.r#type) {
            Some(Form::Kubectl) => "yaml_body",
            _ => "manifest",
        };
        let part = |path: &[&str]| {
            let text = workspace.text_at(block, &[&[argument], path].concat());
            // A computed part of a template shows up as a placeholder, which is not ASCII.
            text.filter(|text| text.is_ascii())
        };
        Self {
            api_version: part(&["apiVersion"]),
            kind: part(&["kind"]),
            namespace: part(&["metadata", "namespace"]),
            name: part(&["metadata", "name"]),
        }
    }

    fn of_document(document: &Value) -> Self {
        Self {
            api_version: text_at(document, &["apiVersion"]),
            kind: text_at(document, &["kind"]),
            namespace: text_at(document, &["metadata", "namespace"]),
            name: text_at(document, &["metadata", "name"]),
        }
    }

    fn of_yaml(values: &Value, argument: &str) -> Option<Self> {
        let document: Value = serde_saphyr::from_str(&text_at(values, &[argument])?).ok()?;
        Some(Self::of_document(&document))
    }

    fn of_kubectl_attributes(values: &Value) -> Self {
        Self {
            api_version: text_at(values, &["api_version"]),
            kind: text_at(values, &["kind"]),
            namespace: text_at(values, &["namespace"]),
            name: text_at(values, &["name"]),
        }
    }

    /// Takes the unknown parts from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            api_version: self.api_version.or(other.api_version),
            kind: self.kind.or(other.kind),
            namespace: self.namespace.or(other.namespace),
            name: self.name.or(other.name),
        }
    }

    pub fn is_known(&self) -> bool {
        self.comparable().iter().all(Option::is_some)
    }

    /// Whether no part that both know differs.
    pub fn may_be(&self, other: &Self) -> bool {
        let mut parts = self.comparable().into_iter().zip(other.comparable());
        parts.all(|(own, other)| own.is_none() || other.is_none() || own == other)
    }

    /// The group, kind, namespace and name, spelled alike for all types. A typed resource does not
    /// say its group, so the built-in groups count as one.
    fn comparable(&self) -> [Option<String>; 4] {
        let group = |version: &str| match version.split_once('/') {
            Some((group, _)) if !is_built_in_group(group) => group.to_owned(),
            _ => String::new(),
        };
        let namespace = |name: &str| if name.is_empty() { "default" } else { name }.to_owned();
        [
            self.api_version.as_deref().map(group),
            self.kind.as_deref().map(str::to_lowercase),
            self.namespace.as_deref().map(namespace),
            self.name.clone(),
        ]
    }

    /// Whether a resource of this type can stand for this object.
    pub fn fits_type(&self, r#type: &str) -> bool {
        let is_release = self.api_version.as_deref() == Some(RELEASE_VERSION);
        match form_of(r#type) {
            None => false,
            Some(Form::Release) => is_release,
            Some(Form::Typed(kind)) => self.kind.as_deref().map(str::to_lowercase) == Some(kind),
            Some(_) => !is_release,
        }
    }

    /// The ID with which a resource of this type imports the object. `old` is the same object as the
    /// state has it, which may tell a namespace that the code leaves out.
    pub fn import_id(&self, r#type: &str, old: &Self) -> String {
        let text = |part: &Option<String>| part.clone().unwrap_or_default();
        let version = text(&self.api_version);
        let kind = text(&self.kind);
        let name = text(&self.name);
        let namespaces = [text(&self.namespace), text(&old.namespace)];
        let namespace = namespaces.into_iter().find(|name| !name.is_empty());
        match (form_of(r#type), namespace) {
            (Some(Form::Manifest), Some(namespace)) => {
                format!("apiVersion={version},kind={kind},namespace={namespace},name={name}")
            }
            (Some(Form::Manifest), None) => format!("apiVersion={version},kind={kind},name={name}"),
            (Some(Form::Kubectl), Some(namespace)) => {
                format!("{version}//{kind}//{name}//{namespace}")
            }
            (Some(Form::Kubectl), None) => format!("{version}//{kind}//{name}"),
            (Some(Form::Kustomization), namespace) => {
                let group = version.split_once('/').map_or("_", |(group, _)| group);
                let namespace = namespace.as_deref().unwrap_or("_");
                format!("{group}/{kind}/{namespace}/{name}")
            }
            (_, Some(namespace)) => format!("{namespace}/{name}"),
            (_, None) => name,
        }
    }
}

/// Prints, for example, `configmap shop/settings`, as kubectl spells a kind.
impl Display for Object {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kind = self.kind.as_deref().unwrap_or_default().to_lowercase();
        let name = self.name.as_deref().unwrap_or_default();
        match self.namespace.as_deref() {
            None | Some("") => write!(f, "{kind} {name}"),
            Some(namespace) => write!(f, "{kind} {namespace}/{name}"),
        }
    }
}

/// The member of an object, or of the first of some nested blocks. A member of an unknown value is
/// unknown too.
fn member(value: &Value, name: &str) -> Value {
    match value {
        Value::Array(blocks) => blocks.first().map_or(Value::Null, |one| member(one, name)),
        Value::String(_) if has_gap(value) => value.clone(),
        _ => value[name].clone(),
    }
}

fn text_at(values: &Value, path: &[&str]) -> Option<String> {
    let Some((name, rest)) = path.split_first() else {
        return match values {
            _ if has_gap(values) => None,
            Value::String(text) => Some(text.clone()),
            Value::Null => Some(String::new()),
            other => Some(other.to_string()),
        };
    };
    text_at(&member(values, name), rest)
}

/// Gives evaluated arguments the shape of planned values, with a mark for each unknown part.
pub fn with_marks(evaluated: Option<Evaluated>) -> Value {
    let Some(evaluated) = evaluated else {
        return UNKNOWN.into();
    };
    let mut values = Value::Object(evaluated.values);
    for name in &evaluated.unknown {
        mark(&mut values, &Vec::from_iter(name.split('.')));
    }
    values
}

fn mark(value: &mut Value, path: &[&str]) {
    match (value, path) {
        (Value::Array(blocks), _) => {
            for block in blocks {
                mark(block, path);
            }
        }
        (Value::Object(members), [name]) => {
            members.insert((*name).to_owned(), UNKNOWN.into());
        }
        (Value::Object(members), [name, rest @ ..]) => {
            if let Some(inner) = members.get_mut(*name) {
                mark(inner, rest);
            }
        }
        _ => {}
    }
}

/// Fills in the ID of each new namespace, which is its name. Other objects often take their
/// namespace from it.
pub fn with_ids(mut planned: State) -> State {
    let mut instances = Vec::from_iter(std::mem::take(&mut planned.instances));
    for instance in &mut instances {
        let is_namespace =
            form_of(&instance.address.resource.r#type) == Some(Form::Typed("namespace".to_owned()));
        if is_namespace
            && instance.attributes["id"] == UNKNOWN
            && let Some(name) = text_at(&instance.attributes, &["metadata", "name"])
        {
            instance.attributes["id"] = name.into();
        }
    }
    planned.instances = instances.into_iter().collect();
    planned
}
