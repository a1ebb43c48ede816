//! Stdout and stderr, which may close at any time without harm to the run.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::Duration;

use console::Term;

use super::text::Palette;
use crate::ci::Job;
use crate::model::Environment;

pub struct Streams {
    pub out: Stream,
    pub err: Stream,
}

pub struct Stream {
    pub writer: Box<dyn Write>,
    /// Whether it is a terminal that can move its cursor.
    pub is_terminal: bool,
    pub palette: Palette,
    job: Option<Job>,
}

impl Streams {
    pub fn standard(environment: &Environment) -> Self {
        Self {
            out: Stream::new(io::stdout().is_terminal(), io::stdout(), environment)
                .wrapped_for(&Term::stdout()),
            err: Stream::new(io::stderr().is_terminal(), io::stderr(), environment)
                .wrapped_for(&Term::stderr()),
        }
    }
}

impl Stream {
    pub fn new(is_terminal: bool, writer: impl Write + 'static, environment: &Environment) -> Self {
        let value = |name| environment.get(name).filter(|value| !value.is_empty());
        let is_terminal = is_terminal && value("TERM").is_some_and(|term| term != "dumb");
        Self {
            writer: Box::new(writer),
            is_terminal,
            job: Job::of(environment),
            palette: Palette {
                coloured: is_terminal && value("NO_COLOR").is_none(),
                columns: None,
            },
        }
    }

    /// Some runners give a job a terminal, whose width is not that of the log's reader.
    fn wrapped_for(mut self, terminal: &Term) -> Self {
        if self.is_terminal && self.job.is_none() {
            self.palette.columns = terminal.size_checked().map(|(_, columns)| columns.into());
        }
        self
    }

    /// Writes whole lines. In a CI job they are escaped, so that the runner takes none for a
    /// command.
    pub fn write(&mut self, text: &str) {
        match self.job {
            Some(job) => self.write_unescaped(&job.escape(text)),
            None => self.write_unescaped(text),
        }
    }

    pub fn write_unescaped(&mut self, text: &str) {
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            match self.writer.write(rest) {
                Ok(0) => return,
                Ok(written) => rest = &rest[written..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // Another program on the same pipe can make it non-blocking; Node.js does.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                Err(_) => return,
            }
        }
        let _ = self.writer.flush();
    }
}
