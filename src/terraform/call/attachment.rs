//! Tells Terraform that a provider is running already, so that it starts none itself.

use std::path::Path;

use serde_json::{Value, json};

pub const REATTACH: &str = "TF_REATTACH_PROVIDERS";

/// One provider's entry in `TF_REATTACH_PROVIDERS`. `Test` keeps Terraform from killing the
/// process, which is this one. Terraform cancels its requests when that process ends.
pub fn attachment(socket: &Path, protocol: u32) -> Value {
    json!({
        "Protocol": "grpc",
        "ProtocolVersion": protocol,
        "Pid": std::process::id(),
        "Test": true,
        "Addr": { "Network": "unix", "String": socket.display().to_string() },
    })
}
