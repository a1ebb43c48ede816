//! Reads a state file, one resource at a time, so that a large one takes little memory.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::fmt::{self, Formatter};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::address::{
    AddressError, InstanceAddress, Key, Mode, ResourceAddress, ResourceName,
};
use crate::model::state::{Instance, Output, State};
use crate::project::catalog;

type KeepWhole<'a> = &'a dyn Fn(&ResourceAddress) -> bool;

#[derive(Deserialize)]
pub struct StoredResource {
    #[serde(default)]
    module: String,
    mode: String,
    r#type: String,
    name: String,
    #[serde(default)]
    provider: String,
    #[serde(default)]
    instances: Vec<StoredInstance>,
}

#[derive(Deserialize)]
struct StoredInstance {
    #[serde(default)]
    index_key: Value,
    /// OpenTofu keeps it here when the provider has `for_each`.
    provider: Option<String>,
    status: Option<String>,
    deposed: Option<String>,
    /// As text, which takes a fraction of the memory that its values would.
    attributes: Option<Box<RawValue>>,
    #[serde(default)]
    dependencies: Vec<String>,
    #[serde(default)]
    create_before_destroy: bool,
    /// OpenTofu's record of `destroy = false`, which outlasts the block.
    #[serde(default)]
    skip_destroy: bool,
}

#[derive(Deserialize)]
struct StoredOutput {
    #[serde(default)]
    value: Value,
    #[serde(default)]
    sensitive: bool,
}

impl StoredResource {
    pub fn address(&self, index_key: &Value) -> Result<InstanceAddress, AddressError> {
        let mode = match self.mode.as_str() {
            "managed" => Mode::Managed,
            "data" => Mode::Data,
            _ => Mode::Ephemeral,
        };
        Ok(InstanceAddress {
            module: self.module.parse()?,
            resource: ResourceName {
                mode,
                r#type: self.r#type.clone(),
                name: self.name.clone(),
            },
            key: match index_key {
                Value::String(name) => Some(Key::Name(name.clone())),
                other => other.as_u64().map(Key::Index),
            },
        })
    }
}

/// A file that is missing or empty is an empty state.
pub fn read(path: &Path, keep_whole: KeepWhole<'_>) -> io::Result<State> {
    match File::open(path) {
        Ok(file) => parse(file, keep_whole),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(State::default()),
        Err(error) => Err(error),
    }
}

pub fn parse(source: impl Read, keep_whole: KeepWhole<'_>) -> io::Result<State> {
    let mut source = BufReader::new(source);
    let mut reader = Reader {
        state: State::default(),
        instances: Vec::new(),
        keep_whole,
        shared: HashMap::new(),
    };
    if !source.fill_buf()?.trim_ascii().is_empty() {
        let mut json = serde_json::Deserializer::from_reader(source);
        // Serde's own message can quote a value, and any value can be a secret.
        de::Deserializer::deserialize_map(&mut json, &mut reader).map_err(|error| {
            io::Error::other(format!(
                "it is not in a known form at line {}",
                error.line()
            ))
        })?;
    }
    reader.state.instances = reader.instances.into_iter().collect();
    Ok(reader.state)
}

struct Reader<'a> {
    state: State,
    instances: Vec<Instance>,
    keep_whole: KeepWhole<'a>,
    /// Each instance lists all its ancestors, so the same few addresses come very often.
    shared: HashMap<String, Arc<ResourceAddress>>,
}

