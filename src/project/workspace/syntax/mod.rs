//! HCL's native and JSON syntax, read into one tree.
//!
//! The native parser is our own because `hcl-edit` refuses files that Terraform accepts: a
//! repeated object key, or a line break at an operator in a `for` expression.

mod expression;
mod json;
mod native;
mod template;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::WorkspaceError;
use crate::model::problem::{Location, Snippet};

/// Bounds the recursion of the parsers, and so of all that walks their trees.
pub const MAX_NESTING: usize = 100;

#[derive(Debug)]
pub struct SourceFile {
    path: PathBuf,
    text: Arc<str>,
    line_starts: Vec<usize>,
}

/// A range of bytes in a source file.
#[derive(Clone, Debug)]
pub struct Place {
    file: Arc<SourceFile>,
    span: Range<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Body {
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: String,
    pub value: Expression,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub kind: String,
    pub labels: Vec<String>,
    pub body: Body,
    /// The place of the block's kind and labels.
    pub place: Place,
    /// The place of the closing brace. It is not recorded for a JSON file.
    pub end: Option<Place>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Null,
    Bool(bool),
    Number(String),
    String(String),
    /// Parts to join into a string. Directives have become conditionals and `for` expressions.
    Template(Vec<Expression>),
    Tuple(Vec<Expression>),
    Object(Vec<(Expression, Expression)>),
    /// A name that no `for` binds, with the steps after it.
    Name(String, Vec<Step>),
    /// A name that a `for` binds.
    Bound(String),
    Traversal(Box<Expression>, Vec<Step>),
    Call {
        function: String,
        arguments: Vec<Expression>,
        expand_last: bool,
    },
    Unary(char, Box<Expression>),
    /// Operands and the operators between them, as written. The list is flat, so that a long chain
    /// does not make a deep tree.
    Operations(Vec<Expression>, Vec<&'static str>),
    /// The condition and its two results.
    Conditional(Box<[Expression; 3]>),
    For(Box<For>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct For {
    pub key_name: Option<String>,
    pub value_name: String,
    pub collection: Expression,
    /// The key is set if the result is an object.
    pub key: Option<Expression>,
    pub value: Expression,
    pub grouped: bool,
    pub condition: Option<Expression>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// `.name`, or the legacy index `.0`.
    Attribute(String),
    Index(Expression),
    /// `[*]`
    Splat,
    /// `.*`
    AttributeSplat,
}

/// A syntax error at a byte offset.
#[derive(Debug)]
struct SyntaxError {
    offset: usize,
    message: String,
}

type Parsed<T> = Result<T, SyntaxError>;

impl SyntaxError {
    fn new(offset: usize, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { offset, message }
    }

    fn too_deep(offset: usize) -> Self {
        let message = format!("nesting goes beyond the limit of {MAX_NESTING} levels");
        Self::new(offset, message)
    }
}

/// Reads a file in the syntax that its name implies.
pub fn parse(path: PathBuf, text: &str) -> Result<Body, WorkspaceError> {
    let is_json = path.extension().is_some_and(|ending| ending == "json");
    let line_starts = text.match_indices('\n').map(|(at, _)| at + 1).collect();
    let file = Arc::new(SourceFile {
        path,
        text: text.into(),
        line_starts,
    });
    let parsed = if is_json {
        json::parse(&file)
    } else {
        native::parse(&file)
    };
    parsed.map_err(|error| {
        let start = text.floor_char_boundary(error.offset);
        let place = Place::new(&file, start..text.ceil_char_boundary(start + 1));
        place.invalid(
            format!("cannot parse {}: {}", place.location(), error.message),
            "correct the file; `terraform validate` may say more",
        )
    })
}

impl Place {
    fn new(file: &Arc<SourceFile>, span: Range<usize>) -> Self {
        let file = Arc::clone(file);
        Self { file, span }
    }

    pub fn location(&self) -> Location {
        let starts = &self.file.line_starts;
        Location {
            file: self.file.path.clone(),
            line: 1 + starts.partition_point(|start| *start <= self.span.start),
        }
    }

    pub fn snippet(&self) -> Box<Snippet> {
        Box::new(Snippet {
            file: self.file.path.clone(),
            source: Arc::clone(&self.file.text),
            span: self.span.clone(),
        })
    }

    pub fn invalid(&self, message: impl Into<String>, hint: &'static str) -> WorkspaceError {
        WorkspaceError::Invalid {
            message: message.into(),
            hint,
            snippet: self.snippet(),
        }
    }
}

impl Body {
    pub fn get(&self, name: &str) -> Option<&Expression> {
        let found = self.attributes.iter().find(|found| found.name == name);
        found.map(|attribute| &attribute.value)
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        match self.get(name)? {
            Expression::Bool(value) => Some(*value),
            Expression::String(text) => text.parse().ok(),
            _ => None,
        }
    }

    pub fn blocks<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Block> {
        self.blocks.iter().filter(move |block| block.kind == kind)
    }

    /// `count` or `for_each`.
    pub fn repetition(&self) -> Option<&Expression> {
        self.get("count").or_else(|| self.get("for_each"))
    }

    pub fn lifecycle(&self) -> Option<&Self> {
        self.blocks("lifecycle").next().map(|block| &block.body)
    }

    /// OpenTofu's `lifecycle { enabled = ... }`.
    pub fn enabled(&self) -> Option<&Expression> {
        self.lifecycle()?.get("enabled")
    }
}

impl Block {
    /// The block's kind. For `dynamic "exec"`, that is `exec`.
    pub fn effective_kind(&self) -> &str {
        match self.labels.first() {
            Some(label) if self.kind == "dynamic" => label,
            _ => &self.kind,
        }
    }

    /// The name that a `dynamic` block binds in its content.
    pub fn iterator(&self) -> Option<String> {
        if self.kind != "dynamic" {
            return None;
        }
        let written = self
            .body
            .get("iterator")
            .and_then(Expression::leading_names);
        let name = written.and_then(|mut names| names.pop());
        Some(name.unwrap_or_else(|| self.effective_kind().into()))
    }
}

impl Expression {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The text of a literal that is used as a key.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::String(text) | Self::Number(text) => Some(text),
            _ => None,
        }
    }

    /// Parses a string as an expression. JSON and the legacy syntax put an address or a type in
    /// quotes.
    pub fn unquoted(&self) -> Self {
        match self {
            Self::String(text) => native::parse_expression(text).unwrap_or_else(|_| self.clone()),
            Self::Tuple(items) => Self::Tuple(items.iter().map(Self::unquoted).collect()),
            _ => self.clone(),
        }
    }

    /// The names before the first index, such as `a` and `b` in `a.b[key]`. The expression may be
    /// quoted.
    pub fn leading_names(&self) -> Option<Vec<String>> {
        let Self::Name(root, steps) = self.unquoted() else {
            return None;
        };
        let rest = steps.into_iter().map_while(|step| match step {
            Step::Attribute(name) => Some(name),
            _ => None,
        });
        Some([root].into_iter().chain(rest).collect())
    }

    /// The expressions directly inside this one.
    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Null | Self::Bool(_) | Self::Number(_) | Self::String(_) | Self::Bound(_) => {
                Vec::new()
            }
            Self::Template(items) | Self::Tuple(items) | Self::Operations(items, _) => {
                items.iter().collect()
            }
            Self::Call { arguments, .. } => arguments.iter().collect(),
            Self::Object(members) => members
                .iter()
                .flat_map(|(key, value)| [key, value])
                .collect(),
            Self::Name(_, steps) => steps.iter().filter_map(Step::index).collect(),
            Self::Traversal(base, steps) => {
                let indexes = steps.iter().filter_map(Step::index);
                indexes.chain([&**base]).collect()
            }
            Self::Unary(_, operand) => vec![operand],
            Self::Conditional(parts) => parts.iter().collect(),
            Self::For(each) => [&each.collection, &each.value]
                .into_iter()
                .chain(&each.key)
                .chain(&each.condition)
                .collect(),
        }
    }

    /// Visits every free name.
    pub fn names<'a>(&'a self, visit: &mut impl FnMut(&'a str, &'a [Step])) {
        if let Self::Name(root, steps) = self {
            visit(root, steps);
        }
        for child in self.children() {
            child.names(visit);
        }
    }
}

impl Step {
    pub fn index(&self) -> Option<&Expression> {
        match self {
            Self::Index(index) => Some(index),
            _ => None,
        }
    }

    /// The member that this selects, if that is known without evaluating anything.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Attribute(name) => Some(name),
            Self::Index(index) => index.key(),
            Self::Splat | Self::AttributeSplat => None,
        }
    }
}
