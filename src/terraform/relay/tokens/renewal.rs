//! Has Terraform configure provider blocks anew, beside a running call.
//!
//! A renewal is a refresh-only plan that is never saved. It reads a private copy of the state from
//! before the call, never the backend, and takes no lock. So it can be killed at any time.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::time::timeout;

use super::mirror::Mirror;
use super::probes::{self, Probes};
use crate::model::Environment;
use crate::model::stop::Stop;
use crate::ports::cluster::ProviderArguments;
use crate::ports::tokens::{BlockPlace, Tokens};
use crate::terraform::Driver;
use crate::terraform::call::arguments::{self, Arguments, with_path, words};
use crate::terraform::call::extra_arguments::environment_for;
use crate::terraform::call::json_log::JsonLog;
use crate::terraform::relay::job::{Offer, socket_folder};
use crate::terraform::relay::provider::Providers;
use crate::terraform::relay::server::{Purpose, Watcher};
use crate::terraform::relay::sockets::Sockets;

/// A cloud provider may retry a request for much longer than a token lives.
const TIME_LIMIT: Duration = Duration::from_mins(4);
/// After an interrupt, Terraform gets this long to close its ephemeral resources.
const TIME_BEFORE_KILL: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct Renewal {
    mirror: Mirror,
    /// The place of each block, by its index.
    places: Vec<Option<BlockPlace>>,
    /// The state as plain text. There is none before a first apply.
    state: Option<PathBuf>,
    /// If OpenTofu encrypts states, it reads only one that it has written itself, with this call.
    push: Option<Call>,
    plan: Call,
    /// The run's private folder.
    sockets_parent: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Call {
    arguments: Arguments,
    environment: Environment,
}

#[derive(Default)]
pub struct Outcome {
    /// The arguments of each block that was configured, by its index.
    pub configured: BTreeMap<usize, ProviderArguments>,
    /// The first error, in one line.
    pub error: Option<String>,
}

impl Driver<'_> {
    /// Copies the state into `folder`. All else is done only if a renewal is needed.
    pub(super) fn prepare_renewal(&self, tokens: &Tokens, folder: &Path) -> io::Result<Renewal> {
        let settings = &self.settings;
        let root = settings.directory.canonicalize()?;
        let mut data_directory = root.join(self.data_directory_for_plans());
        if data_directory.iter().any(|part| part == "..") {
            data_directory = data_directory.canonicalize()?;
        }
        let mirror = Mirror {
            folder: folder.join("mirror"),
            root,
            data_directory,
            workspace: settings.workspace_name(),
        };
        let copy = folder.join("state");
        let pulled = self.relay.pulled_state.borrow().clone();
        let is_copied = match (pulled, self.local_state_file()) {
            (Some(pulled), _) => fs::hard_link(&pulled, &copy)
                .or_else(|_| fs::copy(&pulled, &copy).map(drop))
                .is_ok(),
            (None, Some(local)) => fs::copy(local, &copy).is_ok(),
            (None, None) => false,
        };
        let has_state = is_copied && fs::metadata(&copy)?.len() > 0;

        let call = |arguments: Arguments| {
            let mut environment = environment_for(settings, &arguments[0].to_string_lossy());
            let data_directory = mirror.data_directory_variable().display().to_string();
            environment.insert("TF_DATA_DIR".to_owned(), data_directory);
            if let Some(workspace) = &settings.workspace {
                environment.insert("TF_WORKSPACE".to_owned(), workspace.clone());
            }
            environment.insert("TF_IN_AUTOMATION".to_owned(), "1".to_owned());
            environment.retain(|name, _| !name.starts_with("TF_LOG"));
            Call {
                arguments,
                environment,
            }
        };
        let mut plan = words(&["plan", "-refresh-only", "-json"]);
        plan.extend(words(&["-input=false", "-lock=false"]));
        plan.extend(settings.variables.iter().map(arguments::variable));
        for address in &tokens.moves {
            plan.push(format!("-target={address}").into());
        }
        let mut push = words(&["state", "push", "-lock=false"]);
        push.extend(arguments::early_variables(settings, "state"));
        push.push(copy.clone().into());
        let places = tokens.blocks.iter().map(|block| block.place.clone());
        Ok(Renewal {
            places: places.collect(),
            state: has_state.then_some(copy),
            push: (has_state && self.may_encrypt_state()).then(|| call(push)),
            plan: call(plan),
            sockets_parent: self.folder.path().to_owned(),
            mirror,
        })
    }
}

