//! Writes an expression that does what a module's `variable` block does to its argument: it applies
//! the defaults and converts the type.

use super::code::{Code, quote};
use super::translate::literal;
use crate::project::workspace::syntax::{Body, Expression};

/// The value of a variable, given the call's argument.
///
/// If the value `may_be_unknown` in part, a map is left as an object. The conversion to a map is
/// wrapped in `try`, which would make all its members unknown.
pub fn variable_value(declared: &Body, argument: Option<Code>, may_be_unknown: bool) -> Code {
    let default = declared.get("default").and_then(literal);
    let given = match (argument, default) {
        (Some(argument), Some(default)) if declared.flag("nullable") == Some(false) => {
            argument.map(|value| or_default(value, &default))
        }
        (Some(argument), _) => argument,
        (None, default) => default.into(),
    };
    match declared.get("type") {
        Some(r#type) => given.map(|value| convert_as(value, &r#type.unquoted(), may_be_unknown)),
        None => given,
    }
}

fn or_default(value: &str, default: &str) -> String {
    format!("[for v in [{value}] : [v, {default}][v == null ? 1 : 0]][0]")
}

fn convert(value: &str, r#type: &Expression) -> String {
    convert_as(value, r#type, false)
}

fn convert_as(value: &str, r#type: &Expression, stays_object: bool) -> String {
    let (kind, inner) = match r#type {
        Expression::Name(name, _) if matches!(name.as_str(), "string" | "number" | "bool") => {
            return format!("to{name}({value})");
        }
        Expression::Call {
            function,
            arguments,
            ..
        } => (function.as_str(), arguments.as_slice()),
        _ => return value.to_owned(),
    };
    let converted = match (kind, inner) {
        ("list" | "set", [item]) => {
            format!("[for v in v : {}]", convert("v", item))
        }
        ("map", [item]) => format!("{{for k, v in v : k => {}}}", convert("v", item)),
        ("object", [Expression::Object(members)]) => {
            let members = members.iter().filter_map(|(name, r#type)| {
                let name = quote(name.key()?);
                let member = member(&format!("try(v[{name}], null)"), r#type);
                Some(format!("{name} = {member}"))
            });
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        _ => return value.to_owned(),
    };
    // If some elements are null and others are objects, they may have no common type. The
    // conversion then fails, and the value is kept as it is.
    let converted = match kind {
        "object" => converted,
        "map" if stays_object => converted,
        _ => format!("[for v in [{converted}] : try(to{kind}(v), v)][0]"),
    };
    format!("[for v in [{value}] : v == null ? null : {converted}][0]")
}

fn member(value: &str, r#type: &Expression) -> String {
    match r#type {
        Expression::Call {
            function,
            arguments,
            ..
        } if function == "optional" && !arguments.is_empty() => {
            match arguments.get(1).and_then(literal) {
                Some(default) => convert(&or_default(value, &default), &arguments[0]),
                None => convert(value, &arguments[0]),
            }
        }
        _ => convert(value, r#type),
    }
}
