//! Writes the summary of a run as Markdown, for a merge request.
//!
//! Text that stagectl did not write appears only as code, where Markdown, HTML, mentions and quick
//! actions have no effect.

use std::collections::BTreeMap;

use super::text::{Cleaner, Palette, verb};
use super::{change_list, problem, summary};
use crate::model::change::{Action, Change, Counts};
use crate::model::event::{Command, Event, RunSummary};

const FENCE: &str = "```";
/// Parsers do not recognise inline code whose delimiter is very long.
const MOST_BACKTICKS: usize = 16;

/// Collects from a run's events the details that its `RunSummary` lacks.
#[derive(Default)]
pub struct Markdown {
    command: Option<Command>,
    environment: Option<String>,
    /// What `plan` found, by address.
    changes: BTreeMap<String, Change>,
    /// Deferred resources and objects to drain, by title.
    lists: BTreeMap<String, Vec<String>>,
}

impl Markdown {
    pub fn record(&mut self, event: &Event) {
        match event {
            Event::RunStarted {
                command,
                environment,
                ..
            } => {
                self.command = Some(*command);
                self.environment.clone_from(environment);
            }
            Event::PlanMade { changes } if self.command == Some(Command::Plan) => {
                let changes = changes
                    .iter()
                    .filter(|change| change.action != Action::Read);
                self.changes
                    .extend(changes.map(|change| (change.address.to_string(), change.clone())));
            }
            Event::ResourcesDeferred {
                resources,
                reason,
                expected,
            } => {
                self.list(
                    format!("deferred: {reason}"),
                    &change_list::deferred(resources, expected),
                );
            }
            Event::ReleaseListed { title, lines, .. } => self.list(title.clone(), lines),
            Event::ObjectsListed { title, objects, .. } => self.list(title.clone(), objects),
            Event::CheckWarned { message } => {
                let title = "warnings of the checks before the build".to_owned();
                self.list(title, std::slice::from_ref(message));
            }
            _ => {}
        }
    }

    fn list(&mut self, title: String, items: &[String]) {
        self.lists
            .entry(title)
            .or_default()
            .extend_from_slice(items);
    }

    pub fn render(&self, run: &RunSummary, cleaner: &Cleaner) -> String {
        let place = match &self.environment {
            Some(name) => format!(" in {}", code(&cleaner.line(name))),
            None => String::new(),
        };
        let mut text = format!(
            "### stagectl {}{}: {}\n\n{}.\n",
            summary::command(run.command),
            place,
            summary::result(run.result, None).0,
            summary::totals(run),
        );
        if let Some(new_state) = &run.new_state {
            text += "\n**This state is new.**";
            if !new_state.others.is_empty() {
                let others = cleaner.line(&new_state.others.join(", "));
                text += &format!(" The others are {}.", code(&others));
            }
            text += "\n";
        }
        if !run.stages.is_empty() {
            text += "\n| stage | result | create | update | delete | retries | time |\n";
            text += "|---|---|--:|--:|--:|--:|--:|\n";
        }
        for stage in &run.stages {
            let Counts {
                create,
                update,
                delete,
            } = stage.counts;
            text += &format!(
                "| {} | {} | {create} | {update} | {delete} | {} | {} |\n",
                cell(&cleaner.line(&stage.name)),
                summary::result(stage.result, Some(run.command)).0,
                stage.retries,
                summary::duration(stage),
            );
        }
        if let Some(problem) = &run.problem {
            text += &fenced(&problem::render(problem, cleaner, Palette::default()));
        }
        let mut changes: Vec<_> = self.changes.iter().collect();
        changes.sort_by_key(|(_, change)| !change.action.deletes());
        let line = |(address, change): (&String, &Change)| {
            let subject = format!("{address}{}", change_list::origin(change));
            format!(
                "{:7} {}\n",
                verb(change.action).base,
                cleaner.line(&subject)
            )
        };
        text += &fenced(&changes.into_iter().map(line).collect::<String>());
        for (title, items) in &self.lists {
            let items = items
                .iter()
                .map(|item| format!("  {}\n", cleaner.line(item)));
            text += &fenced(&format!(
                "{}\n{}",
                cleaner.line(title),
                items.collect::<String>()
            ));
        }
        text
    }
}

/// Formats one cleaned line as inline code.
pub fn code(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max();
    let longest = longest.unwrap_or_default();
    if longest > MOST_BACKTICKS {
        return code(&text.replace('`', "'"));
    }
    let fence = "`".repeat(longest + 1);
    let padding = if longest > 0 || text.is_empty() {
        " "
    } else {
        ""
    };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// Formats one cleaned line as code in a table. A bar ends a cell even within code, and parsers
/// differ on escaping it.
pub fn cell(text: &str) -> String {
    code(&text.replace('|', "¦"))
}

/// Formats cleaned text as a block of code.
pub fn fenced(text: &str) -> String {
    fenced_as("text", text)
}

pub fn fenced_as(language: &str, text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    let lines = String::from_iter(text.trim_end().lines().map(fenced_line));
    format!("\n{FENCE}{language}\n{lines}{FENCE}\n")
}

/// Indents a line that could end the block or be a quick action. A longer fence would not do:
/// older GitLabs look for quick actions with a pattern that knows only three backticks.
pub fn fenced_line(line: &str) -> String {
    let is_active = line.starts_with('/') || line.trim_start().starts_with(FENCE);
    format!("{}{line}\n", if is_active { "    " } else { "" })
}

/// Cuts Markdown from this module to `room` bytes. It cuts at the end of a line, and closes a block
/// of code that would be left open.
pub fn cut(markdown: &str, room: usize) -> String {
    const END: &str = "\nCut to fit. The job's log has more.\n";
    if markdown.len() <= room {
        return markdown.to_owned();
    }
    let room = room.saturating_sub(END.len() + FENCE.len() + 1);
    let Some(end) = markdown[..markdown.floor_char_boundary(room)].rfind('\n') else {
        return String::new();
    };
    let kept = &markdown[..=end];
    let fences = kept.lines().filter(|line| line.starts_with(FENCE)).count();
    let is_in_block = fences % 2 == 1;
    if is_in_block {
        format!("{kept}{FENCE}\n{END}")
    } else {
        format!("{kept}{END}")
    }
}
