//! Words each event for the lasting log, and throttles those that repeat.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::progress::{self, Progress};
use super::text::{Cleaner, Palette, Tone, hang, time, verb};
use super::{diff, outputs, problem, summary};
use crate::model::change::{Action, Change, Counts};
use crate::model::event::{Command, Event};

/// How often a log without a live display repeats that something is still going on.
const REMINDER: Duration = Duration::from_secs(30);
/// How soon it tells that a wait now lacks something else.
const NEWS: Duration = Duration::from_secs(5);
const RESOURCES_PER_REMINDER: usize = 3;

/// Decides the stream, and the share of a CI job's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Diff,
    Summary,
    Progress,
    /// From provisioners and hooks.
    Output,
    Notice,
    /// The outline of the run and its closing error, which are never left out.
    Essential,
    /// For a CI job's runner.
    Mark,
}

/// Whole lines of cleaned text.
pub struct Entry {
    pub kind: Kind,
    pub text: String,
}

pub struct Settings {
    pub cleaner: Cleaner,
    pub palette: Palette,
    /// For diffs and the summary.
    pub results_palette: Palette,
    pub verbose: bool,
    /// Whether a live display shows what is unfinished, so that the log need not.
    pub is_live: bool,
}

pub struct Log {
    settings: Settings,
    command: Option<Command>,
    /// The program is being shown before its question.
    is_previewing: bool,
    suspended: BTreeSet<String>,
    resources_told: Duration,
    /// For each open wait: when it was last mentioned, and what it lacked then.
    waits_told: BTreeMap<String, (Duration, String)>,
}

