//! What two states that come from the same one must agree on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::code::{Code, Id, block_of, is_resource};

/// A line for each value of ours that none of the twin's states has.
pub fn differences(code: &Code, before: &Value, ours: &Value, twins: &[Value]) -> Vec<String> {
    let ours = facts(ours, before, code);
    let inherited = inherited_flags(&twins[0]);
    let mut twins = Vec::from_iter(twins.iter().map(|twin| facts(twin, before, code)));
    let mut after_no_change = twins[0].clone();
    after_no_change.extend(inherited);
    twins.push(after_no_change);
    let names = BTreeSet::from_iter(ours.keys().chain(twins[0].keys()));
    let differing = names
        .into_iter()
        .filter(|name| twins.iter().all(|twin| twin.get(*name) != ours.get(*name)));
    let lines = differing.map(|name| {
        let [ours, plain] =
            [&ours, &twins[0]].map(|facts| facts.get(name).map_or("absent", String::as_str));
        format!("state: {name} is {ours}, and on the twin {plain}")
    });
    lines.collect()
}

/// OpenTofu can drop an inherited `create_before_destroy` from a resource that it updates, and stores
/// it in the next apply that leaves the resource alone. If every plan updates the resource, only a
/// later step of `up` is such an apply.
fn inherited_flags(twin: &Value) -> BTreeMap<String, String> {
    let mut heirs = BTreeSet::new();
    for (_, instance) in instances(twin) {
        if instance["create_before_destroy"] == true {
            heirs.extend(stored_dependencies(instance).map(block_of));
        }
    }
    let addresses = instances(twin).map(|(address, _)| address);
    addresses
        .filter(|address| heirs.contains(&block_of(address)))
        .map(|address| {
            (
                format!("create_before_destroy of {address}"),
                "true".to_owned(),
            )
        })
        .collect()
}

/// Every pair of a block and a block that the state says it depends on, directly or not.
pub fn dependencies(state: &Value) -> impl Iterator<Item = (Id, Id)> {
    instances(state).flat_map(|(address, instance)| {
        let block = block_of(&address);
        stored_dependencies(instance).map(move |other| (block, block_of(other)))
    })
}

fn stored_dependencies(instance: &Value) -> impl Iterator<Item = &str> {
    let all = members(&instance["dependencies"]).filter_map(Value::as_str);
    all.filter(|block| is_resource(block))
}

/// Whether two states hold exactly the same resources and outputs.
pub fn is_unchanged(before: &Value, after: &Value) -> bool {
    let outputs = |state: &Value| state["outputs"].as_object().cloned().unwrap_or_default();
    members(&before["resources"]).eq(members(&after["resources"]))
        && outputs(before) == outputs(after)
}

/// A new ID is random, so its instance's address stands for it wherever it appears.
fn facts(state: &Value, before: &Value, code: &Code) -> BTreeMap<String, String> {
    let mut facts = BTreeMap::new();
    for (address, instance) in instances(state) {
        for name in ["id", "input", "output", "triggers_replace"] {
            facts.insert(
                format!("{name} of {address}"),
                instance["attributes"][name].to_string(),
            );
        }
        for name in ["create_before_destroy", "status"] {
            facts.insert(format!("{name} of {address}"), instance[name].to_string());
        }
        // A `depends_on` that names a module also stores the blocks that are just leaving it.
        let stored = stored_dependencies(instance);
        let dependencies =
            BTreeSet::from_iter(stored.filter(|block| code.find(block_of(block)).is_some()));
        facts.insert(
            format!("dependencies of {address}"),
            format!("{dependencies:?}"),
        );
    }
    for (name, output) in state["outputs"].as_object().into_iter().flatten() {
        facts.insert(format!("output {name}"), output["value"].to_string());
    }

    let id = |instance: &Value| instance["attributes"]["id"].as_str().unwrap().to_owned();
    let old = BTreeSet::from_iter(instances(before).map(|(_, instance)| id(instance)));
    for (address, instance) in instances(state).filter(|(_, instance)| !old.contains(&id(instance)))
    {
        for value in facts.values_mut() {
            *value = value.replace(&id(instance), &format!("new {address}"));
        }
    }
    hide_fresh_values(state, &mut facts);
    facts
}

/// For each module instance, the answer that each reader of its common data source has.
fn common_answers(code: &Code, state: &Value) -> Vec<BTreeMap<String, String>> {
    let mut by_module = BTreeMap::<String, BTreeMap<String, String>>::new();
    for (address, instance) in instances(state) {
        let reader = block_of(&address);
        if !code
            .find(reader)
            .is_some_and(|(_, resource)| resource.shares_lookup())
        {
            continue;
        }
        let input = instance["attributes"]["input"].to_string();
        let (_, rest) = input.split_once(&format!("\"r{reader} answer ")).unwrap();
        let (answer, _) = rest.split_once('"').unwrap();
        let (module, _) = address.split_once("terraform_data.").unwrap();
        let answers = by_module.entry(module.to_owned()).or_default();
        answers.insert(address.clone(), answer.to_owned());
    }
    by_module.into_values().collect()
}

/// A line for each data source whose readers have several answers.
pub fn split_answers(code: &Code, state: &Value) -> Vec<String> {
    let mut all = common_answers(code, state);
    all.retain(|answers| BTreeSet::from_iter(answers.values()).len() > 1);
    all.iter()
        .map(|answers| format!("one data source has given {answers:?}"))
        .collect()
}

/// Hides each time, and each answer that the resource which asked for it still has. A dependent
/// with any other answer then differs from its twin.
fn hide_fresh_values(state: &Value, facts: &mut BTreeMap<String, String>) {
    static TIME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[0-9-]{10}T[0-9:]{8}Z").unwrap());
    static ANSWER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"r([0-9]+) answer [0-9a-f-]+""#).unwrap());
    for value in facts.values_mut() {
        *value = TIME.replace_all(value, "now").into_owned();
    }
    for (address, instance) in instances(state) {
        let asker = block_of(&address).to_string();
        let input = instance["attributes"]["input"].to_string();
        for found in ANSWER
            .captures_iter(&input)
            .filter(|found| found[1] == asker)
        {
            for value in facts.values_mut() {
                *value = value.replace(&found[0], &format!("r{asker}'s answer\""));
            }
        }
    }
}

fn instances(state: &Value) -> impl Iterator<Item = (String, &Value)> {
    let managed = members(&state["resources"]).filter(|resource| resource["mode"] == "managed");
    managed.flat_map(|resource| {
        let parts = ["module", "type", "name"].map(|part| resource[part].as_str());
        let block = Vec::from_iter(parts.into_iter().flatten()).join(".");
        members(&resource["instances"]).map(move |instance| {
            let key = instance
                .get("index_key")
                .map(|key| format!("[{key}]"))
                .unwrap_or_default();
            let deposed = instance.get("deposed").map_or("", |_| " (deposed)");
            (format!("{block}{key}{deposed}"), instance)
        })
    })
}

fn members(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
