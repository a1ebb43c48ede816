//! The fields of a Kubernetes object, and which differences in them count as drift.

use std::fmt;

use serde::Deserialize;
use serde_json::Value;

/// A field's place in its object, such as `spec.containers[web].image`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldPath(Vec<String>);

/// A field in which a live object differs from what is wanted. `None` is an absent field.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub path: FieldPath,
    pub found: Option<Value>,
    pub wanted: Option<Value>,
    /// The field managers that own the value that was found.
    pub managers: Vec<String>,
}

/// `project/catalog/managers.toml`, which explains each field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Managers {
    controllers: Vec<String>,
    people: Vec<String>,
    helm: Vec<String>,
    bookkeeping: Vec<String>,
}

/// An entry of `ignore` under `[drift]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ignored {
    /// A pattern such as `Deployment shop/*`.
    object: String,
    /// Without a field, the whole object is ignored.
    field: Option<String>,
}

/// What counts as drift in the objects of one release.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DriftRules {
    pub managers: Managers,
    pub ignored: Vec<Ignored>,
    /// Whether the release was told to leave out the chart's folder `crds`.
    pub skips_crds: bool,
}

impl FieldPath {
    pub fn member(&self, name: &str) -> Self {
        let dot = if self.0.is_empty() { "" } else { "." };
        self.followed_by(format!("{dot}{name}"))
    }

    pub fn item(&self, label: &str) -> Self {
        self.followed_by(format!("[{label}]"))
    }

    fn followed_by(&self, step: String) -> Self {
        Self([self.0.as_slice(), &[step]].concat())
    }

    /// The name of the field itself. An item of a list has none.
    pub fn name(&self) -> Option<&str> {
        self.0.last()?.strip_prefix('.')
    }

    /// Whether the two are the same field, or one lies inside the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0) || other.0.starts_with(&self.0)
    }

    /// Whether the pattern matches this field, or one that it lies inside.
    pub fn is_within(&self, pattern: &str) -> bool {
        (1..=self.0.len()).any(|steps| matches(pattern, &self.0[..steps].concat()))
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.concat())
    }
}

impl Managers {
    pub fn with_people(mut self, more: &[String]) -> Self {
        self.people.extend_from_slice(more);
        self
    }
    pub fn is_person(&self, manager: &str) -> bool {
        matches_any(&self.people, manager)
    }

    pub fn is_helm(&self, manager: &str) -> bool {
        matches_any(&self.helm, manager)
    }
}

impl Ignored {
    /// Reads `KIND NAME` or `KIND NAME FIELD`.
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, name, field) = match Vec::from_iter(text.split_whitespace())[..] {
            [kind, name] => (kind, name, None),
            [kind, name, field] => (kind, name, Some(field.to_owned())),
            _ => return None,
        };
        let is_kind = kind.starts_with(|first: char| first.is_ascii_uppercase() || first == '*');
        let object = format!("{kind} {name}");
        (is_kind && !kind.contains('/')).then_some(Self { object, field })
    }
}

impl DriftRules {
    /// `object` is a name such as `ConfigMap default/web`.
    pub fn ignores(&self, object: &str) -> bool {
        let mut ignored = self.ignored.iter();
        ignored.any(|entry| entry.field.is_none() && matches(&entry.object, object))
    }

    pub fn is_drift(&self, object: &str, difference: &Difference) -> bool {
        let Difference { path, managers, .. } = difference;
        let is_controller = |manager: &String| matches_any(&self.managers.controllers, manager);
        let belongs_to_controller = managers.iter().any(is_controller);
        let mut bookkeeping = self.managers.bookkeeping.iter();
        let is_bookkeeping =
            difference.wanted.is_none() && bookkeeping.any(|pattern| path.is_within(pattern));
        let is_ignored = self.ignored.iter().any(|entry| {
            let covers = |field: &String| path.is_within(field);
            matches(&entry.object, object) && entry.field.as_ref().is_none_or(covers)
        });
        !belongs_to_controller && !is_bookkeeping && !is_ignored
    }
}

fn matches_any(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, text))
}

/// A `*` stands for any text. Brackets and dots stand for themselves.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    text.strip_prefix(start).is_some_and(|text| {
        let mut ends = (0..=text.len()).filter_map(|skipped| text.get(skipped..));
        ends.any(|end| matches(rest, end))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ignored_field_covers_what_is_inside_it_and_no_longer_name() {
        let spec = FieldPath::default().member("spec");
        let difference = Difference {
            path: spec.member("pods").item("web").member("app.io/name"),
            found: None,
            wanted: Some("a".into()),
            managers: Vec::new(),
        };
        for (entry, is_ignored) in [
            ("Deployment shop/web", true),
            ("* shop/*", true),
            ("Deployment web", false),
            ("Service *", false),
            ("* * spec.pods", true),
            ("* * spec.pods[*].app.io/name", true),
            ("* * spec.pods[web].app", false),
            ("* * spec.pod", false),
        ] {
            let rules = DriftRules {
                ignored: vec![Ignored::parse(entry).unwrap()],
                ..DriftRules::default()
            };
            let is_drift = rules.is_drift("Deployment shop/web", &difference);
            assert_eq!(is_drift, !is_ignored, "{entry}");
        }
        for entry in ["Deployment", "deploy web", "Service/web spec", "A b c d"] {
            assert_eq!(Ignored::parse(entry), None, "{entry}");
        }
    }
}
