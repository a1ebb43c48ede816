//! Runs a client-go credential plugin.
//!
//! The kube crate can run one too, but it blocks, has no time limit, and quotes the plugin's output
//! in its errors.

use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::process::Command;

use super::access::cluster_entry;
use super::json::{Fields, one_line};
use crate::net::context::ClientContext;
use crate::net::transport::{Endpoint, KeyPair};
use crate::ports::cluster::{Fault, Layer};
use crate::process::group::Group;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const STDERR_LINES: usize = 3;

/// A kubeconfig's `exec` entry, in which `args` and `env` are often `null`.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExecPlugin {
    pub api_version: String,
    pub command: String,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<Variable>>,
    pub provide_cluster_info: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

/// Holds a token, a key pair or both.
pub struct Credential {
    pub token: Option<String>,
    pub key_pair: Option<KeyPair>,
    pub expires: Option<Timestamp>,
}

impl ExecPlugin {
    /// A bare name is looked up on PATH; only a command with a slash is a path.
    pub fn relative_to(mut self, folder: &Path) -> Self {
        if self.command.contains('/') {
            let relative = self.command.trim_start_matches("./");
            self.command = folder.join(relative).display().to_string();
        }
        self
    }

    /// The arguments and variables whose names say that they are credentials.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let arguments = self.args.as_deref().unwrap_or_default();
        let joined = arguments.iter().filter_map(|flag| flag.split_once('='));
        let separate = arguments.iter().zip(arguments.iter().skip(1));
        let separate = separate
            .filter(|(flag, value)| flag.starts_with('-') && !value.starts_with('-'))
            .map(|(flag, value)| (flag.as_str(), value.as_str()));
        let variables = self.env.iter().flatten();
        variables
            .map(|variable| (variable.name.as_str(), variable.value.as_str()))
            .chain(joined)
            .chain(separate)
            .filter(|(name, _)| {
                let name = name.to_lowercase();
                let endings = ["secret", "token", "password", "key"];
                endings.iter().any(|ending| name.ends_with(ending))
            })
            .map(|(_, value)| value)
    }

    pub async fn run(
        &self,
        endpoint: &Endpoint,
        context: &ClientContext,
    ) -> Result<Credential, Fault> {
        let credential = async {
            let output = self.output(endpoint, context).await?;
            // Read stdout first, so that the token is masked if the plugin also logged it to
            // stderr.
            let credential = self.read(&output.stdout, context);
            if output.status.success() {
                return credential;
            }
            let stderr = String::from_utf8_lossy(&output.stderr);
            let stderr = context.secrets().mask(&stderr);
            let lines: Vec<_> = stderr.trim().lines().collect();
            let last = lines[lines.len().saturating_sub(STDERR_LINES)..].join(" ");
            Err(match one_line(&last) {
                last if last.is_empty() => format!("failed ({})", output.status),
                last => format!("failed ({}): {last}", output.status),
            })
        };
        credential.await.map_err(|problem| Fault {
            layer: Layer::ExecPlugin,
            detail: format!("`{}` {problem}", self.command),
        })
    }

    async fn output(&self, endpoint: &Endpoint, context: &ClientContext) -> Result<Output, String> {
        let program = which::which_in(&self.command, context.variable("PATH"), context.directory())
            .map_err(|_| "was not found, or is not executable".to_owned())?;
        let mut info = json!({
            "apiVersion": self.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": false},
        });
        if self.provide_cluster_info {
            info["spec"]["cluster"] = cluster_entry(endpoint);
        }
        let variables = self.env.iter().flatten();
        let child = Command::new(program)
            .args(self.args.iter().flatten())
            .current_dir(context.directory())
            .env_clear()
            .envs(context.environment())
            .envs(variables.map(|variable| (&variable.name, &variable.value)))
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| format!("could not be started: {error}"))?;
        // Many plugins are wrapper scripts, whose children must end with them.
        let group = Group::led_by(child.id());
        let output = tokio::time::timeout(TIME_LIMIT, child.wait_with_output())
            .await
            .map_err(|_| format!("did not finish within {} s", TIME_LIMIT.as_secs()))?;
        group.release();
        output.map_err(|error| format!("could not be read: {error}"))
    }

    /// No error quotes the output, which may be a credential in the wrong form.
    fn read(&self, stdout: &[u8], context: &ClientContext) -> Result<Credential, String> {
        let answer: Value = serde_json::from_slice(stdout)
            .or_else(|_| serde_saphyr::from_slice(stdout))
            .unwrap_or_default();
        let field = |name| {
            answer["status"][name]
                .as_str()
                .filter(|text| !text.is_empty())
        };
        for secret in ["token", "clientKeyData"].into_iter().filter_map(field) {
            context.secrets().add(secret);
        }
        let pair = field("clientCertificateData").zip(field("clientKeyData"));
        let credential = Credential {
            token: field("token").map(str::to_owned),
            key_pair: pair.map(|(certificate, key)| KeyPair {
                certificate: certificate.to_owned(),
                key: key.to_owned(),
            }),
            expires: field("expirationTimestamp").and_then(|time| time.parse().ok()),
        };
        if credential.token.is_none() && credential.key_pair.is_none() {
            return Err("printed no ExecCredential with a token or a certificate".to_owned());
        }
        // client-go refuses a credential in another API version, but accepts one without a version.
        if !["", &self.api_version].contains(&answer.text("/apiVersion")) {
            return Err(format!(
                "answered in another API version than the configured `{}`",
                self.api_version
            ));
        }
        Ok(credential)
    }
}
