//! Turns each event into lines of the log, and throttles the events that repeat.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::last_screen::LastScreen;
use super::progress::{self, Progress};
use super::text::{Cleaner, Palette, Tone, counted, hang, time, verb};
use super::wrap::{self, Message};
use super::{change_list, diff, outputs, problem, summary};
use crate::model::change::Action;
use crate::model::event::{Command, Event};

/// How often a log without a live display repeats that something is still going on.
const REMINDER: Duration = Duration::from_secs(30);
/// How soon the log mentions a wait again if the reason for waiting has changed.
const REMINDER_AFTER_CHANGE: Duration = Duration::from_secs(5);
const RESOURCES_PER_REMINDER: usize = 3;

/// An entry's kind decides which stream it goes to, and how much of a CI job's log it may fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EntryKind {
    Diff,
    Summary,
    Progress,
    /// The output of provisioners and hooks, and Terraform's warnings.
    Output,
    Notice,
    /// The outline of the run and its closing error, which are never left out.
    Essential,
    /// A line for a CI job's runner, such as the start of a section.
    Mark,
}

/// Whole lines of cleaned text.
pub struct Entry {
    pub kind: EntryKind,
    pub text: String,
}

pub struct Settings {
    pub cleaner: Cleaner,
    pub palette: Palette,
    /// The palette for diffs and the summary, which may go to another stream.
    pub results_palette: Palette,
    pub verbose: bool,
    /// Whether a live display shows the unfinished work. If so, the log leaves that work out.
    pub is_live: bool,
}

pub struct Log {
    settings: Settings,
    command: Option<Command>,
    /// Whether the program is being shown to the user, who is then asked to approve it.
    is_previewing: bool,
    /// Whether the last entry is the heading of a stage's plan.
    is_below_plan_heading: bool,
    suspended: BTreeSet<String>,
    last_screen: LastScreen,
    resources_logged_at: Duration,
    /// For each open wait: when it was last mentioned, and what it lacked then.
    logged_waits: BTreeMap<String, (Duration, String)>,
}

