//! Serde building blocks with which a large state or plan is read in little memory.

use std::fmt::{self, Formatter};
use std::io;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::secrets::parse_leniently;

/// A JSON value that stays text until it is needed, since text takes a fraction of the memory.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Unparsed(Option<Box<RawValue>>);

impl Unparsed {
    /// Whether the value is null or missing.
    pub fn is_null(&self) -> bool {
        self.0.is_none()
    }

    /// Never fails, and loses no text. Use it to find secrets, since it may change a value's type.
    pub fn parse_leniently(&self) -> Value {
        self.0.as_deref().map(parse_leniently).unwrap_or_default()
    }

    /// Fails for what a `Value` cannot hold, such as the number `1e400`.
    pub fn parse(&self) -> serde_json::Result<Value> {
        match &self.0 {
            Some(text) => serde_json::from_str(text.get()),
            None => Ok(Value::Null),
        }
    }
}

/// Reads a list by passing each item to a function, so that only one item is in memory at a time.
/// A null counts as an empty list.
pub struct EachItem<T, F> {
    on_item: F,
    item: PhantomData<T>,
}

impl<T, F: FnMut(T) -> io::Result<()>> EachItem<T, F> {
    pub fn new(on_item: F) -> Self {
        Self {
            on_item,
            item: PhantomData,
        }
    }
}

impl<'de, T: Deserialize<'de>, F: FnMut(T) -> io::Result<()>> DeserializeSeed<'de>
    for EachItem<T, F>
{
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, list: D) -> Result<(), D::Error> {
        list.deserialize_any(self)
    }
}

impl<'de, T: Deserialize<'de>, F: FnMut(T) -> io::Result<()>> Visitor<'de> for EachItem<T, F> {
    type Value = ();

    fn expecting(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            (self.on_item)(item).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

/// Keeps only the line number of serde's error. Its message can quote a value, and any value can
/// be a secret.
pub fn without_values(error: serde_json::Error) -> io::Error {
    let line = error.line();
    io::Error::other(format!("it is not in a known form at line {line}"))
}
