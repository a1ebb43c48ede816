//! Words the sections and totals of the last screen, and puts them in order.

use console::{Alignment, measure_text_width, pad_str};

use super::{Halves, List, disks};
use crate::model::change::{Action, Change};
use crate::model::leftovers::Volume;
use crate::model::program_summary::{Fate, ProgramSummary, StagePlan};
use crate::report::change_list;
use crate::report::text::{Cleaner, Palette, Tone, counted};
use crate::report::wrap::{self, Message};

/// If more lines than this follow the replacements, those and the warnings may have left a small
/// screen. The totals then point to them.
const LINES_IN_VIEW: usize = 8;

pub(super) struct Layout<'a> {
    pub summary: &'a ProgramSummary,
    pub lists: &'a [List],
    pub warnings: &'a [String],
    pub cleaner: &'a Cleaner,
    pub palette: Palette,
}

impl Layout<'_> {
    pub fn for_question(&self) -> String {
        let mut totals = String::new();
        if let Some(name) = &self.summary.environment {
            totals += &self.total("Environment", name);
        }
        if !self.summary.state.is_empty() {
            totals += &self.total("State", &self.summary.state);
        }
        let mut in_all = change_list::totals(&self.changes(|_| true));
        let invoked = self.count(Fate::Invoked);
        if invoked > 0 {
            in_all += &format!(", {invoked} to invoke");
        }
        if self.deferred_blocks() > 0 {
            in_all += ", more deferred";
        }
        totals += &self.total("In all", &in_all);
        let Halves { routine, decisive } = self.ending_with(totals + &self.other_totals());
        routine + &decisive
    }

    /// This lacks the totals of Terraform's changes, with which the closing line of `plan` follows.
    pub fn for_plan(&self) -> Halves {
        self.ending_with(self.other_totals())
    }

    fn ending_with(&self, totals: String) -> Halves {
        let heading = self.palette.paint(Tone::Strong, "Summary");
        let losses = self.losses().concat();
        let mut reminders = Vec::new();
        if losses.lines().count() > LINES_IN_VIEW {
            add_count(&mut reminders, self.replacements().len(), "replacement", "");
            add_count(&mut reminders, self.warnings.len(), "warning", "");
        }
        let decisive = [
            with_gap(self.stages()),
            with_gap([self.cautions(), self.replaced(), losses].concat()),
            self.total("Further above", &reminders.join(", ")),
            totals,
        ];
        Halves {
            routine: format!("\n{heading}\n{}", with_gap(self.routine().concat())),
            decisive: decisive.concat(),
        }
    }

    pub fn for_comment(&self) -> Halves {
        let mut decisive = vec![self.other_totals(), self.stages()];
        decisive.extend(self.losses().into_iter().rev());
        decisive.extend([self.replaced(), self.cautions()]);
        Halves {
            routine: self.routine().into_iter().rev().collect(),
            decisive: decisive.concat(),
        }
    }

    pub fn stakes(&self) -> String {
        let mut stakes = Vec::new();
        for (count, noun, words) in [
            (self.summary.clusters.len(), "cluster", " to destroy"),
            (self.count(Fate::DeletedClaim), "volume claim", " to delete"),
            (self.summary.kept_disks.len(), "disk", " that may stay"),
            (self.count(Fate::KeptLeftover), "leftover", " that may stay"),
            (self.count(Fate::DeletedLeftover), "leftover", " to delete"),
            (self.replacements().len(), "replacement", ""),
            (self.summary.expected_deletes.len(), "deferred delete", ""),
            (self.other_deletes(), "other object", " to delete"),
            (self.warnings.len(), "warning", ""),
        ] {
            add_count(&mut stakes, count, noun, words);
        }
        stakes.join(", ")
    }

    /// The sections that may scroll out of view first.
    fn routine(&self) -> Vec<String> {
        let deletes = self.changes(|change| {
            change.action == Action::Delete && !self.summary.clusters.contains(&change.address)
        });
        let mut deletes_title = format!("{} to delete", counted(deletes.len(), "resource"));
        // The clusters have a list of their own, but the totals count them among the deletes.
        let clusters = self.changes(|change| {
            change.action == Action::Delete && self.summary.clusters.contains(&change.address)
        });
        if !clusters.is_empty() {
            deletes_title += &format!(", besides {}", counted(clusters.len(), "cluster"));
        }
        let expected = self.summary.expected_deletes.iter();
        let expected =
            Vec::from_iter(expected.map(|address| format!("delete {address} (expected)")));
        let forgets = self.changes(|change| change.action == Action::Forget);
        vec![
            self.listed(Fate::PutBack, Tone::Strong),
            self.listed(Fate::Repaired, Tone::Strong),
            self.listed(Fate::Invoked, Tone::Strong),
            self.section(Tone::Bad, &deletes_title, &change_list::lines(deletes)),
            self.section(
                Tone::Bad,
                &format!(
                    "{} to delete in deferred blocks",
                    counted(expected.len(), "resource")
                ),
                &expected,
            ),
            self.listed(Fate::PerLine, Tone::Bad),
            self.listed(Fate::Drained, Tone::Bad),
            self.listed(Fate::Forgotten, Tone::Caution),
            self.section(
                Tone::Caution,
                "to leave the state without being deleted",
                &change_list::lines(forgets),
            ),
        ]
    }

    fn stages(&self) -> String {
        let stages = &self.summary.stages;
        let names = Vec::from_iter(stages.iter().map(|stage| self.cleaner.line(&stage.name)));
        let width = names.iter().map(|name| measure_text_width(name)).max();
        let mut lines = Vec::new();
        for (name, stage) in names.iter().zip(stages) {
            let name = pad_str(name, width.unwrap_or_default(), Alignment::Left, None);
            lines.push(format!("{name}  {}", work_of(stage)));
        }
        self.section(Tone::Strong, "stages", &lines)
    }

    fn cautions(&self) -> String {
        let mut text = String::new();
        for unchecked in &self.summary.not_checked {
            text += &self.labelled(Tone::Caution, "not checked:", unchecked);
        }
        for warning in self.warnings {
            text += &self.labelled(Tone::Caution, "warning:", warning);
        }
        text
    }

    fn replaced(&self) -> String {
        let replacements = self.replacements();
        let count = counted(replacements.len(), "resource");
        self.section(
            Tone::Bad,
            &format!("{count} to replace"),
            &change_list::lines(replacements),
        )
    }

    /// The sections on clusters, volumes and leftovers, with the gravest last.
    fn losses(&self) -> Vec<String> {
        let ProgramSummary {
            kept_disks,
            deleted_disks,
            clusters,
            ..
        } = self.summary;
        let disk_lines = |volumes: &[Volume]| Vec::from_iter(volumes.iter().map(disks::line));
        let mut kept = "disks that may outlive their cluster".to_owned();
        if self.summary.offers_delete_volumes && kept_disks.iter().any(|disk| !disk.retained) {
            kept += " (--delete-volumes deletes them)";
        }
        let destroyed =
            self.changes(|change| change.action.deletes() && clusters.contains(&change.address));
        vec![
            self.listed(Fate::KeptLeftover, Tone::Caution),
            self.listed(Fate::DeletedLeftover, Tone::Bad),
            self.kept_claims(),
            self.section(Tone::Caution, &kept, &disk_lines(kept_disks)),
            self.section(
                Tone::Bad,
                "disks that are deleted, with their data",
                &disk_lines(deleted_disks),
            ),
            self.listed(Fate::DeletedClaim, Tone::Bad),
            self.section(
                Tone::Bad,
                &format!("{} to destroy", counted(clusters.len(), "cluster")),
                &change_list::lines(destroyed),
            ),
        ]
    }

    /// Lists the claims that stay, unless the line of a disk names them already.
    fn kept_claims(&self) -> String {
        let disks = self.summary.kept_disks.iter();
        let mut named = Vec::from_iter(disks.filter_map(|disk| disk.claim.as_deref()));
        let mut text = String::new();
        for list in self.lists_of(Fate::KeptClaim) {
            let mut lines = Vec::new();
            for line in &list.lines {
                let name = line.rsplit(' ').next();
                // Two clusters can have claims of one name, so each disk stands for only one.
                if let Some(index) = named.iter().position(|claim| Some(*claim) == name) {
                    named.swap_remove(index);
                } else {
                    lines.push(line.clone());
                }
            }
            text += &self.section(Tone::Caution, &list.title, &lines);
        }
        text
    }

    /// Counts what Terraform's totals lack. Each number is that of the lines in its lists.
    fn other_totals(&self) -> String {
        let mut outside = Vec::new();
        for (count, noun, words) in [
            (self.count(Fate::Drained), "object", " to drain"),
            (self.count(Fate::DeletedClaim), "volume claim", " to delete"),
            (self.count(Fate::DeletedLeftover), "leftover", " to delete"),
            (self.other_deletes(), "object", " to delete"),
            (self.count(Fate::Forgotten), "object", " to forget"),
            (self.count(Fate::Repaired), "object", " to repair"),
            (self.count(Fate::PutBack), "object", " of an earlier drain"),
        ] {
            add_count(&mut outside, count, noun, words);
        }
        let mut costly = Vec::new();
        if !self.summary.kept_disks.is_empty() {
            costly.push(disks::total(&self.summary.kept_disks));
        }
        add_count(&mut costly, self.count(Fate::KeptLeftover), "leftover", "");
        let mut later = Vec::new();
        add_count(&mut later, self.deferred_blocks(), "block", "");
        let expected = self.summary.expected_creates;
        add_count(&mut later, expected, "create", " expected so far");
        let deletes = self.summary.expected_deletes.len();
        add_count(&mut later, deletes, "delete", " expected so far");
        [
            self.total("Outside Terraform's plans", &outside.join(", ")),
            self.total("Can only be planned later", &later.join(", with ")),
            self.total("May stay and cost money", &costly.join(", ")),
        ]
        .concat()
    }

    fn changes(&self, is_wanted: impl Fn(&Change) -> bool) -> Vec<&Change> {
        let all = self.summary.stages.iter().flat_map(|stage| &stage.changes);
        all.filter(|change| is_wanted(change)).collect()
    }

    /// A cluster's replacement is listed with the clusters instead.
    fn replacements(&self) -> Vec<&Change> {
        self.changes(|change| {
            change.action == Action::Replace && !self.summary.clusters.contains(&change.address)
        })
    }

    fn deferred_blocks(&self) -> usize {
        let stages = self.summary.stages.iter();
        stages.map(|stage| stage.deferred_blocks).sum()
    }

    fn lists_of(&self, fate: Fate) -> impl Iterator<Item = &List> {
        self.lists.iter().filter(move |list| list.fate == fate)
    }

    /// An indented line is a detail of the object above it.
    fn count(&self, fate: Fate) -> usize {
        let lines = self.lists_of(fate).flat_map(|list| &list.lines);
        lines.filter(|line| !line.starts_with(' ')).count()
    }

    /// Counts the deletes of other lists, such as a release's. A volume claim counts only once.
    fn other_deletes(&self) -> usize {
        let is_claim = |line: &str| {
            let opening = format!("{} ", line.trim());
            let mut claims = self
                .lists_of(Fate::DeletedClaim)
                .flat_map(|list| &list.lines);
            claims.any(|claim| claim.starts_with(&opening))
        };
        let lines = self.lists_of(Fate::PerLine).flat_map(|list| &list.lines);
        lines.filter(|line| !is_claim(line)).count()
    }

    fn listed(&self, fate: Fate, tone: Tone) -> String {
        self.lists_of(fate)
            .map(|list| self.section(tone, &list.title, &list.lines))
            .collect()
    }

    /// A section without lines is left out.
    fn section(&self, tone: Tone, title: &str, lines: &[String]) -> String {
        if lines.is_empty() {
            return String::new();
        }
        let title = self.cleaner.line(title);
        let title = wrap::break_lines(&title, [0, 0], Message::Prose, self.palette.columns);
        let mut text = self.palette.paint(tone, &title) + "\n";
        for line in lines {
            text += &format!("  {}\n", self.cleaner.line(line));
        }
        text
    }

    /// A total without a value is left out.
    fn total(&self, label: &str, value: &str) -> String {
        if value.is_empty() {
            return String::new();
        }
        self.labelled(Tone::Strong, &format!("{label}:"), value)
    }

    fn labelled(&self, tone: Tone, label: &str, text: &str) -> String {
        let label = self.palette.paint(tone, label) + " ";
        let text = self.cleaner.block(text);
        wrap::paragraph(&label, "  ", &text, Message::Prose, self.palette.columns)
    }
}

fn work_of(stage: &StagePlan) -> String {
    let mut work = change_list::tally(&Vec::from_iter(&stage.changes));
    add_count(&mut work, stage.deferred_blocks, "block", " deferred");
    let others = Vec::from_iter(stage.other_actions.iter().copied()).join(", ");
    match (work.is_empty(), others.is_empty()) {
        (true, true) if stage.is_left_out => "not in this run".to_owned(),
        (true, true) => "no changes".to_owned(),
        (true, false) => format!("{others} (no changes by Terraform)"),
        (false, true) => work.join(", "),
        (false, false) => format!("{}; also: {others}", work.join(", ")),
    }
}

fn with_gap(text: String) -> String {
    if text.is_empty() { text } else { text + "\n" }
}

fn add_count(counts: &mut Vec<String>, count: usize, noun: &str, words: &str) {
    if count > 0 {
        counts.push(counted(count, noun) + words);
    }
}
