//! Fits sections into a number of bytes: all headings first, then the lists, then the details.

use crate::report::markdown::{fenced, fenced_line};
use crate::report::text::{clip, counted};

const CUT: &str = "Cut to fit. The jobs' logs have more.\n\n";
/// For a line that says how much is left out.
const REMARK_BYTES: usize = 48;
/// In a block that must be cut, so that one long value leaves room for the lines after it.
const LINE_BYTES: usize = 500;

pub struct Section {
    /// Markdown.
    pub head: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub title: &'static str,
    /// Cleaned.
    pub text: String,
    /// How many were left out before the text came here.
    pub more_lines: usize,
    pub is_folded: bool,
    /// Gets only the room that the other blocks leave.
    pub is_detail: bool,
}

pub fn render(sections: &[Section], footer: &str, room: usize) -> String {
    let Some(mut left) = room.checked_sub(CUT.len() + REMARK_BYTES + footer.len()) else {
        return String::new();
    };
    let mut shown = Vec::new();
    for section in sections {
        let Some(rest) = left.checked_sub(section.head.len()) else {
            break;
        };
        left = rest;
        shown.push(section);
    }

    let blocks = Vec::from_iter(shown.iter().flat_map(|section| &section.blocks));
    let mut texts = Vec::from_iter(blocks.iter().map(|it| it.frame(&it.text, it.more_lines)));
    let mut is_cut = blocks.iter().any(|block| block.more_lines > 0);
    for is_detail in [false, true] {
        // The shortest first, so that each passes on what it does not need of an equal share.
        let mut turns = Vec::from_iter(0..blocks.len());
        turns.retain(|index| blocks[*index].is_detail == is_detail);
        turns.sort_by_key(|index| texts[*index].len());
        for (done, &index) in turns.iter().enumerate() {
            let share = left / (turns.len() - done);
            if texts[index].len() > share {
                (texts[index], is_cut) = (blocks[index].cut(share), true);
            }
            left -= texts[index].len();
        }
    }

    let mut markdown = String::new();
    let mut texts = texts.into_iter();
    for section in &shown {
        markdown += &section.head;
        markdown.extend(texts.by_ref().take(section.blocks.len()));
    }
    if let more @ 1.. = sections.len() - shown.len() {
        markdown += &format!("And {}.\n\n", counted(more, "more plan"));
        is_cut = true;
    }
    markdown + if is_cut { CUT } else { "" } + footer
}

impl Block {
    /// The blank lines around the code end the HTML, within which a fence would not count.
    fn frame(&self, text: &str, more_lines: usize) -> String {
        let code = match more_lines {
            0 => fenced(text),
            _ => fenced(&format!("{text}... {}", counted(more_lines, "more line"))),
        };
        let open = if self.is_folded { "" } else { " open" };
        let title = self.title;
        format!("<details{open}><summary>{title}</summary>\n{code}\n</details>\n\n")
    }

    /// Empty if not even the frame fits.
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
            (left, more_lines) = (rest, more_lines - 1);
            kept.extend([&line, "\n"]);
        }
        self.frame(&kept, more_lines.saturating_add(self.more_lines))
    }
}
