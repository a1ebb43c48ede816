//! Takes a block apart into members that are evaluated separately.

use std::collections::BTreeMap;

use super::code::{Code, Gaps};
use super::definitions::{Definitions, Position, iterator};
use crate::model::address::{InstanceAddress, Key, ModuleInstance};
use crate::project::workspace::condition_checks::Question;
use crate::project::workspace::providers::META_ARGUMENTS;
use crate::project::workspace::syntax::{Block, Body, Expression};
use crate::project::workspace::tree::{ROOT, ScopeId};

/// How to rebuild a value from the answers of `console`.
pub enum Shape {
    Unknown,
    /// The answer of this number, without the members that are unknown.
    Answer(usize, UnknownMembers),
    Object(Vec<(String, Shape)>),
    /// The nested blocks of one kind.
    Blocks(Vec<Nested>),
}

/// The path of keys to each unknown member.
pub type UnknownMembers = Vec<Vec<String>>;

pub struct Nested {
    /// A `dynamic` block has a list here, whose length is the number of its iterations.
    pub repeats: Option<Shape>,
    pub content: Shape,
}

pub struct Shaper<'s, 'a> {
    definitions: &'s mut Definitions<'a>,
    /// The expressions to evaluate, by the number of their answer.
    members: &'s mut Vec<String>,
    /// The `for` clause of each `dynamic` block around the current member. Each clause wraps the
    /// member's answer in one more list.
    loops: Vec<String>,
}

impl<'s, 'a> Shaper<'s, 'a> {
    pub fn new(definitions: &'s mut Definitions<'a>, members: &'s mut Vec<String>) -> Self {
        Self {
            definitions,
            members,
            loops: Vec::new(),
        }
    }

    pub fn provider(&mut self, scope: ScopeId, body: &'a Body, key: Option<Key>) -> Shape {
        let mut position = self.definitions.unkeyed(scope);
        position.each = key.map(|key| (key, body.get("for_each")));
        self.body(&position, body, &|name| !META_ARGUMENTS.contains(&name))
    }

    /// The keys of a block's `for_each`. Its values may have gaps.
    pub fn keys(&mut self, scope: ScopeId, body: &Body) -> Shape {
        let position = self.definitions.unkeyed(scope);
        let all = body
            .get("for_each")
            .map(|all| self.definitions.code(&position, all));
        let all = all.filter(|all| !matches!(all.gaps, Gaps::All));
        let keys = all.map(|all| format!("[for k, v in {} : k]", all.text));
        Shape::Object(vec![("value".to_owned(), self.member(keys.into()))])
    }

    pub fn output(&mut self, value: Option<&Expression>) -> Shape {
        let code = value.and_then(|value| {
            let position = self.definitions.unkeyed(ROOT);
            self.definitions.code(&position, value).whole()
        });
        Shape::Object(vec![("value".to_owned(), self.member(code.into()))])
    }

    pub fn argument(
        &mut self,
        scope: ScopeId,
        address: &InstanceAddress,
        body: &'a Body,
        name: &str,
    ) -> Shape {
        let position = position_of(scope, address, body);
        let code = match body.get(name) {
            Some(value) => self.definitions.code(&position, value).whole().into(),
            None if body
                .blocks
                .iter()
                .any(|block| block.effective_kind() == name) =>
            {
                Code::unknown()
            }
            None => Code::known("null"),
        };
        Shape::Object(vec![("value".to_owned(), self.member(code))])
    }

    /// A condition in one instance, or else the keys of the block's instances. An instance without a
    /// key has null.
    pub fn condition(&mut self, question: Question<'a>) -> Shape {
        let block = question.block;
        let position = Position {
            scope: question.scope,
            instance: question.instance,
            each: question.key.map(|key| (key, block.get("for_each"))),
            iterators: Vec::new(),
        };
        let mut code = |expression| self.definitions.code(&position, expression);
        let text = if let Some(condition) = question.condition {
            code(condition)
                .whole()
                .map(|holds| format!("tobool({holds})"))
        } else if let Some(count) = block.get("count") {
            code(count).whole().map(|count| format!("range({count})"))
        } else if let Some(for_each) = block.get("for_each") {
            // Only the keys matter, so the values may have gaps.
            let all = Some(code(for_each)).filter(|all| !matches!(all.gaps, Gaps::All));
            all.map(|all| format!("[for k, v in {} : k]", all.text))
        } else {
            let enabled = block.enabled().and_then(|enabled| code(enabled).whole());
            enabled.map(|enabled| format!("[for _ in [0] : null if {enabled}]"))
        };
        Shape::Object(vec![("value".to_owned(), self.member(text.into()))])
    }

