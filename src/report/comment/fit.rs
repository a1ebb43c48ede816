//! Fits sections into a number of bytes. The table and the headings get room first, then the lists,
//! and then the details.

use crate::report::markdown::{fenced_as, fenced_line};
use crate::report::text::{clip, counted};

const TABLE_HEAD: &str = "| environment | plan | changes | look at |\n|---|---|---|---|\n";
const CUT: &str = "Cut to fit. The jobs' logs have more.\n\n";
/// The room that is kept for a line that says how much is left out.
const REMARK_BYTES: usize = 48;
/// When a block must be cut, each line is cut to this length. One long value then leaves room for
/// the lines after it.
const LINE_BYTES: usize = 500;

pub struct Section {
    /// Its line in the opening table, as Markdown. If no section has one, there is no table.
    pub row: String,
    /// The heading, as Markdown.
    pub head: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub title: &'static str,
    /// The language by which the block is coloured.
    pub language: &'static str,
    /// The cleaned text.
    pub text: String,
    /// How many lines had already been left out of `text`.
    pub more_lines: usize,
    pub is_folded: bool,
    /// Whether this block gets only the room that the other blocks leave.
    pub is_detail: bool,
}

pub fn render(sections: &[Section], footer: &str, room: usize) -> String {
    let reserved = TABLE_HEAD.len() + CUT.len() + REMARK_BYTES + footer.len();
    let Some(mut left) = room.checked_sub(reserved) else {
        return String::new();
    };
    let mut shown = Vec::new();
    for section in sections {
        let Some(rest) = left.checked_sub(section.row.len() + section.head.len()) else {
            break;
        };
        left = rest;
        shown.push(section);
    }

    let blocks = Vec::from_iter(shown.iter().flat_map(|section| &section.blocks));
    let mut texts = Vec::from_iter(
        blocks
            .iter()
            .map(|block| block.frame(&block.text, block.more_lines)),
    );
    let mut is_cut = blocks.iter().any(|block| block.more_lines > 0);
    for is_detail in [false, true] {
        // Each block gets an equal share of the room that is left. The shortest goes first, so that
        // the longer ones get what it does not need.
        let mut indexes = Vec::from_iter(0..blocks.len());
        indexes.retain(|index| blocks[*index].is_detail == is_detail);
        indexes.sort_by_key(|index| texts[*index].len());
        for (done, &index) in indexes.iter().enumerate() {
            let share = left / (indexes.len() - done);
            if texts[index].len() > share {
                texts[index] = blocks[index].cut(share);
                is_cut = true;
            }
            left -= texts[index].len();
        }
    }

    let mut markdown = String::from_iter(shown.iter().map(|section| section.row.as_str()));
    if !markdown.is_empty() {
        markdown = format!("{TABLE_HEAD}{markdown}\n");
    }
    let mut texts = texts.into_iter();
    for section in &shown {
        markdown += &section.head;
        markdown.extend(texts.by_ref().take(section.blocks.len()));
    }
    let more = sections.len() - shown.len();
    if more > 0 {
        markdown += &format!("And {}.\n\n", counted(more, "more plan"));
        is_cut = true;
    }
    if is_cut {
        markdown += CUT;
    }
    markdown + footer
}

impl Block {
    /// Wraps the text in `<details>`. Markdown ignores a fence within HTML, so blank lines around
    /// the code end the HTML block.
    fn frame(&self, text: &str, more_lines: usize) -> String {
        let code = match more_lines {
            0 => fenced_as(self.language, text),
            _ => fenced_as(
                self.language,
                &format!("{text}... {}", counted(more_lines, "more line")),
            ),
        };
        let open = if self.is_folded { "" } else { " open" };
        let title = self.title;
        format!("<details{open}><summary>{title}</summary>\n{code}\n</details>\n\n")
    }

    /// Renders the lines that fit into `room` bytes, or nothing if not even the frame fits.
    fn cut(&self, room: usize) -> String {
        let Some(mut left) = room.checked_sub(self.frame("", 1).len() + REMARK_BYTES) else {
            return String::new();
        };
        let mut kept = String::new();
        let mut more_lines = self.text.lines().count();
        for line in self.text.lines() {
            let line = clip(line.to_owned(), LINE_BYTES);
            let Some(rest) = left.checked_sub(fenced_line(&line).len()) else {
                break;
            };
            left = rest;
            more_lines -= 1;
            kept.extend([&line, "\n"]);
        }
        self.frame(&kept, more_lines.saturating_add(self.more_lines))
    }
}