impl Reader<'_> {
    fn add(&mut self, mut resource: StoredResource) -> Result<(), Box<dyn Error>> {
        let places = catalog::consulted_places(&resource.r#type);
        for stored in std::mem::take(&mut resource.instances) {
            let address = resource.address(&stored.index_key)?;
            let text = stored.attributes.as_deref().map_or("null", RawValue::get);
            let mut attributes: Value = serde_json::from_str(text)?;
            // Providers have an attribute of that name, which means the same.
            if let (true, Some(all)) = (stored.skip_destroy, attributes.as_object_mut()) {
                all.insert("skip_destroy".to_owned(), true.into());
            }
            if !(self.keep_whole)(&address.block()) {
                attributes = prune(attributes, &places);
            }
            let dependencies = stored.dependencies.into_iter().map(|text| self.share(text));
            let instance = Instance {
                dependencies: dependencies.collect::<Result<_, _>>()?,
                address,
                provider: stored
                    .provider
                    .as_ref()
                    .unwrap_or(&resource.provider)
                    .parse()?,
                tainted: stored.status.as_deref() == Some("tainted"),
                deposed: stored.deposed.is_some(),
                create_before_destroy: stored.create_before_destroy,
                attributes,
            };
            self.instances.push(instance);
        }
        Ok(())
    }

    fn share(&mut self, text: String) -> Result<Arc<ResourceAddress>, AddressError> {
        if let Some(address) = self.shared.get(&text) {
            return Ok(Arc::clone(address));
        }
        let address = Arc::new(text.parse()?);
        self.shared.insert(text, Arc::clone(&address));
        Ok(address)
    }
}

/// Keeps only what lies at these JSON pointers.
fn prune(value: Value, places: &[&str]) -> Value {
    let below = |step: &str| {
        let rests = places
            .iter()
            .filter_map(|place| place.strip_prefix('/')?.strip_prefix(step));
        Vec::from_iter(rests.filter(|rest| rest.is_empty() || rest.starts_with('/')))
    };
    match value {
        _ if places.contains(&"") => value,
        _ if places.is_empty() => Value::Null,
        Value::Object(members) => {
            let pruned = members.into_iter().filter_map(|(name, member)| {
                let member = prune(member, &below(&name));
                (!member.is_null()).then_some((name, member))
            });
            Value::Object(pruned.collect())
        }
        Value::Array(items) => {
            let items = items.into_iter().enumerate();
            items
                .map(|(at, item)| prune(item, &below(&at.to_string())))
                .collect()
        }
        _ => Value::Null,
    }
}

