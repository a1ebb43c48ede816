//! Terraform's MessagePack values as JSON.

use serde_json::{Value, json};

use super::protocol::DynamicValue;

/// Stands for a value that is known only after apply.
pub fn unknown() -> Value {
    json!({ "(unknown)": true })
}

pub fn decode(value: Option<DynamicValue>) -> Value {
    to_json(rmpv::decode::read_value(&mut &*value.unwrap().msgpack).unwrap())
}

pub fn encode(value: &Value) -> Option<DynamicValue> {
    let mut msgpack = Vec::new();
    rmpv::encode::write_value(&mut msgpack, &from_json(value)).unwrap();
    Some(DynamicValue { msgpack })
}

fn to_json(value: rmpv::Value) -> Value {
    use rmpv::Value::*;
    match value {
        Nil => Value::Null,
        Boolean(flag) => flag.into(),
        Integer(number) => number.as_i64().into(),
        F32(number) => number.into(),
        F64(number) => number.into(),
        String(text) => text.into_str().into(),
        Binary(bytes) => bytes.into(),
        Array(items) => items.into_iter().map(to_json).collect(),
        Map(members) => members
            .into_iter()
            .map(|(key, member)| (key.as_str().unwrap().to_owned(), to_json(member)))
            .collect(),
        Ext(..) => unknown(),
    }
}

fn from_json(value: &Value) -> rmpv::Value {
    match value {
        Value::Null => rmpv::Value::Nil,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => whole.into(),
            None => number.as_f64().unwrap().into(),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(from_json).collect(),
        Value::Object(_) if *value == unknown() => rmpv::Value::Ext(0, vec![0]),
        Value::Object(members) => rmpv::Value::Map(
            members
                .iter()
                .map(|(key, member)| (key.as_str().into(), from_json(member)))
                .collect(),
        ),
    }
}
