//! Runs a program with a kubeconfig that exists only until that program ends.

use std::ffi::{OsStr, OsString};
use std::io;
use std::process::{Command, ExitStatus};

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::private_files::write_private;
use super::{ClusterLogin, PluginFiles, own_program};
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::process::foreground::{self, Forward};
use crate::process::private_folder::PrivateFolder;
use crate::process::signals::Signals;
use crate::setup::Invocation;

pub async fn run_program(
    program: &OsStr,
    arguments: &[OsString],
    provider: Option<&str>,
    invocation: &Invocation,
) -> Result<ExitStatus> {
    let cannot_run =
        |reason: String| Problem::usage(format!("cannot run `{}`: {reason}", program.display()));
    let failed = |error: io::Error| cannot_run(error.to_string());
    which::which(program).map_err(|_| cannot_run("no such program".to_owned()))?;
    let login = ClusterLogin::fetch(invocation, provider, true).await?;

    // From here on, no signal may end stagectl before it has removed the credentials.
    let mut signals = Signals::catch()?;
    let folder = PrivateFolder::new()?;
    let file = folder.fresh("kubeconfig");
    let cache = folder.fresh("credentials");
    write_private(&cache, login.kubeconfig.expose_secret()).map_err(failed)?;
    let files = PluginFiles {
        program: own_program::running()?,
        cache: Some(cache),
        flags: Some(folder.fresh("flags")),
    };
    let kubeconfig = format!("{:#}\n", document(&login, invocation, &files));
    write_private(&file, &kubeconfig).map_err(failed)?;

    let mut command = Command::new(program);
    command.args(arguments).env("KUBECONFIG", &file);
    foreground::run(command, &mut signals, Forward::EachSignal)
        .await
        .map_err(failed)
}

/// A kubeconfig with one context. A token may expire while the program runs, so the context renews
/// it. Other credentials are used as they are: a certificate lasts, and a provider's own credential
/// plugin needs no help.
fn document(login: &ClusterLogin, invocation: &Invocation, files: &PluginFiles) -> Value {
    let mut document = login.document();
    let has_token = document["users"][0]["user"]["token"].is_string();
    if has_token {
        match login.renewing(invocation, &login.name, files) {
            Ok(renewing) => return renewing,
            Err(problem) => invocation.notices().emit(Event::Warned {
                message: format!("the token will not be renewed: {}", problem.title),
            }),
        }
    }
    document["contexts"][0]["name"] = json!(login.name);
    document["current-context"] = json!(login.name);
    document
}