impl<'de> Visitor<'de> for &mut Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("a state")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut is_known_format = false;
        while let Some(name) = members.next_key::<String>()? {
            match name.as_str() {
                "version" => is_known_format = members.next_value::<u64>()? == 4,
                "lineage" => self.state.version.lineage = members.next_value()?,
                "serial" => self.state.version.serial = members.next_value()?,
                "resources" => members.next_value_seed(&mut *self)?,
                "outputs" => {
                    let outputs: BTreeMap<String, StoredOutput> = members.next_value()?;
                    self.state
                        .outputs
                        .extend(outputs.into_iter().map(|(name, stored)| {
                            (
                                name,
                                Output {
                                    value: stored.value,
                                    sensitive: stored.sensitive,
                                },
                            )
                        }));
                }
                _ => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        // An encrypted state has a lineage too, and must not pass for an empty one.
        if is_known_format {
            Ok(())
        } else {
            Err(de::Error::missing_field("version"))
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut resources: A) -> Result<(), A::Error> {
        while let Some(resource) = resources.next_element()? {
            self.add(resource).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, resources: D) -> Result<(), D::Error> {
        resources.deserialize_seq(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stored() -> String {
        json!({"version": 4, "lineage": "l", "serial": 7, "resources": [{
            "module": "module.m[\"k\"]", "mode": "managed", "type": "helm_release", "name": "app",
            "provider": "provider[\"host.example/hashicorp/helm\"].blue",
            "instances": [{"index_key": 0, "status": "tainted", "dependencies": ["a.b"],
                "attributes": {"name": "app", "values": ["x"], "notes": "y".repeat(999)}}]}]})
        .to_string()
    }

    #[test]
    fn an_instance_is_read_with_only_the_values_that_are_consulted() {
        let state = parse(stored().as_bytes(), &|_| false).unwrap();
        let instance = &state.instances[0];
        assert_eq!(
            instance.address.to_string(),
            "module.m[\"k\"].helm_release.app[0]"
        );
        assert_eq!(instance.provider.to_string(), "helm.blue");
        assert_eq!(instance.dependencies[0].to_string(), "a.b");
        assert!(instance.tainted);
        assert_eq!(instance.attributes, json!({"name": "app"}));
        assert_eq!(state.version.serial, 7);
    }

    #[test]
    fn all_that_the_catalogue_and_the_teardown_look_at_is_kept() {
        let named = json!({"name": "n", "namespace": "s"});
        for (r#type, kept) in [
            ("aws_lb", json!({"enable_deletion_protection": true})),
            (
                "helm_release",
                json!({"name": "n", "namespace": "s", "chart": "c"}),
            ),
            ("helm_release", json!({"metadata": {"chart": "c"}})),
            ("helm_release", json!({"metadata": [{"chart": "c"}]})),
            (
                "kubernetes_persistent_volume_claim",
                json!({"metadata": [named]}),
            ),
            (
                "kubernetes_persistent_volume_claim_v1",
                json!({"metadata": [named]}),
            ),
            (
                "kubernetes_manifest",
                json!({"object": {"value": {"metadata": {"name": "n"}}}}),
            ),
        ] {
            let mut all = kept.clone();
            all["names"] = json!(["not", "needed"]);
            let places = catalog::consulted_places(r#type);
            assert_eq!(prune(all, &places), kept, "{type}");
        }
    }

    #[test]
    fn what_tells_an_object_from_its_replacement_is_kept() {
        for (r#type, attributes, id) in [
            (
                "aws_iam_role",
                json!({"id": "r", "arn": "", "unique_id": "A1"}),
                "r A1",
            ),
            (
                "kubernetes_role",
                json!({"id": "s/n", "metadata": [{"uid": "u"}]}),
                "s/n u",
            ),
            (
                "helm_release",
                json!({"id": "n", "metadata": {"first_deployed": 17}}),
                "n 17",
            ),
            (
                "helm_release",
                json!({"metadata": [{"first_deployed": 17}]}),
                "17",
            ),
            ("other", json!({"id": null, "name": "n"}), ""),
        ] {
            let mut instance = parse(stored().as_bytes(), &|_| false).unwrap().instances[0].clone();
            instance.attributes = prune(attributes, &catalog::consulted_places(r#type));
            assert_eq!(catalog::Catalog::default().id_of(&instance), id, "{type}");
        }
    }

    #[test]
    fn a_resource_that_was_asked_for_stays_whole() {
        let state = parse(stored().as_bytes(), &|_| true).unwrap();
        assert_eq!(state.instances[0].attributes["values"], json!(["x"]));
    }

    #[test]
    fn opentofu_s_record_of_destroy_false_is_kept() {
        let instances =
            [true, false].map(|it| json!({"skip_destroy": it, "attributes": {"id": "a"}}));
        for instance in instances {
            let resource = json!({
                "mode": "managed", "type": "aws_eks_cluster", "name": "main",
                "provider": r#"provider["registry.opentofu.org/hashicorp/aws"]"#,
                "instances": [instance],
            });
            let text = json!({"version": 4, "resources": [resource]}).to_string();
            let state = parse(text.as_bytes(), &|_| false).unwrap();
            let is_abandoned = catalog::Catalog::default().is_abandoned(&state.instances[0]);
            assert_eq!(is_abandoned, instance["skip_destroy"] == true);
        }
    }

    #[test]
    fn an_encrypted_or_cut_state_does_not_pass_for_an_empty_one() {
        let encrypted = json!({"lineage": "l", "serial": 1, "encrypted_data": "AAAA"}).to_string();
        assert!(parse(encrypted.as_bytes(), &|_| false).is_err());
        assert!(parse(&stored().as_bytes()[..60], &|_| false).is_err());
    }
}
