//! The one reader of what `show -json` prints for a saved plan.
//!
//! That output can be several times as large as the state. So it is read as a stream: the caller
//! gets one entry at a time, and an entry's values stay text until the caller parses them. Unknown
//! fields are skipped, and missing ones are empty.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::io::{self, BufReader, Read};

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::state::Instance;
use crate::terraform::state::json_stream::{EachItem, Unparsed, without_values};

/// One part of a plan. Callers must not rely on the order of the different kinds.
pub enum Entry {
    /// The time at which the plan was made.
    Timestamp(String),
    /// A resource or data source in the state as the plan's refresh found it.
    PriorResource(Resource),
    /// An output in that same state.
    PriorOutput(Output),
    ResourceChange(ResourceChange),
    OutputChange {
        name: String,
        change: Change,
    },
    /// The value of a variable that the root module declares as sensitive.
    SensitiveVariable(Unparsed),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resource {
    pub address: String,
    mode: String,
    pub deposed_key: Option<String>,
    pub values: Unparsed,
    /// This has the shape of `values`, with `true` for each sensitive part.
    pub sensitive_values: Value,
}

impl Resource {
    pub fn is_data_source(&self) -> bool {
        self.mode == "data"
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Output {
    pub value: Unparsed,
    pub sensitive: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceChange {
    pub address: String,
    pub deposed: Option<String>,
    pub change: Change,
}

/// The three fields of marks have the shape of the values, with `true` for each part that they mark.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Change {
    actions: Vec<String>,
    pub before: Unparsed,
    pub after: Unparsed,
    pub after_unknown: Unparsed,
    pub before_sensitive: Value,
    pub after_sensitive: Value,
    pub replace_paths: Option<Vec<Vec<Value>>>,
}

impl Change {
    /// A replacement has both `create` and `delete`.
    pub fn has_action(&self, wanted: &str) -> bool {
        self.actions.iter().any(|action| action == wanted)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    value: Unparsed,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    root_module: RootModule,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RootModule {
    variables: BTreeMap<String, VariableDeclaration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VariableDeclaration {
    sensitive: bool,
}

/// Passes each entry of the plan to `on_entry`, and stops at the first error.
pub fn read(plan: impl Read, mut on_entry: impl FnMut(Entry) -> io::Result<()>) -> io::Result<()> {
    // Serde would turn the caller's error into one of its own, so that error is set aside.
    let mut callers_error = None;
    let mut emit = |entry| {
        on_entry(entry).map_err(|error| {
            let kind = error.kind();
            callers_error = Some(error);
            io::Error::from(kind)
        })
    };
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(plan));
    let parsed = json.deserialize_map(PlanVisitor { emit: &mut emit });
    match callers_error {
        Some(error) => Err(error),
        // A wrapper around Terraform may print more after the document, so the rest is not read.
        None => parsed.map_err(without_values),
    }
}

/// What the plan's refresh has found changed. Only `drift` needs it, so `read` skips it.
pub fn resource_drift(plan: impl Read) -> io::Result<Vec<ResourceChange>> {
    #[derive(Deserialize)]
    struct Plan {
        #[serde(default)]
        resource_drift: Vec<ResourceChange>,
    }
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(plan));
    Ok(Plan::deserialize(&mut json)
        .map_err(without_values)?
        .resource_drift)
}

/// Makes an instance with no provider and no dependencies, since a plan's JSON does not give them.
pub fn instance(address: InstanceAddress, attributes: Value) -> Instance {
    Instance {
        address,
        provider: ProviderAddress {
            module: Default::default(),
            source: String::new(),
            alias: None,
            key: None,
        },
        dependencies: Vec::new(),
        tainted: false,
        deposed: false,
        create_before_destroy: false,
        attributes,
    }
}

type Emit<'a> = &'a mut dyn FnMut(Entry) -> io::Result<()>;

/// Reads the top level of the plan.
struct PlanVisitor<'a> {
    emit: Emit<'a>,
}

impl<'de> Visitor<'de> for PlanVisitor<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("a plan")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let emit = self.emit;
        let mut variables = BTreeMap::<String, Variable>::new();
        let mut configuration = Configuration::default();
        while let Some(name) = members.next_key::<String>()? {
            match name.as_str() {
                "timestamp" => {
                    emit(Entry::Timestamp(members.next_value()?)).map_err(de::Error::custom)?;
                }
                "prior_state" => members.next_value_seed(PriorStateVisitor { emit })?,
                "resource_changes" => {
                    let changes = EachItem::new(|change| emit(Entry::ResourceChange(change)));
                    members.next_value_seed(changes)?;
                }
                "output_changes" => {
                    for (name, change) in members.next_value::<BTreeMap<String, Change>>()? {
                        emit(Entry::OutputChange { name, change }).map_err(de::Error::custom)?;
                    }
                }
                "variables" => variables = members.next_value()?,
                "configuration" => configuration = members.next_value()?,
                _ => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        for (name, declaration) in configuration.root_module.variables {
            if declaration.sensitive
                && let Some(variable) = variables.remove(&name)
            {
                emit(Entry::SensitiveVariable(variable.value)).map_err(de::Error::custom)?;
            }
        }
        Ok(())
    }
}

/// Reads `prior_state`, and each level on the way to its resources, such as
/// `values.root_module.child_modules[0].resources`.
struct PriorStateVisitor<'a> {
    emit: Emit<'a>,
}

impl<'de> DeserializeSeed<'de> for PriorStateVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, level: D) -> Result<(), D::Error> {
        level.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for PriorStateVisitor<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("a state, a module or a list of modules")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut modules: A) -> Result<(), A::Error> {
        let emit = self.emit;
        while modules
            .next_element_seed(PriorStateVisitor { emit })?
            .is_some()
        {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let emit = self.emit;
        while let Some(name) = members.next_key::<String>()? {
            match name.as_str() {
                "values" | "root_module" | "child_modules" => {
                    members.next_value_seed(PriorStateVisitor { emit })?;
                }
                "resources" => {
                    let resources = EachItem::new(|resource| emit(Entry::PriorResource(resource)));
                    members.next_value_seed(resources)?;
                }
                "outputs" => {
                    for output in members
                        .next_value::<BTreeMap<String, Output>>()?
                        .into_values()
                    {
                        emit(Entry::PriorOutput(output)).map_err(de::Error::custom)?;
                    }
                }
                _ => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_fields_are_skipped_and_resources_are_found_in_nested_modules() {
        let plan = r#"{
            "from_the_future": {"resources": [{"address": "a.skipped"}]},
            "resource_changes": [{"address": "a.changed", "new": 1, "change": {"new": []}}],
            "prior_state": {"values": {"root_module": {
                "resources": [{"address": "a.root", "values": {"number": 1e400}}],
                "child_modules": [{"child_modules": [{"resources": [{"address": "a.deep"}]}]}]
            }}}
        }"#;
        let mut addresses = Vec::new();
        read(plan.as_bytes(), |entry| {
            match entry {
                Entry::PriorResource(resource) => addresses.push(resource.address),
                Entry::ResourceChange(resource) => addresses.push(resource.address),
                _ => {}
            }
            Ok(())
        })
        .unwrap();
        assert_eq!(addresses, ["a.changed", "a.root", "a.deep"]);
    }

    #[test]
    fn a_malformed_plan_is_an_error_that_quotes_no_value() {
        for plan in [
            r#"{"resource_changes": ["hunter2"]}"#,
            r#"{"timestamp": "hunter2""#,
        ] {
            let error = read(plan.as_bytes(), |_| Ok(())).unwrap_err();
            assert_eq!(error.to_string(), "it is not in a known form at line 1");
        }
    }

    #[test]
    fn an_error_of_the_caller_is_returned_unchanged() {
        let plan = r#"{"resource_changes": [{}]}"#;
        let error = read(plan.as_bytes(), |_| Err(io::Error::other("refused"))).unwrap_err();
        assert_eq!(error.to_string(), "refused");
    }
}
