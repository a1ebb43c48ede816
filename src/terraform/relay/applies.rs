//! The relay of an apply, which is a process of its own: `stagectl relay`.
//!
//! After `kill -9` of stagectl, Terraform must still finish and save its state, so its providers
//! and their tokens must last. The process reads its job from stdin, and writes notices to stdout.
//! It ends once stdin is closed and Terraform has no connection left.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use jiff::Timestamp;
use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessSession};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::examined::{ExaminedProvider, without_host};
use super::idle::is_idle;
use super::job::{Offer, Prepared, with_expiring_tokens};
use super::plans::NOT_FOUND;
use super::provider::TIME_TO_START;
use super::server::{Purpose, Watcher};
use super::sockets::Sockets;
use super::tokens::keeper::Keeper;
use super::tokens::{Notice, TokenJob};
use crate::model::problem::Problem;
use crate::model::secrets::Secrets;
use crate::ports::terraform::Plan;
use crate::ports::tokens::Tokens;
use crate::terraform::Driver;
use crate::terraform::call::arguments::Arguments;
use crate::terraform::call::json_log::JsonLog;

#[derive(Serialize, Deserialize)]
struct ApplyJob {
    offer: Offer,
    /// The providers whose tokens are renewed, and the idle ones. All others talk to the apply
    /// directly, and are served only in a renewal.
    served: BTreeSet<String>,
    folder: PathBuf,
    directory: PathBuf,
    /// This is None if the apply has no token to renew.
    tokens: Option<TokenJob>,
}

/// One line of the process's output.
#[derive(Serialize, Deserialize)]
enum Report {
    /// The sockets are open, and Terraform must get these variables.
    Ready(Vec<(String, String)>),
    Token(Notice),
    /// The relay has served nothing, and ends.
    Fault(String),
}

struct RelayProcess {
    child: Box<dyn ChildWrapper>,
    input: ChildStdin,
    reports: Lines<BufReader<ChildStdout>>,
    variables: Vec<(String, String)>,
    _folder: TempDir,
}

