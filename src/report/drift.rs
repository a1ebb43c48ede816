//! Shows what `drift` finds.

use serde::Serialize;

use super::markdown::{self, fenced};
use super::text::{Cleaner, Palette, counted, verb};
use super::{Options, job_summary, json, problem};
use crate::ci;
use crate::model::Environment;
use crate::model::change::Counts;
use crate::model::drift::{Drift, Verdict};
use crate::model::event::{Event, Events};
use crate::model::problem::Problem;
use crate::model::secrets::Secrets;
use crate::process::whole_file::{self, Readers};

/// Writes the files that were asked for. Gives the text for stdout, and whether they are written.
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
    let lists = String::from_iter(lines(drift).iter().map(|it| cleaner.line(it) + "\n"));
    let failure = drift.problem.iter();
    let failure = failure.map(|it| problem::render(it, &cleaner, Palette::default()));
    let verdict = verdict(drift);
    let failure = String::from_iter(failure);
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
    match options.json {
        true => (report, written),
        false => (format!("{lists}{verdict}\n"), written),
    }
}

fn verdict(drift: &Drift) -> String {
    let found = format!("drift in {}", counted(drift.drifted.len(), "place"));
    match drift.verdict() {
        Verdict::NoDrift => format!("no drift in {}", counted(drift.resources, "resource")),
        Verdict::Drift => found,
        Verdict::NotChecked if drift.drifted.is_empty() => "not checked in full".to_owned(),
        Verdict::NotChecked => format!("{found}, and not checked in full"),
    }
}

fn lines(drift: &Drift) -> Vec<String> {
    let mut drifted = Vec::new();
    for it in &drift.drifted {
        let change = if it.deleted { "deleted" } else { "edited" };
        drifted.push(format!("{change} {}", it.subject()));
        drifted.extend(it.fields.iter().map(|field| format!("  {field}")));
        drifted.extend(it.left.iter().map(|why| format!("  only named: {why}")));
    }
    let gaps = drift.not_checked.iter();
    let gaps = gaps.map(|it| format!("{}: {}", it.subject, it.reason));
    let pending = drift.pending.iter();
    let pending = pending.map(|it| format!("{} {}", verb(it.action).base, it.address));
    let mut lines = Vec::new();
    for (title, items) in [
        ("changed outside Terraform:", drifted),
        ("not checked:", gaps.collect()),
        ("in the code, and not applied yet:", pending.collect()),
    ] {
        if !items.is_empty() {
            lines.push(title.to_owned());
            lines.extend(items.iter().map(|item| format!("  {item}")));
            lines.push(String::new());
        }
    }
    lines
}