impl Renewal {
    /// Configures the blocks with these indexes. When this returns, all its processes have ended.
    pub async fn run(&self, offer: &Offer, blocks: &BTreeSet<usize>, stop: &Stop) -> Outcome {
        let probes = Probes::new(self.places.len());
        let ended = self.plan(offer, blocks, &probes, stop).await;
        Outcome {
            configured: probes.into_configured(),
            error: ended.err().map(|error| error.to_string()),
        }
    }

    async fn plan(
        &self,
        offer: &Offer,
        blocks: &BTreeSet<usize>,
        probes: &Probes,
        stop: &Stop,
    ) -> io::Result<()> {
        let mut places = BTreeMap::new();
        for index in blocks {
            if let Some(Some(place)) = self.places.get(*index) {
                places.insert(*index, place);
            }
        }
        // Without a target, the plan would refresh the whole workspace.
        if places.is_empty() {
            return Err(io::Error::other("the provider's instance is not known"));
        }
        self.mirror.build(&places)?;
        let folder = socket_folder(&self.sockets_parent)?;
        let folder = folder.path();
        match (&self.push, &self.state) {
            (Some(push), _) => finish(self.command(offer, push), folder, stop).await?,
            (None, Some(state)) => {
                let mut copy = fs::File::create_new(self.mirror.state_file())?;
                io::copy(&mut fs::File::open(state)?, &mut copy)?;
            }
            (None, None) => {}
        }

        let root = self.mirror.mirrored_root();
        let sockets = Sockets::open(offer, |_| true, folder, &root, Purpose::Plan)?;
        let mut command = self.command(offer, &self.plan);
        command.envs(sockets.variables());
        for (index, place) in places {
            command.arg(format!("-target={}", probes::target(index, place)));
        }
        let planning = finish(command, folder, stop);
        sockets.serve(Watcher::Probes(probes), planning).await?
    }

    /// The process starts in the real root module, where a wrapper or a version manager expects it.
    fn command(&self, offer: &Offer, call: &Call) -> Command {
        let change_folder: OsString = with_path("-chdir=", &self.mirror.mirrored_root());
        let mut command = Command::new(&offer.program);
        command.arg(change_folder).args(&call.arguments);
        command.current_dir(&self.mirror.root);
        command.env_clear().envs(&call.environment);
        command
    }
}

/// Runs Terraform to its end, or until a stop or the time limit, and fails with its first error.
async fn finish(mut command: Command, folder: &Path, stop: &Stop) -> io::Result<()> {
    let (writer, reader) = pipe::pipe()?;
    let writer = writer.into_blocking_fd()?;
    command.stdin(Stdio::null());
    command.stdout(writer.try_clone()?).stderr(writer);
    let processes = Providers::new(folder)?;
    let terraform = processes.start_other(command)?;

    let mut log = JsonLog::default();
    let mut plain_lines = Vec::new();
    let mut lines = BufReader::new(reader).split(b'\n');
    let mut read_to_end = async || {
        while let Ok(Some(line)) = lines.next_segment().await {
            let line = String::from_utf8_lossy(&line);
            log.parse_line(&line);
            if !line.starts_with('{') {
                plain_lines.push(console::strip_ansi_codes(&line).into_owned());
            }
        }
    };
    let in_time = stop
        .unless_stopped(timeout(TIME_LIMIT, read_to_end()))
        .await;
    let has_ended = matches!(in_time, Ok(Ok(())));
    if !has_ended {
        terraform.signal(Signal::SIGINT);
        let _ = timeout(TIME_BEFORE_KILL, read_to_end()).await;
    }
    drop(terraform);
    let statuses = processes.end().await;

    let text = match log.applied.errors.first() {
        _ if !has_ended => format!("it took more than {} s", TIME_LIMIT.as_secs()),
        Some(error) => error.one_line(),
        None if statuses
            .iter()
            .all(|status| status.code().unwrap_or(0) == 0) =>
        {
            return Ok(());
        }
        None => {
            Vec::from_iter(plain_lines.iter().flat_map(|line| line.split_whitespace())).join(" ")
        }
    };
    Err(io::Error::other(text))
}