impl Log {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            command: None,
            is_previewing: false,
            suspended: BTreeSet::new(),
            resources_told: Duration::ZERO,
            waits_told: BTreeMap::new(),
        }
    }

    pub fn entries(&mut self, event: &Event, progress: &Progress, now: Duration) -> Vec<Entry> {
        let Event::RunFinished { summary } = event else {
            return self.entry(event, progress, now).into_iter().collect();
        };
        let Settings {
            cleaner,
            palette,
            results_palette,
            ..
        } = &self.settings;
        let table = (!summary.stages.is_empty() || summary.problem.is_none()).then(|| Entry {
            kind: Kind::Summary,
            text: summary::render(summary, now, cleaner, *results_palette)
                + &outputs::render(summary, cleaner, *results_palette),
        });
        let problem = summary.problem.as_ref().map(|problem| Entry {
            kind: Kind::Essential,
            text: format!("\n{}", problem::render(problem, cleaner, *palette)),
        });
        table.into_iter().chain(problem).collect()
    }

    pub fn warning(&self, message: &str) -> Entry {
        self.labelled(Tone::Caution, "warning:", message)
    }

    fn entry(&mut self, event: &Event, progress: &Progress, now: Duration) -> Option<Entry> {
        let Settings {
            verbose,
            is_live,
            palette,
            results_palette,
            ..
        } = self.settings;
        let is_shown = |action: &Action| verbose || *action != Action::Read;
        Some(match event {
            Event::RunStarted {
                command,
                tool,
                environment,
                workspace,
                state,
                stages,
            } => {
                self.command = Some(*command);
                let place = environment.iter().map(|name| format!(" in {name}"));
                let command = summary::command(*command);
                let place = place.collect::<String>();
                let text = format!(
                    "stagectl {command}{place} with {tool}: {}",
                    stages.join(", ")
                );
                let mut entry = self.heading(Kind::Notice, "", &text);
                let place = format!("workspace {workspace}, state: {state}");
                entry.text += &self.line(Kind::Notice, &place).text;
                entry
            }
            Event::StageStarted { stage } => {
                self.waits_told.clear();
                self.is_previewing = false;
                let again = if self.suspended.remove(stage) {
                    ", continued"
                } else {
                    ""
                };
                self.heading(Kind::Essential, "\n", &format!("Stage {stage}{again}"))
            }
            Event::StageSuspended { summary } => {
                self.suspended.insert(summary.name.clone());
                return None;
            }
            Event::StagePreviewed { stage } => {
                self.is_previewing = true;
                self.heading(Kind::Essential, "\n", &format!("Plan of stage {stage}"))
            }
            Event::ActionPlanned { action, subject } => {
                self.line(Kind::Notice, &format!("{action}: {subject}"))
            }
            Event::StepStarted { step, of, purpose } if *of > 1 || verbose => {
                self.line(Kind::Notice, &format!("step {step} of {of}: {purpose}"))
            }
            Event::ActivityStarted { activity } if !is_live => {
                self.resources_told = now;
                self.line(Kind::Progress, progress::doing(*activity))
            }
            Event::PlanMade { changes }
                if self.is_previewing || self.command == Some(Command::Plan) =>
            {
                self.list(Kind::Notice, &planned(changes), &listed(changes))
            }
            Event::PlanMade { changes } => self.line(Kind::Notice, &planned(changes)),
            Event::DiffRendered { diff } if !diff.trim().is_empty() => Entry {
                kind: Kind::Diff,
                text: diff::paint(&self.settings.cleaner.block(diff), results_palette),
            },
            Event::ResourcesDeferred { resources, reason } => {
                self.list(Kind::Diff, &format!("deferred: {reason}"), resources)
            }
            Event::ObjectsListed { title, objects } => self.list(Kind::Diff, title, objects),
            Event::ResourceStarted { address, action } if !is_live && is_shown(action) => self
                .line(
                    Kind::Progress,
                    &format!("{} {address}", verb(*action).ongoing),
                ),
            Event::ResourceProgressed { .. } if !is_live => self.reminder(progress, now)?,
            Event::ResourceFinished {
                address,
                action,
                seconds,
            } if is_shown(action) => {
                let text = format!("{address} ({})", time(*seconds));
                self.marked(Kind::Progress, Tone::Good, verb(*action).past, &text)
            }
            Event::ResourceFailed {
                address,
                action,
                seconds,
            } => {
                let text = format!("to {} {address} ({})", verb(*action).base, time(*seconds));
                self.marked(Kind::Notice, Tone::Bad, "failed", &text)
            }
            Event::OutputReceived { source, line } => {
                self.marked(Kind::Output, Tone::Faint, &format!("{source}:"), line)
            }
            Event::GateWaited {
                provider,
                reason,
                seconds,
            } if !is_live => self.waiting(&progress::gate(provider), reason, *seconds, now)?,
            Event::WaitProgressed {
                name,
                lacking,
                seconds,
            } if !is_live => self.waiting(name, lacking, *seconds, now)?,
            Event::GateOpened { provider, seconds } => {
                self.passed("opened", &progress::gate(provider), *seconds)
            }
            Event::WaitPassed { name, seconds } => self.passed("done waiting for", name, *seconds),
            Event::GateUnverified { provider, reason } => self.warning(&format!(
                "{} is unverified: {reason}",
                progress::gate(provider)
            )),
            Event::HookStarted { hook, command } => {
                self.line(Kind::Notice, &format!("running {hook}: {command}"))
            }
            Event::RetryScheduled {
                attempt,
                of,
                delay_seconds,
                cause,
            } => {
                let text = format!(
                    "attempt {attempt} of {of} in {}: {cause}",
                    time(*delay_seconds)
                );
                self.labelled(Tone::Caution, "retry:", &text)
            }
            Event::Noted { message } => self.labelled(Tone::Strong, "note:", message),
            Event::Warned { message } | Event::CheckWarned { message } => self.warning(message),
            Event::TerraformWarned { diagnostic } => {
                let label = palette.paint(Tone::Caution, "Warning:");
                Entry {
                    kind: Kind::Output,
                    text: problem::diagnostic(&label, diagnostic, &self.settings.cleaner),
                }
            }
            Event::StopRequested { message } => Entry {
                kind: Kind::Essential,
                ..self.labelled(Tone::Caution, "stopping:", message)
            },
            Event::StageFinished { summary } => {
                let (result, tone) = summary::result(summary.result, self.command);
                let text = format!("in {}", summary::duration(summary));
                self.marked(
                    Kind::Essential,
                    tone,
                    &format!("{} {result}", summary.name),
                    &text,
                )
            }
            _ => return None,
        })
    }

    fn reminder(&mut self, progress: &Progress, now: Duration) -> Option<Entry> {
        if now.saturating_sub(self.resources_told) < REMINDER {
            return None;
        }
        self.resources_told = now;
        let resources = progress.in_flight();
        let mut text = String::new();
        for resource in resources.iter().take(RESOURCES_PER_REMINDER) {
            let taken = time(now.saturating_sub(resource.since).as_secs());
            text += &format!(
                "  still {} {} ({taken})\n",
                resource.doing, resource.address
            );
        }
        if let more @ 1.. = resources.len().saturating_sub(RESOURCES_PER_REMINDER) {
            text += &format!("  and {more} more in flight\n");
        }
        Some(Entry {
            kind: Kind::Progress,
            text,
        })
    }

    fn waiting(&mut self, name: &str, lacking: &str, seconds: u64, now: Duration) -> Option<Entry> {
        if let Some((told, lacked)) = self.waits_told.get(name)
            && now.saturating_sub(*told) < if lacked == lacking { REMINDER } else { NEWS }
        {
            return None;
        }
        self.waits_told
            .insert(name.to_owned(), (now, lacking.to_owned()));
        let text = format!("waiting for {name} ({}): {lacking}", time(seconds));
        Some(self.line(Kind::Progress, &text))
    }

    fn passed(&mut self, label: &str, name: &str, seconds: u64) -> Entry {
        self.waits_told.remove(name);
        self.marked(
            Kind::Notice,
            Tone::Good,
            label,
            &format!("{name} ({})", time(seconds)),
        )
    }

    fn heading(&self, kind: Kind, before: &str, text: &str) -> Entry {
        let text = self
            .settings
            .palette
            .paint(Tone::Strong, &self.settings.cleaner.line(text));
        Entry {
            kind,
            text: format!("{before}{text}\n"),
        }
    }

    fn line(&self, kind: Kind, text: &str) -> Entry {
        Entry {
            kind,
            text: format!("  {}\n", self.settings.cleaner.line(text)),
        }
    }

    fn marked(&self, kind: Kind, tone: Tone, mark: &str, text: &str) -> Entry {
        let Settings {
            cleaner, palette, ..
        } = &self.settings;
        let mark = palette.paint(tone, &cleaner.line(mark));
        Entry {
            kind,
            text: hang(&format!("  {mark} "), "    ", &cleaner.block(text)),
        }
    }

    fn labelled(&self, tone: Tone, label: &str, message: &str) -> Entry {
        self.marked(Kind::Notice, tone, label, message)
    }

    fn list(&self, kind: Kind, title: &str, items: &[String]) -> Entry {
        let mut entry = self.line(kind, title);
        for item in items {
            entry.text += &format!("    {}\n", self.settings.cleaner.line(item));
        }
        entry
    }
}