    pub fn arguments(
        &mut self,
        scope: ScopeId,
        address: &InstanceAddress,
        body: &'a Body,
        names: &[&str],
    ) -> Shape {
        let position = position_of(scope, address, body);
        self.body(&position, body, &|name| names.contains(&name))
    }

    /// The keys of the instances of a resource or a module call in this instance of its module.
    pub fn instance_keys(
        &mut self,
        scope: ScopeId,
        module: ModuleInstance,
        body: &'a Body,
    ) -> Shape {
        self.condition(Question {
            scope,
            instance: module,
            key: None,
            block: body,
            condition: None,
        })
    }

    fn body(
        &mut self,
        position: &Position<'a>,
        body: &Body,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Shape {
        let mut members = Vec::new();
        for attribute in &body.attributes {
            if is_wanted(&attribute.name) {
                let shape = self.value(position, &attribute.value);
                members.push((attribute.name.clone(), shape));
            }
        }
        let mut kinds: BTreeMap<&str, Vec<Nested>> = BTreeMap::new();
        for block in &body.blocks {
            if !is_wanted(block.effective_kind()) {
                continue;
            }
            let nested = self.nested(position, block);
            kinds
                .entry(block.effective_kind())
                .or_default()
                .push(nested);
        }
        let kinds = kinds.into_iter();
        members.extend(kinds.map(|(kind, blocks)| (kind.to_owned(), Shape::Blocks(blocks))));
        Shape::Object(members)
    }

    fn nested(&mut self, position: &Position<'a>, block: &Block) -> Nested {
        let Some(name) = block.iterator() else {
            let repeats = None;
            let content = self.body(position, &block.body, &|_| true);
            return Nested { repeats, content };
        };
        let collection = block.body.get("for_each");
        let collection = collection.and_then(|all| self.definitions.code(position, all).whole());
        let (Some(all), Some(content)) = (collection, block.body.blocks("content").next()) else {
            let repeats = Some(Shape::Unknown);
            let content = Shape::Unknown;
            return Nested { repeats, content };
        };
        let pairs = format!("[for k, v in {all} : {{key = k, value = v}}]");
        let head = format!("for {} in {pairs}", iterator(&name));
        let mut inside = position.clone();
        inside.iterators.push(name);
        self.loops.push(head);
        let repeats = Some(self.member(Code::known("null")));
        let content = self.body(&inside, &content.body, &|_| true);
        self.loops.pop();
        Nested { repeats, content }
    }

    fn value(&mut self, position: &Position<'a>, value: &Expression) -> Shape {
        match value {
            Expression::Object(members) if members.iter().all(|(key, _)| key.text().is_some()) => {
                let members = members.iter();
                let last: BTreeMap<_, _> = members
                    .filter_map(|(key, value)| Some((key.text()?, value)))
                    .collect();
                let shapes = last
                    .into_iter()
                    .map(|(name, value)| (name.to_owned(), self.value(position, value)));
                Shape::Object(shapes.collect())
            }
            _ => {
                let code = self.definitions.code(position, value);
                self.member(code)
            }
        }
    }

    fn member(&mut self, code: Code) -> Shape {
        if matches!(code.gaps, Gaps::All) {
            return Shape::Unknown;
        }
        let loops = self.loops.iter().rev();
        let text = loops.fold(code.text, |inner, head| format!("[{head} : {inner}]"));
        self.members.push(text);
        Shape::Answer(self.members.len() - 1, unknown_members(&code.gaps))
    }
}

fn position_of<'a>(scope: ScopeId, address: &InstanceAddress, body: &'a Body) -> Position<'a> {
    Position {
        scope,
        instance: address.module.clone(),
        each: address.key.clone().map(|key| (key, body.get("for_each"))),
        iterators: Vec::new(),
    }
}

fn unknown_members(gaps: &Gaps) -> UnknownMembers {
    match gaps {
        Gaps::None => Vec::new(),
        Gaps::All => vec![Vec::new()],
        Gaps::Members(members, _) => members
            .iter()
            .flat_map(|(name, gaps)| {
                let paths = unknown_members(gaps).into_iter();
                paths.map(move |path| [vec![name.clone()], path].concat())
            })
            .collect(),
    }
}
