//! Reads a file line by line while another process writes it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

/// Terraform can log a whole state as one line. Whatever goes beyond this many bytes is dropped.
const LONGEST_LINE: usize = 4 << 20;

pub struct Follower {
    reader: BufReader<File>,
    unfinished: Vec<u8>,
}

impl Follower {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            reader: BufReader::new(File::open(path)?),
            unfinished: Vec::new(),
        })
    }

    /// Calls `on_line` for each whole line that has been written since the last call.
    pub fn catch_up(&mut self, on_line: &mut dyn FnMut(&str)) -> io::Result<()> {
        loop {
            let available = self.reader.fill_buf()?;
            if available.is_empty() {
                return Ok(());
            }
            let end = available.iter().position(|byte| *byte == b'\n');
            let piece = &available[..end.unwrap_or(available.len())];
            let room = LONGEST_LINE - self.unfinished.len();
            self.unfinished
                .extend_from_slice(&piece[..piece.len().min(room)]);
            let used = piece.len() + usize::from(end.is_some());
            self.reader.consume(used);
            if end.is_some() {
                self.emit_line(on_line);
            }
        }
    }

    /// Reads the rest once the writer has exited, including a last line that has no line break.
    pub fn finish(mut self, on_line: &mut dyn FnMut(&str)) -> io::Result<()> {
        self.catch_up(on_line)?;
        if !self.unfinished.is_empty() {
            self.emit_line(on_line);
        }
        Ok(())
    }

    fn emit_line(&mut self, on_line: &mut dyn FnMut(&str)) {
        on_line(String::from_utf8_lossy(&self.unfinished).trim_end_matches('\r'));
        self.unfinished.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_line_is_handed_over_once_it_is_whole_and_a_huge_one_is_cut() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut follower = Follower::open(file.path()).unwrap();
        let mut lengths = Vec::new();
        file.write_all(b"one\r\ntw").unwrap();
        follower
            .catch_up(&mut |line| lengths.push(line.len()))
            .unwrap();
        assert_eq!(lengths, [3]);

        write!(file, "o\n{}\nlast", "x".repeat(LONGEST_LINE + 9)).unwrap();
        follower
            .finish(&mut |line| lengths.push(line.len()))
            .unwrap();
        assert_eq!(lengths, [3, 3, LONGEST_LINE, 4]);
    }
}
