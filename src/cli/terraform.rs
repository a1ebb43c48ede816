//! `stagectl terraform` and `stagectl output`

use std::ffi::OsString;

use clap::Args;

use super::Invocation;
use super::whereabouts::IfAbsent;
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::model::stop::Stop;
use crate::process::private_folder::PrivateFolder;
use crate::process::signals::Signals;
use crate::project::workspace;
use crate::terraform::{Driver, handover};

const EXAMPLES: &str = "\
Examples:
  stagectl terraform --env dev -- state list
  stagectl terraform --env dev -- import aws_s3_bucket.logs my-logs";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// Terraform's own arguments; stagectl exits with its code
    #[arg(value_name = "ARGS", last = true, required = true)]
    words: Vec<OsString>,
}

#[derive(Debug, Args)]
pub struct OutputFlags {
    /// Print only this output, even if it is sensitive
    name: Option<String>,
    /// Print JSON, with the sensitive values
    #[arg(long)]
    json: bool,
    /// Print the one value without quotes
    #[arg(long, requires = "name", conflicts_with = "json")]
    raw: bool,
}

pub async fn run(flags: &Flags, invocation: &Invocation) -> Result<u8> {
    let first = flags.words.first().map(|word| word.to_string_lossy());
    if first.is_some_and(|word| word.trim_start_matches('-').starts_with("chdir")) {
        return Err(
            Problem::usage("-chdir would leave this environment's folder")
                .hint("give the folder to stagectl, with -C"),
        );
    }
    hand_over(&flags.words, IfAbsent::Create, invocation).await
}

pub async fn output(flags: &OutputFlags, invocation: &Invocation) -> Result<u8> {
    let switches = [
        ("-json", flags.json),
        ("-raw", flags.raw),
        ("-no-color", invocation.common.no_color),
    ];
    let switches = switches.iter().filter(|(_, is_set)| *is_set);
    let words = ["output"]
        .into_iter()
        .chain(switches.map(|(flag, _)| *flag))
        .chain(flags.name.as_deref());
    let words = Vec::from_iter(words.map(OsString::from));
    hand_over(&words, IfAbsent::Leave, invocation).await
}

/// Terraform takes this process's place. A parent that passed signals on would double those sent to
/// the whole group, and a second interrupt can cost Terraform its state.
async fn hand_over(words: &[OsString], if_absent: IfAbsent, invocation: &Invocation) -> Result<u8> {
    let config = invocation.config()?;
    let chosen = config.environment(invocation.common.environment.as_deref())?;
    let settings = invocation.settings(&config, chosen.as_ref()).await?;
    if let Some(stream) = settings.first_stream() {
        let title = format!("{} can be read only once", stream.display());
        return Err(
            Problem::usage(title).hint("give a plain file, or give it to Terraform after --")
        );
    }
    let command = settings.handover(words);
    if handover::needs_init(words) {
        let folder = PrivateFolder::new()?;
        let stop = Stop::default();
        let notices = invocation.notices();
        let backend = workspace::backend(&settings.directory, settings.binary.opentofu)?;
        let backend = backend.as_ref();
        let mut driver = Driver::new(settings, &folder, &stop, &notices);
        let prepare = async {
            invocation
                .locate(&config, &mut driver, backend, if_absent, &notices)
                .await?;
            match driver.is_absent {
                true => Err(Problem::failed("there is no state").hint("run `stagectl up` first")),
                false => driver.initialize().await,
            }
        };
        tokio::select! {
            never = Signals::catch()?.watch(None, &stop, &notices) => match never {},
            prepared = prepare => stop.check().and(prepared)?,
        }
        if if_absent == IfAbsent::Create {
            let workspace = driver.workspace_name();
            let state = driver.describe_state(backend);
            let message = format!("workspace {workspace}, state: {state}");
            notices.emit(Event::Noted { message });
        }
    }
    invocation.hand_streams_to(command).await
}
