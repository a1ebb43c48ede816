//! The Terraform provider of the test cloud. The test's own process serves it, so it costs no
//! start-up time, and a create goes on whatever happens to stagectl or Terraform.

mod grpc;
mod protocol;
mod region;
mod schema;
mod values;

use std::path::Path;
use std::sync::Arc;

use prost::Message;
use serde_json::{Value, json};

use super::types::TYPES;
use super::world::World;
use protocol::*;
pub use region::Region;
use values::{decode, encode, unknown};

const SOURCES: [&str; 5] = [
    "hashicorp/aws",
    "hashicorp/azurerm",
    "hashicorp/google",
    "aliyun/alicloud",
    "hashicorp/vault",
];

/// Serves the provider, and returns the value of `TF_REATTACH_PROVIDERS` that attaches it.
pub fn serve(world: Arc<World>, socket: &Path) -> String {
    grpc::serve(socket, move |method, request| {
        answer(&world, method, request)
    });
    let attachment = json!({
        "Protocol": "grpc",
        "ProtocolVersion": 6,
        "Pid": std::process::id(),
        "Test": true,
        "Addr": { "Network": "unix", "String": socket },
    });
    Value::from_iter(SOURCES.map(|source| (source, attachment.clone()))).to_string()
}

/// Serves the provider with a schema that is large enough for the relay, and returns a script that
/// Terraform can start.
pub fn serve_as_installed(world: Arc<World>, socket: &Path) -> String {
    let announcement = Announcement {
        capabilities: Some(Capabilities {
            get_provider_schema_optional: true,
            move_resource_state: true,
        }),
        padding: vec![0; 500_000],
    };
    grpc::serve(socket, move |method, request| {
        let mut message = answer(&world, method, request)?;
        if method == "GetProviderSchema" {
            message.extend(announcement.encode_to_vec());
        }
        Some(message)
    });
    format!(
        "own=${{PLUGIN_UNIX_SOCKET_DIR:-$TMPDIR}}/$$\nln -s {socket:?} $own\n\
         echo \"1|6|unix|$own|grpc|\"\nexec sleep 600"
    )
}

fn answer(world: &Arc<World>, method: &str, request: &[u8]) -> Option<Vec<u8>> {
    fn call<Q: Message + Default, A: Message>(request: &[u8], f: impl FnOnce(Q) -> A) -> Vec<u8> {
        f(Q::decode(request).unwrap()).encode_to_vec()
    }
    Some(match method {
        "GetProviderSchema" => schema::of_provider().encode_to_vec(),
        "UpgradeResourceState" => call(request, upgrade),
        "ReadResource" => call(request, |request| refresh(world, request)),
        "PlanResourceChange" => call(request, plan),
        "ApplyResourceChange" => call(request, |request| apply(world, request)),
        "ImportResourceState" => call(request, |request| import(world, request)),
        "MoveResourceState" => call(request, |request| move_state(world, request)),
        "ReadDataSource" => call(request, |request| read_data(world, request)),
        "OpenEphemeralResource" => call(request, |request| open(world, request)),
        "CloseEphemeralResource" => call(request, |request: CloseRequest| {
            world.close(&request.type_name, &request.token);
        }),
        "StopProvider" => {
            world.lock().was_interrupted = true;
            Vec::new()
        }
        "ConfigureProvider" => call(request, |request| configure(world, request)),
        _ if method.starts_with("Validate") => Vec::new(),
        _ => return None,
    })
}

/// A provider that is given a token checks it at once.
fn configure(world: &World, request: ReadRequest) -> ConfigureResponse {
    let settings = decode(request.value);
    let token = settings["token"].as_str();
    let refusal = token.and_then(|token| world.lock().identity.tokens.check(token).err());
    ConfigureResponse {
        diagnostics: diagnostics(refusal.map(|refusal| format!("refused: {refusal:?}"))),
    }
}

fn upgrade(request: UpgradeRequest) -> StateResponse {
    let stored = serde_json::from_slice(&request.raw_state.unwrap().json).unwrap();
    respond(Ok(stored))
}

/// Moves a resource across types, by reading the resource of the target type that has the same
/// name.
fn move_state(world: &World, request: MoveRequest) -> StateResponse {
    let source: Value = serde_json::from_slice(&request.source_state.unwrap().json).unwrap();
    respond(world.read(
        &request.target_type_name,
        &json!({"id": source["name"], "name": source["name"]}),
    ))
}

fn refresh(world: &World, request: ReadRequest) -> StateResponse {
    respond(world.read(&request.type_name, &decode(request.value)))
}

fn read_data(world: &World, request: ReadRequest) -> StateResponse {
    respond(world.read_data(&request.type_name, decode(request.value)))
}

fn open(world: &World, request: ReadRequest) -> OpenResponse {
    let opened = world.open(&request.type_name, decode(request.value));
    let attributes = opened.as_ref().ok();
    let token = attributes.and_then(|attributes| attributes["token"].as_str());
    OpenResponse {
        result: attributes.and_then(encode),
        token: token.unwrap_or_default().into(),
        diagnostics: diagnostics(opened.err()),
    }
}

fn plan(request: ChangeRequest) -> PlanResponse {
    let kind = &TYPES.resources[&request.type_name];
    let prior = decode(request.prior);
    let mut planned = decode(request.next);
    let config = decode(request.config);
    for (name, default) in &kind.defaults {
        if config[name].is_null() {
            planned[name] = default.clone();
        }
    }
    let mut requires_replace = Vec::new();
    if prior.is_null() {
        for name in kind.computed.keys().map(String::as_str).chain(["id"]) {
            planned[name] = unknown();
        }
    } else {
        let changed = kind
            .fixed_arguments()
            .filter(|name| prior[name] != planned[name]);
        requires_replace.extend(changed.map(|name| AttributePath {
            steps: vec![Step {
                attribute_name: name.into(),
            }],
        }));
    }
    PlanResponse {
        state: encode(&planned),
        requires_replace,
    }
}

fn apply(world: &Arc<World>, request: ChangeRequest) -> ApplyResponse {
    let prior = decode(request.prior);
    let planned = decode(request.next);
    let kind = &request.type_name;
    let result = match (&prior, &planned) {
        (Value::Null, _) => world.create(kind, planned.clone()),
        (_, Value::Null) => world.delete(kind, &prior),
        _ => world.update(kind, &planned),
    };
    // Terraform taints a new resource if the provider returns both its state and an error.
    let (state, error) = match result {
        Ok(state) => (state, None),
        Err(failure) => (failure.state.unwrap_or(prior), Some(failure.message)),
    };
    ApplyResponse {
        state: encode(&state),
        diagnostics: diagnostics(error),
    }
}

fn import(world: &World, request: ImportRequest) -> ImportResponse {
    let inventory = world.lock();
    let found = inventory
        .find(&request.type_name, &request.id)
        .map(|resource| Imported {
            type_name: request.type_name.clone(),
            state: encode(&resource.attributes),
        });
    let error = found
        .is_none()
        .then(|| format!("{} was not found", request.id));
    ImportResponse {
        imported: found.into_iter().collect(),
        diagnostics: diagnostics(error),
    }
}

fn respond(result: Result<Value, String>) -> StateResponse {
    StateResponse {
        state: result.as_ref().ok().and_then(encode),
        diagnostics: diagnostics(result.err()),
    }
}

fn diagnostics(error: Option<String>) -> Vec<Diagnostic> {
    let diagnostic = |summary| Diagnostic {
        severity: SEVERITY_ERROR,
        summary,
    };
    error.into_iter().map(diagnostic).collect()
}
