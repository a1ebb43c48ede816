//! `stagectl kubeconfig`: a context whose credential plugin is stagectl itself.

pub mod credential;
mod merge;

use std::path::{Path, PathBuf};

use clap::Args;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::run::Setup;
use super::{Invocation, exit, print};
use crate::cluster::credential::API_VERSION;
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::reader::tunnels::Tunnels;
use crate::run::inspect;
use crate::terraform::is_stream;

const EXAMPLES: &str = "\
Examples:
  stagectl kubeconfig --env dev > dev.kubeconfig
  stagectl kubeconfig --env dev --merge";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// Whose credentials to use, as in kubernetes.blue; needed with several clusters
    #[arg(long, value_name = "PROVIDER")]
    provider: Option<String>,
    /// Add the context to the first file in KUBECONFIG, or else to ~/.kube/config
    #[arg(long)]
    merge: bool,
    /// The context's name [default: the environment's]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    context: Option<String>,
}

/// A provider's access to its cluster, as it is now.
pub struct Access {
    /// With one cluster, one user and one context, and credentials that may expire.
    pub kubeconfig: SecretString,
    /// The environment's, or else that of the Terraform workspace or of the folder.
    pub name: String,
    provider: Option<String>,
    workspace: String,
    /// Open for as long as this is kept.
    _tunnels: Tunnels,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8> {
    let access = Access::fetch(invocation, flags.provider.as_deref(), false).await?;
    let name = flags.context.as_ref().unwrap_or(&access.name);
    let kubeconfig = access.renewing(invocation, name, None)?;
    if !flags.merge {
        return print(merge::yaml(&kubeconfig)?.as_bytes());
    }
    let notices = invocation.notices();
    for message in merge::into_users_file(&kubeconfig, &invocation.environment)? {
        notices.emit(Event::Noted { message });
    }
    Ok(exit::DONE)
}

impl Access {
    pub async fn fetch(
        invocation: &Invocation,
        provider: Option<&str>,
        opens_tunnel: bool,
    ) -> Result<Self> {
        let setup = Setup {
            unlocked: true,
            creates_nothing: true,
            ..Setup::default()
        };
        let notices = invocation.notices();
        let fetched = invocation.with_reader(setup, &notices, None, async |mut reader, it, _| {
            let kubeconfig = inspect::kubeconfig(&mut reader, provider, opens_tunnel).await?;
            Ok((kubeconfig, it.workspace, reader.tunnels))
        });
        let (kubeconfig, workspace, tunnels) = fetched.await?;
        let directory = invocation.directory();
        let folder = directory.file_name().unwrap_or("default".as_ref());
        let mut name = (invocation.common.environment.clone())
            .or(Some(workspace.clone()).filter(|name| name != "default"))
            .unwrap_or_else(|| folder.to_string_lossy().into_owned());
        name.extend(provider.map(|provider| format!("-{provider}")));
        Ok(Self {
            kubeconfig,
            name,
            provider: provider.map(str::to_owned),
            workspace,
            _tunnels: tunnels,
        })
    }

    pub fn document(&self) -> Value {
        serde_json::from_str(self.kubeconfig.expose_secret()).unwrap_or_default()
    }

    pub fn server(&self) -> String {
        let server = &self.document()["clusters"][0]["cluster"]["server"];
        server.as_str().unwrap_or_default().to_owned()
    }

    /// A kubeconfig with the one context `name`, and no credentials in it.
    pub fn renewing(&self, from: &Invocation, name: &str, cache: Option<&Path>) -> Result<Value> {
        let now = self.document();
        let old = &now["users"][0]["user"];
        if old["username"].is_string() {
            let title = "a credential plugin cannot give a user name and password";
            return Err(Problem::failed(title).hint("use `stagectl exec`"));
        }
        let mut user = json!({ "exec": self.plugin(from, cache)? });
        for key in ["as", "as-groups"].iter().filter(|key| !old[key].is_null()) {
            user[key] = old[key].clone();
        }
        let entry = format!("stagectl-{name}");
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": entry, "user": entry}}],
            "clusters": [{"name": entry, "cluster": now["clusters"][0]["cluster"]}],
            "users": [{"name": entry, "user": user}],
        }))
    }

    /// Repeats all that chose this state, since kubectl starts it from any folder and any shell.
    fn plugin(&self, from: &Invocation, cache: Option<&Path>) -> Result<Value> {
        let program = std::env::current_exe()
            .map_err(|error| Problem::failed(format!("cannot find stagectl itself: {error}")))?;
        let text = |path: PathBuf| path.display().to_string();
        let common = &from.common;
        let given = [
            ("chdir", Some(text(from.directory()))),
            ("env", common.environment.clone()),
            ("config", common.config.clone().map(text)),
            ("terraform", common.terraform.clone().map(text)),
            ("provider", self.provider.clone()),
            ("server", Some(self.server())),
            ("cache", cache.map(Path::to_owned).map(text)),
        ];
        let mut arguments = vec!["credential".to_owned()];
        for (flag, value) in given {
            arguments.extend(value.map(|value| format!("--{flag}={value}")));
        }
        for (flag, value) in &common.repeated {
            if is_stream(Path::new(value)) {
                let title = format!("{value} can be read only once, but each renewal needs it");
                return Err(Problem::usage(title).hint("give a plain file, or use TF_VAR_*"));
            }
            arguments.push(format!("--{flag}={value}"));
        }
        let inherited = |name| from.environment.get(name).map_or("", String::as_str);
        let workspace = Some(&*self.workspace).filter(|name| *name != "default");
        let variables = [
            ("STAGECTL_ENV", ""),
            ("TF_WORKSPACE", workspace.unwrap_or_default()),
            ("TF_DATA_DIR", inherited("TF_DATA_DIR")),
            ("KUBECONFIG", inherited("KUBECONFIG")),
        ];
        Ok(json!({
            "apiVersion": API_VERSION,
            "command": text(program),
            "args": arguments,
            "env": variables.map(|(name, value)| json!({"name": name, "value": value})),
            "interactiveMode": "Never",
        }))
    }
}
