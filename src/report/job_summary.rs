//! Appends to the summary on a job's page, within the room that is left there.

use std::fs::OpenOptions;
use std::io::{self, Write};

use crate::ci::SummaryFile;

/// Appends what `render` returns, given the number of bytes that are left. A failure must not fail
/// the run, so it is returned as a warning.
pub fn append(file: &SummaryFile, render: impl FnOnce(usize) -> String) -> Option<String> {
    let error = write(file, render).err()?;
    let path = file.path.display();
    Some(format!(
        "cannot add to the job's summary in {path}: {error}"
    ))
}

fn write(file: &SummaryFile, render: impl FnOnce(usize) -> String) -> io::Result<()> {
    // Another command may have left a line or a block of HTML open. A blank line ends both.
    const GAP: &str = "\n\n";
    let mut opened = OpenOptions::new()
        .create(true)
        .append(true)
        .open(&file.path)?;
    let used = usize::try_from(opened.metadata()?.len()).unwrap_or(usize::MAX);
    let markdown = render(
        file.most_bytes
            .saturating_sub(used)
            .saturating_sub(GAP.len()),
    );
    if markdown.is_empty() {
        return Err(io::Error::other("the summary has reached its size limit"));
    }
    let gap = if used == 0 { "" } else { GAP };
    opened.write_all(format!("{gap}{markdown}").as_bytes())
}