impl Driver<'_> {
    /// Whether the relay can replace these providers' tokens, as far as that can be told beforehand.
    pub(in crate::terraform) async fn can_relay(&self, tokens: &Tokens) -> bool {
        let needed = with_expiring_tokens(tokens);
        let prepared = self.prepare_relay(&needed).await;
        prepared.is_ok_and(|found| found.is_some_and(|found| serves_all(&found.offer, &needed)))
    }

    /// Runs an apply with cached schemas for its idle providers, and renews the others' tokens
    /// meanwhile. Those tokens were read at `planned_at`. Returns None, having changed nothing, if
    /// the relay cannot serve the apply or has nothing to do in it.
    pub(in crate::terraform) async fn apply_through_relay(
        &self,
        arguments: Arguments,
        plan: &Plan,
        tokens: &Tokens,
        planned_at: Timestamp,
    ) -> Result<Option<(ExitStatus, JsonLog)>, Problem> {
        let relay = match self.start_relay(plan, tokens, planned_at).await {
            Ok(Some(relay)) => relay,
            Ok(None) => return Ok(None),
            Err(fault) => {
                self.give_up_relay(fault);
                return Ok(None);
            }
        };
        let RelayProcess {
            mut child,
            input,
            mut reports,
            variables,
            _folder,
        } = relay;
        let applying = async {
            let once = async |arguments| {
                let mut command = self.prepare(&arguments);
                command.envs(variables.iter().cloned());
                self.stream_command(command).await
            };
            let ended = self.stream(arguments, once).await;
            drop(input);
            ended
        };
        let listening = async {
            let mut fault = None;
            while let Some(report) = next_report(&mut reports).await {
                match report {
                    Report::Token(notice) => self.take_notice(tokens, notice).await,
                    Report::Fault(reason) => fault = Some(reason),
                    Report::Ready(_) => {}
                }
            }
            fault
        };
        let (ended, mut fault) = tokio::join!(applying, listening);
        let _ = child.wait().await;

        // Terraform reads all schemas first, so it meets either fault before any change.
        let (status, log) = ended?;
        let mut errors = log.applied.errors.iter();
        if errors.any(|error| error.address.is_none() && error.text().contains(NOT_FOUND)) {
            fault.get_or_insert_with(|| "Terraform cannot see its socket".to_owned());
        }
        match fault {
            Some(fault) if !status.success() && log.applied.begun.is_empty() => {
                self.give_up_relay(fault);
                Ok(None)
            }
            _ => Ok(Some((status, log))),
        }
    }

    /// Returns None if the apply is to run without the relay. The folder holds the job's files.
    async fn apply_job(
        &self,
        plan: &Plan,
        tokens: &Tokens,
        planned_at: Timestamp,
    ) -> io::Result<Option<(ApplyJob, TempDir)>> {
        // A schema must have each type that changes, or its provider would pass for idle.
        let changed = plan.named().into_iter();
        self.relay
            .keep_types(changed.map(|address| &address.resource.r#type));
        let needed = with_expiring_tokens(tokens);
        let Some(Prepared { offer, folder, .. }) = self.prepare_relay(&needed).await? else {
            return Ok(None);
        };
        let renews = sources(&offer).any(|source| needed.contains(source));
        let renews_all = renews && serves_all(&offer, &needed);
        if tokens.replace_stored_ones() && !renews_all {
            return Ok(None);
        }

        let provisioners = self.provisioners.borrow();
        let mut served = BTreeSet::new();
        for provider in &offer.providers {
            let types = provider.schema.resource_types()?;
            if needed.contains(without_host(&provider.source))
                || is_idle(&types, &plan.changes, &plan.invocations, &provisioners)
            {
                served.insert(provider.source.clone());
            }
        }
        if served.is_empty() {
            return Ok(None);
        }

        let mut token_job = None;
        if renews {
            let job = token_job.insert(self.token_job(tokens, planned_at, folder.path())?);
            for (index, block) in tokens.blocks.iter().enumerate() {
                if block.has_work {
                    job.sure_to_be_used.insert(index);
                }
            }
        }
        let job = ApplyJob {
            tokens: token_job,
            offer,
            served,
            folder: folder.path().to_owned(),
            directory: self.settings.directory.clone(),
        };
        Ok(Some((job, folder)))
    }

    async fn start_relay(
        &self,
        plan: &Plan,
        tokens: &Tokens,
        planned_at: Timestamp,
    ) -> io::Result<Option<RelayProcess>> {
        let Some((job, folder)) = self.apply_job(plan, tokens, planned_at).await? else {
            return Ok(None);
        };
        let line = serde_json::to_string(&job)? + "\n";

        let mut command = Command::new(std::env::current_exe()?);
        command.arg("relay").stderr(Stdio::null());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let spawned = CommandWrap::from(command).wrap(ProcessSession).spawn()?;
        let mut child = spawned.into_inner();
        let pipes = child.stdin().take().zip(child.stdout().take());
        let (mut input, output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let mut reports = BufReader::new(output).lines();
        let greeting = timeout(TIME_TO_START, async {
            input.write_all(line.as_bytes()).await.ok()?;
            next_report(&mut reports).await
        });
        let reason = match greeting.await {
            Ok(Some(Report::Ready(variables))) => {
                return Ok(Some(RelayProcess {
                    child,
                    input,
                    reports,
                    variables,
                    _folder: folder,
                }));
            }
            Ok(Some(Report::Fault(reason))) => reason,
            _ => "its process did not start".to_owned(),
        };
        let _ = child.start_kill();
        let _ = child.wait().await;
        Err(io::Error::other(reason))
    }
}

fn sources(offer: &Offer) -> impl Iterator<Item = &str> {
    let providers = offer.providers.iter();
    providers.map(|provider| without_host(&provider.source))
}

fn serves_all(offer: &Offer, needed: &BTreeSet<&str>) -> bool {
    needed.is_subset(&sources(offer).collect())
}

async fn next_report(reports: &mut Lines<BufReader<ChildStdout>>) -> Option<Report> {
    serde_json::from_str(&reports.next_line().await.ok()??).ok()
}

/// The body of `stagectl relay`.
pub async fn serve() {
    if let Err(fault) = serve_job().await {
        write_report(&Report::Fault(fault.to_string()));
    }
}

async fn serve_job() -> io::Result<()> {
    // Some CI runners signal every process. Terraform then stops its providers in good order,
    // through this process.
    for kind in [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
        SignalKind::quit(),
    ] {
        let _ignored = signal(kind)?;
    }
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let job: ApplyJob = serde_json::from_str(&line)?;
    let is_served = |found: &ExaminedProvider| job.served.contains(&found.source);
    let sockets = Sockets::open(
        &job.offer,
        is_served,
        &job.folder,
        &job.directory,
        Purpose::Apply,
    )?;
    let (sender, mut notices) = tokio::sync::mpsc::unbounded_channel();
    // The notices end when the sender is dropped, which is at once if there is no keeper.
    let keeper = job.tokens.as_ref();
    let keeper = keeper.map(|tokens| Keeper::new(tokens, &job.offer, sender, Secrets::default()));
    let keeper = keeper.transpose()?;
    write_report(&Report::Ready(sockets.variables()));

    let mut connections = sockets.connections();
    let until_the_end = async {
        let _ = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await;
        let _ = connections.wait_for(|count| *count == 0).await;
    };
    let serving = async move {
        let Some(keeper) = keeper else {
            return sockets.serve(Watcher::Nobody, until_the_end).await;
        };
        let serving = sockets.serve(Watcher::Keeper(&keeper), until_the_end);
        keeper.beside(serving).await
    };
    let reporting = async {
        while let Some(notice) = notices.recv().await {
            write_report(&Report::Token(notice));
        }
    };
    let (served, ()) = tokio::join!(serving, reporting);
    // If stagectl was killed, nobody else would remove the copy of the state before the next run.
    let _ = std::fs::remove_dir_all(&job.folder);
    served
}

/// A failure is ignored, since stagectl may be gone.
fn write_report(report: &Report) {
    if let Ok(line) = serde_json::to_string(report) {
        let _ = writeln!(io::stdout(), "{line}");
    }
}
