//! Turns a release's planned arguments into those of `helm_template`.

use serde_json::{Map, Value, json};

use crate::model::planned::{UNKNOWN, holds};
use crate::ports::charts::{Capabilities, InstalledRelease, PlannedRelease};

/// Without these the chart cannot be rendered.
const NEEDED: [&str; 5] = ["name", "namespace", "chart", "repository", "values"];

/// These are passed on if they are known.
const OPTIONAL: [&str; 9] = [
    "version",
    "devel",
    "disable_webhooks",
    "pass_credentials",
    "repository_ca_file",
    "repository_cert_file",
    "repository_key_file",
    "repository_password",
    "repository_username",
];

const SETTINGS: [&str; 3] = ["set", "set_list", "set_sensitive"];

/// A rendering needs only the provider's registries and folders.
pub fn without_cluster(mut provider: Map<String, Value>) -> Map<String, Value> {
    for name in ["kubernetes", "experiments", "helm_driver"] {
        provider.remove(name);
    }
    provider
}

/// The arguments of each rendering, or the reason why there can be none.
///
/// An upgrade is rendered twice, with different stand-ins for the settings that are not known yet.
/// What differs between the two results depends on those, or is made up by the chart.
pub fn variants(
    planned: &PlannedRelease,
    installed: Option<&InstalledRelease>,
    capabilities: &Capabilities,
) -> Result<Vec<Value>, String> {
    let after = &planned.after;
    let unknown = |name: &str| format!("its `{name}` will be known only after apply");
    let mut arguments = json!({
        "kube_version": capabilities.version,
        "api_versions": capabilities.api_versions,
    });
    for name in NEEDED.into_iter().chain(OPTIONAL) {
        if holds(&after[name], UNKNOWN) {
            let is_from_repository = is_set(&after["repository"])
                || after["chart"]
                    .as_str()
                    .is_some_and(|chart| chart.contains("://"));
            if NEEDED.contains(&name) || (name == "version" && is_from_repository) {
                return Err(unknown(name));
            }
        } else if is_set(&after[name]) {
            arguments[name] = after[name].clone();
        }
    }
    let mut documents = installed.map_or_else(Vec::new, |installed| reused(planned, installed));
    documents.extend(
        items(&after["values"])
            .iter()
            .filter(|text| is_set(text))
            .cloned(),
    );
    arguments["values"] = documents.into();

    let mut variants = vec![arguments; if installed.is_some() { 2 } else { 1 }];
    for (variant, arguments) in variants.iter_mut().enumerate() {
        for name in SETTINGS.into_iter().filter(|name| is_set(&after[name])) {
            let settings = settings(&planned.before[name], &after[name], variant);
            arguments[name] = settings.ok_or_else(|| unknown(name))?.into();
        }
    }
    Ok(variants)
}

/// Returns None if more than a plain value is unknown.
fn settings(before: &Value, after: &Value, variant: usize) -> Option<Vec<Value>> {
    let mut settings: Vec<Value> = Vec::new();
    for setting in after.as_array()? {
        let name = &setting["name"];
        let mut own = json!({"name": name, "value": ""});
        for key in ["value", "type"] {
            if !setting[key].is_null() && setting[key] != "" {
                own[key] = setting[key].clone();
            }
        }
        if own["value"] == UNKNOWN {
            let old = items(before).iter().rfind(|old| old["name"] == *name);
            own["value"] = stand_in(old.map_or(&Value::Null, |old| &old["value"]), variant)?.into();
        }
        if name.is_null() || holds(&own, UNKNOWN) {
            return None;
        }
        // The data source takes these as a set, in which the last of two would not win.
        settings.retain(|earlier| earlier["name"] != *name);
        settings.push(own);
    }
    Some(settings)
}

/// A stand-in has the form of the old value, so that the chart's schema accepts it.
fn stand_in(old: &Value, variant: usize) -> Option<String> {
    Some(match (old.as_str(), variant) {
        (None, _) if old.is_array() => return None,
        (None, _) => format!("unknown{variant}"),
        (Some(old), 0) => old.to_owned(),
        (Some("true"), _) => "false".to_owned(),
        (Some("false"), _) => "true".to_owned(),
        (Some(old), _) => format!("{old}1"),
    })
}

/// The installed values that Helm puts beneath the new ones, as documents.
pub fn reused(planned: &PlannedRelease, installed: &InstalledRelease) -> Vec<Value> {
    let after = &planned.after;
    // The upgrade that `upgrade_install` makes of a create heeds neither argument.
    let is_update = !planned.before.is_null();
    let sources = if is_update && after["reset_values"] == true {
        Vec::new()
    } else if is_update && after["reuse_values"] == true {
        vec![&installed.defaults, &installed.values]
    } else if has_values(after) || sends_write_only(planned) {
        Vec::new()
    } else {
        // An upgrade that is given no values at all keeps the old ones.
        vec![&installed.values]
    };
    let sources = sources.into_iter().filter(|values| is_set(values));
    sources.map(|values| values.to_string().into()).collect()
}

pub fn has_values(arguments: &Value) -> bool {
    items(&arguments["values"]).iter().any(has_keys)
        || SETTINGS.iter().any(|name| is_set(&arguments[name]))
}

/// An upgrade gets the values of `set_wo` only along with a higher revision.
fn sends_write_only(planned: &PlannedRelease) -> bool {
    let revision = |arguments: &Value| arguments["set_wo_revision"].as_i64().unwrap_or_default();
    revision(&planned.after) > revision(&planned.before)
}

/// A plan lacks `set_wo`. This adds the `names` that the code gives it, as settings whose values are
/// not known yet.
pub fn add_write_only(
    planned: &mut PlannedRelease,
    names: &[String],
    installed: Option<&InstalledRelease>,
) {
    if installed.is_some() && !sends_write_only(planned) {
        return;
    }
    let add = |arguments: &mut Value, name: &str, value: &str| {
        let mut settings = items(&arguments["set_sensitive"]).to_vec();
        settings.push(json!({"name": name, "value": value}));
        arguments["set_sensitive"] = settings.into();
    };
    for name in names {
        add(&mut planned.after, name, UNKNOWN);
        // A switch or a number needs stand-ins of its own form.
        let pointer = format!("/{}", name.replace('.', "/"));
        if let Some(old) = installed.and_then(|installed| installed.values.pointer(&pointer))
            && (old.is_boolean() || old.is_number())
            && planned.before.is_object()
        {
            add(&mut planned.before, name, &old.to_string());
        }
    }
}

fn has_keys(document: &Value) -> bool {
    let mut lines = document.as_str().unwrap_or_default().lines().map(str::trim);
    lines.any(|line| !line.starts_with('#') && !["", "---", "{}", "null"].contains(&line))
}

pub fn has_unknown_settings(planned: &PlannedRelease) -> bool {
    SETTINGS
        .iter()
        .any(|name| holds(&planned.after[name], UNKNOWN))
}

/// Whether the upgrade may render anything else than the last one did. One that changes only
/// `timeout`, for example, does not.
pub fn changes_inputs(planned: &PlannedRelease) -> bool {
    let others = ["version", "postrender", "set_wo_revision", "reset_values"];
    let mut inputs = NEEDED.into_iter().chain(SETTINGS).chain(others);
    inputs.any(|name| changes(planned, name))
}

pub fn changes(planned: &PlannedRelease, name: &str) -> bool {
    let before = &planned.before[name];
    let after = &planned.after[name];
    before != after && (is_set(before) || is_set(after))
}

/// Version 2 of the provider has an empty text or list where version 3 has null.
pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(is_on) => *is_on,
        Value::Number(_) => true,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
