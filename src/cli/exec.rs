//! `stagectl exec`

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;

use clap::Args;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::kubeconfig::{ClusterLogin, PluginFiles, write_private};
use super::{Invocation, exit};
use crate::model::event::{Event, Events};
use crate::model::problem::Problem;
use crate::process::private_folder::PrivateFolder;
use crate::process::signals::Signals;

const EXAMPLES: &str = "\
Examples:
  stagectl exec -- kubectl get pods -A
  stagectl exec --provider helm.blue -- helm list";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// Whose credentials to use, as in kubernetes.blue; needed with several clusters
    #[arg(long, value_name = "PROVIDER")]
    provider: Option<String>,
    /// The command and its arguments; stagectl exits with its code
    #[arg(value_name = "COMMAND", last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8, Problem> {
    let [program, arguments @ ..] = flags.command.as_slice() else {
        return Err(Problem::usage("no command was given"));
    };
    let cannot_run =
        |reason: String| Problem::usage(format!("cannot run `{}`: {reason}", program.display()));
    which::which(program).map_err(|_| cannot_run("no such program".to_owned()))?;
    let access = ClusterLogin::fetch(invocation, flags.provider.as_deref(), true).await?;

    let mut signals = Signals::catch()?;
    let folder = PrivateFolder::new()?;
    let file = folder.fresh("kubeconfig");
    let failed = |error: io::Error| cannot_run(error.to_string());
    let cache = folder.fresh("credentials");
    write_private(&cache, access.kubeconfig.expose_secret()).map_err(failed)?;
    let files = PluginFiles {
        cache: Some(cache),
        flags: Some(folder.fresh("flags")),
    };
    let kubeconfig = format!("{:#}\n", contexts(&access, invocation, &files));
    write_private(&file, &kubeconfig).map_err(failed)?;
    let mut child = tokio::process::Command::new(program)
        .args(arguments)
        .env("KUBECONFIG", &file)
        .spawn()
        .map_err(failed)?;
    // stagectl outlives the command whatever it is sent, so that the kubeconfig is removed.
    let status = loop {
        let pid = child
            .id()
            .and_then(|id| i32::try_from(id).ok())
            .map(Pid::from_raw);
        tokio::select! {
            status = child.wait() => break status.map_err(failed)?,
            signal = signals.next() => {
                // A terminal sends its Ctrl-C and Ctrl-\ to the command as well.
                let has_key = matches!(signal, Signal::SIGINT | Signal::SIGQUIT);
                let came_to_both = has_key && io::stdin().is_terminal();
                if let Some(pid) = pid.filter(|_| !came_to_both) {
                    let _ = kill(pid, signal);
                }
            }
        }
    };
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code
        .and_then(|code| u8::try_from(code).ok())
        .unwrap_or(exit::FAILED))
}

/// `stagectl` has the credentials as they are now. The current context renews them if they are a
/// token; a certificate lasts, and the provider's own plugin needs no help.
fn contexts(access: &ClusterLogin, invocation: &Invocation, files: &PluginFiles) -> Value {
    let mut all = access.document();
    let name = &access.name;
    let mut context = json!({"cluster": "stagectl", "user": "stagectl"});
    if all["users"][0]["user"]["token"].is_string() {
        match access.renewing(invocation, name, files) {
            Ok(renewing) => {
                context["user"] = renewing["users"][0]["name"].clone();
                all["users"] = json!([all["users"][0], renewing["users"][0]]);
            }
            Err(problem) => invocation.notices().emit(Event::Warned {
                message: format!("the token will not be renewed: {}", problem.title),
            }),
        }
    }
    let named = json!({"name": name, "context": context});
    all["contexts"] = match name.as_str() {
        "stagectl" => json!([named]),
        _ => json!([all["contexts"][0], named]),
    };
    all["current-context"] = json!(name);
    all
}
