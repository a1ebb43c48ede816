//! The JSON syntax.
//!
//! Without a provider's schema, its nested blocks cannot be told from objects. They are read as
//! objects, which hold the same references.

use std::fmt;
use std::sync::Arc;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    Attribute, Block, Body, Expression, MAX_NESTING, Parsed, Place, SourceFile, SyntaxError,
    template,
};

/// A value that keeps what `serde_json::Value` drops: its place, and repeated keys.
struct Node {
    offset: usize,
    value: Json,
}

enum Json {
    Scalar(Expression),
    Array(Vec<Node>),
    Object(Vec<(String, Node)>),
}

type Object = [(String, Node)];

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

pub fn parse(file: &Arc<SourceFile>) -> Parsed<Body> {
    let raw = serde_json::from_str(&file.text).map_err(|error| {
        let line = error.line().checked_sub(2);
        let start = line.and_then(|line| file.line_starts.get(line));
        let offset = start.unwrap_or(&0) + error.column().saturating_sub(1);
        SyntaxError::new(offset, error.to_string())
    })?;
    let mut whole = Body::default();
    for (_, members) in objects(&node(&file.text, raw, 0)?)? {
        whole.blocks.extend(body(file, "", members)?.blocks);
    }
    Ok(whole)
}

fn node(text: &str, raw: &RawValue, depth: usize) -> Parsed<Node> {
    let raw = raw.get();
    let offset = raw.as_ptr().addr() - text.as_ptr().addr();
    if depth > MAX_NESTING {
        return Err(SyntaxError::too_deep(offset));
    }
    let invalid = |error: serde_json::Error| SyntaxError::new(offset, error.to_string());
    let child = |raw| node(text, raw, depth + 1);
    let value = match raw.as_bytes().first() {
        Some(b'{') => {
            let members = serde_json::Deserializer::from_str(raw).deserialize_map(Members);
            let members = members.map_err(invalid)?.into_iter();
            let members = members.map(|(name, raw)| Ok((name, child(raw)?)));
            Json::Object(members.collect::<Parsed<_>>()?)
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(raw).map_err(invalid)?;
            Json::Array(items.into_iter().map(child).collect::<Parsed<_>>()?)
        }
        Some(b'"') => Json::Scalar(Expression::String(
            serde_json::from_str(raw).map_err(invalid)?,
        )),
        Some(b'n') => Json::Scalar(Expression::Null),
        Some(b't' | b'f') => Json::Scalar(Expression::Bool(raw == "true")),
        _ => Json::Scalar(Expression::Number(raw.to_owned())),
    };
    Ok(Node { offset, value })
}

/// How many labels `name` has, if it is a block within a block of kind `parent`.
fn label_count(parent: &str, name: &str) -> Option<usize> {
    Some(match (parent, name) {
        ("", "resource" | "data" | "ephemeral" | "action") | ("check", "data") => 2,
        ("", "variable" | "output" | "module" | "provider" | "check")
        | ("terraform", "backend" | "state_store")
        | ("resource" | "removed", "provisioner")
        | ("resource" | "data" | "ephemeral" | "provider" | "content", "dynamic") => 1,
        ("", "terraform" | "locals" | "moved" | "removed" | "import")
        | ("terraform", "required_providers" | "cloud" | "encryption")
        | ("encryption", "state")
        | ("resource" | "data" | "ephemeral" | "module" | "removed", "lifecycle")
        | ("lifecycle", "action_trigger" | "precondition")
        | ("variable", "validation")
        | ("output", "precondition")
        | ("dynamic", "content") => 0,
        _ => return None,
    })
}

/// Where blocks are expected there may be one object, an array of them, or null.
fn objects(node: &Node) -> Parsed<Vec<(usize, &Object)>> {
    let items = match &node.value {
        Json::Scalar(Expression::Null) => &[],
        Json::Array(items) => items.as_slice(),
        _ => std::slice::from_ref(node),
    };
    let objects = items.iter().map(|item| match &item.value {
        Json::Object(members) => Ok((item.offset, members.as_slice())),
        _ => Err(SyntaxError::new(item.offset, "expected an object")),
    });
    objects.collect()
}

fn body(file: &Arc<SourceFile>, kind: &str, members: &Object) -> Parsed<Body> {
    let mut body = Body::default();
    for (name, node) in members.iter().filter(|(name, _)| name != "//") {
        if let Some(count) = label_count(kind, name) {
            blocks(file, name, Vec::new(), count, node, &mut body.blocks)?;
            continue;
        }
        let literal = matches!(
            kind,
            "variable" | "terraform" | "backend" | "cloud" | "state_store"
        ) || (kind, name.as_str()) == ("output", "description");
        body.attributes.push(Attribute {
            name: name.clone(),
            value: expression(node, literal)?,
            place: Place::new(file, node.offset..node.offset + 1),
        });
    }
    Ok(body)
}

fn blocks(
    file: &Arc<SourceFile>,
    kind: &str,
    labels: Vec<String>,
    count: usize,
    node: &Node,
    found: &mut Vec<Block>,
) -> Parsed<()> {
    for (offset, members) in objects(node)? {
        if labels.len() == count {
            found.push(Block {
                kind: kind.to_owned(),
                labels: labels.clone(),
                body: body(file, kind, members)?,
                place: Place::new(file, offset..offset + 1),
                end: None,
            });
            continue;
        }
        for (label, node) in members {
            let labels = labels.iter().chain([label]).cloned().collect();
            blocks(file, kind, labels, count, node, found)?;
        }
    }
    Ok(())
}

fn expression(node: &Node, literal: bool) -> Parsed<Expression> {
    let string = |text: &str| {
        if literal {
            return Ok(Expression::String(text.to_owned()));
        }
        template::parse(text).map_err(|error| SyntaxError::new(node.offset, error.message))
    };
    match &node.value {
        Json::Scalar(Expression::String(text)) => string(text),
        Json::Scalar(scalar) => Ok(scalar.clone()),
        Json::Array(items) => {
            let items = items.iter().map(|item| expression(item, literal));
            items.collect::<Parsed<_>>().map(Expression::Tuple)
        }
        Json::Object(members) => members
            .iter()
            .filter(|(key, _)| literal || key != "//")
            .map(|(key, value)| Ok((string(key)?, expression(value, literal)?)))
            .collect::<Parsed<_>>()
            .map(Expression::Object),
    }
}
