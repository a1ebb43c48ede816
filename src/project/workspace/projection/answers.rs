//! Reassembles a block from the answers that `console` gave for its members.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};

use super::Evaluated;
use super::shape::{Nested, Shape, UnknownMembers};

impl Shape {
    pub fn read(&self, answers: &HashMap<usize, Value>) -> Evaluated {
        let mut reading = Reading {
            answers,
            names: Vec::new(),
            indexes: Vec::new(),
            unknown: BTreeSet::new(),
        };
        let values = match reading.value(self) {
            Some(Value::Object(values)) => values,
            _ => Map::new(),
        };
        let unknown = reading.unknown;
        Evaluated { values, unknown }
    }
}

impl Evaluated {
    /// Takes each argument from `other`, unless `other` lacks a part of it that is known here.
    pub fn prefer(&mut self, other: Self) {
        for (argument, value) in other.values {
            let gaps = other.unknown.iter().filter(|gap| lies_in(gap, &argument));
            let is_old = |gap: &String| self.unknown.iter().any(|own| lies_in(gap, own));
            if gaps.clone().all(is_old) {
                self.unknown.retain(|own| !lies_in(own, &argument));
                self.unknown.extend(gaps.cloned());
                self.values.insert(argument, value);
            }
        }
    }
}

/// Whether a dotted name is `outer` or lies inside it, as `kubernetes.token` does in `kubernetes`.
fn lies_in(name: &str, outer: &str) -> bool {
    let rest = name.strip_prefix(outer);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

struct Reading<'a> {
    answers: &'a HashMap<usize, Value>,
    /// The names that lead to the current member.
    names: Vec<&'a str>,
    /// The current iteration of each `dynamic` block around that member.
    indexes: Vec<usize>,
    unknown: BTreeSet<String>,
}

impl<'a> Reading<'a> {
    fn value(&mut self, shape: &'a Shape) -> Option<Value> {
        match shape {
            Shape::Unknown => None,
            Shape::Answer(number, unknown) => self.answer(*number, unknown),
            Shape::Object(members) => {
                let mut object = Map::new();
                for (name, shape) in members {
                    self.names.push(name);
                    if let Some(value) = self.value(shape) {
                        object.insert(name.clone(), value);
                    } else {
                        self.unknown.insert(self.names.join("."));
                    }
                    self.names.pop();
                }
                Some(Value::Object(object))
            }
            Shape::Blocks(blocks) => {
                let mut objects = Vec::new();
                for Nested { repeats, content } in blocks {
                    let Some(repeats) = repeats else {
                        if let Some(object) = self.value(content) {
                            objects.push(object);
                        }
                        continue;
                    };
                    for index in 0..self.value(repeats)?.as_array()?.len() {
                        self.indexes.push(index);
                        if let Some(object) = self.value(content) {
                            objects.push(object);
                        }
                        self.indexes.pop();
                    }
                }
                Some(Value::Array(objects))
            }
        }
    }

    fn answer(&mut self, number: usize, unknown: &UnknownMembers) -> Option<Value> {
        let mut indexes = self.indexes.iter();
        let answer = self.answers.get(&number)?;
        let mut value = indexes.try_fold(answer, |list, at| list.get(at))?.clone();
        for path in unknown {
            let (last, outer) = path.split_last()?;
            let holder = outer
                .iter()
                .try_fold(&mut value, |object, key| object.get_mut(key));
            holder?.as_object_mut()?.remove(last);
            let name = format!("{}.{}", self.names.join("."), path.join("."));
            self.unknown.insert(name);
        }
        Some(value)
    }
}
