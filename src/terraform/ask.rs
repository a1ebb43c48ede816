//! Reads data sources in a scratch folder, with one plan.
//!
//! Each is in a `check` block, where a failed read is only a warning. Nothing outside the block can
//! see the result, so its assertion always fails, and has the result as its message.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::Instant;

use super::Driver;
use super::arguments::words;
use super::messages::Heard;
use super::scratch::{PROVIDER, literal};
use crate::model::change::Diagnostic;
use crate::model::event::Event;
use crate::ports::cloud::{Answer, CloudProvider, Question, Unanswered};
use crate::process::pid;
use crate::process::private_folder::create_log;
use crate::process::supervise::Detached;

const MARK: &str = "stagectl:";

/// A provider that is signing in ignores an interrupt. This call has no state to lose.
const TIME_TO_END: Duration = Duration::from_secs(2);

impl Driver<'_> {
    pub(super) async fn read_data(
        &self,
        provider: &CloudProvider,
        questions: &[Question],
        limit: Duration,
    ) -> Result<Vec<Answer>, Unanswered> {
        if questions.is_empty() {
            return Ok(Vec::new());
        }
        let cannot = |error: io::Error| Unanswered::CannotAsk(error.to_string());
        let scratch = self.scratch(provider).map_err(cannot)?;
        for (number, question) in questions.iter().enumerate() {
            scratch
                .write(&file(number), &check(number, question))
                .map_err(cannot)?;
        }
        self.relay
            .keep_types(questions.iter().map(|it| &it.data_source));
        let arguments = words(&["plan", "-json", "-input=false", "-lock=false"]);
        let call = async |command| {
            let mut heard = Heard::default();
            let mut warnings = Vec::new();
            let mut hear = |line: &str| {
                if let (Some(Event::TerraformWarned { diagnostic }), _) = heard.hear(line) {
                    warnings.push(diagnostic);
                }
            };
            let ended = self.plan_within(command, limit, &mut hear).await;
            if let Ok(Some(status)) = ended {
                heard.expect_success(status.success(), status);
            }
            (ended, heard, warnings)
        };
        let prepare = || self.prepare_in(&scratch, &arguments);
        let (ended, heard, warnings) = self
            .relayed(prepare, call, |(_, heard, _)| heard.applied.errors.clone())
            .await;
        if ended.map_err(cannot)?.is_none() {
            return Err(match self.stop.reason() {
                Some(_) => Unanswered::Stopped,
                None => Unanswered::TimedOut(limit.as_secs()),
            });
        }

        let answers = Vec::from_iter((0..questions.len()).map(|it| answer(it, &warnings)));
        if answers.iter().any(Result::is_err) {
            self.learn_sensitive_values().await;
        }
        match heard.applied.errors.first() {
            Some(error) => Err(Unanswered::CannotAsk(one_line(error))),
            None => Ok(answers),
        }
    }

    /// None if it was interrupted, at the limit or by a stop.
    async fn plan_within(
        &self,
        mut command: Command,
        limit: Duration,
        hear: &mut dyn FnMut(&str),
    ) -> io::Result<Option<ExitStatus>> {
        let call = super::launch::subcommand(&command);
        let log = self.folder.fresh("log");
        let output = create_log(&log)?;
        command.stdout(output.try_clone()?).stderr(output);
        let started = Instant::now();
        let mut child = Detached::spawn(command, &log)?;
        let mut interrupted: Option<Instant> = None;
        let status = loop {
            if let Some(status) = child.poll(hear).await? {
                break status;
            }
            let is_due = started.elapsed() >= limit || self.stop.reason().is_some();
            match (child.id().and_then(pid), interrupted) {
                (Some(id), None) if is_due => {
                    interrupted = Some(Instant::now());
                    let _ = kill(id, Signal::SIGINT);
                }
                (Some(id), Some(at)) if at.elapsed() >= TIME_TO_END => {
                    let _ = killpg(id, Signal::SIGKILL);
                }
                _ => {}
            }
        };
        tracing::debug!(call, elapsed = ?started.elapsed(), ended = ?status);
        child.finish(hear)?;
        Ok(interrupted.is_none().then_some(status))
    }
}

/// Each question has its own, by which its warnings are known.
fn file(number: usize) -> String {
    format!("question-{number}.tf.json")
}

fn check(number: usize, question: &Question) -> Value {
    let name = format!("question_{number}");
    let data = format!("data.{}.{name}", question.data_source);
    let mut arguments = literal(&question.arguments);
    if let Some(arguments) = arguments.as_object_mut() {
        arguments.insert("provider".to_owned(), PROVIDER.into());
    }
    let encoded = format!("nonsensitive(sensitive(jsonencode({data})))");
    json!({"check": {&name: {
        "data": {&question.data_source: {&name: arguments}},
        "assert": {
            "condition": format!("${{{encoded} == \"\"}}"),
            "error_message": format!("{MARK}${{{encoded}}}"),
        },
    }}})
}

fn answer(number: usize, warnings: &[Diagnostic]) -> Answer {
    let file = file(number);
    let is_own = |it: &&Diagnostic| it.location.as_ref().is_some_and(|at| at.file == *file);
    let own = || warnings.iter().filter(is_own);
    let result = own().find_map(|it| it.detail.strip_prefix(MARK)?.lines().next());
    // Deprecations come first, and what follows from the failure last.
    let mut failures = own().filter(|it| !it.summary.starts_with("Check block assertion"));
    match (result, failures.next_back()) {
        (Some(result), _) => serde_json::from_str(result).map_err(|error| error.to_string()),
        (None, Some(failure)) => Err(one_line(failure)),
        (None, None) => Err("Terraform gave no result".to_owned()),
    }
}

fn one_line(said: &Diagnostic) -> String {
    let text = format!("{}: {}", said.summary, said.detail);
    let words = Vec::from_iter(text.split_whitespace());
    words.join(" ").trim_end_matches(':').to_owned()
}
