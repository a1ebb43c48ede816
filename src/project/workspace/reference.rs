//! What the names in a block refer to.

use super::syntax::{Block, Body, Expression, Step};
use crate::model::address::{Key, Mode, ResourceName, Target};

#[derive(Debug)]
pub enum Referent<'a> {
    Variable(&'a str),
    Local(&'a str),
    Module(&'a str),
    Resource(ResourceName),
    /// A value that Terraform provides, such as `each.key` or `path.module`.
    Context(&'a str, &'a str),
}

/// What a name refers to, and the steps that are left after that.
pub fn resolve<'a>(root: &'a str, steps: &'a [Step]) -> Option<(Referent<'a>, &'a [Step])> {
    let [Step::Attribute(first), rest @ ..] = steps else {
        return None;
    };
    let resource = |mode, r#type: &str, name: &str| {
        Referent::Resource(ResourceName {
            mode,
            r#type: r#type.to_owned(),
            name: name.to_owned(),
        })
    };
    Some(match (root, rest) {
        ("var", _) => (Referent::Variable(first), rest),
        ("local", _) => (Referent::Local(first), rest),
        ("module", _) => (Referent::Module(first), rest),
        ("each" | "count" | "path" | "terraform" | "tofu" | "self", _) => {
            (Referent::Context(root, first), rest)
        }
        ("data", [Step::Attribute(name), rest @ ..]) => (resource(Mode::Data, first, name), rest),
        ("ephemeral", [Step::Attribute(name), rest @ ..]) => {
            (resource(Mode::Ephemeral, first, name), rest)
        }
        ("resource", [Step::Attribute(name), rest @ ..]) => {
            (resource(Mode::Managed, first, name), rest)
        }
        _ => (resource(Mode::Managed, root, first), rest),
    })
}

/// The instance key in a step, if it is a literal.
pub fn instance_key(step: &Step) -> Option<Key> {
    match step {
        Step::Index(Expression::String(name)) => Some(Key::Name(name.clone())),
        _ => step.key()?.parse().ok().map(Key::Index),
    }
}

/// The address in a `moved`, `removed` or `import` block. Computed keys are dropped.
pub fn target(expression: &Expression) -> Option<Target> {
    let Expression::Name(mut text, steps) = expression.unquoted() else {
        return None;
    };
    for step in &steps {
        match (instance_key(step), step) {
            (Some(key), _) => text.push_str(&key.to_string()),
            (None, Step::Attribute(name)) => text.extend([".", name]),
            (None, _) => {}
        }
    }
    text.strip_prefix("resource.").unwrap_or(&text).parse().ok()
}

/// Visits the free names of a body and its nested blocks, except under the names in `skip`.
pub fn body_names<'a>(body: &'a Body, skip: &[&str], visit: &mut dyn FnMut(&'a str, &'a [Step])) {
    for attribute in &body.attributes {
        if !skip.contains(&attribute.name.as_str()) {
            attribute.value.names(&mut |root, steps| visit(root, steps));
        }
    }
    for block in &body.blocks {
        if !skip.contains(&block.kind.as_str()) {
            block_names(block, visit);
        }
    }
}

fn block_names<'a>(block: &'a Block, visit: &mut dyn FnMut(&'a str, &'a [Step])) {
    let Some(iterator) = block.iterator() else {
        return body_names(&block.body, &[], visit);
    };
    if let Some(collection) = block.body.get("for_each") {
        collection.names(&mut |root, steps| visit(root, steps));
    }
    body_names(&block.body, &["for_each"], &mut |root, steps| {
        if root != iterator {
            visit(root, steps);
        }
    });
}
