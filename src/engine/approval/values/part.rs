//! Walks through the old value, the new value and their marks of a planned change together.

use std::collections::BTreeSet;

use serde_json::Value;
use serde_json::value::Index;

use crate::model::edits::Edit;

/// The same place in each side of an `Edit`.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub before: &'a Value,
    pub after: &'a Value,
    unknown: &'a Value,
    before_sensitive: &'a Value,
    after_sensitive: &'a Value,
}

impl<'a> Part<'a> {
    pub fn of(edit: &'a Edit) -> Self {
        Self {
            before: &edit.before,
            after: &edit.after,
            unknown: &edit.after_unknown,
            before_sensitive: &edit.before_sensitive,
            after_sensitive: &edit.after_sensitive,
        }
    }

    pub fn at(self, index: impl Index) -> Self {
        Self {
            before: &self.before[&index],
            after: &self.after[&index],
            unknown: &self.unknown[&index],
            before_sensitive: &self.before_sensitive[&index],
            after_sensitive: &self.after_sensitive[&index],
        }
    }

    /// The same part, as if it had had no value before.
    pub fn without_old_value(self) -> Self {
        Self {
            before: &Value::Null,
            before_sensitive: &Value::Null,
            ..self
        }
    }

    /// The names of an object's members. An unknown member appears only among the marks.
    pub fn names(self) -> BTreeSet<&'a str> {
        let sides = [self.before, self.after, self.unknown];
        let objects = sides.into_iter().filter_map(Value::as_object);
        let names = objects.flat_map(|object| object.keys());
        names.map(String::as_str).collect()
    }

    pub fn is_unknown(self) -> bool {
        self.unknown == true
    }

    pub fn has_unknown(self) -> bool {
        has_mark(self.unknown)
    }

    pub fn is_sensitive(self) -> bool {
        self.before_sensitive == true || self.after_sensitive == true
    }

    /// Whether the change leaves this part as it is.
    pub fn is_untouched(self) -> bool {
        let are_both_empty = is_empty(self.before) && is_empty(self.after);
        let are_alike = self.before == self.after || are_both_empty;
        are_alike && !self.has_unknown()
    }

    /// Whether the change only turns null into an empty object, or back.
    pub fn switches_empty_object(self) -> bool {
        self.is_untouched() && self.before.is_object() != self.after.is_object()
    }
}

/// Providers switch between null and empty values, so those count as the same value.
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        other => other.is_null(),
    }
}

fn has_mark(marks: &Value) -> bool {
    match marks {
        Value::Array(items) => items.iter().any(has_mark),
        Value::Object(members) => members.values().any(has_mark),
        other => other == true,
    }
}
