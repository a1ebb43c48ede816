//! The last screen: all that a user needs in order to decide on a program.
//!
//! It leaves nothing out, so it can be longer than a terminal. Its sections are therefore ordered
//! by what is at stake, and those that lose data or money are nearest to the question. A comment is
//! read from its top, so there the order is reversed.

mod disks;
mod layout;
#[cfg(test)]
mod tests;

use self::layout::Layout;
use super::progress;
use super::text::{Cleaner, Palette, verb};
use crate::model::change::Action;
use crate::model::event::{Activity, Event};
use crate::model::program_summary::{Fate, ProgramSummary};

/// Gathers from a run's events what the last screen repeats, whichever part of the run said it.
/// The text is cleaned only when it is shown, since more secrets may be known by then.
#[derive(Default)]
pub struct LastScreen {
    summary: Option<ProgramSummary>,
    lists: Vec<List>,
    warnings: Vec<String>,
}

#[derive(PartialEq)]
struct List {
    fate: Fate,
    title: String,
    lines: Vec<String>,
}

/// The last screen in two parts.
pub struct Halves {
    /// Plain deletes, drained objects and the like, of which there can be hundreds.
    pub routine: String,
    /// The stages, the warnings, all that loses data or money, and the totals.
    pub decisive: String,
}

impl LastScreen {
    pub fn record(&mut self, event: &Event) {
        match event {
            Event::ProgramSummarized { summary } => self.summary = Some(summary.clone()),
            Event::ObjectsListed {
                title,
                objects,
                fate,
            } => self.add_list(*fate, title, objects),
            Event::ReleaseListed {
                address, deleted, ..
            } => {
                let lines = Vec::from_iter(deleted.iter().map(|object| format!("delete {object}")));
                self.add_list(
                    Fate::PerLine,
                    &format!("in the upgrade of {address}"),
                    &lines,
                );
            }
            // What was listed before an apply is no part of a later question.
            Event::ActivityStarted {
                activity: Activity::Applying,
            } => self.lists.clear(),
            Event::Warned { message } | Event::CheckWarned { message } => {
                self.add_warning(message.clone());
            }
            Event::GateUnverified { provider, reason } => {
                self.add_warning(progress::unverified(provider, reason));
            }
            // Terraform repeats a warning for each resource, and the log has the details.
            Event::TerraformWarned { diagnostic } => {
                self.add_warning(format!("Terraform says: {}", diagnostic.summary));
            }
            _ => {}
        }
    }

    fn add_list(&mut self, fate: Fate, title: &str, objects: &[String]) {
        let mut lines = objects.to_vec();
        if fate == Fate::PerLine {
            lines.retain(|line| names_a_delete(line));
        }
        let list = List {
            fate,
            title: title.to_owned(),
            lines,
        };
        if !list.lines.is_empty() && !self.lists.contains(&list) {
            self.lists.push(list);
        }
    }

    fn add_warning(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// The screen that stands above the question. A later question starts with new lists.
    pub fn take_for_question(&mut self, cleaner: &Cleaner, palette: Palette) -> Option<String> {
        let text = self.layout(cleaner, palette)?.for_question();
        self.summary = None;
        self.lists.clear();
        Some(text)
    }

    /// The screen that ends `plan`. It is None if the run has not shown a whole program.
    pub fn for_plan(&self, cleaner: &Cleaner, palette: Palette) -> Option<Halves> {
        Some(self.layout(cleaner, palette)?.for_plan())
    }

    pub fn for_comment(&self, cleaner: &Cleaner) -> Option<Halves> {
        Some(self.layout(cleaner, Palette::default())?.for_comment())
    }

    /// Counts in one line what loses data or money, and the warnings.
    pub fn stakes(&self, cleaner: &Cleaner) -> String {
        let layout = self.layout(cleaner, Palette::default());
        layout.map(|layout| layout.stakes()).unwrap_or_default()
    }

    fn layout<'a>(&'a self, cleaner: &'a Cleaner, palette: Palette) -> Option<Layout<'a>> {
        Some(Layout {
            summary: self.summary.as_ref()?,
            lists: &self.lists,
            warnings: &self.warnings,
            cleaner,
            palette,
        })
    }
}

fn names_a_delete(line: &str) -> bool {
    let action = line.split_whitespace().next();
    [Action::Delete, Action::Replace]
        .into_iter()
        .any(|deleting| action == Some(verb(deleting).base))
}
