//! Reads and changes the request that configures a provider. It holds the provider's block as
//! MessagePack, in the same fields in protocols 5 and 6.

use bytes::Bytes;
use prost::Message;
use rmpv::Value;

use super::plugin;
use crate::ports::cluster::ProviderArguments;
use crate::terraform::relay::grpc::{self, Reply};

#[derive(Message)]
struct ConfigureRequest {
    #[prost(message, optional, tag = "2")]
    config: Option<DynamicValue>,
}

#[derive(Message)]
pub struct DynamicValue {
    #[prost(bytes = "vec", tag = "1")]
    pub msgpack: Vec<u8>,
}

#[derive(Message)]
struct ConfigureResponse {
    #[prost(message, repeated, tag = "1")]
    diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
struct Diagnostic {
    #[prost(int32, tag = "1")]
    severity: i32,
}

const SEVERITY_ERROR: i32 = 1;

/// A provider's block. It has no `Debug`, since it holds credentials.
#[derive(Clone)]
pub struct Configuration(Value);

pub fn is_accepted(reply: &Reply) -> bool {
    let message = reply.message().ok().flatten();
    let response = message.and_then(|message| ConfigureResponse::decode(message).ok());
    response.is_some_and(|response| {
        let mut diagnostics = response.diagnostics.iter();
        diagnostics.all(|diagnostic| diagnostic.severity != SEVERITY_ERROR)
    })
}

impl Configuration {
    pub fn of_request(body: &Bytes) -> Option<Self> {
        let request = ConfigureRequest::decode(grpc::unframed(body)?).ok()?;
        let block = rmpv::decode::read_value(&mut &request.config?.msgpack[..]);
        block.ok().map(Self)
    }

    /// Builds a request like `original`, but for this block. The block is appended, since in
    /// protobuf the last value of a field counts, and so all other fields stay as they are.
    pub fn request_like(&self, original: &Bytes) -> Option<Bytes> {
        let mut msgpack = Vec::new();
        rmpv::encode::write_value(&mut msgpack, &self.0).ok()?;
        let mut message = grpc::unframed(original)?.to_vec();
        let config = Some(DynamicValue { msgpack });
        ConfigureRequest { config }.encode(&mut message).ok()?;
        Some(grpc::framed(&message))
    }

    pub fn arguments(&self) -> ProviderArguments {
        let mut arguments = ProviderArguments::default();
        let mut unknown = Vec::new();
        if let serde_json::Value::Object(values) = to_json(&self.0, "", &mut unknown) {
            arguments.values = values;
        }
        arguments.unknown.extend(unknown);
        arguments
    }

    pub fn with_token(&self, token: &str) -> Option<Self> {
        let mut changed = self.clone();
        *member(changed.credentials()?, "token")? = token.into();
        Some(changed)
    }

    /// Returns None if the block has no `exec` argument, or sets it itself.
    pub fn with_plugin(&self, command: &str, arguments: &[String]) -> Option<Self> {
        let arguments = arguments.iter().map(|argument| argument.as_str().into());
        let plugin = Value::Map(vec![
            ("api_version".into(), plugin::API_VERSION.into()),
            ("args".into(), Value::Array(arguments.collect())),
            ("command".into(), command.into()),
            ("env".into(), Value::Map(Vec::new())),
        ]);
        let mut changed = self.clone();
        let credentials = changed.credentials()?;
        *member(credentials, "token")? = Value::Nil;
        // A block that is not written is an empty list, and an attribute that is not set is null.
        let exec = member(credentials, "exec")?;
        match exec {
            Value::Array(blocks) if blocks.is_empty() => blocks.push(plugin),
            Value::Nil => *exec = plugin,
            _ => return None,
        }
        Some(changed)
    }

    /// The object that has `token` and `exec`. For Helm and Flux that is `kubernetes`.
    fn credentials(&mut self) -> Option<&mut Value> {
        if member(&mut self.0, "kubernetes").is_none() {
            return Some(&mut self.0);
        }
        match member(&mut self.0, "kubernetes")? {
            Value::Array(blocks) => blocks.first_mut(),
            object => Some(object),
        }
    }
}

fn member<'v>(object: &'v mut Value, name: &str) -> Option<&'v mut Value> {
    let Value::Map(members) = object else {
        return None;
    };
    let mut members = members.iter_mut();
    let (_, value) = members.find(|(key, _)| key.as_str() == Some(name))?;
    Some(value)
}

/// An unknown value becomes null, and its dotted name is added to `unknown`.
fn to_json(value: &Value, name: &str, unknown: &mut Vec<String>) -> serde_json::Value {
    match value {
        Value::Boolean(flag) => (*flag).into(),
        Value::Integer(number) => number.as_i64().into(),
        Value::F32(_) | Value::F64(_) => value.as_f64().into(),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items
            .iter()
            .map(|item| to_json(item, name, unknown))
            .collect(),
        Value::Map(members) => {
            let mut object = serde_json::Map::new();
            for (key, member) in members {
                let key = key.as_str().unwrap_or_default();
                let inner = format!("{name}.{key}");
                let member = to_json(member, inner.trim_start_matches('.'), unknown);
                object.insert(key.to_owned(), member);
            }
            object.into()
        }
        Value::Ext(..) => {
            unknown.push(name.to_owned());
            serde_json::Value::Null
        }
        Value::Nil | Value::Binary(_) => serde_json::Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(members: &[(&str, Value)]) -> Value {
        let members = members.iter().cloned();
        Value::Map(members.map(|(name, value)| (name.into(), value)).collect())
    }

    #[test]
    fn the_plugin_takes_the_tokens_place_as_a_block_or_as_an_attribute() {
        let credentials = |exec| object(&[("token", "old".into()), ("exec", exec)]);
        let no_blocks = || Value::Array(Vec::new());
        let helm_2 = Value::Array(vec![credentials(no_blocks())]);
        for (block, place) in [
            (credentials(no_blocks()), "/exec/0"),
            (object(&[("kubernetes", helm_2)]), "/kubernetes/0/exec/0"),
            // Flux's provider has the form of Helm's third.
            (
                object(&[("kubernetes", credentials(Value::Nil))]),
                "/kubernetes/exec",
            ),
        ] {
            let original = Configuration(block);
            assert_eq!(original.arguments().token(), Some("old"));
            let request = original.request_like(&grpc::framed(b"\x0a\x011")).unwrap();
            let changed = original.with_plugin("plugin", &["a".to_owned()]).unwrap();
            let request = changed.request_like(&request).unwrap();
            let received = Configuration::of_request(&request).unwrap().arguments();
            assert_eq!(received.token(), None);
            let expected = json!({
                "api_version": plugin::API_VERSION, "command": "plugin", "args": ["a"], "env": {},
            });
            assert_eq!(json!(received.values).pointer(place), Some(&expected));
            assert!(changed.with_plugin("another", &[]).is_none());
        }
    }

    #[test]
    fn an_unknown_argument_is_named_by_its_path() {
        let inner = object(&[("token", Value::Ext(0, vec![0])), ("host", "h".into())]);
        let block = object(&[("kubernetes", Value::Array(vec![inner]))]);
        let arguments = Configuration(block).arguments();
        assert_eq!(arguments.unknown, ["kubernetes.token".to_owned()].into());
        assert_eq!(arguments.token(), None);
    }
}
