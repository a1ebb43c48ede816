//! Fits the log to a CI job: a collapsible section for each stage, and a bound on its size.
//!
//! GitLab's runner drops all output past 4 MB, and with it the closing error. So each kind of text
//! has its own share, and a flood of one kind silences only that kind.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::diff;
use super::log::{Entry, EntryKind};
use super::text::Cleaner;
use crate::ci::Job;
use crate::model::event::Event;

/// The runner can put a timestamp before each line.
const BYTES_ADDED_PER_LINE: usize = 32;

pub struct JobLog {
    job: Job,
    sections: usize,
    is_in_section: bool,
    spent: BTreeMap<EntryKind, usize>,
    exhausted: BTreeSet<EntryKind>,
}

impl JobLog {
    pub fn new(job: Job) -> Self {
        Self {
            job,
            sections: 0,
            is_in_section: false,
            spent: BTreeMap::new(),
            exhausted: BTreeSet::new(),
        }
    }

    /// Returns what to write for this event: the marks of sections, and the entries that still fit.
    pub fn frame(
        &mut self,
        event: &Event,
        entries: Vec<Entry>,
        cleaner: &Cleaner,
        now: Timestamp,
    ) -> Vec<Entry> {
        let mut framed = Vec::new();
        let ends_section = matches!(
            event,
            Event::StageStarted { .. }
                | Event::StageFinished { .. }
                | Event::StageSuspended { .. }
                | Event::RunFinished { .. }
        );
        if ends_section && self.is_in_section {
            self.is_in_section = false;
            framed.push(mark(self.job.section_end(self.sections, now)));
        }
        if let Event::StageStarted { stage } = event {
            self.sections += 1;
            self.is_in_section = true;
            let title = format!("Stage {}", cleaner.line(stage));
            framed.push(mark(self.job.section_start(self.sections, &title, now)));
        } else {
            for entry in entries {
                self.admit(entry, &mut framed);
            }
        }
        framed
    }

    /// Adds the entry if its kind's share of the log allows. A diff that is too long is shortened.
    fn admit(&mut self, entry: Entry, admitted: &mut Vec<Entry>) {
        if !self.job.limits_log() {
            admitted.push(entry);
            return;
        }
        let (share, what) = match entry.kind {
            EntryKind::Summary | EntryKind::Essential | EntryKind::Mark => {
                return admitted.push(entry);
            }
            EntryKind::Diff => (1_000_000, "the details of some plans"),
            EntryKind::Progress => (400_000, "some progress"),
            EntryKind::Output => (300_000, "some output and warnings of Terraform and hooks"),
            EntryKind::Notice => (300_000, "some notes"),
        };
        let cost = entry.text.len() + entry.text.lines().count() * BYTES_ADDED_PER_LINE;
        let spent = self.spent.entry(entry.kind).or_default();
        if *spent + cost <= share {
            *spent += cost;
            return admitted.push(entry);
        }
        if self.exhausted.insert(entry.kind) {
            let vendor = self.job.vendor_name();
            admitted.push(Entry {
                kind: EntryKind::Essential,
                text: format!("  note: leaving out {what}, to stay within {vendor}'s log limit\n"),
            });
        }
        if entry.kind == EntryKind::Diff {
            // A list of objects has no outline. It is kept whole, since a reviewer must see it.
            let outline = diff::outline(&entry.text);
            let text = if outline.is_empty() {
                entry.text
            } else {
                outline
            };
            self.admit(
                Entry {
                    kind: EntryKind::Notice,
                    text,
                },
                admitted,
            );
        }
    }
}

fn mark(text: String) -> Entry {
    Entry {
        kind: EntryKind::Mark,
        text,
    }
}
