//! Fits the log to a GitLab job: a collapsible section for each stage, and a bound on its size.
//!
//! The runner drops all output past 4 MB, and with it the closing error. So each kind of text has
//! its own share, and a flood of one kind silences only that kind.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::diff;
use super::log::{Entry, Kind};
use super::text::Cleaner;
use crate::model::event::Event;

/// The runner can put a timestamp before each line.
const BYTES_ADDED_PER_LINE: usize = 32;

#[derive(Default)]
pub struct JobLog {
    sections: usize,
    open_section: Option<String>,
    spent: BTreeMap<Kind, usize>,
    exhausted: BTreeSet<Kind>,
}

impl JobLog {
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
        if ends_section && let Some(name) = self.open_section.take() {
            framed.push(marker("end", &name, "", now));
        }
        if let Event::StageStarted { stage } = event {
            // Numbered, because a stage can start twice and its name may not be allowed here.
            self.sections += 1;
            let name = format!("stage_{}", self.sections);
            let header = format!("Stage {}\n", cleaner.line(stage));
            framed.push(marker(
                "start",
                &format!("{name}[collapsed=true]"),
                &header,
                now,
            ));
            self.open_section = Some(name);
        } else {
            entries
                .into_iter()
                .for_each(|entry| self.admit(entry, &mut framed));
        }
        framed
    }

    fn admit(&mut self, entry: Entry, admitted: &mut Vec<Entry>) {
        let (share, what) = match entry.kind {
            Kind::Summary | Kind::Essential => return admitted.push(entry),
            Kind::Diff => (1_000_000, "the details of some plans"),
            Kind::Progress => (400_000, "some progress"),
            Kind::Output => (300_000, "some output and warnings of Terraform and hooks"),
            Kind::Notice => (300_000, "some notes"),
        };
        let cost = entry.text.len() + entry.text.lines().count() * BYTES_ADDED_PER_LINE;
        let spent = self.spent.entry(entry.kind).or_default();
        if *spent + cost <= share {
            *spent += cost;
            return admitted.push(entry);
        }
        if self.exhausted.insert(entry.kind) {
            admitted.push(Entry {
                kind: Kind::Essential,
                text: format!("  note: leaving out {what}, to stay within GitLab's log limit\n"),
            });
        }
        if entry.kind == Kind::Diff {
            // A list of objects has no outline, and is itself what a reviewer must see.
            let outline = diff::outline(&entry.text);
            let text = if outline.is_empty() {
                entry.text
            } else {
                outline
            };
            self.admit(
                Entry {
                    kind: Kind::Notice,
                    text,
                },
                admitted,
            );
        }
    }
}

fn marker(edge: &str, name: &str, header: &str, now: Timestamp) -> Entry {
    Entry {
        kind: Kind::Essential,
        text: format!(
            "\x1b[0Ksection_{edge}:{}:{name}\r\x1b[0K{header}",
            now.as_second()
        ),
    }
}
