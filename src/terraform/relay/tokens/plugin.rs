//! The exec plugin that a provider runs in place of its token: `stagectl relay SOCKET NUMBER`.

use std::io;
use std::path::Path;

use jiff::Timestamp;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::rules::ASK_AGAIN;

/// Every release of client-go that a provider uses knows this version.
pub const API_VERSION: &str = "client.authentication.k8s.io/v1beta1";

/// The plugin's arguments for the provider with this number.
pub fn arguments(socket: &Path, number: usize) -> Vec<String> {
    vec![
        "relay".to_owned(),
        socket.display().to_string(),
        number.to_string(),
    ]
}

/// Asks the relay for the current token, and returns the `ExecCredential` to print.
///
/// client-go does not repeat a request that has met an expired token. So the credential ends very
/// soon, and the provider asks again long before the token itself does.
pub async fn credential(socket: &Path, number: u32) -> io::Result<String> {
    let mut stream = UnixStream::connect(socket).await?;
    stream.write_u32(number).await?;
    let mut token = String::new();
    stream.read_to_string(&mut token).await?;
    if token.is_empty() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let expires = format!("{:.0}", Timestamp::now() + ASK_AGAIN);
    let status = json!({ "token": token, "expirationTimestamp": expires });
    let kind = "ExecCredential";
    Ok(json!({ "apiVersion": API_VERSION, "kind": kind, "status": status }).to_string())
}
