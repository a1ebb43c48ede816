//! Shows what `drift` finds.

use serde::Serialize;

use super::markdown::{self, fenced};
use super::text::{Cleaner, Palette, counted, verb};
use super::{Options, job_summary, json, problem};
use crate::ci;
use crate::model::Environment;
use crate::model::change::{Change, Counts};
use crate::model::drift::{Drift, Recurring, Verdict};
use crate::model::event::{Event, Events};
use crate::model::problem::Problem;
use crate::model::secrets::Secrets;
use crate::process::whole_file::{self, Readers};

/// Writes the files that were asked for. Returns the text for stdout, and an error if a file could
/// not be written.
pub fn render(
    drift: &Drift,
    options: &Options,
    environment: &Environment,
    secrets: Secrets,
    events: &dyn Events,
) -> (String, Result<(), Problem>) {
    #[derive(Serialize)]
    struct Report<'a> {
        command: &'static str,
        result: Verdict,
        #[serde(flatten)]
        counts: Counts,
        #[serde(flatten)]
        drift: &'a Drift,
    }
    let cleaner = Cleaner::new(secrets, environment);
    let report = Report {
        command: "drift",
        result: drift.verdict(),
        counts: drift.counts(),
        drift,
    };
    let report = format!("{:#}\n", json::versioned(&report, None, &cleaner));
    let lists = String::from_iter(lines(drift).iter().map(|line| cleaner.line(line) + "\n"));
    let failure = match &drift.problem {
        Some(failure) => problem::render(failure, &cleaner, Palette::default()),
        None => String::new(),
    };
    let verdict = verdict(drift);
    let markdown = format!(
        "### stagectl drift: {verdict}\n{}{}",
        fenced(&lists),
        fenced(&failure)
    );
    if let Some(file) = ci::summary_file(environment)
        && let Some(message) = job_summary::append(&file, |room| markdown::cut(&markdown, room))
    {
        events.emit(Event::Warned { message });
    }
    let mut written = Ok(());
    for (path, text) in [(&options.report, &report), (&options.markdown, &markdown)] {
        if let Some(path) = path
            && let Err(error) = whole_file::write(path, text.as_bytes(), Readers::AsBefore)
        {
            let title = format!("cannot write {}: {error}", path.display());
            written = Err(Problem::failed(title));
        }
    }
    if options.json {
        (report, written)
    } else {
        (format!("{lists}{verdict}\n"), written)
    }
}

fn verdict(drift: &Drift) -> String {
    let found = format!("drift in {}", counted(drift.places(), "place"));
    let clean = format!("no drift in {}", counted(drift.resources, "resource"));
    let pending = counted(drift.pending_count(), "pending change");
    match drift.verdict() {
        Verdict::NoDrift if drift.pending_count() == 0 => clean,
        Verdict::NoDrift => format!("{clean}, ignoring {pending}"),
        Verdict::Drift if drift.places() == 0 => format!("{pending}, from the code or from drift"),
        Verdict::Drift => found,
        Verdict::NotChecked if drift.places() == 0 => "not checked in full".to_owned(),
        Verdict::NotChecked => format!("{found}, and not checked in full"),
    }
}

fn lines(drift: &Drift) -> Vec<String> {
    let mut drifted = Vec::new();
    for resource in &drift.drifted {
        let change = if resource.deleted {
            "deleted"
        } else {
            "edited"
        };
        drifted.push(format!("{change} {}", resource.subject()));
        drifted.extend(resource.fields.iter().map(|field| format!("  {field}")));
        drifted.extend(
            resource
                .left
                .iter()
                .map(|why| format!("  only named: {why}")),
        );
    }
    let gaps = drift.not_checked.iter();
    let gaps = gaps.map(|gap| format!("{}: {}", gap.subject, gap.reason));
    let missing = drift.missing.iter().map(ToString::to_string);
    let describe = |change: &Change| format!("{} {}", verb(change.action).base, change.address);
    let mut pending = Vec::from_iter(drift.pending.iter().map(describe));
    for name in &drift.pending_outputs {
        pending.push(format!("change output.{name}"));
    }
    let mut recurring = Vec::new();
    for Recurring { change, reason } in &drift.in_every_plan {
        recurring.push(format!("{}: {reason}", describe(change)));
    }
    let mut lines = Vec::new();
    for (title, items) in [
        ("changed outside Terraform:", drifted),
        (
            "missing, though resources in the state depend on it:",
            missing.collect(),
        ),
        ("not checked:", gaps.collect()),
        ("in the code, and not applied yet:", pending),
        ("in every plan, and not counted:", recurring),
    ] {
        if !items.is_empty() {
            lines.push(title.to_owned());
            lines.extend(items.iter().map(|item| format!("  {item}")));
            lines.push(String::new());
        }
    }
    lines
}
