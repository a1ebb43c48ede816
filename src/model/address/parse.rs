//! Reads addresses from text.

use std::str::FromStr;

use super::{
    InstanceAddress, Key, Mode, ModuleInstance, ProviderAddress, ResourceAddress, ResourceName,
    Target,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not an address: {reason}")]
pub struct AddressError {
    pub text: String,
    pub reason: &'static str,
}

type Part = (String, Option<Key>);
type Parsed<T> = Result<T, &'static str>;

const SHAPE: &str = "write `module.NAME`, `TYPE.NAME` or `data.TYPE.NAME`";
const KEY: &str = "a key is a number or a string in double quotes, as in [0] or [\"a\"]";

fn with_text<T>(text: &str, parsed: Parsed<T>) -> Result<T, AddressError> {
    parsed.map_err(|reason| AddressError {
        text: text.to_owned(),
        reason,
    })
}

/// Splits `a.b["k"].c` into names with their keys.
fn parts(mut text: &str) -> Parsed<Vec<Part>> {
    let mut parts = Vec::new();
    loop {
        let in_name = |c: char| {
            c.is_alphanumeric() || c == '_' || c == '-' || !(c.is_ascii() || c.is_whitespace())
        };
        let (name, mut rest) = text.split_at(text.find(|c| !in_name(c)).unwrap_or(text.len()));
        if name.is_empty() {
            return Err(SHAPE);
        }
        let key = match rest.strip_prefix('[') {
            Some(inside) => {
                let (key, after) = key(inside)?;
                rest = after.strip_prefix(']').ok_or(KEY)?;
                Some(key)
            }
            None => None,
        };
        parts.push((name.to_owned(), key));
        if rest.is_empty() {
            return Ok(parts);
        }
        text = rest.strip_prefix('.').ok_or(SHAPE)?;
    }
}

fn key(text: &str) -> Parsed<(Key, &str)> {
    let Some(mut rest) = text.strip_prefix('"') else {
        let (digits, rest) = text.split_at(text.find(']').ok_or(KEY)?);
        return Ok((Key::Index(digits.parse().map_err(|_| KEY)?), rest));
    };
    let mut name = String::new();
    loop {
        if rest.starts_with("$${") || rest.starts_with("%%{") {
            name.push_str(&rest[1..3]);
            rest = &rest[3..];
            continue;
        }
        let mut characters = rest.chars();
        match characters.next().ok_or(KEY)? {
            '"' => return Ok((Key::Name(name), characters.as_str())),
            '\\' => name.push(escape(&mut characters).ok_or(KEY)?),
            other => name.push(other),
        }
        rest = characters.as_str();
    }
}

fn escape(characters: &mut std::str::Chars<'_>) -> Option<char> {
    let digits = match characters.next()? {
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        literal @ ('"' | '\\') => return Some(literal),
        'u' => 4,
        'U' => 8,
        _ => return None,
    };
    let hex: String = characters.take(digits).collect();
    char::from_u32(u32::from_str_radix(&hex, 16).ok()?)
}

fn module_calls(mut parts: &[Part]) -> (ModuleInstance, &[Part]) {
    let mut calls = Vec::new();
    while let [(word, None), call, rest @ ..] = parts
        && word == "module"
    {
        calls.push(call.clone());
        parts = rest;
    }
    (ModuleInstance(calls), parts)
}

fn target(text: &str) -> Parsed<Target> {
    let parts = parts(text)?;
    let (module, rest) = module_calls(&parts);
    let (mode, rest) = match rest {
        [] => return Ok(Target::Module(module)),
        [(word, None), rest @ ..] if word == "data" => (Mode::Data, rest),
        [(word, None), rest @ ..] if word == "ephemeral" => (Mode::Ephemeral, rest),
        _ => (Mode::Managed, rest),
    };
    let [(r#type, None), (name, key)] = rest else {
        return Err(SHAPE);
    };
    let resource = ResourceName {
        mode,
        r#type: r#type.clone(),
        name: name.clone(),
    };
    Ok(Target::Resource(InstanceAddress {
        module,
        resource,
        key: key.clone(),
    }))
}

impl FromStr for Target {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        with_text(text, target(text))
    }
}

impl FromStr for InstanceAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        match text.parse()? {
            Target::Resource(instance) => Ok(instance),
            Target::Module(_) => with_text(text, Err("it names a module, not a resource")),
        }
    }
}

/// Keys are dropped.
impl FromStr for ResourceAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        Ok(text.parse::<InstanceAddress>()?.block())
    }
}

/// Empty text is the root module.
impl FromStr for ModuleInstance {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        match text.parse()? {
            Target::Module(module) => Ok(module),
            Target::Resource(_) => with_text(text, Err("it names a resource, not a module")),
        }
    }
}

/// Reads the form that a state holds: `module.m.provider["host/namespace/type"].alias["key"]`.
impl FromStr for ProviderAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        with_text(text, provider(text))
    }
}

fn provider(text: &str) -> Parsed<ProviderAddress> {
    let parts = parts(text)?;
    let (module, rest) = module_calls(&parts);
    let (source, alias) = match rest {
        [(word, Some(Key::Name(source))), alias @ ..] if word == "provider" && alias.len() < 2 => {
            (source, alias.first())
        }
        _ => return Err("a provider is written `provider[\"SOURCE\"]`"),
    };
    let without_host = match source.split_once('/') {
        Some((_, rest)) if rest.contains('/') => rest,
        _ => source,
    };
    Ok(ProviderAddress {
        module: module.path(),
        source: without_host.to_lowercase(),
        alias: alias.map(|(name, _)| name.clone()),
        key: alias.and_then(|(_, key)| key.clone()),
    })
}