/// What cannot be undone comes first.
fn listed(changes: &[Change]) -> Vec<String> {
    let mut changes = Vec::from_iter(changes.iter().filter(|it| it.action != Action::Read));
    changes.sort_by_key(|it| {
        (
            !it.action.deletes(),
            it.action != Action::Forget,
            &it.address,
        )
    });
    Vec::from_iter(
        changes
            .iter()
            .map(|it| format!("{} {}", verb(it.action).base, it.address)),
    )
}

fn planned(changes: &[Change]) -> String {
    let actions = || changes.iter().map(|change| change.action);
    let Counts {
        create,
        update,
        delete,
    } = Counts::of(actions());
    let others = [
        (
            "import",
            changes
                .iter()
                .filter(|c| c.importing || c.action == Action::Import)
                .count(),
        ),
        (
            "move",
            changes
                .iter()
                .filter(|c| c.moved_from.is_some() || c.action == Action::Move)
                .count(),
        ),
        (
            "forget",
            actions().filter(|action| *action == Action::Forget).count(),
        ),
    ];
    let others = others.iter().filter(|(_, count)| *count > 0);
    let others: String = others
        .map(|(verb, count)| format!(", {count} to {verb}"))
        .collect();
    if create + update + delete == 0 && others.is_empty() {
        return "plan: no resource changes".to_owned();
    }
    format!("plan: {create} to create, {update} to update, {delete} to delete{others}")
}