impl Log {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            command: None,
            is_previewing: false,
            is_below_plan_heading: false,
            suspended: BTreeSet::new(),
            last_screen: LastScreen::default(),
            resources_logged_at: Duration::ZERO,
            logged_waits: BTreeMap::new(),
        }
    }

    pub fn entries(&mut self, event: &Event, progress: &Progress, now: Duration) -> Vec<Entry> {
        self.last_screen.record(event);
        let Event::RunFinished { summary } = event else {
            return self.entries_during_run(event, progress, now);
        };
        let Settings {
            cleaner,
            palette,
            results_palette,
            ..
        } = &self.settings;
        let mut entries = Vec::new();
        let screen = self.last_screen.for_plan(cleaner, *results_palette);
        if let Some(screen) = screen.filter(|_| summary.problem.is_none()) {
            entries.push(Entry {
                kind: EntryKind::Diff,
                text: screen.routine,
            });
            entries.push(Entry {
                kind: EntryKind::Summary,
                text: screen.decisive + &summary::verdict(summary, now, *results_palette),
            });
        } else if !summary.stages.is_empty() || summary.problem.is_none() {
            entries.push(Entry {
                kind: EntryKind::Summary,
                text: summary::render(summary, now, cleaner, *results_palette)
                    + &outputs::render(summary, cleaner, *results_palette),
            });
        }
        if let Some(problem) = &summary.problem {
            entries.push(Entry {
                kind: EntryKind::Essential,
                text: format!("\n{}", problem::render(problem, cleaner, *palette)),
            });
        }
        entries
    }

    pub fn warning(&self, message: &str) -> Entry {
        self.labelled(Tone::Caution, "warning:", message)
    }

    /// Returns the event's entry. If that ends a stage's plan which has nothing under its heading,
    /// a line that says so comes first.
    fn entries_during_run(
        &mut self,
        event: &Event,
        progress: &Progress,
        now: Duration,
    ) -> Vec<Entry> {
        let Some(entry) = self.entry(event, progress, now) else {
            return Vec::new();
        };
        let starts_plan = matches!(event, Event::StagePreviewed { .. });
        let starts_summary = matches!(event, Event::ProgramSummarized { .. });
        let mut entries = Vec::new();
        if self.is_below_plan_heading && (starts_plan || starts_summary) {
            entries.push(self.line(EntryKind::Notice, "no changes"));
        }
        self.is_below_plan_heading = starts_plan;
        entries.push(entry);
        entries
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
                let command = summary::command(*command);
                let place = match environment {
                    Some(name) => format!(" in {name}"),
                    None => String::new(),
                };
                let text = format!(
                    "stagectl {command}{place} with {tool}: {}",
                    stages.join(", ")
                );
                let mut entry = self.heading(EntryKind::Notice, "", &text);
                let place = format!("workspace {workspace}, state: {state}");
                entry.text += &self.line(EntryKind::Notice, &place).text;
                entry
            }
            Event::StageStarted { stage } => {
                self.logged_waits.clear();
                self.is_previewing = false;
                let again = if self.suspended.remove(stage) {
                    ", continued"
                } else {
                    ""
                };
                self.heading(EntryKind::Essential, "\n", &format!("Stage {stage}{again}"))
            }
            Event::StageSuspended { summary } => {
                self.suspended.insert(summary.name.clone());
                return None;
            }
            Event::StagePreviewed { stage } => {
                self.is_previewing = true;
                self.heading(
                    EntryKind::Essential,
                    "\n",
                    &format!("Plan of stage {stage}"),
                )
            }
            Event::ActionPlanned { action, subject } => {
                self.line(EntryKind::Notice, &format!("{action}: {subject}"))
            }
            Event::StepStarted { step, of, purpose } if *of > 1 || verbose => self.line(
                EntryKind::Notice,
                &format!("step {step} of {of}: {purpose}"),
            ),
            Event::ActivityStarted { activity } if !is_live => {
                self.resources_logged_at = now;
                self.line(EntryKind::Progress, progress::doing(*activity))
            }
            Event::PlanMade { changes }
                if self.is_previewing || self.command == Some(Command::Plan) =>
            {
                self.list(
                    EntryKind::Notice,
                    &change_list::heading(changes),
                    &change_list::lines(changes),
                )
            }
            Event::PlanMade { changes } => {
                self.line(EntryKind::Notice, &change_list::heading(changes))
            }
            Event::DiffRendered { diff } if !diff.trim().is_empty() => Entry {
                kind: EntryKind::Diff,
                text: diff::paint(&self.settings.cleaner.block(diff), results_palette),
            },
            Event::ResourcesDeferred {
                resources,
                reason,
                expected,
            } => {
                let title = format!("deferred ({}): {reason}", counted(resources.len(), "block"));
                self.list(
                    EntryKind::Diff,
                    &title,
                    &change_list::deferred(resources, expected),
                )
            }
            // The question is asked on stderr, so its screen goes there too.
            Event::ProgramSummarized { .. } if self.command != Some(Command::Plan) => Entry {
                kind: EntryKind::Essential,
                text: self
                    .last_screen
                    .take_for_question(&self.settings.cleaner, palette)?,
            },
            Event::ReleaseListed { title, lines, .. } => self.list(EntryKind::Diff, title, lines),
            Event::ObjectsListed { title, objects, .. } => {
                self.list(EntryKind::Diff, title, objects)
            }
            Event::ResourceStarted { address, action } if !is_live && is_shown(action) => self
                .line(
                    EntryKind::Progress,
                    &format!("{} {address}", verb(*action).ongoing),
                ),
            Event::ResourceProgressed { .. } if !is_live => self.reminder(progress, now)?,
            Event::ResourceFinished {
                address,
                action,
                seconds,
            } if is_shown(action) => {
                let text = format!("{address} ({})", time(*seconds));
                self.marked(EntryKind::Progress, Tone::Good, verb(*action).past, &text)
            }
            Event::ResourceFailed {
                address,
                action,
                seconds,
            } => {
                let text = format!("to {} {address} ({})", verb(*action).base, time(*seconds));
                self.marked(EntryKind::Notice, Tone::Bad, "failed", &text)
            }
            Event::OutputReceived { source, line } => {
                self.marked(EntryKind::Output, Tone::Faint, &format!("{source}:"), line)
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
            Event::GateUnverified { provider, reason } => {
                self.warning(&progress::unverified(provider, reason))
            }
            Event::HookStarted { hook, command } => {
                self.line(EntryKind::Notice, &format!("running {hook}: {command}"))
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
                    kind: EntryKind::Output,
                    text: problem::diagnostic(&label, diagnostic, &self.settings.cleaner, palette),
                }
            }
            Event::StopRequested { message } => Entry {
                kind: EntryKind::Essential,
                ..self.labelled(Tone::Caution, "stopping:", message)
            },
            Event::StageFinished { summary } => {
                let (result, tone) = summary::result(summary.result, self.command);
                let text = format!("in {}", summary::duration(summary));
                self.marked(
                    EntryKind::Essential,
                    tone,
                    &format!("{} {result}", summary.name),
                    &text,
                )
            }
            _ => return None,
        })
    }

    fn reminder(&mut self, progress: &Progress, now: Duration) -> Option<Entry> {
        if now.saturating_sub(self.resources_logged_at) < REMINDER {
            return None;
        }
        self.resources_logged_at = now;
        let resources = progress.in_flight();
        let mut text = String::new();
        for resource in resources.iter().take(RESOURCES_PER_REMINDER) {
            let taken = time(now.saturating_sub(resource.since).as_secs());
            text += &format!(
                "  still {} {} ({taken})\n",
                resource.doing, resource.address
            );
        }
        let more = resources.len().saturating_sub(RESOURCES_PER_REMINDER);
        if more > 0 {
            text += &format!("  and {more} more in flight\n");
        }
        Some(Entry {
            kind: EntryKind::Progress,
            text,
        })
    }

    fn waiting(&mut self, name: &str, lacking: &str, seconds: u64, now: Duration) -> Option<Entry> {
        if let Some((logged_at, lacked)) = self.logged_waits.get(name) {
            let interval = if lacked == lacking {
                REMINDER
            } else {
                REMINDER_AFTER_CHANGE
            };
            if now.saturating_sub(*logged_at) < interval {
                return None;
            }
        }
        self.logged_waits
            .insert(name.to_owned(), (now, lacking.to_owned()));
        let text = format!("waiting for {name} ({}): {lacking}", time(seconds));
        Some(self.line(EntryKind::Progress, &text))
    }

    fn passed(&mut self, label: &str, name: &str, seconds: u64) -> Entry {
        self.logged_waits.remove(name);
        self.marked(
            EntryKind::Notice,
            Tone::Good,
            label,
            &format!("{name} ({})", time(seconds)),
        )
    }

    fn heading(&self, kind: EntryKind, before: &str, text: &str) -> Entry {
        let text = self
            .settings
            .palette
            .paint(Tone::Strong, &self.settings.cleaner.line(text));
        Entry {
            kind,
            text: format!("{before}{text}\n"),
        }
    }

    fn line(&self, kind: EntryKind, text: &str) -> Entry {
        Entry {
            kind,
            text: format!("  {}\n", self.settings.cleaner.line(text)),
        }
    }

    fn marked(&self, kind: EntryKind, tone: Tone, mark: &str, text: &str) -> Entry {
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
        let Settings {
            cleaner, palette, ..
        } = &self.settings;
        let first = format!("  {} ", palette.paint(tone, label));
        let text = cleaner.block(message);
        Entry {
            kind: EntryKind::Notice,
            text: wrap::paragraph(&first, "    ", &text, Message::Prose, palette.columns),
        }
    }

    fn list(&self, kind: EntryKind, title: &str, items: &[String]) -> Entry {
        let palette = if kind == EntryKind::Diff {
            self.settings.results_palette
        } else {
            self.settings.palette
        };
        let title = self.settings.cleaner.line(title);
        let text = wrap::paragraph("  ", "  ", &title, Message::Prose, palette.columns);
        let mut entry = Entry { kind, text };
        for item in items {
            entry.text += &format!("    {}\n", self.settings.cleaner.line(item));
        }
        entry
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Environment;
    use crate::model::program_summary::ProgramSummary;
    use crate::model::secrets::Secrets;

    #[test]
    fn a_stage_whose_plan_is_empty_says_so_under_its_heading() {
        let mut log = Log::new(Settings {
            cleaner: Cleaner::new(Secrets::default(), &Environment::new()),
            palette: Palette::default(),
            results_palette: Palette::default(),
            verbose: false,
            is_live: true,
        });
        let heading = |name: &str| Event::StagePreviewed {
            stage: name.to_owned(),
        };
        let mut text = String::new();
        for event in [
            heading("network"),
            heading("apps"),
            Event::ActionPlanned {
                action: "gate",
                subject: "helm".to_owned(),
            },
            heading("traffic"),
            Event::ProgramSummarized {
                summary: ProgramSummary::default(),
            },
        ] {
            for entry in log.entries(&event, &Progress::default(), Duration::ZERO) {
                text += &entry.text;
            }
        }
        let expected = "\nPlan of stage network\n  no changes\n\
                        \nPlan of stage apps\n  gate: helm\n\
                        \nPlan of stage traffic\n  no changes\n\
                        \nSummary\n";
        assert!(text.starts_with(expected), "{text}");
    }
}
