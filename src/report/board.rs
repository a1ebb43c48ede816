//! Lays out the progress for a terminal of a given size. No line is wider than the terminal.

use std::time::Duration;

use console::{measure_text_width, truncate_str};

use super::progress::Progress;
use super::text::{Palette, Tone, time};
use crate::model::event::Outcome;

const MOST_LINES: usize = 12;
const LINES_PER_REASON: usize = 3;
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

#[derive(Clone, Copy)]
pub struct Size {
    pub rows: usize,
    pub columns: usize,
}

pub fn draw(progress: &Progress, now: Duration, size: Size, palette: Palette) -> String {
    // The last column stays empty, because some terminals wrap a full line.
    let width = size.columns.saturating_sub(1).max(1);
    let since = |start: Duration| time(now.saturating_sub(start).as_secs());
    let mut lines = vec![String::new()];
    if let Some(line) = stages(progress, width, palette) {
        lines.push(line);
    }
    lines.push(headline(progress, now));
    for (name, wait) in &progress.waits {
        lines.push(timed("  waiting for ", name, &since(wait.since), width));
        let reason = wrap(&wait.lacking, width.saturating_sub(4));
        lines.extend(
            reason
                .iter()
                .map(|line| palette.paint(Tone::Caution, &format!("    {line}"))),
        );
    }
    for resource in progress.in_flight() {
        let doing = format!("  {} ", resource.doing);
        lines.push(timed(
            &doing,
            &resource.address,
            &since(resource.since),
            width,
        ));
    }
    let height = size.rows.saturating_sub(1).clamp(4, MOST_LINES);
    if lines.len() > height {
        let hidden = lines.split_off(height - 1).len();
        lines.push(palette.paint(Tone::Faint, &format!("  and {hidden} more")));
    }
    let lines: Vec<_> = lines.iter().map(|line| fit(line, width)).collect();
    lines.join("\n")
}

fn fit(line: &str, width: usize) -> String {
    if measure_text_width(line) <= width {
        line.to_owned()
    } else {
        truncate_str(line, width, "…").into_owned()
    }
}

fn stages(progress: &Progress, width: usize, palette: Palette) -> Option<String> {
    let is_current = |name: &String| progress.stage.as_ref() == Some(name);
    let marked = progress.stages.iter().map(|(name, result)| {
        let (mark, tone) = match result {
            _ if is_current(name) => ('▸', Tone::Strong),
            Outcome::Succeeded | Outcome::Unchanged => ('✓', Tone::Good),
            Outcome::NotRun | Outcome::Deferred => ('·', Tone::Faint),
            Outcome::Failed | Outcome::Refused | Outcome::Interrupted => ('✗', Tone::Bad),
        };
        palette.paint(tone, &format!("{mark} {name}"))
    });
    let all = marked.collect::<Vec<_>>().join("  ");
    if measure_text_width(&all) <= width {
        return (!all.is_empty()).then_some(all);
    }
    let index = progress
        .stages
        .iter()
        .position(|(name, _)| is_current(name))?;
    let name = &progress.stages[index].0;
    let count = progress.stages.len();
    Some(palette.paint(Tone::Strong, &format!("▸ {}/{count} {name}", index + 1)))
}

fn headline(progress: &Progress, now: Duration) -> String {
    let frame = SPINNER[now.subsec_millis() as usize / 100];
    let doing = match &progress.activity {
        _ if progress.stopping => "stopping",
        _ if !progress.waits.is_empty() => "waiting",
        Some(activity) => activity,
        None => "working",
    };
    let step = match progress.step {
        Some((step, of)) if of > 1 => format!(", step {step} of {of}"),
        _ => String::new(),
    };
    let count = match progress.applied() {
        Some((done, all)) => format!(", {done} of {all} done"),
        None => String::new(),
    };
    format!("{frame} {} {doing}{count}{step}", time(now.as_secs()))
}

/// Shortens `name` from the left, since the end of an address says the most.
fn timed(prefix: &str, name: &str, time: &str, width: usize) -> String {
    let room = width.saturating_sub(prefix.len() + time.len() + 3);
    if measure_text_width(name) <= room {
        return format!("{prefix}{name} ({time})");
    }
    let tails = name.char_indices().rev().map(|(start, _)| &name[start..]);
    let tail = tails
        .take_while(|tail| measure_text_width(tail) < room)
        .last();
    format!("{prefix}…{} ({time})", tail.unwrap_or_default())
}

/// Wraps the reason of a wait. The last line takes all remaining words, and `fit` cuts it later.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split_whitespace() {
        let is_last = lines.len() == LINES_PER_REASON;
        match lines.last_mut() {
            Some(line)
                if is_last || measure_text_width(line) + measure_text_width(word) < width =>
            {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
