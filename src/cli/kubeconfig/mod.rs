//! `stagectl kubeconfig`: a context whose credential plugin is stagectl itself.

pub mod credential;
mod merge;
mod stored_flags;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use clap::Args;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::run::Setup;
use super::{Invocation, exit, print};
use crate::engine::access::tunnels::Tunnels;
use crate::engine::inspect;
use crate::kubernetes::credential::API_VERSION;
use crate::model::event::{Event, Events};
use crate::model::hex;
use crate::model::problem::{Problem, Result};
use crate::process::whole_file::{self, Readers};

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
pub struct ClusterLogin {
    /// With one cluster, one user and one context, and credentials that may expire.
    pub kubeconfig: SecretString,
    /// The environment's, or else that of the Terraform workspace or of the folder.
    pub name: String,
    provider: Option<String>,
    workspace: String,
    /// Open for as long as this is kept.
    _tunnels: Tunnels,
}

/// The private files of a context's credential plugin.
pub struct PluginFiles {
    /// Where it keeps credentials. With none, it chooses a file beside kubectl's own caches.
    pub cache: Option<PathBuf>,
    /// Where it finds the flags that give variables and backend settings. None if there are none.
    pub flags: Option<PathBuf>,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8> {
    let access = ClusterLogin::fetch(invocation, flags.provider.as_deref(), false).await?;
    let name = flags.context.as_ref().unwrap_or(&access.name);
    let files = PluginFiles {
        cache: None,
        flags: access.lasting_flags_file(invocation, name)?,
    };
    let kubeconfig = access.renewing(invocation, name, &files)?;
    let notices = invocation.notices();
    if let Some(file) = &files.flags {
        let message = format!(
            "the context reads its variables and backend settings from {}, which only you can read",
            file.display()
        );
        notices.emit(Event::Noted { message });
    }
    if !flags.merge {
        return print(merge::yaml(&kubeconfig)?.as_bytes());
    }
    for message in merge::into_users_file(&kubeconfig, &invocation.environment)? {
        notices.emit(Event::Noted { message });
    }
    Ok(exit::DONE)
}

impl ClusterLogin {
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
        let fetched = invocation.with_access(setup, &notices, None, async |mut access, it, _| {
            let kubeconfig = inspect::kubeconfig(&mut access, provider, opens_tunnel).await?;
            Ok((kubeconfig, it.workspace, access.into_tunnels()))
        });
        let (kubeconfig, workspace, tunnels) = fetched.await?;
        let directory = invocation.directory();
        let folder = directory.file_name().unwrap_or("default".as_ref());
        let mut name = invocation
            .common
            .environment
            .clone()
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

    /// Making the same context again gives the same file, so that no old secret stays behind.
    fn lasting_flags_file(&self, from: &Invocation, name: &str) -> Result<Option<PathBuf>> {
        if from.common.repeated.is_empty() {
            return Ok(None);
        }
        let state = (
            from.directory(),
            &from.common.config,
            &from.common.environment,
            &self.workspace,
        );
        let key = format!("{:?}", (state, name, &self.provider, self.server()));
        let file = usual_file(from, ".kube/stagectl", &key).ok_or_else(|| {
            Problem::usage("HOME is not set, so the context has no place for its variables")
                .hint("set HOME, or use `stagectl exec`")
        })?;
        Ok(Some(file))
    }

    /// A kubeconfig with the one context `name`, and no credentials or variables in it.
    pub fn renewing(&self, from: &Invocation, name: &str, files: &PluginFiles) -> Result<Value> {
        let now = self.document();
        let old = &now["users"][0]["user"];
        if old["username"].is_string() {
            let title = "a credential plugin cannot give a user name and password";
            return Err(Problem::failed(title).hint("use `stagectl exec`"));
        }
        if let Some(file) = &files.flags {
            stored_flags::save(file, &from.common.repeated)?;
        }
        let mut user = json!({ "exec": self.plugin(from, files)? });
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
    fn plugin(&self, from: &Invocation, files: &PluginFiles) -> Result<Value> {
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
            ("cache", files.cache.clone().map(text)),
            ("flags-from", files.flags.clone().map(text)),
        ];
        let mut arguments = vec!["credential".to_owned()];
        for (flag, value) in given {
            arguments.extend(value.map(|value| format!("--{flag}={value}")));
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

/// A file for this key, in a folder below the user's home. The checkout is no place for it, since
/// CI may archive that.
fn usual_file(invocation: &Invocation, folder: &str, key: &str) -> Option<PathBuf> {
    let home = invocation
        .environment
        .get("HOME")
        .filter(|home| !home.is_empty())?;
    Some(Path::new(home).join(folder).join(hex(&Sha256::digest(key))))
}

/// Writes a file that only its owner can read, in a folder that is closed to others if it is new.
pub fn write_private(file: &Path, text: &str) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    whole_file::write(file, text.as_bytes(), Readers::Owner)
}
