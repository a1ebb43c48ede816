//! Rewrites an expression for the scratch configuration, replacing its names and file paths.

use std::collections::BTreeMap;

use super::code::{Code, Gaps, quote};
use crate::project::workspace::syntax::{Expression, For, Step};

/// Functions whose first argument is a path, relative to the folder that Terraform runs in.
const PATH_FUNCTIONS: [&str; 12] = [
    "abspath",
    "file",
    "filebase64",
    "filebase64sha256",
    "filebase64sha512",
    "fileexists",
    "filemd5",
    "fileset",
    "filesha1",
    "filesha256",
    "filesha512",
    "templatefile",
];

/// Functions that test whether a value is ephemeral or sensitive. A projection loses those marks.
const MARK_FUNCTIONS: [&str; 2] = ["ephemeralasnull", "issensitive"];

/// Says what the free names of an expression stand for.
pub trait Names {
    /// The code for a name, and the steps that are left to apply to it.
    fn name<'e>(&mut self, root: &'e str, steps: &'e [Step]) -> (Code, &'e [Step]);
    /// The folder that relative paths start from.
    fn root_folder(&self) -> String;
    /// Whether a module's map is written as an object, whose members may differ in type.
    fn has_maps_as_objects(&self) -> bool {
        false
    }
    /// The text of a call with this function and these arguments, if it needs none of the changes
    /// that a scratch configuration does.
    fn call(&self, _function: &str, _arguments: &str) -> Option<String> {
        None
    }
}

struct Verbatim;

impl Names for Verbatim {
    fn name<'e>(&mut self, root: &'e str, steps: &'e [Step]) -> (Code, &'e [Step]) {
        (Code::known(root), steps)
    }

    fn root_folder(&self) -> String {
        ".".to_owned()
    }
}

/// Translates a variable's type or default, which cannot refer to anything.
pub fn literal(expression: &Expression) -> Option<String> {
    translate(&mut Verbatim, expression).whole()
}

pub fn translate(names: &mut dyn Names, expression: &Expression) -> Code {
    match expression {
        Expression::Null => Code::known("null"),
        Expression::Bool(value) => Code::known(value.to_string()),
        Expression::Number(text) => Code::known(text),
        Expression::String(text) => Code::string(text),
        Expression::Bound(name) => Code::known(bound(name)),
        Expression::Name(root, steps) => {
            let (base, rest) = names.name(root, steps);
            traverse(names, base, rest)
        }
        Expression::Traversal(base, steps) => {
            let base = translate(names, base).map(|base| format!("({base})"));
            traverse(names, base, steps)
        }
        Expression::Object(members) if members.iter().all(|(key, _)| key.text().is_some()) => {
            let members = members
                .iter()
                .filter_map(|(key, value)| Some((key.text()?.to_owned(), translate(names, value))));
            Code::object(members.collect::<BTreeMap<_, _>>())
        }
        _ => {
            // All parts are visited, even after an unknown one, so one pass finds all their names.
            let parts: Vec<Code> = expression
                .children()
                .into_iter()
                .map(|child| translate(names, child))
                .collect();
            let parts: Option<Vec<String>> = parts.into_iter().map(Code::whole).collect();
            parts
                .and_then(|parts| join(names, expression, parts))
                .into()
        }
    }
}

/// A prefix keeps the user's names apart from `local`, `var` and those of generated loops.
fn bound(name: &str) -> String {
    format!("for_{name}")
}

fn traverse(names: &mut dyn Names, mut code: Code, steps: &[Step]) -> Code {
    for step in steps {
        code.gaps = code.gaps.member(step.key());
        match step {
            Step::Attribute(name) => code.text.extend([".", name]),
            Step::Splat => code.text.push_str("[*]"),
            Step::AttributeSplat => code.text.push_str(".*"),
            Step::Index(index) => match translate(names, index).whole() {
                Some(index) => code.text.extend(["[", &index, "]"]),
                None => code.gaps = Gaps::All,
            },
        }
    }
    match code.gaps {
        Gaps::All => Code::unknown(),
        _ => code,
    }
}

/// Writes an expression from `parts`, which are its translated children.
fn join(names: &dyn Names, expression: &Expression, mut parts: Vec<String>) -> Option<String> {
    Some(match (expression, parts.as_slice()) {
        // Without the empty last part, a lone interpolation would keep its type and not be a
        // string.
        (Expression::Template(_), _) => format!("\"${{{}}}${{\"\"}}\"", parts.join("}${")),
        (Expression::Tuple(_), _) => format!("[{}]", parts.join(", ")),
        (Expression::Object(_), _) => {
            let (pairs, _) = parts.as_chunks();
            let pairs = pairs
                .iter()
                .map(|[key, value]| format!("({key}) = {value}"));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        (Expression::Unary(sign, _), [operand]) => format!("({sign}{operand})"),
        // With `{}` in one branch, a conditional would require all members of the other branch to
        // have one type. `concat` does not.
        (Expression::Conditional(_), [condition, yes, no])
            if names.has_maps_as_objects() && (yes == "{}" || no == "{}") =>
        {
            let branch = |value, sign| format!("[for _ in [0] : {value} if {sign}{condition}]");
            format!("concat({}, {})[0]", branch(yes, ""), branch(no, "!"))
        }
        (Expression::Conditional(_), [condition, yes, no]) => {
            format!("({condition} ? {yes} : {no})")
        }
        (Expression::Operations(_, operators), [first, rest @ ..]) => {
            let rest = operators.iter().zip(rest);
            let rest: String = rest.flat_map(|(op, next)| [" ", op, " ", next]).collect();
            format!("({first}{rest})")
        }
        (Expression::For(each), [collection, value, rest @ ..]) => {
            comprehension(each, collection, value, rest)
        }
        (
            Expression::Call {
                function,
                expand_last,
                ..
            },
            _,
        ) => {
            let dots = if *expand_last { " ..." } else { "" };
            if let Some(call) = names.call(function, &(parts.join(", ") + dots)) {
                return Some(call);
            }
            let function = function.strip_prefix("core::").unwrap_or(function);
            if function.contains("::") || MARK_FUNCTIONS.contains(&function) {
                return None;
            }
            if PATH_FUNCTIONS.contains(&function) {
                let path = parts.first_mut()?;
                *path = from_root(path, &names.root_folder());
            }
            format!("{function}({}{dots})", parts.join(", "))
        }
        _ => return None,
    })
}

/// `rest` is the key, if there is one, and then the condition, if there is one.
fn comprehension(each: &For, collection: &str, value: &str, rest: &[String]) -> String {
    let variables = each.key_name.iter().chain([&each.value_name]);
    let variables: Vec<String> = variables.map(|name| bound(name)).collect();
    let head = format!("for {} in {collection}", variables.join(", "));
    let condition = match rest.last() {
        Some(condition) if each.condition.is_some() => format!(" if {condition}"),
        _ => String::new(),
    };
    let dots = if each.grouped { " ..." } else { "" };
    match rest.first() {
        Some(key) if each.key.is_some() => {
            format!("{{{head} : {key} => {value}{dots}{condition}}}")
        }
        _ => format!("[{head} : {value}{condition}]"),
    }
}

fn from_root(path: &str, root: &str) -> String {
    let root = quote(&format!("{root}/"));
    let is_anchored = r#"startswith(p, "/") || startswith(p, "~")"#;
    format!(r#"[for p in [{path}] : {is_anchored} ? p : join("", [{root}, p])][0]"#)
}
