//! The kinds of value that keys take: how each is read, and how the schema describes it.

use std::borrow::Cow;
use std::fmt::{self, Formatter};
use std::ops::Range;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};

use super::parse_duration;

/// A value and the bytes that it was read from.
#[derive(Debug)]
pub struct At<T> {
    pub value: T,
    pub span: Range<usize>,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<T>::deserialize(deserializer)?;
        Ok(Self {
            span: spanned.span(),
            value: spanned.into_inner(),
        })
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn schema_id() -> Cow<'static, str> {
        T::schema_id()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

/// A list of strings, or one string that stands for a list of one.
#[derive(Debug, Default)]
pub struct Texts(pub Vec<At<String>>);

enum OneOrMany {
    One(String),
    Many(Vec<At<String>>),
}

struct OneOrManyVisitor;

impl<'de> Visitor<'de> for OneOrManyVisitor {
    type Value = OneOrMany;

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a list of strings")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<OneOrMany, E> {
        Ok(OneOrMany::One(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<OneOrMany, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(list)).map(OneOrMany::Many)
    }
}

// This is written out because `#[serde(untagged)]` loses the spans of the items.
impl<'de> Deserialize<'de> for OneOrMany {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrManyVisitor)
    }
}

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let At { value, span } = At::deserialize(deserializer)?;
        Ok(Self(match value {
            OneOrMany::One(value) => vec![At { value, span }],
            OneOrMany::Many(texts) => texts,
        }))
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub struct TimeLimit(pub Duration);

impl TryFrom<Value> for TimeLimit {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(text) => parse_duration(&text),
            other => parse_duration(&other.to_string()),
        }
        .map(Self)
    }
}

/// A program and its arguments.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Value")]
pub struct Arguments(pub Vec<String>);

impl TryFrom<Value> for Arguments {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let arguments: Vec<String> = value.try_into().map_err(|_| {
            "a command is a list of strings, as in [\"./check.sh\", \"--all\"]; no shell splits it"
        })?;
        if arguments
            .first()
            .is_none_or(|program| program.trim().is_empty())
        {
            return Err("a command starts with the name of a program");
        }
        Ok(Self(arguments))
    }
}

/// The commands of a hook.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Commands(pub Vec<Vec<String>>);

impl TryFrom<Value> for Commands {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::Array(commands) if commands.iter().all(Value::is_array) => commands
                .into_iter()
                .map(|command| Ok(Arguments::try_from(command)?.0))
                .collect::<Result<_, _>>()
                .map(Self),
            // A flat list is refused, since ["a", "b"] could be one command or two.
            _ => Err("a hook is a list of commands, each a list: [[\"./check.sh\", \"--all\"]]"),
        }
    }
}

macro_rules! described_as {
    ($name:ident, $schema:tt) => {
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

described_as!(Texts, { "type": ["array", "string"], "items": { "type": "string" } });
described_as!(TimeLimit, { "type": "string", "examples": ["90s", "5m", "1h30m"] });
described_as!(Arguments, { "type": "array", "minItems": 1, "items": { "type": "string" } });
described_as!(Commands, {
    "type": "array",
    "items": { "type": "array", "minItems": 1, "items": { "type": "string" } }
});
