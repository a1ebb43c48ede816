//! Makes kubeconfigs from a provider's credentials, with stagectl itself as the credential plugin.

pub mod credential;
pub mod merge;
mod own_program;
mod private_files;
mod stored_flags;
pub mod temporary;

use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use self::private_files::file_in_home;
use super::Invocation;
use super::run::RunOptions;
use crate::engine::access::tunnels::Tunnels;
use crate::engine::inspect;
use crate::kubernetes::Connector;
use crate::kubernetes::credential::API_VERSION;
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};

/// A kubeconfig that the user can keep, because it holds no credentials and fetches them on demand.
pub async fn lasting(
    invocation: &Invocation,
    provider: Option<&str>,
    context: Option<&str>,
) -> Result<Value> {
    let login = ClusterLogin::fetch(invocation, provider, false).await?;
    let name = context.unwrap_or(&login.name);
    let files = PluginFiles {
        program: own_program::lasting_name()?,
        cache: None,
        flags: login.lasting_flags_file(invocation, name)?,
    };
    let mut kubeconfig = login.renewing(invocation, name, &files)?;
    let shell = Connector::new(
        invocation.environment.clone(),
        invocation.directory(),
        invocation.secrets.clone(),
    );
    if let Some(message) = shell.remove_private_proxy(&mut kubeconfig["clusters"][0]["cluster"]) {
        invocation.notices().emit(Event::Noted { message });
    }
    if let Some(file) = &files.flags {
        let message = format!(
            "the context reads its variables and backend settings from {}, which only you can read",
            file.display()
        );
        invocation.notices().emit(Event::Noted { message });
    }
    Ok(kubeconfig)
}

/// A provider's access to its cluster, as it is now.
struct ClusterLogin {
    /// This has one cluster, one user and one context. Its credentials may expire.
    kubeconfig: SecretString,
    /// The default name of the context.
    name: String,
    provider: Option<String>,
    workspace: String,
    /// The tunnels stay open until the login is dropped.
    _tunnels: Tunnels,
}

/// The program and the private files of a context's credential plugin.
struct PluginFiles {
    program: PathBuf,
    /// Where the plugin caches credentials. With `None`, it chooses a file beside kubectl's caches.
    cache: Option<PathBuf>,
    /// Where the plugin finds the flags that give variables and backend settings, if it needs any.
    flags: Option<PathBuf>,
}

impl ClusterLogin {
    async fn fetch(
        invocation: &Invocation,
        provider: Option<&str>,
        opens_tunnel: bool,
    ) -> Result<Self> {
        let notices = invocation.notices();
        let options = RunOptions::read_only();
        let fetched =
            invocation.with_access(options, &notices, None, async |mut access, request, _| {
                let kubeconfig = inspect::kubeconfig(&mut access, provider, opens_tunnel).await?;
                Ok((kubeconfig, request.workspace, access.into_tunnels()))
            });
        let (kubeconfig, workspace, tunnels) = fetched.await?;
        let name = context_name(invocation, &workspace, provider);
        Ok(Self {
            kubeconfig,
            name,
            provider: provider.map(str::to_owned),
            workspace,
            _tunnels: tunnels,
        })
    }

    fn document(&self) -> Value {
        serde_json::from_str(self.kubeconfig.expose_secret()).unwrap_or_default()
    }

    fn server(&self) -> String {
        let server = &self.document()["clusters"][0]["cluster"]["server"];
        server.as_str().unwrap_or_default().to_owned()
    }

    /// The file for the context's input flags, if it has any. Making the same context again gives
    /// the same path, so that the new flags overwrite any old secret.
    fn lasting_flags_file(&self, invocation: &Invocation, name: &str) -> Result<Option<PathBuf>> {
        if invocation.flags.inputs.is_empty() {
            return Ok(None);
        }
        let state = (
            invocation.directory(),
            &invocation.flags.config,
            &invocation.flags.environment_name,
            &self.workspace,
        );
        let key = format!("{:?}", (state, name, &self.provider, self.server()));
        let file = file_in_home(invocation, ".kube/stagectl", &key).ok_or_else(|| {
            Problem::usage("HOME is not set, so the context has no place for its variables")
                .hint("set HOME, or use `stagectl exec`")
        })?;
        Ok(Some(file))
    }

    /// A kubeconfig with the one context `name`, and no credentials or variables in it.
    fn renewing(&self, invocation: &Invocation, name: &str, files: &PluginFiles) -> Result<Value> {
        let current = self.document();
        let current_user = &current["users"][0]["user"];
        if current_user["username"].is_string() {
            let title = "a credential plugin cannot give a user name and password";
            return Err(Problem::failed(title).hint("use `stagectl exec`"));
        }
        if let Some(file) = &files.flags {
            stored_flags::save(file, &invocation.flags.inputs)?;
        }
        let mut user = json!({ "exec": self.plugin(invocation, files) });
        for key in ["as", "as-groups"] {
            if !current_user[key].is_null() {
                user[key] = current_user[key].clone();
            }
        }
        let entry = format!("stagectl-{name}");
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": entry, "user": entry}}],
            "clusters": [{"name": entry, "cluster": current["clusters"][0]["cluster"]}],
            "users": [{"name": entry, "user": user}],
        }))
    }

    /// The `exec` entry of the kubeconfig's user. kubectl may start the plugin from any folder and
    /// any shell, so the entry repeats every flag and variable that chose this state.
    fn plugin(&self, invocation: &Invocation, files: &PluginFiles) -> Value {
        let text = |path: PathBuf| path.display().to_string();
        let flags = &invocation.flags;
        let given = [
            ("chdir", Some(text(invocation.directory()))),
            ("env", flags.environment_name.clone()),
            ("config", flags.config.clone().map(text)),
            ("terraform", flags.terraform.clone().map(text)),
            ("provider", self.provider.clone()),
            ("server", Some(self.server())),
            ("cache", files.cache.clone().map(text)),
            ("flags-from", files.flags.clone().map(text)),
        ];
        let mut arguments = vec!["credential".to_owned()];
        for (flag, value) in given {
            if let Some(value) = value {
                arguments.push(format!("--{flag}={value}"));
            }
        }
        let inherited = |name| invocation.environment.get(name).map_or("", String::as_str);
        let workspace = if self.workspace == "default" {
            ""
        } else {
            &self.workspace
        };
        let variables = [
            ("STAGECTL_ENV", ""),
            ("TF_WORKSPACE", workspace),
            ("TF_DATA_DIR", inherited("TF_DATA_DIR")),
            ("KUBECONFIG", inherited("KUBECONFIG")),
        ];
        json!({
            "apiVersion": API_VERSION,
            "command": text(files.program.clone()),
            "args": arguments,
            "env": variables.map(|(name, value)| json!({"name": name, "value": value})),
            "interactiveMode": "Never",
        })
    }
}

/// A context is named after the environment, or else the Terraform workspace, or else the folder.
/// If the user has chosen a provider, its name is appended.
fn context_name(invocation: &Invocation, workspace: &str, provider: Option<&str>) -> String {
    let name = if let Some(environment) = invocation.environment_name() {
        environment.to_owned()
    } else if workspace == "default" {
        let directory = invocation.directory();
        let folder = directory.file_name().unwrap_or("default".as_ref());
        folder.to_string_lossy().into_owned()
    } else {
        workspace.to_owned()
    };
    match provider {
        Some(provider) => format!("{name}-{provider}"),
        None => name,
    }
}
