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

use super::json_stream::{Unparsed, without_values};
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
    /// If the provider has `for_each`, OpenTofu stores it on each instance, and not on the
    /// resource.
    provider: Option<String>,
    status: Option<String>,
    deposed: Option<String>,
    #[serde(default)]
    attributes: Unparsed,
    #[serde(default)]
    dependencies: Vec<String>,
    #[serde(default)]
    create_before_destroy: bool,
    /// OpenTofu records `destroy = false` here, and the record stays after the block is removed.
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
    let mut parser = StateParser {
        state: State::default(),
        instances: Vec::new(),
        keep_whole,
        shared: HashMap::new(),
    };
    if !source.fill_buf()?.trim_ascii().is_empty() {
        let mut json = serde_json::Deserializer::from_reader(source);
        de::Deserializer::deserialize_map(&mut json, &mut parser).map_err(without_values)?;
    }
    parser.state.instances = parser.instances.into_iter().collect();
    Ok(parser.state)
}

struct StateParser<'a> {
    state: State,
    instances: Vec<Instance>,
    keep_whole: KeepWhole<'a>,
    /// Each instance lists all its direct and indirect dependencies, so the same few addresses
    /// occur very often and are stored once.
    shared: HashMap<String, Arc<ResourceAddress>>,
}

impl StateParser<'_> {
    fn add(&mut self, mut resource: StoredResource) -> Result<(), Box<dyn Error>> {
        let places = catalog::attributes_to_keep(&resource.r#type);
        for stored in std::mem::take(&mut resource.instances) {
            let address = resource.address(&stored.index_key)?;
            let mut attributes = stored.attributes.parse()?;
            // Some providers have a `skip_destroy` attribute with the same meaning, so later code
            // checks only the attribute.
            if stored.skip_destroy
                && let Some(members) = attributes.as_object_mut()
            {
                members.insert("skip_destroy".to_owned(), true.into());
            }
            if !(self.keep_whole)(&address.block()) {
                attributes = prune(attributes, &places);
            }
            let dependencies = stored
                .dependencies
                .into_iter()
                .map(|text| self.shared_address(text));
            let provider = stored.provider.as_ref().unwrap_or(&resource.provider);
            let instance = Instance {
                dependencies: dependencies.collect::<Result<_, _>>()?,
                address,
                provider: provider.parse()?,
                tainted: stored.status.as_deref() == Some("tainted"),
                deposed: stored.deposed.is_some(),
                create_before_destroy: stored.create_before_destroy,
                attributes,
            };
            self.instances.push(instance);
        }
        Ok(())
    }

    fn shared_address(&mut self, text: String) -> Result<Arc<ResourceAddress>, AddressError> {
        if let Some(address) = self.shared.get(&text) {
            return Ok(Arc::clone(address));
        }
        let address = Arc::new(text.parse()?);
        self.shared.insert(text, Arc::clone(&address));
        Ok(address)
    }
}

/// Keeps only the parts of `value` at these JSON pointers.
fn prune(value: Value, places: &[&str]) -> Value {
    let below = |step: &str| {
        let rests = places
            .iter()
            .filter_map(|place| place.strip_prefix('/')?.strip_prefix(step));
        Vec::from_iter(rests.filter(|rest| rest.is_empty() || rest.starts_with('/')))
    };
    if places.contains(&"") {
        return value;
    }
    if places.is_empty() {
        return Value::Null;
    }
    match value {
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
                .map(|(index, item)| prune(item, &below(&index.to_string())))
                .collect()
        }
        _ => Value::Null,
    }
}

impl<'de> Visitor<'de> for &mut StateParser<'_> {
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
                    for (name, StoredOutput { value, sensitive }) in outputs {
                        self.state.outputs.insert(name, Output { value, sensitive });
                    }
                }
                _ => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        // An encrypted state has a lineage and a serial but no version. It must not be mistaken for
        // an empty state.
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

impl<'de> DeserializeSeed<'de> for &mut StateParser<'_> {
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
    fn pruning_keeps_the_attributes_that_the_catalogue_and_the_teardown_read() {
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
            let places = catalog::attributes_to_keep(r#type);
            assert_eq!(prune(all, &places), kept, "{type}");
        }
    }

    #[test]
    fn pruning_keeps_the_ids_that_tell_an_object_from_its_replacement() {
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
            instance.attributes = prune(attributes, &catalog::attributes_to_keep(r#type));
            assert_eq!(catalog::Catalog::default().id_of(&instance), id, "{type}");
        }
    }

    #[test]
    fn a_resource_chosen_by_keep_whole_keeps_all_attributes() {
        let state = parse(stored().as_bytes(), &|_| true).unwrap();
        assert_eq!(state.instances[0].attributes["values"], json!(["x"]));
    }

    #[test]
    fn skip_destroy_in_an_opentofu_state_is_kept() {
        let instances = [true, false]
            .map(|skip_destroy| json!({"skip_destroy": skip_destroy, "attributes": {"id": "a"}}));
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
