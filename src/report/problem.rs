//! Shows a problem: its title and place, what Terraform said, then notes and hints.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer};

use super::text::{Cleaner, Palette, Tone, clip, hang};
use super::wrap::{self, Message};
use crate::model::change::Diagnostic;
use crate::model::problem::{Problem, Snippet};

/// Each part of a problem has its own limit, so that the hints at the end always fit in a CI job's
/// log.
const BYTES_PER_PART: usize = 48_000;
const BYTES_PER_MESSAGE: usize = 12_000;
const SNIPPET_LINES: usize = 8;
const SNIPPET_COLUMNS: usize = 100;

pub fn render(problem: &Problem, cleaner: &Cleaner, palette: Palette) -> String {
    let error = palette.paint(Tone::Bad, "Error:");
    let diagnostics = problem.diagnostics.iter();
    let diagnostics: String = diagnostics
        .map(|each| format!("\n{}", diagnostic(&error, each, cleaner, palette)))
        .collect();
    let labelled = |label: &str, messages: &[String], message: Message| -> String {
        let label = format!("{} ", palette.paint(Tone::Strong, label));
        let lines = messages.iter().map(|text| {
            wrap::paragraph(
                &label,
                "      ",
                &cleaner.block(text),
                message,
                palette.columns,
            )
        });
        clip(lines.collect(), BYTES_PER_PART)
    };
    let advice = labelled("note:", &problem.notes, Message::Prose)
        + &labelled("hint:", &problem.hints, Message::Hint);
    let gap = if diagnostics.is_empty() || advice.is_empty() {
        ""
    } else {
        "\n"
    };
    let head = clip(head(problem, cleaner, palette), BYTES_PER_MESSAGE);
    format!("{head}\n{}{gap}{advice}", clip(diagnostics, BYTES_PER_PART))
}

pub fn diagnostic(
    label: &str,
    diagnostic: &Diagnostic,
    cleaner: &Cleaner,
    palette: Palette,
) -> String {
    let paragraph = |first: &str, text: &str| {
        wrap::paragraph(
            first,
            "    ",
            &cleaner.block(text),
            Message::Prose,
            palette.columns,
        )
    };
    let mut text = paragraph(&format!("  {label} "), &diagnostic.summary);
    if let Some(address) = &diagnostic.address {
        text += &format!("    with {}\n", cleaner.line(&address.to_string()));
    }
    if let Some(location) = &diagnostic.location {
        text += &format!(
            "    at {}:{}\n",
            cleaner.path(&location.file),
            location.line
        );
    }
    if let Some(code) = &diagnostic.code {
        text += &hang("    | ", "    | ", &cleaner.block(code));
    }
    if !diagnostic.detail.trim().is_empty() {
        text += &paragraph("    ", &diagnostic.detail);
    }
    clip(text, BYTES_PER_MESSAGE)
}

fn head(problem: &Problem, cleaner: &Cleaner, palette: Palette) -> String {
    let indents = ["error: ".len(); 2];
    let title = cleaner.line(&problem.title);
    let title = wrap::break_lines(&title, indents, Message::Prose, palette.columns);
    let mut group = Group::with_title(Level::ERROR.primary_title(title));
    if let Some(snippet) = &problem.snippet {
        let Excerpt {
            first_line,
            text,
            span,
        } = excerpt(snippet, cleaner);
        group = group.element(
            annotate_snippets::Snippet::source(text)
                .path(cleaner.path(&snippet.file))
                .line_start(first_line)
                .annotation(AnnotationKind::Primary.span(span)),
        );
    }
    let renderer = if palette.coloured {
        Renderer::styled()
    } else {
        Renderer::plain()
    };
    let columns = palette
        .columns
        .map_or(SNIPPET_COLUMNS, |columns| columns.max(40));
    renderer.term_width(columns).render(&[group])
}

struct Excerpt {
    first_line: usize,
    text: String,
    span: Range<usize>,
}

/// Returns the cleaned lines that the snippet's span touches, and the span within those lines.
fn excerpt(snippet: &Snippet, cleaner: &Cleaner) -> Excerpt {
    let source = &*snippet.source;
    let start = source.floor_char_boundary(snippet.span.start);
    let line_ends = source[start..]
        .match_indices('\n')
        .map(|(at, _)| start + at);
    let furthest = line_ends
        .clone()
        .nth(SNIPPET_LINES - 1)
        .unwrap_or(source.len());
    let end = source.ceil_char_boundary(snippet.span.end.clamp(start, furthest));
    let from = source[..start].rfind('\n').map_or(0, |at| at + 1);
    let to = line_ends
        .clone()
        .find(|at| *at >= end)
        .unwrap_or(source.len());

    let text = cleaner.block(&source[from..to]);
    let before = cleaner.block(&source[from..start]);
    let through = cleaner.block(&source[from..end]);
    // If the span starts or ends within a secret, masking changes the whole text but not these
    // prefixes of it. The whole excerpt is then marked.
    let span = if through.starts_with(&before) && text.starts_with(&through) {
        before.len()..through.len()
    } else {
        0..text.len()
    };
    Excerpt {
        first_line: source[..from].matches('\n').count() + 1,
        text,
        span,
    }
}
